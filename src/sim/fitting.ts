/**
 * Minimises Σ ρ(log error / noise) + Σ ((log factor − its prior) / doubt)² by reweighted least squares, where
 * ρ is Student's loss, so that an outlier loses its pull. Every run of a point uses the same random numbers.
 * Slopes are taken per point and per coefficient, which makes factors on labels free of further simulations.
 */
import { fitLeastSquares, sumOfSquares } from "../core/least-squares.js";
import { median, sum } from "../core/stats.js";
import type { CoefficientName, Coefficients } from "./coefficients.js";
import { appliesTo, coefficientsAt, type Factor } from "./factors.js";
import type { Job } from "./job.js";
import { logErrors, type Target } from "./observations.js";
import { run } from "./run.js";

export interface Observation {
  readonly job: Job;
  readonly targets: readonly Target[];
  readonly labels: readonly string[];
  /** The coefficients that have any effect on it. */
  readonly uses: readonly CoefficientName[];
}

export interface Fit {
  /** Of each factor. */
  readonly logs: readonly number[];
  /** Where the prior of each factor is centred. */
  readonly priors: readonly number[];
  /** ln(simulated / real), by observation and target. */
  readonly errors: readonly (readonly number[])[];
  readonly loss: number;
}

/** Wide enough to see past the roughness of a simulation, in which a request moves by whole steps. */
const PROBE = 0.2;
/** These change which requests meet, which is rougher still. */
const WIDE_PROBES: Partial<Record<CoefficientName, number>> = {
  admission_lag: 1,
  length_spread: -1,
  kv_capacity: -0.1,
};
/** Slopes are reused until a coefficient has moved this many probes from where they were taken. */
const SLOPES_HOLD_FOR = 2.5;
const STUDENT_DEGREES = 4;
const LONGEST_STEP = 1.2;
/** A round that gains less than this share of the loss is the last. */
const WORTHWHILE_GAIN = 0.03;

interface Slopes {
  readonly at: Coefficients;
  readonly byCoefficient: ReadonlyMap<string, readonly number[]>;
}

export class Fitter {
  private readonly slopes = new Map<Observation, Slopes>();
  private readonly simulated = new Map<string, number[][]>();
  private readonly noises: number[];

  constructor(
    private readonly observations: readonly Observation[],
    private readonly factors: readonly Factor[],
  ) {
    this.noises = observations.flatMap(({ targets }) => targets.map(({ noise }) => noise));
  }

  evaluate(logs: readonly number[], priors: readonly number[]): Fit {
    const errors = this.errorsAt(logs);
    const misfit = this.standardised(errors).map(
      (z) => STUDENT_DEGREES * Math.log1p((z * z) / STUDENT_DEGREES),
    );
    return { logs, priors, errors, loss: sum(misfit) + sumOfSquares(this.pulls(logs, priors)) };
  }

  improve(start: Fit, rounds: number): Fit {
    let fit = start;
    for (let round = 0; round < rounds; round++) {
      const next = this.evaluate(this.step(fit), fit.priors);
      const settled = round > 0 && next.loss > fit.loss * (1 - WORTHWHILE_GAIN);
      if (round === 0 || next.loss < fit.loss) fit = next;
      if (settled) break;
    }
    return fit.loss < start.loss ? fit : start;
  }

  private step({ logs, priors, errors }: Fit): number[] {
    const scores = this.standardised(errors);
    // While most points are far off, none of them is an outlier.
    const typical = Math.max(1, median(scores.map(Math.abs)));
    const weights = scores.map(
      (z, i) => 1 / Math.sqrt(1 + (z / typical) ** 2 / STUDENT_DEGREES) / (this.noises[i] as number),
    );
    const residuals = (at: readonly number[]) => [
      ...this.errorsAt(at)
        .flat()
        .map((error, i) => error * (weights[i] as number)),
      ...this.pulls(at, priors),
    ];
    const jacobian = (at: readonly number[]) => [
      ...this.observations
        .flatMap((observation, i) => this.rowsOf(observation, at, errors[i] ?? []))
        .map((row, i) => row.map((slope) => slope * (weights[i] as number))),
      ...this.factors.map(({ doubt }, k) => this.factors.map((_, column) => (column === k ? 1 / doubt : 0))),
    ];
    return fitLeastSquares(residuals, logs, { jacobian, maxIterations: 1, maxStep: LONGEST_STEP });
  }

  private standardised(errors: Fit["errors"]): number[] {
    return errors.flat().map((error, i) => error / (this.noises[i] as number));
  }

  private pulls(logs: readonly number[], priors: readonly number[]): number[] {
    return this.factors.map(({ doubt }, k) => ((logs[k] as number) - (priors[k] as number)) / doubt);
  }

  private errorsAt(logs: readonly number[]): number[][] {
    const key = logs.join();
    const errors =
      this.simulated.get(key) ??
      this.observations.map(({ job, targets, labels }) =>
        logErrors(targets, run(job, coefficientsAt(this.factors, logs, labels))),
      );
    this.simulated.set(key, errors);
    return errors;
  }

  /** The slope of each of an observation's errors along each factor. */
  private rowsOf(observation: Observation, logs: readonly number[], errors: readonly number[]): number[][] {
    const { byCoefficient } = this.slopesOf(
      observation,
      coefficientsAt(this.factors, logs, observation.labels),
      errors,
    );
    const rows = errors.map(() => this.factors.map(() => 0));
    this.factors.forEach((factor, k) => {
      if (!appliesTo(factor, observation.labels)) return;
      for (const [name, power] of Object.entries(factor.powers)) {
        byCoefficient.get(name)?.forEach((slope, t) => {
          ((rows[t] as number[])[k] as number) += power * slope;
        });
      }
    });
    return rows;
  }

  private slopesOf(observation: Observation, at: Coefficients, errors: readonly number[]): Slopes {
    const { job, targets, uses } = observation;
    const probeOf = (name: CoefficientName) => WIDE_PROBES[name] ?? PROBE;
    const known = this.slopes.get(observation);
    const holds = (name: CoefficientName) =>
      known && Math.abs(Math.log(at[name] / known.at[name]) / probeOf(name)) < SLOPES_HOLD_FOR;
    if (known && uses.every(holds)) return known;
    const slopeAlong = (name: CoefficientName) => {
      const probe = probeOf(name);
      const moved = logErrors(targets, run(job, { ...at, [name]: at[name] * Math.exp(probe) }));
      return moved.map((error, t) => (error - (errors[t] as number)) / probe);
    };
    const slopes = { at, byCoefficient: new Map(uses.map((name) => [name, slopeAlong(name)])) };
    this.slopes.set(observation, slopes);
    return slopes;
  }
}
