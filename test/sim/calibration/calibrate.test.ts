import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { setupOf } from "../../../src/domain/point.js";
import { readInputs } from "../../../src/import/read.js";
import { mean } from "../../../src/math/stats.js";
import { fitModels } from "../../../src/model/predictions.js";
import { calibrate } from "../../../src/sim/calibration/calibrate.js";
import { hardwareOf } from "../../../src/sim/cost/fallback-hardware.js";
import { profileOf } from "../../../src/sim/cost/profile-coefficients.js";
import { jobOf } from "../../../src/sim/job.js";
import { simulate } from "../../../src/sim/simulate.js";
import { problemOf, tableOf } from "../../search/harness.js";

const base = { model: "Qwen3-8B", gpu: "H100", input_len: 1024, output_len: 256 };
const MEANS = ["ttft_mean_ms", "tpot_mean_ms", "output_tok_s"];
const SLOW = { weight_bandwidth: 0.55, matmul_rate: 0.45, layer_ms: 0.06, sequence_ms: 0.04 };

/** A point with only some figures, from a world with other coefficients and other random numbers. */
function truth(knobs, coefficients = SLOW, keys = MEANS, job = {}) {
  const setup = { ...base, ...knobs };
  const { model, gpu } = hardwareOf(setup, {});
  const { point } = simulate(
    setup,
    { ...jobOf(setup, {}, model, gpu), seed: 99, ...job },
    { ...profileOf(setup), ...coefficients },
  );
  return { ...setup, ...Object.fromEntries(keys.map((key) => [key, point[key]])) };
}

const fitted = (points, context = {}) =>
  calibrate(
    points.map((point) => ({ point })),
    context,
  );
const errorsOn = ({ simulator }, point, keys = MEANS) =>
  keys.map((key) => Math.abs(simulator(setupOf(point)).point[key] / point[key] - 1));
const worstError = (...question) => Math.max(...errorsOn(...question));
const coefficient = (calibration, name) => calibration.coefficients.find((row) => row.name === name);
const read = (path) => readInputs([{ path }]);

