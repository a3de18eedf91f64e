import type { AblationRow } from "../../domain/analysis-rows.js";
import type { Point } from "../../domain/point.js";

/** `measure`, or the simulator mode that is trusted there: `calibrated`, `profile-only`, `historical-calibrated`. */
export type Verdict = string;

export interface CellVerdict {
  readonly cell: string;
  readonly verdict: Verdict;
  /** In plain words. */
  readonly reason: string;
  /** The loads that were checked. Beyond them the verdict is `measure`. */
  readonly loads?: {
    readonly kind: "rate" | "concurrency" | "rate_per_gpu";
    readonly low: number;
    readonly high: number;
  };
  /** The cell has no points of its own, and takes its verdict from its neighbours. */
  readonly inherited?: boolean;
  /** Of an inherited verdict: falls from 1 to 0 with the distance to those neighbours. */
  readonly strength?: number;
}

export interface ModeSummary {
  readonly mode: string;
  readonly points: number;
  /** This and the next two are counts. */
  readonly agreement: number;
  readonly false_feasible: number;
  readonly false_infeasible: number;
  /** Of the pass rate; null where no point has one. */
  readonly mean_error: number | null;
}

/** A row of metric-errors.csv. */
export interface MetricError {
  readonly mode: string;
  readonly cell: string;
  readonly role: string;
  readonly metric: string;
  readonly real: number;
  readonly simulated: number;
  readonly relative_error: number;
}

/** A row of trends.csv: how far one trend missed the figures that were held out from it, and the weight that it got. */
export interface TrendScore {
  readonly trend: string;
  readonly metrics: "ttft" | "decode";
  readonly held_out_figures: number;
  /** The mean error in the server's speed, as a logarithm. */
  readonly held_out_error?: number;
  readonly weight: number;
}

export interface Trust {
  /** What the held-out errors made of the model's prior. Absent for a ready ablation table. */
  readonly prior?: {
    readonly trends: readonly TrendScore[];
    /** The standard deviation that is added to the speed of a layout in which the simulator is not trusted. */
    readonly uncheckedError: number;
  };
  readonly rows: readonly AblationRow[];
  readonly metricErrors: readonly MetricError[];
  readonly modes: readonly ModeSummary[];
  readonly cells: readonly CellVerdict[];
  /** Caveats, such as pass rates that were estimated from percentiles. */
  readonly notes: readonly string[];
  /** The verdict for one cell at one load. */
  verdictAt(setup: Point): CellVerdict;
}
