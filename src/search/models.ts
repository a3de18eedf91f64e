/** Predictions with intervals, verdicts and the calibration, for reports and for `tune predict`. */
import { isDefined, uniqueBy } from "../core/collections.js";
import type { Measurement } from "../core/measurement.js";
import { LATENCIES, type Point, partOf, type Setup } from "../core/point.js";
import { readPassRate } from "../core/reading.js";
import { scenarioConflicts, scenarioOf, splitScenarios } from "../core/scenario.js";
import { clamp } from "../core/stats.js";
import { type Belief, centreOf, quantileOf } from "../surface/belief.js";
import { latencyMetric, type Metric, MISS_FLOOR, MISSES, THROUGHPUT } from "../surface/metrics.js";
import { type Observed, toCalibrateOn } from "../trust/held-out.js";
import { CALIBRATED, MEASURE, PROFILE_ONLY } from "../trust/modes.js";
import { chanceOfAll, chanceOfMeeting, constraintsOf, KEEPING_UP } from "./constraints.js";
import { PARAMETRIC, type TrendName } from "./forecast.js";
import { groundOf, type Knowledge, learn, namerOf, observeAll } from "./knowledge.js";
import { obstaclesOf } from "./obstacles.js";
import type { Interval, Models, Prediction, Problem } from "./types.js";

const ALWAYS_PREDICTED = [
  latencyMetric("ttft", "mean"),
  latencyMetric("tpot", "mean"),
  latencyMetric("ttft", 95),
  THROUGHPUT,
];
const COMMON_STATISTICS = LATENCIES.flatMap((latency) =>
  (["mean", 50, 90, 95, 99] as const).map((statistic) => latencyMetric(latency, statistic)),
);

function intervalOf(belief: Belief): Interval {
  const [low, high] = [quantileOf(belief, 0.05), quantileOf(belief, 0.95)];
  // Four digits are already more than any interval here supports.
  const rounded = (log: number) => Number(Math.exp(log).toPrecision(4));
  return { value: rounded(clamp(centreOf(belief), low, high)), low: rounded(low), high: rounded(high) };
}

/** From the predicted misses where they are modelled, else from the predicted percentiles. */
function passRateOf(
  metrics: Readonly<Record<string, Interval>>,
  { problem }: Knowledge,
): Interval | undefined {
  const at = (end: keyof Interval) => {
    const misses = metrics[MISSES.key]?.[end];
    if (misses !== undefined) return clamp(1 + MISS_FLOOR - misses, 0, 1);
    const point = Object.fromEntries(Object.entries(metrics).map(([key, interval]) => [key, interval[end]]));
    return readPassRate({ point }, problem.slo.requestLimits).value;
  };
  const [value, low, high] = [at("value"), at("high"), at("low")];
  return value === undefined || low === undefined || high === undefined
    ? undefined
    : { value, low: Math.min(low, value), high: Math.max(high, value) };
}

