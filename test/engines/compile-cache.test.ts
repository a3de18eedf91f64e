import { expect, test } from "vitest";
import { reusesCompileCache } from "../../src/engines/compile-cache.js";

const LAUNCHED = { gpu: "H100 SXM", engine_version: "0.35.0", tp: 2, max_num_seqs: 64, concurrency: 8 };

test.each([
  ["vllm", { concurrency: 32, pp: 1, enforce_eager: false }, true],
  ["vllm", { gpu_memory_utilization: 0.8, max_num_active_seqs: 32, watermark: 0.1 }, true],
  ["vllm", { engine_version: undefined }, true],
  ["vllm", { tp: 4, enforce_eager: true }, true],
  ["vllm", { prefill_workers: 2, decode_workers: 1 }, true],
  ["vllm", { prefill_workers: 1, decode_tp: 4 }, false],
  ["vllm", { max_num_seqs: 128 }, false],
  ["vllm", { max_num_batched_tokens: 4096 }, false],
  ["vllm", { kv_cache_dtype: "fp8" }, false],
  ["vllm", { a_flag_of_the_users: 1 }, false],
  ["vllm", { gpu: "H200" }, false],
  ["vllm", { engine_version: "0.36.0" }, false],
  ["sglang", { max_num_seqs: 128 }, true],
  ["sglang", { tp: 4 }, false],
  ["llamacpp", { tp: 4 }, true],
])("%s, after a change to %j, starts without compiling: %s", (engine, change, reuses) => {
  const launched = { ...LAUNCHED, engine };
  expect(reusesCompileCache({ ...launched, ...change }, [launched])).toBe(reuses);
});

test("a launch in eager mode leaves no cache for one with graphs", () => {
  expect(reusesCompileCache(LAUNCHED, [{ ...LAUNCHED, enforce_eager: true }])).toBe(false);
});
