/** Reads and checks a study, from a YAML file or from an object. */

import { dirname, isAbsolute, join } from "node:path";
import { cloneDeep, omitBy } from "es-toolkit";
import get from "es-toolkit/compat/get";
import set from "es-toolkit/compat/set";
import { z } from "zod";
import { InputError, messageOf, remedyForWord } from "../domain/errors.js";
import { knobOf } from "../domain/knobs.js";
import { roleOf, type Value } from "../domain/point.js";
import { parseSlo } from "../domain/slo.js";
import { isEngineDefault } from "../domain/space.js";
import { studySchema as anyEngineSchema, engineSchema, type Study } from "../domain/study-schema.js";
import { ENGINE_KINDS } from "../engines/registry.js";
import { parseAssignment } from "../import/settings.js";
import { isObject, jsonOf } from "../io/json.js";
import { readText } from "../io/read-text.js";
import { parseYaml } from "../io/yaml.js";

const studySchema = anyEngineSchema.extend({
  engine: engineSchema.extend({ kind: z.enum(ENGINE_KINDS) }).optional(),
});

type Path = readonly PropertyKey[];
type StudyAxis = NonNullable<Study["space"]>[string];
type JsonSchema = z.core.JSONSchema.BaseSchema;

/** The study's paths come back relative to the working folder. */
export async function readStudy(path: string): Promise<Study> {
  const { value, lineOf } = parseYaml(await readText(path), path);
  const study = parseStudy(value ?? {}, (at) => [path, lineOf(at)].filter(Boolean).join(":"));
  const locate = (file: string) => (isAbsolute(file) ? file : join(dirname(path), file));
  const { model_config: config, replay, workload, measurements, baseline } = study;
  return withoutUndefined({
    ...study,
    model_config: config && locate(config),
    replay: replay && locate(replay),
    from: study.from && [study.from].flat().map(locate),
    workload:
      workload &&
      withoutUndefined({
        ...workload,
        trace: workload.trace && locate(workload.trace),
        dataset: workload.dataset && locate(workload.dataset),
      }),
    measurements: measurements?.map((source) => ({ ...source, path: locate(source.path) })),
    baseline:
      typeof baseline === "string" && /^[^-](?!.* -).*\.ya?ml$/.test(baseline) ? locate(baseline) : baseline,
  });
}

export function parseStudy(value: unknown, placeOf: (path: Path) => string = () => "study"): Study {
  const refuse = (path: Path, cause: string) => new InputError(`${placeOf(path)}: ${cause}`);
  const { data, error } = checked(withoutEmptyKeys(value));
  if (error) throw refuse(...describe(error.issues[0] as z.core.$ZodIssue, []));
  const at = <Result>(path: Path, check: () => Result): Result => {
    try {
      return check();
    } catch (cause) {
      throw cause instanceof InputError ? refuse(path, messageOf(cause)) : cause;
    }
  };
  const assignments = (section: string, record: Readonly<Record<string, Value>> | undefined) =>
    record &&
    Object.fromEntries(
      Object.entries(record).map(([key, item]) =>
        at([section, key], () => parseAssignment(`${key}=${item}`)),
      ),
    );
  const axes = (section: "space" | "extra_space") =>
    data[section] &&
    Object.fromEntries(
      Object.entries(data[section]).map(([key, list]) => at([section, key], () => axisOf(key, list))),
    );
  at(["slo"], () => data.slo && parseSlo(data.slo));
  at(["load"], () => checkLoad(data.load));
  const extra = axes("extra_space");
  for (const knob of Object.keys(extra ?? {})) at(["extra_space", knob], () => checkExtra(knob, data));
  return withoutUndefined({
    ...data,
    space: axes("space"),
    extra_space: extra,
    set: assignments("set", data.set),
    where: assignments("where", data.where),
    baseline: typeof data.baseline === "object" ? assignments("baseline", data.baseline) : data.baseline,
    measurements: data.measurements?.map(({ path, set }) =>
      withoutUndefined({ path, set: assignments("measurements", set) }),
    ),
  });
}

/** The later study wins, key by key within each section. */
export function overrideStudy(base: Study, overrides: Study): Study {
  const merged: Record<string, unknown> = { ...base };
  for (const [key, value] of Object.entries(withoutUndefined(overrides))) {
    const old = merged[key];
    const isSection = isObject(value) && !["load", "gpu", "gpu_price", "baseline"].includes(key);
    const section = isSection ? { ...(isObject(old) ? old : {}), ...withoutUndefined(value) } : undefined;
    if (section === undefined || Object.keys(section).length > 0) merged[key] = section ?? value;
  }
  return merged as Study;
}

/** The JSON Schema of study files, for editors. */
export function studyJsonSchema(): JsonSchema {
  return { title: "slotune study", ...z.toJSONSchema(studySchema, { io: "input", target: "draft-7" }) };
}

