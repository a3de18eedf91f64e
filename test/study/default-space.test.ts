import { chmodSync } from "node:fs";
import { totalmem } from "node:os";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { gpusOf } from "../../src/domain/point.js";
import { space as sglang } from "../../src/engines/sglang/space.js";
import { space as vllm } from "../../src/engines/vllm/space.js";
import { commandOf } from "../../src/report/analysis/deployment.js";
import { scratch, tune, tuneJson } from "../support/cli.js";
import { cellsOfEveryRule, datasetThat, searched } from "../support/default-spaces.js";

const spaceFor = async (changes) => (await searched(changes)).space;
const R1 = { model: "deepseek-ai/DeepSeek-R1", gpu: "H200" };
const LLAMA_70B = { model: "meta-llama/Llama-3.1-70B" };
const DOCUMENTS = { input_len: 2000, prefix_len: 1800, prefixes: 1000, output_len: 100 };
const LONG = { input_len: 8000, output_len: 100 };
const hostWith = (...packages) => ({ memory_gb: 2048, packages });

describe("layouts and limits", () => {
  test("a dense model's chat varies only TP and the two batch limits, around vLLM's defaults", async () => {
    const { space, reference } = await searched();
    expect(space).toEqual({
      tp: [1, 2, 4, 8],
      max_num_seqs: [64, 256, 1024],
      max_num_batched_tokens: [2048, 8192],
    });
    expect(reference).toMatchObject({ tp: 1, max_num_seqs: 1024, max_num_batched_tokens: 8192 });
  });

  test.each([
    ["141 GB of weights do not fit one 80 GB card", LLAMA_70B, [2, 4, 8]],
    ["28 heads are not divided by 8", { model: "Qwen/Qwen2.5-7B" }, [1, 2, 4]],
    ["the study has 3 GPUs", { gpus: 3 }, [1, 2]],
    ["dense TP stays within a node", { ...LLAMA_70B, gpus: 32 }, [2, 4, 8]],
  ])("TP sizes: %s", async (_, changes, tp) => {
    expect((await spaceFor(changes)).tp).toEqual(tp);
  });

  test("PP joins only where one node cannot hold the model", async () => {
    // 810 GB of weights, and 640 GB in a node.
    const planned = { model: "meta-llama/Llama-3.1-405B", gpus: 16, engine: undefined };
    expect((await spaceFor(planned)).pp).toEqual([1, 2, 3, 4]);
    expect(await spaceFor({ ...LLAMA_70B, gpus: 16 })).not.toHaveProperty("pp");
  });

  test("experts spread over several nodes in a plan, and on a cluster once the size of a node is stated", async () => {
    const onSlurm = { ...R1, gpus: 16, launcher: { kind: "slurm" } };
    expect((await spaceFor({ ...R1, gpus: 16, engine: undefined })).tp).toEqual([8, 16]);
    expect((await spaceFor(onSlurm)).tp).toEqual([8]);
    expect((await spaceFor({ ...onSlurm, gpus_per_node: 8 })).tp).toEqual([8, 16]);
  });

  test("experts are spread in both ways, but never on one GPU", async () => {
    const { space, cells } = await searched({ model: "Qwen/Qwen3-30B-A3B" });
    expect(space).toMatchObject({
      enable_expert_parallel: [false, true],
      enable_dp_attention: [false, true],
    });
    const spread = cells.filter((cell) => cell.enable_expert_parallel || cell.enable_dp_attention);
    expect(Math.min(...spread.map(gpusOf))).toBe(2);
    expect(await spaceFor({ model: "Qwen/Qwen3-30B-A3B", gpus: 1 })).not.toHaveProperty(
      "enable_dp_attention",
    );
  });

  test("the token budget goes lower under a limit on gaps, and higher for long prompts", async () => {
    expect((await spaceFor({ slo: "itl_p99<50" })).max_num_batched_tokens).toEqual([512, 2048, 8192]);
    expect((await spaceFor({ workload: LONG })).max_num_batched_tokens).toEqual([2048, 8192, 16_384]);
  });

  test("the engine's limit of 256 sequences is raised only where the cache holds more", async () => {
    const onA100 = async (workload) => (await spaceFor({ gpu: "A100", gpus: 1, workload })).max_num_seqs;
    // About 60 GB of cache, at 147 kB a token, is 400,000 tokens.
    expect(await onA100({ input_len: 200, output_len: 100 })).toEqual([64, 256, 1024]);
    expect(await onA100(LONG)).toEqual([64, 256]);
  });

  test("eager mode joins only where the weights nearly fill the widest layout", async () => {
    expect((await spaceFor({ ...LLAMA_70B, gpu: "H200", gpus: 1 })).enforce_eager).toEqual([false, true]);
    expect(await spaceFor({ ...LLAMA_70B, gpu: "H200", gpus: 2 })).not.toHaveProperty("enforce_eager");
  });

  test("the share of memory joins where the cache is small and the release leaves memory unused", async () => {
    const on = (model, engine_version) => spaceFor({ model, set: { engine_version } });
    expect((await on("Qwen/Qwen3-32B", "0.19.0")).gpu_memory_utilization).toEqual(["default", 0.95]);
    expect(await on("Qwen/Qwen3-32B", "0.35.0")).not.toHaveProperty("gpu_memory_utilization");
    expect(await on("Qwen/Qwen3-8B", "0.19.0")).not.toHaveProperty("gpu_memory_utilization");
  });

  test("the reference holds the model's whole context, where some layout does", async () => {
    // 131,072 tokens take 43 GB, and the weights leave an H200 under 10.
    expect((await searched({ ...LLAMA_70B, gpu: "H200" })).reference.tp).toBe(2);
    expect((await searched({ ...LLAMA_70B, gpu: "H200", gpus: 1 })).reference.tp).toBe(1);
  });
});

