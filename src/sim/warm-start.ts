/** A trace as a long-running server meets it: its later requests, with the caches filled by the earlier ones. */
import { range } from "d3-array";
import type { Load } from "../domain/point.js";
import {
  buildSchedule,
  densityOf,
  type Schedule,
  scaleToRate,
  timedTrace,
  type Workload,
} from "../domain/workload.js";
import { clamp } from "../math/stats.js";

/** Priming takes time in every simulation, and few caches remember more prompts than these. */
const MOST_PRIMERS = 3000;

export function warmSchedule(workload: Workload, load: Load, count: number, seed: string): Schedule {
  const trace = timedTrace(workload);
  if (!trace?.blockTokens) return buildSchedule(workload, load, count, seed);
  const density = densityOf(workload, trace, load);
  const skip = clamp(Math.floor(density * trace.requests.length) - count, 0, MOST_PRIMERS);
  const {
    arrivalMs: times,
    inputLen,
    outputLen,
    prefixes,
  } = buildSchedule(workload, load, skip + count, seed);
  const idsOf = (request: number) => prefixes?.blockIds(request) ?? [];
  const arrivalMs = times.slice(skip).map((ms) => ms - (times[skip] as number));
  if (load.kind === "rate") scaleToRate(arrivalMs, load.value);
  return {
    count,
    arrivalMs,
    inputLen: inputLen.subarray(skip),
    outputLen: outputLen.subarray(skip),
    prefixes: { blockTokens: trace.blockTokens, blockIds: (request) => idsOf(skip + request) },
    primers: range(skip).map((i) => ({
      inputLen: inputLen[i] as number,
      blockIds: idsOf(i),
      prefix: 0,
      session: i,
    })),
  };
}
