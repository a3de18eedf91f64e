/**
 * The fake engine's part as one of several nodes, under vLLM's flags. The head is not ready until the others have
 * connected to it, and any rank dies with its peer. With `--rank-fails start` or `load`, a worker off the head runs out
 * of memory. Under load its process then lives on, as vLLM's does.
 */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory";

function dieWith(peer) {
  peer
    .on("error", () => {})
    .on("close", () => {
      console.error("EngineCore encountered a fatal error.\nRuntimeError: Connection closed by peer");
      process.exit(1);
    });
  return peer.resume();
}

/** Resolves on the head only, with a function that gives the others a step of work. */
export async function joinRanks(flags) {
  const [host, port] = [flags["master-addr"], Number(flags["master-port"])];
  if (!flags.headless) {
    const peers = [];
    createServer((peer) => peers.push(dieWith(peer))).listen(port, host);
    while (peers.length < flags.nnodes - 1) await sleep(20);
    await Promise.all(peers.map((peer) => peer.bytesRead || once(peer, "data")));
    return () => peers.map((peer) => peer.write("step"));
  }
  let head;
  do {
    await sleep(50);
    head = connect(port, host);
  } while (!(await once(head, "connect").catch(() => false)));
  if (flags["rank-fails"] === "start") {
    // The head hears of it, and is dead, before this process has said why.
    head.destroy();
    process.on("SIGTERM", () => {});
    await sleep(1000);
    console.error(OUT_OF_MEMORY);
    process.exit(1);
  }
  console.log(`rank ${flags["node-rank"]} has joined`);
  dieWith(head).write("ready");
  if (flags["rank-fails"] === "load")
    head.once("data", () => console.error(`WorkerProc hit an exception.\n${OUT_OF_MEMORY}`));
  await new Promise(() => {});
}
