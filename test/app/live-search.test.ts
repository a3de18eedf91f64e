import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { tune } from "../../src/index.js";
import { seededRandom } from "../../src/math/random.js";
import { scratch } from "../support/cli.js";

const STARTUP_SECONDS = 120;
const STUDY = { slo: "ttft_p95<500", workload: { input_len: 512, output_len: 101 }, budget: { trials: 60 } };

/**
 * Poisson arrivals at a server with 32 slots, each of which a request holds for 2 s times the pace. So it keeps up
 * with 16 / pace requests/s at most, and Erlang's formula puts the SLO's limit at about 87% of that.
 */
function queueServer(paceOf, seedOf) {
  const bill = { seconds: 0, launches: 0, trials: [] };
  const open = async (cell) => {
    const pace = await paceOf(cell, ++bill.launches);
    let startupSeconds = STARTUP_SECONDS;
    const measure = async ({ id, setup, requests }) => {
      if (pace === "crash") return { kind: "failed", cause: "crash", message: "It broke.", logTail: "" };
      const random = seededRandom(seedOf(id), "arrivals");
      const rate = setup.request_rate ?? setup.concurrency / 2;
      const freeAt = Array(32).fill(0);
      let now = 0;
      const ttftMs = Array.from({ length: requests + 100 }, () => {
        now -= (1000 * Math.log(1 - random())) / rate;
        const start = Math.max(now, freeAt.shift());
        freeAt.push(start + 2000 * pace);
        return start - now + 100 * pace;
      }).slice(100);
      const timings = {
        ttftMs,
        tpotMs: ttftMs.map(() => 19 * pace),
        e2eMs: ttftMs.map((ms) => ms + 1900 * pace),
      };
      const seconds = requests / rate;
      const outcome = { kind: "measured", basis: "live", point: {}, timings, seconds, startupSeconds };
      bill.seconds += seconds + (startupSeconds ?? 0);
      bill.trials.push({ setup, requests, launch: bill.launches });
      startupSeconds = undefined;
      return outcome;
    };
    return { measure, close: async () => {} };
  };
  return { open, bill };
}

async function search(study, paceOf, seedOf = (id) => id) {
  const { open, bill } = queueServer(paceOf, seedOf);
  const result = await tune({ ...STUDY, ...study }, { out: join(scratch(), "run"), measurer: { open } });
  return { ...result, bill, point: result.recommendation?.point };
}

const switches = (...names) => Object.fromEntries(names.map((name) => [name, ["off", "on"]]));

test("one cell is proven near its capacity, by a longer trial on a fresh launch, and its cost is told", async () => {
  const { status, point, bill, cost } = await search({ space: { tp: [1] } }, () => 1);
  expect(status).toBe("met");
  expect(point.request_rate).toBeGreaterThan(11);
  expect(point.request_rate).toBeLessThan(14.5);
  const [first, last] = [bill.trials[0], bill.trials.at(-1)];
  expect(last.launch).toBeGreaterThan(first.launch);
  expect(last.requests).toBeGreaterThanOrEqual(1400);
  expect(first.requests / first.setup.request_rate).toBeLessThan(30);
  expect(cost.launches).toBe(bill.launches);
  expect(cost.gpu_minutes).toBeCloseTo(bill.seconds / 60, 0);
});

test("a proof that fails on a slower launch steps down until it holds", async () => {
  const { status, point } = await search({ space: { tp: [1] } }, (_, launch) => (launch === 1 ? 1 : 1.25));
  expect(status).toBe("met");
  expect(point.request_rate).toBeLessThan(16 / 1.25);
  expect(point.request_rate).toBeGreaterThan(8);
});

test("a flag that helps is found among others that do nothing, hurt or crash", async () => {
  const { status, point, bill } = await search({ space: switches("a", "b", "c", "d", "e") }, (cell) =>
    cell.b === "on" ? "crash" : (cell.d === "on" ? 0.75 : 1) * (cell.e === "on" ? 1.2 : 1),
  );
  expect(status).toBe("met");
  expect(point).toMatchObject({ b: "off", d: "on", e: "off" });
  expect(point.request_rate).toBeGreaterThan(15);
  expect(bill.launches).toBeLessThan(16);
});

test("where no flag matters, the defaults are proven with under half of the cells launched", async () => {
  const sameArrivals = () => 1;
  const { status, point, bill } = await search(
    { space: switches("a", "b", "c", "d") },
    () => 1,
    sameArrivals,
  );
  expect(status).toBe("met");
  expect(point).toMatchObject({ a: "off", b: "off", c: "off", d: "off" });
  const cells = new Set(bill.trials.map(({ setup: { a, b, c, d } }) => a + b + c + d));
  expect(cells.size).toBeLessThan(2 ** 4 / 2);
});

