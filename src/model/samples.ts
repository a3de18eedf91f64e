/** The figures that a surface is fitted to: each is the slowdown that one metric of one observation implies. */
import { isNotNil, uniqBy } from "es-toolkit";
import { objectiveOf } from "../domain/objective.js";
import { errorRateOf, gpusOf, type Load, type Setup } from "../domain/point.js";
import { thinned } from "../math/thinning.js";
import type { Curve } from "./curve.js";
import type { Sample, Site } from "./kernel.js";
import { limitsOf } from "./limits.js";
import { groupOf, type Metric, nearestStated, PEAK, THROUGHPUT, TPOT, TTFT } from "./metrics.js";
import { type Observation, passes } from "./observations.js";
import type { Subject } from "./types.js";

export interface Measured extends Sample {
  readonly trial: Observation;
  /** Against the cell's base curve. */
  readonly slowdown: number;
}

/** A fit's cost grows with the cube of its points. */
const MOST_POINTS = 48;
/** Added to the position of an open loop, so that its errors are unrelated to those of any closed loop. */
const OTHER_KIND = 100;

/** The SLO's metrics, and those that show a server's speed most precisely. */
export function fittedMetrics({ slo }: Subject): Metric[] {
  const limited = limitsOf(slo).map(({ metric }) => metric);
  const first = limited.some(({ family }) => family === "ttft") ? [] : [TTFT];
  return uniqBy([...limited, ...first, TPOT, THROUGHPUT], ({ key }) => key);
}

/**
 * A run that lost half of its requests is left out.
 * Of too many points, half are the latest trials and those that serve the most, as the questions are near them.
 */
export function fewOf(observations: readonly Observation[], { objective }: Subject): readonly Observation[] {
  const usable = observations.filter((one) => (errorRateOf(one.point) ?? 0) < 1 / 2);
  if (usable.length <= MOST_POINTS) return usable;
  const served = (one: Observation) => (passes(one) ? (objectiveOf(one.point, objective) ?? 0) : 0);
  const latest = usable.filter(({ isTrial }) => isTrial).slice(-MOST_POINTS / 4);
  const byWorth = usable.toSorted((a, b) => served(b) - served(a));
  const leading = new Set([...new Set([...latest, ...byWorth])].slice(0, MOST_POINTS / 2));
  const others = usable.filter((one) => !leading.has(one));
  return [...leading, ...thinned(others, MOST_POINTS / 2)];
}

export function positionOf(cell: Setup, load: Load | undefined): Site["position"] {
  // An open loop goes from idle to saturated in about half as many doublings as a closed one.
  if (load?.kind === "rate") return OTHER_KIND + 2 * Math.log(load.value / gpusOf(cell));
  // When all requests come at once, the limit on sequences acts as the concurrency.
  return Math.log(load?.kind === "concurrency" ? load.value : (cell.max_num_seqs ?? 1));
}

/** For how long an open loop's requests arrived, which decides how long the queue of an overloaded server grew. */
export function runSecondsOf({ measurement, point, load }: Observation): number | undefined {
  if (load?.kind !== "rate" || !point.num_requests) return undefined;
  return Math.max(
    point.num_requests / load.value,
    (measurement.seconds ?? 0) - Number(point.e2e_mean_ms ?? 0) / 1000,
  );
}

export function samplesOf(
  trial: Observation,
  metrics: readonly Metric[],
  curve: Curve,
  coordinates: Float64Array,
): Measured[] {
  const { cell, load, point, requests, peakRate, measurement } = trial;
  // A trial that was cut short timed few requests, but its queue, by Little's law, is evidence of many more.
  const queued = load?.kind === "rate" ? (load.value * Number(point.ttft_mean_ms ?? 0)) / 1000 : 0;
  const shared = {
    cell: coordinates,
    position: positionOf(cell, load),
    requests: Math.max(requests, queued),
    trial,
    // A failure that this tool saw for itself is never explained away as a bad run.
    isFirm: measurement.basis !== undefined && !passes(trial),
    launch: (measurement.basis && measurement.launch) ?? trial,
    // The survivors of a run that lost requests describe a lighter load than the one stated.
    addedNoise: Math.log1p(-Math.min(1 / 2, errorRateOf(point) ?? 0)) ** 2,
  };
  const peak = peakRate && {
    ...shared,
    position: positionOf(cell, { kind: "rate", value: peakRate }),
    metric: PEAK,
    slowdown: curve.peak() - Math.log(peakRate),
    directness: 0,
  };
  // An overloaded trial is cut short, so its latencies only say how long it was.
  if (peak && measurement.basis) return [peak];
  // An open loop that keeps up has the throughput that it was offered, whatever the server.
  const telling = metrics
    .filter((metric) => metric !== THROUGHPUT || load?.kind !== "rate")
    // Behind such a queue, quick steps do not mean a quick server: each request takes more work than the trend expects.
    .filter((metric) => !(shared.isFirm && queued > requests) || groupOf(metric) === "ttft");
  const stated = telling.map((metric) => nearestStated(point, metric)).filter(isNotNil);
  return [
    ...(peak ? [peak] : []),
    ...uniqBy(stated, ({ metric }) => metric.key).map(({ metric, value }) => ({
      ...shared,
      metric,
      ...curve.implied(metric, load, value),
    })),
  ];
}
