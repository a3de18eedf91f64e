/** Puts a list of prompts to a server, under a load like that of the trial that it has just served. */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "es-toolkit";
import { numberAt, type Point } from "../../domain/point.js";
import { LEAST_REPLIES } from "../../judge/answers.js";
import { clamp } from "../../math/stats.js";
import { openStream } from "../completion-stream.js";
import { promptText } from "../prompts.js";
import { askGreedily, type GreedyOptions, type GreedyReply } from "./greedy.js";

/** Prompts in flight at once. A server of our own gets at least the usual number, to keep the check short. */
const ASKERS = { usual: 8, most: 32 };
/** So many prompts are asked even of a slow server, which leaves a few to spare for those that get no reply. */
const LEAST_ASKED = LEAST_REPLIES + 2;
/** A launch's first trial may be light, so the batch is filled to the cell's own limit, up to this. */
const FULL_BATCH = 64;
/** The requests that fill the rest of the batch. They are short, so that filling it takes little of the check's time. */
const FILLER = { inputLen: 32, outputLen: 96 };

export interface Pace {
  /** The prompts in flight at once. */
  readonly askers: number;
  /** Further requests to keep running beside them. */
  readonly fillers: number;
  /** The least time between two prompts. */
  readonly gapMs: number;
}

/** A server of our own gets a batch at least as full as the trial's. One that may serve others gets no more than the trial's load. */
export function paceAfter(point: Point, ownsServer: boolean): Pace {
  // By Little's law, this many requests were decoding at once.
  const batch = Math.ceil(((point.output_tok_s ?? 0) * (numberAt(point, "tpot_mean_ms") ?? 0)) / 1000);
  if (ownsServer) {
    const full = Math.max(batch, Math.min(point.max_num_seqs ?? 0, FULL_BATCH));
    const askers = clamp(full, ASKERS.usual, ASKERS.most);
    return { askers, fillers: Math.max(0, full - askers), gapMs: 0 };
  }
  const askers = clamp(Math.min(batch, point.concurrency ?? batch), 1, ASKERS.usual);
  return { askers, fillers: 0, gapMs: 1000 / (numberAt(point, "request_rate") ?? Number.POSITIVE_INFINITY) };
}

export interface Round {
  readonly prompts: readonly string[];
  readonly pace: Pace;
  readonly wantsLogprobs: boolean;
  /** After this time, no prompt is sent beyond the fewest that a check needs. */
  readonly sendingMs: number;
  /** After this time, the replies that are still due are given up. */
  readonly timeoutMs: number;
}

export async function askAll(
  server: GreedyOptions,
  { prompts, pace, wantsLogprobs, sendingMs, timeoutMs }: Round,
  signal: AbortSignal,
): Promise<(GreedyReply | undefined)[]> {
  const [ended, startMs] = [new AbortController(), performance.now()];
  const timer = setTimeout(() => ended.abort(), Math.max(0, timeoutMs));
  // Each request gets a signal of its own, as Node warns of more than ten listeners on one.
  const untilEnd = () => AbortSignal.any([signal, ended.signal]);
  const filling = range(pace.fillers).map(() => fill(server, untilEnd()));
  const replies: (GreedyReply | undefined)[] = [];
  let [next, dueMs] = [0, startMs - pace.gapMs];
  const isWanted = () =>
    next < prompts.length && (next < LEAST_ASKED || performance.now() - startMs < sendingMs);
  const askInTurn = async () => {
    while (isWanted() && !signal.aborted && !ended.signal.aborted) {
      const index = next++;
      dueMs = Math.max(dueMs + pace.gapMs, performance.now());
      if (dueMs - startMs >= timeoutMs) return;
      if (pace.gapMs > 0) await sleep(dueMs - performance.now(), undefined, { signal });
      replies[index] = await askGreedily(server, prompts[index] as string, {
        wantsLogprobs,
        signal: untilEnd(),
      });
    }
  };
  try {
    await Promise.all(range(pace.askers).map(askInTurn));
  } finally {
    clearTimeout(timer);
    ended.abort();
    await Promise.all(filling);
  }
  signal.throwIfAborted();
  return prompts.map((_, index) => replies[index]);
}

/** Keeps one request running. A server that refuses it is checked under less load. */
async function fill({ client, model, isChat, timeoutMs }: GreedyOptions, signal: AbortSignal): Promise<void> {
  const { inputLen, outputLen } = FILLER;
  const path = isChat ? "v1/chat/completions" : "v1/completions";
  while (!signal.aborted) {
    const text = promptText(inputLen, { overhead: 0, perWord: 1 }, [{ upTo: inputLen, key: randomUUID() }]);
    const input = isChat ? { messages: [{ role: "user", content: text }] } : { prompt: text };
    const body = JSON.stringify({ model, ...input, max_tokens: outputLen, stream: true, ignore_eos: true });
    if ((await openStream(client, { path, body, outputLen, timeoutMs, signal }).reply).error) return;
  }
}
