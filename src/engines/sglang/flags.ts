import { invert, omit } from "es-toolkit";
import { NO_CONNECTOR } from "../../domain/knobs.js";
import type { Cell, Point, Setup } from "../../domain/point.js";
import { attentionRanks, copiesOf, DEFAULT_OFFLOAD_GIB, speculates } from "../../domain/serving.js";
import type { Flag, Flags } from "../engine.js";
import { cannotExpress, DRAFT_KNOBS, draftOf, flagNameOf, isNone } from "../flags.js";
import { isBefore } from "../versions.js";
import { KNOWN_FLAGS } from "./known-flags.js";

/** Release 1.0 refuses --disable-cuda-graph and --enable-dp-attention, which all before it take. */
const isOld = ({ engine_version: version }: Setup) => isBefore(version, 1);

const ALGORITHMS: Readonly<Record<string, string>> = { mtp: "NEXTN", draft_model: "STANDALONE" };
/** The few switches that have an off form, and are not off by default. */
const NEGATABLE =
  /^--(?:enable-(?:tf32-matmul|tp-lm-head-all-to-all|fused-qk-norm-rope|decoder-swa-bounded-replay|dsa-fused-indexer|megamoe-for-layernorm-sp|flashmla-prefill-token-packing)|dcp-replicate-q-proj|speculative-enable-w4a4-mxfp4-megamoe|mm-enable-dp-encoder|experts-shared-outer-loras|dllm-fdfo|ple-offload-embedding|allow-local-media-files)$/;
/** Flags for which `none` is a choice of its own. */
const TAKES_NONE = /(?:grammar|a2a)-backend$|-retraction-backup$/;
const GB_PER_GIB = 2 ** 30 / 1e9;

const ranksOf = ({ tp = 1, pp = 1 }: Point) => tp * pp;

function attentionFlags(setup: Setup): Flag[] {
  const ranks = attentionRanks(setup);
  if (copiesOf(setup) > 1)
    throw cannotExpress("SGLang", "dp", `${setup.dp} with DP attention`, "use a dp that divides tp");
  if (isOld(setup)) return [{ name: "--dp-size", value: ranks }, { name: "--enable-dp-attention" }];
  return [{ name: "--attn-dp-size", value: ranks }];
}

/** A chain of K drafts is K steps of one branch, and SGLang counts the token that follows them too. */
function draftFlags(setup: Setup): Flag[] {
  if (!speculates(setup)) return [];
  const { method = "eagle", model, tokens } = draftOf(setup);
  const shape = {
    speculative_algorithm: ALGORITHMS[method] ?? method.toUpperCase(),
    speculative_draft_model_path: model,
    ...(method !== "ngram" && {
      speculative_num_steps: setup.speculative_num_steps ?? tokens,
      speculative_eagle_topk: setup.speculative_eagle_topk ?? 1,
    }),
    speculative_num_draft_tokens:
      setup.speculative_num_draft_tokens ?? Number(setup.speculative_num_steps ?? tokens) + 1,
  };
  return Object.entries(shape).flatMap(([knob, value]) =>
    value === undefined ? [] : { name: `--${knob.replaceAll("_", "-")}`, value: String(value) },
  );
}

/** --hicache-size is in whole GB, for each rank. */
function hostCacheFlags(setup: Setup): Flag[] {
  const gib =
    setup.kv_offloading_size ?? ((setup.hicache_ratio ?? setup.hicache_size) ? 0 : DEFAULT_OFFLOAD_GIB);
  const size = gib && Math.max(1, Math.round((gib * GB_PER_GIB) / ranksOf(setup)));
  return [
    { name: "--enable-hierarchical-cache" },
    ...(size ? [{ name: "--hicache-size", value: size }] : []),
  ];
}

function readLayout({ attn_dp_size: size, ep_size: experts, ...values }: Cell): Cell {
  const tp = values.tp ?? 1;
  const ranks = Number(size) > 1 ? Number(size) : values.enable_dp_attention ? (values.dp ?? 1) : undefined;
  const rest = ranks === undefined ? values : omit(values, ["dp", "enable_dp_attention"]);
  return {
    ...rest,
    ...(Number(ranks) > 1 && { enable_dp_attention: true, ...(ranks !== tp && { dp: ranks }) }),
    ...(Number(experts) > 1 && (experts === tp ? { enable_expert_parallel: true } : { ep_size: experts })),
  };
}

function readDraft({ speculative_method: algorithm, speculative_model: model, ...values }: Cell): Cell {
  if (algorithm === undefined) return values;
  const {
    speculative_num_steps: steps,
    speculative_eagle_topk: branches = 1,
    speculative_num_draft_tokens: width,
  } = values;
  const named = invert(ALGORITHMS)[algorithm.toUpperCase()] ?? algorithm.toLowerCase();
  // EAGLE with no draft model runs the model's own MTP layers.
  const method = named === "eagle" && model === undefined ? "mtp" : named;
  const tokens = method === "ngram" || steps === undefined ? Number(width) - 1 : Number(steps);
  const isChain = method === "ngram" || (branches === 1 && (width ?? tokens + 1) === tokens + 1);
  const shape = isChain ? ["speculative_eagle_topk", "speculative_num_draft_tokens"] : [];
  return {
    ...omit(values, ["speculative_num_steps", ...shape]),
    speculative_method: method,
    ...(model !== undefined && { speculative_model: model }),
    ...(tokens > 0 && { num_speculative_tokens: tokens }),
  };
}

