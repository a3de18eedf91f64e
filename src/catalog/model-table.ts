/** The catalog's models, each as the fields of its config.json. docs/simulator.md gives their sources. */
import type { Config } from "./config-fields.js";

function config(
  [layers, hidden, heads, kvHeads, intermediate, vocab, positions]: readonly number[],
  ...rest: Config[]
): Config {
  return Object.assign(
    {
      num_hidden_layers: layers,
      hidden_size: hidden,
      num_attention_heads: heads,
      num_key_value_heads: kvHeads,
      head_dim: 128,
      intermediate_size: intermediate,
      vocab_size: vocab,
      max_position_embeddings: positions,
    },
    ...rest,
  );
}

const routed = (count: number, active: number, width: number, shared = 0, leadingDense = 0) => ({
  num_experts: count,
  num_experts_per_tok: active,
  moe_intermediate_size: width,
  n_shared_experts: shared,
  first_k_dense_replace: leadingDense,
});

const latent = (queryRank: number, keyDim: number, valueDim: number) => ({
  kv_lora_rank: 512,
  q_lora_rank: queryRank,
  qk_nope_head_dim: keyDim,
  qk_rope_head_dim: 64,
  v_head_dim: valueDim,
});

const indexed = (tokens: number, heads: number) => ({
  index_topk: tokens,
  index_n_heads: heads,
  index_head_dim: 128,
});

const MTP = { num_nextn_predict_layers: 1 };
const TIED = { tie_word_embeddings: true };
const FP8 = { quantization_config: { quant_method: "fp8", weight_block_size: [128, 128] } };

const gptOss = (layers: number, experts: number) =>
  config([layers, 2880, 64, 8, 2880, 201_088, 131_072], routed(experts, 4, 2880), {
    head_dim: 64,
    sliding_window: 128,
    sliding_window_pattern: 2,
    quantization_config: { quant_method: "mxfp4" },
  });

const DEEPSEEK_V3 = config(
  [61, 7168, 128, 128, 18_432, 129_280, 163_840],
  routed(256, 8, 2048, 1, 3),
  latent(1536, 128, 128),
  FP8,
  MTP,
);
const KIMI_K2 = config(
  [61, 7168, 64, 64, 18_432, 163_840, 131_072],
  routed(384, 8, 2048, 1, 1),
  latent(1536, 128, 128),
  FP8,
);

/** After its first two layers, compression by 4 alternates with compression by 128. */
const deepseekV4 = (layers: number, firstRatio: number, queryRank: number, outputGroups: number) => ({
  model_type: "deepseek_v4",
  head_dim: 512,
  q_lora_rank: queryRank,
  o_lora_rank: 1024,
  o_groups: outputGroups,
  sliding_window: 128,
  compress_ratios: Array.from({ length: layers }, (_, i) => (i < 2 ? firstRatio : i % 2 ? 128 : 4)),
  expert_dtype: "fp4",
  ...MTP,
  ...FP8,
});

const deltaNet = (valueHeads: number, stateType = "float32") => ({
  head_dim: 256,
  attn_output_gate: true,
  full_attention_interval: 4,
  linear_num_key_heads: 16,
  linear_num_value_heads: valueHeads,
  linear_key_head_dim: 128,
  mamba_ssm_dtype: stateType,
  ...MTP,
});

const llama4 = (experts: number, period: number, positions: number) =>
  config([48, 5120, 40, 8, 16_384, 202_048, positions], routed(experts, 1, 8192, 1), {
    model_type: "llama4",
    interleave_moe_layer_step: period,
    attention_chunk_size: 8192,
  });

const gemma3 = (headDim: number) => ({ model_type: "gemma3", head_dim: headDim, sliding_window: 1024 });
const gemma4 = (globalKvHeads: number) => ({
  ...gemma3(256),
  global_head_dim: 512,
  num_global_key_value_heads: globalKvHeads,
  attention_k_eq_v: true,
  enable_moe_block: true,
});

/** Only the number of layers of each kind matters, not their order. */
const nemotronH = (mamba: number, attention: number, mlps: string, heads: number, state = 128) => ({
  model_type: "nemotron_h",
  hybrid_override_pattern: "M".repeat(mamba) + "*".repeat(attention) + mlps,
  mamba_num_heads: heads,
  mamba_head_dim: 64,
  ssm_state_size: state,
  n_groups: 8,
  mamba_ssm_cache_dtype: "float32",
});

