/** vLLM's defaults and its use of memory, by release. A release that is not known is taken to be the newest. */
import type { Point } from "../../domain/point.js";
import { DEFAULT_OFFLOAD_GIB, offloads, schedulersOf } from "../../domain/serving.js";
import { type CompileCache, type GpuSize, type MemoryRule, type Traits, USUAL_TRAITS } from "../traits.js";
import { isBefore } from "../versions.js";

const GIB = 2 ** 30;
/** vLLM batches more by default from these sizes on, the A100 excepted from the first. */
const [LARGE_GPU_GB, HUGE_GPU_GB] = [70, 160];

/** The largest tier came with release 0.28. */
export function batchDefaults({ name, memoryGb }: GpuSize, version?: string) {
  if (memoryGb >= HUGE_GPU_GB && !isBefore(version, 0, 28))
    return { max_num_seqs: 1024, max_num_batched_tokens: 16_384 };
  return memoryGb >= LARGE_GPU_GB && !/a100|gb10/i.test(name)
    ? { max_num_seqs: 1024, max_num_batched_tokens: 8192 }
    : { max_num_seqs: 256, max_num_batched_tokens: 2048 };
}

/**
 * The extensible cache is sized from the memory that is free after warm-up. It is the default in 0.35, the first release
 * in whose source it was seen. NIXL (which a pair uses unless told otherwise) and LMCache's server switch it off.
 */
function hasExtensibleCache(cell: Point): boolean {
  const connector = String(cell.kv_connector);
  const usesNixl = /nixl/i.test(connector) || (cell.pair_side !== undefined && !/mooncake/i.test(connector));
  const isOffByDefault = isBefore(cell.engine_version, 0, 35) || usesNixl || /LMCacheMP/.test(connector);
  return Boolean(cell.enable_extensible_kv_cache ?? !(cell.disable_extensible_kv_cache || isOffByDefault));
}

/** The figures are those of config/cache.py and v1/worker/extensible_kv_cache.py. */
function memory(cell: Point): MemoryRule {
  if (hasExtensibleCache(cell))
    return { share: 1, marginBytes: (activationBytes) => Math.max(GIB, 0.75 * activationBytes) };
  return { share: isBefore(cell.engine_version, 0, 20) ? 0.9 : 0.92 };
}

/** vLLM's own host tier is a file in /dev/shm, one for each data-parallel rank. LMCache's is ordinary memory. */
export function sharedMemoryGib(cell: Point): number {
  const isOwnTier = offloads(cell) && /offload/i.test(cell.kv_connector ?? "offloading");
  return isOwnTier ? (cell.kv_offloading_size ?? DEFAULT_OFFLOAD_GIB) * schedulersOf(cell) : 0;
}

/** vLLM hashes every field of its configuration but those that a `compile_factors` method in config/ leaves out. */
const NOT_IN_COMPILE_KEY = [
  ...[
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "num_gpu_blocks_override",
    "enable_extensible_kv_cache",
  ],
  ...["enable_prefix_caching", "prefix_caching_hash_algo", "enable_chunked_prefill", "async_scheduling"],
  ...["max_num_active_seqs", "max_num_scheduled_tokens", "watermark", "scheduling_policy", "stream_interval"],
  ...["long_prefill_token_threshold", "prefill_schedule_interval", "api_server_count", "tokenizer_mode"],
];

const compileCache: CompileCache = {
  variable: "VLLM_CACHE_ROOT",
  folder: "vllm",
  compiles: (cell) => cell.enforce_eager !== true,
  ignoredKnobs: () => NOT_IN_COMPILE_KEY,
};

export const traits: Traits = {
  ...USUAL_TRAITS,
  isFamiliar: true,
  checksTokenBudget: true,
  memory,
  compileCache,
};
