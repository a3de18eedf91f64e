/**
 * Explanations that no slope leads to. A limit that does not bind has no slope at all, and another kind of
 * benchmark lies beyond a ridge; so when a fit is poor, calibration tries each of these as a fresh start.
 */
import { maxBy } from "../core/collections.js";
import { numberAt } from "../core/point.js";
import { achievedRateOf, isSaturated } from "../core/saturation.js";
import type { Coefficients } from "./coefficients.js";
import type { Observation } from "./fitting.js";

export interface Regime {
  /** What some coefficients would be for the observation that suggests it. */
  readonly values: Partial<Coefficients>;
  readonly shownBy: Observation;
}

const BENCHMARK_KINDS: readonly Regime["values"][] = [
  // One burst. A client sends at least one request, so the count stays there under small changes.
  { requests_per_client: 0.75 },
  // Requests of one length, in lockstep.
  { length_spread: 0.001 },
  // Lengths drawn from real traffic.
  { length_spread: 0.75 },

  // A KV cache in half the bytes that were assumed, or in twice as many.
  { kv_capacity: 2 },
  { kv_capacity: 0.5 },
];

/** A server that runs fewer than this share of the requests that it could is holding the rest back. */
const HELD_BACK = 0.85;

/** `misfits` says how badly each observation is matched so far. */
export function regimesFor(observations: readonly Observation[], misfits: readonly number[]): Regime[] {
  const queued = observations.flatMap((shownBy, i) => {
    const { job, profile } = shownBy;
    const { setup, replicas, maxSeqs, kvTokens } = job.deployment;
    const { inputLen, outputLen } = job.workload;
    const rate = (achievedRateOf(setup) ?? 0) / replicas;
    const tpotMs = numberAt(setup, "tpot_mean_ms") ?? numberAt(setup, "tpot_p50_ms") ?? 0;
    // Little's law.
    const running = (rate * tpotMs * outputLen) / 1000;
    const offered = job.load.kind === "concurrency" ? job.load.value / replicas : Number.POSITIVE_INFINITY;
    const backlog = job.load.kind !== "rate" || isSaturated(setup);
    if (!(backlog && running > 0 && running < HELD_BACK * Math.min(offered, maxSeqs))) return [];
    const explanations = [
      { kv_capacity: (running * (inputLen + outputLen / 2)) / kvTokens },
      { front_end_ms: 1000 / rate, request_ms: profile.request_ms },
    ].map((values) => ({ values, shownBy }));
    return { explanations, misfit: misfits[i] ?? 0 };
  });
  const worst = observations[misfits.indexOf(Math.max(...misfits))] as Observation;
  return [
    ...BENCHMARK_KINDS.map((values) => ({ values, shownBy: worst })),
    ...(maxBy(queued, ({ misfit }) => misfit)?.explanations ?? []),
  ];
}
