/**
 * The one test of overload. A server that keeps up with n requests offered at rate r finishes them in about n / r + drain, where
 * the drain is the time that the last request takes with no queue. The arrival count itself varies by
 * 1 / √(n · burstiness). A throughput further below the offered rate than both explain means a growing queue.
 * So does a wait that kept growing through a trial, which may end before the queue crosses any limit.
 */
import type { Measurement } from "../domain/measurement.js";
import { loadOf, numberAt, type Point } from "../domain/point.js";
import { mediansOfParts, waitKeepsGrowing } from "./confidence.js";
import { statedPercentiles } from "./metric-reading.js";

/** A healthy Poisson run falls this many standard deviations short less than once in 150. */
const NOISE_SIGMAS = 2.5;
/** Assumed for a point that states neither its request count nor its duration. */
const ASSUMED_DURATION_S = 60;

/** Requests/s finished by an open-loop point, where it is stated or follows from its token rate. */
export function achievedRateOf(point: Point): number | undefined {
  const { request_throughput: stated, output_tok_s: tokS, output_len: outputLen } = point;
  return stated ?? (tokS !== undefined && outputLen ? tokS / outputLen : undefined);
}

/** A point that states only tokens fell short of its offer: it was saturated, or its outputs were shorter than stated. */
export function lacksTokens(point: Point): boolean {
  const request_throughput = achievedRateOf(point);
  return point.request_throughput === undefined && isSaturated({ ...point, request_throughput });
}

/** The requests/s that an overloaded server finished. Undefined for one that kept up. */
export function peakRateOf({ point, timings, basis }: Measurement): number | undefined {
  const load = loadOf(point);
  if (load?.kind !== "rate") return undefined;
  if (isSaturated(point)) return achievedRateOf(point);
  if (!basis || !timings || !waitKeepsGrowing(timings)) return undefined;
  // Each request waited 1 / peak − 1 / rate longer than the one before it.
  const [early = 0, late = 0] = mediansOfParts(timings.ttftMs, 2);
  const growthS = (late - early) / 1000 / (timings.ttftMs.length / 2);
  return Math.min(achievedRateOf(point) ?? Infinity, 1 / (1 / load.value + growthS));
}

export function isSaturated(point: Point): boolean {
  const load = loadOf(point);
  const achieved = point.request_throughput;
  if (load?.kind !== "rate" || achieved === undefined) return false;
  const requests = point.num_requests ?? achieved * (numberAt(point, "duration_s") ?? ASSUMED_DURATION_S);
  if (achieved === 0 || requests === 0) return true;
  const noise = NOISE_SIGMAS / Math.sqrt(requests * (numberAt(point, "burstiness") ?? 1));
  return requests / achieved > (requests / load.value) * (1 + noise) + drainMs(point) / 1000;
}

/** Leaves out the time to first token, which holds the very queue in question. */
function drainMs(point: Point): number {
  const slow = (latency: "ttft" | "tpot" | "itl" | "e2e") =>
    statedPercentiles(point, latency).findLast(({ percent }) => percent >= 50 && percent <= 99)?.ms ??
    numberAt(point, `${latency}_mean_ms`);
  const [ttftMs, e2eMs] = [slow("ttft"), slow("e2e")];
  const byTokens = (slow("tpot") ?? slow("itl") ?? 0) * (point.output_len ?? 0);
  const byDifference = ttftMs === undefined || e2eMs === undefined ? 0 : e2eMs - ttftMs;
  return Math.max(byTokens, byDifference) + (numberAt(point, "ttft_min_ms") ?? 0);
}
