/** The budget to suggest for `tune resume`, which counts it from the start of the run. */
import { durationMs } from "../domain/duration.js";
import type { State } from "../store/state.js";
import type { Cost } from "./spending.js";

/** Twice each limit, as `--budget` takes it. A trial may overrun a limit, and then twice what was spent is taken. */
export function largerBudget({ study, trials: told, clockMs }: State, { gpu_minutes }: Cost): string[] {
  const { time, gpu_hours, trials = gpu_hours || time ? undefined : 0 } = study.budget ?? {};
  return [
    trials !== undefined && `${2 * Math.max(trials, told.length) || 40}`,
    time !== undefined && `${Math.ceil((2 * Math.max(durationMs(time), clockMs)) / 60_000)}m`,
    gpu_hours !== undefined && `${Number((2 * Math.max(gpu_hours, gpu_minutes / 60)).toPrecision(2))}gpuh`,
  ].filter((limit) => limit !== false);
}
