/** What the cluster's account of a Job means for its trial, and the remedy. */
import { maxBy, sumBy } from "es-toolkit";
import { GPU_RESOURCE } from "../../deployment/devices.js";
import { NODE_CONTAINER } from "./job-spec.js";

interface Reason {
  readonly reason?: string;
  readonly message?: string;
}

interface ContainerStatus {
  readonly name: string;
  readonly image?: string;
  readonly state?: { waiting?: Reason; running?: object; terminated?: Reason & { exitCode: number } };
}

/** A Job or a pod, as far as it is read here. */
export interface Resource {
  readonly kind: string;
  readonly metadata: {
    readonly name: string;
    readonly deletionTimestamp?: string;
    readonly annotations?: Readonly<Record<string, string>>;
  };
  readonly spec: {
    readonly suspend?: boolean;
    readonly completions?: number;
    readonly nodeName?: string;
    containers?: { name: string }[];
  };
  readonly status?: Reason & {
    readonly phase?: string;
    readonly failed?: number;
    readonly conditions?: readonly (Reason & { type: string; status: string })[];
    readonly initContainerStatuses?: readonly ContainerStatus[];
    readonly containerStatuses?: readonly ContainerStatus[];
  };
}

export interface Warning extends Reason {
  readonly lastTimestamp?: string;
}

export interface Trouble {
  /**
   * `lost`: the trial is tried again. `memory`, `too-large`: the cell fails. `refused`: no cell could run.
   * `stuck`, `no-room`: it may clear, up to a limit of time. `queued`: it is waited for.
   */
  readonly kind: "lost" | "memory" | "too-large" | "refused" | "stuck" | "no-room" | "queued";
  /** Completes "The Job NAME …". */
  readonly what: string;
  readonly remedy: string;
  /** A taint or a selector keeps the pod from some nodes, which may be the ones with the GPUs. */
  readonly mayBeTemplatesFault?: boolean;
}

const trouble = (kind: Trouble["kind"], what: string, remedy: string): Trouble => ({ kind, what, remedy });
const quoted = (message = "") =>
  message.trim() ? ` (${message.trim().replaceAll(/\s+/g, " ").slice(-600)})` : "";
const conditionOf = ({ status }: Resource, type: string, holds = "True") =>
  status?.conditions?.find((condition) => condition.type === type && condition.status === holds);

const NO_SUCH_IMAGE =
  /not found|manifest unknown|unauthorized|denied|forbidden|no match for platform|does not exist/i;
const CANNOT_RUN_NODE =
  /slotune\/node.*(?:no such file|not found|exec format|GLIBC|shared librar|permission denied)/is;
const BARRED = /taint|node affinity\/selector|were unschedulable/;
const CONTROL_PLANE = /node-role\.kubernetes\.io\/(?:control-plane|master)/;
const DISTURBED = "if that keeps happening, give trials a launcher.priority_class or steadier nodes";

/** Undefined while the Job may still give a result. `hasRun` tells a Job that its queue evicted from one that waits in it. */
export function endingOf(
  job: Resource | undefined,
  pods: readonly Resource[],
  hasRun: boolean,
): Trouble | undefined {
  if (job?.spec.suspend && (hasRun || pods.some(({ metadata }) => metadata.deletionTimestamp))) {
    const remedy =
      "if that keeps happening, give trials a higher priority there, or see why their pods are not ready in time";
    return trouble("lost", "was evicted by its queue", remedy);
  }
  // When one pod fails, the others are deleted, or exit with 0 once they have lost it.
  const endings = ({ status }: Resource) =>
    status?.containerStatuses?.flatMap(({ state }) => state?.terminated ?? []) ?? [];
  const signs = [
    (pod: Resource) => endings(pod).some(({ reason }) => reason === "OOMKilled"),
    (pod: Resource) => pod.status?.reason === "Evicted" || conditionOf(pod, "DisruptionTarget"),
    (pod: Resource) => pod.status?.phase === "Failed" && !pod.metadata.deletionTimestamp,
    (pod: Resource) => pod.metadata.deletionTimestamp,
    (pod: Resource) => endings(pod).some(({ exitCode }) => exitCode !== 0),
  ];
  const first = signs.map((shows) => pods.find(shows)).find(Boolean);
  if (first) return podEndingOf(job, first);
  // A pod that has failed and is no longer listed was deleted.
  if (job?.status?.failed || pods.length === 0) return podEndingOf(job, undefined);
  return pods.map((pod) => podEndingOf(job, pod)).find(Boolean);
}

