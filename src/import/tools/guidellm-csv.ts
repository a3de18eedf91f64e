/**
 * GuideLLM's CSV. From 0.4 it has three header rows, and four cells for each metric: mean, median, deviation and
 * a list of percentiles. Some releases add four more for each status that a run saw (incomplete, errored) but
 * write only the first run's header, so later rows do not line up with it. Those are read by the identities
 * that hold among the successful requests' means. Before 0.4 it had one header row.
 */

import { compact, isNotNil, mapValues, minBy, unzip } from "es-toolkit";
import type { Latency, Point } from "../../domain/point.js";
import { at, jsonOf, numberIn, textIn } from "../../io/json.js";
import type { Parsed, Reading, StatedRun } from "../stated-run.js";
import { findGrid, type Line } from "../tables/grid.js";
import { decimalMarksOf, parseQuantity } from "../tables/numbers.js";
import { latencyValues, toolRun } from "./fields.js";
import { loadOfStrategy } from "./guidellm.js";

/** What the unlabelled list holds. */
const LISTED = ["min", "p0.1", "p1", "p5", "p10", "p25", "p75", "p90", "p95", "p99", "max"];
/** The identities hold to about 0.1%; a metric further off than this was not found. */
const IDENTITY_TOLERANCE = 0.05;

interface Distribution {
  readonly mean: number;
  readonly statistics: Readonly<Record<string, number | undefined>>;
  /** Whether every percentile is whole, as for a count of tokens. */
  readonly counts: boolean;
}

type Metrics = Partial<Record<keyof typeof HEADERS, Distribution>>;

/** Each metric's header, as its words in the new layout or in the old. */
const HEADERS = {
  e2e: /^(?:request latency successful sec|successful request latency) mean$/,
  ttft: /^(?:time to first token successful|successful time to first token) ms mean$/,
  tpot: /^(?:inter token latency successful|successful inter token latency) ms mean$/,
  requestsS: /^(?:server throughput successful requests\/sec|successful requests per second) mean$/,
  input: /^(?:token metrics successful input tokens|successful prompt token count) mean$/,
  output: /^(?:token metrics successful output tokens|successful output token count) mean$/,
  outputTokS: /^(?:token throughput successful output tokens\/sec|successful output tokens per second) mean$/,
};

export function readGuidellmCsv(text: string, reading: Reading): Parsed | undefined {
  const isTop = (cells: readonly string[]) =>
    cells.some((cell) => /^(?:run info|successful requests per second mean)$/i.test(cell));
  if (!/run info|successful requests per second/i.test(text.slice(0, 20_000))) return undefined;
  const all = findGrid(text, reading.path, (rows) => Number(rows.some(isTop)))?.lines ?? [];
  const lines = all.slice(all.findIndex(({ cells }) => isTop(cells)));
  const height = lines[0]?.cells.some((cell) => /^run info$/i.test(cell)) ? 3 : 1;
  const top = unzip(lines.slice(0, height).map(({ cells }) => [...cells]));
  const headers = top.map((words) => compact(words).join(" ").toLowerCase());
  const rows = lines.slice(height).filter(({ cells }) => cells.some((cell) => cell.startsWith("{")));
  const runs = rows.flatMap((line) => runOf(line, headers, reading) ?? []);
  return runs.length > 0 ? { format: "GuideLLM CSV", runs } : undefined;
}

