/** The spaces of studies that state none. */
import { join } from "node:path";
import { cellOf } from "../../src/domain/point.js";
import { newRun } from "../../src/store/directory.js";
import { stateOf } from "../../src/store/state.js";
import { problemOf } from "../../src/study/problem.js";
import { resolveStudy } from "../../src/study/resolve.js";
import { spaceOf } from "../../src/study/space.js";
import { parseStudy } from "../../src/study/study-file.js";
import { scratch } from "./cli.js";

const CHAT = {
  model: "Qwen/Qwen3-8B",
  gpu: "H100",
  gpus: 8,
  slo: "ttft_p95<500",
  workload: { input_len: 1000, output_len: 200 },
  engine: { kind: "vllm" },
  host: { memory_gb: 2048, packages: [] },
};
const PROMPT = "Correct the spelling of this sentence, and leave all of its other words as they are.";

/** A data set whose replies repeat their prompts, or have nothing in common with them. */
export function datasetThat(replies: "copy" | "differ") {
  const response = replies === "copy" ? PROMPT : "Rayleigh scattering favours short wavelengths.";
  return join(scratch({ "prompts.jsonl": JSON.stringify({ prompt: PROMPT, response }) }), "prompts.jsonl");
}

/** What a small dense model's chat study would search, after `changes`. */
export async function searched(changes = {}) {
  const run = newRun(await resolveStudy(parseStudy({ ...CHAT, ...changes })));
  const state = stateOf(run);
  const { candidates, context } = problemOf(run, state);
  const remedies = spaceOf(run, state).leftOut.map(({ values, needs }) => [Object.keys(values)[0], needs]);
  const { grid, cells, reference } = candidates;
  return { space: grid.values, leftOut: Object.fromEntries(remedies), grid, cells, reference, context, run };
}

/**
 * Each value of studies that between them meet every rule. It stands in the engine's defaults, and again in a cell with
 * every feature on, as some values are idle until their feature is.
 */
export async function cellsOfEveryRule(kind) {
  const common = {
    engine: { kind },
    slo: "ttft_p95<2000,itl_p95<80,divergence<2%",
    host: { memory_gb: 2048, packages: ["lmcache", "vllm_router", "nixl", "sglang_router", "mooncake"] },
  };
  const sessions = { input_len: 6000, prefix_len: 4000, prefixes: 500, output_len: 200 };
  const studies = [
    { model: "zai-org/GLM-4.5-Air", gpu: "H200", workload: { ...sessions, dataset: datasetThat("copy") } },
    { model: "meta-llama/Llama-3.2-1B", gpu: "L4", gpus: 2 },
    {
      model: "Qwen/Qwen3-32B",
      gpus: 1,
      set: { enable_extensible_kv_cache: kind === "vllm" ? false : "none" },
    },
    { model: "meta-llama/Llama-3.1-70B", gpu: "H200", gpus: 1, slo: "ttft_p95<2000" },
    { model: "meta-llama/Llama-3.1-405B", gpus: 32, slo: "ttft_p95<2000", engine: undefined },
  ];
  const cells = [];
  for (const study of studies) {
    const { space, grid } = await searched({ ...common, ...study });
    const axes = Object.entries(space);
    const isWidth = (knob) => /tp$|^pp$|_workers$/.test(knob);
    const allOn = Object.fromEntries(axes.map(([knob, values]) => [knob, values.at(isWidth(knob) ? 0 : -1)]));
    const starts = [grid.defaults, { ...allOn, tp: space.tp.at(-1) }, { ...allOn, prefill_workers: 1 }];
    for (const start of starts.slice(0, space.prefill_workers ? 3 : 2))
      for (const [knob, values] of axes)
        cells.push(...values.flatMap((value) => grid.setupOf({ ...start, [knob]: value }) ?? []));
  }
  return cells.map(cellOf);
}
