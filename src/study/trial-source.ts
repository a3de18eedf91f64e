/** A study once everything that it names has been read, and the source that its trials come from. */
import type { AblationRow, InterferenceRow } from "../domain/analysis-rows.js";
import type { Measurement } from "../domain/measurement.js";
import type { Measurer } from "../domain/measurer.js";
import type { Point } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import type { Study } from "../domain/study-schema.js";
import type { ProductionTraffic } from "../domain/traffic.js";
import type { Trace } from "../domain/workload.js";
import type { Answer, Ranked } from "../judge/answer.js";
import type { Judgement } from "../judge/judge.js";
import type { Candidates } from "../model/types.js";
import type { History, Problem, SkippedCell } from "../search/types.js";

/** Needs no file any more: a run directory stores it, and gives it back. */
export interface ResolvedStudy {
  readonly study: Study;
  readonly source: TrialSource;
  readonly seed: number;
  readonly scenario: Point;
  /** The knob values of the user's current configuration. */
  readonly baseline?: Point;
  readonly modelConfig?: Context["modelConfig"];
  readonly trace?: Trace;
  /** What was read from Prometheus. A run keeps it as a record, and never reads it back. */
  readonly traffic?: ProductionTraffic;
  /** The replay table. Only the measurer may read its results. */
  readonly replay: readonly Measurement[];
  /** Where the engine is started. */
  readonly folder?: string;
  /** The calling program runs the trials. Not stored: it brings its measurer again when it resumes. */
  readonly ownMeasurer?: boolean;
  /** True on the bundled data. */
  readonly example: boolean;
}

/** What a run has been given, or has learnt, that bears on what it may try. */
export interface Known {
  /** With any later change, such as a larger budget. */
  readonly study: Study;
  readonly imported: readonly Measurement[];
  readonly interference: readonly InterferenceRow[];
  readonly ablation: readonly AblationRow[];
  readonly earlier?: Problem["earlier"];
  /** As the server that ran last told it. */
  readonly engineVersion?: string;
}

export interface MeasurerOptions {
  readonly problem: Problem;
  /** The run directory. */
  readonly directory: string;
  notify(text: string): void;
}

/** A run directory stores one of these as its `mode`. */
export const SOURCE_NAMES = ["results", "replay", "plan", "live", "url", "simulated", "ablation"] as const;

/** A run's measurements, by where they came from. */
export interface Evidence {
  readonly imported: readonly Measurement[];
  readonly trials: readonly Measurement[];
  /** The trials on the engine version that ran last. Undefined before the first trial has ended. */
  readonly current?: readonly Measurement[];
  /** The last result of `tune verify` for each setup. */
  readonly verified: readonly Measurement[];
}

/** The points that a study's files hold, once they have been narrowed to one scenario. */
export interface OfferedPoints {
  readonly study: Study;
  readonly kept: readonly Measurement[];
  /** The scenario that the points share. */
  readonly scenario: Point;
  /** The scenario that the study itself states. */
  readonly stated: Point;
  /** The error to throw if the source needs points and none is usable. Undefined if the files held none. */
  readonly noneLeft?: (warnings: readonly string[]) => Error;
  /** The rows of the replay table. */
  readonly table: ReadonlySet<Measurement>;
}

/** How the terminal and the reports speak of a source's figures. */
export interface SourceWords {
  /** What a report says before anything else. */
  readonly notice?: string;
  /** Why no command that starts its server can be given. */
  readonly whyNoCommand?: string;
  /** Follows a figure in a sentence or on an axis, such as " (simulated)". */
  readonly qualifier: string;
  readonly trial: string;
  readonly outcome: string;
  /** What the simulator is checked against: in a sentence, in a chart's title, and on its axis. */
  readonly truth: { readonly sentence: string; readonly title: string; readonly axis: string };
  /** The legend of a chart of judged points. */
  readonly results: { readonly pass?: string; readonly likely: string; readonly fail: string };
  /** The legend of a curve through its points. */
  readonly curve: string;
  /** Precedes the run's own date, where the figures have none. */
  readonly undated: string;
  /** What its answer is ranked by, where that cannot be tokens. */
  readonly amount?: string;
  /** Ends the sentence on what the trials cost, with how much of the candidates they covered. */
  coverage(tried: number, candidates: number): string;
  /** Printed once the run directory is ready. */
  opening?(run: { readonly directory: string; readonly example: boolean }): string | undefined;
}

/** Each source starts from `DEFAULT_SOURCE`, and replaces what it does differently. */
export interface TrialSource {
  readonly name: (typeof SOURCE_NAMES)[number];
  readonly words: SourceWords;

  // Resolving a study.

  /** The SLO to use when the study states none. */
  impliedSlo?(ablation: readonly AblationRow[]): string;
  /** Writes into the study what is found out on this host, so that a resumed run need not ask again. */
  settle?(study: Study, subject: Pick<ResolvedStudy, "scenario" | "trace">): Promise<Study>;
  /** The points that a new run keeps, and the scenario that the run is for. */
  take(offered: OfferedPoints): { kept: readonly Measurement[]; scenario: Point; warnings: string[] };
  /** Whether a result that is added to the run later is kept. */
  accepts(point: Point, study: Study): boolean;
  /** Whether a run on these input files is one of the bundled examples. */
  isExample(paths: readonly string[]): boolean;
  /** Where its engine is started, given the study file's folder. */
  engineFolder?(studyFolder: string): string;
  /** What may be tried, or suggested. */
  candidates(run: ResolvedStudy, known: Known): Candidates;
  /** Refuses a study that lacks something this source needs. */
  check?(run: ResolvedStudy, problem: Problem): void;

  // Running trials.

  /** Absent for a source of no trials. It refuses what could not work, before anything is written. */
  measurer?(run: ResolvedStudy, options: MeasurerOptions): Promise<Measurer>;
  /** How many servers a trial starts. */
  launchesFor(trial: { readonly restarted: boolean }): number;
  /** The least time that a trial is charged when its measurer states none. */
  leastSecondsFor(trial: { readonly clockSeconds: number }): number;
  /** The date of a trial's figures, given when the journal recorded them. */
  dateOf?(recordedAt: string | undefined): string | undefined;
  /** How many candidates the trials have used up, given each trial's cell. */
  countTried(cells: readonly string[]): number;

  // Answering.

  /** All that the models may learn from, and the part of it that may win. */
  weigh(evidence: Evidence): { known: Measurement[]; contenders: readonly Measurement[] };
  /** The source that answers in its place, once the run has these measurements. */
  supersededBy?(measurements: readonly Measurement[]): TrialSource | undefined;
  /** What its answer is ranked from, where that is not the run's measurements. */
  judgements?(problem: Problem, known: Known): Promise<Judgement[]>;
  rank(judgements: readonly Judgement[], problem: Problem, nameOf: (point: Point) => string): Answer;
  /** The name that its input gave a point's cell. */
  labelOf?(point: Point): string | undefined;
  /** The points of an answer that each stand for a cell's predicted capacity, with no load tried above or below. */
  planIn?(answer: Answer): readonly Ranked[];
  /** The cells that it passed over without running a search. */
  skipped?(problem: Problem, history: History): readonly SkippedCell[];
  warnings(answer: Answer, problem: Problem): string[];
  /** Of the keys that a point leaves unstated, those that the report asks the user for. */
  toAskFor<Key>(missing: readonly Key[]): readonly Key[];
  /** The flags that tell `tune verify` which server to use, given those that would start or reach one. */
  verifyFlags(target: readonly string[]): readonly string[];
}
