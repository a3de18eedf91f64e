import { describe, expect, test } from "vitest";
import { cellKey, setupKey } from "../../src/domain/cell.js";
import { setupOf } from "../../src/domain/point.js";
import { fitModels } from "../../src/model/predictions.js";
import { skippedCells, suggest } from "../../src/search/advice.js";
import { propose } from "../../src/search/propose.js";
import {
  drive,
  NO_HISTORY,
  problemOf,
  QWEN,
  recorded,
  replay,
  slotServer,
  spaceOf,
  tableOf,
} from "./harness.js";

const rows = recorded({ tp: [2, 4, 8], concurrency: [2, 4, 8, 16, 32, 64] });
const SLO = "ttft_mean<300,tpot_mean<25";
const UNKNOWN = { model: "home-made", input_len: 64, output_len: 32 };
const CLIENTS = { kind: "concurrency" };
const NEVER = { trust: { mode: "never" } };
const loadsOf = (setups) => setups.map(({ concurrency }) => concurrency);

describe("a table", () => {
  test("is searched to its best row in under half its rows, none twice", () => {
    const { points, stop } = replay(SLO, rows);
    const feasible = rows.filter((row) => row.ttft_mean_ms < 300 && row.tpot_mean_ms < 25);
    const [best] = feasible.sort((a, b) => b.output_tok_s / b.tp - a.output_tok_s / a.tp);
    expect(points).toContain(best);
    expect(new Set(points).size).toBe(points.length);
    expect(points.length).toBeLessThan(rows.length / 2);
    expect(stop.reason).toMatch(/no trial is worth its cost|nothing is left/);
  });

  test("gives the same proposal whatever was asked before", () => {
    const { problem, history, tried } = replay(SLO, rows);
    propose(problemOf("ttft_mean<1", tableOf(rows)), NO_HISTORY);
    const last = tried.length - 1;
    const before = { ...NO_HISTORY, measurements: history.measurements.slice(0, last), asked: last };
    expect(propose(structuredClone(problem), before).setup).toEqual(tried[last]);
  });

  test("is searched past a failure at its lowest load", () => {
    const ttft = { 1: 9000, 2: 110, 4: 130, 8: 190, 16: 350, 32: 900 };
    const table = Object.entries(ttft).map(([load, ms]) => ({
      concurrency: +load,
      ttft_p95_ms: ms,
      output_tok_s: 50 * load ** 0.8,
    }));
    const problem = problemOf("ttft_p95<500", tableOf(table));
    const start = { measurements: [{ point: table[0] }], asked: 1 };
    const { tried } = drive(
      problem,
      ({ concurrency }) => ({ point: table.find((row) => row.concurrency === concurrency) }),
      start,
    );
    expect(loadsOf(tried)).toContain(16);
  });

  test("that nothing in it can pass is given up early, after a try at the lowest load", () => {
    const { tried, stop } = replay("ttft_mean<5", rows, NEVER);
    expect(tried.length).toBeLessThan(6);
    expect(loadsOf(tried)).toContain(2);
    expect(stop.kind).toBe("stop");
  });

  test("that lacks the SLO's metric is given up with that reason", () => {
    const bare = rows.map((row) => ({ ...setupOf(row), output_tok_s: row.output_tok_s }));
    const { tried, stop } = replay("ttft_p95<500", bare, NEVER);
    expect(tried).toHaveLength(3);
    expect(stop.reason).toMatch(/does not state ttft_p95/);
  });

  test("ranks by price under the cost objective", () => {
    const priced = rows.map((row) => ({ ...row, price_per_hour: row.tp === 8 ? 1 : 100 }));
    const { points } = replay("tpot_mean<1000", priced, { objective: "cost" });
    expect(points[0]).toMatchObject({ tp: 8, concurrency: 64 });
  });
});

