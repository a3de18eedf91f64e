/** The quantities that the model predicts. Each is positive, so that it has a logarithm. */
import { isNotNil, minBy } from "es-toolkit";
import { type Measurement, samplesOf } from "../domain/measurement.js";
import { outputTokSOf } from "../domain/objective.js";
import { type Latency, latencyKey, numberAt, type Point } from "../domain/point.js";
import { readPercentile, statedPercentiles, tokSPerUserOf } from "../judge/metric-reading.js";
import { percentile } from "../math/stats.js";

export interface LatencyMetric {
  readonly key: string;
  readonly family: Latency;
  readonly statistic: number | "mean";
}

export type Metric =
  LatencyMetric | { readonly key: string; readonly family: "throughput" | "speed" | "peak" | "misses" };

export const THROUGHPUT: Metric = { key: "output_tok_s", family: "throughput" };
export const SPEED: Metric = { key: "tok_s_per_user", family: "speed" };
/** The highest rate that a server keeps up with. Only an overloaded trial shows it. */
export const PEAK: Metric = { key: "peak", family: "peak" };
/** The share of requests that miss limits which the SLO does not state, plus `MISS_FLOOR`. */
export const MISSES: Metric = { key: "misses", family: "misses" };
export const [TTFT, TPOT, E2E] = [
  latencyMetric("ttft", "mean"),
  latencyMetric("tpot", "mean"),
  latencyMetric("e2e", "mean"),
];

/** Keeps the logarithm of a clean run finite. */
export const MISS_FLOOR = 0.005;

export function latencyMetric(family: Latency, statistic: number | "mean"): LatencyMetric {
  return { key: latencyKey(family, statistic === 100 ? "max" : statistic), family, statistic };
}

export function percentOf(metric: Metric): number {
  return "statistic" in metric && metric.statistic !== "mean" ? metric.statistic : 50;
}

/** The logarithms of throughput and speed are negated, so that a slower server is higher in every metric. */
export function signed({ family }: Metric, log: number): number {
  return family === "throughput" || family === "speed" ? -log : log;
}

/** Metrics of one group share their errors. */
export function groupOf({ family }: Metric): "ttft" | "decode" {
  return family === "ttft" || family === "misses" ? "ttft" : "decode";
}

/** The measurement's point, with each percentile among `metrics` taken from its requests where they are known. */
export function withPercentiles({ point, timings }: Measurement, metrics: readonly Metric[]): Point {
  const exact = metrics.flatMap((metric) => {
    if (!timings || !("statistic" in metric) || metric.statistic === "mean" || metric.key in point) return [];
    const ms = percentile(samplesOf(timings, metric.family), metric.statistic);
    return Number.isNaN(ms) ? [] : [[metric.key, ms]];
  });
  return { ...point, ...Object.fromEntries(exact) };
}

export function readMetric(point: Point, metric: Metric): number | undefined {
  const value = rawValue(point, metric);
  return value !== undefined && value > 0 && Number.isFinite(value) ? value : undefined;
}

function rawValue(point: Point, metric: Metric): number | undefined {
  if ("statistic" in metric) {
    const { key, family, statistic } = metric;
    return (
      numberAt(point, key) ??
      (statistic === "mean" ? undefined : readPercentile(point, family, statistic).value)
    );
  }
  // One scenario's points rank the same by requests as by tokens, so requests stand in where the length is unknown.
  if (metric.family === "throughput") return outputTokSOf(point) ?? point.request_throughput;
  if (metric.family === "speed") return tokSPerUserOf(point);
  return metric.family === "misses" && point.pass_rate !== undefined
    ? 1 - point.pass_rate + MISS_FLOOR
    : undefined;
}

const RELATIVES: Partial<Record<Latency, Latency>> = { tpot: "itl", itl: "tpot" };

/** The metric as the point states it, or else the nearest statistic of the same latency, with its signed logarithm. */
export function nearestStated(point: Point, wanted: Metric): { metric: Metric; value: number } | undefined {
  const read = (metric: Metric) => {
    const amount = readMetric(point, metric);
    return amount === undefined ? [] : [{ metric, value: signed(metric, Math.log(amount)) }];
  };
  const [own] = read(wanted);
  if (own || !("statistic" in wanted)) return own;
  for (const family of [wanted.family, RELATIVES[wanted.family]].filter(isNotNil)) {
    const percents = statedPercentiles(point, family).flatMap(({ percent }) => (percent > 0 ? percent : []));
    const stated = ["mean" as const, ...percents].flatMap((statistic) =>
      read(latencyMetric(family, statistic)),
    );
    const nearest = minBy(stated, ({ metric }) => Math.abs(percentOf(metric) - percentOf(wanted)));
    if (nearest) return nearest;
  }
  return undefined;
}
