import type { MetricNames } from "../engine.js";

export const metrics: MetricNames = {
  kvUsage: ["sglang:token_usage"],
  preemptions: ["sglang:num_retracted_requests_total"],
  cacheQueries: ["sglang:prompt_tokens_total"],
  cacheHits: ['sglang:cached_tokens_total{cache_source!~"host|storage.*"}'],
  connectorHits: ['sglang:cached_tokens_total{cache_source=~"host|storage.*"}'],
  acceptanceRate: ["sglang:spec_accept_rate"],
  acceptanceLength: ["sglang:spec_accept_length"],
  transfers: ["sglang:kv_transfer_total_mb_count"],
  failedTransfers: ["sglang:num_transfer_failed_reqs_total"],
  requests: ["sglang:num_requests_total"],
  aborts: ["sglang:num_aborted_requests_total"],
  httpAnswers: [
    'sglang:http_responses_total{status_code=~"2..",endpoint=~".*/(completions|generate)",method!="GET"}',
  ],
  httpFailures: ['sglang:http_responses_total{status_code=~"5..|429",method!="GET"}'],
  httpRefusals: ['sglang:http_responses_total{status_code=~"4..",status_code!="429",method!="GET"}'],
  // Under priority scheduling, the series without a priority is the total of the others.
  running: ['sglang:num_running_reqs{priority!~".+"}'],
  waiting: ['sglang:num_queue_reqs{priority!~".+"}'],
  queueTime: ["sglang:queue_time_seconds"],
  // SGLang times no stage for decoding.
  prefillTime: ['sglang:per_stage_req_latency_seconds{stage=~"prefill_forward"}'],
  steps: ["sglang:cuda_graph_passes_total"],
  stepTokens: ['sglang:realtime_tokens_total{mode=~"prefill_compute|decode"}'],
  // Its scheduler and its DP controller poll without pause, so their CPU time says nothing.
  cpuSeconds: ['sglang:process_cpu_seconds_total{component=~"tokenizer|detokenizer"}'],
  promptTokens: ["sglang:prompt_tokens_total"],
  outputTokens: ["sglang:generation_tokens_total"],
  promptLengths: ["sglang:prompt_tokens_histogram"],
  outputLengths: ["sglang:generation_tokens_histogram"],
  ttft: ["sglang:time_to_first_token_seconds"],
  tpot: ["sglang:request_time_per_output_token_seconds"],
  itl: ["sglang:inter_token_latency_seconds", "sglang:time_per_output_token_seconds"],
  e2e: ["sglang:e2e_request_latency_seconds"],
};
