/** What a server's Prometheus page says of its queue, its batches, its caches and its speculation. */

import { setTimeout as sleep } from "node:timers/promises";
import { max, mean } from "d3-array";
import { compact, noop } from "es-toolkit";
import type { MetricNames, Stage } from "../engines/engine.js";
import { ALL_ENGINES } from "../engines/registry.js";
import { sum } from "../math/stats.js";
import type { Client } from "./client.js";

const POLL_MS = 1000;
/** SGLang updates its CPU time every 5 s, which a shorter run would overstate too much. */
const LEAST_CPU_SPAN_S = 15;

/** Over the measured part of a run, and for all of the server's traffic. A figure that it does not give is absent. */
export interface ServerFigures {
  readonly preemptions?: number;
  /** The highest share seen on any rank. */
  readonly kvUsage?: number;
  /** The mean time that a request spent in each stage. */
  readonly queueMs?: number;
  readonly prefillMs?: number;
  readonly decodeMs?: number;
  /** The most requests seen running on one rank, and the share of readings at which so many ran while others waited. */
  readonly peakRunning?: number;
  readonly queuedAtPeak?: number;
  /** The mean tokens that a step computed. */
  readonly stepTokens?: number;
  /** The cores that the busiest of the processes that handle requests used. */
  readonly hostCpu?: number;
  /** The shares of prompt tokens that the GPU's cache served, and that the tiers behind it did. */
  readonly cacheHitRate?: number;
  readonly offloadHitRate?: number;
  readonly connectorHits?: number;
  /** The share of drafted tokens that were accepted, and the tokens that a verifying step gave. */
  readonly acceptanceRate?: number;
  readonly acceptanceLength?: number;
}

