/** How long a trial must hold its load, and how long a proof did. */
import { sum, withoutNaN } from "../math/stats.js";
import { durationMs } from "./duration.js";
import type { Measurement } from "./measurement.js";
import { loadOf, numberAt } from "./point.js";
import type { TrialConfig } from "./study-schema.js";

/** Long enough to meet a stall that recurs every few minutes, such as a garbage collection or a scrape. */
const DEFAULT_PROOF_SECONDS = 300;

/**
 * Requests that are in flight together have correlated latencies, and a queue takes several of their lifetimes to show.
 * A trial therefore measures at least this many times the number in flight, which takes as many lifetimes.
 */
export const LEAST_LIFETIMES = 3;

/** The least time for which a proof holds its load: `soak` if stated, else five minutes or `time`, whichever is less. */
export function proofSeconds({ soak, time }: TrialConfig = {}): number {
  if (soak) return durationMs(soak) / 1000;
  return Math.min(DEFAULT_PROOF_SECONDS, time ? durationMs(time) / 1000 : Number.POSITIVE_INFINITY);
}

/** How long a trial held its load. Where its measurer does not say, that follows from its requests and its load. */
export function heldSeconds({ point, timings }: Measurement): number | undefined {
  const [stated, load] = [numberAt(point, "duration_s"), loadOf(point)];
  if (stated !== undefined || !timings) return stated;
  if (load?.kind === "rate") return timings.ttftMs.length / load.value;
  return load?.kind === "concurrency" ? sum(withoutNaN(timings.e2eMs)) / 1000 / load.value : undefined;
}

/** `55 s`, `5.1 minutes`. */
export function formatDuration(seconds: number): string {
  return seconds < 120
    ? `${Number(seconds.toPrecision(2))} s`
    : `${Number((seconds / 60).toFixed(1))} minutes`;
}
