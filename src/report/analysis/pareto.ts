/** Throughput per GPU against the speed that each user sees. */
import { gpusOf, type Point } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import { tokSPerUserOf } from "../../judge/metric-reading.js";
import type { Findings } from "./findings.js";
import { isOverloaded, tokSOf } from "./points.js";

export interface Tradeoff {
  readonly ranked: Ranked;
  readonly tokSPerGpu: number;
  readonly tokSPerUser: number;
  /** No other point is as good on both counts and better on one. */
  readonly onFront: boolean;
}

/** By falling throughput. An overloaded point is left out: it did not serve the load that it was offered. */
export function tradeoffsOf(findings: Findings): Tradeoff[] {
  const points = findings.answer.ranking
    .flatMap((ranked) => {
      const [tokS, tokSPerUser] = [tokSOf(ranked.point, findings), tokSPerUserOf(ranked.point)];
      if (!tokS || !tokSPerUser || isOverloaded(ranked)) return [];
      return [{ ranked, tokSPerGpu: tokS / gpusOf(ranked.point), tokSPerUser }];
    })
    .sort((a, b) => b.tokSPerGpu - a.tokSPerGpu || b.tokSPerUser - a.tokSPerUser);
  let fastest: (typeof points)[number] | undefined;
  return points.map((point) => {
    if (point.tokSPerUser > (fastest?.tokSPerUser ?? 0)) fastest = point;
    const onFront = point.tokSPerUser === fastest?.tokSPerUser && point.tokSPerGpu === fastest.tokSPerGpu;
    return { ...point, onFront };
  });
}

/** A row of pareto.csv. */
export function paretoRow({ ranked, tokSPerGpu, tokSPerUser, onFront }: Tradeoff): Point {
  const { cell, point, result, evidence } = ranked;
  return {
    cell,
    request_rate: point.request_rate,
    concurrency: point.concurrency,
    gpus: gpusOf(point),
    output_tok_s_per_gpu: tokSPerGpu,
    tok_s_per_user: tokSPerUser,
    on_front: onFront,
    slo_result: result,
    evidence,
  };
}
