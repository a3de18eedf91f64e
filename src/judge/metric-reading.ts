/** Reads an SLO's metrics from a measurement: exactly where it can, else with an estimate and its bounds. */

import { isNotNil } from "es-toolkit";
import {
  failedCount,
  type Measurement,
  requestPasses,
  samplesOf,
  type Timings,
  withPromptLengths,
} from "../domain/measurement.js";
import { outputTokSOf } from "../domain/objective.js";
import { counted } from "../domain/phrases.js";
import { errorRateOf, type Latency, latencyKey, loadOf, numberAt, type Point } from "../domain/point.js";
import { fixedPromptLen } from "../domain/scenario.js";
import { formatBound, holds, limitAt, type RequestLimit, type Slo, type SloTerm } from "../domain/slo.js";
import { clamp, mean, percentile, sum, withoutNaN } from "../math/stats.js";
import { requestsNeeded } from "./confidence.js";

/** The true value lies from `low` to `high`. `value` is absent when the data gives only one side. */
export interface MetricReading {
  readonly value?: number;
  readonly low: number;
  readonly high: number;
}

const UNKNOWN: MetricReading = { low: 0, high: Number.POSITIVE_INFINITY };

/** Past the last stated percentile, the remaining tail is taken to thin out with this power of the latency. */
const TAIL_POWER = 2;

function exactly(value: number | undefined): MetricReading {
  return value === undefined || Number.isNaN(value) ? UNKNOWN : { value, low: value, high: value };
}

export function readTerm(measurement: Measurement, term: SloTerm, slo: Slo): MetricReading {
  const { point, timings } = measurement;
  switch (term.kind) {
    case "error_rate":
      // Failures out of an unknown number of requests are a share above 0, and of unknown size.
      if (point.failed_requests && errorRateOf(point) === undefined)
        return { low: Number.MIN_VALUE, high: 1 };
      return exactly(timings ? failedCount(timings) / timings.ttftMs.length : errorRateOf(point));
    case "tok_s_per_user":
      return exactly(tokSPerUserOf(point));
    case "pass_rate": {
      const reading = readPassRate(measurement, slo.requestLimits);
      if (reading.value === undefined || holds(term, reading.value)) return reading;
      // A point must not fail only because of the tail that is assumed beyond its last percentile.
      const { value = 0 } = readPassRate(measurement, slo.requestLimits, Number.POSITIVE_INFINITY);
      return holds(term, value) ? { low: reading.low, high: reading.high } : reading;
    }
    case "latency": {
      const exact = timings && statisticOfRequests(timings, term.latency, term.statistic);
      if (exact !== undefined) return exactly(exact);
      if (term.statistic === "mean") return exactly(numberAt(point, term.key));
      return readPercentile(point, term.latency, term.statistic);
    }
  }
}

/** Why the repeats are too small a sample for the SLO's percentiles or pass rate. Results that state no count are taken as they stand. */
export function tooFewRequests(repeats: readonly Measurement[], slo: Slo): string | undefined {
  const terms = slo.terms.filter(
    (term) =>
      term.kind === "pass_rate" ||
      (term.kind === "latency" && term.latency !== "itl" && term.statistic !== "mean"),
  );
  const requests = sum(repeats.map(({ point }) => point.num_requests ?? Number.POSITIVE_INFINITY));
  const needed = terms.length > 0 ? requestsNeeded({ ...slo, terms }) : 0;
  if (requests >= needed) return undefined;
  return `it rests on ${counted(requests, "request")}, and this SLO takes at least ${needed}`;
}

/** In a percentile, a failed request counts as slower than any other: refusing work must not improve it. */
function statisticOfRequests(
  timings: Timings,
  latency: Latency,
  statistic: number | "mean",
): number | undefined {
  const successes = withoutNaN(samplesOf(timings, latency));
  if (successes.length === 0) return undefined;
  if (statistic === "mean") return mean(successes);
  const all = new Float64Array(successes.length + (latency === "itl" ? 0 : failedCount(timings)));
  all.fill(Number.POSITIVE_INFINITY).set(successes);
  return percentile(all, statistic);
}

/** Ascending by percent; the minimum counts as p0 and the maximum as p100. */
export function statedPercentiles(point: Point, latency: Latency): { percent: number; ms: number }[] {
  const stated: { percent: number; ms: number }[] = [];
  for (const key in point) {
    const ms = point[key];
    if (typeof ms !== "number" || !key.startsWith(`${latency}_`) || !key.endsWith("_ms")) continue;
    const part = key.slice(latency.length + 1, -3);
    const percent =
      part === "min" ? 0 : part === "max" ? 100 : part[0] === "p" ? Number(part.slice(1)) : Number.NaN;
    if (!Number.isNaN(percent)) stated.push({ percent, ms });
  }
  return stated.sort((a, b) => a.percent - b.percent);
}

