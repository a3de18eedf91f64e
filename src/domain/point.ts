/**
 * A point is one flat record, with the same keys in CSV and JSON. Each key has one role:
 * scenario, load, result, note or price. Any other key is a knob.
 */

import { GPU_COUNT_KNOBS, KNOWN_KNOBS, type KnobValues, type Value } from "./knobs.js";
import { gpusNeeded } from "./serving.js";

export type { Value };

export const LATENCIES = ["ttft", "tpot", "itl", "e2e"] as const;
export type Latency = (typeof LATENCIES)[number];

/** Never present at run time. It lets the compiler refuse a point for a setup, and either for a cell. */
declare const HOLDS: unique symbol;

/** Unknown values are absent, never 0. */
interface Fields extends KnobValues {
  readonly model?: string;
  readonly input_len?: number;
  readonly output_len?: number;
  /** Of the whole cell. */
  readonly price_per_hour?: number;
  readonly request_rate?: number | "inf";
  readonly concurrency?: number;
  /** Every request sent, the failed ones included. */
  readonly num_requests?: number;
  readonly failed_requests?: number;
  readonly output_tok_s?: number;
  readonly request_throughput?: number;
  readonly pass_rate?: number;
  readonly [key: string]: Value | undefined;
}

/** One value for each knob, and nothing else. Changing cell restarts the server. `cellOf` makes one. */
export interface Cell extends Fields {
  readonly [HOLDS]?: "cell";
}

/** A scenario, a cell with its price, and a load, but no results: what a trial asks for. `setupOf` makes one. */
export interface Setup extends Fields {
  readonly [HOLDS]?: "setup";
}

/** A setup with its results. Any key may be unknown, so what only reads a point can read a cell or a setup too. */
export interface Point extends Fields {
  readonly [HOLDS]?: "cell" | "setup" | "point";
}

/**
 * `workload` names a trace or a data set; `scenario` is any other label that must not be pooled.
 * `round_robin_rate` is the requests/s of the fleet whose share of the sessions was sent (see routing.ts).
 */
export const SCENARIO_KEYS = [
  "model",
  "workload",
  "scenario",
  "input_len",
  "output_len",
  "prefix_len",
  "prefixes",
  "turns",
  "think_time_s",
  "burstiness",
  "round_robin_rate",
] as const;

export const LOAD_KEYS = ["request_rate", "concurrency"] as const;

/** Results other than latencies. Shares run from 0 to 1. */
export const RESULT_KEYS = [
  "num_requests",
  "failed_requests",
  "error_rate",
  "duration_s",
  "repeats",
  "output_tok_s",
  "output_tok_s_q1",
  "output_tok_s_q3",
  "total_tok_s",
  "request_throughput",
  "tok_s_per_user",
  "pass_rate",
  "pass_rate_limits",
  "preemptions",
  "kv_usage",
  "kv_capacity_tokens",
  "server_queue_ms",
  "server_prefill_ms",
  "server_decode_ms",
  "peak_running",
  "queued_at_peak",
  "step_tokens",
  "host_cpu",
  "prefix_cache_hit_rate",
  "offload_hit_rate",
  "draft_acceptance",
  "draft_acceptance_length",
  "kv_transferred_share",
  "divergence",
] as const;

/** Where a point came from. Notes never set points apart. A `doubt` says why the point can prove nothing. */
export const NOTE_KEYS = ["source", "label", "date", "evidence", "doubt"] as const;

/** Stating one of these at its neutral value is the same as leaving it out. */
export const NEUTRAL_SCENARIO: Point = {
  prefix_len: 0,
  prefixes: 1,
  turns: 1,
  think_time_s: 0,
  burstiness: 1,
  round_robin_rate: 0,
};

export type Role = "scenario" | "knob" | "price" | "load" | "result" | "note";

const ROLES = new Map<string, Role>([
  ...SCENARIO_KEYS.map((key) => [key, "scenario"] as const),
  ...LOAD_KEYS.map((key) => [key, "load"] as const),
  ...RESULT_KEYS.map((key) => [key, "result"] as const),
  ...NOTE_KEYS.map((key) => [key, "note"] as const),
  ["price_per_hour", "price"],
]);

const LATENCY_KEY = /^(ttft|tpot|itl|e2e|send_lag)_(mean|min|max|std|p\d+(?:\.\d+)?)_ms$/;

export function roleOf(key: string): Role {
  return ROLES.get(key) ?? (LATENCY_KEY.test(key) ? "result" : "knob");
}

/** The keys of `point` that have one of the given roles. */
export function partOf(point: Point, ...roles: Role[]): Fields {
  return Object.fromEntries(
    Object.entries(point).filter(([key, value]) => value !== undefined && roles.includes(roleOf(key))),
  );
}

export function cellOf(point: Point): Cell {
  return partOf(point, "knob");
}

export function setupOf(point: Point): Setup {
  return partOf(point, "scenario", "knob", "price", "load");
}

export function numberAt(point: Point, key: string): number | undefined {
  const value = point[key];
  return typeof value === "number" ? value : undefined;
}

/** `ttft_p95_ms`, `ttft_p99.9_ms`, `tpot_mean_ms`. */
export function latencyKey(latency: Latency, statistic: number | "mean" | "min" | "max"): string {
  return `${latency}_${typeof statistic === "number" ? `p${statistic}` : statistic}_ms`;
}

export function statesGpus(point: Point): boolean {
  return ["gpus", ...GPU_COUNT_KNOBS].some((knob) => point[knob] !== undefined);
}

export function gpusOf(point: Point): number {
  return point.gpus ?? gpusNeeded(point);
}

export function errorRateOf(point: Point): number | undefined {
  const { failed_requests: failed, num_requests: sent } = point;
  return failed !== undefined && sent ? failed / sent : numberAt(point, "error_rate");
}

export type Load =
  | { readonly kind: "rate"; readonly value: number }
  | { readonly kind: "concurrency"; readonly value: number }
  /** `request_rate: inf` with no cap on concurrency. */
  | { readonly kind: "all-at-once" };

/** A finite rate makes a point open loop even when the client also capped its concurrency. */
export function loadOf(point: Point): Load | undefined {
  if (typeof point.request_rate === "number") return { kind: "rate", value: point.request_rate };
  if (point.concurrency !== undefined) return { kind: "concurrency", value: point.concurrency };
  return point.request_rate === "inf" ? { kind: "all-at-once" } : undefined;
}

/** The offered rate or the concurrency. */
export function loadValueOf(point: Point): number | undefined {
  const load = loadOf(point);
  return load === undefined || load.kind === "all-at-once" ? undefined : load.value;
}

/** The keys that state a load in a point. */
export function loadKeys(load: Load): Setup {
  if (load.kind === "concurrency") return { concurrency: load.value };
  return { request_rate: load.kind === "rate" ? load.value : "inf" };
}

/** Every key used by `points`, in the order for a table: scenario, cell, load, results, notes. */
export function columnsOf(points: readonly Point[]): string[] {
  const used = new Set<string>();
  for (const point of points) for (const key in point) if (point[key] !== undefined) used.add(key);
  const order: Role[] = ["scenario", "knob", "price", "load", "result", "note"];
  const known = [...SCENARIO_KEYS, ...KNOWN_KNOBS].filter((key) => used.has(key));
  return [...new Set([...known, ...used])].sort(
    (a, b) => order.indexOf(roleOf(a)) - order.indexOf(roleOf(b)),
  );
}
