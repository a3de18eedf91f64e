/** The fields of a Hugging Face config.json that are understood, under the names that model families give them. */
import { isPlainObject, omitBy } from "es-toolkit";

export type Config = Readonly<Record<string, unknown>>;

const FIELDS = {
  layers: "num_hidden_layers n_layer n_layers num_layers",
  hidden: "hidden_size n_embd n_embed d_model",
  vocab: "vocab_size padded_vocab_size",
  positions: "max_position_embeddings n_positions max_seq_len seq_length",
  tied: "tie_word_embeddings",
  layerKinds: "layer_types layers_block_type hybrid_override_pattern",
  blocks: "block_configs",
  draftLayers: "num_nextn_predict_layers mtp_num_hidden_layers",

  heads: "num_attention_heads n_head n_heads num_heads",
  kvHeads: "num_key_value_heads num_kv_heads multi_query_group_num",
  headDim: "qk_nope_head_dim head_dim attention_head_dim kv_channels qk_head_dim",
  valueDim: "v_head_dim",
  ropeDim: "qk_rope_head_dim",
  kvRank: "kv_lora_rank",
  queryRank: "q_lora_rank",
  outputRank: "o_lora_rank",
  outputGroups: "o_groups",
  gated: "attn_output_gate attention_output_gate",
  globalHeadDim: "global_head_dim",
  globalKvHeads: "num_global_key_value_heads",
  valuesAreKeys: "attention_k_eq_v",
  window: "sliding_window sliding_window_size attention_chunk_size",
  usesWindow: "use_sliding_window",
  fullPeriod: "sliding_window_pattern _sliding_window_pattern full_attention_interval",
  compression: "compress_ratios",
  indexTokens: "index_topk",
  indexHeads: "index_n_heads",
  indexDim: "index_head_dim",

  linearKeyHeads: "linear_num_key_heads",
  linearKeyDim: "linear_key_head_dim",
  linearValueHeads: "linear_num_value_heads",
  linearValueDim: "linear_value_head_dim",
  mambaHeads: "mamba_num_heads mamba_n_heads",
  mambaHeadDim: "mamba_head_dim mamba_d_head",
  mambaState: "ssm_state_size mamba_d_state",
  mambaGroups: "n_groups mamba_n_groups",
  mambaExpansion: "expand mamba_expand",
  convolution: "linear_conv_kernel_dim conv_kernel mamba_d_conv",
  stateType: "mamba_ssm_cache_dtype mamba_ssm_dtype",

  intermediate:
    "intermediate_size_mlp dense_intermediate_size intermediate_size ffn_dim ffn_hidden_size n_inner",
  experts: "num_experts num_local_experts n_routed_experts",
  activeExperts: "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts moe_topk",
  expertWidth: "moe_intermediate_size expert_intermediate_size intermediate_size",
  expertInput: "moe_latent_size",
  sharedExperts: "n_shared_experts num_shared_experts",
  sharedWidth:
    "shared_expert_intermediate_size moe_shared_expert_intermediate_size shared_intermediate_size share_expert_dim",
  leadingDense: "first_k_dense_replace",
  expertPeriod: "interleave_moe_layer_step decoder_sparse_step moe_layer_freq",
  expertLayers: "mlp_layer_types moe_layer_freq",
  denseLayers: "mlp_only_layers",
  expertsBesideMlp: "enable_moe_block",
};

type Field = keyof typeof FIELDS;

const UNDERSTOOD = new Set(Object.values(FIELDS).flatMap((names) => names.split(" ")));

/** A field with one of these words in its name describes the layers. */
const STRUCTURAL =
  /expert|moe|layer|head|attn|attention|mamba|ssm|linear|conv|lora|rank|block|pattern|sparse|window|ffn|mlp|hybrid|compress|kv|intermediate|recurr|latent|encoder_decoder|_dim$/;

/** These change no size and no cost worth counting: numerics, training, routing rules, draft heads, other media. */
const HARMLESS = new RegExp(
  [
    "norm|eps|bias|drop|_act|rope|rotary|scal|multiplier|loss|coef|dtype|fp32|softcap|init|time_step|sink|implementation",
    "router|routing|topk_|expert_group|mtp|nextn|^output_|kernels$|overlap|chunk_size$|gate_type|hash_layers",
    // Notes that tools leave, and the settings of a tokenizer or a chat template.
    "compressor$|^compression_config$|conversation|template|_token(_ids?)?$|_(version|path)$",
    "vision|image|video|audio|projector|bidirectional",
    "^(max_window_layers|parallel_attn|multi_query_attention|attn_config|word_embed_proj_dim|vocab_size_per_layer_input)$",
  ].join("|"),
);

export function section(config: Config, key: string): Config {
  const value = config[key];
  return isPlainObject(value) ? value : {};
}

export function isSize(value: unknown): value is number {
  return typeof value === "number" && value > 0 && Number.isFinite(value);
}

/** Adds each default whose field the config does not state under any of its names. */
export function withDefaults(config: Config, defaults: Config): Config {
  const spellings = Object.values(FIELDS).map((names) => names.split(" "));
  const isStated = (name: string) =>
    (spellings.find((names) => names.includes(name)) ?? [name]).some((each) => each in config);
  return { ...omitBy(defaults, (_, name) => isStated(String(name))), ...config };
}

/** Each accessor gives the value of the first of a field's names that holds one of its type. */
export function fieldsOf(config: Config) {
  const names = (field: Field) => FIELDS[field].split(" ");
  const values = (field: Field) => names(field).map((name) => config[name]);
  return {
    family: String(config.model_type),
    size: (field: Field) => values(field).find(isSize),
    flag: (field: Field) => values(field).find((value) => typeof value === "boolean"),
    text: (field: Field) => values(field).find((value) => typeof value === "string"),
    list: (field: Field): readonly unknown[] | undefined => values(field).find(Array.isArray),
    /** A null counts: it asks for the value that follows from other fields. */
    has: (field: Field) => names(field).some((name) => name in config),
    /** The name under which this config states it. */
    nameOf: (field: Field) =>
      names(field).find((name) => config[name] != null) ?? (names(field)[0] as string),
  };
}

export type Fields = ReturnType<typeof fieldsOf>;

/** The fields that are in use, seem to describe the layers, and are not understood. */
export function unknownFields(config: Config): string[] {
  const isInUse = (value: unknown) =>
    value instanceof Object ? Object.keys(value).length > 0 : Boolean(value);
  // MiniMax lists 1 for each layer of plain attention.
  const isPlain = (name: string, value: unknown) =>
    name === "attn_type_list" && Array.isArray(value) && value.every((kind) => kind === 1);
  return Object.entries(config)
    .filter(([name]) => !UNDERSTOOD.has(name) && STRUCTURAL.test(name) && !HARMLESS.test(name))
    .filter(([name, value]) => isInUse(value) && !isPlain(name, value))
    .map(([name]) => name);
}
