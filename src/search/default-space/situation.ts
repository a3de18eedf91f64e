/** The facts from which a default space follows: the model, the GPU, the engine, the workload and the host. */
import { isNotNil } from "es-toolkit";
import { gpuOf } from "../../catalog/gpus.js";
import { kvCacheOf, likelyCacheBytes } from "../../catalog/memory.js";
import { modelOf } from "../../catalog/models.js";
import { gpusPerNodeOf } from "../../catalog/nodes.js";
import { ruleOut } from "../../catalog/rule-out.js";
import type { Cell, Point, Setup } from "../../domain/point.js";
import type { Slo } from "../../domain/slo.js";
import { TP_SIZES } from "../../domain/space.js";
import { type Context, withFixedKnobs } from "../../domain/study-context.js";
import { meanPromptLen, type Workload } from "../../domain/workload.js";
import type { Engine } from "../../engines/engine.js";
import type { EngineSpace } from "../../engines/space.js";
import { batchDefaults } from "../../engines/vllm/traits.js";

export interface Given {
  /** What all cells share: the scenario, one kind of GPU, the engine's release, and the study's `set`. */
  readonly base: Setup;
  readonly context: Context;
  readonly engine: Engine;
  readonly engineSpace: EngineSpace;
  readonly workload?: Workload;
  readonly slo: Slo;
  /** The most GPUs that a cell may take. */
  readonly gpus: number;
  /** Today's configuration. */
  readonly baseline?: Point;
  /** The study limits what the answers may lose, so knobs that lose precision may be tried. */
  readonly allowsLoss: boolean;
  /** The cells are simulated, so nothing needs to be installed. */
  readonly isSimulated: boolean;
  /** The Python packages that the engine is known to have. */
  readonly packages: readonly string[];
  readonly hostMemoryGib?: number;
}

export type Situation = ReturnType<typeof situationOf>;

const STAGES = [2, 3, 4];

export function situationOf(given: Given) {
  const { base, context, workload, gpus, allowsLoss } = given;
  const [model, gpu] = [modelOf(base, context), gpuOf(base, context)];
  const setupOf = (cell: Cell): Setup => withFixedKnobs({ ...cell, ...base } as Setup, context);
  const starts = (cell: Cell) => ruleOut(setupOf(cell), context) === undefined;
  const promptLen = workload ? meanPromptLen(workload) : 0;
  const length = promptLen + (workload?.outputLen ?? 0) / 2;

  /** The first way in which the model starts on a layout, from the plainest. Undefined where there is none. */
  const fitted = (layout: Cell): Cell | undefined => {
    const spreads: Cell[] = model?.experts
      ? [{}, { enable_expert_parallel: true }, { enable_expert_parallel: true, enable_dp_attention: true }]
      : [{}];
    const precisions: Cell[] = allowsLoss ? [{}, { quantization: "fp8", kv_cache_dtype: "fp8" }] : [{}];
    return precisions
      .flatMap((precision) => spreads.map((spread) => ({ ...layout, ...spread, ...precision })))
      .find(starts);
  };
  const sizes = TP_SIZES.filter((tp) => tp <= gpus);
  const nodeGpus = gpusPerNodeOf(base, context);
  const linkedGpus = gpu?.linkedGpus ?? nodeGpus;
  const starting = (layouts: Cell[]) => layouts.map(fitted).filter(isNotNil);
  const near = sizes.filter((tp) => tp <= linkedGpus);
  const linked = starting(near.map((tp) => ({ tp })));
  // Attention ranks exchange only the experts' tokens, which a network can carry. Dense TP needs the interconnect.
  const mayGoWide = linked.length === 0 || (model?.experts && (given.isSimulated || context.gpusPerNode));
  const wide = starting(sizes.filter((tp) => tp > linkedGpus && mayGoWide).map((tp) => ({ tp })));
  const pipelines = near.flatMap((tp) => STAGES.filter((pp) => tp * pp <= gpus).map((pp) => ({ tp, pp })));
  const staged = linked.length === 0 ? starting(pipelines) : [];
  /** Those on which the model starts, narrowest first. */
  const layouts = [...linked, ...staged, ...wide];

  /** The KV cache of one attention rank. Undefined where the model, the GPU or the workload is unknown. */
  const cacheOf = (cell: Cell | undefined) => {
    if (!cell || !model || !gpu || length === 0) return undefined;
    const { max_num_seqs: maxSeqs, max_num_batched_tokens: tokenBudget } = batchDefaults(gpu);
    const { kvTokens } = kvCacheOf(setupOf(cell), model, gpu, length, { maxSeqs, tokenBudget });
    const bytes = likelyCacheBytes(setupOf(cell), model, gpu, { maxSeqs, tokenBudget });
    return { tokens: kvTokens, sequences: kvTokens / length, shareOfMemory: bytes / gpu.memoryBytes };
  };

  return {
    ...given,
    model,
    gpu,
    setupOf,
    promptLen,
    length,
    sizes,
    nodeGpus,
    layouts,
    cacheOf,
    /** The engine's values for knobs that are left out, as far as they are known. */
    defaults: given.engine.defaults(gpu),
    smallestCache: cacheOf(layouts[0]),
    largestCache: cacheOf(layouts.at(-1)),
    limitsGaps: given.slo.terms.some((term) => term.kind === "latency" && term.latency === "itl"),
    has: (packages: readonly string[]) =>
      given.isSimulated || packages.every((name) => given.packages.includes(name)),
  };
}
