/** What the measurers of all launchers share. */

import { fileURLToPath } from "node:url";
import { gpusPerNodeOf, spreadOf } from "../catalog/nodes.js";
import { InputError } from "../domain/errors.js";
import type { Failure, Server } from "../domain/measurer.js";
import { gpusOf, type Setup } from "../domain/point.js";
import { speculates } from "../domain/serving.js";
import type { Context } from "../domain/study-context.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { UNKNOWN_MODEL } from "../engines/command.js";
import { UNKNOWN_DRAFT } from "../engines/flags.js";
import { processesOf } from "../engines/processes.js";
import type { Job } from "./runner/mailbox.js";

export interface LiveOptions extends Pick<Job, "engine" | "workload" | "trial" | "cwd"> {
  /** The run directory. */
  readonly directory: string;
  /** For sizing what the cell leaves to its command. */
  readonly context?: Context;
  /** The kind of GPU that the study names, if it names just one. */
  readonly gpu?: string;
  /** The most GPUs in use at once. */
  readonly gpus?: number;
  /** Hears what the user should know at once: a job that is pending, a server that would not stop. */
  readonly notify?: (text: string) => void;
}

export const RUNNER_SCRIPT = fileURLToPath(new URL("./runner/main.js", import.meta.url));

export function jobOf(
  launcher: Job["launcher"],
  { engine, workload, trial, cwd, context }: LiveOptions,
  cell: Setup,
): Job {
  const { modelConfig, gpu, fixedKnobs } = context ?? {};
  const spread =
    launcher === "local" ? undefined : spreadOf(engine, cell, gpusPerNodeOf(cell, context ?? {}));
  return { launcher, engine, cell, spread, context: { modelConfig, gpu, fixedKnobs }, workload, trial, cwd };
}

/** The GPUs that a job asks for: on each of its nodes, and in all. */
export function sizeOf({ cell, spread }: Pick<Job, "cell" | "spread">) {
  const { nodes = 1, gpusEach = gpusOf(cell) } = spread ?? {};
  return { nodes, gpusEach, gpus: nodes * gpusEach };
}

/** Throws the InputError here, where it reaches the user, rather than in the runner. */
export function checkCell(engine: EngineConfig, cell: Setup): void {
  const words = processesOf(engine, cell).flatMap(({ argv }) => argv);
  if (cell.model === undefined && words.includes(UNKNOWN_MODEL)) {
    throw new InputError("the study does not say which model to serve; give --model");
  }
  checkDraft(engine, cell);
}

export function checkDraft(engine: EngineConfig, cell: Setup): void {
  if (speculates(cell) && processesOf(engine, cell).some(({ argv }) => argv.join().includes(UNKNOWN_DRAFT))) {
    throw new InputError(
      "a speculative cell has no draft model; give speculative_model, or the speculative_method ngram or mtp",
    );
  }
}

/** Stands for a cell that could not be launched. */
export function failedServer(failure: Failure): Server {
  return {
    async measure(_trial, signal) {
      signal.throwIfAborted();
      return failure;
    },
    async close() {},
  };
}
