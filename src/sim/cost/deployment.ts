/** A cell on its hardware, with the engine's defaults filled in. */

import type { GpuSpec } from "../../catalog/gpus.js";
import { countAt, layoutOf, sideOf } from "../../catalog/layout.js";
import {
  cacheBytes,
  draftLayers,
  hostCacheTokens,
  kvBytesPerToken,
  kvCacheOf,
  stateBytes,
  weightBytesOf,
} from "../../catalog/memory.js";
import { type ModelSpec, shareRead } from "../../catalog/model-spec.js";
import { denseFormatOf, peakTflops, weightFormatOf } from "../../catalog/precision.js";
import { hasConnector } from "../../domain/cell.js";
import type { Setup } from "../../domain/point.js";
import { isPair, offloads } from "../../domain/serving.js";
import { engineTraitsOf } from "../../engines/registry.js";
import { batchDefaults } from "../../engines/vllm/traits.js";
import { draftTokensOf } from "./speculation.js";

export type Worker = Readonly<ReturnType<typeof workerOn>>;

/** The workers that produce output tokens. In a pair, others prefill for them. */
export type Deployment = Worker & { readonly prefill?: Worker };

/** `length` is the prompt plus the output of a typical request. */
export function deploymentOf(setup: Setup, model: ModelSpec, gpu: GpuSpec, length: number): Deployment {
  if (!isPair(setup)) return workerOn(setup, model, gpu, length, false);
  // The prefill side drafts nothing, and the decode side has no prefixes to look up.
  const prefill = workerOn(
    { ...sideOf(setup, "prefill"), num_speculative_tokens: 0 },
    model,
    gpu,
    length,
    true,
  );
  return {
    ...workerOn(sideOf(setup, "decode"), model, gpu, length, true),
    hostTokens: 0,
    connector: false,
    setup,
    prefill,
  };
}

function workerOn(setup: Setup, model: ModelSpec, gpu: GpuSpec, length: number, isPaired: boolean) {
  const layout = layoutOf(setup, model);
  const traits = engineTraitsOf(setup);
  const defaults = batchDefaults(gpu);
  const ofOneRank = (knob: keyof typeof defaults) => {
    const stated = countAt(setup, knob);
    return stated === undefined
      ? defaults[knob]
      : Math.ceil(stated / (traits.limitsAllRanks ? layout.ranks : 1));
  };
  const tokenBudget = ofOneRank("max_num_batched_tokens");
  const maxSeqs = Math.min(ofOneRank("max_num_seqs"), tokenBudget);
  return {
    ...layout,
    setup,
    model,
    gpu,
    length,
    weightBytes: weightBytesOf(setup, model),
    denseTflops: peakTflops(gpu, denseFormatOf(setup, model)),
    expertTflops: peakTflops(gpu, weightFormatOf(setup, model)),
    /** The bytes that one token takes in the cache of one GPU. */
    kvBytesPerToken: kvBytesPerToken(setup, model, length),
    /** The bytes read per token, and the state's bytes, are summed over one GPU from each pipeline stage. */
    readBytesPerToken: cacheBytes(setup, model, (kind) => shareRead(kind, length)),
    stateBytes: stateBytes(setup, model),
    /** The limit on sequences applies to one data-parallel rank. The cache's size is per rank too. */
    maxSeqs,
    tokenBudget,
    ...kvCacheOf(setup, model, gpu, length, { tokenBudget, maxSeqs }),
    hostTokens: hostCacheTokens(setup, model, length),
    draftTokens: draftTokensOf(setup),
    draftLayers: draftLayers(setup),
    eager: setup.enforce_eager ?? !traits.hasGraphs,
    mixesSteps: traits.mixesSteps,
    /** Whether its connector inspects every token. One that only hands prompts to a decode worker does not. */
    connector: offloads(setup) || (!isPaired && hasConnector(setup)),
    isPaired,
  };
}
