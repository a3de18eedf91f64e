import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { MAIN, scratch, tune, tuneJson } from "../support/cli.js";
import { startTestServer } from "../support/test-server.mjs";

const HEADER = "model,gpu,input_len,output_len,tp,concurrency,ttft_p95_ms,output_tok_s\n";
const row = (tp, concurrency, ttft, tokS, inputLen = 512) =>
  `Qwen/Qwen3-8B,H100,${inputLen},128,${tp},${concurrency},${ttft},${tokS}\n`;
const RESULTS =
  HEADER + row(1, 4, 60, 480) + row(1, 16, 190, 1600) + row(1, 128, 1500, 5200) + row(2, 16, 130, 2300);
const SLO = ["--slo", "ttft_p95<500"];
const PLAN = ["--model", "Qwen/Qwen3-8B", "--gpu", "h100", "--input-len", 512, "--output-len", 128];

async function serve(options = {}) {
  const server = await startTestServer(options);
  onTestFinished(() => server.close());
  return server;
}

test.each([
  [["--slo", "ttft_p95"], /the shell took the "<"/],
  [[], /no SLO/],
  [[...SLO, "--budgett", "3"], /Did you mean --budget/],
  [[...SLO, "--budget", "soon"], /a number of trials/],
  [[...SLO, "missing.csv"], /missing.csv/],
  [["reprot", "run"], /did you mean tune report/],
  [["report", "."], /not a run directory/],
  [[...SLO, "results.csv", "--where", "tp=8"], /no point has tp=8; its values are 1, 2/],
  [[...SLO, "results.csv", "--where", "concurency=4"], /did you mean concurrency/],
  [[...SLO, "results.csv", "--objective", "cost"], /--gpu-price/],
  [[...SLO, "two.csv"], /--where input_len=512 .*\n.*--where input_len=4096/],
  [[...SLO, ...PLAN, "--gpu", "h1000x"], /h1000x/],
  [[...SLO, ...PLAN.slice(0, 4)], /--input-len and --output-len/],
  [["import", "results.csv", "--out", "results.csv"], /one of the inputs/],
])("tune %j exits 2 with a remedy, and writes nothing", async (args, message) => {
  const folder = scratch({ "results.csv": RESULTS, "two.csv": RESULTS + row(1, 4, 300, 200, 4096) });
  const { exitCode, stderr } = await tune(folder, ...args);
  expect(stderr).toMatch(message);
  expect(exitCode).toBe(2);
  expect(readdirSync(folder)).toEqual(["results.csv", "two.csv"]);
});

