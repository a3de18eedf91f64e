/** The ask side of the search: the next trial, or the reason to stop. Pure functions of the problem and its history. */
import { maxBy } from "es-toolkit";
import { formatNumber, formatPercent } from "../domain/phrases.js";
import { gpusOf } from "../domain/point.js";
import { passes, withoutLoad } from "../model/observations.js";
import { MEASURE } from "../model/simulators.js";
import type { Acquisition } from "./acquisition.js";
import { type Choice, guardsOf } from "./guards.js";
import { attemptsIn, type Proof, proofAhead, proofFor } from "./proof.js";
import { type Ranking, rankTrials } from "./ranking.js";
import { measuredValue, type SearchState, searchStateOf } from "./search-state.js";
import { isAffordable, launchSeconds, type Price } from "./trial-cost.js";
import type { History, Problem, Proposal } from "./types.js";

/** After this many results that all lack a metric of the SLO, more of them will not help. */
const MOST_UNJUDGED = 3;

export function percent(share: number): string {
  return share < 0.001 ? "under 0.1%" : formatPercent(Number(share.toPrecision(2)));
}

function explain(
  { setup, chance, gain, price }: Acquisition,
  { hasIncumbent }: Ranking,
  state: SearchState,
): string {
  const odds = `it has a chance of ${percent(Math.min(chance, 0.99))}`;
  if (!hasIncumbent) return `${odds} to meet the SLO near the best that is expected`;
  if (chance === 0) return "it narrows down the capacity of the best cell so far";
  const cost = price
    ? ` for ${formatNumber(Number((price.gpuSeconds / 60).toPrecision(2)))} GPU-minutes`
    : "";
  const cell = withoutLoad(setup);
  const isUnchecked =
    state.model.of(cell).isSimulated &&
    state.trialsOf(cell).length === 0 &&
    state.model.verdictOf(cell) === MEASURE;
  const unchecked = isUnchecked ? "; the simulator is unchecked here" : "";
  return `${odds} to beat the best, and an expected gain of ${percent(Math.expm1(gain))}${cost}${unchecked}`;
}

function explainProof({ failed, stepsUp, fresh }: Proof, { problem }: SearchState): string {
  if (stepsUp) return "the last proof passed with room to spare, so it steps up";
  if (failed > 0) return "the last proof fell short, so it steps down to a load that can be proven";
  return `confirms the best point ${fresh && problem.startsServers !== false ? "on a fresh launch" : "by a repeat"}`;
}

/** The proof, and a second attempt on the same server once the search has had a few trials. */
function reserveFor(state: SearchState, proof: Price | undefined, isProven: boolean): Price[] {
  if (!proof) return [];
  const seconds = proof.seconds - proof.launchSeconds;
  const retry = { ...proof, seconds, gpuSeconds: (proof.gpuSeconds * seconds) / proof.seconds };
  return state.history.asked > MOST_UNJUDGED && !isProven ? [proof, retry] : [proof];
}

export function propose(problem: Problem, history: History): Proposal {
  const state = searchStateOf(problem, history, "trial");
  const { counted } = state;
  const isSettled = history.pending.length === 0;
  const unjudged = counted.filter(({ judgement }) => judgement.result === "unknown");
  if (unjudged.length >= MOST_UNJUDGED && !counted.some(passes)) {
    const reason = `no trial can be judged: ${unjudged[0]?.judgement.reasons[0]}`;
    return isSettled ? { kind: "stop", reason } : { kind: "wait" };
  }

  const ranking = rankTrials(state);
  const { best, hasIncumbent, trials } = ranking;
  const ahead = state.mustProve && best ? proofAhead(state, best) : undefined;
  const proven = attemptsIn(state).flatMap(({ last, proven }) => (proven ? last : []));
  const isProven = proven.length > 0;
  const leader = maxBy(isProven ? proven : counted.filter(passes), (one) => measuredValue(state, one));
  const trialOf = ({ setup, reason, price, fresh }: Choice, gpuSecondsAfter: number) => {
    const gpuSeconds = Math.min(
      (price?.gpuSeconds ?? 0) + gpuSecondsAfter,
      history.left?.gpuSeconds ?? Infinity,
    );
    const standing = {
      best: leader && { point: leader.point, proven: isProven },
      gpuMinutesLeft: state.space && gpuSeconds / 60,
    };
    return { kind: "trial", setup, reason, requests: price?.requests, fresh, ...standing } as const;
  };

  // Prices are guesses until a launch has been timed, so the first trial runs whatever the budget.
  const reserve = hasIncumbent || !isSettled ? reserveFor(state, ahead, isProven) : [];
  const fits = ({ price }: { price?: Price }) =>
    history.asked === 0 || isAffordable(state, price, ...reserve);
  const worthwhile = trials.filter(({ worth }) => worth >= 1);
  const affordable = worthwhile.filter(fits);
  // A server that is up is cheap to ask only until the next launch. What it says counts if that launch does not win.
  const stays = ({ setup, worth }: Acquisition) =>
    state.isRunning(withoutLoad(setup)) && worth * (1 - (affordable[0]?.chance ?? 0)) >= 1;
  const acquired = affordable.find(stays) ?? affordable[0] ?? (history.asked === 0 ? trials[0] : undefined);
  const guarded = (when: "first" | "last") =>
    guardsOf(state)
      .flatMap((guard) => guard[when]?.(state, trials.filter(fits)) ?? [])
      .find(fits);
  const next =
    guarded("first") ??
    (acquired && { ...acquired, reason: explain(acquired, ranking, state) }) ??
    guarded("last");
  if (next) {
    // Each doubling of the best trial's worth, and each knob that has not been varied, has taken about half a launch.
    const unvaried = state.model.axes.filter((axis) =>
      counted.every(({ cell }) => axis.coordinateOf(cell) === axis.coordinateOf(next.setup)),
    );
    const expected = (Math.log2(1 + (acquired?.worth ?? 0)) + unvaried.length) / 2;
    const launches = Math.min(expected, Math.max(0, (history.left?.trials ?? Infinity) - 2));
    const each = gpusOf(next.setup) * launchSeconds(state) + (next.price?.gpuSeconds ?? 0) / 2;
    return trialOf(next, launches * each + 1.5 * (ahead?.gpuSeconds ?? 0));
  }
  if (!isSettled) return { kind: "wait" };

  const proof = state.mustProve ? proofFor(state) : undefined;
  if (proof)
    return {
      ...trialOf(
        { ...proof, reason: explainProof(proof, state) },
        proof.price.gpuSeconds * (1 - proof.chance),
      ),
      confirms: true,
    };
  const wanted =
    state.mustProve && history.left && proofFor({ ...state, history: { ...history, left: undefined } });
  if (worthwhile.length > 0 || wanted)
    return { kind: "stop", reason: "the budget ended the search", outOfBudget: true };
  const [top] = trials;
  if (!top) return { kind: "stop", reason: "nothing is left to try" };
  const goal = hasIncumbent
    ? `an expected gain of ${percent(top.gain)}`
    : `a chance of ${percent(top.chance)} to meet the SLO`;
  if (top.worth === 0 && top.gain > 0)
    return { kind: "stop", reason: `many cells tie with the best, and the best trial has only ${goal}` };
  const hours = problem.priors.economy.paybackSeconds / 3600;
  return {
    kind: "stop",
    reason: `no trial is worth its cost: the best has ${goal}, which ${hours} hours of serving would not repay`,
  };
}
