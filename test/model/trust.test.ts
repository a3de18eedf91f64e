import { describe, expect, test } from "vitest";
import { cellsOf } from "../../src/domain/space.js";
import { fitModels } from "../../src/model/predictions.js";
import { profileSimulator } from "../../src/sim/profile.js";
import { problemOf, QWEN, tableOf } from "../search/harness.js";

const simulate = profileSimulator({}, { sample: "fine" });
const MEANS = "ttft_mean<5000,tpot_mean<500";

/** Reality that is the profile exactly, but for `slower`. */
function real(knobs, slower = 1) {
  return cellsOf(knobs).map((cell) => {
    const setup = { ...QWEN, ...cell };
    const { ttft_mean_ms, tpot_mean_ms, output_tok_s } = simulate(setup).point;
    return {
      ...setup,
      ttft_mean_ms: ttft_mean_ms * slower,
      tpot_mean_ms: tpot_mean_ms * slower,
      output_tok_s: output_tok_s / slower,
    };
  });
}

function trustOf(points, slo = MEANS, more = {}) {
  return fitModels(
    problemOf(slo, tableOf([]), more),
    points.map((point) => ({ point })),
  ).trust();
}

const calibratedFigures = (trust, keep) =>
  trust.metricErrors
    .filter((error) => error.mode === "calibrated" && keep(error))
    .map(({ simulated }) => simulated);

describe("the ablation", () => {
  test("lets none of a cell's own points into its calibrated figures", () => {
    const others = real({ tp: [2, 8], concurrency: [4, 16] }, 1.2);
    const [before, after] = [1.2, 2].map((slower) =>
      trustOf([...others, ...real({ tp: [4], concurrency: [4, 16] }, slower)]),
    );
    const of = (trust, name) => calibratedFigures(trust, ({ cell }) => cell === name);
    expect(of(before, "tp4")).toHaveLength(4);
    expect(of(after, "tp4")).toEqual(of(before, "tp4"));
    expect(of(after, "tp2")).not.toEqual(of(before, "tp2"));
  });

  test("holds out single points when there is one cell", () => {
    const rest = real({ tp: [4], concurrency: [8, 16] });
    const [before, after] = [1, 1.2].map((slower) =>
      trustOf([...real({ tp: [4], concurrency: [4] }, slower), ...rest]),
    );
    const of = (trust, name) => calibratedFigures(trust, ({ role }) => role === name);
    expect(of(before, "low1")).toHaveLength(2);
    expect(of(after, "low1")).toEqual(of(before, "low1"));
    expect(of(after, "high1")).not.toEqual(of(before, "high1"));
  });

  test("probes both sides of the SLO boundary, and leaves pass rates empty for means", () => {
    const points = real({ tp: [4], concurrency: [1, 2, 4, 8, 16, 32] });
    const trust = trustOf(points, `tpot_mean<${Math.ceil(points[3].tpot_mean_ms)}`);
    const probed = trust.metricErrors.filter(({ mode }) => mode === "profile-only");
    expect(
      probed.map(({ role, real }) => [role, points.find((point) => point.tpot_mean_ms === real).concurrency]),
    ).toEqual([
      ["low1", 8],
      ["low2", 4],
      ["high1", 16],
      ["high2", 32],
    ]);
    expect(trust.rows[0]).toMatchObject({ real_feasible: true, offered_req_s_per_gpu: undefined });
    expect(trust.rows[0].real_pass_rate).toBeUndefined();
  });

  test("estimates a pass rate from percentiles, and says so", () => {
    const trust = trustOf(
      [{ ...QWEN, tp: 4, request_rate: 2, ttft_p50_ms: 100, ttft_p90_ms: 300 }],
      "ttft_p90<200",
    );
    expect(trust.rows[0]).toMatchObject({
      real_feasible: false,
      real_pass_rate: 0.7,
      offered_req_s_per_gpu: 0.5,
    });
    expect(trust.notes.join()).toMatch(/estimated from the stated percentiles/);
  });
});

describe("a verdict", () => {
  const points = real({ tp: [2], max_num_seqs: [64], concurrency: [4, 16] });
  const at = (trust, change) =>
    trust.verdictAt({ ...QWEN, tp: 2, max_num_seqs: 64, concurrency: 8, ...change });

  test("holds over the loads that were checked, and no further", () => {
    const trust = trustOf(points);
    expect(at(trust, {})).toMatchObject({ verdict: "profile-only", loads: { low: 4, high: 16 } });
    expect(
      [{ concurrency: 2 }, { concurrency: 17 }, { request_rate: 8 }].map((load) => at(trust, load).verdict),
    ).toEqual(Array(3).fill("measure"));
  });

  test("is not stretched upward by a neighbour with more GPUs", () => {
    const trust = trustOf([...points, ...real({ tp: [4], max_num_seqs: [64], concurrency: [2, 32] })]);
    expect([2, 32].map((concurrency) => at(trust, { concurrency }).verdict)).toEqual([
      "profile-only",
      "measure",
    ]);
  });

  test("is revoked by a new point", () => {
    const surprise = real({ tp: [2], max_num_seqs: [64], concurrency: [32] }, 3);
    expect(at(trustOf([...points, ...surprise]), {})).toMatchObject({
      verdict: "measure",
      reason: expect.stringMatching(/beyond the tolerance of 25%/),
    });
  });

  test("follows the tolerance", () => {
    const slow = real({ tp: [2], max_num_seqs: [64], concurrency: [8] }, 1.2);
    expect(
      [0.25, 0.1].map(
        (metric_tolerance) => at(trustOf(slow, MEANS, { trust: { metric_tolerance } }), {}).verdict,
      ),
    ).toEqual(["profile-only", "measure"]);
  });

  test("passes to unmeasured cells, less with distance", () => {
    const trust = trustOf(points);
    const [near, further, far] = [{ max_num_seqs: 128 }, { tp: 4 }, { tp: 8 }].map((change) =>
      at(trust, change),
    );
    expect(near).toMatchObject({ verdict: "profile-only", inherited: true });
    expect(further.strength).toBeLessThan(near.strength);
    expect(far.verdict).toBe("measure");
  });

  test("does not cross GPUs or engine versions", () => {
    const trust = trustOf(points);
    expect([{ gpu: "H200" }, { engine_version: "0.20" }].map((change) => at(trust, change).verdict)).toEqual([
      "measure",
      "measure",
    ]);
  });

  test("can be earned by a calibration on an older version, as a mode of its own", () => {
    const old = real({ engine_version: ["0.10"], tp: [2, 4], concurrency: [4, 16] }, 1.6);
    const trust = trustOf([...old, ...real({ engine_version: ["0.20"], tp: [2], concurrency: [8] }, 1.6)]);
    expect(trust.cells.at(-1)).toMatchObject({ cell: "0.20_tp2", verdict: "historical-calibrated" });
    expect(trust.rows.filter(({ cell }) => cell === "0.20_tp2").map(({ mode }) => mode)).toEqual([
      "profile-only",
      "historical-calibrated",
    ]);
  });
});
