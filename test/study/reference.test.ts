import { expect, test } from "vitest";
import { cellKey } from "../../src/domain/cell.js";
import { cellOf } from "../../src/domain/point.js";
import { newRun } from "../../src/store/directory.js";
import { stateOf } from "../../src/store/state.js";
import { problemOf } from "../../src/study/problem.js";
import { resolveStudy } from "../../src/study/resolve.js";
import { parseStudy } from "../../src/study/study-file.js";

async function referenceFor(changes) {
  const study = parseStudy({
    model: "Qwen/Qwen3-8B",
    gpu: "h100",
    gpus: 8,
    slo: "ttft_p95<500",
    workload: { input_len: 512, output_len: 64 },
    engine: { kind: "vllm" },
    ...changes,
  });
  const run = newRun(await resolveStudy(study, { ownMeasurer: true }));
  const { reference, cells } = problemOf(run, stateOf(run)).candidates;
  const { gpu, engine, ...knobs } = cellOf(reference);
  return { knobs, mayWin: cells.some((cell) => cellKey(cell) === cellKey(reference)) };
}

test.each([
  [
    "takes the lossless value",
    { space: { kv_cache_dtype: ["fp8", "auto"] } },
    { kv_cache_dtype: "auto" },
    true,
  ],
  ["leaves out a knob whose values are all lossy", { space: { kv_cache_dtype: ["fp8"] } }, {}, false],
  ["leaves a flag of the user's own to the engine", { space: { rope_theta: [1, 2] } }, {}, false],
  [
    "does not speculate",
    { space: { speculative_method: ["ngram"], num_speculative_tokens: [2, 4] } },
    { speculative_method: "none" },
    false,
  ],
  // 70 billion weights of two bytes need two 80 GB cards.
  [
    "takes the smallest layout that fits",
    { model: "meta-llama/Llama-3.1-70B-Instruct", space: { tp: [8, 1, 4] } },
    { tp: 4 },
    true,
  ],
  [
    "keeps a precision that the user fixed",
    { set: { quantization: "fp8" }, space: { tp: [1, 2] } },
    { tp: 1, quantization: "fp8" },
    true,
  ],
  [
    "is the baseline, with its own precision",
    { baseline: { kv_cache_dtype: "fp8" }, space: { kv_cache_dtype: ["auto", "fp8"] } },
    { kv_cache_dtype: "fp8" },
    true,
  ],
])("the reference %s", async (_, study, knobs, mayWin) => {
  const reference = await referenceFor(study);
  expect({ tp: 1, ...reference.knobs }).toMatchObject(knobs);
  expect(
    Object.keys(reference.knobs).filter((knob) => !(knob in knobs) && knob !== "num_speculative_tokens"),
  ).toEqual([]);
  expect(reference.mayWin).toBe(mayWin);
});
