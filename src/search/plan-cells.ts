/** The cells that a plan looks at. A small space is listed whole, and a larger one is climbed one knob at a time. */
import { shuffler } from "d3-array";
import { isNotNil, maxBy, partition, pickBy, sortBy, uniqBy } from "es-toolkit";
import { ruleOut } from "../catalog/rule-out.js";
import { cellKey } from "../domain/cell.js";
import { canonical, knobOf, knobsWhere } from "../domain/knobs.js";
import type { Cell, Setup } from "../domain/point.js";
import { isPair } from "../domain/serving.js";
import { cellsOf } from "../domain/space.js";
import { cached } from "../math/cached.js";
import { seededRandom } from "../math/random.js";
import { loadsIn } from "../model/load-ladder.js";
import { fitModel } from "../model/model.js";
import { namerOf } from "../model/predictions.js";
import { type Candidates, type Grid, setupsOf } from "../model/types.js";
import type { Problem, SkippedCell } from "./types.js";

const MOST_LISTED = 100;
const MOST_SWEEPS = 3;
/** The most layouts that are scored, of pairs and of the others, and those of them from which a climb starts. */
const LAYOUTS = { scored: 32, climbed: 3 };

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

type SpaceCandidates = Extract<Candidates, { kind: "space" }>;

/** Those nearest to the engine's defaults come first and so win exact ties, which keeps idle flags out of a command. */
export function cellsToPlan(candidates: SpaceCandidates, simulated: SimulatedWorth): readonly Setup[] {
  const defaults = Object.entries(candidates.grid?.defaults ?? {});
  const changes = (cell: Setup) => defaults.filter(([knob, value]) => (cell[knob] ?? value) !== value).length;
  return sortBy(promisingCells(candidates, simulated), [changes]);
}

function promisingCells(
  { cells, grid, baseline, reference }: SpaceCandidates,
  { worthOf }: SimulatedWorth,
): readonly Setup[] {
  if (!grid || cells.length <= MOST_LISTED) return cells;
  const seen: Setup[] = [];
  const score = (cell: Cell) => {
    const setup = grid.setupOf(cell);
    if (setup) seen.push(setup);
    return worthOf(setup);
  };
  const starts = sortBy(layoutsIn(grid), [(cell) => -score(cell)]);
  const distinct = uniqBy(starts, (cell) => {
    const { gpu, tp, prefill_tp, decode_tp, enable_dp_attention } = canonical(cell);
    return [gpu, tp, prefill_tp, decode_tp, enable_dp_attention].join();
  });
  for (const start of distinct.slice(0, LAYOUTS.climbed)) climb(grid.values, start, score);
  const keys = new Set(cells.map(cellKey));
  const notable = [baseline, reference].filter(isNotNil).filter((cell) => keys.has(cellKey(cell)));
  // Where the study allows few of the cells, the climbs may have met none.
  return uniqBy([...notable, ...(seen.length > 0 ? seen : cells.slice(0, MOST_LISTED))], cellKey);
}

/**
 * Layouts at the engine's defaults. They differ most, and their knobs pay only together, so no climb would find them.
 * Workers that share a queue serve more each, so of the pairs only those are taken that have no room for another.
 */
function layoutsIn({ values, defaults, setupOf }: Grid): Cell[] {
  const shapes = pickBy(values, (_, knob) => isShape(String(knob))) as Grid["values"];
  const canGrow = (cell: Cell) =>
    knobsWhere(({ gpus }) => gpus === "workers").some((knob) => {
      const more = values[knob]?.find((count) => Number(count) > Number(cell[knob]));
      return more !== undefined && setupOf({ ...cell, [knob]: more }) !== undefined;
    });
  const allowed = cellsOf(shapes).flatMap((shape) => {
    const cell: Cell = { ...defaults, ...shape };
    const setup = setupOf(cell);
    return setup && !(isPair(setup) && canGrow(cell)) ? [{ cell, setup }] : [];
  });
  const [pairs, plain] = partition(
    uniqBy(allowed, ({ setup }) => cellKey(setup)),
    ({ setup }) => isPair(setup),
  );
  const some = (layouts: typeof allowed) =>
    shuffler(seededRandom("layouts"))(layouts).slice(0, LAYOUTS.scored);
  return [...some(plain), ...some(pairs)].map(({ cell }) => cell);
}

/** The cells that a plan leaves out because they cannot start. */
export function ruledOutCells(problem: Problem): SkippedCell[] {
  const nameOf = namerOf(problem, []);
  return setupsOf(problem.candidates).flatMap((cell) => {
    const reason = ruleOut(cell, problem.context);
    return reason ? [{ cell: nameOf(cell), reason }] : [];
  });
}

function isShape(knob: string): boolean {
  const row = knobOf(knob);
  return (
    row?.gpus !== undefined ||
    row?.descriptive === true ||
    ["enable_expert_parallel", "enable_dp_attention"].includes(knob)
  );
}
