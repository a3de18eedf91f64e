/** One replica's history as spans between its scrapes: what it did in each, and whether it kept up. */
import { bisectRight, min, pairs, quantile, sum } from "d3-array";
import type { Counts, ReplicaHistory, Scrape } from "../domain/traffic.js";

export interface Span {
  readonly from: Scrape;
  readonly to: Scrape;
  readonly seconds: number;
  /** How much each counter grew. */
  readonly added: Required<Counts>;
  /** Its counters began again at some time in the span. */
  readonly isRestart: boolean;
  /** Prometheus tried to scrape it in the span, and failed. */
  readonly hasFailedScrape: boolean;
}

export interface Replica extends ReplicaHistory {
  readonly spans: readonly Span[];
  /** The usual time between its scrapes, in seconds. */
  readonly interval: number;
  readonly first: Scrape;
  readonly last: Scrape;
}

/** Successive spans in which a replica did not keep up. */
export interface Slowdown {
  /** A stalled replica produced next to no tokens. A backlogged one had a queue that it could not start in time. */
  readonly kind: "stall" | "backlog";
  readonly spans: readonly Span[];
  readonly from: number;
  readonly until: number;
}

const COUNTERS = [
  "finished",
  "firstTokens",
  "laterTokens",
  "ttftSeconds",
  "failures",
  "aborts",
  "httpAnswers",
  "httpFailures",
  "httpRefusals",
] as const;
/** Prometheus takes a series for gone after 5 minutes, so a working set-up scrapes at least this often. */
export const LONGEST_INTERVAL_SECONDS = 120;
/** Prometheus's default. */
const DEFAULT_INTERVAL_SECONDS = 60;
/** Tokens/s for each running request. A working server is many times faster, whatever its model. */
export const SLOWEST_PACE = 1;
/** The prefill of a very long prompt produces no token either, but it takes less than this. */
const SHORTEST_STALL_SECONDS = 120;

export function replicaOf(history: ReplicaHistory): Replica {
  const { scrapes } = history;
  const [first, last] = [scrapes[0], scrapes.at(-1)] as [Scrape, Scrape];
  const downTimes = [...history.downAt];
  let latest: Counts = first;
  const spans = pairs(scrapes).map(([from, to]) => {
    const isRestart = (to.finished ?? 0) < (from.finished ?? 0);
    const before = latest;
    // A labelled counter appears with its first event, and one that is missing from a scrape keeps its value.
    const now = COUNTERS.map((key) => [key, to[key] ?? (isRestart ? 0 : (before[key] ?? 0))] as const);
    const added = now.map(([key, value]) => [
      key,
      value < (before[key] ?? 0) ? value : value - (before[key] ?? 0),
    ]);
    latest = Object.fromEntries(now);
    const hasFailedScrape = (downTimes[bisectRight(downTimes, from.time)] ?? to.time) < to.time;
    return {
      from,
      to,
      seconds: to.time - from.time,
      added: Object.fromEntries(added),
      isRestart,
      hasFailedScrape,
    };
  });
  // Outages lengthen some spans, and many for a replica that keeps crashing, so the median would be too long.
  const interval =
    quantile(spans, 0.25, (span) => (span.hasFailedScrape ? undefined : span.seconds)) ??
    DEFAULT_INTERVAL_SECONDS;
  return { ...history, spans, first, last, interval: Math.min(interval, LONGEST_INTERVAL_SECONDS) };
}

export function total({ spans }: Pick<Replica, "spans">, counter: keyof Counts): number {
  return sum(spans, ({ added }) => added[counter]);
}

export function heldAt({ running = 0, waiting = 0 }: Scrape): number {
  return running + waiting;
}

/** Gauges are read at an instant, so only what both ends of a span show is taken to have lasted. */
export function throughout({ from, to }: Span, gauge: (scrape: Scrape) => number | undefined): number {
  return min([from, to], (scrape) => gauge(scrape) ?? 0) ?? 0;
}

/** Whether `waiting` requests take longer than `patienceSeconds` to start, at the pace of this span. */
export function isBacklog(waiting: number, { added, seconds }: Span, patienceSeconds: number): boolean {
  return waiting > (Math.max(added.firstTokens, added.finished) / seconds) * patienceSeconds;
}

function isStall(span: Span): boolean {
  const { added, seconds, to } = span;
  const running = throughout(span, (scrape) => scrape.running);
  const isStill = added.finished === 0 && added.laterTokens === 0 && throughout(span, heldAt) > 0;
  const crawls =
    to.laterTokens !== undefined &&
    added.finished < running &&
    added.laterTokens < SLOWEST_PACE * running * seconds;
  return isStill || crawls;
}

export function slowdownsOf({ spans }: Replica, patienceSeconds: number): Slowdown[] {
  const isQueued = (span: Span) =>
    isBacklog(
      throughout(span, ({ waiting }) => waiting),
      span,
      patienceSeconds,
    );
  const runs: Span[][] = [];
  for (const span of spans.filter((each) => !each.isRestart && (isStall(each) || isQueued(each)))) {
    const run = runs.at(-1);
    if (run?.at(-1)?.to === span.from) run.push(span);
    else runs.push([span]);
  }
  return runs.flatMap((run) => {
    const [from, until] = [(run[0] as Span).from.time, (run.at(-1) as Span).to.time];
    if (until - from < SHORTEST_STALL_SECONDS && !run.some(isQueued)) return [];
    return { kind: run.every(isStall) ? "stall" : "backlog", spans: run, from, until };
  });
}
