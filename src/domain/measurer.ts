import type { AnswersReport, AnswersRequest } from "./answers.js";
import type { FailureCause, Measurement } from "./measurement.js";
import type { Setup } from "./point.js";
import type { Slo } from "./slo.js";

export interface Trial {
  /** Counts from 1 within a run. A trial that was in flight at an interruption is repeated under its id. */
  readonly id: number;
  /** The scenario, the cell and the load. */
  readonly setup: Setup;
  /** The trial ends once its requests decide this SLO, or its time is up. */
  readonly slo: Slo;
  readonly seed: number;
  /** How many earlier trials of this run had the same setup. */
  readonly repeat?: number;
  /** How many requests the search wants measured. A measurer may ignore it. */
  readonly requests?: number;
  /** It is part of a proof, or a verification, so it lasts for five minutes or the study's soak. */
  readonly proof?: boolean;
  /** How slotune's own measurers check the server's answers. Another measurer may state `divergence` in its point. */
  readonly answers?: AnswersRequest;
}

/** What a trial is doing. `done` and `total` count requests. */
export type Phase =
  | { readonly name: "queued" | "starting" | "warming" | "checking" | "evaluating" }
  | { readonly name: "stressing"; readonly what: string }
  | { readonly name: "measuring"; readonly done: number; readonly total?: number };
export type OnPhase = (phase: Phase) => void;

/** Where a measurer states these, they replace the clock in what a trial is taken to have cost. */
export interface Durations {
  /** The server's launch, on the first outcome that it gives. */
  readonly startupSeconds?: number;
  /** This trial, without the launch. */
  readonly seconds?: number;
  /** This launch compiled the model, which can leave it less KV cache than the next one gets. */
  readonly compiled?: boolean;
}

export interface Failure extends Durations {
  readonly kind: "failed";
  readonly cause: FailureCause;
  /** What happened and the remedy, in a sentence or two. */
  readonly message: string;
  readonly logTail: string;
  /** The server did not survive its full context, batch or cache, so its cell can win at no load. */
  readonly underStress?: boolean;
}

export interface Measured extends Measurement, Durations {
  readonly kind: "measured";
  readonly warnings?: readonly string[];
  readonly answers?: AnswersReport;
}

export type Outcome = Measured | Failure;

/** Replay, live and Slurm measurers pass the same tests. Calls reject only when their signal aborts, or on bad input. */
export interface Measurer {
  /** It does what a trial's `answers` ask, so the run launches a reference first. */
  readonly comparesAnswers?: true;
  /**
   * Starts a server for the cell of this setup, or adopts the one that an interrupted run left. Several may
   * be open at once; it waits until there are GPUs for it. A cell that cannot start still gives a server,
   * and its trials fail with the cause.
   */
  open(cell: Setup, signal: AbortSignal, onPhase?: OnPhase): Promise<Server>;
  /** Stops whatever this run still has going, an interrupted run's leftovers included. */
  close?(): Promise<void>;
}

export interface Server {
  /** After a failure the server is closed, and never measured again. */
  measure(trial: Trial, signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome>;
  /** Safe to call twice. */
  close(): Promise<void>;
}
