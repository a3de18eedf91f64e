/**
 * Recorded requests, and how they are replayed at another rate. Stretching changes every gap, a user's pauses
 * included. Thinning keeps the clock and changes the number of sessions, as real traffic does, so the working
 * set of the caches grows with the load.
 */
import { groups, min, pairs, range } from "d3-array";
import FlatQueue from "flatqueue";
import { seededRandom } from "../math/random.js";
import { clamp } from "../math/stats.js";

export interface TimedRequest {
  /** Since the first request. */
  readonly arrivalMs: number;
  readonly inputLen: number;
  readonly outputLen: number;
  /** One id for each block of the prompt. Requests whose leading ids are equal share that prefix. */
  readonly blockIds?: readonly number[];
  /** Equal for the turns of one conversation, where the trace says so. */
  readonly session?: number;
}

export interface Trace {
  /** In order of arrival. */
  readonly requests: readonly TimedRequest[];
  /** Tokens that each of `blockIds` stands for. */
  readonly blockTokens?: number;
  /** The requests are only a sample of lengths, as in a data set. The workload says when they arrive. */
  readonly untimed?: boolean;
  /** Real prompts to send in place of random words. In an untimed trace, one for each request. */
  readonly texts?: readonly string[];
  /** The share of a data set's replies that is copied from their prompts, where it has replies. */
  readonly copiedShare?: number;
}

/** A request of the trace, as it is sent. */
export interface Replayed {
  readonly request: TimedRequest;
  /** On the trace's own clock. */
  readonly atMs: number;
  /** Which copy of the trace it belongs to. Copies share no prompts. */
  readonly copy: number;
}

/** No logger rounds its times to more than this. Longer pauses between simultaneous requests may be real. */
const LONGEST_TICK_MS = 5000;
/** A gap must recur this often to be a clock's tick, and not chance. */
const FEWEST_TICKS = 3;
/** A block that prompts continue in this many ways is a system prompt or a document, not a conversation. */
const PUBLIC_BRANCHES = 4;
/** Thinning keeps at least this share of the sessions. A still lower rate is reached by stretching. */
const THINNEST = 1e-3;
const MOST_COPIES = 1e4;

/** About right for English and for code with today's tokenizers. A live trial asks the server for the true figure. */
export const BYTES_PER_TOKEN = 4;

export function estimatedTokens(text: string): number {
  return Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN);
}

/** Requests/s as recorded; infinite when all arrive together, and 0 without times. */
export function traceRate({ requests, untimed }: Trace): number {
  if (untimed) return 0;
  const spanMs = (requests.at(-1)?.arrivalMs ?? 0) - (requests[0]?.arrivalMs ?? 0);
  return spanMs > 0 ? (1000 * (requests.length - 1)) / spanMs : Number.POSITIVE_INFINITY;
}

/** The first `count` requests, from the trace's start, and again from there as often as needed. */
export function replayInOrder(trace: Trace, count: number, rate?: number): Replayed[] {
  const { requests } = trace;
  const timeOf = clockOf(trace, rate ? traceRate(trace) / rate : 1);
  const spanMs = timeOf(requests.length - 1) - timeOf(0);
  return range(count).map((i) => {
    const [copy, index] = [Math.floor(i / requests.length), i % requests.length];
    return { request: requests[index] as TimedRequest, atMs: copy * spanMs + timeOf(index), copy };
  });
}

/**
 * The first `count` requests of about `rate` a second, at the recorded pace. Below the recorded rate, only some
 * sessions are kept. Above it, copies of the trace are laid over each other, each from another starting place.
 */
export function replayThinned(trace: Trace, count: number, rate: number): Replayed[] {
  const { requests } = trace;
  const ratio = clamp(rate / traceRate(trace), THINNEST, MOST_COPIES);
  const layers = Math.ceil(ratio);
  const sessions = sessionsOf(trace);
  const timeOf = clockOf(trace, 1);
  const periodMs = ((timeOf(requests.length - 1) - timeOf(0)) * requests.length) / (requests.length - 1);
  const clockMs = (at: number) => Math.floor(at / requests.length) * periodMs + timeOf(at % requests.length);

  const starts = range(layers).map((layer) => Math.floor((layer * requests.length) / layers));
  const places = [...starts];
  const due = new FlatQueue<number>();
  for (const layer of starts.keys()) due.push(layer, 0);
  const kept: Replayed[] = [];
  while (kept.length < count) {
    const [atMs, layer] = [due.peekValue() as number, due.pop() as number];
    const place = places[layer] as number;
    const [index, copy] = [place % requests.length, Math.floor(place / requests.length) * layers + layer];
    // Each session has one draw, so a higher rate keeps every session that a lower one does.
    if (seededRandom("thinning", copy, sessions[index] as number)() < ratio - layer)
      kept.push({ request: requests[index] as TimedRequest, atMs, copy });
    places[layer] = place + 1;
    due.push(layer, clockMs(place + 1) - clockMs(starts[layer] as number));
  }
  return kept;
}

