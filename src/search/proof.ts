/**
 * The end of a search: a long trial of the best cell on a fresh launch, at the load and length that are expected to
 * prove the most for their cost. Each attempt teaches the model more, so the next one steps down after a failure, and
 * up after a pass with room to spare, on the same server.
 */
import { group } from "d3-array";
import { maxBy, minBy, range, sumBy, uniq, uniqBy } from "es-toolkit";
import { cellKey, setupKey } from "../domain/cell.js";
import { TIE_SHARE } from "../domain/objective.js";
import { loadKeys, loadValueOf, type Setup } from "../domain/point.js";
import { LAUNCH_SD } from "../judge/bound.js";
import { isProven } from "../judge/judge.js";
import { cached } from "../math/cached.js";
import {
  centreOf,
  chanceAbove,
  chanceOfAll,
  expectedExcess,
  transformed,
  varianceOf,
} from "../math/student-mixture.js";
import type { Margin } from "../model/cell-model.js";
import { type Observation, passes } from "../model/observations.js";
import { cellIn, changedKnobsOf } from "./candidates.js";
import { type Contender, contendersIn, expectedOf } from "./contenders.js";
import { mostLoad } from "./guards.js";
import { measuredValue, type SearchState } from "./search-state.js";
import { breakEven, comfortableLength, isAffordable, type Price, pricesOf } from "./trial-cost.js";

export interface Proof {
  readonly setup: Setup;
  readonly price: Price;
  /** It needs a launch of its own. */
  readonly fresh: boolean;
  readonly chance: number;
  /** Earlier attempts in its cell that proved nothing. */
  readonly failed: number;
  /** Its cell's last attempt proved a lower load. */
  readonly stepsUp: boolean;
}

type Attempt = ReturnType<typeof attemptsIn>[number];

/** The loads that a proof may aim at, as logarithms of a share of the expected capacity. */
const AIMS = [...range(0, 20).map((i) => -0.0125 * i), -0.3, -0.4, -0.5, -0.7, -1, -1.5];
/** After so many failures, the cell's model has nothing more to say, and the next cell gets its turn. */
const MOST_ATTEMPTS = 6;

const verdicts = new WeakMap<Observation, boolean>();

/** Each load at which a proof was attempted: its latest trial, all its requests, and whether they prove it. */
export function attemptsIn({ counted, problem }: SearchState) {
  return [...group(counted, ({ point }) => setupKey(point)).values()].flatMap((repeats) => {
    const last = repeats.findLast(({ measurement }) => measurement.confirms);
    if (!last) return [];
    const proven = cached(verdicts, repeats.at(-1) as Observation, () =>
      isProven(
        repeats.map(({ measurement }) => measurement),
        problem.slo,
      ),
    );
    return { last, proven, requests: sumBy(repeats, ({ requests }) => requests) };
  });
}

/**
 * The contenders in the order of their turn. A cell whose proof has begun keeps its turn unless another clearly leads,
 * as a launch would be lost. Of those that tie with the best, the simplest comes first.
 */
function queueOf(state: SearchState): Contender[] {
  const contenders = uniqBy(contendersIn(state), ({ cell }) => cellKey(cell));
  const within = (share: number) =>
    contenders.filter(({ value }) => value >= (contenders[0]?.value ?? 0) - share);
  const begun = within(2 * state.priors.economy.unprovable).filter(({ cell }) =>
    state.trialsOf(cell).some(({ measurement }) => measurement.confirms),
  );
  const changes = ({ cell }: Contender) => changedKnobsOf(state, cell).length;
  const ties = within(2 * TIE_SHARE).sort((a, b) => changes(a) - changes(b));
  const simpler = state.ranksByCapacity && ties[0] ? [simplified(state, ties[0])] : [];
  return uniqBy([...begun, ...simpler, ...ties, ...contenders], ({ cell }) => cellKey(cell));
}

/**
 * A launch changes several flags at once, so a winner carries some that do nothing. They go back to their defaults one
 * by one, while the loss that this is expected to risk is too small to prove.
 */
