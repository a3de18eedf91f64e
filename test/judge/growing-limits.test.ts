import { expect, test } from "vitest";
import { summarise } from "../../src/domain/measurement.js";
import { parseSlo } from "../../src/domain/slo.js";
import { judge } from "../../src/judge/judge.js";

/** 400 ms for a prompt of 1,000 tokens, and 700 ms for one of 4,000. */
const SLO = parseSlo("ttft_p95<300+0.1/token");

/** Each request stands for 30 alike, so that two are enough to prove a p95. */
const many = (values) => values?.flatMap((value) => Array(30).fill(value));

function resultOf(times, lengths, point = {}) {
  const [ttftMs, inputLen] = [many(times), many(lengths)];
  const timings = { ttftMs, tpotMs: ttftMs, e2eMs: ttftMs, inputLen };
  return judge([{ point: { ...summarise(timings), ...point }, timings }], SLO).result;
}

test("each request is held to the limit of its own prompt, not to that of the mean", () => {
  expect(resultOf([390, 690], [1000, 4000])).toBe("pass");
  expect(resultOf([500, 500], [1000, 4000], { input_len: 2500 })).toBe("fail");
});

test.each([
  [{ input_len: 4000 }, 690, "pass"],
  [{ input_len: 4000 }, 710, "fail"],
  [{ input_len: 4000, workload: "chat.jsonl" }, 690, "likely"],
  [{ input_len: 4013 }, 690, "likely"],
  [{ input_len: 4013 }, 290, "pass"],
  [{}, 690, "unknown"],
])("without each prompt's length, %j at %i ms is %s", (scenario, ms, result) => {
  expect(resultOf([ms, ms], undefined, scenario)).toBe(result);
  const stated = { ...scenario, ttft_p50_ms: ms - 1, ttft_p95_ms: ms, ttft_p99_ms: ms + 1 };
  expect(judge([{ point: stated }], SLO).result).toBe(result);
});
