/** What the schedulers of one run write down: a column for each fact about a request, and a few totals. */

import { sum } from "../../math/stats.js";

/** Gaps between tokens far outnumber requests, so only about this many are kept, evenly spaced. */
const GAP_SAMPLES = 600;

export class Ledger {
  /** When each request was sent, got its first token and ended, in simulated time. A request that was refused keeps a `doneMs` of 0. */
  readonly sentMs: Float64Array;
  readonly firstTokenMs: Float64Array;
  readonly doneMs: Float64Array;
  /** Output tokens that a request had when it was last preempted. */
  readonly generated: Int32Array;
  /** `Decoders` keeps its columns here, and explains them. */
  readonly offsets: Float64Array;
  readonly lastSteps: Float64Array;
  /** Requests that have just left a scheduler. */
  readonly leaving: number[] = [];

  readonly gapsMs: number[] = [];
  /** Time that requests spent in line, by what kept the first of them out. */
  readonly waitedMs = { "sequence slots": 0, "token budget": 0, "KV memory": 0 };
  preemptions = 0;
  promptTokens = 0;
  /** Prompt tokens that were found cached on the GPU, and in the host tier. */
  promptTokensCached = 0;
  promptTokensLoaded = 0;

  private readonly tokensPerGapSample: number;
  private tokensToGapSample = 0;

  /** @param outputSteps for each request, the steps that yield its output */
  constructor(
    readonly outputSteps: Int32Array,
    keepGaps: boolean,
  ) {
    const count = outputSteps.length;
    // The columns share one buffer, because one allocation is much faster than several.
    const columns = new Float64Array(6 * count);
    const column = (index: number) => columns.subarray(index * count, (index + 1) * count);
    this.sentMs = column(0);
    this.firstTokenMs = column(1);
    this.doneMs = column(2);
    this.offsets = column(3);
    this.lastSteps = column(4);
    this.generated = new Int32Array(columns.buffer, column(5).byteOffset, count);
    this.tokensPerGapSample = Math.max(1, (sum(outputSteps) - count) / Math.max(GAP_SAMPLES, count / 10));
    this.tokensToGapSample = keepGaps ? this.tokensPerGapSample / 2 : Number.POSITIVE_INFINITY;
  }

  recordGaps(tokens: number, gapMs: number): void {
    this.tokensToGapSample -= tokens;
    for (; this.tokensToGapSample < 0; this.tokensToGapSample += this.tokensPerGapSample)
      this.gapsMs.push(gapMs);
  }

  recordWait(cause: keyof Ledger["waitedMs"], ms: number): void {
    this.waitedMs[cause] += ms;
  }

  recordPrompt(tokens: number, found: number, loaded: number): void {
    this.promptTokens += tokens;
    this.promptTokensCached += found - loaded;
    this.promptTokensLoaded += loaded;
  }
}
