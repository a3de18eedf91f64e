import { describe, expect, test } from "vitest";
import { dataWarnings } from "../../src/judge/data-warnings.js";
import { buildReport } from "../../src/report/build-report.js";
import { renderMarkdown } from "../../src/report/render/markdown.js";
import { renderTerminal } from "../../src/report/render/terminal.js";
import { closed, findingsOf, open, SCENARIO, SWEEP } from "./findings.js";

const screenOf = (findings) => renderTerminal(buildReport(findings)).replace(/\s+/g, " ");
const summaryOf = (points, options) => buildReport(findingsOf(points, options)).summary;
const rowsOf = (findings, title) =>
  buildReport(findings)
    .sections.find((section) => section.title.startsWith(title))
    .blocks.find(({ kind }) => kind === "table").rows;

describe("the first screen", () => {
  test("gives the command, the load, the binding limit, its headroom and the first failing load", () => {
    const summary = summaryOf(SWEEP);
    expect(summary.verdict).toMatch(/^SLO met: tp2_mns64 at 10 requests\/s .* 500 output tok\/s per GPU/);
    expect(summary.launch_command).toBe("vllm serve acme/chat-8b --tensor-parallel-size 2 --max-num-seqs 64");
    expect(summary.replica).toMatchObject({ request_rate: 10, gpus: 2, output_tok_s: 1000 });
    expect(summary.binding_limit).toBe("ttft_p95<500");
    expect(summary.limits[0].headroom).toBeCloseTo(0.2);
    expect(summary.first_failing_load.request_rate).toBe(16);
  });

  test("opens with what to deploy, what it serves and the gain", () => {
    const lines = renderTerminal(buildReport(findingsOf(SWEEP, { baseline: { max_num_seqs: 64 } }))).split(
      "\n",
    );
    expect(lines.slice(0, 4)).toEqual([
      "SLO met: measurements show that ttft_p95<500 holds.",
      "",
      "Deploy  TP 2, 64 sequences",
      "Serves  10 requests/s on 2 GPUs: 1,000 output tok/s, 500 per GPU",
    ]);
    expect(lines[4]).toMatch(
      /^Gain {4}\+25% per GPU over your configuration \(64 sequences at 4 requests\/s\)/,
    );
  });

  test("sets beside the verdict the warnings that weaken it, and no others", () => {
    const findings = findingsOf([open({ tp: 2 }, 10, 400), open({ tp: 2 }, 100, 900)]);
    const warnings = [
      "tp2 at 100 requests/s is odd.",
      ...dataWarnings(findings.answer, findings.slo),
      "When last verified, tp2 at 10 requests/s missed the SLO.",
    ];
    const report = buildReport({ ...findings, warnings });
    expect(report.caveats).toEqual(["When last verified, TP 2 at 10 requests/s missed the SLO."]);
    expect(renderTerminal(report).split("\n")[1]).toBe(`! ${report.caveats[0]}`);
  });

  test("lists the knobs that were never varied", () => {
    const study = { space: { tp: [1, 2], max_num_batched_tokens: { min: 512, max: 8192 } } };
    expect(screenOf(findingsOf(SWEEP, { study }))).toContain(
      "Untested max_num_batched_tokens, enforce_eager and kv_connector: never varied",
    );
  });

  test("does not list a knob whose flag was varied under another name", () => {
    const points = [1, 2].map((parallel) => open({ engine: "llamacpp", parallel }, 4 * parallel, 300));
    const study = { engine: { kind: "llamacpp" }, space: { parallel: [1, 2] } };
    expect(screenOf(findingsOf(points, { study }))).not.toMatch(/max_num_seqs.*never varied/);
  });

  test("merges the runners-up that differ in nothing that matters", () => {
    const points = [
      open({ tp: 1, max_num_seqs: 16 }, 8, 300),
      ...[64, 128, 256].map((max_num_seqs) => open({ tp: 2, max_num_seqs }, 10, 300 + max_num_seqs / 10)),
      open({ tp: 2, max_num_seqs: 8 }, 10, 900),
    ];
    expect(rowsOf(findingsOf(points), "Runners-up").map(([cell]) => cell)).toEqual([
      "TP 2, 64 sequences; alike with 128 or 256 sequences",
      "TP 2, 8 sequences",
    ]);
  });

  test("leaves out of the summary what is unknown", () => {
    const summary = summaryOf([{ ttft_p95_ms: 100 }]);
    expect(Object.keys(summary).sort()).toEqual([
      "binding_limit",
      "limits",
      "replica",
      "untested_knobs",
      "verdict",
    ]);
  });

  test("names a tie, and why it lost", () => {
    const findings = findingsOf([
      closed({ tp: 1, max_num_seqs: 8 }, 8, 300, 449),
      closed({ tp: 1, max_num_seqs: 16 }, 8, 400, 450),
    ]);
    expect(screenOf(findings)).toContain(
      "Ties as good with 16 sequences (within 1%); the first choice has more headroom",
    );
    expect(rowsOf(findings, "Runners-up")[0].at(-1)).toBe("a tie, with only 20% headroom");
  });

  test("shows the nearest miss and no launch command when nothing passes", () => {
    const screen = screenOf(findingsOf(SWEEP, { slo: "ttft_p95<50" }));
    expect(screen).toContain("the nearest miss is TP 2, 64 sequences at 5 requests/s");
    expect(screen).toContain("120 ms, 140% over");
    expect(screen).not.toContain("vllm serve");
  });

  test("names the best proven point beside an unproven one, and marks the estimate", () => {
    const tail = (p90, p99) => ({ ttft_p95_ms: undefined, ttft_p90_ms: p90, ttft_p99_ms: p99 });
    const screen = screenOf(
      findingsOf([open({ tp: 1 }, 1, 0, tail(200, 300)), open({ tp: 1 }, 2, 0, tail(340, 520))]),
    );
    expect(screen).toMatch(/^Unproven: /);
    expect(screen).toContain("~440 ms, 12% headroom, not proven (interpolated)");
    expect(screen).toContain("Best proven default settings at 1 requests/s");
    expect(screen).toContain("tune verify runs/demo --engine vllm");
  });

  test("counts a crash under load as the first failure, but not a fault of the host", () => {
    const trial = (request_rate, cause) => ({
      setup: { ...SWEEP[4], request_rate },
      outcome: { kind: "failed", cause, message: "It ended.", logTail: "" },
    });
    const trials = [trial(11, "infrastructure"), trial(12, "crash")];
    expect(summaryOf(SWEEP, { trials }).first_failing_load).toEqual({
      request_rate: 12,
      reasons: ["its trial failed (crash)"],
    });
  });

  test("warns that a lower load failed too", () => {
    const points = [closed({}, 16, 9000, 400), closed({}, 32, 300, 700), closed({}, 64, 800, 900)];
    expect(screenOf(findingsOf(points))).toContain("holds. ! It also fails at a lower load, concurrency 16");
  });

  test("invents no command for a server whose flags it cannot know", () => {
    const unknowable = [
      findingsOf(SWEEP, { mode: "url" }),
      findingsOf([closed({ engine: "trtllm", tp: 2 }, 8, 100, 400)]),
      findingsOf([closed({ gpus: 68 }, 8, 100, 400)]),
      findingsOf([closed({ kv_connector: "home_made" }, 8, 100, 400)]),
    ];
    for (const findings of unknowable) {
      expect(buildReport(findings).summary.launch_command).toBeUndefined();
      expect(screenOf(findings)).toContain("The launch command is unknown");
    }
  });
});

