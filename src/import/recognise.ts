/** Chooses a reader by a file's content. */
import { InputError } from "../core/errors.js";
import { roleOf } from "../core/point.js";
import { isExact, isPointTable, understanding } from "./columns.js";
import type { Draft, Parsed, Reading } from "./draft.js";
import { readAiperfCsv, readAiperfJson } from "./formats/aiperf.js";
import { analysisKeyOf, readAnalysis } from "./formats/analyses.js";
import { readBenchConsole } from "./formats/bench-console.js";
import { readBenchJson } from "./formats/bench-json.js";
import { readGuidellmJson } from "./formats/guidellm.js";
import { readGuidellmCsv } from "./formats/guidellm-csv.js";
import { readInferencePerf } from "./formats/inference-perf.js";
import { readLlmperf } from "./formats/llmperf.js";
import { readMlperf } from "./formats/mlperf.js";
import { readRequests } from "./formats/requests.js";
import { chooseSeparator, type Grid, parseGrid, withoutColours } from "./grid.js";
import { meaningOf } from "./headers.js";
import { isObject, type JsonValue, looksLikeJson, parseJsonValues } from "./json.js";
import { draftsOf } from "./rows.js";
import { type Entry, gridOf, type Table, tableOfEntries, tablesOf, type Understand } from "./tables.js";
import { splitLines, UnrelatedFile } from "./text.js";

/** Each gives undefined for an object that its tool did not write. */
const TOOLS: readonly ((entry: Entry, reading: Reading) => Parsed | undefined)[] = [
  readBenchJson,
  readGuidellmJson,
  readAiperfJson,
  readInferencePerf,
  readLlmperf,
];

const MENTIONS_RESULTS = /ttft|tpot|latency|throughput|first.token|tok.{0,6}(?:s|sec)\b/i;

export function parseResults(stored: string, reading: Reading): Parsed {
  const text = withoutColours(stored);
  if (text.trim() === "")
    throw new UnrelatedFile(`${reading.path} is empty; give a file of benchmark results`);
  let parsed: Parsed | undefined;
  try {
    parsed =
      readBenchConsole(text, reading) ??
      (looksLikeJson(text) ? fromJson(text, reading) : fromTables(text, reading));
  } catch (error) {
    const isOurs = MENTIONS_RESULTS.test(text) || /"(?:model_id|num_prompts|benchmarks)"/.test(text);
    throw error instanceof InputError && !isOurs ? new UnrelatedFile(error.message) : error;
  }
  if (parsed) return parsed;
  throw new UnrelatedFile(
    `${reading.path} holds no benchmark results that can be recognised; a table needs a header, and rows with a ` +
      "latency or a throughput, such as ttft_p95_ms or output_tok_s (map other headers under columns)",
  );
}

/** A table of scenarios, cells and loads. One column is enough, since the rest may come from elsewhere. */
export function parseQueries(text: string, reading: Reading): Parsed {
  const tables = looksLikeJson(text)
    ? [tableOfEntries(entriesOf(parseJsonValues(text, reading.path), reading.path))]
    : [plainTable(text, reading)];
  const drafts = tables.flatMap((table) => draftsOf(table, reading));
  if (drafts.some(({ values }) => Object.keys(values).some((key) => roleOf(key) !== "note"))) {
    return { format: "queries", drafts, isExact: tables.every(isExact) };
  }
  throw new InputError(
    `${reading.path} has no rows to predict; give a header such as tp,concurrency and a row for each point`,
  );
}

function plainTable(text: string, reading: Reading): Table {
  const grid = gridOf(text, reading.path);
  const [table, ...more] = grid ? tablesOf(grid, reading, meaningOf) : [];
  if (table && more.length === 0) return table;
  if (table) throw new InputError(`${reading.path} holds several tables; give one`);
  const separator = chooseSeparator(splitLines(text), (rows) => rows.length) ?? ",";
  const [header, ...lines] = parseGrid(text, separator, reading.path).lines.filter(
    ({ cells }) => cells.length > 0,
  );
  const rows = lines.map(({ cells, number }) => ({ cells, place: `${reading.path}:${number}` }));
  const isKnown = header?.cells.some((cell) => meaningOf(cell).kind === "key");
  return { headers: header && isKnown ? header.cells : [], rows, separator, preamble: [] };
}

function fromJson(text: string, reading: Reading): Parsed | undefined {
  const values = parseJsonValues(text, reading.path, reading.warn);
  const byTool = (entry: Entry) =>
    TOOLS.reduce<Parsed | undefined>((found, read) => found ?? read(entry, reading), undefined);
  const parts: Parsed[] = [];
  const entries = entriesOf(values, reading.path, (entry) => {
    const parsed = byTool(entry);
    if (parsed)
      parts.push({
        ...parsed,
        drafts: parsed.drafts.map((draft) => ({ ...draft, label: draft.label ?? entry.label })),
      });
    return parsed !== undefined;
  });
  const own =
    entries.length > 0
      ? fromTable(tableOfEntries(entries, understanding(reading.columns)), reading)
      : undefined;
  return together(own ? [...parts, own] : parts);
}

