/** A table with a row for each request, not for each run: llmperf's individual responses, or one's own log. */

import { group, mean } from "d3-array";
import { setupKey } from "../../domain/cell.js";
import { summarise } from "../../domain/measurement.js";
import { numberAt, setupOf } from "../../domain/point.js";
import { chooseReading } from "../choose-reading.js";
import { figuresOf, type Parsed, type Reading, type StatedRun } from "../stated-run.js";
import { type Request, timedRequest, timingsOf, toolRun } from "../tools/fields.js";
import { ignoring, understanding } from "./columns.js";
import { keyOf } from "./headers.js";
import { runsOfTable } from "./rows.js";
import type { Table } from "./table.js";

/** This many rows of one setup are taken for requests: a run is not repeated so often. */
const MANY_ROWS = 20;
const REQUEST_ID = /^(?:metadata\.)?(?:x_)?req(?:uest)?[ _-]?(?:id|idx|index|no|number)$|^error_code$/i;
/** Columns of llmperf and AIPerf that would otherwise be misread. */
const COLUMNS = {
  error_code: "error",
  number_input_tokens: "input_len",
  number_output_tokens: "output_len",
  "metrics.time_to_first_output_token.value": "ignore",
  "metrics.time_to_first_token.value": "ttft_ms",
  "metrics.request_latency.value": "e2e_ms",
  "metrics.inter_token_latency.value": "tpot_ms",
  "metrics.output_token_count.value": "ignore",
};

export function readRequests(table: Table, reading: Reading): Parsed | undefined {
  const meanings = table.headers.map(understanding(reading.columns));
  const keys = meanings.map(keyOf);
  const hasStatistics = meanings.some(({ key, lacksStatistic }) => key?.endsWith("_ms") && !lacksStatistic);
  const hasIds = table.headers.some((header) => REQUEST_ID.test(header));
  const hasTotals = keys.some((key) => /requests$|throughput$/.test(key));
  if (!keys.includes("ttft_mean_ms") || hasStatistics || (hasTotals && !hasIds)) return undefined;

  const phase = table.headers.indexOf("benchmark_phase");
  const measured = { ...table, rows: table.rows.filter(({ cells }) => cells[phase] !== "warmup") };
  // A request's own token rate adds nothing to its times.
  const rates = table.headers.filter((_, i) => /tok_s/.test(keys[i] ?? ""));
  const columns = { ...COLUMNS, ...ignoring(rates), ...reading.columns };
  const warnings: string[] = [];
  const rows = runsOfTable(measured, { ...reading, columns, note() {}, warn: (text) => warnings.push(text) });
  const runs = group(rows, ({ values, label }) =>
    JSON.stringify([label, values.model, values.scenario, values.workload, setupKey(values)]),
  );
  // Rows with a token rate are runs, unless their output lengths vary as those of single requests do.
  const areRuns =
    keys.includes("output_tok_s") &&
    new Set(rows.map(({ values }) => values.output_len)).size < MANY_ROWS / 2;
  if (rows.length === 0 || (!hasIds && (areRuns || rows.length < MANY_ROWS * runs.size))) return undefined;

  // A failed request needs no warning.
  for (const text of warnings) if (!/counts as failed/.test(text)) reading.warn(text);
  const stated = rows.map(({ values }) => values);
  const reread = chooseReading(stated, rows[0]?.choices ?? [], reading);
  reading.note("each row is one request, so percentiles and pass rates are exact");
  const settled = [...runs.values()].map((own) => own.map((row) => ({ ...row, values: reread(row.values) })));
  return { format: "per-request table", runs: settled.map((own) => runOf(own, reading)) };
}

function requestOf({ values, place }: StatedRun, reading: Reading): Request {
  const get = figuresOf(values);
  const [ttftMs, e2eMs, tpotMs] = [get("ttft_mean_ms"), get("e2e_mean_ms"), get("tpot_mean_ms")];
  if (ttftMs < 0 || e2eMs < ttftMs || tpotMs < 0)
    reading.warn(`${place}: its times cannot be true, so the request counts as failed`);
  if (values.error_rate === 1 || values.failed_requests || !(ttftMs > 0) || e2eMs < ttftMs || tpotMs < 0)
    return undefined;
  return Number.isNaN(tpotMs) ? timedRequest(ttftMs, e2eMs, get("output_len")) : { ttftMs, e2eMs, tpotMs };
}

function runOf(rows: readonly StatedRun[], reading: Reading): StatedRun {
  const { values, label, place } = rows[0] as StatedRun;
  const requests = rows.map((row) => requestOf(row, reading));
  const timings = timingsOf(requests);
  const meanLength = (key: string) => mean(rows, (row, i) => requests[i] && numberAt(row.values, key));
  const lengths = { input_len: meanLength("input_len"), output_len: meanLength("output_len") };
  const doubt = rows.find((row) => row.values.doubt)?.values.doubt;
  return {
    ...toolRun({ ...setupOf(values), ...lengths, ...summarise(timings), doubt }, place),
    timings,
    label,
  };
}
