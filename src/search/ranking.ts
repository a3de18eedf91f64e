/** The trials worth running, best first. */
import { isNotNil, maxBy, memoize } from "es-toolkit";
import { loadOf, type Setup } from "../domain/point.js";
import { withoutLoad } from "../model/observations.js";
import { type Acquisition, acquirerFor } from "./acquisition.js";
import { rankCells } from "./candidates.js";
import { type Contender, contendersIn, expectedOf, scoreOf } from "./contenders.js";
import { guardsOf, mostLoad, vetoOf } from "./guards.js";
import type { SearchState } from "./search-state.js";

export interface Ranking {
  /** The incumbent, or where there is none, the candidate of which the most is expected. */
  readonly best?: Contender;
  readonly hasIncumbent: boolean;
  readonly trials: readonly Acquisition[];
}

function expectedBest(state: SearchState): Contender | undefined {
  const { model, loads, problem } = state;
  const score = (one: Contender) => scoreOf(state, one) + Math.log(state.launchOf(one.cell).chance);
  if (problem.candidates.kind === "space") {
    const expect = (cell: Setup) => {
      if (state.launchOf(cell).chance === 0 || vetoOf(state, cell)) return undefined;
      const own = model.of(cell);
      const load = state.loadAt(
        Math.min(mostLoad(state, cell, "search"), own.capacity(loads) ?? own.lightLoad(loads)),
      );
      return { cell, load, value: own.valueAt(load) };
    };
    return rankCells(state, [], expect, score)[0];
  }
  const rows = problem.candidates.setups.map((row) => {
    const own = model.of(withoutLoad(row));
    return { cell: own.cell, value: own.valueAt(loadOf(row)), holds: own.holds(loadOf(row)) };
  });
  return (
    maxBy(
      rows.filter(({ holds }) => holds),
      score,
    ) ?? maxBy(rows, ({ value }) => -value)
  );
}

export function rankTrials(state: SearchState): Ranking {
  const { candidates } = state.problem;
  const contenders = contendersIn(state);
  // A cell in flight will soon be measured, so other trials must beat what is expected of it.
  const flying = state.ranksByCapacity
    ? state.history.pending.map((setup) => expectedOf(state, withoutLoad(setup)))
    : [];
  const incumbent = maxBy([contenders[0], ...flying].filter(isNotNil), ({ value }) => value);
  const best = incumbent ?? expectedBest(state);
  if (!best) return { hasIncumbent: false, trials: [] };
  const bar = incumbent ?? { ...best, value: best.value - state.priors.economy.openingReach };
  const acquirer = acquirerFor(
    state,
    bar,
    incumbent !== undefined,
    memoize((cell: Setup) => mostLoad(state, cell, "search")),
  );
  // The first launch is the one that all others are compared with, so it changes nothing for the sake of learning.
  const starts = [best.cell, ...contenders.map(({ cell }) => cell)];
  const modelled =
    candidates.kind === "table"
      ? candidates.setups.map(acquirer.of)
      : !incumbent && state.ranksByCapacity && !state.model.hasData
        ? [acquirer.of(best.cell)]
        : rankCells(
            state,
            starts,
            (cell) => (vetoOf(state, cell) ? undefined : acquirer.of(cell)),
            ({ worth }) => worth,
          );
  const offered = incumbent
    ? guardsOf(state).flatMap((guard) => guard.offer?.(state, incumbent, acquirer))
    : [];
  const least = Math.max(...guardsOf(state).map((guard) => guard.leastGain?.(state) ?? 0));
  const trials = [...modelled, ...offered]
    .filter(isNotNil)
    .map((trial) =>
      trial.gain < least && state.trialsOf(trial.setup).length === 0 ? { ...trial, worth: 0 } : trial,
    )
    .sort((a, b) => b.worth - a.worth || b.gain - a.gain);
  return { best, hasIncumbent: incumbent !== undefined, trials };
}
