/** The histograms and counters of an interval, pooled over the replicas. */
import { group, range, rollup, sum } from "d3-array";
import { LATENCIES } from "../../domain/point.js";
import type { Distribution, Served } from "../../domain/traffic.js";
import { binsOfCumulative, pooled } from "../../math/histogram.js";
import type { Prometheus, Sample } from "./client.js";
import { type Figure, type Labels, over, type Part, replicaOf } from "./promql.js";

const HISTOGRAMS = ["promptLengths", "outputLengths", ...LATENCIES] as const;
const COUNTERS = ["failures", "aborts", "cacheQueries", "cacheHits"] as const;
/** A long interval is read in slices. Each query stays small, and a metric that is renamed midway loses only a part of one. */
const SLICES = { seconds: 3600, most: 24 };

export async function readServed(
  prometheus: Prometheus,
  labels: Labels,
  end: number,
  seconds: number,
): Promise<Served> {
  const count = Math.min(SLICES.most, Math.ceil(seconds / SLICES.seconds));
  const each = Math.floor(seconds / count);
  const slices: Served[] = [];
  for (const back of range(count)) {
    const rise = (figure: Figure, part: Part) =>
      prometheus.at(end - back * each, over("increase", each, figure, part, labels));
    slices.push(await readSlice(rise));
  }
  const counters = ["requests" as const, ...COUNTERS].map((key) => [key, sum(slices, (slice) => slice[key])]);
  const histograms = HISTOGRAMS.map((key) => {
    const parts = slices.map((slice) => slice[key]);
    const total = (field: "sum" | "unseen") => sum(parts, (part) => part[field]);
    return [
      key,
      { bins: pooled(parts.flatMap(({ bins }) => bins)), sum: total("sum"), unseen: total("unseen") },
    ];
  });
  return Object.fromEntries([...counters, ...histograms]);
}

async function readSlice(rise: (figure: Figure, part: Part) => Promise<Sample[]>): Promise<Served> {
  const finished = await rise("e2e", "_count");
  const counters = COUNTERS.map(async (key) => [key, totalOf(await rise(key, ""))]);
  const histograms = HISTOGRAMS.map(async (key) => {
    const scale = key.endsWith("Lengths") ? 1 : 1000;
    return [key, distributionOf(await rise(key, "_bucket"), await rise(key, "_sum"), finished, scale)];
  });
  return {
    ...Object.fromEntries(await Promise.all([...counters, ...histograms])),
    requests: totalOf(finished),
  };
}

/** Replicas may have different edges, so each one's buckets become bins before any are added up. */
function distributionOf(buckets: Sample[], sums: Sample[], finished: Sample[], scale: number): Distribution {
  // Prometheus 3 respells the edge "1" as "1.0", which starts a new series.
  const edgeOf = ({ labels }: Sample) =>
    Number((Number(labels.le?.replace("Inf", "Infinity")) * scale).toPrecision(12));
  const series = group(buckets, ({ labels }) => JSON.stringify({ ...labels, le: undefined }));
  const bins = [...series.values()].flatMap((edges) => binsOfCumulative(rollup(edges, totalOf, edgeOf)));
  const counted = rollup(
    buckets.filter((sample) => edgeOf(sample) === Number.POSITIVE_INFINITY),
    totalOf,
    replicaOf,
  );
  // Counts are extrapolated, so a shortfall of less than one request means nothing.
  const shortfalls = [...rollup(finished, totalOf, replicaOf)].map(
    ([replica, total]) => total - (counted.get(replica) ?? 0),
  );
  const unseen = sum(shortfalls.filter((shortfall) => shortfall >= 1));
  return { bins, sum: totalOf(sums) * scale, unseen };
}

export function totalOf(samples: readonly Sample[]): number {
  return sum(samples, ({ value }) => value);
}
