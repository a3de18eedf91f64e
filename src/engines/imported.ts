/** Engines that slotune cannot launch, and knows only from imported results. */
import { type Traits, USUAL_TRAITS } from "./traits.js";

/** Text Generation Inference keeps the batch in Python, reduces with plain NCCL, and lets requests gather. */
const TGI: Traits = {
  ...USUAL_TRAITS,
  timings: { sequence_ms: 0.3, all_reduce_ms: 0.015, admission_lag: 3 },
};

/** TensorRT-LLM launches every kernel of a prefill from Python, schedules a step ahead, and tunes kernels on first use. */
const TRTLLM: Traits = {
  ...USUAL_TRAITS,
  isFamiliar: true,
  timings: { launch_ms: 0.5, admission_lag: 1.5, delay_steps: 2, rank_lag: 20, cold_start_ms: 1000 },
};

export const IMPORTED_ENGINES: readonly { readonly named: RegExp; readonly traits: Traits }[] = [
  { named: /trt|tensorrt/i, traits: TRTLLM },
  { named: /^tgis\b/i, traits: { ...TGI, hasGraphs: false } },
  { named: /^tgi\b|text.generation.inference/i, traits: TGI },
  { named: /transformers|^hf$/i, traits: { ...USUAL_TRAITS, hasGraphs: false } },
  { named: /ollama/i, traits: { ...USUAL_TRAITS, spillsToHost: true } },
];