describe("a live space", () => {
  test("of an unknown server is ramped gently to the edge of its slots", () => {
    const { tried, stop } = drive(problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS)), (setup) =>
      slotServer(setup, 12),
    );
    const loads = loadsOf(tried);
    expect(loads[0]).toBe(1);
    expect(loads.every((load, i) => i === 0 || load <= 4 * Math.max(...loads.slice(0, i)))).toBe(true);
    expect(loads).toContain(12);
    expect(stop.kind).toBe("stop");
  });

  test("finds the best value of a knob that the simulator does not know", () => {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, { parallel: [1, 2, 4, 8] }, CLIENTS));
    const { tried } = drive(problem, (setup) => slotServer(setup, setup.parallel));
    expect(tried).toContainEqual(expect.objectContaining({ parallel: 8, concurrency: 8 }));
  });

  test("stays within the stated loads", () => {
    const run = (load) =>
      loadsOf(
        drive(problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, load), NEVER), (setup) =>
          slotServer(setup, 1000),
        ).tried,
      );
    const ranged = run({ ...CLIENTS, min: 3, max: 37 });
    expect([Math.min(...ranged), Math.max(...ranged)]).toEqual([3, 37]);
    expect(run({ ...CLIENTS, values: [5, 50, 500] })).toEqual([5, 50, 500, 500]);
  });

  test("stays below a load that the client could not offer", () => {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), NEVER);
    const { tried } = drive(problem, (setup) =>
      setup.concurrency > 40 ? "invalid" : slotServer(setup, 1000),
    );
    const loads = loadsOf(tried);
    const first = loads.findIndex((load) => load > 40);
    expect(Math.max(...loads.slice(first + 1))).toBeLessThan(loads[first]);
    expect(Math.max(...loads.filter((load) => load <= 40))).toBeGreaterThan(30);
  });

  test("learns to avoid the kind of cell that runs out of memory", () => {
    const knobs = { max_num_seqs: [4, 8, 16, 32, 64], block_size: [8, 16, 32, 64] };
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, knobs, CLIENTS), NEVER);
    const measure = (setup) =>
      setup.max_num_seqs > 16 ? "out-of-memory" : slotServer(setup, setup.max_num_seqs);
    const { tried, history } = drive(problem, measure);
    expect(history.failures.length).toBeLessThanOrEqual(3);
    expect(tried).toContainEqual(expect.objectContaining({ max_num_seqs: 16, concurrency: 16 }));
    expect(skippedCells(problem, history).map(({ reason }) => reason)).toContainEqual(
      expect.stringMatching(/which failed \(out-of-memory\)/),
    );
  });

  test("holds an infrastructure failure against nothing", () => {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, { parallel: [2, 4] }, CLIENTS));
    const { setup } = propose(problem, NO_HISTORY);
    expect(
      propose(problem, { ...NO_HISTORY, failures: [{ setup, cause: "infrastructure" }], asked: 1 }).setup,
    ).toEqual(setup);
  });

  test("measures its winner even when imported points already show it", () => {
    const imported = [4, 8, 9].map((concurrency) => ({
      point: slotServer({ ...UNKNOWN, concurrency }, 8).point,
    }));
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), NEVER);
    expect(
      loadsOf(drive(problem, (setup) => slotServer(setup, 8), { measurements: imported }).tried),
    ).toContain(8);
  });

  test("goes lower when the winner's repeat does not prove it", () => {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), NEVER);
    const at = (concurrency) => slotServer({ ...UNKNOWN, concurrency }, 40);
    const brief = { ...at(40), timings: { ttftMs: [100], tpotMs: [10], e2eMs: [410] } };
    const ttftMs = Array.from({ length: 1000 }, (_, i) => (i % 500 < 22 ? 300 : 100));
    const borderline = { ...at(40), timings: { ttftMs, tpotMs: ttftMs.map(() => 10), e2eMs: ttftMs } };
    const measurements = [at(10), at(60), at(41), brief];
    expect(propose(problem, { ...NO_HISTORY, measurements, asked: 4 })).toMatchObject({
      confirms: true,
      setup: { concurrency: 40 },
    });
    const { setup } = propose(problem, {
      ...NO_HISTORY,
      measurements: [...measurements, { ...borderline, confirms: true }],
      asked: 5,
    });
    expect(setup.concurrency).toBeGreaterThan(10);
    expect(setup.concurrency).toBeLessThan(40);
  });

  test("takes the running server over a twin that needs a restart", () => {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, { variant: ["a", "b"] }, CLIENTS), NEVER);
    const measurements = ["a", "b"].map((variant) => slotServer({ ...UNKNOWN, variant, concurrency: 2 }, 64));
    for (const { point } of measurements) {
      const { setup } = propose(problem, {
        ...NO_HISTORY,
        measurements,
        running: [setupOf(point)],
        asked: 2,
      });
      expect(setup.variant).toBe(point.variant);
    }
  });

  test("never spends a trial on a cell that cannot start, and says why", () => {
    const problem = problemOf(
      SLO,
      spaceOf({ ...QWEN, model: "meta-llama/Llama-3.1-70B" }, { tp: [1, 8] }, CLIENTS),
    );
    expect(propose(problem, NO_HISTORY).setup.tp).toBe(8);
    expect(skippedCells(problem, NO_HISTORY)[0]).toEqual({
      cell: "tp1",
      reason: expect.stringMatching(/weights/),
    });
  });
});

