/** Results that once gave a wrong answer. Each file under faults/ stands for a kind, so each has its relatives here. */
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { gpusOf } from "../../src/domain/point.js";
import { parseSlo } from "../../src/domain/slo.js";
import { formatPointsCsv } from "../../src/import/tables/write-csv.js";
import { answerOf } from "../../src/judge/answer.js";
import { compareSides } from "../../src/report/analysis/before-after.js";
import { FIXTURES, fileOf, folderOf, pointsOf, read, verdicts, vllmResult } from "./support.js";

const fault = (name) => `${FIXTURES}/faults/${name}`;
const jsonOf = (path) => JSON.parse(readFileSync(path, "utf8"));
const pointsIn = async (name) => (await read(fault(name))).points;
const doubtOf = async (content, options = {}) => (await pointsOf(content, options))[0].doubt;
const answer = async (path, slo) =>
  answerOf(
    (await read(path)).measurements,
    parseSlo([slo]),
    "throughput",
    ({ max_num_seqs }) => `${max_num_seqs}`,
  );

const consoleText = (lead, figures = "") => `${lead}
============ Serving Benchmark Result ============
Successful requests:                     100
Benchmark duration (s):                  25.00
P99 TTFT (ms):                           90.00
${figures}
==================================================
`;

test.each([
  ["stage_0_lifecycle_metrics.json", "tpot_p95<15"],
  ["guidellm-survivors.json", "ttft_p95<500"],
  ["ramp-up.json", "ttft_p95<500"],
  ["speculation-on-random.jsonl", "ttft_p95<500"],
  ["three-requests.csv", "ttft_p95<500"],
])("%s is unproven under %s, also once it is saved as points", async (name, slo) => {
  expect((await answer(fault(name), slo)).status).toBe("unproven");
  const points = await pointsIn(name);
  const saved = fileOf(formatPointsCsv(points));
  expect((await read(saved)).points).toEqual(points);
  expect((await answer(saved, slo)).status).toBe("unproven");
});

describe("a TPOT far below what the end-to-end time implies", () => {
  test("gives way to the mean that follows from it, and leaves the TTFT as proof", async () => {
    const path = fault("stage_0_lifecycle_metrics.json");
    const { points, warnings } = await read(path);
    // (4,040 − 60) / 199 tokens.
    expect(points[0].tpot_mean_ms).toBeCloseTo(20);
    expect(Object.keys(points[0]).filter((key) => /^(tpot|itl)/.test(key))).toEqual(["tpot_mean_ms"]);
    expect(warnings).toEqual([expect.stringContaining("imply a TPOT of 20 ms")]);
    expect(await verdicts(path, "tpot_mean<15")).toEqual(["fail"]);
    expect(await verdicts(path, "ttft_p95<500")).toEqual(["pass"]);
  });

  const header = "output_len,concurrency,ttft_mean_ms,tpot_mean_ms,e2e_mean_ms";
  test.each([
    ["behind a long queue", `${header}\n101,8,9000,10,11000\n`],
    ["in slotune's own CSV", `${header},source\n101,8,60,10,2060,old.json\n`],
    ["in vLLM's JSON", vllmResult({ mean_ttft_ms: 60, mean_tpot_ms: 10, mean_e2el_ms: 60 + 63 * 20 })],
  ])("is found %s", async (_, content) => {
    expect((await pointsOf(content))[0].tpot_mean_ms).toBeCloseTo(20);
  });

  test("is found where only a tail of it is stated", async () => {
    const text = `${header.replace("tpot_mean", "tpot_p95")}\n101,8,60,11,2060\n`;
    expect(await verdicts(fileOf(text), "tpot_p95<15")).toEqual(["unknown"]);
  });

  test("is found among medians, which may be a little apart", async () => {
    const text = `${header.replaceAll("mean", "p50")}\n101,8,60,10,2060\n101,4,60,10,1400\n`;
    expect((await pointsOf(text)).map((point) => point.tpot_p50_ms)).toEqual([undefined, 10]);
  });
});

