import { expect, test } from "vitest";
import { buildReport } from "../../src/report/build-report.js";
import { renderTerminal } from "../../src/report/render/terminal.js";
import { findingsOf, SWEEP } from "./findings.js";

const ended = { stopReason: "the budget of 2 trials is spent", largerBudget: ["4"] };
const screenOf = (points, rest) => renderTerminal(buildReport(findingsOf(points, rest)));

test("a search that the budget ended says so on its first screen, with or without an answer", () => {
  const advice = /The budget of 2 trials is spent\. To go on:?\s+(\$ )?tune resume \S+ --budget 4/;
  expect(screenOf(SWEEP, ended)).toMatch(advice);
  expect(screenOf([], ended)).toMatch(advice);
  expect(screenOf(SWEEP, { stopReason: "no trial is worth its cost" })).not.toMatch(/tune resume/);
});
