/** What slotune knows of one engine. Each folder beside this file fills it in, and registry.ts lists them. */

import { NO_CONNECTOR } from "../domain/knobs.js";
import type { Cell, Setup, Value } from "../domain/point.js";
import type { Side } from "../domain/serving.js";
import type { Space } from "../domain/space.js";
import type { EngineConfig } from "../domain/study-schema.js";
import type { Symptom } from "./symptoms.js";
import type { GpuSize, Traits } from "./traits.js";
import type { Image, Vendor } from "./vendors.js";

/** One GPU, CUDA graphs, prefix caching, chunked prefill and no connector: what engines do unless told otherwise. */
export const USUAL_DEFAULTS: Cell = {
  tp: 1,
  pp: 1,
  dp: 1,
  enforce_eager: false,
  enable_prefix_caching: true,
  enable_chunked_prefill: true,
  kv_connector: NO_CONNECTOR,
  kv_cache_dtype: "auto",
  enable_expert_parallel: false,
  enable_dp_attention: false,
  prefill_workers: 0,
  speculative_method: "none",
};

/** The `max_model_len` that leaves it to the engine to serve the longest context that fits. */
export const AUTO_CONTEXT = -1;

export interface Flag {
  /** With its dashes: `--max-num-seqs`, `--no-enable-prefix-caching`. */
  readonly name: string;
  /** Absent for a switch. JSON is given as text. */
  readonly value?: string | number;
}

/** A flag on a command line. */
export interface WrittenFlag {
  /** In the engine's long spelling. Empty for the words before the first flag. */
  readonly name: string;
  readonly values: string[];
  /** The flag and its values as they were written. */
  readonly words: string[];
}

/** Where a process listens. */
export interface Address {
  readonly host: string;
  readonly port: number;
  /** For a member of a pair: its second port. */
  readonly sidePort?: number;
  /** The name by which the router reaches a worker, where that is not `host`. */
  readonly reachedAt?: string;
  /** The address that a worker gives its peers for KV transfers, where they are on other hosts. */
  readonly advertises?: string;
}

/** How an engine spells knobs on its command line. Any knob that is not listed is the flag of its own name. */
export interface Flags {
  /** Read in both directions: a cell to a command, and a command to a cell. */
  readonly names: Readonly<Record<string, string>>;
  /** Other spellings of a flag, and the one used here. */
  readonly aliases: Readonly<Record<string, string>>;
  /** Knobs that are written as other flags than their own, with those flags. */
  readonly groups?: readonly (readonly [knobs: readonly string[], flags: readonly string[]])[];
  /** All its long flags, without their dashes and apart by spaces. */
  readonly known: string;
  /** Flags whose names mean their knob anywhere, such as in the header of a table. */
  readonly unmistakable?: readonly string[];
  model(model: string, config: EngineConfig): string[];
  /** Empty where leaving the flag out is how the engine says it. */
  write(knob: string, value: Value, setup: Setup, config: EngineConfig): Flag[];
  /** Undoes `write` for the knobs whose flag does not hold their value as it is. */
  read?(values: Cell): Cell;
  /** Joins flags that would displace each other, or one of `engine.args`. */
  merge?(flags: readonly Flag[], config: EngineConfig): Flag[];
  /** The same server in terms of `knobs`, where the engine's flags can be read in two ways. */
  restate?(values: Cell, knobs: readonly string[]): Cell | undefined;
}

type Gauge = "kvUsage" | "running" | "waiting" | "acceptanceRate" | "acceptanceLength";
/** Queries and hits count tokens. */
type CacheCounter = "cacheQueries" | "cacheHits" | "connectorQueries" | "connectorHits" | "preemptions";
/** Forward passes, the tokens that they computed, and the CPU seconds of each process that handles requests. */
type WorkCounter = "steps" | "stepTokens" | "cpuSeconds";
type DraftCounter = "drafts" | "draftTokens" | "acceptedTokens";
type TrafficCounter =
  "requests" | "failures" | "aborts" | "promptTokens" | "outputTokens" | "transfers" | "failedTransfers";
/** Replies to generation requests, by the server's HTTP layer: 2xx, 5xx or 429, and the other 4xx. They name no model. */
type HttpCounter = "httpAnswers" | "httpFailures" | "httpRefusals";
/** Named without `_bucket`. Latencies are in seconds; `tpot` has a sample for each request, and `itl` for each gap. */
type Histogram = "ttft" | "tpot" | "itl" | "e2e" | "promptLengths" | "outputLengths";
/** Histograms of the seconds that a request spends in each stage. */
export type Stage = "queueTime" | "prefillTime" | "decodeTime";
export type Metric =
  Gauge | Stage | WorkCounter | CacheCounter | DraftCounter | TrafficCounter | HttpCounter | Histogram;

/** The names of each figure on the server's Prometheus page, newest release first. A name may carry one label filter, and an HTTP counter several. */
export type MetricNames = Partial<Record<Metric, readonly string[]>>;

