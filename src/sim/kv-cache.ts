/**
 * One engine's paged KV cache, in counts of blocks. Freed blocks join the back of a queue and keep their
 * contents until they reach its front. So a freed run of blocks needs only its place in that queue: it
 * survives until that many blocks have been taken in all. A hit on freed blocks counts as a taking too,
 * which ages the rest a little faster than vLLM does.
 */
import { clamp } from "../core/stats.js";
import type { Schedule } from "../core/workload.js";

/** A stretch of prompt that several requests may share. */
interface Segment {
  readonly blocks: number;
  readonly next: Map<number, Segment>;
  users: number;
  /** The place in the free queue of its first block to be reused. */
  place: number;
}

/** What a preempted request left behind. */
interface Remains {
  readonly blocks: number;
  readonly place: number;
}

const NEVER_CACHED = Number.NEGATIVE_INFINITY;
const NO_SEGMENTS: readonly Segment[] = [];

export class KvCache {
  held = 0;
  peakHeld = 0;
  private freedEver = 0;
  private readonly root = new Map<number, Segment>();
  private readonly paths = new Map<number, readonly Segment[]>();
  private readonly remains = new Map<number, Remains>();

  constructor(
    readonly capacity: number,
    private readonly blockSize: number,
    private readonly prefixCaching: boolean,
    private readonly schedule: Schedule,
  ) {}

  get free(): number {
    return this.capacity - this.held;
  }

  take(blocks: number): void {
    this.held += blocks;
    if (this.held > this.peakHeld) this.peakHeld = this.held;
  }

  /** Holds `length` tokens for a request, and gives how many are already computed; undefined if they do not fit. */
  admit(request: number, length: number): number | undefined {
    const path = this.pathOf(request);
    let needed = Math.ceil(length / this.blockSize);
    let found = 0;
    let unbroken = true;
    for (const segment of path) {
      if (segment.users > 0) needed -= segment.blocks;
      const kept = segment.users > 0 ? segment.blocks : this.surviving(segment);
      if (unbroken) found += kept;
      unbroken &&= kept === segment.blocks;
    }
    if (needed > this.free) return undefined;
    const remains = this.remains.size > 0 ? this.remains.get(request) : undefined;
    if (remains) {
      if (unbroken) found += this.surviving(remains);
      this.remains.delete(request);
    }
    for (const segment of path) segment.users++;
    this.take(needed);
    // The last token is always computed, as it yields the next one.
    return this.blockSize * Math.min(found, Math.floor((length - 1) / this.blockSize));
  }

  /** Frees the `length` tokens of a finished request. */
  release(request: number, length: number): void {
    this.freeTail(request, length, length);
    if (this.paths.size > 0) this.paths.delete(request);
  }

  /** Frees the `length` tokens of a request that will return, of which only `computed` hold anything. */
  preempt(request: number, length: number, computed: number): void {
    const ownEnd = Math.ceil(length / this.blockSize);
    const firstPlace = this.freedEver + this.capacity;
    const shared = this.freeTail(request, length, computed);
    const blocks = Math.floor(computed / this.blockSize) - shared;
    if (this.prefixCaching && blocks > 0) {
      this.remains.set(request, { blocks, place: firstPlace + ownEnd - shared - blocks });
    }
  }

  /** Frees from the tail to the head, so that a prefix outlives what follows it. Gives its shared blocks. */
  private freeTail(request: number, length: number, computed: number): number {
    const path = this.pathOf(request);
    let shared = 0;
    for (const segment of path) shared += segment.blocks;
    this.give(Math.ceil(length / this.blockSize) - shared);
    let end = shared;
    for (let i = path.length - 1; i >= 0; i--) {
      const segment = path[i] as Segment;
      if (--segment.users === 0) {
        segment.place = end * this.blockSize <= computed ? this.freedEver + this.capacity : NEVER_CACHED;
        this.give(segment.blocks);
      }
      end -= segment.blocks;
    }
    return shared;
  }

  private give(blocks: number): void {
    this.held -= blocks;
    this.freedEver += blocks;
  }

  private surviving({ blocks, place }: Remains): number {
    const takenEver = this.freedEver + this.held;
    return clamp(place + blocks - takenEver, 0, blocks);
  }

  /** The segments of a request's prompt, from the first. Only full blocks can be shared. */
  private pathOf(request: number): readonly Segment[] {
    const { prefixes, inputLen } = this.schedule;
    if (!this.prefixCaching || !prefixes) return NO_SEGMENTS;
    const known = this.paths.get(request);
    if (known) return known;
    const path: Segment[] = [];
    const blocksBefore = (index: number) => Math.floor((index * prefixes.blockTokens) / this.blockSize);
    const whole = Math.floor((inputLen[request] as number) / prefixes.blockTokens);
    let choices = this.root;
    for (const id of prefixes.blockIds(request).slice(0, whole)) {
      const blocks = blocksBefore(path.length + 1) - blocksBefore(path.length);
      const segment = choices.get(id) ?? { blocks, next: new Map(), users: 0, place: NEVER_CACHED };
      choices.set(id, segment);
      path.push(segment);
      choices = segment.next;
    }
    this.paths.set(request, path);
    return path;
  }
}
