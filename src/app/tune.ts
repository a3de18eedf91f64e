/** Starting and resuming a run. */

import { cellKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import type { Measurement } from "../domain/measurement.js";
import type { Measurer } from "../domain/measurer.js";
import { counted } from "../domain/phrases.js";
import { NEUTRAL_SCENARIO, type Point } from "../domain/point.js";
import { scenarioConflicts } from "../domain/scenario.js";
import type { Study } from "../domain/study-schema.js";
import { readInputs } from "../import/read.js";
import {
  createRun,
  freshDirectory,
  type OpenRun,
  openRun,
  type Run,
  type RunData,
  refuseUsedDirectory,
} from "../store/directory.js";
import { type State, stateOf } from "../store/state.js";
import { completeAll, type Origin } from "../study/resolve.js";
import { filterPoints, pickScenario } from "../study/select-points.js";
import { overrideStudy } from "../study/study-file.js";
import { readSubject } from "../study/subject.js";
import type { Conclusion } from "./conclusion.js";
import { type FitThread, withFitThread } from "./fit-thread.js";
import { runFor } from "./lessons.js";
import { measurerFor } from "./measurers.js";
import { type Control, runLoop } from "./trial-loop.js";

export interface RunOptions extends Control {
  /** Runs the trials, in place of the study's engine. */
  readonly measurer?: Measurer;
  /** Called once the run directory is ready, before any trial. */
  readonly onOpen?: (run: Run) => void;
}

export async function startRun(
  study: Study,
  options: RunOptions & Origin & { out?: string; argv?: readonly string[] },
): Promise<Conclusion> {
  if (options.out !== undefined) refuseUsedDirectory(options.out);
  return withFitThread(async (thread) => {
    const data = await runFor(
      study,
      { ...options, ownMeasurer: options.measurer !== undefined },
      options.argv,
    );
    const directory = options.out ?? freshDirectory(nameFor(data));
    const measurer = options.measurer ?? (await measurerFor(data, {}, directory, options));
    createRun(directory, data);
    return withRun(directory, thread, (run) => carryOn(run, measurer, thread, options));
  });
}

/** `changes` may give a budget, `parallel`, launch settings and more `measurements`, but no other model or workload. */
export function resumeRun(directory: string, changes: Study, options: RunOptions): Promise<Conclusion> {
  return reopenRun(directory, async (run, thread) => {
    await refuseOtherSubject(run, changes);
    const { budget, parallel } = changes;
    const mended = mendedLaunch(stateOf(run), changes);
    const study = overrideStudy(stateOf(run).study, { parallel, ...mended });
    const measurer = options.measurer ?? (await measurerFor(run, { study }, directory, options));
    if (changes.measurements) await addResults(run, changes, options);
    if (Object.keys(budget ?? {}).length > 0 || parallel || mended.engine || mended.launcher)
      run.record({ event: "changed", study: { budget, parallel, ...mended } });
    return carryOn(run, measurer, thread, options);
  });
}

/** Time limits affect no measurement, so they may always change. Other launch settings may until a trial succeeds. */
function mendedLaunch({ study, trials }: State, changes: Study): Pick<Study, "engine" | "launcher"> {
  const { engine, launcher } = changes;
  // A run that was moved may know its cluster by another name.
  const moved =
    study.launcher && launcher?.context
      ? { kind: study.launcher.kind, context: launcher.context }
      : undefined;
  if (!engine || engine.kind !== study.engine?.kind) return { launcher: moved };
  const { kind, startup_timeout, stop_timeout } = engine;
  const isUnmeasured = trials.every(({ outcome }) => outcome.kind === "failed");
  return {
    engine: isUnmeasured ? engine : { kind, startup_timeout, stop_timeout },
    launcher: study.launcher && {
      ...(isUnmeasured && launcher),
      kind: study.launcher.kind,
      time: launcher?.time,
      pending_timeout: launcher?.pending_timeout,
      ...moved,
    },
  };
}

export function reopenRun<Result>(
  directory: string,
  use: (run: OpenRun, thread: FitThread) => Promise<Result>,
): Promise<Result> {
  return withFitThread((thread) => withRun(directory, thread, (run) => use(run, thread)));
}

/** Holds the run directory's lock until `use` ends. The thread is stopped first, as it writes to the directory. */
async function withRun<Result>(
  directory: string,
  thread: FitThread,
  use: (run: OpenRun) => Promise<Result>,
): Promise<Result> {
  const run = await openRun(directory);
  try {
    return await use(run);
  } finally {
    await thread.close();
    run.close();
  }
}

async function carryOn(
  run: OpenRun,
  measurer: Measurer | undefined,
  thread: FitThread,
  options: RunOptions,
): Promise<Conclusion> {
  options.onOpen?.(run);
  const { stopped } = stateOf(run);
  try {
    if (measurer && (!stopped || stopped.all_failed)) await runLoop(run, measurer, thread, options);
  } finally {
    await measurer?.close?.();
  }
  return thread.do("publish", run, [], options.signal);
}

function nameFor({ study, scenario, source }: RunData): string {
  return study.name ?? scenario.model?.split("/").at(-1) ?? source.name;
}

async function refuseOtherSubject({ study, scenario, directory }: Run, changes: Study): Promise<void> {
  const { model, ...workload } = (await readSubject(changes)).scenario;
  const known: Point = { ...NEUTRAL_SCENARIO, ...scenario };
  const changed = Object.keys(workload).filter(
    (key) => known[key] !== undefined && known[key] !== workload[key],
  );
  if (model !== undefined && model !== known.model && model !== study.model) changed.unshift("model");
  const [key] = changed;
  if (key === undefined) return;
  const wanted = key === "model" ? model : workload[key];
  throw new InputError(
    `${directory} is a run for ${key} ${known[key] ?? "(unstated)"}, and its trials do not apply to ${wanted}; start a new run`,
  );
}

async function addResults(run: OpenRun, changes: Study, { onProgress }: Control): Promise<void> {
  const { study, imports, imported } = stateOf(run);
  const { scenario } = run;
  const known = new Set(imports.flatMap(({ files }) => files.map(({ sha256 }) => sha256)));
  const reading = {
    ...study,
    set: { ...study.set, ...changes.set },
    columns: { ...study.columns, ...changes.columns },
  };
  for (const source of changes.measurements ?? []) {
    let inputs = await readInputs([source], reading);
    const fresh = inputs.files.filter(({ sha256 }) => !known.has(sha256));
    if (fresh.length < inputs.files.length) {
      const text = `Skipped ${counted(inputs.files.length - fresh.length, "file")} of ${source.path}: already in the run.`;
      onProgress?.({ kind: "notice", text });
      if (fresh.length === 0) continue;
      inputs = await readInputs(
        fresh.map(({ path }) => ({ ...source, path })),
        reading,
      );
    }
    const matching = filterPoints(inputs.measurements, { model: scenario.model, where: study.where });
    const { kept, warnings } = pickScenario(matching, scenario);
    const usable = kept.filter(({ point }) => run.source.accepts(point, study));
    const [stray] = matching;
    if (stray && usable.length === 0) {
      const keys = scenarioConflicts({ ...stray.point, model: undefined }, scenario);
      const differences = keys.map((key) => `${key} is ${stray.point[key]}, not ${scenario[key]}`).join("; ");
      throw new InputError(
        `${source.path} does not belong to this run: ${differences || "its GPUs differ"}; start a new run`,
      );
    }
    for (const { sha256 } of fresh) known.add(sha256);
    run.record({
      event: "imported",
      id: Math.max(0, ...stateOf(run).imports.map(({ id }) => id)) + 1,
      files: fresh.map(({ path, sha256 }) => ({ path, sha256 })),
      measurements: completeAll(usable, study, scenario).map((added) => onKnownCell(added, imported)),
      ablation: inputs.ablation,
      interference: inputs.interference,
      warnings: [...warnings, ...inputs.warnings],
    });
  }
}

/** An added result joins a known cell if it differs only by naming its engine, which the earlier results did not. */
function onKnownCell(added: Measurement, imported: readonly Measurement[]): Measurement {
  const unstated = ["engine", "engine_version"].filter((key) =>
    imported.every(({ point }) => point[key] === undefined),
  );
  const point = Object.fromEntries(Object.entries(added.point).filter(([key]) => !unstated.includes(key)));
  return imported.some((old) => cellKey(old.point) === cellKey(point)) ? { ...added, point } : added;
}
