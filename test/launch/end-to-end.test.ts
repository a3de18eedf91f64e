/** The built command line, tuning real servers. The SLO is generous, so that few requests prove it on any machine. */
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { execa } from "execa";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { parse, stringify } from "yaml";
import { MAIN, ROOT, scratch, tune, tuneJson } from "../support/cli.js";
import { everythingIn, fakeSite, freePort, jsonLines, processTable, until } from "../support/live.js";
import { hasSlurm, startSlurm } from "../support/slurm-cluster.js";
import { findTool } from "../support/tools.js";

const llamaServer = findTool("llama-server");
const SECRET = "0nly-in-the-environment";
const QUICK = {
  slo: "ttft_p50<30000,error_rate<20%",
  workload: { input_len: 24, output_len: 4 },
  load: { concurrency: [2] },
  trial: { max_requests: 40, soak: "200ms", check_timeout: "5m" },
  budget: { trials: 4 },
};

/** With answers unchecked, no cell waits for the reference, so two start at once. */
const SIDE_BY_SIDE = `${QUICK.slo},divergence<=100%`;

afterEach(() => vi.unstubAllEnvs());

function startTuner(cwd: string, ...args: string[]) {
  const tuner = execa(process.execPath, [MAIN, "--config", "study.yaml", "--out", "run", ...args], {
    cwd,
    reject: false,
  });
  onTestFinished(async () => {
    tuner.kill("SIGKILL");
    await tuner;
  });
  return { kill: (signal: NodeJS.Signals) => tuner.kill(signal), ended: Promise.resolve(tuner) };
}

/** The ids of the journal's events of one kind. */
const idsOf = (cwd: string, kind: string): number[] =>
  jsonLines(join(cwd, "run/journal.jsonl")).flatMap(({ event, id }) => (event === kind ? [id] : []));

/** Servers are given their folder as a tag, and runners have it in their run directory. */
const processesIn = async (cwd: string) =>
  (await processTable()).filter(({ command }) => command.includes(cwd));

function expectEachTrialOnce(cwd: string, trials: unknown[]) {
  const told = idsOf(cwd, "told").sort((a, b) => a - b);
  expect(told).toEqual(idsOf(cwd, "asked"));
  expect(told).toEqual(trials.map((_, index) => index + 1));
}

/** The bundled study and its model, in a folder of their own. */
async function llamaStudy(changes = {}) {
  vi.stubEnv("PATH", `${process.env.PATH}${delimiter}${dirname(llamaServer as string)}`);
  vi.stubEnv("TEAM_SECRET", SECRET);
  const cwd = scratch();
  await execa(process.execPath, [join(ROOT, "configs/tiny-model.mjs"), join(cwd, "tiny.gguf")]);
  const study = parse(readFileSync(join(ROOT, "configs/llamacpp.yaml"), "utf8"));
  study.engine.args.push("--tags", cwd);
  study.engine.env = { LLAMA_API_KEY: `\${TEAM_SECRET}` };
  writeFileSync(join(cwd, "study.yaml"), stringify({ ...study, ...QUICK, ...changes }));
  return cwd;
}

describe.skipIf(!llamaServer)("a real llama-server", { timeout: 600_000 }, () => {
  it("is tuned across a Ctrl-C to a verified recommendation, whose exported command starts it", async () => {
    const cwd = await llamaStudy({ space: { parallel: [2, 4], ubatch_size: [128] } });
    const tuner = startTuner(cwd);
    await until(() => existsSync(join(cwd, "run/trials/2/command.txt")));
    tuner.kill("SIGINT");
    expect(await tuner.ended).toMatchObject({
      exitCode: 130,
      stderr: expect.stringContaining("tune resume run"),
    });
    expect(await processesIn(cwd)).toEqual([]);
    const before = readFileSync(join(cwd, "run/journal.jsonl"), "utf8");

    const result = await tuneJson(cwd, "resume", "run");
    expect(result, result.stderr).toMatchObject({
      status: "met",
      exitCode: 0,
      recommendation: { evidence: "measured" },
    });
    const { point } = result.recommendation;
    expect(point).toMatchObject({ engine_version: expect.any(String), failed_requests: 0 });
    expect(readFileSync(join(cwd, "run/journal.jsonl"), "utf8").startsWith(before)).toBe(true);
    expectEachTrialOnce(cwd, result.trials);
    expect(await tuneJson(cwd, "verify", "run")).toMatchObject({ status: "met", exitCode: 0 });
    expect(await processesIn(cwd)).toEqual([]);
    expect(everythingIn(join(cwd, "run"))).not.toContain(SECRET);

    const { stdout: command } = await tune(cwd, "export", "run", "--format", "command");
    expect(command).toContain(`--parallel ${point.parallel} --ubatch-size ${point.ubatch_size}`);
    const port = await freePort();
    const env = { LLAMA_ARG_HOST: "127.0.0.1", LLAMA_ARG_PORT: String(port) };
    const shell = execa("sh", ["-c", command], { cwd, env, detached: true, reject: false });
    onTestFinished(async () => {
      process.kill(-(shell.pid as number), "SIGKILL");
      await shell;
    });
    const properties = (key: string) =>
      fetch(`http://127.0.0.1:${port}/props`, { headers: { authorization: `Bearer ${key}` } });
    await until(async () => (await properties(SECRET).catch(() => undefined))?.ok);
    expect(await (await properties(SECRET)).json()).toMatchObject({ total_slots: point.parallel });
    expect((await properties("another")).status).toBe(401);
  });

  it("whose slots get too little of the context fails, rather than cutting outputs short", async () => {
    const cwd = await llamaStudy({ space: { parallel: 8 }, workload: { input_len: 200, output_len: 100 } });
    const result = await tuneJson(cwd, "--config", "study.yaml", "--out", "run");
    expect(result).toMatchObject({ exitCode: 1, recommendation: null });
    expect(result.stderr).toMatch(/300 tokens.*holds 256.*--ctx-size/);
  });

  it.skipIf(!hasSlurm)(
    "is tuned on Slurm, two jobs at a time, across a cancelled job and a killed tuner",
    async () => {
      const slurm = await startSlurm();
      onTestFinished(slurm.stop);
      vi.stubEnv("SLURM_CONF", slurm.env.SLURM_CONF);
      const cwd = await llamaStudy({
        slo: SIDE_BY_SIDE,
        launcher: { kind: "local", setup: ["while [ -e hold ]; do sleep 0.1; done"] },
      });
      const running = async () => (await slurm.jobs()).filter(({ state }) => state === "RUNNING");
      const inFlight = () => idsOf(cwd, "asked").filter((id) => !idsOf(cwd, "told").includes(id));
      const hasBegun = (id: number) => existsSync(join(cwd, `run/trials/${id}/command.txt`));

      writeFileSync(join(cwd, "hold"), "");
      const tuner = startTuner(cwd, "--parallel", "2", "--launcher", "slurm");
      await until(async () => (await running()).length === 2);
      await slurm.run("scancel", (await running())[0].id);
      await until(() => idsOf(cwd, "retried").length > 0);
      rmSync(join(cwd, "hold"));
      await until(() => idsOf(cwd, "told").length > 0 && inFlight().some(hasBegun));
      tuner.kill("SIGKILL");
      await tuner.ended;

      const result = await tuneJson(cwd, "resume", "run");
      expect(result, result.stderr).toMatchObject({ status: "met", exitCode: 0 });
      expectEachTrialOnce(cwd, result.trials);
      expect(idsOf(cwd, "retried")).toHaveLength(1);
      for (const trial of result.trials)
        expect(trial).toMatchObject({ pass: true, point: { failed_requests: 0 } });
      for (const id of idsOf(cwd, "told")) {
        const attempts = readFileSync(join(cwd, `run/trials/${id}/command.txt`), "utf8").match(
          /llama-server/g,
        );
        expect(attempts, `trial ${id} was measured once`).toHaveLength(1);
      }
      expect(await slurm.jobs()).toEqual([]);
      expect(await processesIn(cwd)).toEqual([]);
      expect(everythingIn(join(cwd, "run"))).not.toContain(SECRET);
    },
  );
});

