/** The command that a run recommends, and the one that it suggests for a trial. */

import { split } from "shlex";
import { expect, it } from "vitest";
import { nextCommand } from "../../src/app/next-command.js";
import { parseSlo } from "../../src/domain/slo.js";
import { checkEngine } from "../../src/launch/preflight.js";
import { matchReference } from "../../src/report/analysis/baseline-match.js";
import { commandOf, deploymentOf } from "../../src/report/analysis/deployment.js";
import { closed, findingsOf } from "../report/findings.js";

const LLAMA = { model: "meta-llama/Llama-3.1-8B-Instruct", input_len: 2000, output_len: 300 };
const lineOf = (setup, engine = {}) =>
  commandOf({ kind: "vllm", ...engine }, { ...LLAMA, ...setup }, {}).line;

it("limits the context only where vLLM could not hold it", () => {
  // 131,072 tokens take 16 GiB, and the weights leave an L4 about 5.
  expect(lineOf({ gpu: "L4" })).toMatch(/Instruct --max-model-len auto$/);
  expect(lineOf({ gpu: "H100", model: "Qwen/Qwen3-32B" })).toBe("vllm serve Qwen/Qwen3-32B");
  expect(lineOf({ gpu: "L4" }, { args: ["--max-model-len=-1"] })).toMatch(/Instruct --max-model-len=-1$/);
  expect(lineOf({ gpu: "H100" })).toMatch(/Instruct$/);
  expect(lineOf({ gpu: "L4" }, { args: ["--max-model-len", "3000"] })).toMatch(
    /Instruct --max-model-len 3000$/,
  );
  expect(lineOf({ gpu: "L4" }, { kind: "sglang" })).toMatch(/Instruct$/);
});

it("gives a release that has no auto the longest context that is sure to fit, whatever the workload", () => {
  // 0.9 of an L4's 22.5 GiB, less 15 of weights and 2 to 3 of runtime, holds 18,000 to 27,000 tokens of 128 KiB.
  const length = Number(lineOf({ gpu: "L4", engine_version: "0.10.2" }).split(" ").at(-1));
  expect(length).toBeGreaterThan(0.8 * 18_000);
  expect(length).toBeLessThan(0.8 * 27_000);
});

it("says how far auto shortens the context, and nothing where the measured cache holds all of it", () => {
  const caveatsAt = (kv_capacity_tokens) =>
    deployed({ ...LLAMA, gpu: "L4", tp: 1, kv_capacity_tokens }).caveats.join(" ");
  expect(caveatsAt(40_000)).toContain(
    "131,072 tokens would not fit, so requests are limited to about 40,000.",
  );
  expect(caveatsAt(140_000)).not.toContain("context");
});

it("selects FP8 weights and an FP8 cache, where nothing else does", () => {
  expect(lineOf({ precision: "fp8" })).toMatch(/ --quantization fp8 --kv-cache-dtype fp8$/);
  expect(lineOf({ precision: "fp8" }, { kind: "sglang" })).toMatch(
    / --quantization fp8 --kv-cache-dtype fp8_e4m3$/,
  );
  expect(lineOf({ precision: "fp8", model: "org/m-FP8", kv_cache_dtype: "auto" })).toBe(
    "vllm serve org/m-FP8 --kv-cache-dtype auto",
  );
});

function deployed(knobs) {
  const point = closed(knobs, 8, 100, 500);
  return deploymentOf(point, findingsOf([point]));
}

it("passes on a column of the data only if it is a flag of the engine", () => {
  const { line, caveats } = deployed({ tp: 2, async_scheduling: true, operator: "kim" });
  expect(line).toMatch(/--tensor-parallel-size 2 --async-scheduling$/);
  expect(caveats.join(" ")).toContain("operator (kim) names no flag of vLLM");
});

it("gives SGLang's results a command, with DP attention on the GPUs of one TP group", () => {
  const knobs = { tp: 8, dp: 8, gpus: 8, enable_dp_attention: true, gpu_memory_utilization: 0.85 };
  expect(deployed({ engine: "sglang", ...knobs }).line).toMatch(
    /--tp-size 8 --attn-dp-size 8 --mem-fraction-static 0.85$/,
  );
});

it("suggests a trial with the study's engine.args and its whole workload", () => {
  const study = {
    engine: {
      kind: "simulated",
      args: ["--quantization", "bitsandbytes", "-cc", '{"mode": 3}'],
      env: { A: "b" },
    },
    workload: { length_spread: 0.25, think_time: "2s" },
  };
  const setup = { ...LLAMA, tp: 2, prefix_len: 100, prefixes: 9, turns: 3, request_rate: 2 };
  const words = split(nextCommand(setup, study, parseSlo("ttft_p95<500"), "run"));
  expect(split(words.find((word) => word.startsWith("--engine-args=")).slice(14))).toEqual(study.engine.args);
  expect(words.join(" ")).toMatch(
    /--engine vllm .*--engine-config {"env":{"A":"b"}}.* --length-spread 0.25 --prefix-len 100 --prefixes 9 --turns 3 --think-time 2s /,
  );
});

it("refuses several kinds of GPU unless the launch can choose one", () => {
  const check = (launcher) => () =>
    checkEngine({ kind: "vllm" }, [{ gpu: "h100" }, { gpu: "h200" }], { launcher, dryRun: true });
  expect(check(undefined)).toThrow(/h100, h200, and nothing gives a launch the right one/);
  expect(check({ kind: "slurm", gpu_request: "--gres=gpu:{gpu}:{gpus}" })).not.toThrow();
});

it("finds the baseline among cells with features that it leaves off, and flags that it leaves out", () => {
  const plain = {
    tp: 2,
    kv_connector: "none",
    kv_offloading_size: 32,
    num_speculative_tokens: 0,
    prefill_workers: 0,
    decode_workers: 1,
    disable_sliding_window: false,
  };
  const changes = [
    {},
    { kv_connector: "offloading" },
    { num_speculative_tokens: 3 },
    { prefill_workers: 1 },
    { disable_sliding_window: true },
  ];
  const points = changes.map((change, i) => closed({ ...plain, ...change }, 8, 100, 500 + i));
  const study = { engine: { kind: "vllm", args: ["--max-model-len", "8192"] } };
  const matched = (baseline) => {
    const findings = findingsOf(points, { baseline, study });
    const { matches, uncompared } = matchReference(findings.answer.best, findings);
    return [matches.map(({ point }) => point.output_tok_s), uncompared];
  };
  expect(matched({ tp: 2, max_model_len: 8192 })).toEqual([[500], []]);
  expect(matched({ tp: 2, kv_offloading_size: 32, block_size: 32 })).toEqual([[501], ["block_size"]]);
});
