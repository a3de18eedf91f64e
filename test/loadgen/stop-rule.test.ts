import { expect, test } from "vitest";
import { parseSlo } from "../../src/domain/slo.js";
import { workloadOfTrace } from "../../src/domain/workload.js";
import { decide } from "../../src/judge/confidence.js";
import { judge } from "../../src/judge/judge.js";
import { GapSample } from "../../src/loadgen/gap-sample.js";
import { RequestSender } from "../../src/loadgen/request-sender.js";
import { Target } from "../../src/loadgen/target.js";
import { CLOCKED, expectWithin, FIRST_REQUESTS, load, measured, never, serve } from "./helpers.js";

const SLO = "ttft_p95<5s";
const SHORT = { inputLen: 16, outputLen: 2 };

function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

test(
  "a comfortable point is proven in a few hundred requests, and its repeat runs longer",
  CLOCKED,
  async () => {
    const server = await serve();
    const options = { slo: SLO, setup: { concurrency: 12 }, workload: SHORT };
    const first = await measured(server, options);
    const second = await measured(server, { ...options, repeat: 1 });
    expectWithin(first.point.num_requests, 300, 500);
    expectWithin(second.point.num_requests, 1000, 1300);
    expect(judge([first, { ...second, confirms: true }], parseSlo(SLO)).result).toBe("pass");
    await expect.poll(() => server.stats.inFlight).toBe(0);
  },
);

test(
  "an open loop offers its rate, and reports it as the throughput of a server that keeps up",
  CLOCKED,
  async () => {
    const server = await serve({ tpotMs: 900 });
    const { point, timings } = await measured(server, {
      slo: SLO,
      setup: { request_rate: 200 },
      workload: SHORT,
    });
    expect(decide(timings, parseSlo(SLO))).toBe("pass");
    expectWithin(point.request_throughput, 165, 215);
  },
);

test("a certain failure ends the trial early", CLOCKED, async () => {
  const outcome = await measured(await serve({ ttftMs: 150 }), {
    slo: "ttft_p95<100",
    setup: { concurrency: 16 },
  });
  expectWithin(outcome.point.num_requests, 20, 64);
  expect(outcome.point.pass_rate).toBe(0);
});

test("a queue that only grows ends the trial, though every request is within the limit", async () => {
  const server = await serve({ maxNumSeqs: 1, ttftMs: 38 });
  const outcome = await measured(server, {
    slo: "ttft_p95<60s",
    setup: { request_rate: 60 },
    workload: SHORT,
  });
  expect(outcome.point.num_requests).toBeLessThan(350);
  expect(judge([outcome], parseSlo("ttft_p95<60s"))).toMatchObject({ result: "fail", saturated: true });
});

test("slow requests that are in flight when the trial ends are waited for", async () => {
  const server = await serve({ fault: "slow", faultEvery: 20, slowMs: 1500 });
  const options = { slo: "ttft_p99<60s", setup: { request_rate: 100 }, trial: { max_requests: 60 } };
  const { timings } = await measured(server, options);
  expect(timings.ttftMs.filter((ms) => ms > 1500).length).toBeGreaterThanOrEqual(3);
});

test.each([20, 45])(
  "closed-loop throughput and TPOT are the steady ones after %i requests",
  CLOCKED,
  async (most) => {
    // 16 clients share 4 slots, in which a request takes 20 + 5 × (2 + 3 × 2) = 60 ms.
    const server = await serve({ maxNumSeqs: 4, tpotMsPerSeq: 2 });
    const { point } = await measured(server, {
      slo: SLO,
      setup: { concurrency: 16 },
      trial: { max_requests: most },
    });
    expect(point.num_requests).toBe(most);
    expectWithin(point.request_throughput, 56, 74);
    expect(server.stats.mostInFlight).toBe(16);
  },
);

test("a trial of too few requests is unproven", async () => {
  const outcome = await measured(await serve(), { slo: SLO, trial: { max_requests: 58 } });
  const { result, reasons } = judge([{ ...outcome, confirms: true }], parseSlo(SLO));
  expect([result, reasons[0]]).toEqual(["likely", expect.stringContaining("58 requests are too few")]);
});

test("a slow start is left to the warm-up", CLOCKED, async () => {
  const server = await serve({ fault: "slow", faultAfter: FIRST_REQUESTS, slowMs: 800 });
  setTimeout(() => Object.assign(server.options, { fault: "" }), 500);
  const { point } = await measured(server, { slo: SLO, trial: { max_requests: 20 } });
  expect(point.ttft_p99_ms).toBeLessThan(500);
});

