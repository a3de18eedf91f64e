/** Why the winner wins: its gain over the reference, its bottleneck, and what each change is worth. */
import { describe, expect, test } from "vitest";
import { setupOf } from "../../src/domain/point.js";
import { withCheapestFleet } from "../../src/report/analysis/cheapest-fleet.js";
import { buildReport } from "../../src/report/build-report.js";
import { renderTerminal } from "../../src/report/render/terminal.js";
import { findingsOf, open, SCENARIO, SWEEP } from "./findings.js";

const screenOf = (findings) => renderTerminal(buildReport(findings)).replace(/\s+/g, " ");
const REFERENCE = { ...SCENARIO, tp: 1 };
const WINNER = { tp: 2, max_num_seqs: 64, engine_version: "0.35.0" };

/** A live search, whose model knows each cell's change against the winner. */
function searched(points, changeOf, rest = {}) {
  const trials = points.map((point, id) => ({
    id,
    setup: setupOf(point),
    reason: "",
    outcome: { kind: "measured", point },
  }));
  const findings = findingsOf(points, { basis: "live", trials, reference: REFERENCE, ...rest });
  const capacity = (cell) => {
    const [low, value, high] = changeOf(cell);
    return {
      setup: { ...cell, request_rate: 4 },
      objective: 1,
      change: { low, value, high },
      evidence: "fitted",
    };
  };
  return { ...findings, models: { ...findings.models, capacity } };
}

describe("the gain of a search", () => {
  const withReferenceAt = (rate, ttftMs) => [
    open(WINNER, 10, 400),
    open({ tp: 1, engine_version: "0.35.0" }, rate, ttftMs),
  ];

  test.each([
    ["passed far below its capacity", 1, 100],
    ["failed above it", 8, 900],
  ])("is the model's, where the reference's only trial %s", (_, rate, ttftMs) => {
    const findings = searched(withReferenceAt(rate, ttftMs), () => [-0.5, -0.2, -0.1]);
    expect(screenOf(findings)).toContain(
      "Gain +25% per GPU over the engine's defaults (up to about 4 requests/s); 90% interval +11.1% to +100% (fitted)",
    );
  });

  test("says to keep the reference only where the gain is small, and it was seen to pass", () => {
    const baselineOf = (ttftMs, change) =>
      buildReport(searched(withReferenceAt(4, ttftMs), () => change)).summary.baseline;
    expect(baselineOf(300, [-0.06, -0.02, 0.03])).toMatchObject({ outcome: "within-noise", keep: true });
    expect(baselineOf(300, [0.1, 0.2, 0.3])).toMatchObject({ outcome: "loss", keep: true });
    expect(baselineOf(300, [-0.5, -0.3, 0.03])).not.toHaveProperty("keep");
    expect(baselineOf(900, [-0.06, -0.02, 0.03])).not.toHaveProperty("keep");
  });

  test("is unknown, with the cause, where the reference did not start", () => {
    const outcome = { kind: "failed", cause: "out-of-memory", message: "", logTail: "" };
    const trials = [{ id: 1, setup: { ...REFERENCE, request_rate: 1 }, reason: "", outcome }];
    expect(screenOf(searched([open(WINNER, 10, 400)], () => [0, 0, 0], { trials }))).toContain(
      "Gain not known: the trial of the engine's defaults failed (out-of-memory)",
    );
  });

  test("is told knob by knob, with a draft's length counted under its method", () => {
    const drafts = { speculative_method: "ngram", num_speculative_tokens: 3 };
    const points = [open({ tp: 2, ...drafts }, 10, 400), open({ tp: 1 }, 2, 300)];
    const findings = searched(points, ({ tp }) => (tp === 1 ? [-0.3, -0.2, -0.1] : [-0.6, -0.5, -0.4]));
    expect(buildReport(findings).summary.knob_gains).toEqual([
      { knob: "speculative_method", value: "ngram", gain: 1, evidence: "fitted" },
      { knob: "tp", value: 2, gain: 0.25, evidence: "fitted" },
    ]);
  });
});

describe("the first screen", () => {
  const CALM = { kv_usage: 0.5, preemptions: 0, peak_running: 10 };
  const bottleneckWith = (miss) =>
    buildReport(findingsOf([open(WINNER, 10, 400, CALM), open(WINNER, 12, 900, miss)])).summary.bottleneck;

  test("names the limit that the next miss reached, unless that overloaded the server", () => {
    expect(bottleneckWith({ preemptions: 212 })).toEqual({
      limit: "KV memory",
      evidence: "the KV cache is full: 212 preemptions",
      basis: "server",
      request_rate: 12,
    });
    expect(bottleneckWith({ preemptions: 212, request_throughput: 6 })).toMatchObject({
      limit: "compute",
      request_rate: 10,
    });
  });

  test("gives what was not tried, with its gain and its remedy", () => {
    const reason = "add divergence<2% to the SLO";
    const notTried = [{ knob: "kv_cache_dtype", gain: 0.5, reason }];
    expect(screenOf(findingsOf(SWEEP, { notTried }))).toMatch(
      /Not tried .*cache.*, about \+50%: add divergence<2% to the SLO \(simulated\)/,
    );
  });

  test("states the whole workload", () => {
    const sessions = { prefix_len: 400, prefixes: 20, turns: 5, think_time_s: 3, burstiness: 0.5 };
    expect(buildReport(findingsOf([open(sessions, 1, 100)])).scope).toContain(
      "512 tokens in, 100 tokens out, 20 shared prefixes of 400 tokens, sessions of 5 turns, 3 s between turns, burstiness 0.5",
    );
  });

  test("recommends the cell of the cheapest fleet, if it is as well proven", () => {
    const forDemand = (demand, points = SWEEP) => {
      const findings = findingsOf(points, { study: { demand } });
      return { ...findings, ...withCheapestFleet(findings) };
    };
    // With 20% headroom, one GPU at 4 requests/s serves a demand of 3.
    expect(screenOf(forDemand(3))).toMatch(
      /Deploy 64 sequences .* 1 replica on 1 GPU .* TP 2, 64 sequences serves more per GPU, but would need 2 GPUs/,
    );
    expect(forDemand(40).answer.best.cell).toBe("tp2_mns64");
    const unproven = [open({ tp: 2 }, 10, 400), open({ tp: 1 }, 4, 300, { num_requests: 10 })];
    expect(forDemand(3, unproven).answer.best.cell).toBe("tp2");
  });
});