describe("speculation", () => {
  test.each([
    ["a draft head", R1, "differ", ["none", "mtp"]],
    ["a draft head, and replies that copy", R1, "copy", ["none", "mtp", "ngram"]],
    ["replies that copy", {}, "copy", ["none", "ngram"]],
    ["neither", {}, "differ", undefined],
  ])("with %s", async (_, changes, replies, methods) => {
    const space = await spaceFor({ ...changes, workload: { dataset: datasetThat(replies) } });
    expect(space.speculative_method).toEqual(methods);
  });

  test("waits for real prompts, and says so", async () => {
    const { space, leftOut } = await searched(R1);
    expect(space).not.toHaveProperty("speculative_method");
    expect(leftOut.speculative_method).toContain("--dataset");
  });

  test("uses a draft model only if today's server does", async () => {
    const draft = '{"method":"eagle3","model":"org/head","num_speculative_tokens":4}';
    const workload = { dataset: datasetThat("differ") };
    expect(await spaceFor({ workload, baseline: `--speculative-config '${draft}'` })).toMatchObject({
      speculative_method: ["none", "eagle3"],
      speculative_model: ["org/head"],
      num_speculative_tokens: [1, 2, 3, 4, 5],
    });
  });
});

describe("host tiers and pairs", () => {
  test.each([
    ["many documents", DOCUMENTS, [], ["none", "offloading"]],
    ["many documents, and LMCache", DOCUMENTS, ["lmcache"], ["none", "offloading", "lmcache"]],
    ["one shared prefix", { ...DOCUMENTS, prefixes: 1 }, ["lmcache"], undefined],
    ["documents that the GPU holds", { ...DOCUMENTS, prefixes: 4 }, [], undefined],
    ["little reuse", { ...DOCUMENTS, prefix_len: 100 }, [], undefined],
  ])("connectors, given %s", async (_, workload, packages, connectors) => {
    expect((await spaceFor({ workload, host: hostWith(...packages) })).kv_connector).toEqual(connectors);
  });

  test("a tier holds the working set, within half of its GPUs' part of the host", async () => {
    const sizeAt = async (memory_gb, tp) => {
      const { cells } = await searched({ workload: DOCUMENTS, host: { memory_gb, packages: [] } });
      const tiered = cells.filter((cell) => cell.tp === tp && cell.kv_connector === "offloading");
      return [...new Set(tiered.map((cell) => cell.kv_offloading_size))];
    };
    const workingSetGib = (1000 * 1800 * 147_456) / 2 ** 30;
    const [roomy] = await sizeAt(8192, 1);
    expect(roomy).toBeGreaterThan(workingSetGib);
    expect(roomy).toBeLessThan(2 * workingSetGib);
    expect([await sizeAt(512, 1), await sizeAt(512, 4)]).toEqual([[32], [128]]);
  });

  test("pairs join for long prompts, in every ratio that the GPUs allow, once their router is installed", async () => {
    const host = hostWith("vllm_router", "nixl");
    const { space, cells } = await searched({ workload: LONG, gpus: 4, host });
    expect(space).toMatchObject({
      prefill_workers: [0, 1, 2, 3],
      decode_workers: [1, 2, 3],
      decode_tp: [1, 2],
    });
    expect(Math.max(...cells.map(gpusOf))).toBe(4);
    expect(await spaceFor({ host })).not.toHaveProperty("prefill_workers");
    const { leftOut } = await searched({ workload: LONG, host: hostWith("nixl") });
    expect(leftOut.prefill_workers).toContain("install vllm_router");
  });

  test("a plan needs nothing installed, and tries no connector that could only cost", async () => {
    const space = await spaceFor({ engine: undefined, host: undefined, workload: LONG });
    expect(space).toHaveProperty("prefill_workers");
    expect(space).not.toHaveProperty("kv_connector");
  });

  test("a local launch asks the engine's Python and this host, and a cluster's asks neither", async () => {
    const folder = scratch({ vllm: "", python3: "#!/bin/sh\necho lmcache" });
    for (const name of ["vllm", "python3"]) chmodSync(join(folder, name), 0o755);
    const study = { engine: { kind: "vllm", env: { PATH: folder } }, host: undefined, workload: DOCUMENTS };
    const { space, run } = await searched(study);
    expect(space.kv_connector).toContain("lmcache");
    expect(run.study.host.packages).toEqual(["lmcache"]);
    expect(Math.max(...space.kv_offloading_size)).toBeLessThanOrEqual(Math.ceil(totalmem() / 2 ** 31));
    const onSlurm = await spaceFor({ ...study, launcher: { kind: "slurm" } });
    expect(onSlurm.kv_connector).toEqual(["none", "offloading"]);
  });
});

