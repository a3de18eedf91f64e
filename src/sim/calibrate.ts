/** Fits the simulator's coefficients to measurements. A function of its arguments alone. */
import { ruleOut } from "../catalog/fit.js";
import { cellKey } from "../core/cell.js";
import { isDefined, minBy } from "../core/collections.js";
import type { Context } from "../core/context.js";
import type { Measurement } from "../core/measurement.js";
import { loadOf, type Point, type Setup } from "../core/point.js";
import { COEFFICIENT_NAMES, COEFFICIENTS, type CoefficientName } from "./coefficients.js";
import { coefficientsAt, type Factor, factorsFor, labelsOf } from "./factors.js";
import { Fitter } from "./fitting.js";
import { type Job, jobOf } from "./job.js";
import { distinctPoints, spreadSubset, targetsOf } from "./observations.js";
import { assumesSpread } from "./run.js";
import { simulate } from "./simulate.js";
import type { Calibration, Coefficient } from "./simulator.js";
import { hardwareOf } from "./stand-ins.js";

const MOST_POINTS = 24;
const ROUNDS = 6;

/** Undefined when no measurement states its lengths, its load and a result. */
export function calibrate(measurements: readonly Measurement[], context: Context): Calibration | undefined {
  const points = distinctPoints(measurements);
  const observations = spreadSubset(points, MOST_POINTS, labelsOf)
    .map((point) => {
      const hardware = hardwareOf(point, context);
      const job = jobOf(point, context, hardware.model, hardware.gpu);
      return (
        job && {
          job,
          hardware,
          targets: targetsOf(point),
          labels: labelsOf(point),
          uses: coefficientsUsedBy(job),
        }
      );
    })
    .filter(isDefined);
  if (observations.length === 0) return undefined;
  const factors = factorsFor(observations);
  const fitter = new Fitter(observations, factors);
  const zeros = factors.map(() => 0);
  const { logs } = fitter.improve(fitter.evaluate(zeros, zeros), ROUNDS);
  const ran = new Set(points.map(cellKey));
  const simulator = (setup: Setup) => {
    const hardware = hardwareOf(setup, context);
    const job = jobOf(setup, context, hardware.model, hardware.gpu);
    if (!job || (ruleOut(setup, context) && !ran.has(cellKey(setup)))) return undefined;
    return simulate(
      { ...job, requests: job.requests ?? requestsLike(setup, points) },
      coefficientsAt(factors, logs, labelsOf(setup)),
    );
  };
  return { simulator, coefficients: describe(factors, logs), points: observations.length };
}

function requestsLike(setup: Setup, points: readonly Point[]): number | undefined {
  const load = loadOf(setup);
  const sizeOf = (point: Point) => {
    const other = loadOf(point);
    return other?.kind === "all-at-once" ? 1 : (other?.value ?? 1);
  };
  const counted = points.filter((point) => point.num_requests && loadOf(point)?.kind === load?.kind);
  const nearest = minBy(counted, (point) => Math.abs(Math.log(sizeOf(point) / sizeOf(setup))));
  return nearest?.num_requests && (nearest.num_requests * sizeOf(setup)) / sizeOf(nearest);
}

function coefficientsUsedBy(job: Job): CoefficientName[] {
  const { model, tp, pp, eager, connector, prefillWorkers } = job.deployment;
  const conditions: Partial<Record<CoefficientName, boolean>> = {
    link_bandwidth: tp * pp > 1 || prefillWorkers > 0,
    all_reduce_ms: tp * pp > 1,
    expert_spread: model.experts !== undefined,
    eager_slowdown: eager,
    connector_step_ms: connector,
    connector_token_ms: connector,
    requests_per_client: job.load.kind === "concurrency" && job.requests === undefined,
    length_spread: assumesSpread(job),
  };
  return COEFFICIENT_NAMES.filter((name) => conditions[name] ?? true);
}

function describe(factors: readonly Factor[], logs: readonly number[]): Coefficient[] {
  const shared = coefficientsAt(factors, logs, []);
  return COEFFICIENT_NAMES.map((name) => {
    const { meaning, unit, profile } = COEFFICIENTS[name];
    return { name, meaning, unit, profile, fitted: shared[name] };
  });
}
