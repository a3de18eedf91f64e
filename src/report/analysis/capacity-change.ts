/**
 * How much one cell's capacity within a limit differs between two sets of measurements, at whatever loads each holds.
 *
 * A measurement uses a share u of the limit. Near the limit u grows as load^s, so each measurement implies a
 * capacity of load / u^(1/s). Past it, 1/u falls in a straight line to 0, as in a queue. Generalised least squares
 * averages the implied capacities of each side, allowing for
 *
 * - each trial's own noise, which is mostly that of its arrivals;
 * - the speed of each launch, which its trials share. At a fixed load it moves u by 1 + s times as much;
 * - the curve's departure from this shape, which grows with the square of the distance from the limit. Both sides
 *   share most of it, so it cancels where they ran like loads.
 *
 * The slope, the knee past the limit and the level of noise are unknown. The result is the mixture over a grid of
 * them, weighted by their likelihood.
 */
import { cross, max, range, sum } from "d3-array";
import { sortBy } from "es-toolkit";
import { CholeskyDecomposition, inverse, Matrix } from "ml-matrix";
import type { Interval } from "../../model/types.js";

/** One measurement, as far as capacity goes. */
export interface CapacityPoint {
  /** The load that it served, in a unit that both sides share. */
  readonly served: number;
  /** The relative error of `served`, as a measure of the load that its latencies answer to. */
  readonly error: number;
  /** The share of the limit that it used. */
  readonly used: number;
  /** The relative error of `used` that its load does not explain. */
  readonly jitter: number;
  /** Equal for the measurements of one launch. */
  readonly launch: unknown;
}

export interface CapacityChange {
  /** The logarithm of after / before, with its 90% interval. */
  readonly logRatio: Interval;
  /** In the unit of `served`. */
  readonly before: number;
}

/** Assumed: the relative standard deviation of a launch's speed. */
export const LAUNCH_SPREAD = 0.01;
/** Assumed: at a log distance d in load from the limit, the curve is off by this times d². */
const MISFIT = { shared: 1, own: 0.3 };
/** Loads within this log distance have much the same shared misfit. */
const MISFIT_REACH = 0.3;
/** Assumed: how far off the implied capacity of a badly overloaded trial is, as its latency depends on its length. */
const OVERLOAD_ERROR = 0.15;
/** The farther ones add little, and each costs time. */
const MOST_READINGS = 12;

const bell = (z: number) => Math.exp((-z * z) / 2);
/** From a latency that hardly answers to load (0.2) to a sharp knee (20). */
const SLOPES = range(-2, 2.1, 1 / 3).map((z) => ({ slope: 2 * Math.exp(1.2 * z), odds: bell(z) }));
/** The slope past the limit, over that before it: a second limit may take over there. */
const KNEES = [1, 4];
/** Times the assumed noise. Much less is rare, but two runs that share their arrivals have it. */
const NOISE_LEVELS = range(-4, 3.1).map((z) => ({ level: Math.exp(0.4 * z), odds: bell(z) + 0.02 }));

/** `offset` is its log distance in load from its side's limit. */
type Row = CapacityPoint & { readonly side: number; readonly offset: number };

