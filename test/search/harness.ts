import { cellKey } from "../../src/domain/cell.js";
import { summarise } from "../../src/domain/measurement.js";
import { setupOf } from "../../src/domain/point.js";
import { parseSlo } from "../../src/domain/slo.js";
import { cellsOf } from "../../src/domain/space.js";
import { PRIORS } from "../../src/model/priors.js";
import { builtInSimulators } from "../../src/model/simulators.js";
import { propose } from "../../src/search/propose.js";
import { simulatedTruth } from "../../src/study/sources/simulated-measurer.js";

export const QWEN = { model: "Qwen/Qwen3-32B", gpu: "H100", input_len: 1024, output_len: 64 };
export const NO_HISTORY = { measurements: [], failures: [], pending: [], running: [], asked: 0 };

export function problemOf(slo, candidates, more = {}) {
  return {
    slo: parseSlo(slo),
    objective: "throughput",
    seed: 1,
    candidates,
    context: {},
    trust: {},
    priors: PRIORS,
    ...more,
  };
}

export function tableOf(rows) {
  return { kind: "table", setups: rows.map(setupOf) };
}

export function spaceOf(scenario, knobs, load) {
  return { kind: "space", cells: cellsOf(knobs).map((cell) => ({ ...scenario, ...cell })), load };
}

/** Summaries from the stand-in server, as a benchmark tool would have saved them. */
export function recorded(knobs, scenario = QWEN) {
  return cellsOf(knobs).map((cell, run) => {
    const requests = 8 * Number(cell.concurrency ?? 40);
    return simulatedTruth({ ...scenario, ...cell }, {}, { seed: 1, run, requests }).point;
  });
}

/** `measure` gives a measurement, or a failure's cause. */
export function drive(problem, measure, start = {}) {
  let history = { ...NO_HISTORY, ...start };
  const [tried, proposals] = [[], []];
  let launch = 0;
  while (tried.length < 40) {
    const proposal = propose(problem, history);
    if (proposal.kind !== "trial") return { tried, proposals, history, launches: launch, stop: proposal };
    const { setup, confirms, fresh } = proposal;
    if (fresh || !history.running.some((cell) => cellKey(cell) === cellKey(setup))) launch++;
    const outcome = measure(setup, proposal);
    tried.push(setup);
    proposals.push(proposal);
    history = {
      ...history,
      asked: history.asked + 1,
      ...(typeof outcome === "string"
        ? { failures: [...history.failures, { setup, cause: outcome }], running: [] }
        : { measurements: [...history.measurements, { ...outcome, confirms, launch }], running: [setup] }),
    };
  }
  return { tried, proposals, history, launches: launch };
}

export function replay(slo, rows, more = {}) {
  const problem = problemOf(slo, tableOf(rows), more);
  const run = drive(problem, (setup) => ({ point: rows[problem.candidates.setups.indexOf(setup)] }));
  return { ...run, problem, points: run.history.measurements.map(({ point }) => point) };
}

/** The built-in simulator with its times multiplied, in a way that calibration cannot mend. */
export function distorted(factorOf) {
  const honest = builtInSimulators({});
  const distort = (simulator) => (setup) => {
    const plain = simulator(setup);
    if (!plain) return undefined;
    const factor = factorOf(setup);
    const scale = (ms) => Float64Array.from(ms, (one: number) => one * factor);
    const { ttftMs, tpotMs, e2eMs } = plain.timings;
    const timings = { ttftMs: scale(ttftMs), tpotMs: scale(tpotMs), e2eMs: scale(e2eMs) };
    const point = { ...setup, ...summarise(timings), output_tok_s: plain.point.output_tok_s / factor };
    return { ...plain, point, timings };
  };
  return {
    profile: distort(honest.profile),
    calibrate(measurements) {
      const calibration = honest.calibrate(measurements);
      return calibration && { ...calibration, simulator: distort(calibration.simulator) };
    },
  };
}

/**
 * A server with `slots` places, each of which serves one client in 100 ms to the first token and 10 ms a token.
 * Clients beyond the slots wait a whole turn.
 */
export function slotServer(setup, slots) {
  const turns = Math.ceil(setup.concurrency / slots);
  const turnMs = 100 + 10 * 31;
  const times = (ms) => Array.from({ length: 500 }, (_, i) => ms + (i % 7) / 10);
  const waitMs = (turns - 1) * turnMs;
  const timings = { ttftMs: times(100 + waitMs), tpotMs: times(10), e2eMs: times(turnMs + waitMs) };
  const output_tok_s = (Math.min(slots, setup.concurrency) * 32 * 1000) / turnMs;
  return { point: { ...setup, ...summarise(timings), output_tok_s }, timings, basis: "live" };
}

/** A space as a study gives it, whose first values are the defaults. */
export function gridOf(scenario, values, load) {
  const defaults = Object.fromEntries(Object.entries(values).map(([knob, [first]]) => [knob, first]));
  return {
    ...spaceOf(scenario, values, load),
    grid: { values, defaults, setupOf: (cell) => ({ ...scenario, ...cell }) },
  };
}
