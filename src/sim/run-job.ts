/**
 * Runs a job as a benchmark would be run. A short benchmark is repeated with other random numbers, so that
 * its figures are steady; a long one is cut short, and its opening burst keeps the weight that it had.
 */

import { timedTrace, type Workload } from "../domain/workload.js";
import { clamp, mean } from "../math/stats.js";
import { clusterOf, outputStepsOf } from "./cluster.js";
import type { Coefficients } from "./cost/coefficients.js";
import { decodeMs } from "./cost/step-cost.js";
import type { Job } from "./job.js";
import { type Sampling, Tally } from "./scheduler/client-timings.js";
import { type Cluster, serve } from "./scheduler/event-loop.js";
import { trafficOf } from "./traffic.js";

export type Outcome = ReturnType<typeof run>;

/**
 * The fewest requests that even out random lengths and random arrivals, and the most that are simulated: some
 * rounds when every client or slot is always busy, and a plain count in open loop or from a trace.
 */
const SAMPLES = {
  exact: { lengths: 0, arrivals: 0, rounds: Number.POSITIVE_INFINITY, most: Number.POSITIVE_INFINITY },
  fine: { lengths: 2000, arrivals: 600, rounds: 10, most: 3000 },
  steady: { lengths: 200, arrivals: 600, rounds: 10, most: 3000 },
  rough: { lengths: 60, arrivals: 250, rounds: 3, most: 1000 },
};
/** A closed loop needs three rounds: the opening burst, one at full load, and the drain. */
const FEWEST_ROUNDS = 3;
/** An open-loop benchmark lasts a minute, and at least about this many times one request's life. */
const OPEN_LOOP = { seconds: 60, lifetimes: 10, fewest: 200, mostToSettle: 16_384 };
/** The default of `vllm bench serve`. */
const ALL_AT_ONCE_REQUESTS = 1000;
/** Clients are merged down to about this many, as long as a batch keeps enough seats to behave like a large one. */
const MOST_CLIENTS = 256;
const FEWEST_SEATS = 32;
const WIDEST_SPREAD = 0.95;
/** The part of `request_ms` that does not depend on the prompt's length. */
const NETWORK_SHARE = 0.5;

export function run(whole: Job, c: Coefficients) {
  const weight = weightOf(whole);
  const job = weight > 1 ? thinned(whole, weight) : whole;
  const { deployment, load } = job;
  const workload = benchmarkWorkload(job, c);
  const cluster = clusterOf(job, workload, c, { isSpreadAssumed: assumesSpread(job), weight });
  const clients = Math.ceil(
    load.kind === "concurrency" ? load.value : deployment.setup.concurrency || Number.POSITIVE_INFINITY,
  );
  const requests = Math.max(1, Math.round(job.requests ?? usualRequests(job, cluster, c)));
  const measured = Math.min(requests, longestRun(job, cluster));
  const { arrivals, lengths } = SAMPLES[job.sample];
  const varies = workload.lengthSpread || workload.trace;
  const fewest = timedTrace(workload) ? 0 : load.kind === "rate" ? arrivals : varies ? lengths : 0;
  const repeats = Math.max(1, Math.round(fewest / measured));

  const burst = load.kind === "concurrency" ? clients : 0;
  const margin = job.warmedUp ? burst : 0;
  const share = measured / requests;
  const sampling: Sampling = {
    counts: (i) =>
      i < burst ? !margin && Math.round((i + 1) * share) > Math.round(i * share) : i < margin + measured,
    // With all requests sent at once, the time to the first token is the place in line.
    ttftFactor: load.kind === "all-at-once" ? 1 / share : 1,
    cold: { requests: startsCold(job) ? burst : 0, ms: c.cold_start_ms },
    delayTokens: c.delay_steps * cluster.tokensPerStep,
    fixedMs: c.request_ms * NETWORK_SHARE,
    msPerPromptToken: (c.request_ms * (1 - NETWORK_SHARE)) / 1000,
  };
  const tally = new Tally(measured * repeats, sampling);
  const serveOnce = (repeat: number) => {
    const seed = `${job.seed}${"+".repeat(repeat)}`;
    const { schedule, shared } = trafficOf(workload, load, measured + 2 * margin, seed, job.warmedUp);
    const served = serve(cluster, schedule, {
      clients,
      keepGaps: job.keepGaps && repeat === 0,
      outputSteps: outputStepsOf(schedule, cluster.tokensPerStep, seed),
      shared,
    });
    tally.add(schedule, served, clients);
    return served;
  };
  const served = serveOnce(0);
  for (let repeat = 1; repeat < repeats; repeat++) serveOnce(repeat);

  const timings = { ...tally.timings(), itlMs: served.ledger.gapsMs };
  // Without the drain, every client is always busy, and Little's law gives the rate.
  const requestsPerS = weight * ((margin && (1000 * clients) / mean(timings.e2eMs)) || tally.requestsPerS);
  return {
    cluster,
    timings,
    /** The schedulers and the ledger of the first repeat. */
    served,
    /** How many requests the imitated benchmark sent. */
    requests: weight * requests,
    requestsPerS,
    outputTokS: requestsPerS * tally.meanOutputLen,
    /** The peak share of the fullest cache. */
    kvUsage: Math.max(...served.schedulers.map(({ cache }) => cache.peakHeld / cache.capacity)),
  };
}

