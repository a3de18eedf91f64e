import { copiesOf } from "../../domain/serving.js";
import type { Nodes } from "../engine.js";

/** SGLang has no default for this port. */
const USUAL_PORT = 20_000;

export const nodes: Nodes = {
  flags: ({ count, rank, head, port = USUAL_PORT }) => [
    ...["--nnodes", `${count}`, "--node-rank", `${rank}`],
    ...["--dist-init-addr", `${head.includes(":") ? `[${head}]` : head}:${port}`],
  ],
  addressVariable: "SGLANG_HOST_IP",
  obstacle: (setup) =>
    copiesOf(setup) > 1 ? "SGLang spreads dp over nodes only with enable_dp_attention" : undefined,
};
