/** GuideLLM's JSON report, from 0.2 on. Its `time_per_output_token_ms` includes TTFT; its inter-token latency is TPOT. */

import type { Timings } from "../../domain/measurement.js";
import { numberAt, type Point } from "../../domain/point.js";
import { at, isObject, listIn, numberIn, textIn } from "../../io/json.js";
import type { Parsed, StatedRun } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { EVEN_ARRIVALS, fieldsOf, timingsOf, toolRun } from "./fields.js";

export function readGuidellmJson({ record, place }: Entry): Parsed | undefined {
  const benchmarks = listIn(record, "benchmarks");
  if (!benchmarks.some((benchmark) => isObject(at(benchmark, "metrics", "requests_per_second"))))
    return undefined;
  const model = textIn(record, "args", "model");
  return {
    format: "GuideLLM JSON",
    runs: benchmarks.map((benchmark, i) => runOf(benchmark, model, `${place} entry ${i + 1}`)),
  };
}

/** The load that a scheduling strategy offers. */
export function loadOfStrategy(strategy: unknown, type = textIn(strategy, "type_")): Point {
  if (type === "synchronous") return { concurrency: 1 };
  if (type === "concurrent") return { concurrency: numberIn(strategy, "streams") };
  const burstiness = type === "constant" ? EVEN_ARRIVALS : undefined;
  if (type !== "throughput") return { request_rate: numberIn(strategy, "rate"), burstiness };
  const cap = numberIn(strategy, "max_concurrency");
  return cap ? { concurrency: cap } : { request_rate: "inf" };
}

const FIELDS = {
  model: "worker.backend_model config.backend.model args.backend.model benchmarker.backend.model",
  input_len: "metrics.prompt_token_count.successful.mean",
  output_len: "metrics.output_token_count.successful.mean",
  succeeded_requests: "request_totals.successful metrics.request_totals.successful",
  failed_requests: "request_totals.errored metrics.request_totals.errored",
  unfinished_requests: "request_totals.incomplete metrics.request_totals.incomplete",
  duration_s: "duration",
  request_throughput: "metrics.requests_per_second.successful.mean",
  output_tok_s: "metrics.output_tokens_per_second.successful.mean",
  ttft: "metrics.time_to_first_token_ms.successful",
  tpot: "metrics.inter_token_latency_ms.successful",
  e2e: "metrics.request_latency.successful",
};

function runOf(benchmark: unknown, model: string | undefined, place: string): StatedRun {
  const values = fieldsOf(benchmark, FIELDS, "s");
  const get = (key: string) => numberAt(values, key) ?? 0;
  const sent = get("succeeded_requests") + get("failed_requests") + get("unfinished_requests");
  const lagS =
    numberIn(benchmark, "scheduler_metrics", "request_targeted_start_delay_avg") ??
    numberIn(benchmark, "run_stats", "request_start_time_targeted_delay_avg");
  const strategy = at(
    at(benchmark, "config") ?? at(benchmark, "args") ?? at(benchmark, "scheduler"),
    "strategy",
  );
  const stated = {
    model,
    ...values,
    ...loadOfStrategy(strategy),
    ramp_s: (numberIn(strategy, "rampup_duration") ?? 0) - (numberIn(benchmark, "warmup_duration") ?? 0),
    sent_rate: values.duration_s && sent / get("duration_s"),
    send_lag_mean_ms: lagS && numberIn(strategy, "rate") && Math.max(0, 1000 * lagS),
  };
  return { ...toolRun(stated, place), timings: timingsIn(benchmark, values) };
}

/** The requests, unless the report keeps only a sample of them. */
function timingsIn(benchmark: unknown, counts: Point): Timings | undefined {
  const successes = listIn(benchmark, "requests", "successful").flatMap((request) => {
    const get = (key: string) => numberIn(request, key) ?? Number.NaN;
    const [ttftMs, e2eMs] = [get("time_to_first_token_ms"), 1000 * get("request_latency")];
    return ttftMs > 0 && e2eMs > 0 ? { ttftMs, e2eMs, tpotMs: get("inter_token_latency_ms") } : [];
  });
  const failures = listIn(benchmark, "requests", "errored").map(() => undefined);
  const isWhole =
    successes.length === counts.succeeded_requests && failures.length === counts.failed_requests;
  return isWhole && successes.length > 0 ? timingsOf([...successes, ...failures]) : undefined;
}
