/** genai-bench's file for one run. The throughputs under `stats` are those of single requests. */
import { numberIn, textIn } from "../../io/json.js";
import type { Parsed } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { fieldsOf, oneRun } from "./fields.js";

const FIELDS = {
  input_len: "stats.num_input_tokens.mean",
  output_len: "stats.num_output_tokens.mean",
  concurrency: "num_concurrency",
  num_requests: "num_requests",
  failed_requests: "num_error_requests",
  duration_s: "run_duration",
  request_throughput: "requests_per_second",
  output_tok_s: "mean_output_throughput_tokens_per_s",
  total_tok_s: "mean_total_tokens_throughput_tokens_per_s",
  ttft: "stats.ttft",
  tpot: "stats.tpot",
  e2e: "stats.e2e_latency",
};

export function readGenaiBench({ record, place }: Entry): Parsed | undefined {
  const values = fieldsOf(record.aggregated_metrics, FIELDS, textIn(record, "_time_unit") ?? "s");
  if (values.concurrency === undefined) return undefined;
  const perMinute = numberIn(record, "aggregated_metrics", "requests_per_minute");
  return oneRun("genai-bench", place, { request_throughput: perMinute && perMinute / 60, ...values });
}
