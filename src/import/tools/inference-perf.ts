/** inference-perf's lifecycle report for one stage. Its times are in seconds. */
import { basename } from "node:path";
import { isObject, numberIn } from "../../io/json.js";
import { UnrelatedFile } from "../../io/read-text.js";
import type { Parsed, Reading } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { fieldsOf, oneRun } from "./fields.js";

const FIELDS = {
  input_len: "successes.prompt_len.mean successes.prompt_tokens.mean",
  output_len: "successes.output_len.mean",
  request_rate: "load_summary.requested_rate",
  concurrency: "load_summary.concurrency",
  sent_rate: "load_summary.achieved_rate",
  duration_s: "benchmark_time_seconds",
  num_requests: "load_summary.count",
  succeeded_requests: "successes.count",
  failed_requests: "failures.count",
  request_throughput: "successes.throughput.requests_per_sec",
  output_tok_s: "successes.throughput.output_tokens_per_sec",
  total_tok_s: "successes.throughput.total_tokens_per_sec",
  ttft: "successes.latency.time_to_first_token",
  tpot: "successes.latency.time_per_output_token",
  itl: "successes.latency.inter_token_latency",
  e2e: "successes.latency.request_latency",
};

export function readInferencePerf({ record, place }: Entry, { path }: Reading): Parsed | undefined {
  if (!isObject(record.load_summary) || !isObject(record.successes)) return undefined;
  const values = fieldsOf(record, FIELDS, "s");
  if (!values.request_rate && !values.concurrency && /summary|prometheus/i.test(basename(path)))
    throw new UnrelatedFile(`${path} is not of one load; give the stage_N_lifecycle_metrics.json files`);
  return oneRun("inference-perf", place, {
    ...values,
    // A stage at a fixed concurrency states a rate too, which only fills its queue.
    ...(values.concurrency ? { request_rate: undefined } : {}),
    send_lag_mean_ms: Math.max(0, 1000 * (numberIn(record.load_summary, "schedule_delay", "mean") ?? 0)),
  });
}
