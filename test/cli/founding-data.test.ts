import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { bundledData, scratch, tune, tuneJson } from "../support/cli.js";

const recommend = (file, slo, ...args) => tuneJson(scratch(), bundledData(file), "--slo", slo, ...args);

describe("concurrency-sweep.csv", () => {
  const sweep = (slo, size) =>
    recommend("concurrency-sweep.csv", slo, "--model", `Qwen/Qwen2.5-${size}-Instruct-AWQ`);

  test("the 32B model does best without eager mode at concurrency 8", async () => {
    const { status, exitCode, recommendation, warnings } = await sweep("ttft_p95<500", "32B");
    expect([status, exitCode, recommendation.evidence]).toEqual(["met", 0, "measured"]);
    expect(recommendation.point).toMatchObject({ enforce_eager: false, concurrency: 8 });
    expect(Math.round(recommendation.point.output_tok_s / 10) * 10).toBe(450);
    expect(warnings.join("\n")).toMatch(/repeats .* concurrency 16 disagree/);
  });

  test("the 72B model, at concurrency 4", async () => {
    expect((await sweep("ttft_p95<500", "72B")).recommendation.point.concurrency).toBe(4);
  });

  test("nothing meets 50 ms, and the nearest miss is named", async () => {
    const { status, exitCode, recommendation, nearest_miss } = await sweep("ttft_p95<50", "32B");
    expect([status, exitCode, recommendation]).toEqual(["not-met", 3, null]);
    expect(nearest_miss.point).toMatchObject({ concurrency: 1, ttft_p95_ms: 101.944 });
  });

  test("its three models are not pooled", async () => {
    const { exitCode, stderr } = await recommend("concurrency-sweep.csv", "ttft_p95<500");
    expect(exitCode).toBe(2);
    expect(stderr.match(/--model Qwen\/\S+/g)).toHaveLength(3);
  });
});

describe("connector-tax.txt", () => {
  test("under a p90, rate 2 with no connector wins a tie, and each connector's cost is shown", async () => {
    const folder = scratch();
    const result = await tuneJson(
      folder,
      bundledData("connector-tax.txt"),
      "--slo",
      "ttft_p90<1000",
      "--out",
      "run",
    );
    expect(result.status).toBe("met");
    expect(result.recommendation.point).toMatchObject({ kv_connector: "none", request_rate: 2 });
    expect(result.ties.map(({ point }) => point.kv_connector)).toEqual(["mooncake_both"]);
    // At rate 1 the median TPOT is 25.69 ms against 8.5 with none.
    expect(readFileSync(join(folder, "run/report.md"), "utf8")).toMatch(/^\| noop\\?_connector .*\+202%/m);
    expect(result.warnings.join("\n")).toMatch(/failed in mooncake_both: .* at 8 .*all at 16 .*all at 32/);
  });

  test("under a p95 that it does not state, rate 1 is unproven", async () => {
    const { status, exitCode, recommendation, best_proven } = await recommend(
      "connector-tax.txt",
      "ttft_p95<500",
    );
    expect([status, exitCode, recommendation.evidence, recommendation.point.request_rate]).toEqual([
      "unproven",
      4,
      "interpolated",
      1,
    ]);
    expect(best_proven.point).toMatchObject({ kv_connector: "mooncake_both", request_rate: 0.5 });
  });
});

test.each([
  [500, 48],
  [2000, 2048],
])("mlperf-gb200.txt under %i ms gives concurrency %i", async (limit, concurrency) => {
  const { status, recommendation, warnings } = await recommend("mlperf-gb200.txt", `ttft_p95<${limit}`);
  expect(status).toBe("met");
  expect(recommendation.point).toMatchObject({ concurrency, gpus: 68 });
  expect(warnings.join("\n")).toMatch(/concurrency 16 is not monotone/);
});

describe("profile-ablation.csv", () => {
  test("gives its three modes' scores and each cell's verdict", async () => {
    const { modes, cells } = await tuneJson(scratch(), "trust", bundledData("profile-ablation.csv"));
    expect(
      modes.map((mode) => [
        mode.mode,
        mode.agreement,
        mode.false_feasible,
        mode.false_infeasible,
        mode.mean_error.toFixed(4),
      ]),
    ).toEqual([
      ["historical-calibrated", 10, 2, 0, "0.1175"],
      ["historical-profile-only", 5, 0, 7, "0.4480"],
      ["vllm020-profile-only", 5, 0, 7, "0.6984"],
    ]);
    const named = (wanted) => cells.filter(({ verdict }) => verdict === wanted).map(({ cell }) => cell);
    expect(named("measure")).toEqual(["tp1_mns64", "tp4_mns16"]);
    expect(named("calibrated")).toHaveLength(4);
  });

  test("gives the best really feasible cell, and claims no SLO that it does not state", async () => {
    const own = await tuneJson(scratch(), bundledData("profile-ablation.csv"));
    expect([own.status, own.recommendation.cell, own.recommendation.point.request_rate]).toEqual([
      "met",
      "tp4_mns64",
      12.5,
    ]);
    const other = await recommend("profile-ablation.csv", "ttft_p95<5");
    expect([other.status, other.recommendation.cell]).toEqual(["unproven", "tp4_mns64"]);
  });
});

test("in an empty folder, the bundled example says what it is and fills a run directory", async () => {
  const folder = scratch();
  const { stderr, exitCode } = await tune(folder, "--slo", "ttft_p95<500");
  expect(exitCode).toBe(0);
  expect(stderr.split("\n")[0]).toMatch(/replays recorded data.*tune init/);
  const result = JSON.parse(readFileSync(join(folder, "runs/example-1/recommendation.json"), "utf8"));
  expect(result).toMatchObject({
    example: true,
    recommendation: { point: { enforce_eager: false, concurrency: 8 } },
  });
  expect(
    readFileSync(join(folder, "runs/example-1/artifacts/profile-ablation.csv"), "utf8").split("\n")[0],
  ).toBe(
    readFileSync(bundledData("profile-ablation.csv"), "utf8").split(/\r?\n/)[2].split("\t").slice(1).join(),
  );
  const verdicts = readFileSync(join(folder, "runs/example-1/artifacts/trust.csv"), "utf8");
  const { cells } = await tuneJson(folder, "trust", "runs/example-1");
  expect(cells.length).toBeGreaterThan(0);
  for (const { cell, verdict } of cells) expect(verdicts).toContain(`${cell},${verdict},`);
  expect(readFileSync(join(folder, "runs/example-1/artifacts/trends.csv"), "utf8")).toMatch(
    /^trend,metrics,held_out_figures,held_out_error,weight,unchecked_error\n.*\nfluid,ttft,[1-9]\d*,0\.\d+,/s,
  );
  expect((await tune(folder, "export", "runs/example-1")).exitCode).toBe(2);
});
