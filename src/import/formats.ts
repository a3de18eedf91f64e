/** The list of formats, and the choice among them by a file's content. */
import { compact } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { looksLikeJson, parseJsonValues } from "../io/json.js";
import { UnrelatedFile } from "../io/read-text.js";
import { withLaunches } from "./launch-lines.js";
import type { Parsed, Reading } from "./stated-run.js";
import { analysisKeyOf, readAnalysis } from "./tables/analysis-tables.js";
import { understanding } from "./tables/columns.js";
import { plainText } from "./tables/grid.js";
import { type Entry, entriesOf, tableOfEntries } from "./tables/json-tables.js";
import { readRequests } from "./tables/request-table.js";
import { readRunTable } from "./tables/run-table.js";
import type { Table, Understand } from "./tables/table.js";
import { gridOf, tablesOf } from "./tables/text-tables.js";
import { readAiperfCsv, readAiperfJson } from "./tools/aiperf.js";
import { readBenchConsole } from "./tools/bench-console.js";
import { readBenchJson } from "./tools/bench-json.js";
import { readEvalscope } from "./tools/evalscope.js";
import { readGenaiBench } from "./tools/genai-bench.js";
import { readGuidellmJson } from "./tools/guidellm.js";
import { readGuidellmConsole } from "./tools/guidellm-console.js";
import { readGuidellmCsv } from "./tools/guidellm-csv.js";
import { readInferencePerf } from "./tools/inference-perf.js";
import { readLlamaBenchTable, readLlamaBenchyJson } from "./tools/llama-bench.js";
import { readLlmdReport, readLlmdYaml } from "./tools/llm-d.js";
import { readLlmperf } from "./tools/llmperf.js";
import { readMlperf } from "./tools/mlperf.js";
import { readTrtllmConsole, readTrtllmJson } from "./tools/trtllm-bench.js";

/** Each reader gives undefined for what its tool did not write. */
interface Format {
  /** The whole file. */
  fromText?(text: string, reading: Reading): Parsed | undefined;
  /** One JSON object, wherever in the file it stands. */
  fromObject?(entry: Entry, reading: Reading): Parsed | undefined;
  /** A table that was found in text, or made of the JSON objects that no reader took. */
  fromTable?(table: Table, reading: Reading): Parsed | undefined;
}

/** The first that takes a file wins. */
const FORMATS: readonly Format[] = [
  { fromText: readBenchConsole, fromObject: readBenchJson },
  { fromText: readGuidellmCsv, fromObject: readGuidellmJson },
  { fromText: readGuidellmConsole },
  { fromText: readAiperfCsv, fromObject: readAiperfJson },
  { fromObject: readInferencePerf },
  { fromObject: readLlmperf },
  { fromText: readLlmdYaml, fromObject: readLlmdReport },
  { fromText: readTrtllmConsole, fromObject: readTrtllmJson },
  { fromObject: readGenaiBench },
  { fromText: readEvalscope },
  { fromText: readMlperf },
  { fromObject: readLlamaBenchyJson, fromTable: readLlamaBenchTable },
  { fromTable: readAnalysis },
  { fromTable: readRequests },
  { fromTable: readRunTable },
];

function firstOf(read: (format: Format) => Parsed | undefined): Parsed | undefined {
  return FORMATS.reduce<Parsed | undefined>((found, format) => found ?? read(format), undefined);
}

const MENTIONS_RESULTS = /ttft|tpot|latency|throughput|first.token|tok.{0,6}(?:s|sec)\b/i;

/** A report in any of its forms, or the JSON of a run or a prediction. */
const OWN_OUTPUT =
  /^\s*# slotune report|<title>slotune|^Reports and artifacts: |^ {2}"(?:run_dir|predictions)": /m;

export function parseResults(stored: string, reading: Reading): Parsed {
  const text = plainText(stored);
  if (text.trim() === "")
    throw new UnrelatedFile(`${reading.path} is empty; give a file of benchmark results`);
  if ([...text.slice(0, 4096)].filter((letter) => letter < "\t").length > 8)
    throw new UnrelatedFile(`${reading.path} is not text; give a CSV, JSON or text file`);
  if (OWN_OUTPUT.test(text)) {
    throw new UnrelatedFile(
      `${reading.path} is slotune's own report, which mixes in estimates; give the run directory`,
    );
  }
  if (/Request Count\W+(?:Total )?Failure Count/.test(text.slice(0, 4096)))
    throw new UnrelatedFile(
      `${reading.path} is from Locust, which times only the headers of a streamed reply; measure the server with tune --url, or copy the figures you trust into a table with concurrency and e2e_p95_ms`,
    );
  let parsed: Parsed | undefined;
  try {
    parsed = firstOf(({ fromText }) => fromText?.(text, reading));
    parsed &&= { ...parsed, runs: withLaunches(parsed.runs, text) };
    if (looksLikeJson(text)) parsed ??= readJson(text, reading);
    // A table's first cell may hold braces.
    if (!/^\s*[{[]\s*["{]/.test(text)) parsed ??= readTables(text, reading);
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

function readJson(text: string, reading: Reading): Parsed | undefined {
  const parts: Parsed[] = [];
  const isFromTool = (entry: Entry) => {
    const parsed = firstOf(({ fromObject }) => fromObject?.(entry, reading));
    if (parsed === undefined) return false;
    parts.push({
      ...parsed,
      runs: parsed.runs.map((run) => ({ ...run, label: run.label ?? entry.label })),
    });
    return true;
  };
  const others = entriesOf(parseJsonValues(text, reading.path, reading.warn), reading.path, isFromTool);
  const tables = others.length > 0 ? [tableOfEntries(others, understanding(reading.columns))] : [];
  return together([...parts, ...readEach(tables, reading)]);
}

function readTables(text: string, reading: Reading): Parsed | undefined {
  const asPointKey = understanding(reading.columns);
  const mayBeAnalysis = /feasible|prefill.?tokens/i.test(text);
  const understand: Understand = (header) => {
    const key = mayBeAnalysis ? analysisKeyOf(header) : undefined;
    return key === undefined ? asPointKey(header) : { kind: "key", key };
  };
  const grid = gridOf(text, reading.path, understand);
  return grid && together(readEach(tablesOf(grid, reading, understand), reading));
}

function readEach(tables: readonly Table[], reading: Reading): Parsed[] {
  const parts = tables.map((table) => firstOf(({ fromTable }) => fromTable?.(table, reading)));
  for (const { headers, rows } of tables.filter((_, i) => !parts[i] && parts.some(Boolean))) {
    if (rows[0] && MENTIONS_RESULTS.test(headers.join()))
      reading.warn(
        `${rows[0].place}: this table was not understood, and was left out; map its headers under columns`,
      );
  }
  return compact(parts);
}

function together(parts: readonly Parsed[]): Parsed | undefined {
  if (parts.length <= 1) return parts[0];
  return {
    format: [...new Set(parts.map(({ format }) => format))].join(", "),
    runs: parts.flatMap(({ runs }) => runs),
    isExact: parts.every(({ isExact }) => isExact),
    ablation: parts.flatMap(({ ablation }) => ablation ?? []),
    interference: parts.flatMap(({ interference }) => interference ?? []),
  };
}
