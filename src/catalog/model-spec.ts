/** The dimensions of a transformer, and the parameter counts that follow. Norms and biases are left out. */

export interface Experts {
  readonly count: number;
  /** Routed experts that each token visits. */
  readonly active: number;
  readonly intermediate: number;
  /** Total width of the experts that every token visits. */
  readonly sharedIntermediate?: number;
  /** Layers with a plain MLP in place of experts. */
  readonly denseLayers?: number;
}

/** Multi-head latent attention: the cache holds one compressed vector per token and layer. */
export interface Latent {
  readonly kvRank: number;
  readonly queryRank?: number;
  readonly ropeDim: number;
  readonly valueDim: number;
}

export interface ModelShape {
  readonly layers: number;
  readonly hidden: number;
  readonly heads: number;
  readonly kvHeads: number;
  /** With latent attention, the part of a head that has no rotary position. */
  readonly headDim: number;
  readonly intermediate: number;
  readonly vocab: number;
  readonly maxPositions?: number;
  readonly tiedEmbeddings?: boolean;
  /** Two matrices to an MLP rather than the usual three. */
  readonly ungated?: boolean;
  readonly experts?: Experts;
  readonly latent?: Latent;
  /** Layers that attend only to the latest tokens. A recurrent layer has a window of 0. */
  readonly window?: { readonly tokens: number; readonly layers: number };
  /** How the checkpoint stores its weights, when not in 16 bits. */
  readonly precision?: string;
  /** Only the routed experts are quantised. */
  readonly quantisedExpertsOnly?: boolean;
  /** The side of an FP8 quantisation block, which a shard may not cut. */
  readonly quantisationBlock?: number;
}

export interface ModelSpec extends ModelShape {
  readonly name: string;
  readonly parameters: number;
  /** Those that one token uses. */
  readonly activeParameters: number;
  /** Attention, plain MLPs, shared experts and routers. */
  readonly denseParameters: number;
  readonly expertParameters: number;
  readonly embeddingParameters: number;
}

export function specOf(name: string, shape: ModelShape): ModelSpec {
  const { layers, hidden, experts } = shape;
  const mlp = (width: number) => (shape.ungated ? 2 : 3) * hidden * width;
  const expertLayers = experts ? layers - (experts.denseLayers ?? 0) : 0;
  const denseParameters =
    layers * attentionParameters(shape) +
    (layers - expertLayers) * mlp(shape.intermediate) +
    expertLayers * (mlp(experts?.sharedIntermediate ?? 0) + hidden * (experts?.count ?? 0));
  const oneExpert = expertLayers * mlp(experts?.intermediate ?? 0);
  const expertParameters = oneExpert * (experts?.count ?? 0);
  const embeddingParameters = (shape.tiedEmbeddings ? 1 : 2) * shape.vocab * hidden;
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

function attentionParameters({ hidden, heads, kvHeads, headDim, latent }: ModelShape): number {
  if (!latent) return 2 * hidden * headDim * (heads + kvHeads);
  const { kvRank, queryRank, ropeDim, valueDim } = latent;
  const queryWidth = heads * (headDim + ropeDim);
  const query = queryRank ? queryRank * (hidden + queryWidth) : hidden * queryWidth;
  const keysAndValues = hidden * (kvRank + ropeDim) + kvRank * heads * (headDim + valueDim);
  return query + keysAndValues + heads * valueDim * hidden;
}
