import { gpusOf } from "../../domain/point.js";
import { type Engine, USUAL_DEFAULTS } from "../engine.js";
import { imageOf } from "../vendors.js";
import { flags } from "./flags.js";
import { log } from "./log.js";
import { metrics } from "./metrics.js";
import { nodes } from "./nodes.js";
import { pairs } from "./pairs.js";
import { traits } from "./traits.js";

export const sglang: Engine = {
  title: "SGLang",
  named: /sglang/i,
  starts: /(?:sglang serve|sglang\.launch_server)$/,
  program: ["python3", "-m", "sglang.launch_server"],
  install: "install it with `pip install sglang`",
  pythonPackage: "sglang",
  imageFor(vendor, version) {
    if (vendor === "nvidia") return imageOf("lmsysorg/sglang", version);
    // These tags also name a ROCm release and a family of GPUs, so none follows from SGLang's release alone.
    return {
      name: "lmsysorg/sglang-rocm:TAG",
      note: "Replace TAG with the build for your release, ROCm and GPU, such as v0.5.12.post1-rocm700-mi30x-20260602.",
    };
  },
  flags,
  defaults: () => USUAL_DEFAULTS,
  space: ["tp", "max_num_seqs", "max_num_batched_tokens"],
  gpusOf: (setup) => gpusOf({ ...setup, gpus: undefined }),
  nodes,
  pairs,
  hostTiers: { offloading: [] },
  traits,
  selectsPrecision: true,
  log,
  metrics,
  server: {
    owner: "sglang",
    infoPages: ["server_info", "get_server_info"],
    resetPaths: ["flush_cache"],
    plansFixedOutputs: true,
  },
  forTrials: { args: ["--enable-metrics"] },
  benchmark: "SGLang bench_serving",
};
