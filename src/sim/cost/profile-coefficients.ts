/** The simulator's coefficients before calibration, for one engine on one GPU. */

import type { GpuSpec } from "../../catalog/gpus.js";
import type { Setup } from "../../domain/point.js";
import { engineTraitsOf } from "../../engines/registry.js";
import { type Coefficients, PROFILE } from "./coefficients.js";

/** The best matrix product reaches 51% of the peak on the MI300X's silicon, against 73% to 87% on NVIDIA's GPUs. */
const ON_CDNA3: Partial<Coefficients> = { matmul_rate: 0.42, attention_rate: 0.33 };

export function profileOf(setup: Setup, gpu?: GpuSpec): Coefficients {
  return {
    ...PROFILE,
    ...(/^MI3[02]/.test(gpu?.name ?? "") && ON_CDNA3),
    ...engineTraitsOf(setup).timings,
  };
}
