/** What the search does whatever the model says. Each guard has a test that fails without it. */
import { clamp, maxBy, minBy, uniqBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { gpusOf, loadKeys, loadOf, loadValueOf, type Setup } from "../domain/point.js";
import { rungAt } from "../model/load-ladder.js";
import { type Observation, passes } from "../model/observations.js";
import { setupsOf } from "../model/types.js";
import type { Acquirer, Acquisition } from "./acquisition.js";
import { cellIn } from "./candidates.js";
import { type Contender, contendersIn } from "./contenders.js";
import { lackedCache, measuredValue, type SearchState } from "./search-state.js";
import { type Price, pricesOf, type TrialKind } from "./trial-cost.js";
import { idleLimit, onlyCosts } from "./vetoes.js";

export interface Choice {
  readonly setup: Setup;
  readonly reason: string;
  readonly price?: Price;
  /** It needs a launch of its own, even if its cell's server is up. */
  readonly fresh?: boolean;
}

export interface Guard {
  readonly name: string;
  /** Why an untried cell of a space is not to be launched. */
  veto?(state: SearchState, cell: Setup): string | undefined;
  /** The highest load that a cell may be offered. */
  mostLoad?(state: SearchState, cell: Setup, kind: TrialKind): number;
  /** A trial that goes before all others. */
  first?(state: SearchState, trials: readonly Acquisition[]): Choice | undefined;
  /** Trials that compete with the acquisition's. */
  offer?(state: SearchState, incumbent: Contender, acquirer: Acquirer): Acquisition[];
  /** The least expected gain for which a new cell is tried. */
  leastGain?(state: SearchState): number;
  /** A trial for when no other is worth its cost. */
  last?(state: SearchState, trials: readonly Acquisition[]): Choice | undefined;
}

const amountOf = ({ point }: Observation) => loadValueOf(point) ?? 0;
const highestPass = (trials: readonly Observation[]) => maxBy(trials.filter(passes), amountOf);
/** The trials that may go to the baseline, or to an SLO that nothing is likely to meet. */
const MOST_TRIES = 3;

/** A server that no simulator knows may be serving real traffic, so it starts at one client or one request a second. */
const ramp: Guard = {
  name: "ramp",
  mostLoad({ model, observations, loads: { kind, ladder }, priors }, cell, trialKind) {
    if (model.of(cell).isSimulated) return Infinity;
    const loaded = observations.filter(({ load }) => load?.kind === kind);
    const perGpu = (one: Observation) => amountOf(one) / gpusOf(one.cell);
    const highest = maxBy(loaded.some(passes) ? loaded.filter(passes) : loaded, perGpu);
    if (!highest) return Math.max(1, ladder[0] ?? 0);
    const reached = Math.max(amountOf(highest), perGpu(highest) * gpusOf(cell));
    // A failed proof is long, so it goes less far beyond what has passed.
    if (trialKind === "proof") return priors.rampFactor ** (1 / 3) * reached;
    return Math.max(ladder.find((load) => load > amountOf(highest)) ?? 0, priors.rampFactor * reached);
  },
};

const belowFailure: Guard = {
  name: "below a failure",
  mostLoad: ({ model, loads }, cell) => model.of(cell).bracketOf(loads.kind).ceiling * (1 - Number.EPSILON),
};

/** A trial of the cell a little below its expected capacity. Undefined where it cannot run, or one has shown that load. */
function nearCapacity(state: SearchState, cell: Setup, reason: string): Choice | undefined {
  const { history, loads, loadAt, model, priors } = state;
  const isOwn = (setup: Setup) => state.isSame(setup, cell);
  const isAsked = history.failures.some(({ setup }) => isOwn(setup)) || history.pending.some(isOwn);
  if (isAsked || state.purpose !== "trial" || state.launchOf(cell).chance === 0) return undefined;
  const [own, trials] = [model.of(cell), state.trialsOf(cell)];
  const near = Math.exp(-priors.trial.belowCapacity * Number(loads.kind === "rate"));
  const aim = Math.min(near * (own.capacity(loads) ?? own.lightLoad(loads)), mostLoad(state, cell, "search"));
  const amount = loads.ladder.findLast((load) => load <= aim) ?? (loads.ladder[0] as number);
  if (trials.some((one) => (passes(one) ? amountOf(one) >= near * amount : amountOf(one) === amount)))
    return undefined;
  const kind = own.isSimulated || model.hasData ? "search" : "probe";
  const [price] = pricesOf(state, cell, loadAt(amount), kind, trials.length === 0);
  return { setup: { ...cell, ...loadKeys(loadAt(amount)) }, price, reason };
}

/** The space's cell with these values, where it has them all. */
function inSpace({ space }: SearchState, cell: Setup | undefined): Setup | undefined {
  const grid = space?.grid;
  if (!grid || !cell) return undefined;
  const nearest = cellIn(grid, cell);
  return Object.entries(nearest).every(([knob, value]) => (cell[knob] ?? value) === value)
    ? grid.setupOf(nearest)
    : undefined;
}

/**
 * A gain can be stated only over a reference that was measured. The user's own baseline is followed up to its capacity
 * while its server is up; for the engine's defaults, one trial tells enough.
 */
const referenceFirst: Guard = {
  name: "reference first",
  first(state) {
    const { space, history } = state;
    const cell =
      space?.baseline ??
      (state.problem.startsServers === false ? undefined : inSpace(state, space?.reference));
    if (!cell) return undefined;
    const tries = state.trialsOf(cell).length;
    const left = history.asked > 0 ? (history.left?.trials ?? Infinity) : Infinity;
    const mayGoOn =
      space?.baseline && state.isRunning(cell) && tries <= MOST_TRIES && left > MOST_TRIES * tries + 1;
    const reason = `it measures ${space?.baseline ? "the baseline" : "the engine's defaults"}, to compare with`;
    return (tries === 0 && left > 1) || mayGoOn ? nearCapacity(state, cell, reason) : undefined;
  },
};

/** What an earlier run learned is put to the test before anything is built on it. */
const oldWinner: Guard = {
  name: "old winner",
  first(state) {
    const cell = inSpace(state, state.problem.earlier?.at(-1)?.winner);
    const isDue = cell && state.trialsOf(cell).length === 0;
    return isDue ? nearCapacity(state, cell, "it measures the earlier run's winner again") : undefined;
  },
};

/** The load above a cell's highest pass: its next row, halfway to its lowest failure, or as far as its room suggests. */
function stepFrom(state: SearchState, top: Observation): Setup | undefined {
  const { priors, loads, problem, model } = state;
  const { cell } = top;
  const from = amountOf(top);
  if (!state.space) {
    const above = setupsOf(problem.candidates).filter(
      (row) => state.isSame(row, cell) && (loadValueOf(row) ?? 0) > from,
    );
    return minBy(above, (row) => loadValueOf(row) ?? 0);
  }
  const { ceiling } = model.of(cell).bracketOf(loads.kind);
  let target = Math.sqrt(from * Math.min(priors.rampFactor * from, ceiling));
  if (state.ranksByCapacity) {
    const used = 1 - Math.min(1, top.judgement.binding?.headroom ?? 0);
    const modelled = model.of(cell).capacity(loads) ?? from;
    // Far past its capacity a server only shows its peak, so the step stays within reach of what is expected.
    target = clamp(from / used, modelled, Math.max(modelled, from * Math.exp(priors.economy.openingReach)));
    const failed = Math.min(...state.trialsOf(cell).flatMap((one) => (passes(one) ? [] : amountOf(one))));
    target = Math.min(target, Math.sqrt(from * failed));
    // A short open loop cannot tell a smaller step from its noise. With no failure to halve the way to, it is bolder.
    if (target < from * Math.exp((failed < Infinity ? 1 : 2) * priors.trial.belowCapacity)) return undefined;
  }
  const amount = loads.ladder[rungAt(loads.ladder, Math.min(target, mostLoad(state, cell, "search")))] ?? 0;
  return amount > from ? { ...cell, ...loadKeys(state.loadAt(amount)) } : undefined;
}

/** A real cliff, such as the last free slot, may lie further up than the model's, and a knob may move it. */
const stepUp: Guard = {
  name: "step up",
  offer(state, incumbent, acquirer) {
    const { stepUpChance } = state.priors;
    const cells = state.space
      ? uniqBy(state.counted, ({ key }) => key).map(({ cell }) => cell)
      : [incumbent.cell];
    const passed = Math.max(...state.counted.filter(passes).map((one) => measuredValue(state, one)));
    return cells.flatMap((cell) => {
      const top = highestPass(state.trialsOf(cell));
      const setup = top && amountOf(top) > 0 ? stepFrom(state, top) : undefined;
      if (!top || !setup) return [];
      const gain = measuredValue(state, top) + Math.log((loadValueOf(setup) ?? 0) / amountOf(top)) - passed;
      const trial = gain > 0 ? acquirer.valued(setup, stepUpChance, stepUpChance * gain) : undefined;
      // It is a long shot, so where no launch is at stake it waits for whatever the model finds worthwhile.
      return trial ? { ...trial, worth: state.space ? trial.worth : Math.min(1, trial.worth) } : [];
    });
  },
};

/**
 * Among many cells that differ by noise, one can always be expected to come out a little ahead. Once so many have tied
 * with the best, only a gain beyond that noise is worth another.
 */
const plateau: Guard = {
  name: "plateau",
  leastGain(state) {
    const { unprovable, plateauCells } = state.priors.economy;
    const contenders = state.ranksByCapacity ? [] : uniqBy(contendersIn(state), ({ cell }) => cellKey(cell));
    const ties = contenders.filter(({ value }) => value > (contenders[0]?.value ?? 0) - 2 * unprovable);
    return ties.length > plateauCells ? 2 * unprovable : 0;
  },
};

/** Before the search says that nothing meets the SLO, it tries the likeliest of the lighter loads. */
const lighterLoad: Guard = {
  name: "lighter load",
  last({ counted, history }, trials) {
    if (history.pending.length > 0 || counted.some(passes) || counted.length >= MOST_TRIES) return undefined;
    const lightest = Math.min(...counted.map(amountOf));
    const lighter = trials.filter(({ setup }) => (loadValueOf(setup) ?? 0) < lightest);
    const chosen = maxBy(lighter, ({ chance }) => chance);
    return chosen && { ...chosen, reason: "nothing is likely to meet the SLO, and this should come nearest" };
  },
};

/** A launch that compiles has less KV cache than later ones, so a cell that lost only by that gets a second launch. */
const secondLaunch: Guard = {
  name: "second launch",
  last(state) {
    const { failures, pending } = state.history;
    const tries = (cell: Setup) =>
      [...failures.map(({ setup }) => setup), ...pending].filter((other) => state.isSame(other, cell))
        .length + new Set(state.trialsOf(cell).map(({ measurement }) => measurement.launch)).size;
    const [best, ...others] = contendersIn(state);
    const unlucky = failures.find(
      ({ setup, cause, compiled }) => compiled && cause === "out-of-memory" && tries(setup) === 1,
    );
    const near = others.find(
      ({ cell, value }) =>
        value > (best?.value ?? 0) - state.priors.proof.setback &&
        !state.isSame(cell, best?.cell ?? {}) &&
        tries(cell) === 1 &&
        state.trialsOf(cell).some(({ measurement }) => lackedCache(measurement)),
    );
    const setup = unlucky?.setup ?? (near?.load && { ...near.cell, ...loadKeys(near.load) });
    const load = setup && loadOf(setup);
    const reason = "its first launch compiled, which left it less KV cache than later ones get";
    return load && { setup, fresh: true, reason, price: pricesOf(state, setup, load, "search", true)[0] };
  },
};

const GUARDS: readonly Guard[] = [
  ramp,
  { name: "only costs", veto: onlyCosts },
  { name: "idle limit", veto: idleLimit },
  belowFailure,
  referenceFirst,
  oldWinner,
  stepUp,
  plateau,
  lighterLoad,
  secondLaunch,
];

export function guardsOf({ problem: { unguarded = [] } }: SearchState): readonly Guard[] {
  return GUARDS.filter(({ name }) => !unguarded.includes(name));
}

export function vetoOf(state: SearchState, cell: Setup): string | undefined {
  if (state.trialsOf(cell).length > 0 || state.launchOf(cell).chance === 0) return undefined;
  return guardsOf(state).reduce<string | undefined>(
    (found, guard) => found ?? guard.veto?.(state, cell),
    undefined,
  );
}

export function mostLoad(state: SearchState, cell: Setup, kind: TrialKind): number {
  return Math.min(...guardsOf(state).map((guard) => guard.mostLoad?.(state, cell, kind) ?? Infinity));
}
