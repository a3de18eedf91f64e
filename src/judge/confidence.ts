/**
 * Whether the requests of a live trial decide an SLO. It passes when each of its terms does, so the terms need
 * no correction for their number.
 *
 * Most terms allow a share p of misses. After k misses in n, the evidence for a true share q instead is
 * (q/p)^k · ((1−q)/(1−p))^(n−k). Averaged over several q below p, it ever reaches 1/α with a chance of at most α
 * if the term does not hold (Ville's inequality), however often one looks. Misses come in bursts, so k and n
 * are first divided by the design effect: how much more the misses vary than independent ones would.
 */
import {
  failedCount,
  requestPasses,
  samplesAgainst,
  samplesOf,
  type Timings,
} from "../domain/measurement.js";
import { holds, type RequestLimit, type Slo, type SloTerm } from "../domain/slo.js";
import { clamp, mean, median, sum, withoutNaN } from "../math/stats.js";

export type Decision = "pass" | "fail" | "open";

const PASS_ALPHA = 0.05;
/** Lower, since any one term of any one repeat can fail a point for good. */
const FAIL_ALPHA = 0.005;
const FEWEST_TO_FAIL = 20;

/** The alternatives q = p · (1 − along), with their prior weights. Most trials are far from their limit. */
const ALTERNATIVES = [
  { along: 1, weight: 0.5 },
  { along: 0.75, weight: 0.2 },
  { along: 0.5, weight: 0.2 },
  { along: 0.25, weight: 0.1 },
];
/** The alternatives above p, as q = p + along · (1 − p). That range is wide, so they crowd toward p. */
const WORSE_ALTERNATIVES = [0.5, 0.2, 0.08, 0.03, 0.01, 0.003].map((along) => ({ along, weight: 1 / 6 }));

/**
 * A sample without misses cannot show how they cluster, so it is assumed: this design effect, with the
 * weight of so many misses. It sets the price of a comfortable p95 at about 350 requests.
 */
const ASSUMED_DESIGN_EFFECT = 5;
const ASSUMED_MISSES = 5;

/** A near miss has come this share of the way from the median to the limit. */
const NEAR_MISS = 0.5;

/** No sample proves that nothing ever misses. A term that allows none passes on a clean sample that proves this share. */
const STANDS_FOR_NONE = 0.01;

/** Standard errors for a mean: a one-sided 5% over repeated looks, with an error that is itself estimated. */
const MEAN_SIGMAS = 3.5;

/** A latency counts as rising if it would cross its limit within this many more trial lengths. */
const RISE_HORIZON = 5;
/** A wait that grew by less than a busy host's jitter, or than this share of a request's whole time, is no queue. */
const NOTABLE_WAIT = { floorMs: 50, share: 0.1 };

/** The least that any method needs to show that the SLO holds, from independent requests that all pass: 59 for a p95. */
export function requestsNeeded(slo: Slo): number {
  const shares = slo.terms.flatMap((term) => {
    if (term.kind === "pass_rate") return [1 - term.limit];
    const isPerRequest = term.kind === "latency" && term.latency !== "itl";
    return isPerRequest && term.statistic !== "mean" ? [1 - term.statistic / 100] : [];
  });
  const strictest = shares.length > 0 ? Math.min(...shares.map((share) => share || STANDS_FOR_NONE)) : 0.05;
  return Math.ceil(Math.log(PASS_ALPHA) / Math.log1p(-strictest));
}

/** What `decide` needs when no request comes near a limit. */
export function requestsToProve(slo: Slo): number {
  const passes = (count: number) => {
    const [instant, brief] = [new Float64Array(count), new Float64Array(count).fill(1e-6)];
    return decide({ ttftMs: instant, tpotMs: brief, e2eMs: brief, itlMs: brief }, slo) === "pass";
  };
  let count = requestsNeeded(slo);
  while (count < 1e6 && !passes(count)) count = Math.ceil(count * 1.05);
  return count;
}

/** `timings` are in order of arrival: one trial, or several in a row. */
export function decide(timings: Timings, slo: Slo): Decision {
  const count = timings.ttftMs.length;
  const decisions = slo.terms.map((term) => decideTerm(timings, term, slo));
  if (decisions.includes("fail")) return count >= FEWEST_TO_FAIL ? "fail" : "open";
  const isProven = count >= requestsNeeded(slo) && decisions.every((decision) => decision === "pass");
  return isProven && !isRising(timings, slo) ? "pass" : "open";
}

/** A server that is slightly overloaded keeps within a generous limit for a while, but not for good. */
function isRising(timings: Timings, slo: Slo): boolean {
  const nearsLimit = (bound: SloTerm | RequestLimit) => {
    if (!("latency" in bound)) return false;
    const [early = 0, late = 0] = mediansOfParts(samplesOf(timings, bound.latency), 2);
    return late > early && late + 2 * RISE_HORIZON * (late - early) > bound.limit;
  };
  return waitKeepsGrowing(timings) || [...slo.terms, ...slo.requestLimits].some(nearsLimit);
}

/** The time to first token rose through each third of the trial, to double or more: a queue, whatever the SLO. */
export function waitKeepsGrowing({ ttftMs, e2eMs }: Timings): boolean {
  const [first = 0, middle = 0, last = 0] = mediansOfParts(ttftMs, 3);
  const notableMs = Math.max(first, NOTABLE_WAIT.floorMs, NOTABLE_WAIT.share * median(e2eMs));
  return first < middle && middle < last && last - first > notableMs;
}

