/** Compares two runs or sets of results, before and after a change. The keys of the result are a promise. */
import { mapValues } from "es-toolkit";
import { cellNamer } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import type { Measurement } from "../domain/measurement.js";
import { counted } from "../domain/phrases.js";
import type { Point, Value } from "../domain/point.js";
import { scenarioConflicts } from "../domain/scenario.js";
import { parseSlo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { readInputs } from "../import/read.js";
import type { Interval } from "../model/types.js";
import {
  asShares,
  type ChangeStatus,
  compareSides,
  DEFAULT_MARGIN,
  type Side,
} from "../report/analysis/before-after.js";
import { crashesOf } from "../report/analysis/points.js";
import { byVersion, lastDateOf } from "../report/analysis/versions.js";
import type { Screen } from "../report/blocks.js";
import { comparisonScreen, type LoadChange, loadChangesOf } from "../report/sections/comparison.js";
import { isRunDirectory, readRun } from "../store/directory.js";
import { measurementsOf, stateOf } from "../store/state.js";
import { filterPoints, pickScenario } from "../study/select-points.js";

/** Changes are shares with their 90% intervals: −0.1 is a loss of 10%. */
export interface CompareResult {
  readonly status: ChangeStatus;
  readonly verdict: string;
  readonly slo: string;
  readonly margin: number;
  /** The change in capacity per GPU, over all matched cells. */
  readonly change: Interval | null;
  readonly before: { readonly path: string; readonly points: number; readonly date?: string };
  readonly after: CompareResult["before"];
  /** The knobs that are constant on each side, but differ between the sides. */
  readonly changed: Readonly<Record<string, { readonly before?: Value; readonly after?: Value }>>;
  /** One for each matched cell, the worst first. */
  readonly changes: readonly {
    readonly cell: string;
    readonly status: ChangeStatus;
    readonly change?: Interval;
    /** Capacities are per GPU. */
    readonly capacity?: { readonly before: number; readonly after: number; readonly unit: string };
    /** Why there is no `change`. */
    readonly reason?: string;
    readonly loads: readonly LoadChange[];
  }[];
  readonly unmatched: { readonly before: readonly string[]; readonly after: readonly string[] };
  readonly warnings: readonly string[];
}

export type CompareOptions = Pick<Study, "slo" | "model" | "where" | "set" | "columns"> & {
  readonly margin?: number;
};

interface ReadSide extends Side {
  readonly path: string;
  readonly scenario: Point;
  readonly slo?: Study["slo"];
  readonly date?: string;
  readonly warnings: readonly string[];
}

export async function compareResults(
  paths: readonly [string, string],
  { margin = DEFAULT_MARGIN, ...study }: CompareOptions,
): Promise<{ result: CompareResult; screen: Screen }> {
  if (!(margin > 0 && margin < 1))
    throw new InputError(`the margin is ${margin}; give a share between 0 and 1, such as 0.1`);
  const [before, after] = [await readSide(paths[0], study), await readSide(paths[1], study)];
  const terms = study.slo ?? before.slo ?? after.slo;
  if (!terms)
    throw new InputError(
      "capacity is the load that holds an SLO, and none is given; add one such as --slo 'ttft_p95<500'",
    );
  const slo = parseSlo(terms);
  const conflicts = scenarioConflicts(before.scenario, after.scenario).filter((key) => key !== "model");
  if (conflicts.length > 0) {
    const differences = conflicts.map(
      (key) => `${key} is ${before.scenario[key] ?? "unstated"}, then ${after.scenario[key] ?? "unstated"}`,
    );
    throw new InputError(
      `${before.path} and ${after.path} are of different workloads: ${differences.join("; ")}. Measure both under one`,
    );
  }

  const compared = compareSides(before, after, slo, margin);
  const simulated = [before, after].filter(({ measurements }) =>
    measurements.some(({ basis }) => basis === "simulated"),
  );
  const comparison = simulated.length === 1 ? { ...compared, status: "unproven" as const } : compared;
  const isOtherModel = scenarioConflicts(before.scenario, after.scenario).includes("model");
  const caveats = [
    ...new Set(simulated.map(({ path }) => `${path} is simulated, so it says nothing of a real server.`)),
    ...(isOtherModel ? [`The model differs: ${before.scenario.model}, then ${after.scenario.model}.`] : []),
    ...(!study.slo && after.slo && parseSlo(after.slo).text !== slo.text
      ? [`${after.path} was tuned for another SLO; both are judged by that of ${before.path}.`]
      : []),
  ];
  const [first, second] = [before, after].map(({ path, date, measurements }) => ({
    path,
    date,
    points: measurements.length,
  })) as [CompareResult["before"], CompareResult["after"]];
  const settingOf = ({ measurements }: Side, knob: string) => measurements[0]?.point[knob];
  const changed = Object.fromEntries(
    comparison.changed.map((knob) => [
      knob,
      { before: settingOf(before, knob), after: settingOf(after, knob) },
    ]),
  );
  const warnings = [...new Set([...before.warnings, ...after.warnings])];
  const screen = comparisonScreen(comparison, {
    slo,
    margin,
    before: first,
    after: second,
    changed,
    caveats,
    warnings,
  });
  const { cells, unmatched, change, status } = comparison;
  const nameOf = cellNamer([...cells.map(({ cell }) => cell), ...unmatched.before, ...unmatched.after]);
  const result: CompareResult = {
    status,
    verdict: `${screen.headline}: ${screen.verdict}`,
    slo: slo.text,
    margin,
    change: change ? asShares(change) : null,
    before: first,
    after: second,
    changed,
    changes: cells.map((matched) => {
      const about = { cell: nameOf(matched.cell), status: matched.status };
      const loads = loadChangesOf(matched, slo);
      if (matched.change.kind !== "estimated") return { ...about, reason: matched.change.reason, loads };
      const { capacity, before: was, unit } = matched.change;
      const amounts =
        was === undefined ? undefined : { before: was, after: was * Math.exp(capacity.value), unit };
      return { ...about, change: asShares(capacity), capacity: amounts, loads };
    }),
    unmatched: mapValues(unmatched, (points) => points.map(nameOf)),
    warnings: [...caveats, ...warnings],
  };
  return { result, screen };
}

async function readSide(path: string, study: Study): Promise<ReadSide> {
  const { all, ...side } = isRunDirectory(path) ? runSide(path) : await filesSide(path, study);
  const { kept, scenario, warnings } = pickScenario(filterPoints(all, study), side.scenario);
  if (kept.length === 0 && !side.crashes?.length)
    throw new InputError(
      `${path} holds no measurements to compare; name a run that has trials, or benchmark results`,
    );
  const { measurements, note } = newestOf(kept, path);
  const date = (side.date ?? lastDateOf(measurements))?.slice(0, 10);
  return { ...side, path, measurements, scenario, date, warnings: [...side.warnings, ...warnings, ...note] };
}

type Unpicked = Omit<ReadSide, "path" | "measurements"> & { readonly all: readonly Measurement[] };

/** Where a run has trials of its own, its imported points were only hints. */
function runSide(directory: string): Unpicked {
  const run = readRun(directory);
  const { trials, imported, study } = stateOf(run);
  const told = run.events.findLast((event) => event.event === "told");
  return {
    all: trials.length > 0 ? measurementsOf(trials) : imported,
    crashes: crashesOf({ trials }),
    scenario: run.scenario,
    slo: study.slo,
    date: run.source.dateOf?.(told?.at),
    warnings: run.notices,
  };
}

async function filesSide(path: string, study: Study): Promise<Unpicked> {
  const { measurements, warnings } = await readInputs([{ path }], study);
  return { all: measurements, scenario: {}, warnings };
}

function newestOf(all: readonly Measurement[], path: string) {
  const versions = byVersion(all);
  if (versions === undefined)
    throw new InputError(
      `${path} spans engine versions whose order is not known; keep one version on each side`,
    );
  const [version, measurements] = versions.at(-1) ?? [];
  if (versions.length < 2 || !measurements) return { measurements: all, note: [] };
  const note = `${path} spans ${counted(versions.length, "engine version")}; only the newest, ${version}, is compared.`;
  return { measurements, note: [note] };
}
