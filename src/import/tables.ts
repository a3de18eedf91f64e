/** Finds the tables in a file: under titles, with headers over two rows, several in a row, or with runs in columns. */
import { InputError } from "../core/errors.js";
import type { Value } from "../core/point.js";
import type { Reading } from "./draft.js";
import { chooseSeparator, type Grid, type Line, parseGrid } from "./grid.js";
import { isResult, isStatistic, type Meaning, meaningOf, wordsOf } from "./headers.js";
import { isObject, type JsonObject } from "./json.js";
import { isMissing, parseQuantity } from "./numbers.js";
import { splitLines } from "./text.js";

export type Cell = Value | undefined;

export interface Row {
  readonly cells: readonly Cell[];
  readonly place: string;
  /** The heading or label that it stands under. */
  readonly label?: string;
}

export interface Table {
  readonly headers: readonly string[];
  readonly rows: readonly Row[];
  /** Absent for JSON. */
  readonly separator?: string;
  /** The lines of text above it. */
  readonly preamble: readonly string[];
}

export type Understand = (header: string) => Meaning;

function isNumeric(cell: string): boolean {
  return parseQuantity(cell, ".") !== undefined || parseQuantity(cell, ",") !== undefined;
}

/** How many cells are headers with a meaning. A line with a number in it, other than a percentile, is data. */
function headerScore(cells: readonly string[], understand: Understand): number {
  const known = cells
    .map(understand)
    .filter(({ kind }) => kind === "key" || kind === "either" || kind === "label");
  return known.length > cells.filter(isNumeric).length ? known.length : 0;
}

/** How many lines open with the name of a result and go on with a number. */
function sidewaysScore(rows: readonly (readonly string[])[], understand: Understand): number {
  const names = rows.filter(([name = "", ...cells]) => isResult(understand(name)) && cells.some(isNumeric));
  return new Set(names.map(([name]) => name)).size;
}

function uprightScore(rows: readonly (readonly string[])[], understand: Understand): number {
  return rows.reduce((best, cells) => Math.max(best, headerScore(cells, understand)), 0);
}

export function gridOf(text: string, path: string, understand: Understand = meaningOf): Grid | undefined {
  const separator = chooseSeparator(splitLines(text), (rows) => {
    const score = Math.max(uprightScore(rows, understand), sidewaysScore(rows, understand));
    return score >= 2 ? score : 0;
  });
  return separator === undefined ? undefined : parseGrid(text, separator, path);
}

export function tablesOf(grid: Grid, reading: Reading, understand: Understand): Table[] {
  const lines = grid.lines.filter(({ cells }) => cells.length > 0);
  const rows = lines.map(({ cells }) => cells);
  const hasResultHeader = rows.some(
    (cells) =>
      headerScore(cells, understand) >= 2 && cells.slice(1).some((cell) => isResult(understand(cell))),
  );
  if (!hasResultHeader && sidewaysScore(rows, understand) >= 2) return [sidewaysTable(grid, reading.path)];
  return uprightTables(grid, lines, reading, understand);
}

function textOf({ cells }: Line): string {
  return cells.filter(Boolean).join(": ");
}

