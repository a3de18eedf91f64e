/** The sources that run no trial: imported results, a plan by simulation, and a ready ablation table. */
import { judgeAll } from "../../judge/judge.js";
import { plan as simulateAll } from "../../search/plan.js";
import { ruledOutCells } from "../../search/plan-cells.js";
import { impliedSlo, judgeAblation } from "../ablation-input.js";
import { candidatesAroundResults, candidatesIn, requireSimulation, sharedKnobs } from "../candidates.js";
import { withGpusForSimulation } from "../hardware.js";
import type { TrialSource } from "../trial-source.js";
import {
  DEFAULT_SOURCE,
  MEASURED_WORDS,
  RECORDED_POINTS,
  SIMULATED_WORDS,
  simulationWarnings,
  weighVerifications,
} from "./defaults.js";

export const results: TrialSource = {
  ...DEFAULT_SOURCE,
  ...RECORDED_POINTS,
  name: "results",
  candidates: candidatesAroundResults,
  weigh: weighVerifications,
};

export const plan: TrialSource = {
  ...DEFAULT_SOURCE,
  name: "plan",
  words: {
    ...SIMULATED_WORDS,
    notice: "This is a plan from the simulator alone. It says what to measure first, not what to deploy.",
  },
  candidates(run, known) {
    // A plan goes on with the engine that its added results were run on.
    const { engine, engine_version } = sharedKnobs(known.imported.map(({ point }) => point));
    return candidatesIn(run, known, { engine, engine_version });
  },
  settle: withGpusForSimulation,
  check: requireSimulation,
  weigh: weighVerifications,
  supersededBy: (measurements) =>
    measurements.some(({ basis }) => basis !== "simulated") ? results : undefined,
  judgements: async (problem) => judgeAll(simulateAll(problem), problem.slo),
  // Simulation alone cannot show that nothing meets the SLO, any more than that something does.
  rank: (...judged) => ({ ...DEFAULT_SOURCE.rank(...judged), status: "unproven" }),
  planIn: ({ ranking }) => ranking,
  skipped: ruledOutCells,
  warnings: (_answer, problem) => simulationWarnings(problem),
};

/** The table has only each cell's offered rate and pass rate: no tokens, latencies or prices. */
export const ablation: TrialSource = {
  ...DEFAULT_SOURCE,
  name: "ablation",
  words: { ...MEASURED_WORDS, amount: "requests/s" },
  impliedSlo,
  candidates: () => ({ kind: "table", setups: [] }),
  judgements: ({ slo }, known) => judgeAblation(known.ablation, slo),
  rank: (judgements, problem, nameOf) =>
    DEFAULT_SOURCE.rank(judgements, { ...problem, objective: "throughput" }, nameOf),
  labelOf: ({ label }) => label?.toString(),
};
