/**
 * What one GPU of a cell holds. This is the only place that sizes a KV cache:
 * KV bytes = min(memory × share, memory − margin) − weights − activations of one full step − runtime.
 * The margin, and the share where the cell states none, are those of the engine's release.
 */
import { sum } from "d3-array";
import { formatNumber } from "../domain/phrases.js";
import { numberAt, type Setup } from "../domain/point.js";
import { DEFAULT_OFFLOAD_GIB, offloads, speculates } from "../domain/serving.js";
import { engineTraitsOf } from "../engines/registry.js";
import type { GpuSpec } from "./gpus.js";
import { countAt, layoutOf } from "./layout.js";
import { type Attention, type ModelSpec, shareHeld } from "./model-spec.js";
import { denseFormatOf, kvValueBytes, weightFormatOf } from "./precision.js";

const GIB = 2 ** 30;
/** A cell that states no share of memory is ruled out only if it would not fit this one either, the most that operators give. */
const GENEROUS_SHARE = 0.95;
const DEFAULT_BLOCK_SIZE = 16;
/** The CUDA context, communication buffers and graphs: 1 to 2 GiB in vLLM's start-up logs. */
const RUNTIME_BYTES = 1.5 * GIB;
/** If a measured cell's weights seem not to fit, their format was misread. This share is then taken for the cache. */
const SHARE_IF_MISJUDGED = 0.25;

/** An EAGLE or MTP head is about one more layer, with a cache of its own. An n-gram drafter has neither. */
export function draftLayers(setup: Setup): number {
  return Number(speculates(setup) && !/ngram|suffix/i.test(String(setup.speculative_method)));
}

/** Bytes of the whole model. Embeddings stay in 16 bits. */
export function weightBytesOf(setup: Setup, model: ModelSpec) {
  return {
    dense: (model.denseParameters * denseFormatOf(setup, model).bits) / 8,
    experts: (model.expertParameters * weightFormatOf(setup, model).bits) / 8,
    embeddings: model.embeddingParameters * 2,
  };
}

function weightBytesPerGpu(setup: Setup, model: ModelSpec): number {
  const { tp, pp, ranks } = layoutOf(setup, model);
  const { dense, experts, embeddings } = weightBytesOf(setup, model);
  return ((dense + experts / ranks) * (1 + draftLayers(setup) / model.layers) + embeddings) / tp / pp;
}

/**
 * Cache bytes on one GPU for each token of a sequence, over all layers, where `share` is the part of the tokens
 * that counts in a layer. TP beyond the cache's heads copies them, so a latent is whole on every GPU of a rank.
 */
export function cacheBytes(setup: Setup, model: ModelSpec, share: (kind: Attention) => number): number {
  const { tp } = layoutOf(setup, model);
  const valueBytes = kvValueBytes(setup, model);
  const inLayer = (kind: Attention) =>
    share(kind) * Math.max(1, kind.cacheHeads / tp) * kind.cacheHeadValues * valueBytes +
    // An indexer keeps its keys in FP8.
    (kind.sparse?.keyValues ?? 0);
  return sum(model.attention, (kind) => kind.layers * inLayer(kind));
}

/** The state of one sequence's recurrent layers on one GPU. */
export function stateBytes(setup: Setup, model: ModelSpec): number {
  const { layers = 0, stateBytes: bytes = 0 } = model.recurrent ?? {};
  return (layers * bytes) / layoutOf(setup, model).tp;
}

/** On one GPU, in a sequence of `length`, over whose tokens its recurrent state is spread. */
export function kvBytesPerToken(setup: Setup, model: ModelSpec, length: number): number {
  const own = cacheBytes(setup, model, (kind) => shareHeld(kind, length)) + stateBytes(setup, model) / length;
  return (own * (1 + draftLayers(setup) / model.layers)) / layoutOf(setup, model).pp;
}

/** What one rank sets memory aside for before it sizes the cache. */
export interface BatchLimits {
  readonly tokenBudget: number;
  readonly maxSeqs: number;
}

/** The bytes that a cell may use on one GPU, its weights among them. A share that it leaves unstated is at least `leastShare`. */
function allowedBytes(setup: Setup, gpu: GpuSpec, activations: number, leastShare = 0): number {
  const rule = engineTraitsOf(setup).memory(setup);
  const share = numberAt(setup, "gpu_memory_utilization") ?? Math.max(rule.share, leastShare);
  return Math.min(gpu.memoryBytes * share, gpu.memoryBytes - (rule.marginBytes?.(activations) ?? 0));
}

