/** Measures a server that is already running, and may be serving others. It is only ever sent requests. */
import { Mutex } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import type { Measurer, Outcome } from "../domain/measurer.js";
import type { TrialConfig } from "../domain/study-schema.js";
import type { Workload } from "../domain/workload.js";
import { paceAfter } from "./answers/ask-all.js";
import { LaunchCheck } from "./answers/check.js";
import { Client } from "./client.js";
import { probeServer } from "./probe.js";
import { runLoad } from "./run-load.js";
import { listedInstead, nameToSend } from "./served-model.js";
import { stressAfter } from "./stress.js";

export interface UrlOptions {
  readonly url: string;
  /** The name that the server knows. It may be left out where the server has one model. */
  readonly model?: string;
  readonly workload: Workload;
  readonly trial?: TrialConfig;
}

export function urlMeasurer(options: UrlOptions): Measurer {
  // Trials take turns, or their loads would add up.
  const turn = new Mutex();
  return {
    async open(cell, openSignal) {
      const info = await probeServer(options.url, options.trial, openSignal);
      const named = options.model ?? cell.model;
      const other = named && listedInstead(info, named);
      if (other) {
        throw new InputError(
          `the server has no model "${named}"; it serves ${other}, and a verdict on one says nothing of the other. ` +
            "Check the URL; if they are one model, serve it under this name, or start a run with the server's",
        );
      }
      const model = nameToSend(info, named);
      const check = new LaunchCheck();
      const client = new Client(options.url, options.trial);
      return {
        async measure({ requests: wanted, answers, ...trial }, signal, onPhase) {
          // The point names its model, so that a later verification can tell another from it.
          const setup = { model: named ?? model, ...trial.setup };
          await turn.acquire();
          const withAnswers = async (outcome: Outcome): Promise<Outcome> => {
            if (outcome.kind === "failed") return outcome;
            const pace = paceAfter(outcome.point, false);
            const onStart = () => onPhase?.({ name: "checking" });
            const asking = {
              client,
              model,
              trial: options.trial,
              contextTokens: info.maxModelLen,
              pace,
              onStart,
            };
            return check.applyTo(outcome, answers?.check, asking, signal);
          };
          const asked = { ...trial, ...options, model, setup, wanted, onPhase };
          // A stress could take down a server that others rely on, so the study must ask for it.
          const stresses = trial.proof && options.trial?.stress;
          const outcome = await runLoad(asked, signal)
            .then(withAnswers)
            .then((load) => (stresses && load.kind === "measured" ? stressAfter(load, asked, signal) : load))
            .finally(() => turn.release());
          // No other cell can be tried, so a context that is too short is the user's to mend.
          if (outcome.kind === "failed" && outcome.cause === "bad-flags")
            throw new InputError(outcome.message);
          return outcome;
        },
        async close() {},
      };
    },
  };
}
