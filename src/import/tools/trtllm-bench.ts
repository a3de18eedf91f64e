/** trtllm-bench, as printed or as `--report_json`. Its "Total Latency" is the duration of the whole run. */
import type { Point } from "../../domain/point.js";
import { isObject, numberIn, textIn } from "../../io/json.js";
import { splitLines } from "../../io/read-text.js";
import { kindOf } from "../settings.js";
import type { Parsed, Reading, StatedRun } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { isMissing } from "../tables/numbers.js";
import { fieldsOf, keyNamed, latencyValues, toolRun } from "./fields.js";
import { type Figure, printedNumber, runsOfFigures } from "./figures.js";

/** Each key's printed name without its unit, then its name in the JSON. */
const NAMES = {
  model: "Model",
  engine_version: "TensorRT.LLM Version|version",
  precision: "Quantization",
  kv_cache_dtype: "KV.Cache.Dtype",
  tp: "TP.Size",
  pp: "PP.Size",
  max_num_seqs: "Max Runtime Batch Size|max_batch_size",
  max_num_batched_tokens: "Max Runtime Tokens|max_num_tokens",
  issue_rate: "Issue.Rate",
  in_flight: "Number of concurrent requests|avg_num_concurrent_requests",
  num_requests: "Number of requests|num_requests",
  input_len: "Average Input Length|avg_input_length",
  output_len: "Average Output Length|avg_output_length",
  request_throughput: "Request Throughput|request_throughput_req_s",
  output_tok_s: "Token Throughput|Total Output Throughput|system_output_throughput_tok_s",
  output_tok_s_per_gpu: "Per GPU Output Throughput|output_throughput_per_gpu_tok_s",
  total_tok_s: "Total Token Throughput|system_total_throughput_tok_s",
  duration_ms: "Total Latency|total_latency_ms",
  request_mean_ms: "Average request latency",
};
const LATENCIES = {
  ttft: "streaming_metrics.ttft_percentiles",
  tpot: "streaming_metrics.tpot_percentiles",
  e2e: "performance.request_latency_percentiles_ms",
};
const LINE = /^(?:\[[^\]]*\] ?)*?(?:\[(TTFT|TPOT|Latency)\] )?([A-Z][\w -]*?) *(?:\([^)]*\))? *:\s+(\S+)$/;

function figureOf(name: string, text: unknown, place: string): Figure[] {
  const key = keyNamed(name, NAMES);
  if (key === undefined || isMissing(String(text))) return [];
  return [[key, kindOf(key) === "text" ? String(text) : printedNumber(text), place]];
}

export function readTrtllmConsole(text: string, reading: Reading): Parsed | undefined {
  if (!/= PERFORMANCE OVERVIEW/.test(text)) return undefined;
  const figures = splitLines(text).flatMap((line, i): Figure[] => {
    const [, group, name = "", value] = LINE.exec(line.trim().slice(-200)) ?? [];
    const place = `${reading.path}:${i + 1}`;
    if (group === undefined) return figureOf(name, value, place);
    const latency = group === "Latency" ? "e2e" : group === "TTFT" ? "ttft" : "tpot";
    const values = latencyValues(latency, { [name.toLowerCase()]: value }, 1);
    return Object.entries(values).map(([key, ms]) => [key, ms, place]);
  });
  const runs = runsOfFigures(figures).filter(({ values }) => values.duration_ms);
  return runs.length > 0
    ? { format: "trtllm-bench", runs: runs.map((run) => finished(run, reading)) }
    : undefined;
}

export function readTrtllmJson({ record, place }: Entry, reading: Reading): Parsed | undefined {
  if (numberIn(record, "performance", "total_latency_ms") === undefined || !textIn(record, "engine", "model"))
    return undefined;
  const sections = [record.engine, record.world_info, record.request_info, record.performance].filter(
    isObject,
  );
  const [run] = runsOfFigures(
    sections.flatMap(Object.entries).flatMap(([name, value]) => figureOf(name, value, place)),
  );
  const values = { ...run?.values, ...fieldsOf(record, LATENCIES, "ms") };
  return { format: "trtllm-bench", runs: [finished({ values, place }, reading)] };
}

function finished({ values, place }: StatedRun, reading: Reading): StatedRun {
  const {
    issue_rate: issued,
    in_flight: inFlight,
    duration_ms: ms,
    request_mean_ms: mean,
    ...stated
  } = values;
  // Requests that are all sent at once are in flight for at least half of the run, on average.
  const isCapped = Number(inFlight) < 0.45 * Number(stated.num_requests);
  if (isCapped)
    reading.note("trtllm-bench does not print its concurrency, so the mean number in flight stands for it");
  const gpus = Math.round(Number(stated.output_tok_s) / Number(stated.output_tok_s_per_gpu)) || undefined;
  const load: Point = isCapped
    ? { concurrency: Math.round(Number(inFlight)) }
    : issued
      ? { request_rate: "inf" }
      : {};
  const cell = { engine: "trtllm", gpus: stated.tp === undefined ? gpus : undefined };
  return toolRun({ e2e_mean_ms: mean, ...stated, ...cell, ...load, duration_s: Number(ms) / 1000 }, place);
}
