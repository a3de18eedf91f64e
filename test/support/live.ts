/** For tests that launch servers. Runners are programs of their own, so these tests use the built code. */
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { onTestFinished, vi } from "vitest";
import type { Measurer, Trial } from "../../src/domain/measurer.js";
import { parseSlo } from "../../src/domain/slo.js";
import type { EngineConfig } from "../../src/domain/study-schema.js";
import { ROOT, scratch } from "./cli.js";

export const built = (path: string) => resolve(ROOT, process.env.SLOTUNE_DIST ?? "dist", path);

export const never = new AbortController().signal;
export const WORKLOAD = { inputLen: 16, outputLen: 4 };
export const CELL = { model: "test-model", input_len: 16, output_len: 4, tp: 1 };

export function trialOf(id: number, setup = {}): Trial {
  return { id, setup: { ...CELL, concurrency: 2, ...setup }, slo: parseSlo("ttft_p50<20000"), seed: 1 };
}

/** The first truthy answer. */
export function until<Answer>(ask: () => Answer | Promise<Answer>) {
  return vi.waitUntil(ask, { timeout: 180_000, interval: 25 });
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await new Promise((done) => server.close(done));
  return port;
}

export function jsonLines(path: string) {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  return text
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
}

/** Every file under `folder`, as one text. */
export function everythingIn(folder: string): string {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), "latin1"))
    .join("\n");
}

/** The living processes, by `ps` rather than by the code under test. */
export async function processTable() {
  const { stdout } = await execa("ps", ["-A", "-ww", "-o", "pid=,stat=,args="]);
  return stdout
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter(([, state]) => !state.startsWith("Z"))
    .map(([pid, , ...words]) => ({ pid: Number(pid), command: words.join(" ") }));
}

export async function living(pids: number[]): Promise<number[]> {
  const table = await processTable();
  return pids.filter((pid) => table.some((row) => row.pid === pid));
}

/** A run directory and a fake vLLM to launch in it. Its awkward name must survive every quoting on the way. */
export function fakeSite(args: string[] = [], engine: Partial<EngineConfig> = {}) {
  const cwd = realpathSync(scratch());
  const directory = join(cwd, "it's 100%j $run");
  mkdirSync(directory);
  const record = join(cwd, "launches.jsonl");
  const options = {
    engine: {
      kind: "vllm",
      command: [process.execPath, join(ROOT, "test/support/fake-engine.mjs")],
      args,
      ...engine,
      env: { FAKE_ENGINE_RECORD: record, ...engine.env },
    } satisfies EngineConfig,
    workload: WORKLOAD,
    trial: { max_requests: 20 },
    directory,
    cwd,
  };
  const launches = () => jsonLines(record);
  /** The servers, workers and runners that are still there. */
  const survivors = () => living(launches().flatMap(({ pid, runner, workers }) => [pid, runner, ...workers]));
  return { options, cwd, directory, launches, survivors };
}

export function closedAfterTest(measurer: Measurer): Measurer {
  onTestFinished(() => measurer.close?.());
  return measurer;
}

export async function measureOnce(measurer: Measurer, trial = trialOf(1)) {
  const { concurrency: _, ...cell } = trial.setup;
  const server = await measurer.open(cell, never);
  return server.measure(trial, never).finally(() => server.close());
}

/** A tuner in a process of its own that measures `trials` side by side, and then stays until it is killed. */
export function doomedTuner(
  launcher: "local" | "slurm" | "kubernetes",
  options: object,
  trials = [trialOf(1)],
) {
  const script = `
    const [path, name, options, trials] = JSON.parse(process.argv[1]);
    const measurer = await (await import(path))[name](options);
    const { signal } = new AbortController();
    setInterval(() => {}, 1000);
    trials.map(async (trial) => (await measurer.open(trial.setup, signal)).measure(trial, signal));`;
  const input = [built(`launch/${launcher}/measurer.js`), `${launcher}Measurer`, options, trials];
  const tuner = execa(process.execPath, ["--input-type=module", "-e", script, JSON.stringify(input)], {
    reject: false,
  });
  const kill = async () => {
    tuner.kill("SIGKILL");
    await tuner;
  };
  onTestFinished(kill);
  return { pid: tuner.pid as number, kill };
}
