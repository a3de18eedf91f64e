/** One start of an engine: from spawning it in a session of its own to the moment that nothing of it is left. */

import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { isNotNil } from "es-toolkit";
import { execa } from "execa";
import { durationMs } from "../../domain/duration.js";
import { waitForRelease } from "./cards.js";
import type { Exit } from "./diagnose.js";
import type { Job, Site } from "./mailbox.js";
import {
  identify,
  MARK_VARIABLE,
  membersOf,
  type ProcessId,
  processesOf,
  stopProcesses,
} from "./processes.js";
import type { ServerLog } from "./server-log.js";
import { launchAt, type Placed } from "./sites.js";

/** Within the 30 s that Slurm allows by default between its SIGTERM and its SIGKILL. */
const DEFAULT_STOP_TIMEOUT = "15s";
const STOP_COMMAND_TIMEOUT_MS = 60_000;
/** How long output is awaited after an exit. Workers may keep the pipes open for ever. */
const LAST_WORDS_MS = 500;

export interface EngineProcess {
  /** Aborts as soon as the main process is gone, with that moment as its reason. */
  readonly died: AbortSignal;
  /** Resolves once its last output is in the log too. */
  readonly exit: Promise<Exit>;
  /** Looks again for all its processes, and remembers them. The main one comes first. */
  processes(): ProcessId[];
}

export function spawnEngine({ argv, env, site }: Placed, cwd: string, log: ServerLog): EngineProcess {
  const [program = "", ...args] = argv;
  const child = spawn(program, args, {
    cwd,
    // Python holds back its output from a pipe, and would lose it in a crash.
    env: { PYTHONUNBUFFERED: "1", ...process.env, ...env, [MARK_VARIABLE]: site.name },
    detached: true,
    stdio: ["ignore", "pipe", "pipe"],
  });
  log.follow(child.stdout);
  log.follow(child.stderr);

  const main = child.pid === undefined ? undefined : identify(child.pid);
  let others: ProcessId[] = [];
  const processes = () => {
    others = processesOf(site.name, [main, ...others].filter(isNotNil));
    return [main, ...others.filter(({ pid }) => pid !== main?.pid)].filter(isNotNil);
  };

  const death = new AbortController();
  const drained = new Promise((resolve) => child.once("close", resolve));
  const exit = new Promise<Exit>((resolve) => {
    child.once("error", (error) => resolve({ how: `could not be started (${error.message})` }));
    child.once("exit", (code, signal) => {
      others.push(...membersOf(child.pid as number));
      resolve({ how: signal ? `was ended by ${signal}` : `exited with code ${code}`, code, signal });
    });
  }).then(async (ending) => {
    death.abort(performance.now());
    await Promise.race([drained, sleep(LAST_WORDS_MS)]);
    return ending;
  });
  return { died: death.signal, exit, processes };
}

/** Runs the study's stop command, then ends the processes. Gives what went wrong, if anything of the server may be left. */
export async function stopEngine(
  job: Job,
  site: Site,
  known: readonly ProcessId[],
): Promise<string | undefined> {
  const processes = [...known, ...processesOf(site.name, known)];
  const { stop, env } = launchAt(job, site) ?? {};
  let problem: string | undefined;
  if (stop) {
    const [program = "", ...args] = stop;
    const options = { cwd: job.cwd, env, timeout: STOP_COMMAND_TIMEOUT_MS, reject: false };
    const { timedOut, exitCode, originalMessage } = await execa(program, args, { ...options, input: "" });
    // Other failures are expected: a container that has exited is not there to remove.
    if (timedOut || exitCode === undefined)
      problem = `engine.stop did not finish (${originalMessage ?? "timed out"})`;
  }
  const graceMs = durationMs(job.engine.stop_timeout ?? DEFAULT_STOP_TIMEOUT);
  const left = await stopProcesses(site.name, processes, graceMs);
  if (left.length > 0) return `the processes ${left.map(({ pid }) => pid).join(", ")} survived SIGKILL`;
  if (site.devices !== undefined) await waitForRelease(processes);
  return problem;
}
