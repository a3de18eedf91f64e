/** Hardware for points whose model or GPU the catalog lacks. Calibration scales it until it matches them. */
import { findGpu, type GpuSpec, gpuOf } from "../catalog/gpus.js";
import { type ModelSpec, specOf } from "../catalog/model-spec.js";
import { modelOf, statedParameters } from "../catalog/models.js";
import type { Context } from "../core/context.js";
import type { Setup } from "../core/point.js";

export interface Hardware {
  readonly model: ModelSpec;
  readonly gpu: GpuSpec;
  /** `sized`: not in the catalog, but its name tells its size. */
  readonly modelIs: "known" | "sized" | "unknown";
  readonly gpuIsKnown: boolean;
}

const TYPICAL_PARAMETERS = 8e9;
const TYPICAL_GPU = findGpu("H100") as GpuSpec;

/** The size words of the T5 family, which later families borrowed. */
const SIZE_WORDS: readonly (readonly [RegExp, number])[] = [
  [/[-_]xxl\b/i, 11e9],
  [/[-_]xl\b/i, 3e9],
  [/t5[-_]large\b/i, 0.8e9],
];

export function hardwareOf(setup: Setup, context: Context): Hardware {
  const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
  const name = String(setup.model ?? "");
  const parameters = statedParameters(name) ?? SIZE_WORDS.find(([word]) => word.test(name))?.[1];
  return {
    model: model ?? modelOfSize(name, parameters ?? TYPICAL_PARAMETERS),
    gpu: gpu ?? TYPICAL_GPU,
    modelIs: model ? "known" : parameters ? "sized" : "unknown",
    gpuIsKnown: gpu !== undefined,
  };
}

/** Dense models have about 12 × layers × hidden² parameters, with hidden about 128 × layers. */
function modelOfSize(name: string, parameters: number): ModelSpec {
  const layers = Math.max(2, Math.round(Math.cbrt(parameters / (12 * 128 * 128))));
  const hidden = Math.sqrt(parameters / (12 * layers));
  const body = { layers, hidden, heads: hidden / 128, kvHeads: 8, headDim: 128, vocab: 32_000 };
  // A name such as `80B-A3B` gives the parameters that one token uses.
  const activeShare = (Number(/-a(\d+(?:\.\d+)?)b\b/i.exec(name)?.[1]) * 1e9) / parameters;
  if (!(activeShare > 0 && activeShare < 1)) return specOf(name, { ...body, intermediate: 3.2 * hidden });
  const active = modelOfSize("", parameters * activeShare);
  const experts = { count: Math.round(8 / activeShare), active: 8, intermediate: active.intermediate / 8 };
  return specOf(name, { ...active, experts });
}
