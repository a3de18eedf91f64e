/**
 * slotune as a library. A study is the object form of a study file, or the path of one; results have the
 * keys that `--json` prints. Everything exported here is kept stable from release to release.
 */

import { dirname } from "node:path";
import { openTuner, type Tuner } from "./app/ask-tell.js";
import { type CheckResult, checkRun } from "./app/check.js";
import { type CompareResult, compareResults } from "./app/compare.js";
import { judgeTrust as judgeStudy, type TrustResult } from "./app/judge-trust.js";
import { type Predictions, predictAt } from "./app/predict.js";
import type { TuneResult } from "./app/result.js";
import { type Simulated, simulateOnce, type Traffic } from "./app/single-trial.js";
import { resumeRun, startRun } from "./app/tune.js";
import type { Measurer } from "./domain/measurer.js";
import type { Point } from "./domain/point.js";
import type { Study, StudyInput } from "./domain/study-schema.js";
import { readInputs } from "./import/read.js";
import { filterPoints } from "./study/select-points.js";
import { parseStudy, readStudy } from "./study/study-file.js";

export type { AskedTrial } from "./app/ask-tell.js";
export { InputError } from "./domain/errors.js";
export type { FailureCause, Timings } from "./domain/measurement.js";
export type { Measurer, Outcome, Server, Trial } from "./domain/measurer.js";
export type { Setup } from "./domain/point.js";
export type { StudyInput } from "./domain/study-schema.js";
export type {
  CheckResult,
  CompareResult,
  Point,
  Predictions,
  Simulated,
  Traffic,
  TrustResult,
  TuneResult,
  Tuner,
};

export interface TuneOptions {
  /** Runs the trials, in place of the study's engine. */
  readonly measurer?: Measurer;
  /** Aborting rejects the call, and leaves a run that can be resumed. */
  readonly signal?: AbortSignal;
}

function studyOf(study: StudyInput | string): Promise<Study> | Study {
  return typeof study === "string" ? readStudy(study) : parseStudy(study);
}

/** Runs a study into the run directory `out`, by default a new folder under runs/. */
export async function tune(
  study: StudyInput | string,
  options: TuneOptions & { readonly out?: string } = {},
): Promise<TuneResult> {
  const { out, measurer, signal } = options;
  const folder = typeof study === "string" ? dirname(study) : undefined;
  return (await startRun(await studyOf(study), { out, measurer, signal, folder })).result;
}

/** Carries a run on, with a larger budget or more results if given. */
export async function resume(
  directory: string,
  options: TuneOptions & Pick<StudyInput, "budget" | "measurements"> = {},
): Promise<TuneResult> {
  const { budget, measurements, measurer, signal } = options;
  return (await resumeRun(directory, parseStudy({ budget, measurements }), { measurer, signal })).result;
}

/** Whether a run's verdict holds in production, by the metrics in Prometheus. */
export async function check(
  directory: string,
  options: Pick<StudyInput, "prometheus" | "slo"> & Pick<TuneOptions, "signal"> = {},
): Promise<CheckResult> {
  const { signal, ...changes } = options;
  return checkRun(directory, parseStudy(changes), signal);
}

/** Whether capacity changed between two runs, or two sets of results. */
export async function compare(
  before: string,
  after: string,
  {
    margin,
    ...options
  }: Pick<StudyInput, "slo" | "model" | "where" | "set" | "columns"> & { margin?: number } = {},
): Promise<CompareResult> {
  return (await compareResults([before, after], { ...parseStudy(options), margin })).result;
}

/** The search as ask and tell, with no run directory. */
export async function createTuner(study: StudyInput | string): Promise<Tuner> {
  return openTuner(await studyOf(study));
}

/** Reads benchmark results from files, folders or globs. */
export async function readPoints(
  paths: string | readonly string[],
  options: Pick<StudyInput, "model" | "where" | "set" | "columns"> = {},
): Promise<{ points: Point[]; warnings: string[] }> {
  const study = parseStudy({ ...options, measurements: paths });
  const { measurements, warnings } = await readInputs(study.measurements ?? [], study);
  return { points: filterPoints(measurements, study).map(({ point }) => point), warnings };
}

/** Simulates the study's model, GPU and workload from the profile alone, in the cell that its `set` gives. */
export async function simulate(study: StudyInput | string, traffic: Traffic): Promise<Simulated> {
  return simulateOnce(await studyOf(study), traffic);
}

/** Predicts each query from the study's measurements, or from the profile when it has none. */
export async function predict(study: StudyInput | string, queries: readonly Point[]): Promise<Predictions> {
  return predictAt(await studyOf(study), queries);
}

/** Where the simulator can be believed. The study's measurements may be an ablation table or a run directory. */
export async function judgeTrust(study: StudyInput | string): Promise<TrustResult> {
  return judgeStudy(await studyOf(study));
}
