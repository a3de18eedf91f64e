/**
 * Fits and simulations run in a worker thread, so that the main thread stays free for Ctrl-C, progress lines, the
 * lock's heartbeat and the trials in flight. One thread serves a whole run, and so keeps its cached simulations from
 * one proposal to the next. It has its own copy of the run, and only plain data passes between the two.
 */
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { InputError } from "../domain/errors.js";
import { bundled } from "../io/package-files.js";
import type { OpenRun } from "../store/directory.js";
import type { Reply, Request, Tasks } from "./fit-worker.js";

type ArgumentsOf<Name extends keyof Tasks> =
  Parameters<Tasks[Name]> extends [unknown, ...infer Rest] ? Rest : never;

export class FitThread {
  // Node runs only built code. The caller's own flags, such as --input-type, may be invalid for a thread.
  private readonly worker = new Worker(bundled("dist/app/fit-worker.js"), { execArgv: [] });
  /** Rejects if the thread dies, as when it runs out of memory, even while no task is waiting. */
  private readonly death = new Promise<never>((_, reject) => this.worker.on("error", reject));
  /** How many of the run's events the thread has. Undefined until it has been sent the run. */
  private sent: number | undefined;

  constructor() {
    this.death.catch(() => {});
  }

  /** Runs one task at a time, on the run as it now stands. After an abort, the thread can only be closed. */
  async do<Name extends keyof Tasks>(
    task: Name,
    { record: _record, close: _close, source, events, ...rest }: OpenRun,
    args: ArgumentsOf<Name>,
    signal?: AbortSignal,
  ): Promise<Awaited<ReturnType<Tasks[Name]>>> {
    signal?.throwIfAborted();
    const run = this.sent === undefined ? { ...rest, source: source.name } : undefined;
    this.worker.postMessage({ task, args, run, events: events.slice(this.sent) } satisfies Request);
    this.sent = events.length;
    const replied = once(this.worker, "message", { signal });
    const [reply]: Reply[] = await Promise.race([replied, this.death]).finally(() =>
      signal?.throwIfAborted(),
    );
    if (reply && "error" in reply) {
      throw Object.assign(reply.error.name === InputError.name ? new InputError() : new Error(), reply.error);
    }
    return reply?.result as Awaited<ReturnType<Tasks[Name]>>;
  }

  /** Abandons whatever the thread is doing. */
  async close(): Promise<void> {
    await this.worker.terminate();
  }
}

/** The thread starts at once, and loads its code while `use` is still reading the study. */
export async function withFitThread<Result>(use: (thread: FitThread) => Promise<Result>): Promise<Result> {
  const thread = new FitThread();
  try {
    return await use(thread);
  } finally {
    await thread.close();
  }
}
