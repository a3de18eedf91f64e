/** The config.json of a study's model, at the revision that its server loads. */
import { guessesIn } from "../catalog/model-config.js";
import { baselineCommand } from "../deployment/baseline.js";
import { InputError } from "../domain/errors.js";
import type { Point } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import type { Study } from "../domain/study-schema.js";
import { splitFlags } from "../engines/flags.js";
import { DEFAULT_ENGINE, ENGINES } from "../engines/registry.js";
import { readModelConfig } from "../import/model-config.js";

export interface FoundConfig {
  readonly modelConfig?: Context["modelConfig"];
  /** Why the hub did not give it, and what is guessed where it is silent. */
  readonly warnings: readonly string[];
}

export async function readConfigOf(study: Study, { model }: Point): Promise<FoundConfig> {
  if (model === undefined && study.model_config === undefined) return { warnings: [] };
  const warnings: string[] = [];
  const modelConfig = await readModelConfig(model ?? "", study.model_config, {
    revision: await revisionOf(study, model),
    onFault: (fault) => warnings.push(`The config.json of ${model} was not read from the hub: ${fault}.`),
  });
  const guesses = modelConfig ? guessesIn(modelConfig) : [];
  if (guesses.length > 0) {
    warnings.push(
      `The model's config.json leaves out fields, so its size rests on these guesses: ${guesses.join(", ")}. ` +
        "Add the true values to a copy, and give that with --model-config.",
    );
  }
  return { modelConfig, warnings };
}

/** A refusal ends a command before its warnings are shown, and the config may be its cause. */
export function withConfigWarnings<Result>({ warnings }: FoundConfig, step: () => Result): Result {
  try {
    return step();
  } catch (error) {
    if (error instanceof InputError) error.message = [error.message, ...warnings].join("\n");
    throw error;
  }
}

/** From the engine's own flags, or else from today's server if that serves the same model. */
async function revisionOf(
  { set, engine, baseline }: Study,
  model: string | undefined,
): Promise<string | undefined> {
  const today = typeof baseline === "string" ? await baselineCommand(baseline.trim()) : undefined;
  const flags = [
    ...(today && (today.model ?? model) === model ? today.flags : []),
    ...splitFlags(ENGINES[DEFAULT_ENGINE].flags, [...(engine?.command ?? []), ...(engine?.args ?? [])]),
  ];
  const written = set?.revision?.toString() ?? flags.findLast(({ name }) => name === "--revision")?.values[0];
  return written?.replaceAll(/\$\{(\w+)\}/g, (reference, name) => process.env[name] ?? reference);
}
