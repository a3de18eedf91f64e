/** Makes sure that nothing is left of a local server, even when its runner was killed before it could. */
import { durationMs } from "../../domain/duration.js";
import type { LiveOptions } from "../launcher.js";
import { stopEngine } from "../runner/engine-process.js";
import { Mailbox } from "../runner/mailbox.js";
import { isAlive, type ProcessId, signalProcess } from "../runner/processes.js";
import { waitFor } from "../runner/wait.js";

/** On top of the server's own time to stop: the limits on a stop command, on SIGKILL and on the GPU driver. */
const RUNNER_GRACE_MS = 180_000;

/** Stops what a killed tuner left. A tuner that is alive keeps its servers, and a copied run directory owns none. */
export async function clearLeftovers(options: LiveOptions): Promise<void> {
  const clear = async (mailbox: Mailbox) => {
    const job = mailbox.job();
    if (job && job.launcher !== "local") return;
    if (!job || !mailbox.isAtHome()) mailbox.remove();
    else if (!isAlive(job.tuner)) await clearAway(mailbox, options, mailbox.progress()?.runner);
  };
  await Promise.all(Mailbox.allIn(options.directory).map(clear));
}

/** Lets the runner stop its server, and does that in its place if it did not. */
export async function clearAway(
  mailbox: Mailbox,
  { engine, notify }: LiveOptions,
  runner: ProcessId | undefined,
): Promise<void> {
  signalProcess(runner, "SIGTERM");
  const timeoutMs = durationMs(engine.stop_timeout ?? "0s") + RUNNER_GRACE_MS;
  await waitFor(() => !isAlive(runner), { timeoutMs, everyMs: 20 });
  signalProcess(runner, "SIGKILL");

  const [job, progress] = [mailbox.job(), mailbox.progress()];
  if (job && progress && progress.stage !== "stopped") {
    const { members = [] } = progress;
    const problems = await Promise.all(
      members.map((member) => stopEngine(job, member.site, member.processes ?? [])),
    );
    for (const problem of problems) if (problem) notify?.(`The server may still be running: ${problem}.`);
  }
  mailbox.remove();
}
