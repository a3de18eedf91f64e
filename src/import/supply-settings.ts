/**
 * Gives each stated run its settings, and checks its figures. What the file states comes first, then its label, then `set`, then its
 * path. Whatever may or may not be a knob is kept aside, to be settled once every file is read.
 */
import { basename, dirname, resolve, sep } from "node:path";
import { groups } from "d3-array";
import { identity, isNotNil, memoize, omit, pick, pickBy } from "es-toolkit";
import { knobOf } from "../domain/knobs.js";
import { loadOf, type Point, roleOf, setupOf } from "../domain/point.js";
import { checked } from "./check-run.js";
import { chooseReading } from "./choose-reading.js";
import { derive, withoutTallies } from "./derive-results.js";
import { withGpuCount, withPair } from "./gpu-layout.js";
import { connectorOf, type Label, namesConnectors, parseNames } from "./labels.js";
import { kindOf } from "./settings.js";
import { type Parsed, type Reading, type StatedRun, type Values, withoutAbsent } from "./stated-run.js";

export interface ImportedRun extends Pick<StatedRun, "timings" | "place" | "sharedName"> {
  readonly point: Values;
  /** Columns of unknown meaning, which may yet become knobs. */
  readonly extras: Values;
  /** A tool wrote it, or it says that its prompts were random. */
  readonly mayBeRandom?: boolean;
  /** The model that its label or path names, perhaps in brief. */
  readonly namedModel?: string;
  /** The words of its label that name no setting. */
  readonly labelRest?: string;
  /** The words of its path that name no setting. Absent if the file itself states knobs. */
  readonly pathRest?: readonly string[];
  readonly reading: Reading;
}

/** Folders further up name users and projects, not runs. */
const PATH_PARTS = 5;

export function withSettings({ runs, isExact }: Parsed, set: Point, reading: Reading): ImportedRun[] {
  if (isExact) {
    return runs.map((run) => {
      const point = supplied(checked({ source: run.place, ...run.values }, run, reading), set);
      return { point, extras: {}, place: run.place, reading };
    });
  }
  const hasConnectors = namesConnectors(runs.map(({ label }) => label).filter(isNotNil));
  const labelled = runs.map((run) => ({ run, label: labelOf(run, hasConnectors) }));
  // Where labels name the GPU of some runs, the path's is not that of the others.
  const byLabels = labelled.some(({ label }) => label.values.gpu) ? ["gpu", "gpus"] : [];
  const pathOf = memoize((known: Point) => labelOfPath(reading.path, known), {
    getCacheKey: ({ model, gpu, tp }) => `${model} ${gpu} ${tp}`,
  });
  const complete = (values: Values, label: Label, extras?: Values, told?: Reading) => {
    const stated = withGpuCount(supplied(supplied(values, label.values, told, "its labels"), set));
    const path = pathOf(stated);
    const [whole, read] = withPair(supplied(stated, omit(path.values, byLabels), told, "the path"), extras);
    return { path, values: whole, extras: omit({ ...path.doubtful, ...extras }, read) };
  };
  return groups(labelled, ({ run }) => run.choices).flatMap(([choices, rows]) => {
    const known = () => rows.map(({ run, label }) => complete(run.values, label, run.extras).values);
    const reread = choices?.length ? chooseReading(known(), choices, reading) : identity;
    return rows.map(({ run, label }): ImportedRun => {
      const { values, extras, path } = complete(
        derive(reread(run.values), reading),
        label,
        run.extras,
        reading,
      );
      const point = withoutTallies(checked(values, run, reading), reading);
      const statesCell = Object.keys(run.values).some((key) => key !== "engine" && knobOf(key));
      return {
        ...pick(run, ["place", "timings", "sharedName"]),
        point: withoutAbsent({ ...point, label: run.label, source: run.place }),
        extras,
        mayBeRandom: choices === undefined || values.workload === "random",
        namedModel: label.model ?? path.model,
        labelRest: label.rest.join("_") || undefined,
        pathRest: statesCell ? undefined : path.rest,
        reading,
      };
    });
  });
}

function labelOf({ label, values }: StatedRun, hasConnectors: boolean): Label {
  if (label === undefined) return { values: {}, rest: [] };
  const parsed = parseNames(label, values);
  const connector = hasConnectors ? connectorOf(parsed.rest.join("_")) : undefined;
  return connector ? { ...parsed, values: { kv_connector: connector, ...parsed.values }, rest: [] } : parsed;
}

/** Each key comes from the nearest part of the path that names it, unless that part names two. */
function labelOfPath(path: string, known: Point): Label & { doubtful: Values } {
  const whole = resolve(path);
  // vLLM names a result after the client's backend, which says nothing about the server.
  const name = basename(whole)
    .replace(/(?:\.[a-z]+)+$/i, "")
    .replace(/^[a-z-]+-(?=(?:[\d.]+|inf)qps-)/, "");
  const labels = [...dirname(whole).split(sep), name].map((part) => parseNames(part, known));
  let named: Values = {};
  for (const { values, model, contested = [] } of labels.slice(-PATH_PARTS)) {
    // A count belongs to the GPU that it was written with.
    const stale =
      contested.includes("gpu") || (values.gpu && named.gpu && values.gpu !== named.gpu) ? ["gpus"] : [];
    named = withoutAbsent({ ...omit(named, [...contested, ...stale]), ...values, ...(model && { model }) });
  }
  // Beside a TP size, `8xH100` describes the node, of which the cell may use a part.
  if ((known.tp ?? named.tp) !== undefined) delete named.gpus;
  const { model, ...setup } = withoutAbsent(setupOf(named));
  // `vllm/` may be a checkout, `v0.2/` a project's release, and `user=kim` anything: those count only if they vary.
  const doubtful = Object.keys(setup).filter((key) => key.startsWith("engine") || kindOf(key) === "any");
  const rest = labels.flatMap((label) => label.rest);
  return { values: omit(setup, doubtful), doubtful: pick(setup, doubtful), model: model?.toString(), rest };
}

/** Adds the keys that `values` lacks. A load is never added to another, which would change what was measured. */
function supplied(values: Values, more: Point, reading?: Reading, origin?: string): Values {
  const load = loadOf(values);
  const lacks = (key: string) =>
    !Object.hasOwn(values, key) &&
    (roleOf(key) !== "load" || load === undefined || (load.kind === "all-at-once" && key === "concurrency"));
  const added = withoutAbsent(pickBy(more, (_, key) => lacks(String(key))));
  const keys = Object.keys(added);
  if (keys.length === 0) return values;
  reading?.note(`taken from ${origin}`, ...keys);
  return { ...values, ...added };
}
