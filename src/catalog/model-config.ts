/** Reads a model's dimensions from its Hugging Face config.json, under the names that model families use. */
import type { Experts, Latent, ModelShape } from "./model-spec.js";

type Config = Readonly<Record<string, unknown>>;

/** Families whose MLP has an up and a down matrix but no gate. */
const UNGATED = /^(gpt2|gptj|gpt_neox|gpt_bigcode|starcoder2|opt|bloom|falcon|mpt|phi|nemotron)$/;
/** For a config that omits it: the embeddings are a small part of any model that needs a GPU. */
const DEFAULT_VOCAB = 32_000;

/** Undefined when the config does not give the layers, the hidden size and the heads. */
export function shapeOfConfig(whole: Config): ModelShape | undefined {
  // A multimodal model nests its language model.
  const config = { ...whole, ...section(whole, "text_config"), ...section(whole, "llm_config") };
  const layers = size(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers");
  const hidden = size(config, "hidden_size", "n_embd", "n_embed", "d_model");
  const heads = size(config, "num_attention_heads", "n_head", "n_heads", "num_heads");
  if (!layers || !hidden || !heads) return undefined;
  const intermediate = size(config, "intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner", "d_ff");
  const multiQuery = config.multi_query === true && config.new_decoder_architecture !== true;
  const kvHeads = size(config, "num_key_value_heads", "num_kv_heads", "multi_query_group_num");
  return {
    layers,
    hidden,
    heads,
    kvHeads: multiQuery ? 1 : (kvHeads ?? heads),
    headDim: size(config, "qk_nope_head_dim", "head_dim", "kv_channels", "d_kv") ?? hidden / heads,
    intermediate: size(config, "intermediate_size_mlp") ?? intermediate ?? 4 * hidden,
    vocab: size(config, "vocab_size", "padded_vocab_size") ?? DEFAULT_VOCAB,
    maxPositions: maxPositionsOf(config),
    tiedEmbeddings: config.tie_word_embeddings === true,
    ungated: UNGATED.test(String(config.model_type)),
    experts: expertsOf(config, layers, intermediate ?? 4 * hidden),
    latent: latentOf(config),
    window: windowOf(config, layers),
    ...quantisationOf(section(config, "quantization_config")),
  };
}

function section(config: Config, key: string): Config {
  const value = config[key];
  return typeof value === "object" && value !== null ? (value as Config) : {};
}

/** The first of `keys` that holds a positive number. */
function size(config: Config, ...keys: string[]): number | undefined {
  return keys
    .map((key) => config[key])
    .find((value): value is number => typeof value === "number" && value > 0 && Number.isFinite(value));
}

function maxPositionsOf(config: Config): number | undefined {
  const stated = size(config, "max_position_embeddings", "n_positions", "max_seq_len", "seq_length");
  const scaling = section(config, "rope_scaling");
  const original = size(scaling, "original_max_position_embeddings") ?? stated;
  return stated && original && Math.max(stated, original * (size(scaling, "factor") ?? 1));
}

function expertsOf(config: Config, layers: number, plainWidth: number): Experts | undefined {
  const count = size(config, "num_experts", "num_local_experts", "n_routed_experts");
  if (count === undefined || count < 2) return undefined;
  const intermediate = size(config, "moe_intermediate_size") ?? plainWidth;
  const leadingDense = Math.min(layers, size(config, "first_k_dense_replace") ?? 0);
  const period = size(config, "interleave_moe_layer_step", "decoder_sparse_step") ?? 1;
  return {
    count,
    active: Math.min(count, size(config, "num_experts_per_tok", "experts_per_token", "moe_topk") ?? 1),
    intermediate,
    sharedIntermediate:
      size(config, "shared_expert_intermediate_size") ??
      intermediate * (size(config, "n_shared_experts") ?? (config.model_type === "llama4_text" ? 1 : 0)),
    denseLayers: layers - Math.floor((layers - leadingDense) / period),
  };
}

function latentOf(config: Config): Latent | undefined {
  const kvRank = size(config, "kv_lora_rank");
  if (kvRank === undefined) return undefined;
  return {
    kvRank,
    queryRank: size(config, "q_lora_rank"),
    ropeDim: size(config, "qk_rope_head_dim") ?? 0,
    valueDim: size(config, "v_head_dim", "qk_nope_head_dim") ?? 0,
  };
}

function windowOf(config: Config, layers: number): ModelShape["window"] {
  const tokens = config.use_sliding_window === false ? undefined : size(config, "sliding_window");
  if (Array.isArray(config.layer_types)) {
    const partial = config.layer_types.filter((type) => /sliding|linear|mamba|conv/.test(String(type)));
    return partial.length > 0 ? { tokens: tokens ?? 0, layers: Math.min(layers, partial.length) } : undefined;
  }
  // One layer in each period attends to everything.
  const period =
    size(config, "sliding_window_pattern", "full_attention_interval") ??
    (config.model_type === "gemma2" ? 2 : undefined);
  if (period) return { tokens: tokens ?? 0, layers: layers - Math.floor(layers / period) };
  return tokens === undefined ? undefined : { tokens, layers };
}

function quantisationOf(config: Config): Partial<ModelShape> {
  const method = config.quant_algo ?? config.quant_method;
  if (typeof method !== "string") return {};
  const group = section(section(config, "config_groups"), "group_0");
  const bits = size(config, "bits", "w_bit") ?? size(section(group, "weights"), "num_bits");
  const activationBits = size(section(group, "input_activations"), "num_bits") ?? 16;
  const named = config.load_in_8bit === true ? "w8a16" : method;
  return {
    precision: bits ? `w${bits}a${activationBits}` : named,
    quantisedExpertsOnly: method === "mxfp4",
    quantisationBlock: size(section(config, "weight_block_size"), "0"),
  };
}
