/**
 * The one acquisition: a trial's expected improvement, E[max(0, what could be claimed after it − the best so far)], times
 * the chance that its server starts, over the least gain that repays its GPU time.
 *
 * A table's row or a closed loop can claim its own load, if it passes. A short open loop is too noisy for that, but its
 * latencies tell the cell's capacity whether it passes or not, so it can claim the capacity that the model then expects.
 */
import { isNotNil, maxBy, minBy, sumBy, uniq } from "es-toolkit";
import { setupKey } from "../domain/cell.js";
import { TIE_SHARE } from "../domain/objective.js";
import { gpusOf, loadKeys, loadOf, loadValueOf, type Setup } from "../domain/point.js";
import {
  centreOf,
  chanceAbove,
  expectedExcess,
  type Posterior,
  quantileOf,
  transformed,
  varianceOf,
} from "../math/student-mixture.js";
import type { Margin } from "../model/cell-model.js";
import { rungAt } from "../model/load-ladder.js";
import { withoutLoad } from "../model/observations.js";
import { type Contender, scoreOf } from "./contenders.js";
import type { SearchState } from "./search-state.js";
import { breakEven, launchSeconds, type Price, pricesOf } from "./trial-cost.js";

export interface Acquisition {
  readonly setup: Setup;
  /** Absent for a table's rows, and for advice. */
  readonly price?: Price;
  /** Of beating the best. */
  readonly chance: number;
  readonly gain: number;
  /** The gain over the least that repays the trial. It is worth running from 1 up. */
  readonly worth: number;
}

export type Acquirer = ReturnType<typeof acquirerFor>;

/** The loads that are tried around a capacity, as logarithms of a factor. */
const AROUND_CAPACITY = [-0.35, -0.1, 0, 0.1, 0.35, 0.7];

/** Where a margin's mean may be after one more trial: less far from where it is than the truth, as the trial is noisy. */
function afterTrial({ posterior, noiseAt }: Margin, requests: number, earlier: number): Posterior {
  const [centre, variance] = [centreOf(posterior), varianceOf(posterior)];
  // What earlier trials of the same load left uncertain beyond their noise, another one cannot remove.
  const resolvable = Math.min(variance, earlier > 0 ? noiseAt(earlier) : Infinity);
  const scale = resolvable / Math.sqrt((resolvable + noiseAt(requests)) * variance) || 0;
  return transformed(posterior, scale, centre * (1 - scale));
}

/**
 * `best` is what a trial must beat: the incumbent, or a level below what is expected where there is none. `mostLoad` is
 * the highest load that the guards allow in a cell.
 */
