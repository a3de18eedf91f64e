/** An SLO as limits on metrics that the model has curves for. */
import { uniqBy } from "es-toolkit";
import type { Slo } from "../domain/slo.js";
import { latencyMetric, type Metric, MISS_FLOOR, MISSES, SPEED, signed } from "./metrics.js";

export interface Limit {
  readonly metric: Metric;
  /** The highest signed logarithm of the metric that passes. */
  readonly most: number;
}

export function limitsOf(slo: Slo): Limit[] {
  const on = (metric: Metric, limit: number) => ({ metric, most: signed(metric, Math.log(limit)) });
  const limits = slo.terms.flatMap((term): Limit[] => {
    if (term.kind === "tok_s_per_user") return [on(SPEED, term.limit)];
    if (term.kind === "latency") return [on(latencyMetric(term.latency, term.statistic), term.limit)];
    if (term.kind !== "pass_rate") return [];
    // Each limit must hold for that share alone, and the misses of all of them must fit the allowance together.
    const percent = Number((100 * term.limit).toFixed(4));
    const each = slo.requestLimits.map(({ latency, limit }) => on(latencyMetric(latency, percent), limit));
    return each.length > 0 ? each : [on(MISSES, 1 - term.limit + MISS_FLOOR)];
  });
  const tightestFirst = limits.toSorted((a, b) => a.most - b.most);
  const kept = new Set(uniqBy(tightestFirst, ({ metric }) => metric.key));
  return limits.filter((limit) => kept.has(limit));
}