/** Counts of layers: with attention or without, and their MLP's multiple. */
const SUPER_49B_BLOCKS = (
  [
    [48, true, 5.25],
    [1, true, 2.625],
    [1, false, 5.25],
    [1, false, 3.28125],
    [5, false, 2.625],
    [10, false, 1.3125],
    [8, false, 1],
    [6, false, 0.5],
  ] as const
).flatMap(([layers, attends, multiple]) =>
  Array(layers).fill({ attention: { no_op: !attends, n_heads_in_group: 8 }, ffn: { ffn_mult: multiple } }),
);

/** A name, its config, and other models that share all of it but perhaps the length of their context. */
export const MODEL_ROWS: readonly (readonly [name: string, config: Config, ...alike: string[]])[] = [
  ["Qwen3-0.6B", config([28, 1024, 16, 8, 3072, 151_936, 40_960], TIED)],
  ["Qwen3-4B", config([36, 2560, 32, 8, 9728, 151_936, 40_960], TIED)],
  ["Qwen3-8B", config([36, 4096, 32, 8, 12_288, 151_936, 40_960]), "R1-0528-Qwen3-8B"],
  ["Qwen3-14B", config([40, 5120, 40, 8, 17_408, 151_936, 40_960])],
  ["Qwen3-32B", config([64, 5120, 64, 8, 25_600, 151_936, 40_960])],
  ["Qwen3-30B-A3B", config([48, 2048, 32, 4, 6144, 151_936, 40_960], routed(128, 8, 768))],
  ["Qwen3-235B-A22B", config([94, 4096, 64, 4, 12_288, 151_936, 40_960], routed(128, 8, 1536))],
  ["Qwen3-Coder-30B-A3B", config([48, 2048, 32, 4, 5472, 151_936, 262_144], routed(128, 8, 768))],
  ["Qwen3-Coder-480B-A35B", config([62, 6144, 96, 8, 8192, 151_936, 262_144], routed(160, 8, 2560))],
  [
    "Qwen3-Next-80B-A3B",
    config([48, 2048, 16, 2, 0, 151_936, 262_144], routed(512, 10, 512, 1), deltaNet(32, "bfloat16")),
  ],
  ["Qwen3.5-27B", config([64, 5120, 24, 4, 17_408, 248_320, 262_144], deltaNet(48))],
  ["Qwen3.5-35B-A3B", config([40, 2048, 16, 2, 0, 248_320, 262_144], routed(256, 8, 512, 1), deltaNet(32))],
  [
    "Qwen3.5-122B-A10B",
    config([48, 3072, 32, 2, 0, 248_320, 262_144], routed(256, 8, 1024, 1), deltaNet(64)),
  ],
  [
    "Qwen3.5-397B-A17B",
    config([60, 4096, 32, 2, 0, 248_320, 262_144], routed(512, 10, 1024, 1), deltaNet(64)),
  ],
  [
    "Qwen2.5-7B",
    config([28, 3584, 28, 4, 18_944, 152_064, 32_768]),
    "Qwen2.5-Coder-7B",
    "R1-Distill-Qwen-7B",
  ],
  [
    "Qwen2.5-14B",
    config([48, 5120, 40, 8, 13_824, 152_064, 32_768]),
    "Qwen2.5-Coder-14B",
    "R1-Distill-Qwen-14B",
  ],
  [
    "Qwen2.5-32B",
    config([64, 5120, 40, 8, 27_648, 152_064, 32_768]),
    "Qwen2.5-Coder-32B",
    "R1-Distill-Qwen-32B",
    "QwQ-32B",
  ],
  ["Qwen2.5-72B", config([80, 8192, 64, 8, 29_568, 152_064, 32_768])],
  ["Llama-2-7B", config([32, 4096, 32, 32, 11_008, 32_000, 4096])],
  ["Llama-2-13B", config([40, 5120, 40, 40, 13_824, 32_000, 4096])],
  ["Llama-2-70B", config([80, 8192, 64, 8, 28_672, 32_000, 4096])],
  ["Llama-3.1-8B", config([32, 4096, 32, 8, 14_336, 128_256, 131_072]), "Llama-3-8B", "R1-Distill-Llama-8B"],
  [
    "Llama-3.1-70B",
    config([80, 8192, 64, 8, 28_672, 128_256, 131_072]),
    "Llama-3.3-70B",
    "Llama-3-70B",
    "R1-Distill-Llama-70B",
  ],
  ["Llama-3.1-405B", config([126, 16_384, 128, 8, 53_248, 128_256, 131_072])],
  ["Llama-3.2-1B", config([16, 2048, 32, 8, 8192, 128_256, 131_072], TIED, { head_dim: 64 })],
  ["Llama-3.2-3B", config([28, 3072, 24, 8, 8192, 128_256, 131_072], TIED)],
  ["Llama-4-Scout", llama4(16, 1, 10_485_760), "Llama-4-Scout-17B-16E"],
  ["Llama-4-Maverick", llama4(128, 2, 1_048_576), "Llama-4-Maverick-17B-128E"],
  ["Gemma-3-12B", config([48, 3840, 16, 8, 15_360, 262_144, 131_072], gemma3(256))],
  ["Gemma-3-27B", config([62, 5376, 32, 16, 21_504, 262_144, 131_072], gemma3(128))],
  ["Gemma-4-26B-A4B", config([30, 2816, 16, 8, 2112, 262_144, 262_144], gemma4(2), routed(128, 8, 704))],
  ["Gemma-4-31B", config([60, 5376, 32, 16, 21_504, 262_144, 262_144], gemma4(4))],
  ["Mistral-7B", config([32, 4096, 32, 8, 14_336, 32_768, 32_768])],
  ["Mixtral-8x7B", config([32, 4096, 32, 8, 14_336, 32_000, 32_768], routed(8, 2, 14_336))],
  ["Mixtral-8x22B", config([56, 6144, 48, 8, 16_384, 32_000, 65_536], routed(8, 2, 16_384))],
  ["gpt-oss-20b", gptOss(24, 32)],
  ["gpt-oss-120b", gptOss(36, 128)],
  ["DeepSeek-R1", DEEPSEEK_V3, "DeepSeek-V3", "DeepSeek-V3.1"],
  ["DeepSeek-V3.2", { ...DEEPSEEK_V3, ...indexed(2048, 64), model_type: "deepseek_v32" }],
  [
    "DeepSeek-V4-Flash",
    config(
      [43, 4096, 64, 1, 0, 129_280, 1_048_576],
      routed(256, 6, 2048, 1),
      indexed(512, 64),
      deepseekV4(43, 0, 1024, 8),
    ),
  ],
  [
    "DeepSeek-V4-Pro",
    config(
      [61, 7168, 128, 1, 0, 129_280, 1_048_576],
      routed(384, 6, 3072, 1),
      indexed(1024, 64),
      deepseekV4(61, 128, 1536, 16),
    ),
  ],
  ["Kimi-K2", KIMI_K2],
  [
    "Kimi-K2.5",
    { ...KIMI_K2, max_position_embeddings: 262_144, quantization_config: {}, expert_dtype: "int4" },
    "Kimi-K2.6",
    "Kimi-K2-Thinking",
  ],
  ["GLM-4.5-Air", config([46, 4096, 96, 8, 10_944, 151_552, 131_072], routed(128, 8, 1408, 1, 1), MTP)],
  [
    "GLM-4.6",
    config([92, 5120, 96, 8, 12_288, 151_552, 202_752], routed(160, 8, 1536, 1, 3), MTP),
    "GLM-4.5",
  ],
  [
    "GLM-5",
    config(
      [78, 6144, 64, 64, 12_288, 154_880, 202_752],
      routed(256, 8, 2048, 1, 3),
      latent(2048, 192, 256),
      indexed(2048, 32),
      MTP,
    ),
    "GLM-5.1",
  ],
  [
    "MiniMax-M2.5",
    config([62, 3072, 48, 8, 0, 200_064, 196_608], routed(256, 8, 1536), FP8),
    "MiniMax-M2",
    "MiniMax-M2.1",
    "MiniMax-M2.7",
  ],
  [
    "Nemotron-Super-49B",
    config([80, 8192, 64, 8, 0, 128_256, 131_072], { block_configs: SUPER_49B_BLOCKS }),
    "Llama-3.3-Nemotron-Super-49B",
  ],
  [
    "Nemotron-H-56B",
    config([118, 8192, 64, 8, 32_768, 131_072, 8192], nemotronH(54, 10, "-".repeat(54), 256, 256)),
  ],
  [
    "Nemotron-3-Nano-30B-A3B",
    config(
      [52, 2688, 32, 2, 0, 131_072, 262_144],
      routed(128, 6, 1856, 2),
      nemotronH(23, 6, "E".repeat(23), 64),
    ),
  ],
  [
    "Nemotron-3-Super-120B-A12B",
    config(
      [88, 4096, 32, 2, 0, 131_072, 262_144],
      routed(512, 22, 2688, 2),
      nemotronH(40, 8, "E".repeat(40), 128),
      { moe_latent_size: 1024, ...MTP },
    ),
    "Nemotron-3-Super-120B",
  ],
  [
    "Nemotron-3-Ultra-550B-A55B",
    config(
      [108, 8192, 64, 2, 0, 131_072, 262_144],
      routed(512, 22, 5120, 2),
      nemotronH(48, 12, "E".repeat(48), 256),
      { moe_latent_size: 2048, ...MTP },
    ),
  ],
];
