/** The reference: the cell whose answers the others must give. It is as near to the engine's defaults as the study allows. */
import { mapValues } from "es-toolkit";
import { contextFitOf } from "../catalog/context-length.js";
import { ruleOut } from "../catalog/rule-out.js";
import { knobOf, PARALLEL_KNOBS } from "../domain/knobs.js";
import { isLossy, isLossyKnob } from "../domain/lossy.js";
import { type Cell, gpusOf, type Setup, type Value } from "../domain/point.js";
import { cellsOf, TP_SIZES } from "../domain/space.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { wordsOf } from "../engines/command.js";
import { placeholdersIn } from "../engines/placeholders.js";

/** Values by which an engine's own flag is left to the engine. */
export const UNSET = /^(false|off|no|none|0|auto|default)$/i;

export interface ReferenceOptions {
  /** The space's values for each knob, and the one among them that is nearest to the engine's default. */
  readonly values: Readonly<Record<string, readonly Value[]>>;
  readonly nearest: Cell;
  readonly engineDefaults: Cell;
  readonly engine?: EngineConfig;
  readonly context: Context;
  /** Undefined for a cell that needs more GPUs than the study has. */
  setupOf(cell: Cell): Setup | undefined;
}

/**
 * The reference's knobs on the space's smallest layout that holds the model's whole context, as the engine's defaults
 * need, or else on the smallest that starts at all. Undefined where none does.
 */
export function defaultReference(options: ReferenceOptions): Cell | undefined {
  const { values, context, setupOf } = options;
  const plain = mapValues(values, (choices, knob) => plainValue(knob, choices, options));
  const listed = Object.entries(values).filter(([knob]) => PARALLEL_KNOBS.includes(knob));
  const bySize = (layouts: Cell[]) => layouts.sort((a, b) => gpusOf(a) - gpusOf(b));
  // The space's own layouts come first, because a reference that may win costs no extra launch.
  const own = bySize(cellsOf(Object.fromEntries(listed)));
  // Some mixtures of experts start only with their experts whole.
  const spreads = values.enable_expert_parallel?.includes(true)
    ? [{}, { enable_expert_parallel: true }]
    : [{}];
  const firstThatStarts = (layouts: Cell[], suits: (setup: Setup) => boolean) =>
    spreads
      .flatMap((spread) => layouts.map((layout): Cell => ({ ...plain, ...layout, ...spread })))
      .find((cell) => {
        const setup = setupOf(cell);
        return setup !== undefined && ruleOut(setup, context) === undefined && suits(setup);
      });
  return (
    firstThatStarts(own, (setup) => keepsContext(setup, context)) ??
    firstThatStarts([...own, ...TP_SIZES.map((tp) => ({ tp }))], () => true)
  );
}

function keepsContext(setup: Setup, context: Context): boolean {
  const fit = contextFitOf(setup, context);
  return !fit || fit.likely === fit.full || withFixedKnobs(setup, context).max_model_len !== undefined;
}

/** Sizes and switches change answers only by rounding, so any value of the space will do. Other knobs are left off. */
function plainValue(
  knob: string,
  choices: readonly Value[],
  { nearest, engineDefaults, engine }: ReferenceOptions,
): Value | undefined {
  const row = knobOf(knob);
  // A command template needs a value for each of its placeholders.
  const isRequired = engine !== undefined && placeholdersIn(wordsOf(engine)).includes(knob);
  if (isLossyKnob(knob))
    return choices.find((choice) => !isLossy(knob, choice)) ?? (isRequired ? "auto" : undefined);
  if (isRequired) return nearest[knob];
  if (row) return row.off && row.type !== "flag" ? row.off.value : nearest[knob];
  // A flag with one value is part of every cell's command, as `engine.args` is.
  if (choices.length === 1) return choices[0];
  return (
    choices.find((choice) => choice === engineDefaults[knob]) ??
    choices.find((choice) => UNSET.test(String(choice)))
  );
}
