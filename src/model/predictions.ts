/** The model's answers as plain data: predictions with intervals, capacities, verdicts and the calibration. */
import { mapValues, once, uniqBy } from "es-toolkit";
import { cellKey, cellNamer } from "../domain/cell.js";
import { objectiveOf } from "../domain/objective.js";
import { LATENCIES, loadKeys, loadOf, type Point, type Setup, setupOf } from "../domain/point.js";
import { scenarioConflicts, scenarioOf, splitScenarios } from "../domain/scenario.js";
import type { Slo } from "../domain/slo.js";
import { readPassRate } from "../judge/metric-reading.js";
import { cached } from "../math/cached.js";
import { clamp } from "../math/stats.js";
import { centreOf, quantileOf, transformed, varianceOf } from "../math/student-mixture.js";
import type { CellModel } from "./cell-model.js";
import { limitsOf } from "./limits.js";
import { type Loads, loadsIn } from "./load-ladder.js";
import {
  latencyMetric,
  type Metric,
  MISS_FLOOR,
  MISSES,
  nearestStated,
  THROUGHPUT,
  TPOT,
  TTFT,
} from "./metrics.js";
import { fitModel, type Model } from "./model.js";
import { earlierObservationsOf, type Observation, observationsOf, withoutLoad } from "./observations.js";
import { MEASURE } from "./simulators.js";
import {
  type Capacity,
  type FailedTrial,
  type Interval,
  type Models,
  type Prediction,
  type Recorded,
  type Subject,
  setupsOf,
} from "./types.js";

const ALWAYS_PREDICTED = [TTFT, TPOT, latencyMetric("ttft", 95), THROUGHPUT];
const COMMON_STATISTICS = LATENCIES.flatMap((latency) =>
  (["mean", 50, 90, 95, 99] as const).map((statistic) => latencyMetric(latency, statistic)),
);
/** The requests of the benchmark whose chance to pass is predicted. */
const USUAL_REQUESTS = 1000;

/** Four digits are already more than any interval here supports. */
const rounded = (interval: Interval) => mapValues(interval, (figure) => Number(figure.toPrecision(4)));

/** Naming thousands of cells takes time, so it waits for the first name that is needed. */
export function namerOf(
  { candidates }: Subject,
  measurements: readonly Recorded[],
): (point: Point) => string {
  const namer = once(() => cellNamer([...measurements.map(({ point }) => point), ...setupsOf(candidates)]));
  return (point) => namer()(point);
}

/** From the predicted misses where they are modelled, else from the predicted percentiles. */
function passRateOf(metrics: Readonly<Record<string, Interval>>, slo: Slo): Interval | undefined {
  if (!slo.terms.some(({ kind }) => kind === "pass_rate")) return undefined;
  const at = (end: keyof Interval) => {
    const misses = metrics[MISSES.key]?.[end];
    if (misses !== undefined) return clamp(1 + MISS_FLOOR - misses, 0, 1);
    const point = Object.fromEntries(Object.entries(metrics).map(([key, interval]) => [key, interval[end]]));
    return readPassRate({ point }, slo.requestLimits).value;
  };
  const [value, low, high] = [at("value"), at("high"), at("low")];
  return value === undefined || low === undefined || high === undefined
    ? undefined
    : { value, low: Math.min(low, value), high: Math.max(high, value) };
}

/** The logarithm of `own`'s objective at one load over `other`'s at another, each at the edge of the SLO. */
export function changeBetween(own: CellModel, other: CellModel, loads: Loads): Interval | undefined {
  const [mine, theirs] = [own, other].map(({ capacity }) => capacity(loads));
  if (mine === undefined || theirs === undefined) return undefined;
  const [load, rival] = [
    { kind: loads.kind, value: mine },
    { kind: loads.kind, value: theirs },
  ];
  const binding = own.bindingAt(load, other.asRival(rival));
  const spread =
    loads.kind === "rate" && binding
      ? transformed(binding.posterior, binding.elasticity, 0)
      : own.valuePosteriorAt(load, { cell: other.cell, load: rival });
  const value = own.valueAt(load) - other.valueAt(rival);
  const posterior = transformed(
    spread,
    1,
    value - centreOf(spread),
    varianceOf(spread) > 0 ? 0 : Number.EPSILON,
  );
  return { value, low: quantileOf(posterior, 0.05), high: quantileOf(posterior, 0.95) };
}

