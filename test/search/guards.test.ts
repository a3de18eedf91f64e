import { randomNormal } from "d3-random";
import { describe, expect, test } from "vitest";
import { cellKey } from "../../src/domain/cell.js";
import { seededRandom } from "../../src/math/random.js";
import { propose } from "../../src/search/propose.js";
import {
  drive,
  gridOf,
  NO_HISTORY,
  problemOf,
  QWEN,
  recorded,
  replay,
  slotServer,
  spaceOf,
} from "./harness.js";

const UNKNOWN = { model: "home-made", input_len: 64, output_len: 32 };
const CLIENTS = { kind: "concurrency" };
const loadsOf = ({ tried }) => tried.map(({ concurrency }) => concurrency);

/** Each says whether the search behaved, given the guards to leave out. */
const GUARDS = {
  ramp(more) {
    const loads = loadsOf(
      drive(problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), more), (setup) => slotServer(setup, 12)),
    );
    return loads.every((load, i) => load <= Math.max(1, 4 * Math.max(...loads.slice(0, i))));
  },

  "only costs"(more) {
    const space = gridOf(QWEN, { tp: [4], kv_connector: ["none", "mooncake_both"] }, CLIENTS);
    const measure = (setup) => ({ point: recorded({ concurrency: [setup.concurrency] }, setup)[0] });
    const { tried } = drive(problemOf("tpot_mean<25", space, more), measure);
    return tried.every(({ kv_connector }) => kv_connector === "none");
  },

  "idle limit"(more) {
    // A dozen clients are all that the SLO allows, so no limit of this space is ever reached.
    const space = gridOf(UNKNOWN, { max_num_seqs: [256, 512, 1024], option: ["off", "on"] }, CLIENTS);
    const { tried } = drive(problemOf("ttft_p95<200", space, more), (setup) => {
      const measured = slotServer(setup, 12);
      return { ...measured, point: { ...measured.point, peak_running: Math.min(12, setup.concurrency) } };
    });
    return tried.every(({ max_num_seqs }) => max_num_seqs === 256);
  },

  "below a failure"(more) {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), more);
    const loads = loadsOf(
      drive(problem, (setup) => (setup.concurrency > 40 ? "invalid" : slotServer(setup, 1000))),
    );
    return loads.every((load, i) => loads.slice(0, i).every((earlier) => earlier <= 40 || load < earlier));
  },

  "reference first"(more) {
    const space = spaceOf(QWEN, { tp: [2, 4], max_num_seqs: [4, 64] }, CLIENTS);
    const [baseline] = space.cells;
    return (
      cellKey(propose(problemOf("ttft_mean<900", { ...space, baseline }, more), NO_HISTORY).setup) ===
      cellKey(baseline)
    );
  },

  "old winner"(more) {
    const winner = { ...QWEN, tp: 8, concurrency: 8 };
    const earlier = [{ run: "old", measurements: [], failures: [], winner, wasProven: true }];
    const problem = problemOf("ttft_mean<900", gridOf(QWEN, { tp: [2, 8] }, CLIENTS), { ...more, earlier });
    return propose(problem, NO_HISTORY).setup.tp === 8;
  },

  "step up"(more) {
    // The simulator expects a long queue behind 8 slots, but this server was started with more than its row says.
    const rows = recorded({ tp: [4], max_num_seqs: [64], concurrency: [2, 4, 8, 32] }).map((row) => ({
      ...row,
      max_num_seqs: 8,
    }));
    return loadsOf(replay("ttft_mean<450", rows, more)).includes(32);
  },

  plateau(more) {
    // Sixteen settings that do nothing, measured with 2% of noise.
    const random = randomNormal.source(seededRandom(1, "noise"))(1, 0.02);
    const rows = Array.from({ length: 16 }, (_, i) => {
      const pace = random();
      const results = { e2e_mean_ms: 400 * pace, output_tok_s: 400 / pace, num_requests: 5 };
      return { ...UNKNOWN, option: `value ${i}`, concurrency: 5, ...results };
    });
    return replay("e2e_mean<1000", rows, more).tried.length <= 12;
  },

  "lighter load"(more) {
    const rows = recorded({ tp: [4], concurrency: [2, 8, 32] });
    const start = { measurements: [{ point: rows[2], launch: 1 }], asked: 1 };
    const { problem } = replay("tpot_mean<0.5", rows, more);
    return propose(problem, { ...NO_HISTORY, ...start }).kind === "trial";
  },

  "second launch"(more) {
    const problem = problemOf("ttft_p95<200", spaceOf(UNKNOWN, {}, CLIENTS), more);
    const failures = [{ setup: { ...UNKNOWN, concurrency: 1 }, cause: "out-of-memory", compiled: true }];
    return propose(problem, { ...NO_HISTORY, failures, asked: 1 }).fresh === true;
  },
};

describe.each(Object.entries(GUARDS))("the guard '%s'", (name, behaves) => {
  test("holds", () => expect(behaves({})).toBe(true));
  test("is needed", () => expect(behaves({ unguarded: [name] })).toBe(false));
});