describe("a status other than met never reads as met", () => {
  const failed = (id) => ({
    id,
    setup: { ...SCENARIO, tp: id, request_rate: 1 },
    reason: "first",
    outcome: {
      kind: "failed",
      cause: "out-of-memory",
      message: "The weights do not fit.",
      logTail: "CUDA out of memory",
    },
  });
  const cases = {
    "nothing passes": findingsOf(SWEEP, { slo: "ttft_p95<50" }),
    "a plan": findingsOf(SWEEP, { mode: "plan", basis: "simulated", measurements: [] }),
    "a plan in which nothing passes": findingsOf(SWEEP, {
      mode: "plan",
      basis: "simulated",
      measurements: [],
      slo: "ttft_p95<50",
    }),
    "a simulated engine": findingsOf(SWEEP, { mode: "simulated", basis: "simulated", study: { demand: 9 } }),
    "a live run with too few requests": findingsOf(SWEEP, { mode: "live", basis: "live" }),
    "a metric that the data lacks": findingsOf(SWEEP, { slo: "tpot_p99<50" }),
    "every cell failed": findingsOf([], { mode: "live", trials: [failed(1), failed(2)] }),
    "no input at all": findingsOf([]),
  };
  test.each(Object.entries(cases))("%s", (_name, findings) => {
    const report = buildReport(findings);
    expect(report.status).not.toBe("met");
    for (const page of [renderTerminal(report), renderMarkdown(report)]) {
      expect(page).not.toMatch(/SLO met|\bmeets\b|undefined|NaN|Infinity/);
    }
  });

  test("a run in which every cell failed gives the cause and the log", () => {
    const report = buildReport(cases["every cell failed"]);
    expect(report.summary.verdict).toContain("all 2 trials failed (out-of-memory)");
    expect(renderMarkdown(report)).toContain("```text\nCUDA out of memory\n```");
  });
});

