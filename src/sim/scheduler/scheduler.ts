/**
 * One vLLM V1 scheduler. A step gives a token to each decoding request, preempting the newest while blocks
 * run short; then it goes on with the half-prefilled prompt; then it admits waiting requests in order.
 *
 * A victim is the newest running request and returns to the front of the line, so requests always stand in
 * order of arrival: one queue holds them all, running before `admitted` and waiting from there on. Steps that
 * only decode are taken together as one run, which an arrival cuts short.
 *
 * With speculation a request needs fewer steps than it has tokens. It is scheduled as if its output were that short.
 */
import type { Schedule } from "../../domain/workload.js";
import type { StepCost } from "../cost/step-cost.js";
import { Decoders } from "./decoders.js";
import { type CacheLimits, KvCache } from "./kv-cache.js";
import type { Ledger } from "./request-ledger.js";
import type { SharedPrefixes } from "./shared-prefixes.js";

export interface Limits extends CacheLimits {
  readonly maxSeqs: number;
  readonly tokenBudget: number;
  readonly chunkedPrefill: boolean;
  /** New requests are noticed once in this many steps; 1 is at every step. Need not be whole. */
  readonly admissionSteps: number;
  /** Draft tokens that a decoding request adds to each step. */
  readonly draftTokens?: number;
  /** A step waits this long for each token that it loads from the host tier. */
  readonly loadMsPerToken?: number;
}

/** A prefill worker hands each request on with its prompt computed; a decode worker receives it so. */
export type Role = "both" | "prefill" | "decode";

const NEVER = Number.POSITIVE_INFINITY;

export class Scheduler {
  /** When the current run of steps ends; infinite while idle. */
  busyUntilMs = NEVER;
  /** Requests submitted and not yet finished. */
  load = 0;
  readonly cache: KvCache;
  private readonly decoders: Decoders;
  private readonly width: number;

  private readonly queue: number[] = [];
  private admitted = 0;
  /** The scheduler has yet to notice requests from here on; it next looks at step `noticeStep`. */
  private noticed = 0;
  private noticeStep = NEVER;

  /** Requests that this step prefills. All but perhaps the last complete in it. */
  private readonly prefilling: number[] = [];
  private prefillCount = 0;
  /** Prompt tokens that the last of those requests has left to compute after this step. */
  private owed = 0;
  private tokens = 0;
  private cachedTokens = 0;
  private pairs = 0;
  /** Requests that decode in this step, those just received among them, and the sum of their lengths. */
  private decoding = 0;
  private decodedTokens = 0;
  private loadedTokens = 0;

  private runSteps = 0;
  private runStartMs = 0;
  private firstStepMs = 0;
  /** Each step of a run is this much slower than the one before, as the cache that it reads grows. */
  private growthMs = 0;
  private blockedBy: "sequence slots" | "token budget" | "KV memory" | undefined;

  constructor(
    private readonly limits: Limits,
    private readonly cost: StepCost,
    private readonly role: Role,
    private readonly schedule: Schedule,
    shared: SharedPrefixes | undefined,
    private readonly ledger: Ledger,
  ) {
    this.cache = new KvCache(limits, shared);
    this.width = 1 + (limits.draftTokens ?? 0);
    this.decoders = new Decoders(limits.blockSize, ledger.offsets, ledger.lastSteps);
  }

  submit(request: number, nowMs: number): void {
    this.queue.push(request);
    this.load++;
    if (this.busyUntilMs === NEVER) {
      this.busyUntilMs = nowMs;
      this.startRun();
    } else if (this.noticeStep === NEVER) {
      const { admissionSteps } = this.limits;
      const { step } = this.decoders;
      const nextStep = step + this.stepsBegunBy(nowMs);
      this.noticeStep = Math.max(nextStep, Math.floor(Math.ceil(nextStep / admissionSteps) * admissionSteps));
      if (this.noticeStep < step + this.runSteps) this.planRun(this.noticeStep - step);
    }
  }

  /** Ends the current run, adds the requests that leave the scheduler to `ledger.leaving`, and starts the next. */
  finishRun(): void {
    const { decoders, ledger, runSteps } = this;
    const runMs = this.busyUntilMs - this.runStartMs;
    this.cache.take(decoders.advance(runSteps));
    ledger.recordGaps(decoders.count * runSteps, runMs / runSteps);
    if (this.blockedBy) ledger.recordWait(this.blockedBy, runMs * (this.noticed - this.admitted));

    const completed = this.prefillCount - (this.owed > 0 ? 1 : 0);
    for (let i = 0; i < completed; i++) this.finishPrefill(this.prefilling[i] as number);
    if (this.owed > 0) this.prefilling[0] = this.prefilling[completed] as number;
    this.prefillCount -= completed;
    for (let ended = decoders.popEnded(); ended !== undefined; ended = decoders.popEnded()) {
      this.leave(ended, decoders.remove(ended));
    }
    if (this.load > 0) this.startRun();
    else this.busyUntilMs = NEVER;
  }

  private finishPrefill(request: number): void {
    const { generated, firstTokenMs } = this.ledger;
    const length = this.lengthOf(request);
    if (this.role === "prefill") {
      this.leave(request, length);
      return;
    }
    if (generated[request] === 0) firstTokenMs[request] = this.busyUntilMs;
    const stepsToGo = (this.ledger.outputSteps[request] as number) - (generated[request] as number) - 1;
    if (stepsToGo > 0) this.decoders.add(request, length, stepsToGo);
    else this.leave(request, length);
  }

