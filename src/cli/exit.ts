/** Exit codes. These are a promise. */
export const EXIT = { met: 0, failure: 1, usage: 2, "not-met": 3, unproven: 4, interrupted: 130 } as const;

export class Interrupted extends Error {}

/** Runs `work` with a signal that Ctrl-C, SIGTERM or a hang-up aborts. A second one exits at once. */
export async function interruptible<Result>(
  work: (signal: AbortSignal) => Promise<Result>,
  advice: () => string = () => "",
): Promise<Result> {
  const controller = new AbortController();
  let firstAt = 0;
  const onSignal = () => {
    // npm passes a Ctrl-C on to its child, which then gets the one key press twice.
    if (firstAt > 0 && Date.now() - firstAt > 500) process.exit(EXIT.interrupted);
    firstAt ||= Date.now();
    controller.abort();
  };
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
  for (const name of signals) process.on(name, onSignal);
  try {
    return await work(controller.signal);
  } catch (error) {
    if (controller.signal.aborted) throw new Interrupted(`interrupted${advice()}`);
    if (error instanceof Error && error.name === "Error") error.message += advice();
    throw error;
  } finally {
    for (const name of signals) process.off(name, onSignal);
  }
}
