import { describe, expect, test } from "vitest";
import { propose } from "../../src/search/propose.js";
import { rankTrials } from "../../src/search/ranking.js";
import { searchStateOf } from "../../src/search/search-state.js";
import { launchSeconds } from "../../src/search/trial-cost.js";
import { drive, gridOf, NO_HISTORY, problemOf, QWEN, slotServer } from "./harness.js";

const SERVER = { model: "home-made", engine: "vllm", input_len: 64, output_len: 32 };
const EIGHT = { kind: "concurrency", values: [8] };

/** The state after one trial of the defaults, in which the server reported these metrics. */
function stateAfter(values, metrics) {
  const space = gridOf(SERVER, values, EIGHT);
  const cell = space.grid.setupOf(space.grid.defaults);
  const measured = slotServer({ ...cell, concurrency: 8 }, 4);
  const measurements = [{ ...measured, point: { ...measured.point, ...metrics }, launch: 1 }];
  const history = { ...NO_HISTORY, measurements, asked: 1 };
  return searchStateOf(problemOf("ttft_p95<2000", space), history, "trial");
}

const gainOf = (state, knob, value) =>
  Math.max(0, ...rankTrials(state).trials.flatMap(({ setup, gain }) => (setup[knob] === value ? gain : [])));

describe("what the server says binds it", () => {
  test("a full cache raises the odds on more memory, and an empty one rules it out", () => {
    const gainWith = (metrics) =>
      gainOf(stateAfter({ gpu_memory_utilization: [0.8, 0.95] }, metrics), "gpu_memory_utilization", 0.95);
    expect(gainWith({ preemptions: 212, kv_usage: 1 })).toBeGreaterThan(3 * gainWith({}));
    expect(gainWith({ kv_usage: 0.1 })).toBe(0);
  });

  test("more sequences are tried where clients outnumber them, though few seem to decode at once", () => {
    const state = stateAfter({ max_num_seqs: [2, 8] }, { output_tok_s: 132, tpot_mean_ms: 11.9 });
    expect(gainOf(state, "max_num_seqs", 8)).toBeGreaterThan(0);
  });

  test("more API servers are tried only where the host is busy", () => {
    const gainAt = (host_cpu) =>
      gainOf(stateAfter({ api_server_count: ["none", 4] }, { host_cpu }), "api_server_count", 4);
    expect(gainAt(0.98)).toBeGreaterThan(0);
    expect(gainAt(0.2)).toBe(0);
  });
});

test("a launch that finds its compiled model is priced as such launches were", () => {
  const state = stateAfter({ tp: [1, 2], gpu_memory_utilization: [0.8, 0.95] }, {});
  const timed = { ...state, history: { ...state.history, compiledSeconds: 200, cachedSeconds: 60 } };
  const [{ cell }] = state.counted;
  expect(launchSeconds(timed, { ...cell, gpu_memory_utilization: 0.95 })).toBe(60);
  expect(launchSeconds(timed, { ...cell, tp: 2 })).toBe(200);
});

test("the only load of a study is proven once", () => {
  const problem = problemOf("ttft_p95<200", gridOf(SERVER, { tp: [1] }, EIGHT));
  const { proposals, stop } = drive(problem, (setup) => slotServer(setup, 12));
  expect(proposals.filter(({ confirms }) => confirms)).toHaveLength(1);
  expect(stop.outOfBudget).toBeUndefined();
});

test("a value that follows from the layout does not keep the proof from being chosen", () => {
  const space = gridOf(QWEN, { tp: [4], kv_offloading_size: [1, 4] }, { kind: "rate" });
  const setupOf = (cell) => ({ ...QWEN, ...cell, kv_offloading_size: cell.tp });
  const problem = problemOf("ttft_p95<2000", { ...space, grid: { ...space.grid, setupOf } });
  const point = { ...setupOf({ tp: 4 }), request_rate: 5, ttft_p95_ms: 150, num_requests: 400 };
  const measurements = [{ point, basis: "live", launch: 1 }];
  const left = { trials: 1, seconds: Infinity, gpuSeconds: Infinity };
  expect(propose(problem, { ...NO_HISTORY, measurements, asked: 1, left }).confirms).toBe(true);
});
