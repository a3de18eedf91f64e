/** Which of this host's GPUs a run uses: the idle ones of the kind that its study names. */
import { countBy, maxBy, range, uniq } from "es-toolkit";
import { matchCard } from "../../catalog/gpus.js";
import { InputError } from "../../domain/errors.js";
import { counted, shellLine } from "../../domain/phrases.js";
import type { Environment } from "../../engines/placeholders.js";
import { VENDORS } from "../../engines/vendors.js";
import type { LiveOptions } from "../launcher.js";
import { type Card, isNamedBy, listCards } from "../runner/cards.js";
import { type Devices, statedDevices } from "../runner/gpus.js";
import { describeUse, findsOwnGpus, settledCards, TO_SHARE } from "../runner/hardware-check.js";

const ofKind = (cards: readonly Card[], gpu: string | undefined) =>
  cards.filter(({ name }) => matchCard(gpu, name) !== "other");

/**
 * The kind and the number of the GPUs that a study gets when it does not state them: the kind of which most are idle.
 * Where all are busy they all count, so that the launch can say what is on them.
 */
export async function gpusAtHand(environment: Environment, named: string | undefined, mayShare = false) {
  const cards = ofKind(await listCards(statedDevices(environment)?.ids), named);
  const idle = cards.filter(({ use }) => mayShare || !use);
  const counts = countBy(idle.length > 0 ? idle : cards, ({ name }) => name);
  const [gpu, gpus] = maxBy(Object.entries(counts), ([, count]) => count) ?? [];
  return gpu === undefined ? undefined : { gpu: named ?? gpu, gpus };
}

/** At most the study's `gpus`. What nvidia-smi does not show is taken as stated, by the environment or else by the study. */
export async function chooseDevices(environment: Environment, options: LiveOptions): Promise<Devices> {
  const { engine, gpu, gpus: limit, trial, notify } = options;
  const stated = statedDevices(environment);
  const variable = stated?.variable ?? VENDORS.nvidia.variable;
  const usable = (cards: readonly Card[]) =>
    ofKind(cards, gpu).filter(({ use }) => trial?.allow_busy_gpus || !use);
  const wanted = (cards: readonly Card[]) => Math.min(limit ?? 1, ofKind(cards, gpu).length);
  const isEnough = (cards: readonly Card[]) => usable(cards).length >= wanted(cards);
  const cards = findsOwnGpus(engine) ? [] : await settledCards(stated?.ids, isEnough);
  if (cards.length < (stated?.ids.length ?? 1))
    return { variable, ids: (stated?.ids ?? range(limit ?? 0).map(String)).slice(0, limit) };

  const kinds = uniq(cards.map(({ name }) => name));
  if (cards.length > 0 && wanted(cards) === 0) {
    throw new InputError(
      `the study names the GPU ${gpu}, and this host has ${kinds.join(" and ")}; ` +
        `give ${shellLine(["--gpu", `${kinds[0]}`])}, or leave it out`,
    );
  }
  const [idle, use] = [usable(cards), describeUse(ofKind(cards, gpu))];
  if (!isEnough(cards)) {
    const fewer =
      idle.length > 0 ? `, or use the idle ${counted(idle.length, "GPU")} with --gpus ${idle.length}` : "";
    throw new InputError(`${use}, which would skew the results; stop that program${fewer}. ${TO_SHARE}`);
  }
  if (use && !trial?.allow_busy_gpus) notify?.(`${use}, so the run uses others.`);
  const idOf = (card: Card) => stated?.ids.find((id) => isNamedBy(card, id)) ?? card.index;
  return { variable, ids: idle.slice(0, limit).map(idOf) };
}