describe("unfinished requests", () => {
  const survivors = (successful, incomplete) => {
    const report = jsonOf(fault("guidellm-survivors.json"));
    const [run] = report.benchmarks;
    run.metrics.request_totals = { successful, errored: 0, incomplete };
    run.config.strategy.streams = 48;
    run.duration = successful / run.metrics.requests_per_second.successful.mean;
    return report;
  };

  // Its throughput and latency put 48 requests in flight.
  test("are harmless where they are those in flight at the end of a long run", async () => {
    expect(await doubtOf(survivors(1000, 48))).toBeUndefined();
    expect(await doubtOf(survivors(1000, 90))).toMatch(/90 of its 1090 requests never finished/);
    expect(await doubtOf(survivors(100, 48))).toMatch(/never finished/);
  });

  test.each([
    ["even.csv", ",18,0,2,20,", ",18,60,2,80,"],
    ["streams.txt", "| 18   | 0   | 2 ", "| 18   | 60  | 2 "],
  ])("count in GuideLLM's %s", async (name, before, after) => {
    const text = readFileSync(`${FIXTURES}/recorded/guidellm/${name}`, "utf8");
    expect(await doubtOf(text.replace(before, after))).toMatch(/60 of its 80 requests/);
  });

  test("follow from the prompt tokens where GuideLLM prints no counts of requests", async () => {
    const text = `| Benchmark | Input Tokens ||| Input Tok |
| Strategy | Comp | Inc | Err | Per Req |
|  | Tot | Tot | Tot | Mdn |
|---|---|---|---|---|
| concurrent@1 | 3000.0 | 2000.0 | 0.0 | 100.0 |

${readFileSync(`${FIXTURES}/traps/guidellm-console.txt`, "utf8")}`;
    expect(await doubtOf(text)).toMatch(/20 of its 50 requests/);
  });

  test("count in llm-d's report", async () => {
    const text = readFileSync(`${FIXTURES}/traps/llm-d-report.yaml`, "utf8");
    expect(await doubtOf(text.replace("failures: 0", "incomplete: 120"))).toMatch(/120 of its 200 requests/);
  });
});

describe("a ramp", () => {
  test("is no burst", async () => {
    const [point] = await pointsIn("ramp-up.json");
    expect(point.request_rate).toBeUndefined();
    expect(point.doubt).toMatch(/ramp/);
  });

  test.each([
    consoleText(
      "Traffic ramp-up strategy: linear.\nWill increase RPS from 1 to 15 RPS over the duration of the benchmark.",
    ),
    consoleText("vllm bench serve --ramp-up-strategy linear --ramp-up-start-rps 1 --ramp-up-end-rps 15"),
    "ramp_up_start_rps,ramp_up_end_rps,ttft_p95_ms\n1,15,90\n",
  ])("is found in %j", async (text) => expect(await doubtOf(text)).toMatch(/ramp/));

  test("that was not asked for, or is a small part of the run, is none", async () => {
    expect(await doubtOf(consoleText("Namespace(request_rate=4.0, ramp_up_end_rps=None)"))).toBeUndefined();
    const guidellm = jsonOf(`${FIXTURES}/recorded/guidellm/even.json`);
    const aiperf = jsonOf(`${FIXTURES}/recorded/aiperf/profile_export_aiperf.json`);
    for (const seconds of [0.1, 3]) {
      guidellm.benchmarks[0].config.strategy.rampup_duration = seconds;
      aiperf.input_config.phases[1].rate_ramp = { duration: seconds };
      for (const report of [guidellm, aiperf]) expect(/ramp/.test(await doubtOf(report))).toBe(seconds > 1);
    }
  });
});

describe("speculation", () => {
  const drafting = vllmResult({ spec_decode_acceptance_length: 3.9 });

  test.each([
    [drafting],
    [consoleText("", "Acceptance length:   3.90")],
    [
      consoleText(
        'vllm serve acme/tiny-7b --speculative-config \'{"method":"ngram","num_speculative_tokens":3}\'',
      ),
    ],
    ["dataset,num_speculative_tokens,concurrency,ttft_p95_ms\nrandom,3,8,90\n"],
  ])("on prompts that a tool made up proves nothing: %#", async (content) => {
    expect(await doubtOf(content)).toMatch(/speculation on random prompts/);
  });

  test("on real text, or in a table that names no prompts, is taken as stated", async () => {
    expect(await doubtOf(drafting, { set: { workload: "sharegpt" } })).toBeUndefined();
    expect(
      await doubtOf({ ...jsonOf(fault("speculation-on-random.jsonl")), dataset_name: "sharegpt" }),
    ).toBeUndefined();
    expect(await doubtOf("speculative_method,concurrency,ttft_p95_ms\nmtp,8,90\n")).toBeUndefined();
  });
});

