import { join } from "node:path";
import { expect, test } from "vitest";
import { reportOn } from "../../src/app/conclusion.js";
import { simulate, tune } from "../../src/index.js";
import { renderMarkdown } from "../../src/report/render/markdown.js";
import { scratch } from "../support/cli.js";

const RESULTS = `model,input_len,output_len,turns,tp,request_rate,ttft_p95_ms
chat,600,50,6,1,10,200
chat,600,50,6,1,20,9000
`;

async function tuned(study, results = RESULTS) {
  const cwd = scratch({ "results.csv": results });
  const [measurements, out] = [[join(cwd, "results.csv")], join(cwd, "run")];
  const { status } = await tune({ slo: "ttft_p95<500", measurements, ...study }, { out });
  return { status, run: out };
}

test("sessions that were measured on one server do not prove a round-robin fleet", async () => {
  const { status, run } = await tuned({ demand: 40 });
  expect(status).toBe("unproven");
  expect((await reportOn(run, {})).report.verdict).toContain("add --routing session");
});

test.each([{ demand: 8 }, { demand: 40, routing: "session" }])(
  "they prove a fleet that keeps sessions together: %o",
  async (study) => {
    expect((await tuned(study)).status).toBe("met");
  },
);

test("a demand that is given after the run keeps its verdict, and says what the fleet assumes", async () => {
  const { run } = await tuned();
  const { report } = await reportOn(run, { demand: 40 });
  expect(report.status).toBe("met");
  expect(report.caveats.join()).toContain(
    "5 replicas assumes that every turn of a session returns to its replica",
  );
  const sticky = (await reportOn(run, { demand: 40, routing: "session" })).report;
  expect(sticky.caveats.join()).not.toContain("assumes");
  expect(renderMarkdown(sticky)).toContain("must send every turn of a session to the same replica");
});

test("the report says what affinity would save a round-robin fleet", async () => {
  const results = `model,gpu,input_len,output_len,turns,round_robin_rate,tp,request_rate,ttft_p95_ms
Qwen/Qwen3-8B,h100,2000,20,6,50,1,2,450
`;
  const { status, run } = await tuned({ demand: 40, slo: "ttft_p95<1000" }, results);
  const page = renderMarkdown((await reportOn(run, {})).report);
  const [, saved, hits] = page
    .match(/would save about (\d+) of the 25 replicas, with ([\d.]+)% cache hits/)
    .map(Number);
  expect(status).toBe("met");
  // Of the 21 messages in six prompts, 15 were sent before. Prefill binds, so affinity saves most of the fleet.
  expect(Math.abs(hits - (100 * 15) / 21)).toBeLessThan(5);
  expect(saved).toBeGreaterThan(12);
});

test.each([
  ["Qwen/Qwen3-30B-A3B", "vllm", true],
  ["Qwen/Qwen3-30B-A3B", "sglang", false],
  ["Qwen/Qwen3-8B", "vllm", false],
])("DP 2 of %s on %s is said to be one server: %s", async (model, engine, isOne) => {
  const workload = { input_len: 100, output_len: 10 };
  const { warnings } = await simulate(
    { model, gpu: "h100", workload, set: { dp: 2, engine } },
    { request_rate: 1, requests: 10 },
  );
  expect(warnings.join().includes("one server, not 2 replicas")).toBe(isOne);
  if (!isOne) return;
  const { run } = await tuned({}, `model,dp,request_rate,ttft_p95_ms\n${model},2,10,200\n`);
  expect(renderMarkdown((await reportOn(run, {})).report)).toContain("one server, not 2 replicas");
});
