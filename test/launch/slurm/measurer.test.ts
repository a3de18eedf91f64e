import { chmodSync, cpSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import {
  built,
  CELL,
  closedAfterTest,
  doomedTuner,
  everythingIn,
  fakeSite,
  measureOnce,
  never,
  trialOf,
  until,
} from "../../support/live.js";
import { fakeCards } from "../../support/nvidia-smi.js";
import { hasSlurm, startSlurm } from "../../support/slurm-cluster.js";
import { findTool } from "../../support/tools.js";
import { testAcrossNodes } from "../across-nodes.js";

const { slurmMeasurer } = await import(built("launch/slurm/measurer.js"));
const measurerOf = (options: object) => closedAfterTest(slurmMeasurer(options));

/** Its servers are not ready until `release` is called, if `isHeld`. */
function siteOf(launcher = {}, { isHeld = false, args = [] as string[] } = {}) {
  const site = fakeSite(["--hold-while", "hold", ...args]);
  if (isHeld) writeFileSync(join(site.cwd, "hold"), "");
  const notices: string[] = [];
  const options = {
    ...site.options,
    launcher: { kind: "slurm", ...launcher },
    notify: (text) => notices.push(text),
  };
  return { ...site, options, notices, release: () => rmSync(join(site.cwd, "hold")) };
}

describe("the launcher's settings", () => {
  it.each([
    [{ sbatch_args: ["--job-name=mine"] }, /--job-name=mine, which would hide the job/],
    [{ sbatch_args: ["-M", "other"] }, /-M, which would hide the job/],
    [{ gpu_request: "--gres=gpu:{count}" }, /give an sbatch flag with \{gpus\}/],
  ])("are refused at once when they are %j", (launcher, message) => {
    expect(() => slurmMeasurer(siteOf(launcher).options)).toThrow(message);
  });
});

describe.skipIf(!hasSlurm)("on a real Slurm", () => {
  let slurm: Awaited<ReturnType<typeof startSlurm>>;
  beforeAll(async () => {
    slurm = await startSlurm();
  });
  afterAll(() => slurm?.stop());
  afterEach(async () => {
    await slurm.clear();
    vi.stubEnv("PATH", slurm.env.PATH);
  });

  /** Someone else's job. */
  const submit = async (...args: string[]) =>
    (await slurm.run("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600", ...args)).stdout;

  /** Puts a script before one of Slurm's commands on PATH. In it, $REAL is that command. */
  function wrap(folder: string, program: string, script: string) {
    writeFileSync(join(folder, program), `#!/bin/sh\nREAL='${findTool(program)}'\n${script}\n`);
    chmodSync(join(folder, program), 0o755);
    vi.stubEnv("PATH", `${folder}${delimiter}${slurm.env.PATH}`);
  }

  it.each([
    ["the cores that its processes need", {}, "4"],
    ["a site's larger default", { partition: "generous" }, "6"],
    ["the user's own number of CPUs", { sbatch_args: ["--cpus-per-task=2"] }, "2"],
  ])("a job gets %s", async (_, launcher, cpus) => {
    const site = siteOf({ ...launcher, setup: ["export NOTE=$SLURM_CPUS_ON_NODE"] });
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({ kind: "measured" });
    expect(site.launches()[0].note).toBe(cpus);
  });

  it("a job that is given another kind of GPU starts no server, and does not blame the cell", async () => {
    const site = siteOf();
    fakeCards([{ name: "NVIDIA A100-SXM4-80GB" }, { name: "NVIDIA A100-SXM4-80GB" }]);
    expect(await measureOnce(measurerOf(site.options), trialOf(1, { gpu: "h100" }))).toMatchObject({
      cause: "infrastructure",
      message: expect.stringMatching(
        /names the GPU h100, and this launch was given NVIDIA A100.*gpu_request/,
      ),
    });
    expect(site.launches()).toEqual([]);
  });

  it("one job serves a cell's trials with the study's settings, and leaves no secret", async () => {
    vi.stubEnv("HUB_TOKEN", "t0ken-for-the-hub");
    vi.stubEnv("SQUEUE_PARTITION", "urgent");
    const setup = ["export NOTE=ready", 'echo "using $HUB_TOKEN"'];
    const site = siteOf({ partition: "main", account: "team", time: "90s", setup });
    const measurer = measurerOf(site.options);
    const server = await measurer.open({ ...CELL, tp: 2 }, never);
    for (const id of [1, 2]) {
      const outcome = await server.measure(trialOf(id, { tp: 2 }), never);
      expect(outcome).toMatchObject({ kind: "measured", point: { engine_version: "0.25.0" } });
    }
    vi.stubEnv("SQUEUE_PARTITION", undefined);
    expect((await slurm.run("squeue", "-h", "-o", "%P %a %l %b")).stdout).toBe("main team 2:00 gres:gpu:2");
    expect(site.launches()).toMatchObject([
      { note: "ready", devices: "0,1", host: "127.0.0.1", cwd: site.cwd },
    ]);
    await measurer.close?.();
    expect(await slurm.jobs()).toEqual([]);
    expect(await site.survivors()).toEqual([]);
    expect(readFileSync(join(site.directory, "trials/2/job.log"), "utf8")).toContain("using [redacted]");
    expect(everythingIn(site.directory)).not.toContain("t0ken");
  });

  it("a pending job is waited for, and Ctrl-C cancels only this run's jobs", async () => {
    const other = await submit("--gres=gpu:2", "--job-name=slotune-0123456789abcdef");
    const site = siteOf();
    const measurer = measurerOf(site.options);
    const abort = new AbortController();
    const measuring = (await measurer.open(CELL, never)).measure(trialOf(1), abort.signal);
    await until(() => site.notices[0]);
    expect(site.notices[0]).toMatch(/^Slurm job \d+ is pending \(\w+\)/);
    abort.abort(new Error("Ctrl-C"));
    await expect(measuring).rejects.toThrow("Ctrl-C");
    await measurer.close?.();
    expect(await slurm.jobs()).toMatchObject([{ id: other, state: "RUNNING" }]);
  });

  it.each([
    ["cancelled from outside", (id) => slurm.run("scancel", id)],
    ["preempted", () => submit("--partition=urgent", "--gres=gpu:2")],
  ])("a job that is lost under load is no fault of its cell: %s", async (words, lose) => {
    const site = siteOf({}, { args: ["--tpot-ms", "60000"] });
    const measuring = measureOnce(measurerOf(site.options));
    await until(() => existsSync(join(site.directory, "trials/1")));
    await lose((await slurm.jobs())[0].id);
    expect(await measuring).toMatchObject({
      cause: "infrastructure",
      message: expect.stringContaining(words),
    });
    await until(async () => (await site.survivors()).length === 0);
  });

  // Slurm checks time limits only twice a minute, so here a cancelled job is passed off as one that timed out.
  it("a job that reaches its time limit says how to get more", async () => {
    const site = siteOf({ setup: ['scancel "$SLURM_JOB_ID"', "sleep 60"] });
    wrap(site.cwd, "squeue", '"$REAL" "$@" | sed s/CANCELLED/TIMEOUT/');
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({
      cause: "infrastructure",
      message: expect.stringContaining("raise launcher.time"),
    });
  });

  it("a job that the controller has forgotten has vanished", async () => {
    const site = siteOf();
    wrap(site.cwd, "sbatch", "cat >/dev/null");
    expect(await measureOnce(measurerOf(site.options))).toMatchObject({
      cause: "infrastructure",
      message: expect.stringContaining("vanished"),
    });
  });

  it("a server's own failure is the cell's, and a failing set-up line is not", async () => {
    const crashing = siteOf({}, { args: ["--fail-start", "CUDA out of memory"] });
    const unprepared = siteOf({ setup: ["source /no/such/venv"] });
    expect(
      await Promise.all([crashing, unprepared].map(({ options }) => measureOnce(measurerOf(options)))),
    ).toMatchObject([
      { cause: "out-of-memory" },
      { cause: "infrastructure", message: expect.stringMatching(/launcher\.setup.*\/no\/such\/venv/) },
    ]);
  });

  it("a request that can never be granted is refused, as the study's mistake or as the cell's", async () => {
    const measure = (launcher, trial?) => measureOnce(measurerOf(siteOf(launcher).options), trial);
    await expect(measure({ partition: "nowhere" })).rejects.toThrow(/sbatch refused.*invalid partition/i);
    await expect(measure({ partition: "brief", time: "1h" })).rejects.toThrow(/lower launcher\.time/);
    expect(await measure({}, trialOf(1, { tp: 4 }))).toMatchObject({ cause: "bad-flags" });
  });

  it("a controller that is away for a while costs no trial", async () => {
    const site = siteOf({}, { isHeld: true });
    const measuring = measureOnce(measurerOf(site.options));
    await until(() => site.launches()[0]);
    await slurm.stopController();
    await until(() => site.notices.some((text) => text.includes("does not answer"))).finally(
      slurm.startController,
    );
    site.release();
    expect(await measuring).toMatchObject({ kind: "measured" });
    expect(site.launches()).toHaveLength(1);
  });

  it("a submission whose answer is lost is not made twice", async () => {
    const site = siteOf();
    wrap(
      site.cwd,
      "sbatch",
      '"$REAL" "$@"; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1',
    );
    const server = await measurerOf(site.options).open(CELL, never);
    expect(await server.measure(trialOf(1), never)).toMatchObject({ kind: "measured" });
    expect(await slurm.jobs()).toHaveLength(1);
  });

  describe("a cell that spans nodes", () => {
    const wide = { kind: "slurm", partition: "wide" };
    const wideSiteOf = testAcrossNodes(wide, () => slurm.nodes);

    it("starts on neither node while one is taken, and then runs the set-up lines on both", async () => {
      const other = await submit("--partition=wide", "--nodelist=second", "--gres=gpu:1");
      const site = wideSiteOf();
      const setup = ["export NOTE=$SLURMD_NODENAME:$SLURM_CPUS_ON_NODE"];
      site.options.launcher = { ...wide, setup, gpu_request: "--gpus={gpus}" };
      const outcome = site.once();
      await until(async () => (await slurm.jobs()).some(({ state }) => state === "PENDING"));
      expect(site.launches()).toEqual([]);
      await slurm.run("scancel", other);
      expect(await outcome).toMatchObject({ kind: "measured" });
      const given = site.launches().map(({ note, devices }) => `${note} ${devices}`);
      expect(given.sort()).toEqual(["node:5 0,1", "second:5 0,1"]);
    });

    it("starts on neither node if the set-up fails on one, and says what that one said", async () => {
      const site = wideSiteOf();
      site.options.launcher = { ...wide, setup: ['[ "$SLURM_NODEID" = 0 ] || source /no/such/venv'] };
      expect(await site.once()).toMatchObject({
        cause: "infrastructure",
        message: expect.stringMatching(/launcher\.setup.*\/no\/such\/venv/),
      });
      expect(site.launches()).toEqual([]);
    });
  });

  describe("after a SIGKILL of the tuner", () => {
    async function interrupted() {
      const site = siteOf({}, { isHeld: true });
      const tuner = doomedTuner("slurm", site.options);
      await until(() => site.launches()[0]);
      await tuner.kill();
      const [job] = await slurm.jobs();
      const finish = () => {
        site.release();
        return until(() => existsSync(join(site.directory, "servers", job.name, "result-1.json")));
      };
      return { ...site, job, finish };
    }

    it("the job that still runs is adopted, and takes further trials", async () => {
      const site = await interrupted();
      const measurer = measurerOf(site.options);
      const server = await measurer.open(CELL, never);
      const measuring = server.measure(trialOf(1), never);
      site.release();
      expect(await measuring).toMatchObject({ kind: "measured" });
      expect(await server.measure(trialOf(2), never)).toMatchObject({ kind: "measured" });
      expect(site.launches()).toHaveLength(1);
      await measurer.close?.();
      expect(await slurm.jobs()).toEqual([]);
      expect(readdirSync(site.directory)).toEqual(["trials"]);
    });

    it("a result already written is picked up, even past another Ctrl-C, and the next trial gets a new job", async () => {
      const site = await interrupted();
      await site.finish();
      await slurmMeasurer(site.options).close();
      expect(await slurm.jobs()).toEqual([]);
      const server = await measurerOf(site.options).open(CELL, never);
      expect(await server.measure(trialOf(1), never)).toMatchObject({ kind: "measured" });
      expect(site.launches()).toHaveLength(1);
      expect(await server.measure(trialOf(2), never)).toMatchObject({ kind: "measured" });
      expect(site.launches()).toHaveLength(2);
    });

    it("a job that no trial adopts gives up its GPUs, and does not stand in for a fresh launch", async () => {
      const site = await interrupted();
      await site.finish();
      expect(await measureOnce(measurerOf(site.options), trialOf(2, { tp: 2 }))).toMatchObject({
        point: { tp: 2 },
      });
      expect(site.launches()).toHaveLength(2);
    });

    it("a result from flags that have since been mended is not picked up", async () => {
      const site = await interrupted();
      await site.finish();
      const engine = { ...site.options.engine, args: ["--mended"] };
      expect(await measureOnce(measurerOf({ ...site.options, engine }))).toMatchObject({ kind: "measured" });
      expect(site.launches()[1].argv).toContain("--mended");
    });

    it("a copy of the run directory neither adopts nor cancels the original's job", async () => {
      const site = await interrupted();
      const directory = join(site.cwd, "copy");
      cpSync(site.directory, directory, { recursive: true });
      const measurer = measurerOf({ ...site.options, directory });
      const measuring = measureOnce(measurer);
      await until(() => site.launches()[1]);
      site.release();
      expect(await measuring).toMatchObject({ kind: "measured" });
      await measurer.close?.();
      expect(await slurm.jobs()).toEqual([site.job]);
    });
  });
});
