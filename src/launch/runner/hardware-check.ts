/**
 * The check before every launch, on the host that runs it. An engine starts on a busy GPU or on the wrong kind without
 * complaint, and its figures would then be reported as those of the study's hardware.
 */
import { availableParallelism } from "node:os";
import { matchCard } from "../../catalog/gpus.js";
import type { Spread } from "../../catalog/nodes.js";
import type { Failure } from "../../domain/measurer.js";
import { counted } from "../../domain/phrases.js";
import { gpusOf, type Setup } from "../../domain/point.js";
import { isPair, schedulersOf } from "../../domain/serving.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import { engineEnv, wordsOf } from "../../engines/command.js";
import { placeholdersIn } from "../../engines/placeholders.js";
import { type Card, listCards } from "./cards.js";
import { failure } from "./diagnose.js";
import { statedDevices } from "./gpus.js";
import type { Job } from "./mailbox.js";
import { waitFor } from "./wait.js";

/** The driver takes a few seconds to free what the last server held, and to show that it has stopped. */
const RELEASE_MS = 5000;
const POLL_MS = 500;

export const TO_SHARE = "To measure beside it all the same, set trial.allow_busy_gpus.";

/**
 * The processes that each keep a core busy: a worker to each GPU, an API server and a loop to each scheduler, a pair's
 * router, and the load generator. Of a cell that spans nodes, they are the head's, which has all the API servers.
 */
export function coresFor(cell: Setup, spread?: Spread): number {
  const [gpus, schedulers] = [spread?.gpusEach ?? gpusOf(cell), schedulersOf(cell)];
  return gpus + schedulers + Math.ceil(schedulers / (spread?.nodes ?? 1)) + Number(isPair(cell)) + 1;
}

/** Too few cores only make a server slower, and may be all that production has, so they do not stop a launch. */
export function coreShortage(needed: number, cores = availableParallelism()): string | undefined {
  if (cores >= needed) return undefined;
  return (
    `The server and its load generator need ${needed} cores and have ${counted(cores, "core")}, ` +
    "so the CPU may limit the results; give them more."
  );
}

/** A command that is given `{gpu}` finds a GPU of that kind itself, perhaps on another host. */
export function findsOwnGpus(engine: EngineConfig): boolean {
  return placeholdersIn(wordsOf(engine)).includes("gpu");
}

export function describeUse(cards: readonly Card[]): string {
  return cards.flatMap(({ index, use }) => (use ? `GPU ${index} ${use}` : [])).join("; ");
}

/** The cards as they are once `isEnough` holds, or after the driver has had time to free them. */
export async function settledCards(
  ids: readonly string[] | undefined,
  isEnough: (cards: readonly Card[]) => boolean,
  signal?: AbortSignal,
): Promise<Card[]> {
  let cards: Card[] = [];
  const look = async () => {
    cards = await listCards(ids);
    return isEnough(cards);
  };
  await waitFor(look, { everyMs: POLL_MS, timeoutMs: RELEASE_MS, signal });
  return cards;
}

export interface Hardware {
  readonly failure?: Failure;
  readonly warnings: readonly string[];
}

/** A failure is never the cell's, and another attempt may get another node. Nothing is checked where nvidia-smi shows no GPU. */
export async function checkHardware(
  { engine, cell, spread, devices, trial }: Job,
  signal: AbortSignal,
): Promise<Hardware> {
  if (findsOwnGpus(engine)) return { warnings: [] };
  const { ids } = devices ?? statedDevices({ ...process.env, ...engineEnv(engine, process.env) }) ?? {};
  const own = (visible: readonly Card[]) => visible.slice(0, spread?.gpusEach ?? gpusOf(cell));
  const isFree = (visible: readonly Card[]) => trial?.allow_busy_gpus || describeUse(own(visible)) === "";
  const cards = own(await settledCards(ids, isFree, signal));
  if (cards.length === 0) return { warnings: [] };
  // Where a host mixes kinds, CUDA would number them fastest first, and the server would get other cards than these.
  process.env.CUDA_DEVICE_ORDER ??= "PCI_BUS_ID";

  const refuse = (message: string) => ({ failure: failure("infrastructure", message), warnings: [] });
  const cardThatIs = (match: ReturnType<typeof matchCard>) =>
    cards.find(({ name }) => matchCard(cell.gpu, name) === match);
  const [other, edition, use] = [cardThatIs("other"), cardThatIs("edition"), describeUse(cards)];
  if (other) {
    return refuse(
      `The study names the GPU ${cell.gpu}, and this launch was given ${other.name}. ` +
        "Correct gpu, or ask for the right kind in launcher.gpu_request or the pod template's nodeSelector.",
    );
  }
  if (!isFree(cards)) return refuse(`${use}, which would skew the results. Stop that program. ${TO_SHARE}`);
  const warnings = [
    use && `${use}, so these results are those of a shared GPU.`,
    edition &&
      `The GPU ${cell.gpu} is an ${edition.name} here; give that name as gpu, so that estimates use its figures.`,
    coreShortage(coresFor(cell, spread)),
  ];
  return { warnings: warnings.flatMap((warning) => warning || []) };
}
