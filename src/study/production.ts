/** A study's workload and demand, taken from production's metrics. What the study states itself wins. */
import { findModel } from "../catalog/models.js";
import { readBaseline } from "../deployment/baseline.js";
import { InputError } from "../domain/errors.js";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import { numberAt } from "../domain/point.js";
import { PRODUCTION_WORKLOAD } from "../domain/prometheus-schema.js";
import { sameLength } from "../domain/scenario.js";
import type { Study } from "../domain/study-schema.js";
import {
  type Distribution,
  hitRateOf,
  meanOf,
  otherName,
  type ProductionTraffic,
  prefixesFilling,
  prefixLenFor,
  shareInPrefix,
  traceOfServed,
} from "../domain/traffic.js";
import { workloadOfTrace } from "../domain/workload.js";
import { withModel } from "../import/prometheus/promql.js";
import { readTraffic } from "../import/prometheus/read-traffic.js";
import { quantileBounds, totalOf } from "../math/histogram.js";
import { readConfigOf } from "./model-config.js";
import { readSubject, type Subject } from "./subject.js";

const DEFAULT_WINDOW = "24h";
const LENGTHS = [
  ["promptLengths", "prompts"],
  ["outputLengths", "outputs"],
] as const;

/** With no `prometheus`, this is the study as it is, and its subject. */
export async function withProduction(
  asked: Study,
  signal?: AbortSignal,
): Promise<{ study: Study; subject: Subject; traffic?: ProductionTraffic }> {
  const { prometheus } = asked;
  if (!prometheus) return { study: asked, subject: await readSubject(asked) };
  const window = prometheus.window ?? DEFAULT_WINDOW;
  const traffic = await readTraffic({ ...prometheus, window, likelyModel: asked.model }, signal);
  const { model, peak, served } = traffic;
  const study: Study = {
    ...asked,
    // Imported results name their own model, which need not be spelt as it is served.
    model: asked.model ?? ((asked.measurements ?? asked.replay) ? undefined : model || undefined),
    demand: asked.demand ?? (Number(peak.rate.toPrecision(3)) || undefined),
    prometheus: { ...prometheus, window, until: traffic.until, model: model || undefined },
  };
  const subject = await subjectOf(study, traffic);
  const warnings = [
    `Prometheus counted ${counted(Math.round(served.requests), "request")} of ${model} from ${traffic.from} to ${traffic.until}. ` +
      `The peak was ${formatNumber(peak.rate)} requests/s on ${counted(peak.replicas, "replica")}, over the ${peak.seconds} s up to ${peak.until}` +
      (asked.demand === undefined ? "; that is the demand." : "; the stated demand is used in its place."),
    ...otherName(traffic, asked.model),
    ...traffic.warnings,
    ...traffic.queryWarnings.map((warning) => `Prometheus warned: ${warning}`),
    ...(traffic.silentShare > 0
      ? [
          `No replica reported for ${formatPercent(traffic.silentShare)} of the window, so the peak may be missing.`,
        ]
      : []),
    ...subject.warnings,
  ];
  return { study, subject: { ...subject, warnings }, traffic };
}

/** The flags that read the same traffic again, for as long as Prometheus keeps it. */
export function productionFlags({
  prometheus: { url, tenant, window, until, labels, model } = {},
}: Study): string[] {
  const pairs = Object.entries(withModel(labels, model)).map((pair) => ["--label", pair.join("=")]);
  return [
    ["--prometheus", url],
    ["--tenant", tenant],
    ["--window", window],
    ["--until", until],
    ...pairs,
  ].flatMap(([flag, value]) => (flag && value ? [flag, value] : []));
}

