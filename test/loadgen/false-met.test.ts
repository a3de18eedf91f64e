/**
 * Servers and proxies whose streams look better than they are. No test here is retried: each either feeds its times
 * in, or asserts only what a slow host cannot change.
 */
import { describe, expect, test } from "vitest";
import { parseSlo } from "../../src/domain/slo.js";
import { judge } from "../../src/judge/judge.js";
import { ChunkTimes } from "../../src/loadgen/chunk-times.js";
import { sameModel } from "../../src/loadgen/served-model.js";
import { timingsOf } from "../../src/loadgen/timings.js";
import { urlMeasurer } from "../../src/loadgen/url-measurer.js";
import { FIRST_REQUESTS, measured, never, serve } from "./helpers.js";

/** The verdict on a run's figures, however few its requests. */
const resultOf = ({ point, timings }, slo) => judge([{ point, timings }], parseSlo(slo)).result;

describe("the first token", () => {
  // Chunks as time:characters. A token has four.
  test.each([
    ["one token in each chunk", "50:4 60:4 70:4", 3, [50, 1]],
    ["an empty chunk at once, then two tokens", "2:0 400:8 410:4 420:4", 4, [400, 2]],
    ["two empty chunks at once, then three tokens", "1:0 2:0 400:12 410:4 420:4", 5, [400, 3]],
    ["empty chunks that keep a connection alive", "100:0 200:0 300:0 400:4 410:4", 2, [400, 1]],
    ["tokens without text, at the pace of the rest", "50:0 60:0 70:4 80:4", 4, [50, 1]],
    ["a third of the reply in its first chunk", "400:16 410:16 420:16", 12, [400, 4]],
    ["chunks that a proxy flushed together", "400:4 400.1:4 400.2:4 410:4", 4, [400, 3]],
    ["a flush that was read in two parts", "400:4 400.5:4 400.51:4 400.52:4", 4, [400, 4]],
    ["a reply whose reasoning was withheld", "400:4 410:4 420:4", 10, [400, 8], 7],
    ["a long first word", "50:12 60:2 70:2", 3, [50, 1]],
  ])("in %s", (_, chunks, tokens, expected, withheld = 0) => {
    const times = new ChunkTimes(undefined);
    for (const chunk of chunks.split(" ")) times.add(...chunk.split(":").map(Number));
    expect(Object.values(times.first(tokens, withheld))).toEqual(expected);
  });

  test("is not an empty chunk, even where the count of tokens would allow it", async () => {
    const outcome = await measured(await serve({ preamble: true, firstChunkTokens: 2, ttftMs: 200 }), {
      requests: 4,
    });
    expect(outcome.point.ttft_p50_ms).toBeGreaterThan(195);
  });

  test.each([
    ["a space", " ", "completions", {}],
    ["an uncounted space", " ", "completions", { noUsage: true }],
    ["a space in a chat", " ", "chat", {}],
    ["a line break in the reasoning", "\n", "chat", { deltaField: "reasoning" }],
    ["a space of no width", "\u200b", "completions", {}],
  ])("is not %s that a gateway sends ahead of the reply", async (_, preambleText, endpoint, behaviour) => {
    const server = await serve({ preamble: true, preambleText, ttftMs: 300, ...behaviour });
    const outcome = await measured(server, { requests: 4, trial: { endpoint } });
    expect(Math.min(...outcome.timings.ttftMs)).toBeGreaterThan(295);
    expect(resultOf(outcome, "ttft_p95<250")).toBe("fail");
  });
});

test.each([
  ["error-event", "The upstream failed"],
  ["early-done", "no finish_reason"],
])("a stream that stops halfway with %s has failed", async (fault, reason) => {
  const server = await serve({ fault, faultAfter: FIRST_REQUESTS, faultEvery: 10 });
  const outcome = await measured(server, { requests: 20 });
  expect(outcome.point.failed_requests).toBe(2);
  expect(outcome.warnings[0]).toContain(reason);
  expect(resultOf(outcome, "ttft_p50<5s")).toBe("fail");
});

test("a whole reply needs no finish_reason", async () => {
  const outcome = await measured(await serve({ noFinishReason: true }));
  expect(resultOf(outcome, "ttft_p50<5s")).toBe("pass");
});

test.each([
  [
    "stop at 4 of 32 tokens with no usage",
    { maxOutputTokens: 4, noUsage: true },
    "outputs had 12.5% of the tokens",
  ],
  ["stop halfway once in ten", { fault: "early-stop", faultEvery: 10 }, "outputs were cut short in 2 of 20"],
  [
    "keep 512 of 4,096 prompt tokens",
    { maxPromptTokens: 512 },
    "prompts, as the server counted them, had 12.5%",
  ],
])("replies that %s prove nothing", async (_, behaviour, doubt) => {
  const options = { workload: { inputLen: 4096, outputLen: 32 }, requests: 20, slo: "ttft_p50<5s" };
  const outcome = await measured(await serve(behaviour), options);
  expect(outcome.point.doubt).toContain(doubt);
  expect(resultOf(outcome, options.slo)).toBe("likely");
});

