// What the default space leaves out: against the best rows of real tables, and against plans over an exhaustive space.
import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { groupBy, maxBy, meanBy } from "es-toolkit";
import { built, report } from "./harness.mjs";

const { tune } = await built("index");
const { objectiveOf } = await built("domain/objective");
const { gpusOf } = await built("domain/point");
const { listsOf } = await built("domain/space");
const { readInputs } = await built("import/read");
const { judgeAll } = await built("judge/judge");
const { plan } = await built("search/plan");
const { problemOf } = await built("study/problem");
const { resolveStudy } = await built("study/resolve");
const { spaceOf } = await built("study/space");
const { parseStudy } = await built("study/study-file");

const ARENA = "../shared/arena";
/** A row's features, with the value that each has in a space that lacks the knob. */
const FEATURES = {
  tp: 1,
  pp: 1,
  dp: 1,
  enable_expert_parallel: false,
  enable_dp_attention: false,
  speculative_method: "none",
};

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const perGpu = (point) => point.output_tok_s / gpusOf(point);
const folder = mkdtempSync(join(tmpdir(), "slotune-bench-"));

/** The best row within the default space of a live study on one node, over the best row of all. */
async function shareOfTable(path, dataset) {
  const points = (await readInputs([{ path }], {})).measurements.map(({ point }) => point);
  const within = [];
  const kinds = groupBy(points, ({ gpu, engine, precision }) => [gpu, engine, precision]);
  for (const rows of Object.values(kinds)) {
    const [{ model, gpu, engine, precision, input_len, output_len }] = rows;
    const study = parseStudy({
      ...{ model, gpu, precision, gpus: 8, slo: "ttft_p95<2000" },
      engine: { kind: engine === "sglang" ? "sglang" : "vllm" },
      workload: { input_len, output_len, dataset },
    });
    const { resolved } = await resolveStudy(study);
    const space = listsOf(spaceOf(resolved, resolved).space);
    const isWithin = (row) =>
      Object.entries(FEATURES).every(([knob, off]) => (space[knob] ?? [off]).includes(row[knob] ?? off));
    within.push(...rows.filter(isWithin));
  }
  return Math.max(0, ...within.map(perGpu)) / Math.max(...points.map(perGpu));
}

async function scoreTables() {
  if (!existsSync(ARENA)) return console.log("Tables skipped: ../shared/arena is not here.");
  const prompts = join(folder, "prompts.jsonl");
  writeFileSync(prompts, `${JSON.stringify({ prompt: "Why is the sky blue?" })}\n`);
  for (const part of ["layouts", "layouts-more"]) {
    const names = readdirSync(join(ARENA, part)).filter((name) => /^(?:moe|mtp|amd|new)-/.test(name));
    for (const dataset of [prompts, undefined]) {
      const shares = [];
      for (const name of names) shares.push(await shareOfTable(join(ARENA, part, name), dataset));
      report(
        `${part}, share of the best row, ${dataset ? "with a" : "with no"} data set`,
        `${percent(meanBy(shares, Number))}, least ${percent(Math.min(...shares))}`,
        dataset && "at least 97%",
      );
    }
  }
}

const LIMITS = { max_num_seqs: [32, 128, 512, 1024], max_num_batched_tokens: [1024, 4096, 16_384] };
const EXPERTS = { enable_expert_parallel: [false, true], enable_dp_attention: [false, true] };
const pairsOf = (workers, tps) => ({
  prefill_workers: workers,
  decode_workers: workers,
  prefill_tp: tps,
  decode_tp: tps,
});

/** Each exhaustive space is the union of its parts, whose every cell is simulated. They keep the checkpoint's precision. */
const CASES = {
  "dense chat": {
    study: { model: "Llama-3.3-70B", gpu: "H100", gpus: 8, slo: "ttft_p95<1000,tpot_p95<50" },
    workload: { input_len: 1000, output_len: 250 },
    parts: [{ tp: [1, 2, 4, 8], pp: [1, 2, 4] }, pairsOf([1, 2, 3], [2, 4])],
  },
  "a large mixture that reasons": {
    study: { model: "deepseek-ai/DeepSeek-R1", gpu: "H200", gpus: 16, slo: "ttft_p95<2000,tpot_p95<60" },
    workload: { input_len: 1000, output_len: 4000 },
    parts: [
      { tp: [4, 8, 16], pp: [1, 2], ...EXPERTS },
      { ...pairsOf([1], [8]), ...EXPERTS },
    ],
  },
  "long agentic sessions": {
    study: { model: "Qwen3-Coder-30B-A3B", gpu: "H100", gpus: 4, slo: "ttft_p95<2000,tpot_p95<40" },
    workload: { input_len: 6000, prefix_len: 4000, output_len: 300, turns: 12, think_time: "10s" },
    parts: [{ tp: [1, 2, 4], pp: [1, 2], ...EXPERTS }, pairsOf([1, 2], [1, 2])].map((part) => ({
      ...part,
      kv_connector: ["none", "offloading"],
      kv_offloading_size: [160],
    })),
  },
  "long documents": {
    study: { model: "Qwen3-32B", gpu: "H200", gpus: 8, slo: "ttft_p95<8000,tpot_p95<40" },
    workload: { input_len: 24_000, output_len: 400 },
    parts: [{ tp: [1, 2, 4, 8], pp: [1, 2, 4] }, pairsOf([1, 2, 3, 4, 6], [1, 2, 4])],
  },
  "a small model": {
    study: { model: "Llama-3.2-1B", gpu: "L4", gpus: 2, slo: "ttft_p95<300,tpot_p95<30" },
    workload: { input_len: 300, output_len: 100 },
    parts: [{ tp: [1, 2], pp: [1, 2], enforce_eager: [false, true] }, pairsOf([1], [1])],
  },
};

async function bestOfEveryCell(study) {
  const { resolved, imported } = await resolveStudy(parseStudy(study));
  const problem = problemOf(resolved, { ...imported, study: resolved.study, imported: [] });
  // With no grid to climb, a plan lists its cells.
  const listed = { ...problem, candidates: { ...problem.candidates, grid: undefined } };
  const passing = judgeAll(plan(listed), problem.slo).filter(({ result }) => result !== "fail");
  return passing.map(({ point }) => point);
}

async function scorePlan(name, { study: rest, workload, parts }) {
  const study = { ...rest, workload };
  const worthOf = (point) => objectiveOf(point, "throughput");
  const before = process.cpuUsage();
  const { recommendation } = await tune(study, { out: join(folder, name) });
  const { user, system } = process.cpuUsage(before);
  report(`${name}, CPU`, `${((user + system) / 1e6).toFixed(1)} s`, "under 30 s");
  const rivals = [];
  for (const part of parts)
    rivals.push(...(await bestOfEveryCell({ ...study, space: { ...part, ...LIMITS } })));
  const share = worthOf(recommendation.point) / worthOf(maxBy(rivals, worthOf));
  report(`${name}, share of the exhaustive plan (simulated)`, percent(share), "at least 90%");
}

try {
  await scoreTables();
  for (const [name, spec] of Object.entries(CASES)) await scorePlan(name, spec);
} finally {
  rmSync(folder, { recursive: true });
}
