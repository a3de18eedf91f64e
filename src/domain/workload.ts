/** What is sent to a server, and when. The simulator and the load generator draw from the same schedules. */

import { max, range, shuffler } from "d3-array";
import { randomGamma } from "d3-random";
import { meanBy } from "es-toolkit";
import { cached } from "../math/cached.js";
import { seededRandom } from "../math/random.js";
import { mean } from "../math/stats.js";
import { type Load, numberAt, type Point } from "./point.js";
import { replicasFor } from "./routing.js";
import { type Draw, openSessions, type Prompt, type SessionShape, Sessions } from "./sessions.js";
import { historyBlocksOf, replayInOrder, replayThinned, reuseOf, type Trace, traceRate } from "./trace.js";

export { type TimedRequest, type Trace, traceRate } from "./trace.js";

export interface Workload {
  /** Means, when lengths vary. In a session, `inputLen` is that of the first turn. */
  readonly inputLen: number;
  readonly outputLen: number;
  /** Lengths are uniform within this share either side of the mean. */
  readonly lengthSpread?: number;
  /** Leading prompt tokens that requests share. Part of `inputLen`. */
  readonly prefixLen?: number;
  /** How many different prefixes there are. Each session draws one at random. */
  readonly prefixes?: number;
  /** Requests in a session. Each sends the history so far, and a new message as long as the first. */
  readonly turns?: number;
  /** From the end of a reply to the next turn. */
  readonly thinkTimeMs?: number;
  /** Shape of the gamma-distributed gaps between arrivals: 1 is Poisson, lower is burstier. */
  readonly burstiness?: number;
  /** The requests/s of a round-robin fleet, of which the server is one replica. Absent or 0 for a lone server. */
  readonly roundRobinRate?: number;
  readonly trace?: Trace;
  /** How a timed trace is brought to another rate. The default is `stretch`. */
  readonly traceLoad?: "stretch" | "thin";
  /** Fields for the body of every request, such as `temperature` or `tools`. */
  readonly request?: Readonly<Record<string, unknown>>;
}

/** Requests in columns. Arrivals are all 0 in closed loop and for `all-at-once`. */
export interface Schedule {
  readonly count: number;
  readonly arrivalMs: Float64Array;
  readonly inputLen: Int32Array;
  readonly outputLen: Int32Array;
  /** Absent when no prompts share anything. Tokens past a request's last id are its own. */
  readonly prefixes?: { readonly blockTokens: number; blockIds(request: number): readonly number[] };
  /** Prompts that bring the caches to their steady state when sent first, oldest first. */
  readonly primers?: readonly (Prompt & { readonly blockIds: readonly number[] })[];
  /** Each request's prefix and session. Absent for a timed trace, and for plain random prompts. */
  readonly prompts?: readonly Prompt[];
}

/** A schedule cannot know how long a reply will take, so it allows 20 tokens a second: a slow but usable speed. */
const REPLY_MS_PER_TOKEN = 50;

/** The workload that a point states, if it states its lengths. */
export function workloadOf(point: Point): Workload | undefined {
  const { input_len: inputLen, output_len: outputLen } = point;
  if (inputLen === undefined || outputLen === undefined) return undefined;
  const thinkTimeS = numberAt(point, "think_time_s");
  return {
    inputLen,
    outputLen,
    prefixLen: numberAt(point, "prefix_len"),
    prefixes: numberAt(point, "prefixes"),
    turns: numberAt(point, "turns"),
    thinkTimeMs: thinkTimeS && 1000 * thinkTimeS,
    burstiness: numberAt(point, "burstiness"),
    roundRobinRate: numberAt(point, "round_robin_rate"),
  };
}

export function workloadOfTrace(trace: Trace): Workload {
  const average = (key: "inputLen" | "outputLen") =>
    Math.round(meanBy(trace.requests, (request) => request[key]));
  return { inputLen: average("inputLen"), outputLen: average("outputLen"), trace };
}

/** The trace that fixes the workload's arrivals and prefixes, if one does. */
export function timedTrace({ trace }: Workload): Trace | undefined {
  return trace?.untimed ? undefined : trace;
}

/** Whether the same requests are sent, in the same order, at every load and with every seed. */
export function isReplayed(workload: Workload): boolean {
  return timedTrace(workload) !== undefined && workload.traceLoad !== "thin" && !workload.roundRobinRate;
}

/**
 * The replicas over which a session's turns are spread at this load. A closed loop has no rate beforehand, so it is
 * given that of slow replies, which errs toward a larger fleet and fewer cache hits.
 */
