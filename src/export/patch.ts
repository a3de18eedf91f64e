/** The user's own deployment file, with the tuned flags and the GPU count changed in place. */
import { differenceWith, uniqBy, uniqWith } from "es-toolkit";
import { gpusPerNodeOf } from "../catalog/nodes.js";
import { type Change, changed, gpusTakenBy, Uncertain } from "../deployment/change.js";
import type { Manifest } from "../deployment/manifest.js";
import { commandOf, type DeployedServer, serverIn } from "../deployment/server.js";
import {
  isSameFlag,
  tunedFlags,
  untunedFlags,
  withoutSecret,
  wordsIn,
} from "../deployment/server-command.js";
import { fieldAt, mapAt } from "../deployment/yaml-field.js";
import { InputError } from "../domain/errors.js";
import { counted, shellLine } from "../domain/phrases.js";
import { gpusOf } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { sharedMemoryGibOf } from "../engines/processes.js";
import { engineNameOf } from "../engines/registry.js";
import { type Deployment, servedContextOf } from "../report/analysis/deployment.js";
import type { Findings } from "../report/analysis/findings.js";
import { subjectOf } from "../report/analysis/points.js";
import { judgedFlags, knowsGpus, lineOfSpeed, tunedKnobs } from "./judged-flags.js";
import { objectionsTo, type Patch, sameModel } from "./patch-objections.js";

export interface Patched {
  readonly manifest: Manifest;
  /** What changed, and what the user should check. */
  readonly notes: readonly string[];
  readonly objections: readonly string[];
}

export function patchedFile(
  original: Manifest,
  container: string | undefined,
  deployment: Deployment,
  findings: Findings,
): Patched {
  const before = serverIn(original, container);
  const { place, kind } = before;
  const { engine, setup } = deployment;
  if (kind !== engineNameOf(engine.kind))
    throw new InputError(
      `${place} runs ${kind}, and this run's engine is ${engine.kind}; export a new file with --format`,
    );
  if (deployment.processes.length > 1)
    throw new InputError(
      `the recommendation is a prefill/decode pair, which is more than ${place} can run; export it with --format kubernetes`,
    );
  const knobs = tunedKnobs(deployment, findings);
  const { fixed, tuned } = judgedFlags(deployment, untunedFlags(commandOf(before), knobs));
  // A knob in engine.args was judged too, and must not be taken for one that is off.
  const judged = [...tunedFlags({ kind, flags: fixed }, knobs), ...tuned];
  const wanted = uniqBy(judged.toReversed(), ({ name }) => name).reverse();
  const gpus = knowsGpus(deployment, findings)
    ? { total: gpusOf(setup), perNode: gpusPerNodeOf(setup, findings.context) }
    : undefined;
  const manifest = changedOrRefused(original, container, { flags: wanted, knobs, gpus }, place);

  const after = serverIn(manifest, container);
  const { context } = findings;
  const servedContext = servedContextOf(setup, subjectOf(findings)?.point ?? {}, context);
  const patch = { before, after, setup, context, servedContext };
  const [was, is] = [commandOf(before), commandOf(after)];
  const [removed, added] = [besides(was.flags, is.flags), besides(is.flags, was.flags)];
  const unjudged = lineOfSpeed(is, besides(untunedFlags(is, knobs), [...fixed, ...wanted]));
  const lacking = lineOfSpeed(
    is,
    besides(fixed, is.flags).filter((flag) => wanted.every(({ name }) => name !== flag.name)),
  );
  const notes = [
    manifest.text === original.text && `${original.path} already has the recommended configuration.`,
    removed.length > 0 && `Was: ${lineOf(removed)}`,
    added.length > 0 && `Now: ${lineOf(added)}`,
    unjudged !== "" && `The file's ${unjudged} stays, and the result does not cover it.`,
    lacking !== "" && `The result was measured with ${lacking}, which the file lacks.`,
    ...otherDifferences(after, deployment),
    ...gpuNotes(patch),
  ].filter((note) => note !== false);
  return { manifest, notes, objections: objectionsTo(patch) };
}

