/** Which of a run's measurements may decide its answer. */
import { cellKey, setupKey } from "../domain/cell.js";
import type { Measurement } from "../domain/measurement.js";
import type { Slo } from "../domain/slo.js";
import { failed, type Judgement, judgeAll } from "../judge/judge.js";
import type { RunData } from "../store/directory.js";
import { currentMeasurements, measurementsOf, passed, type State, type Told } from "../store/state.js";
import { stressFailuresOf } from "../store/stress-failures.js";
import type { Evidence } from "../study/trial-source.js";
import { withAnswersJudged } from "./answer-check.js";

/** Imported points, then the results of trials. */
export function allMeasurements(run: RunData, state: State, slo: Slo): Measurement[] {
  return run.source.weigh(evidenceOf(state, slo)).known;
}

export function judgeEvidence(run: RunData, state: State, slo: Slo): Judgement[] {
  const broken = stressFailuresOf(state);
  const judgements = judgeAll(run.source.weigh(evidenceOf(state, slo)).contenders, slo).map((judgement) => {
    const message = broken.size > 0 ? broken.get(cellKey(judgement.point)) : undefined;
    return message === undefined
      ? judgement
      : failed(judgement, message.replace(/^It/, "it").replace(/\.$/, ""));
  });
  return withAnswersJudged(judgements, state, slo).map((judgement) =>
    judgement.result === "pass" && hasUnreadRepeats(run, judgement)
      ? { ...judgement, result: "likely", reasons: ["the table has repeats of it that no trial has read"] }
      : judgement,
  );
}

export function hasUnreadRepeats({ replay }: RunData, { point, repeats }: Judgement): boolean {
  const key = setupKey(point);
  return replay.filter((row) => setupKey(row.point) === key).length > repeats.length;
}

/** A point whose last verification failed is marked with a doubt, so that it cannot pass. */
function evidenceOf(state: State, slo: Slo): Evidence {
  const latest = new Map(state.verifications.map((trial) => [setupKey(trial.setup), trial]));
  const doubted = (measurement: Measurement) => {
    const doubt = latest.size > 0 ? doubtFrom(latest.get(setupKey(measurement.point)), slo) : undefined;
    return doubt === undefined ? measurement : { ...measurement, point: { ...measurement.point, doubt } };
  };
  return {
    imported: state.imported.map(doubted),
    trials: measurementsOf(state.trials).map(doubted),
    current: state.trials.length > 0 ? currentMeasurements(state.trials).map(doubted) : undefined,
    verified: measurementsOf([...latest.values()]),
  };
}

function doubtFrom(verification: Told | undefined, slo: Slo): string | undefined {
  const outcome = verification?.outcome;
  if (outcome?.kind === "failed")
    return outcome.cause === "invalid" ? undefined : "its server failed when last verified";
  return outcome && !passed(outcome, slo) ? "it missed the SLO when last verified" : undefined;
}