test("a server that falls silent is given up before its requests time out", async () => {
  const { url } = await serve({ fault: "hang", faultAfter: FIRST_REQUESTS });
  const target = await Target.reach({ url, model: "test-model" }, never);
  const sender = new RequestSender(target, { clients: 2, overlongAllowed: 0, silenceMs: 100 }, never);
  sender.start({ next: () => ({ value: SHORT }) });
  await expect(sender.wait(200)).rejects.toMatchObject({ cause: "timeout" });
  sender.close();
});

test("time spent waiting for a free client counts toward open-loop latency", async () => {
  const server = await serve({ ttftMs: 100 });
  const { point } = await measured(server, { setup: { request_rate: 1000, concurrency: 1 }, requests: 5 });
  expect(point.ttft_p99_ms).toBeGreaterThan(500);
  expect(server.stats.mostInFlight).toBe(1);
});

test("clients that are refused do not flood the server", async () => {
  const server = await serve({ fault: "429", faultAfter: FIRST_REQUESTS });
  const { point } = await measured(server, { setup: { concurrency: 1 }, requests: 6 });
  expect(point.duration_s).toBeGreaterThan(0.49);
});

test("a rate of inf sends everything at once", CLOCKED, async () => {
  const server = await serve({ ttftMs: 300 });
  await measured(server, { setup: { request_rate: "inf" }, requests: 30 });
  expect(server.stats.mostInFlight).toBe(30);
});

test("a generator that lags marks the run invalid, unless the lag is small beside the limit", async () => {
  const server = await serve();
  const stalls = setInterval(() => block(120), 150);
  const options = { setup: { request_rate: 50 }, requests: 30 };
  const [close, far] = [await load(server, options), await load(server, { ...options, slo: "ttft_p95<60s" })];
  clearInterval(stalls);
  expect(close).toMatchObject({ kind: "failed", cause: "invalid" });
  expect(far.point.send_lag_p99_ms).toBeGreaterThan(80);
});

test("an abort cancels every stream", async () => {
  const server = await serve({ tpotMs: 60_000 });
  const controller = new AbortController();
  const running = load(server, { slo: SLO, signal: controller.signal });
  await expect.poll(() => server.stats.inFlight, { timeout: 10_000 }).toBe(4);
  controller.abort(new Error("stop"));
  await expect(running).rejects.toThrow("stop");
  await expect.poll(() => server.stats.inFlight).toBe(0);
});

test("a million gaps are kept as a bounded sample with the same shares, and the longest", () => {
  const gaps = new GapSample();
  for (let i = 0; i < 1e6; i++) gaps.add(i === 7 ? 999 : i % 50 === 0 ? 80 : 10);
  const values = gaps.values();
  expectWithin(values.length, 20_000, 50_001);
  expectWithin(values.filter((ms) => ms === 80).length / values.length, 0.017, 0.023);
  expect(values).toContain(999);
});

test("a trial measures the requests that the search wants, and tells its progress and its time", async () => {
  const phases = [];
  const options = {
    slo: SLO,
    setup: { request_rate: 100 },
    workload: SHORT,
    onPhase: (phase) => phases.push(phase),
  };
  const { point, seconds } = await measured(await serve(), { ...options, wanted: 70 });
  expect(point.num_requests).toBe(70);
  expect(seconds).toBeGreaterThan(point.duration_s);
  expect(phases.slice(0, 2)).toEqual([{ name: "warming" }, { name: "measuring", done: 0, total: 70 }]);
  expectWithin(phases.at(-1).done, 1, 70);
});

test(
  "a wanted length is not cut short by a pass, but is by a failure and by the study's cap",
  CLOCKED,
  async () => {
    const count = async (slo, trial) => {
      const options = { slo, trial, setup: { concurrency: 24 }, workload: SHORT, wanted: 600 };
      // A quicker server would leave the load generator no time to spare.
      const server = await serve({ ttftMs: 100 });
      return (await measured(server, options)).point.num_requests;
    };
    expect([await count(SLO), await count(SLO, { max_requests: 30 })]).toEqual([600, 30]);
    expect(await count("e2e_p95<5")).toBeLessThan(300);
  },
);

test.each([
  [100, 1.5],
  [300, 0.01],
])("each request is held to its own limit of %i ms and %d for each token", async (baseMs, perToken) => {
  const lengths = [20, 400, 20, 400];
  const requests = lengths.map((inputLen, i) => ({ arrivalMs: i, inputLen, outputLen: 2 }));
  const slo = `ttft<${baseMs}+${perToken}/token,pass_rate>=95%`;
  const options = { slo, workload: workloadOfTrace({ requests }), requests: 4 };
  const { point, timings } = await measured(await serve({ prefillMsPerToken: 1 }), options);
  const within = lengths.filter((tokens, i) => timings.ttftMs[i] < baseMs + perToken * tokens);
  expect(point.pass_rate).toBe(within.length / 4);
});
