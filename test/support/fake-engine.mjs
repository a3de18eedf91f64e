/**
 * The test server as an engine to launch, with the ways in which real ones start and stop badly.
 * It appends a line about each launch to the file that FAKE_ENGINE_RECORD names.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { joinRanks } from "./fake-ranks.mjs";
import { startTestServer } from "./test-server.mjs";

const HEADS = 32;
/** As with real faults, the worse its answers, the faster a server is. */
const SPEEDUPS = { ties: 2, worse: 8, bang: 8, empty: 8 };

const texts = [
  "host",
  "port",
  "tensor-parallel-size",
  "served-model-name",
  "api-key",
  "max-model-len",
  "tpot-ms",
  "startup-ms",
  "kv-tokens",
  "say",
  "answers",
  "nnodes",
  "node-rank",
  "master-addr",
  "master-port",
];
const faults = [
  "crash-over",
  "crash-in-batch",
  "fail-start",
  "crash-after",
  "deaf-after",
  "last-words",
  "fail-once",
  "hold-while",
  "rank-fails",
];
const { values: flags, positionals } = parseArgs({
  strict: false,
  options: Object.fromEntries([...texts, ...faults].map((name) => [name, { type: "string" }])),
});
const { env } = process;

/** As vLLM's do, these overwrite their environment. The second also leaves the process group. */
function startWorkers() {
  const script = "trap '' TERM; echo; exec sleep 600";
  const start = async (detached) => {
    const worker = spawn("/bin/sh", ["-c", script], {
      detached,
      env: {},
      stdio: ["ignore", "pipe", "inherit"],
    });
    await once(worker.stdout, "data");
    return worker.pid;
  };
  return Promise.all([false, true].map(start));
}

function exitWith(line) {
  console.error(line.replaceAll("\\n", "\n"));
  process.exit(1);
}

if (flags["ignore-sigterm"]) process.on("SIGTERM", () => {});
const workers = flags.workers ? await startWorkers() : [];
const launch = {
  pid: process.pid,
  runner: process.ppid,
  workers,
  argv: process.argv.slice(2),
  host: flags.host,
  port: Number(flags.port),
  devices: env.CUDA_VISIBLE_DEVICES,
  sidePort: env.VLLM_NIXL_SIDE_CHANNEL_PORT,
  address: env.VLLM_HOST_IP,
  note: env.NOTE,
  cwd: process.cwd(),
};
appendFileSync(env.FAKE_ENGINE_RECORD, `${JSON.stringify(launch)}\n`);

// Real engines print their arguments as they start.
console.log(`\u001b[1;36m(APIServer pid=${process.pid})\u001b[0m args: ${flags["api-key"]} ${launch.note}`);
await sleep(Number(flags["startup-ms"] ?? 0));
while (flags["hold-while"] && existsSync(flags["hold-while"])) await sleep(20);
if (HEADS % Number(flags["tensor-parallel-size"] ?? 1) !== 0) {
  exitWith(
    `ValueError: Total number of attention heads (${HEADS}) must be divisible by tensor parallel size`,
  );
}
if (flags["fail-start"]) exitWith(flags["fail-start"]);
if (flags["fail-once"] && !existsSync(`${env.FAKE_ENGINE_RECORD}.failed`)) {
  writeFileSync(`${env.FAKE_ENGINE_RECORD}.failed`, "");
  exitWith(flags["fail-once"]);
}
const step = flags.nnodes && (await joinRanks(flags));
console.log(`INFO GPU KV cache size: ${flags["kv-tokens"] ?? "123,456"} tokens\n${flags.say ?? ""}`);

const server = await startTestServer({
  host: flags.host,
  port: launch.port,
  model: flags["served-model-name"] ?? positionals[0],
  apiKey: flags["api-key"] ?? env.VLLM_API_KEY ?? "",
  maxModelLen: Number(flags["max-model-len"]) || 4096,
  ttftMs: 5,
  answers: flags.answers,
  tpotMs: Number(flags["tpot-ms"] ?? 1) / (SPEEDUPS[flags.answers] ?? 1),
  onRequest({ number, promptTokens }) {
    step?.();
    // These two faults spare a cell whose tpot-ms is 20 or more, so that a search has a slower cell to fall back on.
    const isTight = server.options.tpotMs < 20;
    if (isTight && (promptTokens > flags["crash-over"] || server.stats.inFlight >= flags["crash-in-batch"]))
      exitWith("torch.OutOfMemoryError: CUDA out of memory.");
    if (number === Number(flags["crash-after"])) exitWith(flags["last-words"] ?? "Segmentation fault");
    if (number === Number(flags["deaf-after"])) {
      setInterval(() => {}, 1000);
      server.close();
    }
  },
}).catch((error) =>
  exitWith(`OSError: ${error.code === "EADDRINUSE" ? "Address already in use" : error.message}`),
);
