/** The load generator: one run against one server, for a trial or for `tune bench`. */

import { max } from "d3-array";
import { once, throttle } from "es-toolkit";
import { durationMs } from "../domain/duration.js";
import { InputError } from "../domain/errors.js";
import type { OnPhase, Outcome } from "../domain/measurer.js";
import { loadOf, type Setup, setupOf } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import { buildSchedule, type Workload } from "../domain/workload.js";
import { ENGINES, engineKindOf } from "../engines/registry.js";
import { requestsToProve } from "../judge/confidence.js";
import { primeCaches, resetCaches } from "./caches.js";
import { doubtsOf, warningsOf } from "./caveats.js";
import { Client } from "./client.js";
import { bottleneckIn } from "./generator-lag.js";
import { coldStartOf, type Plan, plannedRequests, primersOf } from "./request-plan.js";
import { type RequestRecord, RequestSender } from "./request-sender.js";
import { pointOf, type Run } from "./results.js";
import { watchMetrics } from "./server-metrics.js";
import {
  DEFAULT_TIME_MS,
  DEFAULT_WARMUP_REQUESTS,
  measureUntilStop,
  type StopRule,
  stopRuleFor,
  type TrialLength,
} from "./stop-rule.js";
import { Target, type TargetOptions, TrialFailure } from "./target.js";
import { finalTimingsOf } from "./timings.js";

const DEFAULT_REQUESTS = 200;
const POLL_MS = 100;
const PROGRESS_MS = 250;
/** A trace may hold a few requests that the server cannot take. Up to this share of them count as errors. */
const OVERLONG_SHARE = 0.01;
/** Warm-up replies are short: they only have to exercise decoding. */
const WARMUP_OUTPUT_LEN = 16;

export interface LoadOptions extends TargetOptions, TrialLength {
  /** The scenario, the cell and the load. */
  readonly setup: Setup;
  readonly workload: Workload;
  /** Without `requests`, the run goes on until it decides this. With them, it only gives the pass rate. */
  readonly slo?: Slo;
  /** A fixed number of requests to send after the warm-up. */
  readonly requests?: number;
  /** Fixes arrivals and lengths. Prompts are new in every call. */
  readonly seed: number | string;
  /** The server was launched for this run and serves nobody else, so its caches may be reset. */
  readonly ownsServer?: boolean;
  /** The engines behind a router. Resets and metrics go to them. */
  readonly workerUrls?: readonly string[];
  readonly onPhase?: OnPhase;
}

/**
 * Rejects only on an abort, or with an InputError: a wrong URL, key, model or endpoint. A context that is too
 * short is one too with `requests`; in a trial it is a failure, since another cell may have a longer one.
 */
export async function runLoad(options: LoadOptions, signal: AbortSignal): Promise<Outcome> {
  const startMs = performance.now();
  const outcome = await measure(options, signal).catch((error): Outcome => {
    signal.throwIfAborted();
    if (!(error instanceof TrialFailure)) throw error;
    if (error.cause === "bad-flags" && options.requests !== undefined) throw new InputError(error.message);
    return { kind: "failed", cause: error.cause, message: error.message, logTail: "" };
  });
  return { ...outcome, seconds: (performance.now() - startMs) / 1000 };
}

async function measure(options: LoadOptions, signal: AbortSignal): Promise<Outcome> {
  const { setup, workload, slo, trial, ownsServer } = options;
  const { plan, rule } = planOf(options);
  options.onPhase?.({ name: "warming" });
  const target = await Target.reach(options, signal);
  checkLengths(target, plan);
  const workers = options.workerUrls?.map((url) => new Client(url, trial, options.secrets)) ?? [
    target.client,
  ];

  const engine = ownsServer ? (target.info.engine ?? engineKindOf(setup)) : undefined;
  const resetPaths = engine ? (ENGINES[engine].server.resetPaths ?? []) : [];
  const notes = (await Promise.all(workers.map((worker) => resetCaches(worker, resetPaths, signal)))).flat();
  if (!rule) await warmUpAlone(target, plan, trial?.warmup_requests ?? DEFAULT_WARMUP_REQUESTS, signal);
  const timeMs = rule?.timeMs ?? (trial?.time ? durationMs(trial.time) : DEFAULT_TIME_MS);
  const limits = { clients: setup.concurrency, timeMs, silenceMs: rule?.silenceMs };
  notes.push(...(await primeCaches(target, primersOf(plan, target.salt), limits, signal)));

  const [sent, server] = await watchMetrics(workers, signal, (restart) => {
    const onWarm = rule ? once(restart) : undefined;
    const onProgress = progressReporter(options.onPhase, rule?.expected ?? plan.round);
    return send(target, plan, setup.concurrency, rule, signal, (records) => {
      onWarm?.();
      onProgress(records);
    });
  });
  signal.throwIfAborted();
  const run: Run = {
    setup: setupOf(setup),
    load: plan.load,
    workload,
    slo,
    isProof: options.proof,
    ...sent,
    server,
  };
  const bottleneck = bottleneckIn(run);
  if (bottleneck) {
    throw new TrialFailure(
      "invalid",
      `the load generator could not keep up (${bottleneck}), so this says nothing of the server; ` +
        "give the generator a free core, or lower the load",
    );
  }
  const doubt = doubtsOf(run, target, ownsServer ? undefined : (setup.model ?? options.model)).join("; and ");
  const point = { ...pointOf(run, target), ...(doubt && { doubt }) };
  const warnings = [...warningsOf(run, target), ...new Set(notes)];
  return { kind: "measured", basis: "live", point, timings: run.timings, warnings };
}

