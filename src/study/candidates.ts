/** The cells and loads that a study allows: from its space, from its results, and from its baseline. */
import { isNotNil, mapValues, maxBy, minBy, omitBy, uniqBy } from "es-toolkit";
import { findGpu } from "../catalog/gpus.js";
import { atBaselinePrecision, withoutImpliedCache } from "../catalog/named-precision.js";
import { cellKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import { canonical, knobOf } from "../domain/knobs.js";
import {
  type Cell,
  loadKeys,
  loadOf,
  type Point,
  partOf,
  type Setup,
  setupOf,
  type Value,
} from "../domain/point.js";
import { cellsOf, ENGINE_DEFAULT, isEngineDefault, type LoadRange, listsOf } from "../domain/space.js";
import type { Study } from "../domain/study-schema.js";
import { DEFAULT_ENGINE, defaultKnobs, isTemplate, namedAs } from "../engines/registry.js";
import type { Candidates, Grid } from "../model/types.js";
import { setupsOf } from "../model/types.js";
import type { Problem } from "../search/types.js";
import { whyNotSimulated } from "../sim/profile.js";
import { customGpuOf, describeHardware, gpuNameOf } from "./hardware.js";
import { defaultReference, UNSET } from "./reference.js";
import { matchesValue, withinLimits } from "./select-points.js";
import { spaceOf } from "./space.js";
import { completed, contextOf, requireWorkload } from "./subject.js";
import type { Known, ResolvedStudy } from "./trial-source.js";

/** Where the sides of a pair start, so that one prefill worker is all that it takes to make one. */
const SMALLEST_PAIR: Cell = { decode_workers: 1, prefill_tp: 1, decode_tp: 1 };

/** The cells that were measured and those of the study's space, which share what all the points agree on. */
export function candidatesAroundResults(run: ResolvedStudy, { study, imported }: Known): Candidates {
  const points = imported.map(({ point }) => point);
  const shared = sharedKnobs(points);
  const measured = points.map((point) => partOf(point, "knob", "price"));
  const space = study.space ?? study.extra_space;
  const listed = (space ? cellsOf(space) : []).map((cell) => ({ ...shared, ...cell }));
  const cells = allowed([...measured, ...listed], run, study);
  const load = statedLoad(study) ?? measuredLoad(points);
  if (load) return { kind: "space", cells, load };
  // The points were all sent at once, or state no load, so only the cell is left to choose.
  const only = points[0] && loadOf(points[0]);
  return { kind: "table", setups: cells.map((cell) => ({ ...cell, ...(only && loadKeys(only)) })) };
}

/** The cells of `space`, and the baseline's. `build` holds what else their measurements will state. */
export function candidatesIn(run: ResolvedStudy, known: Known, build: Point = {}): Candidates {
  const { study } = known;
  const { space, unset, settled } = spaceOf(run, known);
  const points = known.imported.map(({ point }) => point);
  const gpu = gpuNameOf(study);
  // In the spelling of the imported points, so that both count as one GPU.
  const base = {
    gpu: gpu && (points.find((point) => matchesValue(point, "gpu", gpu))?.gpu ?? gpu),
    ...build,
  };
  const asMeasured = (cell: Point) =>
    partOf({ ...base, ...settled(cell as Cell), ...study.set }, "knob", "price");
  const context = contextOf(study, run, run.modelConfig);
  // A template's command is the user's own, so no precision is implied in it.
  const impliesPrecision = !isTemplate(study.engine?.kind);
  const own = allowed(baselineKnobs(Object.keys(space), unset, run, study).map(asMeasured), run, study).map(
    (cell) => (impliesPrecision ? atBaselinePrecision(cell, run.baseline ?? {}, context) : cell),
  );
  const [baseline] = allowed(own, run, study);
  const values = listsOf(space);
  const setupFor = (cell: Point) => allowedSetup(asMeasured(cell), run, study);
  const defaults = mapValues(values, (choices, knob) =>
    nearestDefault(knob, choices, { ...SMALLEST_PAIR, ...engineDefaults(study) }[knob]),
  );
  // The `where` filters choose what may win, so they do not bind the reference.
  const unfiltered = (cell: Point) => {
    const setup = allowedSetup(asMeasured(cell), run, { ...study, where: undefined });
    return setup && impliesPrecision ? withoutImpliedCache(setup, context) : setup;
  };
  const plain = defaultReference({
    values,
    nearest: defaults,
    engineDefaults: engineDefaults(study),
    engine: study.engine,
    context,
    setupOf: unfiltered,
  });
  // A very large space is listed by a sample, which must hold these.
  const notable = [defaults, ...(plain && isIn(values, plain) ? [plain] : [])].map(asMeasured);
  const cells = allowed([...cellsOf(space).map(asMeasured), ...own, ...notable], run, study);
  const reference = baseline ?? (plain && unfiltered(plain));
  const load = statedLoad(study) ?? measuredLoad(points) ?? { kind: "rate" };
  return { kind: "space", cells, grid: { values, defaults, setupOf: setupFor }, load, baseline, reference };
}

function isIn(values: Grid["values"], cell: Cell): boolean {
  const knobs = Object.entries(canonical(cell));
  return knobs.every(([knob, value]) => value !== undefined && values[knob]?.includes(value));
}

function allowedSetup(cell: Point, { scenario }: ResolvedStudy, study: Study): Setup | undefined {
  const stated = omitBy(cell, (value, knob) => isEngineDefault(String(knob), value)) as Point;
  const setup = setupOf({ ...completed(canonical(stated), study, scenario), ...scenario });
  const filters = Object.entries(partOf(study.where ?? {}, "knob"));
  const matches = filters.every(
    ([key, value]) => setup[key] === undefined || value === undefined || matchesValue(setup, key, value),
  );
  return matches && withinLimits(setup, study) ? setup : undefined;
}

function allowed(cells: readonly Point[], run: ResolvedStudy, study: Study): Setup[] {
  return uniqBy(cells.map((cell) => allowedSetup(cell, run, study)).filter(isNotNil), cellKey);
}

function engineDefaults(study: Study): Cell {
  const gpu = gpuNameOf(study);
  const size = gpu === undefined ? undefined : findGpu(gpu, { gpu: customGpuOf(study) });
  return defaultKnobs(study.engine?.kind ?? DEFAULT_ENGINE, size);
}

/** The choice that is nearest to leaving the knob out: the engine's default, else one that says "off", else a middling one. */
function nearestDefault(
  knob: string,
  choices: readonly Value[],
  stated = knobOf(knob)?.off?.value,
): Value | undefined {
  if (choices.includes(ENGINE_DEFAULT)) return ENGINE_DEFAULT;
  if (typeof stated === "number" && choices.every((choice) => typeof choice === "number"))
    return minBy(choices, (choice) => Math.abs(Math.log1p(choice) - Math.log1p(stated)));
  const middle =
    knobOf(knob) && typeof choices[0] === "number" ? choices[(choices.length - 1) >> 1] : undefined;
  return (
    choices.find((choice) => choice === stated) ??
    choices.find((choice) => UNSET.test(String(choice))) ??
    middle ??
    choices[0]
  );
}

/** The baseline's values of the knobs that are searched. One that it leaves out has the engine's default. */
function baselineKnobs(
  searched: readonly string[],
  unset: Cell,
  { baseline, source }: ResolvedStudy,
  study: Study,
): Point[] {
  // A plan can simulate any cell, while trials need an engine to start it.
  if (!baseline || (source.measurer && !study.engine)) return [];
  const values = { ...unset, ...engineDefaults(study), ...namedAs(study.engine?.kind, baseline, searched) };
  return [partOf(Object.fromEntries(searched.map((knob) => [knob, values[knob]])), "knob")];
}

/** The knobs on which all the points agree, which a new cell is taken to share. */
export function sharedKnobs(points: readonly Point[]): Point {
  const knobs = Object.entries(partOf(points[0] ?? {}, "knob"));
  return Object.fromEntries(
    knobs.filter(([key, value]) => key !== "gpus" && points.every((point) => point[key] === value)),
  );
}

export function statedLoad({ load }: Study): LoadRange | undefined {
  const range = load?.request_rate ?? load?.concurrency;
  const kind = load?.request_rate ? "rate" : "concurrency";
  if (!Array.isArray(range)) return range && { kind, ...range };
  const values = [...new Set(range)].sort((a, b) => a - b);
  return { kind, values, min: values[0], max: values.at(-1) };
}

function measuredLoad(points: readonly Point[]): LoadRange | undefined {
  const kinds = points.map((point) => loadOf(point)?.kind);
  const usable = (["rate", "concurrency"] as const).filter((kind) => kinds.includes(kind));
  const kind = maxBy(usable, (candidate) => kinds.filter((other) => other === candidate).length);
  return kind && { kind };
}

export function requireCandidates({ study }: ResolvedStudy, { candidates }: Problem): void {
  if (setupsOf(candidates).length > 0) return;
  throw new InputError(
    `no cell of the space fits ${describeHardware(study)} and the where filters; raise gpus or widen the space`,
  );
}

/** For the sources that can only simulate. */
export function requireSimulation(run: ResolvedStudy, problem: Problem): void {
  const { study, scenario } = run;
  if (scenario.model === undefined || (study.gpu === undefined && !study.space?.gpu)) {
    throw new InputError(
      "there are no measurements, so the model and GPU are needed to simulate; " +
        "give --model, --gpu, --gpus, --input-len and --output-len, or name result files",
    );
  }
  requireWorkload(study, scenario, run.trace);
  requireCandidates(run, problem);
  const obstacleOf = (setup: Setup) => whyNotSimulated({ ...setup, concurrency: 1 }, problem.context);
  const setups = setupsOf(problem.candidates);
  if (setups.every((setup) => obstacleOf(setup) !== undefined)) {
    throw new InputError(
      `no cell can be simulated on ${describeHardware(study)}: ${obstacleOf(setups.at(-1) ?? {})}`,
    );
  }
}