describe("the baseline", () => {
  test("a gain comes with an interval from the arrivals behind each side", () => {
    const { outcome, cell, gain } = summaryOf(SWEEP, { baseline: { max_num_seqs: 64 } }).baseline;
    expect([outcome, cell]).toEqual(["gain", "tp1_mns64"]);
    // 2,500 requests a side give 2% each, so 1.645 × √2 × 2% = 4.65% in the logarithm.
    expect(gain.value).toBeCloseTo(0.25);
    expect(gain.low).toBeCloseTo(1.25 / Math.exp(0.0465) - 1, 3);
    expect(gain.high).toBeCloseTo(1.25 * Math.exp(0.0465) - 1, 3);
  });

  test("a gain within noise says to keep the configuration", () => {
    const points = [closed({ max_num_seqs: 8 }, 8, 300, 440), closed({ max_num_seqs: 16 }, 8, 300, 450)];
    const findings = findingsOf(points, { baseline: { max_num_seqs: 8 } });
    expect(screenOf(findings)).toContain(
      "Keep what you have: no cell tried is clearly better Best 16 sequences",
    );
    expect(buildReport(findings).summary.baseline).toMatchObject({ outcome: "within-noise", keep: true });
  });

  test("repeats that agree make a small gain real, and repeats that scatter do not", () => {
    const outcome = (mine, theirs) =>
      summaryOf(
        [
          ...mine.map((tokS) => closed({ max_num_seqs: 8 }, 8, 300, tokS)),
          ...theirs.map((tokS) => closed({ max_num_seqs: 16 }, 8, 300, tokS)),
        ],
        { baseline: { max_num_seqs: 8 } },
      ).baseline.outcome;
    expect(outcome([439, 440, 441, 440], [453, 454, 455, 454])).toBe("gain");
    expect(outcome([380, 440, 500, 440], [400, 454, 510, 454])).toBe("within-noise");
  });

  test("a configuration that misses the SLO is never one to keep", () => {
    const findings = findingsOf(SWEEP, { slo: "ttft_p95<420", baseline: { tp: 2, max_num_seqs: 8 } });
    expect(buildReport(findings).summary.baseline.outcome).toBe("misses");
    expect(screenOf(findings)).not.toMatch(/keep/i);
  });

  test("one that was never run gives no gain, and the command that would measure it", () => {
    const commandFor = ({ tp, request_rate }) => `measure tp=${tp} rate=${request_rate}`;
    const report = buildReport(findingsOf(SWEEP, { baseline: { tp: 4, max_num_seqs: 64 }, commandFor }));
    expect(report.summary.baseline).toEqual({ source: "given", outcome: "not-measured" });
    expect(renderMarkdown(report)).toContain("measure tp=4 rate=10");
  });

  test("a flag that is left out means the engine's default, not any value", () => {
    expect(summaryOf(SWEEP, { baseline: { tp: 2 } }).baseline.outcome).toBe("not-measured");
  });

  test("a flag with no known default is never taken to be the user's", () => {
    const points = [0.8, 0.95].map((share) =>
      closed({ tp: 1, gpu_memory_utilization: share }, 8, 300, 500 * share),
    );
    expect(summaryOf(points, { baseline: { tp: 1 } }).baseline).toMatchObject({
      outcome: "not-measured",
      uncompared_knobs: ["gpu_memory_utilization"],
    });
  });

  test("a connector's JSON finds the points of its preset, on the recommendation's own build", () => {
    const points = [
      closed({ kv_connector: "none", engine_version: "a" }, 8, 300, 500),
      closed({ kv_connector: "nixl_both", engine_version: "a" }, 8, 300, 400),
      closed({ kv_connector: "nixl_both", engine_version: "b" }, 8, 300, 450),
    ];
    const baseline = { kv_connector: '{"kv_role": "kv_both", "kv_connector": "NixlConnector"}' };
    expect(summaryOf(points, { baseline }).baseline).toMatchObject({
      cell: "a_nixl_both",
      gain: { value: 0.25 },
    });
  });

  test("the engine's defaults stand in only when they were measured", () => {
    expect(summaryOf(SWEEP).baseline).toBeUndefined();
    const withDefaults = [...SWEEP, open({ tp: 1, max_num_seqs: 1024 }, 2.5, 200)];
    expect(summaryOf(withDefaults).baseline).toMatchObject({ source: "defaults", gain: { value: 1 } });
  });
});

