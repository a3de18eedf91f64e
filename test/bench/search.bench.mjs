// The search on a simulated server over TP × max-num-seqs × eager × connector, and its speed. Nothing here is measured on a GPU.
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const built = (path) => import(pathToFileURL(resolve(process.env.SLOTUNE_DIST ?? "dist", `${path}.js`)).href);
const { ruleOut } = await built("catalog/fit");
const { cellKey, setupKey } = await built("core/cell");
const { judge } = await built("core/judge");
const { seededRandom } = await built("core/random");
const { parseSlo } = await built("core/slo");
const { cellsOf } = await built("core/space");
const { mean } = await built("core/stats");
const { simulatedTruth } = await built("measure/simulated");
const { ladderOf } = await built("search/ladder");
const { plan } = await built("search/plan");
const { propose } = await built("search/propose");

const SCENARIO = { model: "Qwen/Qwen3-32B", gpu: "H100", input_len: 1024, output_len: 256 };
const SPACE = {
  tp: [1, 2, 4, 8],
  max_num_seqs: [8, 16, 32, 64, 128, 256, 512],
  enforce_eager: [false, true],
  kv_connector: ["none", "mooncake_both"],
};
const LOAD = { kind: "rate", min: 0.5, max: 64 };
const RATES = ladderOf(LOAD);
const SLOS = ["ttft_p95<500,tpot_p90<35", "ttft_p95<250,tpot_p90<16", "ttft_p95<1500,tpot_p90<60"];
const WORLDS = Number(process.env.SLOTUNE_BENCH_WORLDS ?? 24);
const BUDGET = 30;
const REQUESTS = 400;
/** A setup truly meets the SLO when the requests of this many runs together do. */
const TRUTH_RUNS = 8;
const BASELINE_SEEDS = 10;

function problemOf(space, slo, load, mode = "auto") {
  const cells = cellsOf(space).map((knobs) => ({ ...SCENARIO, ...knobs }));
  const candidates = { kind: "space", cells, load };
  return { slo: parseSlo(slo), objective: "throughput", seed: 1, candidates, context: {}, trust: { mode } };
}

function memo(compute) {
  const kept = new Map();
  return (setup) => {
    const key = setupKey(setup);
    if (!kept.has(key)) kept.set(key, compute(setup));
    return kept.get(key);
  };
}

function worldOf(seed) {
  const text = SLOS[seed % SLOS.length];
  const { slo, candidates } = problemOf(SPACE, text);
  const cells = candidates.cells.filter((cell) => !ruleOut(cell, {}));
  const run = (setup, number) => simulatedTruth(setup, {}, { seed, run: number, requests: REQUESTS });
  const meets = (runs) => judge(runs, slo).result !== "fail";
  const isFeasible = memo((setup) => meets(Array.from({ length: TRUTH_RUNS }, (_, i) => run(setup, -1 - i))));
  const worth = (setup) => setup.request_rate / setup.tp;
  let best = 0;
  // The roomiest cells come first, so that most of the others fail at once.
  for (const cell of cells.toSorted((a, b) => b.max_num_seqs - a.max_num_seqs)) {
    for (const request_rate of RATES.filter((rate) => rate / cell.tp > best)) {
      if (!isFeasible({ ...cell, request_rate })) break;
      best = request_rate / cell.tp;
    }
  }
  const isNearBest = (setup) => worth(setup) >= 0.98 * best && worth(setup) <= best && isFeasible(setup);
  // Every method sees the same noise at the same setup.
  const trial = (setup) => run(setup, Math.floor(seededRandom(setupKey(setup))() * 2 ** 30));
  return {
    text,
    cells,
    trial,
    passes: memo((setup) => meets([trial(setup)])),
    worth,
    best,
    isFeasible,
    isNearBest,
  };
}

/** Trials all take one tick, so a round of them starts and ends together. Each slot keeps its last server running. */
function search(world, mode, parallel = 1) {
  const problem = problemOf(SPACE, world.text, LOAD, mode);
  const [rounds, measurements] = [[], []];
  for (;;) {
    const pending = [];
    for (let slot = 0; slot < parallel && measurements.length + pending.length < BUDGET; slot++) {
      const running = rounds.at(-1)?.slice(slot, slot + 1) ?? [];
      const asked = measurements.length + pending.length;
      const proposal = propose(problem, { measurements, failures: [], pending, running, asked });
      if (proposal.kind === "trial") pending.push(proposal.setup);
    }
    if (pending.length === 0) return rounds;
    rounds.push(pending);
    measurements.push(...pending.map(world.trial));
  }
}

function shuffled(items, random) {
  return items
    .map((item) => [random(), item])
    .sort((a, b) => a[0] - b[0])
    .map(([, item]) => item);
}

function* randomSearch({ cells }, random) {
  yield* shuffled(
    cells.flatMap((cell) => RATES.map((request_rate) => ({ ...cell, request_rate }))),
    random,
  );
}

function* bisection({ cells, passes }, random) {
  for (const cell of shuffled(cells, random)) {
    for (let [low, high] = [0, RATES.length]; low < high; ) {
      const middle = Math.floor((low + high) / 2);
      const setup = { ...cell, request_rate: RATES[middle] };
      yield setup;
      if (passes(setup)) low = middle + 1;
      else high = middle;
    }
  }
}

function restartsIn(setups) {
  return setups.filter((setup, i) => i === 0 || cellKey(setup) !== cellKey(setups[i - 1])).length;
}

