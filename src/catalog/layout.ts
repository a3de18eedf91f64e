/** How an ordinary cell, or one worker of a pair, spreads a model over its GPUs. */

import { gpusOf, numberAt, type Setup } from "../domain/point.js";
import {
  attentionRanks,
  copiesOf,
  gpusNeeded,
  isPair,
  SIDES,
  type Side,
  workerOf,
  workersOn,
} from "../domain/serving.js";
import { engineTraitsOf } from "../engines/registry.js";
import type { ModelSpec } from "./model-spec.js";

export interface Layout {
  /** The GPUs that split one copy of the attention and the other dense weights. */
  readonly tp: number;
  readonly pp: number;
  /** Such copies that share one set of experts. Each has its own requests and cache, and all step together. */
  readonly ranks: number;
  /** Whole copies of all that. */
  readonly replicas: number;
  /** Each GPU holds some experts whole. Otherwise it holds a slice of every expert. */
  readonly expertParallel: boolean;
}

/** Kernels take no narrower slice of an expert. Attention ranks that would need one can only hold experts whole. */
const THINNEST_SLICE = 128;

/** A knob's value as a whole number; undefined unless it is at least 1. */
export function countAt(setup: Setup, key: string): number | undefined {
  const value = numberAt(setup, key) ?? 0;
  return value >= 1 ? Math.floor(value) : undefined;
}

/** A cell that states its GPU count and no parallelism is taken to shard one model over all of them. */
function impliedTp(setup: Setup): number {
  return Math.max(1, Math.floor(setup.tp ?? gpusOf(setup) / gpusNeeded(setup)));
}

/** One side of a pair as an ordinary cell, whose replicas are the side's workers. `pair_side` tells it from one that serves alone. */
export function sideOf(pair: Setup, side: Side): Setup {
  const worker = workerOf({ ...pair, tp: impliedTp(pair) }, side);
  return { ...worker, pair_side: side, gpus: workersOn(pair, side) * gpusNeeded(worker) };
}

/** The cell itself, or both sides of a pair. */
export function sidesOf(setup: Setup): Setup[] {
  return isPair(setup) ? SIDES.map((side) => sideOf(setup, side)) : [setup];
}

/** Of a pair, that of its decode side. */
export function layoutOf(setup: Setup, model: ModelSpec): Layout {
  if (isPair(setup)) return layoutOf(sideOf(setup, "decode"), model);
  const [width, pp] = [impliedTp(setup), countAt(setup, "pp") ?? 1];
  const within = attentionRanks({ ...setup, tp: width });
  const pooled =
    model.experts && engineTraitsOf(setup).poolsExperts ? Math.max(1, Math.floor(copiesOf(setup))) : 1;
  const isTooThin =
    within * pooled > 1 && (model.experts?.intermediate ?? 0) < THINNEST_SLICE * width * pooled;
  return {
    tp: width / within,
    pp,
    ranks: within * pooled,
    replicas: Math.max(1, Math.floor(gpusOf(setup) / (width * pp * pooled))),
    expertParallel: model.experts !== undefined && (setup.enable_expert_parallel === true || isTooThin),
  };
}

/** What `dp` is where it does not count independent copies of the model. */
export function sharedExpertsInWords(setup: Setup, model: ModelSpec | undefined): string | undefined {
  if (!model?.experts || isPair(setup) || !countAt(setup, "dp") || setup.dp === 1) return undefined;
  const { ranks, replicas } = layoutOf(setup, model);
  if (ranks === 1 || replicas > 1) return undefined;
  return (
    `DP ${setup.dp} is one server, not ${setup.dp} replicas: its ranks have their own requests and caches, ` +
    "but share one set of experts, so they step and fail together"
  );
}