function readCaches({ enable_hierarchical_cache: isTiered, hicache_size: size, ...values }: Cell): Cell {
  const { enable_prefix_caching: isDisabled, max_num_batched_tokens: chunk } = values;
  return {
    ...(chunk === -1
      ? { ...omit(values, ["max_num_batched_tokens"]), enable_chunked_prefill: false }
      : values),
    ...(isDisabled !== undefined && { enable_prefix_caching: !isDisabled }),
    ...(isTiered === true && { kv_connector: "offloading" }),
    ...(isTiered === true &&
      Number(size) > 0 && { kv_offloading_size: Math.round((Number(size) * ranksOf(values)) / GB_PER_GIB) }),
  };
}

function readGraphs(values: Cell): Cell {
  const switches = ["decode", "prefill"].map(
    (phase) => [`disable_${phase}_cuda_graph`, `cuda_graph_backend_${phase}`] as const,
  );
  const isEager = switches.every(([off, backend]) => values[off] === true || values[backend] === "disabled");
  return isEager ? { ...omit(values, switches.flat()), enforce_eager: true } : values;
}

export const flags: Flags = {
  names: {
    tp: "--tp-size",
    pp: "--pp-size",
    dp: "--dp-size",
    max_num_seqs: "--max-running-requests",
    max_num_batched_tokens: "--chunked-prefill-size",
    max_model_len: "--context-length",
    enforce_eager: "--disable-cuda-graph",
    enable_prefix_caching: "--disable-radix-cache",
    // It counts only the weights and the KV cache, so the same share leaves a larger cache than in vLLM.
    gpu_memory_utilization: "--mem-fraction-static",
    block_size: "--page-size",
    speculative_method: "--speculative-algorithm",
    speculative_model: "--speculative-draft-model-path",
  },
  aliases: {
    "--tp": "--tp-size",
    "--pp": "--pp-size",
    "--dp": "--dp-size",
    "--ep": "--ep-size",
    "--tensor-parallel-size": "--tp-size",
    "--pipeline-parallel-size": "--pp-size",
    "--data-parallel-size": "--dp-size",
    "--expert-parallel-size": "--ep-size",
    "--attention-data-parallel-size": "--attn-dp-size",
    "--speculative-draft-model": "--speculative-draft-model-path",
    "--enable-hicache": "--enable-hierarchical-cache",
  },
  groups: [
    [
      ["enforce_eager"],
      [
        "--disable-decode-cuda-graph",
        "--disable-prefill-cuda-graph",
        "--cuda-graph-backend-decode",
        "--cuda-graph-backend-prefill",
      ],
    ],
    [["enable_dp_attention"], ["--attn-dp-size", "--dp-size"]],
    [["enable_expert_parallel"], ["--ep-size"]],
    [["enable_chunked_prefill"], ["--chunked-prefill-size"]],
    [
      ["kv_connector", "kv_offloading_size"],
      ["--enable-hierarchical-cache", "--hicache-size", "--hicache-ratio"],
    ],
    [
      DRAFT_KNOBS,
      [
        "--speculative-algorithm",
        "--speculative-draft-model-path",
        "--speculative-num-steps",
        "--speculative-eagle-topk",
        "--speculative-num-draft-tokens",
      ],
    ],
  ],
  known: KNOWN_FLAGS,
  unmistakable: [
    "--max-running-requests",
    "--chunked-prefill-size",
    "--disable-cuda-graph",
    "--mem-fraction-static",
    "--speculative-algorithm",
  ],
  model: (model) => ["--model-path", model],

  write(knob, value, setup) {
    const name = flagNameOf(flags, knob);
    if (["dp", "enable_dp_attention"].includes(knob) && attentionRanks(setup) > 1)
      return attentionFlags(setup);
    if (DRAFT_KNOBS.includes(knob)) return draftFlags(setup);
    switch (knob) {
      case "enable_dp_attention":
        return [];
      case "enable_expert_parallel":
        return value && setup.ep_size === undefined ? [{ name: "--ep-size", value: setup.tp ?? 1 }] : [];
      case "kv_offloading_size":
        return value ? hostCacheFlags(setup) : [];
      case "kv_connector":
        if (value === NO_CONNECTOR) return [];
        if (value === "offloading" || value === "hicache") return hostCacheFlags(setup);
        throw cannotExpress(
          "SGLang",
          knob,
          value,
          "most connectors are vLLM's: use offloading for its host cache, or nixl or mooncake in a pair",
        );
      case "enforce_eager":
        if (!value) return [];
        return isOld(setup)
          ? [{ name }]
          : [{ name: "--disable-decode-cuda-graph" }, { name: "--disable-prefill-cuda-graph" }];
      case "enable_chunked_prefill":
        return value ? [] : [{ name: "--chunked-prefill-size", value: -1 }];
      case "max_num_batched_tokens":
        return [
          {
            name: setup.enable_chunked_prefill === false ? "--max-prefill-tokens" : name,
            value: Number(value),
          },
        ];
      case "enable_prefix_caching":
        return value ? [] : [{ name }];
      case "kv_cache_dtype":
        // vLLM's fp8 is E4M3, and SGLang knows it only by that name.
        return [{ name, value: value === "fp8" ? "fp8_e4m3" : String(value) }];
      default:
        if (value === false) return NEGATABLE.test(name) ? [{ name: `--no-${name.slice(2)}` }] : [];
        if (isNone(value) && !TAKES_NONE.test(name)) return [];
        return [value === true ? { name } : { name, value }];
    }
  },

  read: (values) => readGraphs(readCaches(readDraft(readLayout(values)))),
};
