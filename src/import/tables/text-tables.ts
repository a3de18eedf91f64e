/** Finds the tables in a text: under titles, with headers over two rows, or several in a row. */
import { InputError } from "../../domain/errors.js";
import { parseLabel } from "../labels.js";
import type { Reading } from "../stated-run.js";
import { findGrid, type Grid, isAligned, type Line, textOf } from "./grid.js";
import { isKnown, isResult, keyOf } from "./headers.js";
import { isNumeric } from "./numbers.js";
import type { Row, Table, Understand } from "./table.js";
import { transposedTable } from "./transposed-table.js";

type Cells = readonly string[];

/** One known word turns up in any text; two in a line, or in a column, make a table. */
const MIN_KNOWN_HEADERS = 2;
export const TOTAL = /^(?:(?:grand |sub)?totals?|sum|overall):?$/i;
export const AVERAGE = /^(?:average|avg|mean|median):?$/i;

/** How many cells are headers with a meaning. A line that is mostly numbers is data. */
function headerScore(cells: Cells, understand: Understand): number {
  const known = cells.filter((cell) => isKnown(understand(cell))).length;
  return known >= MIN_KNOWN_HEADERS && known > cells.filter(isNumeric).length ? known : 0;
}

/** How many lines open with a header and go on with a number, if a result is among them. */
function transposedScore(rows: readonly Cells[], understand: Understand): number {
  const named = rows.filter(([name = "", ...cells]) => isKnown(understand(name)) && cells.some(isNumeric));
  const names = [...new Set(named.map(([name = ""]) => name))];
  return names.length >= MIN_KNOWN_HEADERS && names.some((name) => isResult(understand(name)))
    ? names.length
    : 0;
}

export function gridOf(text: string, path: string, understand: Understand): Grid | undefined {
  return findGrid(text, path, (rows, tried) => {
    // Spaces split any sentence, so there most of the cells must be headers.
    const isLikely = (score: number, i: number) => !isAligned(tried) || 2 * score > (rows[i]?.length ?? 0);
    const scores = rows.map((cells) => headerScore(cells, understand)).filter(isLikely);
    return Math.max(tried === " " ? 0 : transposedScore(rows, understand), ...scores);
  });
}

export function tablesOf(grid: Grid, reading: Reading, understand: Understand): Table[] {
  const rows = grid.lines.map(({ cells }) => cells);
  const isHeader = (cells: Cells) =>
    headerScore(cells, understand) > 0 && cells.slice(1).some((cell) => isResult(understand(cell)));
  if (!rows.some(isHeader) && transposedScore(rows, understand) > 0)
    return [transposedTable(grid, reading.path, understand)];
  const tables = uprightTables(grid, reading, understand);
  // Headings label rows only where there are several: a single one is just the title.
  if (new Set(tables.flatMap((table) => table.rows.map(({ label }) => label))).size > 1) return tables;
  return tables.map((table) => ({
    ...table,
    rows: table.rows.map(({ cells, place }) => ({ cells, place })),
  }));
}

function uprightTables(grid: Grid, reading: Reading, understand: Understand): Table[] {
  const { lines, separator } = grid;
  const tables: (Table & { rows: Row[] })[] = [];
  let texts: string[] = [];
  let label: string | undefined;
  const open = (headers: Cells) => {
    tables.push({ headers, rows: [], separator, preamble: texts });
    label = texts.findLast((text) => text.startsWith("#")) ?? texts.at(-1) ?? label;
    texts = [];
  };
  for (let i = 0; i < lines.length; i++) {
    const line = lines[i] as Line;
    const table = tables.at(-1);
    const isWords = !line.cells.some(isNumeric);
    const [headers, height] =
      !table || isWords ? headersAt(line.cells, lines[i + 1]?.cells, understand) : [[], 1];
    if (headerScore(headers, understand) > 0) {
      open(headers);
      i += height - 1;
    } else if (table === undefined || isText(line, table, isWords)) {
      texts.push(textOf(line));
    } else if (line.opensTable) {
      open(line.cells);
    } else {
      // Between rows, a remark is no heading unless it names settings.
      label = texts.findLast((text) => Object.keys(parseLabel(text).values).length > 0) ?? label;
      texts = [];
      const place = `${reading.path}:${line.number}`;
      // A data frame prints an index before each row, and no header for it.
      const hasIndex = isAligned(separator) && line.cells.length === table.headers.length + 1;
      const cells = hasIndex ? line.cells.slice(1) : line.cells;
      if (isSummary(cells, table.headers, understand))
        reading.note("rows of totals or averages were left out");
      else if (isWhole({ ...line, cells }, table.headers, place, reading))
        table.rows.push({ cells, place, label });
    }
  }
  return tables;
}

