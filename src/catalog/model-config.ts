/** Reads a Hugging Face config.json layer by layer. What it does not understand it refuses, and what it has to guess it names. */
import { groups, max, sum } from "d3-array";
import { isPlainObject, range } from "es-toolkit";
import {
  type Config,
  type Fields,
  fieldsOf,
  isSize,
  section,
  unknownFields,
  withDefaults,
} from "./config-fields.js";
import { defaultsOf } from "./family-defaults.js";
import { type AttentionKind, attentionOf, expertsOf, recurrentOf } from "./layers.js";
import type { ModelShape } from "./model-spec.js";

/** The names of the fields that stand in the way. None when the config lacks the layers, hidden size or heads. */
export interface Refusal {
  readonly fields: readonly string[];
}

interface Layer {
  readonly mixer?: AttentionKind | "recurrent";
  /** The width of its plain MLP. */
  readonly mlp?: number;
  readonly hasExperts?: boolean;
  /** The field that describes it in a way that is not understood. */
  readonly unknown?: string;
}

/** Families whose MLP has an up and a down matrix but no gate. */
const UNGATED = /^(gpt2|gptj|gpt_neox|gpt_bigcode|starcoder2|opt|bloom|falcon|mpt|phi|nemotron|nemotron_h)$/;
/** The letters of Nemotron-H's pattern. */
const LETTERS: Readonly<Record<string, string>> = { M: "mamba", "*": "attention", "-": "mlp", E: "moe" };
/** The guess where neither the config nor its family gives one. */
const DEFAULT_VOCAB = 32_000;
const MOST_LAYERS = 10_000;

/** A multimodal model nests its language model. */
function languageModelOf(whole: Config): Config {
  const stated = { ...whole, ...section(whole, "text_config"), ...section(whole, "llm_config") };
  return withDefaults(stated, defaultsOf(stated.model_type));
}

/** What `shapeOfConfig` assumes for the fields that neither the config nor its family gives, each as "name = value". */
export function guessesIn(whole: Config): string[] {
  const shape = shapeOfConfig(whole);
  if ("fields" in shape) return [];
  const { has, size, list } = fieldsOf(languageModelOf(whole));
  const { hidden, heads, mlp, experts } = shape;
  const isSearched = list("blocks") !== undefined;
  const isGrouped = !size("kvRank") && !size("outputRank") && !isSearched;
  const guesses = {
    vocab_size: !size("vocab") && shape.vocab,
    tie_word_embeddings: !has("tied") && "false",
    num_key_value_heads: isGrouped && !has("kvHeads") && shape.kvHeads,
    intermediate_size: !isSearched && !has("intermediate") && mlp.intermediate,
    head_dim: !has("headDim") && hidden / heads,
    num_experts_per_tok: !size("activeExperts") && experts?.active,
    moe_intermediate_size: !size("expertWidth") && experts?.intermediate,
  };
  return Object.entries(guesses).flatMap(([name, value]) => (value ? `${name} = ${value}` : []));
}

export function shapeOfConfig(whole: Config): ModelShape | Refusal {
  const config = languageModelOf(whole);
  const fields = fieldsOf(config);
  const { size, list, text, nameOf } = fields;
  const kinds =
    list("layerKinds") ??
    text("layerKinds")
      ?.split("")
      .map((letter) => LETTERS[letter] ?? letter);
  const [count, hidden, heads] = [size("layers") ?? kinds?.length, size("hidden"), size("heads")];
  if (!count || !hidden || !heads) return { fields: [] };
  if (count > MOST_LAYERS) return { fields: [nameOf("layers")] };

  const multiQuery = config.multi_query === true && config.new_decoder_architecture !== true;
  const kvHeads = multiQuery ? 1 : (size("kvHeads") ?? heads);
  const widths = { hidden, heads, matrices: UNGATED.test(fields.family) ? 2 : 3 };
  const layers = range(Math.ceil(count)).map((index) =>
    list("blocks")
      ? searchedLayer(list("blocks")?.[index], hidden, heads)
      : layerAt(fields, index, kinds, { kvHeads, mlp: size("intermediate") ?? 4 * hidden }),
  );
  const recurrent = recurrentOf(fields, widths);
  const recurrentLayers = layers.filter(({ mixer }) => mixer === "recurrent").length;
  const isUnplaced = recurrentLayers > 0 !== (recurrent !== undefined);
  const unknown = [
    ...unknownFields(config),
    ...layers.flatMap((layer) => layer.unknown ?? []),
    ...(isUnplaced ? [nameOf(recurrent ? "mambaState" : "layerKinds")] : []),
  ];
  if (unknown.length > 0) return { fields: [...new Set(unknown)] };

  const attending = layers.flatMap(({ mixer }) => (typeof mixer === "object" ? [mixer] : []));
  const mlps = layers.flatMap(({ mlp }) => mlp ?? []);
  const expertLayers = layers.filter(({ hasExperts }) => hasExperts).length;
  return {
    layers: count,
    hidden,
    heads,
    kvHeads: max(attending, (kind) => kind.kvHeads) ?? kvHeads,
    vocab: size("vocab") ?? DEFAULT_VOCAB,
    maxPositions: maxPositionsOf(size("positions"), section(config, "rope_scaling")),
    tiedEmbeddings: fields.flag("tied") === true,
    attention: groups(attending, (kind) => JSON.stringify(kind)).map(([, alike]) => ({
      ...attentionOf(fields, widths, alike[0] as AttentionKind),
      layers: alike.length,
    })),
    recurrent: recurrent && { ...recurrent, layers: recurrentLayers },
    mlp: {
      layers: mlps.length,
      parameters: widths.matrices * hidden * sum(mlps),
      intermediate: max(mlps) ?? 0,
    },
    experts: expertLayers > 0 ? { ...expertsOf(fields, widths), layers: expertLayers } : undefined,
    hasDraftHead: size("draftLayers") !== undefined,
    ...formatsOf(config, expertLayers > 0),
  };
}

