/**
 * How long a trial runs. It warms up, measures until there is a reason to stop, and then waits for every request
 * sent so far, since the slow ones finish last. The load goes on meanwhile, or they would meet an idle server.
 */

import { durationMs } from "../domain/duration.js";
import type { Load } from "../domain/point.js";
import { LEAST_LIFETIMES, proofSeconds } from "../domain/proof-length.js";
import type { Slo } from "../domain/slo.js";
import type { TrialConfig } from "../domain/study-schema.js";
import { timedTrace, type Workload } from "../domain/workload.js";
import { decide, requestsToProve, waitKeepsGrowing } from "../judge/confidence.js";
import { clamp } from "../math/stats.js";
import type { RequestRecord, RequestSender } from "./request-sender.js";
import { timingsOf } from "./timings.js";

export const DEFAULT_WARMUP_REQUESTS = 4;
export const DEFAULT_TIME_MS = 5 * 60_000;
/** At a low rate the default time is stretched up to this, to reach the requests that a proof needs. */
const LONGEST_DEFAULT_TIME_MS = 15 * 60_000;
/** The default `max_requests`, in multiples of what a proof needs. A point still undecided by then is borderline. */
const MOST_PROOF_LENGTHS = 5;
/** A repeat needs this many times the requests of a proof to pass, so that it can catch rare bursts. */
const REPEAT_LENGTH = 3;
/** An open loop that is still filling after this many lifetimes of its first requests is overloaded, not cold. */
const MOST_WARMUP_LIFETIMES = 5;
/** Arrival noise is √n requests. A queue of this many times that is no longer noise. */
const QUEUE_SIGMAS = 4;
/** A server silent for this long has hung. It is twice the longest prefill in prefill-interference.json. */
const DEFAULT_SILENCE_MS = 120_000;
/** A look is one check of whether to stop. */
const SHORTEST_LOOK_MS = 20;
/** The share of this process's time that looking may take. */
const LOOK_SHARE = 0.02;

export type StopRule = ReturnType<typeof stopRuleFor>;

export interface TrialLength {
  readonly workload: Workload;
  readonly trial?: TrialConfig;
  /** How many earlier trials had this setup. A repeat needs more requests to pass. */
  readonly repeat?: number;
  /** The requests to measure, chosen beforehand. The trial then ends sooner only if it clearly fails. */
  readonly wanted?: number;
  /** It is part of a proof, so it lasts for `proofSeconds`, and covers a trace whatever is `wanted`. */
  readonly proof?: boolean;
}

