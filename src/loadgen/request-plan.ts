/** The requests of a run, in order and without end, and the prompts that warm the caches before them. */
import { range } from "d3-array";
import type { Load } from "../domain/point.js";
import type { Prompt } from "../domain/sessions.js";
import { reuseOf } from "../domain/trace.js";
import {
  buildSchedule,
  densityOf,
  drawOrder,
  type Schedule,
  scheduleRounds,
  timedTrace,
  type Workload,
} from "../domain/workload.js";
import { mean } from "../math/stats.js";
import type { Part } from "./prompts.js";
import type { RequestSpec } from "./target.js";

/** A trace counts as warm where the share of its prompt tokens that are reused is this close to that of its later half. */
const WARM_WITHIN = 0.1;
const WARM_STEPS = 20;

export interface PlannedRequest extends RequestSpec {
  /** Since the start of the run. Absent in closed loop. */
  readonly arrivalMs?: number;
}

export interface Plan {
  readonly workload: Workload;
  readonly load: Load;
  /**
   * Requests in each round. Each round offers exactly the stated rate, so a short trial cannot pass on a spell
   * of few arrivals. With a trace, each round replays the same part of it.
   */
  readonly round: number;
  readonly seed: number | string;
  /** Requests at the start of a trace that are sent only as primers. */
  readonly skip?: number;
}

/** Prompts share a prefix only with those of the same `salt`, and a history only with those of the same `pass` too. */
export function* plannedRequests(plan: Plan, salt: string, pass = ""): Generator<PlannedRequest, never> {
  const { workload, load, round: count, seed, skip = 0 } = plan;
  const rounds = scheduleRounds(workload, load, skip + count, seed);
  const writer = partsWriter(plan, salt, pass);
  for (let round = 0; ; round++) {
    const schedule = rounds.next().value;
    const times = schedule.arrivalMs.subarray(skip);
    const [firstMs = 0, lastMs = 0] = [times[0], times.at(-1)];
    for (let i = 0; i < count; i++) {
      // The place in the round, counted in mean gaps. What is left of a trace must offer the stated rate too.
      const place =
        lastMs > firstMs ? (((times[i] as number) - firstMs) * (count - 1)) / (lastMs - firstMs) : i;
      yield {
        inputLen: schedule.inputLen[skip + i] as number,
        outputLen: schedule.outputLen[skip + i] as number,
        parts: writer.ofRequest(schedule, skip + i, round),
        arrivalMs: load.kind === "rate" ? (1000 * (round * count + place)) / load.value : undefined,
      };
    }
  }
}

/** What a server in its steady state would have seen before the first request. Only the prompts matter. */
export function primersOf(plan: Plan, salt: string): RequestSpec[] {
  const { workload, load, round, seed, skip = 0 } = plan;
  const schedule = buildSchedule(workload, load, skip + round, seed);
  const writer = partsWriter(plan, salt, "");
  const primers =
    schedule.primers?.map((prompt) => ({ inputLen: prompt.inputLen, parts: writer.ofPrompt(prompt) })) ??
    range(skip).map((i) => ({
      inputLen: schedule.inputLen[i] as number,
      parts: writer.ofRequest(schedule, i, 0),
    }));
  return primers.map((primer) => ({ ...primer, outputLen: 1 }));
}

/** How much of a trace must go before `round` requests for them to find the caches as warm as its later ones do. */
export function coldStartOf(workload: Workload, load: Load, round: number): number {
  const trace = timedTrace(workload);
  if (!trace?.blockTokens) return 0;
  const { reused } = reuseOf(trace);
  const density = densityOf(workload, trace, load);
  const span = Math.ceil(round / density);
  const latest = Math.min(reused.length - span, reused.length / 2);
  if (latest <= 0) return 0;
  const wanted = mean(reused.subarray(reused.length / 2)) - WARM_WITHIN * workload.inputLen;
  // Steps that grow find a short cold start in a long trace.
  const starts = range(WARM_STEPS).map((step) => Math.floor((1 + latest) ** (step / WARM_STEPS)) - 1);
  const start = starts.find((from) => mean(reused.subarray(from, from + span)) >= wanted) ?? latest;
  return Math.floor(start * density);
}

function partsWriter({ workload, seed }: Plan, salt: string, pass: string) {
  const { trace, prefixLen = 0 } = workload;
  const order = trace?.untimed && trace.texts ? drawOrder(trace, seed) : undefined;
  const ofPrompt = ({ prefix, session }: Prompt): Part[] => [
    { upTo: prefixLen, key: `${salt} prefix ${prefix}` },
    {
      upTo: Number.POSITIVE_INFINITY,
      key: `${salt} ${pass} session ${session}`,
      sample: order?.[session % order.length],
    },
  ];
  const ofRequest = ({ prompts, prefixes }: Schedule, index: number, round: number): Part[] | undefined =>
    prompts
      ? ofPrompt(prompts[index] as Prompt)
      : prefixes?.blockIds(index).map((id, block) => ({
          upTo: (block + 1) * prefixes.blockTokens,
          key: `${salt} ${pass} round ${round} block ${id}`,
        }));
  return { ofPrompt, ofRequest };
}
