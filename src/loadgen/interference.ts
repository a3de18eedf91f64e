/** How much one long prefill holds up the streams that are decoding beside it. */
import { setTimeout as sleep } from "node:timers/promises";
import { pairs } from "d3-array";
import { mapValues, round } from "es-toolkit";
import type { InterferenceRow } from "../domain/analysis-rows.js";
import { InputError } from "../domain/errors.js";
import { counted, formatNumber } from "../domain/phrases.js";
import { mean, median, percentile } from "../math/stats.js";
import { deriveInterference } from "../sim/interference.js";
import type { Reply, StreamError } from "./completion-stream.js";
import { isTooLong, Target, type TargetOptions, TrialFailure } from "./target.js";

const DEFAULT_REPEATS = 3;
const DECODE_INPUT_LEN = 128;
/** The streams are cancelled once the prefill is over, so this only has to outlast it. */
const DECODE_OUTPUT_LEN = 4096;
/** Chunks that every stream receives, with all of them decoding, before the prefill is sent. */
const BASELINE_CHUNKS = 32;
const POLL_MS = 2;

export interface InterferenceOptions extends TargetOptions {
  readonly batchSizes: readonly number[];
  readonly prefillLengths: readonly number[];
  readonly repeats?: number;
}

type Decoder = ReturnType<typeof startDecoder>;
type StallSample = Awaited<ReturnType<typeof observe>>;

/** One row for each batch size and prefill length. */
export async function measureInterference(options: InterferenceOptions, signal: AbortSignal) {
  const { batchSizes, prefillLengths, repeats = DEFAULT_REPEATS } = options;
  const isCounts = (values: readonly number[]) =>
    values.length > 0 && values.every((n) => Number.isInteger(n) && n > 0);
  if (![batchSizes, prefillLengths, [repeats]].every(isCounts)) {
    throw new InputError("batch sizes, prefill lengths and repeats must be whole numbers above 0");
  }
  try {
    const target = await Target.reach(options, signal);
    const longest = Math.max(...prefillLengths) + 1;
    if (longest > (target.info.maxModelLen ?? longest)) throw target.tooLong(longest);
    const summary = [];
    for (const batchSize of batchSizes) {
      for (const prefillLen of prefillLengths) {
        const seen: StallSample[] = [];
        while (seen.length < repeats) seen.push(await observe(target, batchSize, prefillLen, signal));
        const row = rowOf(batchSize, prefillLen, seen);
        const whole = { ...row, ...deriveInterference(row) };
        summary.push(mapValues(whole, (value) => round(value as number, 2)) as typeof whole);
      }
    }
    return { summary };
  } catch (error) {
    throw error instanceof TrialFailure && error.cause === "bad-flags"
      ? new InputError(error.message)
      : error;
  }
}

async function observe(target: Target, batchSize: number, prefillLen: number, signal: AbortSignal) {
  const context = target.info.maxModelLen ?? Number.POSITIVE_INFINITY;
  const inputLen = Math.min(DECODE_INPUT_LEN, Math.floor(context / 4));
  const outputLen = Math.min(DECODE_OUTPUT_LEN, context - 2 * inputLen);
  const decoders = Array.from({ length: batchSize }, () => startDecoder(target, inputLen, outputLen));
  let ended: Reply | undefined;
  Promise.race(decoders.map(({ stream }) => stream.reply)).then((reply) => {
    ended = reply;
  });

  const failure = (error: StreamError, tokens: number) =>
    isTooLong(error)
      ? target.tooLong(tokens, error)
      : new Error(`a request failed (${target.client.quote(error.message)}); see the server's log`);
  const until = async (isReady: (decoder: Decoder) => boolean) => {
    while (!decoders.every(isReady)) {
      if (ended?.error) throw failure(ended.error, inputLen + outputLen);
      if (ended) {
        throw new InputError(
          `a stream ended, after ${counted(ended.outputTokens, "token")}, before a prefill could run beside ` +
            `${counted(batchSize, "stream")}; the server must run ${formatNumber(batchSize + 1)} requests at once, ` +
            "honour ignore_eos, and have room for long outputs",
        );
      }
      await sleep(POLL_MS, undefined, { signal });
    }
  };

  try {
    await until(({ chunksMs }) => chunksMs.length > 0);
    const allMs = performance.now();
    const since = ({ chunksMs }: Decoder) => chunksMs.filter((ms) => ms > allMs);
    await until((decoder) => since(decoder).length > BASELINE_CHUNKS);
    const baselineGapMs = mean(decoders.flatMap((decoder) => gapsOf(since(decoder)).map(({ ms }) => ms)));

    const { sentMs, firstTokenMs, error } = await target.ask({ inputLen: prefillLen, outputLen: 1 }, signal);
    if (error) throw failure(error, prefillLen + 1);
    await until(({ chunksMs }) => (chunksMs.at(-1) ?? 0) > firstTokenMs);
    const during = decoders
      .flatMap(({ chunksMs }) => gapsOf(chunksMs))
      .filter(({ endMs, ms }) => endMs > sentMs && endMs - ms < firstTokenMs);
    return {
      baselineGapMs,
      ttftMs: firstTokenMs - sentMs,
      // The step that ends the prefill gives each stream a token too, which may be read just before or after it.
      chunksDuring: Math.max(
        batchSize,
        during.filter(({ endMs }) => endMs < firstTokenMs + baselineGapMs / 2).length,
      ),
      // The gap across the end of the prefill is included.
      gapsDuringMs: during.map(({ ms }) => ms),
    };
  } finally {
    for (const { stream } of decoders) stream.cancel();
  }
}

function startDecoder(target: Target, inputLen: number, outputLen: number) {
  const chunksMs: number[] = [];
  return {
    chunksMs,
    stream: target.send(target.prepare({ inputLen, outputLen }), (atMs) => chunksMs.push(atMs)),
  };
}

function gapsOf(timesMs: readonly number[]): { endMs: number; ms: number }[] {
  return pairs(timesMs, (startMs, endMs) => ({ endMs, ms: endMs - startMs }));
}

function rowOf(batchSize: number, prefillLen: number, seen: readonly StallSample[]): InterferenceRow {
  const gapsMs = seen.flatMap(({ gapsDuringMs }) => gapsDuringMs);
  const chunks = mean(seen.map(({ chunksDuring }) => chunksDuring));
  return {
    decode_batch_size: batchSize,
    new_prefill_tokens: prefillLen,
    baseline_tpot_ms: median(seen.map(({ baselineGapMs }) => baselineGapMs)),
    during_tpot_p50_ms_raw: percentile(gapsMs, 50),
    during_tpot_p90_ms_raw: percentile(gapsMs, 90),
    prefill_ttft_ms: median(seen.map(({ ttftMs }) => ttftMs)),
    num_tokens_during_prefill_total: chunks,
    per_stream_tokens_during: chunks / batchSize,
  };
}
