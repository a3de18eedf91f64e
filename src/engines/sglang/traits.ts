/** How SGLang differs from the usual engine. */
import { type CompileCache, type Traits, USUAL_TRAITS } from "../traits.js";

/** These change what is scheduled or stored, and no kernel's shape. */
const SCHEDULING_KNOBS = [
  ...["gpu_memory_utilization", "mem_fraction_static", "max_total_tokens", "enable_prefix_caching"],
  ...["schedule_policy", "schedule_conservativeness", "stream_interval", "enforce_eager"],
];

/**
 * SGLang has no one key. It caches each kernel by its shapes and types, so the list above is reasoned, not read from
 * its source. Only torch.compile, which is off by default, compiles for each size of batch.
 */
const compileCache: CompileCache = {
  variable: "SGLANG_CACHE_DIR",
  folder: "sglang",
  compiles: () => true,
  ignoredKnobs: (cell) => (cell.enable_torch_compile ? [] : [...SCHEDULING_KNOBS, "max_num_seqs"]),
};

export const traits: Traits = {
  ...USUAL_TRAITS,
  isFamiliar: true,
  mixesSteps: false,
  limitsAllRanks: true,
  poolsExperts: false,
  // It launches every kernel of a prefill from Python, and tunes kernels on first use.
  timings: { launch_ms: 0.45, request_ms: 20, cold_start_ms: 1000 },
  compileCache,
};
