/** The point's key for the many names of a setting, and the type that each key holds. */

import { distance } from "fastest-levenshtein";
import { InputError, nearestWord } from "../domain/errors.js";
import { KNOWN_KNOBS, knobOf } from "../domain/knobs.js";
import { LOAD_KEYS, NOTE_KEYS, roleOf, SCENARIO_KEYS, type Value } from "../domain/point.js";
import { knobOfFlag } from "../engines/flags.js";
import { ALL_ENGINES } from "../engines/registry.js";
import { HIDDEN, isSecretName } from "../io/secrets.js";
import { isPlainNumber, parseQuantity } from "./tables/numbers.js";

/** Other names for the keys that are not knobs. Punctuation and case are ignored. */
const OTHER_NAMES: Readonly<Record<string, string>> = {
  model: "model_id model_name model_path hf_model llm",
  workload: "dataset dataset_name",
  scenario: "use_case workload_type",
  input_len:
    "isl input_length in_len input_tokens prompt_len prompt_length prompt_tokens input_sequence_length",
  output_len: "osl output_length out_len output_tokens gen_len completion_tokens output_sequence_length",
  prefix_len: "prefix_length random_prefix_len",
  request_rate: "rate req_rate arrival_rate",
  concurrency:
    "conc max_concurrency maximum_request_concurrency concurrent_requests num_concurrent_requests " +
    "concurrent_users users num_users clients num_clients concurrency_level vus",
  price_per_hour: "price cost_per_hour hourly_price hourly_cost usd_per_hour price_per_hr",
};

const SETUP_KEYS = [...SCENARIO_KEYS, ...KNOWN_KNOBS, ...LOAD_KEYS, "price_per_hour"];

export function squeezed(name: string): string {
  return name.toLowerCase().replaceAll(/[^a-z\d]/g, "");
}

const KEY_OF_NAME = new Map([
  ...ALL_ENGINES.flatMap(({ flags }) =>
    (flags.unmistakable ?? []).map((name) => [squeezed(name), knobOfFlag(flags, name)] as const),
  ),
  ...SETUP_KEYS.flatMap((key) =>
    [key, ...((knobOf(key)?.aliases ?? OTHER_NAMES[key])?.split(" ") ?? [])].map(
      (name) => [squeezed(name), key] as const,
    ),
  ),
]);

/** The scenario, knob, price or load key that `name` stands for, if it is one with a meaning of its own. */
export function setupKeyOf(name: string): string | undefined {
  return KEY_OF_NAME.get(squeezed(name));
}

/** `--max-num-seqs` and `mns` give `max_num_seqs`; any other flag gives its own name with underscores. */
export function canonicalKey(name: string): string {
  return (
    setupKeyOf(name) ??
    name
      .trim()
      .replace(/^-+/, "")
      .replaceAll(/[-\s]+/g, "_")
  );
}

/** `any`: a knob of the user's own, typed by how its value is written. */
export type Kind = "text" | "flag" | "count" | "amount" | "rate" | "share" | "result" | "any";

const KINDS = new Map<string, Kind>(
  Object.entries({
    text: `model workload scenario pass_rate_limits ${NOTE_KEYS.join(" ")}`,
    count: "concurrency",
    amount: "input_len output_len prefix_len burstiness round_robin_rate price_per_hour",
    rate: "request_rate",
  }).flatMap(([kind, keys]) => keys.split(" ").map((key) => [key, kind as Kind] as const)),
);

export function kindOf(key: string): Kind {
  return knobOf(key)?.type ?? KINDS.get(key) ?? (roleOf(key) === "result" ? "result" : "any");
}

export const EXPECTED: Readonly<Record<Kind, string>> = {
  text: "a name",
  flag: "true or false",
  count: "a whole number above 0",
  amount: "a number that is not negative",
  rate: "a number above 0, or inf",
  share: "a share above 0 and up to 1",
  result: "a number",
  any: "a value",
};

export function parseFlag(text: string): boolean | undefined {
  if (/^(?:true|t|yes|y|on|enabled|1|1\.0|✓)$/i.test(text)) return true;
  return /^(?:false|f|no|n|off|disabled|0|0\.0|✗)$/i.test(text) ? false : undefined;
}

/** A number as the value of `key`, or undefined if it cannot be one. */
export function numberFor(key: string, value: number, unit = ""): Value | undefined {
  const kind = kindOf(key);
  if (kind === "rate" && value === Number.POSITIVE_INFINITY) return "inf";
  if (!Number.isFinite(value)) return undefined;
  // `8k` tokens is 8,192 by custom.
  const amount = unit === "%" ? value / 100 : unit === "k" ? value * 1024 : value;
  if (kind === "count") return Number.isInteger(amount) && amount > 0 ? amount : undefined;
  if (kind === "share") return amount > 0 && amount <= 1 ? amount : undefined;
  if (kind === "rate") return amount > 0 ? amount : undefined;
  return kind === "amount" && amount < 0 ? undefined : amount;
}

/** Text as the value of `key`, or undefined if it cannot be one. */
export function typedValue(key: string, text: string): Value | undefined {
  const kind = kindOf(key);
  if (text === "") return undefined;
  if (kind === "text") return text;
  if (kind === "flag") return parseFlag(text);
  if (kind === "any") {
    if (/^(?:true|false)$/i.test(text)) return parseFlag(text);
    return isPlainNumber(text) && Number.isFinite(Number(text)) ? Number(text) : text;
  }
  const quantity = parseQuantity(text, ".");
  if (typeof quantity !== "object" || !["", "%", "k"].includes(quantity.unit)) return undefined;
  return numberFor(key, quantity.value, quantity.unit);
}

/** The key and value that a name and its text stand for. `place` opens the message of a refusal. */
export function parseSetting(name: string, text: string, place: string): [string, Value] {
  const key = canonicalKey(name);
  const value = typedValue(key, text);
  if (value === undefined)
    throw new InputError(`${place}: ${key} is "${text}"; give ${EXPECTED[kindOf(key)]}`);
  return [key, value];
}

/** `key=value`, as given to --set and --where. */
export function parseAssignment(assignment: string): [string, Value] {
  const [, name, text] = /^\s*-*([a-z][\w .-]*?)\s*=(.*)$/is.exec(assignment) ?? [];
  if (name === undefined || text === undefined) {
    throw new InputError(`"${assignment}" is not key=value; write it like max_num_seqs=64`);
  }
  if (isSecretName(name) && !/\$\{?\w/.test(text)) return [canonicalKey(name), HIDDEN];
  const [key, value] = parseSetting(name, text.trim(), assignment);
  // Any flag may be a knob, so only a near miss of a long key counts as a misspelling. Short names all lie close.
  const meant = kindOf(key) === "any" ? nearestWord(key, SETUP_KEYS) : undefined;
  if (
    meant !== undefined &&
    meant.length > 4 &&
    distance(key.toLowerCase(), meant) <= (meant.length > 8 ? 2 : 1)
  ) {
    throw new InputError(`${assignment}: ${key} is not a known key; did you mean ${meant}?`);
  }
  return [key, value];
}
