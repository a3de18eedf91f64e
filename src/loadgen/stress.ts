/**
 * The end of a proof: a server must survive what it advertises. It is sent one prompt that fills its context, and then
 * a burst that fills its batch and its KV cache together. It need not be fast meanwhile.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "d3-array";
import { compact, noop } from "es-toolkit";
import type { Failure, Measured, OnPhase, Outcome } from "../domain/measurer.js";
import { counted, formatNumber } from "../domain/phrases.js";
import type { Slo } from "../domain/slo.js";
import { longestRequest, type Workload } from "../domain/workload.js";
import { judge } from "../judge/judge.js";
import { clamp } from "../math/stats.js";
import type { StreamError } from "./completion-stream.js";
import { isTooLong, Target, type TargetOptions, TrialFailure } from "./target.js";

/** Engines reserve a few tokens of their context, and count a prompt slightly otherwise, so a refused one is shortened. */
const CONTEXT_SHARES = [1, 0.99, 0.95];
const LONG_PROMPT_OUTPUT_LEN = 16;
/** Where the batch's limit is unknown, one burst fills the cache of a small batch, and another fills the largest default. */
const GUESSED_BATCHES = [64, 1024];
const GUESSED_CACHE_TOKENS = 2 ** 20;
/** A burst asks for this many times the cache, so that the engine must also preempt. */
const OVERFILL = 1.1;
/** A burst's first reply must last until its last prompt is prefilled. Engines prefill at least this much in a step. */
const PREFILL_TOKENS_PER_STEP = 1024;
const BURST_STEPS = { fewest: 64, most: 512 };
const FEWEST_BURST_TOKENS = 64;
/** The server is at its fullest when the first reply ends. The others are cancelled this much later. */
const LINGER_MS = 1000;
const LONGEST_BURST_MS = 5 * 60_000;

/** What a launcher knows better than the server's own pages do. The last two are for all of its ranks together. */
export interface Advertised {
  readonly contextTokens?: number;
  readonly batch?: number;
  readonly cacheTokens?: number;
}

export interface StressOptions extends TargetOptions {
  readonly workload: Workload;
  readonly slo: Slo;
  readonly advertised?: Advertised;
  readonly onPhase?: OnPhase;
}

/** Gives the proof back if its server survives. A proof that has already failed is spared the cost. */
export async function stressAfter(
  proof: Measured,
  options: StressOptions,
  signal: AbortSignal,
): Promise<Outcome> {
  if (judge([{ point: proof.point, timings: proof.timings }], options.slo).result === "fail") return proof;
  const startMs = performance.now();
  const seconds = () => (proof.seconds ?? 0) + (performance.now() - startMs) / 1000;
  let sending: string | undefined;
  const announce = (what: string) => {
    sending = what;
    options.onPhase?.({ name: "stressing", what });
  };
  try {
    const warnings = await stress(options, announce, signal);
    return { ...proof, warnings: [...(proof.warnings ?? []), ...warnings], seconds: seconds() };
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof TrialFailure)) throw error;
    const { cause, message } = error;
    return underStress({ kind: "failed", cause, message, logTail: "", seconds: seconds() }, sending);
  }
}

/** Marks a failure as its cell's, if it came of `what` the stress sent. A fault of the host is never the cell's. */
export function underStress(failure: Failure, what: string | undefined): Failure {
  if (what === undefined || failure.underStress || failure.cause === "infrastructure") return failure;
  return { ...failure, underStress: true, message: `It did not survive ${what}. ${failure.message}` };
}

/** Returns warnings, and throws a TrialFailure if the server does not survive. */
async function stress(options: StressOptions, announce: (what: string) => void, signal: AbortSignal) {
  const { workload, advertised } = options;
  // Only random words can be sized to the token, so the data set is left out.
  const target = await Target.reach({ ...options, workload: { ...workload, trace: undefined } }, signal);
  const context = advertised?.contextTokens ?? target.info.maxModelLen;
  const warnings: (string | undefined)[] = [];
  let longest = longestRequest(workload);
  if (context === undefined) {
    warnings.push(
      "The server does not state its context, so no prompt longer than the workload's was tried.",
    );
  } else {
    announce(`a prompt that fills its context of ${formatNumber(context)} tokens`);
    const answered = await fillContext(target, context, signal);
    if (typeof answered === "number") longest = answered;
    else
      warnings.push(
        `A prompt that fills the server's context of ${formatNumber(context)} tokens got no reply (${answered}).`,
      );
    await target.checkAlive(signal);
  }

  const batch = advertised?.batch ?? target.info.maxBatch;
  const cacheTokens = advertised?.cacheTokens ?? target.info.kvCapacityTokens ?? GUESSED_CACHE_TOKENS;
  for (const count of batch ? [batch] : GUESSED_BATCHES) {
    const tokens = Math.min(
      longest,
      Math.max(FEWEST_BURST_TOKENS, Math.ceil((OVERFILL * cacheTokens) / count)),
    );
    const what = `a burst of ${counted(count, "request")} of ${formatNumber(tokens)} tokens`;
    announce(what);
    const error = await burst(target, count, tokens, signal);
    await target.checkAlive(signal);
    if (error)
      warnings.push(
        `The server survived ${what}, but not all were served (${target.client.quote(error.message)}).`,
      );
  }
  return compact(warnings);
}

/** Returns the tokens of the request that was answered, or the reason if the server refused it or was too slow. */
async function fillContext(target: Target, context: number, signal: AbortSignal): Promise<number | string> {
  let [reason, hasBroken] = ["", false];
  for (const share of CONTEXT_SHARES) {
    const tokens = Math.floor(share * context);
    const outputLen = clamp(Math.floor(tokens / 4), 1, LONG_PROMPT_OUTPUT_LEN);
    const { error } = await target.ask({ inputLen: tokens - outputLen, outputLen }, signal);
    if (!error) return tokens;
    reason = target.client.quote(error.message);
    if (error.code === "TIMEOUT") break;
    if (isTooLong(error) || (error.status !== undefined && error.status < 500)) continue;
    // One broken reply may be chance. Two are a fault, even where a supervisor has restarted the server in between.
    if (hasBroken)
      throw new TrialFailure("crash", `The request failed twice (${reason}); see the server's log.`);
    hasBroken = true;
  }
  return reason;
}

/** Sends `count` requests at once, each of `tokens` for prompt and reply together. Returns the first error among them. */
async function burst(target: Target, count: number, tokens: number, signal: AbortSignal) {
  const steps = clamp(
    Math.ceil((count * tokens) / PREFILL_TOKENS_PER_STEP),
    BURST_STEPS.fewest,
    BURST_STEPS.most,
  );
  const outputLen = clamp(Math.floor(tokens / 2), 1, steps);
  const calls = range(count).map(() => target.prepare({ inputLen: tokens - outputLen, outputLen }));
  const streams = calls.map((call) => target.send({ ...call, timeoutMs: LONGEST_BURST_MS }));
  const cancelAll = () => {
    for (const stream of streams) stream.cancel();
  };
  const ended = new AbortController();
  signal.addEventListener("abort", cancelAll, { signal: ended.signal });
  const served = streams.map(async ({ reply }) => {
    const { error } = await reply;
    if (error) throw error;
  });
  Promise.any(served)
    .then(() => sleep(LINGER_MS, undefined, { signal: ended.signal }))
    .then(cancelAll, noop);
  const replies = await Promise.all(streams.map(({ reply }) => reply));
  ended.abort();
  signal.throwIfAborted();
  return replies
    .map(({ error }) => error)
    .find((error): error is StreamError => error !== undefined && error.code !== "CANCELLED");
}
