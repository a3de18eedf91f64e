import type { EngineSpace } from "../space.js";

export const space: EngineSpace = {
  takesCommonKnobs: false,
  own: [
    {
      values: { max_num_seqs: [1, 2, 4, 8, 16] },
      when: "always",
      why: "more slots serve more requests, and each more slowly",
    },
  ],
};
