/**
 * The one standard that an imported run is held to, whichever tool wrote it. A figure that cannot be true becomes
 * unknown. A run that did not measure what it seems to gets a doubt, so that it can miss an SLO but never meet one.
 */
import { omitBy } from "es-toolkit";
import { formatNumber } from "../domain/phrases.js";
import { errorRateOf, LATENCIES, type Latency, type Point, roleOf } from "../domain/point.js";
import { speculates } from "../domain/serving.js";
import { DEFAULT_ERROR_SHARE } from "../domain/slo.js";
import { readPercentile, statedPercentiles } from "../judge/metric-reading.js";
import { fitOf, SLACK } from "./physics.js";
import { figuresOf, type Reading, type StatedRun, type Values, withDoubt } from "./stated-run.js";

/** Figures that were rounded or estimated apart may be off by this share. */
const ROUNDING_SHARE = 0.01;
/** A part of a run that is this small cannot hide much of its tail: at worst, its p95 is really a p94.5. */
const MINOR_SHARE = 0.1;
/** Medians do not add up as means do, so they may be this much further apart. */
const MEDIAN_SLACK = 1.25;

export function checked(stated: Values, { place, choices, timings }: StatedRun, reading: Reading): Values {
  const warn = (text: string) => reading.warn(`${place}: ${text}`);
  const values = withoutImpossible(stated, warn);
  const { impossible } = fitOf(values);
  const remedy = choices ? "correct the figure, or map its column to ignore" : "check the run";
  const broken = impossible && `${impossible} (${remedy})`;
  const doubted = withDoubt(values, broken, unfinished(values), ramp(values));
  const tpotMs = impossible ? undefined : higherTpotMs(values);
  if (tpotMs === undefined) return doubted;
  const problem = `its end-to-end times imply a TPOT of ${formatNumber(tpotMs)} ms, far above the one it states`;
  if (timings) return withDoubt(doubted, `${problem} (${remedy})`);
  warn(`${problem}, so its TPOT and ITL figures were left out`);
  const rest = omitBy(doubted, (_, key) => /^(?:tpot|itl)_.*_ms$/.test(key)) as Values;
  return values.e2e_mean_ms && values.ttft_mean_ms ? { ...rest, tpot_mean_ms: tpotMs } : rest;
}

/** TPOT by its definition, where the stated one is far lower, as when a tool divides by chunks that hold no token. */
function higherTpotMs(values: Values): number | undefined {
  const get = figuresOf(values);
  const statistic = values.e2e_mean_ms && values.ttft_mean_ms ? "mean" : "p50";
  const tpotOf = (e2eMs: number) => (e2eMs - get(`ttft_${statistic}_ms`)) / (get("output_len") - 1);
  const statedMs = get("tpot_mean_ms") || readPercentile(values, "tpot", 50).high;
  const slack = statistic === "mean" && values.tpot_mean_ms ? 1 + ROUNDING_SHARE : MEDIAN_SLACK;
  const e2eMs = get(`e2e_${statistic}_ms`);
  const isHigher = get("output_len") > 1 && tpotOf(e2eMs / slack) > statedMs * Math.exp(SLACK);
  return isHigher ? tpotOf(e2eMs) : undefined;
}

/**
 * A run that stops on the clock cuts off the requests in flight, which by Little's law number throughput × latency,
 * give or take twice the root of that. Any more were slower than those that finished.
 */
function unfinished(values: Values): string | undefined {
  const get = figuresOf(values);
  const cut = get("unfinished_requests");
  const sent = cut + (get("num_requests") || 0);
  const inFlight = (get("request_throughput") * (get("e2e_mean_ms") || get("e2e_p50_ms"))) / 1000 || 0;
  const explained = inFlight + 2 * Math.sqrt(inFlight) + DEFAULT_ERROR_SHARE * sent;
  if (!(cut > Math.min(explained, MINOR_SHARE * sent))) return undefined;
  return `${cut} of its ${sent} requests never finished, and are in no latency (run it for longer, or for a number of requests)`;
}

function ramp(values: Values): string | undefined {
  const get = figuresOf(values);
  if (!(get("ramp_end_rate") > 0 || get("ramp_s") > MINOR_SHARE * (get("duration_s") || 0))) return undefined;
  return "its load was a ramp, so its latencies belong to no one load (run it at a steady load)";
}

/** Benchmark tools make up their prompts unless told otherwise, so `mayBeRandom` decides where no data set is named. */
export function speculationDoubt(point: Point, mayBeRandom = false): string | undefined {
  const isRandom =
    point.workload === undefined ? mayBeRandom : /^(?:random|synthetic|generated)/i.test(`${point.workload}`);
  if (!isRandom || !(speculates(point) || point.draft_acceptance_length)) return undefined;
  return "speculation on random prompts says nothing of real acceptance (if they were real text, add --set workload=NAME)";
}

/** A figure that cannot be true could pass any SLO, so it becomes unknown, with the rest of its latency. */
function withoutImpossible(values: Values, warn: (text: string) => void): Values {
  const point = { ...values };
  const results = Object.keys(point).filter((key) => roleOf(key) === "result" && !key.startsWith("send_lag"));
  const leaveOut = (keys: readonly string[], problem: string | undefined, what: string) => {
    if (problem === undefined) return;
    for (const key of keys) delete point[key];
    if (errorRateOf(values) !== 1) warn(`${problem}, so ${what} left out`);
  };
  const negative = (key: string) =>
    Number(point[key]) < 0 ? `${key} is negative (${point[key]})` : undefined;
  for (const latency of LATENCIES) {
    const keys = results.filter((key) => key.startsWith(`${latency}_`));
    const zero =
      keys.length > 0 && keys.every((key) => point[key] === 0) ? `every ${latency} figure is 0` : undefined;
    const problem = keys.map(negative).find(Boolean) ?? zero ?? crossing(point, latency);
    leaveOut(keys, problem, `this run's ${latency} figures were`);
  }
  for (const key of results) leaveOut([key], negative(key), "it was");
  if ((errorRateOf(point) ?? 0) > 1) warn("more requests failed than were sent; check the counts");
  return point;
}

function crossing(point: Values, latency: Latency): string | undefined {
  const stated = statedPercentiles(point, latency);
  const i = stated.findIndex(({ ms }, k) => ms > (stated[k + 1]?.ms ?? ms) * (1 + ROUNDING_SHARE));
  const inWords = stated.slice(i, i + 2).map(({ percent, ms }) => {
    return `${latency} ${{ 0: "min", 100: "max" }[percent] ?? `p${percent}`} (${formatNumber(ms)} ms)`;
  });
  return i < 0 ? undefined : inWords.join(" is above ");
}
