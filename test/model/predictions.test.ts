import { describe, expect, test } from "vitest";
import { setupOf } from "../../src/domain/point.js";
import { fitModels } from "../../src/model/predictions.js";
import { problemOf, QWEN, recorded, tableOf } from "../search/harness.js";

const rows = recorded({ tp: [2, 4, 8], concurrency: [4, 8, 16, 32] });

function predict(slo, known, queries) {
  const table = tableOf(queries);
  return fitModels(
    problemOf(slo, table),
    known.map((point) => ({ point })),
  ).predict(table.setups);
}

describe("predictions", () => {
  test("from every other row are near the truth, and mostly hold it in their intervals", () => {
    const [known, asked] = [0, 1].map((half) => rows.filter((_, i) => (i + Math.floor(i / 4)) % 2 === half));
    const predictions = predict("tpot_mean<30", known, asked);
    const pairs = predictions.map(({ metrics }, i) => [metrics.tpot_mean_ms, asked[i].tpot_mean_ms]);
    expect(pairs.every(([{ value }, real]) => Math.abs(value / real - 1) < 0.15)).toBe(true);
    expect(
      pairs.filter(([{ low, high }, real]) => low <= real && real <= high).length,
    ).toBeGreaterThanOrEqual(4);
    expect(predictions.map(({ passProbability }) => passProbability > 0.5)).toEqual(
      asked.map((row) => row.tpot_mean_ms < 30),
    );
  });

  test("with no measurements come from the profile, and are never trusted", () => {
    const [prediction] = predict("e2e_p99<9000", [], rows.slice(0, 1));
    expect(prediction).toMatchObject({ verdict: "measure", evidence: "simulated" });
    expect(Object.keys(prediction.metrics).sort()).toEqual([
      "e2e_p99_ms",
      "output_tok_s",
      "tpot_mean_ms",
      "ttft_mean_ms",
      "ttft_p95_ms",
    ]);
  });

  test("say nothing of an unknown server with no measurements", () => {
    expect(predict("ttft_p95<500", [], [{ concurrency: 4 }])[0].metrics).toEqual({});
  });

  test("work from two points that state neither model nor GPU nor lengths", () => {
    const known = [
      { concurrency: 2, ttft_p95_ms: 100, output_tok_s: 100 },
      { concurrency: 32, ttft_p95_ms: 600, output_tok_s: 900 },
    ];
    const { ttft_p95_ms: ttft, tpot_mean_ms: tpot } = predict("ttft_p95<500", known, [{ concurrency: 8 }])[0]
      .metrics;
    expect(ttft.value).toBeGreaterThan(100);
    expect(ttft.value).toBeLessThan(600);
    expect(tpot).toBeUndefined();
  });

  test("give a pass rate that falls with the load", () => {
    const [light, heavy] = predict("ttft<600,pass_rate>=90%", rows.slice(0, 4), [
      rows[0],
      { ...rows[0], concurrency: 128 },
    ]);
    expect(light.metrics.pass_rate.value).toBeGreaterThan(0.9);
    expect(heavy.metrics.pass_rate.value).toBeLessThan(light.metrics.pass_rate.value);
  });

  test("do not pool models", () => {
    const other = rows.map((row) => ({ ...row, model: "other", tpot_mean_ms: 10 * row.tpot_mean_ms }));
    const [own, theirs] = predict(
      "tpot_mean<25",
      [...other.slice(0, 4), ...rows.slice(0, 4)],
      [rows[1], other[1]],
    );
    expect(own.metrics.tpot_mean_ms.value / rows[1].tpot_mean_ms).toBeCloseTo(1, 1);
    expect(theirs.metrics.tpot_mean_ms.value / rows[1].tpot_mean_ms).toBeCloseTo(10, 0);
  });

  test("carry over to longer prompts, without trust", () => {
    const [longer] = predict("ttft_mean<900", rows.slice(0, 4), [{ ...setupOf(rows[1]), input_len: 4096 }]);
    expect(longer).toMatchObject({ verdict: "measure", evidence: "fitted" });
    expect(longer.metrics.ttft_mean_ms.value).toBeGreaterThan(2 * rows[1].ttft_mean_ms);
  });

  test("name the reason why a cell cannot start", () => {
    const [prediction] = predict("ttft_mean<900", [], [{ ...QWEN, tp: 3, concurrency: 4 }]);
    expect(prediction).toMatchObject({ passProbability: 0, ruledOut: expect.stringMatching(/heads/) });
  });
});