export function predictAt(knowledge: Knowledge, setup: Setup): Prediction {
  const { problem, observed, forecast, modes } = knowledge;
  const site = knowledge.siteOf(setup);
  const evidence = forecast.hasData ? "fitted" : "simulated";
  const hasStarted = observed.some((one) => one.site.place.cell === site.place.cell);
  const ruledOut = hasStarted ? undefined : knowledge.ruledOut(site.place);
  if (ruledOut) return { setup, verdict: MEASURE, evidence, passProbability: 0, metrics: {}, ruledOut };

  const { mode = "auto" } = problem.trust;
  const trends: TrendName[] =
    mode === "never" && forecast.hasData ? [PARAMETRIC] : [PARAMETRIC, PROFILE_ONLY, CALIBRATED];
  const about = (metric: Metric) => forecast.believe(site, metric, trends);
  const limits = constraintsOf(problem.slo);
  const stated = COMMON_STATISTICS.filter(({ key }) => observed.some(({ point }) => key in point));
  const wanted = uniqueBy(
    [...limits.map(({ metric }) => metric), ...ALWAYS_PREDICTED, ...stated],
    ({ key }) => key,
  );
  const intervals = wanted.flatMap((metric) => {
    const belief = about(metric);
    return belief.length > 0 ? [[metric.key, intervalOf(belief)] as const] : [];
  });
  const passRate =
    problem.slo.terms.some(({ kind }) => kind === "pass_rate") &&
    passRateOf(Object.fromEntries(intervals), knowledge);
  const metrics = {
    ...Object.fromEntries(intervals.filter(([key]) => key !== MISSES.key)),
    ...(passRate && { pass_rate: passRate }),
  };

  const chances = [...limits, ...(site.load?.kind === "rate" ? [KEEPING_UP] : [])].map((constraint) => {
    const belief = about(constraint.metric);
    // Of a metric that nothing speaks for, either outcome is as likely.
    return belief.length > 0 ? chanceOfMeeting(constraint, belief) : 0.5;
  });
  const calibrated = modes.calibrated(toCalibrateOn(observed))?.estimate(setup);
  const simulated = calibrated ?? modes.profile(setup);
  const believed = calibrated ? CALIBRATED : simulated ? PROFILE_ONLY : MEASURE;
  return {
    setup,
    verdict:
      mode === "auto" ? knowledge.trust.verdictAt(setup).verdict : mode === "always" ? believed : MEASURE,
    evidence,
    passProbability: Number(
      (chanceOfAll(chances) * obstaclesOf(knowledge, [], () => []).survival(site)).toFixed(4),
    ),
    metrics,
    bottleneck: simulated?.bottleneck,
  };
}

interface Scenario {
  readonly keys: Point;
  readonly observed: readonly Observed[];
}

/** Queries and measurements may span scenarios. Each query is answered from the points of its own. */
export function fitModels(problem: Problem, measurements: readonly Measurement[]): Models {
  const nameOf = namerOf(problem, measurements);
  let scenarios: Scenario[] | undefined;
  const allScenarios = () => {
    const byPoint = new Map(measurements.map((measurement) => [measurement.point, measurement]));
    scenarios ??= splitScenarios(measurements.map(({ point }) => point)).map((points) => ({
      keys: scenarioOf(points),
      observed: observeAll(groundOf(problem), points.map((point) => byPoint.get(point)).filter(isDefined)),
    }));
    return scenarios;
  };

  const learnt = new Map<string, Knowledge>();
  const knowledgeFor = (point: Point): Knowledge => {
    const all = scenarios ?? allScenarios();
    const conflicts = all.map(({ keys }) => scenarioConflicts(keys, point));
    const own = conflicts.findIndex((keys) => keys.length === 0);
    const isRelated = conflicts.map(
      (keys, i) => i !== own && keys.length > 0 && keys.every((key) => key.endsWith("put_len")),
    );
    const key = `${own} ${isRelated}`;
    const pointsOf = (keep: (i: number) => unknown) =>
      all.flatMap(({ observed }, i) => (keep(i) ? observed : []));
    const knowledge =
      learnt.get(key) ??
      learn(groundOf(problem), all[own]?.observed ?? [], nameOf, {
        foreign: pointsOf((i) => i !== own),
        related: pointsOf((i) => isRelated[i]),
      });
    learnt.set(key, knowledge);
    return knowledge;
  };
  const main = () => knowledgeFor((scenarios ?? allScenarios())[0]?.keys ?? {});

  return {
    predict: (setups) =>
      setups.map((setup) => {
        const knowledge = knowledgeFor(setup);
        // What a query leaves unsaid about its scenario is as in the measurements.
        const scenario = partOf(knowledge.observed[0]?.point ?? {}, "scenario");
        return { ...predictAt(knowledge, { ...scenario, ...setup }), setup };
      }),
    trust: () => main().trust,
    calibration: () => main().modes.calibrated(toCalibrateOn(main().observed))?.calibration,
  };
}
