/**
 * How the slowdowns that two figures imply are related.
 *
 *   slowdown = s(cell) + an error of load + directness · (errors of one latency) + noise of the launch and the trial
 *
 * Each error is correlated across cells as s is, and across loads by a Matérn 3/2 kernel. Near saturation a latency
 * answers to the queue and hardly to its own errors, which is why those are multiplied by the directness.
 */
import { LAUNCH_SD } from "../judge/bound.js";
import { cached } from "../math/cached.js";
import { cholesky, type Factor } from "../math/cholesky.js";
import { groupOf, type Metric, percentOf } from "./metrics.js";
import type { Priors } from "./priors.js";
import { cellCovariance, distance, type Relevances } from "./relevance.js";

/** One metric of one cell at one load. */
export interface Site {
  /** The cell's coordinates. One cell always has the same array. */
  readonly cell: Float64Array;
  readonly metric: Metric;
  /** The logarithm of the load. */
  readonly position: number;
  readonly directness: number;
}

/** A site at which a figure was measured. */
export interface Sample extends Site {
  readonly requests: number;
  readonly trial: unknown;
  readonly launch: unknown;
  /** A variance, for a figure that is less reliable than its requests imply. */
  readonly addedNoise?: number;
  /** It is no outlier, however much it surprises. */
  readonly isFirm?: boolean;
}

/** Multiples of the prior errors, which the data choose. */
export type Scales = Readonly<Record<"load" | "ttft" | "decode" | "run", number>>;
export type Kernel = ReturnType<typeof kernelOf>;

/** The level of the misses is unknown within orders of magnitude. */
const MISSES_VARIANCE = 9;

export function kernelOf(priors: Priors, relevances: Relevances, scales: Scales) {
  const { slowdown, errors, trust } = priors;
  const launchVariance = (Math.max(1, scales.run) * LAUNCH_SD) ** 2;
  const correlations = new Map<Float64Array, Map<Float64Array, readonly [wide: number, local: number]>>();
  const between = (a: Float64Array, b: Float64Array) =>
    cached(
      cached(correlations, a, () => new Map()),
      b,
      () => {
        const apart = distance(relevances, a, b);
        return [Math.exp(-apart), Math.exp(-2 * apart * (slowdown.ceiling / trust.reach) ** 2)] as const;
      },
    );

  /** Of all but s(cell) and the noise. */
  const errorCovariance = (a: Site, b: Site): number => {
    const [cells, local] = between(a.cell, b.cell);
    const apart = (Math.sqrt(3) * Math.abs(a.position - b.position)) / slowdown.loadReach;
    const loads = (1 + apart) * Math.exp(-apart);
    const shared = (scales.load * slowdown.byLoad) ** 2 * loads * cells;
    const group = groupOf(a.metric);
    if (group !== groupOf(b.metric)) return shared;
    const { level, byLoad, byCell, byStatistic } = errors[group];
    const own = a.metric.family === "misses" ? MISSES_VARIANCE : byStatistic ** 2;
    const statistic = a.metric.key === b.metric.key ? (own * (1 + loads)) / 2 : 0;
    const latency = (level ** 2 + byLoad ** 2 * loads + statistic) * cells + byCell ** 2 * loads * local;
    return shared + a.directness * b.directness * scales[group] ** 2 * latency;
  };

  /** All the metrics of an open loop share the luck of its arrivals. */
  const arrivalNoise = (a: Site, b: Site, requests: number) =>
    ((1 - a.directness) * (1 - b.directness)) / requests;

  const ownNoise = ({ metric, directness }: Site, requests: number) => {
    const { run } = errors[groupOf(metric)];
    // A rarer tail rests on fewer requests. A p95 is the unit.
    const tail = priors.tailNoise ** 2 * Math.sqrt(5 / Math.max(0.1, 100 - percentOf(metric)));
    const spread = Math.max(1 - directness, directness * Math.sqrt(run / errors.ttft.run));
    return (scales.run * directness * run) ** 2 + (tail * spread ** 2) / requests;
  };

  const covariance = (a: Site, b: Site) =>
    errorCovariance(a, b) + cellCovariance(0, priors) * between(a.cell, b.cell)[0];

  /** Of the samples' slowdowns, with their noise, under one of the two covariances above. */
  const factorOf = (samples: readonly Sample[], signal: typeof covariance): Factor =>
    cholesky(samples.length, (i, j) => {
      const [a, b] = [samples[i] as Sample, samples[j] as Sample];
      return (
        signal(a, b) +
        (a.launch === b.launch ? launchVariance : 0) +
        (a.trial === b.trial ? arrivalNoise(a, b, a.requests) : 0) +
        (i === j ? ownNoise(a, a.requests) + (a.addedNoise ?? 0) : 0)
      );
    });

  return {
    covariance,
    errorCovariance,
    factorOf,
    launchVariance,
    /** The variance that a new trial of this length adds to one slowdown, on a given launch. */
    noiseAt: (site: Site, requests: number) => arrivalNoise(site, site, requests) + ownNoise(site, requests),
    /** With the length scales as learnt. */
    distance: (a: Float64Array, b: Float64Array) => distance(relevances, a, b),
  };
}
