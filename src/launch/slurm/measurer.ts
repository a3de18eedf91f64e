/** Runs each cell as a Slurm job, in which a runner starts the server and sends it load on the same node (the first, if there are several). */
import type { Measurer } from "../../domain/measurer.js";
import type { LauncherConfig } from "../../domain/study-schema.js";
import { secretsOf } from "../../io/secrets.js";
import type { LiveOptions } from "../launcher.js";
import { queuedMeasurer } from "../queued.js";
import { failure } from "../runner/diagnose.js";
import { SlurmJob, tooLarge } from "./job.js";
import { checkLauncher, cpuArgs, jobScript, sbatchArgs } from "./job-script.js";
import { Scheduler } from "./slurm-commands.js";

export function slurmMeasurer(options: LiveOptions & { readonly launcher: LauncherConfig }): Measurer {
  const { engine, trial = {}, launcher, notify } = options;
  checkLauncher(launcher, engine);
  const cluster = { scheduler: new Scheduler(), secrets: secretsOf(engine, trial, process.env), notify };
  return queuedMeasurer(options, {
    kind: "slurm",
    attach: (mailbox) => new SlurmJob(mailbox, cluster),
    async submit({ mailbox }, job, signal) {
      const [args, script] = [sbatchArgs(launcher, job, mailbox), jobScript(launcher, job, mailbox)];
      const cpus = await cpuArgs(args, launcher, job);
      const submission = await cluster.scheduler.submit(mailbox.name, [...cpus, ...args], script, signal);
      if (submission.kind === "accepted") return undefined;
      if (submission.kind === "too-large") return tooLarge(submission.message);
      return failure("infrastructure", `Slurm did not take the job: ${submission.message}.`);
    },
  });
}
