/** A Deployment and a Service. What one node cannot hold is spread over several Deployments, of one pod each. */
import { range, uniq } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { counted } from "../domain/phrases.js";
import { gpusOf } from "../domain/point.js";
import { type Part, type Process, processesOf } from "../engines/processes.js";
import { engineFor } from "../engines/registry.js";
import { VENDORS } from "../engines/vendors.js";
import type { Deployment } from "../report/analysis/deployment.js";
import {
  ANY_HOST,
  type Basis,
  basisOf,
  type ContainerOptions,
  commandFor,
  HUB_TOKEN,
  inOneContainer,
  PORT,
  PROBE_PERIOD_S,
  PROBE_TIMEOUT_S,
  STARTUP_S,
} from "./container.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";

interface Workload extends ReturnType<typeof commandFor> {
  readonly name: string;
  readonly gpus: number;
  /** It answers HTTP, which the other nodes of a server do not. */
  readonly serves: boolean;
  /** A Service through which its peers reach any of its ports, before it is ready too. */
  readonly peerName?: string;
}

const POD_IP = "POD_IP";
const reference = (name: string) => `$(${name})`;

export function kubernetesFile(
  deployment: Deployment,
  options: ContainerOptions,
  replicas: number,
): ExportedFile {
  const { namespace } = options;
  const basis = basisOf(deployment, options);
  const { name, variables, gpusPerNode } = basis;
  const gpus = gpusOf(deployment.setup);
  const isSpread = gpus > gpusPerNode;
  const workloads = isSpread
    ? processesOf(basis.engine, deployment.setup, (part) => placed(name, part)).flatMap((one) =>
        spread(basis, one),
      )
    : [{ name, gpus, serves: true, ...inOneContainer(basis, deployment, reference) }];

  const metadataOf = (own: string) => ({ name: own, namespace, labels: { app: own } });
  const service = (own: string, app: string, spec: object) => ({
    apiVersion: "v1",
    kind: "Service",
    metadata: metadataOf(own),
    spec: { selector: { app }, ...spec, ports: [{ name: "http", port: PORT, targetPort: PORT }] },
  });
  const documents = workloads.flatMap((workload) => [
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata: metadataOf(workload.name),
      spec: {
        replicas: isSpread ? 1 : replicas,
        // Peers find each other by name, so there are never two of one.
        ...(isSpread && { strategy: { type: "Recreate" } }),
        progressDeadlineSeconds: STARTUP_S,
        selector: { matchLabels: { app: workload.name } },
        template: { metadata: { labels: { app: workload.name } }, spec: podOf(basis, workload, isSpread) },
      },
    },
    ...(workload.peerName
      ? [service(workload.peerName, workload.name, { clusterIP: "None", publishNotReadyAddresses: true })]
      : []),
    ...(workload.name === name ? [service(name, name, {})] : []),
  ]);
  const notes = [
    `It reads ${uniq([HUB_TOKEN, ...variables]).join(", ")} from the Secret ${name}${variables.length > 0 ? "" : ", if there is one"}.`,
    isSpread &&
      `Its ${gpus} GPUs are more than a node's ${gpusPerNode}, so it is ${counted(workloads.length, "pod")}. ` +
        "Give them your cluster's RDMA network, and check the result with tune verify --url.",
    isSpread &&
      replicas > 1 &&
      `This is one replica of the ${replicas} that the demand needs; export each under its own --name.`,
  ];
  return {
    notes: [...basis.notes, ...notes.filter((note) => note !== false)],
    body: documents.map(yamlOf).join("---\n"),
  };
}

const isWorker = ({ role }: Part) => role === "prefill" || role === "decode";

function placed(name: string, part: Part) {
  const peer = isWorker(part) && { reachedAt: `${name}-${part.name}`, advertises: `\${${POD_IP}}` };
  return { host: ANY_HOST, port: PORT, sidePort: part.sidePort, ...peer };
}

/** One pod for each of the fewest nodes that share the process's GPUs evenly. */
function spread(basis: Basis, process: Process): Workload[] {
  const { acrossNodes, title } = engineFor(basis.engine.kind);
  const { gpus } = process;
  const nodes =
    range(1, gpus + 1).find((count) => gpus % count === 0 && gpus / count <= basis.gpusPerNode) ?? 1;
  if (nodes > 1 && !acrossNodes)
    throw new InputError(`${title} cannot spread ${gpus} GPUs over ${nodes} nodes; use --format command`);
  const name = process.placement.reachedAt ?? basis.name;
  const head = isWorker(process) ? name : `${name}-head`;
  const engine = { ...basis.engine, env: { ...basis.engine.env, [POD_IP]: `\${${POD_IP}}` } };
  return range(nodes).map((node) => {
    const argv = [...process.argv, ...(nodes > 1 ? (acrossNodes?.(nodes, node, head) ?? []) : [])];
    return {
      ...commandFor({ ...basis, engine }, { argv, env: process.env }, reference),
      name: node === 0 ? name : `${name}-node-${node}`,
      gpus: gpus / nodes,
      serves: node === 0,
      peerName: node === 0 && process.role !== "router" ? head : undefined,
    };
  });
}

function podOf({ name: secret, image, vendor, variables }: Basis, workload: Workload, hasPeers: boolean) {
  const { name, program, args, env, gpus, serves } = workload;
  const probe = (failureThreshold: number) => ({
    httpGet: { path: "/health", port: PORT },
    periodSeconds: PROBE_PERIOD_S,
    timeoutSeconds: PROBE_TIMEOUT_S,
    failureThreshold,
  });
  const fromSecret = uniq([HUB_TOKEN, ...variables]).map((key) => ({
    name: key,
    valueFrom: { secretKeyRef: { name: secret, key, optional: !variables.includes(key) } },
  }));
  const ownAddress = hasPeers
    ? [{ name: POD_IP, valueFrom: { fieldRef: { fieldPath: "status.podIP" } } }]
    : [];
  // `NAME: ${NAME}` only passes a variable on, which the secret already does.
  const stated = env
    .filter(([key, value]) => value !== reference(key))
    .map(([key, value]) => ({ name: key, value }));
  const container = {
    name,
    image,
    command: program,
    args,
    env: [...fromSecret, ...ownAddress, ...stated],
    ...(serves && { ports: [{ containerPort: PORT }] }),
    ...(gpus > 0 && { resources: { limits: { [VENDORS[vendor].resource]: gpus } } }),
    volumeMounts: [{ name: "shm", mountPath: "/dev/shm" }],
    ...(serves && {
      startupProbe: probe(STARTUP_S / PROBE_PERIOD_S),
      readinessProbe: probe(3),
      livenessProbe: probe(6),
    }),
  };
  return {
    enableServiceLinks: false,
    containers: [container],
    volumes: [{ name: "shm", emptyDir: { medium: "Memory" } }],
  };
}