describe("from results", () => {
  test("the next trials are named, and an added result changes the answer once", async () => {
    const folder = scratch({
      "results.csv": RESULTS,
      "more.csv": HEADER + row(1, 32, 380, 2700),
      "other.csv": HEADER + row(1, 8, 9, 9999, 64),
    });
    const first = await tuneJson(folder, "results.csv", ...SLO, "--out", "run");
    expect(first).toMatchObject({
      status: "met",
      trials: [],
      example: false,
      recommendation: { cell: "tp1", point: { concurrency: 16 } },
    });
    expect(first.next[0].command).toMatch(/^tune bench .*--concurrency \d+ .*--out run\//);
    await tune(folder, "resume", "run", "--add", "more.csv");
    const again = await tuneJson(folder, "resume", "run", "--add", "more.csv");
    expect(again.recommendation.point.concurrency).toBe(32);
    expect(readFileSync(join(folder, "run/artifacts/points.csv"), "utf8").trim().split("\n")).toHaveLength(6);
    expect((await tune(folder, "resume", "run", "--add", "other.csv")).stderr).toMatch(
      /input_len is 64, not 512/,
    );
  });

  test("a suggested command runs, and its result joins the cell that it was for", async () => {
    const { url } = await serve({ ttftMs: 1, tpotMs: 1 });
    const table =
      "input_len,output_len,max_num_seqs,concurrency,ttft_p95_ms,output_tok_s\n8,4,64,1,100,50\n8,4,64,2,120,95\n";
    const folder = scratch({ "results.csv": table });
    const [{ command, point }] = (await tuneJson(folder, "results.csv", ...SLO, "--out", "run")).next;
    const line = command.replace(/^tune/, '"$0" "$1"').replace("http://127.0.0.1:8000", url);
    await execa("sh", ["-c", line, process.execPath, MAIN], { cwd: folder });
    const { recommendation } = await tuneJson(folder, "resume", "run", "--add", command.split(" ").at(-1));
    expect(recommendation).toMatchObject({ cell: "mns64", point: { concurrency: point.concurrency } });
  });

  test("another SLO is answered without touching the run", async () => {
    const folder = scratch({ "results.csv": RESULTS });
    await tune(folder, "results.csv", ...SLO, "--out", "run");
    const stamps = () =>
      readdirSync(join(folder, "run"), { recursive: true }).map(
        (name) => statSync(join(folder, "run", name)).mtimeMs,
      );
    const before = stamps();
    expect(
      (await tuneJson(folder, "report", "run", "--slo", "ttft_p95<2s")).recommendation.point.concurrency,
    ).toBe(128);
    expect((await tune(folder, "report", "run", "--slo", "ttft_p95<5", "--out", "other.html")).exitCode).toBe(
      3,
    );
    expect(readFileSync(join(folder, "other.html"), "utf8")).toContain("<svg");
    expect(stamps()).toEqual(before);
  });

  test("a report is the same whether the models' answers are recalled, damaged or gone", async () => {
    const folder = scratch({ "results.csv": RESULTS });
    await tune(folder, "results.csv", ...SLO, "--out", "run");
    const [path, written] = [
      join(folder, "run/artifacts/.models.json"),
      readFileSync(join(folder, "run/report.html"), "utf8"),
    ];
    const notes = readFileSync(path, "utf8");
    for (const text of [notes, notes.replaceAll('"high":', '"high":9'), ""]) {
      writeFileSync(path, text);
      expect((await tune(folder, "report", "run", "--format", "html")).stdout).toBe(written.trimEnd());
    }
  });

  test("the point CSV that import writes reads back to the same points", async () => {
    const folder = scratch({ "results.csv": RESULTS });
    const { points } = await tuneJson(
      folder,
      "import",
      "results.csv",
      "--set",
      "max-num-seqs=64",
      "--out",
      "points.csv",
    );
    expect(points[0]).toMatchObject({ max_num_seqs: 64, ttft_p95_ms: 60 });
    const bare = (list) => list.map(({ source: _, ...point }) => point);
    expect(bare((await tuneJson(folder, "import", "points.csv")).points)).toEqual(bare(points));
  });

  test("a run directory given as results yields its points, and none of its predictions", async () => {
    const folder = scratch({ "results.csv": RESULTS });
    await tune(folder, "results.csv", ...SLO, "--out", "run");
    expect((await tuneJson(folder, "import", "run")).points.map((point) => point.ttft_p95_ms)).toEqual([
      60, 190, 1500, 130,
    ]);
  });

  test("predictions come in query order, between their measured neighbours", async () => {
    const folder = scratch({ "results.csv": RESULTS, "at.csv": "tp,concurrency\n1,64\n1,8\n" });
    const [high, low] = (await tuneJson(folder, "predict", "results.csv", "--at", "at.csv", ...SLO))
      .predictions;
    const ttft = ({ metrics }) => metrics.ttft_p95_ms.value;
    expect([60, ttft(low), 190, ttft(high), 1500]).toEqual(
      [60, ttft(low), 190, ttft(high), 1500].toSorted((a, b) => a - b),
    );
    expect(low.pass_probability).toBeGreaterThan(high.pass_probability);
  });
});

describe("nothing is met by", () => {
  test("fixed-length results that are given a trace", async () => {
    const table = "input_len,output_len,request_rate,ttft_p95_ms\n100,10,8,300\n";
    const folder = scratch({
      "fixed.csv": table,
      "trace.csv": "timestamp_s,input_tokens,output_tokens\n0,50,10\n9,150,10\n",
    });
    const args = ["fixed.csv", ...SLO, "--trace", "trace.csv"];
    expect((await tuneJson(folder, ...args)).status).toBe("unproven");
    expect((await tuneJson(folder, ...args, "--set", "workload=trace.csv")).status).toBe("met");
  });

  test("a benchmark whose outputs were cut short", async () => {
    const { url } = await serve({ ttftMs: 1, tpotMs: 1, maxOutputTokens: 4 });
    const folder = scratch();
    await tune(
      folder,
      "bench",
      "--url",
      url,
      "--input-len",
      16,
      "--output-len",
      40,
      "--concurrency",
      2,
      "--requests",
      70,
      "--out",
      "short.csv",
    );
    const { status, summary } = await tuneJson(folder, "short.csv", "--slo", "e2e_p95<10s");
    expect([status, summary.verdict]).toEqual([
      "unproven",
      expect.stringContaining("10% of the tokens asked for"),
    ]);
  });

  test("the report of a plan", async () => {
    const folder = scratch();
    await tune(folder, ...SLO, ...PLAN, "--set", "max_num_seqs=64", "--out", "plan");
    for (const name of ["report.md", "report.html", "recommendation.json", "."]) {
      expect((await tune(folder, ...SLO, join("plan", name))).exitCode, name).toBe(2);
    }
    expect((await tuneJson(folder, ...SLO, "plan/artifacts/plan.csv")).status).toBe("unproven");
  });
});

test("a column that may only name repeats is pointed out when it decides the answer", async () => {
  const table = "Users,TTFT p95,Output tok/s,Shift\n8,100,500,early\n8,900,500,late\n8,950,500,night\n";
  const { warnings } = await tuneJson(scratch({ "days.csv": table }), "days.csv", ...SLO);
  expect(warnings).toEqual([
    expect.stringContaining("as milliseconds is a guess"),
    expect.stringContaining("only in shift"),
  ]);
});

test("runs of several days are repeats, so a lucky day cannot win", async () => {
  const table = "Users,TTFT p95,Output tok/s,Day\n8,100,500,Mon\n8,900,500,Tue\n8,950,500,Wed\n";
  expect((await tuneJson(scratch({ "days.csv": table }), "days.csv", ...SLO)).status).toBe("not-met");
});

test("a verification settles results that were only interpolated", async () => {
  const { url } = await serve({ ttftMs: 1, tpotMs: 1 });
  const table =
    "input_len,output_len,concurrency,ttft_p90_ms,ttft_p99_ms,output_tok_s\n8,2,4,1000,2500,300\n";
  const folder = scratch({ "results.csv": table });
  expect((await tune(folder, "results.csv", "--slo", "ttft_p95<2s", "--out", "run")).exitCode).toBe(4);
  expect((await tune(folder, "verify", "run", "--url", url, "--soak", "1s")).exitCode).toBe(0);
  expect((await tuneJson(folder, "report", "run")).recommendation.evidence).toBe("measured");
});

test("a replay reads every repeat of its winner, so a lucky row cannot win", async () => {
  const table =
    HEADER + row(1, 4, 100, 400) + row(1, 8, 400, 800) + row(1, 8, 700, 800) + row(1, 8, 800, 800);
  const { status, recommendation } = await tuneJson(
    scratch({ "table.csv": table }),
    "--replay",
    "table.csv",
    ...SLO,
  );
  expect([status, recommendation.point.concurrency]).toEqual(["met", 4]);
});

test("init writes a study that plans as it stands, and never overwrites one", async () => {
  const folder = scratch();
  await tune(folder, "init", "--gpus", 2);
  const { status, exitCode, recommendation, next } = await tuneJson(folder);
  expect([status, exitCode, recommendation.evidence]).toEqual(["unproven", 4, "simulated"]);
  expect(next[0].command).toContain("--engine vllm");
  expect(recommendation.point).toMatchObject(next[0].point);
  expect((await tune(folder, "init")).exitCode).toBe(2);
  const { launches } = await tuneJson(folder, "--engine", "vllm", "--dry-run");
  expect(launches).toHaveLength(2 * 3 * 2);
  expect(launches[0].command).toMatch(/^vllm serve Qwen\/Qwen3-8B .*--max-num-seqs 64/);
});

test("simulate gives a point that is labelled simulated, and more GPUs make it faster", async () => {
  const at = async (tp) =>
    (await tuneJson(scratch(), "simulate", ...PLAN, "--set", `tp=${tp}`, "--rate", 5, "--requests", 300))
      .point;
  const [one, two] = [await at(1), await at(2)];
  expect(one).toMatchObject({ evidence: "simulated", num_requests: 300, request_rate: 5 });
  expect(two.tpot_p50_ms).toBeLessThan(one.tpot_p50_ms);
});

test("a baseline outside the space is measured first, so that the gain can be stated", async () => {
  const study =
    "space: {max_num_seqs: [64, 128]}\nbaseline: --max-num-seqs 4\nbudget: {trials: 12}\nengine: {kind: simulated}\n";
  const folder = scratch({ "study.yaml": study });
  const { trials, recommendation } = await tuneJson(
    folder,
    "--config",
    "study.yaml",
    ...SLO,
    ...PLAN,
    "--out",
    "run",
  );
  expect(trials[0]).toMatchObject({
    point: { max_num_seqs: 4 },
    reason: expect.stringContaining("baseline"),
  });
  expect(recommendation.point.max_num_seqs).toBeGreaterThan(4);
  rmSync(join(folder, "run/report.md"));
  await tune(folder, "report", "run");
  expect(readFileSync(join(folder, "run/report.md"), "utf8")).toMatch(/Gain.*4 sequences/);
});

test("a trace study runs end to end, and resumes without the trace", async () => {
  const requests = Array.from(
    { length: 300 },
    (_, i) => `${Math.floor(i / 5)},${200 + (i % 7) * 100},${20 + (i % 3) * 30}\n`,
  );
  const folder = scratch({ "trace.csv": `timestamp,input_tokens,output_tokens\n${requests.join("")}` });
  const first = await tuneJson(
    folder,
    ...SLO,
    ...PLAN.slice(0, 4),
    "--trace",
    "trace.csv",
    "--engine",
    "simulated",
    "--budget",
    2,
    "--out",
    "run",
  );
  writeFileSync(join(folder, "trace.csv"), "");
  const { status, trials, recommendation } = await tuneJson(folder, "resume", "run", "--budget", 6);
  expect([status, first.trials.length]).toEqual(["unproven", 2]);
  expect(trials.length).toBeGreaterThan(2);
  expect(recommendation).toMatchObject({
    evidence: "simulated",
    point: { workload: "trace.csv", output_len: 50 },
  });
});

test("--url finds and confirms a load under its ceiling, and verify notices a slower server", async () => {
  const server = await serve({ maxNumSeqs: 8, ttftMs: 10, tpotMs: 5 });
  const folder = scratch();
  const workload = ["--input-len", 16, "--output-len", 4];
  expect((await tune(folder, "--url", server.url, ...SLO, ...workload)).stderr).toMatch(
    /load ceiling is required/,
  );
  const result = await tuneJson(
    folder,
    "--url",
    server.url,
    "--slo",
    "ttft_p90<1500",
    ...workload,
    "--max-concurrency",
    12,
    "--soak",
    "1s",
    "--out",
    "run",
  );
  expect(result.status).toBe("met");
  expect(Math.max(...result.trials.map(({ point }) => point.concurrency))).toBeLessThanOrEqual(12);
  expect(result.trials.at(-1).reason).toMatch(/confirms|steps up/);
  expect(existsSync(join(folder, "run/trials/1/requests.csv"))).toBe(true);
  expect((await tune(folder, "verify", "run")).exitCode).toBe(0);

  const slower = await serve({ ttftMs: 1600 });
  expect(await tuneJson(folder, "verify", "run", "--url", slower.url)).toMatchObject({
    status: "not-met",
    exitCode: 3,
  });
  expect((await tuneJson(folder, "report", "run")).status).not.toBe("met");
  expect(readFileSync(join(folder, "run/artifacts/points.csv"), "utf8")).toContain("when last verified");
});
