/** What each node runs for a cell that is larger than one: its rank of a server, or some workers of a pair. */
import { range } from "es-toolkit";
import { nodeFlags, type Slot, type Spread } from "../../catalog/nodes.js";
import type { Setup } from "../../domain/point.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import type { Launch } from "../../engines/command.js";
import { onOneHost, processesOf } from "../../engines/processes.js";

/** The variable that holds a node's address. */
export const addressVariableOf = (node: number) => `NODE_${node}`;
const addressOf = (node: number) => `\${${addressVariableOf(node)}}`;

/** The launches of each node. They refer to nodes' addresses by variable, and clients reach node 0. */
export function launchesByNode(engine: EngineConfig, setup: Setup, { nodes, slots }: Spread): Launch[][] {
  const slotAt = (index: number) => slots[index] as Slot;
  const devicesOf = ({ firstGpu, gpus }: Slot) => range(firstGpu, firstGpu + gpus).join(",");
  return range(nodes).map((node) => {
    const processes = processesOf(engine, setup, (part, index) => ({
      ...onOneHost()(part, index),
      ...((part.role === "prefill" || part.role === "decode") && {
        host: addressOf(node),
        advertises: addressOf(node),
        reachedAt: addressOf(slotAt(index).first),
        devices: devicesOf(slotAt(index)),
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