async function subjectOf(study: Study, traffic: ProductionTraffic): Promise<Subject> {
  const { trace: path, dataset, input_len, output_len, prefix_len, turns = 1 } = study.workload ?? {};
  if (path ?? dataset ?? input_len ?? output_len) {
    const subject = await readSubject(study);
    const note = "The study states its own workload, so production's lengths and prefix hits are not used.";
    return { ...subject, warnings: [note, ...subject.warnings] };
  }
  if (turns > 1)
    throw new InputError("production's prompts already hold their sessions' history; remove turns");
  const { served } = traffic;
  const [, missing] = LENGTHS.find(([key]) => served[key].bins.length === 0) ?? [];
  if (missing) {
    throw new InputError(
      `the metrics of ${traffic.model} have no histogram of the lengths of ${missing}; ` +
        "keep it in the scrape, upgrade the engine, or give --input-len and --output-len",
    );
  }
  const trace = traceOfServed(served, await contextTokensOf(study));
  const { inputLen, outputLen } = workloadOfTrace(trace);
  const prompts = trace.requests.map((request) => request.inputLen);
  const hitRate = hitRateOf(served);
  const prefixLen = prefix_len ?? prefixLenFor(prompts, hitRate ?? 0);
  const { cacheTokens } = traffic;
  const isGuessed = prefixLen > 0 && prefix_len === undefined && study.workload?.prefixes === undefined;
  const prefixes = isGuessed && cacheTokens ? prefixesFilling(cacheTokens, prefixLen, trace) : undefined;
  // Where lengths vary widely, the prefix can be longer than the mean prompt. It need only fit the longest.
  const lengths = {
    input_len: Math.max(...prompts),
    output_len: outputLen,
    prefix_len: prefixLen || undefined,
    prefixes: prefixes ?? study.workload?.prefixes,
  };
  const { scenario, warnings } = await readSubject({ ...study, workload: { ...study.workload, ...lengths } });

  const hits =
    hitRate === undefined
      ? "The metrics show no use of a prefix cache."
      : `The prefix cache served ${formatPercent(hitRate)} of prompt tokens.`;
  const prefix =
    prefixLen > 0
      ? ` A shared prefix of ${counted(prefixLen, "token")} stands for that, and covers ${formatPercent(shareInPrefix(prompts, prefixLen))}.` +
        (isGuessed ? prefixesNote(prefixes, traffic) : "") +
        ` Those hits are of today's router and ${counted(traffic.peak.replicas, "replica")}; more replicas behind a round-robin router may get fewer.`
      : "";
  const notes = [
    `The workload has production's lengths: ${LENGTHS.map(([key, noun]) => `${noun} ${describe(served[key])}`).join("; ")}. ` +
      "Histograms do not tell where in a bucket a length lies, which prompt had which output, or how bursty arrivals were; " +
      "--burstiness or a --trace does.",
    hits + (prefix_len === undefined ? prefix : " The stated prefix_len is used in its place."),
    ...LENGTHS.flatMap(([key, noun]) => lengthWarnings(served[key], traffic.peak.served[key], noun)),
  ];
  return {
    scenario: { ...scenario, input_len: inputLen, workload: PRODUCTION_WORKLOAD },
    trace,
    warnings: [...notes, ...warnings],
  };
}

function prefixesNote(prefixes: number | undefined, { cacheTokens = 0 }: ProductionTraffic): string {
  return prefixes === undefined
    ? " The metrics tell neither how many prefixes there are nor the cache's size, and a single one never leaves the cache; if there are many, give --prefixes."
    : ` The metrics do not tell how many prefixes there are, so there are ${formatNumber(prefixes)}, which fill today's cache of ` +
        `${formatNumber(cacheTokens)} tokens; if there are only a few, give --prefixes.`;
}

function describe(lengths: Distribution): string {
  const { low, high } = quantileBounds(lengths.bins, 0.95);
  const tail = Number.isFinite(high)
    ? `of ${formatNumber(low)} to ${formatNumber(high)}`
    : `above ${formatNumber(low)}`;
  return `average ${formatNumber(meanOf(lengths) ?? 0)} tokens, with a p95 ${tail}`;
}

function lengthWarnings(lengths: Distribution, atPeak: Distribution, noun: string): string[] {
  const open = lengths.bins.filter(({ high }) => !Number.isFinite(high));
  const [usual = 0, peak = 0] = [meanOf(lengths), meanOf(atPeak)];
  return [
    open[0] !== undefined &&
      `${formatPercent(totalOf(open) / totalOf(lengths.bins))} of ${noun} are past the last bucket, at ${formatNumber(open[0].low)} tokens; they are taken to be at most twice that.`,
    lengths.unseen > 0 &&
      `The ${noun} of ${counted(Math.round(lengths.unseen), "request")} are left out: their replicas did not report them.`,
    peak > usual &&
      !sameLength(peak, usual, totalOf(atPeak.bins)) &&
      `At the peak, ${noun} averaged ${formatNumber(peak)} tokens, against ${formatNumber(usual)} over the window; to tune for the peak, give its time with --until and a short --window.`,
  ].filter((warning) => warning !== false);
}

/** No request that production served was longer, though a bucket's edge may be. */
async function contextTokensOf(study: Study): Promise<number | undefined> {
  const { baseline, model, set } = study;
  const current = typeof baseline === "string" ? await readBaseline(baseline) : baseline;
  const stated = numberAt({ ...current, ...set }, "max_model_len");
  if (stated !== undefined && stated > 1) return stated;
  return findModel(model ?? "", await readConfigOf(study, { model }))?.maxPositions;
}
