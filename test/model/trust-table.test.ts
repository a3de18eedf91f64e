import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { trustFromTable } from "../../src/model/trust/verdicts.js";

const [header, ...lines] = readFileSync("configs/data/profile-ablation.csv", "utf8")
  .trim()
  .split(/\r?\n/)
  .slice(2)
  .map((line) => line.split("\t").slice(1));
const parse = (text) => (/^(True|False)$/.test(text) ? text === "True" : Number.isNaN(+text) ? text : +text);
const founding = lines.map((fields) => Object.fromEntries(fields.map((text, i) => [header[i], parse(text)])));
const verdicts = (rows, config = {}) =>
  Object.fromEntries(trustFromTable(rows, config).cells.map(({ cell, verdict }) => [cell, verdict]));
const row = (mode, error) => ({
  mode,
  cell: "a",
  role: "low1",
  real_feasible: true,
  sim_feasible: true,
  pass_rate_absolute_error: error,
});

test("the founding table gives its published summary", () => {
  const summary = trustFromTable(founding, {}).modes.map((mode) =>
    Object.values({ ...mode, mean_error: +mode.mean_error.toFixed(4) }),
  );
  expect(summary).toEqual([
    ["historical-calibrated", 12, 10, 2, 0, 0.1175],
    ["historical-profile-only", 12, 5, 0, 7, 0.448],
    ["vllm020-profile-only", 12, 5, 0, 7, 0.6984],
  ]);
});

test("the two cells that the best mode passes wrongly must be measured", () => {
  expect(verdicts(founding)).toEqual({
    tp1_mns64: "measure",
    tp1_mns8: "calibrated",
    tp2_mns64: "calibrated",
    tp2_mns8: "calibrated",
    tp4_mns16: "measure",
    tp4_mns64: "calibrated",
  });
  expect(trustFromTable(founding, {}).cells[0].reason).toMatch(
    /historical-calibrated passes high1, where the real run fails/,
  );
});

test("a tighter tolerance takes cells away", () => {
  expect(verdicts(founding, { pass_rate_tolerance: 0.04 })).toMatchObject({
    tp1_mns8: "calibrated",
    tp2_mns8: "measure",
  });
});

test("a verdict holds only over the loads that were checked", () => {
  const at = (request_rate) =>
    trustFromTable(founding, {}).verdictAt({ tp: 2, max_num_seqs: 64, request_rate }).verdict;
  expect([2, 5, 7].map(at)).toEqual(["measure", "calibrated", "measure"]);
});

test("of two modes that earn a cell, the lower error wins", () => {
  expect(verdicts([row("calibrated", 0.1), row("profile-only", 0.02)])).toEqual({ a: "profile-only" });
  expect(verdicts([row("calibrated", 0.1), row("profile-only", 0.11)])).toEqual({ a: "calibrated" });
});

test("agreement without any error to check earns nothing", () => {
  expect(verdicts([row("calibrated", undefined)])).toEqual({ a: "measure" });
});
