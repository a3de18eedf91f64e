/** A KEDA ScaledObject that keeps each replica under the proven load. */
import { gpusPerNodeOf } from "../catalog/nodes.js";
import { InputError, messageOf } from "../domain/errors.js";
import { counted, formatNumber } from "../domain/phrases.js";
import { gpusOf, loadOf, setupOf } from "../domain/point.js";
import { fleetRateOf, replicasFor } from "../domain/routing.js";
import { isPair } from "../domain/serving.js";
import type { Prometheus } from "../import/prometheus/client.js";
import { type Labels, over, withModel } from "../import/prometheus/promql.js";
import { connect, NoTraffic, readTraffic, type TrafficQuery } from "../import/prometheus/read-traffic.js";
import { clamp } from "../math/stats.js";
import type { Findings } from "../report/analysis/findings.js";
import { servedNameOf } from "../report/analysis/in-production.js";
import { routingCaveats } from "../report/analysis/routing.js";
import { HPA, RATE_SECONDS, scalingInWords, scalingOf } from "../report/analysis/scaling.js";
import { namesOf } from "./container.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";
import { type Policy, replayDemand } from "./scaling-replay.js";

export interface AutoscalerOptions {
  readonly name?: string;
  readonly namespace?: string;
  /** The history to replay. The default is the day up to now. */
  readonly window?: string;
  readonly until?: string;
}

/** Simulated. These keys are those of `--json`. */
export interface Replay {
  readonly hours: number;
  /** Of a fleet that always has the most replicas. */
  readonly fixed_gpu_hours: number;
  readonly gpu_hours_saved: number;
  readonly minutes_over_capacity: number;
}

/** Kubernetes' default wait before it removes a replica, and the longest that it accepts. */
const SCALE_DOWN_SECONDS = { least: 300, most: 3600 };
/** A day is replayed at the autoscaler's own pace, and a longer window in as many steps. */
const MOST_STEPS = 5760;

const fleetRateQuery = (labels: Labels) => `sum(${over("rate", RATE_SECONDS, "e2e", "_count", labels)})`;

/** An overloaded fleet finishes no more requests than before, so only its queues show how many replicas it lacks. */
function inFlightQuery(labels: Labels): string {
  const total = (gauge: "running" | "waiting") =>
    `sum(${over("avg_over_time", RATE_SECONDS, gauge, "", labels)})`;
  return `${total("running")} + ${total("waiting")}`;
}