/** A missing percentile is interpolated linearly, which overstates a long tail and so errs on the safe side. */
export function readPercentile(point: Point, latency: Latency, percent: number): MetricReading {
  const stated = statedPercentiles(point, latency);
  const below = stated.findLast((known) => known.percent <= percent);
  const above = stated.find((known) => known.percent >= percent);
  if (!below || !above) return { low: below?.ms ?? UNKNOWN.low, high: above?.ms ?? UNKNOWN.high };
  if (below.percent === above.percent) return exactly(above.ms);
  const along = (percent - below.percent) / (above.percent - below.percent);
  const [low, high] = [Math.min(below.ms, above.ms), Math.max(below.ms, above.ms)];
  return { value: below.ms + along * (above.ms - below.ms), low, high };
}

/** The text for `pass_rate_limits`, which keeps a stored pass rate from being used under other limits. */
export function limitsText(limits: readonly RequestLimit[]): string {
  return limits.map(formatBound).sort().join(" ");
}

/** The share of requests within every limit. From percentiles, the bounds hold however the misses overlap. */
export function readPassRate(
  measurement: Measurement,
  limits: readonly RequestLimit[],
  tailPower = TAIL_POWER,
): MetricReading {
  const { point, timings } = withPromptLengths(measurement);
  const timed = (latency: Latency) => timings && withoutNaN(samplesOf(timings, latency)).length > 0;
  if (timings && limits.length > 0 && limits.every((limit) => timed(limit.latency))) {
    const sure = mean(requestPasses(timings, limits));
    if (timings.inputLen || limits.every(({ perTokenMs }) => !perTokenMs)) return exactly(sure);
    // Prompts of unknown lengths: the fixed part of the limit gives a bound, and their mean an estimate.
    const atMean = limits.map((limit) => ({ ...limit, limit: limitAt(limit, point.input_len) }));
    const value = point.input_len === undefined ? undefined : mean(requestPasses(timings, atMean));
    return { value, low: sure, high: 1 - failedCount(timings) / timings.ttftMs.length };
  }
  const succeeded = 1 - (errorRateOf(point) ?? 0);
  if (succeeded <= 0) return exactly(0);
  const shares = limits.map((limit) => shareWithin(point, limit, tailPower));
  const high = succeeded * Math.min(1, ...shares.map((share) => share.high));
  const sameLimits =
    limits.length === 0 || (point.pass_rate_limits ?? limitsText(limits)) === limitsText(limits);
  if (point.pass_rate !== undefined && sameLimits && point.pass_rate <= high) return exactly(point.pass_rate);
  if (limits.length === 0) return { low: 0, high };
  const low = succeeded * Math.max(0, 1 - shares.reduce((missed, share) => missed + 1 - share.low, 0));
  const estimates = shares.map((share) => share.value).filter(isNotNil);
  if (estimates.length < shares.length) return { low, high };
  return {
    value: clamp(
      estimates.reduce((all, share) => all * share, succeeded),
      low,
      high,
    ),
    low,
    high,
  };
}

/** A point's keys for its pass rate, or none without limits. */
export function passRateKeys(measurement: Measurement, limits: readonly RequestLimit[]): Point {
  if (limits.length === 0) return {};
  return { pass_rate: readPassRate(measurement, limits).value, pass_rate_limits: limitsText(limits) };
}

function shareWithin(point: Point, { perTokenMs, ...limit }: RequestLimit, tailPower: number): MetricReading {
  if (perTokenMs) {
    const atMean = shareWithin(
      point,
      { ...limit, limit: limitAt({ ...limit, perTokenMs }, point.input_len) },
      tailPower,
    );
    if (fixedPromptLen(point) !== undefined) return atMean;
    const value = point.input_len === undefined ? undefined : atMean.value;
    return { value, low: shareWithin(point, limit, tailPower).low, high: 1 };
  }
  const stated = statedPercentiles(point, limit.latency);
  if (stated.length === 0) return { low: 0, high: 1 };
  const within = stated.findLast((known) => holds(limit, known.ms));
  const beyond = stated.find((known) => !holds(limit, known.ms));
  const from = within ?? { percent: 0, ms: 0 };
  const percent = beyond
    ? from.percent + ((beyond.percent - from.percent) * (limit.limit - from.ms)) / (beyond.ms - from.ms || 1)
    : 100 - (100 - from.percent) * Math.min(from.ms / limit.limit, 0.999) ** tailPower;
  const high = (beyond?.percent ?? 100) / 100;
  return { value: percent / 100, low: Math.min(from.percent / 100, high), high };
}

/** Closed loop: output tokens/s over concurrency, as in MLPerf. Open loop: output length over mean end-to-end time. */
export function tokSPerUserOf(point: Point): number | undefined {
  const load = loadOf(point);
  const stated = numberAt(point, "tok_s_per_user");
  if (load?.kind === "concurrency") {
    const total = outputTokSOf(point);
    return total === undefined ? stated : total / load.value;
  }
  const e2eMs = numberAt(point, latencyKey("e2e", "mean")) ?? e2eFromParts(point);
  return point.output_len && e2eMs ? (1000 * point.output_len) / e2eMs : stated;
}

function e2eFromParts(point: Point): number | undefined {
  const [ttftMs, tpotMs] = [numberAt(point, "ttft_mean_ms"), numberAt(point, "tpot_mean_ms")];
  if (ttftMs === undefined || tpotMs === undefined || point.output_len === undefined) return undefined;
  return ttftMs + tpotMs * (point.output_len - 1);
}
