/** The commands that simulate or measure one setup. */
import { existsSync } from "node:fs";
import { upperFirst } from "es-toolkit";
import { measureOnce, servedModel, simulateOnce, type Traffic } from "../app/single-trial.js";
import { cellNamer } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import { counted, formatLoad, formatNumber, formatPercent } from "../domain/phrases.js";
import { LATENCIES, numberAt, type Point } from "../domain/point.js";
import type { Study } from "../domain/study-schema.js";
import { formatPointsCsv } from "../import/tables/write-csv.js";
import { replaceFile } from "../io/write-files.js";
import type { Bottleneck } from "../judge/bottleneck.js";
import { tokSPerUserOf } from "../judge/metric-reading.js";
import { isSaturated } from "../judge/saturation.js";
import { textTable } from "../report/render/text-table.js";
import { interruptible } from "./exit.js";
import type { Flags } from "./options.js";
import { harmlessLines, print, printAside, printJson, printWarnings } from "./output.js";
import { progressView } from "./progress.js";
import { folderOf, studyOf } from "./study-flags.js";

const DEFAULT_BATCH_SIZES = [1, 4, 8];
const DEFAULT_PREFILL_LENGTHS = [2048, 8192];

function trafficOf({ rate, concurrency, requests }: Flags): Traffic {
  return { request_rate: rate, concurrency, requests };
}

export async function simulateCommand(flags: Flags): Promise<void> {
  const simulated = await simulateOnce(await studyOf(flags), trafficOf(flags));
  if (flags.json) return printJson(simulated);
  print(
    `${describe("Simulated, from the profile alone", simulated.point)}\nBottleneck: ${simulated.bottleneck}.`,
  );
  printWarnings(simulated.warnings);
}

export async function benchCommand(flags: Flags): Promise<void> {
  const study = await studyOf(flags);
  const { out } = flags;
  if (out !== undefined && existsSync(out))
    throw new InputError(`${out} exists, and may hold an earlier result; choose another --out`);
  if (flags.interference) return benchInterference(study, flags);
  const view = progressView();
  const onPhase = view.watch("bench");
  const {
    point,
    bottleneck,
    warnings = [],
  } = await interruptible((signal) =>
    measureOnce(study, trafficOf(flags), signal, { cwd: folderOf(flags.config), onPhase }),
  ).finally(view.end);
  if (flags.json) printJson({ point, bottleneck, warnings });
  else print([describe("Measured", point), ...explain(point, bottleneck)].join("\n"));
  printWarnings(warnings);
  if (out !== undefined)
    save(out, /\.json$/i.test(out) ? JSON.stringify({ point }, null, 2) : formatPointsCsv([point]));
}

async function benchInterference(study: Study, flags: Flags): Promise<void> {
  const { url, trial } = study;
  if (url === undefined) throw new InputError("--interference measures a running server; give --url");
  const { measureInterference } = await import("../loadgen/interference.js");
  const { batchSizes = DEFAULT_BATCH_SIZES, prefillLengths = DEFAULT_PREFILL_LENGTHS } = flags;
  const result = await interruptible(async (signal) => {
    const model = await servedModel(study, url, signal);
    return measureInterference({ url, model, trial, batchSizes, prefillLengths }, signal);
  });
  const rows = result.summary.map((row) =>
    [
      row.decode_batch_size,
      row.new_prefill_tokens,
      row.prefill_ttft_ms,
      row.baseline_tpot_ms,
      row.effective_tpot_during_ms,
      row.interference_penalty_x,
    ].map(formatNumber),
  );
  if (flags.json) printJson(result);
  else
    print(
      textTable(["streams", "prompt tokens", "prefill ms", "TPOT ms", "TPOT during ms", "penalty"], rows),
    );
  if (flags.out !== undefined) save(flags.out, JSON.stringify(result, null, 2));
}

function save(path: string, text: string): void {
  replaceFile(path, text.endsWith("\n") ? text : `${text}\n`);
  printAside(`Wrote ${path}.`);
}

/** Where the server says that a request's time went, and what binds it. */
function explain(point: Point, bottleneck: Bottleneck | undefined): string[] {
  const stages = Object.entries({ queue: "queued", prefill: "in prefill", decode: "decoding" }).flatMap(
    ([stage, words]) => {
      const ms = numberAt(point, `server_${stage}_ms`);
      return ms === undefined ? [] : `${formatNumber(ms)} ms ${words}`;
    },
  );
  const how = bottleneck?.basis === "inferred" ? " (by Little's law)" : "";
  return [
    ...(stages.length > 0 ? [`On average a request spent ${stages.join(", ")}.`] : []),
    bottleneck
      ? `Bottleneck: ${bottleneck.limit}. ${upperFirst(bottleneck.evidence)}${how}.`
      : "Bottleneck: not known, as the server's /metrics page does not show its cache and its batches.",
  ];
}

function describe(how: string, point: Point): string {
  const statistics = ["mean", "p50", "p90", "p95", "p99"];
  const rows = LATENCIES.flatMap((latency) => {
    const values = statistics.map((statistic) => numberAt(point, `${latency}_${statistic}_ms`));
    const cells = values.map((ms) => (ms === undefined ? "" : formatNumber(ms)));
    return cells.some(Boolean) ? [[`${latency.toUpperCase()} ms`, ...cells]] : [];
  });
  const rate = (value: number | undefined, unit: string) =>
    value === undefined ? [] : [`${formatNumber(value)} ${unit}`];
  const share = (key: string, what: string) =>
    point[key] ? [`${formatPercent(Number(point[key]))} of prompt tokens ${what}.`] : [];
  const cell = (point.tp ?? point.max_num_seqs) === undefined ? "" : cellNamer([point])(point);
  return [
    harmlessLines(`${how}: ${[point.model, point.gpu, cell, formatLoad(point)].filter(Boolean).join(", ")}`),
    "",
    textTable(["", ...statistics], rows),
    "",
    `${counted(point.num_requests ?? 0, "request")}, ${point.failed_requests ?? 0} failed.`,
    `${[...rate(point.output_tok_s, "output tok/s"), ...rate(point.request_throughput, "requests/s"), ...rate(tokSPerUserOf(point), "tok/s per user")].join(", ")}.`,
    ...(point.pass_rate === undefined
      ? []
      : [`${formatPercent(point.pass_rate)} of requests met ${point.pass_rate_limits}.`]),
    ...share("prefix_cache_hit_rate", "came from the GPU's prefix cache"),
    ...share("offload_hit_rate", "came from host memory or a connector"),
    ...rate(numberAt(point, "draft_acceptance_length"), "tokens were kept of each speculative step."),
    ...(point.doubt === undefined ? [] : [harmlessLines(`This proves nothing: ${point.doubt}.`)]),
    ...(isSaturated(point) ? ["Saturated: the server did not keep up with the offered rate."] : []),
  ].join("\n");
}
