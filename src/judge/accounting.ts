/**
 * Accounts for the requests that the engines' histograms leave out. A histogram counts a request when it gets a token
 * or finishes, so it looks best when the server does worst. Every request of the window is one of these:
 *
 *   finished      in the histograms
 *   failed        an error, a rejection or a 5xx
 *   given up      aborted; or started, or answered with 2xx, and never finished
 *   unaccounted   still in a backlog at the end; held by a replica when it was lost; or due while the fleet was not serving
 *
 * Nothing counts the requests that were due in an outage, so they are estimated as demand × time − finished.
 */
import { max, min, sum } from "d3-array";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import type { Slo } from "../domain/slo.js";
import { type FleetHistory, isoOf, type Served } from "../domain/traffic.js";
import type { Bin } from "../math/histogram.js";
import { type Fleet, isCurrent, type Moment, timelineOf } from "./fleet-timeline.js";
import { blindSpots, lossesOf, namesOf, outagesOf } from "./replica-faults.js";
import {
  heldAt,
  isBacklog,
  type Replica,
  replicaOf,
  type Slowdown,
  type Span,
  slowdownsOf,
  throughout,
  total,
} from "./replica-spans.js";

export interface Unaccounted {
  readonly requests: number;
  /** A clause that tells the user what happened. */
  readonly cause: string;
}

export interface Account {
  /** The engines' counts, with the failures, aborts and missing samples that only the history shows. */
  readonly served: Served;
  readonly unaccounted: readonly Unaccounted[];
  /** Those of the unaccounted that are known to have waited for a first token, with the least time in ms. */
  readonly stillWaiting: readonly Bin[];
  /** Faults that last at the window's end. They rule out `met`, however few requests they have cost so far. */
  readonly outages: readonly string[];
  readonly lostReplicas: readonly string[];
  readonly warnings: readonly string[];
}

/** A shorter queue is an ordinary burst: its requests are served soon after, and counted then. */
const LEAST_PATIENCE_SECONDS = 10;
/** A replica that leaves is taken to finish this much work first. It is twice Kubernetes' default grace period. */
const DRAIN_SECONDS = 60;
const ONSET_SECONDS = 300;

/** The wait beyond which a queue is a backlog: the SLO's strictest limit that includes the queue. */
export function patienceOf(slo: Slo): number {
  const limitsMs = [...slo.terms, ...slo.requestLimits].flatMap((bound) =>
    "latency" in bound && (bound.latency === "ttft" || bound.latency === "e2e") ? bound.limit : [],
  );
  return Math.max(LEAST_PATIENCE_SECONDS, (min(limitsMs) ?? 0) / 1000);
}

export function accountFor(history: FleetHistory, served: Served, slo: Slo): Account {
  const patienceSeconds = patienceOf(slo);
  const replicas = history.replicas
    .map(replicaOf)
    .map((replica) => ({ ...replica, slowdowns: slowdownsOf(replica, patienceSeconds) }));
  const timeline = timelineOf(
    history,
    replicas,
    replicas.flatMap(({ slowdowns }) => slowdowns),
  );
  const fleet = { ...history, replicas, timeline, patienceSeconds };
  const unaccounted = [
    silence(fleet),
    slowed(fleet, "stall"),
    slowed(fleet, "backlog"),
    notTakenOver(fleet),
    queuedAtEnd(fleet),
    lostWithReplicas(fleet),
  ];
  const losses = lossesOf(fleet);
  return {
    served: corrected(served, replicas),
    unaccounted: unaccounted.filter(({ requests }) => requests >= 1),
    stillWaiting: replicas.flatMap((replica) => stillWaitingAt(replica, fleet)),
    outages: outagesOf(fleet),
    lostReplicas: [...new Set(losses.flatMap(({ lost }) => lost.map(({ name }) => name)))],
    warnings: [
      ...losses.map(({ lost, what }) => `${counted(lost.length, "replica")} ${what} (${namesOf(lost)}).`),
      ...blindSpots(fleet, served),
    ],
  };
}

