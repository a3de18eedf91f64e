import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { reopenRun } from "../../src/app/tune.js";
import { InputError, tune } from "../../src/index.js";
import { bundledData, ROOT, scratch } from "../support/cli.js";

/** Planning this simulates many cells, which takes seconds. */
const PLAN = {
  slo: "ttft_p95<500",
  model: "Qwen/Qwen3-8B",
  gpu: "h100",
  gpus: 8,
  workload: { input_len: 1024, output_len: 256 },
};

test("an abort ends a long computation, which has not held up the caller's timers", async () => {
  const out = join(scratch(), "run");
  const controller = new AbortController();
  const reason = new Error("enough");
  const locked = setInterval(() => existsSync(join(out, "lock")) && controller.abort(reason), 20);
  onTestFinished(() => clearInterval(locked));
  await expect(tune(PLAN, { out, signal: controller.signal })).rejects.toBe(reason);
  expect(readdirSync(out).filter((name) => /^(lock|report)/.test(name))).toEqual([]);
});

test("an error in the thread keeps its class and its message", async () => {
  const out = join(scratch(), "run");
  await tune({ slo: "ttft_p95<2000", measurements: bundledData("mlperf-gb200.txt") }, { out });
  const failure = reopenRun(out, (run, thread) =>
    thread.do("publish", { ...run, study: { slo: "speed<5" } }, []),
  );
  await expect(failure).rejects.toBeInstanceOf(InputError);
  await expect(failure).rejects.toThrow(/speed/);
});

test("a program that Node reads from its command line can tune, and then ends", async () => {
  const study = { slo: "ttft_p95<2000", replay: bundledData("mlperf-gb200.txt") };
  const script = `
    const { tune } = await import("${pathToFileURL(join(ROOT, "dist/index.js"))}");
    console.log((await tune(${JSON.stringify(study)})).status);`;
  const { stdout } = await execa(process.execPath, ["--input-type=module", "-e", script], { cwd: scratch() });
  expect(stdout).toBe("met");
});
