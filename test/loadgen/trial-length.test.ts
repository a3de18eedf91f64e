/** How long trials last, on servers that run in simulated time, so that minutes cost nothing and the host plays no part. */
import { afterEach, expect, test, vi } from "vitest";
import { summarise } from "../../src/domain/measurement.js";
import { heldSeconds, proofSeconds } from "../../src/domain/proof-length.js";
import { parseSlo } from "../../src/domain/slo.js";
import { workloadOfTrace } from "../../src/domain/workload.js";
import { judge } from "../../src/judge/judge.js";
import { doubtsOf } from "../../src/loadgen/caveats.js";
import { measureUntilStop, stopRuleFor } from "../../src/loadgen/stop-rule.js";
import { timingsOf } from "../../src/loadgen/timings.js";

const WORKLOAD = { inputLen: 8, outputLen: 2 };
const TICK_MS = 1000;

afterEach(() => vi.restoreAllMocks());

/** Evenly spaced requests. `serve` gives each its time to the first token and its decoding time. */
function simulatedSender(rate, serve) {
  let [nowMs, isSending, open] = [0, true, []];
  vi.spyOn(performance, "now").mockImplementation(() => nowMs);
  const sent = [];
  const finishBy = (ms) => {
    for (const { record, firstTokenMs, lastTokenMs } of open) {
      if (firstTokenMs <= ms) record.firstChunkMs = firstTokenMs;
      if (lastTokenMs > ms) continue;
      record.reply = { sentMs: record.startMs, firstTokenMs, lastTokenMs, tokensAtFirst: 1, outputTokens: 2 };
      record.endMs = lastTokenMs;
    }
    open = open.filter(({ record }) => !record.reply);
  };
  return {
    sent,
    get inFlight() {
      return open.length;
    },
    stopSending: () => {
      isSending = false;
    },
    async wait() {
      nowMs += TICK_MS;
      for (let startMs; isSending && (1000 * sent.length) / rate < nowMs; ) {
        startMs = (1000 * sent.length) / rate;
        finishBy(startMs);
        const [ttftMs, decodeMs] = serve(startMs, open.length);
        const record = { ...WORKLOAD, startMs };
        sent.push(record);
        open.push({ record, firstTokenMs: startMs + ttftMs, lastTokenMs: startMs + ttftMs + decodeMs });
      }
      finishBy(nowMs);
    },
  };
}

async function run(serve, { rate = 5, slo: text = "ttft_p95<3000", ...options } = {}) {
  const [slo, load] = [parseSlo(text), { kind: "rate", value: rate }];
  const rule = stopRuleFor(slo, load, { workload: WORKLOAD, wanted: 400, ...options });
  const sent = await measureUntilStop(simulatedSender(rate, serve), rule, () => {});
  const timings = timingsOf(sent.measured);
  const [doubt] = doubtsOf({ ...sent, timings, slo, setup: {}, server: {}, isProof: options.proof }, {});
  const point = { request_rate: rate, ...summarise(timings), doubt };
  const measurement = { point, timings, basis: "live", confirms: true };
  return { ...measurement, result: judge([measurement], slo).result, seconds: heldSeconds(measurement) };
}

const steady = () => [150, 1000];

test.each([
  [{}, 300],
  [{ time: "1h" }, 300],
  [{ max_requests: 100 }, 300],
  [{ time: "90s" }, 90],
  [{ soak: "100s" }, 100],
  [{ soak: "10m", time: "90s" }, 600],
])("with the trial settings %j, a proof holds its load for %i s", async (trial, seconds) => {
  const proof = await run(steady, { proof: true, trial });
  expect([proofSeconds(trial), proof.seconds, proof.result]).toEqual([seconds, seconds, "pass"]);
});

test("a trial of the search is only as long as was asked", async () => {
  expect((await run(steady)).seconds).toBe(80);
});

test.each([0, 40, 80, 120])(
  "a server that stalls for 25 s in every 150, first after %i s, fails its proof",
  async (firstS) => {
    const stalling = (atMs) => {
      const sinceMs = (atMs + 150_000 - 1000 * firstS) % 150_000;
      return [150 + Math.max(0, 25_000 - sinceMs), 1000];
    };
    expect((await run(stalling, { proof: true })).result).toBe("fail");
  },
);

test("a server that slows down at the end of its proof is not met, though the whole is within the limit", async () => {
  const { point, result } = await run((atMs) => [atMs > 294_000 ? 4000 : 150, 1000], { proof: true });
  expect(point.ttft_p95_ms).toBe(150);
  expect([result, point.doubt]).toEqual(["likely", expect.stringContaining("of its soak clearly missed")]);
});

test("a proof that a growing queue stopped early is not met, though every request is within the limit", async () => {
  const { point, seconds } = await run((atMs) => [150 + atMs, 1000], { proof: true, slo: "ttft_p95<1000s" });
  expect(seconds).toBeLessThan(300);
  expect(point.doubt).toContain("stopped early");
});

test("a trace does not pass before its slow last part has been sent", async () => {
  const requests = Array.from({ length: 1000 }, (_, i) => ({ ...WORKLOAD, arrivalMs: 200 * i }));
  const options = { workload: workloadOfTrace({ requests }), wanted: undefined };
  expect((await run((atMs) => [atMs > 180_000 ? 4000 : 150, 1000], options)).result).toBe("fail");
});

// Decoding takes 120 s, and 0.5 s more for each request in flight. At one request a second, Little's law gives
// T = 120 + 0.5 T, so a request lives for 240 s in the steady state, where the first ones live for half of that.
const filling = (_, inFlight) => [150, 120_000 + 500 * inFlight];
const LONG_LIVED = { rate: 1, wanted: 50, slo: "e2e_p50<1000s" };

test("where requests live for minutes, a trial waits for the server to fill, and spans about three lifetimes", async () => {
  const { timings, seconds } = await run(filling, LONG_LIVED);
  expect(timings.e2eMs[0]).toBeGreaterThan(0.9 * 240_000);
  expect(seconds).toBeGreaterThan(2.5 * 240);
});

test("a stated time that is too short for such requests is kept, and proves nothing", async () => {
  const { point, seconds } = await run(filling, { ...LONG_LIVED, proof: true, trial: { time: "4m" } });
  expect([seconds, point.doubt]).toEqual([240, expect.stringContaining("raise trial.time")]);
});
