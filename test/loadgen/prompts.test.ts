import { countBy, sum } from "es-toolkit";
import { expect, test } from "vitest";
import { workloadOfTrace } from "../../src/domain/workload.js";
import { resetCaches } from "../../src/loadgen/caches.js";
import { CLOCKED, expectWithin, FIRST_REQUESTS, load, measured, never, serve } from "./helpers.js";

const sentTo = (server) => server.requests.slice(FIRST_REQUESTS);

test.each([
  ["completions", 0],
  ["chat", 0],
  ["completions", 1],
  ["chat", 1],
])("%s prompts are exact (characters per token: %i)", async (endpoint, charsPerToken) => {
  const server = await serve({ charsPerToken });
  await measured(server, { workload: { inputLen: 1003, outputLen: 2 }, trial: { endpoint } });
  expect(sentTo(server).map(({ promptTokens }) => promptTokens)).toEqual(Array(8).fill(1003));
});

test("a prompt that cannot be as short as asked draws a warning", async () => {
  const options = { workload: { inputLen: 2, outputLen: 2 }, trial: { endpoint: "chat" } };
  expect((await measured(await serve(), options)).warnings.join()).toContain(
    "4 tokens in the average prompt, not 2",
  );
});

test("the same seed gives the same lengths, and prompts that the cache has not seen", async () => {
  const server = await serve();
  const options = { setup: { concurrency: 1 }, workload: { inputLen: 200, outputLen: 2, lengthSpread: 0.5 } };
  await measured(server, options);
  const first = server.requests.splice(0);
  const { point } = await measured(server, options);
  const lengths = (requests) => requests.map(({ promptTokens }) => promptTokens);
  expect(lengths(server.requests)).toEqual(lengths(first));
  expect(server.stats.hits).toBe(0);
  expect(point.prefix_cache_hit_rate).toBe(0);
});

test("a shared prefix is served from the cache, and no more than it", async () => {
  const workload = { inputLen: 256, outputLen: 2, prefixLen: 192 };
  const { point, warnings } = await measured(await serve(), { workload, trial: { warmup_requests: 1 } });
  expect(point.prefix_cache_hit_rate).toBe(0.75);
  expect(warnings.join()).not.toContain("prefix cache");
});

test("cache hits that the workload does not explain draw a warning", async () => {
  const server = await serve({ onRequest: () => (server.stats.hits += 32) });
  expect((await measured(server)).warnings.join()).toContain("The prefix cache served 50%");
});

test("a connector that served nothing is pointed out", async () => {
  const { warnings } = await measured(await serve(), { setup: { concurrency: 4, kv_connector: "lmcache" } });
  expect(warnings.join()).toContain("The KV connector served no tokens");
});

const requests = [
  { arrivalMs: 0, inputLen: 100, outputLen: 2, blockIds: [1, 2, 3] },
  { arrivalMs: 100, inputLen: 80, outputLen: 3, blockIds: [1, 2, 4] },
  { arrivalMs: 800, inputLen: 40, outputLen: 4, blockIds: [1] },
  { arrivalMs: 9000, inputLen: 40, outputLen: 4 },
];

test.each([
  ["at its own rate", { setup: { request_rate: 2.5 } }, 800],
  ["at twice its rate", { setup: { request_rate: 5 } }, 400],
])("a trace is sent %s, with its lengths and prefixes", CLOCKED, async (_, options, lastMs) => {
  const server = await serve();
  const workload = workloadOfTrace({ requests, blockTokens: 32 });
  const { point } = await measured(server, { workload, requests: 3, ...options });
  const sent = sentTo(server);
  expect(sent.map(({ promptTokens, maxTokens }) => [promptTokens, maxTokens]).join(" ")).toBe(
    "100,2 80,3 40,4",
  );
  expect(Math.abs(sent[1].receivedMs - sent[0].receivedMs - lastMs / 8)).toBeLessThan(70);
  expect(Math.abs(sent[2].receivedMs - sent[0].receivedMs - lastMs)).toBeLessThan(70);
  expect(point.request_rate).toBe(2000 / lastMs);
  expect(server.stats.hits).toBe(64 + 32);
});

test("prompts have thousands of words, a few of them common and most of them rare, as real text has", async () => {
  const server = await serve();
  await measured(server, { workload: { inputLen: 2500, outputLen: 2 } });
  const words = sentTo(server).flatMap(({ body }) => body.prompt.split(" "));
  const counts = Object.values(countBy(words, String)).sort((a, b) => b - a);
  // In English prose, the commonest word is about 6% of all, and the commonest hundred are about half.
  expect(counts.length).toBeGreaterThan(2000);
  expectWithin(counts[0] / words.length, 0.03, 0.08);
  expectWithin(sum(counts.slice(0, 100)) / words.length, 0.4, 0.6);
});

test("the workload's request fields go with every request", async () => {
  const server = await serve();
  const request = { temperature: 0.2, tools: [{ type: "function", function: { name: "look_up" } }] };
  const workload = { inputLen: 16, outputLen: 2, request };
  await expect(load(server, { workload })).rejects.toThrow("add --endpoint chat");
  await measured(server, { workload, trial: { endpoint: "chat" } });
  expect(server.requests).toHaveLength(FIRST_REQUESTS + 8);
  for (const { body } of server.requests) expect(body).toMatchObject({ ...request, ignore_eos: true });
});

test.each([
  [200, []],
  [401, [expect.stringMatching(/refused to reset.*HTTP 401.*admin key/)]],
  [500, [expect.stringMatching(/refused to reset.*HTTP 500/)]],
])("a reset that is answered with %i draws a warning unless it worked", async (status, warnings) => {
  const client = { fetch: async () => ({ status, text: "" }) };
  expect(await resetCaches(client, ["flush_cache"], never)).toEqual(warnings);
});
