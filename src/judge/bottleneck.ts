/**
 * What binds a server at one point. Its own metrics decide where it gave them. Otherwise Little's law gives the
 * sequences that decode at once, requests/s × the time from a first token to a last, and the cache that they hold.
 */
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import { loadOf, numberAt, type Point } from "../domain/point.js";
import { attentionRanks, isPair, schedulersOf, workerOf, workersOn } from "../domain/serving.js";
import { achievedRateOf } from "./saturation.js";

export type Limit = "KV memory" | "sequence slots" | "token budget" | "host CPU" | "compute";

export interface Bottleneck {
  readonly limit: Limit;
  /** A clause, such as "the KV cache is full: 212 preemptions". */
  readonly evidence: string;
  /** Whether the server's metrics show it, or it was worked out from latencies and throughput. */
  readonly basis: "server" | "inferred";
}

/** The engine's trait of that name: its limit on sequences is for all attention ranks together. */
interface Counting {
  readonly limitsAllRanks?: boolean;
}

/** A resource that is used to this share is full. Gauges are read once a second, so they miss the very peak. */
export const FULL = 0.9;
/** Poisson arrivals keep n ± √n requests running, so one in twenty finds n + 1.65 √n of them there. */
const PEAK_SIGMAS = 1.65;
/** Running requests that stand at one number for this share of a run, with others waiting, have met a limit. */
const PLATEAU_SHARE = 0.3;

/**
 * The share of each limit that a point used at its peak, where that is known. Raising one that is far from 1 gains
 * nothing at that load. `point` should hold the engine's defaults for the knobs that it leaves out.
 */
export function fillOf(point: Point, counting: Counting = {}): Partial<Record<Limit, number>> {
  const share = (used?: number, size?: number) => (used !== undefined && size ? used / size : undefined);
  const running = numberAt(point, "peak_running") ?? inferredPeak(point);
  return {
    "KV memory": numberAt(point, "preemptions")
      ? 1
      : (numberAt(point, "kv_usage") ?? inferredCacheUse(point)),
    "sequence slots": share(running, slotsOf(point, counting)),
    // This one is a mean: single steps may still be full.
    "token budget": share(numberAt(point, "step_tokens"), numberAt(point, "max_num_batched_tokens")),
    // SGLang adds up the time of its tokenizer workers.
    "host CPU": share(numberAt(point, "host_cpu"), numberAt(point, "tokenizer_worker_num") ?? 1),
  };
}

