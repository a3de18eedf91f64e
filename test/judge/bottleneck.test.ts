import { expect, test } from "vitest";
import { bottleneckOf, fillOf } from "../../src/judge/bottleneck.js";
import { figuresBetween } from "../../src/loadgen/server-metrics.js";

const CALM = { max_num_seqs: 64, preemptions: 0, kv_usage: 0.4, peak_running: 20, queued_at_peak: 0 };

test.each([
  [{ preemptions: 212 }, "KV memory", "the KV cache is full: 212 preemptions"],
  [{ kv_usage: 0.97 }, "KV memory", "97% in use"],
  [{ kv_usage: 0.7, queued_at_peak: 0.8, input_len: 400, kv_capacity_tokens: 1000 }, "KV memory", "70%"],
  [{ peak_running: 64, queued_at_peak: 0.1, server_queue_ms: 350 }, "sequence slots", "queued for 350 ms"],
  [{ max_num_active_seqs: 20, queued_at_peak: 0.1 }, "sequence slots", "20 ran at once"],
  [{ max_num_seqs: undefined, queued_at_peak: 0.9 }, "sequence slots", "20 ran at once"],
  [{ peak_running: 64 }, "compute", "64 of 64"],
  [{ host_cpu: 0.98 }, "host CPU", "98% of a core"],
  [{ host_cpu: 1.2, tokenizer_worker_num: 4 }, "compute", "peaked at 40%"],
  [{ step_tokens: 2000, max_num_batched_tokens: 2048 }, "token budget", "2,000 of 2,048"],
  [{}, "compute", "at most 20 of 64 sequences ran"],
])("a server that reports %j is bound by %s", (figures, limit, evidence) => {
  expect(bottleneckOf({ ...CALM, ...figures })).toEqual({
    limit,
    evidence: expect.stringContaining(evidence),
    basis: "server",
  });
});

test("a limit for all attention ranks is shared between them", () => {
  const point = { ...CALM, tp: 4, enable_dp_attention: true, peak_running: 16, queued_at_peak: 0.5 };
  expect(bottleneckOf(point, { limitsAllRanks: true }).limit).toBe("sequence slots");
  expect(bottleneckOf(point).limit).toBe("compute");
});

test("without metrics, Little's law counts the sequences and the cache that they hold", () => {
  // 1,600 tokens/s at 20 ms a token are 32 sequences, of 900 + 200 / 2 tokens each.
  const point = { concurrency: 100, output_tok_s: 1600, tpot_mean_ms: 20, input_len: 900, output_len: 200 };
  const limitWith = (more) => bottleneckOf({ ...point, max_num_seqs: 256, ...more })?.limit;
  expect(fillOf({ ...point, max_num_seqs: 64, kv_capacity_tokens: 128_000 })).toEqual({
    "sequence slots": 0.5,
    "KV memory": 0.25,
  });
  expect(limitWith({ max_num_seqs: 32 })).toBe("sequence slots");
  expect(limitWith({ max_num_seqs: 16, dp: 2 })).toBe("sequence slots");
  expect(limitWith({ max_num_seqs: 32, concurrency: 32 })).toBeUndefined();
  expect(limitWith({ kv_capacity_tokens: 33_000 })).toBe("KV memory");
  expect(limitWith({ kv_capacity_tokens: 33_000, prefix_len: 800 })).toBe("compute");
  expect(limitWith({})).toBeUndefined();
});

test.each([
  [
    "vLLM",
    (n) => `vllm:request_queue_time_seconds_sum{engine="0"} ${3 * n}
vllm:request_queue_time_seconds_count{engine="0"} ${10 * n}
vllm:request_prefill_time_seconds_sum{engine="0"} ${n}
vllm:request_prefill_time_seconds_count{engine="0"} ${10 * n}
vllm:iteration_tokens_total_sum{engine="0"} ${5000 * n}
vllm:iteration_tokens_total_count{engine="0"} ${100 * n}
process_cpu_seconds_total ${4 * n}`,
  ],
  [
    "SGLang",
    (n) => `sglang:queue_time_seconds_sum{tp_rank="0"} ${3 * n}
sglang:queue_time_seconds_count{tp_rank="0"} ${10 * n}
sglang:per_stage_req_latency_seconds_sum{stage="prefill_forward"} ${n}
sglang:per_stage_req_latency_seconds_count{stage="prefill_forward"} ${10 * n}
sglang:per_stage_req_latency_seconds_count{stage="request_process"} ${10 * n}
sglang:realtime_tokens_total{mode="prefill_compute"} ${4000 * n}
sglang:realtime_tokens_total{mode="prefill_cache"} ${7000 * n}
sglang:realtime_tokens_total{mode="decode"} ${1000 * n}
sglang:cuda_graph_passes_total{mode="decode_cuda_graph"} ${90 * n}
sglang:cuda_graph_passes_total{mode="prefill_none"} ${10 * n}
sglang:process_cpu_seconds_total{component="tokenizer"} ${4 * n}
sglang:process_cpu_seconds_total{component="detokenizer"} ${n}
sglang:process_cpu_seconds_total{component="data_parallel_controller"} ${8 * n}`,
  ],
])("stages, steps and CPU are read from the pages of %s", (_, page) => {
  const gauges = (running, waiting) => ({
    running,
    waiting,
    kvUsage: [],
    acceptanceRate: [],
    acceptanceLength: [],
  });
  const during = [gauges([0, 0], [0, 0]), gauges([8, 3], [2, 0]), gauges([8, 3], [0, 1])];
  expect(figuresBetween(page(1), page(2), during, 16)).toEqual({
    queueMs: 300,
    prefillMs: 100,
    stepTokens: 50,
    hostCpu: 0.25,
    peakRunning: 8,
    queuedAtPeak: 0.5,
  });
});
