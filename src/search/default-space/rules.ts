/**
 * When each knob joins the default space, with which values, and why. A search pays a launch for every knob that might
 * matter, so a rule offers a knob only where it can. Each list holds the engine's default, and a feature's other knobs
 * have no effect until its first one turns it on, so one change reaches it. An engine's own flags stand in its folder.
 */
import { range, uniq } from "es-toolkit";
import { kvValueBytes, weightFormatOf } from "../../catalog/precision.js";
import { NO_CONNECTOR } from "../../domain/knobs.js";
import type { Value } from "../../domain/point.js";
import { speculates } from "../../domain/serving.js";
import { ENGINE_DEFAULT } from "../../domain/space.js";
import type { Sign } from "../../engines/space.js";
import { hostTierGib, outgrowsGpuCache } from "./host-tier.js";
import type { Situation } from "./situation.js";

export interface Offer {
  /** The first knob turns the feature on. */
  readonly values: Readonly<Record<string, readonly Value[]>>;
  readonly why: string;
  /** What the user must do before it may be tried, as a remedy. */
  readonly needs?: string;
}

type Rule = (situation: Situation) => Offer | undefined;

/** A prompt that fits the smallest usual token budget stalls decoding for one step only. */
const LONG_PROMPT = 2048;
/** Below this share of a GPU's memory, the cache grows by a tenth or more with what graphs or a few points of memory free. */
const TIGHT = { forGraphs: 0.1, forShare: 0.4 };
/** The most of a GPU that operators give an engine which does not measure what is free. */
const HIGH_SHARE = 0.95;
/** Where replies copy less of their prompts, n-gram drafts are seldom kept, and only slow each step. */
const LEAST_COPIED = 0.15;
const DRAFT_TOKENS = [1, 2, 3, 5];
/** With fewer active parameters, a GPU can produce tokens faster than one process of the host streams them. */
const SMALL_MODEL = 3e9;
const MOST_WORKERS = 8;

const ascending = (values: readonly number[]) => uniq(values).sort((a, b) => a - b);
const tpsOf = ({ layouts, sizes }: Situation) =>
  layouts.length > 0 ? ascending(layouts.map(({ tp = 1 }) => tp)) : sizes;
const spreadsExperts = (situation: Situation) =>
  situation.model?.experts !== undefined && tpsOf(situation).some((tp) => tp > 1);

const tensorParallel: Rule = (situation) => ({
  values: { tp: tpsOf(situation) },
  why: "more GPUs leave more cache and shorten each step, but spend time on communication",
});

const pipelineParallel: Rule = ({ layouts }) => {
  const stages = ascending([1, ...layouts.map(({ pp = 1 }) => pp)]);
  if (stages.length === 1) return undefined;
  return { values: { pp: stages }, why: "no TP size within one node holds the model" };
};

const expertParallel: Rule = (situation) => {
  if (!spreadsExperts(situation)) return undefined;
  return {
    values: { enable_expert_parallel: [false, true] },
    why: "the model has experts, which run faster whole than in slices",
  };
};

const dpAttention: Rule = (situation) => {
  if (!spreadsExperts(situation) || Number(situation.base.dp ?? 1) > 1) return undefined;
  return {
    values: { enable_dp_attention: [false, true] },
    why: "attention ranks share the experts, and keep no copies of each other's cache",
  };
};

/** The engine's default among `others`. */
function around(usual: Value | undefined, others: readonly number[]): Value[] {
  return typeof usual === "number" ? ascending([usual, ...others]) : [ENGINE_DEFAULT, ...ascending(others)];
}

const sequences: Rule = ({ defaults: { max_num_seqs: usual }, largestCache }) => {
  const isBinding = usual !== undefined && (largestCache?.sequences ?? Number.POSITIVE_INFINITY) > usual;
  return {
    values: { max_num_seqs: around(usual, [64, 256, ...(isBinding ? [1024] : [])]) },
    why: "a smaller batch keeps steps short and spares preemptions, and a larger one serves more",
  };
};

const tokenBudget: Rule = ({ defaults: { max_num_batched_tokens: usual }, promptLen, limitsGaps }) => {
  // The largest budget differs from the next only where that cannot take two prompts in one step.
  const others = [...(limitsGaps ? [512] : []), 2048, 8192, ...(2 * promptLen > 8192 ? [16_384] : [])];
  return {
    values: { max_num_batched_tokens: around(usual, others) },
    why: "small chunks of prefill stall decoding less, and large ones give first tokens sooner",
  };
};

/** Eager mode slows every step, so it is offered only where no wider layout can make room. */
const eagerMode: Rule = ({ largestCache }) => {
  if (!largestCache || largestCache.shareOfMemory >= TIGHT.forGraphs) return undefined;
  return {
    values: { enforce_eager: [false, true] },
    why: "the weights leave so little cache that the memory of CUDA graphs counts",
  };
};

const memoryShare: Rule = ({ engine, base, smallestCache }) => {
  const isTight = smallestCache !== undefined && smallestCache.shareOfMemory < TIGHT.forShare;
  if (!isTight || engine.traits.memory(base).share >= HIGH_SHARE) return undefined;
  return {
    values: { gpu_memory_utilization: [ENGINE_DEFAULT, HIGH_SHARE] },
    why: "the cache is small, and this release leaves some of the GPU's memory unused",
  };
};

