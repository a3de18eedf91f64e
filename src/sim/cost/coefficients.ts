/**
 * What first principles leave open. Profile values are round figures, chosen once for all of the public
 * benchmark tables together; calibration moves each by a factor, of which `priorSd` is the prior standard
 * deviation of the logarithm. One with a `priorSd` of 0 is never moved, because others can stand in for it.
 */
import { mapValues } from "es-toolkit";

function define(profile: number, priorSd: number, unit: string, meaning: string) {
  return { profile, priorSd, unit, meaning };
}

const OF_PEAK = "share of peak";

export const COEFFICIENTS = {
  weight_bandwidth: define(0.8, 0.25, OF_PEAK, "Memory bandwidth reached while reading weights"),
  expert_bandwidth: define(0.7, 0.4, OF_PEAK, "Memory bandwidth reached while reading experts"),
  kv_bandwidth: define(0.8, 0.5, OF_PEAK, "Memory bandwidth reached while reading the KV cache"),
  matmul_rate: define(0.65, 0.35, OF_PEAK, "Arithmetic rate reached in matrix products"),
  attention_rate: define(0.5, 0.4, OF_PEAK, "Arithmetic rate reached in attention"),
  link_bandwidth: define(0.65, 0.6, OF_PEAK, "Interconnect bandwidth reached between GPUs"),
  expert_spread: define(0.6, 0.6, "share", "Distinct experts drawn by a token, against even routing"),
  expert_rate: define(0.35, 0.4, "share", "Arithmetic rate of experts, against that of dense layers"),
  expert_imbalance: define(
    1.5,
    0.7,
    "share",
    "Excess work of the busiest GPU's experts, against random routing",
  ),
  thin_width: define(32, 1, "columns", "Width of an expert's slice at which half of the time is lost"),
  routing_passes: define(10, 0, "passes", "Trips through memory of a token's copy for each of its experts"),
  expert_kernels: define(0.5, 0, "layers", "Kernels that routing adds to a layer"),
  latent_kernels: define(
    0.2,
    0,
    "layers",
    "Kernels that a latent, an indexer, a compressor or a recurrence adds",
  ),
  activation_passes: define(16, 0.8, "passes", "Trips of the hidden state through memory in each layer"),
  layer_ms: define(0.05, 0.5, "ms", "Least GPU time of one layer's kernels"),
  all_reduce_ms: define(0.003, 0.7, "ms", "Latency of an all-reduce, for each doubling of TP"),
  sequence_ms: define(0.015, 1.2, "ms", "Sampling and bookkeeping for one sequence in one step"),
  launch_ms: define(0.3, 0.6, "ms", "CPU time to launch one layer without a CUDA graph"),
  eager_slowdown: define(0.04, 0.8, "share", "GPU time added by unfused kernels in eager mode"),
  connector_step_ms: define(0.3, 1.5, "ms", "Time that a KV connector adds to each step"),
  connector_token_ms: define(0.03, 2, "ms", "Time that a KV connector adds for each generated token"),
  host_bandwidth: define(0.5, 0.6, OF_PEAK, "Bandwidth reached while loading KV from host memory"),
  handoff_ms: define(250, 1, "ms", "Time that a pair's router and handshake add to a request"),
  draft_ms: define(0.3, 1, "ms", "CPU time to draft one token and check it"),
  acceptance_odds: define(1, 0.6, "share", "Odds that a draft token is kept, against those assumed"),
  rank_lag: define(6, 1.2, "steps", "Steps for which attention ranks hold prompts back, to prefill together"),
  request_ms: define(8, 1.2, "ms", "Network and tokeniser time of a request with a 1,000-token prompt"),
  cold_start_ms: define(50, 1.2, "ms", "Delay of a benchmark's opening burst, while the server warms up"),
  front_end_ms: define(0.3, 1, "ms", "Time for which one request occupies the API server"),
  admission_lag: define(1, 1.2, "steps", "Steps that pass between two looks at new requests"),
  delay_steps: define(0.5, 1, "steps", "Steps by which scheduling ahead and streaming delay a first token"),
  kv_capacity: define(1, 0.15, "share", "KV cache size, against the estimate from memory"),
  sequence_slots: define(1, 0.2, "share", "Limit on sequences where unstated, against the default"),
  requests_per_client: define(10, 0.5, "requests", "Length of a closed-loop benchmark, where unstated"),
  length_spread: define(0.1, 0.5, "share", "Variation of lengths in a benchmark, where unstated"),
} as const;

export type CoefficientName = keyof typeof COEFFICIENTS;
export type Coefficients = Readonly<Record<CoefficientName, number>>;

export const COEFFICIENT_NAMES = Object.keys(COEFFICIENTS) as CoefficientName[];

export const PROFILE: Coefficients = mapValues(COEFFICIENTS, ({ profile }) => profile);
