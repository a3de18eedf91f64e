import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { openRun } from "../../src/store/directory.js";
import { bundledData, MAIN, ROOT, scratch, tune, tuneJson } from "../support/cli.js";

const START = ["--replay", bundledData("mlperf-gb200.txt"), "--slo", "ttft_p95<2000"];
const decisions = ({ status, recommendation, trials }) => ({ status, recommendation, trials });
const lines = (folder) => readFileSync(join(folder, "run/journal.jsonl"), "utf8").split(/(?<=\n)/);
const rewrite = (folder, text) => writeFileSync(join(folder, "run/journal.jsonl"), text);
const editManifest = (folder, edit) => {
  const path = join(folder, "run/run.json");
  writeFileSync(path, JSON.stringify(edit(JSON.parse(readFileSync(path, "utf8")))));
};

async function finishedRun(...args) {
  const folder = scratch();
  const result = await tuneJson(folder, ...START, "--out", "run", ...args);
  return { folder, result, undisturbed: decisions(result) };
}

describe("an interrupted run resumes to the same trials and answer", () => {
  test("from a journal that ends at, or inside, any line", async () => {
    const { folder, undisturbed } = await finishedRun();
    const whole = lines(folder);
    for (let kept = 2; kept < Math.min(whole.length, 8); kept++) {
      rewrite(folder, whole.slice(0, kept).join("") + whole[kept].slice(0, (kept % 3) * 20));
      expect(decisions(await tuneJson(folder, "resume", "run"))).toEqual(undisturbed);
      expect(lines(folder).slice(0, kept)).toEqual(whole.slice(0, kept));
      expect(lines(folder)).toHaveLength(whole.length);
    }
  });

  test.each([0, 4, 7])("after SIGKILL once the journal has %i lines", async (count) => {
    const { undisturbed } = await finishedRun();
    const folder = scratch();
    const tuner = execa(process.execPath, [MAIN, ...START, "--out", "run"], { cwd: folder, reject: false });
    while (!existsSync(join(folder, "run")) || lines(folder).length < count) await sleep(1);
    tuner.kill("SIGKILL");
    await tuner;
    expect(decisions(await tuneJson(folder, "resume", "run"))).toEqual(undisturbed);
    expect(lines(folder).filter((line) => line.includes('"told"'))).toHaveLength(undisturbed.trials.length);
  });

  test("with a larger budget, after it has been moved and its input is gone", async () => {
    const { undisturbed } = await finishedRun();
    const [first, second] = [scratch(), scratch()];
    cpSync(bundledData("mlperf-gb200.txt"), join(first, "table.txt"));
    const short = await tuneJson(
      first,
      "--replay",
      "table.txt",
      "--slo",
      "ttft_p95<2000",
      "--budget",
      1,
      "--out",
      "run",
    );
    expect(short.trials).toHaveLength(1);
    cpSync(join(first, "run"), join(second, "moved"), { recursive: true });
    rmSync(first, { recursive: true });
    const loads = ({ trials }) => trials.map(({ point }) => point.concurrency);
    expect(loads(await tuneJson(second, "resume", "moved", "--budget", 30))).toEqual(loads(undisturbed));
  });
});

