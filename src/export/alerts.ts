/** Prometheus alert rules that keep a run's verdict checked. */
import { InputError } from "../domain/errors.js";
import { formatNumber } from "../domain/phrases.js";
import { DEFAULT_HEADROOM } from "../domain/routing.js";
import { formatBound, type RequestLimit, type Slo, type SloTerm } from "../domain/slo.js";
import {
  anyName,
  BY_REPLICA,
  type Figure,
  LAST_BUCKET,
  type Labels,
  MODEL_LABELS,
  matchersOf,
  over,
  type Part,
  PEAK_SECONDS,
  REPLICA_LABELS,
  replicaRates,
  withModel,
} from "../import/prometheus/promql.js";
import { patienceOf } from "../judge/accounting.js";
import { LONGEST_INTERVAL_SECONDS, SLOWEST_PACE } from "../judge/replica-spans.js";
import type { Findings } from "../report/analysis/findings.js";
import { provenRateOf, servedNameOf } from "../report/analysis/in-production.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";

/** A condition must outlast the span of its rates, so that one burst does not raise it. */
const WAIT = { warning: "15m", critical: "5m" };
/** Outages are looked for over this time, so that a server which keeps crashing and returning raises one steady alert. */
const LOOKBACK_SECONDS = 900;
const ON_REPLICA = `on (${REPLICA_LABELS.join(", ")})`;

export function alertsFile(findings: Findings): ExportedFile {
  const proven = provenRateOf(findings);
  if (!proven) {
    throw new InputError(
      "this run proved no request rate, so there is none to alert at; measure its recommendation with --engine or --url",
    );
  }
  const { slo, study } = findings;
  const labels = withModel(study.prometheus?.labels, servedNameOf(findings));
  const rates = replicaRates(PEAK_SECONDS, labels);
  const near = Number((proven.rate * (1 - (study.demand_headroom ?? DEFAULT_HEADROOM))).toPrecision(12));
  const serving = `{{ $labels.instance }} serves {{ $value | printf "%.3g" }} requests/s`;
  const proof = `the ${formatNumber(proven.rate)} at which the SLO was proven`;
  const bounds = [...slo.terms.filter(({ kind }) => kind !== "pass_rate"), ...slo.requestLimits];
  const isGrowing = (bound: SloTerm | RequestLimit) =>
    "perTokenMs" in bound && bound.perTokenMs !== undefined;
  // Summaries are templates, so they hold no text of the user's.
  const rules = [
    rule("NearProvenRate", "warning", `${rates} > ${near}`, `${serving}, near or past ${proof}.`),
    rule("AboveProvenRate", "critical", `${rates} > ${proven.rate}`, `${serving}, past ${proof}.`),
    ...bounds
      .filter((bound) => !isGrowing(bound))
      .map((bound) => {
        const term = formatBound(bound);
        return rule("SloMissed", "critical", missed(bound, slo, labels), `${term} does not hold.`, { term });
      }),
    ...blindSpotRules(slo, labels),
  ];
  return {
    notes: [
      `Rules for series with ${
        Object.entries(labels)
          .map((pair) => pair.join("="))
          .join(", ") || "any labels"
      }; change that with --label.`,
      "A percentile is interpolated within its bucket here; tune check gives its bounds.",
      proven.isEstimate && "The rate was proven in closed loop, and real arrivals queue sooner.",
      ...bounds
        .filter(isGrowing)
        .map(
          (bound) =>
            `${formatBound(bound)} has no rule, as it differs for each request; tune check bounds it.`,
        ),
    ].filter((note) => note !== false),
    body: yamlOf({ groups: [{ name: "slotune", rules }] }),
  };
}

