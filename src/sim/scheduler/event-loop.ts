/**
 * The event loop: clients, an API server that takes requests one at a time, and the schedulers behind it.
 * A request goes to the scheduler that has the fewest. With prefill workers, its KV then travels to a decode worker.
 */

import { range } from "es-toolkit";
import FlatQueue from "flatqueue";
import type { Schedule } from "../../domain/workload.js";
import type { StepCost } from "../cost/step-cost.js";
import { Ledger } from "./request-ledger.js";
import { type Limits, type Role, Scheduler } from "./scheduler.js";
import { type SharedPrefixes, sharedPrefixesOf } from "./shared-prefixes.js";

/** Schedulers that are all alike. */
export interface Pool {
  readonly limits: Limits;
  readonly cost: StepCost;
  readonly schedulers: number;
}

/** Its own pool produces the output tokens, and also prefills unless another does. */
export interface Cluster extends Pool {
  readonly prefill?: Pool & { readonly handoffMs: number; readonly transferMsPerToken: number };
  readonly frontEndMs: number;
  /** A request with more tokens than this, or than a scheduler's cache, is refused. */
  readonly maxLength: number;
}

export type Served = ReturnType<typeof serve>;

interface Traffic {
  /** The most requests that are out at once. A request's clock starts when it is sent. */
  readonly clients: number;
  readonly keepGaps?: boolean;
  /** For each request, the steps that yield its output. Without speculation, one for each token. */
  readonly outputSteps?: Int32Array;
  /** The schedule's shared prefixes, if they have been worked out already. */
  readonly shared?: SharedPrefixes;
}

export function serve(cluster: Cluster, schedule: Schedule, traffic: Traffic) {
  const { prefill, frontEndMs } = cluster;
  const { count, arrivalMs, inputLen, outputLen } = schedule;
  const { clients, keepGaps = false, outputSteps = outputLen, shared = sharedPrefixesOf(schedule) } = traffic;
  const ledger = new Ledger(outputSteps, keepGaps);
  const start = ({ schedulers, limits, cost }: Pool, role: Role) =>
    range(schedulers).map(
      () => new Scheduler(limits, cost, role, schedule, role === "decode" ? undefined : shared, ledger),
    );
  const producers = start(cluster, prefill ? "decode" : "both");
  const entry = prefill ? start(prefill, "prefill") : producers;
  const schedulers = prefill ? [...entry, ...producers] : producers;
  prime(entry, schedule);
  const tokensIn = ({ limits }: Pool) => limits.kvBlocks * limits.blockSize;
  const [decodeTokens, prefillTokens] = [tokensIn(cluster), tokensIn(prefill ?? cluster)];
  const fits = (request: number) => {
    const input = inputLen[request] as number;
    return (
      input + (outputLen[request] as number) <= cluster.maxLength &&
      input + (outputSteps[request] as number) <= decodeTokens &&
      input <= prefillTokens
    );
  };
  const transfers = new FlatQueue<number>();

  let nowMs = 0;
  let frontEndFreeMs = 0;
  let sent = 0;
  let delivered = 0;
  let finished = 0;
  while (finished < count) {
    for (; sent < count && sent - finished < clients; sent++) {
      ledger.sentMs[sent] = Math.max(nowMs, arrivalMs[sent] as number);
    }
    const deliveryMs =
      delivered < sent
        ? Math.max(frontEndFreeMs, ledger.sentMs[delivered] as number) + frontEndMs
        : Number.POSITIVE_INFINITY;
    const scheduler = firstToFinish(schedulers);
    nowMs = Math.min(scheduler.busyUntilMs, deliveryMs);
    if (transfers.length > 0) nowMs = Math.min(nowMs, transfers.peekValue() as number);

    if (nowMs === scheduler.busyUntilMs) {
      scheduler.finishRun();
      for (let request = ledger.leaving.pop(); request !== undefined; request = ledger.leaving.pop()) {
        if (!prefill || ledger.doneMs[request] === nowMs) finished++;
        else
          transfers.push(
            request,
            nowMs + prefill.handoffMs + (inputLen[request] as number) * prefill.transferMsPerToken,
          );
      }
    } else if (nowMs === deliveryMs) {
      const request = delivered++;
      frontEndFreeMs = nowMs;
      if (fits(request)) leastLoaded(entry).submit(request, nowMs);
      else finished++;
    } else {
      leastLoaded(producers).submit(transfers.pop() as number, nowMs);
    }
  }
  return { ledger, schedulers, durationMs: nowMs };
}

/** A long-running server has seen each shared prefix on every scheduler, and each session's last turn on one. */
function prime(schedulers: readonly Scheduler[], { count, primers = [] }: Schedule): void {
  primers.forEach(({ inputLen, session }, i) => {
    for (const [k, { cache }] of schedulers.entries()) {
      if (session < 0 || i % schedulers.length === k) cache.prime(count + i, inputLen);
    }
  });
}

// The next two functions use plain loops, because they run at every event.
function firstToFinish(schedulers: readonly Scheduler[]): Scheduler {
  let first = schedulers[0] as Scheduler;
  for (let i = 1; i < schedulers.length; i++) {
    if ((schedulers[i] as Scheduler).busyUntilMs < first.busyUntilMs) first = schedulers[i] as Scheduler;
  }
  return first;
}

function leastLoaded(schedulers: readonly Scheduler[]): Scheduler {
  let least = schedulers[0] as Scheduler;
  for (let i = 1; i < schedulers.length; i++) {
    if ((schedulers[i] as Scheduler).load < least.load) least = schedulers[i] as Scheduler;
  }
  return least;
}
