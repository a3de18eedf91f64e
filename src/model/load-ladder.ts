/** The loads that a search or a plan may ask for. */

import { bisectLeft } from "d3-array";
import { clamp, range } from "es-toolkit";
import type { LoadRange } from "../domain/space.js";

/** Where the study sets no bounds. Below this rate, a trial sees too few requests to tell anything. */
const WIDEST = { rate: { min: 0.05, max: 10_000 }, concurrency: { min: 1, max: 16_384 } };

/** Figures that a person would type, within one decade: 2% to 5% apart, or at most 1% for the rate of a proof. */
const DECADES = { coarse: decadeBy(5, 10, 20), fine: decadeBy(1, 2, 5) };

function decadeBy(low: number, middle: number, high: number): number[] {
  return [...range(100, 200, low), ...range(200, 500, middle), ...range(500, 1000, high)];
}

/** The loads of one kind that may be asked for, ascending. */
export interface Loads {
  readonly kind: LoadRange["kind"];
  readonly ladder: readonly number[];
}

export function loadsIn(range: LoadRange, rates: keyof typeof DECADES = "fine"): Loads {
  return { kind: range.kind, ladder: ladderOf(range, rates) };
}

/** Ascending. */
export function ladderOf(
  { kind, values, min, max }: LoadRange,
  rates: keyof typeof DECADES = "coarse",
): number[] {
  const ascending = (loads: readonly number[]) => [...new Set(loads)].sort((a, b) => a - b);
  if (values) return ascending(values);
  const low =
    min ?? Math.min(WIDEST[kind].min, (max ?? Number.POSITIVE_INFINITY) / (kind === "rate" ? 10 : 1));
  const high = max ?? Math.max(WIDEST[kind].max, 10 * low);
  const rungs = [low, high];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
    rungs.push(
      ...DECADES[kind === "rate" ? rates : "coarse"].map((figure) => Number(`${figure}e${power - 2}`)),
    );
  }
  // Limits on sequences are mostly powers of two, and the best concurrency is often the limit itself.
  if (kind === "concurrency") for (let clients = 1; clients < high; clients *= 2) rungs.push(clients);
  const isAllowed = (load: number) =>
    load >= low && load <= high && (kind === "rate" || Number.isInteger(load));
  return ascending(rungs.filter(isAllowed));
}

/** The index of the rung nearest to `load` from above, or of the last one. */
export function rungAt(ladder: readonly number[], load: number): number {
  return Math.min(bisectLeft(ladder, load), ladder.length - 1);
}

/** The last whole number for which `holds`, between the ends. Strides double away from `start`, and then it bisects. */
export function lastWhere(
  holds: (index: number) => boolean,
  start: number,
  first = -1000,
  last = 1000,
): number {
  let [low, high] = [first - 1, last + 1];
  for (let index = clamp(start, first, last), stride = 1; high - low > 1; stride *= 2) {
    if (holds(index)) low = index;
    else high = index;
    if (high > last) index = Math.min(last, low + stride);
    else if (low < first) index = Math.max(first, high - stride);
    else index = Math.floor((low + high) / 2);
  }
  return low;
}
