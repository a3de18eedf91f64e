/** Compares one simulated point with a real one, and picks the points of a cell to compare. */

import { isNotNil, uniqBy } from "es-toolkit";
import type { AblationRow } from "../../domain/analysis-rows.js";
import { gpusOf, loadValueOf, type Point } from "../../domain/point.js";
import { passLimits, type Slo } from "../../domain/slo.js";
import { judge } from "../../judge/judge.js";
import { readPassRate } from "../../judge/metric-reading.js";
import { latencyMetric, type Metric, nearestStated, readMetric, SPEED } from "../metrics.js";
import type { Observation } from "../observations.js";
import type { MetricError } from "./types.js";
import type { Comparison } from "./verdicts.js";

type Probe = ReturnType<typeof probesOf>[number];

export interface Compared extends Comparison {
  readonly errors: readonly MetricError[];
  /** The real pass rate comes from percentiles, not from requests. */
  readonly isEstimated: boolean;
}

export function isFeasible({ judgement }: Observation): boolean {
  return judgement.result !== "fail";
}

/**
 * Up to `perSide` loads on each side of the SLO boundary, numbered outward from it. A cell that passes or fails
 * throughout is split in the middle, and probed at its ends first.
 */
export function probesOf(cell: readonly Observation[], perSide: number) {
  const ascending = cell.toSorted((a, b) => (loadValueOf(a.point) ?? 0) - (loadValueOf(b.point) ?? 0));
  const boundary = ascending.findLastIndex(isFeasible) + 1;
  const isCrossed = boundary > 0 && boundary < ascending.length;
  const split = isCrossed ? boundary : ascending.length === 1 ? boundary : Math.floor(ascending.length / 2);
  const [lower, higher] = [ascending.slice(0, split), ascending.slice(split)];
  const named = (side: string, points: readonly Observation[]) =>
    points.slice(0, perSide).map((real, i) => ({ role: `${side}${i + 1}`, real }));
  return [
    ...named("low", isCrossed ? lower.toReversed() : lower),
    ...named("high", isCrossed ? higher : higher.toReversed()),
  ];
}

/** The SLO's metrics, each with whether a pass rate covers it. An SLO that names none is judged by TTFT and TPOT. */
function metricsOf(slo: Slo): { metric: Metric; inPassRate: boolean }[] {
  const limited = new Set<string>(passLimits(slo).map(({ latency }) => latency));
  const named = slo.terms.flatMap((term) => {
    if (term.kind === "tok_s_per_user") return [{ metric: SPEED, inPassRate: false }];
    if (term.kind === "pass_rate") {
      return slo.requestLimits.map(({ latency }) => ({
        metric: latencyMetric(latency, 50),
        inPassRate: true,
      }));
    }
    if (term.kind !== "latency") return [];
    const inPassRate = term.statistic !== "mean" && limited.has(term.latency);
    return [{ metric: latencyMetric(term.latency, term.statistic), inPassRate }];
  });
  if (named.length > 0) return named;
  return (["ttft", "tpot"] as const).map((latency) => ({
    metric: latencyMetric(latency, "mean"),
    inPassRate: false,
  }));
}

/**
 * `speed` is the error in the server's speed that a trial in open loop implies, as a logarithm. Such a trial may pass with
 * so much room that any simulator has its pass rate right, or lie so near the limit that none can.
 */
export function compare(
  { mode, cell, role, real }: Probe & { readonly mode: string; readonly cell: string },
  simulated: Point,
  slo: Slo,
  speed?: { readonly error: number; readonly noise: number },
): Compared {
  const limits = passLimits(slo);
  const reading = limits.length > 0 ? readPassRate(real.measurement, limits) : undefined;
  const [realRate, simulatedRate] = [reading?.value, simulated.pass_rate];
  const hasRates = realRate !== undefined && simulatedRate !== undefined;
  // A term that the real point cannot speak to is left out on both sides.
  const terms = real.judgement.checks.filter(({ result }) => result !== "unknown").map(({ term }) => term);
  const perGpu = (rate: unknown) => (typeof rate === "number" ? rate / gpusOf(real.point) : undefined);
  const row: AblationRow = {
    mode,
    cell,
    role,
    real_feasible: isFeasible(real),
    sim_feasible: judge([{ point: simulated }], { ...slo, terms }).result !== "fail",
    ...(hasRates && {
      real_pass_rate: realRate,
      sim_pass_rate: simulatedRate,
      pass_rate_absolute_error: Math.abs(realRate - simulatedRate),
    }),
    offered_req_s_per_gpu: perGpu(real.point.request_rate),
    sim_throughput_req_s_per_gpu: perGpu(simulated.request_throughput),
  };

  const found = metricsOf(slo).map(({ metric: wanted, inPassRate }) => {
    const metric = nearestStated(real.point, wanted)?.metric ?? wanted;
    const [actual, estimate] = [readMetric(real.point, metric), readMetric(simulated, metric)];
    if (actual === undefined || estimate === undefined) return undefined;
    const relative_error = Math.abs(estimate / actual - 1);
    const error = { mode, cell, role, metric: metric.key, real: actual, simulated: estimate, relative_error };
    return { error, decides: !speed && !(inPassRate && hasRates) };
  });
  const isWithinNoise = speed && Math.abs(speed.error) < 2 * speed.noise;
  const inSpeed = speed && {
    error: {
      mode,
      cell,
      role,
      metric: "speed",
      real: 1,
      simulated: Math.exp(speed.error),
      relative_error: Math.abs(Math.expm1(speed.error)),
    },
    decides: true,
  };
  const errors = uniqBy([...found, inSpeed].filter(isNotNil), ({ error }) => error.metric);
  return {
    row,
    isWithinNoise,
    errors: errors.map(({ error }) => error),
    deciding: errors.filter(({ decides }) => decides).map(({ error }) => error),
    isEstimated: hasRates && reading?.low !== reading?.high,
  };
}
