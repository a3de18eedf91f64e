import type { AblationRow } from "../../domain/analysis-rows.js";
import type { Measurement } from "../../domain/measurement.js";
import type { Outcome } from "../../domain/measurer.js";
import type { Objective } from "../../domain/objective.js";
import type { Point, Setup, Value } from "../../domain/point.js";
import type { Slo } from "../../domain/slo.js";
import type { NotTried } from "../../domain/space.js";
import type { Context } from "../../domain/study-context.js";
import type { Study } from "../../domain/study-schema.js";
import type { Answer, Ranked } from "../../judge/answer.js";
import type { Trust } from "../../model/trust/types.js";
import { trustFromTable } from "../../model/trust/verdicts.js";
import type { Lessons, Models, Prediction } from "../../model/types.js";
import type { SkippedCell } from "../../search/types.js";
import type { TrialSource } from "../../study/trial-source.js";

export interface TrialRecord {
  readonly id: number;
  readonly setup: Setup;
  /** Why the search chose it. */
  readonly reason: string;
  readonly confirms: boolean;
  /** A server was started for it. */
  readonly restarted: boolean;
  readonly outcome: Outcome;
  /** Whether it met the SLO by its own figures. */
  readonly pass: boolean;
}

export interface NextTrial {
  readonly prediction: Prediction;
  /** A shell line that runs it. */
  readonly command: string;
}

/** Everything that a run found. The terminal summary, the reports and the exports are made from this alone. */
export interface Findings {
  /** Where the answer comes from. */
  readonly source: TrialSource;
  /** True on the bundled data. */
  readonly example: boolean;
  readonly study: Study;
  readonly slo: Slo;
  readonly objective: Objective;
  /** The scenario keys that are known. */
  readonly scenario: Point;
  readonly context: Context;
  /** Imported points, then the results of trials. Empty for a plan. */
  readonly measurements: readonly Measurement[];
  readonly trials: readonly TrialRecord[];
  /** For a plan, it ranks each cell's best simulated load. */
  readonly answer: Answer;
  /** The best point per GPU, where the answer recommends another because its whole fleet costs less. */
  readonly densest?: Ranked;
  readonly models: Models;
  readonly next: readonly NextTrial[];
  readonly skipped: readonly SkippedCell[];
  /** Rows of the replay table, or cells of the space. */
  readonly candidates: number;
  /** Each knob that may be tried, with its values. Absent where the cells come from a table or from results. */
  readonly space?: Readonly<Record<string, readonly Value[]>>;
  /** What the space leaves out that would probably help, largest gain first. */
  readonly notTried?: readonly NotTried[];
  readonly stopReason?: string;
  /** Only where the budget ended the search: the values of `--budget` with which it could go on. */
  readonly largerBudget?: readonly string[];
  /** The runs that it started from. */
  readonly earlier?: readonly Lessons[];
  /** What the trials cost, start-ups included. */
  readonly cost?: { readonly gpu_minutes: number; readonly launches: number };
  /** The knob values of the user's current configuration. */
  readonly baseline?: Point;
  /** The cell that the run measures gains against: the baseline, or else the engine's defaults. Only with a space. */
  readonly reference?: Point;
  /** An ablation table given as input. */
  readonly ablation?: readonly AblationRow[];
  readonly warnings: readonly string[];
  nameOf(point: Point): string;
  /** A shell line that measures any setup, as a next trial's does. The report offers it for what is not known. */
  commandFor?(setup: Setup): string;
  readonly run: {
    /** As the user would type it. */
    readonly directory: string;
    /** ISO times. Runs of the first release have none. */
    readonly startedAt?: string;
    /** When the last trial on a real server ended. */
    readonly measuredAt?: string;
    readonly toolVersion: string;
    readonly seed: number;
    /** The command line that started the run. */
    readonly argv: readonly string[];
    readonly inputs: readonly { readonly path: string; readonly sha256: string }[];
  };
}

/** The ablation table that the run was given, if that is all that it knows. The models then have nothing to go on. */
export function loneAblationOf({ ablation, measurements }: Findings): readonly AblationRow[] | undefined {
  return measurements.length === 0 ? ablation : undefined;
}

/** The run's own ablation where it has measurements, else the table that it was given. */
export function trustOf(findings: Findings): Trust {
  const table = loneAblationOf(findings);
  return table ? trustFromTable(table, findings.study.trust ?? {}) : findings.models.trust();
}

/** Whether slotune chose the cells, so that an unstated knob had its default. Imported results may only omit it. */
export function choseCells({ study, source, answer }: Findings): boolean {
  return study.engine !== undefined || source.planIn?.(answer) !== undefined;
}