/** The peak is the MLP's three 16-bit intermediates and a few hidden states, or the sampler's 32-bit logits. */
function activationBytes(setup: Setup, model: ModelSpec, { tokenBudget, maxSeqs }: BatchLimits): number {
  const { experts, hidden, mlp, vocab } = model;
  const width = experts ? experts.active * experts.intermediate : mlp.intermediate;
  const { tp } = layoutOf(setup, model);
  return Math.max(2 * tokenBudget * ((3 * width) / tp + 4 * hidden), 4 * 4 * maxSeqs * vocab);
}

/** The likely KV cache of one rank, for sequences of `length`. A cell that starts at all holds one. */
export function kvCacheOf(setup: Setup, model: ModelSpec, gpu: GpuSpec, length: number, batch: BatchLimits) {
  const blockSize = countAt(setup, "block_size") ?? DEFAULT_BLOCK_SIZE;
  const blocks = countAt(setup, "num_gpu_blocks_override");
  if (blocks) return { blockSize, kvTokens: blocks * blockSize };
  const tokens = likelyCacheBytes(setup, model, gpu, batch) / kvBytesPerToken(setup, model, length);
  return { blockSize, kvTokens: Math.max(length, tokens) };
}

export function likelyCacheBytes(setup: Setup, model: ModelSpec, gpu: GpuSpec, batch: BatchLimits): number {
  const stated = numberAt(setup, "kv_cache_memory_bytes");
  if (stated !== undefined) return stated;
  const activations = activationBytes(setup, model, batch);
  const allowed = allowedBytes(setup, gpu, activations);
  const weights = weightBytesPerGpu(setup, model);
  if (weights > gpu.memoryBytes) return allowed * SHARE_IF_MISJUDGED;
  const taken = weights + activations + RUNTIME_BYTES;
  const { leastShareOfFree = 0 } = engineTraitsOf(setup).memory(setup);
  const sizesItself = setup.gpu_memory_utilization === undefined;
  return Math.max(allowed - taken, sizesItself ? leastShareOfFree * (gpu.memoryBytes - taken) : 0);
}

/** The tokens that one replica keeps in host memory. Each GPU of a rank stores its own part, copies included. */
export function hostCacheTokens(setup: Setup, model: ModelSpec, length: number): number {
  if (!offloads(setup)) return 0;
  const { tp, pp } = layoutOf(setup, model);
  const bytes = (setup.kv_offloading_size ?? DEFAULT_OFFLOAD_GIB) * GIB;
  return bytes / (kvBytesPerToken(setup, model, length) * tp * pp);
}

/** Why one GPU cannot hold its weights and one sequence of `length`, even with nothing else in memory. */
export function memoryProblem(setup: Setup, model: ModelSpec, gpu: GpuSpec, length: number) {
  if (setup.cpu_offload_gb) return undefined;
  const gib = (bytes: number) => `${formatNumber(bytes / GIB)} GiB`;
  const allowed = allowedBytes(setup, gpu, 0, GENEROUS_SHARE);
  const weights = weightBytesPerGpu(setup, model);
  const { tp, ranks } = layoutOf(setup, model);
  const where = `per GPU at TP ${tp}${ranks > 1 ? ` on each of ${ranks} attention ranks` : ""}`;
  if (weights >= allowed) {
    return `the weights need ${gib(weights)} ${where}, and the ${gpu.name} offers ${gib(allowed)}`;
  }
  const cache = length > 0 ? length * kvBytesPerToken(setup, model, length) : 0;
  const blocks = countAt(setup, "num_gpu_blocks_override") ?? Number.POSITIVE_INFINITY;
  const blockTokens = blocks * (countAt(setup, "block_size") ?? DEFAULT_BLOCK_SIZE);
  if (blockTokens < length) {
    return `a context of ${formatNumber(length)} tokens does not fit the ${formatNumber(blockTokens)} of num_gpu_blocks_override`;
  }
  return weights + cache > allowed
    ? `a context of ${formatNumber(length)} tokens needs ${gib(cache)} of KV cache ${where}, ` +
        `and the weights leave at most ${gib(allowed - weights)}`
    : undefined;
}