function uprightTables(
  grid: Grid,
  lines: readonly Line[],
  reading: Reading,
  understand: Understand,
): Table[] {
  const tables: (Table & { rows: Row[] })[] = [];
  let preamble: string[] = [];
  let label: string | undefined;
  for (let i = 0; i < lines.length; i++) {
    const line = lines[i] as Line;
    const table = tables.at(-1);
    const isComment = line.cells[0]?.startsWith("#") === true && line.cells.length !== table?.headers.length;
    const mayBeHeader = table === undefined || !line.cells.some(isNumeric);
    const [headers, height] = mayBeHeader ? headersAt(line, lines[i + 1], understand) : [[], 1];
    const filled = line.cells.filter(Boolean);
    if (headerScore(headers, understand) >= 2 && !isSettingsLine(line, lines[i + height])) {
      tables.push({ headers, rows: [], separator: grid.separator, preamble });
      preamble = [];
      i += height - 1;
    } else if (table === undefined || isComment || (filled.length === 1 && !isNumeric(filled[0] ?? ""))) {
      preamble.push(textOf(line));
      label = textOf(line);
    } else if (
      grid.separator === "|" &&
      !line.cells.some(isNumeric) &&
      line.cells.length !== table.headers.length
    ) {
      // Another Markdown table, about something else.
      tables.push({ headers: line.cells, rows: [], separator: grid.separator, preamble });
    } else {
      const place = `${reading.path}:${line.number}`;
      const isCut = grid.endsAbruptly && line === grid.lines.at(-1);
      if (isUsable(line.cells, table.headers, place, isCut, reading))
        table.rows.push({ cells: line.cells, place, label });
    }
  }
  // One title over everything says nothing about any row; headings over parts of the file do.
  const headings = new Set(tables.flatMap(({ rows }) => rows.map((row) => row.label)));
  const unlabelled = (table: Table) => ({
    ...table,
    rows: table.rows.map((row) => ({ ...row, label: undefined })),
  });
  return headings.size > 1 ? tables : tables.map(unlabelled);
}

/** `Model, Qwen3-8B, GPU, H100` above the real header. */
function isSettingsLine({ cells }: Line, next: Line | undefined): boolean {
  return (
    next !== undefined &&
    !next.cells.some(isNumeric) &&
    next.cells.length > cells.length &&
    !cells.some((cell) => isResult(meaningOf(cell)))
  );
}