/** `aside` repeats what the file's comments say of production's demand. */
export async function autoscalerFile(
  findings: Findings,
  options: AutoscalerOptions,
): Promise<{ file: ExportedFile; replay?: Replay; aside: string[] }> {
  const [scaling, point] = [scalingOf(findings), findings.answer.best?.point];
  if (!scaling || !point) {
    throw new InputError(
      "this run proved no request rate, so there is none to scale at; measure its recommendation with --engine or --url",
    );
  }
  if (isPair(point)) {
    throw new InputError(
      "a prefill/decode pair counts each request on both of its sides, so its metrics cannot drive one ScaledObject; " +
        "give your own autoscaler the thresholds in the report",
    );
  }
  const { name, namespace } = targetNamesOf(findings, options);
  const config = findings.study.prometheus ?? {};
  const prometheus = connect(config);
  const likelyModel = servedNameOf(findings);
  const query = { ...config, window: options.window ?? "24h", until: options.until, likelyModel };
  // KEDA's address of Prometheus often cannot be reached from outside the cluster, and the file is right all the same.
  const history = await readDemand(prometheus, query).catch((error) => {
    if (error instanceof InputError && !(error instanceof NoTraffic)) throw error;
    return { failure: messageOf(error) };
  });
  const isRead = "points" in history;
  const labels = isRead ? history.labels : withModel(config.labels, likelyModel);

  const study = { ...findings.study, demand: findings.study.demand ?? (isRead ? history.peak : undefined) };
  const fleetRate = fleetRateOf(study);
  if (!fleetRate) {
    throw new InputError(
      `the most replicas follow from the peak demand, which is not known${isRead ? "" : ` (${history.failure})`}. Give it with --demand`,
    );
  }
  const policy: Policy = {
    ...scaling,
    maxReplicas: replicasFor(fleetRate, scaling.provenRate),
    // Removing a replica pays only if it stays away for longer than it takes to come back.
    scaleDownSeconds: clamp(2 * scaling.startupSeconds, SCALE_DOWN_SECONDS.least, SCALE_DOWN_SECONDS.most),
  };
  const trigger = (triggerName: string, promql: string, threshold: number) => ({
    type: "prometheus",
    name: triggerName,
    metricType: "AverageValue",
    metadata: {
      serverAddress: prometheus.address,
      query: promql,
      threshold: `${threshold}`,
      // Missing metrics are an error, and so lead to the fallback. Otherwise they would read as no demand.
      ignoreNullValues: "false",
      customHeaders: config.tenant && `X-Scope-OrgID=${config.tenant}`,
    },
  });
  const spansNodes = gpusOf(point) > gpusPerNodeOf(setupOf(point), findings.context);
  const target = spansNodes
    ? { apiVersion: "leaderworkerset.x-k8s.io/v1", kind: "LeaderWorkerSet" }
    : { apiVersion: "apps/v1", kind: "Deployment" };
  const { maxReplicas, scaleDownSeconds } = policy;
  const spec = {
    scaleTargetRef: { ...target, name },
    minReplicaCount: 1,
    maxReplicaCount: maxReplicas,
    fallback: { failureThreshold: 3, replicas: maxReplicas },
    advanced: {
      horizontalPodAutoscalerConfig: {
        behavior: { scaleDown: { stabilizationWindowSeconds: scaleDownSeconds } },
      },
    },
    triggers: [
      trigger("request-rate", fleetRateQuery(labels), scaling.targetRate),
      ...(scaling.targetInFlight
        ? [trigger("in-flight", inFlightQuery(labels), scaling.targetInFlight)]
        : []),
    ],
  };
  const replay = isRead ? replayOf(history, policy, gpusOf(point)) : undefined;
  const aside = isRead
    ? [...(replay ? [replayInWords(replay, history.until)] : []), ...history.warnings]
    : [`The demand was not replayed, and the queries' labels were not checked: ${history.failure}.`];
  const notes = [
    `It scales the ${target.kind} ${name}, whose replicas were proven at ${formatNumber(scaling.provenRate)} requests/s each.`,
    scalingInWords(scaling),
    `It stops at the ${counted(maxReplicas, "replica")} that ${formatNumber(study.demand ?? 0)} requests/s need; --demand changes that.`,
    loadOf(point)?.kind !== "rate" && "The rate was proven in closed loop, and real arrivals queue sooner.",
    !scaling.targetInFlight &&
      "The run states no mean E2E latency, so queues are not watched, and an overloaded fleet grows slowly.",
    ...routingCaveats({ ...findings, study }),
    prometheus.hasToken && "The token is not written here; give KEDA its own with a TriggerAuthentication.",
    ...aside,
  ];
  const object = {
    apiVersion: "keda.sh/v1alpha1",
    kind: "ScaledObject",
    metadata: { name, namespace },
    spec,
  };
  return { file: { notes: notes.filter((note) => note !== false), body: yamlOf(object) }, replay, aside };
}

/** A run that copied a Deployment scales that one, unless another is named. */
function targetNamesOf({ study: { launcher } }: Findings, options: AutoscalerOptions) {
  const { name, namespace } = namesOf(options);
  if (options.name !== undefined || launcher?.deployment === undefined) return { name, namespace };
  return { name: launcher.deployment, namespace: namespace ?? launcher.namespace };
}

async function readDemand(prometheus: Prometheus, query: TrafficQuery) {
  const { labels, from, until, peak, warnings } = await readTraffic(query);
  const [start, end] = [Date.parse(from) / 1000, Date.parse(until) / 1000];
  const stepSeconds = Math.max(HPA.periodSeconds, Math.ceil((end - start) / MOST_STEPS));
  const [series] = await prometheus.over(start, end, stepSeconds, fleetRateQuery(labels));
  const points = series?.points ?? [];
  return { labels, until, warnings, stepSeconds, points, peak: Number(peak.rate.toPrecision(3)) };
}

function replayOf(
  { points, stepSeconds }: Awaited<ReturnType<typeof readDemand>>,
  policy: Policy,
  gpus: number,
): Replay | undefined {
  if (points.length === 0) return undefined;
  const { hours, replicaHours, minutesOverCapacity } = replayDemand(points, stepSeconds, policy);
  const fixed = gpus * hours * policy.maxReplicas;
  return {
    hours,
    fixed_gpu_hours: fixed,
    gpu_hours_saved: fixed - gpus * replicaHours,
    minutes_over_capacity: Math.ceil(minutesOverCapacity),
  };
}

function replayInWords(replay: Replay, until: string): string {
  return (
    `Simulated on the ${formatNumber(replay.hours)} hours of demand up to ${until}, it saves ${formatNumber(replay.gpu_hours_saved)} ` +
    `of a fixed fleet's ${formatNumber(replay.fixed_gpu_hours)} GPU-hours, and is over capacity for ${counted(replay.minutes_over_capacity, "minute")}.`
  );
}
