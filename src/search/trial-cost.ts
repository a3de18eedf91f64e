/** How long a trial must be, what it will cost, and what it must gain to be worth that. */
import { sumBy, uniq } from "es-toolkit";
import { durationMs } from "../domain/duration.js";
import { gpusOf, type Load, type Setup } from "../domain/point.js";
import { proofSeconds } from "../domain/proof-length.js";
import type { Slo } from "../domain/slo.js";
import { reusesCompileCache } from "../engines/compile-cache.js";
import { requestsToProve } from "../judge/confidence.js";
import { cached } from "../math/cached.js";
import type { SearchState } from "./search-state.js";

export interface Price {
  readonly requests: number;
  readonly launchSeconds: number;
  /** With the launch. */
  readonly seconds: number;
  readonly gpuSeconds: number;
}

/** A `probe` is a step of the ramp on an unknown server, which only looks for the order of magnitude. */
export type TrialKind = "probe" | "search" | "proof";

/** The lengths to choose from, as multiples of the requests that a comfortable pass needs. */
const LENGTHS = { probe: [0], search: [1, 2, 4], proof: [1, 2, 4, 8, 16, 32] };
/** At a low rate a search trial is cut to so many seconds, and a probe always. Neither has fewer than these requests. */
const SECONDS = { search: 600, probe: 10 };
const FEWEST_REQUESTS = 8;

const comfortable = new Map<string, number>();

/** The requests that prove the SLO when none comes near a limit: about 350 for a p95. */
export function comfortableLength(slo: Slo): number {
  return cached(comfortable, slo.text, () => requestsToProve(slo));
}

/** Without `cell`, a usual launch. Until one that found its compiled model has been timed, that is taken to halve it. */
export function launchSeconds({ problem, history, priors, counted }: SearchState, cell?: Setup): number {
  if (problem.startsServers === false) return 0;
  const { startupSeconds, compiledSeconds, cachedSeconds } = history;
  if (!cell || compiledSeconds === undefined)
    return startupSeconds ?? problem.earlier?.at(-1)?.startupSeconds ?? priors.economy.startupSeconds;
  const launched = counted.map((one) => one.cell);
  return reusesCompileCache(cell, launched) ? (cachedSeconds ?? compiledSeconds / 2) : compiledSeconds;
}

/** The price of each length that the search may choose, from the shortest. */
export function pricesOf(
  state: SearchState,
  cell: Setup,
  load: Load,
  kind: TrialKind,
  launches: boolean,
): Price[] {
  const { problem, priors } = state;
  const { slo, trial = {} } = problem;
  const lifetime = state.model.of(cell).lifetimeAt(load);
  const amount = "value" in load ? load.value : 1;
  const rate = load.kind === "rate" ? amount : amount / lifetime;
  const usual = comfortableLength(slo);
  const launch = launches ? launchSeconds(state, cell) : 0;

  const steady = kind === "probe" && load.kind === "rate" ? 0 : priors.trial.lifetimes * rate * lifetime;
  const least = {
    probe: Math.min(SECONDS.probe * rate, usual),
    search: state.ranksByCapacity ? priors.trial.shareOfLaunch * launch * rate : 0,
    proof: usual,
  }[kind];
  const longest = kind === "proof" ? Infinity : rate * SECONDS.search;
  const most = Math.min(
    trial.max_requests ?? Infinity,
    trial.time ? (rate * durationMs(trial.time)) / 1000 : Infinity,
  );
  const lengths = LENGTHS[kind].map((multiple) => {
    const wanted = Math.max(
      Math.min(multiple * usual, longest),
      least,
      steady,
      FEWEST_REQUESTS,
      trial.min_requests ?? 0,
    );
    // Two digits, so that a length does not follow every wobble of the model.
    return Math.ceil(
      Math.max(
        Math.min(most, Number(wanted.toPrecision(2))),
        kind === "proof" ? rate * proofSeconds(trial) : 1,
      ),
    );
  });
  return uniq(lengths).map((requests) => {
    // A warm-up and a drain of about one lifetime each.
    const seconds = launch + requests / rate + 2 * lifetime;
    return { requests, launchSeconds: launch, seconds, gpuSeconds: seconds * gpusOf(cell) };
  });
}

/** The least gain, as a share of what `deployed` serves, that repays so many GPU-seconds. */
export function breakEven({ priors: { economy } }: SearchState, gpuSeconds: number, deployed: Setup): number {
  return Math.max(economy.leastSeconds, gpuSeconds / gpusOf(deployed)) / economy.paybackSeconds;
}

export function isAffordable(
  { history: { left } }: SearchState,
  ...prices: readonly (Price | undefined)[]
): boolean {
  const total = (key: "seconds" | "gpuSeconds") => sumBy(prices, (price) => price?.[key] ?? 0);
  return (
    !left ||
    (prices.length <= left.trials &&
      total("seconds") <= left.seconds &&
      total("gpuSeconds") <= left.gpuSeconds)
  );
}
