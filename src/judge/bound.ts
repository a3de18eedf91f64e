/**
 * The confidence bound behind `met`, for a trial whose length was chosen before it ran. It is sharper than the rule
 * of confidence.ts, which must hold however often one looks.
 *
 * A term that allows a share p of misses is about the 1 − p quantile. The share of requests above that quantile
 * varies between trials with a variance of p(1 − p) · design effect / n, so its lower bound p′ gives the 1 − p′
 * quantile as the upper bound of the latency (Woodruff's interval). The bound is taken on √share, as misses come in
 * bursts and their share is skewed. A margin for the next launch being slower is added in quadrature.
 *
 * The design effect is about the length of a burst of misses. It is estimated from the trial's own slowest requests,
 * with what real runs show as a prior that is worth two bursts. An estimate from b bursts may be too low by chance, so
 * it is raised by a factor of 1 + 3 / b, as Student's t widens a normal interval. A long trial pays for neither.
 */
import { samplesAgainst, samplesOf, type Timings } from "../domain/measurement.js";
import type { Latency, Load } from "../domain/point.js";
import type { Slo, SloTerm } from "../domain/slo.js";
import { mean, percentile, withoutNaN } from "../math/stats.js";
import { decideTerm, designEffect, longRunVariance, requestsNeeded } from "./confidence.js";

/** A one-sided 5%, with room for a variance that is itself estimated from ten or so stretches. */
const BOUND_SIGMAS = 2;
/** For a mean. A queue's lucky run has a low mean and a low variance at once, so two would let one in five through. */
const SWING_SIGMAS = 4;
/** The standard deviation of a server's log speed between launches: clocks, memory placement, tuned kernels. */
export const LAUNCH_SD = 0.01;
/** A queue turns 1% of speed into T / T₀ percent of latency, where T₀ is the latency with no queue. At most this. */
const MOST_AMPLIFICATION = 5;

/**
 * The design effects of misses at p95 in public runs under heavy load. Requests in one batch share its pace, so they
 * miss a limit on decoding together more often than one on the first token. A tenth of the runs show twice these.
 */
const USUAL_DESIGN_EFFECTS: Readonly<Record<Latency, number>> = { ttft: 5, tpot: 8, itl: 8, e2e: 8 };
const PRIOR_BURSTS = 2;
/** At two sigmas, the square of Student's t with b degrees of freedom is about 1 + this / b times the normal's. */
const FEW_BURSTS = 3;

/** What is assumed of a term's misses before a trial shows their own clustering. A proof can be planned with it. */
export function usualDesignEffect(term: SloTerm, slo: Slo): number {
  const bounds = term.kind === "latency" ? [term] : slo.requestLimits;
  return Math.max(1, ...bounds.map(({ latency }) => USUAL_DESIGN_EFFECTS[latency]));
}

export function proves(timings: Timings, slo: Slo, load: Load | undefined): boolean {
  return (
    timings.ttftMs.length >= requestsNeeded(slo) &&
    slo.terms.every((term) => {
      const bound = boundOf(timings, term, slo, load);
      return bound === undefined ? decideTerm(timings, term, slo) === "pass" : bound < 1;
    })
  );
}

/** As a share of the limit. Error rates, speeds and limits that allow no miss have none, and are left to the stricter rule. */
export function boundOf(
  timings: Timings,
  term: SloTerm,
  slo: Slo,
  load: Load | undefined,
): number | undefined {
  const usage = usageOf(timings, term, slo);
  if (!usage || usage.shares.length === 0 || usage.statistic === 100) return undefined;
  const { shares, statistic } = usage;
  const estimate = statistic === "mean" ? mean(shares) : percentile(shares, statistic);
  const amplification =
    load?.kind === "concurrency" ? 1 : Math.min(MOST_AMPLIFICATION, estimate / percentile(shares, 5) || 1);
  const launchMargin = BOUND_SIGMAS * LAUNCH_SD * amplification;
  const upper = upperBound(shares, statistic, estimate, usualDesignEffect(term, slo));
  const samplingMargin = Math.log(upper / estimate) || 0;
  return estimate * Math.exp(Math.hypot(samplingMargin, launchMargin));
}

/** Each request's latency as a share of its limit, and the statistic of them that must stay below 1. */
function usageOf(timings: Timings, term: SloTerm, slo: Slo) {
  const failedAsMisses = (shares: Float64Array) =>
    withoutNaN(shares.map((share, i) => (Number.isNaN(timings.ttftMs[i]) ? Number.MAX_VALUE : share)));
  if (term.kind === "latency") {
    const shares = Float64Array.from(samplesOf(timings, term.latency), (ms) => ms / term.limit);
    const { statistic, latency } = term;
    return {
      statistic,
      shares: statistic === "mean" || latency === "itl" ? withoutNaN(shares) : failedAsMisses(shares),
    };
  }
  if (term.kind !== "pass_rate" || slo.requestLimits.length === 0) return undefined;
  const each = slo.requestLimits.map((limit) => {
    const against = samplesAgainst(timings, limit);
    return Float64Array.from(
      samplesOf(timings, limit.latency),
      (ms, i) => ms / (limit.limit + ms - (against[i] as number)),
    );
  });
  const worst = Float64Array.from(timings.ttftMs, (_, i) =>
    Math.max(...each.map((shares) => shares[i] || 0)),
  );
  return { statistic: 100 * term.limit, shares: failedAsMisses(worst) };
}

function upperBound(
  shares: Float64Array,
  statistic: number | "mean",
  estimate: number,
  usualEffect: number,
): number {
  const count = shares.length;
  const errorOfMean = (values: Float64Array) => Math.sqrt(longRunVariance(values) / count);
  if (statistic === "mean") return estimate + SWING_SIGMAS * errorOfMean(shares);
  const allowed = 1 - statistic / 100;
  const priorMisses = PRIOR_BURSTS * usualEffect;
  const above = (level: number) =>
    designEffect(
      shares.map((share) => Number(share > level)),
      usualEffect,
      priorMisses,
    );
  const ofSlowest = above(estimate);
  const bursts = (allowed * count + priorMisses) / ofSlowest;
  const effect = Math.max(ofSlowest * (1 + FEW_BURSTS / bursts), above(1));
  const root = Math.sqrt(allowed) - (BOUND_SIGMAS / 2) * Math.sqrt(((1 - allowed) * effect) / count);
  const byRank = percentile(shares, 100 * (1 - Math.max(0, root) ** 2));

  // The tail of a queue scales with its mean, and a slow swing may not have shown its worst yet.
  const trimmed = shares.map((share) => Math.min(share, byRank));
  const swing = (SWING_SIGMAS * errorOfMean(trimmed)) / mean(trimmed) || 0;
  return Math.max(byRank, estimate / Math.max(1 - swing, 1 / MOST_AMPLIFICATION));
}