/** The headers that start at `line`, and how many lines they take: groups may stand above, or units below. */
function headersAt(line: Line, next: Line | undefined, understand: Understand): [readonly string[], number] {
  const upper = line.cells.map((cell, i) => (i === 0 ? cell.replace(/^#+ ?(?=\w+$)/, "") : cell));
  if (next === undefined || upper.length < 2 || next.cells.some(isNumeric)) return [upper, 1];
  let group = "";
  const merged = Array.from({ length: Math.max(upper.length, next.cells.length) }, (_, i) => {
    const [own = "", lower = ""] = [upper[i], next.cells[i]];
    group = own || group;
    const choices = [`${own || group} ${lower}`.trim(), lower, own].slice(own || lower ? 0 : 1);
    // A lower cell that stands by itself is not read with the group above it: "Load" over "Concurrency".
    if (
      understand(lower).kind === "key" &&
      !wordsOf(lower).every(isStatistic) &&
      !/^(?:ttft|tpot|itl|e2e)_/.test(keyOf(understand(choices[0] ?? "")))
    )
      return lower;
    return choices.find((choice) => ["key", "either"].includes(understand(choice).kind)) ?? (own || lower);
  });
  const [alone, together] = [headerScore(upper, understand), headerScore(merged, understand)];
  const below = headerScore(next.cells, understand);
  const changes = merged.some((header, i) => header !== (upper[i] ?? "") && isResult(understand(header)));
  const isTitle = upper.filter(Boolean).length < 2 || (alone < 2 && together <= below);
  return changes && together >= alone && !isTitle ? [merged, 2] : [upper, 1];
}

function keyOf(meaning: Meaning): string {
  return meaning.kind === "key" ? meaning.key : "";
}

const SUMMARY_ROW = /^(?:(?:grand |sub)?totals?|sum|average|avg|mean|median|overall):?$/i;

function isUsable(
  cells: readonly string[],
  headers: readonly string[],
  place: string,
  isCut: boolean,
  reading: Reading,
): boolean {
  const width = headers.findLastIndex(Boolean) + 1;
  const counts = `${cells.length} cells where the header has ${width}`;
  if (
    SUMMARY_ROW.test(cells.find(Boolean) ?? "") &&
    !["scenario", "workload"].includes(keyOf(meaningOf(headers[cells.findIndex(Boolean)] ?? "")))
  ) {
    reading.note("rows of totals or averages were left out");
    return false;
  }
  if (cells.slice(headers.length).some(Boolean)) {
    throw new InputError(`${place}: ${counts}; put quotes around a cell that holds the separator`);
  }
  if (cells.length >= width) return true;
  reading.warn(
    `${place}: ${counts}; ${isCut ? "the file seems cut off, so the row was left out" : "the last ones were taken as empty"}`,
  );
  return !isCut;
}

/** Names in the first column. A name that is only a statistic belongs to the heading above it. */
export function sidewaysTable({ lines, separator }: Grid, path: string): Table {
  const first = lines.findIndex(
    ({ cells }) => cells.length > 1 && (separator === "|" || cells.slice(1).some(Boolean)),
  );
  const body = lines.slice(first).filter(({ cells }) => cells.length > 0);
  const preamble = lines.slice(0, first).map(textOf).filter(Boolean);
  const isStatisticName = (name: string) =>
    name !== "" &&
    wordsOf(name).slice(0, 1).every(isStatistic) &&
    wordsOf(name).length <= 2 &&
    meaningOf(name).kind === "measured";
  const [top] = body;
  const titles =
    top && !["key", "either"].includes(meaningOf(top.cells[0] ?? "").kind) ? top.cells.slice(1) : [];
  let heading = "";
  const named = body.slice(titles.length > 0 ? 1 : 0).flatMap(({ cells: [name = "", ...cells], number }) => {
    if (!cells.some(Boolean)) {
      heading = wordsOf(name)
        .filter((word) => !isStatistic(word))
        .join(" ");
      return [];
    }
    return [{ name: isStatisticName(name) ? `${heading} ${name}` : name, cells, number }];
  });
  if (titles.some(isStatisticName)) {
    // One run, with a row for each metric and a column for each statistic.
    const entries = named.flatMap(({ name, cells }) =>
      cells.flatMap((cell, i) => (isMissing(cell) ? [] : [[`${name} ${titles[i] ?? ""}`, cell] as const])),
    );
    return {
      headers: entries.map(([name]) => name),
      rows: [{ cells: entries.map(([, cell]) => cell), place: path }],
      separator,
      preamble,
    };
  }
  const width = named.reduce((most, { cells }) => Math.max(most, cells.findLastIndex(Boolean) + 1), 0);
  const rows = Array.from({ length: width }, (_, i) => ({
    cells: named.map(({ cells }) => cells[i]),
    place: `${path} column ${i + 2}`,
    label: width > 1 ? titles[i] : undefined,
  }));
  return { headers: named.map(({ name }) => name), rows, separator, preamble };
}

export interface Entry {
  readonly record: JsonObject;
  readonly place: string;
  readonly label?: string;
}

const MAX_KEYS = 2000;

/** JSON objects as a table. Nested keys are joined, so `{ttft: {p95: …}}` has the header `ttft.p95`. */
export function tableOfEntries(entries: readonly Entry[], understand: Understand = meaningOf): Table {
  const positions = new Map<string, number>();
  const rows = entries.map(({ record, place, label }) => {
    const cells: Cell[] = [];
    const add = (object: JsonObject, parents: readonly string[]) => {
      for (const [key, value] of Object.entries(object)) {
        const keys = [...parents, key];
        if (isObject(value)) add(value, keys);
        if (typeof value !== "string" && typeof value !== "number" && typeof value !== "boolean") continue;
        // The longest ending with a meaning: `results.ttft.p95` is `ttft.p95`, and `config.tp` is `tp`.
        const endings = keys.map((_, i) => keys.slice(i).join("."));
        const isKnown = (ending: string) => ["key", "either", "label"].includes(understand(ending).kind);
        const isSetup = (ending: string) =>
          isKnown(ending) &&
          (!isResult(understand(ending)) ||
            !parents.some((parent) => /slo|sla|limit|target|baseline/i.test(parent)));
        const header = endings.find(isSetup) ?? (understand(key).kind === "setting" ? key : keys.join("."));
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
