/** llmperf's summary. Its times are in seconds, and its inter-token latency includes TTFT, so it is not TPOT. */
import { mapKeys, pickBy } from "es-toolkit";
import type { Latency } from "../../domain/point.js";
import { numberIn } from "../../io/json.js";
import { figuresOf, type Parsed, type Reading } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { fieldsOf, latencyValues, oneRun, timedRequest } from "./fields.js";

const FIELDS = {
  model: "model",
  input_len: "results_number_input_tokens_mean",
  output_len: "results_number_output_tokens_mean",
  concurrency: "num_concurrent_requests",
  num_requests: "results_num_requests_started",
  failed_requests: "results_number_errors",
  output_tok_s: "results_mean_output_throughput_token_per_s",
};

export function readLlmperf({ record, place }: Entry, reading: Reading): Parsed | undefined {
  if ((record.results_num_requests_started ?? record.results_ttft_s_mean) === undefined) return undefined;
  const latency = (kind: Latency, name: string) => {
    const prefix = new RegExp(`^results_${name}_s_(?:quantiles_)?`);
    const own = pickBy(record, (_, key) => prefix.test(key));
    const statistics = mapKeys(own, (_, key) => key.replace(prefix, ""));
    return latencyValues(kind, statistics, 1000);
  };
  const values = {
    ...fieldsOf(record, FIELDS),
    ...latency("ttft", "ttft"),
    ...latency("e2e", "end_to_end_latency"),
  };
  const get = figuresOf(values);
  const perMinute = numberIn(record, "results_num_completed_requests_per_min");
  reading.note(
    "llmperf's inter-token latency includes TTFT, so the mean TPOT was worked out from the other means",
  );
  return oneRun("llmperf", place, {
    ...values,
    request_throughput: perMinute && perMinute / 60,
    tpot_mean_ms:
      timedRequest(get("ttft_mean_ms"), get("e2e_mean_ms"), get("output_len"))?.tpotMs || undefined,
  });
}