  private leave(request: number, length: number): void {
    this.cache.release(request, length);
    this.load--;
    if (this.role !== "prefill") this.ledger.doneMs[request] = this.busyUntilMs;
    this.ledger.leaving.push(request);
  }

  private lengthOf(request: number): number {
    return (this.schedule.inputLen[request] as number) + (this.ledger.generated[request] as number);
  }

  /** Schedules the next run of steps, which starts at `busyUntilMs`. */
  private startRun(): void {
    const { decoders, cache } = this;
    const { step } = decoders;
    if (step >= this.noticeStep || decoders.count + this.prefillCount === 0) {
      this.noticed = this.queue.length;
      this.noticeStep = NEVER;
    }
    const admittedBefore = this.admitted;
    while (decoders.blocksNeeded > cache.free) this.preemptNewest();
    const preempted = this.admitted < admittedBefore;
    cache.take(decoders.blocksNeeded);

    this.decoding = decoders.count;
    this.tokens = decoders.count * this.width;
    this.cachedTokens = decoders.cachedTokens;
    this.pairs = this.cachedTokens;
    this.decodedTokens = this.cachedTokens;
    this.loadedTokens = 0;
    if (this.prefillCount > 0) this.grant(this.lengthOf(this.prefilling[0] as number), this.owed);
    this.blockedBy = preempted ? "KV memory" : this.admit();

    const { count } = decoders;
    this.runStartMs = this.busyUntilMs;
    this.firstStepMs = this.cost.stepMs(
      count + this.prefillCount,
      this.tokens,
      this.cachedTokens,
      this.pairs,
      this.decoding,
      this.decodedTokens,
    );
    if (this.loadedTokens > 0) this.firstStepMs += this.loadedTokens * (this.limits.loadMsPerToken ?? 0);
    const wanted = Math.min(decoders.nextEnd, this.noticeStep) - step;
    const more = this.prefillCount > 0 || preempted ? 0 : decoders.furtherSteps(wanted - 1, cache.free);
    const lastCached = this.cachedTokens + count * more;
    this.growthMs =
      more &&
      (this.cost.stepMs(count, this.tokens, lastCached, lastCached, count, lastCached) - this.firstStepMs) /
        more;
    this.planRun(1 + more);
  }

  private planRun(steps: number): void {
    this.runSteps = steps;
    this.busyUntilMs = this.runStartMs + steps * (this.firstStepMs + (this.growthMs * (steps - 1)) / 2);
  }

  /** Solves k × first + k (k − 1) / 2 × growth = elapsed, and counts the step under way. */
  private stepsBegunBy(nowMs: number): number {
    const elapsedMs = nowMs - this.runStartMs;
    const linear = this.firstStepMs - this.growthMs / 2;
    const ended = (2 * elapsedMs) / (linear + Math.sqrt(linear * linear + 2 * this.growthMs * elapsedMs));
    return Math.min(this.runSteps, Math.floor(ended) + 1);
  }

  /** Admits in order until something stops it, and says what; undefined when nobody is left waiting. */
  private admit(): Scheduler["blockedBy"] {
    const { limits, ledger } = this;
    for (; this.admitted < this.noticed; this.admitted++) {
      const request = this.queue[this.admitted] as number;
      if (this.hasLeft(request)) continue;
      if (this.decoders.count + this.prefillCount >= limits.maxSeqs) return "sequence slots";
      const length = this.lengthOf(request);
      const room = limits.tokenBudget - this.tokens;
      if (room <= 0 || (!limits.chunkedPrefill && length > room && this.prefillCount > 0))
        return "token budget";
      const cached = this.cache.admit(request, length);
      if (cached === undefined) return "KV memory";
      const fresh = ledger.generated[request] === 0;
      const received = fresh && this.role === "decode";
      if (fresh && !received) ledger.recordPrompt(length, cached, this.cache.loadedTokens);
      this.loadedTokens += this.cache.loadedTokens;
      this.prefilling[this.prefillCount++] = request;
      this.grant(length, received ? 1 : length - cached);
      if (received) {
        this.decoding++;
        this.decodedTokens += length;
        this.tokens += this.width - 1;
      }
    }
    return undefined;
  }

  /** Schedules as much of the last `owed` tokens of a sequence of `length` as the budget allows. */
  private grant(length: number, owed: number): void {
    const { chunkedPrefill, tokenBudget } = this.limits;
    const chunk = chunkedPrefill ? Math.min(owed, tokenBudget - this.tokens) : owed;
    const before = length - owed;
    this.tokens += chunk;
    this.cachedTokens += before + chunk;
    this.pairs += chunk * (before + (chunk + 1) / 2);
    this.owed = owed - chunk;
  }

  private hasLeft(request: number): boolean {
    return (this.ledger.doneMs[request] as number) > 0;
  }

  private preemptNewest(): void {
    let victim: number;
    do victim = this.queue[--this.admitted] as number;
    while (this.hasLeft(victim));
    this.ledger.preemptions++;
    if (this.prefillCount > 0) {
      const length = this.lengthOf(victim);
      this.cache.preempt(victim, length, length - this.owed);
      this.prefillCount = 0;
      this.owed = 0;
      return;
    }
    const computed = this.decoders.remove(victim);
    this.cache.preempt(victim, computed, computed);
    this.ledger.generated[victim] = computed + 1 - (this.schedule.inputLen[victim] as number);
  }
}
