import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { mean, range } from "d3-array";
import pWaitFor from "p-wait-for";
import { expect, onTestFinished, test } from "vitest";
import { tuneJson } from "../support/cli.js";
import { createMeter } from "../support/meter.js";
import { PROMTOOL, provenRun, startPrometheus } from "../support/prometheus.js";

const MODEL = "Qwen/Qwen3-8B";
/** The SLO's limit lies far from both times, so a busy host cannot move a request across it. */
const WAIT_MS = { usual: 5, limit: 5000, slowed: 5200 };

/** Makes each request wait, and reports the time that it really took. */
async function startReplica(speed) {
  const meter = createMeter({ model_name: MODEL, engine: "0" });
  const server = createServer(async (request, response) => {
    if (request.url === "/metrics") {
      response.setHeader("content-type", "text/plain; version=0.0.4");
      return response.end(
        meter
          .read()
          .map((sample) => `${sample.join(" ")}\n`)
          .join(""),
      );
    }
    const [started, body] = [performance.now(), await json(request)];
    await sleep(speed.waitMs);
    meter.record({ ...body, ttftMs: performance.now() - started });
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `127.0.0.1:${server.address().port}`;
}

test.skipIf(!PROMTOOL)(
  "scraped traffic becomes the workload, and check exits 0, then 3 once the servers are slowed",
  { timeout: 400_000 },
  async () => {
    const speed = { waitMs: WAIT_MS.usual };
    const targets = [await startReplica(speed), await startReplica(speed)];
    const prometheus = await startPrometheus({ targets });
    onTestFinished(prometheus.stop);
    const cwd = await provenRun(MODEL, `ttft_p95<${WAIT_MS.limit}`);
    const scraped = (requests) =>
      pWaitFor(
        async () => (await prometheus.ask("sum(vllm:e2e_request_latency_seconds_count)")) === requests,
        { interval: 200 },
      );
    const send = (requests) =>
      Promise.all(
        requests.map((request, i) =>
          fetch(`http://${targets[i % 2]}/generate`, { method: "POST", body: JSON.stringify(request) }),
        ),
      );
    let firstScrapeMs = 0;
    // The window reaches back to the first scrape, as any time before it would count as an outage.
    const source = () => {
      const until = Math.floor(Date.now() / 1000);
      const window = `${until - Math.floor(firstScrapeMs / 1000)}s`;
      return [
        "--prometheus",
        prometheus.url,
        "--window",
        window,
        "--until",
        new Date(1000 * until).toISOString(),
      ];
    };
    // On a busy host a scrape can time out, which is rightly unproven until the window has grown.
    const check = () =>
      pWaitFor(
        async () => {
          const result = await tuneJson(cwd, "check", "run", ...source());
          return (
            !result.reasons.some((reason) => /^(no replica|replicas were down)/.test(reason)) &&
            pWaitFor.resolveWith(result)
          );
        },
        { interval: 500 },
      );

    // Most prompts are short, one in five is a long document, and a quarter of all prompt tokens are cached.
    const sent = range(200).map((i) => {
      const prompt = i % 5 === 0 ? 1200 + 3 * i : 120 + (i % 60);
      return { prompt, output: 12 + (i % 80), cached: prompt / 4 };
    });
    await pWaitFor(async () => (await prometheus.ask("count(vllm:num_requests_running)")) === 2, {
      interval: 200,
    });
    firstScrapeMs = Date.now();
    await sleep(2000);
    for (const first of range(0, sent.length, 20)) await send(sent.slice(first, first + 20));
    await scraped(sent.length);
    await sleep(2000);

    const study = ["--slo", "ttft_p95<500", "--gpu", "h100", "--engine", "simulated", "--budget", 1];
    const tuned = await tuneJson(cwd, ...study, ...source(), "--out", "tuned");
    const stored = (name) => JSON.parse(readFileSync(join(cwd, "tuned", name), "utf8"));
    const trace = stored("inputs/trace.json");
    const bucketOf = (length) => [10, 20, 50, 100, 200, 500, 1000, 2000].findIndex((edge) => length <= edge);
    const deciles = (lengths) => {
      const rising = lengths.toSorted((a, b) => a - b);
      return range(0.05, 1, 0.1).map((share) => bucketOf(rising[Math.floor(share * rising.length)]));
    };
    for (const [column, key] of [
      ["input_len", "prompt"],
      ["output_len", "output"],
    ]) {
      const lengths = sent.map((request) => request[key]);
      expect(deciles(trace[column])).toEqual(deciles(lengths));
      expect(mean(trace[column]) / mean(lengths)).toBeCloseTo(1, 1);
    }
    const { scenario } = stored("run.json");
    expect(scenario.model).toBe(MODEL);
    expect(scenario.prefix_len / scenario.input_len).toBeCloseTo(0.25, 1);
    expect(tuned.trials).toHaveLength(1);

    expect(await check()).toMatchObject({ exitCode: 0, status: "met", traffic: { peak_replicas: 2 } });
    speed.waitMs = WAIT_MS.slowed;
    await send(sent.slice(0, 40));
    await scraped(sent.length + 40);
    await sleep(2000);
    expect(await check()).toMatchObject({ exitCode: 3, status: "not-met" });

    await prometheus.stop();
    expect((await tuneJson(cwd, "resume", "tuned", "--budget", 2)).trials).toHaveLength(2);
  },
);
