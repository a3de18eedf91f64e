/**
 * Runs a job as a benchmark would be run. A short benchmark is repeated with other random numbers, so that
 * its figures are steady; a long one is cut short, and its opening burst keeps the weight that it had.
 */
import type { Timings } from "../core/measurement.js";
import { numberAt } from "../core/point.js";
import { clamp } from "../core/stats.js";
import { buildSchedule, type Workload } from "../core/workload.js";
import { type Cluster, type Served, serve } from "./cluster.js";
import type { Coefficients } from "./coefficients.js";
import type { Job } from "./job.js";
import { RooflineCost, transferMsPerToken } from "./step-cost.js";

export interface Outcome {
  readonly cluster: Cluster;
  readonly timings: Timings;
  /** The first of the repeats. */
  readonly served: Served;
  /** Of the benchmark that the run stands for. */
  readonly requests: number;
  readonly requestsPerS: number;
  readonly outputTokS: number;
}

/** Samples below which random lengths, and random arrivals, make a mean or a p90 wander by several percent. */
const STEADY_SAMPLE = { lengths: 160, arrivals: 600 };
/** An open-loop benchmark lasts a minute, and at least this many times one request's life. */
const OPEN_LOOP = { seconds: 60, lifetimes: 10, fewest: 200, most: 4000 };
/** With every client or slot always busy, a few rounds of requests show all there is to see. */
const ROUNDS = { most: 10, fewest: 3, requestsWorthCutting: 400, requestsBeforeFewer: 2560 };
/** The default of `vllm bench serve`. */
const ALL_AT_ONCE_REQUESTS = 1000;
const WIDEST_SPREAD = 0.95;
/** The part of `request_ms` that does not depend on the prompt's length. */
const NETWORK_SHARE = 0.7;

export function run(job: Job, c: Coefficients): Outcome {
  const { deployment, load, exact } = job;
  const workload = benchmarkWorkload(job, c);
  const cluster = clusterOf(job, workload, c);
  const clients = Math.ceil(deployment.setup.concurrency || Number.POSITIVE_INFINITY);
  const requests = Math.max(1, Math.round(job.requests ?? usualRequests(job, cluster, c)));
  const count = exact ? requests : Math.min(requests, longestRun(job, cluster));
  const steady =
    load.kind === "rate" ? STEADY_SAMPLE.arrivals : workload.lengthSpread && STEADY_SAMPLE.lengths;
  const repeats = exact || workload.trace || !steady ? 1 : Math.ceil(steady / count);
  const burst = load.kind === "concurrency" ? clients : 0;
  const share = count / requests;
  // With all requests sent at once, the time to the first token is the place in line.
  const stretch = load.kind === "all-at-once" ? 1 / share : 1;

  const ttftMs = new Float64Array(count * repeats);
  const tpotMs = new Float64Array(count * repeats);
  const e2eMs = new Float64Array(count * repeats);
  const runs: Served[] = [];
  let [kept, succeeded, outputTokens, durationMs] = [0, 0, 0, 0];
  for (let repeat = 0; repeat < repeats; repeat++) {
    const schedule = buildSchedule(workload, load, count, repeat === 0 ? job.seed : `${job.seed}/${repeat}`);
    const served = serve(cluster, schedule, clients);
    const { sentMs, firstTokenMs, doneMs } = served.ledger;
    let outsideMs = 0;
    for (let i = 0; i < count; i++) {
      const output = schedule.outputLen[i] as number;
      const overheadMs = requestMs(schedule.inputLen[i] as number, c);
      const first = doneMs[i] === 0 ? Number.NaN : (firstTokenMs[i] as number);
      outsideMs += overheadMs;
      if (doneMs[i] !== 0) {
        succeeded++;
        outputTokens += output;
      }
      if (i < burst && Math.round((i + 1) * share) === Math.round(i * share)) continue;
      const decodeMs = (doneMs[i] as number) - first;
      ttftMs[kept] = (first - (sentMs[i] as number)) * stretch + overheadMs;
      tpotMs[kept] = decodeMs / (output - 1);
      e2eMs[kept] = (ttftMs[kept] as number) + decodeMs;
      kept++;
    }
    // A client sends its next request only once the last has come all the way back.
    durationMs += served.durationMs + outsideMs / Math.min(clients, count);
    runs.push(served);
  }
  return {
    cluster,
    timings: {
      ttftMs: ttftMs.subarray(0, kept),
      tpotMs: tpotMs.subarray(0, kept),
      e2eMs: e2eMs.subarray(0, kept),
      itlMs: runs[0]?.ledger.gapsMs,
    },
    served: runs[0] as Served,
    requests,
    requestsPerS: (1000 * succeeded) / durationMs,
    outputTokS: (1000 * outputTokens) / durationMs,
  };
}

