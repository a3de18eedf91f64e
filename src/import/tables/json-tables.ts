/** Finds the runs in JSON of any shape, and lays them out as a table. */

import { compact, pickBy } from "es-toolkit";
import { roleOf } from "../../domain/point.js";
import { isObject, type JsonObject, type JsonValue, listIn } from "../../io/json.js";
import { holdsResult } from "../stated-run.js";
import { isKnown, isResult, isSpeed, keyOf, meaningOf } from "./headers.js";
import type { Table, TableCell, Understand } from "./table.js";

/** An object that may be a run. */
export interface Entry {
  readonly record: JsonObject;
  readonly place: string;
  readonly label?: string;
}

/** Keys under which people keep their runs, or a run's results. Any other key is the label of what it holds. */
const WRAPPER =
  /^(?:results?|runs|data|rows|points?|summary|benchmarks?|measurements|records|entries|items|metrics|stats|statistics|perf|performance|latency|latencies|throughput|requests|counts|load)$/i;
const SETTINGS = /^(?:point|config|configuration|args|params|parameters|settings|server|setup|metadata)$/i;
const MAX_KEYS = 2000;

function hasSpeed(value: unknown): boolean {
  if (!isObject(value)) return false;
  return Object.entries(value).some(
    ([key, part]) => isSpeed(meaningOf(key)) || (WRAPPER.test(key) && hasSpeed(part)),
  );
}

/** Deep down, a run stands in a list or under a key with a number. Latencies elsewhere may well be limits. */
function holdsRuns(value: unknown): boolean {
  const parts = value instanceof Object ? Object.entries(value) : [];
  return parts.some(([key, part]) => (hasSpeed(part) ? /\d/.test(key) : holdsRuns(part)));
}

/** The setting that the keys under `name` are values of, as under `by_rate` or `concurrency`. */
function settingNamedBy(name: string): string | undefined {
  const word = name.replace(/^(?:\w+_)?(?:by|per)_/i, "");
  const keys = [word, word.replace(/s$/, "")].map((one) => keyOf(meaningOf(one)));
  return keys.find((key) => key !== "" && !holdsResult(key) && roleOf(key) !== "note");
}

/** The parts of an object that hold runs: lists of them, or runs by label as in `{"tp2": {…}, "tp4": {…}}`. */
function runsWithin(object: JsonObject): [string, unknown][] {
  const parts = Object.entries(object);
  const isRun = ([key, part]: [string, unknown]) =>
    !WRAPPER.test(key) &&
    (hasSpeed(part) ? !isKnown(meaningOf(key)) : !SETTINGS.test(key) && holdsRuns(part));
  const isList = ([, part]: [string, unknown]) => Array.isArray(part) && part.some(isObject);
  // Beside a summary, a list holds its requests, unless the entries differ in load.
  const loadIn = (item: unknown) =>
    JSON.stringify(isObject(item) && pickBy(item, (_, key) => roleOf(keyOf(meaningOf(key))) === "load"));
  if (hasSpeed(object)) return parts.filter(([, part]) => new Set(listIn(part).map(loadIn)).size > 1);
  const wrapped = parts.filter(
    (part) =>
      WRAPPER.test(part[0]) && (isList(part) || (isObject(part[1]) && runsWithin(part[1]).length > 0)),
  );
  return wrapped.length > 0 ? wrapped : parts.filter((part) => isList(part) || isRun(part));
}

/** An object that holds runs passes its other keys down to them. One that is `isWhole` is not looked into. */
export function entriesOf(
  values: readonly JsonValue[],
  path: string,
  isWhole = (_entry: Entry) => false,
): Entry[] {
  const entries: Entry[] = [];
  const visit = (
    value: unknown,
    place: string,
    label: string | undefined,
    common: JsonObject,
    setting?: string,
  ) => {
    if (Array.isArray(value)) {
      for (const [i, item] of value.entries()) visit(item, `${place} entry ${i + 1}`, label, common);
    }
    if (!isObject(value)) return;
    const entry = { record: { ...common, ...value }, place, label };
    if (isWhole(entry)) return;
    const inner = new Map(runsWithin(value));
    if (inner.size === 0) entries.push(entry);
    const others = Object.entries(entry.record).filter(
      ([key]) => inner.size > 0 && !inner.has(key) && !isSpeed(meaningOf(key)),
    );
    const rest = Object.fromEntries(others.slice(0, MAX_KEYS));
    // Whole numbers that do not merely count the runs are taken for their concurrency.
    const keys = [...inner.keys()];
    const areLoads = keys.every((key) => /^[1-9]\d{0,4}$/.test(key)) && Number(keys.at(-1)) > keys.length;
    for (const [key, part] of inner) {
      const named = settingNamedBy(key);
      const word = areLoads ? `concurrency=${key}` : key;
      if (WRAPPER.test(key) || named) visit(part, place, label, rest, named);
      else if (setting) visit(part, `${place} ${key}`, label, { ...rest, [setting]: key });
      else visit(part, `${place} ${key}`, label === undefined ? word : `${label} ${word}`, rest);
    }
  };
  for (const { value, line, label } of values) {
    const place = values.length === 1 ? path : `${path}:${line}`;
    visit(value, label !== undefined && Array.isArray(value) ? `${place} ${label}` : place, label, {});
  }
  return entries;
}

/** The longest ending of a nested key that has a meaning: `results.ttft.p95` is `ttft.p95`, and `config.tp` is `tp`. */
function headerOf(keys: readonly string[], understand: Understand): string {
  for (const start of keys.keys()) {
    const ending = keys.slice(start).join(".");
    const meaning = understand(ending);
    // Under another name, such as `slo` or `baseline`, a latency is not this run's.
    const isOwn = !isResult(meaning) || keys.slice(0, start).every((key) => WRAPPER.test(key));
    if (isOwn && (isKnown(meaning) || (meaning.kind === "setting" && start === keys.length - 1)))
      return ending;
  }
  return keys.filter((key, i) => i === keys.length - 1 || !SETTINGS.test(key)).join(".");
}

export function tableOfEntries(entries: readonly Entry[], understand: Understand = meaningOf): Table {
  const positions = new Map<string, number>();
  const rows = entries.map(({ record, place, label }) => {
    const cells: TableCell[] = [];
    const add = (object: JsonObject, parents: readonly string[]) => {
      for (const [key, held] of Object.entries(object)) {
        const value = /^(?:errors|failures)$/.test(key) && Array.isArray(held) ? compact(held).length : held;
        if (isObject(value)) add(value, [...parents, key]);
        if (typeof value !== "string" && typeof value !== "number" && typeof value !== "boolean") continue;
        const header = parents.length === 0 ? key : headerOf([...parents, key], understand);
        if (!positions.has(header) && positions.size < MAX_KEYS) positions.set(header, positions.size);
        const position = positions.get(header);
        if (position !== undefined) cells[position] ??= value;
      }
    };
    add(record, []);
    return { cells, place, label };
  });
  return { headers: [...positions.keys()], rows, preamble: [] };
}