function layerAt(
  fields: Fields,
  index: number,
  kinds: readonly unknown[] | undefined,
  { kvHeads, mlp }: { kvHeads: number; mlp: number },
): Layer {
  const { size, flag, list, family } = fields;
  const window = flag("usesWindow") === false ? undefined : size("window");
  const period = size("fullPeriod");
  const isFull = period ? (index + 1) % period === 0 : window === undefined;
  const implied = isFull ? "attention" : size("linearKeyDim") ? "linear" : "sliding";
  const kind = String(kinds?.[index] ?? implied);
  const ratio = list("compression")?.[index];

  let mixer: Layer["mixer"];
  if (/^(linear|mamba)/.test(kind)) mixer = "recurrent";
  else if (/^(sliding|chunked)/.test(kind))
    mixer = { kvHeads, window, compression: isSize(ratio) ? ratio : undefined };
  else if (/^(full_|deepseek_sparse_)?attention$/.test(kind)) mixer = { kvHeads };
  else if (kind !== "mlp" && kind !== "moe") return { unknown: `${fields.nameOf("layerKinds")} (${kind})` };

  // In Nemotron-H a layer is either a mixer or an MLP. In other families it is both.
  if (family === "nemotron_h")
    return { mixer, mlp: kind === "mlp" ? mlp : undefined, hasExperts: kind === "moe" };
  const hasExperts = routesAt(fields, index);
  return { mixer, hasExperts, mlp: hasExperts && !flag("expertsBesideMlp") ? undefined : mlp };
}

function routesAt({ size, list }: Fields, index: number): boolean {
  if ((size("experts") ?? 0) < 2 || list("denseLayers")?.includes(index)) return false;
  const listed = list("expertLayers")?.[index];
  if (listed !== undefined) return listed === 1 || listed === "sparse";
  return index >= (size("leadingDense") ?? 0) && (index + 1) % (size("expertPeriod") ?? 1) === 0;
}

/** A layer of a model found by architecture search, such as Nemotron-Super-49B. Either half may be missing. */
function searchedLayer(block: unknown, hidden: number, heads: number): Layer {
  const halves = ["attention", "ffn"].map((half) => section(isPlainObject(block) ? block : {}, half));
  const [attention, ffn] = halves as [Config, Config];
  const [group, multiple] = [attention.n_heads_in_group, ffn.ffn_mult];
  const isUnderstood =
    !halves.some((half) => half.replace_with_linear || half.sparsify) &&
    (attention.no_op || isSize(group)) &&
    (ffn.no_op || isSize(multiple));
  if (!isUnderstood) return { unknown: "block_configs" };
  const window = isSize(attention.window_length) ? attention.window_length : undefined;
  return {
    mixer: attention.no_op ? undefined : { kvHeads: heads / Number(group), window },
    mlp: ffn.no_op ? undefined : 256 * Math.ceil(Math.floor((2 * Number(multiple) * hidden) / 3) / 256),
  };
}

function maxPositionsOf(stated: number | undefined, scaling: Config): number | undefined {
  const { original_max_position_embeddings: original = stated, factor } = scaling;
  return stated && Math.max(stated, isSize(original) && isSize(factor) ? original * factor : 0);
}

function formatsOf(config: Config, hasExperts: boolean): Partial<ModelShape> {
  const quantisation = {
    ...section(config, "compression_config"),
    ...section(config, "quantization_config"),
  };
  const method = quantisation.quant_algo ?? quantisation.quant_method;
  const group = section(section(quantisation, "config_groups"), "group_0");
  const bits = [quantisation.bits, quantisation.w_bit, section(group, "weights").num_bits].find(isSize);
  const activationBits = section(group, "input_activations").num_bits ?? 16;
  const named =
    quantisation.load_in_8bit === true ? "w8a16" : typeof method === "string" ? method : undefined;
  const precision = bits ? `w${bits}a${activationBits}` : named;
  const spared = String(quantisation.ignore ?? quantisation.modules_to_not_convert);
  const isExpertsOnly = hasExperts && (method === "mxfp4" || (bits === 4 && /attn/.test(spared)));
  const {
    weight_block_size: block,
    kv_cache_scheme: cache,
    kv_cache_quant_algo: cacheAlgorithm,
  } = quantisation;
  const isCacheQuantised = cache || cacheAlgorithm || /^deepseek_v(32|4)/.test(String(config.model_type));
  return {
    precision: isExpertsOnly ? undefined : precision,
    expertPrecision: isExpertsOnly ? precision : config.expert_dtype?.toString(),
    cachePrecision: isCacheQuantised ? "fp8" : undefined,
    quantisationBlock: Array.isArray(block) ? block.find(isSize) : undefined,
  };
}
