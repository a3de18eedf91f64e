/**
 * AIPerf and its forerunner GenAI-Perf, as JSON or as stacked CSV tables. Their "inter token latency" is
 * TPOT, and their "inter chunk latency" is ITL.
 */
import { resolve } from "node:path";
import { takeWhile } from "es-toolkit";
import type { Point } from "../../domain/point.js";
import { at, isObject, listIn, numberIn, textIn } from "../../io/json.js";
import { UnrelatedFile } from "../../io/read-text.js";
import type { Parsed, Reading } from "../stated-run.js";
import { findGrid } from "../tables/grid.js";
import type { Entry } from "../tables/json-tables.js";
import { decimalMarksOf, MS_PER_UNIT, parseQuantity } from "../tables/numbers.js";
import { EVEN_ARRIVALS, fieldsOf, oneRun } from "./fields.js";

export function readAiperfJson({ record, place }: Entry, reading: Reading): Parsed | undefined {
  const metrics = isObject(record.records) ? record.records : record;
  const isMetric = (name: string) => textIn(metrics, name, "unit") !== undefined;
  if (!isMetric("request_latency") && !isMetric("error_request_count")) return undefined;
  const isCut = record.was_cancelled || record.is_complete === false;
  const doubt = isCut ? "the benchmark did not finish (run it again)" : undefined;
  return oneRun("AIPerf JSON", place, { ...valuesOf(record.input_config, metrics, reading.path), doubt });
}

/** Each phase has files of its own under phases/NAME. Those above it pool the phases that count. */
function phaseOf(config: unknown, path: string): unknown {
  const name = /phases[/\\]([^/\\]+)[/\\][^/\\]+$/.exec(resolve(path))?.[1];
  const phases = listIn(config, "phases");
  const counted = phases.filter(
    (phase) => !at(phase, "exclude_from_results") && at(phase, "kind") !== "warmup",
  );
  const own = phases.find((phase) => at(phase, "name") === name);
  if (name === "warmup" || (own && !counted.includes(own)))
    throw new UnrelatedFile(`${path} holds a warm-up; give the results above it`);
  if (!own && counted.length > 1)
    throw new UnrelatedFile(`${path} pools several phases; give the files under phases/`);
  return own ?? counted[0];
}

const MODEL = { model: "models.items.0.name endpoint.model_names.0 model_names.0 model model.0" };
const LOAD = {
  request_rate: "rate request_rate",
  concurrency: "concurrency",
  burstiness: "smoothness",
  ramp_s: "rate_ramp.duration concurrency_ramp.duration request_rate_ramp_duration concurrency_ramp_duration",
};
const FIELDS = {
  input_len: "input_sequence_length.avg",
  output_len: "output_sequence_length.avg",
  succeeded_requests: "request_count.avg",
  failed_requests: "error_request_count.avg",
  request_throughput: "request_throughput.avg",
  output_tok_s: "output_token_throughput.avg",
  ttft: "time_to_first_token ttft",
  tpot: "inter_token_latency",
  itl: "inter_chunk_latency",
  e2e: "request_latency",
};

function valuesOf(config: unknown, metrics: unknown, path: string): Point {
  // AIPerf since 0.10 and before it, then GenAI-Perf since its config files and before them.
  const load =
    phaseOf(config, path) ?? at(config, "loadgen") ?? at(config, "perf_analyzer", "stimulus") ?? config;
  const { burstiness, ...offered } = fieldsOf(load, LOAD);
  const isEven = ["type", "arrival_pattern", "request_rate_mode"].some((key) => at(load, key) === "constant");
  const results = fieldsOf(metrics, FIELDS, "ms");
  const duration = numberIn(metrics, "benchmark_duration", "avg");
  const msPerUnit = MS_PER_UNIT.get(textIn(metrics, "benchmark_duration", "unit") ?? "") ?? 1;
  return {
    ...fieldsOf(config, MODEL),
    ...offered,
    burstiness: offered.request_rate ? (isEven ? EVEN_ARRIVALS : burstiness) : undefined,
    succeeded_requests: results.failed_requests ? 0 : undefined,
    ...results,
    duration_s: duration && (duration * msPerUnit) / 1000,
  };
}

/** The CSV holds the same metrics as the JSON, by their titles, and no settings. Its console table has the same shape. */
export function readAiperfCsv(text: string, reading: Reading): Parsed | undefined {
  if (!/request latency/i.test(text) || !/sequence length/i.test(text)) return undefined;
  const isHeader = ([first = "", second = ""]: readonly string[]) =>
    /^(?:metric|statistic)$/i.test(first) && /^(?:avg|value)$/i.test(second);
  const grid = findGrid(text, reading.path, (rows) => rows.filter(isHeader).length);
  if (grid === undefined) return undefined;
  const lines = grid.lines.map(({ cells }) => cells);
  // In a narrow terminal, a title runs on over rows that hold nothing else.
  const isRunOn = (cells: readonly string[]) =>
    grid.separator === "|" && cells.length > 2 && !cells.slice(1).some(Boolean);
  const mark = decimalMarksOf(lines.flat()).has(",") ? "," : ".";
  const metrics = new Map<string, Record<string, unknown>>();
  let [statistics, failed]: [readonly string[], number] = [[], 0];
  for (const [i, row] of lines.entries()) {
    if (isHeader(row) || row[0] === "Code")
      statistics = row.map((name) => name.toLowerCase().replace("value", "avg"));
    const whole = [row, ...takeWhile(lines.slice(i + 1, i + 4), isRunOn)].map(([title]) => title).join(" ");
    const [, title = "", unit] = /^(.*?)(?:\(([^(]*)\))?$/.exec(whole.toLowerCase().slice(0, 200)) ?? [];
    const figures = statistics.map((name, k) => [name, numberIn(parseQuantity(row[k] ?? "", mark), "value")]);
    const [name, metric] = [title.trim().replaceAll(/\W+/g, "_"), { ...Object.fromEntries(figures), unit }];
    // The console counts failures only in a table of their own.
    if (statistics[0] === "code") failed += metric.count ?? 0;
    else if (!isRunOn(row) && unit !== "error-adjusted") metrics.set(name, metric);
  }
  const flag = (name: string) =>
    new RegExp(`CLI Command:[^]{0,2000}?--${name}\\s+'?([\\w.]+)`).exec(text)?.[1];
  const command = {
    request_rate: flag("request-rate"),
    concurrency: flag("concurrency"),
    concurrency_ramp_duration: flag("(?:concurrency|request-rate)-ramp-duration"),
    type: flag("(?:arrival-pattern|request-rate-mode)"),
  };
  const all = { ...(failed && { error_request_count: { avg: failed } }), ...Object.fromEntries(metrics) };
  const values = valuesOf(command, all, reading.path);
  if (values.request_throughput === undefined)
    reading.warn(`${reading.path}: the table of throughputs and errors is missing; the file may be cut off`);
  return oneRun("AIPerf CSV", reading.path, values);
}
