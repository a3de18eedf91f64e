/** Tables that hold no points: a simulator's ablation, and prefill interference. */
import { z } from "zod";
import { InputError } from "../../domain/errors.js";
import { parseFlag, squeezed } from "../settings.js";
import type { Parsed } from "../stated-run.js";
import { decimalMarksOf, isMissing, parseQuantity, scaled } from "./numbers.js";
import type { Table } from "./table.js";

const amount = z.number("a number that is not negative").min(0);
const share = z.number("a share from 0 to 1").min(0).max(1);
const name = z.union([z.string(), z.number()], "a name").transform(String);
const flag = z.preprocess((cell) => parseFlag(String(cell)), z.boolean("true or false"));

const ablationSchema = z.object({
  mode: name,
  cell: name,
  role: name.default(""),
  real_feasible: flag,
  sim_feasible: flag,
  real_pass_rate: share.optional(),
  sim_pass_rate: share.optional(),
  pass_rate_absolute_error: share.optional(),
  offered_req_s_per_gpu: amount.optional(),
  sim_throughput_req_s_per_gpu: amount.optional(),
});

const interferenceSchema = z.object({
  decode_batch_size: amount,
  new_prefill_tokens: amount,
  baseline_tpot_ms: amount,
  prefill_ttft_ms: amount,
  per_stream_tokens_during: amount,
  num_tokens_during_prefill_total: amount.optional(),
  during_tpot_p50_ms_raw: amount.optional(),
  during_tpot_p90_ms_raw: amount.optional(),
});

export function analysisKeyOf(header: string): string | undefined {
  return KEYS.find((key) => squeezed(key) === squeezed(header));
}

const KEYS = [...Object.keys(ablationSchema.shape), ...Object.keys(interferenceSchema.shape)];

export function readAnalysis(table: Table): Parsed | undefined {
  const keys = table.headers.map(analysisKeyOf);
  if (table.rows.length === 0) return undefined;
  if (keys.includes("real_feasible") || keys.includes("sim_feasible")) {
    return { format: "ablation", runs: [], ablation: rowsOf(table, keys, ablationSchema) };
  }
  if (keys.includes("new_prefill_tokens") || keys.includes("per_stream_tokens_during")) {
    return { format: "interference", runs: [], interference: rowsOf(table, keys, interferenceSchema) };
  }
  return undefined;
}

function rowsOf<Row>({ rows }: Table, keys: readonly (string | undefined)[], schema: z.ZodType<Row>): Row[] {
  const marks = decimalMarksOf(rows.flatMap(({ cells }) => cells.filter((cell) => typeof cell === "string")));
  return rows.map(({ cells, place }) => {
    const record: Record<string, unknown> = {};
    for (const [i, key] of keys.entries()) {
      const text = String(cells[i] ?? "").trim();
      if (key === undefined || isMissing(text)) continue;
      const quantity = parseQuantity(text, marks.has(",") && typeof cells[i] === "string" ? "," : ".");
      const isNumber = typeof quantity === "object" && ["", "%", "ms"].includes(quantity.unit);
      record[key] ??= isNumber
        ? scaled(quantity.value, quantity.unit === "%" ? 0.01 : 1)
        : text.replace(/^'/, "");
    }
    const parsed = schema.safeParse(record);
    if (parsed.success) return parsed.data;
    const [issue] = parsed.error.issues;
    const key = String(issue?.path[0]);
    const found = key in record ? `"${record[key]}"` : "missing";
    throw new InputError(`${place}: ${key} is ${found}; give ${issue?.message}`);
  });
}
