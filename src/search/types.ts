import type { FailureCause, Measurement } from "../domain/measurement.js";
import type { Objective } from "../domain/objective.js";
import type { Cell, Point, Setup, Value } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import type { LoadRange } from "../domain/space.js";
import type { Context } from "../domain/study-context.js";
import type { TrialConfig, TrustConfig } from "../domain/study-schema.js";
import type { Judgement } from "../judge/judge.js";
import type { Bottleneck, Calibration } from "../sim/simulator.js";
import type { Simulators } from "../trust/simulator-modes.js";
import type { Trust, Verdict } from "../trust/types.js";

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

export interface Problem {
  readonly slo: Slo;
  readonly objective: Objective;
  readonly seed: number;
  readonly candidates: Candidates;
  readonly context: Context;
  readonly trust: TrustConfig;
  /** The study's limits on one trial. */
  readonly trial?: TrialConfig;
  /** False where trials run on a server that is already up. */
  readonly startsServers?: boolean;
  /** Replaces the built-in simulator. */
  readonly simulators?: Simulators;
}

export interface Recorded extends Measurement {
  /** It ran on a launch that compiled. */
  readonly compiled?: boolean;
}

export interface History {
  /** Imported points first, then the results of trials. */
  readonly measurements: readonly Recorded[];
  readonly failures: readonly {
    readonly setup: Setup;
    readonly cause: FailureCause;
    readonly compiled?: boolean;
  }[];
  /** Asked for and not yet told. */
  readonly pending: readonly Setup[];
  /** Cells whose server is up and idle, so that a trial on them needs no restart. */
  readonly running: readonly Setup[];
  /** Trials asked for so far. */
  readonly asked: number;
  /** What a launch has taken, where the measurer says. */
  readonly startupSeconds?: number;
  /** Of the budget. */
  readonly left?: { readonly trials: number; readonly seconds: number; readonly gpuSeconds: number };
}

export interface SkippedCell {
  readonly cell: string;
  readonly reason: string;
}

export type Proposal =
  | {
      readonly kind: "trial";
      readonly setup: Setup;
      readonly reason: string;
      readonly requests?: number;
      /** It is a proof. */
      readonly confirms?: boolean;
      /** It needs a launch of its own, even if its cell's server is up. */
      readonly fresh?: boolean;
      /** The best trial so far that met the SLO. */
      readonly best?: { readonly point: Point; readonly proven: boolean };
      /** An estimate to the end of the run, with this trial and the proof. */
      readonly gpuMinutesLeft?: number;
    }
  /** Nothing is worth starting until a pending trial ends. */
  | { readonly kind: "wait" }
  | { readonly kind: "stop"; readonly reason: string; readonly outOfBudget?: boolean };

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

/** Everything that is learnt from the measurements. Parts are computed when first used. */
export interface Models {
  /** `brief` gives only the SLO's metrics and the throughput, and no bottleneck, for a fraction of the work. */
  predict(setups: readonly Setup[], options?: { readonly brief?: boolean }): Prediction[];
  trust(): Trust;
  calibration(): Calibration | undefined;
}

export type Status = "met" | "not-met" | "unproven";

export interface Recommendation {
  readonly cell: string;
  readonly evidence: Judgement["evidence"];
  readonly point: Point;
}

/** A judged cell and load, with its place in the ranking. */
export interface Ranked extends Judgement {
  readonly cell: string;
  /** Output tokens/s per GPU or per dollar an hour; requests/s in their place when no length is known. */
  readonly objective?: number;
}

export interface Answer {
  readonly status: Status;
  /** Absent for `not-met`, and when nothing can be said. */
  readonly best?: Ranked;
  /** Within 1% of the best, with less headroom. */
  readonly ties: readonly Ranked[];
  /** For `unproven`: the best point that is proven. */
  readonly bestProven?: Ranked;
  /** For `not-met`. */
  readonly nearestMiss?: Ranked;
  /** Every judged point, by falling objective. */
  readonly ranking: readonly Ranked[];
}
