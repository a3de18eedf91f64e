/** What the search has to say without running anything: the trials to run next, and why cells were left out. */
import { group } from "d3-array";
import { uniqBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { formatLoad } from "../domain/phrases.js";
import { type Setup, setupOf } from "../domain/point.js";
import { withoutLoad } from "../model/observations.js";
import { namerOf } from "../model/predictions.js";
import { MEASURE } from "../model/simulators.js";
import { setupsOf } from "../model/types.js";
import { contendersIn } from "./contenders.js";
import { vetoOf } from "./guards.js";
import { percent } from "./propose.js";
import { rankTrials } from "./ranking.js";
import { searchStateOf } from "./search-state.js";
import type { History, Problem, SkippedCell } from "./types.js";

/** Advice is free to ignore, so it lists longer shots than a search would pay for. */
const LEAST_CHANCE = 0.001;
const MOST_SKIPPED = 1000;
/** A guard may have to simulate a cell to say why it is left out. */
const MOST_VETOES = 50;

/** Why each cell that has no measurement and no failure was not worth a trial. Of a large space, only some. */
export function skippedCells(problem: Problem, history: History): SkippedCell[] {
  const state = searchStateOf(problem, history, "trial");
  const nameOf = namerOf(problem, history.measurements);
  const tried = new Set(
    [...state.counted.map(({ cell }) => cell), ...history.failures.map(({ setup }) => setup)].map(cellKey),
  );
  const scored = group(state.counted.length > 0 ? rankTrials(state).trials : [], ({ setup }) =>
    cellKey(setup),
  );

  let vetoes = 0;
  const reasonFor = (cell: Setup): Omit<SkippedCell, "cell"> => {
    const { obstacle, like, chance } = state.launchOf(cell);
    if (obstacle) return { reason: obstacle };
    if (like && chance < 0.5)
      return { reason: `it is like ${nameOf(like.cell)}, which failed (${like.cause})` };
    if (state.counted.length === 0) return { reason: "the run ended before its turn" };
    const [trial] = scored.get(cellKey(cell)) ?? [];
    const veto = !trial && vetoes++ < MOST_VETOES && vetoOf(state, cell);
    if (veto) return { reason: veto };
    const odds = trial
      ? `it has a chance of ${percent(Math.min(trial.chance, 0.99))} to beat the best (${formatLoad(trial.setup)})`
      : "it ranked below the cells that were looked at closely";
    if (trial && trial.worth >= 1) return { reason: `the run ended before its turn; ${odds}` };
    const verdict = state.model.verdictOf(cell);
    return verdict === MEASURE
      ? { reason: odds }
      : { reason: `passed over on trust in the ${verdict} simulator: ${odds}`, trusted: true };
  };
  return uniqBy(setupsOf(problem.candidates).map(withoutLoad), cellKey)
    .filter((cell) => !tried.has(cellKey(cell)))
    .slice(0, MOST_SKIPPED)
    .map((cell) => ({ cell: nameOf(cell), ...reasonFor(cell) }));
}

/** The trials most likely to change the answer, chosen as if they were to run side by side, after `first`. */
export function suggest(
  problem: Problem,
  history: History,
  count: number,
  first: readonly Setup[] = [],
): Setup[] {
  const state = searchStateOf(problem, history, "advice");
  const [incumbent] = contendersIn(state);
  // An answer that rests on an estimate changes most when it is measured properly.
  const estimated = state.counted
    .filter(({ cell, load, judgement }) => cell === incumbent?.cell && load && judgement.result === "likely")
    .map(({ point }) => setupOf(point));
  const chosen = [...first, ...estimated];
  while (chosen.length < count) {
    const ahead = searchStateOf(
      problem,
      { ...history, pending: [...history.pending, ...chosen] },
      "advice",
      state.model,
    );
    const [next] = rankTrials(ahead).trials;
    if (!next || (chosen.length > 0 && next.chance < LEAST_CHANCE)) break;
    chosen.push(next.setup);
  }
  return chosen.slice(0, count);
}