function requestMs(inputLen: number, c: Coefficients): number {
  return c.request_ms * (NETWORK_SHARE + ((1 - NETWORK_SHARE) * inputLen) / 1000);
}

/** Requests of exactly one length would move through a busy server in lockstep, which few benchmarks do. */
export function assumesSpread({ workload, load, requests, deployment }: Job): boolean {
  if (workload.trace || workload.lengthSpread !== undefined || load.kind === "rate") return false;
  const together = load.kind === "concurrency" ? load.value : deployment.maxSeqs;
  return together > 1 && (requests ?? Number.POSITIVE_INFINITY) > together;
}

function benchmarkWorkload(job: Job, c: Coefficients): Workload {
  return assumesSpread(job)
    ? { ...job.workload, lengthSpread: Math.min(c.length_spread, WIDEST_SPREAD) }
    : job.workload;
}

/** The stages of a pipeline keep as many batches in flight, so each batch is run as an engine of its own. */
function clusterOf(job: Job, workload: Workload, c: Coefficients): Cluster {
  const { deployment } = job;
  const { setup, pp, replicas, prefillWorkers, blockSize, length } = deployment;
  const kvTokens = job.reportedKvTokens ?? deployment.kvTokens * c.kv_capacity;
  // A cell that starts at all holds one request.
  const longest = Math.ceil(length * (1 + (workload.lengthSpread ?? 0))) + 1;
  const stated = assumesSpread(job) ? undefined : numberAt(setup, "max_model_len");
  return {
    limits: {
      maxSeqs: Math.ceil(deployment.maxSeqs / pp),
      tokenBudget: deployment.tokenBudget,
      kvBlocks: Math.max(Math.floor(kvTokens / pp / blockSize), Math.ceil(longest / blockSize)),
      blockSize,
      chunkedPrefill: setup.enable_chunked_prefill !== false,
      prefixCaching: setup.enable_prefix_caching !== false,
      admissionSteps: 1 + c.admission_lag,
    },
    cost: new RooflineCost(deployment, c),
    engines: (replicas - prefillWorkers) * pp,
    prefillEngines: prefillWorkers * pp,
    transferMsPerToken: transferMsPerToken(deployment, c),
    frontEndMs: c.front_end_ms / replicas,
    maxLength: stated !== undefined && stated > 0 ? stated : Number.POSITIVE_INFINITY,
  };
}

function usualRequests({ workload, load, deployment }: Job, { cost }: Cluster, c: Coefficients): number {
  const recorded = workload.trace?.requests.length;
  if (load.kind === "all-at-once") return recorded ?? ALL_AT_ONCE_REQUESTS;
  if (load.kind === "concurrency") {
    return Math.max(recorded ?? 0, load.value * Math.max(1, c.requests_per_client));
  }
  const lifeS = (workload.outputLen * cost.stepMs(1, 1, deployment.length, deployment.length)) / 1000;
  // Whole minutes keep the count, and so the random arrivals, the same when a coefficient moves a little.
  const minutes = Math.ceil((OPEN_LOOP.lifetimes * lifeS) / OPEN_LOOP.seconds);
  return Math.max(
    recorded ?? 0,
    clamp(load.value * minutes * OPEN_LOOP.seconds, OPEN_LOOP.fewest, OPEN_LOOP.most),
  );
}

function longestRun({ load, workload, deployment }: Job, { limits, engines }: Cluster): number {
  if (load.kind === "rate") return OPEN_LOOP.most;
  const seats = engines * Math.min(limits.maxSeqs, (limits.kvBlocks * limits.blockSize) / deployment.length);
  const round = Math.ceil(load.kind === "concurrency" ? load.value : seats);
  const rounds = clamp(ROUNDS.requestsBeforeFewer / round, ROUNDS.fewest, ROUNDS.most);
  return Math.max(workload.trace ? OPEN_LOOP.most : ROUNDS.requestsWorthCutting, Math.round(round * rounds));
}
