/** Splits text into rows of cells: CSV with any usual separator, TSV, Markdown, or columns aligned by spaces. */
import { stripVTControlCharacters } from "node:util";
import { parse } from "csv-parse/sync";
import { attempt, maxBy, memoize } from "es-toolkit";
import { InputError, messageOf } from "../../domain/errors.js";
import { splitLines } from "../../io/read-text.js";
import { isNumeric } from "./numbers.js";

export interface Line {
  readonly cells: readonly string[];
  readonly number: number;
  /** It is the last line and has no line end, as when a file was cut off. */
  readonly isCut?: boolean;
  /** A Markdown rule stands under it. */
  readonly opensTable?: boolean;
}

export interface Grid {
  readonly separator: string;
  /** Without the blank lines and rules. */
  readonly lines: readonly Line[];
}

type Score = (rows: readonly string[][], separator: string) => number;

const SEPARATORS = [",", "\t", ";", "|"];
const ALIGNED = ["  ", " "];
/** A header is looked for this far down. */
export const MAX_HEADER_LINE = 1000;
const MAX_COLUMNS = 2000;
/** A colour code as JSON escapes it. */
const ESCAPED_COLOUR = /\\u001b\[[\d;]*m/g;

/** Without what a copy from a terminal or a web page brings along: colour codes and no-break spaces. */
export function plainText(text: string): string {
  return stripVTControlCharacters(text)
    .replaceAll(ESCAPED_COLOUR, "")
    .replaceAll(/[\u00a0\u202f]/g, " ");
}

export function isAligned(separator: string | undefined): boolean {
  return ALIGNED.includes(separator ?? "");
}

/** One line by itself. A quoted cell may hold the separator. */
export function splitLine(line: string, separator: string): string[] {
  if (isAligned(separator)) return line.trim().split(separator === " " ? /\s+/ : /\s{2,}/);
  if (separator === "|") {
    const inner = line
      .trim()
      .replaceAll(/[│┃║]/g, "|")
      .replaceAll(/^\||(?<!\\)\|$/g, "");
    const unmarked = (cell: string) => cell.replace(/^(\*\*|__|[`*"])(.*)\1$/, "$2");
    return inner.split(/(?<!\\)\|/).map((cell) => unmarked(cell.replaceAll("\\|", "|").trim()));
  }
  const quoted = line.includes('"')
    ? parse(line, { ...csvOptions(separator), skip_records_with_error: true })[0]
    : undefined;
  return quoted ?? line.split(separator).map((cell) => cell.trim());
}

function csvOptions(delimiter: string) {
  return { delimiter, record_delimiter: ["\r\n", "\n", "\r"], relax_quotes: true, relax_column_count: true };
}

/** The separator under which `score` makes most of the first lines. Undefined if it makes nothing of any. */
export function chooseSeparator(lines: readonly string[], score: Score): string | undefined {
  const head = lines.slice(0, MAX_HEADER_LINE);
  const scoreOf = memoize((separator: string) => {
    const unquote = (cell: string) => cell.slice(1, -1).replaceAll(separator, " ");
    const rows = head.map((line) => splitLine(line.replaceAll(/"[^"]*"/g, unquote), separator));
    const tabular = rows.filter((cells) => cells.length > 1 && cells.length <= MAX_COLUMNS);
    return score(tabular, separator);
  });
  const best = maxBy(SEPARATORS, scoreOf) ?? "";
  return [best, ...ALIGNED].find((separator) => scoreOf(separator) > 0);
}

/** The text as a grid, under the separator that `chooseSeparator` picks. */
export function findGrid(text: string, path: string, score: Score): Grid | undefined {
  const separator = chooseSeparator(splitLines(text), score);
  if (separator === undefined) return undefined;
  const lines =
    [",", "\t", ";"].includes(separator) && text.includes('"')
      ? quotedLines(text, separator, path)
      : splitLines(text).map((line, i) => ({ cells: splitLine(line, separator), number: i + 1 }));
  const isBlank = ({ cells }: Line) =>
    cells[0]?.startsWith("```") || cells.every((cell) => /^[\s\-=:+_*\u2500-\u257f]*$/.test(cell));
  const isRule = (line?: Line) => separator === "|" && line?.cells.every((cell) => /^:?-+:?$/.test(cell));
  const endsAbruptly = !/[\r\n]\s*$/.test(text.slice(-200));
  const marked = lines.map((line, i) => ({
    ...line,
    isCut: endsAbruptly && i === lines.length - 1,
    opensTable: isRule(lines[i + 1]) && !line.cells.some(isNumeric),
  }));
  return { separator, lines: marked.filter((line) => !isBlank(line)) };
}

/** A line that is no row, with a colon after a name that had a cell of its own. */
export function textOf({ cells }: Line): string {
  return cells.filter(Boolean).join(": ");
}

/** Quoted cells may span lines, and keep their outer spaces. */
function quotedLines(text: string, separator: string, path: string): Line[] {
  const read = (trim: boolean) => {
    let next = 1;
    return parse(text, { ...csvOptions(separator), trim }).map((cells): Line => {
      const number = next;
      next += splitLines(cells.join(",")).length;
      return { cells: trim ? cells : cells.map((cell) => cell.trim()), number };
    });
  };
  // While it trims, csv-parse refuses text after a closing quote, as in the title `"Fast" runs`.
  const [, trimmed] = attempt(() => read(separator !== "\t"));
  const [error, lines] = trimmed ? [null, trimmed] : attempt(() => read(false));
  if (lines) return lines;
  const line = splitLines(text.slice(0, text.lastIndexOf('"'))).length;
  const cause = /Quote Not Closed/.test(messageOf(error)) ? "a quote is never closed" : messageOf(error);
  throw new InputError(`${path}:${line}: ${cause}; correct it, or copy the file again if it was cut off`);
}
