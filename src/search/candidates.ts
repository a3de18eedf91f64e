/** Finds the best-scoring cell of a space without listing the space: by changing one knob at a time from a few starts. */
import { isNotNil, mapValues, maxBy, pickBy, uniq } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { knobOf } from "../domain/knobs.js";
import type { Cell, Setup } from "../domain/point.js";
import { sampleOf } from "../domain/space.js";
import { cached } from "../math/cached.js";
import { seededRandom } from "../math/random.js";
import { thinned } from "../math/thinning.js";
import type { Grid } from "../model/types.js";
import type { SearchState } from "./search-state.js";

/** A list of up to so many cells is scored whole. */
const MOST_LISTED = 64;
/** Settings that pay only together, such as the two sides of a pair, are reached from a sample of the simulated knobs. */
const SAMPLED_STARTS = 12;
const MOST_SWEEPS = 3;
/** Along a range or a long list of numbers, these many places to either side. */
const STRIDES = [1, 2, 4, 8];

/** The knobs in which a cell is not as the engine's defaults. The layout is no change: every cell has one. */
export function changedKnobsOf({ space }: SearchState, cell: Setup): string[] {
  const defaults = Object.entries(space?.grid?.defaults ?? {});
  const isChoice = (knob: string) => knobOf(knob)?.gpus !== undefined || knobOf(knob)?.descriptive;
  return defaults.flatMap(([knob, value]) => (isChoice(knob) || (cell[knob] ?? value) === value ? [] : knob));
}

/** The values of a setup's knobs. Where the space lacks one, its default stands in. */
export function cellIn(grid: Grid, setup: Setup): Cell {
  return mapValues(grid.values, (values, knob) =>
    values.includes(setup[knob] as never) ? setup[knob] : grid.defaults[knob],
  ) as Cell;
}

function movesFrom(grid: Grid, cell: Cell, knob: string): Cell[] {
  const values = grid.values[knob] ?? [];
  const here = values.indexOf(cell[knob] as never);
  const isOrdered = here >= 0 && values.every((value) => typeof value === "number");
  const near = isOrdered
    ? STRIDES.flatMap((stride) => [values[here - stride], values[here + stride]])
    : values;
  const others = uniq([...near, grid.defaults[knob]]).filter(
    (value) => value !== undefined && value !== cell[knob],
  );
  return others.map((value) => ({ ...cell, [knob]: value }));
}

/** Scores cells of the space, and gives those that it scored, best first. `from` are good cells to start at. */
export function rankCells<Scored>(
  state: SearchState,
  from: readonly Setup[],
  evaluate: (cell: Setup) => Scored | undefined,
  scoreOf: (scored: Scored) => number,
): Scored[] {
  const { problem, space, counted } = state;
  const results = new Map<string, Scored | undefined>();
  const scoreAt = (setup: Setup | undefined) => {
    const result = setup && cached(results, cellKey(setup), () => evaluate(setup));
    return result === undefined ? Number.NEGATIVE_INFINITY : scoreOf(result);
  };
  const grid = space?.grid;
  if (!grid) {
    const cells = space?.cells ?? [];
    const keys = new Set(cells.map(cellKey));
    for (const cell of [
      ...from.filter((start) => keys.has(cellKey(start))).slice(0, MOST_LISTED),
      ...thinned(cells, MOST_LISTED),
    ])
      scoreAt(cell);
  } else {
    const knobs = Object.keys(grid.values);
    const scores = new Map<string, number>();
    const score = (cell: Cell) =>
      cached(scores, JSON.stringify(Object.values(cell)), () => scoreAt(grid.setupOf(cell)));
    const climb = (start: Cell) => {
      let cell = start;
      for (let sweep = 0, before: Cell | undefined; sweep < MOST_SWEEPS && cell !== before; sweep++) {
        before = cell;
        for (const knob of knobs) cell = maxBy([cell, ...movesFrom(grid, cell, knob)], score) ?? cell;
      }
    };
    const origin = cellIn(grid, from[0] ?? {});
    const simulated = pickBy(
      grid.values,
      (_, knob) => knobOf(String(knob))?.simulated === true,
    ) as Grid["values"];
    const sampled = sampleOf(simulated, SAMPLED_STARTS, seededRandom(problem.seed, "starts"));
    const layouts = knobs
      .filter((knob) => knobOf(knob)?.gpus || knobOf(knob)?.descriptive)
      .flatMap((knob) => movesFrom(grid, origin, knob));
    const others = [
      ...layouts,
      ...sampled.map((cell) => ({ ...origin, ...cell })),
      ...counted.map(({ cell }) => cellIn(grid, cell)),
    ];
    climb(origin);
    climb(maxBy(others, score) ?? origin);
    if (space.baseline) scoreAt(space.baseline);
    // Where few cells are allowed, the climbs may have met none.
    if (![...results.values()].some(isNotNil))
      for (const cell of thinned(space.cells, MOST_LISTED)) scoreAt(cell);
  }
  return [...results.values()].filter(isNotNil).sort((a, b) => scoreOf(b) - scoreOf(a));
}
