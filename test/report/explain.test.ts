/** Why the winner wins: its gain over the reference, its bottleneck, and what each change is worth. */
import { describe, expect, onTestFinished, test } from "vitest";
import { setupOf } from "../../src/domain/point.js";
import { withCheapestFleet, withFewestChanges } from "../../src/report/analysis/recommendation.js";
import { buildReport } from "../../src/report/build-report.js";
import { renderTerminal } from "../../src/report/render/terminal.js";
import { scratch, tune } from "../support/cli.js";
import { startTestServer } from "../support/test-server.mjs";
import { closed, findingsOf, open, SCENARIO, SWEEP } from "./findings.js";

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
      setup: {
        ...cell,
        ...(cell.concurrency ? { concurrency: 8 } : { request_rate: cell.tp === 2 ? 10 : 4 }),
      },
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
      "Gain +25% per GPU over the engine's defaults (up to about 4 requests/s on 1 GPU, against 10 requests/s for the recommended cell); 90% interval +11.1% to +100% (fitted)",
    );
  });

  test("is measured in a closed loop, if the reference ran at the most clients that it holds", () => {
    const summaryWith = (clients) => {
      const [today, winner] = [{ max_num_seqs: 2 }, { api_server_count: "none" }];
      const points = [closed(winner, 8, 100, 450), closed(today, clients, 400, 180)];
      const reference = { ...SCENARIO, ...today };
      return searched(points, () => [-0.3, -0.2, -0.1], { baseline: today, reference });
    };
    expect(buildReport(summaryWith(8)).summary.baseline).toMatchObject({
      gain: { value: 1.5 },
      evidence: "measured",
    });
    expect(buildReport(summaryWith(4)).summary.baseline).toMatchObject({
      gain: { value: 0.25 },
      evidence: "fitted",
    });
    // A flag of the engine's own that is off is no change.
    expect(screenOf(summaryWith(8))).toContain(
      "Each change the default in place of 2 sequences: +150% Binding",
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
    const points = [open({ tp: 2, ...drafts }, 10, 400), open({ tp: 2 }, 5, 300), open({ tp: 1 }, 2, 300)];
    const findings = searched(points, ({ tp }) => (tp === 1 ? [-0.3, -0.2, -0.1] : [-0.6, -0.5, -0.4]));
    expect(buildReport(findings).summary.knob_gains).toMatchObject([
      { knob: "speculative_method", value: "ngram", gain: 1, high: 1.5, evidence: "fitted" },
      { knob: "tp", value: 2, gain: 0.25, evidence: "fitted" },
    ]);
    expect(screenOf(findings)).toContain(
      "Each change ngram speculation: +100% (+66.7% to +150%); TP 2: +25% (+11.1% to +42.9%) (fitted)",
    );
  });

  test("is not split among knobs that were only changed together", () => {
    const points = [open({ tp: 2, max_num_seqs: 64 }, 10, 400), open({ tp: 1 }, 2, 300)];
    const isReference = ({ tp, max_num_seqs }) => tp === 1 && max_num_seqs === undefined;
    const findings = searched(points, (cell) => (isReference(cell) ? [-0.6, -0.5, -0.2] : [0, 0, 0]));
    expect(screenOf(findings)).toContain(
      "Each change TP 2 and 64 sequences, tried only together: +100% (+25% to +150%) (fitted)",
    );
  });

  test("comes with the limit that held the reference back, unless the reference was overloaded", () => {
    const withReference = (readings) =>
      searched([open(WINNER, 10, 400), open({ tp: 1 }, 2, 900, readings)], () => [-0.6, -0.5, -0.4]);
    const starved = withReference({ preemptions: 212 });
    expect(screenOf(starved)).toMatch(
      /Before with .* at 2 requests\/s, the KV cache is full: 212 preemptions/,
    );
    expect(buildReport(starved).summary.baseline.bottleneck).toMatchObject({ limit: "KV memory" });
    expect(screenOf(withReference({ preemptions: 212, request_throughput: 1 }))).not.toContain("Before");
    expect(screenOf(withReference({ kv_usage: 0.2, peak_running: 3 }))).not.toContain("Before");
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
    const notTried = [
      { knob: "quantization", value: "fp8", gain: 0.5, reason },
      { knob: "kv_cache_dtype", value: "fp8", gain: 0.1, reason },
    ];
    expect(screenOf(findingsOf(SWEEP, { notTried }))).toContain(
      "Not tried fp8 weights, about +50%, and fp8 KV cache, about +10%: add divergence<2% to the SLO (simulated)",
    );
  });

  test("takes the simulator's bottleneck for a search whose server gave no metrics, and never for imported results", () => {
    const bottleneckOf = (findings) => {
      const models = { ...findings.models, predict: (setups) => setups.map(predicted) };
      return buildReport({ ...findings, models }).summary.bottleneck;
    };
    const predicted = (setup) => ({ setup, metrics: {}, bottleneck: "token budget" });
    const points = [open(WINNER, 10, 400)];
    const search = searched(points, () => [0, 0, 0], { space: { tp: [2] } });
    expect(bottleneckOf(search)).toMatchObject({ limit: "token budget", basis: "simulated" });
    expect(bottleneckOf(findingsOf(points))).toBeUndefined();
  });

  test.each([
    ["with an answer", SWEEP],
    ["before any trial", []],
  ])("gives the command that goes on, where the budget ended the search %s", (_, points) => {
    const ended = { stopReason: "the budget of 4 trials ended the search", largerBudget: ["8", "1gpuh"] };
    expect(screenOf(findingsOf(points, ended))).toContain(
      "The budget of 4 trials ended the search. To go on: tune resume runs/demo --budget 8 --budget 1gpuh",
    );
    expect(screenOf(findingsOf(points, { stopReason: "no trial is worth its cost" }))).not.toContain(
      "resume",
    );
  });

  test("says what changed since the run that this one started from", () => {
    const winner = open({ ...WINNER, engine_version: "0.34.0" }, 8, 400);
    const earlier = [{ run: "runs/old", winner, wasProven: true, failures: [] }];
    expect(screenOf(findingsOf([open(WINNER, 10, 400)], { earlier }))).toContain(
      "engine_version from 0.34.0 to 0.35.0. Its winner still wins. " +
        "The proven load went from 8 requests/s to 10 requests/s, which is +25% for each GPU.",
    );
  });

  test("states the whole workload", () => {
    const sessions = { prefix_len: 400, prefixes: 20, turns: 5, think_time_s: 3, burstiness: 0.5 };
    expect(buildReport(findingsOf([open(sessions, 1, 100)])).scope).toContain(
      "512 tokens in, 100 tokens out, 20 shared prefixes of 400 tokens, sessions of 5 turns, 3 s between turns, burstiness 0.5",
    );
  });

  test("recommends the tie with the fewest changes from the reference, if it is as well proven", () => {
    const bestWith = (plain) => {
      const points = [open({ tp: 2, max_num_seqs: 64 }, 10, 300), open({ tp: 2 }, 10, 400, plain)];
      return withFewestChanges(findingsOf(points, { reference: REFERENCE })).best.cell;
    };
    expect(bestWith({})).toBe("tp2");
    expect(bestWith({ num_requests: 10 })).toBe("tp2_mns64");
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

test("tune bench shows its progress, and names the sequence limit that its requests waited for", async () => {
  // Each request holds one of two slots for 200 ms, so 30 of them take three seconds.
  const server = await startTestServer({ maxNumSeqs: 2, ttftMs: 50, tpotMs: 10 });
  onTestFinished(() => server.close());
  const load = ["--input-len", 16, "--output-len", 16, "--concurrency", 6, "--requests", 30];
  const { stdout, stderr } = await tune(scratch(), "bench", "--url", server.url, ...load);
  expect(stderr).toMatch(/^bench: measuring \d+ of 30$/m);
  expect(stdout).toContain("Bottleneck: sequence slots. The sequence limit is reached: 2 ran at once.");
});
