/**
 * Prompts that share a prefix or continue a conversation. The load fixes when requests arrive. One arrival in
 * every `turns` opens a session. Each other is the next turn of the session that has waited longest, or opens one
 * too if no pause is over yet.
 * No request waits for a reply, so every cell is sent the same traffic.
 *
 * Behind a round-robin router, each turn goes to one of n replicas at random. One replica then sees 1/n of the turns
 * of n times as many sessions. That is the same as seeing all the turns of its own sessions, each split into up to n
 * sessions that share no history. So routing changes only what prompts share: not their lengths, nor their times.
 */
import { range, sort } from "d3-array";
import type { Random } from "../math/random.js";

export interface SessionShape {
  readonly prefixLen: number;
  readonly prefixes: number;
  readonly turns: number;
  /** From one turn's arrival until the next may be sent. */
  readonly pauseMs: number;
  /** The mean tokens that a turn adds to the history: its message and its reply. */
  readonly turnTokens: number;
  /** Lengths come from a sample, in which a prompt may end within the prefix. */
  readonly isSampled: boolean;
}

/** One message and its reply. Draws are numbered from 0. */
export interface Draw {
  readonly number: number;
  /** With the prefix. */
  readonly inputLen: number;
  readonly outputLen: number;
}

export interface Prompt {
  readonly inputLen: number;
  /** Which of the workload's prefixes it starts with. */
  readonly prefix: number;
  /** The number of the draw that opened its session. Each turn's prompt starts with that of the turn before. */
  readonly session: number;
}

interface Waiting {
  readonly last: Prompt;
  readonly replyLen: number;
  readonly turnsDone: number;
  /** For each replica that the session has reached, its latest turn there. */
  readonly visits: ReadonlyMap<number, { readonly prompt: Prompt; readonly turn: number }>;
  readonly readyMs: number;
}

/** More prompts than this would take longer to send than any trial. */
const MOST_PRIMERS = 10_000;
/** A turn that is late by this share of its pause goes before a new session. Otherwise delays would only add up. */
const OVERDUE_SHARE = 0.25;
/** Blocks are small enough that rounding to them loses at most this share of a prefix or of a turn. */
const BLOCK = { share: 1 / 8, leastTokens: 16 };

/** The blocks of a prefix that prompts may use only a part of. */
const SAMPLED_BLOCKS = 32;

/** The sessions that are between two turns, at a steady rate of one request every `gapMs`. */
export function openSessions({ turns, pauseMs }: SessionShape, gapMs: number): number {
  return Math.min(MOST_PRIMERS, Math.round(((pauseMs / gapMs) * (turns - 1)) / turns));
}

/** As coarse as can be, since the simulator's work grows with the number of blocks. */
function blockTokensOf({ prefixLen, turns, turnTokens, isSampled }: SessionShape): number {
  if (turns === 1)
    return isSampled
      ? Math.min(prefixLen, Math.max(BLOCK.leastTokens, Math.floor(prefixLen / SAMPLED_BLOCKS)))
      : prefixLen;
  const finest = BLOCK.share * Math.min(prefixLen || turnTokens, turnTokens);
  return Math.max(BLOCK.leastTokens, 2 ** Math.floor(Math.log2(finest)));
}

export class Sessions {
  /** What a server that had been running for long would have seen last, oldest first. */
  readonly primers: Prompt[];
  readonly blockTokens: number;
  /** In order of `readyMs`. */
  private readonly waiting = new Set<Waiting>();
  private arrivals = 0;

  /** Starts in the steady state, with sessions at every turn. Otherwise all would move through their turns in step. */
  constructor(
    private readonly shape: SessionShape,
    gapMs: number,
    private readonly draw: () => Draw,
    private readonly random: Random,
    /** Draws the replica that a turn goes to. */
    private readonly route: () => number,
  ) {
    const { prefixLen, prefixes, turns, pauseMs } = shape;
    this.blockTokens = blockTokensOf(shape);
    this.primers = range(prefixLen > 0 ? Math.min(prefixes, MOST_PRIMERS) : 0).map((prefix) => ({
      inputLen: prefixLen + 1,
      prefix,
      session: -1 - prefix,
    }));
    const open = openSessions(shape, gapMs);
    const histories: { prompt: Prompt; turnsAgo: number }[] = [];
    for (let i = 0; i < open; i++) {
      const turnsDone = 1 + (i % (turns - 1));
      let turn = this.turnAfter(undefined);
      while (turn.turnsDone < turnsDone) turn = this.turnAfter(turn);
      this.waiting.add({ ...turn, readyMs: (pauseMs * i) / open });
      for (const visit of turn.visits.values())
        histories.push({ prompt: visit.prompt, turnsAgo: turnsDone - visit.turn });
    }
    const latest = sort(histories, ({ turnsAgo }) => -turnsAgo).slice(-MOST_PRIMERS);
    this.primers.push(...latest.map(({ prompt }) => prompt));
  }

  /** The request that arrives at `atMs`. Times must not fall. */
  next(atMs: number): { prompt: Prompt; outputLen: number } {
    const [longest] = this.waiting;
    // Were sessions opened only when none is ready, they would open in waves, and prompt lengths would swing.
    const isOverdue = longest && atMs - longest.readyMs > OVERDUE_SHARE * this.shape.pauseMs;
    const mayResume = this.arrivals++ % this.shape.turns > 0 || isOverdue;
    const resumed = mayResume && longest && longest.readyMs <= atMs ? longest : undefined;
    if (resumed) this.waiting.delete(resumed);
    const turn = this.turnAfter(resumed);
    if (turn.turnsDone < this.shape.turns) this.waiting.add({ ...turn, readyMs: atMs + this.shape.pauseMs });
    return { prompt: turn.last, outputLen: turn.replyLen };
  }

  blockIds({ inputLen, prefix, session }: Prompt): number[] {
    const { prefixLen, turns } = this.shape;
    const inPrefix = Math.floor(prefixLen / this.blockTokens);
    if (this.blockTokens === 0) return [];
    const sharedLen = turns > 1 ? inputLen : prefixLen;
    return range(Math.floor(sharedLen / this.blockTokens)).map((block) =>
      block < inPrefix ? prefix * inPrefix + block : (session + 1) * 2 ** 32 + block,
    );
  }

  private turnAfter(before: Omit<Waiting, "readyMs"> | undefined): Omit<Waiting, "readyMs"> {
    const { prefixLen, prefixes } = this.shape;
    const { number, inputLen, outputLen } = this.draw();
    const replica = this.route();
    const last = before
      ? {
          ...before.last,
          session: before.visits.get(replica)?.prompt.session ?? number,
          inputLen: before.last.inputLen + before.replyLen + Math.max(1, inputLen - prefixLen),
        }
      : { inputLen, prefix: Math.floor(this.random() * prefixes), session: number };
    const turnsDone = (before?.turnsDone ?? 0) + 1;
    const visits = new Map(before?.visits).set(replica, { prompt: last, turn: turnsDone });
    return { last, replyLen: outputLen, turnsDone, visits };
  }
}
