/** Reads one model's traffic over a window: which series are its own, what they served, and when the most. */
import { greatest, max, rollups } from "d3-array";
import { durationMs } from "../../domain/duration.js";
import { InputError } from "../../domain/errors.js";
import { counted, shellLine } from "../../domain/phrases.js";
import type { PrometheusConfig } from "../../domain/prometheus-schema.js";
import { isoOf, isSameModel, type ProductionTraffic } from "../../domain/traffic.js";
import { ALL_ENGINES } from "../../engines/registry.js";
import { clamp } from "../../math/stats.js";
import { Prometheus, type Sample } from "./client.js";
import {
  anyName,
  BY_REPLICA,
  type Labels,
  MODEL_LABELS,
  namesModel,
  over,
  PEAK_SECONDS,
  REPLICA_LABELS,
  replicaRates,
} from "./promql.js";
import { readServed, totalOf } from "./served.js";

const WINDOW_DAYS = 90;
const STEP = { mostSeconds: 60, fewest: 10 };
const MOST_LISTED = 20;
const ISO_TIME = /^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d))?$/;

/** The window holds no request of the model. */
export class NoTraffic extends InputError {}

export interface TrafficQuery extends PrometheusConfig {
  readonly window: string;
  /** The study's model. It picks among several, where `model` and the labels do not. */
  readonly likelyModel?: string;
}

export function connect({ url, tenant }: PrometheusConfig, signal?: AbortSignal): Prometheus {
  if (url !== undefined) return new Prometheus(url, signal, tenant);
  throw new InputError("no Prometheus is named; add --prometheus URL, or url under prometheus in the study");
}

export async function readTraffic(query: TrafficQuery, signal?: AbortSignal): Promise<ProductionTraffic> {
  const prometheus = connect(query, signal);
  const seconds = Math.floor(durationMs(query.window) / 1000);
  if (seconds < 1 || seconds > WINDOW_DAYS * 86_400)
    throw new InputError(`the window is ${query.window}; give --window from 1s to ${WINDOW_DAYS}d`);
  const until = query.until === undefined ? undefined : secondsAt(query.until);
  const now = await prometheus.now();
  if (until !== undefined && until > now)
    throw new InputError(
      `--until ${query.until} is ahead of Prometheus's clock (${isoOf(now)}); give an earlier time`,
    );
  const end = Math.floor(until ?? now);
  const start = end - seconds;

  const finished = await prometheus.at(end, over("increase", seconds, "e2e", "_count", query.labels ?? {}));
  const { model, labels, series } = pickModel(finished, query, `the ${query.window} up to ${isoOf(end)}`);

  const span = Math.min(PEAK_SECONDS, seconds);
  const step = clamp(Math.floor(seconds / STEP.fewest), 1, STEP.mostSeconds);
  const rates = replicaRates(span, labels);
  const pointsOf = async (from: number, query: string) =>
    (await prometheus.over(from, end, step, query))[0]?.points ?? [];
  const [fleet, busiest, replicas] = await Promise.all([
    pointsOf(start + span, `sum(${rates})`),
    pointsOf(start + span, `max(${rates})`),
    pointsOf(start, `count(count ${BY_REPLICA} (${anyName("e2e", "_count", labels)}))`),
  ]);
  const served = await readServed(prometheus, labels, end, seconds);
  const [peakEnd, rate] = greatest(fleet, ([, value]) => value) ?? [end, served.requests / seconds];
  const inPeak = replicas.filter(([time]) => time > peakEnd - span && time <= peakEnd);
  const first = replicas[0]?.[0] ?? start;
  return {
    model,
    labels,
    from: isoOf(start),
    until: isoOf(end),
    served,
    peak: {
      until: isoOf(peakEnd),
      seconds: span,
      rate,
      replicas: max(inPeak, ([, count]) => count) ?? 1,
      served: span === seconds ? served : await readServed(prometheus, labels, peakEnd, span),
    },
    busiestReplicaRate: max(busiest, ([, value]) => value) ?? rate,
    cacheTokens: await readCacheTokens(prometheus, labels, peakEnd),
    silentShare: Math.max(0, 1 - replicas.length / ((end - first) / step + 1)),
    queryWarnings: [...prometheus.warnings],
    warnings: [
      first - start > span &&
        `The metrics begin at ${isoOf(first)}, so the window is shorter than ${query.window}.`,
      ...mixtures(series),
    ].filter((warning) => warning !== false),
  };
}

