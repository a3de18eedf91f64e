import { once } from "node:events";
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import {
  built,
  CELL,
  closedAfterTest,
  doomedTuner,
  everythingIn,
  fakeSite,
  living,
  measureOnce,
  never,
  trialOf,
  until,
} from "../../support/live.js";

const { localMeasurer } = await import(built("launch/local/measurer.js"));
const measurerOf = (options: object) => closedAfterTest(localMeasurer(options));
const QUICK_STOP = { stop_timeout: "300ms" };

afterEach(() => vi.unstubAllEnvs());

describe("a healthy server", () => {
  it("is launched once on loopback for several trials, and tells its version and KV capacity", async () => {
    const site = fakeSite(["--served-model-name", "alias"]);
    const server = await measurerOf(site.options).open({ ...CELL, max_num_seqs: 8 }, never);
    for (const id of [1, 2]) {
      expect(await server.measure(trialOf(id), never)).toMatchObject({
        kind: "measured",
        basis: "live",
        point: {
          model: "test-model",
          engine_version: "0.25.0",
          kv_capacity_tokens: 123456,
          failed_requests: 0,
        },
      });
    }
    await server.close();
    expect(site.launches()).toMatchObject([{ host: "127.0.0.1", cwd: site.cwd }]);
    const trialFile = (name: string) => readFileSync(join(site.directory, "trials/2", name), "utf8");
    expect(trialFile("command.txt")).toContain("--tensor-parallel-size 1 --max-num-seqs 8 --host 127.0.0.1");
    expect(trialFile("server.log")).toMatch(/^\(APIServer pid=\d+\) args.*\nINFO GPU KV cache size/);
    expect(readdirSync(site.directory)).toEqual(["trials"]);
    expect(await site.survivors()).toEqual([]);
  });

  it("keeps true timings while the tuner's event loop is blocked", async () => {
    const site = fakeSite();
    const server = await measurerOf({ ...site.options, trial: { min_requests: 60, max_requests: 60 } }).open(
      CELL,
      never,
    );
    const measuring = server.measure(trialOf(1), never);
    await until(() => existsSync(join(site.directory, "trials/1")));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
    const outcome = await measuring;
    expect(
      outcome.kind === "measured" && Math.max(...Array.from(outcome.timings?.e2eMs ?? [Number.NaN])),
    ).toBeLessThan(2500);
  });

  it("gets a knob's value as one literal word", async () => {
    const site = fakeSite();
    const value = `$(touch pwned); \${HOME} {port} 'x`;
    await measureOnce(measurerOf(site.options), trialOf(1, { chat_template: value }));
    expect(site.launches()[0].argv).toContain(value);
    expect(existsSync(join(site.cwd, "pwned"))).toBe(false);
  });

  it("gets its secrets by reference, is sent its own key, and leaves neither in the run directory", async () => {
    const [key, token] = ["k3y-for-this-server", "t0ken-for-the-hub"];
    vi.stubEnv("MINE", key);
    vi.stubEnv("THEIRS", token);
    const site = fakeSite(["--api-key", `\${MINE}`], { env: { NOTE: `\${THEIRS}` } });
    const server = await measurerOf(site.options).open(CELL, never);
    expect(await server.measure(trialOf(1), never)).toMatchObject({ point: { failed_requests: 0 } });
    expect(site.launches()[0]).toMatchObject({ argv: expect.arrayContaining([key]), note: token });
    const stored = everythingIn(site.directory);
    expect(stored).toContain("APIServer");
    expect(stored).not.toMatch(new RegExp(`${key}|${token}`));
  });
});

it("a key's variable that is not set is refused before any launch", () => {
  const options = { ...fakeSite().options, trial: { api_key_env: "sk-pasted-by-mistake" } };
  expect(() => localMeasurer(options)).toThrow(/^trial.api_key_env does not name a variable(?!.*pasted)/);
});

