/** Predicts whether a launch finds its compiled model on disk, which makes it start sooner. */
import { isEqual, omit } from "es-toolkit";
import { canonical, DESCRIPTIVE_KNOBS } from "../domain/knobs.js";
import { cellOf, type Point } from "../domain/point.js";
import { isPair, SIDES, workerOf } from "../domain/serving.js";
import { USUAL_DEFAULTS } from "./engine.js";
import { engineTraitsOf } from "./registry.js";

/** These describe a cell without changing what is compiled. The release is compared apart, as it may not be known yet. */
const NOT_COMPILED = [
  "gpus",
  ...DESCRIPTIVE_KNOBS.filter((knob) => knob !== "gpu" && knob !== "engine" && knob !== "precision"),
];

/** What decides the compiled code of each of a cell's workers. A worker that compiles nothing has no key. */
function keysOf(cell: Point): object[] {
  const { compileCache } = engineTraitsOf(cell);
  if (!compileCache) return [];
  const workers = isPair(cell) ? SIDES.map((side) => workerOf(cell, side)) : [cell];
  return workers.filter(compileCache.compiles).map((worker) => {
    const knobs = canonical({ ...USUAL_DEFAULTS, ...cellOf(worker) });
    return omit(knobs, [...NOT_COMPILED, ...compileCache.ignoredKnobs(worker)]);
  });
}

/**
 * Whether `cell` starts without compiling, once the `launched` cells of the same model have started. That holds too for
 * a cell that never compiles. A knob that is not known to leave the cache valid is taken to need a new compilation.
 */
export function reusesCompileCache(cell: Point, launched: readonly Point[]): boolean {
  const { engine_version: release } = cell;
  const cached = launched
    .filter(({ engine_version: other = release }) => release === undefined || other === release)
    .flatMap(keysOf);
  return keysOf(cell).every((key) => cached.some((other) => isEqual(key, other)));
}
