/** Points with the per-request timings behind them. Real and simulated runs are summarised by the same code. */

import { mean, percentilesInPlace, withoutNaN } from "../math/stats.js";
import { LATENCIES, type Latency, latencyKey, type Point } from "./point.js";
import { fixedPromptLen } from "./scenario.js";
import { holds, type RequestLimit } from "./slo.js";

/** One entry per request, in order of arrival. A failed request is NaN in all three. */
export interface Timings {
  readonly ttftMs: ArrayLike<number>;
  /** (e2e − TTFT) / (output tokens − 1); NaN for an output of one token. */
  readonly tpotMs: ArrayLike<number>;
  readonly e2eMs: ArrayLike<number>;
  /** Gaps between chunks, pooled over requests. */
  readonly itlMs?: ArrayLike<number>;
  /** Prompt tokens, for limits that grow with the prompt. */
  readonly inputLen?: ArrayLike<number>;
}

export interface Measurement {
  readonly point: Point;
  readonly timings?: Timings;
  /** Absent for imported and replayed points, which are taken as stated. */
  readonly basis?: "live" | "simulated";
  /** A live repeat made to confirm a winner. */
  readonly confirms?: boolean;
  /** The id of the trial that started its server. Trials that share it share any luck of that launch. */
  readonly launch?: number;
}

export const FAILURE_CAUSES = [
  "out-of-memory",
  "bad-flags",
  "crash",
  "timeout",
  /** The server ran, but its answers part from the reference's, or score too low in the user's evaluation. */
  "wrong-answers",
  /** The load generator was the bottleneck, so the trial says nothing about the server. */
  "invalid",
  /** The scheduler or the host failed. Retried, and never counted against the cell. */
  "infrastructure",
] as const;
export type FailureCause = (typeof FAILURE_CAUSES)[number];

const REPORTED_PERCENTILES = [50, 90, 95, 99];

export function samplesOf(timings: Timings, latency: Latency): ArrayLike<number> {
  return timings[`${latency}Ms`] ?? [];
}

/** Each request's latency, less what its prompt adds to a growing limit. These are compared with `limit.limit`. */
export function samplesAgainst(
  timings: Timings,
  { latency, perTokenMs }: { readonly latency: Latency; readonly perTokenMs?: number },
): ArrayLike<number> {
  const [samples, { inputLen }] = [samplesOf(timings, latency), timings];
  if (!perTokenMs || !inputLen) return samples;
  return Float64Array.from(samples, (ms, i) => ms - perTokenMs * (inputLen[i] || 0));
}

/** Fills in the prompt lengths of timings that lack them, where the point's scenario fixes them. */
export function withPromptLengths<Known extends Measurement>(measurement: Known): Known {
  const { point, timings } = measurement;
  const length = timings && !timings.inputLen && fixedPromptLen(point);
  if (!length) return measurement;
  return {
    ...measurement,
    timings: { ...timings, inputLen: new Float64Array(timings.ttftMs.length).fill(length) },
  };
}

export function failedCount({ ttftMs }: Timings): number {
  let failed = 0;
  for (let i = 0; i < ttftMs.length; i++) if (Number.isNaN(ttftMs[i])) failed++;
  return failed;
}

/** Request counts, and the mean and percentiles of each latency over the successful requests. */
export function summarise(timings: Timings): Point {
  const summary: Record<string, number> = {
    num_requests: timings.ttftMs.length,
    failed_requests: failedCount(timings),
  };
  for (const latency of LATENCIES) {
    const samples = withoutNaN(samplesOf(timings, latency));
    if (samples.length === 0) continue;
    summary[latencyKey(latency, "mean")] = mean(samples);
    for (const [index, ms] of percentilesInPlace(samples, REPORTED_PERCENTILES).entries()) {
      summary[latencyKey(latency, REPORTED_PERCENTILES[index] as number)] = ms;
    }
  }
  return summary;
}

/** 1 for each request that succeeded within every limit, else 0. */
export function requestPasses(timings: Timings, limits: readonly RequestLimit[]): Uint8Array {
  const passes = new Uint8Array(timings.ttftMs.length);
  for (let i = 0; i < passes.length; i++) passes[i] = Number.isNaN(timings.ttftMs[i]) ? 0 : 1;
  for (const limit of limits) {
    const samples = samplesAgainst(timings, limit);
    for (let i = 0; i < passes.length; i++) {
      const value = samples[i] as number;
      if (!Number.isNaN(value) && !holds(limit, value)) passes[i] = 0;
    }
  }
  return passes;
}

export function poolTimings(repeats: readonly Timings[]): Timings {
  const pool = (key: keyof Timings) => repeats.flatMap((timings) => Array.from(timings[key] ?? []));
  const optional = (["itlMs", "inputLen"] as const).filter((key) => repeats.every((timings) => timings[key]));
  return {
    ttftMs: pool("ttftMs"),
    tpotMs: pool("tpotMs"),
    e2eMs: pool("e2eMs"),
    ...Object.fromEntries(optional.map((key) => [key, pool(key)])),
  };
}
