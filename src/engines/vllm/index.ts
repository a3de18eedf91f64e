import { gpusOf } from "../../domain/point.js";
import { type Engine, USUAL_DEFAULTS } from "../engine.js";
import { imageOf } from "../vendors.js";
import { isBefore } from "../versions.js";
import { SIDE_PORTS } from "./connectors.js";
import { flags } from "./flags.js";
import { log } from "./log.js";
import { metrics } from "./metrics.js";
import { nodes } from "./nodes.js";
import { pairs } from "./pairs.js";
import { batchDefaults, sharedMemoryGib, traits } from "./traits.js";

export const vllm: Engine = {
  title: "vLLM",
  named: /vllm/i,
  starts: /(?:vllm serve|vllm\.entrypoints\.openai\.api_server|vllm\/vllm-openai\S*)$/,
  program: ["vllm", "serve"],
  install: "install it with `pip install vllm`",
  pythonPackage: "vllm",
  imageFor: (vendor, version) =>
    imageOf(vendor === "amd" ? "vllm/vllm-openai-rocm" : "vllm/vllm-openai", version),
  flags,
  // gpu_memory_utilization is left out: its default has changed between releases.
  defaults: (gpu) => ({ ...USUAL_DEFAULTS, ...(gpu && batchDefaults(gpu)) }),
  space: ["tp", "max_num_seqs", "max_num_batched_tokens", "enforce_eager"],
  gpusOf: (setup) => gpusOf({ ...setup, gpus: undefined }),
  nodes,
  pairs,
  hostTiers: { offloading: [], lmcache: ["lmcache"] },
  contextMustFit: { hasAuto: (version) => !isBefore(version, 0, 14) },
  sharedMemoryGib,
  traits,
  selectsPrecision: true,
  log,
  metrics,
  kvInfo: {
    series: "vllm:cache_config_info",
    tokens: (label) => label("kv_cache_size_tokens") || label("num_gpu_blocks") * label("block_size"),
  },
  server: {
    owner: "vllm",
    infoPages: ["version"],
    resetPaths: ["reset_prefix_cache?reset_external=true"],
    gpuResetPaths: ["reset_prefix_cache"],
  },
  forTrials: { resetEnv: { VLLM_SERVER_DEV_MODE: "1" } },
  keyVariable: "VLLM_API_KEY",
  sidePorts: (argv) =>
    Object.values(SIDE_PORTS).filter(({ usedBy }) => argv.some((word) => usedBy.test(word))),
  benchmark: "vllm bench serve",
};
