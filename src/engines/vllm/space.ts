import type { EngineSpace } from "../space.js";

export const space: EngineSpace = {
  takesCommonKnobs: true,
  own: [
    {
      values: { api_server_count: ["none", 4] },
      when: "hostBinds",
      why: "one API server may not stream as fast as the GPU runs so small a model",
    },
  ],
};
