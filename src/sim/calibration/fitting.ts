/**
 * Minimises Σ ρ(log error / noise) + Σ ((log factor − its prior) / priorSd)² by Levenberg-Marquardt, where
 * ρ is Student's loss, so that an outlier loses its pull. Every run of a point uses the same random numbers.
 * Slopes are taken per point and per coefficient; a factor's slope is a sum of those, and needs no simulation.
 */

import { minBy } from "es-toolkit";
import { fitLeastSquares, sumOfSquares } from "../../math/least-squares.js";
import { median, sum } from "../../math/stats.js";
import { COEFFICIENTS, type CoefficientName } from "../cost/coefficients.js";
import { run } from "../run-job.js";
import { appliesTo, coefficientsAt, type Factor } from "./factors.js";
import { type FitPoint, logErrors } from "./fit-points.js";
import { ONE_BURST, type Regime, regimesFor } from "./regimes.js";
import { Slopes } from "./slopes.js";

interface Fit {
  /** The logarithm of each factor. */
  readonly logs: readonly number[];
  /** Where the prior of each factor is centred. */
  readonly priors: readonly number[];
  /** ln(simulated / real), by point and target. */
  readonly errors: readonly (readonly number[])[];
  /** The part of the loss that each point adds. */
  readonly misfits: readonly number[];
  readonly loss: number;
}

const STUDENT_DEGREES = 2;
const LONGEST_STEP = 0.7;
/** A round that gains less than this share of the loss is the last. */
const WORTHWHILE_GAIN = 0.03;
const MOST_ROUNDS = 6;
const FAR_OFF = Math.log(3);
/** A point with more loss than this, about one figure six deviations off, calls for another regime. */
const POOR_MISFIT = 6;
/** The loss that a regime must save for each coefficient that it moves: prior odds of about 1 to 7. */
const REGIME_PENALTY = 4;
/** It must also save this share of the loss: where the simulator is simply wrong, any change gains a little. */
const REGIME_GAIN = 0.15;
const MOST_REGIME_CHANGES = 3;

function studentLoss(z: number): number {
  return STUDENT_DEGREES * Math.log1p((z * z) / STUDENT_DEGREES);
}

/** A residual whose square is Student's loss, so that least squares minimises that loss. */
function studentResidual(z: number): number {
  return Math.sign(z) * Math.sqrt(studentLoss(z));
}

export class Fitter {
  private readonly slopes = new Slopes();
  private readonly simulated = new Map<string, number[][]>();
  private readonly noises: number[];

  constructor(
    private readonly fitPoints: readonly FitPoint[],
    private readonly factors: readonly Factor[],
  ) {
    this.noises = fitPoints.flatMap(({ targets }) => targets.map(({ noise }) => noise));
  }

  /** The best fit that is found by starting from the profile. */
  fit(): Fit {
    let fit = minBy(
      this.starts().map((start) => this.improve(start)),
      ({ loss }) => loss,
    ) as Fit;
    for (
      let changes = 0;
      changes < MOST_REGIME_CHANGES && Math.max(...fit.misfits) > POOR_MISFIT;
      changes++
    ) {
      const from = fit;
      const starts = regimesFor(this.fitPoints, from.misfits).flatMap((regime) => this.enter(regime, from));
      const best = minBy(starts, ({ loss }) => loss);
      const rival = best && best.loss < from.loss ? this.improve(best) : from;
      if (rival.loss > from.loss * (1 - REGIME_GAIN)) break;
      fit = rival;
    }
    return fit;
  }

  /** Starts from the profile. If that fits badly, it also tries another overall speed, and a benchmark of one burst. */
  private starts(): Fit[] {
    const zeros = this.factors.map(() => 0);
    const profile = this.evaluate(zeros, zeros);
    const errorIn = (isCounted: (metric: string) => boolean) =>
      median(
        this.fitPoints.flatMap(({ targets }, i) =>
          (profile.errors[i] ?? []).filter((_, t) => isCounted(targets[t]?.metric ?? "")),
        ),
      );
    const moved = (name: Factor["name"], log: number) => {
      const logs = this.factors.map((factor) => (factor.name === name ? log : 0));
      return logs.some(Boolean) ? [this.evaluate(logs, logs)] : [];
    };
    const offBy = errorIn((metric) => metric !== "throughput");
    const burst = Math.log(ONE_BURST / COEFFICIENTS.requests_per_client.profile);
    return [
      profile,
      ...(Math.abs(offBy) > FAR_OFF ? moved("overall", -offBy) : []),
      ...(errorIn((metric) => metric === "ttft") < -FAR_OFF ? moved("requests_per_client", burst) : []),
    ];
  }

