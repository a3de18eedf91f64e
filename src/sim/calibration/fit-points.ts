/** The measurements that a calibration is fitted on, and the figures of each that the simulator must match. */

import { group } from "d3-array";
import { isNotNil, mapValues, minBy } from "es-toolkit";
import type { InterferenceRow } from "../../domain/analysis-rows.js";
import { setupKey } from "../../domain/cell.js";
import { type Measurement, samplesOf, summarise } from "../../domain/measurement.js";
import {
  errorRateOf,
  gpusOf,
  type Latency,
  latencyKey,
  loadOf,
  numberAt,
  type Point,
} from "../../domain/point.js";
import type { Context } from "../../domain/study-context.js";
import { isSaturated } from "../../judge/saturation.js";
import { mean, median, percentile, sorted, withoutNaN } from "../../math/stats.js";
import type { CoefficientName, Coefficients } from "../cost/coefficients.js";
import type { Hardware } from "../cost/fallback-hardware.js";
import { fitPrefillCurve } from "../interference.js";
import { type Job, loadFor, workloadFor } from "../job.js";
import type { Outcome } from "../run-job.js";

export interface Target {
  readonly metric: Latency | "throughput";
  readonly statistic: number | "mean";
  readonly value: number;
  /** The standard deviation of its logarithm around a good simulation. */
  readonly noise: number;
}

/** A measured point, ready to be simulated and compared. */
export interface FitPoint {
  readonly point: Point;
  readonly job: Job;
  readonly targets: readonly Target[];
  readonly hardware: Hardware;
  readonly profile: Coefficients;
  readonly labels: readonly [model: string, gpu: string, ...others: string[]];
  /** The coefficients that have any effect on it. */
  readonly uses: readonly CoefficientName[];
}

/** Beyond this share of failures, the survivors' latencies describe a lighter load than the one stated. */
const MOST_FAILURES = 0.05;
/** Throughput mostly repeats what the latencies say, so it counts for less. */
const NOISE = { ttft: 0.08, tpot: 0.04, itl: 0.1, e2e: 0.05, throughput: 0.12 };
/** A tail rests on few requests, and on length distributions that points do not state. */
const NOISE_FACTORS = [
  ["mean", 1],
  [50, 1],
  [90, 1.5],
  [95, 2],
  [99, 3],
] as const;

/** Empty for a point that failed or states nothing that the simulator gives. */
export function targetsOf(point: Point): Target[] {
  if ((errorRateOf(point) ?? 0) > MOST_FAILURES) return [];
  const stated = (metric: Latency): Target[] =>
    NOISE_FACTORS.flatMap(([statistic, factor]) => {
      const value = numberAt(point, latencyKey(metric, statistic)) ?? 0;
      return value > 0 && Number.isFinite(value)
        ? { metric, statistic, value, noise: NOISE[metric] * factor }
        : [];
    });
  const [ttft, tpot] = [stated("ttft"), (point.output_len ?? 2) > 1 ? stated("tpot") : []];
  const rest =
    tpot.length === 0 ? [...stated("itl"), ...stated("e2e")] : ttft.length === 0 ? stated("e2e") : [];
  // An open loop that keeps up has the throughput that it was offered, whatever the server.
  const tellsCapacity = loadOf(point)?.kind !== "rate" || isSaturated(point);
  const value = point.output_tok_s ?? (point.request_throughput ?? 0) * (point.output_len ?? 0);
  const throughput: Target = { metric: "throughput", statistic: "mean", value, noise: NOISE.throughput };
  return [...ttft, ...tpot, ...rest, ...(tellsCapacity && value > 0 ? [throughput] : [])];
}

/** ln(simulated / real) for each target; 0 for one that the outcome lacks. */
export function logErrors(targets: readonly Target[], { timings, outputTokS }: Outcome): number[] {
  const read = ({ metric, statistic }: Target) => {
    if (metric === "throughput") return outputTokS;
    const samples = samplesOf(timings, metric);
    return statistic === "mean" ? mean(withoutNaN(samples)) : percentile(samples, statistic);
  };
  return targets.map((target) => {
    const error = Math.log(read(target) / target.value);
    return Number.isFinite(error) ? error : 0;
  });
}

/** One point for each setup that ran and can be simulated, with the median of each figure over its repeats. */
export function distinctPoints(measurements: readonly Measurement[], context: Context): Point[] {
  const points = measurements
    .map(({ point, timings }) =>
      timings && targetsOf(point).length === 0 ? { ...point, ...summarise(timings) } : point,
    )
    .filter((point) => {
      const workload = workloadFor(point, context);
      return workload && loadFor(point, workload) && targetsOf(point).length > 0;
    });
  const repeats = group(points, (point) =>
    [point.model, point.input_len, point.output_len, setupKey(point)].join(),
  );
  return [...repeats.values()].map((alike) => {
    const first = alike[0] as Point;
    if (alike.length === 1) return first;
    const middle = (key: string) => median(alike.map((point) => numberAt(point, key)).filter(isNotNil));
    return mapValues(first, (value, key) =>
      typeof value === "number" ? middle(String(key)) : value,
    ) as Point;
  });
}

/**
 * An interference file's prefill curve, as lone requests of three lengths. The file does not name its cell, so
 * they go to the smallest one, as a build of their own that may run somewhat faster or slower.
 */
export function prefillPoints(rows: readonly InterferenceRow[], points: readonly Point[]): Point[] {
  const lengths = sorted([...new Set(rows.map((row) => row.new_prefill_tokens))]);
  const { model, gpu, precision, tp } = minBy(points, gpusOf) ?? {};
  const prefillMs = fitPrefillCurve(rows);
  const lone = {
    model,
    gpu,
    precision,
    tp,
    variant: "interference",
    prefix_len: 0,
    output_len: 1,
    concurrency: 1,
    num_requests: 1,
  };
  return [...new Set([lengths[0], lengths[lengths.length >> 1], lengths.at(-1)])]
    .filter(isNotNil)
    .map((tokens) => ({ ...lone, input_len: tokens, ttft_mean_ms: prefillMs(tokens) }));
}
