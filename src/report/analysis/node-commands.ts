/** What each node runs for a cell that is larger than one: its rank of a server, or some workers of a pair. */
import { range, sumBy } from "es-toolkit";
import { nodesFor, whyOneNode } from "../../catalog/nodes.js";
import { InputError } from "../../domain/errors.js";
import type { Setup } from "../../domain/point.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import type { Launch } from "../../engines/command.js";
import { onOneHost, type Part, partsOf, processesOf } from "../../engines/processes.js";
import { engineFor } from "../../engines/registry.js";

/** The variable that holds a node's address. */
export const addressVariableOf = (node: number) => `NODE_${node}`;
const addressOf = (node: number) => `\${${addressVariableOf(node)}}`;

/** A part runs on `count` nodes from `first` on, and on each of them on the GPUs `devices`. */
interface Slot {
  readonly first: number;
  readonly count: number;
  readonly devices: string;
}

/** The launches of each node. They refer to nodes' addresses by variable, and clients reach node 0. */
export function launchesByNode(engine: EngineConfig, setup: Setup, gpusPerNode: number): Launch[][] {
  const slots = slotsFor(partsOf(engine, setup), gpusPerNode);
  const slotAt = (index: number) => slots[index] as Slot;
  const nodes = Math.max(...slots.map(({ first, count }) => first + count));
  return range(nodes).map((node) => {
    const processes = processesOf(engine, setup, (part, index) => ({
      ...onOneHost()(part, index),
      ...((part.role === "prefill" || part.role === "decode") && {
        host: addressOf(node),
        advertises: addressOf(node),
        reachedAt: addressOf(slotAt(index).first),
        devices: slotAt(index).devices,
      }),
    }));
    return processes.flatMap(({ argv, env, setup: own }, index) => {
      const { first, count } = slotAt(index);
      if (node < first || node >= first + count) return [];
      const rank = { count, rank: node - first, head: addressOf(first) };
      return { argv: [...argv, ...nodeFlags(engine, own, rank)], env };
    });
  });
}

/** The flags that make a server's process one of its `count` nodes; none for a server on one node. */
export function nodeFlags(
  { kind }: EngineConfig,
  setup: Setup,
  node: { count: number; rank: number | string; head: string; size?: string },
): string[] {
  if (node.count === 1) return [];
  const obstacle = whyOneNode(kind, setup);
  if (obstacle) throw new InputError(`this configuration needs ${node.count} nodes, and ${obstacle}`);
  return engineFor(kind).nodes?.flags({ ...node, count: node.size ?? node.count }, setup) ?? [];
}

/** Each part goes to the first node that has room for it. One that is larger than a node takes nodes of its own. */
function slotsFor(parts: readonly Part[], gpusPerNode: number): Slot[] {
  const held: Part[][] = [];
  const usedOn = (node: number) => sumBy(held[node] ?? [], ({ gpus }) => gpus);
  return parts.map((part) => {
    if (part.role === "router") return { first: 0, count: 1, devices: "" };
    const count = nodesFor(part.setup, gpusPerNode);
    const first = range(held.length).find((node) => usedOn(node) + part.gpus <= gpusPerNode) ?? held.length;
    const devices = range(usedOn(first), usedOn(first) + part.gpus / count).join(",");
    for (const node of range(first, first + count)) held[node] = [...(held[node] ?? []), part];
    return { first, count, devices };
  });
}
