import type { FailureCause, Measurement } from "../domain/measurement.js";
import type { Objective } from "../domain/objective.js";
import type { Cell, Setup, Value } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import type { LoadRange } from "../domain/space.js";
import type { Context } from "../domain/study-context.js";
import type { TrustConfig } from "../domain/study-schema.js";
import type { Bottleneck, Calibration, Simulator } from "../sim/simulator.js";
import type { Priors } from "./priors.js";
import type { Trust, Verdict } from "./trust/types.js";

export interface Grid {
  readonly values: Readonly<Record<string, readonly Value[]>>;
  /** For each knob, the value among those that is nearest to leaving it out. */
  readonly defaults: Cell;
  /** The whole setup, but for its load. Undefined where the study's limits do not allow the cell. */
  setupOf(cell: Cell): Setup | undefined;
}

/** What may be tried. */
export type Candidates =
  /** Each setup at most once, and all at the same cost. */
  | { readonly kind: "table"; readonly setups: readonly Setup[] }
  /** Any cell at any load in the range. Each cell is a whole setup but for its load. */
  | {
      readonly kind: "space";
      /** All of them, or a sample of a very large space. */
      readonly cells: readonly Setup[];
      /** The whole space, where it is a product of knobs. */
      readonly grid?: Grid;
      readonly load: LoadRange;
      /** The cell that is the user's current configuration. */
      readonly baseline?: Setup;
      /** The cell whose answers the others must give. It may be recommended only if it is among `cells`. */
      readonly reference?: Setup;
    };

export function setupsOf(candidates: Candidates): readonly Setup[] {
  return candidates.kind === "table" ? candidates.setups : candidates.cells;
}

export interface Simulators {
  readonly profile: Simulator;
  calibrate(measurements: readonly Measurement[]): Calibration | undefined;
}

/** All that a model depends on, but for the measurements. */
export interface Subject {
  readonly slo: Slo;
  readonly objective: Objective;
  readonly seed: number;
  readonly candidates: Candidates;
  readonly context: Context;
  readonly trust: TrustConfig;
  readonly priors: Priors;
  readonly earlier?: readonly Lessons[];
  /** Replaces the built-in simulator. */
  readonly simulators?: Simulators;
}

export interface Recorded extends Measurement {
  /** It ran on a launch that compiled. */
  readonly compiled?: boolean;
  /** With its warm-up and its drain. */
  readonly seconds?: number;
}

export interface FailedTrial {
  readonly setup: Setup;
  readonly cause: FailureCause;
  readonly compiled?: boolean;
}

/** What an earlier run showed. It informs the model, and is never evidence for an answer. */
export interface Lessons {
  /** Its directory, as the user named it. */
  readonly run: string;
  readonly measurements: readonly Measurement[];
  readonly failures: readonly FailedTrial[];
  readonly startupSeconds?: number;
  readonly winner?: Setup;
  readonly wasProven: boolean;
}

/** `low` to `high` is a 90% interval. */
export interface Interval {
  readonly value: number;
  readonly low: number;
  readonly high: number;
}

export interface Prediction {
  readonly setup: Setup;
  readonly verdict: Verdict;
  /** `simulated` with no measurement behind it, else `fitted`. */
  readonly evidence: "simulated" | "fitted";
  readonly passProbability: number;
  /** By point key: `ttft_mean_ms`, `output_tok_s`, …. Empty when nothing can be said. */
  readonly metrics: Readonly<Record<string, Interval>>;
  readonly bottleneck?: Bottleneck;
  /** Why the cell cannot start. */
  readonly ruledOut?: string;
}

/** What a cell serves within the SLO. */
export interface Capacity {
  /** The cell at the highest load that it is expected to hold; or, with no `objective`, at a light load that it fails. */
  readonly setup: Setup;
  readonly objective?: number;
  /** Its objective over that of the cell that it was compared with, less 1. */
  readonly change?: Interval;
  readonly evidence: Prediction["evidence"];
  readonly ruledOut?: string;
}

/** The model's answers as plain data, for reports and for `tune predict`. Parts are computed when first used. */
export interface Models {
  /** `brief` gives only the SLO's metrics and the throughput, and no bottleneck, for a fraction of the work. */
  predict(setups: readonly Setup[], options?: { readonly brief?: boolean }): Prediction[];
  /** Of `cell`, under the kind of load that `against` has. Undefined where nothing can be said. */
  capacity(cell: Setup, against: Setup): Capacity | undefined;
  trust(): Trust;
  calibration(): Calibration | undefined;
}
