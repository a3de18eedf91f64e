/** The trends of one fit, scored on held-out points and averaged by those scores. The average is the surface's prior mean. */
import { group } from "d3-array";
import { memoize, once, pickBy, sumBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { cellOf, type Load, type Setup } from "../domain/point.js";
import { engineTraitsOf } from "../engines/registry.js";
import { cached } from "../math/cached.js";
import { mean } from "../math/stats.js";
import type { Trend } from "./curve.js";
import { foldsOf } from "./held-out.js";
import { kernelOf } from "./kernel.js";
import { isStructural, type KnobAxis, kindOf } from "./knob-axes.js";
import { groupOf, type Metric } from "./metrics.js";
import type { Observation } from "./observations.js";
import { priorRelevances } from "./relevance.js";
import { fittedMetrics, type Measured, runSecondsOf, samplesOf } from "./samples.js";
import { curveKey } from "./simulated-trend.js";
import { CALIBRATED, type Modes, PROFILE_ONLY } from "./simulators.js";
import { priorScales } from "./surface.js";
import { type Residual, scoreTrends, speedError } from "./trend-scores.js";
import { curveMaker, FLUID, offsetOf, type TrendName, type Trends, trendsFittedTo } from "./trends.js";
import type { Subject } from "./types.js";

export type Blend = ReturnType<typeof blendOf>;

/** `fitted` are those of `observations` that the surface is fitted to. */
export function blendOf(
  subject: Subject,
  observations: readonly Observation[],
  { fitted, axes, modes }: { fitted: readonly Observation[]; axes: readonly KnobAxis[]; modes: Modes },
) {
  const { priors } = subject;
  const trends = trendsFittedTo(observations, subject, modes);
  const curveOf = curveMaker(observations, subject);

  const encodings = new Map<string, Float64Array>();
  const newBase = (cell: Setup) => {
    const simulated = trends[PROFILE_ONLY]?.(cell);
    const trend = simulated ?? (trends[FLUID]?.(cell) as Trend);
    const curve = curveOf(cell, trend);
    const coordinates = Float64Array.from(axes, (axis) => axis.coordinateOf(cell));
    /** Of each trend that knows the cell. */
    const offsetsIn = memoize((set: Trends) =>
      memoize((name: TrendName) => {
        if (set === trends && name === (simulated ? PROFILE_ONLY : FLUID)) return () => 0;
        const other = set[name]?.(cell);
        return other && offsetOf(curve, curveOf(cell, other));
      }),
    );
    const isSimulated = simulated !== undefined;
    return {
      trend,
      curve,
      offsetsIn,
      isSimulated,
      coordinates: cached(encodings, coordinates.join(), () => coordinates),
    };
  };
  const bases = new Map<string, ReturnType<typeof newBase>>();
  const baseOf = memoize((cell: Setup) => cached(bases, curveKey(cell), () => newBase(cell)));

  const samplesWith = (metrics: readonly Metric[], one: Observation) => {
    const { trend, coordinates } = baseOf(one.cell);
    return samplesOf(one, metrics, curveOf(one.cell, trend, runSecondsOf(one)), coordinates);
  };
  const usualSamples = memoize((one: Observation) => samplesWith(fittedMetrics(subject), one));
  const offsetIn = (set: Trends, name: TrendName, { trial, metric }: Measured) =>
    baseOf(trial.cell).offsetsIn(set)(name)?.(metric, trial.load);
  const residualUnder =
    (set: Trends): Residual =>
    (name, sample) => {
      const offset = offsetIn(set, name, sample);
      return offset === undefined ? offset : sample.slowdown - offset;
    };

  // With no points, the fitted trends would only repeat their priors.
  const modeNames: TrendName[] = fitted.length === 0 ? [PROFILE_ONLY] : [PROFILE_ONLY, CALIBRATED];
  const known = modeNames.filter(
    (name) => fitted.length === 0 || fitted.some(({ cell }) => trends[name]?.(cell)),
  );
  const hasFluid = known.length === 0 || ((subject.trust.mode ?? "auto") === "auto" && fitted.length > 0);
  const names: TrendName[] = hasFluid ? [...known, FLUID] : known;

  /** The multiple of the prior errors for these cells. */
  const unfamiliarityOf = (cells: readonly Setup[]) =>
    cells.every((cell) => baseOf(cell).isSimulated && engineTraitsOf(cell).isFamiliar)
      ? 1
      : priors.slowdown.unfamiliar;
  const unfamiliarity = unfamiliarityOf(fitted.map(({ cell }) => cell));
  const kernel = kernelOf(priors, priorRelevances(axes, priors), priorScales(unfamiliarity));
  const folds = foldsOf(observations).map((fold) => ({
    ...fold,
    residual: residualUnder(trendsFittedTo(fold.rest, subject, modes)),
  }));
  const isFitted = new Set(fitted);
  const scored = once(() =>
    scoreTrends(folds, (one) => (isFitted.has(one) ? usualSamples(one) : []), { names, kernel, priors }),
  );
  const speedErrorOf = (one: Observation, name: TrendName) =>
    name === PROFILE_ONLY
      ? speedError(usualSamples(one), (sample) => residualUnder(trends)(name, sample), kernel)
      : scored().speedErrors(one, name);

  /** The root mean square of the prior, and of the best trend's error in each layout that was measured. */
  const uncheckedError = once(() => {
    const layoutOf = ({ cell }: Observation) =>
      cellKey(pickBy(cellOf(cell), (_, knob) => isStructural(kindOf(String(knob)))));
    const leastIn = (layout: readonly Observation[]) =>
      Math.min(
        ...layout.flatMap((one) => names.map((name) => Math.abs(speedErrorOf(one, name)?.error ?? Infinity))),
      );
    const errors = [...group(fitted, layoutOf).values()].map(leastIn).filter(Number.isFinite);
    const { strength } = priors.slowdown;
    const prior = strength * (unfamiliarity * priors.trust.uncheckedError) ** 2;
    return Math.sqrt((prior + sumBy(errors, (error) => error ** 2)) / (strength + errors.length));
  });

  /**
   * A fit to a few open loops may explain them in a way that is absurd for another cell. So its offset there stays near
   * those that it has at the measured points.
   */
  const usualOffset = memoize(
    (name: TrendName) =>
      mean(fitted.flatMap(usualSamples).flatMap((sample) => offsetIn(trends, name, sample) ?? [])) || 0,
  );
  const offsetAt = (cell: Setup, name: TrendName, metric: Metric, load: Load | undefined) => {
    const { offsetsIn, isSimulated } = baseOf(cell);
    const offset = offsetsIn(trends)(name)?.(metric, load);
    if (!offset || load?.kind !== "rate" || !isSimulated) return offset;
    const reach = priors.slowdown.ceiling / 2;
    return usualOffset(name) + reach * Math.tanh((offset - usualOffset(name)) / reach);
  };

  /** Each trend that knows the cell, with its offset there and its share of the weight; and their average. */
  const at = (cell: Setup, metric: Metric, load: Load | undefined) => {
    const weights = scored().weights[groupOf(metric)];
    const known = names.flatMap((name) => {
      const offset = offsetAt(cell, name, metric, load);
      return offset === undefined ? [] : { name, offset, weight: weights[name] || Number.MIN_VALUE };
    });
    const total = sumBy(known, ({ weight }) => weight);
    const parts = known.map((part) => ({ ...part, weight: part.weight / total }));
    return { parts, mean: sumBy(parts, ({ weight, offset }) => weight * offset) };
  };

  return {
    baseOf,
    at,
    folds,
    speedErrorOf,
    uncheckedError,
    unfamiliarity,
    unfamiliarityOf,
    scores: () => (fitted.length > 0 ? scored().scores : []),
    /** `extra` is a metric to fit beside the usual ones. */
    samples: (extra?: Metric) =>
      fitted.flatMap((one) =>
        extra ? samplesWith([...fittedMetrics(subject), extra], one) : usualSamples(one),
      ),
  };
}
