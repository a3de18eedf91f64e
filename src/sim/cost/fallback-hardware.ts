/** Hardware for points whose model or GPU the catalog lacks. Calibration scales it until it matches them. */
import { clamp } from "es-toolkit";
import { findGpu, type GpuSpec, gpuOf } from "../../catalog/gpus.js";
import { shapeOfConfig } from "../../catalog/model-config.js";
import { type ModelShape, type ModelSpec, specOf } from "../../catalog/model-spec.js";
import { modelOf, statedParameters } from "../../catalog/models.js";
import type { Setup } from "../../domain/point.js";
import type { Context } from "../../domain/study-context.js";

export interface Hardware {
  readonly model: ModelSpec;
  readonly gpu: GpuSpec;
  /** `sized`: not in the catalog, but its name tells its size. */
  readonly modelIs: "known" | "sized" | "unknown";
  readonly gpuIsKnown: boolean;
}

/** A step of a dense model slows evenly as the batch grows; one of experts slows quickly at first, then hardly. */
export type Architecture = "dense" | "experts";

/** The model's parameters in all, and those that one token uses. */
const TYPICAL_PARAMETERS = { dense: [8e9, 8e9], experts: [32e9, 4e9] } as const;
const ACTIVE_EXPERTS = 8;
const TYPICAL_GPU = findGpu("H100") as GpuSpec;

/** The size words of the T5 family, which later families borrowed. */
const SIZE_WORDS: readonly (readonly [RegExp, number])[] = [
  [/[-_]xxl\b/i, 11e9],
  [/[-_]xl\b/i, 3e9],
  [/t5[-_]large\b/i, 0.8e9],
];

export function hardwareOf(setup: Setup, context: Context, architecture: Architecture = "dense"): Hardware {
  const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
  const name = String(setup.model ?? "");
  const parameters = statedParameters(name) ?? SIZE_WORDS.find(([word]) => word.test(name))?.[1];
  // A name such as `80B-A3B` also gives the parameters that one token uses.
  const active = Number(/-a(\d+(?:\.\d+)?)b\b/i.exec(name)?.[1]) * 1e9 || parameters;
  const [total, used] = parameters && active ? [parameters, active] : TYPICAL_PARAMETERS[architecture];
  return {
    model: model ?? modelOfSize(name, total, used),
    gpu: gpu ?? TYPICAL_GPU,
    modelIs: model ? "known" : parameters ? "sized" : "unknown",
    gpuIsKnown: gpu !== undefined,
  };
}

/** Dense models have about 12 × layers × hidden² parameters, with hidden about 128 × layers. */
function modelOfSize(name: string, parameters: number, activeParameters: number): ModelSpec {
  const layers = clamp(Math.round(Math.cbrt(activeParameters / (12 * 128 * 128))), 2, 1000);
  const hidden = Math.sqrt(activeParameters / (12 * layers));
  const intermediate = 3.2 * hidden;
  const count = Math.round((ACTIVE_EXPERTS * parameters) / activeParameters);
  const experts = {
    num_experts: count,
    num_experts_per_tok: ACTIVE_EXPERTS,
    moe_intermediate_size: intermediate / ACTIVE_EXPERTS,
  };
  const shape = shapeOfConfig({
    ...{ num_hidden_layers: layers, hidden_size: hidden, intermediate_size: intermediate },
    ...{ num_attention_heads: hidden / 128, num_key_value_heads: 8, head_dim: 128 },
    ...(count > ACTIVE_EXPERTS && experts),
  });
  return specOf(name, shape as ModelShape);
}
