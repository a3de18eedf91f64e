import { expect, test } from "vitest";
import { foldsOf, toFit } from "../../src/model/held-out.js";
import { observationsOf } from "../../src/model/observations.js";
import { problemOf, spaceOf } from "../search/harness.js";

const problem = problemOf("ttft_p95<500", spaceOf({}, {}, { kind: "concurrency" }));
const observed = (points, more = {}) =>
  observationsOf(
    points.map((point) => ({ point, ...more })),
    problem,
  );
const fittedOn = (points) => toFit(observed(points)).map(({ point }) => point);

test("a trial is held out from what came before its cell, so later trials change no fold", () => {
  const trials = observed(
    [2, 4, 2, 8].map((tp, i) => ({ tp, concurrency: i + 1 })),
    { basis: "live" },
  );
  const loadsOf = (folds) =>
    folds.map(({ held, rest }) => [held, rest].map((some) => some.map(({ load }) => load.value)));
  expect(loadsOf(foldsOf(trials))).toEqual([
    [[1, 3], [2]],
    [[2], [1]],
    [[4], [1, 2, 3]],
  ]);
  expect(loadsOf(foldsOf(trials.slice(0, 3)))).toEqual(loadsOf(foldsOf(trials)).slice(0, 2));
});

const many = Array.from({ length: 10_000 }, (_, i) => ({ concurrency: i + 1 }));

test("a calibration takes a spread of ten thousand points", () => {
  const points = fittedOn(many);
  expect(points).toHaveLength(16);
  expect(new Set(points.map(({ concurrency }) => Math.ceil(concurrency / 2500))).size).toBe(4);
});

test("a lone eager point, and a connector's, are among them", () => {
  const rare = [
    { concurrency: 8, enforce_eager: true },
    { concurrency: 8, kv_connector: "nixl" },
  ];
  const points = fittedOn([...many, ...rare]);
  expect(points).toHaveLength(16);
  expect(points).toEqual(expect.arrayContaining(rare));
});

test("stating a default does not give a point a share of its own", () => {
  const stated = many.map((point, i) =>
    i < 8 ? { ...point, enforce_eager: false, kv_connector: "none" } : point,
  );
  const loads = (points) => fittedOn(points).map(({ concurrency }) => concurrency);
  expect(loads(stated)).toEqual(loads(many));
});
