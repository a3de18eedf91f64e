/** The state of a fleet at each step of a window: who reported, how much was served, and how much would have been. */
import { bisectRight, mean, range, sum } from "d3-array";
import { partition, takeRightWhile } from "es-toolkit";
import type { FleetHistory } from "../domain/traffic.js";
import { heldAt, type Replica, type Slowdown, type Span } from "./replica-spans.js";

/** One step of the window, which ends at `time`. Rates are requests/s. */
export interface Moment {
  readonly time: number;
  readonly reporting: number;
  /** Replicas that had reported, and now fail their scrapes. */
  readonly down: number;
  /** Replicas that answer their scrapes, but serve nothing until they are restarted. */
  readonly frozen: number;
  readonly rate: number;
  /** The fleet's rate over its last healthy minutes. */
  readonly recentRate: number;
  /** The demand that is assumed in an outage: the recent rate, or the mean of all healthy steps if that is higher. */
  readonly demand: number;
}

export interface Fleet extends Omit<FleetHistory, "replicas"> {
  readonly replicas: readonly (Replica & { readonly slowdowns: readonly Slowdown[] })[];
  readonly timeline: readonly Moment[];
  readonly patienceSeconds: number;
}

/** A scrape may come this many intervals after the one before without any being missed. */
const JITTER = 1.5;
/** Scrapes that were missed for no longer than this are no outage, if the counters went on at their usual rate. */
const BRIDGED_SECONDS = 180;
/** Remote storage may show a scrape this much later. */
const INGESTION_SECONDS = 60;
const RECENT_SECONDS = 300;
const LONGEST_START_SECONDS = 900;
/** A pause in which this many requests were due is no chance. */
const FEWEST_DUE_IN_FREEZE = 20;

/** Whether the replica still reported at the window's end. */
export function isCurrent({ last, interval, downAt }: Replica, end: number): boolean {
  return end - last.time <= Math.max(JITTER * interval, INGESTION_SECONDS) && !downAt.has(end);
}

/** A new replica fails its scrapes while it loads the model. One that failed them for longer was down. */
export function wasDownAtFirst({ first, downAt }: Replica): boolean {
  const [since = first.time] = downAt;
  return first.time - since > LONGEST_START_SECONDS;
}

export function meanRate({ spans, first, last }: Replica): number {
  return sum(spans, ({ added }) => added.finished) / (last.time - first.time || 1);
}

/** The spans in which scrapes were missed, and the counters do not show that the replica kept serving. */
export function gapsOf({ spans, interval }: Replica): Span[] {
  const [missed, whole] = partition(
    spans,
    (span) => span.hasFailedScrape || span.seconds > JITTER * interval,
  );
  const usualRate = sum(whole, ({ added }) => added.finished) / sum(whole, ({ seconds }) => seconds);
  const isBridged = ({ seconds, added, isRestart }: Span) => {
    const expected = usualRate * seconds;
    // Arrivals are random, so the count may fall short by two standard deviations of a Poisson count.
    return !isRestart && seconds <= BRIDGED_SECONDS && added.finished >= expected - 2 * Math.sqrt(expected);
  };
  return missed.filter((span) => !isBridged(span));
}

/**
 * An engine that hangs while it is empty leaves its gauges at zero, and looks idle. It gives itself away when its
 * traffic returns with its restart.
 */
function frozenSpansOf(replica: Replica): Span[] {
  const { spans } = replica;
  const isIdle = ({ added, to }: Span) => added.finished + added.laterTokens + heldAt(to) === 0;
  return spans.flatMap(({ isRestart }, i) => {
    if (!isRestart || spans.slice(i, i + 2).every(isIdle)) return [];
    const pause = takeRightWhile(spans.slice(0, i), isIdle);
    return sum(pause, ({ seconds }) => seconds) * meanRate(replica) >= FEWEST_DUE_IN_FREEZE ? pause : [];
  });
}

export function timelineOf(
  { start, end, stepSeconds }: FleetHistory,
  replicas: readonly Replica[],
  slowdowns: readonly Slowdown[],
): Moment[] {
  const times = range(end, start, -stepSeconds).reverse();
  const steps = times.map((time) => ({ time, reporting: 0, down: 0, frozen: 0, rate: 0, isHealthy: true }));
  const during = (from: number, until: number) =>
    steps.slice(bisectRight(times, from), bisectRight(times, until));

  for (const replica of replicas) {
    const { first, last, interval, spans, downAt } = replica;
    const gaps = new Set(gapsOf(replica));
    const alive = new Set<(typeof steps)[number]>();
    // Next to a gap, a scrape vouches for up to one interval. The rate in that time is not known.
    const vouch = (from: number, until: number) => {
      for (const step of during(from, until))
        if (!downAt.has(step.time)) alive.add(Object.assign(step, { isHealthy: false }));
    };
    const vouchBefore = (time: number, finished = 0) =>
      vouch(time - Math.min(interval, finished / meanRate(replica) || 0), time);
    vouchBefore(first.time, first.finished);
    vouch(last.time, isCurrent(replica, end) ? end : last.time + interval);
    for (const span of spans) {
      const { from, to, added, seconds } = span;
      for (const step of during(from.time, to.time)) {
        step.rate += added.finished / seconds;
        if (!gaps.has(span)) alive.add(step);
      }
      if (!gaps.has(span)) continue;
      vouch(from.time, from.time + interval);
      vouchBefore(to.time, added.finished);
    }
    const frozen = new Set(frozenSpansOf(replica).flatMap(({ from, to }) => during(from.time, to.time)));
    const downSince = wasDownAtFirst(replica) ? start : first.time;
    for (const step of steps) {
      if (frozen.has(step)) step.frozen++;
      else if (alive.has(step)) step.reporting++;
      else if (step.time > downSince && downAt.has(step.time)) step.down++;
    }
  }
  for (const { from, until } of slowdowns) for (const step of during(from, until)) step.isHealthy = false;

  const served = steps.filter(({ reporting }) => reporting > 0);
  const healthy = served.filter(({ isHealthy, down, frozen }) => isHealthy && down + frozen === 0);
  const usual = mean(healthy.length > 0 ? healthy : served, ({ rate }) => rate) ?? 0;
  const healthyTimes = healthy.map(({ time }) => time);
  return steps.map((step) => {
    const passed = bisectRight(healthyTimes, step.time);
    const recent = healthy.slice(Math.max(0, passed - Math.ceil(RECENT_SECONDS / stepSeconds)), passed);
    const recentRate = mean(recent, ({ rate }) => rate) ?? usual;
    return { ...step, recentRate, demand: Math.max(usual, recentRate) };
  });
}
