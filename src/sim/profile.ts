/** The simulator from first principles: catalog figures and no measurements. */

import { findGpu, GPU_NAMES, gpuOf } from "../catalog/gpus.js";
import { MODEL_NAMES, modelOf, unreadFields } from "../catalog/models.js";
import { ruleOut } from "../catalog/rule-out.js";
import { nearestWord } from "../domain/errors.js";
import type { Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import { profileOf } from "./cost/profile-coefficients.js";
import { type Job, jobOf, loadFor, workloadFor } from "./job.js";
import { simulate } from "./simulate.js";
import type { Simulator } from "./simulator.js";

export interface ProfileOptions extends Partial<Pick<Job, "seed" | "sample" | "slowdown" | "warmedUp">> {
  /** Exactly so many are simulated. By default, as many as suit the load. */
  readonly requests?: number;
}

export function profileSimulator(
  context: Context,
  { requests, seed = 0, ...options }: ProfileOptions = {},
): Simulator {
  return (setup) => {
    const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
    const job = model && gpu && !ruleOut(setup, context) && jobOf(setup, context, model, gpu);
    if (!job) return undefined;
    return simulate(
      setup,
      { ...job, ...options, seed, ...(requests !== undefined && { requests, sample: "exact" }) },
      profileOf(setup, job.deployment.gpu),
    );
  };
}

/** Why `profileSimulator` has no answer for a setup, with the remedy. Undefined when it has one. */
export function whyNotSimulated(setup: Setup, context: Context): string | undefined {
  if (!modelOf(setup, context)) return unknownModel(setup.model, context);
  if (!gpuOf(setup, context)) return unknownGpu(setup.gpu);
  const workload = workloadFor(setup, context);
  if (!workload) return "the request lengths are not stated; give --input-len and --output-len, or a trace";
  if (!loadFor(setup, workload)) return "the load is not stated; give a --rate or a --concurrency above 0";
  const reason = ruleOut(setup, context);
  return reason && `this cell cannot start: ${reason}; change its settings with --set, as in --set tp=2`;
}

function unknownModel(name: string | undefined, context: Context): string {
  const unread = unreadFields(context);
  if (unread.length > 0) {
    return (
      `the model's config.json has ${unread.join(", ")}, which ${unread.length > 1 ? "change" : "changes"} the architecture ` +
      "in a way that the simulator does not understand; give measurements, to which a model of its size can be fitted"
    );
  }
  if (context.modelConfig) {
    return "the model's config.json lacks num_hidden_layers, hidden_size or num_attention_heads; give the config.json of a language model";
  }
  if (name === undefined) return "the model is not stated; give --model";
  const base = String(name)
    .replace(/.*\//, "")
    .replace(/(?<=\db)-(instruct|chat|base|it|hf|awq|gptq|fp8).*/i, "");
  return (
    `the model ${name} is not in the catalog, and no config.json was found for it here or on the Hugging Face hub; ` +
    "give that file with --model-config (model_config in a study), " +
    `or ${choices(nearestWord(base, MODEL_NAMES), MODEL_NAMES)}`
  );
}

function unknownGpu(name: string | undefined): string {
  if (name === undefined) return "the GPU is not stated; give --gpu";
  if (/[,;+]/.test(name)) return `${name} names several GPUs, and one simulation takes one; give one of them`;
  const families = GPU_NAMES.map((known) => known.replace(/ (SXM|PCIe|NVL|\d+GB).*/, ""));
  const nearest = nearestWord(String(name), families);
  return (
    `the GPU ${name} is not in the catalog; give its name, memory_gb, bandwidth_gb_s and tflops under gpu ` +
    `in the study, or ${choices(nearest && findGpu(nearest)?.name, GPU_NAMES)}`
  );
}

function choices(nearest: string | undefined, known: readonly string[]): string {
  return nearest === undefined ? `use one of ${known.join(", ")}` : `did you mean ${nearest}?`;
}