describe("pending trials", () => {
  test("are never proposed again, and send the next ones to other cells", () => {
    const problem = problemOf(SLO, spaceOf(QWEN, { tp: [2, 4, 8], max_num_seqs: [16, 64] }, CLIENTS));
    const pending = [];
    while (pending.length < 4)
      pending.push(propose(problem, { ...NO_HISTORY, pending, asked: pending.length }).setup);
    expect(new Set(pending.map(setupKey)).size).toBe(4);
    expect(new Set(pending.map(cellKey)).size).toBeGreaterThanOrEqual(3);
  });

  test("go to different cells once there are results, above the load that passed", () => {
    const space = spaceOf(QWEN, { tp: [2, 4], max_num_seqs: [64, 128, 256] }, CLIENTS);
    const problem = problemOf(SLO, space, NEVER);
    const [point] = recorded({ tp: [2], max_num_seqs: [64], concurrency: [2] });
    const measurements = [{ point, basis: "simulated" }];
    const pending = [];
    while (pending.length < 3)
      pending.push(
        propose(problem, { ...NO_HISTORY, measurements, pending, asked: 1 + pending.length }).setup,
      );
    const perGpu = pending.map(({ concurrency, tp }) => concurrency / tp);
    expect(new Set(pending.map(cellKey)).size).toBe(3);
    expect(Math.min(...perGpu)).toBeGreaterThan(1);
  });

  test("make the search wait where it would stop", () => {
    const table = tableOf(rows.slice(0, 1));
    expect(propose(problemOf(SLO, table), { ...NO_HISTORY, pending: table.setups, asked: 1 })).toEqual({
      kind: "wait",
    });
  });
});

describe("suggestions", () => {
  test("fall between the last pass and the first failure", () => {
    const points = [
      [4, 200, 250],
      [8, 300, 450],
      [32, 1500, 700],
    ].map(([concurrency, ttft_p95_ms, output_tok_s]) => ({ concurrency, ttft_p95_ms, output_tok_s }));
    const history = { ...NO_HISTORY, measurements: points.map((point) => ({ point })) };
    const loads = loadsOf(suggest(problemOf("ttft_p95<500", spaceOf({}, {}, CLIENTS)), history, 3));
    expect(new Set(loads).size).toBe(3);
    expect(loads.every((load) => load > 8 && load < 32)).toBe(true);
  });

  test.each([
    ["a saturated point", { request_throughput: 0.8, num_requests: 1000, ttft_p95_ms: 1e6 }, 0.8],
    ["a point where every request failed", { num_requests: 100, failed_requests: 100 }, 4],
  ])("back well off from %s", (_, results, most) => {
    const history = { ...NO_HISTORY, measurements: [{ point: { request_rate: 8, ...results } }] };
    const [first] = suggest(problemOf("ttft_p95<500", spaceOf({}, {}, { kind: "rate" })), history, 3);
    expect(first.request_rate).toBeLessThanOrEqual(most);
  });

  test("with no measurements are simulated and untrusted", () => {
    const problem = problemOf(SLO, spaceOf(QWEN, { tp: [2, 4] }, CLIENTS));
    const next = fitModels(problem, []).predict(suggest(problem, NO_HISTORY, 2));
    expect(next.map(({ evidence, verdict }) => [evidence, verdict])).toEqual(
      Array(2).fill(["simulated", "measure"]),
    );
  });
});
