/** What a run's journal supports, as a report and a result. */
import { omit } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import type { Study } from "../domain/study-schema.js";
import type { Findings } from "../report/analysis/findings.js";
import type { Screen } from "../report/blocks.js";
import { buildReport, type Report } from "../report/build-report.js";
import { type Run, readRun } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { baselineOf } from "../study/resolve.js";
import { overrideStudy } from "../study/study-file.js";
import { artifactsAreStale, writeArtifacts } from "./artifacts.js";
import { findingsOf } from "./findings.js";
import { modelNotesOf } from "./model-cache.js";
import { resultOf, type TuneResult } from "./result.js";

export interface Conclusion<Shown extends Screen = Screen> {
  readonly report: Shown;
  readonly result: TuneResult;
}

/** Answers from the run's points, for its own study or with `changes` to it. The directory is not touched. */
export async function findingsIn(directory: string, changes: Study = {}): Promise<Findings> {
  const run = readRun(directory);
  const findings = await findingsOf(run, {
    notes: modelNotesOf(run, overrideStudy(stateOf(run).study, changes), { fresh: false }),
    study: changes,
    baseline: await baselineOf(changes),
  });
  if (
    findings.objective === "cost" &&
    findings.measurements.some(({ point }) => point.price_per_hour === undefined)
  ) {
    throw new InputError("the cost objective needs a price for every cell; give --gpu-price");
  }
  return findings;
}

/** With no `changes`, it also rebuilds the run's own report files where they are missing or behind the journal. */
export async function reportOn(directory: string, changes: Study): Promise<Conclusion<Report>> {
  const findings = await findingsIn(directory, changes);
  const { report, result } = conclude(findings);
  if (Object.keys(changes).length === 0 && artifactsAreStale(directory)) {
    // The answer does not depend on them, and the folder may well be read-only.
    await writeArtifacts(findings, report, result).catch(() => {});
  }
  return { report, result };
}

/** Rebuilds the reports and artifacts from the journal. Of the report, it returns the part that a terminal shows. */
export async function publish(run: Run): Promise<Conclusion> {
  const notes = modelNotesOf(run, stateOf(run).study, { fresh: true });
  const findings = await findingsOf(run, { notes });
  const { report, result } = conclude(findings);
  await writeArtifacts(findings, report, result);
  notes.save();
  const sections = report.sections.map(({ title, brief }) => ({ title, brief }));
  return { report: { ...omit(report, ["keyChart", "pareto"]), sections }, result };
}

function conclude(findings: Findings): Conclusion<Report> {
  const report = buildReport(findings);
  return { report, result: resultOf(findings, report) };
}
