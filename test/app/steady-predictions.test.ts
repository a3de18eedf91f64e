import { join } from "node:path";
import { range } from "es-toolkit";
import { expect, test } from "vitest";
import { predict, tune } from "../../src/index.js";
import { ROOT, scratch } from "../support/cli.js";

const faults = (name) => join(ROOT, "test/fixtures/import/faults", name);

test("latencies fitted to five real trials rise with load, and lie between the measurements", async () => {
  const study = {
    measurements: faults("five-trials.csv"),
    model_config: faults("standin.json"),
    slo: "ttft_p95<500,tpot_p95<50",
  };
  const rates = range(2, 13).map((halves) => halves / 2);
  const { predictions } = await predict(
    study,
    rates.map((request_rate) => ({ max_num_seqs: 512, request_rate })),
  );
  // What that cell measured at 3.12 and at 5 requests/s.
  const measured = { ttft_p95_ms: [269.5, 429.3], ttft_mean_ms: [153.1, 215.7], tpot_p95_ms: [21.3, 38.5] };
  for (const [key, [lower, higher]] of Object.entries(measured)) {
    const values = predictions.map(({ metrics }) => metrics[key].value);
    expect(values, key).toEqual(values.toSorted((a, b) => a - b));
    expect(values[rates.indexOf(4)], key).toBeGreaterThan(lower);
    expect(values[rates.indexOf(4)], key).toBeLessThan(higher);
  }
});

test("a plan whose requests live for minutes suggests long trials, and calls no overload likely", async () => {
  const study = {
    model: "deepseek-ai/DeepSeek-R1",
    gpu: "H200",
    gpus: 8,
    workload: { input_len: 1000, output_len: 6000 },
    space: { tp: [8], max_num_seqs: [128, 256, 512] },
    slo: "ttft_p95<2000,tpot_p95<50",
  };
  const { recommendation, next } = await tune(study, { out: join(scratch(), "run") });
  const { request_rate: planned, tpot_mean_ms } = recommendation.point;

  const overloads = [128, 256, 512].map((max_num_seqs) => ({
    tp: 8,
    max_num_seqs,
    request_rate: 1.4 * planned,
  }));
  for (const { pass_probability } of (await predict(study, overloads)).predictions)
    expect(pass_probability).toBeLessThan(0.5);

  expect(next.length).toBeGreaterThan(0);
  const lifetimeS = (6000 * tpot_mean_ms) / 1000;
  for (const { command } of next) {
    const [rate, requests] = command
      .match(/--rate (\S+) --requests (\d+)/)
      .slice(1)
      .map(Number);
    expect(requests / rate).toBeGreaterThan(5 * lifetimeS);
  }
});
