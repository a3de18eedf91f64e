import { schedulersOf } from "../../domain/serving.js";
import type { Nodes } from "../engine.js";

/** From these flags vLLM works out each node's data-parallel ranks too, so they serve for TP, PP and wide EP alike. */
export const nodes: Nodes = {
  flags: ({ count, rank, head, port }, setup) => [
    ...["--nnodes", `${count}`, "--node-rank", `${rank}`, "--master-addr", head],
    ...(port ? ["--master-port", `${port}`] : []),
    ...(port && schedulersOf(setup) > 1 ? ["--data-parallel-rpc-port", `${port + 1}`] : []),
    ...(rank === 0 ? [] : ["--headless"]),
  ],
  addressVariable: "VLLM_HOST_IP",
};