/** The series that states a cache's size may not name the model, so it is matched by its replica. */
async function readCacheTokens(prometheus: Prometheus, labels: Labels, time: number) {
  const ofModel = `on (${REPLICA_LABELS.join(", ")}) (${anyName("e2e", "_count", labels)})`;
  const sizes = ALL_ENGINES.flatMap(({ kvInfo }) => kvInfo ?? []).map(async ({ series, tokens }) => {
    const samples = await prometheus.at(time, `(${series} or ${series.replace(":", "_")}) and ${ofModel}`);
    return samples.map((sample) => tokens((name) => Number(sample.labels[name])));
  });
  return max((await Promise.all(sizes)).flat()) || undefined;
}

function pickModel(finished: readonly Sample[], query: TrafficQuery, when: string) {
  const labelOf = ({ labels }: Sample) => MODEL_LABELS.find((name) => name in labels) ?? MODEL_LABELS[0];
  const models = rollups(
    finished.filter(({ value }) => value > 0),
    (series) => series,
    (sample) => sample.labels[labelOf(sample)] ?? "",
  ).sort(([, a], [, b]) => totalOf(b) - totalOf(a));
  if (models.length === 0) {
    const selection = Object.entries(query.labels ?? {}).map((pair) => pair.join("="));
    const place = `${query.url} has no ${finished.length > 0 ? "finished request" : "metrics of vLLM or SGLang"}`;
    throw new NoTraffic(
      `${place}${selection.length > 0 ? ` with ${selection.join(", ")}` : ""} in ${when}; ` +
        (finished.length > 0
          ? "give a longer --window"
          : "check that it scrapes the servers' /metrics (SGLang needs --enable-metrics), at least twice in the --window"),
    );
  }
  const isLabelled = namesModel(query.labels);
  const wanted = isLabelled ? undefined : (query.model ?? query.likelyModel);
  const named = [
    models.filter(([name]) => name === wanted),
    models.filter(([name]) => wanted !== undefined && isSameModel(name, wanted)),
    // The only model may stand in for the study's, but not for one that was asked for by name.
    isLabelled || query.model === undefined ? models : [],
  ].find((matches) => matches.length === 1)?.[0];
  if (!named) {
    const choices = models.slice(0, MOST_LISTED).map(([name, series]) => {
      const flag = shellLine(["--label", `${labelOf(series[0] as Sample)}=${name}`]);
      return `\n  ${flag}   (${counted(Math.round(totalOf(series)), "request")})`;
    });
    const isKnown = finished.some((sample) => sample.labels[labelOf(sample)] === wanted);
    const cause = wanted === undefined ? `${counted(models.length, "model")} served` : `${wanted} served no`;
    throw new (isKnown ? NoTraffic : InputError)(
      `${cause} requests in ${when}; pick the name that yours is served under:${choices.join("")}`,
    );
  }
  const [model, series] = named;
  return { model, series, labels: { ...query.labels, [labelOf(series[0] as Sample)]: model } as Labels };
}

/** Series that are likely not of one deployment: staging beside production, or one server that is scraped twice. */
function mixtures(series: readonly Sample[]): string[] {
  return ["cluster", "namespace", "job"].flatMap((name) => {
    const values = [...new Set(series.map(({ labels }) => labels[name]))].slice(0, MOST_LISTED);
    return values.length > 1
      ? `The traffic of several ${name}s was added up (${values.join(", ")}). If one is a test, or a second scrape of the same servers, pick with --label ${name}=NAME.`
      : [];
  });
}

function secondsAt(time: string): number {
  const ms = ISO_TIME.test(time) ? Date.parse(time) : Number.NaN;
  if (Number.isNaN(ms))
    throw new InputError(`--until ${time} is not a time with its zone; give one such as 2026-03-02T18:00Z`);
  return ms / 1000;
}
