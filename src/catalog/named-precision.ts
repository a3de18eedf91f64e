/**
 * Keeps a reference and a baseline from a lossy setting that the user did not name. A study's `precision`, `set` and
 * `engine.args` hold for the cells that it tries, and say nothing of the server that runs today.
 */
import { omit, pickBy } from "es-toolkit";
import { isLossier, isLossyKnob, lossierKnobs } from "../domain/lossy.js";
import type { Point, Setup } from "../domain/point.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import { modelOf } from "./models.js";
import { impliesFp8Cache, weightFormatOf } from "./precision.js";

/** The cell with the FP8 cache that its `precision` implies written out. */
export function withImpliedCache<Stated extends Point>(cell: Stated, context: Context): Stated {
  const setup = withFixedKnobs(cell, context) as Point as Setup;
  return impliesFp8Cache(setup, modelOf(setup, context)) ? { ...cell, kv_cache_dtype: "fp8" } : cell;
}

/** The cell without that cache. */
export function withoutImpliedCache(cell: Setup, context: Context): Setup {
  return withImpliedCache(cell, context) === cell ? cell : { ...cell, kv_cache_dtype: "auto" };
}

/** The knobs on which a cell keeps fewer bits than the baseline. Naming the checkpoint's own format loses nothing. */
export function lossierThanBaseline(cell: Point, baseline: Point, context: Context): string[] {
  const stated = withFixedKnobs(cell, context) as Setup;
  const model = modelOf(stated, context) ?? {};
  const bitsOf = (point: Point) =>
    Math.floor(weightFormatOf({ ...point, model: cell.model } as Setup, model).bits);
  const hasNarrowerWeights = bitsOf(stated) < bitsOf(baseline);
  return lossierKnobs(stated, baseline).filter(
    (knob) => hasNarrowerWeights || !["precision", "quantization"].includes(knob),
  );
}

/** The cell at the baseline's own precision. What `engine.args` set cannot be taken back. */
export function atBaselinePrecision(cell: Setup, baseline: Point, context: Context): Setup {
  const today = withImpliedCache({ ...baseline, model: cell.model }, { ...context, fixedKnobs: {} });
  const lossier = lossierThanBaseline(withImpliedCache(cell, context), today, context);
  if (lossier.length === 0 && !isLossier(cell)) return cell;
  const isFree = (knob: string) => context.fixedKnobs?.[knob] === undefined;
  const named = pickBy(baseline, (_, knob) => isLossyKnob(`${knob}`) && isFree(`${knob}`));
  const plain = { ...omit(cell, lossier), ...named } as Setup;
  // A cell that states no precision would be given the study's again.
  const precision =
    baseline.precision ?? baseline.quantization ?? modelOf(cell, context)?.precision ?? "bf16";
  const whole = lossier.includes("precision") ? { ...plain, precision } : plain;
  return baseline.precision === undefined ? withoutImpliedCache(whole, context) : whole;
}
