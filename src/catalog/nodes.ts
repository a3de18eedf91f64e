/** How a cell that is larger than one node is divided among nodes, and when it cannot be launched so. */
import { max } from "d3-array";
import { range } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { counted } from "../domain/phrases.js";
import { gpusOf, type Setup } from "../domain/point.js";
import { attentionRanks } from "../domain/serving.js";
import type { Context } from "../domain/study-context.js";
import type { EngineConfig } from "../domain/study-schema.js";
import type { NodeRank } from "../engines/engine.js";
import { type Part, partsOf } from "../engines/processes.js";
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

/** A part runs on `count` nodes from `first` on. On each, it has `gpus` GPUs from `firstGpu` on. */
export interface Slot {
  readonly first: number;
  readonly count: number;
  readonly firstGpu: number;
  readonly gpus: number;
}

/** How a cell lies on its nodes. Clients reach node 0, the head. */
export interface Spread {
  readonly nodes: number;
  /** The GPUs in use on the fullest node. A scheduler gives each node of a job the same number. */
  readonly gpusEach: number;
  /** In the order of the cell's parts. */
  readonly slots: readonly Slot[];
}

/** The fewest nodes, filled as evenly as the cell's parts allow. Undefined for a cell that stays on one node. */
export function spreadOf(engine: EngineConfig, setup: Setup, gpusPerNode: number): Spread | undefined {
  // Where no flag divides the GPUs, as in a template, there are none to divide the server among nodes either.
  if (isTemplate(engine.kind) || engineFor(engine.kind).gpusOf(setup) <= gpusPerNode) return undefined;
  if (whyOneNode(engine.kind, setup)) return undefined;
  const parts = partsOf(engine, setup);
  return range(1, gpusPerNode + 1)
    .map((room) => packed(parts, gpusPerNode, room))
    .reduce((best, spread) => (spread.nodes < best.nodes ? spread : best));
}

/** Each part goes to the first node that stays within `room` GPUs. One that is larger than a node takes nodes of its own. */
function packed(parts: readonly Part[], gpusPerNode: number, room: number): Spread {
  const used: number[] = [];
  const slots = parts.map((part) => {
    if (part.role === "router") return { first: 0, count: 1, firstGpu: 0, gpus: 0 };
    const count = nodesFor(part.setup, gpusPerNode);
    const first = range(used.length).find((node) => (used[node] ?? 0) + part.gpus <= room) ?? used.length;
    const firstGpu = used[first] ?? 0;
    for (const node of range(first, first + count)) used[node] = firstGpu + part.gpus;
    return { first, count, firstGpu, gpus: part.gpus / count };
  });
  return { nodes: used.length, gpusEach: max(slots, (slot) => slot.firstGpu + slot.gpus) ?? 0, slots };
}

/** The flags that make a server's process one of its `count` nodes; none for a server on one node. */
export function nodeFlags(
  { kind }: EngineConfig,
  setup: Setup,
  node: NodeRank & { count: number; size?: string },
): string[] {
  if (node.count === 1) return [];
  const obstacle = whyOneNode(kind, setup);
  if (obstacle) throw new InputError(`this configuration needs ${node.count} nodes, and ${obstacle}`);
  return engineFor(kind).nodes?.flags({ ...node, count: node.size ?? node.count }, setup) ?? [];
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
    : (whyOneNode(engine, setup) ??
      (launcher === "local" && "only the launchers slurm and kubernetes span nodes"));
  const size = `it needs ${counted(gpus, "GPU")}, a node has ${perNode} (--gpus-per-node)`;
  return obstacle ? `${size}, and ${obstacle}` : undefined;
}

/** Why the engine cannot spread this server over nodes, as a clause. */
function whyOneNode(kind: string, setup: Setup): string | undefined {
  const { nodes, title } = engineFor(kind);
  return nodes ? nodes.obstacle?.(setup) : `${title} runs on one node`;
}
