/** A model as kinds of layer, and the parameter counts that follow. Norms, biases and draft heads are left out. */
import { sumBy } from "es-toolkit";

/** Attention layers of one kind. */
export interface Attention {
  readonly layers: number;
  /** Of one layer, as are the figures below. */
  readonly parameters: number;
  /** A token caches this many vectors, which TP can share out. A latent is a single one. */
  readonly cacheHeads: number;
  readonly cacheHeadValues: number;
  /** For one query and one key. Latent attention decodes on the latent itself, which takes more. */
  readonly flopsPerPair: { readonly prefill: number; readonly decode: number };
  /** Only the latest tokens are kept as they are. */
  readonly window?: number;
  /** Beyond the window, this many tokens are kept as one. */
  readonly compression?: number;
  /** Sparse attention: an indexer with one small key for each token picks the few that are read. */
  readonly sparse?: { readonly tokens: number; readonly heads: number; readonly keyValues: number };
  /** Its projections pass through a low rank, which takes more kernels. */
  readonly isLatent?: boolean;
}

/** Mamba or linear attention: a state of fixed size for each sequence, in place of a cache. */
export interface Recurrent {
  readonly layers: number;
  /** Of one layer, as is the state. */
  readonly parameters: number;
  readonly stateBytes: number;
}

export interface Experts {
  readonly layers: number;
  readonly count: number;
  /** Routed experts that each token visits. */
  readonly active: number;
  readonly intermediate: number;
  /** Of one expert. */
  readonly parameters: number;
  /** Of one layer's router, shared experts and projections. */
  readonly sharedParameters: number;
}

export interface ModelShape {
  readonly layers: number;
  readonly hidden: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly vocab: number;
  readonly maxPositions?: number;
  readonly tiedEmbeddings?: boolean;
  readonly attention: readonly Attention[];
  readonly recurrent?: Recurrent;
  /** Plain MLPs: the parameters of them all, and the greatest width. */
  readonly mlp: { readonly layers: number; readonly parameters: number; readonly intermediate: number };
  readonly experts?: Experts;
  /** The checkpoint holds layers for multi-token prediction (MTP). */
  readonly hasDraftHead?: boolean;
  /** How the checkpoint stores its weights, when not in 16 bits. */
  readonly precision?: string;
  /** Where the routed experts are stored in a format of their own. */
  readonly expertPrecision?: string;
  /** The format that the checkpoint asks for its KV cache. */
  readonly cachePrecision?: string;
  /** The side of an FP8 quantisation block, which a shard may not cut. */
  readonly quantisationBlock?: number;
}

export interface ModelSpec extends ModelShape {
  readonly name: string;
  readonly parameters: number;
  /** Those that one token uses. */
  readonly activeParameters: number;
  /** All but the routed experts and the embeddings. */
  readonly denseParameters: number;
  readonly expertParameters: number;
  readonly embeddingParameters: number;
  /** Where `maxPositions` is not known for sure: that of the model's nearest relative. */
  readonly likelyPositions?: number;
  /** The name only contains this catalog entry's, as a fine-tune's does. */
  readonly isNearName?: boolean;
}

export function specOf(name: string, shape: ModelShape): ModelSpec {
  const { attention, recurrent, mlp, experts } = shape;
  const denseParameters =
    sumBy([...attention, ...(recurrent ? [recurrent] : [])], (kind) => kind.layers * kind.parameters) +
    mlp.parameters +
    (experts ? experts.layers * experts.sharedParameters : 0);
  const oneExpert = experts ? experts.layers * experts.parameters : 0;
  const expertParameters = oneExpert * (experts?.count ?? 0);
  const embeddingParameters = (shape.tiedEmbeddings ? 1 : 2) * shape.vocab * shape.hidden;
  return {
    ...shape,
    name,
    parameters: denseParameters + expertParameters + embeddingParameters,
    activeParameters: denseParameters + oneExpert * (experts?.active ?? 0) + embeddingParameters,
    denseParameters,
    expertParameters,
    embeddingParameters,
  };
}

/** The share of a sequence's `length` tokens that such a layer keeps in its cache. */
export function shareHeld({ window, compression }: Attention, length: number): number {
  if (window === undefined) return 1;
  return Math.min(1, window / length) + (compression ? 1 / compression : 0);
}

/** The share of them that one query reads. */
export function shareRead(kind: Attention, length: number): number {
  const picked = kind.sparse ? (kind.sparse.tokens + (kind.window ?? 0)) / length : Number.POSITIVE_INFINITY;
  return Math.min(shareHeld(kind, length), picked);
}