describe("precision", () => {
  const FP8 = { quantization: ["none", "fp8"], kv_cache_dtype: ["auto", "fp8"] };

  test.each([{ slo: "ttft_p95<500,divergence<2%" }, { accuracy: { command: ["score", "{url}"] } }])(
    "FP8 joins under %j",
    async (changes) => {
      const { space, reference } = await searched(changes);
      expect(space).toMatchObject(FP8);
      expect(reference).toMatchObject({ quantization: "none", kv_cache_dtype: "auto" });
    },
  );

  test.each(["ttft_p95<500", "ttft_p95<500,divergence<=100%"])("FP8 stays out under %s", async (slo) => {
    const { space, leftOut } = await searched({ slo });
    expect(Object.keys(space).filter((knob) => knob in FP8)).toEqual([]);
    expect(leftOut.quantization).toContain("divergence<2%");
  });

  test("a checkpoint in FP8 is not quantised again", async () => {
    expect(await spaceFor({ ...R1, slo: "ttft_p95<500,divergence<2%" })).not.toHaveProperty("quantization");
  });
});

describe("an engine's own flags", () => {
  test.each([
    ["vllm", { model: "meta-llama/Llama-3.2-1B" }, "api_server_count"],
    ["sglang", { model: "meta-llama/Llama-3.2-1B" }, "tokenizer_worker_num"],
    ["sglang", { slo: "itl_p99<50", workload: LONG }, "enable_mixed_chunk"],
    ["sglang", { workload: DOCUMENTS }, "schedule_policy"],
  ])("%s, given %j, tries %s", async (kind, changes, knob) => {
    expect(await spaceFor({ engine: { kind }, ...changes })).toHaveProperty(knob);
    expect(await spaceFor({ engine: { kind } })).not.toHaveProperty(knob);
  });

  test("llama.cpp varies its slots alone", async () => {
    expect(await spaceFor({ engine: { kind: "llamacpp" }, gpus: 1 })).toEqual({
      max_num_seqs: [1, 2, 4, 8, 16],
    });
  });
});