describe("demand and price", () => {
  test("replicas leave the stated headroom, and an exact fit adds none", () => {
    const fleet = (study) => summaryOf(SWEEP, { study }).fleet;
    expect(fleet({ demand: 40 })).toMatchObject({ replicas: 5, gpus: 10, headroom: 0.2, is_estimate: false });
    expect(fleet({ demand: 41 }).replicas).toBe(6);
    expect(fleet({ demand: 21, demand_headroom: 0.3 }).replicas).toBe(3);
  });

  test("a smaller cell is named when it needs fewer GPUs", () => {
    const findings = findingsOf(SWEEP, { study: { demand: 3 } });
    expect(buildReport(findings).summary.fleet.fewest_gpus).toEqual({
      cell: "tp1_mns64",
      replicas: 1,
      gpus: 1,
    });
    expect(rowsOf(findings, "Fleet").map(([cell]) => cell)).toEqual([
      "64 sequences",
      "TP 2, 64 sequences",
      "TP 2, 8 sequences",
    ]);
  });

  test("a fleet sized from a closed loop is called an estimate", () => {
    const screen = screenOf(findingsOf([closed({ tp: 1 }, 8, 300, 500)], { study: { demand: 40 } }));
    expect(screen).toMatch(/10 replicas on 10 GPUs .* an estimate/);
  });

  test("two GPUs at $1.80 that serve 1,000 tok/s cost $1 for a million", () => {
    expect(summaryOf(SWEEP, { study: { gpu_price: 1.8 } }).cost_per_million_tokens).toBeCloseTo(1);
  });
});