/** A metric's name, with at most one filter on a label, as in PromQL. */
const SELECTOR = /^([^{]+)(?:\{(\w+)(=~|!~)"(.*)"\})?$/;

/** One entry for each rank or other set of labels. */
function seriesOf(page: string, name: string): { labels: string; value: number }[] {
  const lines = page.matchAll(new RegExp(`^${name}(\\{.*\\})? +(\\S+)`, "gm"));
  return [...lines]
    .map(([, labels = "", value]) => ({ labels, value: Number(value) }))
    .filter(({ value }) => Number.isFinite(value));
}

/** Empty where the server lacks the metric, and a lone 0 where only the filter matches nothing. */
function selected(page: string, selector: string, suffix: string): number[] {
  const [, name = "", label, operator, pattern] = SELECTOR.exec(selector) ?? [];
  const series = seriesOf(page, name + suffix);
  const filter = new RegExp(`\\b${label}="(?:${pattern})"`);
  const kept = series.filter(({ labels }) => !label || filter.test(labels) === (operator === "=~"));
  return series.length > 0 && kept.length === 0 ? [0] : kept.map(({ value }) => value);
}

/** `suffix` picks the `_sum` or the `_count` of a histogram. */
function valuesOf(page: string, figure: keyof MetricNames, suffix = ""): number[] {
  const selectors = ALL_ENGINES.flatMap(({ metrics }) => metrics[figure] ?? []);
  return selectors.map((selector) => selected(page, selector, suffix)).find(({ length }) => length > 0) ?? [];
}

/** Of one rank, as in the start-up log. */
export function kvCapacityIn(page: string): number | undefined {
  const stated = ALL_ENGINES.map(({ kvInfo }) => {
    const labels = kvInfo && seriesOf(page, kvInfo.series)[0]?.labels;
    return kvInfo?.tokens((name) => Number(new RegExp(`\\b${name}="(\\d+)"`).exec(labels ?? "")?.[1]));
  });
  return stated.find(Boolean);
}

/** The gauges of a page that was read under load. */
function gaugesIn(page: string) {
  const whileDrafting = (figure: keyof MetricNames) => valuesOf(page, figure).filter((value) => value > 0);
  return {
    kvUsage: valuesOf(page, "kvUsage"),
    running: valuesOf(page, "running"),
    waiting: valuesOf(page, "waiting"),
    acceptanceRate: whileDrafting("acceptanceRate"),
    acceptanceLength: whileDrafting("acceptanceLength"),
  };
}

type Gauges = ReturnType<typeof gaugesIn>;

/** How much a counter rose from one page to a later one. Undefined if it is absent, or was reset meanwhile. */
export function growthOf(
  first: string,
  last: string,
  figure: keyof MetricNames,
  suffix = "",
): number | undefined {
  const values = valuesOf(last, figure, suffix);
  const grown = sum(values) - sum(valuesOf(first, figure, suffix));
  return values.length > 0 && grown >= 0 ? grown : undefined;
}

function batchFill(during: readonly Gauges[]): Pick<ServerFigures, "peakRunning" | "queuedAtPeak"> {
  const busy = during.filter(({ running }) => sum(running) > 0);
  const peakRunning = max(busy.flatMap(({ running }) => running));
  const isQueued = ({ running, waiting }: Gauges) =>
    running.some((count, rank) => count === peakRunning && (waiting[rank] ?? 0) > 0);
  return { peakRunning, queuedAtPeak: mean(busy, (gauges) => Number(isQueued(gauges))) };
}

/** The CPU seconds of the process that used the most. Both pages list the processes in the same order. */
function busiestCpuSeconds(first: string, last: string): number | undefined {
  const [before, after] = [valuesOf(first, "cpuSeconds"), valuesOf(last, "cpuSeconds")];
  const grown = before.length === after.length ? after.map((seconds, i) => seconds - (before[i] ?? 0)) : [];
  return max(grown.filter((seconds) => seconds >= 0));
}

/** `seconds` is the time between the two pages. */
export function figuresBetween(
  first: string,
  last: string,
  during: readonly Gauges[] = [],
  seconds = 0,
): ServerFigures {
  const meanMs = (stage: Stage) => {
    const [total, count] = ["_sum", "_count"].map((suffix) => growthOf(first, last, stage, suffix));
    return count && total !== undefined ? (1000 * total) / count : undefined;
  };
  const cpuSeconds = busiestCpuSeconds(first, last);
  const growth = (figure: keyof MetricNames) => growthOf(first, last, figure);
  const ratio = (part: keyof MetricNames, whole: keyof MetricNames) => {
    const [above, below] = [growth(part), growth(whole)];
    return below && above !== undefined ? above / below : undefined;
  };
  const share = (part: keyof MetricNames, whole: keyof MetricNames) => {
    const value = ratio(part, whole);
    return value && Math.min(1, value);
  };
  const seen = (gauge: keyof Gauges) => during.flatMap((gauges) => gauges[gauge]);
  const acceptedPerStep = ratio("acceptedTokens", "drafts");
  return {
    preemptions: growth("preemptions"),
    kvUsage: max(seen("kvUsage")),
    queueMs: meanMs("queueTime"),
    prefillMs: meanMs("prefillTime"),
    decodeMs: meanMs("decodeTime"),
    ...batchFill(during),
    stepTokens: ratio("stepTokens", "steps"),
    hostCpu: cpuSeconds !== undefined && seconds >= LEAST_CPU_SPAN_S ? cpuSeconds / seconds : undefined,
    cacheHitRate: share("cacheHits", "cacheQueries"),
    offloadHitRate: share("connectorHits", "cacheQueries"),
    connectorHits: growth("connectorHits"),
    acceptanceRate: share("acceptedTokens", "draftTokens") ?? mean(seen("acceptanceRate")),
    // A verifying step gives one token of its own, whatever it accepts.
    acceptanceLength: acceptedPerStep === undefined ? mean(seen("acceptanceLength")) : 1 + acceptedPerStep,
  };
}

/** Reads the servers' pages before, during and after `work`, which calls `restart` once it has warmed up. */
export async function watchMetrics<Result>(
  clients: readonly Client[],
  signal: AbortSignal,
  work: (restart: () => void) => Promise<Result>,
): Promise<[Result, ServerFigures]> {
  const read = async (until: AbortSignal) =>
    compact(await Promise.all(clients.map((client) => client.getIfThere("metrics", until)))).join("\n");
  const timedRead = async () => ({ page: await read(signal), atMs: performance.now() });
  let first = timedRead();
  if (!(await first).page) return [await work(noop), {}];
  const done = new AbortController();
  const during: Gauges[] = [];
  const poll = async () => {
    // Sooner at first, so that a short run is seen under load too.
    for (let waitMs = POLL_MS / 16; ; waitMs = Math.min(POLL_MS, waitMs * 2)) {
      await sleep(waitMs, undefined, { signal: done.signal });
      during.push(gaugesIn(await read(done.signal)));
    }
  };
  poll().catch(noop);
  const restart = () => {
    const earlier = first;
    first = timedRead().then((later) => (later.page ? later : earlier));
  };
  const result = await work(restart).finally(() => done.abort());
  const [from, to] = [await first, await timedRead()];
  return [result, figuresBetween(from.page, to.page, during, (to.atMs - from.atMs) / 1000)];
}
