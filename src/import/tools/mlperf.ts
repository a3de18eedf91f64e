/** An MLPerf Endpoints result page, pasted as text: the system's description, then a table with runs in columns. */
import { type Parsed, type Reading, withoutAbsent } from "../stated-run.js";
import { meaningOf } from "../tables/headers.js";
import { isMissing } from "../tables/numbers.js";
import { runsOfTable } from "../tables/rows.js";
import { gridOf } from "../tables/text-tables.js";
import { transposedTable } from "../tables/transposed-table.js";

/** Its system throughput counts output tokens, its QPS is achieved, and its per-run labels name no cell. */
const FIELDS = {
  "System Tokens/Second": "output_tok_s",
  QPS: "request_throughput",
  "Target QPS": "request_rate",
  "Total Queries": "ignore",
  "Result State": "ignore",
  "Configuration Summary": "ignore",
};

export function readMlperf(text: string, reading: Reading): Parsed | undefined {
  const grid = text.includes("System Tokens/Second") ? gridOf(text, reading.path, meaningOf) : undefined;
  const start = grid?.lines.findIndex(({ cells }) => cells[0] === "Field Name") ?? -1;
  if (grid === undefined || start < 0) return undefined;
  const description = grid.lines.slice(0, start).map(({ cells }) => cells.join(" "));
  const field = (name: string) =>
    description
      .map((line) => new RegExp(`^${name}[:\\s]*(.*)`).exec(line)?.[1]?.trim() ?? "")
      .find((text) => !isMissing(text));
  const count = (text = "") => Number(/^[\d,]+(?:\.\d+)?/.exec(text)?.[0].replaceAll(",", "")) || undefined;
  const byNodes = (count(field("Total Node Count")) ?? 0) * (count(field("Accelerators per Node")) ?? 0);
  const system = withoutAbsent({
    model: field("Model Name"),
    precision: field("Model Precision"),
    workload: field("Dataset Name"),
    input_len: count(field("Average Input Tokens")),
    engine: field("Serving Framework"),
    gpu: field("Accelerator Model Name"),
    gpus: count(field("System Size")) ?? (byNodes || undefined),
  });
  const table = transposedTable({ ...grid, lines: grid.lines.slice(start) }, reading.path, meaningOf);
  const runs = runsOfTable(table, { ...reading, columns: { ...FIELDS, ...reading.columns }, note() {} });
  return {
    format: "MLPerf Endpoints",
    runs: runs.map(({ values, place }) => ({ values: { ...system, ...values }, place })),
  };
}
