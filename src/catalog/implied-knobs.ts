/** What a command must set beyond a cell's own knobs, so that it starts, and runs as the figures assumed. */

import type { Cell, Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { longestRequest, workloadOf } from "../domain/workload.js";
import { AUTO_CONTEXT } from "../engines/engine.js";
import { flagNameOf, splitFlags } from "../engines/flags.js";
import { fixedKnobsOf } from "../engines/read-flags.js";
import { engineFor, isTemplate } from "../engines/registry.js";
import { contextFitOf } from "./context-length.js";
import { modelOf } from "./models.js";
import { impliesFp8Cache } from "./precision.js";

/** The knobs that neither the cell nor `engine.args` state. A template's command is all the user's own. */
export function impliedKnobs(config: EngineConfig, setup: Setup, context: Context): Cell {
  const { selectsPrecision } = engineFor(config.kind);
  if (isTemplate(config.kind)) return {};
  const stated = { ...fixedKnobsOf(config), ...setup };
  const { precision = "", model = "" } = setup;
  const spec = modelOf(setup, context);
  // The engines find a checkpoint's own format, and refuse a --quantization that names another.
  const isQuantised = /fp[48]|int[48]|awq|gptq|w[48]a\d/i.test(model) || spec?.precision !== undefined;
  const precise: Cell = selectsPrecision
    ? {
        quantization: /^fp8/i.test(precision) && !isQuantised ? "fp8" : undefined,
        kv_cache_dtype: impliesFp8Cache(setup, spec) ? "fp8" : undefined,
      }
    : {};
  const implied = Object.entries({
    ...precise,
    max_model_len: contextLimitOf(config, stated as Setup, context),
  });
  return Object.fromEntries(
    implied.filter(([knob, value]) => value !== undefined && stated[knob] === undefined),
  );
}

/** The `max_model_len` that lets an engine start where the full context may not fit. It is never less than what fits. */
function contextLimitOf(config: EngineConfig, setup: Setup, context: Context): number | undefined {
  const { contextMustFit, flags } = engineFor(config.kind);
  const isInArgs = splitFlags(flags, config.args ?? []).some(
    ({ name }) => name === flagNameOf(flags, "max_model_len"),
  );
  const fit = contextMustFit && !isInArgs ? contextFitOf(setup, context) : undefined;
  if (!fit || fit.safe === fit.full) return undefined;
  if (contextMustFit?.hasAuto(setup.engine_version)) return AUTO_CONTEXT;
  const workload = context.workload ?? workloadOf(setup);
  const length = Math.max(fit.safe, workload ? longestRequest(workload) : 0);
  return length > 0 && length < fit.full ? length : undefined;
}