function untilNearBest(world, setups) {
  const tried = [];
  for (const setup of setups) {
    tried.push(setup);
    if (world.isNearBest(setup)) break;
  }
  return tried;
}

function answerOf(world, setups) {
  return setups.filter(world.passes).sort((a, b) => world.worth(b) - world.worth(a))[0];
}

function report(name, value, target) {
  console.log(`${name}: ${value}${target ? ` (target ${target})` : ""}`);
}

function reportCost(name, runs) {
  const [trials, restarts] = [mean(runs.map(({ length }) => length)), mean(runs.map(restartsIn))];
  report(name, `${trials.toFixed(1)} trials, ${restarts.toFixed(1)} restarts`);
}

function cpuSeconds(work) {
  const before = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(before);
  return ((user + system) / 1e6).toFixed(2);
}

const worlds = Array.from({ length: WORLDS }, (_, seed) => worldOf(seed));
const outcome = (runs) => {
  const answers = runs.map((rounds, i) => answerOf(worlds[i], rounds.flat()));
  const near = answers.filter((setup, i) => setup && worlds[i].worth(setup) >= 0.98 * worlds[i].best).length;
  const share = mean(answers.map((setup, i) => (setup ? worlds[i].worth(setup) / worlds[i].best : 0)));
  const lucky = answers.filter((setup, i) => setup && !worlds[i].isFeasible(setup)).length;
  return `${Math.round(100 * share)}% of the best on average; ${near} of ${WORLDS} no more than 2% below it; ${lucky} passed by luck`;
};

const serial = {};
for (const mode of ["auto", "always", "never"]) {
  serial[mode] = worlds.map((world) => search(world, mode));
  const runs = serial[mode].map((rounds) => rounds.flat());
  reportCost(
    `simulated, trust ${mode}, to within 2% or to its stop`,
    runs.map((setups, i) => untilNearBest(worlds[i], setups)),
  );
  reportCost(`simulated, trust ${mode}, at its stop`, runs);
  report(`simulated, trust ${mode}, answers`, outcome(serial[mode]));
}
for (const [name, method] of Object.entries({
  "random search": randomSearch,
  "bisection per cell": bisection,
})) {
  const runs = worlds.flatMap((world) =>
    Array.from({ length: BASELINE_SEEDS }, (_, seed) =>
      untilNearBest(world, method(world, seededRandom(seed, name))),
    ),
  );
  reportCost(`simulated, ${name}, to within 2%`, runs);
}

const parallel = worlds.map((world) => search(world, "auto", 4));
const [alone, together] = [serial.auto, parallel].map((runs) => mean(runs.map(({ length }) => length)));
const share = `${Math.round((100 * together) / alone)}% of the serial wall time`;
report(
  "simulated, --parallel 4, at its stop",
  `${share}, ${together.toFixed(1)} against ${alone.toFixed(1)} trial lengths`,
  "at most 40%",
);
const ticksToNearBest = (runs) =>
  mean(
    runs.map((rounds, i) => {
      const { passes, worth, best } = worlds[i];
      return (
        rounds.findIndex((round) => round.some((setup) => worth(setup) >= 0.98 * best && passes(setup))) +
          1 || rounds.length
      );
    }),
  );
const [serialTicks, parallelTicks] = [serial.auto, parallel].map(ticksToNearBest);
report(
  "simulated, --parallel 4, to an answer within 2% or to its stop",
  `${Math.round((100 * parallelTicks) / serialTicks)}% of the serial wall time, ${parallelTicks.toFixed(1)} against ${serialTicks.toFixed(1)} trial lengths`,
  "at most 40%",
);
report("simulated, --parallel 4, answers", outcome(parallel));
report("simulated, --parallel 4, trials", mean(parallel.map((rounds) => rounds.flat().length)).toFixed(1));

const BATCH_TOKENS = [1024, 2048, 4096, 8192, 16384];
const huge = problemOf(
  {
    ...SPACE,
    max_num_seqs: [8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 384, 512, 768],
    max_num_batched_tokens: BATCH_TOKENS,
    gpu_memory_utilization: [0.8, 0.85, 0.9, 0.92, 0.95],
    kv_cache_dtype: ["auto", "fp8"],
  },
  SLOS[0],
  { kind: "rate" },
);
const measurements = [];
const ask = () =>
  propose(huge, { measurements, failures: [], pending: [], running: [], asked: measurements.length });
const seconds = [];
for (let proposal; ; measurements.push(worlds[0].trial(proposal.setup))) {
  seconds.push(Number(cpuSeconds(() => (proposal = ask()))));
  if (proposal.kind !== "trial" || measurements.length === 8) break;
}
const cells = huge.candidates.cells.length.toLocaleString("en-US");
report(
  `proposal among ${cells} cells, fitting included`,
  `${mean(seconds).toFixed(2)} s of CPU on average, ${Math.max(...seconds)} s at most`,
);
report(`proposal among ${cells} cells, once fitted`, `${cpuSeconds(ask)} s of CPU`, "under 1 s");

const planned = problemOf({ ...SPACE, max_num_batched_tokens: BATCH_TOKENS }, SLOS[0], { kind: "rate" });
report(
  `plan over ${planned.candidates.cells.length} cells`,
  `${cpuSeconds(() => plan(planned))} s of CPU`,
  "under 10 s",
);
