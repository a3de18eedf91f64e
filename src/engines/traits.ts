/** How an engine uses memory and time, as far as the catalog and the simulator follow it. */
import type { Point } from "../domain/point.js";

export interface GpuSize {
  readonly name: string;
  readonly memoryGb: number;
}

/** The coefficients of the simulator in which engines differ. sim/cost/coefficients.ts explains each. */
type Timing =
  | "launch_ms"
  | "request_ms"
  | "cold_start_ms"
  | "sequence_ms"
  | "all_reduce_ms"
  | "admission_lag"
  | "delay_steps"
  | "rank_lag";

export interface MemoryRule {
  /** The share of a GPU's memory that the engine takes when the cell states none. */
  readonly share: number;
  /** The engine then lets the cache have at least this share of what the rest leaves free. */
  readonly leastShareOfFree?: number;
  /** The bytes that it keeps free at any share, given the peak of its activations. */
  marginBytes?(activationBytes: number): number;
}

/** The code that an engine compiles at start-up, and keeps on disk for later launches. */
export interface CompileCache {
  /** The environment variable that moves it, and where it otherwise lies under `~/.cache`. */
  readonly variable: string;
  readonly folder: string;
  compiles(cell: Point): boolean;
  /** The knobs that can change without a new compilation. Every other knob enters the cache's key. */
  ignoredKnobs(cell: Point): readonly string[];
}

export interface Traits {
  /** The simulator's profile was checked against measurements of this engine. */
  readonly isFamiliar: boolean;
  readonly hasGraphs: boolean;
  /** A step may hold prompts beside decodes, and small ones run in a graph. Otherwise decoding waits for each prefill. */
  readonly mixesSteps: boolean;
  /** Its limits on sequences and tokens are for all attention ranks together. */
  readonly limitsAllRanks: boolean;
  /** Its data-parallel ranks pool their GPUs to hold the experts. Otherwise they are separate servers. */
  readonly poolsExperts: boolean;
  /** It splits a model by layer, and keeps on the CPU what does not fit, so no layout is too large. */
  readonly spillsToHost: boolean;
  /** It refuses a token budget below its number of sequences, or below its context when prefill is not chunked. */
  readonly checksTokenBudget: boolean;
  memory(cell: Point): MemoryRule;
  /** Absent where the engine compiles nothing, or nothing is known of it. */
  readonly compileCache?: CompileCache;
  readonly timings: Readonly<Partial<Record<Timing, number>>>;
}

/** What is assumed of an engine of which nothing else is known. Most choose their share of memory by what the weights leave. */
export const USUAL_TRAITS: Traits = {
  isFamiliar: false,
  hasGraphs: true,
  mixesSteps: true,
  limitsAllRanks: false,
  poolsExperts: true,
  spillsToHost: false,
  checksTokenBudget: false,
  memory: () => ({ share: 0.9, leastShareOfFree: 0.6 }),
  timings: {},
};