/** Without a rule, exactly one round is sent. */
function planOf(options: LoadOptions): { plan: Plan; rule?: StopRule } {
  const { setup, workload, slo, seed, trial, requests, wanted } = options;
  const load = loadOf(setup);
  if (!load || (load.kind !== "all-at-once" && !(load.value > 0))) {
    throw new InputError("there is no load to send; give a request rate or a concurrency above 0");
  }
  if (slo && requests === undefined && load.kind !== "all-at-once") {
    const rule = stopRuleFor(slo, load, options);
    return {
      rule,
      plan: { workload, load, seed, round: rule.round, skip: coldStartOf(workload, load, rule.round) },
    };
  }
  const round = requests ?? trial?.max_requests ?? wanted ?? (slo ? requestsToProve(slo) : DEFAULT_REQUESTS);
  return { plan: { workload, load, round, seed } };
}

function checkLengths(target: Target, { workload, load, round, seed, skip = 0 }: Plan): void {
  const { inputLen, outputLen } = buildSchedule(workload, load, skip + round, seed);
  const overlong = inputLen
    .map((prompt, i) => Math.round(prompt * (target.dataset?.scale ?? 1)) + (outputLen[i] as number))
    .subarray(skip)
    .filter((tokens) => tokens > (target.info.maxModelLen ?? Number.POSITIVE_INFINITY));
  if (overlong.length > OVERLONG_SHARE * round) throw target.tooLong(max(overlong) ?? 0);
}

/** Warms up one request at a time. This caches a shared prefix, as in production, but no history and no trace's blocks. */
async function warmUpAlone(target: Target, plan: Plan, count: number, signal: AbortSignal): Promise<void> {
  const requests = plannedRequests({ ...plan, round: count }, target.salt, "warm-up");
  for (let i = 0; i < count; i++) {
    const request = requests.next().value;
    const outputLen = Math.min(request.outputLen, WARMUP_OUTPUT_LEN);
    if ((await target.ask({ ...request, outputLen }, signal)).error) return;
  }
}

/** A trial that runs on past the `expected` requests has no total. */
function progressReporter(onPhase: OnPhase | undefined, expected: number) {
  const report = (records: readonly RequestRecord[]) => {
    const done = records.filter(({ reply }) => reply).length;
    onPhase?.({ name: "measuring", done, total: done <= expected ? expected : undefined });
  };
  return throttle(report, PROGRESS_MS, { edges: ["leading"] });
}

async function send(
  target: Target,
  plan: Plan,
  clients = Number.POSITIVE_INFINITY,
  rule: StopRule | undefined,
  signal: AbortSignal,
  onLook: (records: readonly RequestRecord[]) => void,
) {
  const overlongAllowed = OVERLONG_SHARE * plan.round;
  const sender = new RequestSender(target, { clients, overlongAllowed, silenceMs: rule?.silenceMs }, signal);
  const drain = async () => {
    while (sender.sent.length < plan.round || sender.inFlight > 0) {
      onLook(sender.sent);
      await sender.wait(POLL_MS);
    }
    return { measured: sender.sent, isSteady: false };
  };
  sender.start(plannedRequests(plan, target.salt), rule ? undefined : plan.round);
  try {
    const sent = await (rule ? measureUntilStop(sender, rule, onLook) : drain());
    return {
      ...sent,
      ...finalTimingsOf(sent.measured, sender.gaps.values()),
      busyShare: sender.lag.busyShare(),
    };
  } finally {
    sender.close();
  }
}