test("a range is searched for its best stretch", async () => {
  const { status, point } = await search(
    { space: { chunk: { min: 16, max: 4096 } } },
    ({ chunk }) => 0.8 + 0.04 * Math.log2(chunk / 1024) ** 2,
  );
  expect(status).toBe("met");
  expect(point.chunk).toBeGreaterThanOrEqual(384);
  expect(point.chunk).toBeLessThanOrEqual(2560);
});

test("a small budget of GPU time is kept, and still holds the proof", async () => {
  const { status, cost } = await search(
    { space: switches("a", "b", "c", "d", "e", "f"), budget: { gpu_hours: 0.3 } },
    (cell) => (cell.a === "on" ? 0.9 : 1),
  );
  expect(status).toBe("met");
  expect(cost.gpu_minutes).toBeLessThanOrEqual(18);
});

test.each([
  ["the only cell, at one load", { space: { a: ["off"] }, load: { request_rate: [12] } }],
  ["the best cell", { space: switches("a") }],
  ["one of two cells at once", { space: switches("a"), parallel: 2 }],
])("the trials of a baseline that is %s lead to a proof, as any others do", async (_, study) => {
  const { status, point } = await search(
    { ...study, model: "acme/chat", engine: { kind: "vllm" }, baseline: { a: "off" } },
    ({ a }) => (a === "on" ? 1.3 : 1),
  );
  expect(status).toBe("met");
  expect(point.a).toBe("off");
  expect(point.request_rate).toBeGreaterThan(11);
});

test("listed rates are climbed from the lowest where no simulator knows the server", async () => {
  const study = { space: { tp: [1] }, load: { request_rate: [2, 8, 12, 20] } };
  const { status, point, bill } = await search(study, () => 1);
  expect(status).toBe("met");
  expect(bill.trials[0].setup.request_rate).toBe(2);
  expect(point.request_rate).toBe(12);
});

test("a budget too small for the usual proof still ends with a shorter one", async () => {
  const study = { slo: "ttft_p99<1000", space: { tp: [1] }, load: { request_rate: [2] } };
  const { status, cost } = await search({ ...study, budget: { gpu_hours: 0.6 } }, () => 1);
  expect(status).toBe("met");
  expect(cost.gpu_minutes).toBeLessThan(36);
});

test("the last trial of a budget proves a load near those that passed, and not a guess far above", async () => {
  const { status, point } = await search({ space: { tp: [1] }, budget: { trials: 3 } }, () => 1);
  expect(status).toBe("met");
  // The ramp passed at 1 and at 4 requests/s.
  expect(point.request_rate).toBeLessThan(2 * 4);
});

test("a run that starts from an earlier one measures its winner again, skips its crash, and unlearns a flag that turned", async () => {
  const space = switches("a", "b", "c");
  const paceWith = (effect) => (cell) => (cell.c === "on" ? "crash" : cell.a === "on" ? effect : 1);
  const before = await search({ space }, paceWith(0.75));
  expect(before.point.a).toBe("on");
  const [same, turned] = [
    await search({ space, from: before.run_dir }, paceWith(0.75)),
    await search({ space, from: before.run_dir }, paceWith(1.3)),
  ];
  expect([same.status, same.point.a, turned.status, turned.point.a]).toEqual(["met", "on", "met", "off"]);
  expect(same.bill.launches).toBeLessThan(before.bill.launches);
  expect(same.trials.filter(({ point }) => point.c === "on")).toEqual([]);
  expect(turned.trials.some(({ point }) => point.a === "on")).toBe(true);
  expect(readFileSync(join(turned.run_dir, "report.md"), "utf8")).toMatch(
    /another cell now: a from on to off/,
  );
  const unmeasured = await search({ space, from: before.run_dir, budget: { trials: 0 } }, paceWith(0.75));
  expect(unmeasured.status).toBe("unproven");
});

test("under a limit on TPOT alone, a growing queue bounds the rate", async () => {
  const { status, point } = await search({ slo: "tpot_p95<30", space: { tp: [1] } }, () => 1);
  expect(status).toBe("met");
  expect(point.request_rate).toBeGreaterThan(10);
  expect(point.request_rate).toBeLessThan(16);
});

test("trials side by side leave the last place in the budget to the proof", async () => {
  const study = { space: switches("a", "b", "c", "d"), load: { concurrency: [4] }, parallel: 4 };
  const slowLaunch = () => sleep(1000, 1);
  const { status, trials } = await search({ ...study, budget: { trials: 3 } }, slowLaunch);
  expect(trials.at(-1).reason).toMatch(/^confirms/);
  expect(status).toBe("met");
});