function podEndingOf(job: Resource | undefined, pod: Resource | undefined): Trouble | undefined {
  const containers = [
    ...(pod?.status?.initContainerStatuses ?? []),
    ...(pod?.status?.containerStatuses ?? []),
  ];
  const server = containers.find(({ name }) => name === pod?.spec.containers?.[0]?.name);
  if (server?.state?.terminated?.reason === "OOMKilled") {
    return trouble(
      "memory",
      "was killed for using more host memory than its limit",
      "raise resources.limits.memory in the pod template; /dev/shm and a KV offload count toward it",
    );
  }
  const failed = job && (conditionOf(job, "Failed") ?? conditionOf(job, "FailureTarget"));
  if (failed?.reason === "DeadlineExceeded")
    return trouble("lost", "reached its deadline", "if that keeps happening, raise launcher.time");
  const disruption = pod && conditionOf(pod, "DisruptionTarget");
  if (pod?.status?.reason === "Evicted" || disruption) {
    const message = pod?.status?.message ?? disruption?.message;
    const remedy = /ephemeral|EmptyDir/i.test(`${message}`)
      ? "keep the model on a volume, or raise the pod template's ephemeral-storage or sizeLimit"
      : /memory/.test(`${message}`)
        ? "raise resources.requests.memory in the pod template"
        : DISTURBED;
    return trouble("lost", `had its pod evicted${quoted(message)}`, remedy);
  }
  if (!job || job.metadata.deletionTimestamp) return trouble("lost", "was deleted from outside", DISTURBED);
  if (pod ? pod.metadata.deletionTimestamp : (failed ?? job.status?.failed))
    return trouble("lost", "had its pod deleted", DISTURBED);

  const isOver = /Failed|Succeeded/.test(`${pod?.status?.phase}`) || conditionOf(job, "Complete");
  if (!isOver && !server?.state?.terminated) return undefined;
  const ended = containers.find(({ state }) => state?.terminated?.exitCode);
  const { exitCode, message = pod?.status?.message } = ended?.state?.terminated ?? {};
  if (CANNOT_RUN_NODE.test(`${message}`)) {
    const remedy =
      "the engine's image needs glibc 2.28 or later, or launcher.node_image must be built on the same system";
    return trouble("refused", `cannot run Node in the engine's image${quoted(message)}`, remedy);
  }
  const how = ended ? `had its container ${ended.name} exit with code ${exitCode}` : "ended early";
  return trouble(
    "lost",
    `${how}${quoted(message)}`,
    "check the pod template's init containers, script and variables",
  );
}

/** Why its server has not started yet, if the cluster says. `warnings` are the pod's, or with no pod the Job's. */
export function delayOf(
  job: Resource,
  pod: Resource | undefined,
  warnings: readonly Warning[],
): Trouble | undefined {
  if (job.spec.suspend) return trouble("queued", "is suspended", "it starts when its queue admits it");
  const latest = (reasons: RegExp) =>
    maxBy(
      warnings.filter(({ reason }) => reasons.test(`${reason}`)),
      ({ lastTimestamp = "" }) => Date.parse(lastTimestamp) || 0,
    );
  if (!pod) {
    const refusal = latest(/^FailedCreate$/)?.message?.replace(
      /^Error creating: (?:pods "[^"]*" is forbidden: )?/,
      "",
    );
    return refusal === undefined ? undefined : refusalOf(refusal, job.spec.completions ?? 1);
  }
  const unplaced = conditionOf(pod, "PodScheduled", "False");
  if (unplaced?.reason === "SchedulingGated")
    return trouble("queued", "is gated", "it starts when its queue admits it");
  if (unplaced)
    return unschedulable(
      unplaced.message?.replace(/\.? (?:no new claims to deallocate, )?preemption:.*/s, "") ?? "",
    );

  const containers = [...(pod.status?.initContainerStatuses ?? []), ...(pod.status?.containerStatuses ?? [])];
  for (const { name, image, state: { waiting: { reason = "", message } = {} } = {} } of containers) {
    if (/Image/.test(reason)) {
      const cause =
        reason === "ImagePullBackOff"
          ? (warnings.find((one) => one.message?.startsWith("Failed to pull"))?.message ?? message)
          : message;
      const isLasting = /Invalid|Never/.test(reason) || NO_SUCH_IMAGE.test(`${cause}`);
      const setting =
        name === NODE_CONTAINER
          ? "point launcher.node_image at a copy of it in your registry"
          : "correct --image";
      return trouble(
        isLasting ? "refused" : "stuck",
        `cannot pull the image ${image}${quoted(cause)}`,
        `${setting}, or add imagePullSecrets to the pod template`,
      );
    }
    if (/^(?:Create|Run)Container/.test(reason)) {
      const kind = /not found|couldn't find key|runAsNonRoot/.test(`${message}`) ? "refused" : "stuck";
      return trouble(
        kind,
        `cannot start its container ${name}${quoted(message)}`,
        "correct the pod template, or create what it names in this namespace",
      );
    }
  }
  // A warning stays on record after its cause has gone, so it counts only until a container has started.
  const hasBegun =
    conditionOf(pod, "PodReadyToStartContainers") ?? containers.some(({ state }) => !state?.waiting);
  const unready = hasBegun ? undefined : latest(/^Failed(?:Mount|AttachVolume|CreatePodSandBox)$/);
  const remedy =
    "create what the pod template names in this namespace; a ReadWriteOnce volume serves only one node";
  return unready && trouble("stuck", `cannot set up its pod${quoted(unready.message)}`, remedy);
}

