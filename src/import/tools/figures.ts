/** For tools that print named figures. */

import type { Value } from "../../domain/point.js";
import { numberIn } from "../../io/json.js";
import type { StatedRun, Values } from "../stated-run.js";
import { parseQuantity, scaled } from "../tables/numbers.js";

/** A point key, its value, and where it was printed. */
export type Figure = readonly [key: string, value: Value | undefined, place: string];

/** The number in `text`, times `factor`. A footnote's star is passed over. */
export function printedNumber(text: unknown, factor = 1): number | undefined {
  const value = numberIn(parseQuantity(String(text).trim().replace(/\*$/, ""), "."), "value");
  return value && scaled(value, factor);
}

/** A log may hold many runs: the next one starts where a key comes again. */
export function runsOfFigures(figures: readonly Figure[]): StatedRun[] {
  const runs: { values: Values; place: string }[] = [];
  for (const [key, value, place] of figures) {
    if (value === undefined) continue;
    if (runs.length === 0 || runs.at(-1)?.values[key] !== undefined) runs.push({ values: {}, place });
    Object.assign(runs.at(-1)?.values ?? {}, { [key]: value });
  }
  return runs;
}