/** The histograms look best when the servers do worst, so these rules watch for the requests that they leave out. */
function blindSpotRules(slo: Slo, labels: Labels) {
  const rateOf = (figure: Figure, part: Part) =>
    `sum ${BY_REPLICA} (${over("rate", PEAK_SECONDS, figure, part, labels)})`;
  const least = (gauge: Figure) =>
    `sum ${BY_REPLICA} (${over("min_over_time", PEAK_SECONDS, gauge, "", labels)})`;
  const reportedIn = (seconds: number) =>
    `sum ${BY_REPLICA} (${over("count_over_time", seconds, "e2e", "_count", labels)})`;
  const isOld = `sum ${BY_REPLICA} (${anyName("e2e", "_count", labels, (series) => `${series} offset ${PEAK_SECONDS}s`)})`;
  const [finishing, tokens, running, waiting] = [
    replicaRates(PEAK_SECONDS, labels),
    rateOf("itl", "_count"),
    least("running"),
    least("waiting"),
  ];
  // A replica that has only just started has no rate yet, and a further node of one has only the gauges.
  const isStill = `(${running} > 0 or ${waiting} > 0) and ${isOld} unless (${tokens} > 0 or ${finishing} > 0)`;
  const crawls = `${tokens} < ${SLOWEST_PACE} * ${running} and ${PEAK_SECONDS} * ${finishing} < ${running}`;
  const isSilent = `count(${reportedIn(LOOKBACK_SECONDS)}) unless count(${reportedIn(LONGEST_INTERVAL_SECONDS)})`;
  const upShare = `max ${BY_REPLICA} (avg_over_time(up{${matchersOf(labels, true)}}[${LOOKBACK_SECONDS}s]))`;
  const servedEarlier = anyName(
    "e2e",
    "_count",
    labels,
    (series) => `count_over_time(${series}[6h] offset ${LOOKBACK_SECONDS}s)`,
  );
  const latencies = new Set(
    [...slo.terms, ...slo.requestLimits].flatMap((bound) => ("latency" in bound ? bound.latency : [])),
  );
  const patience = patienceOf(slo);
  return [
    rule(
      "ReplicaStalled",
      "critical",
      `(${isStill}) or (${crawls})`,
      "{{ $labels.instance }} holds requests and produces next to no tokens.",
    ),
    rule(
      "Backlog",
      "critical",
      `${waiting} > ${patience} * (${finishing} > 0)`,
      `{{ $labels.instance }} has {{ $value }} requests waiting, more than it serves in ${patience} s.`,
    ),
    rule(
      "Outage",
      "critical",
      `count_over_time((${isSilent})[${LOOKBACK_SECONDS}s:30s])`,
      "All replicas of the model stopped reporting in the last 15 minutes.",
    ),
    // A new replica fails its scrapes while it loads the model, so only one that served earlier counts.
    rule(
      "ReplicaDown",
      "warning",
      `${upShare} < 0.5 and ${ON_REPLICA} (${servedEarlier})`,
      "{{ $labels.instance }} served the model, and now fails most scrapes.",
    ),
    ...[...latencies].map((latency) =>
      rule(
        "LatencyMissing",
        "warning",
        `${finishing} > 0 unless ${rateOf(latency, LAST_BUCKET)} > 0`,
        `{{ $labels.instance }} finishes requests and reports no ${latency}, so a miss would not show.`,
        { latency },
      ),
    ),
    rule(
      "MetricsMissing",
      "warning",
      `absent(${anyName("e2e", "_count", labels)})`,
      "No replica reports the model, so the other rules cannot fire.",
    ),
  ];
}

function rule(name: string, severity: keyof typeof WAIT, expr: string, summary: string, labels: Labels = {}) {
  return {
    alert: `Slotune${name}`,
    expr,
    for: WAIT[severity],
    labels: { severity, ...labels },
    annotations: { summary },
  };
}

/** A limit on each request is missed at least when its percentile at the pass rate is. */
function missed(bound: SloTerm | RequestLimit, slo: Slo, labels: Labels): string {
  const rateOf = (figure: Figure, part: Part) => over("rate", PEAK_SECONDS, figure, part, labels);
  // Keeping the model's label tells the alerts of several exports apart.
  const total = (figure: Figure, part: Part) => `sum by (${MODEL_LABELS[0]}) (${rateOf(figure, part)})`;
  if (!("latency" in bound)) {
    if (bound.kind !== "error_rate")
      return `${total("outputLengths", "_sum")} / ${total("e2e", "_sum")} < ${bound.limit}`;
    // The HTTP counters name no model, so they take its label from the replica that they belong to.
    const models = `group by (${REPLICA_LABELS.join(", ")}, ${MODEL_LABELS[0]}) (${rateOf("e2e", "_count")})`;
    const failed = `sum by (${MODEL_LABELS[0]}) (${models} * ${ON_REPLICA} group_left () sum ${BY_REPLICA} (${rateOf("httpFailures", "")}))`;
    const finished = total("e2e", "_count");
    return `${total("failures", "")} / ${finished} > ${bound.limit} or ${failed} / (${failed} + ${finished}) > ${bound.limit}`;
  }
  const { latency } = bound;
  const seconds = Number((bound.limit / 1000).toPrecision(12));
  const passRate = slo.terms.find(({ kind }) => kind === "pass_rate")?.limit ?? 1;
  const percent = "statistic" in bound ? bound.statistic : 100 * passRate;
  if (percent === "mean") return `${total(latency, "_sum")} / ${total(latency, "_count")} > ${seconds}`;
  const buckets = `sum by (${MODEL_LABELS[0]}, le) (${rateOf(latency, "_bucket")})`;
  return `histogram_quantile(${Number((percent / 100).toPrecision(12))}, ${buckets}) > ${seconds}`;
}
