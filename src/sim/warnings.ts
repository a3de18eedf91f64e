/** What a simulated figure leaves out or takes for granted. */
import { isNotNil, uniq } from "es-toolkit";
import { gpuOf } from "../catalog/gpus.js";
import { modelOf, unreadFields } from "../catalog/models.js";
import { varyingKnobs } from "../domain/cell.js";
import { canonical, knobOf } from "../domain/knobs.js";
import { cellOf, type Point, type Setup } from "../domain/point.js";
import { speculates } from "../domain/serving.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import { engineTraitsOf } from "../engines/registry.js";
import { assumedAcceptance } from "./cost/speculation.js";

/** Flags that the catalog reads although they have no row in the knob table. */
const SIZING_FLAGS = ["kv_cache_memory_bytes", "num_gpu_blocks_override"];

function isModelled(knob: string): boolean {
  return Boolean(knobOf(knob)?.simulated || knobOf(knob)?.descriptive) || SIZING_FLAGS.includes(knob);
}

/** A knob that all the `measured` points and all the setups agree on needs no model, so it is not named. */
export function simulatorWarnings(
  stated: readonly Setup[],
  context: Context,
  measured: readonly Point[] = [],
): string[] {
  const setups = stated.map((setup) => canonical(withFixedKnobs(setup, context)));
  const varying = measured.length > 0 ? varyingKnobs([...stated, ...measured]) : [];
  const ignored = uniq(setups.flatMap((setup) => Object.keys(cellOf(setup)))).filter(
    (knob) => !isModelled(knob) && (measured.length === 0 || varying.includes(knob)),
  );
  const unread = unreadFields(context);
  return uniq(
    [
      ignored.length > 0
        ? `The simulator does not model ${ignored.join(", ")}: only measurements can show what ${ignored.length > 1 ? "they do" : "it does"}.`
        : undefined,
      unread.length > 0
        ? `The model's config.json is not used, because ${unread.join(", ")} in it is not understood.`
        : undefined,
      ...setups.flatMap((setup) => assumptionsIn(setup, context)),
    ].filter(isNotNil),
  );
}

function assumptionsIn(setup: Setup, context: Context): string[] {
  const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
  const isDense = model !== undefined && model.experts === undefined;
  const isGuessed = speculates(setup) && setup.speculative_acceptance === undefined;
  return [
    model?.isNearName &&
      `${setup.model} is not in the catalog, and is taken to have the dimensions of ${model.name}; if it has not, give its config.json with --model-config.`,
    gpu?.isNearName &&
      `${setup.gpu} is not in the catalog, and is taken for the ${gpu.name}; if it differs, give its figures under gpu in the study.`,
    isDense &&
      setup.enable_expert_parallel &&
      `enable_expert_parallel has no effect: ${setup.model} has no experts.`,
    !engineTraitsOf(setup).isFamiliar &&
      `The simulator has no model of the engine ${setup.engine}, and schedules it as vLLM.`,
    isGuessed &&
      `Where it is not measured, each draft token is assumed to be kept with a chance of ${assumedAcceptance(setup)}; set speculative_acceptance to assume another.`,
    speculates(setup) &&
      setup.speculative_method === undefined &&
      "speculative_method is not stated. The simulator assumes a trained draft head, while a launched engine drafts from n-grams; state it.",
  ].filter((warning) => typeof warning === "string");
}
