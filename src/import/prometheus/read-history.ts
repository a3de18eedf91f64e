/** Reads each replica's counters and gauges, scrape by scrape. */
import { greatest, groups } from "d3-array";
import { uniqBy } from "es-toolkit";
import type { FleetHistory, ProductionTraffic, Scrape } from "../../domain/traffic.js";
import type { Prometheus, Series } from "./client.js";
import {
  anyName,
  COPY_LABEL,
  type Figure,
  LAST_BUCKET,
  matchersOf,
  type Part,
  REPLICA_LABELS,
  replicaOf,
} from "./promql.js";

const FIGURES: Record<Exclude<keyof Scrape, "time">, readonly [Figure, Part]> = {
  finished: ["e2e", "_count"],
  firstTokens: ["ttft", LAST_BUCKET],
  laterTokens: ["itl", LAST_BUCKET],
  ttftSeconds: ["ttft", "_sum"],
  failures: ["failures", ""],
  aborts: ["aborts", ""],
  httpAnswers: ["httpAnswers", ""],
  httpFailures: ["httpFailures", ""],
  httpRefusals: ["httpRefusals", ""],
  running: ["running", ""],
  waiting: ["waiting", ""],
};
/** An hour is read every 2 s, and a day every 30 s. */
const MOST_STEPS = 2880;

export async function readHistory(
  prometheus: Prometheus,
  { labels, from, until }: ProductionTraffic,
): Promise<FleetHistory> {
  const [start, end] = [Date.parse(from) / 1000, Date.parse(until) / 1000];
  const stepSeconds = Math.ceil((end - start) / MOST_STEPS);
  const by = `by (${[...REPLICA_LABELS, COPY_LABEL].join(", ")})`;
  const keyOf = (series: Series) => `${replicaOf(series)}${series.labels[COPY_LABEL]}`;
  const read = (query: string) => prometheus.over(start, end, stepSeconds, query);
  const valuesOf = async (query: string) =>
    new Map((await read(query)).map((series) => [keyOf(series), new Map(series.points)]));

  // A query repeats a series' last value for 5 minutes, so only the timestamps show when a replica really reported.
  const times = await read(
    `max ${by} (${anyName("e2e", "_count", labels, (series) => `timestamp(${series})`)})`,
  );
  const figures: [string, Awaited<ReturnType<typeof valuesOf>>][] = [];
  for (const [key, [figure, part]] of Object.entries(FIGURES))
    figures.push([key, await valuesOf(`sum ${by} (${anyName(figure, part, labels)})`)]);
  const down = await valuesOf(`max ${by} (up{${matchersOf(labels, true)}}) == 0`);

  const replicas = groups(times, replicaOf).map(([, copies]) => {
    const distinct = copies.map((copy) => ({ ...copy, points: uniqBy(copy.points, ([, time]) => time) }));
    const fullest = greatest(distinct, ({ points }) => points.length) as Series;
    const key = keyOf(fullest);
    const scrapes = fullest.points.map(([step, time]) => ({
      ...Object.fromEntries(figures.map(([figure, values]) => [figure, values.get(key)?.get(step)])),
      time,
    }));
    const { pod, instance, job = "the server" } = fullest.labels;
    return { name: pod ?? instance ?? job, scrapes, downAt: new Set(down.get(key)?.keys()) };
  });
  return { start, end, stepSeconds, replicas };
}
