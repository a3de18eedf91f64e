/** From comparisons of a simulator with reality to a verdict for each cell. */

import { group } from "d3-array";
import { isNotNil, maxBy, minBy } from "es-toolkit";
import type { AblationRow } from "../../domain/analysis-rows.js";
import { cellNamer } from "../../domain/cell.js";
import { counted, formatNumber, formatPercent } from "../../domain/phrases.js";
import { gpusOf, type Point } from "../../domain/point.js";
import type { TrustConfig } from "../../domain/study-schema.js";
import { mean } from "../../math/stats.js";
import { CALIBRATED, MEASURE, PROFILE_ONLY } from "../simulators.js";
import type { CellVerdict, MetricError, ModeSummary, Trust } from "./types.js";

const DEFAULT_PASS_RATE_TOLERANCE = 0.1;
const DEFAULT_METRIC_TOLERANCE = 0.25;

export interface Comparison {
  readonly row: AblationRow;
  /** Errors in metrics that the row's pass rate does not cover, which must be within the tolerance too. */
  readonly deciding: readonly MetricError[];
  /** The simulator is off by less than the trial's own sampling noise, so their pass rates may differ by chance. */
  readonly isWithinNoise?: boolean;
}

export interface Standing {
  /** The simulator mode that is trusted in the cell. */
  readonly mode?: string;
  readonly reason: string;
  /** That mode's worst error, as a share of the tolerance. */
  readonly usedTolerance: number;
}

function passRateError(row: AblationRow): number | undefined {
  const { real_pass_rate: real, sim_pass_rate: simulated } = row;
  const difference = real === undefined || simulated === undefined ? undefined : Math.abs(real - simulated);
  return row.pass_rate_absolute_error ?? difference;
}

function missesOf({ row, deciding, isWithinNoise }: Comparison, config: TrustConfig) {
  const {
    pass_rate_tolerance: passRates = DEFAULT_PASS_RATE_TOLERANCE,
    metric_tolerance: metrics = DEFAULT_METRIC_TOLERANCE,
  } = config;
  // Rounding must not push an error that equals the tolerance past it.
  const used = (error: number, tolerance: number) => error / (tolerance + 1e-12);
  const misses = deciding.map(({ metric, relative_error }) => ({
    usedTolerance: used(Math.abs(relative_error), metrics),
    amount: `${formatPercent(Math.abs(relative_error))} in ${metric.replace(/_ms$/, "")}`,
    tolerance: formatPercent(metrics),
  }));
  const error = passRateError(row);
  if (error === undefined || isWithinNoise) return misses;
  const amount = `${formatNumber(Number(error.toFixed(3)))} in pass rate`;
  return [{ usedTolerance: used(error, passRates), amount, tolerance: formatNumber(passRates) }, ...misses];
}

function standingOfMode(mode: string, comparisons: readonly Comparison[], config: TrustConfig): Standing {
  const lost = (cause: string) => ({ reason: `${mode} ${cause}`, usedTolerance: Number.POSITIVE_INFINITY });
  const roles = (simulated: boolean) =>
    comparisons
      .filter(
        ({ row, isWithinNoise }) =>
          !isWithinNoise && row.sim_feasible === simulated && row.real_feasible !== simulated,
      )
      .map(({ row }) => row.role);
  if (roles(true).length > 0) return lost(`passes ${roles(true).join(" and ")}, where the real run fails`);
  if (roles(false).length > 0) return lost(`fails ${roles(false).join(" and ")}, where the real run passes`);
  const worst = maxBy(
    comparisons.flatMap((comparison) => missesOf(comparison, config)),
    ({ usedTolerance }) => usedTolerance,
  );
  if (!worst) return lost("has no pass rate or metric to be checked against");
  if (worst.usedTolerance > 1)
    return lost(`is off by ${worst.amount}, beyond the tolerance of ${worst.tolerance}`);
  const reason = `${mode} agrees with reality at ${counted(comparisons.length, "load")}; its worst error is ${worst.amount}`;
  return { mode, reason, usedTolerance: worst.usedTolerance };
}

/** A mode is trusted if it never disagrees on feasibility and stays within the tolerance. The lower error wins. */
export function standingOf(comparisons: readonly Comparison[], config: TrustConfig): Standing {
  const standings = [...group(comparisons, ({ row }) => row.mode)].map(([mode, own]) =>
    standingOfMode(mode, own, config),
  );
  const best = minBy(standings, ({ usedTolerance }) => usedTolerance);
  if (best?.mode !== undefined) return best;
  const reason = standings.map((standing) => standing.reason).join("; ");
  return {
    reason:
      reason ||
      "the simulator has too little to go on here: it needs the load, the lengths, and a known model and GPU or more points",
    usedTolerance: Number.POSITIVE_INFINITY,
  };
}

export function summariseModes(rows: readonly AblationRow[]): ModeSummary[] {
  return [...group(rows, ({ mode }) => mode)].map(([mode, own]) => {
    const errors = own.map(passRateError).filter(isNotNil);
    return {
      mode,
      points: own.length,
      agreement: own.filter((row) => row.sim_feasible === row.real_feasible).length,
      false_feasible: own.filter((row) => row.sim_feasible && !row.real_feasible).length,
      false_infeasible: own.filter((row) => !row.sim_feasible && row.real_feasible).length,
      mean_error: errors.length > 0 ? mean(errors) : null,
    };
  });
}

/** Another simulator names its modes freely, as in `vllm020-profile-only`. The verdict gives the kind. */
function kindOf(mode: string): string {
  if (/profile|uncalibrated/i.test(mode)) return /(?<!un)calibrated/i.test(mode) ? CALIBRATED : PROFILE_ONLY;
  return /calibrated/i.test(mode) ? CALIBRATED : mode;
}

/** The verdicts that a ready ablation table supports. */
export function trustFromTable(rows: readonly AblationRow[], config: TrustConfig): Trust {
  const cells = [...group(rows, ({ cell }) => cell)].map(([cell, own]): CellVerdict => {
    const { mode, reason } = standingOf(
      own.map((row) => ({ row, deciding: [] })),
      config,
    );
    const rates = own
      .filter((row) => mode === undefined || row.mode === mode)
      .map((row) => row.offered_req_s_per_gpu)
      .filter(isNotNil);
    const loads = { kind: "rate_per_gpu", low: Math.min(...rates), high: Math.max(...rates) } as const;
    return {
      cell,
      verdict: mode === undefined ? MEASURE : kindOf(mode),
      reason,
      ...(rates.length > 0 && { loads }),
    };
  });
  const verdictAt = (setup: Point): CellVerdict => {
    const cell = cellNamer([setup])(setup);
    const known = cells.find((entry) => entry.cell === cell);
    if (!known) return { cell, verdict: MEASURE, reason: "the table does not have this cell" };
    const rate = typeof setup.request_rate === "number" ? setup.request_rate / gpusOf(setup) : Number.NaN;
    const isChecked = known.loads !== undefined && rate >= known.loads.low && rate <= known.loads.high;
    if (isChecked || known.verdict === MEASURE) return known;
    return { ...known, verdict: MEASURE, reason: "the load is outside the range that was checked" };
  };
  return { rows, metricErrors: [], modes: summariseModes(rows), cells, notes: [], verdictAt };
}
