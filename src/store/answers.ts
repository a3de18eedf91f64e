/** What a run's journal says of its cells' answers: the reference's replies, and the cells that lose on theirs. */
import { group } from "d3-array";
import { isNotNil } from "es-toolkit";
import type { AnswersReport, ReferenceAnswers } from "../domain/answers.js";
import { cellKey } from "../domain/cell.js";
import type { Outcome } from "../domain/measurer.js";
import type { Point, Setup } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { divergenceFault } from "../judge/divergence.js";

const DEFAULT_MAX_LOSS = 0.01;

export interface Answered {
  readonly setup: Setup;
  readonly outcome: Outcome;
}

export interface Reference {
  readonly setup: Setup;
  readonly answers: ReferenceAnswers;
}

export function reportOf({ outcome }: Answered): AnswersReport {
  return (outcome.kind === "measured" && outcome.answers) || {};
}

/** The knobs that the user set for every cell. A precision among them is not the search's to justify. */
export function namedPrecisionOf({ precision, set }: Study): Point {
  return { precision, ...set };
}

/** The first trial that recorded replies fit to compare with. */
export function referenceOf(trials: readonly Answered[]): Reference | undefined {
  for (const trial of trials) {
    const { reference: answers } = reportOf(trial);
    if (answers) return { setup: trial.setup, answers };
  }
  return undefined;
}

/** No other cell is evaluated until the reference has been, so the first score is the reference's. */
export function referenceScoreOf(trials: readonly Answered[]): number | undefined {
  return trials.map((trial) => reportOf(trial).score).find(isNotNil);
}

/** The score that a cell got in the user's evaluation, which runs once for a cell. */
export function scoreOf(cell: Point, trials: readonly Answered[]): number | undefined {
  const key = cellKey(cell);
  return trials
    .filter((trial) => reportOf(trial).score !== undefined && cellKey(trial.setup) === key)
    .map((trial) => reportOf(trial).score)
    .at(-1);
}

/** Why a cell loses, by its key. Its answers are the same at every load, so one bad trial is enough. */
export function rejectionsOf(
  trials: readonly Answered[],
  slo: Slo,
  { accuracy }: Study,
): Map<string, string> {
  const [reference, expected] = [referenceOf(trials), referenceScoreOf(trials)];
  const faultIn = (own: readonly Answered[]) => {
    const measured = own.flatMap(({ outcome }) => (outcome.kind === "measured" ? outcome : []));
    const reports = own.map(reportOf);
    const faults = [
      // With no sound reference to set against them, senseless replies are only a doubt.
      ...(reference ? reports.map(({ fault }) => fault) : []),
      divergenceFault(measured, slo),
      ...reports.map((report) => accuracyFault(report, expected, accuracy?.max_loss)),
    ];
    return faults.find(isNotNil);
  };
  const checked = trials.filter(
    ({ outcome }) =>
      outcome.kind === "measured" && (outcome.answers || outcome.point.divergence !== undefined),
  );
  return new Map(
    [...group(checked, ({ setup }) => cellKey(setup))].flatMap(([key, own]) => {
      const fault = faultIn(own);
      return fault === undefined ? [] : [[key, fault]];
    }),
  );
}

function accuracyFault(
  { score, scoreError }: AnswersReport,
  expected: number | undefined,
  maxLoss = DEFAULT_MAX_LOSS,
): string | undefined {
  if (scoreError !== undefined) return `accuracy.command gave it no score: ${scoreError}`;
  if (score === undefined || expected === undefined) return undefined;
  // Rounded, so that a loss of exactly the limit passes.
  const loss = Number((expected - score).toPrecision(10));
  return loss > maxLoss
    ? `accuracy.command scores it ${score}, against the reference's ${expected} and a max_loss of ${maxLoss}`
    : undefined;
}
