/** A simulation's requests with what their prompts share. Finding that takes longer than serving them, so it is kept. */
import { LRUCache } from "lru-cache";
import type { Load } from "../domain/point.js";
import { buildSchedule, isReplayed, type Schedule, type Workload } from "../domain/workload.js";
import { cached } from "../math/cached.js";
import { type SharedPrefixes, sharedPrefixesOf } from "./scheduler/shared-prefixes.js";
import { warmSchedule } from "./warm-start.js";

interface Traffic {
  readonly schedule: Schedule;
  readonly shared?: SharedPrefixes;
}

/** The most requests that are kept, summed over the schedules of one trace. */
const MOST_KEPT = 400_000;
const WITHOUT_TRACE = {};
const known = new WeakMap<object, LRUCache<string, Required<Traffic>>>();
const newCache = () =>
  new LRUCache<string, Required<Traffic>>({
    maxSize: MOST_KEPT,
    sizeCalculation: ({ shared }) => shared.paths.length,
  });

export function trafficOf(
  workload: Workload,
  load: Load,
  count: number,
  seed: string,
  isWarm = false,
): Traffic {
  const { trace = WITHOUT_TRACE, ...shape } = workload;
  const cache = cached(known, trace, newCache);
  // A replayed trace shares the same prefixes at every load, though its times differ.
  const key = JSON.stringify([count, isWarm, shape, isReplayed(workload) || [load, seed]]);
  const kept = cache.get(key);
  if (kept && !isReplayed(workload)) return kept;
  const schedule = (isWarm ? warmSchedule : buildSchedule)(workload, load, count, seed);
  const shared = kept?.shared ?? sharedPrefixesOf(schedule);
  if (shared && !kept) cache.set(key, { schedule: withoutBlockIds(schedule), shared });
  return { schedule, shared };
}

/** They take most of a schedule's memory, and its shared prefixes say all that a simulation needs of them. */
function withoutBlockIds({ count, arrivalMs, inputLen, outputLen, primers }: Schedule): Schedule {
  return {
    count,
    arrivalMs,
    inputLen,
    outputLen,
    primers: primers?.map((one) => ({ ...one, blockIds: [] })),
  };
}
