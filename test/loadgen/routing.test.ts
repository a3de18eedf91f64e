import { once } from "node:events";
import { createServer, request } from "node:http";
import { range, sum } from "d3-array";
import { expect, onTestFinished, test } from "vitest";
import { seededRandom } from "../../src/math/random.js";
import { measured, serve } from "./helpers.js";

const [REPLICAS, TURNS, MESSAGE_TOKENS] = [4, 6, 96];

async function roundRobinProxy(replicas) {
  let sent = 0;
  const proxy = createServer((incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const target = replicas[sent++ % replicas.length].url + url;
    incoming.pipe(request(target, { method, headers }, (reply) => reply.pipe(outgoing)));
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  onTestFinished(() => void proxy.close().closeAllConnections());
  return `http://127.0.0.1:${proxy.address().port}`;
}

test("one replica's trial predicts the hit rate of a fleet behind a round-robin proxy", async () => {
  const replicas = await Promise.all(range(REPLICAS).map(() => serve({ ttftMs: 0 })));
  const url = await roundRobinProxy(replicas);
  // These conversations owe nothing to slotune's schedules. They take their turns in random order.
  const random = seededRandom("users");
  const open = range(80).map((id) => ({ id, words: [] }));
  while (open.length > 0) {
    const place = Math.floor(random() * open.length);
    const { id, words } = open[place];
    words.push(...range(MESSAGE_TOKENS).map((i) => `${id}.${words.length + i}`));
    if (words.length === TURNS * MESSAGE_TOKENS) open.splice(place, 1);
    const body = JSON.stringify({
      model: "test-model",
      prompt: words.join(" "),
      max_tokens: 1,
      stream: true,
    });
    await (await fetch(`${url}/v1/completions`, { method: "POST", body })).text();
  }
  const fleetHitRate = sum(replicas, ({ stats }) => stats.hits) / sum(replicas, ({ stats }) => stats.queries);

  const rate = 100;
  const trial = async (roundRobinRate, requests) => {
    const workload = { inputLen: MESSAGE_TOKENS + 1, outputLen: 1, turns: TURNS, roundRobinRate };
    const options = { workload, setup: { request_rate: rate }, requests };
    return (await measured(await serve({ ttftMs: 0 }), options)).point.prefix_cache_hit_rate;
  };
  expect(Math.abs((await trial(REPLICAS * rate, 480)) - fleetHitRate)).toBeLessThan(0.05);
  expect((await trial(undefined, 120)) - fleetHitRate).toBeGreaterThan(0.25);
});
