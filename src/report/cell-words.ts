/** Cells as a person would say them: "TP 2, 64 sequences". Files and JSON keep a cell's name, `tp2_mns64`. */
import { group } from "d3-array";
import { partition, upperFirst } from "es-toolkit";
import { findGpu } from "../catalog/gpus.js";
import { cellNamer, varyingKnobs } from "../domain/cell.js";
import { canonical, knobOf } from "../domain/knobs.js";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import { cellOf, columnsOf, gpusOf, type Point, type Value } from "../domain/point.js";
import { isPair, SIDES } from "../domain/serving.js";
import type { Context } from "../domain/study-context.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { DEFAULT_ENGINE, defaultKnobs, engineKindOf } from "../engines/registry.js";
import type { Findings } from "./analysis/findings.js";

/** How a flag of the user's own, whose default is not known, says that it is off. */
export const isOff = (value: Value | undefined) => /^(false|off|none|no|disabled)$/i.test(String(value));

const MOST_VARIANTS = 4;

export const DEFAULTS = "default settings";
export const UNSTATED = "the server";

/** What decides which of a cell's settings are worth a word. */
export interface Surroundings {
  /** The knobs that differ among the cells in view. A GPU, a version or an unknown column is named only then. */
  readonly varying: readonly string[];
  readonly engine?: EngineConfig["kind"];
  readonly context?: Context;
}

/** `TP 2`, `64 sequences`, `no prefix caching`. */
export function settingInWords(name: string, value: Value): string {
  const knob = knobOf(name);
  if (name === "gpus") return counted(Number(value), "GPU");
  const words = knob?.words ?? name;
  if (value === true) return words;
  if (value === false || (knob && value === "none") || value === knob?.off?.value) return `no ${words}`;
  if (knob === undefined) return `${name}=${value}`;
  const format = knob.type === "share" ? formatPercent : formatNumber;
  const shown = typeof value === "number" ? format(value) : value;
  // A value may already end in the phrase's noun, as `noop_connector` does.
  if (knob.phrase)
    return shown.endsWith(knob.phrase.slice(3) || " ") ? shown : knob.phrase.replace("{}", () => shown);
  if (typeof value !== "number") return `${words} ${shown}`;
  return `${shown} ${value === 1 ? words.replace(/s\b/, "") : words}`;
}

/** Only what differs from the engine's defaults. */
export function cellInWords(point: Point, { varying, engine, context }: Surroundings): string {
  const cell = canonical(cellOf(point));
  const kind = engine ?? (cell.engine === undefined ? DEFAULT_ENGINE : engineKindOf(cell));
  const defaults: Point = kind ? defaultKnobs(kind, findGpu(cell.gpu ?? "", context)) : {};
  const isSaid = (name: string) => {
    const [knob, value] = [knobOf(name), cell[name]];
    if (name === "gpus") return value !== gpusOf({ ...cell, gpus: undefined });
    if (knob === undefined) return varying.includes(name) && !isOff(value);
    if (knob.descriptive) return varying.includes(name);
    return value !== (defaults[name] ?? knob.neutral ?? knob.off?.value);
  };
  const stated = columnsOf([cell]);
  const [ofSides, others] = partition(stated.filter(isSaid), (name) => sideOf(name) !== undefined);
  const parts = [pairInWords(cell, ofSides), ...others.map((name) => settingInWords(name, cell[name] ?? ""))];
  const statesSettings = stated.some((name) => name !== "gpus" && !knobOf(name)?.descriptive);
  return parts.filter(Boolean).join(", ") || (statesSettings ? DEFAULTS : UNSTATED);
}

function sideOf(name: string): string | undefined {
  return knobOf(name) && SIDES.find((side) => name.startsWith(`${side}_`));
}

/** `2 prefill workers (TP 4) + 1 decode worker (TP 8, DP attention)`. With no prefill workers there is no pair. */
function pairInWords(cell: Point, names: readonly string[]): string {
  if (!isPair(cell) && cell.prefill_workers !== undefined) return "";
  const sides = SIDES.map((side) => {
    const workers = `${side}_workers`;
    const layout = names
      .filter((name) => sideOf(name) === side && name !== workers)
      .map((name) => settingInWords(name, cell[name] ?? ""));
    if (cell[workers] === undefined) return layout.join(", ");
    const inside = layout.map((words) => words.replace(`${side} `, "")).join(", ");
    return settingInWords(workers, cell[workers]) + (inside && ` (${inside})`);
  });
  return sides.filter(Boolean).join(" + ");
}

