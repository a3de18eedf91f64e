import { expect, test } from "vitest";
import { trustSection } from "../../src/report/sections/trust.js";
import { findingsOf, SWEEP } from "./findings.js";

function blocksOf(skipped, prior) {
  const findings = findingsOf(SWEEP, { skipped });
  const modes = [{ mode: "calibrated", points: 3, agreement: 3, false_feasible: 0, false_infeasible: 0 }];
  const trust = () => ({ ...findings.models.trust(), modes, prior });
  return trustSection({ ...findings, models: { ...findings.models, trust } }).blocks;
}

test("the cells that were passed over on trust are named, and no other skipped cell is", () => {
  const unfit = { cell: "tp3", reason: "its heads do not divide" };
  const shown = JSON.stringify(blocksOf([{ cell: "tp4", reason: "", trusted: true }, unfit]));
  expect(shown).toMatch(/passed over 1 cell on trust[^"]*: tp4\./);
  expect(JSON.stringify(blocksOf([unfit]))).not.toMatch(/passed over/);
});

test("each trend's held-out error and weight are shown as shares", () => {
  const trend = {
    trend: "fluid",
    metrics: "decode",
    held_out_figures: 6,
    held_out_error: Math.log(1.25),
    weight: 0.1,
  };
  const blocks = blocksOf([], { trends: [trend], uncheckedError: Math.log(1.2) });
  expect(blocks.find(({ header }) => header?.[0] === "Trend").rows).toEqual([
    ["fluid", "decoding", "6", "25%", "10%"],
  ]);
  expect(JSON.stringify(blocks)).toMatch(/uncertain by a further 20%/);
});
