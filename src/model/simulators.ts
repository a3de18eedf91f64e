/** The simulator's modes, with their results kept: a search asks for the same fits and runs at every step. */
import { LRUCache } from "lru-cache";
import { ruleOut } from "../catalog/rule-out.js";
import { cellKey } from "../domain/cell.js";
import type { Measurement } from "../domain/measurement.js";
import type { Point, Setup } from "../domain/point.js";
import { passLimits } from "../domain/slo.js";
import type { Context } from "../domain/study-context.js";
import { passRateKeys } from "../judge/metric-reading.js";
import { cached } from "../math/cached.js";
import { calibrate } from "../sim/calibration/calibrate.js";
import { type ProfileOptions, profileSimulator } from "../sim/profile.js";
import type { Bottleneck, Calibration, Simulator } from "../sim/simulator.js";
import { limitsOf } from "./limits.js";
import { withPercentiles } from "./metrics.js";
import { simulatedPart, simulatedTrends } from "./simulated-trend.js";
import type { Simulators, Subject } from "./types.js";

export const PROFILE_ONLY = "profile-only";
export const CALIBRATED = "calibrated";
export const HISTORICAL = "historical-calibrated";
export const MEASURE = "measure";

export type Mode = ReturnType<typeof modeOf>;
export type Modes = ReturnType<typeof newModes>;

const KEPT_CALIBRATIONS = 64;

export function builtInSimulators(context: Context, profileOptions?: ProfileOptions): Simulators {
  return {
    profile: profileSimulator(context, profileOptions),
    calibrate: (measurements) => calibrate(measurements, context),
  };
}

export function modeOf(simulator: Simulator, { slo }: Subject) {
  const metrics = limitsOf(slo).map(({ metric }) => metric);
  const estimates = new Map<string, { readonly point: Point; readonly bottleneck: Bottleneck } | undefined>();
  return {
    trendOf: simulatedTrends(simulator, metrics),
    /** One simulation without its requests, which are too many to keep. It has the SLO's percentiles and pass rate. */
    estimate: (setup: Setup) =>
      cached(estimates, JSON.stringify(simulatedPart(setup)), () => {
        const simulation = simulator(simulatedPart(setup));
        if (!simulation) return undefined;
        const point = {
          ...withPercentiles(simulation, metrics),
          ...passRateKeys(simulation, passLimits(slo)),
        };
        return { point, bottleneck: simulation.bottleneck };
      }),
  };
}

function newModes(simulators: Simulators, subject: Subject) {
  const { context } = subject;
  const calibrations = new LRUCache<string, { mode?: Mode & { calibration: Calibration } }>({
    max: KEPT_CALIBRATIONS,
  });
  const obstacles = new Map<string, string | undefined>();
  return {
    profile: modeOf(simulators.profile, subject),
    calibrated(measurements: readonly Measurement[]) {
      const known = measurements.map((measurement) => ({
        ...measurement,
        point: simulatedPart(measurement.point),
      }));
      return cached(calibrations, JSON.stringify(known.map(({ point }) => point)), () => {
        const calibration = known.length > 0 ? simulators.calibrate(known) : undefined;
        return { mode: calibration && { ...modeOf(calibration.simulator, subject), calibration } };
      })?.mode;
    },
    /** Why the catalog is sure that the cell cannot start. */
    ruledOut: (cell: Setup) => cached(obstacles, cellKey(cell) + cell.model, () => ruleOut(cell, context)),
  };
}

/** What is kept depends on the subject alone, and changes no result. */
const kept = new WeakMap<Context | Simulators, Map<string, Modes>>();

/** With `warmedUp`, simulations start warm, as this tool's own trials do. */
export function modesOf(subject: Subject, warmedUp: boolean): Modes {
  const { context, simulators, slo } = subject;
  return cached(
    cached(kept, simulators ?? context, () => new Map<string, Modes>()),
    `${slo.text} ${warmedUp}`,
    () => newModes(simulators ?? builtInSimulators(context, { warmedUp }), subject),
  );
}
