/** Trials on servers that a launcher starts, or that a program's own measurer does. */

import { resolve } from "node:path";
import { InputError } from "../../domain/errors.js";
import { engineNameOf } from "../../engines/registry.js";
import { setupsOf } from "../../model/types.js";
import { candidatesIn, requireCandidates } from "../candidates.js";
import { gpuNameOf, withGpusAtHand } from "../hardware.js";
import { withHostAtHand } from "../host.js";
import { requireWorkload } from "../subject.js";
import type { TrialSource } from "../trial-source.js";
import { DEFAULT_SOURCE, launchOnRestart, REAL_SERVERS } from "./defaults.js";

/** A launcher's code is loaded only when it is used. */
const LAUNCHERS = {
  kubernetes: async () => (await import("../../launch/kubernetes/measurer.js")).kubernetesMeasurer,
  local: async () => (await import("../../launch/local/measurer.js")).checkedLocalMeasurer,
  slurm: async () => (await import("../../launch/slurm/measurer.js")).slurmMeasurer,
};

export const launched: TrialSource = {
  ...DEFAULT_SOURCE,
  ...REAL_SERVERS,
  name: "live",
  // Results from other GPUs still inform the models.
  accepts: () => true,
  engineFolder: resolve,
  launchesFor: launchOnRestart,
  candidates: (run, known) =>
    candidatesIn(run, known, {
      engine: engineNameOf(known.study.engine?.kind),
      engine_version: known.engineVersion,
    }),

  settle: async (study) => (study.engine ? withHostAtHand(await withGpusAtHand(study)) : study),

  check(run, problem) {
    const { study, scenario, trace, ownMeasurer } = run;
    if (!ownMeasurer && scenario.model === undefined)
      throw new InputError("no model is given to launch; add --model, or put model in the study");
    if (!ownMeasurer) requireWorkload(study, scenario, trace);
    requireCandidates(run, problem);
  },

  async measurer({ study, scenario, trace, folder: cwd = process.cwd() }, { problem, directory, notify }) {
    const { engine, trial, gpus, launcher = { kind: "local" } } = study;
    if (!engine)
      throw new InputError(
        `${directory} was measured by a program's own measurer; resume it from that program`,
      );
    const workload = requireWorkload(study, scenario, trace);
    const { checkEngine } = await import("../../launch/preflight.js");
    checkEngine(engine, setupsOf(problem.candidates), { cwd, launcher });
    const measurerOf = await LAUNCHERS[launcher.kind]();
    const measurer = await measurerOf({
      engine,
      workload,
      context: problem.context,
      trial,
      directory: resolve(directory),
      cwd,
      gpu: gpuNameOf(study),
      gpus,
      notify,
      launcher,
    });
    return { ...measurer, comparesAnswers: true };
  },
};