export function replicasAt(workload: Workload, load: Load): number {
  const rate = load.kind === "rate" ? load.value : 1000 / meanGapMs(workload, load);
  return replicasFor(workload.roundRobinRate ?? 0, rate);
}

/** Over all the turns of a session. */
export function meanPromptLen(workload: Workload): number {
  const { turns, turnTokens } = shapeOf(workload);
  return workload.inputLen + ((turns - 1) / 2) * turnTokens;
}

/** The most tokens, of prompt and output together, that one request can have. */
export function longestRequest(workload: Workload): number {
  const { inputLen, lengthSpread = 0, trace } = workload;
  const { turns, prefixLen } = shapeOf(workload);
  const longest = (mean: number) => Math.round(mean * (1 + lengthSpread));
  const first =
    max(trace?.requests ?? [workload], (request) => longest(request.inputLen) + longest(request.outputLen)) ??
    0;
  return first + (turns - 1) * (first - prefixLen + Number(inputLen <= prefixLen));
}

/** The share of prompt tokens that a cache without limit would serve, once warm, if sessions keep to it. */
export function reusableShare(workload: Workload): number {
  const { turns, prefixLen, turnTokens } = shapeOf(workload);
  const trace = timedTrace(workload);
  if (trace) return mean(reuseOf(trace).reused) / workload.inputLen;
  const inPrefix = meanBy(workload.trace?.requests ?? [workload], ({ inputLen }) =>
    Math.min(prefixLen, inputLen),
  );
  const fresh = (workload.inputLen - inPrefix + (turns - 1) * turnTokens) / turns;
  return 1 - fresh / meanPromptLen(workload);
}

/** The requests that are sent for each of a trace's own. Only thinning makes it other than 1. */
export function densityOf({ traceLoad }: Workload, trace: Trace, load: Load): number {
  return traceLoad === "thin" && load.kind === "rate" ? load.value / traceRate(trace) || 1 : 1;
}

/** The tokens that a cache must hold to serve every reuse: the prefixes and open sessions, or a trace's shared blocks. */
export function workingSetTokens(workload: Workload, load: Load): number {
  const trace = timedTrace(workload);
  if (trace) return reuseOf(trace).sharedTokens * densityOf(workload, trace, load);
  const shape = shapeOf(workload);
  const { prefixLen, prefixes, turns, turnTokens } = shape;
  const history = workload.inputLen - prefixLen + ((turns - 2) / 2) * turnTokens;
  return prefixes * prefixLen + openSessions(shape, meanGapMs(workload, load)) * history;
}

export function buildSchedule(
  workload: Workload,
  load: Load,
  count: number,
  seed: number | string,
): Schedule {
  return scheduleRounds(workload, load, count, seed).next().value;
}

/**
 * Schedules of `count` requests that follow each other without end, each timed from its own start. Sessions
 * carry on from one to the next. A timed trace starts afresh in each.
 */
export function* scheduleRounds(
  workload: Workload,
  load: Load,
  count: number,
  seed: number | string,
): Generator<Schedule, never> {
  const trace = timedTrace(workload);
  const [replicas, router] = [replicasAt(workload, load), seededRandom(seed, "routing")];
  const route = () => Math.floor(replicas * router());
  while (trace) yield traceSchedule(trace, workload, load, count, route);

  const shape = shapeOf(workload);
  const gapMs = meanGapMs(workload, load);
  const gap = randomGamma.source(seededRandom(seed, "arrivals"))(workload.burstiness ?? 1);
  const draw = drawsOf(workload, seed);
  const sessions =
    (shape.prefixLen > 0 || shape.turns > 1 || workload.trace) &&
    new Sessions(shape, gapMs, draw, seededRandom(seed, "prefixes"), route);

  for (let round = 0; ; round++) {
    const columns = emptyColumns(count);
    const { arrivalMs, inputLen, outputLen } = columns;
    if (load.kind === "rate") {
      for (let i = 1; i < count; i++) arrivalMs[i] = (arrivalMs[i - 1] as number) + gap();
      scaleToRate(arrivalMs, load.value);
    }
    if (!sessions) {
      for (let i = 0; i < count; i++) ({ inputLen: inputLen[i], outputLen: outputLen[i] } = draw());
      yield columns;
      continue;
    }
    const prompts = range(count).map((i) => {
      const sinceMs = load.kind === "rate" ? (arrivalMs[i] as number) : i * gapMs;
      const request = sessions.next(round * count * gapMs + sinceMs);
      [inputLen[i], outputLen[i]] = [request.prompt.inputLen, request.outputLen];
      return request.prompt;
    });
    const { blockTokens } = sessions;
    const blockIds = (request: number) => sessions.blockIds(prompts[request] as Prompt);
    // A lone prefix is cached by the first request that is sent.
    const needsPrimers = round === 0 && (shape.prefixes > 1 || shape.turns > 1);
    yield {
      ...columns,
      prompts,
      prefixes: blockTokens > 0 ? { blockTokens, blockIds } : undefined,
      primers: needsPrimers
        ? sessions.primers.map((prompt) => ({ ...prompt, blockIds: sessions.blockIds(prompt) }))
        : undefined,
    };
  }
}