/** Each side needs a reading. */
export function capacityChange(
  before: readonly CapacityPoint[],
  after: readonly CapacityPoint[],
): CapacityChange {
  const rows = [before, after].flatMap(nearTheLimit);
  const fits = cross(SLOPES, rows.some(({ used }) => used > 1) ? KNEES : [1]).flatMap(
    ([{ slope, odds }, knee]) =>
      NOISE_LEVELS.map((noise) => {
        const fit = fitOf(rows, slope, knee, noise.level);
        return { ...fit, logWeight: fit.logLikelihood + Math.log(odds * noise.odds) };
      }),
  );
  const top = max(fits, ({ logWeight }) => logWeight) ?? 0;
  const weighted = fits.map((fit) => ({ ...fit, weight: Math.exp(fit.logWeight - top) }));
  const average = (of: (fit: (typeof fits)[number]) => number) =>
    sum(weighted, (fit) => of(fit) * fit.weight) / sum(weighted, ({ weight }) => weight);
  // A logistic curve stands in for the normal one, with which it shares its 5% and 95% points.
  const shareBelow = (value: number) =>
    average(({ change, spread }) => 1 / (1 + Math.exp((-1.79 * (value - change)) / spread)));
  const quantile = (share: number) => {
    let [low, high] = [-16, 16];
    while (high - low > 1e-4) {
      const middle = (low + high) / 2;
      [low, high] = shareBelow(middle) < share ? [middle, high] : [low, middle];
    }
    return (low + high) / 2;
  };
  return {
    logRatio: { value: quantile(0.5), low: quantile(0.05), high: quantile(0.95) },
    before: Math.exp(average(({ base }) => base)),
  };
}

function nearTheLimit(capacityPoints: readonly CapacityPoint[], side: number): Row[] {
  const nearness = ({ used }: CapacityPoint) => 1 / (0.2 ** 2 + Math.log(used) ** 2);
  const centre =
    sum(capacityPoints, (reading) => nearness(reading) * Math.log(reading.served)) /
    sum(capacityPoints, nearness);
  const rows = capacityPoints.map((reading) => ({
    ...reading,
    side,
    offset: Math.log(reading.served) - centre,
  }));
  return sortBy(rows, [({ offset }) => Math.abs(offset)]).slice(0, MOST_READINGS);
}

/** `base` is the log of the capacity before. `gain` is how much an implied capacity moves with log u. */
function fitOf(rows: readonly Row[], slope: number, knee: number, noiseLevel: number) {
  const read = rows.map((row) => {
    const [past, steep] = [Math.max(0, 1 - 1 / row.used), slope * knee];
    const distance = past > 0 ? Math.log1p(past / steep) : Math.log(row.used) / slope;
    const gain = past > 0 ? 1 / (row.used * (steep + 1) - 1) : 1 / slope;
    const noise = noiseLevel * Math.hypot(row.error, row.jitter * gain);
    // Where no trial came near the limit, the sides may yet differ in how they would reach it.
    const far = Math.max(Math.abs(row.offset), Math.min(1, -Math.log(row.used) / 2));
    const own = noise ** 2 + (MISFIT.own * far ** 2) ** 2 + (OVERLOAD_ERROR * past) ** 2;
    return { ...row, distance, gain, own };
  });
  const ofLaunch = (LAUNCH_SPREAD * (1 + 1 / slope)) ** 2;
  const covariance = (a: (typeof read)[number], b: (typeof read)[number]) =>
    (MISFIT.shared * (a.offset * b.offset)) ** 2 * bell((a.offset - b.offset) / MISFIT_REACH) +
    (a.side === b.side && a.launch === b.launch ? ofLaunch : 0) +
    (a === b ? a.own : 0);
  const cholesky = new CholeskyDecomposition(new Matrix(read.map((a) => read.map((b) => covariance(a, b)))));
  const design = new Matrix(read.map(({ side }) => [1, side]));
  const implied = Matrix.columnVector(read.map(({ served, distance }) => Math.log(served) - distance));

  const whitened = cholesky.solve(design).transpose();
  const errors = inverse(whitened.mmul(design));
  const fitted = errors.mmul(whitened.mmul(implied));
  const residuals = Matrix.sub(implied, design.mmul(fitted));
  const logLikelihood =
    -residuals.dot(cholesky.solve(residuals)) / 2 -
    sum(cholesky.lowerTriangularMatrix.diag(), Math.log) +
    Math.log(errors.get(0, 0) * errors.get(1, 1) - errors.get(0, 1) ** 2) / 2 +
    sum(read, ({ gain }) => Math.log(gain));
  return {
    logLikelihood,
    base: fitted.get(0, 0),
    change: fitted.get(1, 0),
    spread: Math.sqrt(errors.get(1, 1)),
  };
}