describe("a fake vLLM", () => {
  function fakeStudy(args: string[], changes = {}) {
    const site = fakeSite(args);
    const study = {
      ...QUICK,
      model: "test-model",
      space: { max_num_seqs: [2, 4, 8, 16, 32] },
      engine: site.options.engine,
    };
    writeFileSync(join(site.cwd, "study.yaml"), stringify({ ...study, ...changes }));
    return { ...site, run: () => tuneJson(site.cwd, "--config", "study.yaml", "--out", "run") };
  }

  it("is tuned side by side on GPUs of its own, past a killed tuner and a cell that cannot start", async () => {
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "2,3,4,5");
    const { cwd, launches, survivors } = fakeStudy(["--hold-while", "hold"], {
      space: { tp: [1, 3] },
      slo: SIDE_BY_SIDE,
      parallel: 2,
    });
    writeFileSync(join(cwd, "hold"), "");
    const tuner = startTuner(cwd);
    await until(() => launches().length === 2);
    const devices = launches().flatMap((launch) => launch.devices.split(","));
    expect(new Set(devices).size).toBe(devices.length);
    tuner.kill("SIGKILL");
    await until(async () => (await survivors()).length === 0);

    rmSync(join(cwd, "hold"));
    const result = await tuneJson(cwd, "resume", "run");
    expect(result, result.stderr).toMatchObject({ status: "met", recommendation: { point: { tp: 1 } } });
    expectEachTrialOnce(cwd, result.trials);
    expect(await survivors()).toEqual([]);
  });

  it("that fails alike in every cell stops the run early, with the log's line and no secret, until it is mended", async () => {
    vi.stubEnv("TEAM_SECRET", SECRET);
    const site = fakeStudy(["--fail-start", `error: unrecognized arguments: \${TEAM_SECRET}`]);
    const result = await site.run();
    expect(result).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("unrecognized arguments: [redacted]"),
    });
    expect(site.launches()).toHaveLength(3);
    expect(JSON.stringify(result) + everythingIn(join(site.cwd, "run"))).not.toContain(SECRET);

    const resumeWith = (engine: object) => {
      writeFileSync(join(site.cwd, "new.yaml"), stringify({ engine: { ...site.options.engine, ...engine } }));
      return tuneJson(site.cwd, "resume", "run", "--config", "new.yaml");
    };
    expect(await resumeWith({ args: ["--mended"] })).toMatchObject({ status: "met" });
    // Once there are measurements, the flags that they were made with stay.
    await resumeWith({ args: ["--other"], startup_timeout: "1h" });
    const { stdout: command } = await tune(site.cwd, "export", "run", "--format", "command");
    expect(command).toMatch(/--mended(?!.*--other)/);
  });

  it("with a key written in its study is refused before anything is stored", async () => {
    const site = fakeStudy(["--api-key", SECRET]);
    const result = await site.run();
    expect(result).toMatchObject({ exitCode: 2, error: expect.stringContaining("engine.args holds a key") });
    expect(JSON.stringify(result)).not.toContain(SECRET);
    expect(readdirSync(site.cwd)).not.toContain("run");
  });
});
