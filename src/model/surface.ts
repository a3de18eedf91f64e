/**
 * The response surface: the posterior of the slowdown that is left once the trends have had their say.
 *
 * s(cell) has uncertain length scales (relevance.ts), so the posterior is a mixture with one component for each draw of
 * them. The other errors have one covariance, and are integrated out once, which leaves a problem as small as the cells
 * are few. The sizes of those errors are the likeliest of a few, and a figure that the others contradict gets more noise.
 */
import { mapValues, maxBy, range, sumBy, uniq } from "es-toolkit";
import { inverse, Matrix } from "ml-matrix";
import { cached } from "../math/cached.js";
import { cholesky, dot, logLikelihood } from "../math/cholesky.js";
import type { Random } from "../math/random.js";
import { mean } from "../math/stats.js";
import type { Posterior } from "../math/student-mixture.js";
import { type Kernel, kernelOf, type Sample, type Scales, type Site } from "./kernel.js";
import type { KnobAxis } from "./knob-axes.js";
import type { Priors } from "./priors.js";
import { cellCovariance, distance, drawRelevances, priorRelevances } from "./relevance.js";

export type Surface = ReturnType<typeof fitSurface>;

const DRAWS = { first: 16, final: 48 };
/** The trends were fitted to these same figures, so small residuals are no reason to think the errors smaller than the prior's. */
const MULTIPLES = [1, 2, 4];
/** A figure further than this many standard deviations from what the others predict is an outlier. */
const OUTLIER_SIGMAS = 3;

/** `unfamiliarity` multiplies the prior errors. */
export function priorScales(unfamiliarity: number): Scales {
  return { load: unfamiliarity, ttft: unfamiliarity, decode: unfamiliarity, run: 1 };
}

/** As under a Student-t likelihood: the worst figure gets as much noise as its leave-one-out error calls for. */
function withOutliers(
  given: readonly Sample[],
  values: readonly number[],
  kernel: Kernel,
): readonly Sample[] {
  let samples = given;
  for (const _ of range(Math.min(6, Math.floor(given.length / 4)))) {
    const factor = kernel.factorOf(samples, kernel.covariance);
    const [weights, precisions] = [factor.solve(values), factor.inverseDiagonal()];
    const scoreAt = (i: number) =>
      samples[i]?.isFirm ? 0 : (weights[i] as number) ** 2 / (precisions[i] as number);
    const worst = maxBy(range(samples.length), scoreAt) as number;
    if (scoreAt(worst) < OUTLIER_SIGMAS ** 2) break;
    const sample = samples[worst] as Sample;
    const added = scoreAt(worst) / (precisions[worst] as number) / OUTLIER_SIGMAS;
    samples = samples.with(worst, { ...sample, addedNoise: (sample.addedNoise ?? 0) + added });
  }
  return samples;
}

/** Generalised least squares: each cell's own slowdown, with no prior on it. */
function reduce(samples: readonly Sample[], values: readonly number[], kernel: Kernel) {
  const cells = uniq(samples.map(({ cell }) => cell));
  const errors = kernel.factorOf(samples, kernel.errorCovariance);
  const whitened = errors.whiten(values);
  const members = cells.map((cell) => errors.whiten(samples.map((sample) => Number(sample.cell === cell))));
  const precision = new Matrix(members.map((a) => members.map((b) => dot(a, b))));
  const covariance =
    cells.length > 0
      ? inverse(precision)
          .to2DArray()
          .map((row) => Float64Array.from(row))
      : [];
  const sums = members.map((member) => dot(member, whitened));
  const estimates = {
    coordinates: cells,
    values: Float64Array.from(covariance, (row) => dot(row, sums)),
    errors: covariance,
  };
  return { cells, errors, whitened, members, estimates };
}

