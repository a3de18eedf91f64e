/** What earlier runs can teach a new one. The new run keeps a copy, so it needs their directories only once. */
import { cellKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import { setupOf } from "../domain/point.js";
import { parseSlo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { answerOf } from "../judge/answer.js";
import { peakRateOf } from "../judge/saturation.js";
import type { Lessons } from "../model/types.js";
import { newRun, type RunData, readRun } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { DEFAULT_OBJECTIVE } from "../study/problem.js";
import { type Origin, resolveStudy } from "../study/resolve.js";
import { historyOf } from "./next-step.js";

/** A run that has done nothing yet, with the lessons of the runs that its study names under `from`. */
export async function runFor(study: Study, origin: Origin, argv?: readonly string[]): Promise<RunData> {
  const earlier = [study.from ?? []].flat().map((directory) => lessonsOf(directory, readRun(directory)));
  const run = newRun(await resolveStudy(study, origin), argv);
  const events = run.events.map((event) =>
    event.event === "imported" && earlier.length > 0 ? { ...event, earlier } : event,
  );
  return { ...run, events };
}

export function lessonsOf(directory: string, run: RunData): Lessons {
  const state = stateOf(run);
  const { measurements, failures, startupSeconds } = historyOf(state);
  if (measurements.length + failures.length === 0)
    throw new InputError(
      `${directory} has no trials or results to learn from; give --from a run that measured something`,
    );
  const { slo = [], objective = DEFAULT_OBJECTIVE } = state.study;
  const { status, best } = answerOf(measurements, parseSlo(slo), objective, cellKey);
  return {
    run: directory,
    // Single requests are not kept, so an overloaded trial states the rate that they showed.
    measurements: measurements.map((measurement) => {
      const { point, basis, launch } = measurement;
      const peakRate = peakRateOf(measurement);
      return { point: peakRate ? { ...point, request_throughput: peakRate } : point, basis, launch };
    }),
    failures: failures.map(({ setup, cause }) => ({ setup, cause })),
    startupSeconds,
    winner: best && setupOf(best.point),
    wasProven: status === "met",
  };
}
