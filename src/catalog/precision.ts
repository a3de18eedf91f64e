/** How many bytes a cell's weights and KV cache take, and how fast its matrix units run. */

import { isNotNil, minBy } from "es-toolkit";
import type { Setup } from "../domain/point.js";
import type { GpuSpec } from "./gpus.js";
import type { ModelSpec } from "./model-spec.js";

export interface WeightFormat {
  /** With the scales of a quantised format. */
  readonly bits: number;
  /** Of the arithmetic, where the GPU has the units. Weight-only formats multiply in 16 bits. */
  readonly computeBits: 4 | 8 | 16;
}

const UNQUANTISED: WeightFormat = { bits: 16, computeBits: 16 };

const FORMATS: readonly (readonly [RegExp, WeightFormat])[] = [
  [/nvfp4|w4a4/, { bits: 4.5, computeBits: 4 }],
  [/fp4/, { bits: 4.25, computeBits: 4 }],
  [/w4a8/, { bits: 4.25, computeBits: 8 }],
  [/w8a16|gptq.?(int8|8.?bit)|\bq8/, { bits: 8.25, computeBits: 16 }],
  [/fp8|float8|int8|w8a8|8.?bit/, { bits: 8, computeBits: 8 }],
  [/\bq[56]/, { bits: 5.5, computeBits: 16 }],
  [/\bi?q[23]|w[23]a16|[23].?bit/, { bits: 2.75, computeBits: 16 }],
  [/awq|gptq|int4|w4a16|4.?bit|nf4|bitsandbytes|gguf|\bi?q4/, { bits: 4.25, computeBits: 16 }],
];

function formatNamed(text: unknown): WeightFormat | undefined {
  const words = String(text ?? "").toLowerCase();
  return FORMATS.find(([spelling]) => spelling.test(words.replaceAll("_", "-")))?.[1];
}

/**
 * Of the routed experts, or of all weights where there are none: the narrowest format that anything states.
 * `fp16` beside an AWQ checkpoint describes only its activations.
 */
export function weightFormatOf(
  setup: Setup,
  model: Pick<ModelSpec, "precision" | "expertPrecision">,
): WeightFormat {
  const stated = [setup.precision, setup.quantization, setup.model, model.expertPrecision, model.precision];
  // Formats of 4.25 and 4.5 bits differ only in their scales, so the cell's word decides between them.
  return minBy(stated.map(formatNamed).filter(isNotNil), ({ bits }) => Math.floor(bits)) ?? UNQUANTISED;
}

/** Of all but the routed experts. FP4 checkpoints of a mixture leave these as the original has them. */
export function denseFormatOf(setup: Setup, model: ModelSpec): WeightFormat {
  const format = weightFormatOf(setup, model);
  const isSpared = model.experts && (model.expertPrecision || format.computeBits === 4);
  return isSpared ? (formatNamed(model.precision) ?? UNQUANTISED) : format;
}

/**
 * Bytes of one cached value. Without `kv_cache_dtype`, a `precision` of FP8 or FP4 is taken to describe the whole
 * deployment, as in vendors' recipes, unless it only repeats how the model's experts were released.
 */
export function kvValueBytes(setup: Setup, model: ModelSpec): number {
  const isRecipe =
    /fp8|nvfp4/i.test(String(setup.precision)) ||
    (/fp4/i.test(String(setup.precision)) && model.expertPrecision !== "mxfp4");
  const stated = setup.kv_cache_dtype ?? (isRecipe ? "fp8" : "auto");
  const format = formatNamed(stated === "auto" ? model.cachePrecision : stated);
  return (format?.bits ?? 16) / 8;
}

/** Whether `precision` alone makes the cache smaller than the engine would keep it. */
export function impliesFp8Cache(setup: Setup, model: ModelSpec | undefined): boolean {
  if (setup.kv_cache_dtype !== undefined) return false;
  if (!model) return /fp8|nvfp4/i.test(setup.precision ?? "");
  return kvValueBytes(setup, model) < kvValueBytes({ kv_cache_dtype: "auto" }, model);
}

export function peakTflops(gpu: GpuSpec, { computeBits }: WeightFormat): number {
  return (computeBits === 4 ? gpu.fp4Tflops : computeBits === 8 ? gpu.fp8Tflops : undefined) ?? gpu.tflops;
}
