/** The program of the thread in fit-thread.ts. Other files may import only its types. */
import { parentPort } from "node:worker_threads";
import { messageOf } from "../domain/errors.js";
import type { Setup } from "../domain/point.js";
import { skippedCells } from "../search/advice.js";
import type { Run } from "../store/directory.js";
import type { Event } from "../store/format.js";
import { stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { SOURCES } from "../study/sources/choose-source.js";
import type { TrialSource } from "../study/trial-source.js";
import { publish } from "./conclusion.js";
import { historyOf, nextStep } from "./next-step.js";

/** Each takes the run first. Its other arguments and its result must be plain data. */
const TASKS = {
  nextStep(run: Run, running: readonly Setup[], clockMs: number, comparesAnswers: boolean) {
    const state = stateOf(run);
    return nextStep(run, state, problemOf(run, state), running, clockMs, comparesAnswers);
  },
  skippedCells(run: Run) {
    const state = stateOf(run);
    return skippedCells(problemOf(run, state), historyOf(state));
  },
  publish,
};
export type Tasks = typeof TASKS;

export interface Request {
  readonly task: keyof Tasks;
  readonly args: readonly unknown[];
  /** Only in the first request. */
  readonly run?: Omit<Run, "source" | "events"> & { readonly source: TrialSource["name"] };
  /** Those since the last request. */
  readonly events: readonly Event[];
}

/** An error would lose its name on the way, so it is sent as its parts. */
export type Reply =
  { readonly result: unknown } | { readonly error: Pick<Error, "name" | "message" | "stack"> };

const events: Event[] = [];
let run: Run;

parentPort?.on("message", async (request: Request) => {
  const reply = (message: Reply) => parentPort?.postMessage(message);
  try {
    if (request.run) run = { ...request.run, source: SOURCES[request.run.source], events };
    for (const event of request.events) events.push(event);
    const task = TASKS[request.task] as (run: Run, ...args: unknown[]) => unknown;
    reply({ result: await task(run, ...request.args) });
  } catch (thrown) {
    const { name = "Error", stack } = Object(thrown);
    const error = { name, message: messageOf(thrown), stack };
    reply({ error });
  }
});
