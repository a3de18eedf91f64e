/** The cells that a plan looks at. A small space is listed whole, and a larger one is climbed one knob at a time. */
import { isNotNil, maxBy, pickBy, uniqBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { knobOf } from "../domain/knobs.js";
import type { Cell, Setup } from "../domain/point.js";
import { sampleOf } from "../domain/space.js";
import { cached } from "../math/cached.js";
import { seededRandom } from "../math/random.js";
import { loadsIn } from "../model/load-ladder.js";
import { fitModel } from "../model/model.js";
import type { Candidates, Grid } from "../model/types.js";
import type { Problem } from "./types.js";

const MOST_LISTED = 100;
const MOST_SWEEPS = 3;
/** The layouts that are scored at the engine's defaults, and those of them from which a climb starts. */
const LAYOUTS = { scored: 48, climbed: 3 };

export type SimulatedWorth = ReturnType<typeof simulatedWorth>;

/** The model with no measurements, and a cell's objective at its planned load: 0 where it has none. */
export function simulatedWorth(problem: Problem) {
  const { candidates, priors } = problem;
  const model = fitModel({ ...problem, trust: {} }, { observations: [] });
  const loads = loadsIn(candidates.kind === "space" ? candidates.load : { kind: "rate" }, "coarse");
  const planned = new Map<string, number | undefined>();
  const loadOf = (cell: Setup) =>
    cached(planned, cellKey(cell), () =>
      model.of(cell).isSimulated ? model.of(cell).highestLoad(loads, Math.log(priors.planMargin)) : undefined,
    );
  const worthOf = (cell: Setup | undefined) => {
    const value = cell && loadOf(cell);
    return cell && value ? Math.exp(model.of(cell).valueAt({ kind: loads.kind, value })) : 0;
  };
  return { model, loads, loadOf, worthOf };
}

/** Gives each knob in turn its best value, until a sweep changes nothing. A tie keeps the earlier value. */
export function climb(
  values: Grid["values"],
  start: Cell,
  score: (cell: Cell) => number,
  sweeps = MOST_SWEEPS,
): Cell {
  let cell = start;
  for (let sweep = 0, before: Cell | undefined; sweep < sweeps && cell !== before; sweep++) {
    before = cell;
    for (const [knob, choices] of Object.entries(values))
      cell = maxBy([cell, ...choices.map((value) => ({ ...cell, [knob]: value }))], score) ?? cell;
  }
  return cell;
}

export function cellsToPlan(
  { cells, grid, baseline, reference }: Extract<Candidates, { kind: "space" }>,
  { worthOf }: SimulatedWorth,
): readonly Setup[] {
  if (!grid || cells.length <= MOST_LISTED) return cells;
  const seen: Setup[] = [];
  const score = (cell: Cell) => {
    const setup = grid.setupOf(cell);
    if (setup) seen.push(setup);
    return worthOf(setup);
  };
  // Layouts differ most, and some pay only together, such as DP attention with expert parallelism.
  const shapes = pickBy(grid.values, (_, knob) => isShape(String(knob))) as Grid["values"];
  const starts = sampleOf(shapes, LAYOUTS.scored, seededRandom("layouts"))
    .map((shape): Cell => ({ ...grid.defaults, ...shape }))
    .sort((a, b) => score(b) - score(a));
  const distinct = uniqBy(starts, (cell) => [cell.gpu, cell.tp, cell.enable_dp_attention].join());
  for (const start of distinct.slice(0, LAYOUTS.climbed)) climb(grid.values, start, score);
  const keys = new Set(cells.map(cellKey));
  const notable = [baseline, reference].filter(isNotNil).filter((cell) => keys.has(cellKey(cell)));
  // Where the study allows few of the cells, the climbs may have met none.
  return uniqBy([...notable, ...(seen.length > 0 ? seen : cells.slice(0, MOST_LISTED))], cellKey);
}

function isShape(knob: string): boolean {
  const row = knobOf(knob);
  return (
    row?.gpus === "factor" ||
    row?.descriptive === true ||
    ["enable_expert_parallel", "enable_dp_attention"].includes(knob)
  );
}