export function stopRuleFor(
  slo: Slo,
  load: Load,
  { workload, trial = {}, repeat = 0, wanted, proof }: TrialLength,
) {
  const needed = requestsToProve(slo);
  const minRequests = trial.min_requests ?? 0;
  const clients = load.kind === "concurrency" ? load.value : 0;
  const rate = load.kind === "rate" ? load.value : Number.POSITIVE_INFINITY;
  const recorded = timedTrace(workload)?.requests.length;
  const soakMs = proof ? 1000 * proofSeconds(trial) : 0;

  const longest =
    trial.max_requests ?? Math.max(MOST_PROOF_LENGTHS * needed, minRequests, (LEAST_LIFETIMES + 1) * clients);
  const floor = Math.max(
    minRequests,
    LEAST_LIFETIMES * clients,
    proof ? Math.min(recorded ?? 0, longest) : 0,
  );
  const maxRequests = wanted
    ? Math.min(trial.max_requests ?? Number.POSITIVE_INFINITY, Math.max(Math.ceil(wanted), floor))
    : longest;

  const timeFor = (requests: number) => (1100 * requests) / rate;
  const defaultTimeMs = wanted
    ? Math.max(LONGEST_DEFAULT_TIME_MS, timeFor(wanted))
    : clamp(timeFor(needed), DEFAULT_TIME_MS, LONGEST_DEFAULT_TIME_MS);
  const timeMs = trial.time ? durationMs(trial.time) : defaultTimeMs;
  const fitting = (ms: number) => Math.max(2, Math.floor((rate * ms) / 1000));
  const most = Math.max(Math.min(maxRequests, fitting(timeMs)), soakMs > 0 ? fitting(soakMs) : 0);
  const round = Math.min(recorded ?? needed, most);
  // The worst burst of a trace may come last.
  const fewestToPass = Math.max(recorded ? round : 0, repeat > 0 ? REPEAT_LENGTH * needed : 0);
  return {
    slo,
    load,
    workload,
    warmup: trial.warmup_requests ?? DEFAULT_WARMUP_REQUESTS,
    minRequests,
    maxRequests,
    timeMs,
    /** The limits that the study states. The defaults above grow where requests live long, but these do not. */
    stated: {
      requests: trial.max_requests ?? Number.POSITIVE_INFINITY,
      timeMs: trial.time ? timeMs : Number.POSITIVE_INFINITY,
    },
    soakMs,
    /** Requests in one round of the plan. */
    round,
    fewestToPass: wanted ? Number.POSITIVE_INFINITY : fewestToPass,
    /** How many it will likely measure, for a display of progress. */
    expected: Math.max(
      Math.min(
        wanted ? maxRequests : Math.max(needed, minRequests, fewestToPass),
        maxRequests,
        fitting(timeMs),
      ),
      soakMs > 0 && load.kind === "rate" ? fitting(soakMs) : 0,
    ),
    /** The most requests that one look weighs during a soak, so that looking never holds up the replies. */
    window: MOST_PROOF_LENGTHS * needed,
    silenceMs: trial.request_timeout ? undefined : DEFAULT_SILENCE_MS,
  };
}

/**
 * Watches a sender that has just started, until the rule stops it. Returns the measured requests, all finished.
 * `onLook` is first called when the warm-up is over.
 */
export async function measureUntilStop(
  sender: RequestSender,
  rule: StopRule,
  onLook: (records: readonly RequestRecord[]) => void,
) {
  const coldMs = performance.now();
  const first = await warmUp(sender, rule);
  const startMs = performance.now();
  const fewest = LEAST_LIFETIMES * sender.inFlight;
  const maxRequests = Math.min(rule.stated.requests, Math.max(rule.maxRequests, fewest));
  // The warm-up took at least one lifetime.
  const timeMs = Math.min(
    rule.stated.timeMs,
    Math.max(rule.timeMs, (LEAST_LIFETIMES + 1) * (startMs - coldMs)),
  );
  onLook([]);
  let stop: { count: number; reason: "decided" | "limit" | "overloaded"; isEarly: boolean } | undefined;
  for (let lookMs = 0; ; ) {
    await sender.wait(Math.max(SHORTEST_LOOK_MS, lookMs / LOOK_SHARE));
    const nowMs = performance.now();
    const sent = sender.sent.slice(first);
    // A soak may outlast the limit on requests, and then all of them count.
    const records = sent.slice(0, stop?.count ?? (rule.soakMs > 0 ? undefined : maxRequests));
    const isSoaking = nowMs - startMs < rule.soakMs;
    const isDecided = () => decides(records, sender, rule, isSoaking);
    onLook(records);

    if (stop?.reason !== "overloaded" && queueOnlyGrows(sent, rule)) {
      sender.stopSending();
      stop = { count: sent.length, reason: "overloaded", isEarly: stop?.isEarly ?? isSoaking };
    } else if (!stop) {
      const isLate = nowMs - startMs >= timeMs && records.length > 0;
      const isUp = !isSoaking && (records.length >= maxRequests || isLate);
      if (isUp || isDecided())
        stop = { count: records.length, reason: isUp ? "limit" : "decided", isEarly: isSoaking };
    } else if (records.every(({ reply }) => reply)) {
      if (stop.reason !== "decided" || isDecided()) {
        const isSteady = stop.reason !== "overloaded";
        return { measured: records, isSteady, endedEarly: stop.isEarly, fewest };
      }
      stop = undefined;
    }
    lookMs = performance.now() - nowMs;
  }
}

