/**
 * The Job for one cell. An init container copies Node out of its stock image, and the engine's container runs the
 * runner on it, so the server and the load generator share a pod and no image of ours is needed.
 */
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { hostname, userInfo } from "node:os";
import { attempt, mapValues, omit, omitBy, pickBy } from "es-toolkit";
import { findGpu } from "../../catalog/gpus.js";
import { GPU_RESOURCE, gpuResourceOf } from "../../deployment/devices.js";
import { fieldAt, listAt, mapAt } from "../../deployment/yaml-field.js";
import { durationMs } from "../../domain/duration.js";
import { InputError } from "../../domain/errors.js";
import type { Setup } from "../../domain/point.js";
import type { EngineConfig, LauncherConfig } from "../../domain/study-schema.js";
import { fill } from "../../engines/placeholders.js";
import { sharedMemoryGibOf } from "../../engines/processes.js";
import { engineFor, isTemplate } from "../../engines/registry.js";
import { VENDORS, vendorOf } from "../../engines/vendors.js";
import { sizeOf } from "../launcher.js";
import type { Job, Mailbox } from "../runner/mailbox.js";
import { NODE_VARIABLES } from "../runner/peer.js";
import { withSharedMemory } from "./shared-memory.js";
import type { Template } from "./template.js";

export const SERVER_LABEL = "slotune/server";
export const NODE_CONTAINER = "slotune-node";
export const INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index";
const NODE_IMAGE = "docker.io/library/node:22-slim";
const HOME = "/slotune";
const DEFAULT_TIME = "6h";
/** Long enough for a resumed run to learn how a Job ended. */
const KEPT_SECONDS = 3600;
/** The user `node` of Node's images, which otherwise run as root. */
const NODE_USER = 1000;

/** What would give a trial production's place, name or rank. */
const NOT_FROM_POD = [
  ...["nodeName", "hostname", "subdomain", "setHostnameAsFQDN", "topologySpreadConstraints"],
  ...["priority", "priorityClassName", "preemptionPolicy", "activeDeadlineSeconds", "ephemeralContainers"],
];
const NOT_FROM_CONTAINER = [
  "args",
  "ports",
  "lifecycle",
  "startupProbe",
  "readinessProbe",
  "livenessProbe",
  "restartPolicy",
];
const DEVICE_LIST = /^(?:NVIDIA|CUDA|HIP|ROCR)_VISIBLE_DEVICES$/;
/** Those that bring a pod its volumes, networks and credentials. Any other might enrol it in a mesh or in monitoring. */
const KEPT_ANNOTATION =
  /^(?:gke-gcsfuse|vault\.hashicorp\.com|(?:iam|eks)\.amazonaws\.com|k8s\.v1\.cni\.cncf\.io(?=\/networks$))\//;

/** Tells each pod of an Indexed Job which node of its cell it is. */
const NODE_ENV = [
  [NODE_VARIABLES.index, `metadata.annotations['${INDEX_ANNOTATION}']`],
  [NODE_VARIABLES.name, "spec.nodeName"],
  [NODE_VARIABLES.address, "status.podIP"],
].map(([name, fieldPath]) => ({ name, valueFrom: { fieldRef: { fieldPath } } }));

export const agentCommand = (mode: "start" | "link", name: string) => [
  `${HOME}/node`,
  `${HOME}/agent.mjs`,
  mode,
  name,
];

const SET_UP = `const fs = require("fs"), [home, agent] = process.argv.slice(1);
fs.copyFileSync(process.execPath, home + "/node");
fs.writeFileSync(home + "/agent.mjs", agent);`;

export function gpuResourceFor({ launcher, container }: Template, cell: Setup): string {
  const stated = launcher.nodes ? undefined : container && gpuResourceOf(container);
  return launcher.gpu_resource ?? stated ?? VENDORS[vendorOf(cell.gpu)].resource;
}

function imageFor({ image }: LauncherConfig, { kind }: EngineConfig, cell: Setup): string {
  if (image !== undefined) {
    return fill(image, (knob) => {
      if (cell[knob] !== undefined) return String(cell[knob]);
      throw new InputError(`launcher.image has {${knob}}, which is no knob of this study; add it to space`);
    });
  }
  const usual = isTemplate(kind)
    ? undefined
    : engineFor(kind).imageFor?.(vendorOf(cell.gpu), cell.engine_version);
  if (usual && !usual.name.endsWith(":TAG")) return usual.name;
  throw new InputError(`slotune knows no image of the engine ${kind} for this GPU; give --image`);
}

function nodesFor({ nodes }: LauncherConfig, { gpu }: Setup): Record<string, string> | undefined {
  if (!nodes || gpu === undefined) return undefined;
  const nameOf = (given: string) => findGpu(given, {})?.name ?? given.toLowerCase();
  const [, selector] = Object.entries(nodes).find(([kind]) => nameOf(kind) === nameOf(gpu)) ?? [];
  if (selector) return selector;
  throw new InputError(`launcher.nodes does not say which nodes have the GPU ${gpu}; add their labels`);
}

/** The template's script runs as far as the server's program, and the runner takes that one's place. */
function commandFor({ server }: Template, name: string): string[] {
  const agent = agentCommand("start", name);
  const prelude = server?.shell?.prelude.replace(/(?:^|(?<=\s))exec\s+$/, "") ?? "";
  if (!server?.shell || prelude.trim() === "") return agent;
  // Behind `env`, or behind an `exec` that has assignments, only a program may follow.
  const replaces = /\b(?:env|exec)\s[^;&|\n]*$/.test(prelude.replaceAll("\\\n", " ")) ? "" : "exec ";
  // The server's flags may refer to variables that the script does not export.
  return [...server.shell.argv, `set -a\n${prelude}${replaces}${agent.join(" ")}`];
}

