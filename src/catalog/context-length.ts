/** The context that a cell's KV cache can hold. vLLM refuses to start unless one request of its whole context fits. */
import type { Setup } from "../domain/point.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import { engineFor } from "../engines/registry.js";
import { gpuOf } from "./gpus.js";
import { sidesOf } from "./layout.js";
import { kvBytesPerToken, likelyCacheBytes } from "./memory.js";
import { modelOf } from "./models.js";

/** The real cache can be as small as this share of the estimate. */
const SAFE_SHARE = 0.8;
const STEP_TOKENS = 256;

export interface ContextFit {
  /** The model's own context. */
  readonly full: number;
  /** The longest context that fits by the estimate, and the longest that fits even if the estimate is too large. */
  readonly likely: number;
  readonly safe: number;
}

/** Undefined when too little is known of the model or the GPU. */
export function contextFitOf(stated: Setup, context: Context): ContextFit | undefined {
  const setup = withFixedKnobs(stated, context);
  const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
  const full = model?.maxPositions ?? model?.likelyPositions;
  if (!model || !gpu || !full) return undefined;
  const { max_num_batched_tokens: tokenBudget = 0, max_num_seqs: maxSeqs = 0 } = {
    ...engineFor(undefined).defaults(gpu),
    ...setup,
  };
  const longestIn = (share: number) => {
    const fits = (length: number) =>
      sidesOf(setup).every(
        (side) =>
          length * kvBytesPerToken(side, model, length) <=
          share * likelyCacheBytes(side, model, gpu, { tokenBudget, maxSeqs }),
      );
    if (fits(full)) return full;
    // A longer context never needs less memory, so the limit is found by bisection.
    let [fitting, tooLong] = [0, Math.ceil(full / STEP_TOKENS)];
    while (tooLong - fitting > 1) {
      const middle = Math.floor((fitting + tooLong) / 2);
      if (fits(middle * STEP_TOKENS)) fitting = middle;
      else tooLong = middle;
    }
    return fitting * STEP_TOKENS;
  };
  return { full, likely: longestIn(1), safe: longestIn(SAFE_SHARE) };
}
