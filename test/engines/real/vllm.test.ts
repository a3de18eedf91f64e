/** vLLM's own parser, API server, tokenizer, scheduler, KV manager and NIXL connector, over a stand-in worker. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { stringify } from "yaml";
import { jsonLines } from "../../support/live.js";
import { hasEngines, isolated, MODEL } from "../../support/real-engines.js";

const LOAD = ["--input-len", "200", "--output-len", "16", "--concurrency", "4", "--requests", "24", "--json"];
const bench = (site, ...args) => site.tune("bench", "--engine", "vllm", "--model", MODEL, ...LOAD, ...args);
const set = (knobs) => Object.entries(knobs).flatMap(([knob, value]) => ["--set", `${knob}=${value}`]);
const patiently = (ask) => vi.waitUntil(ask, { timeout: 600_000, interval: 200 });

function resultOf({ stdout, stderr, exitCode }) {
  expect(exitCode, stderr).toBe(0);
  return JSON.parse(stdout);
}

describe.skipIf(!hasEngines)("real vLLM", { timeout: 1_200_000 }, () => {
  it("is tuned, interrupted, resumed and verified, and its exported command starts", async () => {
    const site = await isolated();
    const study = {
      model: MODEL,
      slo: "ttft_p50<30000",
      workload: { input_len: 64, output_len: 8 },
      engine: { kind: "vllm", args: ["--max-model-len", "512"] },
      space: { max_num_seqs: [4, 8], enforce_eager: [false] },
      load: { concurrency: [8] },
      trial: { soak: "1s" },
    };
    writeFileSync(join(site.cwd, "tune.yaml"), stringify(study));
    const events = () => jsonLines(join(site.cwd, "run/journal.jsonl"));
    const first = site.tune("--out", "run");
    await patiently(() => first.exitCode !== null || existsSync(join(site.cwd, "run/trials/2/command.txt")));
    first.kill("SIGINT");
    expect((await first).exitCode, (await first).stderr).toBe(130);
    expect(site.inside()).toEqual([]);
    const told = events().filter(({ event }) => event === "told");

    const result = resultOf(await site.tune("resume", "run", "--json"));
    expect(events()).toEqual(expect.arrayContaining(told));
    // Eight sequences share a step at little more cost than four, and the model's 512 bytes a token fill 0.8 of 64 MiB.
    expect(result).toMatchObject({
      status: "met",
      recommendation: { point: { max_num_seqs: 8, engine_version: "0.35.0" } },
    });
    expect(result.recommendation.point.kv_capacity_tokens).toBeCloseTo((0.8 * 2 ** 26) / 512, -3);
    expect(JSON.stringify(result)).not.toMatch(/#2/);
    expect(resultOf(await site.tune("verify", "run", "--json")).status).toBe("met");
    expect(site.inside()).toEqual([]);

    const { stdout: line } = await site.tune("export", "run", "--format", "command");
    expect(line).toBe(`vllm serve ${MODEL} --max-model-len 512 --max-num-seqs 8`);
    const server = site.run(["sh", "-c", `exec ${line}`]);
    const health = ["-e", "await fetch('http://127.0.0.1:8000/health')", "--input-type=module"];
    await patiently(
      async () => server.exitCode !== null || !(await site.run([process.execPath, ...health])).failed,
    );
    const { point } = resultOf(await site.tune("bench", "--url", "http://127.0.0.1:8000", ...LOAD));
    expect(point).toMatchObject({ num_requests: 24, failed_requests: 0 });
  });

  it("runs a prefill/decode pair behind its own router, and NIXL moves the KV", async () => {
    const site = await isolated({ VLLM_API_KEY: "a-key-for-this-test" });
    const { point } = resultOf(await bench(site, ...set({ prefill_workers: 1, decode_workers: 1 })));
    expect(point).toMatchObject({ failed_requests: 0, engine_version: "0.35.0" });
    expect(point.kv_transferred_share).toBeGreaterThan(0.9);
    expect(site.inside()).toEqual([]);
  });

  it("speculates, and its acceptance is read", async () => {
    const knobs = set({ speculative_method: "ngram", num_speculative_tokens: 2 });
    const { point } = resultOf(await bench(await isolated(), ...knobs));
    // The stand-in accepts each draft half the time: 1 + 1/2 + 1/4 tokens a step.
    expect(Math.abs(point.draft_acceptance_length - 1.75)).toBeLessThan(0.3);
  });

  it.each([
    ["a wrong model", ["--model", "nobody/nothing"], {}, /Correct model in the study/],
    ["a missing connector", set({ kv_connector: "mooncake" }), {}, /Mooncake is not available.*pip install/],
    [
      "a cache too small for one request",
      set({ num_gpu_blocks_override: 4 }),
      {},
      /KV cache.*num_gpu_blocks_override/,
    ],
    [
      "a worker out of memory",
      [],
      { STANDIN_FATAL_STEP: "60" },
      /under load: ".*CUDA out of memory.*smaller batches/,
    ],
  ])("names the cause of %s", async (_, args, env, message) => {
    const site = await isolated(env);
    const { stdout, stderr, failed } = await bench(site, ...args);
    expect([failed, `${stdout}${stderr}`]).toEqual([true, expect.stringMatching(message)]);
    expect(site.inside()).toEqual([]);
  });

  it("says that EngineCore died, when it is killed", async () => {
    const site = await isolated();
    const run = site.tune("bench", "--engine", "vllm", "--model", MODEL, ...LOAD, "--requests", "5000");
    const isCore = (pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("EngineCore");
    process.kill(await patiently(() => site.inside().find(isCore)), "SIGKILL");
    const { stdout, stderr } = await run;
    expect(`${stdout}${stderr}`).toMatch(/EngineCore ended with no error of its own/);
    expect(site.inside()).toEqual([]);
  });
});