/** The order in which an untimed trace's requests are drawn, over and over. */
export function drawOrder({ requests }: Trace, seed: number | string): number[] {
  return shuffler(seededRandom(seed, "order"))(range(requests.length));
}

function drawsOf({ trace, lengthSpread = 0, ...means }: Workload, seed: number | string): () => Draw {
  const random = seededRandom(seed, "lengths");
  const around = (mean: number) =>
    Math.max(1, Math.round(lengthSpread === 0 ? mean : mean * (1 + lengthSpread * (2 * random() - 1))));
  const order = trace && drawOrder(trace, seed);
  let drawn = 0;
  return () => {
    const { inputLen, outputLen } = (order && trace.requests[order[drawn % order.length] as number]) ?? means;
    return { number: drawn++, inputLen: around(inputLen), outputLen: around(outputLen) };
  };
}

function shapeOf(workload: Workload): SessionShape {
  const { inputLen, outputLen, prefixLen = 0, prefixes = 1, turns = 1, thinkTimeMs = 0 } = workload;
  return {
    prefixLen,
    prefixes,
    turns: timedTrace(workload) ? 1 : turns,
    pauseMs: outputLen * REPLY_MS_PER_TOKEN + thinkTimeMs,
    turnTokens: Math.max(1, inputLen - prefixLen) + outputLen,
    isSampled: workload.trace !== undefined,
  };
}

/** Without a rate, the gap follows from the time allowed for a reply, by Little's law. It only orders the turns. */
function meanGapMs({ outputLen }: Workload, load: Load): number {
  if (load.kind === "rate") return 1000 / load.value;
  return (outputLen * REPLY_MS_PER_TOKEN) / (load.kind === "concurrency" ? load.value : 1);
}

function traceSchedule(
  trace: Trace,
  { traceLoad }: Workload,
  load: Load,
  count: number,
  route: () => number,
): Schedule {
  const rate = load.kind === "rate" ? load.value : undefined;
  const replayed =
    rate && traceLoad === "thin" && Number.isFinite(traceRate(trace))
      ? replayThinned(trace, count, rate)
      : replayInOrder(trace, count, rate);
  const columns = emptyColumns(count);
  for (const [i, { request, atMs }] of replayed.entries()) {
    columns.inputLen[i] = Math.max(1, Math.round(request.inputLen));
    columns.outputLen[i] = Math.max(1, Math.round(request.outputLen));
    if (rate) columns.arrivalMs[i] = atMs - (replayed[0]?.atMs ?? 0);
  }
  if (rate) scaleToRate(columns.arrivalMs, rate);
  // Each copy of the trace gets ids of its own, or the second would find every prompt cached.
  // So does a session's history on each further replica, as in sessions.ts. Those ids are negative, to stay apart.
  const places = new Map<string, number>();
  const placeOf = replayed.map(({ copy }) => {
    const replica = route();
    return replica === 0 ? 0 : (cached(places, `${copy} ${replica}`, () => places.size + 1) as number);
  });
  const blockIds = (index: number) => {
    const { request, copy = 0 } = replayed[index] ?? {};
    const [ids, place] = [request?.blockIds ?? [], placeOf[index]];
    if (copy === 0 && !place) return ids;
    const history = place ? historyBlocksOf(trace) : undefined;
    return ids.map((id) => (place && history?.has(id) ? -id - place * 2 ** 32 : id + copy * 2 ** 32));
  };
  const { blockTokens } = trace;
  return { ...columns, prefixes: blockTokens === undefined ? undefined : { blockTokens, blockIds } };
}

function emptyColumns(count: number) {
  return {
    count,
    arrivalMs: new Float64Array(count),
    inputLen: new Int32Array(count),
    outputLen: new Int32Array(count),
  };
}

/** As in vLLM's benchmark, the schedule as a whole offers exactly the stated rate. */
export function scaleToRate(arrivalMs: Float64Array, rate: number): void {
  const [last, spanMs] = [arrivalMs.length - 1, arrivalMs.at(-1) ?? 0];
  for (let i = 1; i <= last; i++)
    arrivalMs[i] = (1000 / rate) * (spanMs > 0 ? ((arrivalMs[i] as number) * last) / spanMs : i);
}
