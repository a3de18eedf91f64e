/** Turns the records of a run into its point. */
import { max } from "d3-array";
import { isUndefined, omitBy } from "es-toolkit";
import { requestPasses, summarise, type Timings } from "../domain/measurement.js";
import type { Load, Point, Setup } from "../domain/point.js";
import { isPair } from "../domain/serving.js";
import { passLimits, type Slo } from "../domain/slo.js";
import type { Workload } from "../domain/workload.js";
import { limitsText } from "../judge/metric-reading.js";
import { mean, percentile, sum } from "../math/stats.js";
import type { RequestRecord } from "./request-sender.js";
import type { ServerFigures } from "./server-metrics.js";
import type { Target } from "./target.js";

export interface Run {
  readonly setup: Setup;
  readonly load: Load;
  readonly workload: Workload;
  readonly slo?: Slo;
  /** The requests that count, all of them finished. */
  readonly measured: readonly RequestRecord[];
  readonly timings: Timings;
  /** The load ran before and after the measured requests too. */
  readonly isSteady: boolean;
  /** Most replies came at once, so their TPOT is unknown. */
  readonly isBuffered: boolean;
  readonly isProof?: boolean;
  /** It was stopped before it had held its load for as long as a proof must. */
  readonly endedEarly?: boolean;
  /** The fewest requests that span enough lifetimes to show a steady state. */
  readonly fewest?: number;
  readonly busyShare: number;
  readonly server: ServerFigures;
}

export function pointOf(run: Run, target: Target): Point {
  const { setup, measured, timings, slo, server } = run;
  const seconds = (run.isSteady ? steadyMs(run) : wallMs(measured)) / 1000;
  const { served, promptTokens, outputTokens } = totalsOf(measured);
  const limits = slo ? passLimits(slo) : [];
  const isKnown = limits.length > 0 && !(run.isBuffered && limits.some(({ latency }) => latency === "tpot"));
  const results = {
    duration_s: wallMs(measured) / 1000,
    request_throughput: served.length / seconds,
    output_tok_s: outputTokens / seconds,
    total_tok_s: (promptTokens + outputTokens) / seconds,
    ...(isKnown && {
      pass_rate: mean(requestPasses(timings, limits)),
      pass_rate_limits: limitsText(limits),
    }),
    send_lag_p99_ms: percentile(
      measured.map(({ sendLagMs }) => sendLagMs),
      99,
    ),
    preemptions: server.preemptions,
    kv_usage: server.kvUsage,
    kv_capacity_tokens: target.info.kvCapacityTokens,
    server_queue_ms: server.queueMs,
    server_prefill_ms: server.prefillMs,
    server_decode_ms: server.decodeMs,
    peak_running: server.peakRunning,
    queued_at_peak: server.queuedAtPeak,
    step_tokens: server.stepTokens,
    host_cpu: server.hostCpu,
    prefix_cache_hit_rate: server.cacheHitRate,
    // In a prefill/decode pair, a connector's hits are transfers.
    offload_hit_rate: isPair(setup) ? undefined : server.offloadHitRate,
    draft_acceptance: server.acceptanceRate,
    draft_acceptance_length: server.acceptanceLength,
  };
  return { ...setup, ...summarise(timings), ...omitBy(results, isUndefined) };
}

/** From the first start to the last end, as in `vllm bench serve`. */
export function wallMs(measured: readonly RequestRecord[]): number {
  return (max(measured, ({ endMs }) => endMs) ?? 0) - (measured[0]?.startMs ?? 0);
}

/** The time that the measured requests take in a steady state, without the ramp-up and the drain. */
function steadyMs({ measured, load }: Run): number {
  const livesMs = measured.map(({ startMs, endMs = startMs }) => endMs - startMs);
  // Little's law: each client is always either waiting for a reply or about to send.
  if (load.kind === "concurrency")
    return (sum(livesMs) + sum(measured.map(({ sendLagMs }) => sendLagMs))) / load.value;
  const half = measured.length >> 1;
  const spanMs = (measured.at(-1)?.startMs ?? 0) - (measured[0]?.startMs ?? 0);
  if (spanMs <= 0) return wallMs(measured);
  // Requests leave over the time in which they arrived, plus whatever their latency grew by meanwhile.
  const growthMs = Math.max(0, 2 * (mean(livesMs.slice(half)) - mean(livesMs.slice(0, half))));
  return Math.min(wallMs(measured), (spanMs * measured.length) / (measured.length - 1) + growthMs);
}

export function totalsOf(measured: readonly RequestRecord[]) {
  const served = measured.filter(({ reply }) => !reply?.error);
  return {
    served,
    promptTokens: sum(served.map(({ reply, inputLen }) => reply?.promptTokens ?? inputLen)),
    outputTokens: sum(served.map(({ reply }) => reply?.outputTokens ?? 0)),
    askedInput: sum(served.map(({ inputLen }) => inputLen)),
    askedOutput: sum(served.map(({ outputLen }) => outputLen)),
    hasUsage: served.every(({ reply }) => reply?.promptTokens !== undefined),
  };
}