function simplified(state: SearchState, winner: Contender): Contender {
  const { model, priors } = state;
  const grid = state.space?.grid;
  if (!grid) return winner;
  const theirs = model.of(winner.cell).marginsAt(winner.load);
  const regretOf = (cell: Setup) => {
    const margins = model.of(cell).marginsAt(winner.load, model.of(winner.cell).asRival(winner.load));
    const least = Math.min(...theirs.map(({ posterior }) => centreOf(posterior)));
    return Math.max(...margins.map(({ posterior }) => expectedExcess(transformed(posterior, -1, least), 0)));
  };
  const without = ({ cell }: Contender, knob: string) => {
    const setup = grid.setupOf({ ...cellIn(grid, cell), [knob]: grid.defaults[knob] });
    // A value that follows from other knobs, as a host tier's size does, cannot be taken back by itself.
    const isSimpler = setup && changedKnobsOf(state, setup).length < changedKnobsOf(state, cell).length;
    const expected =
      isSimpler && state.launchOf(setup).chance > priors.proof.leastChance
        ? expectedOf(state, setup)
        : undefined;
    return expected && expected.value > winner.value - priors.economy.unprovable
      ? { ...expected, regret: regretOf(expected.cell) }
      : [];
  };
  for (let simplest = winner; ; ) {
    const from = simplest;
    const next = minBy(
      changedKnobsOf(state, from.cell).flatMap((knob) => without(from, knob)),
      ({ regret }) => regret,
    );
    if (!next || next.regret > priors.economy.unprovable) return simplest;
    simplest = next;
  }
}

/** What the proof of this contender will cost, so that the search can set it aside. */
export function proofAhead(state: SearchState, { cell, load }: Contender): Price | undefined {
  const prices = load ? pricesOf(state, cell, load, "proof", true) : [];
  const usual =
    prices.find(({ requests }) => requests >= 4 * comfortableLength(state.problem.slo)) ?? prices.at(-1);
  return isAffordable(state, usual) ? usual : prices[0];
}

/** Undefined when no proof is worth its cost or within the budget. */
export function proofFor(state: SearchState): Proof | undefined {
  const attempts = attemptsIn(state);
  const proofs = attempts.flatMap(({ last, proven }) => (proven ? last : []));
  const proven = Math.max(...proofs.map((last) => measuredValue(state, last)));
  // A proof stays below its cell's capacity, so an equal cell would seem to beat it. A rival must beat that capacity.
  const held = Math.max(...proofs.map(({ cell }) => expectedOf(state, cell)?.value ?? proven));
  for (const contender of queueOf(state)) {
    const own = attempts.filter(({ last }) => state.isSame(last.cell, contender.cell));
    const isNew = state.ranksByCapacity && !own.some((attempt) => attempt.proven);
    const lead = isNew ? state.priors.economy.unprovable : 0;
    const mayWin = contender.value > (isNew ? Math.max(proven, held) : proven) + lead;
    const proof = mayWin ? proofOfCell(state, contender, own, proven + lead) : undefined;
    if (proof) return proof;
  }
  return undefined;
}

/**
 * Each limit's margin at this load. Where other cells have made the model unsure of everything, the cell's own trials
 * near or above this load are the better witness, so whichever of the two is more certain is taken.
 */
function beliefsAt(state: SearchState, cell: Setup, amount: number): Margin[] {
  const { byLoad, loadReach } = state.priors.slowdown;
  const trials = state.trialsOf(cell);
  const belowOf = ({ point }: Observation) => Math.max(0, Math.log(amount / (loadValueOf(point) ?? amount)));
  const margins = state.model.of(cell).marginsAt(state.loadAt(amount));
  if (state.loads.kind === "concurrency") {
    // A closed loop repeats well, and its latencies never fall with load.
    const rooms = trials
      .filter((one) => passes(one) && belowOf(one) === 0)
      .map(({ judgement }) => judgement.binding?.headroom ?? 0);
    const posterior = [{ mean: -Math.log1p(-Math.min(0.99, Math.max(...rooms))), variance: 0 }];
    return rooms.length > 0 ? margins.map((margin) => ({ ...margin, posterior })) : margins;
  }
  return margins.map((margin) => {
    const witnesses = trials.flatMap((one) => {
      const apart = Math.log(amount / (loadValueOf(one.point) ?? amount)) / loadReach;
      const variance =
        margin.noiseAt(one.requests) -
        margin.noiseAt(Infinity) +
        LAUNCH_SD ** 2 +
        3 * (2 * byLoad * apart) ** 2;
      const shown = margin.shownBy(one);
      return shown === undefined ? [] : { shown, precision: 1 / variance };
    });
    const precision = sumBy(witnesses, (one) => one.precision);
    const mean = sumBy(witnesses, (one) => one.precision * one.shown) / precision;
    return 1 / precision < varianceOf(margin.posterior)
      ? { ...margin, posterior: [{ mean, variance: 1 / precision }] }
      : margin;
  });
}