describe("a run directory", () => {
  test("is never overwritten, nor is a folder of other files used", async () => {
    const { folder } = await finishedRun();
    const before = lines(folder);
    expect(await tune(folder, ...START, "--out", "run")).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("tune resume run"),
    });
    expect((await tune(folder, ...START, "--out", ".")).exitCode).toBe(2);
    expect(lines(folder)).toEqual(before);
  });

  test("may be an empty folder that exists", async () => {
    expect((await tuneJson(scratch(), ...START, "--out", ".")).status).toBe("met");
  });

  test("refuses a second process, but lets it read the report", async () => {
    const { folder } = await finishedRun();
    const held = await openRun(join(folder, "run"));
    const second = await tune(folder, "resume", "run");
    const report = await tune(folder, "report", "run");
    held.close();
    expect(second).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(`in use by process ${process.pid}`),
    });
    expect(report.exitCode).toBe(0);
  });

  test("takes over the lock of another host only once its heartbeat has stopped", async () => {
    const { folder } = await finishedRun();
    const lock = join(folder, "run/lock.held");
    mkdirSync(lock);
    writeFileSync(
      join(folder, "run/lock"),
      JSON.stringify({ host: "elsewhere", pid: 1, born: "", directory: "/run" }),
    );
    expect((await tune(folder, "resume", "run")).stderr).toMatch(/in use by process 1 on elsewhere/);
    utimesSync(lock, 0, 0);
    expect(await tune(folder, "resume", "run")).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining("stale lock"),
    });
  });

  test("is not written to by a process whose lock was taken over", async () => {
    const { folder } = await finishedRun();
    const before = lines(folder);
    vi.useFakeTimers({ toFake: ["setTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const held = await openRun(join(folder, "run"));
    utimesSync(join(folder, "run/lock.held"), 1, 1);
    vi.advanceTimersByTime(60_000);
    expect(() => held.record({ event: "retried", id: 1, reason: "" })).toThrow(/taken over/);
    held.close();
    expect([lines(folder), existsSync(join(folder, "run/lock.held"))]).toEqual([before, true]);
  });

  test("loses nothing to a damaged line in mid-journal", async () => {
    const { folder, undisturbed } = await finishedRun();
    const whole = lines(folder);
    for (const index of [1, 2, 3, 5]) {
      rewrite(folder, whole.with(index, whole[index].replace(/\d/, "x")).join(""));
      const resumed = await tuneJson(folder, "resume", "run");
      expect(decisions(resumed)).toEqual(undisturbed);
      expect(resumed.warnings[0]).toContain(`journal.jsonl:${index + 1}: damaged line`);
      expect(lines(folder)).toHaveLength(whole.length);
    }
  });

  test("keeps its finished trials when it can no longer be written to", async () => {
    const { undisturbed } = await finishedRun();
    const { folder } = await finishedRun("--budget", 1);
    const blocks = Math.ceil(lines(folder).join("").length / 512) + 1;
    const limited = `trap '' XFSZ; ulimit -f ${blocks}; exec "$@"`;
    const failed = await execa(
      "sh",
      ["-c", limited, "sh", process.execPath, MAIN, "resume", "run", "--budget", "30"],
      { cwd: folder, reject: false },
    );
    expect(failed).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/cannot write .*journal.jsonl.*tune resume run/),
    });
    expect(decisions(await tuneJson(folder, "resume", "run"))).toEqual(undisturbed);
  });

  test("that is read-only says so on resume, and still reports", async () => {
    const { folder } = await finishedRun();
    chmodSync(join(folder, "run"), 0o555);
    // Root writes anywhere, unless it gives up the capability.
    const asUser =
      process.getuid?.() === 0
        ? ["setpriv", "--bounding-set=-dac_override", process.execPath]
        : [process.execPath];
    const run = (...args) =>
      execa(asUser[0], [...asUser.slice(1), MAIN, ...args], { cwd: folder, reject: false });
    const [resumed, report] = [await run("resume", "run"), await run("report", "run")];
    chmodSync(join(folder, "run"), 0o755);
    expect(resumed).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("read-only") });
    expect(report.exitCode).toBe(0);
  });

  test("of a newer format is left alone", async () => {
    const { folder } = await finishedRun();
    editManifest(folder, () => ({ format: 2 }));
    expect(await tune(folder, "resume", "run")).toMatchObject({
      exitCode: 2,
      stderr: expect.stringMatching(/format 2.*upgrade slotune/),
    });
  });

  test("refuses another model or workload", async () => {
    const { folder } = await finishedRun();
    for (const change of [
      ["--model", "other"],
      ["--output-len", "7"],
    ]) {
      expect(await tune(folder, "resume", "run", ...change)).toMatchObject({
        exitCode: 2,
        stderr: expect.stringContaining("start a new run"),
      });
    }
    editManifest(folder, (manifest) => ({ ...manifest, scenario: { ...manifest.scenario, model: "other" } }));
    expect((await tune(folder, "resume", "run")).stderr).toContain("the model or workload was changed");
  });

  test("of format 1 opens whole, reports and carries on", async () => {
    const folder = scratch();
    cpSync(join(ROOT, "test/fixtures/run-format-1"), join(folder, "run"), { recursive: true });
    const recorded = lines(folder)
      .map((line) => JSON.parse(line))
      .filter(({ event }) => event === "told");
    const report = await tuneJson(folder, "report", "run");
    expect(report.trials.map(({ point }) => point)).toEqual(recorded.map(({ outcome }) => outcome.point));
    expect(report.warnings.join()).not.toContain("damaged");
    const resumed = await tuneJson(folder, "resume", "run", "--budget", 30);
    expect(resumed.trials.slice(0, recorded.length)).toEqual(report.trials);
    expect([resumed.status, resumed.recommendation.point.concurrency]).toEqual(["met", 8]);
  });

  test("of format 1, from a live study, opens whole and launches again", async () => {
    const folder = scratch();
    cpSync(join(ROOT, "test/fixtures/run-format-1-live"), join(folder, "run"), { recursive: true });
    symlinkSync(join(ROOT, "test/support"), join(folder, "support"));
    editManifest(folder, ({ study, ...manifest }) => ({
      ...manifest,
      study: { ...study, trial: { ...study.trial, soak: "1s" } },
      study_folder: folder,
    }));
    const journal = lines(folder);
    const released = JSON.parse(readFileSync(join(folder, "run/recommendation.json"), "utf8"));
    const report = await tuneJson(folder, "report", "run");
    expect(report.trials).toEqual(released.trials);
    expect(report.recommendation.point).toEqual(released.recommendation.point);
    const resumed = await tuneJson(folder, "resume", "run", "--budget", 12);
    expect(resumed.status).toBe("met");
    expect(resumed.trials.slice(0, released.trials.length)).toEqual(released.trials);
    expect(lines(folder).slice(0, journal.length)).toEqual(journal);
    expect((await tuneJson(folder, "verify", "run")).status).toBe("met");
  });
});
