/** The GPUs that a study names, and their prices. */
import { findGpu } from "../catalog/gpus.js";
import { gpusPerNodeOf } from "../catalog/nodes.js";
import { gpusOf, type Point } from "../domain/point.js";
import type { CustomGpu, Study } from "../domain/study-schema.js";
import { engineEnv } from "../engines/command.js";

/** `h100,h200` names two, as a list does. */
export function gpuNamesOf({ gpu = [] }: Study): string[] {
  if (Array.isArray(gpu)) return gpu;
  return typeof gpu === "string"
    ? gpu
        .split(",")
        .map((name) => name.trim())
        .filter(Boolean)
    : [gpu.name];
}

/** Undefined where the study names none, or several. */
export function gpuNameOf(study: Study): string | undefined {
  const names = gpuNamesOf(study);
  return names.length === 1 ? names[0] : undefined;
}

export function customGpuOf({ gpu }: Study): CustomGpu | undefined {
  return typeof gpu === "object" && !Array.isArray(gpu) ? gpu : undefined;
}

export function isSameGpu(a: string, b: string): boolean {
  return (findGpu(a)?.name ?? a.toLowerCase()) === (findGpu(b)?.name ?? b.toLowerCase());
}

/** Dollars an hour for the whole cell: as the point states, else from the study's price for its GPU. */
export function cellPriceOf(point: Point, { gpu_price: prices }: Study): number | undefined {
  const { gpu } = point;
  const perGpu =
    typeof prices === "object"
      ? Object.entries(prices).find(([name]) => gpu !== undefined && isSameGpu(name, gpu))?.[1]
      : prices;
  return point.price_per_hour ?? (perGpu && perGpu * gpusOf(point));
}

export function describeHardware(study: Study): string {
  const kinds = gpuNamesOf(study).join(" or ");
  if (study.gpus === undefined) return kinds || "the stated GPUs";
  return `at most ${study.gpus} ${kinds || "GPUs"}`;
}

/** The study with the kind and the number of this host's GPUs, where it leaves them out and nvidia-smi shows some. */
export async function withGpusAtHand(study: Study): Promise<Study> {
  const { engine, launcher, space, set, trial } = study;
  const namesKinds = gpuNamesOf(study).length > 1 || (space?.gpu ?? set?.gpu) !== undefined;
  if ((launcher?.kind ?? "local") !== "local") return study;
  if (namesKinds || (study.gpu && study.gpus)) return withNodeAtHand(study);
  const { gpusAtHand } = await import("../launch/local/devices.js");
  const environment = { ...process.env, ...(engine && engineEnv(engine, process.env)) };
  const found = await gpusAtHand(environment, gpuNameOf(study), trial?.allow_busy_gpus);
  return found
    ? withNodeAtHand({ ...study, gpu: study.gpu ?? found.gpu, gpus: study.gpus ?? found.gpus })
    : study;
}

/** The study with this host's number of GPUs as a node's, where it launches here and the host has more than is usual. */
async function withNodeAtHand(study: Study): Promise<Study> {
  const usual = gpusPerNodeOf({ gpu: gpuNameOf(study) }, { gpu: customGpuOf(study) });
  if (study.gpus_per_node || (study.gpus ?? 1) <= usual) return study;
  const { length } = await (await import("../launch/runner/cards.js")).listCards();
  return length > usual ? { ...study, gpus_per_node: length } : study;
}

/** A simulation of a named GPU may be meant for another host, so it takes nothing from this one. */
export async function withGpusForSimulation(study: Study): Promise<Study> {
  return study.gpu === undefined ? withGpusAtHand(study) : study;
}