/** A number or a switch in quotes is read as such, where the schema refuses it as text. */
function checked(value: unknown): z.ZodSafeParseResult<z.output<typeof studySchema>> {
  for (const study = cloneDeep(value); ; ) {
    const result = studySchema.safeParse(study, { reportInput: true });
    const mistyped = result.error?.issues.filter(({ code }) => /^invalid_(?:type|union)$/.test(code)) ?? [];
    const quoted = mistyped.flatMap((issue) => {
      const [path] = describe(issue, []);
      const text: unknown = get(study, path);
      const meant = typeof text === "string" ? jsonOf(text) : undefined;
      const isMeant = ["number", "boolean"].includes(typeof meant);
      return isMeant && isObject(study) ? [set(study, path, meant)] : [];
    });
    if (quoted.length === 0) return result;
  }
}

function axisOf(key: string, axis: StudyAxis): [string, StudyAxis] {
  const assigned = (Array.isArray(axis) ? axis : [axis.min, axis.max]).map((value): [string, Value] =>
    isEngineDefault(key, value) ? [key, value] : parseAssignment(`${key}=${value}`),
  );
  const knob = assigned[0]?.[0] ?? key;
  if (roleOf(knob) !== "knob") {
    throw new InputError(
      `${key} is not a server setting; move it from space to ${roleOf(knob) === "load" ? "load" : "workload"}`,
    );
  }
  if (Array.isArray(axis)) return [knob, assigned.map(([, value]) => value)];
  if (assigned.some(([, value]) => typeof value !== "number"))
    throw new InputError(`${key} is not a number, so it has no range; list its values`);
  if (axis.min > axis.max) throw new InputError(`the min of ${key} is above its max; swap them`);
  return [knob, axis];
}

function checkExtra(knob: string, { space }: Study): void {
  if (space)
    throw new InputError(`space replaces the default space that extra_space adds to; move ${knob} to space`);
  const row = knobOf(knob);
  if (row?.descriptive && !row.onlyIf) {
    const remedy = knob === "gpu" ? "list the kinds under gpu" : "list all its values under space";
    throw new InputError(`${knob} is not a flag that could be added to the default space; ${remedy}`);
  }
}

function checkLoad(load: Study["load"]): void {
  if (load?.request_rate && load.concurrency)
    throw new InputError("load has both request_rate and concurrency; keep one");
  const range = load?.request_rate ?? load?.concurrency;
  if (range && !Array.isArray(range) && (range.min ?? 0) > (range.max ?? Number.POSITIVE_INFINITY)) {
    throw new InputError("the load's min is above its max; swap them");
  }
}

function describe(issue: z.core.$ZodIssue, parent: Path): [Path, string] {
  const path = [...parent, ...issue.path];
  const name = path.map(String).join(".");
  if (issue.code === "invalid_union") {
    // The branch that took the value's type is the one that the user meant.
    const fits = issue.errors.find(
      (branch) => !branch.some(({ code, path }) => path.length === 0 && code.match(/type|union/)),
    );
    if (fits?.[0]) return describe(fits[0], path);
    return [path, `${name} cannot be ${JSON.stringify(issue.input)}; see the example from tune init`];
  }
  if (issue.code === "unrecognized_keys") {
    const key = issue.keys[0] ?? "";
    return [
      [...path, key],
      `unknown key ${name ? `${name}.` : ""}${key}; ${remedyForWord(key, keysAt(path))}`,
    ];
  }
  if (path.length === 0)
    return [path, "a study is a mapping with keys such as model and slo; tune init writes an example"];
  if (issue.code === "invalid_value") {
    const choices = issue.values.map(String);
    if (issue.input === undefined) return [path, `${name} is missing; use one of ${choices.join(", ")}`];
    return [
      path,
      `${name} is ${JSON.stringify(issue.input)}; ${remedyForWord(String(issue.input), choices)}`,
    ];
  }
  if (issue.code === "invalid_type") {
    const wanted = {
      int: "a whole number",
      array: "a list",
      object: "a mapping",
      record: "a mapping",
      string: "text",
    };
    const remedy = `give ${wanted[issue.expected as "int"] ?? `a ${issue.expected}`}`;
    return [
      path,
      `${name} is ${issue.input === undefined ? "missing" : JSON.stringify(issue.input)}; ${remedy}`,
    ];
  }
  return [path, `${name} is ${JSON.stringify(issue.input)}; ${issue.message.replace(/^Too \w+: /, "")}`];
}

function keysAt(path: Path): string[] {
  const branches = (schema: unknown): JsonSchema[] =>
    isObject(schema) ? [schema as JsonSchema, ...((schema as JsonSchema).anyOf ?? []).flatMap(branches)] : [];
  const found = path.reduce<JsonSchema[]>(
    (schemas, step) =>
      schemas.flatMap((schema) =>
        branches(typeof step === "number" ? schema.items : schema.properties?.[String(step)]),
      ),
    [studyJsonSchema()],
  );
  return [...new Set(found.flatMap((schema) => Object.keys(schema.properties ?? {})))];
}

/** A known section whose lines are all commented out reads as null, and means nothing. */
function withoutEmptyKeys(value: unknown): unknown {
  if (!isObject(value)) return value;
  return omitBy(value, (item, key) => item === null && key in studySchema.shape);
}

function withoutUndefined<Shape extends object>(record: Shape): Shape {
  return omitBy(record, (value) => value === undefined) as Shape;
}
