import { range } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { isLossier } from "../../src/domain/lossy.js";
import { parseSlo } from "../../src/domain/slo.js";
import { compare, divergenceOf, faultIn } from "../../src/judge/answers.js";
import { judge, judgeAll } from "../../src/judge/judge.js";
import { greedyTokens } from "../support/greedy-model.mjs";

const said = (text, stopped = false) => ({ text, stopped });

describe("following one reply", () => {
  const expected = {
    prompt: "It rained",
    tokens: [" on", " the", " hill", ".", ""],
    ties: [[], [" there", " a"], [], ["<|im_end|>"], [" It"]],
  };
  test.each([
    ["the same text", " on the hill.", 5, 0],
    ["a near-tie", " on a roof.", 2, 0],
    ["a near-tie that opens with the reference's token", " on there and", 3, 0],
    ["an end where ending was nearly as likely", " on the hill", 4, 0],
    ["going on where that was nearly as likely", " on the hill. It was", 5, 0],
    ["a clearly worse token", " in the hill.", 1, 1],
    ["a failure to stop", " on the hill. hill", 5, 1],
    ["an early end", " on", 2, 1],
  ])("%s", (_, text, tokens, partings) => {
    expect(compare({ replies: [expected], hasLogprobs: true }, [said(text, true)])).toMatchObject({
      tokens,
      partings,
    });
  });

  test("a parting whose margin is unknown counts only if the reply is senseless", () => {
    const reference = {
      replies: [{ ...expected, ties: expected.tokens.map(() => null) }],
      hasLogprobs: true,
    };
    expect(compare(reference, [said(" all day")]).partings).toBe(0);
    expect(compare(reference, [said("!".repeat(32))]).partings).toBe(1);
  });
});

test("replies are senseless when most are empty or one piece over and over", () => {
  const sound = said(" the river rose, and the bridge held");
  expect(faultIn([said("!".repeat(32)), said(`Sure${" ha".repeat(30)}`), sound])).toMatch('repeat "!"');
  expect(faultIn([said(""), said("\n\n"), sound])).toMatch("empty");
  expect(faultIn([said("", true), said("", true)])).toMatch("empty");
  expect(faultIn([said("!".repeat(32)), sound, sound])).toBeUndefined();
  expect(faultIn([said("", true), said("", true), sound])).toBeUndefined();
});

describe.each([true, false])("200 seeded cells, with log-probabilities: %s", (hasLogprobs) => {
  const prompts = range(32).map((index) => `prompt ${index}`);
  const passOf = (options) =>
    prompts.map((prompt) =>
      said(greedyTokens(prompt, 32, options).reduce((text, { token }) => text + token, "")),
    );
  const replies = prompts.map((prompt) => {
    const steps = greedyTokens(prompt, 32);
    return {
      prompt,
      tokens: steps.map(({ token }) => token),
      ties: steps.map(({ top: [first, second] }) =>
        first.logprob - second.logprob < 0.25 ? [second.token] : [],
      ),
    };
  });
  /** A cell is asked twice, and the reference rounds differently when it repeats itself. */
  const rejected = (options) =>
    range(200).filter((seed) => {
      const recorded = { replies, hasLogprobs };
      const repeat = compare(recorded, passOf({ answers: "ties", seed: `reference ${seed}` }));
      return ["first", "second"].some(
        (round) =>
          divergenceOf(compare(recorded, passOf({ ...options, seed: `${round} ${seed}` })), {
            ...recorded,
            repeat,
          }) >= 0.01,
      );
    }).length;

  test("at most 2 that only break near-ties are rejected", () => {
    expect(rejected({ answers: "ties" })).toBeLessThanOrEqual(2);
  });

  test("all that take a worse token one time in eight are rejected", () => {
    expect(rejected({ answers: "worse" })).toBe(200);
  });
});

describe("the divergence term", () => {
  const at = (concurrency, more) => ({ point: { tp: 1, concurrency, ttft_p95_ms: 100, ...more } });

  test("stands apart from the latency terms, and parses back", () => {
    const slo = parseSlo("ttft_p95<500, divergence<2%");
    expect(slo.terms.map(({ name }) => name)).toEqual(["ttft_p95", "error_rate"]);
    expect(slo.divergence.limit).toBe(0.02);
    expect(parseSlo(slo.text)).toEqual(slo);
    expect(() => parseSlo("divergence<2")).toThrow("write a share as");
    expect(() => parseSlo("divergence>2%")).toThrow("points the wrong way");
  });

  test("is 1% unless stated, and a point that does not state it can pass", () => {
    const resultOf = (divergence, slo) => judge([at(1, { divergence })], parseSlo(slo)).result;
    expect(resultOf(0.015, "ttft_p95<500")).toBe("fail");
    expect(resultOf(0.015, "ttft_p95<500,divergence<2%")).toBe("pass");
    expect(resultOf(undefined, "ttft_p95<500,divergence<2%")).toBe("pass");
  });

  test("fails a cell at every load once any of its points is over it", () => {
    const points = [at(1, { divergence: 0 }), at(2, { divergence: 0.05 }), at(4), at(4, { tp: 2 })];
    expect(judgeAll(points, parseSlo("ttft_p95<500")).map(({ result }) => result)).toEqual([
      "fail",
      "fail",
      "fail",
      "pass",
    ]);
  });
});

test.each([
  [{ kv_cache_dtype: "fp8_e4m3" }, {}, true],
  [{ kv_cache_dtype: "bf16", quantization: "none", precision: "float16" }, {}, false],
  [{ kv_cache_dtype: "q4_0" }, { kv_cache_dtype: "q8_0" }, true],
  [{ kv_cache_dtype: "q8_0" }, { kv_cache_dtype: "q4_0" }, false],
  [{ quantization: "awq" }, { quantization: "fp8" }, true],
  [{ quantization: "fp8" }, { kv_cache_dtype: "fp8" }, true],
  [{ cache_type_k: "q8_0" }, {}, true],
  [{ max_num_seqs: 8 }, { max_num_seqs: 64 }, false],
])("%o is lossier than %o: %s", (cell, other, expected) => {
  expect(isLossier(cell, other)).toBe(expected);
});
