/**
 * `evalscope perf`, as printed or as benchmark_summary.json and benchmark_percentile.json. Its percentiles stand in
 * rows, or in later releases in columns. The token rates among them are those of single requests.
 */
import { basename } from "node:path";
import { mapKeys } from "es-toolkit";
import { isObject, jsonOf, listIn } from "../../io/json.js";
import { splitLines } from "../../io/read-text.js";
import { type Parsed, type Reading, type StatedRun, withoutAbsent } from "../stated-run.js";
import { splitLine } from "../tables/grid.js";
import { keyNamed, toolRun } from "./fields.js";
import { type Figure, printedNumber, runsOfFigures } from "./figures.js";

/** Names without their units, old and new. */
const SUMMARY = {
  duration_s: "Time taken for tests|Test Duration",
  concurrency: "(?:Number of )?concurrency",
  request_rate: "Request rate",
  num_requests: "Total requests",
  succeeded_requests: "Succe(?:ed|ss) requests",
  failed_requests: "Failed requests",
  request_throughput: "Req(?:uest)? throughput|Average QPS",
  output_tok_s: "Output (?:token )?throughput|Throughput",
  total_tok_s: "Total (?:token )?throughput",
  input_len: "Av(?:g|erage) input tokens(?: per request)?",
  output_len: "Av(?:g|erage) output tokens(?: per request)?",
  e2e_mean_ms: "Av(?:g|erage) latency",
  ttft_mean_ms: "Average time to first token|(?:Avg )?TTFT",
  tpot_mean_ms: "Average time per output token|(?:Avg )?TPOT",
  itl_mean_ms: "Average inter-token latency|(?:Avg )?ITL",
};
const LATENCIES = { ttft: "TTFT", tpot: "TPOT", itl: "ITL", e2e: "Latency" };

interface Row {
  readonly cells: readonly string[];
  readonly place: string;
}

function nameAndFactor(title = ""): [name: string, msPerUnit: number] {
  return [title.replace(/ ?\(.*/, ""), title.endsWith("(s)") ? 1000 : 1];
}

function summaryFigures({ cells: [title, text = ""], place }: Row): Figure[] {
  if (title === "Total / Success / Failed") {
    const [sent, , failed] = text.split("/").map((count) => printedNumber(count));
    return [
      ["num_requests", sent, place],
      ["failed_requests", failed, place],
    ];
  }
  const [name, factor] = nameAndFactor(title);
  const key = keyNamed(name, SUMMARY);
  const value = printedNumber(text, key?.endsWith("_ms") ? factor : 1);
  // -1 stands for no limit, or no figure.
  if (key === undefined || value === undefined || value < 0) return [];
  return [[key, value, place]];
}

function percentileFigure(title: string | undefined, label = "", text: unknown, place: string): Figure[] {
  const [name, factor] = nameAndFactor(title);
  const latency = keyNamed(name, LATENCIES);
  const statistic = /^(?:min|max|p\d+)$/.exec(label.toLowerCase().replace(/^(\d\d?)%$/, "p$1"))?.[0];
  return latency && statistic ? [[`${latency}_${statistic}_ms`, printedNumber(text, factor), place]] : [];
}

/** Early releases had no ITL of their own: their TPOT was the gap between chunks, and its mean the server's pace. */
function withoutEarlyTpot(run: StatedRun): StatedRun {
  const { tpot_mean_ms: mean, ...others } = run.values;
  const isPace = Math.abs(Number(mean) * Number(others.output_tok_s) - 1000) < 50;
  const isEarly = mean === undefined ? others.tpot_p50_ms : isPace;
  if (others.itl_p50_ms !== undefined || others.itl_mean_ms !== undefined || !isEarly) return run;
  return { ...run, values: withoutAbsent(mapKeys(others, (_, key) => key.replace("tpot", "itl"))) };
}

const HALLMARK =
  /Time taken for tests \(s\)|Test Duration \(s\)|\bPercentiles? *[|│] *TTFT \(m?s\)|"Percentiles?": ?"\d+%"/;

/** Its JSON files hold the same tables that it prints. */
function rowsOf(text: string, json: unknown, place: string): Row[] {
  if (json === undefined)
    return splitLines(text).flatMap((line, i) =>
      /^\s*[|│]/.test(line) ? { cells: splitLine(line, "|"), place: `${place}:${i + 1}` } : [],
    );
  const entries = listIn(json).filter(isObject);
  const rows = isObject(json)
    ? Object.entries(json)
    : [Object.keys(entries[0] ?? {}), ...entries.map(Object.values)];
  return rows.map((cells) => ({ cells: cells.map(String), place }));
}

export function readEvalscope(text: string, { path }: Reading): Parsed | undefined {
  if (!HALLMARK.test(text)) return undefined;
  const json = jsonOf(text);
  let titles: readonly string[] = [];
  const figures = rowsOf(text, json, path).flatMap((row) => {
    const { cells, place } = row;
    if (cells.length === 2) return summaryFigures(row);
    if (!cells.slice(1).some((cell) => /^[\d,.]+$/.test(cell))) titles = cells;
    const inRows = titles[0]?.startsWith("Percentile");
    return cells.flatMap((cell, i) =>
      inRows
        ? percentileFigure(titles[i], cells[0], cell, place)
        : percentileFigure(cells[0], titles[i], cell, place),
    );
  });
  const runs = runsOfFigures(figures).map(withoutEarlyTpot);
  if (!runs.some(({ values }) => values.e2e_mean_ms ?? values.e2e_p50_ms)) return undefined;
  const sharedName = json === undefined ? undefined : basename(path).replace(/summary|percentile/, "");
  return {
    format: "evalscope",
    runs: runs.map((run) => ({ ...toolRun(run.values, run.place), sharedName })),
  };
}
