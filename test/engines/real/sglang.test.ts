/** SGLang's own parser, HTTP server, tokenizer, scheduler, radix cache and sampler, over a stand-in model. */
import { delimiter, join } from "node:path";
import { describe } from "vitest";
import { ROOT } from "../../support/cli.js";
import { hasEngines, MODEL } from "../../support/real-engines.js";
import { set, testEngine } from "./every-engine.js";

describe.skipIf(!hasEngines)("real SGLang", { timeout: 1_200_000 }, () => {
  testEngine({
    kind: "sglang",
    env: { PATH: `${join(ROOT, "test/support/sglang/bin")}${delimiter}${process.env.PATH}` },
    version: "1.0.1",
    contextFlag: "--context-length",
    exported: `python3 -m sglang.launch_server --model-path ${MODEL} --context-length 512 --max-running-requests 8`,
    port: 30000,
    failures: [
      ["no room for the cache", set({ mem_fraction_static: 0.05 }), /leave no GPU memory for the KV cache/],
    ],
    core: { name: "sglang::scheduler", message: /scheduler ended with no error of its own/ },
  });
});