function changedOrRefused(manifest: Manifest, container: string | undefined, change: Change, place: string) {
  try {
    return changed(manifest, container, change);
  } catch (error) {
    if (!(error instanceof Uncertain)) throw error;
    const byHand = change.flags.length > 0 ? `set ${lineOf(change.flags)} by hand` : "change it by hand";
    throw new InputError(
      `${place}: ${error.message}; ${error.remedy ? `${error.remedy}, or ` : ""}${byHand}`,
    );
  }
}

const lineOf = (flags: readonly WrittenFlag[]) => shellLine(wordsIn(flags.map(withoutSecret)));
const besides = (flags: readonly WrittenFlag[], others: readonly WrittenFlag[]) =>
  uniqWith(differenceWith(flags, others, isSameFlag), isSameFlag);

function otherDifferences(server: DeployedServer, { engine, setup }: Deployment): (string | false)[] {
  const { fields, scope, script } = server.container;
  const [tagged, measured] = [`${fields.image}`.replace(/.*:/, ""), setup.engine_version ?? ""].map(
    (text) => /^v?(\d+\.\d+\.\d+)/.exec(text)?.[1],
  );
  const unset = Object.entries(engine.env ?? {}).filter(
    ([name, value]) =>
      !/[{]/.test(value) &&
      scope.variables.get(name)?.text !== value &&
      !script?.text.includes(`${name}=${value}`),
  );
  const sharedGib = Math.ceil(sharedMemoryGibOf(engine, setup));
  return [
    sharedGib > 0 &&
      `The KV cache's host tier takes ${sharedGib} GiB of /dev/shm: see that the server has that much.`,
    setup.model !== undefined &&
      sameModel(server, setup.model) === "unknown" &&
      `The file does not show that its model is ${setup.model}, which the result is for.`,
    /\$\{?[@*1-9]/.test(script?.text ?? "") &&
      "Arguments that you give the script may still override these flags.",
    Boolean(tagged && measured && tagged !== measured) &&
      `The result is for release ${measured}, and the image's tag says ${tagged}.`,
    unset.length > 0 &&
      `The result was measured with ${unset.map((entry) => entry.join("=")).join(" ")}, which the file lacks.`,
  ];
}

/** What else may have to follow a new count of GPUs. */
function gpuNotes({ before, after }: Patch): (string | false)[] {
  const [was, is] = [gpusTakenBy(before), gpusTakenBy(after)];
  if (was === is) return [];
  const { format, fields, pod, owner, nodes } = after.container;
  const spare = after.devices.find(({ ids, count = 0 }) => ids && count > is);
  const isPlainContainer =
    format === "kubernetes" || (!owner && !after.container.engine && fields.image !== undefined);
  const hasShm =
    fields.ipc ??
    fields.shm_size ??
    mapAt(pod, ["spec"]).hostIPC ??
    JSON.stringify(fields).includes("/dev/shm");
  const replicas = fieldAt(owner, ["spec", "replicas"]) ?? fieldAt(fields, ["deploy", "replicas"]);
  return [
    `A replica now takes ${counted(is, "GPU")}, where it took ${was}.`,
    nodes?.count !== before.container.nodes?.count &&
      `Its group now has ${counted(nodes?.count ?? 1, "pod")}.`,
    after.devices.length === 0 && "The file states no count of GPUs, so see that the server gets that many.",
    spare !== undefined && `${spare.name} is still ${spare.ids}, of which it uses the first ${is}.`,
    is > 1 &&
      isPlainContainer &&
      !hasShm &&
      "Several GPUs need more shared memory than a container's 64 MB: give it a /dev/shm.",
    is < was &&
      `It may serve less than before, and replicas is ${replicas ? `still ${replicas}` : "unchanged"}: --demand says how many are needed.`,
  ];
}
