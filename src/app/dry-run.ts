/** What a live study would launch. Nothing is started or written. */
import { ruleOut } from "../catalog/rule-out.js";
import { cellNamer } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import type { Study } from "../domain/study-schema.js";
import { checkEngine } from "../launch/preflight.js";
import { setupsOf } from "../model/types.js";
import { commandOf } from "../report/analysis/deployment.js";
import { newRun } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { type Origin, resolveStudy } from "../study/resolve.js";
import { nextStep } from "./next-step.js";

export interface PlannedLaunch {
  readonly cell: string;
  readonly command: string;
  readonly argv: readonly string[];
  /** Why it would not be started. */
  readonly ruled_out?: string;
}

export async function plannedLaunches(study: Study, origin: Origin): Promise<PlannedLaunch[]> {
  const noEngine = new InputError(
    "--dry-run shows what an engine would launch, and none is given; add --engine vllm",
  );
  if (!study.engine && !study.launcher) throw noEngine;
  const run = newRun(await resolveStudy(study, origin));
  const { engine, launcher } = run.study;
  if (!engine) throw noEngine;
  const { candidates, context } = problemOf(run, stateOf(run));
  const cells = setupsOf(candidates);
  checkEngine(engine, cells, { launcher, dryRun: true });
  const nameOf = cellNamer(cells);
  return cells.map((cell) => {
    const { line, launch } = commandOf(engine, cell, context, true);
    return {
      cell: nameOf(cell),
      command: line,
      argv: launch.argv,
      ruled_out: ruleOut(cell, context),
    };
  });
}

/** A rough figure for the whole search with its proof, from the simulator and a usual start-up time. */
export async function estimatedCost(
  study: Study,
  origin: Origin,
): Promise<{ gpu_minutes: number } | undefined> {
  const run = newRun(await resolveStudy(study, origin));
  const state = stateOf(run);
  const step = nextStep(run, state, problemOf(run, state), [], 0);
  const minutes = step.kind === "trial" ? step.gpuMinutesLeft : undefined;
  return minutes === undefined ? undefined : { gpu_minutes: Number(minutes.toPrecision(2)) };
}
