/** The user's own manifest or Compose file, with the tuned flags and the GPU count changed in place. */
import { isDeepStrictEqual } from "node:util";
import { attempt, differenceWith, uniqBy } from "es-toolkit";
import { containersIn } from "../deployment/containers.js";
import { commandOf, type DeployedServer, type Manifest, serverIn } from "../deployment/server.js";
import { tunedFlags, untunedFlags, wordsIn } from "../deployment/server-command.js";
import { applied } from "../deployment/words.js";
import { InputError } from "../domain/errors.js";
import { shellLine } from "../domain/phrases.js";
import { gpusOf } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { engineNameOf } from "../engines/registry.js";
import type { Deployment } from "../report/analysis/deployment.js";
import type { Findings } from "../report/analysis/findings.js";
import { isSameFlag, judgedFlags, knowsGpus, lineOfSpeed, tunedKnobs } from "./judged-flags.js";
import { flagEdit, wrongFlag } from "./patch-flags.js";
import { gpuEdit, gpuNotes, refuseSeveralNodes } from "./patch-gpus.js";

/** Far more than any command needs. */
const MOST_EDITS = 200;

export interface Patched {
  readonly text: string;
  /** What changed, and what the user should check. */
  readonly notes: readonly string[];
  /** Why the result may not be this server's. */
  readonly objection?: string;
}

export function patchedFile(
  manifest: Manifest,
  container: string | undefined,
  deployment: Deployment,
  findings: Findings,
): Patched {
  const before = serverIn(manifest, container);
  const { place } = before.container;
  if (before.kind !== engineNameOf(deployment.engine.kind))
    throw new InputError(
      `${place} runs ${before.kind}, and this run's engine is ${deployment.engine.kind}; export a new file with --format`,
    );
  if (deployment.processes.length > 1)
    throw new InputError(
      `the recommendation is a prefill/decode pair, which is more than ${place} can run; export it with --format kubernetes`,
    );
  const gpus = knowsGpus(deployment, findings) ? gpusOf(deployment.setup) : undefined;
  refuseSeveralNodes(before, deployment, findings.context);
  const knobs = tunedKnobs(deployment, findings);
  const { fixed, tuned } = judgedFlags(deployment, untunedFlags(commandOf(before), knobs));
  // A knob in engine.args was judged too, and must not be taken for one that is off.
  const judged = [...tunedFlags({ kind: before.kind, flags: fixed }, knobs), ...tuned];
  const wanted = uniqBy(judged.toReversed(), ({ name }) => name).reverse();
  const stale = tunedFlags(commandOf(before), knobs).map(({ name }) => name);
  const cannot = (why: string) =>
    new InputError(`${place}: ${why}; set ${shellLine(wordsIn(wanted))} by hand`);

  // One edit at a time, each on the file as read anew, so that no two can collide.
  let [text, server] = [manifest.text, before];
  for (const seen = new Set<string>(); ; seen.add(text)) {
    const edit =
      flagEdit(server, wanted, stale) ?? (gpus === undefined ? undefined : gpuEdit(server, gpus, text));
    if (!edit) break;
    text = applied(text, edit);
    const [, edited] = attempt(() => serverIn({ ...manifest, text }, container));
    if (!edited || seen.has(text) || seen.size > MOST_EDITS)
      throw cannot("the command cannot be changed as it is written");
    server = edited;
  }
  const wrong = wrongFlag(server, wanted, stale);
  if (wrong) throw cannot(`${wrong.name} comes from a variable that holds several flags`);
  if (!isAlone(manifest, text, before))
    throw cannot("another container shares this one's command or GPUs through an anchor");

  const [was, is] = [commandOf(before), commandOf(server)];
  const [removed, added] = [besides(was.flags, is.flags), besides(is.flags, was.flags)];
  const unjudged = lineOfSpeed(is, besides(untunedFlags(is, knobs), [...fixed, ...wanted]));
  const lacking = lineOfSpeed(
    is,
    besides(fixed, is.flags).filter((flag) => wanted.every(({ name }) => name !== flag.name)),
  );
  const notes = [
    text === manifest.text && `${manifest.path} already has the recommended configuration.`,
    removed.length > 0 && `Was: ${shellLine(wordsIn(removed))}`,
    added.length > 0 && `Now: ${shellLine(wordsIn(added))}`,
    unjudged !== "" && `The file's ${unjudged} stays, and the result does not cover it.`,
    lacking !== "" && `The result was measured with ${lacking}, which the file lacks.`,
  ].filter((note) => note !== false);
  return {
    text: text.replaceAll("\n", manifest.lineEnd),
    notes: [
      ...notes,
      ...otherDifferences(server, deployment),
      ...(gpus === undefined ? [] : gpuNotes(before, deployment.setup)),
    ],
    objection: otherModel(server, deployment),
  };
}

const besides = (flags: readonly WrittenFlag[], others: readonly WrittenFlag[]) =>
  differenceWith(flags, others, isSameFlag);

function otherDifferences(server: DeployedServer, { engine, setup }: Deployment): string[] {
  const { fields, env } = server.container;
  const config = commandOf(server).flags.find(({ name }) => name === "--config");
  const [tagged, measured] = [`${fields.image}`.replace(/.*:/, ""), setup.engine_version ?? ""].map(
    (text) => /^v?(\d+\.\d+\.\d+)/.exec(text)?.[1],
  );
  const unset = Object.entries(engine.env ?? {}).filter(
    ([name, value]) => !/[{]/.test(value) && env[name] !== value,
  );
  return [
    config !== undefined && `A switch that ${config.values[0]} turns on stays on.`,
    Boolean(tagged && measured && tagged !== measured) &&
      `The result is for release ${measured}, and the image's tag says ${tagged}.`,
    unset.length > 0 &&
      `The result was measured with ${unset.map((entry) => entry.join("=")).join(" ")}, which the file lacks.`,
  ].filter((note) => note !== false);
}

function isAlone({ text: old, path }: Manifest, text: string, { container }: DeployedServer): boolean {
  const [was, is] = [containersIn(old, path), containersIn(text, path)];
  const differing = was.filter(({ fields }, i) => !isDeepStrictEqual(fields, is[i]?.fields));
  return differing.length <= 1 && differing.every(({ name }) => name === container.name);
}

/** A model on a volume is named by a path, which may hold its name anywhere, or nowhere. */
function otherModel(server: DeployedServer, { setup }: Deployment): string | undefined {
  const { model, flags } = commandOf(server);
  const names = [model ?? "", ...(flags.find(({ name }) => name === "--served-model-name")?.values ?? [])];
  const judged = setup.model?.split("/").at(-1)?.toLowerCase();
  if (
    !model ||
    !judged ||
    /^[./~]|\$/.test(model) ||
    names.some((name) => name.toLowerCase().split("/").at(-1) === judged)
  )
    return undefined;
  return `the result is for ${setup.model}, and ${server.container.place} serves ${model}`;
}
