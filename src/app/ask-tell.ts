/** The search as ask and tell, in memory, for programs that run trials and keep records in their own way. */
import { InputError } from "../domain/errors.js";
import type { Outcome } from "../domain/measurer.js";
import type { Setup } from "../domain/point.js";
import type { Study } from "../domain/study-schema.js";
import { buildReport } from "../report/build-report.js";
import type { Event } from "../store/format.js";
import { stateOf, withSetup } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { findingsOf } from "./findings.js";
import { runFor } from "./lessons.js";
import { askedFor, nextStep } from "./next-step.js";
import { resultOf, type TuneResult } from "./result.js";

export interface AskedTrial {
  readonly id: number;
  readonly setup: Setup;
  readonly reason: string;
  /** It is meant to prove the winner. */
  readonly confirms: boolean;
  /** It should run on a freshly started server, as the first proof does even in the same cell. */
  readonly restart?: boolean;
  /** How many requests the search wants measured. */
  readonly requests?: number;
}

export interface Tuner {
  /** Undefined when the search has stopped, or must wait for a trial that has been asked and not told. */
  ask(): AskedTrial | undefined;
  tell(trial: AskedTrial, outcome: Outcome): void;
  result(): Promise<Omit<TuneResult, "run_dir">>;
}

export async function openTuner(study: Study): Promise<Tuner> {
  const data = await runFor(study, { ownMeasurer: true });
  const events: Event[] = [...data.events];
  const run = { ...data, events, directory: ".", notices: [] };
  const startedAt = performance.now();
  const clock = () => performance.now() - startedAt;
  return {
    ask() {
      const state = stateOf(run);
      const last = state.trials.at(-1);
      const running = last?.outcome.kind === "measured" ? [last.setup] : [];
      const step = nextStep(run, state, problemOf(run, state), running, clock());
      if (step.kind === "stop") events.push({ event: "stopped", reason: step.reason, skipped: [] });
      if (step.kind !== "trial") return undefined;
      const trial = askedFor(step, state, running[0]);
      events.push(trial);
      const { id, setup, reason, purpose, requests, restarted } = trial;
      return { id, setup, reason, confirms: purpose === "confirm", requests, restart: restarted };
    },
    tell({ id, setup }, outcome) {
      if (!stateOf(run).pending.some((trial) => trial.id === id)) {
        throw new InputError(`trial ${id} is not waiting for a result; tell each asked trial once`);
      }
      events.push({ event: "told", id, clock_ms: clock(), outcome: withSetup(outcome, setup) });
    },
    async result() {
      const findings = await findingsOf(run);
      const { run_dir: _none, ...result } = resultOf(findings, buildReport(findings));
      return result;
    },
  };
}
