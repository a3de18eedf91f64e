/** Which of a run's measurements may decide its answer. */
import { setupKey } from "../core/cell.js";
import { type Judgement, judgeAll } from "../core/judge.js";
import type { Slo } from "../core/slo.js";
import type { RunData } from "./directory.js";
import { currentMeasurements, measurementsOf, passed, type State } from "./state.js";

/** Where the tuner ran servers itself, only its own trials can win. */
export function judgeEvidence(run: RunData, state: State, slo: Slo): Judgement[] {
  const ownOnly = run.manifest.mode !== "replay" && state.trials.length > 0;
  const evidence = ownOnly
    ? currentMeasurements(state.trials)
    : [...state.imported, ...measurementsOf(state.trials)];
  const verified = new Map(state.verifications.map(({ setup, outcome }) => [setupKey(setup), outcome]));
  return judgeAll(evidence, slo).map((judgement) => {
    if (judgement.result !== "pass") return judgement;
    const outcome = verified.get(setupKey(judgement.point));
    const doubted = (reason: string): Judgement => ({ ...judgement, result: "likely", reasons: [reason] });
    if (outcome?.kind === "measured" && !passed(outcome, slo))
      return doubted("it missed the SLO when last verified");
    if (outcome?.kind === "failed" && outcome.cause !== "invalid")
      return doubted("its server failed when last verified");
    return hasUnreadRepeats(run, judgement)
      ? doubted("the table has repeats of it that no trial has read")
      : judgement;
  });
}

export function hasUnreadRepeats({ replay }: RunData, { point, repeats }: Judgement): boolean {
  const key = setupKey(point);
  return replay.filter((row) => setupKey(row.point) === key).length > repeats.length;
}
