/** What a live study would try, and what that would cost. Nothing is started or written. */
import { isNotNil, maxBy, uniqBy } from "es-toolkit";
import { ruleOut } from "../catalog/rule-out.js";
import { cellKey, cellNamer } from "../domain/cell.js";
import { durationMs } from "../domain/duration.js";
import { InputError } from "../domain/errors.js";
import { gpusOf, type Setup } from "../domain/point.js";
import { isListed, type NotTried, sizeOf } from "../domain/space.js";
import type { Study } from "../domain/study-schema.js";
import { checkEngine } from "../launch/preflight.js";
import { type Grid, setupsOf } from "../model/types.js";
import { commandOf } from "../report/analysis/deployment.js";
import { notTried } from "../search/default-space/not-tried.js";
import type { Offer } from "../search/default-space/rules.js";
import { newRun, type RunData } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { type Origin, resolveStudy } from "../study/resolve.js";
import { spaceOf } from "../study/space.js";
import { nextStep } from "./next-step.js";

export interface PlannedLaunch {
  readonly cell: string;
  readonly command: string;
  readonly argv: readonly string[];
  /** Why it would not be started. */
  readonly ruled_out?: string;
}

export interface DryRun {
  /** As `--json` prints it. These keys are a promise. */
  readonly result: {
    readonly space: Grid["values"];
    readonly not_tried: readonly NotTried[];
    readonly reference?: PlannedLaunch;
    /** The reference and every cell, or a sample of a very large space. The search starts only a few of them. */
    readonly launches: readonly PlannedLaunch[];
    readonly cost?: { readonly gpu_minutes: number };
  };
  readonly cells: number;
  /** Why each feature of the default space is in it. */
  readonly reasons: readonly Offer[];
}

export async function dryRun(study: Study, origin: Origin): Promise<DryRun> {
  const noEngine = new InputError(
    "--dry-run shows what an engine would launch, and none is given; add --engine vllm",
  );
  if (!study.engine && !study.launcher) throw noEngine;
  const run = newRun(await resolveStudy(study, origin));
  const { engine, launcher } = run.study;
  if (!engine) throw noEngine;
  const state = stateOf(run);
  const problem = problemOf(run, state);
  const { candidates, context } = problem;
  const { grid, reference } = candidates.kind === "space" ? candidates : {};
  const cells = setupsOf(candidates);
  checkEngine(engine, cells, { launcher, dryRun: true });

  const listed = uniqBy([...cells, reference].filter(isNotNil), cellKey);
  const nameOf = cellNamer(listed);
  const launchOf = (cell: Setup): PlannedLaunch => {
    const { line, launch } = commandOf(engine, cell, context, true);
    return { cell: nameOf(cell), command: line, argv: launch.argv, ruled_out: ruleOut(cell, context) };
  };
  const { reasons, leftOut } = spaceOf(run, state);
  return {
    result: {
      space: grid?.values ?? {},
      not_tried: grid ? notTried(problem, grid, leftOut, reference) : [],
      reference: reference && launchOf(reference),
      launches: listed.map(launchOf),
      cost: estimatedCost(run, gpusOf(maxBy(cells, gpusOf) ?? {})),
    },
    cells: grid && !isListed(grid.values) ? sizeOf(grid.values) : cells.length,
    reasons,
  };
}

/** A rough figure for the whole search with its proof, from the simulator and a usual start-up time. */
function estimatedCost(run: RunData, widestCell: number): DryRun["result"]["cost"] {
  const state = stateOf(run);
  const step = nextStep(run, state, problemOf(run, state), [], 0);
  if (step.kind !== "trial" || step.gpuMinutesLeft === undefined) return undefined;
  const { budget: { gpu_hours: hours, time } = {}, parallel = 1, gpus = Infinity } = run.study;
  const inTime = time && (durationMs(time) / 60_000) * Math.min(gpus, parallel * widestCell);
  const rounded = Number(step.gpuMinutesLeft.toPrecision(2));
  const most = Math.min(60 * (hours ?? Infinity), inTime || Infinity);
  return { gpu_minutes: rounded <= most ? rounded : Math.floor(10 * most) / 10 };
}
