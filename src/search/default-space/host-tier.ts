/** Whether a KV cache in host memory can pay, and how large it should be. */
import { kvBytesPerToken } from "../../catalog/memory.js";
import type { Cell } from "../../domain/point.js";
import { attentionRanks, DEFAULT_OFFLOAD_GIB, gpusNeeded, isPair, workerOf } from "../../domain/serving.js";
import { reusableShare, type Workload, workingSetTokens } from "../../domain/workload.js";
import type { Situation } from "./situation.js";

const GIB = 2 ** 30;
/** A host tier saves at most the reused share of prefill, so below this share no trial could show a gain. */
const LEAST_REUSE = 0.1;
/** Running requests take most of the GPU's cache under load, so only this share of it is counted on for reuse. */
const SPARE_CACHE = 0.25;
/** Tokens that are never reused pass through the tier too, and push out ones that would be. */
const HEADROOM = 1.5;
/** The rest of the host's memory is left to the engine's processes and the page cache. `/dev/shm` is usually half, too. */
const SHARE_OF_HOST = 0.5;
/** Where the host cannot be asked, a tier may take this many times its GPUs' memory. GPU servers mostly have three. */
const TIMES_GPU_MEMORY = 2;
/** The running requests whose sessions are counted, where the GPU's cache would hold more or is unknown. */
const MOST_CLIENTS = 256;

function reusesPrompts(workload: Workload | undefined): workload is Workload {
  if (!workload) return false;
  // One shared prefix never leaves the GPU.
  const isTimed = workload.trace !== undefined && !workload.trace.untimed;
  const hasManyPrefixes = isTimed || (workload.prefixes ?? 1) > 1 || (workload.turns ?? 1) > 1;
  return hasManyPrefixes && reusableShare(workload) >= LEAST_REUSE;
}

function workingSetOn(layout: Cell | undefined, { workload, cacheOf }: Situation): number {
  const clients = Math.min(MOST_CLIENTS, cacheOf(layout)?.sequences ?? MOST_CLIENTS);
  return workload ? workingSetTokens(workload, { kind: "concurrency", value: Math.ceil(clients) }) : 0;
}

export function outgrowsGpuCache(situation: Situation): boolean {
  const { workload, layouts, smallestCache } = situation;
  return (
    reusesPrompts(workload) &&
    workingSetOn(layouts[0], situation) > SPARE_CACHE * (smallestCache?.tokens ?? 0)
  );
}

/** GiB for the working set, within the part of the host that falls to the cell's GPUs. Each attention rank has a tier. */
export function hostTierGib(cell: Cell, situation: Situation): number {
  const { model, gpu, gpus, nodeGpus, length, hostMemoryGib, setupOf } = situation;
  const { tp, pp, enable_dp_attention } = isPair(cell) ? workerOf(cell, "prefill") : cell;
  const layout: Cell = { tp, pp, enable_dp_attention };
  const rankGpus = gpusNeeded(layout) / attentionRanks(layout);
  const perGpu = hostMemoryGib
    ? (SHARE_OF_HOST * hostMemoryGib) / Math.min(gpus, nodeGpus)
    : gpu && TIMES_GPU_MEMORY * gpu.memoryGb;
  const bytesPerToken = model && kvBytesPerToken(setupOf(layout), model, length) * rankGpus;
  const wanted = bytesPerToken && (HEADROOM * workingSetOn(layout, situation) * bytesPerToken) / GIB;
  const most = perGpu ? perGpu * rankGpus : (wanted ?? DEFAULT_OFFLOAD_GIB);
  return Math.max(1, Math.min(Math.ceil(wanted ?? most), Math.floor(most)));
}
