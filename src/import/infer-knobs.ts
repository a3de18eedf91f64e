/** Compares the runs of all files. An unknown column, or the rest of a label or path, that sets runs apart becomes a knob. */

import { group, groups } from "d3-array";
import { isNotNil, maxBy, memoize, uniq } from "es-toolkit";
import { cellKey, setupKey } from "../domain/cell.js";
import { knobsWhere } from "../domain/knobs.js";
import type { Point, Value } from "../domain/point.js";
import { squeezed } from "./settings.js";
import type { ImportedRun } from "./supply-settings.js";
import { looksChosen } from "./tables/numbers.js";

type Getter = (run: ImportedRun) => Value | undefined;

/** Each unknown column costs a pass over all runs. */
const MAX_EXTRAS = 50;

/** Mean lengths wander from run to run, so they count here only by their power of two. */
function scenarioKey(point: Point): string {
  const octaves = [point.input_len, point.output_len].map((length = 0) => Math.round(Math.log2(length)));
  return JSON.stringify([point.model, point.workload, point.scenario, octaves]);
}

function distinct(runs: readonly ImportedRun[], pick: Getter): number {
  return new Set(runs.map(pick)).size;
}

function cellsOf(runs: readonly ImportedRun[]): ImportedRun[][] {
  return [...group(runs, ({ point }) => scenarioKey(point) + cellKey(point)).values()];
}

/** Whether it differs between runs that would otherwise be repeats. */
function splitsRepeats(cell: readonly ImportedRun[], pick: Getter): boolean {
  return groups(cell, ({ point }) => setupKey(point)).some(([, repeats]) => distinct(repeats, pick) > 1);
}

/** Whether it differs within a cell, and does not merely name the load, as `low` and `high` do. */
function setsApart(cell: readonly ImportedRun[], pick: Getter): boolean {
  const loads = distinct(cell, ({ point }) => setupKey(point));
  const values = distinct(cell, pick);
  return values > 1 && (values < loads || splitsRepeats(cell, pick));
}

/** False for measured numbers, dates and hashes, which differ between repeats without being settings. */
function mayBeChosen(value: Value | undefined): boolean {
  if (typeof value === "number") return looksChosen(value);
  return !/\d{4}[-/]\d\d|\d\d:\d\d|^(?=.*\d)[\da-f-]{7,}$/i.test(String(value));
}

/** Whether no value ever occurs twice, as with an id. A knob's values would recur at each load. */
function isPerRun(cell: readonly ImportedRun[], pick: Getter): boolean {
  const loads = distinct(cell, ({ point }) => setupKey(point));
  return loads > 1 && cell.length >= 2 * loads && distinct(cell, pick) === cell.length;
}

function assign(runs: readonly ImportedRun[], key: string, pick: Getter, note: string): void {
  for (const run of runs) {
    const value = pick(run);
    if (value === undefined || Object.hasOwn(run.point, key)) continue;
    run.point[key] = value;
    run.reading.note(note);
  }
}

/** `H100`, `h100` and `H100.` are one name, and get the spelling that most runs use. */
export function settleSpellings(runs: readonly ImportedRun[]): void {
  const plain = (name: string) =>
    name.normalize("NFKC").toLowerCase().replaceAll(/\s+/g, " ").replace(/\.$/, "");
  for (const key of ["model", "workload", "scenario", ...knobsWhere(({ type }) => type === "text")]) {
    const spellings = group(
      runs.filter(({ point }) => point[key] !== undefined),
      ({ point }) => String(point[key]),
    );
    for (const alike of group(spellings, ([name]) => plain(name)).values()) {
      const [usual = ""] = maxBy(alike, ([, users]) => users.length) ?? [];
      for (const run of alike.flatMap(([name, users]) => (name === usual ? [] : users))) {
        run.reading.note(`${key} "${run.point[key]}" was taken to be "${usual}"`);
        run.point[key] = usual;
      }
    }
  }
}

