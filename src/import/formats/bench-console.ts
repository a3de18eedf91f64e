/** What `vllm bench serve` and SGLang's bench_serving print: any number of result blocks, among other output. */
import { InputError } from "../../core/errors.js";
import type { Draft, Parsed, Reading } from "../draft.js";
import { tableOfEntries } from "../json-tables.js";
import { parseLabel } from "../labels.js";
import { draftsOf } from "../rows.js";

const OPENING = /=+\s*Serving Benchmark Result\s*=+/i;
const CLOSING = /={20,}\s*$/;
/** The name may follow a log's time stamp or a comment sign. */
const FIGURE = /(?:^|[#>\]|]|\d\s)\s*([A-Za-z][\w ()/.-]{1,70}):\s+(not set|\S+)\s*$/;
/** `Concurrency` is SGLang's measured mean. */
const NO_SETTINGS =
  /^(?:Concurrency|Backend|Accept.*|Peak .*|Draft.*|Position .*|Total input (?:text|vision) tokens|.*retokenized.*)$/i;
/** Arguments that describe the run, in the `Namespace(…)` line or the command line. */
const ARGUMENTS = [
  "model",
  "num_prompts",
  "request_rate",
  "max_concurrency",
  "burstiness",
  "dataset_name",
  "random_prefix_len",
  "label",
];
const LINES_BEFORE = {
  "Traffic request rate": "request_rate",
  "Maximum request concurrency": "max_concurrency",
  "Burstiness factor": "burstiness",
};
const MAX_LINE_CHARS = 20_000;

export function readBenchConsole(text: string, reading: Reading): Parsed | undefined {
  if (!/Serving Benchmark Result/i.test(text) || /^\s*[{[]\s*[{"]/.test(text)) return undefined;
  const drafts: Draft[] = [];
  let record: Record<string, string> = {};
  let label: string | undefined;
  let start: number | undefined;
  const finish = (isClosed: boolean) => {
    const place = `${reading.path}:${start}`;
    const isWhole = isClosed || Object.keys(record).some((name) => /^P\d+ (?:ITL|E2EL)/i.test(name));
    if (isWhole) drafts.push(...draftsOf(tableOfEntries([{ record, place, label }]), reading));
    else reading.warn(`${place}: the result block is cut off, and was left out`);
    // The model stays until another is named. The load and the label belong to one block.
    [record, label, start] = [
      record.model === undefined ? {} : { model: record.model },
      undefined,
      undefined,
    ];
  };
  // A lone CR redraws a progress bar, and starts no new line in an editor.
  for (const [i, whole] of text.split(text.includes("\n") ? "\n" : "\r").entries()) {
    const line = whole.trimEnd().slice(-MAX_LINE_CHARS).replaceAll("\u00a0", " ");
    if (/Serving Benchmark Result/i.test(line) && OPENING.test(line.slice(-200))) {
      if (start !== undefined) finish(false);
      start = i + 1;
    } else if (start === undefined) {
      Object.assign(record, settingsIn(line));
      label = labelIn(line) ?? label;
    } else if (CLOSING.test(line.slice(-60))) finish(true);
    else {
      const [, name, value] = FIGURE.exec(line.slice(-200)) ?? [];
      if (name && value && !NO_SETTINGS.test(name))
        record[keyOfFigure(name)] = value === "not set" ? "" : value;
    }
  }
  if (start !== undefined) finish(false);
  if (drafts.length > 0) return { format: "benchmark console text", drafts };
  if (!OPENING.test(text.replaceAll(/={2,}/g, "="))) return undefined;
  throw new InputError(`${reading.path}: its result block is cut off; copy the whole output again`);
}

function keyOfFigure(name: string): string {
  if (/^(?:Traffic request rate|Request rate configured)/i.test(name)) return "request_rate";
  return /^Max(?:imum)? req\w+ concurrency/i.test(name) ? "max_concurrency" : name;
}

function settingsIn(line: string): Record<string, string> {
  const found: Record<string, string> = {};
  const isCommand = /bench serve|bench(?:mark)?_serving|^\s*--\w/.test(line);
  for (const name of line.includes("Namespace(") || isCommand ? ARGUMENTS : []) {
    const pattern =
      isCommand && !line.includes("Namespace(")
        ? `--${name.replaceAll("_", "[-_]")}[= ]["']?([^\\s"'$]+)`
        : `[( ]${name}='?([^,')]+)`;
    const value = new RegExp(pattern).exec(line)?.[1];
    if (value !== undefined) found[name] = value;
  }
  for (const [phrase, name] of Object.entries(LINES_BEFORE)) {
    const value = line.includes(phrase) ? new RegExp(`${phrase}:\\s*(\\S+)`).exec(line)?.[1] : undefined;
    if (value !== undefined) found[name] = value;
  }
  return found;
}

/** A short line that a script printed before a run, such as `### tp2 mns64` or `Running TP=2`. */
function labelIn(line: string): string | undefined {
  if (
    line.length > 100 ||
    /INFO|WARNING|DEBUG|%\||\d\d:\d\d|--\w|request (?:rate|concurrency)|Burstiness/.test(line)
  )
    return undefined;
  const settings = Object.entries(parseLabel(line).values).filter(([key]) => key !== "engine");
  return settings.map(([key, value]) => `${key}=${value}`).join(" ") || undefined;
}
