import { expect, test } from "vitest";
import { ladderOf } from "../../src/model/load-ladder.js";
import { PRIORS } from "../../src/model/priors.js";
import { plan } from "../../src/search/plan.js";
import { profileSimulator } from "../../src/sim/profile.js";
import { problemOf, QWEN, spaceOf } from "./harness.js";

const LOAD = { kind: "concurrency", max: 256 };

test("each cell is planned at the highest load that meets the SLO with a margin", () => {
  const planned = plan(problemOf("tpot_mean<30", spaceOf(QWEN, { tp: [2, 4] }, LOAD)));
  expect(planned.map(({ point, basis }) => [point.tp, basis])).toEqual([
    [2, "simulated"],
    [4, "simulated"],
  ]);
  for (const { point } of planned) {
    const concurrency = ladderOf(LOAD).find((load) => load > point.concurrency);
    expect(point.tpot_mean_ms).toBeLessThan(30 / 1.05);
    expect(
      profileSimulator(
        {},
        { slowdown: PRIORS.planMargin, warmedUp: true },
      )({ ...QWEN, tp: point.tp, concurrency }).point.tpot_mean_ms,
    ).toBeGreaterThan(29);
  }
});

test("a cell that never meets it is shown at its lowest load, and one that cannot start is left out", () => {
  const planned = plan(problemOf("tpot_mean<1", spaceOf(QWEN, { tp: [2, 3] }, LOAD)));
  expect(planned.map(({ point }) => [point.tp, point.concurrency])).toEqual([[2, 1]]);
});

test("the winner holds in a long simulation with another seed", () => {
  const llama = { model: "Llama-3.3-70B", precision: "fp8", gpu: "H100", input_len: 2000, output_len: 300 };
  const space = spaceOf(llama, { tp: [2], max_num_seqs: [64, 256] }, { kind: "rate" });
  const planned = plan(problemOf("ttft_p95<800,tpot_p95<40", space)).map(({ point }) => point);
  const { tp, max_num_seqs, request_rate } = planned.toSorted((a, b) => b.request_rate - a.request_rate)[0];
  const { point } = profileSimulator(
    {},
    { seed: 7, requests: 50_000 },
  )({ ...llama, tp, max_num_seqs, request_rate });
  expect(point.ttft_p95_ms).toBeLessThan(800);
  expect(point.tpot_p95_ms).toBeLessThan(40);
  expect(point.tpot_p95_ms).toBeGreaterThan(28);
});
