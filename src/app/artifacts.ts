/** The derived files of a run directory. Each is replaced atomically, and all can be rebuilt from the journal. */
import { statSync } from "node:fs";
import { join } from "node:path";
import { ABLATION_COLUMNS } from "../domain/analysis-rows.js";
import type { Value } from "../domain/point.js";
import { formatCsv, formatPointsCsv } from "../import/tables/write-csv.js";
import { replaceFile } from "../io/write-files.js";
import type { Trust } from "../model/trust/types.js";
import { type Findings, trustOf } from "../report/analysis/findings.js";
import type { Report } from "../report/build-report.js";
import { renderMarkdown } from "../report/render/markdown.js";
import { deriveInterference } from "../sim/interference.js";
import { JOURNAL } from "../store/directory.js";
import { toJson } from "../store/format.js";
import type { TuneResult } from "./result.js";

const METRIC_ERROR_COLUMNS = ["mode", "cell", "role", "metric", "real", "simulated", "relative_error"];
const TREND_COLUMNS = ["trend", "metrics", "held_out_figures", "held_out_error", "weight", "unchecked_error"];
const VERDICT_COLUMNS = ["cell", "verdict", "load", "load_low", "load_high", "inherited", "reason"];

export function artifactsAreStale(directory: string): boolean {
  const changed = (name: string) => statSync(join(directory, name), { throwIfNoEntry: false })?.mtimeMs;
  // A copy of the directory writes its files in any order, within moments of each other.
  const journal = (changed(JOURNAL) ?? 0) - 1000;
  const reports = ["recommendation.json", "report.md", "report.html"];
  return changed("artifacts") === undefined || reports.some((name) => (changed(name) ?? 0) < journal);
}

export async function writeArtifacts(findings: Findings, report: Report, result: TuneResult): Promise<void> {
  const write = (path: string, text: string) =>
    replaceFile(join(findings.run.directory, path), text, { durable: false });
  const { measurements, answer, context } = findings;
  write("recommendation.json", `${toJson(result, 2)}\n`);
  write("report.md", renderMarkdown(report));
  write("report.html", (await import("../report/render/html.js")).renderHtml(report));

  const plan = findings.source.planIn?.(answer);
  if (plan) {
    write(
      "artifacts/plan.csv",
      formatPointsCsv(plan.map(({ point }) => ({ ...point, evidence: "simulated" }))),
    );
  }
  if (measurements.length > 0) {
    const points = measurements.map(({ point, basis }) =>
      basis === "simulated" ? { ...point, evidence: basis } : point,
    );
    write("artifacts/points.csv", formatPointsCsv(points));
    const { coefficients = [], points: fitted = 0 } = findings.models.calibration() ?? {};
    write("artifacts/calibration.json", `${toJson({ points: fitted, coefficients }, 2)}\n`);
  }
  if (measurements.length > 0 || findings.ablation) {
    for (const [name, text] of Object.entries(trustFiles(trustOf(findings))))
      write(`artifacts/${name}`, text);
  }
  if (report.pareto.length > 0) write("artifacts/pareto.csv", tableOf(report.pareto));
  if (context.interference) {
    write(
      "artifacts/interference.csv",
      tableOf(context.interference.map((row) => ({ ...row, ...deriveInterference(row) }))),
    );
  }
}

function trustFiles({ rows, metricErrors, cells, prior }: Trust): Record<string, string> {
  const spelt = (flag: boolean) => (flag ? "True" : "False");
  const ablation = rows.map((row) => ({
    ...row,
    real_feasible: spelt(row.real_feasible),
    sim_feasible: spelt(row.sim_feasible),
  }));
  const verdicts = cells.map(({ loads, inherited = false, ...verdict }) => {
    return { ...verdict, inherited, load: loads?.kind, load_low: loads?.low, load_high: loads?.high };
  });
  const errors = metricErrors.map((error) => ({ ...error }));
  const trends = prior?.trends.map((trend) => ({ ...trend, unchecked_error: prior.uncheckedError }));
  return {
    ...(trends && { "trends.csv": formatCsv(trends, TREND_COLUMNS) }),
    "profile-ablation.csv": formatCsv(ablation, ABLATION_COLUMNS),
    "metric-errors.csv": formatCsv(errors, METRIC_ERROR_COLUMNS),
    "trust.csv": formatCsv(verdicts, VERDICT_COLUMNS),
  };
}

function tableOf(rows: readonly object[]): string {
  return formatCsv(rows as Record<string, Value | undefined>[], [...new Set(rows.flatMap(Object.keys))]);
}
