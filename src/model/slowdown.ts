/**
 * A cell's slowdown: the blend of the trends, plus the surface, with the prior that the cell's verdict sets.
 *
 * Where a mode of the simulator is trusted, the mean moves halfway from the blend to that mode. Where none is, the variance
 * also holds the trends' disagreement, and the error that the simulator has made so far in layouts that it had not seen.
 * A cell that inherits its trust, with a strength r below 1, keeps the share 1 − r² of that variance.
 */
import { memoize, once, pickBy, sumBy, uniqBy } from "es-toolkit";
import { knobOf } from "../domain/knobs.js";
import type { Setup } from "../domain/point.js";
import { DEFAULT_ENGINE } from "../engines/registry.js";
import { cached } from "../math/cached.js";
import { seededRandom } from "../math/random.js";
import { transformed } from "../math/student-mixture.js";
import type { Blend } from "./blend.js";
import type { Query, Slowdown } from "./cell-model.js";
import { kernelOf, type Site } from "./kernel.js";
import { isStructural, type KnobAxis, priorDistance, priorVariance } from "./knob-axes.js";
import { type Metric, PEAK } from "./metrics.js";
import type { Observation } from "./observations.js";
import { priorRelevances } from "./relevance.js";
import { fittedMetrics, positionOf } from "./samples.js";
import { CALIBRATED, MEASURE, PROFILE_ONLY } from "./simulators.js";
import { fitSurface, priorScales } from "./surface.js";
import type { TrendName } from "./trends.js";
import type { CellVerdict } from "./trust/types.js";
import type { Subject } from "./types.js";

export function fitSlowdowns(
  subject: Subject,
  blend: Blend,
  fitted: readonly Observation[],
  axes: readonly KnobAxis[],
) {
  const { priors, seed } = subject;
  const surfaceWith = (extra?: Metric) => {
    const samples = blend.samples(extra);
    const blends = samples.map(({ trial, metric }) => blend.at(trial.cell, metric, trial.load));
    const values = samples.map(({ slowdown }, i) => slowdown - (blends[i]?.mean as number));
    const random = seededRandom(seed, "effects", fitted.length);
    const surface = fitSurface(samples, values, { axes, priors, random, unfamiliarity: blend.unfamiliarity });
    /** How far one trend lies from the blend at the samples, which the surface would have taken up in its place. */
    const takenUp = memoize((name: TrendName) =>
      surface.smootherOf(
        blends.map(({ parts, mean }) => (parts.find((part) => part.name === name)?.offset ?? mean) - mean),
      ),
    );
    return { ...surface, takenUp, isEmpty: samples.length === 0 };
  };
  const usual = new Set([PEAK, ...fittedMetrics(subject)].map(({ key }) => key));
  const surfaces = new Map<string, ReturnType<typeof surfaceWith>>();
  const usualSurface = once(() => surfaceWith());
  /** Another statistic that the points state gets a surface of its own, so that the search need not pay for it. */
  const surfaceFor = (metric: Metric) =>
    cached(surfaces, metric.key, () =>
      usual.has(metric.key) || !fitted.some(({ point }) => metric.key in point)
        ? usualSurface()
        : surfaceWith(metric),
    );

  const siteOf = (cell: Setup, { metric, load, directness }: Query): Site => ({
    cell: blend.baseOf(cell).coordinates,
    metric,
    position: positionOf(cell, load),
    directness,
  });
  const measuredCells = uniqBy(fitted, ({ key }) => key).map(({ cell }) => cell);

  /** With nothing measured, each feature that is on and each flag of the user's own adds to the simulator's usual error. */
  const unmeasured = (cell: Setup) => {
    const factor = blend.unfamiliarityOf([cell]);
    const plain = {
      ...pickBy(cell, (_, knob) => knobOf(String(knob))?.descriptive === true),
      engine: cell.engine && DEFAULT_ENGINE,
    };
    const effects = priorDistance(cell, plain, priors, (kind) => kind === "feature" || kind === "unknown");
    const kernel = kernelOf(priors, priorRelevances(axes, priors), priorScales(factor));
    return { kernel, variance: (factor * priors.slowdown.overall) ** 2 + effects };
  };

  const of = (cell: Setup, verdict: () => Pick<CellVerdict, "verdict" | "strength">): Slowdown => {
    /** Only a trial of its layout removes this. */
    const uncheckedVariance = once(() => {
      const nearest = Math.min(
        ...measuredCells.map((other) => priorDistance(cell, other, priors, isStructural)),
      );
      return blend.uncheckedError() ** 2 * -Math.expm1(-nearest / priorVariance("layout", priors));
    });
    const priorAt = (query: Query, withVariance: boolean) => {
      const { parts, mean } = blend.at(cell, query.metric, query.load);
      const apart = ({ name, offset }: (typeof parts)[number]) =>
        parts.length > 1 ? offset - mean - surfaceFor(query.metric).takenUp(name)(siteOf(cell, query)) : 0;
      const { verdict: mode, strength = mode === MEASURE ? 0 : 1 } = verdict();
      const trusted = mode !== MEASURE && (mode === PROFILE_ONLY ? PROFILE_ONLY : CALIBRATED);
      const own = parts.find(({ name }) => name === trusted);
      const untrusted = () => uncheckedVariance() + sumBy(parts, (part) => part.weight * apart(part) ** 2);
      return {
        mean: mean + (own ? apart(own) / 2 : 0),
        variance: withVariance && strength < 1 ? (1 - strength ** 2) * untrusted() : 0,
      };
    };
    const alone = once(() => unmeasured(cell));
    const kernel = () => (usualSurface().isEmpty ? alone().kernel : usualSurface().kernel);
    return {
      meanAt: (query) => priorAt(query, false).mean + surfaceFor(query.metric).meanAt(siteOf(cell, query)),
      posteriorAt(query, given) {
        const [surface, site] = [surfaceFor(query.metric), siteOf(cell, query)];
        if (surface.isEmpty && !given)
          return [{ mean: 0, variance: alone().variance + kernel().errorCovariance(site, site) }];
        const { mean, variance } = priorAt(query, true);
        return transformed(
          surface.posteriorAt(site, given && siteOf(given.cell, given.query)),
          1,
          mean,
          variance,
        );
      },
      noiseAt: (query, requests) => kernel().noiseAt(siteOf(cell, query), requests),
      launchVariance: () => kernel().launchVariance,
    };
  };

  /** How far apart two cells are, with the length scales as learnt. */
  const distance = (a: Setup, b: Setup) =>
    usualSurface().kernel.distance(blend.baseOf(a).coordinates, blend.baseOf(b).coordinates);
  return { of, distance };
}