/**
 * Requests that are sent before the first few have finished meet an emptier server than later ones do. In closed loop,
 * all clients send their first request at once. In open loop, a fuller server is slower and so fills further, and the
 * warm-up goes on until that has stopped. Returns the index of the first request that counts.
 */
async function warmUp(sender: RequestSender, rule: StopRule): Promise<number> {
  const { warmup, load, stated } = rule;
  const clients = load.kind === "concurrency" ? load.value : 0;
  sender.firstMeasured = warmup > 0 ? Number.POSITIVE_INFINITY : clients;
  if (warmup === 0) return clients;
  const startMs = performance.now();
  const elapsedMs = () => performance.now() - startMs;
  const first = () => sender.sent.slice(0, warmup).filter(({ reply }) => reply);
  while (first().length < warmup && elapsedMs() < stated.timeMs) await sender.wait(SHORTEST_LOOK_MS);

  if (load.kind === "rate") {
    const lifeMs = Math.max(0, ...first().map(({ startMs, endMs = startMs }) => endMs - startMs));
    const endMs = Math.min(stated.timeMs, MOST_WARMUP_LIFETIMES * lifeMs);
    while (elapsedMs() < endMs && isFilling(sender, elapsedMs() / 3) && !queueOnlyGrows(sender.sent, rule))
      await sender.wait(Math.max(SHORTEST_LOOK_MS, LOOK_SHARE * lifeMs));
  }
  sender.firstMeasured = Math.max(sender.sent.length, clients);
  return sender.firstMeasured;
}

/** Whether the number of requests in flight, n, grew in the last `spanMs` by more than the √n that chance explains. */
function isFilling({ sent }: RequestSender, spanMs: number): boolean {
  const inFlightAt = (ms: number) =>
    sent.filter(({ startMs, endMs = Number.POSITIVE_INFINITY }) => startMs <= ms && ms < endMs).length;
  const nowMs = performance.now();
  const now = inFlightAt(nowMs);
  return now - inFlightAt(nowMs - spanMs) > Math.sqrt(now);
}

function decides(
  records: readonly RequestRecord[],
  sender: RequestSender,
  rule: StopRule,
  isSoaking: boolean,
): boolean {
  const { slo, minRequests, fewestToPass } = rule;
  if (records.length < minRequests) return false;
  const needsGaps = slo.terms.some((term) => term.kind === "latency" && term.latency === "itl");
  const decisionOn = (some: readonly RequestRecord[]) =>
    decide(timingsOf(some, needsGaps ? sender.gaps.values() : undefined), slo);
  if (isSoaking) return decisionOn(records.slice(-rule.window)) === "fail" && decisionOn(records) === "fail";
  const decision = decisionOn(records);
  if (decision !== "pass") return decision === "fail";
  return records.length >= Math.max(LEAST_LIFETIMES * sender.inFlight, fewestToPass);
}

/** A trace is left to the SLO, since its bursts may build a long queue that later drains. */
function queueOnlyGrows(sent: readonly RequestRecord[], { load, workload, minRequests }: StopRule): boolean {
  if (load.kind !== "rate" || timedTrace(workload) || sent.length < minRequests) return false;
  const isWaiting = ({ reply, firstChunkMs }: RequestRecord) => !reply && firstChunkMs === undefined;
  const noise = Math.sqrt(sent.length / Math.min(1, workload.burstiness ?? 1));
  if (sent.filter(isWaiting).length <= QUEUE_SIGMAS * noise) return false;
  // A long prefill also keeps many requests waiting, but each no longer than the one before.
  return waitKeepsGrowing(timingsOf(sent.filter((record) => !isWaiting(record))));
}
