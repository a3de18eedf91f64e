import { cellKey } from "../domain/cell.js";
import type { State } from "./state.js";

/**
 * The cells whose server did not survive the end of a proof, by their keys, with what happened. Such a cell can win at
 * no load. Only a cell's latest verification counts, since an upgrade may have mended it.
 */
export function stressFailuresOf({ trials, verifications }: State): Map<string, string> {
  const latest = new Map(verifications.map((trial) => [cellKey(trial.setup), trial]));
  return new Map(
    [...trials, ...latest.values()].flatMap(({ setup, outcome }) =>
      outcome.kind === "failed" && outcome.underStress ? [[cellKey(setup), outcome.message]] : [],
    ),
  );
}
