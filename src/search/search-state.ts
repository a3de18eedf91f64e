/** Where a search stands: the model fitted to its trials, which cells may start, and what is in flight. */
import { group } from "d3-array";
import { memoize, once, uniqBy } from "es-toolkit";
import { cellKey, setupKey, varyingKnobs } from "../domain/cell.js";
import { objectiveOf } from "../domain/objective.js";
import { gpusOf, type Load, loadValueOf, type Point, type Setup } from "../domain/point.js";
import { cached } from "../math/cached.js";
import { launchRiskOf } from "../model/launch-risk.js";
import { type Loads, loadsIn } from "../model/load-ladder.js";
import { fitModel, type Model } from "../model/model.js";
import {
  earlierObservationsOf,
  type Observation,
  observationsOf,
  withoutLoad,
} from "../model/observations.js";
import type { Candidates, FailedTrial, Recorded } from "../model/types.js";
import type { History, Problem } from "./types.js";

/** `trial`: a measurer will run the result. `advice`: the user will, with a tool of their own. */
export type Purpose = "trial" | "advice";
export type SearchState = ReturnType<typeof searchStateOf>;

/** It ran on a launch that compiled, which leaves less memory than later launches get, and it filled the KV cache. */
export function lackedCache({ compiled, point }: Recorded): boolean {
  return compiled === true && (Number(point.preemptions) > 0 || Number(point.kv_usage ?? 1) > 0.9);
}

/** A later launch of its cell replaces one that lacked cache. */
function withoutReplaced(measurements: readonly Recorded[]): readonly Recorded[] {
  const relaunched = new Set(
    measurements.flatMap(({ point, compiled, launch }) => (launch && !compiled ? cellKey(point) : [])),
  );
  return measurements.filter((one) => !(lackedCache(one) && relaunched.has(cellKey(one.point))));
}

const priorModels = new WeakMap<Problem, Model>();
const ladders = new WeakMap<Candidates, Loads>();

/** `fitted` is a model of the same measurements, which then need not be fitted again. */
export function searchStateOf(problem: Problem, history: History, purpose: Purpose, fitted?: Model) {
  const { candidates, priors } = problem;
  const space = candidates.kind === "space" ? candidates : undefined;
  const observations = observationsOf(withoutReplaced(history.measurements), problem);
  const failures = history.failures.filter(({ cause }) => cause !== "infrastructure");
  const model =
    fitted ??
    fitModel(problem, {
      observations,
      related: earlierObservationsOf(problem),
      failures: space ? failures : [],
    });
  // Where servers are at hand, the winner must come from a trial. Imported points only inform the model.
  const counted = space && purpose === "trial" ? observations.filter(({ isTrial }) => isTrial) : observations;
  const byCell = group(counted, ({ key }) => key);
  const keyOf = memoize<(cell: Setup) => string>(cellKey);

  const hasStarted = new Set(observations.map(({ key }) => key));
  const varied = once(() => variedKnobs(candidates));
  const riskFrom = (points: readonly Point[], failed: readonly FailedTrial[]) => {
    const started = uniqBy(points.map(withoutLoad), keyOf);
    const failedToStart = failed
      .filter(
        ({ setup, cause }) =>
          space && cause !== "invalid" && !started.some((cell) => keyOf(cell) === cellKey(setup)),
      )
      .map(({ setup, cause }) => ({ cell: withoutLoad(setup), cause }));
    const defaults = space?.grid?.defaults ?? {};
    return launchRiskOf(started, failedToStart, {
      defaults,
      isVaried: (knob) => varied().has(knob),
      risks: priors.launchRisk,
    });
  };
  const { earlier = [] } = problem;
  const points = [...observations, ...earlier.flatMap(({ measurements }) => measurements)].map(
    ({ point }) => point,
  );
  const oldFailures = earlier
    .flatMap((lessons) => lessons.failures)
    .filter(({ cause }) => cause !== "infrastructure");
  const [ownRisk, fullRisk] = [
    riskFrom(points, failures),
    once(() => riskFrom(points, [...oldFailures, ...failures])),
  ];
  const now = observations.at(-1)?.cell ?? {};
  const hasChanged = oldFailures.some(({ setup }) =>
    ["engine_version", "model", "gpu"].some((key) => key in now && setup[key] !== now[key]),
  );
  /** What failed in an earlier run may have been mended by another release, model or GPU. */
  const riskOf = (cell: Setup) => {
    if (oldFailures.length === 0) return ownRisk(cell);
    const [{ chance, like }, mended] = [fullRisk()(cell), hasChanged ? priors.effects.changed.chance : 0];
    return { like, chance: (1 - mended) * chance + mended * ownRisk(cell).chance };
  };

  const unmeasured = () => cached(priorModels, problem, () => fitModel(problem, { observations: [] }));
  const loads = cached(ladders, candidates, () =>
    loadsIn(space?.load ?? { kind: "concurrency", values: [] }),
  );
  // Results that a measurer does not mark as live or simulated are taken as stated, and need no proof.
  const mustProve =
    purpose === "trial" &&
    space !== undefined &&
    (counted.length === 0 || counted.at(-1)?.measurement.basis !== undefined);
  return {
    problem,
    priors,
    history,
    purpose,
    model,
    space,
    loads,
    observations,
    counted,
    mustProve,
    /** Short open loops are noisy, so cells compete by their modelled capacity. Otherwise measured points do. */
    ranksByCapacity: mustProve && loads.kind === "rate" && !space?.load.values,
    loadAt: (value: number): Load => ({ kind: loads.kind, value }),
    /** By the simulator alone, with no regard to any trial. */
    simulatedCapacity: (cell: Setup) => unmeasured().of(cell).capacity(loads),
    isSame: (a: Setup, b: Setup) => keyOf(a) === keyOf(b),
    trialsOf: (cell: Setup) => byCell.get(keyOf(cell)) ?? [],
    /** The setups that have been asked for. */
    taken: new Set(
      [...counted.map(({ point }) => point), ...failures.map(({ setup }) => setup), ...history.pending].map(
        setupKey,
      ),
    ),
    isRunning: (cell: Setup) => history.running.some((other) => keyOf(other) === keyOf(cell)),
    /** Its chance to start, and the failure or the obstacle that speaks against it. */
    launchOf: memoize((cell: Setup): ReturnType<typeof riskOf> & { obstacle?: string } => {
      if (!space || hasStarted.has(keyOf(cell))) return { chance: 1 };
      const obstacle = model.modes.ruledOut(cell);
      return obstacle ? { chance: 0, obstacle } : riskOf(cell);
    }),
  };
}

/** The logarithm of a measured point's objective, in the model's units: requests for an open loop, and else tokens. */
export function measuredValue({ problem }: SearchState, { point, load }: Observation): number {
  const isInRequests = load?.kind === "rate" || (point.output_len ?? point.output_tok_s) === undefined;
  const objective = objectiveOf(isInRequests ? { ...point, output_len: 1 } : point, problem.objective);
  return Math.log(objective ?? (loadValueOf(point) ?? 1) / gpusOf(point));
}

function variedKnobs(candidates: Candidates): Set<string> {
  if (candidates.kind === "table") return new Set();
  const values = candidates.grid?.values;
  return new Set(
    values
      ? Object.keys(values).filter((knob) => values[knob]?.length !== 1)
      : varyingKnobs(candidates.cells),
  );
}