function corrected(served: Served, replicas: readonly Replica[]): Served {
  const overAll = (count: (replica: Replica) => number) =>
    sum(replicas, (replica) => Math.max(0, count(replica)));
  // The HTTP layer and the engine may count the same failure. The larger count is certain, and the smaller may add to it.
  const onlyInHttp = overAll((replica) => total(replica, "httpFailures") - total(replica, "failures"));
  const perhapsInBoth = overAll((replica) =>
    Math.min(total(replica, "httpFailures"), total(replica, "failures")),
  );
  // vLLM does not count a request whose client hung up, but its first token and its HTTP reply remain.
  const hungUp = overAll((replica) => {
    const lastScrapes = [
      ...replica.spans.filter(({ isRestart }) => isRestart).map(({ from }) => from),
      replica.last,
    ];
    const started = Math.max(
      total(replica, "firstTokens") - sum(lastScrapes, heldAt),
      total(replica, "httpAnswers"),
    );
    return started - total(replica, "finished") - total(replica, "aborts");
  });
  const startedEarlier = overAll(({ first }) => first.running ?? 0);
  const withoutItl = overAll(({ spans }) =>
    total({ spans: spans.filter(({ added }) => added.laterTokens === 0) }, "finished"),
  );
  return {
    ...served,
    failures: served.failures + onlyInHttp,
    aborts: served.aborts + perhapsInBoth + hungUp,
    ttft: { ...served.ttft, unseen: Math.max(0, served.ttft.unseen - startedEarlier) },
    itl: { ...served.itl, unseen: Math.max(served.itl.unseen, withoutItl) },
  };
}

function silence({ timeline, stepSeconds }: Fleet): Unaccounted {
  const silent = timeline.filter(({ reporting, frozen }) => reporting + frozen === 0);
  const requests = stepSeconds * sum(silent, ({ demand }) => demand);
  const [from, until] = [(silent[0]?.time ?? 0) - stepSeconds, silent.at(-1)?.time ?? 0];
  return {
    requests,
    cause:
      `no replica reported for ${formatPercent(silent.length / timeline.length)} of the window (between ${isoOf(from)} and ${isoOf(until)}), ` +
      `when ${about(requests)} would have arrived; if the fleet was not meant to serve then, give a --window without that time`,
  };
}

/** A replica is taken to get an even share of the demand, also while it does not keep up. */
function slowed(fleet: Fleet, kind: Slowdown["kind"]): Unaccounted {
  const { timeline, stepSeconds, replicas } = fleet;
  const found = replicas
    .flatMap((replica) =>
      replica.slowdowns
        .filter((slowdown) => slowdown.kind === kind)
        .map((slowdown) => {
          const moments = timeline.filter(({ time }) => time > slowdown.from && time <= slowdown.until);
          const due =
            stepSeconds *
            sum(
              moments,
              ({ demand, rate, reporting }) =>
                Math.max(demand, reporting > 1 ? rate : 0) / Math.max(1, reporting),
            );
          const isOngoing = slowdown.until === replica.last.time;
          // Those that are queued at the last scrape are counted with the end of the window, or with the lost replica.
          const shortfall = due - total(slowdown, "finished") - (isOngoing ? (replica.last.waiting ?? 0) : 0);
          return {
            replica,
            slowdown,
            requests: Math.max(0, shortfall, isOngoing ? 0 : leftTheQueue(replica, slowdown)),
          };
        }),
    )
    .filter(({ requests }) => requests > 0);
  const requests = sum(found, (each) => each.requests);
  const affected = [...new Set(found.map(({ replica }) => replica))];
  const spans = found.flatMap(({ slowdown }) => slowdown.spans);
  const what =
    kind === "stall"
      ? "held requests and produced next to no tokens"
      : `fell behind, with up to ${counted(Math.round(max(spans, ({ to }) => to.waiting) ?? 0), "request")} waiting,`;
  return {
    requests,
    cause:
      `${counted(affected.length, "replica")} ${what} for ${minutes(sum(spans, ({ seconds }) => seconds))} ` +
      `(${namesOf(affected)}, from ${isoOf(Math.min(fleet.end, ...found.map(({ slowdown }) => slowdown.from)))}), so ${about(requests)} went unserved and uncounted`,
  };
}

/**
 * By Little's law, the area under a queue's length is the sum of its requests' waits, and a wait is part of a TTFT.
 * Area that the recorded TTFTs do not explain belongs to requests that left the queue without a token.
 */
function leftTheQueue({ spans }: Replica, slowdown: Slowdown): number {
  const queued = (span: Span) => throughout(span, ({ waiting }) => waiting);
  const areaSeconds = sum(slowdown.spans, (span) => queued(span) * span.seconds);
  const next = spans.find(({ from }) => from.time === slowdown.until);
  if (areaSeconds === 0 || !next || next.isRestart || next.to.ttftSeconds === undefined) return 0;
  const explained = (total(slowdown, "ttftSeconds") + next.added.ttftSeconds) / areaSeconds;
  return (max(slowdown.spans, queued) ?? 0) * (1 - explained);
}

