/** A job's deployment as schedulers with their limits and step costs. */
import { randomNormal } from "d3-random";
import { numberAt } from "../domain/point.js";
import { longestRequest, meanPromptLen, type Schedule, type Workload } from "../domain/workload.js";
import { seededRandom } from "../math/random.js";
import { clamp } from "../math/stats.js";
import type { Coefficients } from "./cost/coefficients.js";
import type { Worker } from "./cost/deployment.js";
import { assumedAcceptance, tokensPerStep } from "./cost/speculation.js";
import { loadMsPerToken, rooflineCost, type StepCost, transferMsPerToken } from "./cost/step-cost.js";
import type { Job } from "./job.js";
import type { Pool } from "./scheduler/event-loop.js";

/** Some prompts are easier to draft for than others: the standard deviation of the log of a request's yield. */
const YIELD_SPREAD = 0.08;

interface Benchmark {
  /** The lengths vary only because the simulator makes them, so no limit on length applies. */
  readonly isSpreadAssumed: boolean;
  /** The real requests that each simulated one stands for. */
  readonly weight: number;
}

export function clusterOf(
  job: Job,
  workload: Workload,
  c: Coefficients,
  { isSpreadAssumed, weight }: Benchmark,
) {
  const { deployment, through = (cost: StepCost) => cost } = job;
  const { setup, model, length, prefill, draftTokens } = deployment;
  const assumed = assumedAcceptance(setup);
  const odds = assumed * c.acceptance_odds;
  const yielded = tokensPerStep(job.reportedAcceptance ?? odds / (odds + 1 - assumed), draftTokens);
  // The scheduler counts a step as one token of output, so its sequences are shorter than the real ones.
  const promptLen = meanPromptLen(workload);
  const lengthScale = (promptLen + workload.outputLen / 2) / (promptLen + workload.outputLen / 2 / yielded);
  // A server that starts at all has room for at least one request.
  const longest = longestRequest({ ...workload, trace: undefined }) + 1;
  const kvTokens = Math.max(longest, job.reportedKvTokens ?? deployment.kvTokens * c.kv_capacity);

  /** A pipeline keeps as many batches in flight as it has stages. Each is run as a scheduler of its own. */
  const poolOf = (worker: Worker, tokensOnRank: number, scale: number): Pool => {
    const { pp, ranks, blockSize } = worker;
    const slots =
      ((worker.maxSeqs * ranks) / weight) * (setup.max_num_seqs === undefined ? c.sequence_slots : 1);
    const tokenBudget = Math.ceil((worker.tokenBudget * ranks) / weight);
    const waitsForRanks = ranks > 1 && !prefill;
    return {
      limits: {
        maxSeqs: clamp(Math.round(slots / pp), 1, Math.ceil(tokenBudget / (1 + worker.draftTokens))),
        tokenBudget,
        kvBlocks: Math.max(
          Math.floor((tokensOnRank * ranks) / weight / scale / pp / blockSize),
          Math.ceil(longest / blockSize),
        ),
        blockSize,
        hostBlocks: Math.floor(worker.hostTokens / pp / blockSize),
        loadMsPerToken: loadMsPerToken(worker, c),
        chunkedPrefill: setup.enable_chunked_prefill !== false,
        prefixCaching: setup.enable_prefix_caching !== false,
        admissionSteps: 1 + c.admission_lag + (waitsForRanks ? c.rank_lag : 0),
        draftTokens: worker.draftTokens,
      },
      cost: scaled(through(rooflineCost(worker, c, scale), worker), weight, job.slowdown),
      schedulers: worker.replicas * pp,
    };
  };
  // A mean beyond the model's context shows that the server was given a longer one.
  const context = length <= (model.maxPositions ?? 0) ? model.maxPositions : undefined;
  const limit = Math.max(0, numberAt(setup, "max_model_len") ?? 0) || context;
  return {
    ...poolOf(deployment, kvTokens, lengthScale),
    prefill: prefill && {
      ...poolOf(prefill, prefill.kvTokens * c.kv_capacity, 1),
      handoffMs: c.handoff_ms,
      transferMsPerToken: transferMsPerToken(deployment, c),
    },
    frontEndMs: (weight * c.front_end_ms) / (deployment.replicas * deployment.ranks),
    maxLength: (!isSpreadAssumed && limit) || Number.POSITIVE_INFINITY,
    /** The cache of one data-parallel rank, rounded down to whole blocks. */
    kvTokens: deployment.blockSize * Math.floor(kvTokens / deployment.blockSize),
    tokensPerStep: yielded,
    lengthScale,
  };
}

function scaled(cost: StepCost, k: number, slowdown = 1): StepCost {
  if (k === 1 && slowdown === 1) return cost;
  return {
    stepMs: (sequences, tokens, cached, pairs, decoders, decoded) =>
      slowdown * cost.stepMs(k * sequences, k * tokens, k * cached, k * pairs, k * decoders, k * decoded),
  };
}

/** The steps that yield each request's output. Rounding at random keeps their mean smooth in the acceptance. */
export function outputStepsOf({ outputLen }: Schedule, yielded: number, seed: string): Int32Array {
  if (yielded === 1) return outputLen;
  const random = seededRandom(seed, "drafts");
  const spread = randomNormal.source(random)(0, YIELD_SPREAD * (1 - 1 / yielded));
  // The first token comes from the prefill.
  const steps = (tokens: number) => Math.floor(((tokens - 1) / yielded) * Math.exp(spread()) + random());
  return outputLen.map((tokens) => clamp(1 + steps(tokens), Math.min(2, tokens), tokens));
}