/** A model that only a label or path names gets the full name that it abbreviates, if one is known. */
export function settleModels(runs: readonly ImportedRun[], wanted: string | undefined): void {
  const names = uniq([...runs.map(({ point }) => point.model?.toString()), wanted].filter(isNotNil));
  const sizeOf = (name: string) => /([\d.]+)b(?![a-z\d])/i.exec(name)?.[1];
  const abbreviates = (short: string, long: string) => {
    const letters = [...squeezed(short)];
    for (const letter of squeezed(long)) if (letter === letters[0]) letters.shift();
    return letters.length === 0 && (sizeOf(short) ?? sizeOf(long)) === sizeOf(long);
  };
  const fullName = memoize((named: string) => {
    const known = names.filter(
      (name) => abbreviates(named, name) || (name === wanted && abbreviates(name, named)),
    );
    if (known.length === 0) names.push(named);
    return known.length === 1 ? known[0] : (known.find((name) => name === wanted) ?? named);
  });
  const pick: Getter = ({ namedModel }) => namedModel && fullName(namedModel);
  assign(runs, "model", pick, "the model was taken from a label or the path");
}

/** Makes knobs of the unknown columns that set points apart, and a variant of what is left of labels. */
export function settleKnobs(runs: readonly ImportedRun[]): void {
  const labelRest: Getter = (run) => run.labelRest;
  if (runs.some((run) => run.labelRest !== undefined)) {
    const cells = cellsOf(runs);
    const namesLoads =
      cells.some((cell) => distinct(cell, labelRest) > 1) &&
      !cells.some((cell) => setsApart(cell, labelRest));
    if (!namesLoads) assign(runs, "variant", labelRest, "the rest of each label is kept as its variant");
  }
  const holders = group(
    runs.flatMap((run) => Object.keys(run.extras).map((key) => ({ key, run }))),
    ({ key }) => key,
  );
  let cells: ImportedRun[][] | undefined;
  for (const [i, [key, held]] of [...holders].entries()) {
    if (i >= MAX_EXTRAS) {
      for (const { run } of held)
        run.reading.note(`only the first ${MAX_EXTRAS} unknown columns were tried as knobs`);
      continue;
    }
    const pick: Getter = ({ extras, point }) =>
      Object.hasOwn(extras, key) && !Object.hasOwn(point, key) ? extras[key] : undefined;
    const values = held.map(({ run }) => pick(run));
    cells ??= cellsOf(runs);
    const test = values.some((value) => typeof value === "number") ? splitsRepeats : setsApart;
    // Runs whose path names no engine are not evidence of a second engine.
    const isEngine = key.startsWith("engine");
    const compared = isEngine ? cells.map((cell) => cell.filter((run) => pick(run) !== undefined)) : cells;
    const isKnob =
      values.every(mayBeChosen) && compared.some((cell) => test(cell, pick) && !isPerRun(cell, pick));
    if (isKnob) {
      const remedy = "map it to scenario or ignore under columns if it is not";
      assign(runs, key, pick, `${key} sets points apart, so it is a knob; ${remedy}`);
      cells = undefined;
    } else if (!isEngine) {
      for (const { run } of held) run.reading.note("not used", key);
    }
  }
}

/** `baseline/rate4.json` and `tuned/rate4.json` are two cells, though neither file says so. */
export function settlePathVariants(runs: readonly ImportedRun[]): void {
  const rests = [...new Set(runs.map(({ pathRest }) => pathRest).filter(isNotNil))];
  if (rests.length < 2) return;
  const everywhere = new Set(rests[0]?.filter((word) => rests.every((rest) => rest.includes(word))));
  const pick: Getter = ({ pathRest }) =>
    [...new Set(pathRest)].filter((word) => !everywhere.has(word)).join("_") || undefined;
  const cells = cellsOf(runs).filter((cell) => setsApart(cell, pick));
  const remedy = "give the files one variant with --set to pool them as repeats";
  assign(cells.flat(), "variant", pick, `the rest of the path is kept as a variant; ${remedy}`);
}
