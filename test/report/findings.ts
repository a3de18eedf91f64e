/** Findings from a few made-up points, with models that know nothing. */
import { cellNamer } from "../../src/domain/cell.js";
import { scenarioOf } from "../../src/domain/scenario.js";
import { parseSlo } from "../../src/domain/slo.js";
import { answerOf } from "../../src/judge/answer.js";
import type { Findings } from "../../src/report/analysis/findings.js";
import { SOURCES } from "../../src/study/sources/choose-source.js";

const NO_TRUST = { rows: [], metricErrors: [], modes: [], cells: [], notes: [] };

export const SCENARIO = {
  model: "acme/chat-8b",
  gpu: "H100",
  engine: "vllm",
  input_len: 512,
  output_len: 100,
};

/** An open-loop point that keeps up with its rate. */
export function open(knobs, rate, ttftMs, rest = {}) {
  const results = { ttft_p95_ms: ttftMs, request_throughput: rate, num_requests: 2500, failed_requests: 0 };
  return { ...SCENARIO, ...knobs, request_rate: rate, ...results, e2e_mean_ms: ttftMs + 1000, ...rest };
}

export function closed(knobs, concurrency, ttftMs, tokS, rest = {}) {
  return { ...SCENARIO, ...knobs, concurrency, ttft_p95_ms: ttftMs, output_tok_s: tokS, ...rest };
}

/** Under ttft_p95<500: TP 2 holds 10 requests/s, or 5 a GPU, and TP 1 holds 4. */
export const SWEEP = [
  open({ tp: 1, max_num_seqs: 64 }, 2, 150),
  open({ tp: 1, max_num_seqs: 64 }, 4, 300),
  open({ tp: 1, max_num_seqs: 64 }, 6, 900),
  open({ tp: 2, max_num_seqs: 64 }, 5, 120),
  open({ tp: 2, max_num_seqs: 64 }, 10, 400),
  open({ tp: 2, max_num_seqs: 64 }, 16, 750),
  open({ tp: 2, max_num_seqs: 8 }, 5, 450),
  open({ tp: 2, max_num_seqs: 8 }, 10, 2000),
];

export function findingsOf(
  points,
  { slo: text = "ttft_p95<500", basis = undefined, mode = "results", ...rest } = {},
): Findings {
  const slo = parseSlo(text);
  const measurements = points.map((point) => ({ point, basis }));
  const nameOf = cellNamer(points);
  const verdictAt = (setup) => ({ cell: nameOf(setup), verdict: "measure", reason: "" });
  return {
    source: SOURCES[mode],
    example: false,
    study: {},
    slo,
    objective: "throughput",
    scenario: scenarioOf(points),
    context: {},
    measurements,
    trials: [],
    answer: answerOf(measurements, slo, "throughput", nameOf),
    models: {
      predict: () => [],
      capacity: () => undefined,
      trust: () => ({ ...NO_TRUST, verdictAt }),
      calibration: () => undefined,
    },
    next: [],
    skipped: [],
    candidates: 0,
    warnings: [],
    nameOf,
    run: {
      directory: "runs/demo",
      toolVersion: "0.1.0",
      seed: 1,
      argv: ["--slo", text, "points.csv"],
      inputs: [],
    },
    ...rest,
  };
}

export const AWKWARD_NAME = "=</title><script>x()</script> | \"a\" 'b' $(c) ``` <img src=x> [d](e) &amp;";

/** Every place where a user's text enters holds a name that looks like markup. */
export function awkwardFindings(): Findings {
  const name = AWKWARD_NAME;
  const points = ["none", "lmcache", name].flatMap((kv_connector, i) =>
    [1, 2, 4].map((rate) =>
      open({ model: name, gpu: name, variant: name, kv_connector }, rate, 200 * rate + i),
    ),
  );
  const outcome = {
    kind: "failed",
    cause: "crash",
    message: name,
    logTail: `\u001b[2J${name}\n\`\`\`\n${name}`,
  };
  const findings = findingsOf(points, {
    warnings: [name, `# ${name}\u001b[2J\n`],
    trials: [{ id: 1, setup: points[0], reason: name, outcome }],
    skipped: [{ cell: name, reason: name }],
  });
  const cells = [...new Set(points.map(findings.nameOf))].map((cell) => ({
    cell,
    verdict: name,
    reason: name,
  }));
  const rows = cells.map(({ cell }) => ({
    mode: name,
    cell,
    role: name,
    real_pass_rate: 1,
    sim_pass_rate: 0.9,
  }));
  const modes = [
    { mode: name, points: 3, agreement: 3, false_feasible: 0, false_infeasible: 0, mean_error: 0.1 },
  ];
  const trust = () => ({ ...findings.models.trust(), cells, rows, modes });
  const run = {
    ...findings.run,
    directory: name,
    argv: ["tune", name],
    inputs: [{ path: name, sha256: "0" }],
  };
  return { ...findings, run, models: { ...findings.models, trust } };
}