const speculation: Rule = ({ model, workload, baseline = {} }) => {
  const { texts, copiedShare = 1 } = workload?.trace ?? {};
  const today = speculates(baseline) ? baseline.speculative_method : undefined;
  const draftModel = today && baseline.speculative_model;
  const methods = draftModel
    ? [today]
    : [...(model?.hasDraftHead ? ["mtp"] : []), ...(texts && copiedShare >= LEAST_COPIED ? ["ngram"] : [])];
  if (methods.length === 0) return undefined;
  return {
    values: {
      speculative_method: ["none", ...methods],
      num_speculative_tokens: DRAFT_TOKENS,
      ...(draftModel && { speculative_model: [draftModel] }),
    },
    why: "a step can yield several tokens, drafted by the model's own head or copied from the prompt",
    // The share of drafts that are kept depends on the text, and random words would misjudge it.
    needs: texts ? undefined : "give real prompts with --dataset FILE",
  };
};

const hostTier: Rule = (situation) => {
  const { engine, layouts, isSimulated, has } = situation;
  // The simulator treats all tiers alike, so a simulation tries only the engine's own.
  const tiers = Object.entries(engine.hostTiers ?? {}).filter(([, packages]) =>
    isSimulated ? packages.length === 0 : has(packages),
  );
  if (tiers.length === 0 || !outgrowsGpuCache(situation)) return undefined;
  const spreads = spreadsExperts(situation) ? [false, true] : [false];
  const sizes = (layouts.length > 0 ? layouts : [{}]).flatMap((layout) =>
    spreads.map((isOn) => hostTierGib({ ...layout, enable_dp_attention: isOn }, situation)),
  );
  return {
    values: {
      kv_connector: [NO_CONNECTOR, ...tiers.map(([name]) => name)],
      kv_offloading_size: ascending(sizes),
    },
    why: "prompts are reused, and more of them than the GPU's cache keeps",
  };
};

const pairs: Rule = (situation) => {
  const { engine, gpus, promptLen, limitsGaps, layouts, has } = situation;
  const [narrowest = 1] = tpsOf(situation);
  const workers = Math.min(MOST_WORKERS, Math.floor(gpus / narrowest / (layouts[0]?.pp ?? 1)));
  if (!engine.pairs || workers < 2 || (promptLen <= LONG_PROMPT && !limitsGaps)) return undefined;
  const tps = tpsOf(situation).filter((tp) => tp + narrowest <= gpus);
  const { modules } = engine.pairs;
  return {
    values: {
      prefill_workers: range(workers),
      decode_workers: range(1, workers),
      ...(tps.length > 1 && { prefill_tp: tps, decode_tp: tps }),
    },
    why: "prefill stalls decoding, unless it runs on workers of its own",
    needs: has(modules)
      ? undefined
      : `install ${modules.join(" and ")}, and on a cluster list them under host.packages`,
  };
};

const ALLOW_LOSS = "add divergence<2% to the SLO";

const fp8Weights: Rule = ({ engine, model, setupOf, allowsLoss }) => {
  if (!engine.selectsPrecision || weightFormatOf(setupOf({}), model ?? {}).bits < 16) return undefined;
  return {
    values: { quantization: ["none", "fp8"] },
    why: "FP8 weights take half the memory and half the time to read",
    needs: allowsLoss ? undefined : ALLOW_LOSS,
  };
};

const fp8Cache: Rule = ({ engine, model, setupOf, allowsLoss }) => {
  if (!engine.selectsPrecision || (model && kvValueBytes(setupOf({}), model) < 2)) return undefined;
  return {
    values: { kv_cache_dtype: ["auto", "fp8"] },
    why: "an FP8 cache holds twice the tokens",
    needs: allowsLoss ? undefined : ALLOW_LOSS,
  };
};

const RULES: readonly Rule[] = [
  tensorParallel,
  pipelineParallel,
  expertParallel,
  dpAttention,
  sequences,
  tokenBudget,
  eagerMode,
  memoryShare,
  speculation,
  hostTier,
  pairs,
  fp8Weights,
  fp8Cache,
];

/** The bottlenecks that an engine's own flags relieve, as far as they can be foreseen. */
const SIGNS: Readonly<Record<Sign, (situation: Situation) => boolean>> = {
  always: () => true,
  hostBinds: ({ model }) => model !== undefined && model.activeParameters < SMALL_MODEL,
  prefillStallsDecoding: ({ promptLen, limitsGaps }) => limitsGaps && promptLen > LONG_PROMPT,
  prefixesCompete: (situation) => outgrowsGpuCache(situation),
};

export function offersIn(situation: Situation): Offer[] {
  const { takesCommonKnobs, own } = situation.engineSpace;
  // The simulator knows nothing of an engine's own flags.
  const shown = own.filter(
    ({ when }) => when === "always" || (!situation.isSimulated && SIGNS[when](situation)),
  );
  return [...(takesCommonKnobs ? RULES.flatMap((rule) => rule(situation) ?? []) : []), ...shown];
}
