/** Reads result files, folders and globs into measurements, and says what it inferred and what it left out. */
import { createHash } from "node:crypto";
import { realpath } from "node:fs/promises";
import { dirname, sep } from "node:path";
import { group } from "d3-array";
import { compact, mapKeys, noop, omitBy, union } from "es-toolkit";
import type { AblationRow, InterferenceRow } from "../domain/analysis-rows.js";
import { cellKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import type { Measurement } from "../domain/measurement.js";
import { counted } from "../domain/phrases.js";
import { loadOf, type Point, setupOf, statesGpus } from "../domain/point.js";
import type { Source } from "../domain/study-schema.js";
import { filesAt } from "../io/find-files.js";
import { BAD_BYTE, decodeText, readBytes, readText, splitLines, UnrelatedFile } from "../io/read-text.js";
import { isSecretName } from "../io/secrets.js";
import { speculationDoubt } from "./check-run.js";
import { withoutCopies, withPartsAttached } from "./duplicate-runs.js";
import { parseResults } from "./formats.js";
import { settleKnobs, settleModels, settlePathVariants, settleSpellings } from "./infer-knobs.js";
import { parseQueries } from "./queries.js";
import { canonicalKey } from "./settings.js";
import { type Parsed, type Reading, withDoubt } from "./stated-run.js";
import { type ImportedRun, withSettings } from "./supply-settings.js";
import { understanding } from "./tables/columns.js";

export interface Inputs {
  readonly measurements: Measurement[];
  readonly ablation: AblationRow[];
  readonly interference: InterferenceRow[];
  readonly warnings: string[];
  /** What was inferred, what is still unknown, and the files that were skipped. */
  readonly notes: string[];
  readonly files: { path: string; format: string; sha256: string; points: number }[];
}

interface ReadOptions {
  /** A header, and its point key or `ignore`. */
  readonly columns?: Record<string, string>;
  /** Supplies what a file lacks. */
  readonly set?: Point;
  /** The full name of a model that paths may abbreviate. */
  readonly model?: string;
  readonly maxRuns?: number;
}

class TooManyRuns extends InputError {}

interface FileRead {
  readonly parsed: Parsed;
  readonly sha256: string;
  readonly runs: readonly ImportedRun[];
  readonly reading: Reading & { readonly warnings: string[]; readonly notes: Map<string, string[]> };
}

/** A recommendation from this many different runs takes about 25 s and 600 MB. */
const MAX_RUNS = 30_000;

/** How many files or warnings a message names before it counts the rest. */
const LISTED = 20;

export async function readInputs(sources: readonly Source[], options: ReadOptions = {}): Promise<Inputs> {
  const { columns = {}, maxRuns = MAX_RUNS } = options;
  let count = 0;
  const expect = (more: number) => {
    if (count + more <= maxRuns) return;
    throw new TooManyRuns(
      `the input is above the limit of ${counted(maxRuns, "run")} for one answer; save a part of it with tune import --model, --where and --out, and give that`,
    );
  };
  // A wrong mapping is the study's fault, and must not be blamed on each file in turn.
  understanding(columns);
  const files: FileRead[] = [];
  const unrelated: string[] = [];
  const broken: string[] = [];
  for (const { path, isNamed, set } of await filesOf(sources, options.set)) {
    try {
      files.push(await readFile(set, readingOf(path, columns, expect)));
      count += files.at(-1)?.runs.length ?? 0;
      expect(0);
    } catch (error) {
      if (isNamed || error instanceof TooManyRuns || !(error instanceof InputError)) throw error;
      if (error instanceof UnrelatedFile) unrelated.push(path);
      else broken.push(error.message);
    }
  }
  if (files.length === 0 && sources.length > 0) {
    throw new InputError(
      broken[0] ??
        `no benchmark results are among ${listed(unrelated)}; docs/existing-results.md lists the formats`,
    );
  }
  settleSpellings(files.flatMap(({ parsed, runs }) => (parsed.isExact ? [] : runs)));
  const stated = files.flatMap((file) => file.runs);
  settleModels(stated, options.model);
  const runs = withoutCopies(withPartsAttached(stated));
  settleKnobs(runs);
  settlePathVariants(runs);
  const runsOfFile = group(runs, ({ reading }) => reading);
  // A log may state the launch flags or the data set of a run in another file, so this comes after the merging.
  for (const { point, mayBeRandom } of runs)
    Object.assign(point, withDoubt(point, speculationDoubt(point, mayBeRandom)));
  for (const [reading, own] of runsOfFile) {
    for (const [doubt, [first, ...more]] of group(own, ({ point }) => point.doubt)) {
      const where = `${first?.place}${more.length > 0 ? ` and ${counted(more.length, "more run")}` : ""}`;
      if (doubt !== undefined) reading.warn(`${where} cannot prove an SLO: ${doubt}`);
    }
  }
  return {
    measurements: runs.map(measurementOf),
    ablation: files.flatMap(({ parsed }) => parsed.ablation ?? []),
    interference: files.flatMap(({ parsed }) => parsed.interference ?? []),
    warnings: [
      ...broken.map((message) => `${message} (the file was left out)`),
      ...pooledLoads(runs),
      ...files.flatMap(({ reading }) => shortened(reading.warnings, reading.path)),
    ],
    notes: [
      ...notesOf(files),
      ...Object.keys(options.set ?? {})
        .filter(isSecretName)
        .map((name) => `${name} is a secret and no setting, so it was left out`),
      ...unknowns(runs),
      ...(unrelated.length > 0 ? [`skipped, as holding no results: ${listed(unrelated)}`] : []),
    ],
    files: files.map(({ parsed: { format }, sha256, reading }) => ({
      path: reading.path,
      format,
      sha256,
      points: runsOfFile.get(reading)?.length ?? 0,
    })),
  };
}

/** A point that was exported as simulated or fitted does not become a measurement by being read back. */
function measurementOf({ point, timings }: ImportedRun): Measurement {
  if (point.evidence === "simulated" || point.evidence === "fitted") return { point, basis: "simulated" };
  return timings ? { point, timings } : { point };
}

/** The scenario, cell and load of each row of a table, in row order. Results, if there are any, are left out. */
export async function readQueries(path: string): Promise<Point[]> {
  const reading = readingOf(path);
  const parsed = parseQueries(await readText(path), reading);
  const runs = withSettings(parsed, {}, reading);
  settleKnobs(runs);
  return runs.map(({ point }) => setupOf(point));
}

/** Each file once. Where sources overlap, the file gets the `set` of each, and a later one wins. */
async function filesOf(sources: readonly Source[], common: Point = {}) {
  const canonical = (set: Point = {}): Point =>
    mapKeys(
      omitBy(set, (_, name) => isSecretName(String(name))),
      (_, name) => canonicalKey(String(name)),
    );
  const files = new Map<string, { path: string; isNamed: boolean; set: Point }>();
  for (const source of sources) {
    for (const found of await filesAt(source.path)) {
      const identity = await realpath(found.path).catch(() => found.path);
      const earlier = files.get(identity) ?? { ...found, set: canonical(common) };
      const set = { ...earlier.set, ...canonical(source.set) };
      files.set(identity, { path: earlier.path, isNamed: earlier.isNamed || found.isNamed, set });
    }
  }
  return files.values();
}

function readingOf(path: string, columns = {}, expect: Reading["expect"] = noop): FileRead["reading"] {
  const warnings: string[] = [];
  const notes = new Map<string, string[]>();
  const note = (text: string, ...items: string[]) => notes.set(text, union(notes.get(text) ?? [], items));
  return { path, columns, expect, warnings, notes, warn: (text) => warnings.push(text), note };
}

async function readFile(set: Point, reading: FileRead["reading"]): Promise<FileRead> {
  const { path } = reading;
  const bytes = await readBytes(path);
  const text = decodeText(bytes, path);
  const parsed = parseResults(text, reading);
  if (text.includes(BAD_BYTE)) {
    const line = splitLines(text.slice(0, text.indexOf(BAD_BYTE))).length;
    reading.warn(
      `${path}:${line}: bytes that are not UTF-8 were read as ${BAD_BYTE}; save the file as UTF-8`,
    );
  }
  const sha256 = createHash("sha256").update(bytes).digest("hex");
  return { parsed: { ...parsed, runs: [] }, sha256, runs: withSettings(parsed, set, reading), reading };
}

function listed(paths: readonly string[]): string {
  const more = paths.length - LISTED;
  return paths.slice(0, LISTED).join(", ") + (more > 0 ? ` and ${counted(more, "more file")}` : "");
}

/** A file or two by name, and more by their count and their common folder. */
function whereIn(paths: readonly string[]): string {
  if (paths.length <= 2) return paths.join(" and ");
  const folders = dirname(paths[0] ?? "")
    .split(sep)
    .map((_, i, parts) => parts.slice(0, i + 1).join(sep) + sep);
  const common = folders.findLast((folder) => paths.every((path) => path.startsWith(folder)));
  return `${counted(paths.length, "file")}${common === undefined ? "" : ` in ${common}`}`;
}

function shortened(warnings: readonly string[], path: string): string[] {
  const rest = `${path}: and ${counted(warnings.length - LISTED, "more warning")}`;
  return warnings.length > LISTED ? [...warnings.slice(0, LISTED), rest] : [...warnings];
}

/** One line for each note, however many files it is about. */
function notesOf(files: readonly FileRead[]): string[] {
  const notes = files.flatMap(({ reading: { notes, path } }) =>
    [...notes].map(([text, items]) => ({ path, text: compact([text, items.join(", ")]).join(": ") })),
  );
  return [...group(notes, ({ text }) => text)].map(
    ([text, same]) => `${whereIn(same.map(({ path }) => path))}: ${text}`,
  );
}

/** Runs of one cell that state no load are pooled as repeats. If their sizes differ, they probably are not. */
function pooledLoads(runs: readonly ImportedRun[]): string[] {
  const unloaded = runs.filter(({ point }) => loadOf(point) === undefined);
  const cells = [...group(unloaded, ({ point }) => cellKey(point)).values()];
  const [run] = cells.find((cell) => new Set(cell.map(({ point }) => point.num_requests)).size > 1) ?? [];
  const remedy = "add a concurrency or request_rate column, or map a column to one under columns";
  return run
    ? [`${run.reading.path}: runs of different sizes state no load, so they count as repeats; ${remedy}`]
    : [];
}

function unknowns(runs: readonly ImportedRun[]): string[] {
  const lacking = ({ point }: ImportedRun) =>
    [
      ...["model", "gpu", "input_len", "output_len"].filter((key) => point[key] === undefined),
      ...(statesGpus(point) ? [] : ["tp (1 GPU is assumed)"]),
      ...(loadOf(point) === undefined ? ["the load (request_rate or concurrency)"] : []),
    ].join(", ");
  return [...group(runs, lacking)].flatMap(([keys, some]) => {
    const where = whereIn([...new Set(some.map(({ reading }) => reading.path))]);
    return keys === "" ? [] : [`${where}: still unknown: ${keys}; supply what you know with --set key=value`];
  });
}