describe("what the user states", () => {
  test("a space is exact, and what it lacks is named", async () => {
    const space = { tp: [8], max_num_seqs: [7, 9] };
    const found = await searched({ ...R1, space, slo: "ttft_p95<500,divergence<2%" });
    expect(found.space).toEqual(space);
    expect(found.cells).toHaveLength(2);
    expect(found.leftOut.enable_dp_attention).toBe("add enable_dp_attention to space");
  });

  test.each([
    [{ set: { max_num_seqs: 32 } }, "max_num_seqs"],
    [{ engine: { kind: "vllm", args: ["--max-num-seqs", "32"] } }, "max_num_seqs"],
    [{ engine: { kind: "vllm", args: ["--kv-offloading-size", "8"] }, workload: DOCUMENTS }, "kv_connector"],
  ])("%j keeps %s out of the search", async (changes, knob) => {
    expect(await spaceFor(changes)).not.toHaveProperty(knob);
  });

  test.each(["vllm", "sglang"])(
    "a baseline on %s is one of the space's cells, whatever it leaves out",
    async (kind) => {
      const study = {
        ...{ model: "meta-llama/Llama-3.2-1B", engine: { kind }, slo: "ttft_p95<500,divergence<2%" },
        extra_space: { attention_backend: ["triton"] },
      };
      const baseline = { tp: 2, max_num_seqs: 64 };
      const [plain, withBaseline] = [await searched(study), await searched({ ...study, baseline })];
      expect(withBaseline.reference).toMatchObject({
        ...baseline,
        quantization: "none",
        attention_backend: "none",
      });
      expect(withBaseline.cells).toHaveLength(plain.cells.length);
    },
  );

  test("today's limits are tried against the engine's defaults", async () => {
    expect(await spaceFor({ baseline: "--max-num-seqs 4 --enforce-eager" })).toMatchObject({
      max_num_seqs: [4, 64, 256, 1024],
      enforce_eager: [false, true],
    });
  });

  test.each([
    [{ max_num_seqs: [32] }, [32, 64, 256, 1024]],
    [{ attention_backend: ["FLASHINFER"] }, ["none", "FLASHINFER"]],
    [{ async_scheduling: [false] }, ["none", false]],
    [{ enforce_eager: true }, [false, true]],
    [{ pp: [2] }, [1, 2]],
    [{ block_size: [32] }, ["default", 32]],
    [{ kv_cache_dtype: ["fp8"] }, ["auto", "fp8"]],
    [{ kv_connector: ["lmcache"] }, ["none", "lmcache"]],
  ])("extra_space %j is tried against the default space's own cells", async (extra_space, values) => {
    const [plain, extended] = [await searched(), await searched({ extra_space })];
    expect(extended.space).toEqual({ ...plain.space, [Object.keys(extra_space)[0]]: values });
    const lineOf = ({ run, reference, context }) =>
      commandOf(run.study.engine, reference, context, true).line;
    expect(lineOf(extended).replace(/ --(kv-cache-dtype auto|pipeline-parallel-size 1)/, "")).toBe(
      lineOf(plain),
    );
  });

  test("extra_space can add a draft model, which only speculative cells load", async () => {
    const { cells } = await searched({
      extra_space: { speculative_method: "eagle3", speculative_model: "org/head" },
    });
    const drafts = cells.map((cell) => `${cell.speculative_method} ${cell.speculative_model}`);
    expect(new Set(drafts)).toEqual(new Set(["none undefined", "eagle3 org/head"]));
  });

  test.each([
    [{ space: { tp: [1] }, extra_space: { pp: [2] } }, /move pp to space/],
    [{ extra_space: { gpu: ["H200"] } }, /list the kinds under gpu/],
    [{ extra_space: { input_len: [9] } }, /input_len is not a server setting/],
  ])("%j is refused", async (changes, message) => {
    await expect(searched(changes)).rejects.toThrow(message);
  });
});

test.each(["vllm", "sglang"])("no cell of %s's default space loads other weights", async (kind) => {
  const cells = await cellsOfEveryRule(kind);
  const valuesOf = (knob) => new Set(cells.flatMap((cell) => cell[knob] ?? []));
  expect(valuesOf("speculative_method")).toEqual(new Set(["none", "mtp", "ngram"]));
  expect(valuesOf("speculative_model")).toEqual(new Set());
  // FP8 is made from the checkpoint as it loads.
  expect(valuesOf("quantization")).toEqual(new Set(["none", "fp8"]));
  expect(valuesOf("precision")).toEqual(new Set());
});

test.each([
  ["vllm", vllm],
  ["sglang", sglang],
])("the cells that %s's own parser is given meet every rule", async (kind, { own }) => {
  const shared = `tp pp enable_expert_parallel enable_dp_attention max_num_seqs max_num_batched_tokens enforce_eager
    gpu_memory_utilization num_speculative_tokens kv_offloading_size prefill_workers decode_tp quantization kv_cache_dtype`;
  const knobs = [...shared.split(/\s+/), ...own.flatMap(({ values }) => Object.keys(values))];
  const cells = await cellsOfEveryRule(kind);
  expect(knobs.filter((knob) => !cells.some((cell) => knob in cell))).toEqual([]);
});

test("a dry run sums up the space, names what it leaves out, and estimates within the budget", async () => {
  const flags = ["--model", "Qwen/Qwen3-8B", "--gpu", "h100", "--gpus", 8, "--engine", "vllm", "--dry-run"];
  const study = [...flags, "--slo", "ttft_p95<500", "--input-len", 1000, "--output-len", 200];
  const { stdout } = await tune(scratch(), ...study);
  expect(stdout).toMatch(/^# The space has 24 cells/);
  expect(stdout).toMatch(
    /^# Not tried: quantization, about \+\d+% \(simulated\): add divergence<2% to the SLO$/m,
  );
  expect(stdout.split("\n").filter((line) => !line.startsWith("#"))).toHaveLength(1);
  const { space, not_tried, cost } = await tuneJson(scratch(), ...study, "--budget", "0.1gpuh");
  expect([space.tp, not_tried[0].knob, cost.gpu_minutes]).toEqual([[1, 2, 4, 8], "quantization", 6]);
});
