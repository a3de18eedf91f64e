import { gpusOf } from "../../domain/point.js";
import { type Engine, USUAL_DEFAULTS } from "../engine.js";
import { OUT_OF_MEMORY, PORT_TAKEN, UNKNOWN_FLAG, WRONG_MODEL } from "../symptoms.js";
import { USUAL_TRAITS } from "../traits.js";
import { flags } from "./flags.js";

export const llamacpp: Engine = {
  title: "llama.cpp",
  named: /llama[\s._-]?(?:cpp|server)/i,
  starts: /llama-server$/,
  program: ["llama-server"],
  install: "install llama.cpp (conda-forge and Homebrew have it)",
  flags,
  defaults: () => ({ ...USUAL_DEFAULTS, max_num_batched_tokens: 2048, batch_size: 2048, ubatch_size: 512 }),
  space: { max_num_seqs: [1, 2, 4, 8, 16] },
  // It spreads over all the GPUs that it sees, so it needs no flag for their number.
  gpusOf,
  traits: { ...USUAL_TRAITS, spillsToHost: true },
  log: {
    symptoms: [
      [/cudaMalloc failed|failed to allocate .*buffer/, OUT_OF_MEMORY],
      [/error: invalid argument|error while handling argument|n_seq_max must be/, UNKNOWN_FLAG],
      [/failed to open GGUF file/, WRONG_MODEL],
      [/couldn't bind HTTP server socket/, PORT_TAKEN],
    ],
  },
  metrics: {
    kvUsage: ["llamacpp:kv_cache_usage_ratio"],
    running: ["llamacpp:requests_processing"],
    waiting: ["llamacpp:requests_deferred"],
    promptTokens: ["llamacpp:prompt_tokens_total"],
    outputTokens: ["llamacpp:tokens_predicted_total"],
  },
  server: { owner: "llamacpp", infoPages: ["props"] },
  keyVariable: "LLAMA_API_KEY",
};
