/** How a cell that is larger than one node is divided among nodes, and when it cannot be launched so. */
import { range } from "es-toolkit";
import { counted } from "../domain/phrases.js";
import { gpusOf, type Setup } from "../domain/point.js";
import { attentionRanks } from "../domain/serving.js";
import type { Context } from "../domain/study-context.js";
import { engineFor, isTemplate } from "../engines/registry.js";
import { gpuOf } from "./gpus.js";

const USUAL_GPUS_PER_NODE = 8;

export function gpusPerNodeOf(setup: Setup, context: Context): number {
  return context.gpusPerNode ?? gpuOf(setup, context)?.gpusPerNode ?? USUAL_GPUS_PER_NODE;
}

/**
 * The fewest nodes that share one server's GPUs equally. Engines number their ranks node by node, and need each group
 * of ranks (of attention, of TP, of a whole pipeline) either to lie within a node or to fill several.
 */
export function nodesFor(setup: Setup, gpusPerNode: number): number {
  const gpus = gpusOf(setup);
  if (gpus <= gpusPerNode) return 1;
  const { tp = 1, pp = 1 } = setup;
  const groups = [tp / attentionRanks(setup), tp].flatMap((width) => [width, width * pp]);
  const suits = (share: number) =>
    gpus % share === 0 && groups.every((group) => group % share === 0 || share % group === 0);
  return gpus / (range(gpusPerNode, 1, -1).find(suits) ?? 1);
}

/** Why the study's launcher cannot start a cell that is larger than a node. */
export function nodeProblem(setup: Setup, context: Context): string | undefined {
  if (!context.launch) return undefined;
  const { launcher, engine } = context.launch;
  const [gpus, perNode] = [gpusOf(setup), gpusPerNodeOf(setup, context)];
  // A command template on this host may reach other nodes by its own means.
  if (gpus <= perNode || (launcher === "local" && isTemplate(engine))) return undefined;
  const obstacle = isTemplate(engine)
    ? "a command template runs on one node"
    : (whyOneNode(engine, setup) ?? `the launcher ${launcher} does not span nodes`);
  const size = `it needs ${counted(gpus, "GPU")}, a node has ${perNode} (--gpus-per-node)`;
  return obstacle ? `${size}, and ${obstacle}` : undefined;
}

/** Why the engine cannot spread this server over nodes, as a clause. */
export function whyOneNode(kind: string, setup: Setup): string | undefined {
  const { nodes, title } = engineFor(kind);
  return nodes ? nodes.obstacle?.(setup) : `${title} runs on one node`;
}
