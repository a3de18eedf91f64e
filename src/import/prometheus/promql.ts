/** The queries, for the reader and for alert rules. Each asks for a figure under every name that any engine has given it. */
import { escapeRegExp } from "es-toolkit";
import { InputError } from "../../domain/errors.js";
import type { MetricNames } from "../../engines/engine.js";
import { ALL_ENGINES } from "../../engines/registry.js";

export type Labels = Readonly<Record<string, string>>;
export type Figure = keyof MetricNames;
/** The series of a histogram, or "" for a counter or a gauge. */
export type Part = "" | "_bucket" | "_sum" | "_count" | typeof LAST_BUCKET;
/** It equals `_count`, but is absent when the buckets are. */
export const LAST_BUCKET = '_bucket{le="+Inf"}';

/** Newest first: early SGLang had the second. */
export const MODEL_LABELS = ["model_name", "name"] as const;
/** These tell servers apart. Any other label, such as a data-parallel rank, divides one server's series. */
export const REPLICA_LABELS = ["cluster", "namespace", "job", "instance", "pod"] as const;
export const BY_REPLICA = `by (${REPLICA_LABELS.join(", ")})`;
/** Each Prometheus of a highly available pair keeps a copy of every series, and this label tells the copies apart. */
export const COPY_LABEL = "prometheus_replica";
/** Holds several scrapes at any usual interval, and is about as long as it takes to add a replica. */
export const PEAK_SECONDS = 300;

export function namesModel(labels: Labels = {}): boolean {
  return MODEL_LABELS.some((name) => name in labels);
}

/** The labels that select a served model. One that is among `labels` wins. */
export function withModel(labels: Labels = {}, model?: string): Labels {
  return model === undefined || namesModel(labels) ? labels : { [MODEL_LABELS[0]]: model, ...labels };
}

/**
 * A release may export a figure under its old name and its new one. `or` keeps only the first for each set of
 * labels, where a sum would count it twice.
 */
export function anyName(
  figure: Figure,
  part: Part,
  labels: Labels,
  around = (series: string) => series,
): string {
  const [suffix, edge] = part.split(/[{}]/);
  const wanted = matchersOf(labels, figure.startsWith("http"));
  const selectors = ALL_ENGINES.flatMap(({ metrics }) => metrics[figure] ?? []).flatMap((written) => {
    const [name = "", own] = written.split(/[{}]/);
    const matchers = [own, edge, wanted].filter(Boolean).join(",");
    // Some collectors turn the colon into an underscore.
    return [name, name.replace(":", "_")].map((spelling) => `${spelling}${suffix}{${matchers}}`);
  });
  return [...new Set(selectors)].map(around).join(" or ");
}

/** `rate` and `increase` are taken of each series by itself, so that they see its resets. */
export function over(
  operation: "rate" | "increase" | "min_over_time" | "avg_over_time" | "count_over_time",
  seconds: number,
  figure: Figure,
  part: Part,
  labels: Labels,
): string {
  const copies = anyName(figure, part, labels, (series) => `${operation}(${series}[${seconds}s])`);
  return `max without (${COPY_LABEL}) (${copies})`;
}

/** Requests/s of each replica. Every release of every engine times each request that finishes. */
export function replicaRates(seconds: number, labels: Labels): string {
  return `sum ${BY_REPLICA} (${over("rate", seconds, "e2e", "_count", labels)})`;
}

/** The same text for all the series of one replica. */
export function replicaOf({ labels }: { readonly labels: Labels }): string {
  return JSON.stringify(REPLICA_LABELS.map((name) => labels[name]));
}

/**
 * A JSON string is a PromQL string too, so a value can hold any text. A name cannot be quoted before Prometheus 3.
 * `up` and the HTTP counters lack the engine's own labels, so for them a label may also be absent.
 */
export function matchersOf(labels: Labels, mayBeAbsent = false): string {
  const matchers = Object.entries(labels).map(([name, value]) => {
    if (!/^(?!__)[a-z_]\w*$/i.test(name)) {
      throw new InputError(
        `${JSON.stringify(name)} is not the name of a label; use letters, digits and underscores, as in --label namespace=prod`,
      );
    }
    return mayBeAbsent
      ? `${name}=~${JSON.stringify(`${escapeRegExp(value)}|`)}`
      : `${name}=${JSON.stringify(value)}`;
  });
  return matchers.join(",");
}
