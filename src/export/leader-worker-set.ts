/**
 * One server over several nodes, as a LeaderWorkerSet: each replica is a group of pods that start, fail and restart together.
 * The controller gives every container the leader's address, the group's size and the pod's own index.
 */
import { nodeFlags } from "../catalog/nodes.js";
import { gpusOf, type Setup } from "../domain/point.js";
import { launchOf } from "../engines/command.js";
import { ANY_HOST, type Basis, commandFor, PORT, withVariables } from "./container.js";
import { metadataOf, podOf, reference, serviceOf } from "./pod.js";

const [LEADER, SIZE, INDEX] = ["LWS_LEADER_ADDRESS", "LWS_GROUP_SIZE", "LWS_WORKER_INDEX"];

/** The controller makes a headless Service of the set's own name, so clients get one of another. */
export const leaderServiceOf = (name: string) => `${name}-leader`;

export function leaderWorkerSet(
  basis: Basis,
  setup: Setup,
  { nodes, replicas, namespace }: { nodes: number; replicas: number; namespace?: string },
): object[] {
  const { name, engine } = basis;
  const { argv, env } = launchOf(engine, setup, { host: ANY_HOST, port: PORT });
  const templateOf = (role: "leader" | "worker") => {
    const node = { count: nodes, size: `\${${SIZE}}`, head: `\${${LEADER}}` };
    const flags = nodeFlags(engine, setup, { ...node, rank: role === "leader" ? 0 : `\${${INDEX}}` });
    const launch = { argv: [...argv, ...flags], env };
    const command = commandFor(withVariables(basis, [LEADER, SIZE, INDEX]), launch, reference);
    const workload = { ...command, name, gpus: gpusOf(setup) / nodes, serves: role === "leader" };
    return { metadata: { labels: { app: name, role } }, spec: podOf(basis, workload, false) };
  };
  return [
    {
      apiVersion: "leaderworkerset.x-k8s.io/v1",
      kind: "LeaderWorkerSet",
      metadata: metadataOf(name, namespace),
      spec: {
        replicas,
        // The leader is not ready until its workers have joined it, so they cannot wait for that.
        startupPolicy: "LeaderCreated",
        leaderWorkerTemplate: {
          size: nodes,
          restartPolicy: "RecreateGroupOnPodRestart",
          leaderTemplate: templateOf("leader"),
          workerTemplate: templateOf("worker"),
        },
      },
    },
    serviceOf(leaderServiceOf(name), namespace, { selector: { app: name, role: "leader" } }),
  ];
}