/** Keys under which people keep their list of runs. Any other key is the label of what it holds. */
const WRAPPERS =
  /^(?:results?|runs|data|rows|points|summary|benchmarks?|measurements|records|entries|items)$/i;

/** The objects that may each be a run. An object that lists runs passes its other keys down to them. */
function entriesOf(values: readonly JsonValue[], path: string, take = (_entry: Entry) => false): Entry[] {
  const entries: Entry[] = [];
  const visit = (value: unknown, place: string, label: string | undefined, common: Entry["record"]) => {
    if (Array.isArray(value)) {
      for (const [i, item] of value.entries()) visit(item, `${place} entry ${i + 1}`, label, common);
    }
    if (!isObject(value)) return;
    const entry = { record: { ...common, ...value }, place, label };
    if (take(entry)) return;
    const parts = Object.entries(value);
    const lists = parts.filter(([, part]) => Array.isArray(part) && part.some(isObject));
    const isMeasured = (object: unknown) =>
      isObject(object) && Object.keys(object).some((key) => isSpeed(meaningKey(key)));
    // `{"tp2": {…}, "tp4": {…}}` holds runs by label, and `{"config": {…}, "metrics": {…}}` is one run.
    const named =
      parts.length > 1 &&
      parts.every(([key, part]) => isMeasured(part) && !/metric|latenc|throughput|stats/i.test(key))
        ? parts
        : [];
    const inner = isMeasured(value) ? [] : [...lists, ...named];
    if (inner.length === 0) entries.push(entry);
    const rest = { ...common, ...Object.fromEntries(parts.filter((part) => !inner.includes(part))) };
    for (const [key, part] of inner) {
      const isWrapper = WRAPPERS.test(key) || inner.length === 1;
      visit(
        part,
        isWrapper ? place : `${place} ${key}`,
        isWrapper ? label : [label, key].filter(Boolean).join(" "),
        rest,
      );
    }
  };
  for (const { value, line, label } of values) {
    const isShared = values.length > 1 && label !== undefined && Array.isArray(value);
    visit(value, values.length === 1 ? path : `${path}:${line}${isShared ? ` ${label}` : ""}`, label, {});
  }
  return entries;
}

function meaningKey(header: string): string {
  const meaning = meaningOf(header);
  return meaning.kind === "key" ? meaning.key : "";
}

/** A latency or a throughput: what makes a row a benchmark result. */
function isSpeed(key: string): boolean {
  return /^(?:ttft|tpot|itl|e2e)_.*_ms$|^(?:output|total)_tok_s|^request_throughput$/.test(key);
}

function fromTables(text: string, reading: Reading): Parsed | undefined {
  const asResult = understanding(reading.columns);
  const isAnalysis = /feasible|prefill.?tokens/i.test(text);
  const understand: Understand = (header) => {
    const key = isAnalysis ? analysisKeyOf(header) : undefined;
    return key === undefined ? asResult(header) : { kind: "key", key };
  };
  const special = readGuidellmCsv(text, reading) ?? readAiperfCsv(text, reading);
  const grid: Grid | undefined = special ? undefined : gridOf(text, reading.path, understand);
  if (grid === undefined) return special;
  return (
    readMlperf(grid, reading) ??
    together(tablesOf(grid, reading, understand).flatMap((table) => fromTable(table, reading) ?? []))
  );
}

function fromTable(table: Table, reading: Reading): Parsed | undefined {
  const special = readAnalysis(table) ?? readRequests(table, reading);
  if (special) return special;
  const understand = understanding(reading.columns);
  const exact = isExact(table);
  const hasSpeed = (header: string) => {
    const meaning = understand(header);
    return meaning.kind === "key"
      ? isSpeed(meaning.key)
      : meaning.kind === "either" && !["batch", "backend"].includes(meaning.of);
  };
  if (!exact && !table.headers.some(hasSpeed)) return undefined;
  const drafts = draftsOf(table, reading);
  if (
    !drafts.some(
      exact
        ? () => true
        : ({ values }) =>
            Object.keys(values).some(isSpeed) || values.error_rate === 1 || values.failed_requests,
    )
  )
    return undefined;
  const hasResults = ({ values, place }: Draft) => {
    const isRun =
      exact ||
      Object.keys(values).some(
        (key) => isSpeed(key) || roleOf(key) === "result" || key.endsWith("_requests"),
      );
    if (!isRun) reading.warn(`${place}: the row has no results, and was left out`);
    return isRun;
  };
  const format = isPointTable(table, understand) ? "point CSV" : "table";
  return { format, drafts: drafts.filter(hasResults), isExact: exact };
}

function together(parts: readonly Parsed[]): Parsed | undefined {
  if (parts.length <= 1) return parts[0];
  return {
    format: [...new Set(parts.map(({ format }) => format))].join(", "),
    drafts: parts.flatMap(({ drafts }) => drafts),
    isExact: parts.every(({ isExact }) => isExact),
    ablation: parts.flatMap(({ ablation }) => ablation ?? []),
    interference: parts.flatMap(({ interference }) => interference ?? []),
  };
}
