// How often `tune compare` calls whole searches of one simulated server different, and how often it finds a 10% loss.
// Each world is searched 20 times as it is and 10 times slowed. Every search has launches and arrivals of its own.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { countBy, range } from "es-toolkit";
import { built, report } from "./harness.mjs";
import { bestOf, capacity, launch, worldOf } from "./worlds/worlds.mjs";

const WORLDS = [
  ["flat", 1],
  ["four-knobs", 3],
  ["speculative", 2],
];
const RUNS = { same: 20, slowed: 10 };
const PAIRS = 200;

const { tune, compare } = await built("index");
const folder = process.env.KEEP_RUNS ?? mkdtempSync(join(tmpdir(), "slotune-bench-"));

const slowed = (world, pace) => ({ ...world, slowdown: (cell) => pace * world.slowdown(cell) });

/** The pace at which the world's best cell holds 90% of its load. */
function paceOfLoss(world) {
  const { cell, perGpu } = bestOf(world);
  let [low, high] = [1, 1.16];
  for (let step = 0; step < 5; step++) {
    const pace = (low + high) / 2;
    [low, high] = capacity(slowed(world, pace), cell, perGpu / 2) > 0.9 * perGpu ? [pace, high] : [low, pace];
  }
  return (low + high) / 2;
}

/** The measurer gives only each request's timings and the time taken, which is the least that one may. */
async function search(world, name, seed) {
  const bill = { gpuMinutes: 0, launches: 0, trials: 0 };
  const open = async (cell) => {
    const server = launch({ ...world, name }, cell, bill);
    const measure = async ({ setup, repeat, requests }) => {
      if (server.failure)
        return { kind: "failed", cause: server.failure, message: "It did not start.", logTail: "" };
      const { timings, seconds } = server.trial(setup.request_rate, { requests, isRepeat: repeat > 0 });
      return {
        kind: "measured",
        basis: "live",
        point: {},
        timings,
        seconds,
        startupSeconds: world.startupSeconds,
      };
    };
    return { measure, close: async () => {} };
  };
  const { model, gpu, limits, workload, space } = world;
  const slo = [`ttft_p95<${limits.ttftMs}`, `tpot_p95<${limits.tpotMs}`];
  const out = join(folder, name);
  const study = {
    model: model.name,
    gpu: gpu.name,
    gpus: 8,
    slo,
    workload,
    space,
    seed,
    budget: { trials: 200 },
  };
  await tune(study, { out, measurer: { open } });
  return out;
}

async function tally(pairs) {
  const statuses = [];
  for (const [before, after] of pairs) statuses.push((await compare(before, after)).status);
  const counts = countBy(statuses, (status) => status);
  return ["worse", "same", "better", "unproven"]
    .map((status) => `${counts[status] ?? 0} ${status}`)
    .join(", ");
}

try {
  for (const [family, seed] of WORLDS) {
    const world = worldOf(family, seed);
    const pace = paceOfLoss(world);
    const [same, slower] = [[], []];
    for (const run of range(RUNS.same)) same.push(await search(world, `${family}-same-${run}`, run));
    for (const run of range(RUNS.slowed))
      slower.push(await search(slowed(world, pace), `${family}-slowed-${run}`, 100 + run));
    const pairsOf = (afterOf) =>
      range(PAIRS).map((i) => [same[i % same.length], afterOf(i, Math.floor(i / same.length))]);
    const unchanged = await tally(pairsOf((i, round) => same[(i + round + 1) % same.length]));
    report(`${family}, ${PAIRS} pairs of one server`, unchanged, "at most 10 worse");
    const loss = await tally(pairsOf((_, round) => slower[round % slower.length]));
    report(
      `${family}, ${PAIRS} pairs with a 10% loss (steps ${pace.toFixed(3)} times as long)`,
      loss,
      "at least 180 worse",
    );
  }
} finally {
  if (!process.env.KEEP_RUNS) rmSync(folder, { recursive: true, force: true });
}