function proofOfCell(
  state: SearchState,
  contender: Contender,
  attempts: readonly Attempt[],
  proven: number,
): Proof | undefined {
  const { cell, load: best } = contender;
  const { priors, loadAt } = state;
  const own = state.model.of(cell);
  const trials = state.trialsOf(cell);
  const failures = attempts.filter((attempt) => !attempt.proven);
  const breakdowns = state.history.failures.filter(
    ({ setup, cause }) => cause !== "infrastructure" && state.isSame(setup, cell),
  );
  // A doubt that every trial raises, or results with no requests behind them, no load can mend.
  const isHopeless =
    trials.length > 1 &&
    trials.every(({ point, measurement }) => point.doubt !== undefined || !measurement.timings);
  if (!best || !("value" in best) || isHopeless || failures.length + breakdowns.length >= MOST_ATTEMPTS)
    return undefined;

  const latest = trials.at(-1);
  const pricesAt = (amount: number, launches: boolean) =>
    pricesOf(state, cell, loadAt(amount), "proof", launches);
  const canLaunch = isAffordable(state, pricesAt(best.value, true)[0]);
  const isProving = attempts.some(({ last }) => last.measurement.launch === latest?.measurement.launch);
  const fresh = !state.isRunning(cell) || (canLaunch && !isProving);
  const proofAt = (amount: number, price: Price, chance: number) => {
    const setup = { ...cell, ...loadKeys(loadAt(amount)) };
    return {
      setup,
      price,
      fresh,
      chance,
      failed: failures.length,
      stepsUp: attempts.some(({ last, proven }) => proven && last === latest),
    };
  };

  // Trials that the study's limits keep too short for any proof add up.
  const needed = comfortableLength(state.problem.slo);
  const short = failures.find(({ last, requests }) => last === latest && passes(last) && requests < needed);
  const again = short && loadValueOf(short.last.point);
  const [repeat] = again === undefined ? [] : pricesAt(again, fresh);
  if (again !== undefined && repeat && isAffordable(state, repeat)) return proofAt(again, repeat, 1 / 2);

  // Each failure doubles the least step down.
  const lowestFailed = Math.min(...failures.map(({ last }) => loadValueOf(last.point) ?? 0));
  const top = Math.min(
    best.value,
    lowestFailed * Math.exp(-TIE_SHARE * 2 ** failures.length),
    mostLoad(state, cell, "proof"),
  );
  const held = Math.max(0, ...attempts.map(({ last, proven }) => (proven && loadValueOf(last.point)) || 0));
  const amounts = uniq(
    AIMS.map((aim) => state.loads.ladder.findLast((load) => load <= top * Math.exp(aim)) ?? 0),
  ).filter((amount) => amount > held);

  // Misses that come in bursts need more requests than the model expects, which an attempt that was left in doubt shows.
  // The next is no shorter, and from the second doubt on, twice as long.
  const doubts = failures.flatMap(({ last }) => (passes(last) ? last.requests : []));
  const tooFew = Math.max(0, ...doubts) * Math.min(2, doubts.length);
  const choices = amounts.flatMap((amount) => {
    const beliefs = beliefsAt(state, cell, amount);
    const holds = chanceOfAll(beliefs.map(({ posterior }) => chanceAbove(posterior, 0)));
    const gained = amount === best.value ? contender.value : own.valueAt(loadAt(amount));
    const [retry] = pricesAt(amount, false);
    const affordable = pricesAt(amount, fresh).filter((price) => isAffordable(state, price));
    return affordable
      .filter((price) => price.requests >= tooFew || price === affordable.at(-1))
      .map((price) => {
        const chances = beliefs.map(({ posterior, noiseAt }) => {
          const noise = noiseAt(Math.max(needed, price.requests));
          // The judge's bound allows for sampling and for the next launch, and knows of no other noise.
          const asked = priors.proof.sigmas * Math.sqrt(noise - noiseAt(Infinity) + LAUNCH_SD ** 2);
          return chanceAbove(
            transformed(posterior, 1, 0, noise - noiseAt(Infinity) + own.launchVariance()),
            asked,
          );
        });
        const chance = chanceOfAll(chances);
        // What is left if it fails: the proof in hand, a second attempt lower down, or nothing at all.
        const lower =
          Math.min(contender.value - priors.proof.setback, gained) - (1 - chance) * priors.proof.setback;
        const left = Number.isFinite(proven)
          ? proven
          : isAffordable(state, price, retry)
            ? lower
            : gained - 2;
        const cost = breakEven(state, price.gpuSeconds, cell);
        return {
          ...proofAt(amount, price, chance),
          holds,
          merit: chance * gained + (1 - chance) * left - cost,
        };
      });
  });
  const likely = choices.filter(
    ({ chance, holds }) => chance >= priors.stepUpChance && holds >= priors.proof.leastChance,
  );
  const isFirst = attempts.length === 0 && !Number.isFinite(proven) && trials.some(passes);
  const chosen =
    maxBy(likely, ({ merit }) => merit) ?? (isFirst ? maxBy(choices, ({ chance }) => chance) : undefined);
  return chosen && chosen.merit > proven ? chosen : undefined;
}
