/**
 * The runner: `node main.js RUN_DIRECTORY NAME`. It starts one server, measures the trials that its mailbox asks
 * for, and stops the server. Being a process of its own, its timings do not suffer from the tuner's model fitting,
 * it can run on a Slurm node, and it is the watchdog that stops a local server when the tuner is killed.
 * A cell that spans nodes has a runner on each. The head's serves the mailbox, and the others follow it.
 */

import { codeOf, messageOf } from "../../domain/errors.js";
import { redact, secretsOf } from "../../io/secrets.js";
import { writeError } from "../../io/write-files.js";
import { follow } from "./follow.js";
import { LiveServer } from "./live-server.js";
import { type Job, Mailbox } from "./mailbox.js";
import { ownNode } from "./peer.js";
import { withPodCache } from "./pod-cache.js";
import { waitFor } from "./wait.js";

/** A cluster's job outlives its tuner, so that a resumed run can adopt it, but does not hold its GPUs for long. */
const IDLE_LIMIT_MS = 15 * 60_000;
/** Gentler on a shared file system than on a local disk. */
const POLL_MS = { local: 25, cluster: 200 };

async function serve(mailbox: Mailbox, job: Job, server: LiveServer, signal: AbortSignal): Promise<void> {
  await server.start(signal);
  const timeoutMs = job.launcher === "local" ? undefined : IDLE_LIMIT_MS;
  const everyMs = job.launcher === "local" ? POLL_MS.local : POLL_MS.cluster;
  for (let number = 1; ; number++) {
    const hasNews = () => mailbox.asked() >= number || !mailbox.exists();
    await waitFor(hasNews, { everyMs, timeoutMs, signal });
    const trial = mailbox.request(number);
    if (!trial) return;
    const outcome = await server.measure(trial, signal);
    // What fails while everything is being stopped says nothing about the cell.
    signal.throwIfAborted();
    mailbox.answer(number, outcome);
  }
}

async function run(mailbox: Mailbox): Promise<void> {
  const job = mailbox.job();
  if (!job) throw new Error(`cannot read ${mailbox.path}; the run directory must be on a shared file system`);
  const isHead = !job.spread || ownNode().index === 0;
  // A submission that timed out may have reached Slurm all the same, and then there are two jobs.
  if (isHead && !mailbox.claim()) return;
  const ending = new AbortController();
  const end = () => ending.abort();
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, end);
  // The tuner holds the other end of this pipe, which closes however the tuner ends.
  if (job.launcher === "local") process.stdin.on("close", end).on("error", end).resume();

  const secrets = secretsOf(job.engine, job.trial ?? {}, process.env);
  const complain = (error: unknown) => {
    const told = /^(?:ENOSPC|EDQUOT|EFBIG|EROFS)$/.test(codeOf(error) ?? "")
      ? writeError(mailbox.directory, error)
      : error;
    if (!ending.signal.aborted) console.error(redact(messageOf(told), secrets));
    process.exitCode = 1;
    end();
  };
  process.on("uncaughtException", complain);
  const cached = withPodCache(job, mailbox.request(1));
  if (!isHead) return follow(mailbox, cached, secrets, ending.signal).catch(complain);
  const server = new LiveServer(mailbox, cached, secrets);
  await serve(mailbox, job, server, ending.signal).catch(complain);
  await server.stop().catch(complain);
}

// Nobody reads this pipe once the tuner is dead, and the server must still be stopped.
process.stderr.on("error", () => {});
const [directory = "", name = ""] = process.argv.slice(2);
await run(new Mailbox(directory, name)).catch((error) => {
  console.error(messageOf(error));
  process.exitCode = 1;
});
process.exit();
