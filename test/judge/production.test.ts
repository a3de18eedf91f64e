import { mean, range, sum } from "d3-array";
import fc from "fast-check";
import { expect, test } from "vitest";
import { holds, limitAt, parseSlo } from "../../src/domain/slo.js";
import { judgeProduction } from "../../src/judge/production.js";
import { binsOfCumulative, pooled } from "../../src/math/histogram.js";

const EDGES = [1, 10, 25, 50, 100, 250, 500, 1000, Number.POSITIVE_INFINITY];
const distribution = (values) => ({
  bins: pooled(binsOfCumulative(EDGES.map((edge) => [edge, values.filter((value) => value <= edge).length]))),
  sum: sum(values),
  unseen: 0,
});
const many = (count, request = {}) =>
  range(count).map(() => ({ prompt: 80, output: 20, ttft: 70, tpot: 20, ...request }));

function judged(slo, requests, served = {}) {
  const of = (read) => distribution(requests.map(read));
  const traffic = {
    served: {
      requests: requests.length,
      promptLengths: of(({ prompt }) => prompt),
      outputLengths: of(({ output }) => output),
      ttft: of(({ ttft }) => ttft),
      tpot: of(({ tpot, output }) => (output > 1 ? tpot : 0)),
      e2e: of(({ ttft, tpot, output }) => ttft + tpot * (output - 1)),
      failures: 0,
      aborts: 0,
      ...served,
    },
    queryWarnings: [],
  };
  const { status, reasons, checks } = judgeProduction(traffic, parseSlo(slo));
  return { status, said: [status, ...reasons].join(" | "), checks };
}

test.each([
  ["ttft_p95<100", many(100), {}, /^met$/],
  ["ttft_p95<50", many(100), {}, /^not-met/],
  ["ttft_p95<99", many(100), {}, /^unproven.*50 to 100 ms/],
  ["ttft_p95<100", [...many(95), ...many(5, { ttft: 200 })], {}, /^met$/],
  ["ttft_p95<100", [...many(94), ...many(6, { ttft: 200 })], {}, /^not-met/],
  ["ttft_p95<2000", many(100, { ttft: 1500 }), {}, /^unproven.*above 1,000 ms/],
  ["ttft_max<250", many(400), {}, /^met$/],
  ["ttft_mean<71", many(100), {}, /^met$/],
  ["tok_s_per_user>45", many(100), {}, /^not-met.*44\.4 tok\/s/],
  ["ttft_p95<100", many(30), {}, /^unproven.*holds 30 requests.*59/],
  ["ttft_p95<50", many(5), {}, /^unproven.*holds 5 requests/],
  ["ttft_p99<100", many(1000), { failures: 9 }, /^met$/],
  ["ttft_p99.5<100", many(1000), { failures: 9 }, /^unproven.*0\.9% of requests failed/],
  ["ttft_p95<100", many(1000), { aborts: 20 }, /^unproven.*given up by clients.*--slo/],
  ["ttft_p95<100,error_rate<3%", many(1000), { aborts: 20 }, /^met$/],
  ["ttft_p95<100,error_rate<0.1%", many(1000), {}, /^unproven.*never reach it/],
  ["tpot_p90<25", [...many(950, { output: 1 }), ...many(50, { tpot: 80 })], {}, /^not-met/],
  ["tpot_p90<25", many(100), { tpot: { ...distribution([20, 20]), unseen: 98 } }, /^unproven.*some replicas/],
  ["ttft<50+1/token,pass_rate>=95%", many(100, { prompt: 600, ttft: 400 }), {}, /^met$/],
  ["ttft<50+1/token,pass_rate>=95%", many(100, { prompt: 90, ttft: 400 }), {}, /^not-met/],
  ["ttft<50+1/token,pass_rate>=95%", many(100, { prompt: 300, ttft: 400 }), {}, /^unproven/],
])("%s, case %#", (slo, requests, served, verdict) => {
  expect(judged(slo, requests, served).said).toMatch(verdict);
});

test("the bounds always hold what the requests themselves show", () => {
  const time = fc.integer({ min: 1, max: 1200 }).map((ms) => ms + 0.5);
  const kind = fc.tuple(
    fc.integer({ min: 1, max: 60 }),
    fc.record({ prompt: fc.integer({ min: 1, max: 1200 }), ttft: time, tpot: time }),
  );
  const limit = fc.oneof(fc.constantFrom(...EDGES.slice(0, -1)), fc.integer({ min: 1, max: 2000 }));
  const slope = fc.constantFrom(0, 0.1, 1);
  fc.assert(
    fc.property(
      fc.array(kind, { minLength: 1, maxLength: 6 }),
      limit,
      limit,
      slope,
      (kinds, a, b, perToken) => {
        const requests = kinds.flatMap(([count, request]) => many(count, request));
        const slo = `ttft_p90<${a},ttft<${a}+${perToken}/token,tpot<${b},pass_rate>=80%`;
        const [percentile, passRate] = judged(slo, requests).checks;
        const rising = requests.map(({ ttft }) => ttft).sort((x, y) => x - y);
        const passes = (request) =>
          parseSlo(slo).requestLimits.every((each) => request[each.latency] < limitAt(each, request.prompt));
        const truths = [
          [percentile, rising[Math.ceil((9 * rising.length) / 10) - 1]],
          [passRate, mean(requests, (request) => Number(passes(request)))],
        ];
        for (const [{ term, low, high, status }, truth] of truths) {
          expect(truth).toBeGreaterThanOrEqual(low - 1e-9);
          expect(truth).toBeLessThanOrEqual(high + 1e-9);
          if (status !== "unproven") expect(holds(term, truth)).toBe(status === "met");
        }
      },
    ),
    { seed: 1, numRuns: 200 },
  );
});
