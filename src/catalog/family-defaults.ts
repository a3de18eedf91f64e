/**
 * The values that a model's family gives to the fields that its config.json leaves out, as the config classes of
 * transformers 5.19 state them. A config is often saved without the fields that have these values.
 */
import type { Config } from "./config-fields.js";

/** A null says that the field follows from others: as many KV heads as heads, `hidden / heads`, or `4 × hidden`. */
function family(
  vocab: number,
  embeddings: "tied" | "untied",
  kvHeads: number | null,
  more: Config = {},
): Config {
  return {
    vocab_size: vocab,
    tie_word_embeddings: embeddings === "tied",
    num_key_value_heads: kvHeads,
    head_dim: null,
    ...more,
  };
}

const PLAIN_MLP = { intermediate_size: null };
const NO_WINDOW = { use_sliding_window: false };
const GEMMA = { num_attention_heads: 8, head_dim: 256, sliding_window: 4096 };
const GEMMA3 = family(262_208, "tied", 4, {
  ...GEMMA,
  sliding_window_pattern: 6,
  max_position_embeddings: 131_072,
});
const LLAMA4 = family(202_048, "untied", 8, {
  head_dim: 128,
  num_experts_per_tok: 1,
  sliding_window_pattern: 4,
});

const FAMILIES = new Map<string, Config>(
  Object.entries({
    bloom: family(250_880, "tied", null, PLAIN_MLP),
    cohere: family(256_000, "tied", null),
    cohere2: family(256_000, "tied", null, { sliding_window: 4096, sliding_window_pattern: 4 }),
    deepseek_v2: family(102_400, "untied", null),
    deepseek_v3: family(129_280, "untied", 128, { num_experts_per_tok: 8 }),
    ernie4_5: family(103_424, "tied", 2, { head_dim: 128 }),
    falcon: family(65_024, "tied", null, { ...PLAIN_MLP, multi_query: true }),
    gemma: family(256_000, "tied", 16, { head_dim: 256 }),
    gemma2: family(256_000, "tied", 4, { ...GEMMA, sliding_window_pattern: 2 }),
    gemma3: GEMMA3,
    gemma3_text: GEMMA3,
    gemma4_text: family(262_144, "tied", 4, { ...GEMMA, sliding_window: 512 }),
    glm4: family(151_552, "untied", 2, { head_dim: 128 }),
    glm4_moe: family(151_552, "untied", 8, { num_experts_per_tok: 8 }),
    gpt2: family(50_257, "tied", null, PLAIN_MLP),
    gpt_bigcode: family(50_257, "tied", null, { ...PLAIN_MLP, multi_query: true }),
    gpt_neox: family(50_432, "untied", null),
    gpt_oss: family(201_088, "untied", 8, {
      head_dim: 64,
      num_experts_per_tok: 4,
      sliding_window: 128,
      sliding_window_pattern: 2,
    }),
    gptj: family(50_400, "untied", null, PLAIN_MLP),
    granite: family(32_000, "untied", null),
    llama: family(32_000, "untied", null),
    llama4: LLAMA4,
    llama4_text: LLAMA4,
    mistral: family(32_000, "untied", 8, { sliding_window: 4096 }),
    mixtral: family(32_000, "untied", 8, { num_experts_per_tok: 2 }),
    nemotron: family(256_000, "untied", null),
    nemotron_h: family(131_072, "untied", 8, { head_dim: 128 }),
    olmo2: family(50_304, "untied", null),
    opt: family(50_272, "tied", null),
    phi: family(51_200, "untied", null),
    phi3: family(32_064, "untied", null),
    qwen2: family(151_936, "untied", 32, NO_WINDOW),
    qwen2_moe: family(151_936, "untied", 16, { ...NO_WINDOW, num_experts_per_tok: 4 }),
    qwen3: family(151_936, "untied", 32, { ...NO_WINDOW, head_dim: 128 }),
    qwen3_moe: family(151_936, "untied", 4, { ...NO_WINDOW, num_experts_per_tok: 8 }),
    qwen3_next: family(151_936, "untied", 2, {
      head_dim: 256,
      num_experts_per_tok: 10,
      full_attention_interval: 4,
      // Its checkpoints hold a draft head that no field states. vLLM assumes one layer.
      mtp_num_hidden_layers: 1,
    }),
    smollm3: family(128_256, "tied", 4),
    starcoder2: family(49_152, "tied", 2),
  }),
);

export function defaultsOf(modelType: unknown): Config {
  return FAMILIES.get(String(modelType)) ?? {};
}