export function acquirerFor(
  state: SearchState,
  best: Contender,
  isIncumbent: boolean,
  mostLoad: (cell: Setup) => number,
) {
  const { model, loads, loadAt, history, space, priors } = state;
  const { economy } = priors;
  const { ladder } = loads;
  const barFor = (cell: Setup) => scoreOf(state, best) - scoreOf(state, { cell, value: 0 });
  // Once a proof has been paid for, a better result needs another one, and leaving its server forfeits a cheap retry.
  const proofAgain = Math.max(
    0,
    ...state.counted
      .filter(({ measurement }) => measurement.confirms && space)
      .map(
        ({ cell, requests, point }) =>
          gpusOf(cell) * (launchSeconds(state) + requests / (point.request_throughput ?? Infinity)),
      ),
  );
  // What a new cell shows of others is worth little after a proof, or after an earlier run has shown it.
  const isLearning = proofAgain === 0 && !state.problem.earlier?.length;
  const setupAt = (cell: Setup, amount: number): Setup => ({ ...cell, ...loadKeys(loadAt(amount)) });
  const isOpen = (cell: Setup, amount: number) =>
    amount <= mostLoad(cell) && !state.taken.has(setupKey(setupAt(cell, amount)));
  const rungNear = (amount: number) => ladder[rungAt(ladder, amount)] as number;

  const pricesAt = (cell: Setup, amount: number) => {
    if (!space || state.purpose === "advice") return [];
    const own = model.of(cell);
    const capacity = own.capacity(loads);
    const isRamp = !own.isSimulated && (!model.hasData || (capacity ?? 0) > mostLoad(cell));
    return pricesOf(
      state,
      cell,
      loadAt(amount),
      capacity === undefined || isRamp ? "probe" : "search",
      !state.isRunning(cell),
    );
  };

  /** The share of a trial's gain that those in flight leave: less as it changes the same knobs as they do. */
  const noveltyOf = (cell: Setup, setup: Setup) =>
    history.pending.reduce((left, pending) => {
      const other = withoutLoad(pending);
      const loadsApart = Math.abs(Math.log((loadValueOf(setup) ?? 1) / (loadValueOf(pending) ?? 1)));
      if (state.isSame(other, cell)) return state.ranksByCapacity ? 0 : (left * -Math.expm1(-loadsApart)) / 2;
      const own = model.distance(cell, best.cell);
      const shared = (own + model.distance(other, best.cell) - model.distance(cell, other)) / 2;
      return left * (1 - (shared / own || 0));
    }, 1);

  const priced = (cell: Setup, setup: Setup, chance: number, gain: number, price?: Price): Acquisition => {
    const share = state.launchOf(cell).chance * noveltyOf(cell, setup);
    const explores = price && !state.isRunning(cell) && state.trialsOf(cell).length === 0;
    const least = Math.max(
      explores ? TIE_SHARE : 0,
      breakEven(
        state,
        (price?.gpuSeconds ?? 0) + proofAgain * ((state.isRunning(cell) && chance) || 1),
        best.cell,
      ),
    );
    return {
      setup,
      price,
      chance: share * chance,
      gain: share * gain,
      worth: ((explores && isLearning ? economy.lookAhead : 1) * share * gain) / least,
    };
  };

  const ofLoad = (cell: Setup, setup: Setup): Acquisition => {
    const [own, load] = [model.of(cell), loadOf(setup)];
    // What the model gets wrong about the best trial, it gets wrong about a cell like it. Only the difference counts.
    const rival = isIncumbent && space && best.load && { cell: best.cell, load: best.load };
    const misfit = rival ? model.of(rival.cell).valueAt(rival.load) - best.value : 0;
    // A table's row passes above failures of its cell only if each of those was a bad run.
    const { floor } = own.bracketOf(load?.kind);
    const below = state.trialsOf(cell).filter(({ point, judgement }) => {
      const amount = loadValueOf(point) ?? 0;
      return !space && judgement.result === "fail" && amount > floor && amount < (loadValueOf(setup) ?? 0);
    });
    const passChance = Math.min(own.chanceAt(load), priors.badRun ** below.length);
    const value = own.valuePosteriorAt(load, rival || undefined);
    const bar = barFor(cell) + misfit + (isIncumbent && !space ? TIE_SHARE : 0);
    const [price] = pricesAt(cell, loadValueOf(setup) ?? 1);
    // A closed loop that passes against the odds is a fast one, and serves more too. So the gain lies halfway between
    // that of independent outcomes, and that where only the fastest pass.
    const cut = load?.kind === "rate" ? bar : Math.max(bar, quantileOf(value, 1 - passChance));
    const [apart, together] = [
      passChance * expectedExcess(value, bar),
      expectedExcess(value, cut) + (cut - bar) * passChance,
    ];
    // Far in the tail, a gain says more of the t distribution than of servers. It fades below the chance of a bad run.
    const belief = isIncumbent ? Math.min(1, passChance / priors.badRun) : 1;
    const gain = belief * (load?.kind === "rate" ? apart : (apart + together) / 2);
    return priced(cell, setup, passChance * chanceAbove(value, bar), gain, price);
  };

  const ofBestLoad = (cell: Setup): Acquisition | undefined => {
    const own = model.of(cell);
    const centre = Math.min(own.capacity(loads) ?? own.lightLoad(loads), mostLoad(cell));
    const floor = state.trialsOf(cell).length > 0 ? own.bracketOf(loads.kind).floor : 0;
    const near = AROUND_CAPACITY.map((offset) => rungNear(centre * Math.exp(offset)));
    const amounts = uniq([
      ...near,
      ladder.findLast((load) => load <= centre),
      ladder.find((load) => load > centre),
    ]);
    const open = amounts.filter(isNotNil).filter((amount) => amount > floor && isOpen(cell, amount));
    return maxBy(
      open.map((amount) => ofLoad(cell, setupAt(cell, amount))),
      ({ gain }) => gain,
    );
  };

  const ofCapacity = (cell: Setup): Acquisition | undefined => {
    const own = model.of(cell);
    const isBest = isIncumbent && state.isSame(cell, best.cell);
    const isRival = isIncumbent && !isBest;
    // Narrowing a capacity down helps to aim a proof, and is too late once the proofs have begun elsewhere.
    if (isBest && proofAgain > 0 && !state.isRunning(cell)) return undefined;
    const capacity = own.capacity(loads) ?? own.lightLoad(loads);
    /** The load at which it would draw level with the best. */
    const level =
      capacity * Math.exp(barFor(cell) + (isRival ? economy.unprovable : 0) - own.valueAt(loadAt(capacity)));
    const earlier = state.trialsOf(cell);
    const aim =
      earlier.length > 0
        ? Math.max(capacity, level)
        : Math.max(capacity, Math.sqrt(capacity * level)) * Math.exp(-priors.trial.belowCapacity);
    const amount =
      ladder.findLast((rung) => rung <= aim && isOpen(cell, rung)) ??
      ladder.find((rung) => isOpen(cell, rung));
    if (amount === undefined) return undefined;

    const at = Math.max(capacity, level);
    const margins = own.marginsAt(loadAt(at), isRival ? model.of(best.cell).asRival(best.load) : undefined);
    const [bottom, top] = [
      level,
      Math.max(level, Math.min(own.bracketOf("rate").ceiling, ladder.at(-1) ?? 0)),
    ].map(Math.log) as [number, number];
    const seen = sumBy(earlier, ({ point, requests }) =>
      Math.abs(Math.log((loadValueOf(point) ?? 0) / amount)) < 2 * priors.trial.belowCapacity ? requests : 0,
    );
    /** The tightest limit sets the capacity, so a trial gains what the least hopeful one allows. */
    const beating = (requests: number) => {
      const capacities = margins.map((margin) =>
        transformed(afterTrial(margin, requests, seen), margin.elasticity, Math.log(at)),
      );
      const gains = capacities.map(
        (posterior) => expectedExcess(posterior, bottom) - expectedExcess(posterior, top),
      );
      return {
        gain: Math.min(...gains),
        chance: Math.min(...capacities.map((posterior) => chanceAbove(posterior, bottom))),
      };
    };
    /** Knowing the best cell's capacity better lets its proof aim nearer. */
    const narrowing = (requests: number) => {
      const binding = minBy(
        margins,
        ({ posterior, elasticity }) => elasticity * centreOf(posterior),
      ) as Margin;
      const [before, removed] = [
        varianceOf(binding.posterior),
        varianceOf(afterTrial(binding, requests, seen)),
      ];
      const spread = (variance: number) =>
        Math.hypot(economy.unprovable, binding.elasticity * Math.sqrt(variance));
      return { gain: (spread(before) - spread(Math.max(0, before - removed))) / 2, chance: 0 };
    };
    const choices = pricesAt(cell, amount).map((price) => {
      const { gain, chance } = (isBest ? narrowing : beating)(price.requests);
      return priced(cell, setupAt(cell, amount), chance, gain, price);
    });
    const worthwhile = choices.filter(({ worth }) => worth >= 1);
    return (
      maxBy(worthwhile, ({ gain, worth }) => gain - gain / worth) ?? maxBy(choices, ({ worth }) => worth)
    );
  };

  return {
    /** For a row of a table, or for the best load of a space's cell. */
    of(candidate: Setup): Acquisition | undefined {
      if (!space)
        return state.taken.has(setupKey(candidate)) ? undefined : ofLoad(withoutLoad(candidate), candidate);
      if (state.launchOf(candidate).chance === 0) return undefined;
      return state.ranksByCapacity ? ofCapacity(candidate) : ofBestLoad(candidate);
    },
    /** For a trial that a guard values by other means. Undefined where it has been asked for, or is not allowed. */
    valued(setup: Setup, chance: number, gain: number): Acquisition | undefined {
      const [cell, amount = 0] = [withoutLoad(setup), loadValueOf(setup)];
      const isAllowed = !state.taken.has(setupKey(setup)) && (!space || amount <= mostLoad(cell));
      return isAllowed ? priced(cell, setup, chance, gain, pricesAt(cell, amount)[0]) : undefined;
    },
  };
}