/** Undefined where the point says too little. `point` should hold the engine's defaults, as for `fillOf`. */
export function bottleneckOf(point: Point, counting: Counting = {}): Bottleneck | undefined {
  const fill = fillOf(point, counting);
  const isFull = (limit: Limit) => (fill[limit] ?? 0) >= FULL;
  const stated = (limit: Limit, evidence: string): Bottleneck => ({ limit, evidence, basis: "server" });
  const inferred = (limit: Limit, evidence: string): Bottleneck => ({ limit, evidence, basis: "inferred" });
  const at = (key: string) => numberAt(point, key);
  const [preemptions, usage, peak] = [at("preemptions"), at("kv_usage"), at("peak_running")];
  const [slots, decoding, queuedShare] = [slotsOf(point, counting), decodingOf(point), at("queued_at_peak")];
  const queueMs = at("server_queue_ms");
  const wait =
    queueMs === undefined ? "" : `, and requests queued for ${formatNumber(queueMs)} ms on average`;
  const slotsTaken = () =>
    stated("sequence slots", `the sequence limit is reached: ${peak} ran at once${wait}`);

  if (preemptions) return stated("KV memory", `the KV cache is full: ${counted(preemptions, "preemption")}`);
  if (peak && slots && peak >= slots && queuedShare !== 0) return slotsTaken();
  // A cache is also full when what is left of it is too small for the request that waits.
  const needed = queuedShare ? (point.input_len ?? 0) / (at("kv_capacity_tokens") ?? Infinity) : 0;
  if (usage !== undefined && usage + needed >= FULL)
    return stated("KV memory", `the KV cache is full: ${formatPercent(usage)} in use at the peak${wait}`);
  if (peak && !slots && (queuedShare ?? 0) >= PLATEAU_SHARE) return slotsTaken();
  if (isFull("host CPU")) {
    const busy = formatPercent(fill["host CPU"] ?? 0);
    return stated("host CPU", `the host's CPU is busy: the API process used ${busy} of a core`);
  }
  if (isFull("token budget")) {
    const [used, budget] = [at("step_tokens") ?? 0, at("max_num_batched_tokens") ?? 0].map(formatNumber);
    return stated("token budget", `steps are full: ${used} of ${budget} tokens on average${wait}`);
  }
  const about = `about ${formatNumber(Math.round(decoding ?? 0))}`;
  if (peak === undefined && slots && isFull("sequence slots") && mayQueue(point, slots))
    return inferred("sequence slots", `the sequence limit is reached: ${about} of ${slots} decode at once`);
  if (usage === undefined && isFull("KV memory"))
    return inferred("KV memory", `the KV cache is full: ${about} sequences of this length fill it`);

  const room = [
    slots && peak !== undefined && `at most ${peak} of ${formatNumber(slots)} sequences ran`,
    slots &&
      peak === undefined &&
      decoding !== undefined &&
      `${about} of ${formatNumber(slots)} sequences decode at once`,
    !slots && peak !== undefined && `at most ${counted(peak, "sequence")} ran`,
    usage !== undefined && `the KV cache peaked at ${formatPercent(usage)}`,
  ].filter(Boolean);
  // Without a word on the cache, a full one cannot be told from a busy GPU.
  if (fill["KV memory"] === undefined || room.length === 0) return undefined;
  return (usage === undefined ? inferred : stated)(
    "compute",
    `only the GPU's speed limits it: ${room.join(", and ")}`,
  );
}

/** Of one scheduler that decodes. */
function slotsOf(point: Point, { limitsAllRanks }: Counting): number | undefined {
  const limits = ["max_num_seqs", "max_num_active_seqs"].map((knob) => numberAt(point, knob) || Infinity);
  const ranks = limitsAllRanks ? attentionRanks(workerOf(point, "decode")) : 1;
  const slots = Math.max(1, Math.floor(Math.min(...limits) / ranks));
  return Number.isFinite(slots) ? slots : undefined;
}

function decodersOf(point: Point): number {
  return isPair(point)
    ? workersOn(point, "decode") * schedulersOf(workerOf(point, "decode"))
    : schedulersOf(point);
}

/** No more clients than slots never wait for one. */
function mayQueue(point: Point, slots: number): boolean {
  return (point.concurrency ?? Infinity) > slots * decodersOf(point);
}

/** The mean number of sequences that one scheduler decodes, by Little's law. */
function decodingOf(point: Point): number | undefined {
  const tpotMs = numberAt(point, "tpot_mean_ms") ?? numberAt(point, "tpot_p50_ms");
  const tokS = point.output_tok_s ?? (achievedRateOf(point) ?? Number.NaN) * (point.output_len ?? Number.NaN);
  const decoding = (tokS * (tpotMs ?? Number.NaN)) / 1000 / decodersOf(point);
  return Number.isFinite(decoding) ? decoding : undefined;
}

function inferredPeak(point: Point): number | undefined {
  const mean = decodingOf(point);
  return mean && loadOf(point)?.kind === "rate" ? mean + PEAK_SIGMAS * Math.sqrt(mean) : mean;
}

/** A running sequence holds the part of its prompt that it does not share, and on average half of its output. */
function inferredCacheUse(point: Point): number | undefined {
  const [running, capacity] = [inferredPeak(point), numberAt(point, "kv_capacity_tokens")];
  const { input_len: input, output_len: output } = point;
  if (running === undefined || !capacity || input === undefined || output === undefined) return undefined;
  const shared = point.enable_prefix_caching === false ? 0 : (numberAt(point, "prefix_len") ?? 0);
  const prefixes = Math.min(running, numberAt(point, "prefixes") ?? 1);
  return (running * (input - shared + output / 2) + prefixes * shared) / capacity;
}
