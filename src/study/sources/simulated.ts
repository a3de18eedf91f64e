/** Trials on simulated servers. */
import { candidatesIn, requireSimulation } from "../candidates.js";
import { withGpusForSimulation } from "../hardware.js";
import type { TrialSource } from "../trial-source.js";
import { DEFAULT_SOURCE, launchOnRestart, SIMULATED_WORDS, simulationWarnings } from "./defaults.js";
import { simulatedMeasurer } from "./simulated-measurer.js";

export const simulated: TrialSource = {
  ...DEFAULT_SOURCE,
  name: "simulated",
  words: {
    ...SIMULATED_WORDS,
    notice: "A simulated engine stood in for the GPUs. Every figure here is simulated.",
  },
  candidates: candidatesIn,
  settle: withGpusForSimulation,
  check: requireSimulation,
  measurer: async ({ seed }, { problem }) => simulatedMeasurer(problem.context, seed),
  launchesFor: launchOnRestart,
  warnings: (answer, problem) => [
    ...simulationWarnings(problem),
    ...DEFAULT_SOURCE.warnings(answer, problem),
  ],
};
