/** A table of scenarios, cells and loads that needs no results. One column is enough. */
import { InputError } from "../domain/errors.js";
import { roleOf } from "../domain/point.js";
import { looksLikeJson, parseJsonValues } from "../io/json.js";
import type { Parsed, Reading } from "./stated-run.js";
import { isExact } from "./tables/columns.js";
import { findGrid } from "./tables/grid.js";
import { isKnown, meaningOf } from "./tables/headers.js";
import { entriesOf, tableOfEntries } from "./tables/json-tables.js";
import { runsOfTable } from "./tables/rows.js";
import type { Table } from "./tables/table.js";
import { gridOf, tablesOf } from "./tables/text-tables.js";

export function parseQueries(text: string, reading: Reading): Parsed {
  const tables = tablesIn(text, reading);
  const runs = tables.flatMap((table) => runsOfTable(table, reading));
  if (runs.some(({ values, label }) => label || Object.keys(values).some((key) => roleOf(key) !== "note"))) {
    return { format: "queries", runs, isExact: tables.every(isExact) };
  }
  throw new InputError(
    `${reading.path} has no rows to predict; give a header such as tp,concurrency and a row for each point`,
  );
}

function tablesIn(text: string, reading: Reading): Table[] {
  const { path } = reading;
  if (looksLikeJson(text)) return [tableOfEntries(entriesOf(parseJsonValues(text, path), path))];
  const grid = gridOf(text, path, meaningOf);
  if (grid) return tablesOf(grid, reading, meaningOf);
  // With one known header, the table must start on the first line.
  const isHeader = (cells: readonly string[] = []) => cells.some((cell) => isKnown(meaningOf(cell)));
  const found = findGrid(text, path, ([first], tried) => Number(isHeader(first)) + Number(tried === ",") / 2);
  const { separator, lines: [header, ...lines] = [] } = found ?? {};
  const rows = lines.map(({ cells, number }) => ({ cells, place: `${path}:${number}` }));
  return header && isHeader(header.cells) ? [{ headers: header.cells, rows, separator, preamble: [] }] : [];
}