function labelsFor({ labels }: LauncherConfig, { name, directory }: Mailbox): Record<string, string> {
  const user = attempt(() => userInfo().username)[1] ?? "";
  return {
    ...labels,
    "app.kubernetes.io/managed-by": "slotune",
    "slotune/owner": user
      .replaceAll(/[^\w.-]/g, "-")
      .slice(0, 63)
      .replaceAll(/^[_.-]+|[_.-]+$/g, ""),
    "slotune/run": createHash("sha256").update(`${hostname()}:${directory}`).digest("hex").slice(0, 12),
    [SERVER_LABEL]: name,
  };
}

export function jobSpec(
  template: Template,
  { engine, cell, spread }: Job,
  mailbox: Mailbox,
  mayBeReady: boolean,
): object {
  const { launcher, container: { fields = {}, pod = {}, name = "server", place = "" } = {} } = template;
  const spec = mapAt(pod, ["spec"]);
  if (fieldAt(fields, ["resources", "claims"]) && launcher.gpu_resource === undefined) {
    throw new InputError(
      `${place}: the server gets devices through a resource claim, whose size slotune cannot set for each cell; ` +
        'give a template that asks for a GPU resource, or set launcher.gpu_resource: "" to keep the claim as it is',
    );
  }
  const besidesGpus = (key: string) =>
    omitBy(mapAt(fields, ["resources", key]), (_, kind) => GPU_RESOURCE.test(`${kind}`));
  const [limits, requests] = [besidesGpus("limits"), besidesGpus("requests")];
  const gpuResource = gpuResourceFor(template, cell);
  const { mounts, volumes } = withSharedMemory(spec, fields, sharedMemoryGibOf(engine, cell));
  const { nodes, gpusEach } = sizeOf({ cell, spread });
  const home = { name: "slotune", mountPath: HOME };

  const server = {
    ...omit(fields, NOT_FROM_CONTAINER),
    name,
    image: imageFor(launcher, engine, cell),
    command: commandFor(template, mailbox.name),
    // A list of the template's own would not fit another cell's count, and might name another pod's GPUs.
    env: [
      ...listAt(fields, ["env"]).filter(
        (entry) => !(gpuResource && DEVICE_LIST.test(`${fieldAt(entry, ["name"])}`)),
      ),
      ...(spread ? NODE_ENV : []),
    ],
    resources: {
      ...mapAt(fields, ["resources"]),
      requests,
      limits: { ...limits, ...(gpuResource && { [gpuResource]: gpusEach }) },
    },
    volumeMounts: [...mounts, home],
    terminationMessagePolicy: "FallbackToLogsOnError",
  };
  const security = { ...mapAt(spec, ["securityContext"]), ...mapAt(fields, ["securityContext"]) };
  const agent = readFileSync(new URL("./agent.js", import.meta.url), "utf8");
  const copyNode = {
    name: NODE_CONTAINER,
    image: launcher.node_image ?? NODE_IMAGE,
    // Kubernetes reads $$ as a dollar.
    command: ["node", "-e", SET_UP, HOME, agent.split("$").join("$$")],
    // The server's own amounts pass the same quotas and limit ranges, and add nothing to what the pod asks for.
    resources: { limits, requests },
    securityContext: {
      ...mapAt(fields, ["securityContext"]),
      ...(security.runAsNonRoot === true && security.runAsUser === undefined && { runAsUser: NODE_USER }),
    },
    volumeMounts: [home],
    terminationMessagePolicy: "FallbackToLogsOnError",
  };

  const labels = labelsFor(launcher, mailbox);
  const annotations = {
    ...pickBy(mapAt(pod, ["metadata", "annotations"]), (_, key) => KEPT_ANNOTATION.test(`${key}`)),
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    // A mesh's proxy would outlive the runner, and keep the pod's GPUs.
    "linkerd.io/inject": "disabled",
    ...launcher.annotations,
  };
  const seconds = (time: string) => Math.ceil(durationMs(time) / 1000);
  return {
    apiVersion: "batch/v1",
    kind: "Job",
    metadata: {
      name: mailbox.name,
      labels,
      annotations: { "slotune/run-directory": `${hostname()}:${mailbox.directory}` },
    },
    spec: {
      ...(spread && { completionMode: "Indexed", completions: nodes, parallelism: nodes }),
      // slotune submits a lost trial again itself. So the failure of one pod ends them all.
      backoffLimit: 0,
      activeDeadlineSeconds: seconds(launcher.time ?? DEFAULT_TIME),
      ttlSecondsAfterFinished: KEPT_SECONDS,
      template: {
        metadata: { labels: { "sidecar.istio.io/inject": "false", ...labels }, annotations },
        spec: {
          // A Service named vllm would set VLLM_PORT, and vLLM would not start.
          enableServiceLinks: false,
          ...omit(spec, NOT_FROM_POD),
          priorityClassName: launcher.priority_class,
          nodeSelector: mapValues({ ...mapAt(spec, ["nodeSelector"]), ...nodesFor(launcher, cell) }, String),
          restartPolicy: "Never",
          terminationGracePeriodSeconds: seconds(engine.stop_timeout ?? "15s") + 15,
          // Nothing ever sets this condition, so it keeps the pod out of every Service. The template's gates would do the same.
          readinessGates: mayBeReady ? [] : [{ conditionType: "slotune/never-ready" }],
          initContainers: [
            copyNode,
            ...listAt(spec, ["initContainers"]).map((init) => omit(mapAt(init, []), ["ports"])),
          ],
          containers: [server],
          volumes: [...volumes, { name: home.name, emptyDir: {} }],
        },
      },
    },
  };
}
