/**
 * The knob table: all that is known of a server setting whatever the engine. A key that has no row here is
 * still a knob, of the user's own: it is typed by how its value is written, and passed on as a flag.
 * Rows stand in the order of a table's columns, a cell's name and a command's flags.
 */

import { omit } from "es-toolkit";
import { isPair, offloads, speculates } from "./serving.js";

export type Value = string | number | boolean;

/** What each type of knob holds. A count is whole and above 0, an amount is not negative, a share is in (0, 1]. */
interface ValueOfType {
  text: string;
  flag: boolean;
  count: number;
  amount: number;
  share: number;
}

export interface Knob {
  readonly type: keyof ValueOfType;
  /** What a person calls it. */
  readonly words: string;
  /** A value in a sentence, in place of `{}`. Without it, the value stands beside `words`. */
  readonly phrase?: string;
  /** Other names in tables and labels, apart by spaces. An engine's own flags stand in its folder. */
  readonly aliases?: string;
  /** Its part of a cell's name, with the value in place of `{}`. Without it, the part is `name=value`. */
  readonly short?: string;
  /** The value that turns it off, and its part of a cell's name then. */
  readonly off?: { readonly value: Value; readonly short: string };
  /** Stating this value is the same as leaving the knob out. Other defaults differ by engine. */
  readonly neutral?: Value;
  /** It says where or with what a cell ran, and no flag sets it. */
  readonly descriptive?: true;
  /** An operator expects to find it in a command. */
  readonly main?: true;
  /** Its part in `gpusNeeded`: a factor of a worker's GPUs, the same on one side of a pair, or a count of workers. */
  readonly gpus?: "factor" | "side" | "workers";
  /** It has no effect in a cell for which this is false. */
  readonly onlyIf?: (cell: Readonly<Record<string, Value | undefined>>) => boolean;
  /** What a larger value does to the memory that each GPU needs. */
  readonly memory?: "grows" | "shrinks";
  /** The limit of the server whose size it sets. */
  readonly sizes?: "KV memory" | "sequence slots" | "token budget";
  /** It sets a precision, so it can change the answers by more than rounding. `lossy.ts` tells which values do. */
  readonly lossy?: true;
  /** The simulator models it. Calibration gives the values of any other knob factors of their own. */
  readonly simulated?: true;
}

export const NO_CONNECTOR = "none";

const SWITCH = { type: "flag", neutral: false, simulated: true } as const;
const SIDE_TP = { type: "count", gpus: "side", memory: "shrinks", simulated: true, onlyIf: isPair } as const;
/** A side's switch is not neutral when off, because leaving it out means the cell's own. */
const SIDE_SWITCH = { type: "flag", simulated: true, onlyIf: isPair } as const;
const unlessBothSides =
  (knob: string): Knob["onlyIf"] =>
  (cell) =>
    !isPair(cell) || cell[`prefill_${knob}`] === undefined || cell[`decode_${knob}`] === undefined;
const named = (short: string) => ({ short, off: { value: false, short: `no${short}` } });