/**
 * Demand varies by itself, so a fall in traffic is put down to the replicas that are down only if it is half their share
 * or more. Rising demand can hide the fall over a long outage, so its first minutes are also tested by themselves.
 */
function notTakenOver({ timeline, stepSeconds }: Fleet): Unaccounted {
  const isShort = ({ down, frozen, reporting }: Moment) => frozen > 0 || (down > 0 && reporting > 0);
  const moments = timeline.filter(isShort);
  const onsetSteps = Math.ceil(ONSET_SECONDS / stepSeconds);
  const onsets = timeline.filter(
    (moment, i) => isShort(moment) && !isShort(timeline[i - onsetSteps] ?? moment),
  );
  const shareIn = (part: Moment[]) =>
    sum(
      part,
      ({ recentRate, down, frozen, reporting }) => recentRate * (1 - reporting / (reporting + down + frozen)),
    );
  // A quiet fleet's counts are noisy, and the doubt goes against it: two standard deviations of a Poisson count are added.
  const fallIn = (part: Moment[]) =>
    sum(part, ({ recentRate, rate }) => recentRate - rate) +
    2 * Math.sqrt(sum(part, ({ recentRate }) => recentRate) / stepSeconds);
  const lostPart = max([moments, onsets], (part) => fallIn(part) / shareIn(part)) ?? 0;
  const requests = lostPart >= 1 / 2 ? Math.min(1, lostPart) * stepSeconds * shareIn(moments) : 0;
  return {
    requests,
    cause: `replicas were down, or served nothing until they were restarted, for ${minutes(stepSeconds * moments.length)}; the others are not seen to take over their traffic, so ${about(requests)} may have failed`,
  };
}

function backlogAtEnd(replica: Replica, { end, patienceSeconds }: Fleet): number {
  const [span, waiting = 0] = [replica.spans.at(-1), replica.last.waiting];
  return isCurrent(replica, end) && (!span || isBacklog(waiting, span, patienceSeconds)) ? waiting : 0;
}

function queuedAtEnd(fleet: Fleet): Unaccounted {
  const requests = sum(fleet.replicas, (replica) => backlogAtEnd(replica, fleet));
  return {
    requests,
    cause: `${counted(Math.round(requests), "request")} still waited at the end of the window, and no latency includes them yet`,
  };
}

/** Of the requests that waited at an earlier scrape, all but the number that have started since have waited until now, or given up. */
function stillWaitingAt(replica: Replica, fleet: Fleet): Bin[] {
  const { spans, last } = replica;
  const since = spans.slice(
    spans.findLastIndex(({ from }) => last.time - from.time >= fleet.patienceSeconds),
  );
  const earlier = since[0]?.from ?? last;
  const started = Math.max(total({ spans: since }, "firstTokens"), total({ spans: since }, "finished"));
  const count = Math.min(backlogAtEnd(replica, fleet), (earlier.waiting ?? 0) - started);
  return count > 0 ? [{ low: 1000 * (last.time - earlier.time), high: Number.POSITIVE_INFINITY, count }] : [];
}

function lostWithReplicas({ replicas, start, end }: Fleet): Unaccounted {
  const requests = sum(replicas, (replica) => {
    const { spans, last } = replica;
    const restarts = sum(spans, ({ from, isRestart }) => (isRestart ? heldAt(from) : 0));
    if (isCurrent(replica, end) || last.time <= start) return restarts;
    const final = spans.at(-1);
    const drained = final ? (final.added.finished / final.seconds) * DRAIN_SECONDS : 0;
    // Long requests need not finish in a span, but a replica that is not slowed still works on them.
    const isSlowed = replica.slowdowns.at(-1)?.until === last.time;
    return restarts + Math.max(0, (isSlowed ? heldAt(last) : (last.waiting ?? 0)) - drained);
  });
  return { requests, cause: `replicas restarted or left while they held ${about(requests)}` };
}

function about(requests: number): string {
  return `about ${counted(Math.round(Number(requests.toPrecision(2))), "request")}`;
}

function minutes(seconds: number): string {
  return `${formatNumber(Number((seconds / 60).toPrecision(2)))} min`;
}