  /** Moves some coefficients and their priors, and lets the others adjust along the slopes already known. */
  private enter({ values, shownBy }: Regime, from: Fit): Fit[] {
    const now = coefficientsAt(this.factors, from.logs, shownBy);
    const [logs, priors] = [[...from.logs], [...from.priors]];
    for (const [name, value] of Object.entries(values) as [CoefficientName, number][]) {
      const k = this.factors.findIndex((factor) => factor.name === name);
      if (k < 0) continue;
      logs[k] = (logs[k] as number) + Math.log(value / now[name]);
      if (Math.abs(logs[k] - (priors[k] as number)) > (this.factors[k] as Factor).priorSd)
        priors[k] = logs[k];
    }
    if (priors.every((prior, k) => prior === from.priors[k])) return [];
    const start = this.evaluate(logs, priors);
    return sum(start.misfits) === sum(from.misfits) ? [] : [this.step(start)];
  }

  private evaluate(logs: readonly number[], priors: readonly number[]): Fit {
    const errors = this.errorsAt(logs);
    const misfits = this.fitPoints.map(({ targets }, i) =>
      sum(targets.map(({ noise }, t) => studentLoss((errors[i]?.[t] ?? 0) / noise))),
    );
    const movedPriors = priors.filter((prior) => prior !== 0).length;
    const loss = sum(misfits) + sumOfSquares(this.pulls(logs, priors)) + REGIME_PENALTY * movedPriors;
    return { logs, priors, errors, misfits, loss };
  }

  private improve(start: Fit): Fit {
    let best = start;
    for (let round = 0; round < MOST_ROUNDS; round++) {
      for (const fitPoint of this.fitPoints) {
        this.slopes.refresh(fitPoint, coefficientsAt(this.factors, best.logs, fitPoint));
      }
      const from = best;
      const whole = this.step(from);
      const halfway = () => whole.logs.map((log, k) => (log + (from.logs[k] as number)) / 2);
      best = minBy(
        [from, whole.loss < from.loss ? whole : this.evaluate(halfway(), from.priors)],
        ({ loss }) => loss,
      ) as Fit;
      if (best.loss > from.loss * (1 - WORTHWHILE_GAIN)) break;
    }
    return best;
  }

  /** The best fit of the errors as the known slopes extend them, which takes no simulation until it is checked. */
  private step({ logs, priors, errors }: Fit): Fit {
    const rows = this.fitPoints
      .flatMap((fitPoint) => this.rowsOf(fitPoint))
      .map((row, i) => row.map((slope) => slope / (this.noises[i] as number)));
    const scores = errors.flat().map((error, i) => error / (this.noises[i] as number));
    // While most points are far off, none of them is an outlier.
    const typical = Math.max(1, median(scores.map(Math.abs)));
    const scoresAt = (at: readonly number[]) =>
      rows.map(
        (row, i) =>
          row.reduce(
            (z, slope, k) => z + slope * ((at[k] as number) - (logs[k] as number)),
            scores[i] as number,
          ) / typical,
      );
    const residuals = (at: readonly number[]) => [
      ...scoresAt(at).map((z) => typical * studentResidual(z)),
      ...this.pulls(at, priors),
    ];
    const jacobian = (at: readonly number[]) => [
      ...scoresAt(at).map((z, i) => {
        const bend = z === 0 ? 1 : z / (1 + (z * z) / STUDENT_DEGREES) / studentResidual(z);
        return (rows[i] as number[]).map((slope) => slope * bend);
      }),
      ...this.factors.map(({ priorSd }, k) =>
        this.factors.map((_, column) => (column === k ? 1 / priorSd : 0)),
      ),
    ];
    return this.evaluate(
      fitLeastSquares(residuals, logs, { jacobian, maxIterations: 3, maxStep: LONGEST_STEP }),
      priors,
    );
  }

  private pulls(logs: readonly number[], priors: readonly number[]): number[] {
    return this.factors.map(({ priorSd }, k) => ((logs[k] as number) - (priors[k] as number)) / priorSd);
  }

  private errorsAt(logs: readonly number[]): number[][] {
    const key = logs.join();
    const errors =
      this.simulated.get(key) ??
      this.fitPoints.map((fitPoint) =>
        logErrors(fitPoint.targets, run(fitPoint.job, coefficientsAt(this.factors, logs, fitPoint))),
      );
    this.simulated.set(key, errors);
    return errors;
  }

  /** The slope of each of a point's errors along each factor. */
  private rowsOf(fitPoint: FitPoint): number[][] {
    const byCoefficient = this.slopes.of(fitPoint);
    const rows = fitPoint.targets.map(() => this.factors.map(() => 0));
    this.factors.forEach((factor, k) => {
      if (!appliesTo(factor, fitPoint.labels)) return;
      for (const [name, power] of Object.entries(factor.powers)) {
        byCoefficient?.get(name)?.forEach((slope, t) => {
          ((rows[t] as number[])[k] as number) += power * slope;
        });
      }
    });
    return rows;
  }
}
