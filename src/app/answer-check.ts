/** The check of answers across a run: what each trial is asked, and what the replies mean for each judged point. */
import type { AnswersRequest } from "../domain/answers.js";
import { cellKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import { lossierKnobs } from "../domain/lossy.js";
import type { Outcome } from "../domain/measurer.js";
import type { Point } from "../domain/point.js";
import { checksAnswers, type Slo } from "../domain/slo.js";
import { failed, type Judgement } from "../judge/judge.js";
import { namedPrecisionOf, referenceOf, referenceScoreOf, rejectionsOf, scoreOf } from "../store/answers.js";
import type { Asked, State } from "../store/state.js";

export function answersRequestFor(trial: Asked, state: State, slo: Slo): AnswersRequest {
  const { trials, study } = state;
  const check = trial.reference ? "record" : (referenceOf(trials)?.answers ?? "alone");
  const canCompare = referenceScoreOf(trials) !== undefined;
  // An evaluation can take many minutes, so a cell gets one only when it is being proven.
  const needsScore = trial.purpose === "confirm" && canCompare && scoreOf(trial.setup, trials) === undefined;
  return {
    check: checksAnswers(slo) ? check : undefined,
    evaluation: trial.reference || needsScore ? study.accuracy : undefined,
    isReference: trial.reference !== undefined,
  };
}

/** An evaluation that fails on the reference would fail on every cell, so the run stops before it spends more. */
export function requireReferenceScore(trial: Asked, outcome: Outcome): void {
  const error = trial.reference && outcome.kind === "measured" && outcome.answers?.scoreError;
  if (error) {
    throw new InputError(
      `accuracy.command gave the reference no score: ${error}. It must exit with 0, and print a number last; ` +
        `its output is in trials/${trial.id}/accuracy.log of the run directory`,
    );
  }
}

/** A cell with wrong answers fails at every load. One whose check is still owed cannot pass. */
export function withAnswersJudged(judgements: readonly Judgement[], state: State, slo: Slo): Judgement[] {
  const rejections = rejectionsOf(state.trials, slo, state.study);
  return judgements.map((judgement) => {
    const fault = rejections.size > 0 ? rejections.get(cellKey(judgement.point)) : undefined;
    if (fault !== undefined) return failed(judgement, fault);
    const owed = judgement.result === "pass" ? checkOwedBy(judgement.point, state, slo) : undefined;
    return owed === undefined ? judgement : { ...judgement, result: "likely", reasons: [owed] };
  });
}

function checkOwedBy(point: Point, { trials, study }: State, slo: Slo): string | undefined {
  if (study.accuracy && (referenceScoreOf(trials) === undefined || scoreOf(point, trials) === undefined))
    return "accuracy.command has not scored both it and a reference, which needs servers that --engine launches";
  // A program's own measurer, and a run of an earlier release, never asked for answers.
  const wereAsked = trials.some(({ outcome }) => outcome.kind === "measured" && outcome.answers);
  if (!wereAsked || !checksAnswers(slo) || point.divergence !== undefined) return undefined;
  const reference = trials.find((trial) => trial.reference)?.setup ?? namedPrecisionOf(study);
  const knobs = lossierKnobs(point, reference);
  if (knobs.length === 0) return undefined;
  return (
    `it gives up precision (${knobs.join(", ")}), and no reference answered to check it against; ` +
    "name a configuration that starts with --baseline"
  );
}
