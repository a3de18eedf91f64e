/** Runs each cell as a Kubernetes Job of one pod to each of its nodes. In the first, a runner starts the server and sends it load. */

import { fieldAt, listAt } from "../../deployment/yaml-field.js";
import { InputError } from "../../domain/errors.js";
import type { Measurer } from "../../domain/measurer.js";
import type { LauncherConfig } from "../../domain/study-schema.js";
import { secretsOf } from "../../io/secrets.js";
import type { LiveOptions } from "../launcher.js";
import { queuedMeasurer } from "../queued.js";
import { statedDevices } from "../runner/gpus.js";
import { type Cluster, KubernetesJob } from "./job.js";
import { jobSpec } from "./job-spec.js";
import { Kubectl } from "./kubectl.js";
import { whyNeverReady } from "./readiness.js";
import { settle, type Template } from "./template.js";

export async function kubernetesMeasurer(
  options: LiveOptions & { readonly launcher: LauncherConfig },
): Promise<Measurer> {
  const { trial = {}, notify } = options;
  const devices = statedDevices(options.engine.env ?? {});
  if (devices)
    throw new InputError(
      `engine.env sets ${devices.variable}, but Kubernetes chooses each pod's GPUs; remove it`,
    );
  const template = await settle(options.launcher);
  const { launcher } = template;
  const kubectl = new Kubectl(launcher);
  await kubectl.requireRights();
  for (const notice of noticesOf(template)) notify?.(notice);
  const unready = await whyNeverReady(kubectl, launcher);
  if (unready)
    notify?.(`Trials' pods never become ready, because ${unready}. Kueue evicts such pods after a time.`);

  // The runner keeps the study's spelling of a version that it sees being chosen.
  const chosen = launcher.image?.includes("{engine_version}") && {
    SLOTUNE_ENGINE_VERSION: "{engine_version}",
  };
  const engine = { ...options.engine, env: { ...options.engine.env, ...chosen } };
  const secrets = secretsOf(engine, trial, process.env);
  const cluster: Cluster = { kubectl, launcher, secrets, notify, placed: new Set(), mostGpus: 0 };
  return queuedMeasurer(
    // A server starts in its container's working directory.
    { ...options, engine, cwd: "." },
    {
      kind: "kubernetes",
      attach: (mailbox) => new KubernetesJob(mailbox, cluster),
      submit: (job, wanted, signal) => job.submit(jobSpec(template, wanted, job.mailbox, !unready), signal),
    },
  );
}

function noticesOf({ launcher: { context, namespace }, container, server }: Template): string[] {
  const others = listAt(container?.pod, ["spec", "containers"])
    .map((other) => fieldAt(other, ["name"]))
    .filter((name) => name !== undefined && name !== container?.name);
  const hasOwnProgram = container?.fields.command !== undefined && !server?.program;
  return [
    context !== undefined && `Trials run as Jobs in the namespace ${namespace} of ${context}.`,
    others.length > 0 && `Trials leave out the template's other containers: ${others.join(", ")}.`,
    fieldAt(container?.fields, ["securityContext", "privileged"]) === true &&
      "The template is privileged, so a trial may see and use GPUs that are not its own; keep trials to nodes of their own.",
    hasOwnProgram &&
      `Trials do not run the template's command, which starts no engine by name; engine.command can.`,
  ].filter((notice) => notice !== false);
}
