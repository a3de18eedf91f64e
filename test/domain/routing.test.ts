import { range, sum } from "d3-array";
import { expect, test } from "vitest";
import { withRouting } from "../../src/domain/routing.js";
import { buildSchedule, replicasAt, workloadOfTrace } from "../../src/domain/workload.js";

const AT_10 = { kind: "rate", value: 10 };
/** Each message fills whole blocks, so that the closed form needs no rounding. */
const SESSIONS = { inputLen: 1024, outputLen: 1, turns: 6, thinkTimeMs: 3000 };

/** Of a cache without limit. */
function hitRateOf({ count, inputLen, prefixes, primers = [] }) {
  const seen = new Set(primers.flatMap(({ blockIds }) => blockIds));
  const hits = sum(
    range(count),
    (i) => prefixes.blockIds(i).filter((id) => seen.size === seen.add(id).size).length,
  );
  return (hits * prefixes.blockTokens) / sum(inputLen);
}

/** Turn k finds turn j's prompt if j was the last one on its replica. */
function expectedHitRate(turns, replicas) {
  const found = (k) => sum(range(1, k), (j) => (j * (1 - 1 / replicas) ** (k - j - 1)) / replicas);
  return sum(range(1, turns + 1), found) / sum(range(1, turns + 1));
}

test.each([1, 2, 8, 500])("one of %i replicas finds what earlier turns left on it", (replicas) => {
  const schedule = buildSchedule({ ...SESSIONS, roundRobinRate: 10 * replicas }, AT_10, 3000, 1);
  expect(Math.abs(hitRateOf(schedule) - expectedHitRate(6, replicas))).toBeLessThan(0.02);
  const alone = buildSchedule(SESSIONS, AT_10, 3000, 1);
  expect([schedule.inputLen, schedule.arrivalMs]).toEqual([alone.inputLen, alone.arrivalMs]);
});

test("a trace's histories are spread over the replicas, and its system prompt is on all of them", () => {
  const requests = range(3000).map((i) => {
    const [session, turn] = [Math.floor(i / 6), 1 + (i % 6)];
    const blockIds = [0, ...range(turn).map((block) => 1 + 6 * session + block)];
    return { arrivalMs: 100 * i, inputLen: 64 * blockIds.length, outputLen: 1, blockIds, session };
  });
  const workload = { ...workloadOfTrace({ requests, blockTokens: 64 }), roundRobinRate: 40 };
  // The mean prompt has the system prompt's block and 3.5 of its own.
  const expected = (1 + 3.5 * expectedHitRate(6, 4)) / 4.5;
  expect(Math.abs(hitRateOf(buildSchedule(workload, AT_10, 3000, 1)) - expected)).toBeLessThan(0.02);
});

test("a trial shares its sessions with the fleet that its own rate would need", () => {
  const { round_robin_rate: roundRobinRate } = withRouting({ turns: 6 }, { demand: 4.8 }, undefined);
  const at = (value) => replicasAt({ ...SESSIONS, roundRobinRate }, { kind: "rate", value });
  expect([7, 6, 3, 2.9, 0.5].map(at)).toEqual([1, 1, 2, 3, 12]);
});

test.each([
  [{ turns: 6 }, {}],
  [{ turns: 6 }, { demand: 40, routing: "session" }],
  [{ prefix_len: 100, prefixes: 9 }, { demand: 40 }],
])("%o stays one replica's scenario in the study %o", (scenario, study) => {
  expect(withRouting(scenario, study, undefined)).toEqual(scenario);
});
