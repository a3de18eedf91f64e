import type { EngineSpace } from "../space.js";

export const space: EngineSpace = {
  takesCommonKnobs: true,
  own: [
    {
      values: { tokenizer_worker_num: [1, 4] },
      when: "hostBinds",
      why: "one tokenizer process may not stream as fast as the GPU runs so small a model",
    },
    {
      values: { enable_mixed_chunk: [false, true] },
      when: "prefillStallsDecoding",
      why: "decoding otherwise waits for every chunk of a long prompt",
    },
    {
      values: { schedule_policy: ["fcfs", "lpm"] },
      when: "prefixesCompete",
      why: "requests whose prefix is cached can run before it is evicted",
    },
  ],
};
