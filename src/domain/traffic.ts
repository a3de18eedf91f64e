/** What production's servers reported of one model over a window, and the workload that stands for it. */
import { bisector, mean, range, shuffler, sum } from "d3-array";
import { type Bin, totalOf, valuesWithMean } from "../math/histogram.js";
import { seededRandom } from "../math/random.js";
import type { Latency } from "./point.js";
import type { Trace } from "./trace.js";

export interface Distribution {
  readonly bins: readonly Bin[];
  /** Of all the values in the bins. */
  readonly sum: number;
  /** Requests that finished and are missing from this histogram. */
  readonly unseen: number;
}

/** Counts are Prometheus's, which extrapolates to the ends of an interval, so they need not be whole. */
export interface Served extends Readonly<Record<Latency, Distribution>> {
  /** Those that finished. Lengths are in tokens, and latencies in ms. */
  readonly requests: number;
  readonly promptLengths: Distribution;
  readonly outputLengths: Distribution;
  /** Ended by an error, or turned away. */
  readonly failures: number;
  /** Given up by their clients, for a reason that the server cannot know. */
  readonly aborts: number;
  /** Prompt tokens looked up in the prefix cache, and found there. */
  readonly cacheQueries: number;
  readonly cacheHits: number;
}

export interface ProductionTraffic {
  /** The name that it is served under. */
  readonly model: string;
  /** What every series that was read has, the model's label included. */
  readonly labels: Readonly<Record<string, string>>;
  /** ISO times. */
  readonly from: string;
  readonly until: string;
  readonly served: Served;
  /** The span in which the most requests finished. Rates are requests/s. */
  readonly peak: {
    readonly until: string;
    readonly seconds: number;
    readonly rate: number;
    readonly replicas: number;
    readonly served: Served;
  };
  /** The most that any one replica finished over such a span. */
  readonly busiestReplicaRate: number;
  /** The largest KV cache that a replica reported, in tokens of one rank. */
  readonly cacheTokens?: number;
  /** The share of the time, since the window's first sample, in which no replica reported. */
  readonly silentShare: number;
  /** What Prometheus warned of beside its answers, which may then be partial. */
  readonly queryWarnings: readonly string[];
  readonly warnings: readonly string[];
}

/** What one replica has counted since it started. A counter that it does not report is absent. */
export interface Counts {
  readonly finished?: number;
  /** The samples in its histograms of TTFT and of ITL, and the sum of the former. */
  readonly firstTokens?: number;
  readonly laterTokens?: number;
  readonly ttftSeconds?: number;
  /** As in `Served`. */
  readonly failures?: number;
  readonly aborts?: number;
  /** HTTP replies: 2xx, 5xx or 429, and the other 4xx. */
  readonly httpAnswers?: number;
  readonly httpFailures?: number;
  readonly httpRefusals?: number;
}

export interface Scrape extends Counts {
  readonly time: number;
  readonly running?: number;
  readonly waiting?: number;
}

export interface ReplicaHistory {
  readonly name: string;
  /** Oldest first. The first may lie shortly before the window. */
  readonly scrapes: readonly Scrape[];
  /** The steps at which it was a target of Prometheus, and did not answer, oldest first. */
  readonly downAt: ReadonlySet<number>;
}

/** The replicas' latest scrapes at each step from `start` to `end`. Times are in seconds since 1970. */
export interface FleetHistory {
  readonly start: number;
  readonly end: number;
  readonly stepSeconds: number;
  readonly replicas: readonly ReplicaHistory[];
}

/** Resolves a length's 99.9th percentile, and is more than most trials send. */
const DRAWS = 2000;
/** Lengths past the last edge are taken to reach this multiple of it. vLLM's next edge would be at 2 or 2.5 times. */
const OPEN_BIN_REACH = 2;
/** A cache serves whole blocks, and this is vLLM's usual size. */
const CACHE_BLOCK_TOKENS = 16;
/** The share of its prefixes that a cache like today's should still find. Only a cache without limit finds them all. */
const KEPT_HITS = 0.95;

