/**
 * How well each trend predicted the points that it was not fitted to, and the weights that follow.
 *
 * In each fold a trend is fitted to the rest, corrected by a surface with the prior's length scales, and asked for the
 * held-out figures. With a mean error of e standard deviations over n of them, its weight is its prior weight times
 * e^(−√n): Laplace's likelihood, in which n neighbouring figures count as √n because they err together.
 */
import { mapValues, sumBy } from "es-toolkit";
import { dot } from "../math/cholesky.js";
import { thinned } from "../math/thinning.js";
import type { Fold } from "./held-out.js";
import type { Kernel } from "./kernel.js";
import { groupOf } from "./metrics.js";
import type { Observation } from "./observations.js";
import type { Priors } from "./priors.js";
import type { Measured } from "./samples.js";
import { FLUID, type TrendName } from "./trends.js";
import type { TrendScore } from "./trust/types.js";

export type Weights = Readonly<Record<ReturnType<typeof groupOf>, Partial<Record<TrendName, number>>>>;

/** What is left of a sample's slowdown under one trend. Undefined where the trend does not know its cell. */
export type Residual = (name: TrendName, sample: Measured) => number | undefined;

/** Each fold's surface is fitted to so many points at most. */
const MOST_VALIDATION_POINTS = 16;

export function scoreTrends(
  folds: readonly (Fold & { readonly residual: Residual })[],
  samplesOf: (observation: Observation) => readonly Measured[],
  { names, kernel, priors }: { names: readonly TrendName[]; kernel: Kernel; priors: Priors },
) {
  /** A trend's error in one observation's speed: its residuals, weighted by their precision. */
  const speedErrors = (observation: Observation, name: TrendName) => {
    const { residual } = folds.find(({ held }) => held.includes(observation)) ?? {};
    return speedError(samplesOf(observation), (sample) => residual?.(name, sample), kernel);
  };

  const errors = folds.flatMap(({ held, rest, residual }) => {
    const isAnswered = (sample: Measured) => names.every((name) => residual(name, sample) !== undefined);
    const known = thinned(rest, MOST_VALIDATION_POINTS).flatMap(samplesOf).filter(isAnswered);
    const factor = kernel.factorOf(known, kernel.covariance);
    const whitened = names.map((name) =>
      factor.whiten(known.map((sample) => residual(name, sample) as number)),
    );
    const asked = thinned(held, Math.ceil((2 * MOST_VALIDATION_POINTS) / folds.length)).flatMap(samplesOf);
    return asked.filter(isAnswered).map((sample) => {
      const projected = factor.whiten(known.map((other) => kernel.covariance(sample, other)));
      const variance =
        kernel.covariance(sample, sample) -
        dot(projected, projected) +
        kernel.noiseAt(sample, sample.requests);
      const sizes = names.map((name, k) =>
        Math.abs((residual(name, sample) as number) - dot(projected, whitened[k] as Float64Array)),
      );
      return { group: groupOf(sample.metric), sizes, sd: Math.sqrt(variance) };
    });
  });

  const { fluidWeight } = priors.trust;
  const scores = (["ttft", "decode"] as const).flatMap((group): TrendScore[] => {
    const own = errors.filter((error) => error.group === group);
    const odds = names.map((name, k) => {
      const { strength } = priors.slowdown;
      const typical =
        (strength + sumBy(own, ({ sizes, sd }) => (sizes[k] as number) / sd)) / (strength + own.length);
      return (name === FLUID ? fluidWeight : (1 - fluidWeight) / 2) * typical ** -Math.sqrt(own.length);
    });
    return names.map((trend, k) => ({
      trend,
      metrics: group,
      held_out_figures: own.length,
      held_out_error: own.length > 0 ? sumBy(own, ({ sizes }) => sizes[k] as number) / own.length : undefined,
      weight: (odds[k] as number) / sumBy(odds, (one) => one),
    }));
  });
  const weights: Weights = mapValues({ ttft: 0, decode: 0 }, (_, group) =>
    Object.fromEntries(
      scores.filter(({ metrics }) => metrics === group).map(({ trend, weight }) => [trend, weight]),
    ),
  );
  return { scores, weights, speedErrors };
}

/** The mean of the samples' residuals by their precision, and the sampling error of that mean. */
export function speedError(
  samples: readonly Measured[],
  residualOf: (sample: Measured) => number | undefined,
  kernel: Kernel,
) {
  const precisionOf = (sample: Measured) =>
    1 / (kernel.errorCovariance(sample, sample) + kernel.noiseAt(sample, sample.requests));
  const average = (figureOf: (sample: Measured) => number) =>
    sumBy(samples, (sample) => precisionOf(sample) * figureOf(sample)) / sumBy(samples, precisionOf);
  const error = average((sample) => residualOf(sample) ?? Number.NaN);
  const noise = Math.sqrt(
    average((sample) => kernel.noiseAt(sample, sample.requests)) + kernel.launchVariance,
  );
  return Number.isNaN(error) ? undefined : { error, noise };
}
