/** What a run's trials have cost. Times that a measurer states replace the clock. */
import { sumBy } from "es-toolkit";
import { gpusOf } from "../domain/point.js";
import { median } from "../math/stats.js";
import type { RunData } from "../store/directory.js";
import type { State, Told } from "../store/state.js";

/** GPU-minutes are the time of launches and trials, multiplied by their GPUs. */
export interface Cost {
  readonly gpu_minutes: number;
  readonly launches: number;
}

/** The seconds of each launch whose measurer stated them. */
export function startupsOf(trials: readonly Told[]): number[] {
  return trials.flatMap(({ restarted, outcome }) => (restarted ? (outcome.startupSeconds ?? []) : []));
}

/** Gives the seconds for which each trial held its GPUs. */
export function secondsIn({ source }: RunData, trials: readonly Told[]): (trial: Told) => number {
  const usualStartup = median(startupsOf(trials)) || 0;
  return (trial) => {
    const { startupSeconds, seconds } = trial.outcome;
    const launch = source.launchesFor(trial) > 0 ? startupSeconds : 0;
    if (launch !== undefined && seconds !== undefined) return launch + seconds;
    // A launch that failed without saying how long it took is charged as a usual one, unless the clock shows more.
    return Math.max((launch ?? usualStartup) + (seconds ?? 0), source.leastSecondsFor(trial));
  };
}

export function costOf(run: RunData, state: State): Cost {
  const trials = [...state.trials, ...state.verifications];
  const secondsOf = secondsIn(run, trials);
  return {
    gpu_minutes: Number((sumBy(trials, (trial) => secondsOf(trial) * gpusOf(trial.setup)) / 60).toFixed(2)),
    launches: sumBy(trials, run.source.launchesFor),
  };
}
