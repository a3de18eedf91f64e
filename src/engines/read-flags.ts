/** From an engine's flags back to knobs. Nothing here refuses: what cannot be read is left out. */
import { isPlainObject, maxBy } from "es-toolkit";
import { ownKnobsOf } from "../domain/cell.js";
import { knobOf } from "../domain/knobs.js";
import { type Cell, roleOf, type Setup, type Value } from "../domain/point.js";
import type { EngineConfig, Study } from "../domain/study-schema.js";
import type { Flags } from "./engine.js";
import { flagNameOf, knobOfFlag, longName, splitFlags } from "./flags.js";
import { placeholdersIn, variablesIn } from "./placeholders.js";
import { ENGINES, type EngineName, engineFor, isTemplate } from "./registry.js";

/** Flags that say where and what a server serves, and not how fast. Some hold secrets. */
export const NO_KNOBS =
  /^(?:config|host|port|uds|.*api_keys?|hf_token|model_path|hf_repo|m|hf|served_model_name|alias|tokenizer.*|trust_remote_code|download_dir|load_format|revision|(?:random_)?seed|chat_template.*|root_path|middleware|ssl_.*|allowed_.*|allow_.*|.*log_.*|enable_auto_tool_choice|.*_parser|otlp_.*|(?:enable_)?metrics)$/;

/** In the engines' flags, 8k is 8,000 and 8K is 8,192. */
const SIZES: Readonly<Record<string, number>> = {
  "": 1,
  k: 1e3,
  m: 1e6,
  g: 1e9,
  K: 2 ** 10,
  M: 2 ** 20,
  G: 2 ** 30,
};

function typed(knob: string, text: string | undefined): Value | undefined {
  const type = knobOf(knob)?.type;
  const truth = /^(?:true|false)$/i.test(text ?? "") ? text?.toLowerCase() === "true" : undefined;
  // A word after a switch is the model's name.
  if (type === "flag") return truth ?? true;
  if (text === undefined) return type === undefined || undefined;
  if (type === "text") return text;
  const [, digits, size = ""] = /^(-?\d*\.?\d+(?:e-?\d+)?)([kmgKMG]?)$/.exec(text) ?? [];
  const number = digits === undefined ? undefined : Number(digits) * (SIZES[size] ?? 1);
  return type === undefined ? (number ?? truth ?? text) : number;
}

function decoded(flags: Flags, entries: readonly (readonly [string, Value | undefined])[]): Cell {
  const knobs = entries.filter(
    ([knob, value]) => value !== undefined && !NO_KNOBS.test(knob) && roleOf(knob) === "knob",
  );
  const values: Cell = Object.fromEntries(knobs);
  // -1 asks for the engine's own choice.
  const isStated = ([knob, value]: [string, unknown]) => knobOf(knob)?.type !== "count" || Number(value) > 0;
  return Object.fromEntries(Object.entries(flags.read?.(values) ?? values).filter(isStated));
}

/** A value that holds a variable or a `{placeholder}` is not known here. */
export function readFlags(flags: Flags, words: readonly string[]): Cell {
  const isKnown = (text: string) =>
    !/^\$\w/.test(text) && [placeholdersIn, variablesIn].every((namesIn) => namesIn([text]).length === 0);
  const written = splitFlags(flags, words).filter(({ name, values }) => name !== "" && values.every(isKnown));
  return decoded(
    flags,
    written.map(({ name, values }) => {
      const knob = knobOfFlag(flags, name.replace(/^--no-/, "--"));
      const text = knobOf(knob) || values.length === 0 ? values[0] : values.join(" ");
      return [knob, !name.startsWith("--no-") && typed(knob, text)];
    }),
  );
}

/** From settings under their flags' names, as in vLLM's "non-default args" and SGLang's `server_args`. */
export function readSettings(engine: EngineName, settings: Readonly<Record<string, unknown>>): Cell {
  const { flags } = ENGINES[engine];
  const stated = Object.entries(settings).filter(([, value]) => value !== null && value !== undefined);
  return decoded(
    flags,
    stated.map(([name, value]) => {
      const knob = knobOfFlag(flags, longName(flags, `--${name.replace(/^-+/, "")}`));
      return [knob, typed(knob, isPlainObject(value) ? JSON.stringify(value) : String(value))];
    }),
  );
}

/** The server that a command line starts. Words before it belong to docker or srun, and those after a pipe to another program. */
export function readLaunch(
  words: readonly string[],
): { engine: EngineName; model?: string; knobs: Cell } | undefined {
  const starts = (Object.keys(ENGINES) as EngineName[]).map((engine) => ({
    engine,
    at: words.findLastIndex((word, i) => ENGINES[engine].starts.test(`${words[i - 1] ?? ""} ${word}`)),
  }));
  const start = maxBy(starts, ({ at }) => at);
  if (!start || start.at < 0) return undefined;
  const rest = words.slice(start.at + 1);
  const end = rest.findIndex((word) => /^(?:\d?[|&;>]|#)\S*$/.test(word));
  const own = end < 0 ? rest : rest.slice(0, end);
  const { flags } = ENGINES[start.engine];
  const named = splitFlags(flags, own).findLast(({ name }) =>
    /^(?:|--model(?:-path)?|--hf-repo|-m|-hf)$/.test(name),
  );
  return { engine: start.engine, model: named?.values[0], knobs: readFlags(flags, own) };
}

const FIXED = new WeakMap<EngineConfig, Cell>();

/** What `engine.args` set for every cell. A template's words may mean anything. */
export function fixedKnobsOf(config: EngineConfig): Cell {
  const knobs =
    FIXED.get(config) ??
    (isTemplate(config.kind) ? {} : readFlags(engineFor(config.kind).flags, config.args ?? []));
  FIXED.set(config, knobs);
  return knobs;
}

/** Whether a knob of the user's own names a flag that the engine is known to have. */
export function isFlagOf(kind: EngineConfig["kind"], knob: string): boolean {
  const { flags } = engineFor(kind);
  const [name = ""] = longName(flags, flagNameOf(flags, knob))
    .replace(/^--(?:no-)?/, "")
    .split(".");
  return flags.known.split(/\s+/).includes(name);
}

/** The keys of a point that set it apart in the data, but name no flag of the engine. One that the study tunes is a flag. */
export function unknownColumns(
  setup: Setup,
  kind: EngineConfig["kind"],
  { space = {}, set = {}, engine }: Study,
): string[] {
  const isTuned = (knob: string) => knob in space || (engine !== undefined && knob in set);
  return ownKnobsOf(setup).filter((knob) => !isTuned(knob) && (NO_KNOBS.test(knob) || !isFlagOf(kind, knob)));
}
