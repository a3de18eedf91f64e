/** The tests that every real engine must pass, over its stand-in for a GPU. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { attempt } from "es-toolkit";
import { expect, it, vi } from "vitest";
import { stringify } from "yaml";
import { jsonLines } from "../../support/live.js";
import { isolated, MODEL } from "../../support/real-engines.js";

const LOAD = ["--input-len", "200", "--output-len", "16", "--concurrency", "4", "--requests", "24", "--json"];
export const bench = (site, kind, ...args) =>
  site.tune("bench", "--engine", kind, "--model", MODEL, ...LOAD, ...args);
export const set = (knobs) => Object.entries(knobs).flatMap(([knob, value]) => ["--set", `${knob}=${value}`]);
const patiently = (ask) => vi.waitUntil(ask, { timeout: 600_000, interval: 200 });

export function resultOf({ stdout, stderr, exitCode }) {
  expect(exitCode, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** `failures` are the engine's own: a name, flags, and the message. `core` is the process that schedules requests. */
export function testEngine({ kind, env = {}, version, contextFlag, exported, port, failures, core }) {
  it("is tuned, interrupted and resumed, and its exported command starts a server that is verified", async () => {
    const site = await isolated(env);
    const study = {
      model: MODEL,
      slo: "ttft_p50<30000,error_rate<20%",
      workload: { input_len: 64, output_len: 8 },
      engine: { kind, args: [contextFlag, "512"] },
      space: { max_num_seqs: [2, 8], enforce_eager: [false] },
      // A reference from the space needs no launch of its own.
      baseline: { max_num_seqs: 2, enforce_eager: false },
      load: { concurrency: [8] },
      trial: { min_requests: 64, max_requests: 64, soak: "1s", check_timeout: "5m" },
      budget: { trials: 4 },
    };
    writeFileSync(join(site.cwd, "tune.yaml"), stringify(study));
    const events = () => jsonLines(join(site.cwd, "run/journal.jsonl"));
    const first = site.tune("--out", "run");
    await patiently(
      () => first.exitCode !== null || events().some(({ event, id }) => event === "asked" && id === 2),
    );
    first.kill("SIGINT");
    expect((await first).exitCode, (await first).stderr).toBe(130);
    expect(site.inside()).toEqual([]);
    const told = events().filter(({ event }) => event === "told");

    const result = resultOf(await site.tune("resume", "run", "--json"));
    expect(events()).toEqual(expect.arrayContaining(told));
    // Eight sequences share a step at little more cost than two, and the model's 512 bytes a token fill 0.8 of 64 MiB.
    expect(result, JSON.stringify(result.trials)).toMatchObject({
      status: "met",
      recommendation: { point: { max_num_seqs: 8, engine_version: version } },
    });
    expect(result.recommendation.point.kv_capacity_tokens).toBeCloseTo((0.8 * 2 ** 26) / 512, -3);
    expect(JSON.stringify(result)).not.toMatch(/#2/);
    expect(site.inside()).toEqual([]);

    const { stdout: line } = await site.tune("export", "run", "--format", "command");
    expect(line).toBe(exported);
    const url = `http://127.0.0.1:${port}`;
    const server = site.run(["sh", "-c", `exec ${line}`]);
    const health = ["-e", `process.exit((await fetch("${url}/health")).ok ? 0 : 1)`, "--input-type=module"];
    await patiently(
      async () => server.exitCode !== null || !(await site.run([process.execPath, ...health])).failed,
    );
    expect(resultOf(await site.tune("verify", "run", "--url", url, "--json")).status).toBe("met");
  });

  it.each([
    ["a wrong model", ["--model", "nobody/nothing"], /Correct model in the study/],
    [
      "a worker out of memory",
      [],
      /under load: ".*CUDA out of memory.*smaller batches/,
      { STANDIN_FATAL_STEP: "60" },
    ],
    ...failures,
  ])("names the cause of %s", async (_, args, message, fault = {}) => {
    const site = await isolated({ ...env, ...fault });
    const { stdout, stderr, failed } = await bench(site, kind, ...args);
    expect([failed, `${stdout}${stderr}`]).toEqual([true, expect.stringMatching(message)]);
    expect(site.inside()).toEqual([]);
  });

  it("says that its scheduler died, when that is killed", async () => {
    const site = await isolated(env);
    const run = bench(site, kind, "--requests", "5000");
    const isCore = (pid) =>
      attempt(() => readFileSync(`/proc/${pid}/cmdline`, "utf8"))[1]?.includes(core.name);
    process.kill(await patiently(() => site.inside().find(isCore)), "SIGKILL");
    const { stdout, stderr } = await run;
    expect(`${stdout}${stderr}`).toMatch(core.message);
    expect(site.inside()).toEqual([]);
  });
}
