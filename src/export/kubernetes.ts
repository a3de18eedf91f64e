/** A Deployment and a Service. A server larger than a node is a LeaderWorkerSet, and such a pair a Deployment to each pod. */
import { range, uniq } from "es-toolkit";
import { nodeFlags, nodesFor } from "../catalog/nodes.js";
import { counted } from "../domain/phrases.js";
import { gpusOf } from "../domain/point.js";
import { type Part, type Process, processesOf } from "../engines/processes.js";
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
  STARTUP_S,
  withVariables,
} from "./container.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";
import { leaderServiceOf, leaderWorkerSet } from "./leader-worker-set.js";
import { metadataOf, POD_IP, podOf, reference, serviceOf, type Workload } from "./pod.js";

const NETWORK_NOTE = "Give them your cluster's RDMA network, and check the result with tune verify --url.";

interface Peer extends Workload {
  /** A Service through which its peers reach any of its ports, before it is ready too. */
  readonly peerName?: string;
}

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
  const secretNote = `It reads ${uniq([HUB_TOKEN, ...variables]).join(", ")} from the Secret ${name}${variables.length > 0 ? "" : ", if there is one"}.`;
  if (isSpread && deployment.processes.length === 1) {
    const nodes = nodesFor(deployment.setup, gpusPerNode);
    const note =
      `Its ${gpus} GPUs are more than a node's ${gpusPerNode}, so a replica is ${nodes} pods, and needs the LeaderWorkerSet controller. ` +
      `${NETWORK_NOTE} Clients reach the Service ${leaderServiceOf(name)}.`;
    const group = leaderWorkerSet(basis, deployment.setup, { nodes, replicas, namespace });
    return { notes: [...basis.notes, secretNote, note], body: group.map(yamlOf).join("---\n") };
  }
  const workloads: Peer[] = isSpread
    ? processesOf(basis.engine, deployment.setup, (part) => placed(name, part)).flatMap((one) =>
        spread(basis, one),
      )
    : [{ name, gpus, serves: true, ...inOneContainer(basis, deployment, reference) }];

  const service = (own: string, app: string, spec: object) =>
    serviceOf(own, namespace, { selector: { app }, ...spec });
  const documents = workloads.flatMap((workload) => [
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata: metadataOf(workload.name, namespace),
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
    secretNote,
    isSpread &&
      `Its ${gpus} GPUs are more than a node's ${gpusPerNode}, so it is ${counted(workloads.length, "pod")}. ${NETWORK_NOTE}`,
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
function spread(basis: Basis, { argv, env, gpus, role, setup, placement }: Process): Peer[] {
  const count = role === "router" ? 1 : nodesFor(setup, basis.gpusPerNode);
  const name = placement.reachedAt ?? basis.name;
  return range(count).map((rank) => {
    const flags = nodeFlags(basis.engine, setup, { count, rank, head: name });
    return {
      ...commandFor(withVariables(basis, [POD_IP]), { argv: [...argv, ...flags], env }, reference),
      name: rank === 0 ? name : `${name}-node-${rank}`,
      gpus: gpus / count,
      serves: rank === 0,
      peerName: rank === 0 && role !== "router" ? name : undefined,
    };
  });
}
