import { expect, test } from "vitest";
import { cellNamer } from "../../src/domain/cell.js";
import { parseSlo } from "../../src/domain/slo.js";
import { answerOf } from "../../src/judge/answer.js";
import { dataWarnings } from "../../src/judge/data-warnings.js";

const slo = parseSlo("ttft_p95<500");
const answer = (points, objective = "throughput") =>
  answerOf(
    points.map((point) => ({ point })),
    slo,
    objective,
    cellNamer(points),
  );

test("throughput counts per GPU, and cost per dollar", () => {
  const points = [
    { tp: 1, price_per_hour: 4, concurrency: 8, output_tok_s: 600, ttft_p95_ms: 100 },
    { tp: 2, price_per_hour: 5, concurrency: 8, output_tok_s: 1000, ttft_p95_ms: 100 },
  ];
  expect([answer(points).best.cell, answer(points, "cost").best.cell]).toEqual(["tp1", "tp2"]);
});

test("within 1%, the point with more headroom wins", () => {
  const { best, ties } = answer([
    { max_num_seqs: 8, concurrency: 8, output_tok_s: 1005, ttft_p95_ms: 490 },
    { max_num_seqs: 16, concurrency: 8, output_tok_s: 1000, ttft_p95_ms: 200 },
  ]);
  expect([best.cell, ties.map(({ cell }) => cell)]).toEqual(["mns16", ["mns8"]]);
});

test("arrival noise is no gain in open loop", () => {
  const at = { request_rate: 2, output_len: 100, num_requests: 200 };
  const { best } = answer([
    { ...at, tp: 1, variant: "lucky", output_tok_s: 216, request_throughput: 2.16, ttft_p95_ms: 400 },
    { ...at, tp: 1, variant: "calm", output_tok_s: 186, request_throughput: 1.86, ttft_p95_ms: 200 },
  ]);
  expect([best.point.variant, best.objective]).toEqual(["calm", 200]);
});

test("points with only means are never met under a percentile", () => {
  const { status, best } = answer([
    { concurrency: 1, output_tok_s: 50, ttft_mean_ms: 90 },
    { concurrency: 64, output_tok_s: 900, ttft_mean_ms: 9000 },
  ]);
  expect([status, best.point.concurrency]).toEqual(["unproven", 1]);
});

test("repeats that disagree are warned of", () => {
  const at = { concurrency: 4, num_requests: 10, ttft_p95_ms: 100 };
  const warnings = dataWarnings(
    answer([
      { ...at, output_tok_s: 100 },
      { ...at, output_tok_s: 150 },
    ]),
    slo,
  );
  expect(warnings).toEqual([expect.stringMatching(/disagree.*100 to 150/)]);
});
