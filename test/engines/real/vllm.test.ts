/** vLLM's own parser, API server, tokenizer, scheduler, KV manager and NIXL connector, over a stand-in worker. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { hasEngines, isolated, MODEL } from "../../support/real-engines.js";
import { bench, resultOf, set, testEngine } from "./every-engine.js";

describe.skipIf(!hasEngines)("real vLLM", { timeout: 1_200_000 }, () => {
  testEngine({
    kind: "vllm",
    version: "0.35.0",
    contextFlag: "--max-model-len",
    exported: `vllm serve ${MODEL} --max-model-len 512 --max-num-seqs 8`,
    port: 8000,
    failures: [
      ["a missing connector", set({ kv_connector: "mooncake" }), /Mooncake is not available.*pip install/],
      [
        "a cache too small for one request",
        set({ num_gpu_blocks_override: 4 }),
        /KV cache.*num_gpu_blocks_override/,
      ],
    ],
    core: { name: "EngineCore", message: /EngineCore ended with no error of its own/ },
  });

  it("runs a prefill/decode pair behind its own router, and NIXL moves the KV", async () => {
    const site = await isolated({ VLLM_API_KEY: "a-key-for-this-test" });
    const { point } = resultOf(await bench(site, "vllm", ...set({ prefill_workers: 1, decode_workers: 1 })));
    expect(point).toMatchObject({ failed_requests: 0, engine_version: "0.35.0" });
    expect(point.kv_transferred_share).toBeGreaterThan(0.9);
    expect(site.inside()).toEqual([]);
  });

  it("speculates under a binding sequence limit, and both are read from its metrics", async () => {
    const knobs = set({ speculative_method: "ngram", num_speculative_tokens: 2, max_num_seqs: 2 });
    const { point, bottleneck } = resultOf(await bench(await isolated(), "vllm", ...knobs));
    // The stand-in accepts each draft half the time: 1 + 1/2 + 1/4 tokens a step.
    expect(Math.abs(point.draft_acceptance_length - 1.75)).toBeLessThan(0.3);
    expect(bottleneck).toMatchObject({ limit: "sequence slots", basis: "server" });
    expect(point.peak_running).toBe(2);
    for (const key of ["server_queue_ms", "server_prefill_ms", "server_decode_ms", "step_tokens"])
      expect(point[key], key).toBeGreaterThan(0);
  });

  // The stand-in's weights take 10% of its memory, which leaves a cache for three of the eight clients.
  it.each([
    ["a starved cache", { gpu_memory_utilization: 0.105 }, "KV memory"],
    ["a binding sequence limit", { max_num_seqs: 2 }, "sequence slots"],
  ])("names %s in today's server, and relieves it with no space given", async (_, baseline, limit) => {
    const site = await isolated();
    const study = {
      model: MODEL,
      slo: "ttft_p50<30000,error_rate<20%,divergence<=100%",
      workload: { input_len: 200, output_len: 16 },
      engine: { kind: "vllm", args: ["--max-model-len", "512"] },
      gpus: 1,
      baseline,
      load: { concurrency: [8] },
      trial: { min_requests: 64, max_requests: 64, soak: "1s", stress: false },
      budget: { trials: 3 },
    };
    writeFileSync(join(site.cwd, "tune.yaml"), stringify(study));
    const { status, summary, recommendation } = resultOf(await site.tune("--out", "run", "--json"));
    expect(status).toBe("met");
    expect(summary.baseline).toMatchObject({ outcome: "gain", bottleneck: { limit, basis: "server" } });
    expect(summary.bottleneck.limit).not.toBe(limit);
    expect(recommendation.point.peak_running).toBe(8);
    expect(summary.knob_gains.map(({ knob }) => knob)).toContain(Object.keys(baseline)[0]);
  });
});
