/** A reference and a baseline get no lossy setting that the user did not name. */
import { expect, it } from "vitest";
import { findingsIn } from "../../src/app/conclusion.js";
import { compareWithBaseline } from "../../src/report/analysis/baseline.js";
import { commandOf } from "../../src/report/analysis/deployment.js";
import { createRun, newRun } from "../../src/store/directory.js";
import { problemOf } from "../../src/study/problem.js";
import { resolveStudy } from "../../src/study/resolve.js";
import { closed, findingsOf } from "../report/findings.js";
import { scratch } from "../support/cli.js";

const STUDY = {
  slo: ["ttft_p95<500"],
  model: "Qwen/Qwen3-8B",
  gpu: "h100",
  gpus: 1,
  precision: "fp8",
  workload: { input_len: 1000, output_len: 20 },
  space: { max_num_seqs: [64] },
};
const TODAY = "--max-num-seqs 64";

it.each([
  [{ baseline: TODAY }, ""],
  [{ baseline: TODAY, precision: undefined, set: { kv_cache_dtype: "fp8" } }, ""],
  [{ baseline: TODAY, model: "Qwen/Qwen3-8B-FP8" }, "--kv-cache-dtype auto"],
  [{ baseline: `${TODAY} --quantization fp8` }, "--quantization fp8 --kv-cache-dtype auto"],
  [{ baseline: `${TODAY} --kv-cache-dtype fp8` }, "--kv-cache-dtype fp8"],
  // With no baseline, the study has named the weights' precision, and not the cache's.
  [{}, "--kv-cache-dtype auto --quantization fp8"],
])("the reference of an FP8 study with %j is started with: %s", async (more, flags) => {
  const engine = { kind: "vllm" };
  const { resolved } = await resolveStudy({ ...STUDY, engine, ...more });
  const { candidates, context } = problemOf(resolved, {
    study: resolved.study,
    imported: [],
    interference: [],
  });
  const { line } = commandOf(engine, candidates.reference, context);
  expect(
    line
      .split(TODAY)[1]
      .match(/--\S+ \S+/g)
      ?.sort() ?? [],
  ).toEqual(flags.match(/--\S+ \S+/g)?.sort() ?? []);
});

it("a report on an FP8 plan simulates a BF16 baseline as a BF16 plan does", async () => {
  const plan = async (study) => {
    const out = `${scratch()}/run`;
    createRun(out, newRun(await resolveStudy(study)));
    return findingsIn(out, { baseline: TODAY });
  };
  const [fp8, bf16] = [await plan(STUDY), await plan({ ...STUDY, precision: "bf16" })];
  const { outcome, ranked } = compareWithBaseline(fp8);
  expect([outcome, ranked.point.precision]).toEqual(["gain", "bf16"]);
  expect(ranked.objective).toBe(bf16.answer.best.objective);
});

it("imported FP8 results stand for a baseline only if it names that precision", () => {
  const points = [64, 128].map((max_num_seqs) =>
    closed({ max_num_seqs, precision: "fp8" }, 8, 100, max_num_seqs),
  );
  const against = (more) =>
    compareWithBaseline(findingsOf(points, { baseline: { max_num_seqs: 64, ...more } }));
  expect(against({})).toMatchObject({ outcome: "not-measured", uncompared: ["precision"] });
  expect(against({ quantization: "fp8" })).toMatchObject({ outcome: "gain", gain: { value: 1 } });
});
