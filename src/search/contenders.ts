/** The measured cells that could be the answer, with what each is expected to serve. */
import { uniqBy } from "es-toolkit";
import type { Load, Setup } from "../domain/point.js";
import { passes } from "../model/observations.js";
import { changedKnobsOf } from "./candidates.js";
import { measuredValue, type SearchState } from "./search-state.js";

export interface Contender {
  readonly cell: Setup;
  /** The logarithm of its objective. */
  readonly value: number;
  readonly load?: Load;
}

/** A changed knob counts against its cell, so that the engine's defaults win ties. */
export function scoreOf(state: SearchState, { cell, value }: Contender): number {
  return value - state.priors.economy.changedKnob * changedKnobsOf(state, cell).length;
}

/** The measured cells that are expected to pass, best first. */
export function contendersIn(state: SearchState): Contender[] {
  const all = state.ranksByCapacity
    ? uniqBy(state.counted, ({ key }) => key).flatMap(({ cell }) => expectedOf(state, cell) ?? [])
    : state.counted
        .filter(passes)
        .map((one) => ({ cell: one.cell, value: measuredValue(state, one), load: one.load }));
  return all.sort((a, b) => scoreOf(state, b) - scoreOf(state, a));
}

/** The cell at its modelled capacity. Undefined where no load is expected to pass. */
export function expectedOf({ model, loads, loadAt }: SearchState, cell: Setup): Contender | undefined {
  const capacity = model.of(cell).capacity(loads);
  return capacity === undefined
    ? undefined
    : { cell, value: model.of(cell).valueAt(loadAt(capacity)), load: loadAt(capacity) };
}
