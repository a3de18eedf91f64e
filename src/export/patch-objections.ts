/** Why a patch that can be made may still harm the server in the file. Each objection needs `--force`. */
import { findGpu } from "../catalog/gpus.js";
import { findModel, modelOf, statedParameters } from "../catalog/models.js";
import { gpusTakenBy, knobsIn } from "../deployment/change.js";
import { commandOf, type DeployedServer } from "../deployment/server.js";
import { counted, formatNumber } from "../domain/phrases.js";
import type { Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import { flagNameOf } from "../engines/flags.js";
import { ENGINES } from "../engines/registry.js";
import { VENDORS, vendorOf } from "../engines/vendors.js";
import { squeezed } from "../import/settings.js";

export interface Patch {
  readonly before: DeployedServer;
  readonly after: DeployedServer;
  readonly setup: Setup;
  readonly context: Context;
  /** The longest request that the recommended server takes, in tokens. */
  readonly servedContext?: number;
}

export function objectionsTo(patch: Patch): string[] {
  return [otherModel, shorterContext, otherGpu, tooFewDevices].flatMap((objection) => objection(patch) ?? []);
}

/** A path holds a model's name as one of its folders, or as a part of one in the hub's cache: `models--org--name`. */
const partsOf = (name: string) => name.split(/\/|--|:/).filter(Boolean);
const lastPartOf = (name: string) => partsOf(name).at(-1) ?? "";
const isPath = (name: string) => /^[./~]|[$`]|:\/\//.test(name);
const isRecognised = (part: string) => findModel(part) !== undefined || statedParameters(part) !== undefined;

/** "unknown" where the file gives only a path or a variable that names no model. */
export function sameModel(server: DeployedServer, judged: string): boolean | "unknown" {
  const { model = "", flags } = commandOf(server);
  const name = partsOf(judged).findLast(isRecognised) ?? lastPartOf(judged);
  const isJudged = (other: string) => partsOf(other).some((part) => squeezed(part) === squeezed(name));
  if (model === judged || isJudged(model)) return true;
  const namesAModel = model !== "" && (!isPath(model) || partsOf(model).some(isRecognised));
  // A benchmark knows a server by its served name, which may be any alias.
  const served = flags.findLast(({ name }) => /^--(?:served-model-name|alias)$/.test(name))?.values ?? [];
  if (served.some(isJudged)) return !(partsOf(model).some(isRecognised) && isRecognised(name));
  return namesAModel || served.flatMap(partsOf).some(isRecognised) ? false : "unknown";
}

function otherModel({ before, after, setup }: Patch): string | undefined {
  const same = setup.model === undefined || sameModel(before, setup.model);
  const { model = "a model that it does not name" } = commandOf(before);
  if (same === false) return `the result is for ${setup.model}, and ${before.place} serves ${model}`;
  if (same === true || gpusTakenBy(after) >= gpusTakenBy(before)) return undefined;
  return `the patch takes GPUs from ${model}, and ${before.place} does not show that this is ${setup.model}`;
}

function shorterContext({ before, after, setup, context, servedContext }: Patch): string | undefined {
  const [was, is] = [before, after].map(contextFlagOf);
  // With `auto`, the engine serves the longest context that its GPUs have room for.
  const isAuto = /^(?:auto|-1)$/.test(is ?? "");
  if (is === undefined || (is === was && !(isAuto && gpusTakenBy(after) < gpusTakenBy(before))))
    return undefined;
  const [old, limit] = [knobsIn(before).max_model_len, isAuto ? servedContext : knobsIn(after).max_model_len];
  if ((limit ?? 0) >= (old ?? modelOf(setup, context)?.maxPositions ?? Number.POSITIVE_INFINITY))
    return undefined;
  const to = limit === undefined ? "what fits" : `${isAuto ? "about " : ""}${formatNumber(limit)} tokens`;
  const from = old === undefined ? "what the file allows now" : formatNumber(old);
  return `it shortens the context from ${from} to ${to}, so longer requests would be refused`;
}

function contextFlagOf(server: DeployedServer): string | undefined {
  const name = flagNameOf(ENGINES[server.kind].flags, "max_model_len");
  return commandOf(server).flags.findLast((flag) => flag.name === name)?.values[0];
}

/** Labels differ in how they spell a form factor, so only the family counts, and the memory where both state it. */
function areOtherGpus(a: string, b: string): boolean {
  const [first, second] = [findGpu(a), findGpu(b)];
  if (!first || !second) return false;
  const bothStateMemory = [a, b].every((name) => /\d+ ?gi?b/i.test(name));
  return (
    first.name.split(/ (?=\d+GB|SXM|PCIe|NVL)/)[0] !== second.name.split(/ (?=\d+GB|SXM|PCIe|NVL)/)[0] ||
    (bothStateMemory && first.memoryGb !== second.memoryGb)
  );
}

function otherGpu({ before: { container, devices, place }, setup: { gpu } }: Patch): string | undefined {
  if (gpu === undefined) return undefined;
  const kinds = container.gpuKinds?.find(
    (names) => names.length > 0 && names.every((name) => areOtherGpus(name, gpu)),
  );
  const others: string[] = Object.values(VENDORS).map(({ resource }) => resource);
  const resource = devices.find(
    ({ name }) =>
      (findGpu(gpu) && others.includes(name) && name !== VENDORS[vendorOf(gpu)].resource) ||
      (name.includes("/mig-") && !/mig/i.test(gpu)),
  );
  const asked = kinds?.join(" or ") ?? resource?.name;
  return asked && `the result is for the GPU ${gpu}, and ${place} asks for ${asked}`;
}

function tooFewDevices({ before, after }: Patch): string | undefined {
  const needed =
    gpusTakenBy(after) /
    (after.container.nodes ? (after.container.nodes.count ?? Number.POSITIVE_INFINITY) : 1);
  const granted = after.devices.find(({ ids }) => !ids)?.count;
  for (const { name, ids, count } of after.devices) {
    if (!ids) continue;
    if (count === undefined && gpusTakenBy(after) > gpusTakenBy(before))
      return `${name} is ${ids}, which may name fewer than the ${needed} GPUs that the recommendation takes`;
    if (count !== undefined && count < needed)
      return `${name} names ${counted(count, "GPU")}, and the recommendation takes ${needed}`;
    // A container numbers the GPUs that it is granted from 0.
    const isBeyond =
      granted !== undefined &&
      !name.startsWith("NVIDIA") &&
      ids.slice(0, needed).some((id) => Number(id) >= granted);
    if (isBeyond) return `${name} is ${ids}, and the server is granted only ${counted(granted, "GPU")}`;
  }
  return undefined;
}