/** With thousands of clients, each simulated request stands for this many that move together. */
function weightOf({ load, sample, workload, deployment }: Job): number {
  const isPlain = !workload.trace && !workload.prefixLen && (workload.turns ?? 1) === 1;
  if (load.kind !== "concurrency" || sample === "exact" || !isPlain) return 1;
  const seats = Math.min(
    load.value / deployment.replicas,
    deployment.maxSeqs * deployment.ranks,
    (deployment.kvTokens * deployment.ranks) / deployment.length,
  );
  return Math.max(1, Math.floor(Math.min(load.value / MOST_CLIENTS, seats / FEWEST_SEATS)));
}

function thinned(job: Job, weight: number): Job {
  const value = Math.round(Number(job.deployment.setup.concurrency) / weight);
  return { ...job, load: { kind: "concurrency", value }, requests: job.requests && job.requests / weight };
}

/** Other tools' benchmarks count their opening burst, which meets kernels that are not yet compiled or tuned. */
export function startsCold({ load, sample, warmedUp }: Job): boolean {
  return load.kind === "concurrency" && sample !== "exact" && !warmedUp;
}

/** Lengths are given some spread: requests of one length would move in lockstep, as they do in few benchmarks. */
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

function usualRequests(job: Job, cluster: Cluster, c: Coefficients): number {
  const { workload, load } = job;
  const recorded = timedTrace(workload)?.requests.length;
  if (load.kind === "all-at-once") return recorded ?? ALL_AT_ONCE_REQUESTS;
  if (load.kind === "concurrency") {
    return Math.max(recorded ?? 0, load.value * Math.max(1, c.requests_per_client));
  }
  const byTime = clamp(load.value * OPEN_LOOP.seconds, OPEN_LOOP.fewest, SAMPLES.steady.most);
  return Math.max(recorded ?? 0, byTime, requestsToSettle(job, load.value, cluster));
}

/** An open loop that ends before its batch has filled would look better than it is. */
function requestsToSettle({ workload, deployment }: Job, rate: number, { cost }: Cluster): number {
  const lifeS =
    (workload.outputLen * decodeMs(cost, 1, deployment.length, 1 + deployment.draftTokens)) / 1000;
  // A power of two keeps the count, and so the arrivals, the same when a coefficient moves a little.
  return Math.min(2 ** Math.round(Math.log2(rate * lifeS * OPEN_LOOP.lifetimes)), OPEN_LOOP.mostToSettle);
}

function longestRun(job: Job, cluster: Cluster): number {
  const { load, workload, deployment } = job;
  const { lengths, rounds, most } = SAMPLES[job.sample];
  if (load.kind === "rate") return Math.max(most, requestsToSettle(job, load.value, cluster));
  const { maxSeqs, kvBlocks, blockSize } = cluster.limits;
  const seats = cluster.schedulers * Math.min(maxSeqs, (kvBlocks * blockSize) / deployment.length);
  const round = Math.ceil(load.kind === "concurrency" ? load.value : seats);
  return Math.max(
    FEWEST_ROUNDS * round,
    timedTrace(workload) ? most : clamp(rounds * round, lengths, most / 2),
  );
}