describe("below the first screen", () => {
  test("each knob's effect comes from the cell that differs in it alone", () => {
    expect(rowsOf(findingsOf(SWEEP), "Why these").map((row) => [...row.slice(0, 3), row.at(-1)])).toEqual([
      ["tp", "2 → 1", "−20%", "measured"],
      ["max_num_seqs", "64 → 8", "−50%", "measured"],
    ]);
  });

  test("a value that was never run is predicted, and labelled so", () => {
    const known = findingsOf(SWEEP, { study: { space: { tp: [1, 2, 4] } } });
    // Against TP 2, the model expects a quarter less from each GPU of TP 4.
    const capacity = (cell, against) =>
      cell.tp === 4 && against.tp === 2
        ? {
            setup: { ...cell, request_rate: 18 },
            objective: 450,
            change: { value: -0.25, low: -0.4, high: -0.1 },
            evidence: "fitted",
          }
        : undefined;
    const row = rowsOf({ ...known, models: { ...known.models, capacity } }, "Why these")[1];
    expect(row).toEqual(["tp", "2 → 4", "−25%", "not run; expected to hold up to 18 requests/s", "fitted"]);
  });

  test("a connector is compared only with no connector, in its own cell at its own load", () => {
    const points = [
      open({ tp: 1, kv_connector: "none" }, 1, 200),
      open({ tp: 1, kv_connector: "none" }, 2, 400),
      open({ tp: 1, kv_connector: "lmcache" }, 2, 460),
      open({ tp: 1, kv_connector: "lmcache" }, 3, 900),
      open({ tp: 2, kv_connector: "lmcache" }, 1, 100),
    ];
    const costs = summaryOf(points).connector_costs;
    expect(costs).toHaveLength(1);
    expect(costs[0]).toMatchObject({ connector: "lmcache", against: "tp1_noconnector", request_rate: 2 });
    expect(costs[0].changes.ttft_p95_ms).toBeCloseTo(0.15);
  });

  test("saturation and lost requests are reported as failures", () => {
    const points = [
      open({ tp: 1 }, 2, 200),
      open({ tp: 1 }, 8, 9000, { request_throughput: 3 }),
      open({ tp: 1 }, 16, undefined, { request_throughput: 0, failed_requests: 2500 }),
    ];
    const screen = screenOf(findingsOf(points));
    expect(screen).toContain("default settings at 8 requests/s: saturated: it finished 3 of 8 requests/s");
    expect(screen).toContain("default settings at 16 requests/s: no request succeeded");
  });

  test("a saturated point is shown with what it served, not what it was offered", () => {
    const screen = screenOf(findingsOf([open({ tp: 1 }, 8, 9000, { request_throughput: 3 })]));
    expect(screen).toContain("Nearest miss default settings at 8 requests/s: 300 output tok/s per GPU");
    expect(screen).toContain("Whether default settings holds below 8 requests/s");
  });

  test("the Pareto front holds the points that none beats on both counts", () => {
    // Tokens/s per GPU and per user: (100, 100), (300, 75), (250, 62.5) and (400, 25).
    const points = [
      closed({ tp: 1 }, 1, 10, 100),
      closed({ tp: 1 }, 4, 10, 300),
      closed({ tp: 2 }, 8, 10, 500),
      closed({ tp: 1 }, 16, 900, 400),
    ];
    const { pareto } = buildReport(findingsOf(points));
    expect(pareto.map((row) => [row.output_tok_s_per_gpu, row.tok_s_per_user, row.on_front])).toEqual([
      [400, 25, true],
      [300, 75, true],
      [250, 62.5, false],
      [100, 100, true],
    ]);
  });

  test("sections with nothing to say are left out", () => {
    const { sections } = buildReport(findingsOf([open({ tp: 1 }, 2, 200)]));
    expect(sections.map(({ title }) => title)).toEqual([
      "Not known",
      "Why these settings",
      "Autoscaling",
      "Latency against load",
      "Reproducing this run",
    ]);
  });
});

test("disaggregation is weighed against the cheapest real connector at the recommended load", () => {
  const at = (kv_connector, tpot) =>
    open({ kv_connector }, 2, 200 + tpot, { ttft_p50_ms: 100, tpot_p50_ms: tpot });
  const stall = {
    decode_batch_size: 2,
    new_prefill_tokens: 512,
    baseline_tpot_ms: 10,
    prefill_ttft_ms: 60,
    per_stream_tokens_during: 1,
  };
  const points = [at("none", 10), at("noop", 10.1), at("lmcache", 12), at("nixl_both", 15)];
  const { disaggregation } = summaryOf(points, { context: { interference: [stall] } });
  // Two stalls of 50 ms a second cost 990 ms of decoding a ninth more; lmcache adds 2 ms to each of 99 tokens.
  expect(disaggregation.benefit_ms).toBeCloseTo(110, 0);
  expect(disaggregation).toMatchObject({ cost_ms: 198, worthwhile: false });
});