export const KNOBS = {
  gpu: {
    type: "text",
    words: "GPU",
    phrase: "{}",
    aliases: "gpu_type gpu_name gpu_model accelerator hardware hw",
    short: "{}",
    descriptive: true,
    simulated: true,
  },
  engine: {
    type: "text",
    words: "engine",
    phrase: "{}",
    aliases: "framework inference_engine serving_engine",
    short: "{}",
    descriptive: true,
  },
  engine_version: {
    type: "text",
    words: "engine version",
    phrase: "version {}",
    aliases: "vllm_version sglang_version framework_version",
    short: "{}",
    descriptive: true,
  },
  precision: {
    type: "text",
    words: "precision of the weights",
    phrase: "{} weights",
    lossy: true,
    short: "{}",
    descriptive: true,
    simulated: true,
  },
  variant: {
    type: "text",
    words: "the part of a label that names no knob",
    phrase: "{}",
    short: "{}",
    descriptive: true,
  },
  tp: {
    type: "count",
    words: "tensor-parallel size",
    phrase: "TP {}",
    aliases: "tp_size tp_degree tensor_parallel tensor_parallel_size tensor_parallelism",
    short: "tp{}",
    neutral: 1,
    main: true,
    gpus: "factor",
    memory: "shrinks",
    simulated: true,
    onlyIf: unlessBothSides("tp"),
  },
  pp: {
    type: "count",
    words: "pipeline-parallel size",
    phrase: "PP {}",
    aliases: "pp_size pipeline_parallel pipeline_parallel_size pipeline_parallelism",
    short: "pp{}",
    neutral: 1,
    gpus: "factor",
    memory: "shrinks",
    simulated: true,
  },
  dp: {
    type: "count",
    words: "data-parallel size",
    phrase: "DP {}",
    aliases: "dp_size data_parallel data_parallel_size data_parallelism",
    short: "dp{}",
    neutral: 1,
    gpus: "factor",
    simulated: true,
  },
  enable_expert_parallel: {
    ...SWITCH,
    ...named("ep"),
    words: "expert parallelism",
    aliases: "expert_parallel expert_parallelism",
    onlyIf: unlessBothSides("expert_parallel"),
  },
  enable_dp_attention: {
    ...SWITCH,
    ...named("dpa"),
    words: "DP attention",
    aliases: "dp_attention dp_attn attention_dp enable_attention_dp",
    onlyIf: unlessBothSides("dp_attention"),
  },
  gpus: {
    type: "count",
    words: "GPUs",
    aliases: "gpu_count num_gpus num_gpu n_gpus n_gpu number_of_gpus total_gpus",
    simulated: true,
  },
  prefill_workers: {
    type: "amount",
    words: "prefill workers",
    aliases: "num_prefill_workers prefill_instances",
    short: "{}p",
    off: { value: 0, short: "nopair" },
    neutral: 0,
    gpus: "workers",
    simulated: true,
  },
  prefill_tp: { ...SIDE_TP, words: "prefill TP", phrase: "prefill TP {}", short: "ptp{}" },
  prefill_expert_parallel: { ...SIDE_SWITCH, ...named("pep"), words: "prefill expert parallelism" },
  prefill_dp_attention: { ...SIDE_SWITCH, ...named("pdpa"), words: "prefill DP attention" },
  decode_workers: {
    type: "amount",
    words: "decode workers",
    aliases: "num_decode_workers decode_instances",
    short: "{}d",
    gpus: "workers",
    simulated: true,
    onlyIf: (cell) => cell.prefill_workers !== 0,
  },
  decode_tp: { ...SIDE_TP, words: "decode TP", phrase: "decode TP {}", short: "dtp{}" },
  decode_expert_parallel: { ...SIDE_SWITCH, ...named("dep"), words: "decode expert parallelism" },
  decode_dp_attention: { ...SIDE_SWITCH, ...named("ddpa"), words: "decode DP attention" },
  max_num_seqs: {
    type: "count",
    words: "sequences",
    aliases: "mns max_seqs max_num_seq",
    short: "mns{}",
    main: true,
    sizes: "sequence slots",
    memory: "grows",
    simulated: true,
  },
  max_num_batched_tokens: {
    type: "count",
    words: "tokens a step",
    aliases: "mnbt max_batched_tokens",
    short: "mnbt{}",
    sizes: "token budget",
    memory: "grows",
    simulated: true,
  },
  max_model_len: {
    type: "count",
    words: "tokens of context",
    aliases: "mml max_model_length",
    short: "mml{}",
    memory: "grows",
    simulated: true,
  },
  enforce_eager: {
    type: "flag",
    words: "eager mode",
    aliases: "eager eager_mode",
    short: "eager",
    off: { value: false, short: "noeager" },
    main: true,
    simulated: true,
  },
  enable_prefix_caching: {
    type: "flag",
    words: "prefix caching",
    aliases: "prefix_caching prefix_cache apc",
    simulated: true,
  },
  enable_chunked_prefill: {
    type: "flag",
    words: "chunked prefill",
    aliases: "chunked_prefill",
    simulated: true,
  },
  kv_connector: {
    type: "text",
    words: "KV connector",
    phrase: "{} connector",
    aliases: "connector",
    short: "{}",
    off: { value: NO_CONNECTOR, short: "noconnector" },
    main: true,
    simulated: true,
  },
  kv_offloading_size: {
    type: "amount",
    words: "GiB of host memory for KV",
    phrase: "{} GiB of host cache",
    short: "host{}",
    simulated: true,
    onlyIf: offloads,
  },
  speculative_method: {
    type: "text",
    words: "speculative method",
    phrase: "{} speculation",
    aliases: "spec_method spec_decoding",
    short: "{}",
    off: { value: "none", short: "nospec" },
    neutral: "none",
    simulated: true,
  },
  num_speculative_tokens: {
    type: "amount",
    words: "draft tokens",
    aliases: "num_spec_tokens speculative_tokens",
    short: "draft{}",
    off: { value: 0, short: "nodraft" },
    neutral: 0,
    memory: "grows",
    simulated: true,
    onlyIf: (cell) => cell.speculative_method !== "none",
  },
  speculative_model: { type: "text", words: "draft model", simulated: true, onlyIf: speculates },
  speculative_acceptance: {
    type: "share",
    words: "assumed chance that a draft token is kept",
    phrase: "{} acceptance assumed",
    short: "accept{}",
    descriptive: true,
    simulated: true,
    onlyIf: speculates,
  },
  quantization: { type: "text", words: "quantisation", phrase: "{} weights", lossy: true, simulated: true },
  kv_cache_dtype: {
    type: "text",
    words: "precision of the KV cache",
    phrase: "{} KV cache",
    aliases: "kv_dtype",
    lossy: true,
    simulated: true,
  },
  gpu_memory_utilization: {
    type: "share",
    words: "share of GPU memory",
    phrase: "{} of GPU memory",
    aliases: "gmu gpu_mem_util gpu_memory_util",
    short: "gmu{}",
    sizes: "KV memory",
    memory: "grows",
    simulated: true,
  },
  block_size: { type: "count", words: "tokens a KV block", simulated: true },
} as const satisfies Record<string, Knob>;

