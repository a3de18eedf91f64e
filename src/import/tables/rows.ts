/** Turns the rows of a table into stated runs, each cell typed and in the point's units. */
import { memoize } from "es-toolkit";
import { InputError } from "../../domain/errors.js";
import { knobOf } from "../../domain/knobs.js";
import { roleOf, type Value } from "../../domain/point.js";
import { numberIn } from "../../io/json.js";
import { parseLabel } from "../labels.js";
import { EXPECTED, kindOf, numberFor, parseFlag, typedValue } from "../settings.js";
import {
  columnFlag,
  holdsResult,
  isTally,
  type Reading,
  type StatedRun,
  type Values,
  withDoubt,
} from "../stated-run.js";
import { type Column, choicesOf, columnsOfTable, isExact, understanding } from "./columns.js";
import { meaningOf } from "./headers.js";
import {
  type DecimalMark,
  decimalMarksOf,
  isMissing,
  MS_PER_UNIT,
  parseQuantity,
  scaled,
} from "./numbers.js";
import type { Row, Table, TableCell, Understand } from "./table.js";

/** What people type in place of the results of a run that broke down. */
const BREAKDOWN =
  /\b(?:oom|out of memory|fail(?:ed|ure)?|errors?|err|crash(?:ed)?|timeout|timed out|dnf|killed|aborted)\b/i;
/** What people type for a setting that they left alone, or for no limit. */
const UNSET = /^(?:default|auto|unlimited|inf|infinity|∞|0|-1)$/i;
const OWN_UNIT =
  /^(?:(?:tok(?:en)?s?|t|req(?:uest)?s?)(?:\/s(?:ec)?)?|[trq]ps|users?|gpus?|x|[$€£]?(?:\/h(?:ou)?r?)?|usd)$/;
const MAX_QUOTED_CHARS = 80;
/** Two columns for one key may differ by their rounding. */
const ROUNDING_SHARE = 0.01;

export function runsOfTable(table: Table, reading: Reading): StatedRun[] {
  const mark = decimalMarkOf(table, understanding(reading.columns));
  const numbers = memoize((position: number) =>
    table.rows.flatMap(({ cells }) => {
      const quantity = quantityOf(cells[position], mark ?? ".");
      return typeof quantity === "object" && quantity.unit === "" ? quantity.value : [];
    }),
  );
  const columns = columnsOfTable(table, numbers, reading);
  const common = isExact(table) ? {} : settingsIn(table.preamble);
  const choices = choicesOf(columns, numbers);
  const layout = { columns, common, mark, isLiteral: isExact(table) && table.separator !== undefined };
  return table.rows.map((row) => ({ ...runOf(row, layout, reading), choices }));
}

/** What holds for every row of a table. */
interface Layout {
  readonly columns: readonly Column[];
  readonly common: Values;
  readonly mark: DecimalMark | undefined;
  /** In slotune's own CSV, text stands as it is written, and an apostrophe marks what would read as something else. */
  readonly isLiteral: boolean;
}

function quantityOf(cell: TableCell, mark: DecimalMark | undefined) {
  return parseQuantity(String(cell).trim(), typeof cell === "number" ? "." : mark);
}

/** Undefined where the table gives proof of both marks, or of neither and has semicolons. */
function decimalMarkOf({ headers, rows, separator }: Table, understand: Understand): DecimalMark | undefined {
  const isNumeric = headers.map(understand).map(({ key, of }) => (key ? kindOf(key) !== "text" : of));
  const cells = rows.flatMap((row) => row.cells.filter((_, i) => isNumeric[i]));
  const [mark, other] = decimalMarksOf(cells.filter((cell) => typeof cell === "string"));
  return other ? undefined : (mark ?? (separator === ";" ? undefined : "."));
}

