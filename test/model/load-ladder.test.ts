import fc from "fast-check";
import { expect, test } from "vitest";
import { ladderOf, lastWhere } from "../../src/model/load-ladder.js";

test("a ladder keeps within its range, and holds both ends", () => {
  const bounds = fc.tuple(fc.integer({ min: 1, max: 5000 }), fc.integer({ min: 0, max: 5000 }));
  fc.assert(
    fc.property(bounds, fc.constantFrom("rate", "concurrency"), ([low, span], kind) => {
      const [min, max] = kind === "rate" ? [low / 100, (low + span) / 100] : [low, low + span];
      const ladder = ladderOf({ kind, min, max });
      expect([ladder[0], ladder.at(-1)]).toEqual([min, max]);
      expect(ladder).toEqual(ladder.toSorted((a, b) => a - b));
    }),
    { seed: 1 },
  );
});

test("rates are short figures at most 5% apart", () => {
  const ladder = ladderOf({ kind: "rate" });
  expect(ladder.every((rate) => rate === Number(rate.toPrecision(3)))).toBe(true);
  expect(Math.max(...ladder.slice(1).map((rate, i) => rate / ladder[i]))).toBeCloseTo(1.05);
});

test("one bound beyond the usual range still leaves loads to try", () => {
  expect(ladderOf({ kind: "rate", max: 0.01 }).length).toBeGreaterThan(10);
  expect(ladderOf({ kind: "concurrency", min: 50_000 }).length).toBeGreaterThan(10);
});

test("the last rung that holds is found from anywhere", () => {
  for (const from of [0, 37, 99]) expect(lastWhere((rung) => rung <= 48, from, 0, 99)).toBe(48);
  expect([lastWhere(() => false, 5, 0, 99), lastWhere(() => true, 5, 0, 99)]).toEqual([-1, 99]);
});
