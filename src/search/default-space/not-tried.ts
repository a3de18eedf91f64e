/** What a study's space leaves out although the simulator expects it to help. */
import { mapValues, maxBy, uniqBy } from "es-toolkit";
import type { Cell, Setup } from "../../domain/point.js";
import type { NotTried } from "../../domain/space.js";
import type { Grid } from "../../model/types.js";
import { cellIn } from "../candidates.js";
import { climb, simulatedWorth } from "../plan-cells.js";
import type { Problem } from "../types.js";
import type { Offer } from "./rules.js";

/** The simulator cannot tell a smaller gain from none. */
const LEAST_GAIN = 0.05;

/** Each offer is tried on `best`, and its own knobs and the layout are then adjusted once. The largest gain comes first. */
export function notTried(
  problem: Problem,
  grid: Grid,
  offers: readonly (Offer & { readonly needs: string })[],
  best: Setup | undefined,
): NotTried[] {
  if (offers.length === 0 || !best) return [];
  const { worthOf } = simulatedWorth(problem);
  const start = cellIn(grid, best);
  const score = (cell: Cell) => worthOf(grid.setupOf(cell));
  const layouts: Grid["values"] = grid.values.tp ? { tp: grid.values.tp } : {};
  const bestWorth = (values: Grid["values"], from: Cell) => score(climb(values, from, score, 1));
  const before = bestWorth(layouts, start);
  if (!(before > 0)) return [];

  const gains = offers.map(({ values, needs }) => {
    const [knob = "", [, ...choices] = []] = Object.entries(values)[0] ?? [];
    const first = { ...start, ...mapValues(values, ([value]) => value) };
    const on = maxBy(
      choices.map((value): Cell => ({ ...first, [knob]: value })),
      score,
    );
    const after = on ? bestWorth({ ...layouts, ...values, [knob]: choices }, on) : 0;
    return { knob, value: on?.[knob], gain: Number((after / before - 1).toFixed(2)), reason: needs };
  });
  const worthwhile = gains.filter(({ gain }) => gain >= LEAST_GAIN).sort((a, b) => b.gain - a.gain);
  return uniqBy(worthwhile, ({ knob }) => knob);
}