describe("a small sample", () => {
  // 0.95⁵⁹ and 0.99²⁹⁹ are the first powers below 5%.
  test.each([
    ["ttft_p95<500", [58], "unproven"],
    ["ttft_p95<500", [59], "met"],
    ["ttft_p95<500", [30, 30], "met"],
    ["ttft_p95<500", [""], "met"],
    ["ttft_p99<500", [298], "unproven"],
    ["ttft_p99<500", [299], "met"],
    ["ttft_p95<50", [3], "not-met"],
    ["ttft_mean<500", [20], "met"],
  ])("under %s, %j requests are %s", async (slo, counts, status) => {
    const rows = counts.map((count) => `8,60,90,99,${count}\n`).join("");
    const path = fileOf(`concurrency,ttft_mean_ms,ttft_p95_ms,ttft_p99_ms,num_requests\n${rows}`);
    expect((await answer(path, slo)).status).toBe(status);
  });

  test("is still the candidate", async () => {
    const path = fileOf("concurrency,ttft_p95_ms,output_tok_s,num_requests\n1,50,90,500\n8,90,700,16\n");
    const { status, best, bestProven } = await answer(path, "ttft_p95<500");
    expect([status, best.point.concurrency, bestProven.point.concurrency]).toEqual(["unproven", 8, 1]);
  });
});

test("a client that the server held back offered what it sent, and proves nothing", async () => {
  const stage = jsonOf(`${FIXTURES}/traps/client-fell-behind/stage_0_lifecycle_metrics.json`);
  Object.assign(stage.successes.latency, {
    time_to_first_token: { min: 0.04, median: 2.1, mean: 2.2, p95: 2.7 },
    request_latency: { mean: 3.2 },
  });
  const [point] = await pointsOf(stage);
  expect(point).toMatchObject({ request_rate: 100, doubt: expect.stringMatching(/client waited/) });
});

test("inference-perf's Prometheus reports are no runs", async () => {
  const folder = folderOf({
    "stage_0_lifecycle_metrics.json": jsonOf(fault("stage_0_lifecycle_metrics.json")),
    "stage_0_prometheus_metrics.json": { load_summary: {}, successes: { count: 2400 } },
  });
  expect((await read(folder)).points).toHaveLength(1);
});

test("a comparison is not the same when the best cell is missing afterwards", async () => {
  const [before, after] = [await read(fault("compare-before.csv")), await read(fault("compare-after.csv"))];
  expect(compareSides(before, after, parseSlo(["ttft_p95<500"]))).toMatchObject({
    status: "unproven",
    missingBest: { max_num_seqs: 64 },
  });
  // Under this limit the missing cell failed anyway.
  expect(compareSides(before, after, parseSlo(["ttft_p95<200"])).status).toBe("same");
});

test("token totals overrule a nominal length, unless they differ only by a token or two", async () => {
  expect(await pointsIn("nominal-output-len.json")).toMatchObject([{ input_len: 600, output_len: 150 }]);
  expect(await pointsOf(vllmResult({ input_len: 510 }))).toMatchObject([{ input_len: 510 }]);
});

