/**
 * GuideLLM's CSV. From 0.4 it has three header rows, and four cells for each metric: mean, median, deviation and
 * a list of percentiles. Some releases add four more for each status that a run saw (incomplete, errored) but
 * write only the first run's header, so later rows do not line up with it. Those are read by the identities
 * that hold among the successful requests' means. Before 0.4 it had one header row.
 */

import { isNotNil, mapValues, minBy } from "es-toolkit";
import type { Latency, Point } from "../../domain/point.js";
import { at, jsonOf, numberIn, textIn } from "../../io/json.js";
import { splitLines } from "../../io/read-text.js";
import type { Parsed, Reading, StatedRun } from "../stated-run.js";
import { chooseSeparator, type Line, parseGrid } from "../tables/grid.js";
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

type Metrics = Partial<
  Record<"e2e" | "ttft" | "tpot" | "requestsS" | "input" | "output" | "outputTokS", Distribution>
>;

/** Each metric's header, as its words in the new layout or in the old. */
const HEADERS: Readonly<Record<keyof Metrics, RegExp>> = {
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
  const separator = chooseSeparator(splitLines(text).slice(0, 20), (rows) => Number(rows.some(isTop)));
  if (separator === undefined) return undefined;
  const all = parseGrid(text, separator, reading.path).lines;
  const lines = all.slice(all.findIndex(({ cells }) => isTop(cells)));
  const height = lines[0]?.cells.some((cell) => /^run info$/i.test(cell)) ? 3 : 1;
  const headers = (lines[0]?.cells ?? []).map((_, i) =>
    lines
      .slice(0, height)
      .map(({ cells }) => cells[i])
      .filter(Boolean)
      .join(" ")
      .toLowerCase(),
  );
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
    : byIdentities(cells.map((_, i) => distributionAt(i)).filter(isNotNil), succeeded / durationS);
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
    request_throughput: metrics.requestsS?.mean,
    output_tok_s: metrics.outputTokS?.mean,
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
 * The metrics come in a fixed order, each with its successful requests first: latency, iterations (a count), TTFT,
 * time per token, inter-token latency, requests/s, concurrency, then input, output and total tokens (counts), then token rates.
 */
function byIdentities(all: readonly Distribution[], requestsPerS: number): Metrics {
  const nearest = (some: readonly Distribution[], expected: number) => {
    const apart = ({ mean }: Distribution) => Math.abs(mean / expected - 1);
    const best = minBy(some, apart);
    return best && apart(best) <= IDENTITY_TOLERANCE ? best : undefined;
  };
  /** The run of counts, or of other figures, that starts at `from`. */
  const runFrom = (from: number, counts: boolean) => {
    const end = all.findIndex((one, i) => i >= from && one.counts !== counts);
    return all.slice(from, end < 0 ? undefined : end);
  };
  const iterations = all.findIndex(({ counts }) => counts);
  const timesStart = iterations + runFrom(iterations, true).length;
  const times = runFrom(timesStart, false);
  const counts = runFrom(timesStart + times.length, true);
  const [[e2e], [ttft]] = [all, times];
  const [input, output] = lengthsAmong(counts.slice(0, 12));
  if (iterations < 1 || !e2e || !ttft || !output) return { e2e };
  const requestsS = nearest(times.slice(3).toReversed().slice(0, 3), requestsPerS);
  const tpot = nearest(
    times.slice(2, requestsS && times.indexOf(requestsS)),
    (1000 * e2e.mean - ttft.mean) / (output.mean - 1),
  );
  const rates = all.slice(timesStart + times.length + counts.length).slice(1, 6);
  return {
    e2e,
    ttft: tpot && ttft,
    tpot,
    requestsS,
    input,
    output,
    outputTokS: nearest(rates, requestsPerS * output.mean),
  };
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
