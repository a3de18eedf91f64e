/** `tune init`: a commented study file to start from. */
import { writeFileSync } from "node:fs";
import { dirname, relative } from "node:path";
import { codeOf, InputError } from "../domain/errors.js";
import { shellLine } from "../domain/phrases.js";
import { parseSlo } from "../domain/slo.js";
import { bundled } from "../io/package-files.js";
import { writeError } from "../io/write-files.js";
import type { Flags } from "./options.js";
import { print, printJson } from "./output.js";

export function initCommand(path = "tune.yaml", flags: Flags): void {
  try {
    writeFileSync(path, starterStudy(path, flags), { flag: "wx" });
  } catch (error) {
    if (codeOf(error) === "EEXIST")
      throw new InputError(`${path} already exists; edit it, or name another file`);
    throw error instanceof InputError ? error : writeError(path, error);
  }
  if (flags.json) printJson({ path });
  else {
    const tune = shellLine(path === "tune.yaml" ? ["tune"] : ["tune", "--config", path]);
    print(`Wrote ${path}. Put your model, GPU and workload in it, then run:`);
    print(
      `  ${tune}                 a simulated plan, with no GPU\n  ${tune} --engine vllm   launch, measure and prove it`,
    );
  }
}

function starterStudy(path: string, flags: Flags): string {
  const { model = "Qwen/Qwen3-8B", gpu = "H100", gpus = 4, inputLen = 1024, outputLen = 256 } = flags;
  const terms = parseSlo(flags.slo ?? "ttft_p95<500,tpot_p90<50").text.split(",");
  const quoted = JSON.stringify;
  return `# yaml-language-server: $schema=${relative(dirname(path), bundled("study.schema.json"))}
# Flags override this file, and its paths are relative to it.

model: ${quoted(model)}
# model_config: config.json     # for a model that is neither in the catalog nor in the Hugging Face cache
gpu: ${quoted(gpu)}
gpus: ${gpus}                         # the most that may be used

slo: [${terms.map((term) => quoted(term)).join(", ")}]
objective: throughput           # output tokens/s per GPU; or cost, with gpu_price

workload:
  input_len: ${inputLen}
  output_len: ${outputLen}
  # dataset: prompts.jsonl      # real prompts, which let speculation be tried
  # trace: traffic.jsonl        # timed requests, in place of the two lengths

# The settings to try follow from all this; tune --engine vllm --dry-run lists them.
# Any flag of the engine can be added, or put under space to try nothing else.
# extra_space:
#   attention_backend: [FLASHINFER]

# Results that you already have. They calibrate the simulator and save trials.
# measurements: [results/]

# With an engine, tune launches servers and measures them. Without one, it recommends from
# the measurements above, or else plans by simulation.
# engine:
#   kind: vllm
#   args: [--max-model-len, "8192"]

budget:
  trials: 40
  # time: 3h
  # gpu_hours: 8

# For the report.
# baseline: --tensor-parallel-size 2 --max-num-seqs 256
# demand: 40                    # requests/s to size a fleet for
# gpu_price: 2.5                # dollars per GPU-hour
`;
}
