import { beforeAll, describe, expect, test, vi } from "vitest";
import { paceAfter } from "../../../src/loadgen/answers/ask-all.js";
import { checkAnswers, LaunchCheck } from "../../../src/loadgen/answers/check.js";
import { promptsFor } from "../../../src/loadgen/answers/prompts.js";
import { Client } from "../../../src/loadgen/client.js";
import { startTestServer } from "../../support/test-server.mjs";
import { serve } from "../helpers.js";

const never = new AbortController().signal;
const PACE = { askers: 8, fillers: 0, gapMs: 0 };

async function checked(check, serverOptions = {}, options = {}) {
  const server = await startTestServer({ ttftMs: 0, tpotMs: 0, ...serverOptions });
  try {
    const client = new Client(server.url, undefined);
    const result = await checkAnswers(check, { client, model: "test-model", pace: PACE, ...options }, never);
    return { ...result, server };
  } finally {
    await server.close();
  }
}

describe.each(["completions", "chat"])("against a reference, on %s", (endpoint) => {
  const options = { trial: { endpoint } };
  let reference;
  beforeAll(async () => {
    reference = (await checked("record", {}, options)).report.reference;
  });

  test("a cell that breaks near-ties differently passes, though it gives no log-probabilities", async () => {
    const cell = { answers: "ties", noLogprobs: true, tokensPerChunk: 3 };
    const { divergence, doubt, report } = await checked(reference, cell, options);
    expect([divergence, doubt]).toEqual([0, undefined]);
    // Most of its replies did part from the reference's before their 32 tokens were up.
    expect(report.comparison.tokens).toBeLessThan(0.8 * 32 * 32);
  });

  test.each([
    ["a worse token one time in eight", { answers: "worse" }, 0.08],
    ["only !", { answers: "bang" }, 0.99],
    ["empty tokens", { answers: "empty" }, 0.99],
    ["worse tokens only from its cache", { answers: "worse", wrongWhenCached: true }, 0.08],
  ])("one with %s fails", async (_, cell, least) => {
    const { divergence, report } = await checked(reference, cell, options);
    expect(divergence).toBeGreaterThan(least);
    expect(report.comparison.example.got).not.toBe(report.comparison.example.expected);
  });
});

test("a fault that needs a full batch shows under the trial's load", async () => {
  const { reference } = (await checked("record")).report;
  const cell = { answers: "worse", wrongFromBatch: 36, tpotMs: 2 };
  // 4,000 tokens/s at 12 ms a token are 48 requests at once.
  const pace = paceAfter({ output_tok_s: 4000, tpot_mean_ms: 12 }, true);
  expect((await checked(reference, cell)).divergence).toBe(0);
  expect((await checked(reference, cell, { pace })).divergence).toBeGreaterThan(0.01);
});

test("a reference without log-probabilities is compared by text", async () => {
  const { reference } = (await checked("record", { noLogprobs: true })).report;
  expect(reference.hasLogprobs).toBe(false);
  expect((await checked(reference)).divergence).toBe(0);
  expect((await checked(reference, { answers: "worse" })).divergence).toBeGreaterThan(0.01);
});

test.each([
  [{ answers: "bang" }, "repeat"],
  [{ answers: "worse", wrongWhenCached: true }, "differently when asked again"],
  [{ fault: "500" }, "replied to only 0 prompts"],
])("a server with %o cannot be the reference", async (cell, words) => {
  const { report, doubt, divergence } = await checked("record", cell);
  expect([report.reference, divergence]).toEqual([undefined, undefined]);
  expect(doubt).toMatch(words);
});

test("a server too slow for the check's time is left with a doubt, and is not checked at each trial", async () => {
  const { reference } = (await checked("record")).report;
  const server = await serve({ tpotMs: 60_000 });
  const [launch, onStart] = [new LaunchCheck(), vi.fn()];
  const client = new Client(server.url, undefined);
  const options = { client, model: "test-model", pace: PACE, trial: { check_timeout: "500ms" }, onStart };
  for (const _ of [1, 2]) {
    const measured = { kind: "measured", point: { num_requests: 8, failed_requests: 0 } };
    const { point } = await launch.applyTo(measured, reference, options, never);
    expect([point.divergence, point.doubt]).toEqual([
      undefined,
      expect.stringContaining("trial.check_timeout"),
    ]);
  }
  expect(onStart).toHaveBeenCalledOnce();
});

test("with no reference, empty and endless replies give a doubt", async () => {
  expect((await checked("alone")).doubt).toBeUndefined();
  expect((await checked("alone", { answers: "bang" })).doubt).toMatch('repeat "!"');
  expect((await checked("alone", { answers: "empty" })).doubt).toMatch("empty");
});

test("a server that may serve others gets no more than the trial's load", async () => {
  const point = { output_tok_s: 2000, tpot_mean_ms: 12 };
  const { server } = await checked("alone", {}, { pace: paceAfter({ ...point, concurrency: 2 }, false) });
  expect(server.stats.mostInFlight).toBeLessThanOrEqual(2);
  expect(paceAfter({ ...point, request_rate: 4 }, false)).toMatchObject({ fillers: 0, gapMs: 250 });
});

test("prompts come from the data set, with its longest, and all fit the context", () => {
  const texts = Array.from({ length: 500 }, (_, index) => `${index} ${"word ".repeat(index)}`);
  const prompts = promptsFor(texts, 2048);
  expect(prompts).toHaveLength(32);
  expect(prompts.filter((prompt) => texts.includes(prompt))).toHaveLength(24);
  expect(prompts).toContain(texts.at(-1));
  // A slow server gets as far as eight short prompts and then a long one.
  expect(prompts.slice(0, 9).map(({ length }) => length > 1000)).toEqual([...Array(8).fill(false), true]);
  expect(Math.max(...promptsFor(texts, 512).map(({ length }) => length))).toBeLessThan(3 * 512);
  expect(Math.max(...promptsFor([], 32768).map(({ length }) => length))).toBeGreaterThan(12_000);
});
