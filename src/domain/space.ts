/** The values that a study may try. A space can have any number of cells, so only a small one is ever listed. */
import { shuffler, ticks } from "d3-array";
import { mapValues, range, uniq } from "es-toolkit";
import { type Random, seededRandom } from "../math/random.js";
import { knobOf } from "./knobs.js";
import type { Cell, Value } from "./point.js";

/** The values to try for one knob: those of a list, or any in a range. */
export type Axis = readonly Value[] | { readonly min: number; readonly max: number };
export type Space = Readonly<Record<string, Axis>>;

/** In the list of a knob that takes a number, this value leaves its flag out. */
export const ENGINE_DEFAULT = "default";

export const TP_SIZES = [1, 2, 4, 8, 16, 32];

/** The default space tries other values of these wherever today's server sets them. Its other flags are kept as they are. */
export const ALWAYS_TUNED = [
  "tp",
  "max_num_seqs",
  "max_num_batched_tokens",
  "enforce_eager",
  "gpu_memory_utilization",
];

/** A knob that would probably help, and that the study does not allow. */
export interface NotTried {
  readonly knob: string;
  /** Its best value in simulation. */
  readonly value?: Value;
  /** The simulated change in the objective: 0.5 is +50%. */
  readonly gain: number;
  /** What would allow it, as a remedy. */
  readonly reason: string;
}

export function isEngineDefault(knob: string, value: Value | undefined): boolean {
  return value === ENGINE_DEFAULT && ["count", "amount", "share"].includes(knobOf(knob)?.type ?? "");
}

/** The loads that a search may ask for: any of `values`, or else anything from `min` to `max`. */
export interface LoadRange {
  readonly kind: "rate" | "concurrency";
  readonly min?: number;
  readonly max?: number;
  readonly values?: readonly number[];
}

/** A space of up to so many cells is listed whole, and a larger one by a sample of the second size. */
const LISTED = { whole: 20_000, sample: 1000 };
/** A range spanning more than this factor is divided by ratios, and a narrower one into about so many equal steps. */
const RANGE = { wide: 8, steps: 16 };

/** A list's values, or round figures across a range: whole where its ends are, and powers of two for parallelism. */
export function valuesOf(axis: Axis = [], knob = ""): Value[] {
  if (!("min" in axis)) return uniq(axis);
  const { min, max } = axis;
  const { type, gpus } = knobOf(knob) ?? {};
  const isWhole = type !== "share" && Number.isInteger(min) && Number.isInteger(max);
  const isParallel = gpus === "factor" || gpus === "side";
  let figures: number[];
  if (
    isParallel ||
    (isWhole ? max - min > RANGE.steps && max > RANGE.wide * min : min > 0 && max > RANGE.wide * min)
  ) {
    const octaves = range(Math.floor(Math.log2(min > 0 ? min : 1)), Math.ceil(Math.log2(max)) + 1);
    figures = octaves.flatMap((octave) =>
      (isParallel ? [1] : [1, 1.25, 1.5, 1.75]).map((part) => part * 2 ** octave),
    );
  } else figures = ticks(min, max, RANGE.steps);
  const inside = figures.filter(
    (value) => value > min && value < max && (!isWhole || Number.isInteger(value)),
  );
  return uniq([min, ...inside, max]);
}

export function listsOf(space: Space): Record<string, Value[]> {
  return mapValues(space, (axis, knob) => valuesOf(axis, knob));
}

export function sizeOf(space: Space): number {
  return Object.values(listsOf(space)).reduce((product, values) => product * values.length, 1);
}

/** Every cell, with the last knob varying fastest, if there are at most `count`. Else so many, with each value as often. */
export function sampleOf(space: Space, count: number, random: Random): Cell[] {
  const axes = Object.entries(listsOf(space));
  if (sizeOf(space) <= count) {
    return axes.reduce<Cell[]>(
      (cells, [knob, values]) => cells.flatMap((cell) => values.map((value) => ({ ...cell, [knob]: value }))),
      [{}],
    );
  }
  const columns = axes.map(([, values]) =>
    shuffler(random)(range(count).map((i) => values[i % values.length])),
  );
  return range(count).map((i) => Object.fromEntries(axes.map(([knob], axis) => [knob, columns[axis]?.[i]])));
}

export function isListed(space: Space): boolean {
  return sizeOf(space) <= LISTED.whole;
}

/** Every cell of a small space, or a fixed sample of a large one. */
export function cellsOf(space: Space): Cell[] {
  return sampleOf(space, isListed(space) ? LISTED.whole : LISTED.sample, seededRandom("cells"));
}