export function fitSurface(
  given: readonly Sample[],
  values: readonly number[],
  {
    axes,
    priors,
    random,
    unfamiliarity,
  }: { axes: readonly KnobAxis[]; priors: Priors; random: Random; unfamiliarity: number },
) {
  const prior = priorRelevances(axes, priors);
  const expected = priorScales(unfamiliarity);
  const first = reduce(given, values, kernelOf(priors, prior, expected)).estimates;
  const firstDraws = drawRelevances(axes, first, { count: DRAWS.first, priors, random });
  // A knob that leaves the speed alone may still change one latency, so the errors keep some of the prior's relevance.
  const relevances = prior.map((own, axis) => own / 5 + mean(firstDraws.map((draw) => draw[axis] as number)));

  const evidenceFor = (scales: Scales) => {
    const kernel = kernelOf(priors, relevances, scales);
    const surprises = mapValues(
      scales,
      (scale, part) => Math.log(scale / expected[part]) / priors.slowdown.spread,
    );
    return (
      logLikelihood(kernel.factorOf(given, kernel.covariance), values) -
      sumBy(Object.values(surprises), (z) => z ** 2 / 2)
    );
  };
  let scales = expected;
  for (const part of ["run", "load", "ttft", "decode"] as const) {
    const choices = MULTIPLES.map((multiple) => ({ ...scales, [part]: multiple * expected[part] }));
    scales = maxBy(choices, evidenceFor) ?? scales;
  }
  const kernel = kernelOf(priors, relevances, scales);
  const samples = withOutliers(given, values, kernel);
  const { cells, errors, whitened, members, estimates } = reduce(samples, values, kernel);

  const components = drawRelevances(axes, estimates, { count: DRAWS.final, priors, random }).map((draw) => {
    const covariance = (a: Float64Array, b: Float64Array) => cellCovariance(distance(draw, a, b), priors);
    const rows = new Map<Float64Array, Float64Array>();
    const rowOf = (cell: Float64Array) =>
      cached(rows, cell, () => new Float64Array(cells.map((other) => covariance(cell, other))));
    const among = cells.map(rowOf);
    const total = cholesky(
      cells.length,
      (i, j) => (among[i]?.[j] as number) + (estimates.errors[i]?.[j] as number),
    );
    return { covariance, rowOf, among, total, weights: total.solve(estimates.values) };
  });

  const cellMeans = new Map<Float64Array, number>();
  const cellMean = (cell: Float64Array) =>
    cached(cellMeans, cell, () => mean(components.map(({ rowOf, weights }) => dot(rowOf(cell), weights))));
  const residualWeights = errors.solve(samples.map(({ cell }, i) => (values[i] as number) - cellMean(cell)));
  const errorsAt = (site: Site) => samples.map((sample) => kernel.errorCovariance(site, sample));
  const meanAt = (site: Site) => cellMean(site.cell) + dot(errorsAt(site), residualWeights);

  /** With `given`, that slowdown is taken as known, so that only what sets the two apart is left uncertain. */
  const posteriorAt = (site: Site, given?: Site): Posterior => {
    let variance = kernel.errorCovariance(site, site);
    let covariances = errorsAt(site);
    if (given) {
      variance += kernel.errorCovariance(given, given) - 2 * kernel.errorCovariance(site, given);
      covariances = errorsAt(given).map((theirs, i) => (covariances[i] as number) - theirs);
    }
    const projected = errors.whiten(covariances);
    const centre = dot(projected, whitened) + (given ? meanAt(given) : 0);
    const left = variance - dot(projected, projected);
    // The errors' estimate borrows from the cells' own slowdowns, by these amounts.
    const borrowed = members.map((member) => dot(member, projected));
    const unexplained = new Float64Array(cells.length);
    return components.map(({ covariance, rowOf, among, total, weights }) => {
      const [own, theirs] = [rowOf(site.cell), given && rowOf(given.cell)];
      const whole = cellCovariance(0, priors);
      let cellVariance = given ? 2 * (whole - covariance(site.cell, given.cell)) : whole;
      for (let i = 0; i < cells.length; i++) {
        const direct = (own[i] as number) - (theirs?.[i] ?? 0);
        const through = dot(among[i] as Float64Array, borrowed);
        unexplained[i] = direct - through;
        cellVariance += (borrowed[i] as number) * (through - 2 * direct);
      }
      const explained = total.whiten(unexplained);
      const variance = Math.max(0, left + cellVariance - dot(explained, explained));
      return { mean: centre + dot(unexplained, weights), variance };
    });
  };

  /** The posterior mean for other values at the same samples, with the length scales fixed at their average. */
  const smootherOf = (others: readonly number[]) => {
    const weights = kernel.factorOf(samples, kernel.covariance).solve(others);
    return (site: Site) =>
      sumBy(samples, (sample, i) => kernel.covariance(site, sample) * (weights[i] as number));
  };

  return { kernel, meanAt, posteriorAt, smootherOf };
}