export function mediansOfParts(samples: ArrayLike<number>, parts: number): number[] {
  const values = withoutNaN(samples);
  const size = values.length / parts;
  return Array.from({ length: parts }, (_, i) => median(values.subarray(i * size, (i + 1) * size)));
}

export function decideTerm(timings: Timings, term: SloTerm, slo: Slo): Decision {
  switch (term.kind) {
    case "error_rate":
      // Errors are rare enough that assuming bursts would cost every trial thousands of requests.
      return decideShare(
        Float64Array.from(timings.ttftMs, (ms) => Number(Number.isNaN(ms))),
        term.limit,
        1,
      );
    case "pass_rate": {
      const near = slo.requestLimits.map((limit) => missScores(samplesAgainst(timings, limit), limit));
      const scores = Float64Array.from(requestPasses(timings, slo.requestLimits), (passes, i) =>
        passes ? Math.max(0, ...near.map((score) => score[i] || 0)) : 1,
      );
      return decideShare(scores, 1 - term.limit);
    }
    case "tok_s_per_user":
      return decideMean(tokensShort(timings, term.limit));
    case "latency": {
      const samples = samplesOf(timings, term.latency);
      if (term.statistic === "mean") return decideMean(withoutNaN(samples).map((ms) => ms - term.limit));
      const scores = missScores(samples, term);
      if (term.latency !== "itl" && failedCount(timings) > 0) {
        for (let i = 0; i < scores.length; i++) if (Number.isNaN(timings.ttftMs[i])) scores[i] = 1;
      }
      return decideShare(withoutNaN(scores), 1 - term.statistic / 100);
    }
  }
}

/**
 * 1 for a miss, and just under 1 for a near miss, from where it falls off to 0 at the median. A queue swings
 * slowly, and its near misses show that before its misses do.
 */
function missScores(samples: ArrayLike<number>, bound: SloTerm | RequestLimit): Float64Array {
  const usual = median(samples);
  return Float64Array.from(samples, (ms) => {
    if (Number.isNaN(ms)) return ms;
    if (!holds(bound, ms)) return 1;
    return ms > usual ? Math.min(0.99, ((ms - usual) / (bound.limit - usual) / NEAR_MISS) ** 2) : 0;
  });
}

function decideShare(scores: Float64Array, allowed: number, assumed = ASSUMED_DESIGN_EFFECT): Decision {
  const count = scores.length;
  const missed = scores.map(Math.floor);
  const misses = sum(missed);
  if (allowed === 0) return misses > 0 ? "fail" : decideShare(scores, STANDS_FOR_NONE, assumed);
  if (count === 0) return "open";
  if (allowed >= 1) return "pass";
  const effect = Math.max(designEffect(missed, assumed), designEffect(scores, assumed));

  const isBetter = misses < allowed * count;
  const evidence = (isBetter ? ALTERNATIVES : WORSE_ALTERNATIVES).map(({ along, weight }) => {
    const share = allowed + along * ((isBetter ? 0 : 1) - allowed);
    const fromMisses = misses === 0 ? 0 : misses * Math.log(share / allowed);
    const fromPasses = (count - misses) * Math.log((1 - share) / (1 - allowed));
    return weight * Math.exp((fromMisses + fromPasses) / effect);
  });
  if (sum(evidence) < 1 / (isBetter ? PASS_ALPHA : FAIL_ALPHA)) return "open";
  return isBetter ? "pass" : "fail";
}

/**
 * How many times more the sum of `scores` varies than it would if they were independent. The
 * estimate leans toward `assumed`, which weighs as much as `assumedMisses` of the sample's own.
 */
export function designEffect(scores: Float64Array, assumed: number, assumedMisses = ASSUMED_MISSES): number {
  const seen = scores.length * longRunVariance(scores);
  const ifIndependent = scores.length * windowVariance(scores, 1);
  return (seen + assumedMisses * assumed) / (ifIndependent + assumedMisses);
}

/** Passes when the true mean is below 0. */
function decideMean(excess: Float64Array): Decision {
  const margin = MEAN_SIGMAS * Math.sqrt(longRunVariance(excess) / excess.length);
  const average = mean(excess);
  return average + margin < 0 ? "pass" : average - margin > 0 ? "fail" : "open";
}

/** For each request, the tokens that `tokS` would have given in its time, less those that it got. */
function tokensShort({ ttftMs, tpotMs, e2eMs }: Timings, tokS: number): Float64Array {
  return withoutNaN(
    Float64Array.from(e2eMs, (ms, i) => {
      const [decodeMs, perTokenMs] = [ms - (ttftMs[i] as number), tpotMs[i] as number];
      return (tokS * ms) / 1000 - (Number.isNaN(perTokenMs) ? 1 : 1 + decodeMs / perTokenMs);
    }),
  );
}

/** n times the variance of a mean of n correlated values. The largest of three estimates, for short and long bursts. */
export function longRunVariance(values: Float64Array): number {
  const widths = [1, Math.sqrt(values.length), values.length / 10];
  return Math.max(...widths.map((width) => windowVariance(values, Math.round(width))));
}

/** By overlapping batch means. A width of 1 gives the ordinary variance. */
function windowVariance(values: Float64Array, wanted: number): number {
  const count = values.length;
  if (count < 2) return 0;
  const [width, average] = [clamp(wanted, 1, count - 1), mean(values)];
  let [window, squares] = [0, 0];
  for (let i = 0; i < count; i++) {
    window += (values[i] as number) - (values[i - width] ?? average);
    if (i >= width - 1) squares += window ** 2;
  }
  return (count * squares) / (width * (count - width + 1) * (count - width));
}
