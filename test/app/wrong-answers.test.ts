/** Whole runs on launched test servers, some of which answer wrongly. Their load is light, so that any host meets the SLO. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { scratch } from "../support/cli.js";
import { built, fakeSite, jsonLines, never } from "../support/live.js";
import { startTestServer } from "../support/test-server.mjs";

const { tune, resume } = await import(built("index.js"));
const { verifyRun } = await import(built("app/verify.js"));

const QUICK = {
  model: "test-model",
  slo: "ttft_p50<30000,error_rate<20%",
  workload: { input_len: 16, output_len: 8 },
  load: { concurrency: [2] },
  trial: { max_requests: 40, soak: "200ms" },
};

function siteFor(changes, args = ["--tpot-ms", "8"]) {
  const site = fakeSite(args);
  const [study, out] = [{ ...QUICK, engine: site.options.engine, ...changes }, join(site.cwd, "run")];
  const events = () => jsonLines(join(out, "journal.jsonl"));
  const report = () => readFileSync(join(out, "report.md"), "utf8");
  return { ...site, out, events, report, run: (options = {}) => tune(study, { out, ...options }) };
}

describe("a launched search", { timeout: 240_000 }, () => {
  test("recommends the cell that only breaks near-ties, over faster ones that answer wrongly", async () => {
    const site = siteFor({ space: { answers: ["bang", "worse", "empty", "ties"] }, parallel: 2 });
    const result = await site.run();
    expect(result.status).toBe("met");
    expect(result.recommendation.point).toMatchObject({ answers: "ties", divergence: 0 });
    // The reference leaves the knob out, and has answered before anything else is asked.
    const [first, second] = site.events().filter(({ event }) => event === "asked" || event === "told");
    expect(first.setup).not.toHaveProperty("answers");
    expect(second).toMatchObject({ event: "told", id: 1 });
    expect(site.report()).toMatch(/Wrong answers.*Prompt.*Reference.*This cell/s);

    const server = await startTestServer({ answers: "worse", ttftMs: 1, tpotMs: 0 });
    onTestFinished(server.close);
    const upgraded = await verifyRun(site.out, { url: server.url }, { signal: never });
    expect(upgraded).toMatchObject({
      status: "not-met",
      reasons: [expect.stringMatching("part from the reference")],
    });
    expect(upgraded.changed_reply.got).not.toBe(upgraded.changed_reply.expected);
  });

  test("keeps the reference's replies across a resume, and never recommends a reference from outside the space", async () => {
    const site = siteFor({ space: { answers: ["bang", "worse"] }, budget: { trials: 1 } }, []);
    expect((await site.run()).recommendation).toBeNull();
    const result = await resume(site.out, { budget: { trials: 10 } });
    expect(result).toMatchObject({ status: "not-met", recommendation: null });
    expect(result.nearest_miss.reasons[0]).toMatch(/replies repeat|part from the reference/);
    expect(site.launches()).toHaveLength(3);
  });

  test("cannot prove a lossy cell when the reference does not start", async () => {
    const site = siteFor({ space: { kv_cache_dtype: ["fp8"] } }, ["--fail-once", "CUDA out of memory"]);
    const result = await site.run();
    expect(result.trials[0].point).not.toHaveProperty("kv_cache_dtype");
    expect(result.status).toBe("unproven");
    expect(site.report()).toMatch("no reference answered");
  });

  test("lets a cell that is no lossier stand in for such a reference", async () => {
    const site = siteFor({ space: { max_num_seqs: [64, 256] } }, ["--fail-once", "CUDA out of memory"]);
    expect(await site.run()).toMatchObject({ status: "met", recommendation: { point: { divergence: 0 } } });
  });

  test("proves the next best when the user's evaluation marks the fastest down", async () => {
    const script = join(scratch(), "evaluate.mjs");
    writeFileSync(
      script,
      `const [url, model] = process.argv.slice(2);
      const body = JSON.stringify({ model, prompt: "2 + 2", temperature: 0, max_tokens: 4, stream: true });
      const reply = await (await fetch(url + "/v1/completions", { method: "POST", body })).text();
      console.log("gsm8k:", reply.includes('"!"') ? 0.7 : 0.8);`,
    );
    const site = siteFor(
      {
        slo: `${QUICK.slo},divergence<=100%`,
        space: { answers: ["bang", "ties"] },
        accuracy: { command: [process.execPath, script, "{url}", "{model}"] },
      },
      ["--tpot-ms", "40"],
    );
    const result = await site.run();
    expect(result).toMatchObject({ status: "met", recommendation: { point: { answers: "ties" } } });
    expect(site.report()).toMatch("0.8, against the reference's 0.8");
    expect(site.report()).toMatch("scores it 0.7");
  });

  test("stops at once when the evaluation fails on the reference", async () => {
    const site = siteFor({ accuracy: { command: ["sh", "-c", "echo no such task >&2; exit 3"] } }, []);
    await expect(site.run()).rejects.toThrow('exit code 3, saying "no such task"');
    expect(site.launches()).toHaveLength(1);
    expect(await site.survivors()).toEqual([]);
  });
});

test("a running server that only says ! is unproven", { timeout: 120_000 }, async () => {
  const server = await startTestServer({ answers: "bang", ttftMs: 1, tpotMs: 1 });
  onTestFinished(server.close);
  const out = join(scratch(), "run");
  expect((await tune({ ...QUICK, url: server.url, budget: { trials: 3 } }, { out })).status).toBe("unproven");
  expect(readFileSync(join(out, "report.md"), "utf8")).toMatch("without end");
});

test("results that were imported say beside a lossy knob that its answers were not checked", {
  timeout: 120_000,
}, async () => {
  const folder = scratch();
  const table = join(folder, "results.csv");
  writeFileSync(
    table,
    "kv_cache_dtype,concurrency,ttft_p95_ms,output_tok_s\nauto,8,100,500\nfp8,8,100,700\n",
  );
  await tune({ slo: "ttft_p95<500", measurements: table }, { out: join(folder, "run") });
  expect(readFileSync(join(folder, "run/report.md"), "utf8")).toMatch(
    /not checked, and kv.+ fp8 can change them/,
  );
});
