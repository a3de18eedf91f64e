/** The records of a trace, from JSON lines, a JSON array or a table, a batch at a time. */
import { attempt, mapValues } from "es-toolkit";
import { InputError } from "../../domain/errors.js";
import { isObject, type JsonObject, jsonOf, listIn, looksLikeJson, parseJsonValues } from "../../io/json.js";
import { readLines, readText } from "../../io/read-text.js";
import { chooseSeparator, MAX_HEADER_LINE, splitLine } from "../tables/grid.js";
import { wordsOf } from "../tables/headers.js";

export interface Fields<Field> {
  readonly time: Field;
  readonly input: Field;
  readonly output: Field;
  readonly blocks?: Field;
  readonly chat?: Field;
}

export interface Layout {
  readonly headers: Fields<string>;
  /** Absent for JSON. */
  readonly separator?: string;
}

interface TraceSink {
  /** Called once, with a sample of the records for telling how numbers are written. */
  start(layout: Layout, sample: readonly Fields<string>[]): void;
  add(record: Fields<unknown>, line: number): void;
  /** A last line that cannot be read. */
  cutOff(line: number): void;
}

/** False for a line that cannot be read. */
type LineReader = (line: string, number: number) => boolean;

const PATTERNS: Readonly<Record<keyof Fields<unknown>, RegExp>> = {
  time: /^(?:req )?(?:time ?stamp|ts|t|time|date ?time|date|offset|(?:arrival|arrived|start|sent?|created)(?: time| at| timestamp| ts)?)(?: utc)?(?: (?:s|secs?|seconds|ms|millis|milliseconds|us|μs|ns))?$/,
  input:
    /^(?:(?:num|n) )?(?:input|in|prompt|context|prefill|isl|req(?= tok))(?: ?(?:tok|tokens|len|length|size|sequence|count))*$/,
  output:
    /^(?:(?:num|n) )?(?:output|generated|response|osl)(?: ?(?:tok|tokens|len|length|size|sequence|count))*$/,
  blocks: /^(?:hash|block) ids$/,
  chat: /^parent chat id$/,
};

/** A name with a unit, such as `prompt_tokens`, wins over a bare `prompt`, which may hold the text. */
function fieldsAmong(headers: readonly string[]): Fields<string> | undefined {
  const names = headers.map((header) => ({
    header,
    words: header.length > 100 || !/^\W*[a-z]/i.test(header) ? "" : wordsOf(header).join(" "),
  }));
  const [time, input, output, blocks, chat] = Object.values(PATTERNS).map(
    (pattern) =>
      names.filter(({ words }) => pattern.test(words)).sort((a, b) => b.words.length - a.words.length)[0]
        ?.header,
  );
  return time && input && output ? { time, input, output, blocks, chat } : undefined;
}

function notATrace(path: string): InputError {
  return new InputError(
    `${path} is not a trace; it needs a time, an input length and an output length for each request, ` +
      "as in the header timestamp,input_tokens,output_tokens",
  );
}

export async function readRecords(path: string, sink: TraceSink): Promise<void> {
  const batches = readLines(path);
  let head: string[] = [];
  while (head.length < MAX_HEADER_LINE) {
    const batch = await batches.next();
    if (batch.done) break;
    head = head.concat(batch.value);
  }
  const isJson = looksLikeJson(head.slice(0, 10).join("\n"));
  const isDocument =
    (isJson && !head.some((line) => /^\s*\{.*\}\s*$/.test(line))) ||
    /^\s*\[/.test(head.find((line) => line.trim()) ?? "");
  try {
    if (isDocument) return await readDocument(path, sink);
    const readLine = isJson ? jsonLineReader(path, sink) : tableLineReader(head, path, sink);
    // A line that cannot be read is forgiven if nothing follows it.
    let [number, broken] = [0, 0];
    const readAll = (lines: readonly string[]) => {
      for (const line of lines) {
        number++;
        if (!/\S/.test(line)) continue;
        if (broken > 0)
          throw new InputError(
            `${path}:${broken}: the line is incomplete or malformed; correct or remove it`,
          );
        if (!readLine(line, number)) broken = number;
      }
    };
    readAll(head);
    for await (const lines of batches) readAll(lines);
    if (broken > 0) sink.cutOff(broken);
  } finally {
    await batches.return(undefined);
  }
}

function objectReader(path: string, sink: TraceSink): (record: JsonObject, line: number) => void {
  let names: Fields<string> | undefined;
  return (record, line) => {
    if (names === undefined) {
      names = fieldsAmong(Object.keys(record));
      if (names === undefined) throw notATrace(path);
      sink.start({ headers: names }, []);
    }
    // The first request may lack the list that later ones have.
    const { time, input, output, blocks = "hash_ids" } = names;
    sink.add(
      { time: record[time], input: record[input], output: record[output], blocks: record[blocks] },
      line,
    );
  };
}

async function readDocument(path: string, sink: TraceSink): Promise<void> {
  const add = objectReader(path, sink);
  for (const { value, line } of parseJsonValues(await readText(path), path)) {
    const inner = isObject(value) ? Object.values(value).find((part) => isObject(listIn(part)[0])) : value;
    for (const record of Array.isArray(inner) ? inner : [value]) if (isObject(record)) add(record, line);
  }
}

function jsonLineReader(path: string, sink: TraceSink): LineReader {
  const add = objectReader(path, sink);
  return (line, number) => {
    const record = jsonOf(line) ?? attempt(() => parseJsonValues(line, path)[0]?.value)[1];
    if (isObject(record)) add(record, number);
    return isObject(record) || /^\s*(?:#|\/\/|```)/.test(line);
  };
}

function tableLineReader(head: readonly string[], path: string, sink: TraceSink): LineReader {
  const separator = chooseSeparator(head, (rows) => Number(rows.some((cells) => fieldsAmong(cells))));
  if (separator === undefined) throw notATrace(path);
  const split = (line: string) => splitLine(line, separator);
  const start = head.findIndex((line) => fieldsAmong(split(line)));
  const header = split(head[start] ?? "");
  const names = fieldsAmong(header);
  if (names === undefined) throw notATrace(path);
  const { time, input, output, blocks = -1 } = mapValues(names, (name) => header.indexOf(name ?? "\n"));
  const fieldsOf = (cells: readonly string[]) => ({
    time: cells[time] ?? "",
    input: cells[input] ?? "",
    output: cells[output] ?? "",
    blocks: cells[blocks],
  });
  sink.start(
    { headers: names, separator },
    head.slice(start + 1).map((line) => fieldsOf(split(line))),
  );
  return (line, number) => {
    if (number <= start + 1 || line.startsWith("#")) return true;
    const cells = split(line);
    // Rules, repeated headers and a row of units have no digits, and a row of totals has no time.
    const isTotal = () => /^(?:total|sum|average|mean)/i.test(cells[0] ?? "");
    if (!/\d/.test(cells[time] ?? "") && (isTotal() || !/\d/.test(line))) return true;
    if (cells.length <= Math.max(time, input, output) || cells.slice(header.length).some(Boolean))
      return false;
    sink.add(fieldsOf(cells), number);
    return true;
  };
}