/** What an engine's log says. */
export interface LogMessages {
  /** The first that matches wins, so a cause stands before the messages that follow from it. */
  readonly symptoms: readonly Symptom[];
  /** Opens the report of a fault that ends the server. */
  readonly fatal?: RegExp;
  /** Messages that only say that another process failed. They are the cause where the log has no other. */
  readonly wrappers?: readonly Symptom[];
  /** A knob that the engine did not obey. The pattern's first group, if any, is the value that it used. */
  readonly overrides?: readonly (readonly [knob: string, pattern: RegExp])[];
  /** This launch compiled the model, which can leave it less KV cache than the next. */
  readonly compiled?: RegExp;
  /** The tokens that one KV pool holds. */
  kvTokens?(log: string): number | undefined;
}

/** How an engine runs prefill and decode on separate workers. */
export interface Pairs {
  /** The program of its own router, and how to get that. */
  readonly router: readonly string[];
  readonly install: string;
  /** Where the router reads the key that it sends to workers, if it does not pass on its client's. */
  readonly keyVariable?: string;
  /** The Python packages that the router and the usual transport need. */
  readonly modules: readonly string[];
  /** The port on which a worker usually awaits its peers. */
  sidePort(setup: Setup, config: EngineConfig): number;
  /** What makes an ordinary cell a worker of that side. */
  worker(
    side: Side,
    setup: Setup,
    config: EngineConfig,
    at: Address,
  ): { setup: Setup; env: Record<string, string> };
  routing(setup: Setup, config: EngineConfig): { args: string[]; takesSidePort: boolean };
  /** The share of prompts' KV that reached decode from prefill, given how much each side's counters grew. */
  movedShare(grown: (side: Side, counter: Metric) => number | undefined): number | undefined;
}

/** One node of a server that spans several. A word stands for a number that is known only when it starts. */
export interface NodeRank {
  readonly count: number | string;
  /** The head is 0, and only it serves clients. */
  readonly rank: number | string;
  /** The head's address, as the others reach it. */
  readonly head: string;
  /** The first of a block of free ports on the head. Without it, they meet at the engine's usual ones. */
  readonly port?: number;
}

/** How an engine runs one server on several nodes. */
export interface Nodes {
  flags(node: NodeRank, setup: Setup): string[];
  /** The variable that tells a process by which address its peers reach it. */
  readonly addressVariable: string;
  /** Why a layout cannot span nodes, as a clause. */
  obstacle?(setup: Setup): string | undefined;
}

export interface Engine {
  readonly title: string;
  /** Matches its name in data. */
  readonly named: RegExp;
  /** Matches the last two words of its program in a command line. */
  readonly starts: RegExp;
  readonly program: readonly string[];
  /** How to get `program`, as a remedy. */
  readonly install: string;
  /** The Python package whose version is its release. */
  readonly pythonPackage?: string;
  imageFor?(vendor: Vendor, version: string | undefined): Image;
  readonly flags: Flags;
  /** What it uses for knobs that are left out. Those that depend on an unknown GPU are absent. */
  defaults(gpu?: GpuSize): Cell;
  /** What a live study with no `space` tries: the knob table's `tries` for a name, or values of its own. */
  readonly space: readonly string[] | Space;
  /** The GPUs that its command takes for a setup. */
  gpusOf(setup: Setup): number;
  readonly nodes?: Nodes;
  readonly pairs?: Pairs;
  /** The values of kv_connector that keep KV in host memory, with the Python packages that each needs. */
  readonly hostTiers?: Readonly<Record<string, readonly string[]>>;
  /** It does not start unless its KV cache holds one request of the full context. Some releases can shorten that themselves. */
  readonly contextMustFit?: { hasAuto(version: string | undefined): boolean };
  /** The space in /dev/shm that a cell's host tier takes. */
  sharedMemoryGib?(setup: Setup): number;
  readonly traits: Traits;
  /** Its flags choose FP8 for the weights and for the KV cache. */
  readonly selectsPrecision?: true;
  readonly log: LogMessages;
  readonly metrics: MetricNames;
  /** The KV cache's tokens, from the labels of a series on the Prometheus page. */
  readonly kvInfo?: { readonly series: string; tokens(label: (name: string) => number): number };
  readonly server: {
    /** The `owned_by` of its models in /v1/models. */
    readonly owner: string;
    /** The pages that describe it, newest release first. */
    readonly infoPages: readonly string[];
    /** POSTed in order, they empty every tier of its cache. */
    readonly resetPaths?: readonly string[];
    /** It reserves cache exactly for requests that set `ignore_eos`, and by a guess for all others. */
    readonly plansFixedOutputs?: boolean;
    /** These empty only the GPU's tier. */
    readonly gpuResetPaths?: readonly string[];
  };
  /** What a trial's launch needs beyond the cell's own command, to show its metrics and to reset its caches. */
  readonly forTrials?: {
    readonly args?: readonly string[];
    readonly resetEnv?: Readonly<Record<string, string>>;
  };
  /** The variable from which it reads its API key. */
  readonly keyVariable?: string;
  /** Variables that move a port which a command would otherwise share with other servers on the host, with that port. */
  sidePorts?(argv: readonly string[]): { variable: string; usual: number }[];
  /** Its own load generator, whose results slotune imports. */
  readonly benchmark?: string;
}