/** The session of each request: as stated, or else that of the earlier prompt which it continues. */
export const sessionsOf = perTrace(({ requests }): Int32Array => {
  const blocks = new Map<number, { firstUser: number; branches: number }>();
  const sharedEnds = requests.map(({ blockIds = [] }, index) => {
    const fresh = blockIds.findIndex((id) => !blocks.has(id));
    const shared = fresh < 0 ? blockIds.length : fresh;
    const end = blocks.get(blockIds[shared - 1] ?? Number.NaN);
    if (end) end.branches++;
    for (const id of blockIds.slice(shared)) blocks.set(id, { firstUser: index, branches: 1 });
    return end;
  });
  const sessions = new Int32Array(requests.length);
  for (const [index, end] of sharedEnds.entries()) {
    const earlier = end && end.branches < PUBLIC_BRANCHES ? sessions[end.firstUser] : undefined;
    sessions[index] = requests[index]?.session ?? earlier ?? -1 - index;
  }
  return sessions;
});

/** The blocks that only one session uses: its history, as against a system prompt or a document. */
export const historyBlocksOf = perTrace((trace): ReadonlySet<number> => {
  const sessions = sessionsOf(trace);
  const owners = new Map<number, number | undefined>();
  for (const [index, { blockIds = [] }] of trace.requests.entries()) {
    const session = sessions[index];
    for (const id of blockIds)
      owners.set(id, !owners.has(id) || owners.get(id) === session ? session : undefined);
  }
  return new Set([...owners].flatMap(([id, owner]) => (owner === undefined ? [] : id)));
});

/** For each request, the prompt tokens that an earlier one had too: what a cache without limit would serve. */
export const reuseOf = perTrace(({ requests, blockTokens = 0 }) => {
  const uses = new Map<number, number>();
  let sharedTokens = 0;
  const reused = Int32Array.from(requests, ({ blockIds = [], inputLen }) => {
    let known = 0;
    for (const id of blockIds) {
      const before = uses.get(id) ?? 0;
      uses.set(id, before + 1);
      if (before > 0) known++;
      if (before === 1) sharedTokens += blockTokens;
    }
    return Math.min(inputLen, known * blockTokens);
  });
  return { reused, sharedTokens };
});

/**
 * The time of each request. Those that share a tick of a coarse clock arrived at some time within it, so they are
 * spread over it. Where they may be real bursts, they stay together at the recorded pace, and are spread only
 * as the clock is stretched: fully at half the rate.
 */
function clockOf(trace: Trace, stretch: number): (index: number) => number {
  const { offsetsMs, mayBeBursts } = ticksOf(trace);
  const spread = mayBeBursts ? clamp(stretch - 1, 0, 1) : 1;
  return (index) => (trace.requests[index]?.arrivalMs ?? 0) + spread * (offsetsMs[index] ?? 0);
}

const ticksOf = perTrace(({ requests }): { offsetsMs: ArrayLike<number>; mayBeBursts: boolean } => {
  const none = { offsetsMs: [], mayBeBursts: false };
  if (!requests.some(({ arrivalMs }, i) => arrivalMs === requests[i - 1]?.arrivalMs)) return none;
  const ticks = groups(requests, ({ arrivalMs }) => arrivalMs);
  const gapsMs = pairs(ticks, ([from], [to]) => to - from);
  const tickMs = min(gapsMs) ?? 0;
  if (gapsMs.filter((ms) => ms < 1.5 * tickMs).length < FEWEST_TICKS) return none;
  const random = seededRandom("ticks");
  const offsetsMs = ticks.flatMap(([, together]) =>
    together.map((_, i) => (i === 0 ? 0 : tickMs * random())).sort((a, b) => a - b),
  );
  // A clock that samples real traffic does not catch the same number of requests at every tick.
  const sizes = new Set(ticks.slice(0, -1).map(([, together]) => together.length));
  return { offsetsMs, mayBeBursts: tickMs > LONGEST_TICK_MS || sizes.size === 1 };
});

/** A search schedules one trace thousands of times. */
function perTrace<Result>(compute: (trace: Trace) => Result): (trace: Trace) => Result {
  const known = new WeakMap<Trace, Result>();
  return (trace) => {
    if (!known.has(trace)) known.set(trace, compute(trace));
    return known.get(trace) as Result;
  };
}
