/** Real llama.cpp with a real model, whose answers a coarse cache and a wrong RoPE base do harm. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ROOT, scratch } from "../../support/cli.js";
import { built, closedAfterTest, jsonLines, measureOnce, trialOf } from "../../support/live.js";
import { findTool } from "../../support/tools.js";

const { tune } = await import(built("index.js"));
const { localMeasurer } = await import(built("launch/local/measurer.js"));

const program = findTool("llama-server");
const model = join(ROOT, ".tools/models/smollm2-135m-instruct.gguf");
const canRun = process.env.SLOTUNE_REQUIRE_TOOLS === "1" || (program && existsSync(model));
if (program && !canRun)
  process.stderr.write("Skipping some tests: .ci/install-model has not fetched SmolLM2.\n");

/** With one cache for all slots, a step is one batch. Each slot is then as long as the model says its context is. */
const ONE_BATCH = ["--kv-unified", "--override-kv", "llama.context_length=int:256"];
const engine = {
  kind: "llamacpp",
  command: [program],
  args: ["--offline", "--cache-ram", "0", "--threads", "1", ...ONE_BATCH],
};
/** llama.cpp hands a batch of 32 or more to BLAS, which is several times as fast. */
const SIZES = { max_num_seqs: 38, max_model_len: 256 };
/** The tokens that are computed at once. */
const USUAL_BATCH = { ubatch_size: 512 };
const OTHER_BATCH = { ubatch_size: 64 };
const [TRAINED_ROPE, WRONG_ROPE] = [100_000, 10_000];
const trial = {
  min_requests: 8,
  max_requests: 20,
  warmup_requests: 1,
  soak: "200ms",
  time: "10m",
  stress: false,
  check_timeout: "10m",
};

describe.skipIf(!canRun)("SmolLM2-135M-Instruct in llama.cpp", { timeout: 1_200_000 }, () => {
  let reference;
  let searched = [];

  test("a search recommends no cell that fails the check", async () => {
    const out = join(scratch(), "run");
    const result = await tune(
      {
        model,
        engine,
        trial,
        slo: "ttft_p50<60000,error_rate<40%",
        workload: { input_len: 4, output_len: 2 },
        load: { concurrency: [1] },
        set: SIZES,
        space: {
          kv_cache_dtype: ["q4_0", "q8_0"],
          rope_freq_base: [WRONG_ROPE, TRAINED_ROPE],
          ubatch_size: [OTHER_BATCH.ubatch_size],
        },
        baseline: USUAL_BATCH,
        budget: { trials: 8 },
      },
      { out },
    );
    searched = result.trials.map(({ point }) => point);
    reference = jsonLines(join(out, "journal.jsonl")).find(({ outcome }) => outcome)?.outcome.answers
      .reference;
    expect(result.status).toBe("met");
    const { kv_cache_dtype, rope_freq_base } = result.recommendation.point;
    expect(kv_cache_dtype).not.toBe("q4_0");
    expect(rope_freq_base).not.toBe(WRONG_ROPE);
    expect(result.recommendation.point.divergence).toBeLessThan(0.01);
    expect(searched[0]).toMatchObject(USUAL_BATCH);
    expect(reference.hasLogprobs).toBe(true);
  });

  /** A cell that the search has checked is not launched again. */
  async function divergenceOf(cell) {
    const known = searched.find((point) =>
      Object.entries(cell).every(([knob, value]) => point[knob] === value),
    );
    if (known) return known.divergence;
    const [workload, directory] = [{ inputLen: 4, outputLen: 2 }, scratch()];
    const measurer = closedAfterTest(localMeasurer({ engine, workload, trial, directory, cwd: directory }));
    const asked = trialOf(1, { model, input_len: 4, output_len: 2, concurrency: 1, ...SIZES, ...cell });
    return (await measureOnce(measurer, { ...asked, answers: { check: reference } })).point.divergence;
  }

  test("an 8-bit KV cache passes, even in batches of another size than the reference's", async () => {
    expect(
      await divergenceOf({ kv_cache_dtype: "q8_0", rope_freq_base: TRAINED_ROPE, ...OTHER_BATCH }),
    ).toBeLessThan(0.01);
  });

  test.each([
    ["a 4-bit KV cache", { kv_cache_dtype: "q4_0", rope_freq_base: TRAINED_ROPE }],
    ["a wrong --rope-freq-base", { kv_cache_dtype: "q8_0", rope_freq_base: WRONG_ROPE }],
  ])("%s: fails", async (_, cell) => {
    expect(await divergenceOf(cell)).toBeGreaterThan(0.01);
  });
});
