import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { traits } from "../../../src/engines/vllm/traits.js";
import { ENGINES, hasEngines } from "../../support/real-engines.js";

/** The flags whose field in vLLM's configuration has another name. */
const FIELDS = { scheduling_policy: "policy", api_server_count: "_api_process_count" };

it.skipIf(!hasEngines)(
  "the installed vLLM leaves out of its compile key each knob that slotune says it does",
  () => {
    const files = ["cache", "model", "parallel", "scheduler"].map((name) =>
      join(ENGINES, `lib/python3.11/site-packages/vllm/config/${name}.py`),
    );
    const lists = files
      .map((file) => /ignored_factors[^=\n]*= \{.*?\n +\}/s.exec(readFileSync(file, "utf8"))[0])
      .join();
    const isIgnored = (knob) => lists.includes(`"${FIELDS[knob] ?? knob}",`);
    expect(traits.compileCache.ignoredKnobs({}).filter((knob) => !isIgnored(knob))).toEqual([]);
    expect(["max_num_seqs", "max_num_batched_tokens", "max_model_len"].filter(isIgnored)).toEqual([]);
  },
);