describe("a server that fails", () => {
  it("to start is noticed at once, by the cause that came before the wrapper's message", async () => {
    const log = `ValueError: No available memory for the cache blocks.${"\\n  File x.py".repeat(40)}\\nEngine core initialization failed`;
    const site = fakeSite(["--workers", "--fail-start", log], QUICK_STOP);
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({
      cause: "out-of-memory",
      message: expect.stringMatching(
        /exited with code 1 before it was ready: "ValueError: No available.*raise tp/,
      ),
      logTail: expect.stringMatching(/cache blocks\.\n {2}File x.py\n {2}File x.py$/),
    });
    expect(await living([site.launches()[0].workers[0]])).toEqual([]);
    // This worker left the group and shed its mark, and its parent may have died before it was first seen.
    for (const pid of await site.survivors()) process.kill(pid, "SIGKILL");
  });

  it("for want of its program says so", async () => {
    const site = fakeSite([], { command: ["./no-such-engine"] });
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({
      cause: "bad-flags",
      message: expect.stringMatching(/could not be started.*no-such-engine.*engine\.command/),
    });
  });

  it("in warm-up for lack of memory is out of memory", async () => {
    const site = fakeSite([
      "--crash-after",
      "4",
      "--last-words",
      "torch.OutOfMemoryError: CUDA out of memory.",
    ]);
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({
      kind: "failed",
      cause: "out-of-memory",
    });
  });

  it.each([
    ["exits", "--crash-after", /exited with code 1 under load/],
    ["lives on without answering", "--deaf-after", /health check/],
  ])("under load is a crash and not a point, when it %s", async (_, flag, message) => {
    const site = fakeSite([flag, "15"]);
    const outcome = await measureOnce(
      measurerOf({ ...site.options, trial: { min_requests: 20, max_requests: 20 } }),
    );
    expect(outcome).toMatchObject({
      kind: "failed",
      cause: "crash",
      message: expect.stringMatching(message),
    });
    expect(await site.survivors()).toEqual([]);
  });

  it("between two trials does not count against the second", async () => {
    const site = fakeSite();
    const server = await measurerOf(site.options).open(CELL, never);
    await server.measure(trialOf(1), never);
    const [{ pid }] = site.launches();
    process.kill(pid, "SIGKILL");
    // A process that is gone without a trace has been reaped, so its runner knows.
    await until(async () => (await execa("ps", ["-p", String(pid)], { reject: false })).failed);
    expect(await server.measure(trialOf(2), never)).toMatchObject({ cause: "infrastructure" });
  });

  it("to be ready in time is a timeout, while a slow start within the limit is fine", async () => {
    const slow = fakeSite(["--startup-ms", "600000"], { startup_timeout: "1s" });
    expect(await measureOnce(measurerOf(slow.options))).toMatchObject({
      cause: "timeout",
      message: expect.stringContaining("raise engine.startup_timeout"),
    });
    expect(await slow.survivors()).toEqual([]);
    const patient = fakeSite(["--startup-ms", "1200"]);
    expect(await measureOnce(measurerOf(patient.options))).toMatchObject({ kind: "measured" });
  });

  it("to hold the workload in its context has bad flags", async () => {
    const site = fakeSite(["--max-model-len", "19"]);
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({ cause: "bad-flags" });
  });

  it("to get its port is not to blame, so that its trial is tried again", async () => {
    const site = fakeSite(["--fail-once", "OSError: [Errno 98] Address already in use"]);
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({ cause: "infrastructure" });
  });

  it.runIf(process.platform === "linux")(
    "to get its port during a slow start is not mistaken for whoever took it",
    async () => {
      const site = fakeSite(["--hold-while", "hold"]);
      writeFileSync(join(site.cwd, "hold"), "");
      const measuring = measureOnce(measurerOf(site.options));
      const { port } = await until(() => site.launches()[0]);
      const paths: unknown[] = [];
      const stranger = createServer((request, response) => response.end(`${paths.push(request.url)}`));
      onTestFinished(() => void stranger.close());
      await once(stranger.listen(port, "127.0.0.1"), "listening");
      expect(await measuring).toMatchObject({
        cause: "infrastructure",
        message: expect.stringContaining("another program answers"),
      });
      expect(paths.filter((path) => path !== "/health")).toEqual([]);
    },
  );
});

describe("stopping", () => {
  it.each([
    ["workers outlive their parent", ["--workers"]],
    ["the parent ignores SIGTERM too", ["--workers", "--ignore-sigterm"]],
  ])("leaves nothing when %s", async (_, args) => {
    const site = fakeSite(args, QUICK_STOP);
    const server = await measurerOf(site.options).open(CELL, never);
    expect(await site.survivors()).toHaveLength(4);
    await server.close();
    expect(await site.survivors()).toEqual([]);
  });

  it("runs a template's stop command with the launch's own name", async () => {
    const { command } = fakeSite().options.engine;
    const site = fakeSite([], {
      kind: "command",
      command: [...command, "{model}", "--host={host}", "--port={port}", "--name={name}", "{flags}"],
      stop: ["touch", "{name}"],
    });
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({ kind: "measured" });
    const name = site.launches()[0].argv[3].slice("--name=".length);
    expect(existsSync(join(site.cwd, name))).toBe(true);
  });

  it("happens when the start is aborted", async () => {
    const site = fakeSite(["--startup-ms", "600000"]);
    const abort = new AbortController();
    const opening = measurerOf(site.options).open(CELL, abort.signal);
    await until(() => site.launches()[0]);
    abort.abort(new Error("Ctrl-C"));
    await expect(opening).rejects.toThrow("Ctrl-C");
    expect(await site.survivors()).toEqual([]);
  });

  it("is the tuner's job when the runner is killed, which is no fault of the cell", async () => {
    const site = fakeSite(["--workers", "--tpot-ms", "60000"], QUICK_STOP);
    const server = await measurerOf(site.options).open(CELL, never);
    const measuring = server.measure(trialOf(1), never);
    process.kill(site.launches()[0].runner, "SIGKILL");
    expect(await measuring).toMatchObject({ cause: "infrastructure" });
    await server.close();
    expect(await site.survivors()).toEqual([]);
  });
});

