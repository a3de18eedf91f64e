/** Turns the ledgers of one or more runs into what their clients would have timed. */
import type { Timings } from "../../domain/measurement.js";
import type { Schedule } from "../../domain/workload.js";
import type { Served } from "./event-loop.js";

export interface Sampling {
  /** Whether the request with this number is among those timed. */
  counts(request: number): boolean;
  readonly ttftFactor: number;
  /** Time outside the engine, on the network and in the tokeniser: a fixed part, and a part per prompt token. */
  readonly fixedMs: number;
  readonly msPerPromptToken: number;
  /** A first token reaches its client late by this many of the request's gaps between tokens. */
  readonly delayTokens: number;
  /** On a cold server, the first `requests` requests each wait `ms` longer. */
  readonly cold: { readonly requests: number; readonly ms: number };
}

export class Tally {
  private readonly ttftMs: Float64Array;
  private readonly tpotMs: Float64Array;
  private readonly e2eMs: Float64Array;
  private readonly inputLen: Int32Array;
  private timed = 0;
  private succeeded = 0;
  private outputTokens = 0;
  private durationMs = 0;

  constructor(
    mostTimed: number,
    private readonly sampling: Sampling,
  ) {
    this.ttftMs = new Float64Array(mostTimed);
    this.tpotMs = new Float64Array(mostTimed);
    this.e2eMs = new Float64Array(mostTimed);
    this.inputLen = new Int32Array(mostTimed);
  }

  add({ count, inputLen, outputLen }: Schedule, { ledger, durationMs }: Served, clients: number): void {
    const { sampling } = this;
    let allOutsideMs = 0;
    for (let i = 0; i < count; i++) {
      const output = outputLen[i] as number;
      const doneMs = ledger.doneMs[i] as number;
      const firstMs = doneMs > 0 ? (ledger.firstTokenMs[i] as number) : Number.NaN;
      const tpotMs = (doneMs - firstMs) / (output - 1);
      const outsideMs =
        (tpotMs > 0 ? sampling.delayTokens * tpotMs : 0) +
        sampling.fixedMs +
        sampling.msPerPromptToken * (inputLen[i] as number) +
        (i < sampling.cold.requests ? sampling.cold.ms : 0);
      allOutsideMs += outsideMs;
      if (doneMs > 0) {
        this.succeeded++;
        this.outputTokens += output;
      }
      if (!sampling.counts(i)) continue;
      const ttftMs = (firstMs - (ledger.sentMs[i] as number)) * sampling.ttftFactor + outsideMs;
      this.inputLen[this.timed] = inputLen[i] as number;
      this.ttftMs[this.timed] = ttftMs;
      this.tpotMs[this.timed] = tpotMs;
      this.e2eMs[this.timed++] = ttftMs + doneMs - firstMs;
    }
    // A client sends its next request only once the last has come all the way back.
    this.durationMs += durationMs + allOutsideMs / Math.min(clients, count);
  }

  timings(): Timings {
    const filled = (column: Float64Array) => column.subarray(0, this.timed);
    return {
      ttftMs: filled(this.ttftMs),
      tpotMs: filled(this.tpotMs),
      e2eMs: filled(this.e2eMs),
      inputLen: this.inputLen.subarray(0, this.timed),
    };
  }

  get requestsPerS(): number {
    return (1000 * this.succeeded) / this.durationMs;
  }

  get meanOutputLen(): number {
    return this.outputTokens / Math.max(1, this.succeeded);
  }
}
