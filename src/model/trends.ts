/**
 * The three trends: the simulator on catalog figures (`profile-only`), the simulator fitted to the points (`calibrated`),
 * and the fluid model. The first that knows a cell gives its base curve. Each other one is expressed as the slowdown
 * that it implies on that curve, so trends that saturate at different loads can still be averaged.
 */
import { isNotNil, once, uniq } from "es-toolkit";
import { type Load, loadOf, type Setup } from "../domain/point.js";
import { speculates } from "../domain/serving.js";
import { cached } from "../math/cached.js";
import { median } from "../math/stats.js";
import { measuredAcceptance } from "../sim/cost/speculation.js";
import { type Curve, clientNodesOf, curveOf, type Trend } from "./curve.js";
import { fluidTrends } from "./fluid.js";
import { toFit } from "./held-out.js";
import { type Metric, PEAK, TTFT } from "./metrics.js";
import type { Observation } from "./observations.js";
import { fittedMetrics } from "./samples.js";
import { CALIBRATED, type Modes, PROFILE_ONLY } from "./simulators.js";
import { type Subject, setupsOf } from "./types.js";

export const FLUID = "fluid";
export type TrendName = typeof PROFILE_ONLY | typeof CALIBRATED | typeof FLUID;

/** Each gives a cell's trend, or undefined where it does not know the cell. */
export type Trends = Partial<Record<TrendName, (cell: Setup) => Trend | undefined>>;

/** The slowdown that a trend implies on a base curve. */
export type Offset = (metric: Metric, load: Load | undefined) => number;

/** So many of the stated concurrencies become nodes of the curves, so that they are simulated exactly. */
const MOST_STATED_LOADS = 40;
/** Offsets change slowly with the rate, so they are taken every half doubling, and from an eighth of the peak up. */
const OFFSET_NODES = { step: Math.LN2 / 2, count: 6 };

export function trendsFittedTo(observations: readonly Observation[], subject: Subject, modes: Modes): Trends {
  const { mode = "auto" } = subject.trust;
  const points = toFit(observations);
  const fluid = once(() => fluidTrends(points, fittedMetrics(subject), subject));
  const calibrated = once(() => modes.calibrated(points.map(({ measurement }) => measurement)));
  const withReports = (cell: Setup) => ({ ...cell, ...reportedFor(cell, observations) });
  return {
    ...(mode !== "never" && {
      [PROFILE_ONLY]: (cell: Setup) => modes.profile.trendOf(withReports(cell)),
      [CALIBRATED]: (cell: Setup) => calibrated()?.trendOf(cell),
    }),
    [FLUID]: (cell: Setup) => fluid()(cell),
  };
}

/** Acceptance belongs to the drafter and the prompts, so what one server reported holds for every cell with that drafter. */
function reportedFor(cell: Setup, observations: readonly Observation[]): Setup {
  if (!speculates(cell)) return {};
  const alike = observations.filter(
    ({ point }) =>
      point.speculative_method === cell.speculative_method &&
      point.speculative_model === cell.speculative_model,
  );
  const acceptance = median(alike.map(({ point }) => measuredAcceptance(point)).filter(isNotNil));
  // Rounded, so that the curves do not follow every wobble.
  return Number.isNaN(acceptance)
    ? {}
    : { speculative_acceptance: Math.max(1, Math.round(50 * acceptance)) / 50 };
}

/** Makes curves that imitate the benchmarks behind the stated points: their concurrencies, and their length. */
export function curveMaker(observations: readonly Observation[], { candidates }: Subject) {
  const rows = candidates.kind === "table" ? setupsOf(candidates) : [];
  const stated = observations.filter(({ measurement }) => measurement.basis === undefined);
  const clients = uniq(
    [...rows, ...stated.map(({ point }) => point)]
      .map(loadOf)
      .flatMap((load) => (load?.kind === "concurrency" ? load.value : [])),
  );
  const nodes = clients.length <= MOST_STATED_LOADS ? clients : [];
  const seconds = median(
    stated.flatMap(({ point, load }) =>
      load?.kind === "rate" && point.num_requests ? point.num_requests / load.value : [],
    ),
  );
  return (cell: Setup, trend: Trend, runSeconds = seconds || undefined) =>
    curveOf(trend, clientNodesOf(cell, nodes), runSeconds);
}

export function offsetOf(base: Curve, other: Curve): Offset {
  const exactly = (metric: Metric, load: Load | undefined) =>
    base.implied(metric, load, other.valueAt(metric, load, 0)).slowdown;
  const nodes = new Map<string, number>();
  return (wanted, load) => {
    if (load?.kind !== "rate") return exactly(wanted, load);
    if (wanted === PEAK || wanted.family === "throughput") return base.peak() - other.peak();
    const metric = wanted.family === "misses" ? TTFT : wanted;
    const { step, count } = OFFSET_NODES;
    const last = Math.floor(other.peak() / step - 0.25);
    const place = Math.max(last - count, Math.min(last, Math.log(load.value) / step));
    const at = (node: number) =>
      cached(nodes, `${metric.key} ${node}`, () =>
        exactly(metric, { kind: "rate", value: Math.exp(node * step) }),
      );
    const [below, along] = [Math.floor(place), place - Math.floor(place)];
    return along === 0 ? at(below) : (1 - along) * at(below) + along * at(below + 1);
  };
}