describe("after a SIGKILL of the tuner", () => {
  async function busyTuner() {
    const site = fakeSite(["--workers", "--tpot-ms", "60000"], QUICK_STOP);
    const tuner = doomedTuner("local", site.options);
    await until(() => existsSync(join(site.directory, "trials/1")));
    return { ...site, tuner, launch: site.launches()[0] };
  }

  /** With its runner gone too, only the next run can stop the server. */
  async function orphanedServer() {
    const site = await busyTuner();
    process.kill(site.launch.runner, "SIGKILL");
    await site.tuner.kill();
    return site;
  }

  it("the runner stops the server", async () => {
    const { tuner, survivors } = await busyTuner();
    await tuner.kill();
    await until(async () => (await survivors()).length === 0);
    expect(await survivors()).toEqual([]);
  });

  it("and of its runner, the resumed run stops the server before it launches another", async () => {
    const { options, launch, survivors } = await orphanedServer();
    expect(await survivors()).toHaveLength(3);
    await measurerOf(options).open(CELL, never);
    expect(await living([launch.pid, ...launch.workers])).toEqual([]);
  });

  it("a copy of the run directory stops nothing, even at the original's path", async () => {
    const { options, cwd, directory, survivors } = await orphanedServer();
    const [copy, aside] = [join(cwd, "copy"), join(cwd, "aside")];
    cpSync(directory, copy, { recursive: true });
    await localMeasurer({ ...options, directory: copy }).close();
    renameSync(directory, aside);
    cpSync(aside, directory, { recursive: true });
    await localMeasurer(options).close();
    expect(await survivors()).toHaveLength(3);

    rmSync(directory, { recursive: true });
    renameSync(aside, directory);
    await localMeasurer(options).close();
    expect(await survivors()).toEqual([]);
  });

  it("a process that has since been given the server's id is left alone", async () => {
    const { options, directory, launch, survivors } = await orphanedServer();
    const bystander = execa("sleep", ["600"], { detached: true, reject: false });
    onTestFinished(() => void bystander.kill());
    const progress = join(directory, "servers", readdirSync(join(directory, "servers"))[0], "progress.json");
    const record = JSON.parse(readFileSync(progress, "utf8"));
    record.members[0].processes.unshift({ ...record.members[0].processes[0], pid: bystander.pid });
    writeFileSync(progress, JSON.stringify({ ...record, runner: { ...record.runner, pid: bystander.pid } }));
    await localMeasurer(options).close();
    expect(await living([bystander.pid as number, launch.pid])).toEqual([bystander.pid]);
    expect(await survivors()).toEqual([]);
  });

  it("but not before, another measurer of the same directory may stop its server", async () => {
    const { options, tuner, survivors } = await busyTuner();
    await localMeasurer(options).close();
    expect(await survivors()).toHaveLength(4);
    await tuner.kill();
    await localMeasurer(options).close();
    expect(await survivors()).toEqual([]);
  });
});

describe("GPUs", () => {
  it("are lent within those made visible, to one server at a time, each on ports of its own", async () => {
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "4,GPU-b,6,7");
    const site = fakeSite();
    const measurer = measurerOf({ ...site.options, gpus: 3 });
    const cell = { ...CELL, kv_connector: "nixl_both" };
    const pair = await measurer.open({ ...cell, tp: 2 }, never);
    await measurer.open(cell, never);
    const waiting = measurer.open(cell, never);
    await sleep(500);
    expect(site.launches().map(({ devices }) => devices)).toEqual(["4,GPU-b", "6"]);
    expect(new Set(site.launches().flatMap(({ port, sidePort }) => [port, Number(sidePort)])).size).toBe(4);
    await pair.close();
    await waiting;
    expect(site.launches()[2].devices).toBe("4");
    await measurer.close?.();
    expect(await site.survivors()).toEqual([]);
  });
});
