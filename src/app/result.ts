/** A run's result, as `--json` prints it and recommendation.json holds it. These keys are a promise. */
import type { FailureCause } from "../domain/measurement.js";
import type { Point, Value } from "../domain/point.js";
import type { NotTried } from "../domain/space.js";
import type { Ranked, Recommendation, Status } from "../judge/answer.js";
import type { Findings } from "../report/analysis/findings.js";
import type { Report } from "../report/build-report.js";
import type { Cost } from "./spending.js";

export interface TuneResult {
  readonly status: Status;
  readonly run_dir: string;
  readonly slo: string;
  readonly recommendation: Recommendation | null;
  /** The points within 1% of the recommendation, which lost for more changes from the reference, or less headroom. */
  readonly ties: readonly Recommendation[];
  /** For `unproven`: the best point that is proven. */
  readonly best_proven: Recommendation | null;
  /** For `not-met`: the point that came closest to the SLO. */
  readonly nearest_miss: (Recommendation & { readonly reasons: readonly string[] }) | null;
  readonly trials: readonly {
    readonly point: Point;
    readonly pass: boolean;
    readonly reason: string;
    readonly failure?: { readonly cause: FailureCause; readonly message: string };
  }[];
  readonly next: readonly { readonly point: Point; readonly verdict: string; readonly command: string }[];
  /** Each knob that may be tried, with its values. Empty where the cells come from a table or from results. */
  readonly space: Readonly<Record<string, readonly Value[]>>;
  readonly not_tried: readonly NotTried[];
  readonly stop_reason: string | null;
  readonly cost: Cost;
  /** The figures on the report's first screen. */
  readonly summary: Report["summary"];
  readonly warnings: readonly string[];
  /** True on the bundled data. */
  readonly example: boolean;
}

export function resultOf(findings: Findings, report: Report): TuneResult {
  const { status, best, ties, bestProven, nearestMiss } = findings.answer;
  const named = ({ cell, evidence, point }: Ranked): Recommendation => ({ cell, evidence, point });
  return {
    status,
    run_dir: findings.run.directory,
    slo: findings.slo.text,
    recommendation: best ? named(best) : null,
    ties: ties.map(named),
    best_proven: bestProven ? named(bestProven) : null,
    nearest_miss: nearestMiss ? { ...named(nearestMiss), reasons: nearestMiss.reasons } : null,
    trials: findings.trials.map(({ setup, outcome, pass, reason }) =>
      outcome.kind === "measured"
        ? { point: outcome.point, pass, reason }
        : { point: setup, pass, reason, failure: { cause: outcome.cause, message: outcome.message } },
    ),
    next: findings.next.map(({ prediction: { setup, verdict }, command }) => ({
      point: setup,
      verdict,
      command,
    })),
    space: findings.space ?? {},
    not_tried: findings.notTried ?? [],
    stop_reason: findings.stopReason ?? null,
    cost: findings.cost ?? { gpu_minutes: 0, launches: 0 },
    summary: report.summary,
    warnings: findings.warnings,
    example: findings.example,
  };
}
