/**
 * Restarts for a poor fit. Gradient steps cannot find a limit that does not yet bind (its gradient is zero) or a
 * different kind of benchmark (a separate local minimum), so calibration tries each as a new starting point.
 */

import { maxBy } from "es-toolkit";
import { cellKey } from "../../domain/cell.js";
import { numberAt } from "../../domain/point.js";
import { achievedRateOf, isSaturated } from "../../judge/saturation.js";
import type { Coefficients } from "../cost/coefficients.js";
import type { Deployment } from "../cost/deployment.js";
import type { FitPoint } from "./fit-points.js";

export interface Regime {
  /** What some coefficients would be for the point that suggests it. */
  readonly values: Partial<Coefficients>;
  readonly shownBy: FitPoint;
}

/** `requests_per_client` for a benchmark of one burst. Values below 1 count as 1, so small steps of the fit stay there. */
export const ONE_BURST = 0.75;

const BENCHMARK_KINDS: readonly Regime["values"][] = [
  { requests_per_client: ONE_BURST },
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

/** With catalog figures, a cache smaller than this share of the estimate is not believable. */
const LEAST_KV_SHARE = 0.35;
/** A rate or a batch that comes this close to a ceiling is taken to have met it. */
const NEARLY_EQUAL = 0.12;

/** `misfits` says how badly each point is matched so far. */
export function regimesFor(fitPoints: readonly FitPoint[], misfits: readonly number[]): Regime[] {
  const misfitOf = (fitPoint: FitPoint) => misfits[fitPoints.indexOf(fitPoint)] ?? 0;
  const worst = maxBy(fitPoints, misfitOf) as FitPoint;
  const regimes = BENCHMARK_KINDS.map((values) => ({ values, shownBy: worst }));
  const queued = fitPoints.filter(holdsRequestsBack);
  const shownBy = maxBy(queued, misfitOf);
  if (!shownBy) return regimes;

  const { workload, deployment } = shownBy.job;
  const tokensInUse = runningIn(shownBy) * (workload.inputLen + workload.outputLen / 2);
  const share = tokensInUse / deployment.kvTokens;
  const isGuessed = shownBy.hardware.modelIs !== "known" || !shownBy.hardware.gpuIsKnown;
  if (isGuessed || share > LEAST_KV_SHARE) regimes.push({ values: { kv_capacity: share }, shownBy });
  // A limit on sequences that the point does not state: people choose powers of two.
  const slots = 2 ** Math.round(Math.log2(runningIn(shownBy)));
  if (!isGuessed && Math.abs(runningIn(shownBy) / slots - 1) < NEARLY_EQUAL) {
    regimes.push({ values: { sequence_slots: slots / deployment.maxSeqs }, shownBy });
  }
  // A slow API server would cap every cell, so one cell's queue is not enough to suspect it.
  const sharesCeiling = (other: FitPoint) =>
    cellKey(other.job.deployment.setup) !== cellKey(deployment.setup) &&
    Math.abs(rateOf(other) / rateOf(shownBy) - 1) < NEARLY_EQUAL;
  if (queued.some(sharesCeiling)) {
    regimes.push({
      values: { front_end_ms: 1000 / rateOf(shownBy), request_ms: shownBy.profile.request_ms },
      shownBy,
    });
  }
  return regimes;
}

const ranksOf = ({ replicas, ranks }: Deployment) => replicas * ranks;

/** The requests/s that one data-parallel rank served. */
function rateOf({ point, job: { deployment } }: FitPoint): number {
  return (achievedRateOf(point) ?? 0) / ranksOf(deployment);
}

/** Requests decoding at once in one rank, by Little's law. */
function runningIn(fitPoint: FitPoint): number {
  const { point, job } = fitPoint;
  const tpotMs = numberAt(point, "tpot_mean_ms") ?? numberAt(point, "tpot_p50_ms") ?? 0;
  return (rateOf(fitPoint) * tpotMs * job.workload.outputLen) / 1000;
}

function holdsRequestsBack(fitPoint: FitPoint): boolean {
  const { load, deployment } = fitPoint.job;
  if (load.kind === "rate" && !isSaturated(fitPoint.point)) return false;
  const offered = load.kind === "concurrency" ? load.value / ranksOf(deployment) : Number.POSITIVE_INFINITY;
  const running = runningIn(fitPoint);
  return running > 0 && running < HELD_BACK * Math.min(offered, deployment.maxSeqs);
}
