import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { adviseDisaggregation, deriveInterference, fitPrefillCurve } from "../../src/sim/interference.js";

const rows = JSON.parse(readFileSync("configs/data/prefill-interference.json", "utf8")).summary;

test("the three derived columns of the founding file are reproduced", () => {
  expect(rows).toHaveLength(15);
  for (const row of rows) {
    for (const [column, value] of Object.entries(deriveInterference(row))) {
      expect(Math.abs(value - row[column])).toBeLessThanOrEqual(Math.max(0.1, 0.002 * row[column]));
    }
  }
});

test("a stream that received nothing waited for the whole prefill", () => {
  const row = { ...rows[0], prefill_ttft_ms: 200, per_stream_tokens_during: 0 };
  expect(deriveInterference(row)).toMatchObject({
    effective_tpot_during_ms: 200,
    max_pd_disagg_benefit_ms_per_stream: 200,
  });
});

test("prompts up to 32,768 tokens predict those of 65,536 and 131,072 within 5%", () => {
  const isShort = (row) => row.new_prefill_tokens <= 32_768;
  const prefillMs = fitPrefillCurve(rows.filter(isShort));
  const errors = rows
    .filter((row) => !isShort(row))
    .map((row) => Math.abs(prefillMs(row.new_prefill_tokens) / row.prefill_ttft_ms - 1));
  expect(errors).toHaveLength(6);
  expect(Math.max(...errors)).toBeLessThan(0.05);
});

test("one prompt length still gives a rising curve through it", () => {
  const prefillMs = fitPrefillCurve([rows[1]]);
  expect(prefillMs(8192)).toBeCloseTo(583.9, 1);
  expect(prefillMs(16_384)).toBeGreaterThan(1.9 * 583.9);
});

// Each prefill of 250 ms stalls a stream for 200 ms. Its 100 gaps take 1,000 ms undisturbed.
const row = {
  decode_batch_size: 4,
  new_prefill_tokens: 4000,
  baseline_tpot_ms: 10,
  prefill_ttft_ms: 250,
  per_stream_tokens_during: 5,
};
const question = { rows: [row], workload: { inputLen: 4000, outputLen: 101 } };

test("a request that is stalled a fifth of the time can gain a quarter of its decoding time", () => {
  const advice = adviseDisaggregation({ ...question, requestRate: 1 });
  expect(advice.benefitMs).toBeCloseTo(250);
  expect(advice.worthwhile).toBeUndefined();
  expect(advice.sentence).toMatch(/20% of the time.*250 ms.*Measure/);
});

test("the same connector is not worth its cost at a light load, and is at a heavy one", () => {
  const at = (requestRate) =>
    adviseDisaggregation({ ...question, requestRate, connectorCost: { ttftMs: 20, tpotMs: 5 } });
  expect(at(1)).toMatchObject({
    costMs: 520,
    worthwhile: false,
    sentence: expect.stringMatching(/together/),
  });
  expect(at(3).worthwhile).toBe(true);
  expect(at(10).sentence).toMatch(/prefill alone fills one server/);
  expect(at(0)).toBeUndefined();
});