export function isoOf(seconds: number): string {
  return new Date(seconds * 1000).toISOString().replace(/\.\d+/, "");
}

/** A model is often served without its owner's name. */
export function isSameModel(a: string, b: string): boolean {
  const short = (name: string) => name.toLowerCase().split("/").at(-1);
  return short(a) === short(b);
}

/** A warning, where the traffic may be that of another model than the study's. */
export function otherName({ model }: ProductionTraffic, studied: string | undefined): string[] {
  return studied === undefined || isSameModel(model, studied)
    ? []
    : [`The traffic of ${model} is taken for that of ${studied}; --label model_name=NAME picks another.`];
}

export function meanOf({ bins, sum: total }: Distribution): number | undefined {
  return bins.length > 0 ? total / totalOf(bins) : undefined;
}

export function hitRateOf({ cacheHits, cacheQueries }: Served): number | undefined {
  return cacheQueries > 0 ? Math.min(1, cacheHits / cacheQueries) : undefined;
}

/** Requests with the lengths' histograms and means. Prompts and outputs are paired at random, within the model's context. */
export function traceOfServed(served: Served, contextTokens = Number.POSITIVE_INFINITY): Trace {
  const inputs = lengthsOf(served.promptLengths, contextTokens - 1);
  const outputs = shuffler(seededRandom("pairs"))(lengthsOf(served.outputLengths, contextTokens - 1));
  const requests = inputs.map((inputLen, i) => ({
    arrivalMs: 0,
    inputLen,
    outputLen: Math.min(outputs[i] ?? 1, contextTokens - inputLen),
  }));
  return { requests, untimed: true };
}

function lengthsOf(lengths: Distribution, longest: number): number[] {
  // Lengths are whole, so a bin starts one above its lower edge.
  const bins = lengths.bins.map(({ low, high, count }) => ({
    low: Math.min(longest, Math.floor(low) + 1),
    high: Math.min(longest, Number.isFinite(high) ? high : OPEN_BIN_REACH * low),
    count,
  }));
  return valuesWithMean(bins, meanOf(lengths) ?? 1, DRAWS).map((length) => Math.max(1, Math.round(length)));
}

/** The share of prompt tokens that one prefix of this length covers. A prompt's last token is always computed. */
export function shareInPrefix(promptLengths: readonly number[], prefixLen: number): number {
  return sum(promptLengths, (length) => Math.min(prefixLen, length - 1)) / sum(promptLengths);
}

/**
 * The most prefixes that a cache of `cacheTokens` can keep. Metrics do not show how much of today's cache the hits need,
 * so they are taken to need all of it, and a smaller cache then loses some. An LRU cache that spans T requests holds
 * K prefixes × (1 − e^(−T/K)) and the rest of those T requests, and that bracket is also a prefix's chance of a hit.
 */
export function prefixesFilling(cacheTokens: number, prefixLen: number, { requests }: Trace): number {
  const shared = mean(requests, ({ inputLen }) => Math.min(prefixLen, inputLen)) ?? 0;
  const whole = mean(requests, ({ inputLen, outputLen }) => inputLen + outputLen) ?? 1;
  const tokensPerPrefix = KEPT_HITS * prefixLen - Math.log(1 - KEPT_HITS) * (whole - shared);
  return Math.max(1, Math.floor(cacheTokens / tokensPerPrefix));
}

/** The shared prefix, in whole blocks, that comes nearest to giving `hitRate`. */
export function prefixLenFor(promptLengths: readonly number[], hitRate: number): number {
  const lengths = range(0, Math.max(...promptLengths), CACHE_BLOCK_TOKENS);
  const nearest = bisector((length: number) => shareInPrefix(promptLengths, length)).center(lengths, hitRate);
  return lengths[nearest] ?? 0;
}
