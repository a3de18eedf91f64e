/**
 * Which knobs matter. The slowdown of cells is a Gaussian process with the kernel c² · exp(−Σ relevance · distance).
 * Each axis has a relevance of its own, which is 0 for a knob that does nothing, and else log-normal. A Metropolis chain
 * draws from their posterior. It explains a launch that changed six flags by any one or two of them, until other
 * launches tell which.
 */
import { randomNormal } from "d3-random";
import { cholesky, logLikelihood } from "../math/cholesky.js";
import type { Random } from "../math/random.js";
import { type KnobAxis, priorVariance } from "./knob-axes.js";
import type { Priors } from "./priors.js";

/** An inverse length scale for each axis. */
export type Relevances = Float64Array;

/** What the trials say of each measured cell's slowdown, with the covariance of its errors. */
export interface CellEstimates {
  readonly coordinates: readonly Float64Array[];
  readonly values: Float64Array;
  readonly errors: readonly Float64Array[];
}

const BURN_IN_SWEEPS = 8;

/** The relevance at which two cells one unit apart differ with this variance. */
const relevanceOf = (variance: number, { slowdown }: Priors) => variance / (2 * slowdown.ceiling ** 2);

export function distance(relevances: Relevances, a: Float64Array, b: Float64Array): number {
  let total = 0;
  for (let axis = 0; axis < relevances.length; axis++)
    total += (relevances[axis] as number) * Math.abs((a[axis] as number) - (b[axis] as number));
  return total;
}

export function cellCovariance(apart: number, { slowdown }: Priors): number {
  return slowdown.ceiling ** 2 * Math.exp(-apart);
}

export function priorRelevances(axes: readonly KnobAxis[], priors: Priors): Relevances {
  return Float64Array.from(axes, ({ kind }) => relevanceOf(priorVariance(kind, priors), priors));
}

export function drawRelevances(
  axes: readonly KnobAxis[],
  { coordinates, values, errors }: CellEstimates,
  { count, priors, random }: { count: number; priors: Priors; random: Random },
): Relevances[] {
  const { spread, strength } = priors.slowdown;
  const logFactor = randomNormal.source(random)(0, spread);
  const isVaried = axes.map((_, axis) => coordinates.some((cell) => cell[axis] !== coordinates[0]?.[axis]));
  /** Given the other axes of its kind: where four flags did nothing, a fifth probably does nothing too. */
  const fromPrior = (axis: number) => {
    const { kind } = axes[axis] as KnobAxis;
    const { chance, size } = priors.effects[kind];
    const peers = current.filter(
      (_, other) => other !== axis && isVaried[other] && axes[other]?.kind === kind,
    );
    const active = peers.filter((relevance) => relevance > 0).length;
    const matters = random() * (strength + peers.length) < strength * chance + active;
    return matters ? relevanceOf((size * Math.exp(logFactor())) ** 2, priors) : 0;
  };
  const scoreOf = (relevances: Relevances) => {
    const covariance = cholesky(values.length, (i, j) => {
      const apart = distance(relevances, coordinates[i] as Float64Array, coordinates[j] as Float64Array);
      return cellCovariance(apart, priors) + (errors[i]?.[j] as number);
    });
    return logLikelihood(covariance, values);
  };

  let current: Relevances = priorRelevances(axes, priors);
  let score = scoreOf(current);
  const tryMove = (next: Relevances) => {
    const nextScore = scoreOf(next);
    if (Math.log(random()) < nextScore - score) [current, score] = [next, nextScore];
  };
  return Array.from({ length: BURN_IN_SWEEPS + count }, () => {
    for (const [axis, { kind }] of axes.entries()) {
      const drawn = fromPrior(axis);
      if (!isVaried[axis]) current = current.with(axis, drawn);
      else if (drawn !== current[axis]) tryMove(current.with(axis, drawn));
      // Two flags that were changed together explain a result equally well, and only a swap gets from one to the other.
      const other = Math.floor(random() * axes.length);
      const [own = 0, theirs = 0] = [current[axis], current[other]];
      if (isVaried[axis] && isVaried[other] && own !== theirs && axes[other]?.kind === kind)
        tryMove(current.with(axis, theirs).with(other, own));
    }
    return current;
  }).slice(BURN_IN_SWEEPS);
}
