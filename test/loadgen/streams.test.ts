import { describe, expect, test } from "vitest";
import { partOf } from "../../src/domain/point.js";
import { parseSlo } from "../../src/domain/slo.js";
import { judge } from "../../src/judge/judge.js";
import { CLOCKED, expectWithin, FIRST_REQUESTS, measured, serve } from "./helpers.js";

const TIMED = { ttftMs: 100, tpotMs: 20 };

describe.each(["completions", "chat"])("%s", (endpoint) => {
  test.each([
    ["an ordinary stream", {}],
    ["events split across packets", { splitEvents: true }],
    ["several tokens in a chunk", { tokensPerChunk: 4 }],
    ["an empty chunk before the first token", { preamble: true }],
    ["first tokens that have no text", { emptyTokens: 4 }],
    ["tokens that all have no text", { emptyTokens: 6 }],
    ["an empty chunk, then several tokens in a chunk", { preamble: true, tokensPerChunk: 4 }],
    ...(endpoint === "chat"
      ? ["reasoning", "reasoning_content"].map((deltaField) => [`tokens in ${deltaField}`, { deltaField }])
      : []),
  ])("the server's timings are found in %s", CLOCKED, async (_, behaviour) => {
    const server = await serve({ ...TIMED, ...behaviour });
    const { point } = await measured(server, { requests: 4, trial: { endpoint } });
    expect(point.failed_requests).toBe(0);
    expectWithin(point.ttft_p50_ms, 98, 170);
    expectWithin(point.tpot_p50_ms, 10, 30);
    expect(point.output_tok_s * point.duration_s).toBeCloseTo(4 * 6);
  });
});

test("a point is its setup and results, with no other keys", async () => {
  const setup = { model: "test-model", tp: 2, input_len: 64, output_len: 6, concurrency: 4 };
  const { point, basis, timings } = await measured(await serve(), { setup, requests: 8, slo: "ttft_p95<5s" });
  expect(point).toEqual({ ...setup, ...partOf(point, "result") });
  expect(point).toMatchObject({ num_requests: 8, pass_rate: 1, pass_rate_limits: "ttft<5000" });
  expect(basis).toBe("live");
  expect(timings.itlMs).toHaveLength(8 * 5);
});

test.each([
  ["429", "HTTP 429"],
  ["500", "HTTP 500"],
  ["reset", "ECONNRESET"],
  ["cut", "cut short"],
  ["end-early", "cut short"],
  ["stream-error", "The engine failed"],
  ["hang", "not finished after 3 s"],
])("the fault %s counts as a failed request and an SLO miss", async (fault, reason) => {
  const server = await serve({ fault, faultAfter: FIRST_REQUESTS, faultEvery: 4 });
  const outcome = await measured(server, { trial: fault === "hang" ? { request_timeout: "3s" } : {} });
  expect(outcome.point).toMatchObject({ num_requests: 8, failed_requests: 2 });
  expect(outcome.warnings[0]).toContain(reason);
  expect(judge([outcome], parseSlo("ttft_p95<5s,error_rate<50%")).result).toBe("fail");
});

test("a run in which everything fails states no latency", async () => {
  const { point } = await measured(await serve({ fault: "500", faultAfter: FIRST_REQUESTS }));
  expect(point).toMatchObject({ failed_requests: 8, output_tok_s: 0 });
  expect(point).not.toHaveProperty("ttft_p50_ms");
});

test("an output of one token has no TPOT", async () => {
  const { point } = await measured(await serve(), { workload: { inputLen: 8, outputLen: 1 } });
  expect(point.failed_requests).toBe(0);
  expect(point).not.toHaveProperty("tpot_p50_ms");
});

test("outputs that are cut short are counted as they came, with a warning", async () => {
  const { point, warnings } = await measured(await serve({ maxOutputTokens: 3 }));
  expect(point.output_tok_s * point.duration_s).toBeCloseTo(8 * 3);
  expect(warnings.join()).toContain("3 tokens on average, not 6");
});

test("without usage, chunks are counted, with a warning", async () => {
  const { point, warnings } = await measured(await serve({ noUsage: true }));
  expect(point.output_tok_s * point.duration_s).toBeCloseTo(8 * 6);
  expect(warnings.join()).toContain("no usage");
});
