/** What the readers of tools share: a tool's fields as point keys, and its requests as timings. */
import { isNotNil, mapValues } from "es-toolkit";
import { LATENCIES, type Latency, type Point } from "../../domain/point.js";
import { at, isObject, numberIn, textIn } from "../../io/json.js";
import { kindOf } from "../settings.js";
import { type Parsed, type StatedRun, type Values, withoutAbsent } from "../stated-run.js";
import { MS_PER_UNIT, scaled } from "../tables/numbers.js";

const STATISTICS = {
  mean: "mean|avg|average",
  min: "min|minimum",
  max: "max|maximum",
  std: "std|std_?dev",
  p50: "median",
  "p99.9": "p99p?9",
  "p0.1": "p0p1|p001",
};

/** The key whose pattern matches the whole name. */
export function keyNamed(name: string, names: Readonly<Record<string, string>>): string | undefined {
  return Object.keys(names).find((key) => new RegExp(`^(?:${names[key]})$`, "i").test(name));
}

/** A tool's object of statistics (`{avg, p50, p99, …}`), as a latency's keys. */
export function latencyValues(latency: Latency, statistics: unknown, msPerUnit: number): Values {
  const values: Values = {};
  for (const name of isObject(statistics) ? Object.keys(statistics) : []) {
    const statistic = /^p\d\d?(?:\.\d+)?$/.test(name)
      ? name.replace(/^p0(?=\d)/, "p")
      : keyNamed(name, STATISTICS);
    const value = numberIn(statistics, name);
    if (statistic && value !== undefined) values[`${latency}_${statistic}_ms`] = scaled(value, msPerUnit);
  }
  return values;
}

/**
 * Reads a tool's JSON by a table of point keys, each with the dotted paths where releases keep it, apart by spaces.
 * Under a latency's name stands an object of statistics, in the unit that it or its name states, or else in `unit`.
 */
export function fieldsOf(record: unknown, paths: Readonly<Record<string, string>>, unit = ""): Values {
  const parts = Object.entries(paths).map(([key, places]) => {
    const found = places.split(" ").map((path) => at(record, ...path.split(".")));
    const latency = LATENCIES.find((name) => name === key);
    if (!latency)
      return {
        [key]: found.map((one) => (kindOf(key) === "text" ? textIn(one) : numberIn(one))).find(isNotNil),
      };
    const statistics = found.find(isObject);
    const stated = textIn(statistics?.unit ?? statistics?.units)?.replace("/token", "");
    const msPerUnit = MS_PER_UNIT.get(stated ?? (places.includes("_ms") ? "ms" : unit));
    return (
      msPerUnit && latencyValues(latency, { ...statistics, ...Object(statistics?.percentiles) }, msPerUnit)
    );
  });
  return withoutAbsent(Object.assign({}, ...parts));
}

/** Tools state mean lengths with decimals, and 0 for a length or a load that they do not have. */
export function toolRun(stated: Point, place: string): StatedRun {
  const values = mapValues(stated, (value, key) => {
    if (String(key).endsWith("put_len")) return Math.round(Number(value)) || undefined;
    return /^(?:request_rate|concurrency|send_lag_mean_ms)$/.test(String(key)) ? value || undefined : value;
  });
  return { values: withoutAbsent(values), place };
}

export function oneRun(format: string, place: string, values: Point): Parsed {
  return { format, runs: [toolRun(values, place)] };
}

/** The shape of gamma gaps that stands for evenly spaced arrivals: they vary by a tenth. */
export const EVEN_ARRIVALS = 100;

/** One request, in milliseconds. Undefined stands for one that failed. */
export type Request =
  { readonly ttftMs: number; readonly e2eMs: number; readonly tpotMs: number } | undefined;

export function timedRequest(ttftMs: number, e2eMs: number, outputTokens: number): Request {
  return { ttftMs, e2eMs, tpotMs: outputTokens > 1 ? (e2eMs - ttftMs) / (outputTokens - 1) : Number.NaN };
}

export function timingsOf(requests: readonly Request[]) {
  const column = (key: keyof NonNullable<Request>) =>
    Float64Array.from(requests, (request) => request?.[key] ?? Number.NaN);
  return { ttftMs: column("ttftMs"), tpotMs: column("tpotMs"), e2eMs: column("e2eMs") };
}
