// Runs the search on the simulated servers of ../shared/worlds, in memory and in virtual time, and scores it as
// their score.mjs does. That script also builds each run's report, which takes longer than the search.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { built } from "./harness.mjs";

const shared = (file) => import(pathToFileURL(resolve("../shared/worlds", file)).href);
export const worlds = await shared("worlds.mjs");
const { randomFrom } = await shared("server.mjs");
const { askedFor, historyOf, nextStep } = await built("app/next-step");
const { cellKey } = await built("domain/cell");
const { mean } = await built("math/stats");
const { answerOf } = await built("judge/answer");
const { newRun } = await built("store/directory");
const { measurementsOf, stateOf, withSetup } = await built("store/state");
const { problemOf } = await built("study/problem");
const { resolveStudy } = await built("study/resolve");

function traceOf(world, folder) {
  const random = randomFrom(world.name, "trace");
  const blocks = world.documents.tokens / 512;
  let timestamp = 0;
  const lines = Array.from({ length: 3000 }, (_, i) => {
    const { input, output, document } = world.request(random);
    timestamp -= Math.round(1000 * Math.log(random.uniform()));
    const hash_ids = [...Array.from({ length: blocks }, (_, block) => document * blocks + block), 1e6 + i];
    return JSON.stringify({ timestamp, input_length: input, output_length: output, hash_ids });
  });
  writeFileSync(join(folder, "trace.jsonl"), lines.join("\n"));
  return { trace: join(folder, "trace.jsonl") };
}

function outcomeOf(world, server, { setup, requests }) {
  if (server.failure) return { kind: "failed", cause: server.failure, message: "", logTail: "" };
  const { timings, seconds } = server.trial(setup.request_rate, { requests });
  const growthMs = mean(timings.e2eMs.slice(-20)) - mean(timings.e2eMs.slice(0, 20));
  const perSecond = 1 / (1 / setup.request_rate + Math.max(0, growthMs) / 1000 / timings.e2eMs.length);
  const point = { request_throughput: perSecond, output_tok_s: perSecond * world.workload.output_len };
  return { kind: "measured", basis: "live", timings, point, startupSeconds: world.startupSeconds, seconds };
}

async function runOf(world, changes) {
  const folder = mkdtempSync(join(tmpdir(), "world-"));
  const study = {
    model: world.model.name,
    gpu: world.gpu.name,
    gpus: 8,
    slo: [`ttft_p95<${world.limits.ttftMs}`, `tpot_p95<${world.limits.tpotMs}`],
    workload: world.documents ? traceOf(world, folder) : world.workload,
    space: world.space,
    budget: { trials: 200 },
    ...changes,
  };
  const run = newRun(await resolveStudy(study, { ownMeasurer: true }));
  rmSync(folder, { recursive: true });
  return { ...run, events: [...run.events] };
}

/** Gives the answer, the bill, the trials, and the CPU seconds of the slowest proposal. */
export async function search(world, changes = {}) {
  const run = await runOf(world, changes);
  const bill = { gpuMinutes: 0, launches: 0, trials: 0 };
  const [flights, estimates] = [[], []];
  let [now, slowest, idle] = [0, 0, undefined];
  for (;;) {
    const state = stateOf(run);
    const problem = problemOf(run, state);
    const before = process.cpuUsage();
    const isFull = flights.length >= (changes.parallel ?? 1);
    const step = isFull ? { kind: "wait" } : nextStep(run, state, problem, idle ? [idle.cell] : [], 0);
    slowest = Math.max(slowest, process.cpuUsage(before).user / 1e6);
    if (step.kind === "stop") {
      const answer = answerOf(measurementsOf(state.trials), problem.slo, "throughput", cellKey);
      return {
        answer,
        problem,
        history: historyOf(state),
        bill,
        slowest,
        estimates,
        minutes: now / 60,
        trials: state.trials,
        reason: step.reason,
      };
    }
    if (step.kind === "trial") {
      const trial = askedFor(step, state, idle?.cell);
      run.events.push(trial);
      estimates.push(bill.gpuMinutes + step.gpuMinutesLeft);
      const server = trial.restarted ? worlds.launch(world, trial.setup, bill) : idle.server;
      const outcome = withSetup(outcomeOf(world, server, trial), trial.setup);
      const ends = now + (trial.restarted ? world.startupSeconds : 0) + (outcome.seconds ?? 0);
      flights.push({ trial, server, outcome, ends });
      idle = undefined;
      continue;
    }
    const { trial, server, outcome, ends } = flights.sort((a, b) => a.ends - b.ends).shift();
    now = ends;
    run.events.push({ event: "told", id: trial.id, clock_ms: 0, outcome });
    idle = outcome.kind === "measured" ? { cell: trial.setup, server } : undefined;
  }
}
