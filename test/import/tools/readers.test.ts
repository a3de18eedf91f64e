import { existsSync, readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { cellKey } from "../../../src/domain/cell.js";
import { setupOf } from "../../../src/domain/point.js";
import { parseSlo } from "../../../src/domain/slo.js";
import { judge } from "../../../src/judge/judge.js";
import { FIXTURES, fileOf, pointsOf, read, vllmResult } from "../support.js";

const model = "acme/tiny-7b";

describe("each tool's output arrives in the same keys and units", () => {
  test.each([
    [
      "vllm-detailed.json",
      { model, concurrency: 2, input_len: 100, num_requests: 4, failed_requests: 1, ttft_p99_ms: 298 },
    ],
    [
      "sglang.jsonl",
      {
        engine: "sglang",
        engine_version: "0.10",
        tp: 4,
        max_num_seqs: 32,
        enforce_eager: false,
        enable_prefix_caching: false,
        concurrency: 8,
        input_len: 400,
        e2e_p50_ms: 900,
      },
    ],
    [
      "guidellm-old.json",
      { model, concurrency: 6, tpot_p50_ms: 10, e2e_p95_ms: 600, "ttft_p99.9_ms": 190, num_requests: 3 },
    ],
    ["guidellm-new.json", { model, request_rate: 4, input_len: 256, tpot_p95_ms: 14, failed_requests: 1 }],
    [
      "aiperf",
      { model, concurrency: 3, tpot_p50_ms: 18, itl_p50_ms: 12, num_requests: 3, failed_requests: 1 },
    ],
    ["genai-perf.json", { model, request_rate: 5, ttft_p99_ms: 75, tpot_mean_ms: 15, output_len: 50 }],
    [
      "inference-perf.json",
      { request_rate: 5, ttft_p50_ms: 40, tpot_p50_ms: 12, itl_p50_ms: 1, num_requests: 300 },
    ],
    [
      "llmperf",
      { model, concurrency: 2, ttft_p95_ms: 390, tpot_mean_ms: expect.closeTo(20), request_throughput: 0.8 },
    ],
  ])("%s", async (name, expected) => {
    const { points, warnings } = await read(`${FIXTURES}/${name}`);
    expect(points).toMatchObject([expected]);
    expect(warnings).toEqual([]);
  });

  test("console text gives a point for each block, with the settings printed before it", async () => {
    const { points } = await read(`${FIXTURES}/console.txt`);
    expect(points).toMatchObject([
      {
        model,
        tp: 2,
        enforce_eager: true,
        request_rate: 2,
        ttft_p99_ms: 160,
        output_tok_s: 128,
        input_len: 512,
      },
      { model, tp: 2, request_rate: 4, num_requests: 200, failed_requests: 10 },
      { model, tp: 4, request_rate: 4, ttft_p50_ms: 70, itl_p50_ms: 9 },
    ]);
    expect(points[2]).not.toHaveProperty("tpot_p50_ms");
  });

  test("GuideLLM's CSV is read right where a row has more cells than the header", async () => {
    expect((await read(`${FIXTURES}/guidellm.csv`)).points).toMatchObject([
      {
        concurrency: 1,
        ttft_p50_ms: 50,
        ttft_p95_ms: 75,
        tpot_p50_ms: 10,
        e2e_p50_ms: 250,
        output_tok_s: 84,
      },
      {
        request_rate: 10,
        ttft_p50_ms: 100,
        ttft_p95_ms: 150,
        tpot_p50_ms: 15,
        input_len: 100,
        output_tok_s: 210,
      },
    ]);
  });

  test("AIPerf's CSV alone gets its load from the path", async () => {
    const { points } = await read(`${FIXTURES}/aiperf/*/*.csv`);
    expect(points).toMatchObject([{ concurrency: 3, tpot_p50_ms: 18, e2e_p50_ms: 1000, failed_requests: 1 }]);
  });
});

describe("per-request data", () => {
  test.each([
    ["vllm-detailed.json", [100, 200, Number.NaN, 300], [10, 20, Number.NaN, 30]],
    ["guidellm-old.json", [80, 120, Number.NaN], [10, 10, Number.NaN]],
    ["aiperf", [80, 120, Number.NaN], [18, 18, Number.NaN]],
    ["llmperf", [200, Number.NaN, 400], [20, Number.NaN, 20]],
  ])("%s gives timings in which a failure is NaN", async (name, ttftMs, tpotMs) => {
    const [{ timings }] = (await read(`${FIXTURES}/${name}`)).measurements;
    expect([...timings.ttftMs].map(Math.round)).toEqual(ttftMs);
    expect([...timings.tpotMs].map(Math.round)).toEqual(tpotMs);
  });

  test("a sample of the requests is not taken for all of them", async () => {
    expect((await read(`${FIXTURES}/guidellm-new.json`)).measurements[0].timings).toBeUndefined();
  });

  test("a table of requests is one point, not one for each row", async () => {
    const rows = [1, 2, 3, 4, 5].map((n) => `${n},4,11,0.${n},${n + 1}.${n},\n`).join("");
    const points = await pointsOf(
      `request_id,users,output_tokens,ttft_s,latency_s,error\n${rows}6,4,,,,reset\n`,
    );
    expect(points).toMatchObject([
      { concurrency: 4, num_requests: 6, failed_requests: 1, ttft_p50_ms: 300, tpot_p50_ms: 400 },
    ]);
  });
});

describe("results that cannot be true", () => {
  test("failures out of an unknown number of requests do not pass the error budget", async () => {
    const { measurements } = await read(fileOf("users,ttft_p99_ms,errors\n8,90,0\n64,90,50\n"));
    expect(measurements.map((one) => judge([one], parseSlo(["ttft_p99<500"])).result)).toEqual([
      "pass",
      "unknown",
    ]);
  });

  test.each([{ failed: 100 }, {}])(
    "a run in which every request failed is never feasible (%o)",
    async (stated) => {
      const zeros = {
        completed: 0,
        output_throughput: 0,
        request_throughput: 0,
        median_ttft_ms: 0,
        p99_ttft_ms: 0,
      };
      const { measurements, points } = await read(fileOf(vllmResult({ ...zeros, ...stated })));
      expect(points[0].failed_requests).toBe(100);
      expect(points[0]).not.toHaveProperty("ttft_p99_ms");
      expect(judge(measurements, parseSlo(["ttft_p99<500"])).result).toBe("fail");
    },
  );

  test.each([
    ["-5,90", /results.csv:3: ttft_p50_ms is negative/],
    ["900,90", /results.csv:3: ttft p50 \(900 ms\) is above ttft p99/],
    ["0,0", /results.csv:3: every ttft figure is 0/],
  ])("the latencies %s are left out, and the row is named", async (cells, message) => {
    const text = `concurrency,ttft_p50_ms,ttft_p99_ms,output_tok_s\n1,10,20,50\n2,${cells},90\n`;
    const { points, warnings } = await read(fileOf(text));
    expect(points[1]).toEqual({ concurrency: 2, output_tok_s: 90, source: expect.any(String) });
    expect(warnings).toEqual([expect.stringMatching(message)]);
  });

  test.each([
    [
      `${JSON.stringify(vllmResult())}\n${JSON.stringify(vllmResult()).slice(0, 99)}`,
      /:2: the JSON that starts here is cut off/,
    ],
    ["concurrency,ttft_p50_ms,output_tok_s\n1,10,50\n2,1", /:3: .* seems cut off/],
    [
      readFileSync(`${FIXTURES}/console.txt`, "utf8").split("P99 TTFT", 2).join("P99 TTFT"),
      /:\d+: the result block is cut off/,
    ],
  ])("what precedes a cut is kept, and the cut is named (%#)", async (text, message) => {
    const { points, warnings } = await read(fileOf(text));
    expect(points).toHaveLength(1);
    expect(warnings).toEqual([expect.stringMatching(message)]);
  });

  test("a file that is cut inside its only result is refused", async () => {
    await expect(pointsOf(JSON.stringify(vllmResult()).slice(0, -20))).rejects.toThrow(/:1: .* cut off/);
  });
});

describe("the bundled measurements, under any name", () => {
  const bundled = (name) => read(fileOf(readFileSync(`configs/data/${name}`), "data"));

  test("a shard gives the engine build and the eager mode, and nothing else", async () => {
    const { points } = await bundled("concurrency-sweep.csv");
    expect(points).toHaveLength(68);
    expect(points[0]).toMatchObject({
      input_len: 512,
      repeats: 5,
      output_tok_s: 69.088,
      output_tok_s_q1: 69.07,
    });
    expect(new Set(points.map(cellKey)).size).toBe(6);
    expect(
      new Set(points.map((point) => `${point.engine_version} ${point.enforce_eager} ${point.variant}`)),
    ).toEqual(
      new Set(
        ["ngc017 true", "ngc017 false", "ngc020 true", "ngc020 false", "v024 false", "v024 undefined"].map(
          (cell) => `${cell} undefined`,
        ),
      ),
    );
  });

  test("labelled arrays become connectors, and dropped requests are failures", async () => {
    const { points } = await bundled("connector-tax.txt");
    expect(setupOf(points[0])).toEqual({
      input_len: 4096,
      output_len: 256,
      kv_connector: "none",
      request_rate: 0.5,
    });
    expect(new Set(points.map(cellKey)).size).toBe(4);
    expect(points.find((point) => point.request_rate === 8)).toMatchObject({
      kv_connector: "mooncake_both",
      num_requests: 480 + 103,
      failed_requests: 202 + 103,
    });
  });

  test("an MLPerf page is one cell, with each statistic under its own heading", async () => {
    const { points } = await bundled("mlperf-gb200.txt");
    expect(new Set(points.map(cellKey)).size).toBe(1);
    expect(points[6]).toMatchObject({
      model: "DeepSeek R1",
      precision: "nvfp4",
      gpus: 68,
      concurrency: 2048,
      output_tok_s: 193_265.1,
      "ttft_p99.9_ms": 15_793,
      tpot_min_ms: 1.96,
      e2e_max_ms: 261_548.6,
    });
  });

  test("ablation and interference files give rows, and no points", async () => {
    const [{ ablation, points }, { interference }] = await Promise.all(
      ["profile-ablation.csv", "prefill-interference.json"].map(bundled),
    );
    expect([ablation.length, interference.length, points.length]).toEqual([36, 15, 0]);
    expect(ablation[0]).toMatchObject({
      cell: "tp1_mns64",
      role: "high1",
      real_feasible: false,
      sim_feasible: true,
    });
    expect(interference[0]).toMatchObject({ new_prefill_tokens: 2048, prefill_ttft_ms: 163.3 });
  });
});

const SAMPLES = "../shared/data/formats";
const TABLES = "../shared/arena/tables";
if (!existsSync(SAMPLES)) console.warn(`${SAMPLES} is absent, so the real samples are not read`);

describe.skipIf(!existsSync(SAMPLES))("real samples", () => {
  test("every entry of expected.json holds", async () => {
    for (const [name, { points: count, one }] of Object.entries(
      JSON.parse(readFileSync(`${SAMPLES}/expected.json`, "utf8")),
    )) {
      const { points } = await read(`${SAMPLES}/${name}`);
      // expected.json gives the rate that this client was asked for. It sent 106.5 requests/s, 20 s late.
      if (name === "inference-perf-stage.json") one.request_rate = 106.5;
      const agrees = (found, wanted) =>
        typeof wanted === "number" ? Math.abs(found / wanted - 1) < 5e-4 : found === (wanted ?? undefined);
      expect(points, name).toHaveLength(count);
      expect(
        points.some((point) => Object.entries(one).every(([key, value]) => agrees(point[key], value))),
        name,
      ).toBe(true);
    }
  });

  test("the setups of a table do not depend on its results", async () => {
    for (const name of readdirSync(TABLES)) {
      const [header, ...rows] = readFileSync(`${TABLES}/${name}`, "utf8").trim().split(/\r?\n/);
      const isResult = header.split(",").map((key) => /_ms$|tok_s$|_requests$/.test(key));
      const blinded = rows.map((row) =>
        row
          .split(",")
          .map((cell, i) => (isResult[i] ? 1 : cell))
          .join(),
      );
      const [real, blind] = [
        await pointsOf([header, ...rows].join("\n")),
        await pointsOf([header, ...blinded].join("\n")),
      ];
      expect(blind.map(setupOf)).toEqual(real.map(setupOf));
      expect(real.flatMap(Object.keys)).toHaveLength(rows.length * isResult.length);
      const keyCount = ({ doubt: _doubt, ...point }) => Object.keys(point).length;
      expect(blind.map(keyCount)).toEqual(real.map(keyCount));
      // Nor does the reading of one row depend on nonsense in the others.
      for (const i of [0, rows.length - 1]) {
        expect((await pointsOf([header, ...blinded.with(i, rows[i])].join("\n")))[i]).toEqual(real[i]);
      }
    }
  });
});
