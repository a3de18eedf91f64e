/** Prefixes, sessions and data sets as they reach a server, and the caches around a trial. */
import { group, pairs, range } from "d3-array";
import { describe, expect, test } from "vitest";
import { estimatedTokens } from "../../src/domain/trace.js";
import { workloadOfTrace } from "../../src/domain/workload.js";
import { figuresBetween } from "../../src/loadgen/server-metrics.js";
import { seededRandom } from "../../src/math/random.js";
import { expectWithin, FIRST_REQUESTS, measured, serve } from "./helpers.js";

const SLO = "ttft_p95<20s";
const promptsOf = (server) => server.requests.slice(FIRST_REQUESTS).map(({ body }) => body.prompt);

test("many prefixes are all cached before the first request that counts", async () => {
  const server = await serve({ ttftMs: 1 });
  const { point, warnings } = await measured(server, {
    workload: { inputLen: 128, outputLen: 2, prefixLen: 96, prefixes: 20 },
    slo: SLO,
    wanted: 16,
  });
  expect(new Set(promptsOf(server).map((prompt) => prompt.split(" ", 96).join())).size).toBe(20);
  expect(point.prefix_cache_hit_rate).toBe(0.75);
  expect(warnings.join()).not.toContain("cache");
});

test("each turn sends the history so far, and finds it cached from the start", async () => {
  const server = await serve({ ttftMs: 1 });
  const workload = { inputLen: 158, outputLen: 2, turns: 3, thinkTimeMs: 200 };
  const { point, timings } = await measured(server, {
    workload,
    setup: { request_rate: 60 },
    requests: 60,
    slo: SLO,
  });
  const sessions = group(promptsOf(server), (prompt) => prompt.slice(0, 100));
  const steps = [...sessions.values()].flatMap((turns) => pairs(turns));
  expect(steps.length).toBeGreaterThan(35);
  for (const [before, after] of steps)
    expect(after.startsWith(before) && after.split(" ").length - before.split(" ").length).toBe(160);
  expect(new Set(timings.inputLen)).toEqual(new Set([158, 318, 478]));
  // Turns of 1, 2 and 3 parts reuse 0, 1 and 2 of them.
  expectWithin(point.prefix_cache_hit_rate, 0.4, 0.55);
});

test("a short trial of a long trace starts where its documents have been seen", async () => {
  const random = seededRandom("documents");
  const requests = range(600).map((i) => ({
    arrivalMs: 10 * i,
    inputLen: 80,
    outputLen: 2,
    blockIds: [Math.floor(40 * random())],
  }));
  const workload = workloadOfTrace({ requests, blockTokens: 64 });
  const { point } = await measured(await serve({ ttftMs: 30 }), {
    workload,
    slo: SLO,
    wanted: 40,
    setup: { concurrency: 2 },
  });
  // A warm cache serves 64 of 80 tokens. Over the trace's first 40 requests it would serve 29%.
  expectWithin(point.prefix_cache_hit_rate, 0.5, 0.8);
});

describe("a data set", () => {
  const texts = range(8).map(
    (i) => `Question ${i}: ${"why is the café's sky so blue? ".repeat(5 + i)}Answer`,
  );
  const withLengths = (lengthOf) =>
    workloadOfTrace({
      requests: texts.map((text) => ({ arrivalMs: 0, inputLen: lengthOf(text), outputLen: 3 })),
      untimed: true,
      texts,
    });

  test("is sent whole, and is never cached from an earlier run", async () => {
    const server = await serve();
    for (const _ of range(2)) {
      const { point } = await measured(server, { workload: withLengths(estimatedTokens) });
      expect(
        promptsOf(server)
          .slice(-8)
          .map((prompt) => prompt.replace(/^\[\w+\] /, ""))
          .sort(),
      ).toEqual(texts);
      expect([point.prefix_cache_hit_rate, point.doubt]).toEqual([0, undefined]);
    }
  });

  test.each([0, 1])(
    "is cut and joined to a stated length (characters per token: %i)",
    async (charsPerToken) => {
      const { timings } = await measured(await serve({ charsPerToken }), {
        workload: withLengths(() => 1000),
      });
      for (const tokens of timings.inputLen) expectWithin(tokens, 950, 1050);
    },
  );

  test("that the server cuts proves nothing", async () => {
    const { point } = await measured(await serve({ maxPromptTokens: 500 }), {
      workload: withLengths(() => 1000),
    });
    expect(point.doubt).toMatch(/had about (49|50|51)/);
  });

  test("is what speculation needs, whether the cell or the server tells of it", async () => {
    const drafts = (name, each) =>
      `vllm:spec_decode_num_${name}_total{engine="0"} ${each * server.stats.generated}\n`;
    const moreMetrics = () => drafts("drafts", 1) + drafts("draft_tokens", 4) + drafts("accepted_tokens", 3);
    const server = await serve({ moreMetrics });
    const { point } = await measured(server, { workload: withLengths(estimatedTokens) });
    expect([point.draft_acceptance, point.draft_acceptance_length, point.doubt]).toEqual([
      0.75,
      4,
      undefined,
    ]);
    expect((await measured(server)).point.doubt).toContain("random words");
    const setup = { concurrency: 4, speculative_method: "ngram" };
    expect((await measured(await serve(), { setup })).point.doubt).toContain("--dataset");
  });
});

test("every tier is reset, until the server agrees, but only on a server of our own", async () => {
  const server = await serve({ resetRefusals: 1 });
  await measured(server);
  expect(server.stats.resets).toBeUndefined();
  await measured(server, { ownsServer: true });
  expect(server.stats.resets).toEqual(Array(2).fill("/reset_prefix_cache?reset_external=true"));
});

test("a router's workers are reset and read in its place", async () => {
  const [router, ...workers] = await Promise.all([serve({ bare: true }), serve(), serve()]);
  const options = { ownsServer: true, workerUrls: workers.map(({ url }) => url) };
  const { point } = await measured(router, { ...options, setup: { engine: "vllm", concurrency: 4 } });
  expect([...workers.map(({ stats }) => stats.resets.length), point.preemptions]).toEqual([1, 1, 0]);
});

test.each([
  [
    "vLLM",
    "vllm:prefix_cache_queries_total 1000\nvllm:prefix_cache_hits_total 200\nvllm:external_prefix_cache_hits_total 500",
  ],
  [
    "SGLang",
    [
      "sglang:prompt_tokens_total 1000",
      ...Object.entries({ device: 200, host: 400, storage: 100 }).map(
        ([tier, tokens]) => `sglang:cached_tokens_total{cache_source="${tier}",model_name="m"} ${tokens}`,
      ),
    ].join("\n"),
  ],
])("hit rates are read by tier from %s", (_, page) => {
  expect(figuresBetween("", page)).toMatchObject({ cacheHitRate: 0.2, offloadHitRate: 0.5 });
});

test("a request of a trace that is over the context length has failed", async () => {
  const requests = range(100).map((i) => ({ arrivalMs: i, inputLen: i === 50 ? 600 : 8, outputLen: 2 }));
  const options = { workload: workloadOfTrace({ requests }), requests: 100, setup: { concurrency: 10 } };
  const { point, warnings } = await measured(await serve({ maxModelLen: 500 }), options);
  expect([point.failed_requests, warnings[0]]).toEqual([
    1,
    expect.stringContaining("maximum context length"),
  ]);
});