/** What `point` sets otherwise than `from` does: `TP 1, eager mode`. */
export function changesInWords(point: Point, from: Point): string {
  const changed = varyingKnobs([canonical(from), canonical(point)]);
  return changed
    .filter((name) => name !== "gpus" || changed.length === 1)
    .map((name) => {
      const value = name === "gpus" ? gpusOf(point) : (point[name] ?? knobOf(name)?.neutral);
      return value === undefined ? `${knobOf(name)?.words ?? name} unstated` : settingInWords(name, value);
    })
    .join(", ");
}

/** How `others` differ from `from`: `with 128 or 512 sequences`, `in 6 more cells that differ in sequences and eager mode`. */
export function variantsInWords(others: readonly Point[], from: Point): string {
  const knobs = varyingKnobs([from, ...others].map(canonical));
  const changes = others.map((other) => changesInWords(other, from));
  if (others.length > 1 && (knobs.length > 1 || others.length > MOST_VARIANTS)) {
    const names = knobs.map((name) => knobOf(name)?.words ?? name);
    return `in ${counted(others.length, "other cell")} that differ only in ${new Intl.ListFormat("en-GB").format(names)}`;
  }
  const ordered = changes.sort((a, b) =>
    a.replaceAll(",", "").localeCompare(b.replaceAll(",", ""), "en", { numeric: true }),
  );
  // Numbers that count the same thing share their noun.
  return `with ${ordered.join(" or ").replace(/(?<=\d) ([^\d]+) or (?=[\d,.]+ \1)/g, " or ")}`;
}

const GLOSSARIES = new WeakMap<Findings, ReturnType<typeof glossaryOf>>();

/** The words for each cell that a run met, by name. */
function glossaryOf({ answer, trials, measurements, nameOf, source, study, context }: Findings) {
  const points = [...answer.ranking, ...measurements].map(({ point }) => point);
  // A trial's setup lacks what only its server could tell, such as the version.
  const failed = trials.flatMap(({ setup, outcome }) => (outcome.kind === "failed" ? [setup] : []));
  const varying = varyingKnobs([...points, ...failed.map((setup) => ({ ...points[0], ...setup }))]);
  const surroundings = { varying, engine: study.engine?.kind, context };
  const wordsOf = (point: Point) => {
    const words = cellInWords(point, surroundings);
    // An ablation table may know a cell only by its label.
    return words === UNSTATED ? (source.labelOf?.(point) ?? words) : words;
  };
  return { surroundings, byName: wordsByName(points, nameOf, wordsOf) };
}

/** Two cells that would read alike keep their names too. */
function wordsByName(
  points: readonly Point[],
  nameOf: (point: Point) => string,
  wordsOf: (point: Point) => string,
) {
  const cells = new Map(points.map((point) => [nameOf(point), point]));
  const entries = [...group(cells, ([, point]) => wordsOf(point))].flatMap(([words, named]) =>
    named.map(([name]) => [name, named.length > 1 ? `${words} (${name})` : words] as const),
  );
  return new Map(entries);
}

/** Tells these cells, which belong to no one run. */
export function tellerOf(cells: readonly Point[]): (cell: Point) => string {
  const [nameOf, varying] = [cellNamer(cells), varyingKnobs(cells)];
  const byName = wordsByName(cells, nameOf, (cell) => cellInWords(cell, { varying }));
  return (cell) => byName.get(nameOf(cell)) ?? nameOf(cell);
}

function glossaryFor(findings: Findings) {
  const glossary = GLOSSARIES.get(findings) ?? glossaryOf(findings);
  GLOSSARIES.set(findings, glossary);
  return glossary;
}

/** A point's cell in words, as every part of one report says it. */
export function tell(point: Point, findings: Findings): string {
  const { byName, surroundings } = glossaryFor(findings);
  return byName.get(findings.nameOf(point)) ?? cellInWords(point, surroundings);
}

/** A sentence from elsewhere, with the cells that it names put in words. A name that is a plain word must head a clause. */
export function retold(sentence: string, findings: Findings): string {
  const { byName } = glossaryFor(findings);
  return sentence.replace(/[^\s,:;]+(?=( at |:)?)/g, (word, headsClause, at) => {
    const words = headsClause || /[\d_]/.test(word) ? byName.get(word) : undefined;
    if (words === undefined || word === "server") return word;
    return at === 0 && /^(default|the) /.test(words) ? upperFirst(words) : words;
  });
}