function runOf({ cells, number }: Line, headers: readonly string[], reading: Reading): StatedRun | undefined {
  const place = `${reading.path}:${number}`;
  const mark = decimalMarksOf(cells).has(",") ? "," : ".";
  const numberOf = (text = "") => numberIn(parseQuantity(text, mark), "value");
  const cell = (header: RegExp) => cells[headers.findIndex((name) => header.test(name))];
  const distributionAt = (i: number): Distribution | undefined => {
    const mean = numberOf(cells[i]);
    const list = cells[i + 3]?.startsWith("[") ? jsonOf(cells[i + 3]) : undefined;
    if (mean === undefined || !Array.isArray(list) || list.length !== LISTED.length) return undefined;
    const listed = Object.fromEntries(LISTED.map((name, k) => [name, numberIn(list, k)]));
    const statistics = { mean, median: numberOf(cells[i + 1]), std: numberOf(cells[i + 2]), ...listed };
    return { mean, statistics, counts: list.every(Number.isInteger) };
  };
  const succeeded = numberOf(cell(/^(?:request counts successful|successful requests)$/));
  const durationS = numberOf(cell(/^(?:timings duration sec|duration)$/));
  if (succeeded === undefined || !durationS) {
    reading.warn(`${place}: the row lacks its request count or duration, and was left out`);
    return undefined;
  }
  const width = (row: readonly string[]) => row.findLastIndex(Boolean);
  const isAligned = Math.abs(width(cells) - width(headers)) < 4 || !headers.includes("run info run index");
  const metrics: Metrics = isAligned
    ? mapValues(HEADERS, (header) => distributionAt(headers.findIndex((one) => header.test(one))))
    : byIdentities(cells.map((_, i) => distributionAt(i)).filter(isNotNil));
  if (!isAligned)
    reading.note("rows that do not line up with the header were read by the identities among their means");
  if (succeeded > 0 && !(metrics.ttft && metrics.tpot)) {
    reading.warn(`${place}: its TTFT or TPOT cells could not be found; give GuideLLM's JSON report instead`);
  }
  const latency = (name: Latency & keyof Metrics, msPerUnit: number) =>
    latencyValues(name, metrics[name]?.statistics, msPerUnit);
  const values = {
    model:
      textIn(jsonOf(cell(/^run info backend$/)), "model") ??
      textIn(jsonOf(cell(/^worker$/)), "backend_model"),
    input_len: metrics.input?.mean,
    output_len: metrics.output?.mean,
    ...loadOfRow(cell, numberOf(cell(/^run info run index$/)) ?? 0),
    succeeded_requests: succeeded,
    failed_requests: numberOf(cell(/^(?:request counts errored|errored requests)$/)),
    unfinished_requests: numberOf(cell(/^(?:request counts incomplete|incomplete requests)$/)),
    ramp_s:
      (numberIn(jsonOf(cell(/^run info profile$/)), "rampup_duration") ?? 0) -
      (numberOf(cell(/^timings warmup sec$/)) ?? 0),
    duration_s: durationS,
    request_throughput: metrics.requestsS?.mean ?? succeeded / durationS,
    output_tok_s: metrics.outputTokS?.mean,
    total_output_tokens: metrics.output && succeeded * metrics.output.mean,
    ...latency("ttft", 1),
    ...latency("tpot", 1),
    ...latency("e2e", 1000),
  };
  return toolRun(values, place);
}

function loadOfRow(cell: (header: RegExp) => string | undefined, index: number): Point {
  const profile = jsonOf(cell(/^run info profile$/));
  const strategy = at(jsonOf(cell(/^args$/)), "strategy") ?? at(profile, "completed_strategies", index);
  if (strategy !== undefined) return loadOfStrategy(strategy);
  // `constant@2.00`, or only the strategy's type, with the loads of all runs listed in the profile.
  const [type, stated] = (cell(/^(?:benchmark strategy|name)$/) ?? "").split("@");
  const pick = (key: string) => stated ?? at(profile, key, index);
  return loadOfStrategy(
    { rate: pick("rate"), streams: pick("streams"), max_concurrency: at(profile, "max_concurrency") },
    type,
  );
}

/**
 * The metrics come in a fixed order, each with its successful requests first: latency, iterations (a count), TTFT, time
 * per token, inter-token latency, requests/s, concurrency, then input, output and total tokens (counts).
 */
function byIdentities(all: readonly Distribution[]): Metrics {
  const starts = all.flatMap(({ counts }, i) => (counts === all[i - 1]?.counts ? [] : i));
  const [, , times = [], counts = []] = starts.map((start, i) => all.slice(start, starts[i + 1]));
  const [[e2e], [ttft], [input, output]] = [all, times, lengthsAmong(counts.slice(0, 12))];
  if (!e2e || e2e.counts || !ttft || !output) return { e2e };
  const apart = ({ mean }: Distribution) =>
    Math.abs((mean * (output.mean - 1)) / (1000 * e2e.mean - ttft.mean) - 1);
  const tpot = minBy(times.slice(2, -2), apart);
  return tpot && apart(tpot) <= IDENTITY_TOLERANCE
    ? { e2e, ttft, tpot, input, output }
    : { e2e, input, output };
}

/** The first three counts of which the third is the sum of the others: input, output and total tokens. */
function lengthsAmong(counts: readonly Distribution[]): Distribution[] {
  for (const [i, input] of counts.entries()) {
    for (const [k, output] of counts.slice(i + 1).entries()) {
      const isTotal = ({ mean }: Distribution) => Math.abs(mean - input.mean - output.mean) < 1e-6 * mean;
      if (counts.slice(i + k + 2).some(isTotal)) return [input, output];
    }
  }
  return [];
}