/** Lines such as `Model: Qwen3-8B` above a table hold for all its rows. */
function settingsIn(preamble: readonly string[]): Values {
  const values: Values = {};
  for (const line of preamble) {
    const [, name = "", text = ""] = /^[#*\s-]*([\w -]{2,40})\**[:=][*:\s]*(.{1,200})$/.exec(line) ?? [];
    const { key = "source" } = meaningOf(name.trim());
    const isSetup = !holdsResult(key) && roleOf(key) !== "note" && !isMissing(text);
    const value = isSetup ? typedValue(key, text.trim()) : undefined;
    if (value !== undefined) values[key] = value;
  }
  return values;
}

function runOf(row: Row, layout: Layout, reading: Reading): StatedRun {
  const { columns, common } = layout;
  const [values, extras]: [Values, Values] = [{}, {}];
  const labels = row.label === undefined ? [] : [row.label];
  let breakdown: TableCell;
  for (const column of columns) {
    const cell = row.cells[column.position];
    if (cell === undefined || cell === "") continue;
    const { kind, key } = column;
    if (kind === "failures" || kind === "successes") continue;
    if (kind === "status")
      breakdown = isBadStatus(cell, column) ? `${column.header} is "${cell}"` : breakdown;
    else if (kind === "label") labels.push(...(isMissing(String(cell)) ? [] : [String(cell).trim()]));
    else if (holdsResult(key) && typeof cell === "string" && BREAKDOWN.test(cell))
      breakdown = `${column.header} is "${cell}"`;
    else {
      const value = cellValue(cell, column, layout, row.place);
      const target = kind === "extra" ? extras : values;
      const earlier = Object.hasOwn(target, key) ? target[key] : undefined;
      if (value === undefined) continue;
      if (earlier === undefined) target[key] = value;
      else if (kind === "key")
        checkAgreement([earlier, value], columns.find((one) => one.key === key) ?? column, column, row.place);
    }
  }
  if (breakdown !== undefined && !values.failed_requests) {
    reading.warn(`${row.place}: ${breakdown}, so the run counts as failed`);
    delete values.failed_requests;
    values.error_rate = 1;
  }
  const doubts = [...columns.map(({ doubt }) => doubt), ...hiddenFailures(row, columns, values)];
  const label = labels.join(" ") || undefined;
  return { values: withDoubt({ ...common, ...values }, ...doubts), extras, label, place: row.place };
}

/** A column that is not understood is harmless only where it says that nothing failed, or another column counts. */
function hiddenFailures({ cells }: Row, columns: readonly Column[], values: Values): string[] {
  const isCounted = Object.keys(values).some((key) =>
    /^(?:failed|succeeded)_requests$|^(?:error|success)_rate$/.test(key),
  );
  const unread = columns.filter(({ kind }) => kind === "failures" || (kind === "successes" && !isCounted));
  return unread.flatMap(({ kind, header, position }) => {
    const text = String(cells[position] ?? "").trim();
    const amount = numberIn(parseQuantity(text, "."), "value") ?? Number(parseFlag(text) ?? Number.NaN);
    const whole = /rate|ratio|pct|percent|share|%|availab/i.test(header + text) ? 100 : values.num_requests;
    const isClean =
      kind === "failures"
        ? amount === 0 || /^(?:ok|\{\}|\[\])$/i.test(text)
        : amount === 1 || amount === whole;
    if (isClean || isMissing(text) || values.error_rate === 1) return [];
    const flag = columnFlag(header, kind === "failures" ? "failed_requests" : "succeeded_requests");
    return [`"${header}" may count ${kind}, and was not read (add ${flag}, or map it to ignore)`];
  });
}

function isBadStatus(cell: Value, { key }: Column): boolean {
  const text = String(cell).trim();
  if (key.startsWith("error")) return !isMissing(text) && parseFlag(text) !== false && !/^ok$/i.test(text);
  return (
    (BREAKDOWN.test(text) && !/^no\b/i.test(text)) || (/success|ok/.test(key) && parseFlag(text) === false)
  );
}

/** Two columns for one result, or under one header, must agree. Two names of a setting may word it differently. */
function checkAgreement([earlier, value]: Value[], first: Column, { header, key }: Column, place: string) {
  const isClose = Math.abs(Number(earlier) - Number(value)) <= ROUNDING_SHARE * Math.abs(Number(earlier));
  if (earlier === value || isClose || (first.header !== header && !/_ms$|tok_s$|throughput$/.test(key)))
    return;
  throw new InputError(
    `${place}: "${first.header}" and "${header}" both give ${key}, as ${earlier} and ${value}; remove one, or map it to ignore under columns`,
  );
}

function cellValue(
  cell: Value,
  column: Column,
  { mark, isLiteral }: Layout,
  place: string,
): Value | undefined {
  const { key, header } = column;
  const kind = isTally(key) ? "result" : kindOf(key);
  const written = String(cell);
  if (isLiteral && written.startsWith("'")) return written.slice(1);
  if (
    isLiteral &&
    (kind === "text" || kind === "any") &&
    (written === "none" || !isMissing(written)) &&
    mark === "."
  )
    return typedValue(key, written);
  const text = written.trim().replace(/^'(?=[=+\-@\d])/, "");
  const mayBeNone =
    kind === "any" || key === "variant" || (knobOf(key)?.type === "text" && !knobOf(key)?.descriptive);
  if (mayBeNone && /^none$/i.test(text)) return "none";
  if (isMissing(text) || (kind === "count" && UNSET.test(text))) return undefined;
  if (kind === "text") return text.normalize("NFC");
  const quantity = kind === "flag" ? undefined : quantityOf(typeof cell === "number" ? cell : text, mark);
  if (kind === "any") {
    const isNumber = typeof quantity === "object" && quantity.unit === "" && Number.isFinite(quantity.value);
    return isNumber ? quantity.value : typedValue(key, text);
  }
  const refuse = (remedy: string) =>
    new InputError(`${place}: ${header} is "${text.slice(0, MAX_QUOTED_CHARS)}"${remedy}`);
  if (quantity === "ambiguous") {
    if (kind === "count") return Number(text.replaceAll(/\D/g, ""));
    throw refuse(
      ", where the mark may group thousands or start decimals; write it without grouping, and with two or four decimals",
    );
  }
  // Closed-loop rows state no rate, failed ones no lengths, and an infinite result is no measurement.
  if (quantity && kind === "result" && !Number.isFinite(quantity.value)) return undefined;
  if (quantity && quantity.value <= 0 && kind !== "result" && /^request_rate$|put_len$/.test(key))
    return undefined;
  const value = quantity ? converted(quantity.value, quantity.unit, column) : wordValue(text, key);
  if (value !== undefined) return value;
  throw refuse(`; leave the cell empty or give ${EXPECTED[kind]}`);
}

/** A flag, or a value that repeats its key: `TP2` under tp. */
function wordValue(text: string, key: string): Value | undefined {
  return (kindOf(key) === "flag" ? parseFlag(text) : undefined) ?? parseLabel(text).values[key];
}

/** A unit in the cell wins over the header's. */
function converted(value: number, unit: string, { key, factor = 1 }: Column): Value | undefined {
  const msPerUnit = MS_PER_UNIT.get(unit);
  if (unit === "") return numberFor(key, scaled(value, factor));
  if (key.endsWith("_ms") || key === "duration_s") {
    return msPerUnit && scaled(value, key === "duration_s" ? msPerUnit / 1000 : msPerUnit);
  }
  if (unit === "%") return numberFor(key, scaled(value, 0.01));
  if (unit === "k") return holdsResult(key) ? scaled(value, 1000) : numberFor(key, value, unit);
  return OWN_UNIT.test(unit) ? numberFor(key, value) : undefined;
}