function isText({ cells, isCut }: Line, { headers, separator }: Table, isWords: boolean): boolean {
  if (
    isAligned(separator) &&
    2 * cells.filter(isNumeric).length < cells.length &&
    cells.length !== headers.length
  )
    return true;
  if (cells[0]?.startsWith("#") && !/^#(?:\d+|[A-Z/0]+[!?]?)$/.test(cells[0])) return true;
  // A lone word at the very end may be the start of a row that was cut off.
  return (
    isWords &&
    cells.filter(Boolean).length === 1 &&
    !(isCut && headers.length > 1 && !/\s/.test(cells.join("")))
  );
}

/** The headers that start at `upper`, and how many lines they take: groups may stand above, or units below. */
function headersAt(line: Cells, lower: Cells | undefined, understand: Understand): [Cells, number] {
  const upper = line.map((cell, i) => (i === 0 ? cell.replace(/^#+ ?(?=\w+$)/, "") : cell));
  if (lower === undefined || upper.length < 2 || lower.some(isNumeric)) return [upper, 1];
  const meaning = (header: string) =>
    isKnown(understand(header)) ? JSON.stringify(understand(header)) : undefined;
  const isTitle = upper.filter(Boolean).length < 2;
  let [group, combines] = ["", false];
  const merged = Array.from({ length: Math.max(upper.length, lower.length) }, (_, i) => {
    const [own = "", below = ""] = [upper[i], lower[i]];
    group = own || group;
    const whole = own || below ? `${group} ${below}`.trim() : "";
    const isNew = meaning(whole) && meaning(whole) !== meaning(below) && meaning(whole) !== meaning(group);
    combines ||= Boolean(isNew) && !(isTitle && meaning(below));
    // "TTFT" over "p95" is one header, and "Load" over "Concurrency" is the lower one.
    return [whole, below, own].find(meaning) ?? (own && below ? whole : own || below);
  });
  const isUnits = lower.every((cell) =>
    /^(?:[([].*[)\]]|.*\/s(?:ec)?|[mμu]?s|sec|tokens|usd|[%$€£]|-?)$/.test(cell),
  );
  return isUnits || combines ? [merged, 2] : [upper, 1];
}

function isSummary(cells: Cells, headers: Cells, understand: Understand): boolean {
  const first = cells.findIndex(Boolean);
  // A workload may be named "average".
  const namesScenario = /^(?:scenario|workload)$/.test(keyOf(understand(headers[first] ?? "")));
  return TOTAL.test(cells[first] ?? "") || (AVERAGE.test(cells[first] ?? "") && !namesScenario);
}

function isWhole({ cells, isCut }: Line, headers: Cells, place: string, reading: Reading): boolean {
  const width = headers.findLastIndex(Boolean) + 1;
  const counts = `${place}: ${cells.length} cells where the header has ${width}`;
  if (cells.slice(headers.length).some(Boolean)) {
    throw new InputError(`${counts}; put quotes around a cell that holds the separator`);
  }
  if (cells.length >= width) return true;
  reading.warn(
    `${counts}; ${isCut ? "the file seems cut off, so the row was left out" : "the last ones were taken as empty"}`,
  );
  return !isCut;
}
