import type { Point, Setup } from "../domain/point.js";
import type { TrialConfig } from "../domain/study-schema.js";
import type { FailedTrial, Recorded, Subject } from "../model/types.js";

export interface Problem extends Subject {
  /** The study's limits on one trial. */
  readonly trial?: TrialConfig;
  /** False where trials run on a server that is already up. */
  readonly startsServers?: boolean;
  /** The names of guards to leave out, so that a test or a benchmark can show what each is for. */
  readonly unguarded?: readonly string[];
}

export interface History {
  /** Imported points first, then the results of trials. */
  readonly measurements: readonly Recorded[];
  readonly failures: readonly FailedTrial[];
  /** Asked for and not yet told. */
  readonly pending: readonly Setup[];
  /** Cells whose server is up and idle, so that a trial on them needs no restart. */
  readonly running: readonly Setup[];
  /** Trials asked for so far. */
  readonly asked: number;
  /** What a launch has taken, where the measurer says. */
  readonly startupSeconds?: number;
  /** The same for the launches that compiled their model, and for those that did not. */
  readonly compiledSeconds?: number;
  readonly cachedSeconds?: number;
  /** Of the budget. */
  readonly left?: { readonly trials: number; readonly seconds: number; readonly gpuSeconds: number };
}

export interface SkippedCell {
  readonly cell: string;
  readonly reason: string;
  /** The simulator is trusted there, and expects too little of it. */
  readonly trusted?: boolean;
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