export type KnobName = keyof typeof KNOBS;
export type KnobValues = { readonly [Name in KnobName]?: ValueOfType[(typeof KNOBS)[Name]["type"]] };

const ROWS = new Map<string, Knob>(Object.entries(KNOBS));

/** Undefined for a knob of the user's own. */
export function knobOf(name: string): Knob | undefined {
  return ROWS.get(name);
}

export function knobsWhere(test: (knob: Knob) => unknown): string[] {
  return [...ROWS].filter(([, knob]) => test(knob)).map(([name]) => name);
}

export const KNOWN_KNOBS: readonly string[] = [...ROWS.keys()];
export const DESCRIPTIVE_KNOBS: readonly string[] = knobsWhere((knob) => knob.descriptive);
export const PARALLEL_KNOBS: readonly string[] = knobsWhere((knob) => knob.gpus === "factor");
/** Those from which `gpus` follows. */
export const GPU_COUNT_KNOBS: readonly string[] = knobsWhere((knob) => knob.gpus);

export const NEUTRAL_KNOBS: Readonly<Record<string, Value | undefined>> = Object.fromEntries(
  knobsWhere((knob) => knob.neutral !== undefined).map((name) => [name, knobOf(name)?.neutral]),
);

const CONDITIONAL_KNOBS = knobsWhere((knob) => knob.onlyIf);

/**
 * The cell without the knobs that have no effect while their feature is off, so that cells which run the same
 * server are equal. Its other keys are kept. A method with no draft tokens becomes the method `none`.
 */
export function canonical<Cell extends Readonly<Record<string, Value | undefined>>>(cell: Cell): Cell {
  const isIdleMethod = cell.num_speculative_tokens === 0 && cell.speculative_method !== undefined;
  const stated: Cell = isIdleMethod ? { ...cell, speculative_method: "none" } : cell;
  const idle = CONDITIONAL_KNOBS.filter((name) => name in stated && !knobOf(name)?.onlyIf?.(stated));
  return idle.length > 0 ? (omit(stated, idle) as Cell) : stated;
}