describe("GPUs", () => {
  test("a count in the GPU's name", async () => {
    expect(await pointsIn("gpu-count-in-name.json")).toMatchObject([{ gpu: "L40S", gpus: 4 }]);
  });

  test.each([
    ["8 × H100 80GB", "H100 80GB", 8],
    ["2x RTX 4090", "RTX 4090", 2],
    ["H100x8", "H100", 8],
    ["A100 (x2)", "A100", 2],
    ["MI300X x 4", "MI300X", 4],
    ["MI300X 192", "MI300X 192", 1],
    ["GTX 980", "GTX 980", 1],
  ])("%s", async (name, gpu, count) => {
    const [point] = await pointsOf(vllmResult({ gpu: name }));
    expect([point.gpu, gpusOf(point)]).toEqual([gpu, count]);
  });

  test("beside a TP size, that count is the node's", async () => {
    expect((await pointsOf(vllmResult({ gpu: "8xH100", tp: 2 }))).map(gpusOf)).toEqual([2]);
  });

  test("the columns of a pair", async () => {
    const { points, notes } = await read(fault("pair-columns.csv"));
    expect(points.map(gpusOf)).toEqual([8, 8]);
    expect(notes).toEqual([]);
  });

  test.each([
    ["prefill_tp,decode_tp", "2,4", 6],
    ["prefill_num_workers,prefill_tp,decode_num_workers,decode_tp", "3,2,2,4", 14],
    ["prefill_tp,decode_tp,num_prefill_gpu,num_decode_gpu", "4,8,12,16", 28],
    ["disagg,prefill_tp,decode_tp", "false,8,8", 8],
    ["prefill_tp,prefill_num_workers,decode_tp,decode_num_workers", "8,0,8,0", 8],
    ["config,prefill_tp,decode_tp", "2p3d,2,2", 10],
  ])("%s of %s", async (headers, cells, count) => {
    const points = await pointsOf(`${headers},concurrency,ttft_p95_ms\n${cells},8,90\n`);
    expect(points.map(gpusOf)).toEqual([count]);
  });

  test("InferenceX's rows: a plain server is its decode side, and a pair's output per GPU is per decode GPU", async () => {
    const row = {
      isl: 900,
      osl: 100,
      prefill_tp: 4,
      decode_tp: 4,
      decode_dp_attention: true,
      tput_per_gpu: 1000,
    };
    const plain = { ...row, disagg: false, output_tput_per_gpu: 100 };
    const pair = { ...row, disagg: true, prefill_num_workers: 3, output_tput_per_gpu: 400 };
    expect(await pointsOf([plain, pair])).toMatchObject([
      { tp: 4, enable_dp_attention: true, output_tok_s: 400 },
      { prefill_workers: 3, decode_workers: 1, output_tok_s: 1600 },
    ]);
  });

  test("a side on several nodes needs its GPUs stated", async () => {
    expect(await doubtOf("prefill_nodes,prefill_tp,decode_tp,ttft_p95_ms\n2,8,8,90\n")).toMatch(/gpus/);
  });
});

test("total time is the run's duration beside a latency or a count, and else a request's", async () => {
  expect(await pointsIn("total-time.csv")).toMatchObject([
    { concurrency: 4, duration_s: 62, e2e_mean_ms: 3100 },
    { concurrency: 16, duration_s: 76, e2e_mean_ms: 3800 },
  ]);
  expect(await pointsOf("users,ttft_ms,total_time_ms\n1,90,900\n")).toMatchObject([{ e2e_mean_ms: 900 }]);
});

test.each(["concurrent", "Concurrent clients", "n_concurrent", "parallel_requests", "Virtual users"])(
  "%s is the load",
  async (header) => {
    const text = readFileSync(fault("concurrent-header.csv"), "utf8").replace("concurrent", header);
    const { points } = await read(fileOf(text));
    expect(points.map(({ concurrency }) => concurrency)).toEqual([1, 4, 16]);
    expect(Object.keys(points[0]).sort()).toEqual(["concurrency", "output_tok_s", "source", "ttft_p95_ms"]);
  },
);

describe("runs under nested keys", () => {
  test("numbers are their concurrency", async () => {
    expect(await pointsIn("nested-by-load.json")).toMatchObject([
      { scenario: "chat", concurrency: 2, ttft_p95_ms: 70, num_requests: 50 },
      { scenario: "chat", concurrency: 8, ttft_p95_ms: 126 },
    ]);
  });

  const run = { ttft_p95_ms: 90 };
  test.each([
    [{ by_rate: { 2: run, 2.5: run } }, [{ request_rate: 2 }, { request_rate: 2.5 }]],
    [{ tp: { 2: { concurrency: { 1: run } } } }, [{ tp: 2, concurrency: 1 }]],
    [{ limits: { chat: { ttft_p95_ms: 500 } }, sweep: { c4: run } }, [{ concurrency: 4 }]],
    [{ 1: run, 2: run, 3: run }, [{}, {}, {}]],
    [{ config: { slo: { ttft_p95_ms: 500 } }, sweep: [{ users: 4, ...run }] }, [{ concurrency: 4 }]],
  ])("%j", async (content, setups) => {
    expect(await pointsOf(content)).toEqual(setups.map((setup) => ({ ...setup, ...run })));
  });
});

test("YAML that was pasted with its Markdown fence is refused for that", async () => {
  const text = `\`\`\`yaml\n${readFileSync(`${FIXTURES}/traps/llm-d-report.yaml`, "utf8")}\`\`\`\n`;
  await expect(pointsOf(text)).rejects.toThrow(/:1: this is a Markdown fence/);
});

test("Locust's statistics are refused by name", () =>
  expect(read(fault("locust_stats.csv"))).rejects.toThrow(/from Locust.*tune --url/));
