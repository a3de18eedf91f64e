import { describe, expect, test } from "vitest";
import { isotonic } from "../../src/math/isotonic.js";
import { chanceAbove, expectedExcess, quantileOf } from "../../src/math/student-mixture.js";
import { fitModels } from "../../src/model/predictions.js";
import { problemOf, tableOf } from "../search/harness.js";

const [TTFT, TPOT] = ["ttft_mean", "tpot_mean"];

/** Of a server that no simulator knows. `sd` is the width of the interval, as a logarithm. */
function surfaceOf(points, metric) {
  const models = fitModels(
    problemOf(`${metric}<100000`, tableOf([])),
    points.map((point) => ({ point })),
  );
  return (setup) => {
    const { value, low, high } = models.predict([setup])[0].metrics[`${metric}_ms`];
    return { value, sd: Math.log(high / low) };
  };
}

const linear = (concurrency) => ({ concurrency, tpot_mean_ms: 10 + concurrency / 4 });

describe("a surface", () => {
  test("interpolates three points, and doubts more far from them", () => {
    const at = surfaceOf([2, 16, 64].map(linear), TPOT);
    expect(at({ concurrency: 32 }).value / 18).toBeCloseTo(1, 1);
    expect(at({ concurrency: 16 }).sd).toBeLessThan(at({ concurrency: 32 }).sd);
    expect(at({ concurrency: 32 }).sd).toBeLessThan(at({ concurrency: 1024 }).sd);
    expect(at({ concurrency: 16 }).sd).toBeLessThan(at({ concurrency: 16, tp: 2 }).sd);
  });

  test("is not dragged by an outlier", () => {
    const points = [1, 2, 4, 8, 12, 16, 24, 32, 64]
      .map(linear)
      .with(4, { concurrency: 12, tpot_mean_ms: 130 });
    expect(surfaceOf(points, TPOT)({ concurrency: 14 }).value).toBeLessThan(1.15 * 13.5);
  });

  test("keeps a saturated point from bending the loads below it", () => {
    const points = [
      [1, 100],
      [2, 110],
      [4, 135],
      [16, 40_000],
    ].map(([request_rate, ttft_mean_ms]) => ({ request_rate, ttft_mean_ms }));
    const at = surfaceOf(points, TTFT);
    expect(at({ request_rate: 3 }).value / 121).toBeCloseTo(1, 1);
    expect(at({ request_rate: 20 }).value).toBeGreaterThan(20_000);
  });

  test("foresees the queue behind max_num_seqs", () => {
    const cell = { max_num_seqs: 16, output_len: 100 };
    const at = surfaceOf(
      [4, 8].map((concurrency) => ({ ...cell, ...linear(concurrency), ttft_mean_ms: 100 })),
      TTFT,
    );
    // Twice the slots means waiting out a whole request: 100 tokens at about 14 ms.
    expect(at({ ...cell, concurrency: 32 }).value).toBeGreaterThan(1000);
  });

  test("lets another statistic stand in, with a wider interval", () => {
    const points = [2, 16].map(linear);
    const [own, other] = [TPOT, "tpot_p90"].map((metric) => surfaceOf(points, metric)({ concurrency: 16 }));
    expect(other.value / own.value).toBeCloseTo(1.1, 1);
    expect(other.sd).toBeGreaterThan(3 * own.sd);
  });
});

test("isotonic regression pools a dip by its weights, and leaves the rest", () => {
  expect(isotonic([1, 4, 2, 5], [1, 1, 3, 1])).toEqual([1, 2.5, 2.5, 5]);
});

test("a posterior has the quantiles and the mean excess of Student's t with 4 degrees of freedom", () => {
  const unit = [{ mean: 0, variance: 1 / 0.7716 ** 2 }];
  expect(quantileOf(unit, 0.95)).toBeCloseTo(2.132, 3);
  expect(chanceAbove(unit, 3.747)).toBeCloseTo(0.01, 4);
  // E|T| is 1.
  expect(expectedExcess(unit, 0)).toBeCloseTo(0.5);
});