describe("against a known world", () => {
  const two = [truth({ concurrency: 4 }), truth({ concurrency: 64 })];

  test("two points predict another load and another TP size", () => {
    const calibration = fitted(two);
    expect(calibration.points).toBe(2);
    expect(worstError(calibration, truth({ concurrency: 16 }))).toBeLessThan(0.1);
    expect(worstError(calibration, truth({ concurrency: 16, tp: 2 }))).toBeLessThan(0.15);
    expect(coefficient(calibration, "weight_bandwidth").fitted).toBeLessThan(0.7);
    expect(calibration.coefficients.every((row) => row.fitted > 0 && row.profile > 0)).toBe(true);
  });

  test("it is a function of its arguments", () => {
    const first = fitted(two).coefficients;
    fitted([truth({ concurrency: 9, tp: 4 })]);
    expect(fitted(two).coefficients).toEqual(first);
  });

  test("percentiles alone will do", () => {
    const keys = ["ttft_p50_ms", "ttft_p90_ms", "tpot_p50_ms"];
    const at = (request_rate) => truth({ request_rate }, SLOW, keys);
    expect(worstError(fitted([at(2), at(10)]), at(6), keys)).toBeLessThan(0.15);
  });

  test.each([
    [{ model: "ours", gpu: "theirs" }],
    [{ model: undefined, gpu: undefined }],
    [{ model: "ours-30b" }],
  ])("it works with %j", (names) => {
    const at = (concurrency) => ({ ...truth({ model: "Qwen3-32B", tp: 2, concurrency }), ...names });
    expect(worstError(fitted([at(2), at(48)]), at(16))).toBeLessThan(0.15);
  });

  test("an unknown model's fit carries over to another GPU, but not to another model", () => {
    const on = (gpu, concurrency) => ({ ...truth({ gpu, concurrency }), model: "ours" });
    const calibration = fitted([on("H100", 2), on("H100", 32)]);
    expect(worstError(calibration, on("A100", 16))).toBeLessThan(0.25);
    expect(calibration.simulator({ ...base, concurrency: 4 })).toBeUndefined();
    expect(calibration.simulator({ ...on("H100", 4), gpu: "an abacus" })).toBeUndefined();
  });

  test("a query inherits what all points agree on", () => {
    const { simulator } = fitted(two);
    expect(simulator({ concurrency: 8 }).point).toEqual(simulator({ ...base, concurrency: 8 }).point);
    expect(simulator({ concurrency: 8, tp: 3 })).toBeUndefined();
  });

  test("an outlier does not drag the fit", () => {
    const points = [2, 4, 16, 32, 64].map((concurrency) => truth({ concurrency }));
    const wild = { ...truth({ concurrency: 8 }), ttft_mean_ms: 900, tpot_mean_ms: 40, output_tok_s: 180 };
    expect(worstError(fitted([...points, wild]), truth({ concurrency: 8 }))).toBeLessThan(0.1);
  });

  test("points that failed or say too little are left out", () => {
    const failed = { ...two[0], concurrency: 512, num_requests: 100, failed_requests: 60 };
    const useless = [
      failed,
      { ...two[0], input_len: undefined },
      { ...base, concurrency: 2, ttft_mean_ms: 0 },
    ];
    expect(fitted(useless)).toBeUndefined();
    expect(fitted([...two, ...useless]).coefficients).toEqual(fitted(two).coefficients);
  });

  test("the eager penalty and each connector's cost are fitted apart", () => {
    const cells = [
      [{}, {}],
      [{ enforce_eager: true }, { launch_ms: 0.9 }],
      [{ kv_connector: "light" }, { connector_step_ms: 0.1, connector_token_ms: 0.005 }],
      [{ kv_connector: "heavy" }, { connector_step_ms: 4, connector_token_ms: 0.4 }],
    ];
    const at = (concurrency) =>
      cells.map(([knobs, costs]) => truth({ ...knobs, concurrency }, { ...SLOW, ...costs }));
    const calibration = fitted([...at(2), ...at(48)]);
    for (const point of at(12)) expect(worstError(calibration, point, ["tpot_mean_ms"])).toBeLessThan(0.08);
    expect(coefficient(calibration, "connector_token_ms (connector heavy)").fitted).toBeGreaterThan(0.2);
  });

  test("one burst for each point is told from a long benchmark", () => {
    const at = (concurrency) => truth({ concurrency }, { ...SLOW, requests_per_client: 1 });
    expect(worstError(fitted([at(4), at(64)]), at(24))).toBeLessThan(0.15);
  });

  test("live trials are matched without the opening burst", () => {
    const keys = ["ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "output_tok_s", "num_requests"];
    const at = (concurrency) => truth({ concurrency, num_requests: 300 }, SLOW, keys, { warmedUp: true });
    const calibration = calibrate(
      [4, 16].map((load) => ({ point: at(load), basis: "live" })),
      {},
    );
    expect(worstError(calibration, at(64), keys)).toBeLessThan(0.3);
  });

  test("an unstated limit on sequences is found from its queue", () => {
    const at = (concurrency) => ({ ...truth({ concurrency, max_num_seqs: 32 }), max_num_seqs: undefined });
    const calibration = fitted([at(4), at(16), at(64)]);
    expect(worstError(calibration, at(128))).toBeLessThan(0.15);
    expect(calibration.simulator({ concurrency: 128 }).bottleneck).toBe("sequence slots");
  });

  test("a reported KV capacity is used for its cell, and corrects the estimate for others", () => {
    const { simulator } = fitted([{ ...two[0], kv_capacity_tokens: 40_000 }]);
    expect(simulator({ concurrency: 64 })).toMatchObject({
      bottleneck: "KV memory",
      point: { kv_capacity_tokens: 40_000 },
    });
    const atTp2 = (chosen) => chosen({ concurrency: 64, tp: 2 }).point.kv_capacity_tokens;
    expect(atTp2(simulator)).toBeLessThan(atTp2(fitted([two[0]]).simulator) / 2);
  });

  test("ten thousand points are thinned to a spread of them", () => {
    const loads = [2, 8, 32, 64].map((concurrency) => truth({ concurrency }));
    const many = Array.from({ length: 10_000 }, (_, i) => ({
      point: { ...loads[Math.floor(i / 2500)], max_num_seqs: 64 + (i % 2500) },
    }));
    const calibration = fitModels(problemOf("ttft_p95<500", tableOf([])), many).calibration();
    expect(calibration.points).toBeLessThanOrEqual(24);
    expect(worstError(calibration, loads[3])).toBeLessThan(0.1);
  });
});

describe("against real measurements", () => {
  const plainPoints = async () =>
    (await read("configs/data/connector-tax.txt")).measurements
      .map(({ point }) => point)
      .filter((point) => point.kv_connector === "none");

  test("each rate of connector-tax.txt's plain server is predicted from the others within 20%", async () => {
    const plain = await plainPoints();
    const errors = plain.flatMap((held) =>
      errorsOn(fitted(plain.filter((point) => point !== held)), held, [
        "ttft_p50_ms",
        "ttft_p90_ms",
        "tpot_p50_ms",
      ]),
    );
    expect(errors).toHaveLength(9);
    expect(mean(errors)).toBeLessThan(0.2);
  });

  test("an interference file teaches it the prefill of prompts far longer than any point's", async () => {
    const { interference } = await read("configs/data/prefill-interference.json");
    const { simulator } = fitted(await plainPoints(), { interference });
    const { point } = simulator({ input_len: 65_536, output_len: 1, concurrency: 1, kv_connector: "none" });
    expect(Math.abs(point.ttft_mean_ms / 15_590 - 1)).toBeLessThan(0.2);
  });

  const QWEN = "../shared/arena/tables/qwen32b-h100-4k512.csv";
  test("a full KV cache is foreseen at a load that it has not seen", async ({ skip }) => {
    skip(!existsSync(QWEN), `${QWEN} is absent`);
    const points = (await read(QWEN)).measurements.map(({ point }) => point);
    const held = points.find(({ tp, concurrency }) => tp === 2 && concurrency === 128);
    const { point, bottleneck } = fitted(points.filter((other) => other !== held)).simulator(setupOf(held));
    expect(point.ttft_mean_ms).toBeGreaterThan(10_000);
    expect(bottleneck).toBe("KV memory");
  });
});