/**
 * The scheduler counts each node under the first of its filters that it fails: a taint or a selector, then all the resources
 * that it lacks, then volumes. A node with no GPUs at all lacks GPUs too, so that phrase alone says little of the cell.
 */
function unschedulable(message: string): Trouble {
  const counts = [...message.matchAll(/(\d+) ((?:node\(s\)|Insufficient) [^,]*)/g)];
  const nodesWhere = (holds: (reason: string) => boolean) =>
    sumBy(counts, ([, count, reason = ""]) => (holds(reason) ? Number(count) : 0));
  const lackingGpus = nodesWhere((reason) =>
    GPU_RESOURCE.test(/^Insufficient [\w./-]*\w/.exec(reason)?.[0] ?? ""),
  );
  const barred = nodesWhere((reason) => BARRED.test(reason));
  const controlPlane = nodesWhere((reason) => CONTROL_PLANE.test(reason));
  const hasNoRoom =
    lackingGpus > 0 && lackingGpus + barred >= Number(/^0\/(\d+) nodes/.exec(message)?.[1] ?? 0);
  const remedies = [
    hasNoRoom &&
      "free or add a node with enough GPUs, or lower tp, pp, dp, --gpus, --gpus-per-node or --parallel",
    !hasNoRoom && /Insufficient (?!\S*gpu)/.test(message) && "lower the pod template's requests",
    nodesWhere((reason) => /taint/.test(reason)) > controlPlane &&
      "add tolerations for the GPU nodes to the pod template",
    /selector|(?<!volume node )affinity/.test(message) &&
      "correct the pod template's nodeSelector or affinity",
    /volume/i.test(message) && "create or bind the pod template's volume claims in the GPU nodes' zone",
  ];
  const remedy = remedies.filter(Boolean).join(", or ") || "add a node, or correct the pod template";
  return {
    ...trouble(hasNoRoom ? "no-room" : "stuck", `cannot be scheduled${quoted(message)}`, remedy),
    mayBeTemplatesFault: barred > controlPlane,
  };
}

function refusalOf(message: string, pods: number): Trouble {
  const [, requested, limited] =
    /exceeded quota:.*requested: (\S+), used: .*limited: (\S+)/.exec(message) ?? [];
  if (requested === undefined || limited === undefined) {
    const remedy = /must specify/.test(message)
      ? "give those resources in a pod template"
      : "change the pod template to suit, or choose another --namespace";
    return trouble(
      /failed calling webhook|status unknown|timeout/i.test(message) ? "stuck" : "refused",
      `may not have its pod${quoted(message)}`,
      remedy,
    );
  }
  const amounts = (list: string) => Object.fromEntries(list.split(",").map((entry) => entry.split("=")));
  const limits = amounts(limited);
  const isOver = Object.entries(amounts(requested)).some(
    ([name, n]) => GPU_RESOURCE.test(name) && pods * Number(n) > Number(limits[name]),
  );
  const what = `is over the namespace's quota${quoted(message)}`;
  return isOver
    ? trouble("too-large", what, "raise the quota, or keep cells within it with --gpus")
    : trouble("stuck", what, "raise the quota, stop other pods, or lower --parallel");
}
