/**
 * The requests that are decoding. Each gains one token per step, so none needs a visit until it ends:
 * its length is a fixed offset plus the step number, and it needs a new block at a fixed phase.
 */
import { MinHeap } from "./min-heap.js";

export class Decoders {
  count = 0;
  private offsetSum = 0;
  /** How many need a new block in the steps whose number has each remainder. */
  private readonly phases: number[];
  private readonly byLastStep = new MinHeap();

  /**
   * @param offsets for each request, its computed tokens less the step number
   * @param lastSteps for each request, the step number at which it ends; 0 when it is not decoding
   */
  constructor(
    private readonly blockSize: number,
    private readonly offsets: Float64Array,
    private readonly lastSteps: Float64Array,
  ) {
    this.phases = new Array<number>(blockSize).fill(0);
  }

  add(request: number, step: number, computed: number, stepsToGo: number): void {
    this.offsets[request] = computed - step;
    this.lastSteps[request] = step + stepsToGo;
    this.byLastStep.push(step + stepsToGo, request);
    this.tally(request, 1);
  }

  /** Gives the tokens that the request has computed. */
  remove(request: number, step: number): number {
    this.lastSteps[request] = 0;
    this.tally(request, -1);
    return (this.offsets[request] as number) + step;
  }

  private tally(request: number, sign: number): void {
    const offset = this.offsets[request] as number;
    const phase = this.blockSize * Math.ceil(offset / this.blockSize) - offset;
    (this.phases[phase | 0] as number) += sign;
    this.offsetSum += sign * offset;
    this.count += sign;
  }

  /** The sum of their lengths, counting the token that `step` computes. */
  cachedTokens(step: number): number {
    return this.offsetSum + this.count * (step + 1);
  }

  /** No request ends before this step number. */
  get nextEnd(): number {
    return this.byLastStep.leastKey;
  }

  /** A request that has ended by `step`. Entries left by preempted requests are dropped on the way. */
  popEnded(step: number): number | undefined {
    while (this.byLastStep.leastKey <= step) {
      const request = this.byLastStep.pop();
      if (this.lastSteps[request] === step) return request;
    }
    return undefined;
  }

  /** New blocks needed by `steps` steps from `step` on. */
  blocksNeeded(step: number, steps: number): number {
    const { blockSize, phases } = this;
    const cycles = Math.floor(steps / blockSize);
    let blocks = cycles * this.count;
    let phase = (step % blockSize) | 0;
    for (let left = steps - cycles * blockSize; left > 0; left--) {
      blocks += phases[phase] as number;
      if (++phase === blockSize) phase = 0;
    }
    return blocks;
  }

  /** The most steps from `step` on, up to `wanted`, that `free` blocks allow. */
  stepsWithin(step: number, wanted: number, free: number): number {
    if (Math.ceil(wanted / this.blockSize) * this.count <= free) return wanted;
    const cycles = Math.floor(free / this.count);
    let steps = cycles * this.blockSize;
    let left = free - cycles * this.count;
    for (; steps < wanted; steps++) {
      left -= this.phases[(step + steps) % this.blockSize] as number;
      if (left < 0) break;
    }
    return Math.min(steps, wanted);
  }
}