function answersOf(model: Model, observations: readonly Observation[], subject: Subject) {
  const { slo, priors, objective, candidates } = subject;
  const evidence = model.hasData ? "fitted" : "simulated";
  const started = new Set(observations.map(({ key }) => key));
  const ruleOut = (cell: Setup) => (started.has(cellKey(cell)) ? undefined : model.modes.ruledOut(cell));
  const limited = limitsOf(slo).map(({ metric }) => metric);
  const stated = COMMON_STATISTICS.filter(({ key }) => observations.some(({ point }) => key in point));
  /** With neither a simulator nor a point that speaks of a metric, a figure would only repeat the priors. */
  const isKnown = (own: CellModel, metric: Metric) =>
    (own.isSimulated && metric !== MISSES) ||
    observations.some(
      ({ point }) =>
        nearestStated(point, metric) && (metric !== THROUGHPUT || own.cell.output_len || point.output_tok_s),
    ) ||
    (metric !== MISSES && model.calibrated()?.trendOf(own.cell) !== undefined);

  const predict = (setup: Setup, isBrief = false): Prediction => {
    const [cell, load] = [withoutLoad(setup), loadOf(setup)];
    const ruledOut = ruleOut(cell);
    if (ruledOut) return { setup, verdict: MEASURE, evidence, passProbability: 0, metrics: {}, ruledOut };
    const own = model.of(cell);
    const wanted = uniqBy(
      [...limited, ...(isBrief ? [THROUGHPUT] : [...ALWAYS_PREDICTED, ...stated])],
      ({ key }) => key,
    );
    const { [MISSES.key]: misses, ...metrics } = Object.fromEntries(
      wanted
        .filter((metric) => isKnown(own, metric))
        .map((metric) => [metric.key, rounded(own.intervalAt(metric, load))]),
    );
    const passRate = passRateOf({ ...metrics, ...(misses && { [MISSES.key]: misses }) }, slo);
    // With no model for a metric, passing and failing are equally likely.
    const chance = limited.every((metric) => isKnown(own, metric)) ? own.chanceAt(load, USUAL_REQUESTS) : 0.5;
    const simulated = isBrief ? undefined : (model.calibrated() ?? model.modes.profile).estimate(setup);
    return {
      setup,
      verdict:
        (subject.trust.mode ?? "auto") === "auto"
          ? model.trust.verdictAt(setup).verdict
          : model.verdictOf(cell),
      evidence,
      passProbability: Number(((1 - priors.badRun) * chance).toFixed(4)),
      metrics: { ...metrics, ...(passRate && { pass_rate: passRate }) },
      bottleneck: simulated?.bottleneck,
    };
  };

  const ladders = new Map<Loads["kind"], Loads>();
  const capacity = (setup: Setup, against: Setup): Capacity | undefined => {
    const [cell, kind] = [withoutLoad(setup), loadOf(against)?.kind];
    if (kind === undefined || kind === "all-at-once") return undefined;
    const ruledOut = ruleOut(cell);
    if (ruledOut) return { setup: cell, evidence, ruledOut };
    const own = model.of(cell);
    if (!limited.every((metric) => isKnown(own, metric))) return undefined;
    const isStated = candidates.kind === "space" && candidates.load.kind === kind;
    const loads = cached(ladders, kind, () => loadsIn(isStated ? candidates.load : { kind }));
    const highest = own.capacity(loads);
    const load = { kind, value: highest ?? own.lightLoad(loads) };
    const served = { ...cell, ...loadKeys(load), output_tok_s: own.intervalAt(THROUGHPUT, load).value };
    const change = changeBetween(own, model.of(withoutLoad(against)), loads);
    return {
      setup: setupOf(served),
      evidence,
      objective: highest && objectiveOf(served, objective),
      change: change && mapValues(change, Math.expm1),
    };
  };
  return { predict, capacity };
}

/** Queries and measurements may span scenarios. Each query is answered from the points of its own. */
export function fitModels(
  subject: Subject,
  measurements: readonly Recorded[],
  failures: readonly FailedTrial[] = [],
): Models {
  const scenarios = once(() =>
    splitScenarios(measurements.map(({ point }) => point)).map((members) => {
      const points = new Set(members);
      const own = measurements.filter(({ point }) => points.has(point));
      return { keys: scenarioOf(members), observations: observationsOf(own, subject) };
    }),
  );
  const nameOf = namerOf(subject, measurements);
  const newModel = (own: number, isRelated: readonly boolean[]) => {
    const pointsOf = (keep: (i: number) => unknown) =>
      scenarios().flatMap(({ observations }, i) => (keep(i) ? observations : []));
    const [observations, related, foreign] = [
      pointsOf((i) => i === own),
      pointsOf((i) => isRelated[i]),
      pointsOf((i) => i !== own),
    ];
    const model = fitModel(subject, {
      observations,
      related: [...earlierObservationsOf(subject), ...related],
      foreign,
      failures,
      nameOf,
    });
    // What a query leaves unsaid about its scenario is as in the measurements.
    const completed = (setup: Setup) => setupOf({ ...scenarios()[own]?.keys, ...setupOf(setup) });
    return { model, completed, ...answersOf(model, [...observations, ...related], subject) };
  };
  const fitted = new Map<string, ReturnType<typeof newModel>>();
  const modelFor = (point: Point) => {
    const conflicts = scenarios().map(({ keys }) => scenarioConflicts(keys, point));
    const own = conflicts.findIndex((keys) => keys.length === 0);
    const isRelated = conflicts.map(
      (keys) => keys.length > 0 && keys.every((key) => key.endsWith("put_len")),
    );
    return cached(fitted, `${own} ${isRelated}`, () => newModel(own, isRelated));
  };
  const first = () => modelFor(scenarios()[0]?.keys ?? {}).model;

  return {
    predict: (setups, { brief } = {}) =>
      setups.map((setup) => {
        const { predict, completed } = modelFor(setup);
        return { ...predict(completed(setup), brief), setup };
      }),
    capacity(cell, against) {
      const { capacity, completed } = modelFor(against);
      return capacity(completed(cell), completed(against));
    },
    trust: () => first().trust,
    calibration: () => first().calibrated()?.calibration,
  };
}
