/** Predictions at setups that have not been run. */

import { isNotNil } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { loadOf, type Point, partOf, setupOf } from "../domain/point.js";
import { scenarioOf, splitScenarios } from "../domain/scenario.js";
import { parseSlo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { readInputs } from "../import/read.js";
import { fitModels } from "../model/predictions.js";
import { PRIORS } from "../model/priors.js";
import type { Interval } from "../model/types.js";
import type { Problem } from "../search/types.js";
import { whyNotSimulated } from "../sim/profile.js";
import { simulatorWarnings } from "../sim/warnings.js";
import { sharedKnobs } from "../study/candidates.js";
import { readConfigOf } from "../study/model-config.js";
import { DEFAULT_OBJECTIVE } from "../study/problem.js";
import { DEFAULT_SEED } from "../study/resolve.js";
import { filterPoints, listScenarios } from "../study/select-points.js";
import { completed, contextOf, readSubject } from "../study/subject.js";

export interface PointPrediction {
  readonly point: Point;
  readonly verdict: string;
  readonly evidence: "simulated" | "fitted";
  /** Null without an SLO. */
  readonly pass_probability: number | null;
  readonly metrics: Readonly<Record<string, Interval>>;
  readonly bottleneck?: string;
  /** Why the cell cannot start. */
  readonly ruled_out?: string;
}

export interface Predictions {
  readonly predictions: readonly PointPrediction[];
  readonly warnings: readonly string[];
}

/** In the order of `queries`. What a query leaves out comes from the study, or else from the measurements. */
export async function predictAt(study: Study, queries: readonly Point[]): Promise<Predictions> {
  const subject = await readSubject(study);
  const inputs = study.measurements && (await readInputs(study.measurements, study));
  const known = filterPoints(inputs?.measurements ?? [], study);
  const stated = (point: Point) =>
    completed({ ...partOf(study.set ?? {}, "knob"), ...point }, study, subject.scenario);
  const measurements = known.map((measurement) => ({ ...measurement, point: stated(measurement.point) }));
  const points = measurements.map(({ point }) => point);
  const groups = splitScenarios(points);

  const shared = sharedKnobs(points);
  const scenarios = groups.map(scenarioOf);
  const setups = queries.map((query, index) => {
    const asked = stated(setupOf(query));
    const place = query.source ?? `query ${index + 1}`;
    if (!loadOf(asked) && (points.length === 0 || points.some(loadOf))) {
      throw new InputError(`${place}: no load is stated; add a concurrency or request_rate column`);
    }
    const fitting = scenarios.filter((scenario) => splitScenarios([scenario, asked]).length === 1);
    if (fitting.length > 1) throw new InputError(`${place}: ${listScenarios(groups)}`);
    // A query of another scenario than any measured one states its own lengths, but may still mean the same model.
    const models = [...new Set(scenarios.map(({ model }) => model))];
    const model = models.length === 1 ? partOf({ model: models[0] }, "scenario") : {};
    const gpus =
      asked.tp === undefined && points.every((point) => point.gpus === points[0]?.gpus)
        ? points[0]?.gpus
        : undefined;
    return setupOf({ ...shared, gpus, ...model, ...fitting[0], ...asked });
  });

  const models = [...new Set(setups.map(({ model }) => model))];
  const config = models.length === 1 ? await readConfigOf(study, { model: models[0] }) : undefined;
  const context = contextOf(study, subject, config?.modelConfig, inputs?.interference);
  const problem: Problem = {
    slo: parseSlo(study.slo ?? "error_rate<1%"),
    objective: study.objective ?? DEFAULT_OBJECTIVE,
    seed: study.seed ?? DEFAULT_SEED,
    candidates: { kind: "table", setups },
    context,
    trust: study.trust ?? {},
    priors: PRIORS,
  };
  const predictions = fitModels(problem, measurements).predict(setups);
  const silent = predictions.filter(
    ({ metrics, ruledOut }) => Object.keys(metrics).length === 0 && !ruledOut,
  );
  const obstacles = [...new Set(silent.map(({ setup }) => whyNotSimulated(setup, context)).filter(isNotNil))];
  if (silent.length === predictions.length) {
    const cause = `nothing can be predicted without measurements here: ${obstacles[0] ?? "give result files"}`;
    throw new InputError([cause, ...(config?.warnings ?? [])].join("\n"));
  }
  return {
    predictions: predictions.map(
      ({ setup, verdict, evidence, passProbability, metrics, bottleneck, ruledOut }) => ({
        point: setup,
        verdict,
        evidence,
        pass_probability: study.slo ? passProbability : null,
        metrics,
        bottleneck,
        ruled_out: ruledOut,
      }),
    ),
    warnings: [
      ...subject.warnings,
      ...(config?.warnings ?? []),
      ...(inputs?.warnings ?? []),
      ...simulatorWarnings(setups, context, points),
      ...obstacles.map((why) => `Some queries have no prediction: ${why}`),
    ],
  };
}