describe("a proxy that holds tokens back", () => {
  const options = { workload: { inputLen: 16, outputLen: 20 }, requests: 4, slo: "tpot_p50<8" };

  test.each([
    ["all in one chunk", { firstChunkTokens: 20 }],
    ["most in the first chunk", { firstChunkTokens: 16 }],
    ["all its chunks together", { buffered: true }],
  ])("and sends %s leaves TPOT unknown", async (_, behaviour) => {
    const outcome = await measured(await serve({ tpotMs: 10, ...behaviour }), options);
    expect(Object.keys(outcome.point).filter((key) => /tpot|itl|pass_rate/.test(key))).toEqual([]);
    expect(outcome.warnings.join()).toContain("TPOT and ITL are unknown");
    for (const slo of ["tpot_p50<8", "itl_p50<8", "tpot<8,pass_rate>=50%"])
      expect(resultOf(outcome, slo)).toBe("unknown");
  });

  test("can still meet a limit on the time to the first token", async () => {
    const outcome = await measured(await serve({ buffered: true }), {
      ...options,
      requests: 10,
      slo: "ttft_p50<5s",
    });
    expect(resultOf(outcome, "ttft_p50<5s")).toBe("pass");
  });

  test("and sends under half at first has its TPOT from the rest", () => {
    // Nine tokens come together, and eleven follow 20 ms apart.
    const times = new ChunkTimes(undefined);
    for (let i = 0; i <= 11; i++) times.add(200 + 20 * i, i === 0 ? 36 : 4);
    const reply = { sentMs: 0, ...times.first(20), lastTokenMs: times.lastMs, outputTokens: 20 };
    expect(timingsOf([{ startMs: 0, reply }]).tpotMs).toEqual([20]);
  });
});

describe("the model", () => {
  test.each([
    ["Llama-3.1-8B", "meta-llama/Meta-Llama-3.1-8B-Instruct", true],
    ["Qwen/Qwen3-8B", "/models/Qwen3-8B-Q4_K_M.gguf", true],
    ["Qwen/Qwen3-8B", "/cache/models--Qwen--Qwen3-8B/snapshots/9c92", true],
    ["Qwen3-8B", "Qwen3-32B", false],
    ["Qwen3-8B", "DeepSeek-R1-0528-Qwen3-8B", false],
    ["Qwen3-8B", "Qwen3-8B-AWQ", false],
    ["model-s", "model-l", false],
  ])("%s is %s: %s", (a, b, same) => expect(sameModel(a, b)).toBe(same));

  const open = ({ url }, cell) =>
    urlMeasurer({ url, workload: { inputLen: 8, outputLen: 2 }, trial: { max_requests: 4 } }).open(
      cell,
      never,
    );

  test.each([
    ["lists another", { model: "org/small", anyModel: true }],
    ["has other weights under the name", { model: "org/large", root: "org/small" }],
  ])("is refused before any load on a server that %s", async (_, behaviour) => {
    const server = await serve(behaviour);
    await expect(open(server, { model: "org/large" })).rejects.toThrow(
      'no model "org/large"; it serves org/small',
    );
    expect(server.requests).toEqual([]);
  });

  test.each([
    ["is found behind an alias", { model: "prod", root: "org/large" }, "org/large", {}],
    ["is recorded where the study names none", { model: "org/large" }, undefined, {}],
    [
      "is read from the replies of a proxy that lists none",
      { model: "org/small", anyModel: true, bare: true },
      "org/large",
      { doubt: "the server runs org/small, not org/large" },
    ],
  ])("%s", async (_, behaviour, model, { doubt }) => {
    const setup = { ...(model && { model }), concurrency: 2 };
    const opened = await open(await serve(behaviour), setup);
    const { point } = await opened.measure({ id: 1, setup, slo: parseSlo("ttft_p95<5s"), seed: 1 }, never);
    expect([point.model, point.doubt]).toEqual(["org/large", doubt]);
  });
});

describe("a soak", () => {
  const options = {
    slo: "ttft_p95<400",
    setup: { concurrency: 8 },
    workload: { inputLen: 8, outputLen: 2 },
    wanted: 24,
  };

  test("lasts its stated time, and only in a proof", async () => {
    const [server, trial] = [await serve(), { soak: "1s" }];
    const proof = await measured(server, { ...options, trial, proof: true });
    expect(proof.point.duration_s).toBeGreaterThan(0.95);
    expect(proof.point.num_requests).toBeGreaterThan(24);
    expect((await measured(server, { ...options, trial })).point.num_requests).toBe(24);
  });
});
