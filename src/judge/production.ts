/**
 * Whether an SLO held in production. A histogram gives bounds on a percentile and no more, so a term is met
 * only if its whole range is within the limit, and missed only if none of it is. Nothing is interpolated.
 * A request that the histograms leave out (see accounting.ts) may have missed every limit, which widens the range.
 */
import { max, sum } from "d3-array";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import type { Latency } from "../domain/point.js";
import {
  DEFAULT_ERROR_SHARE,
  formatBound,
  formatMetric,
  holds,
  limitAt,
  type RequestLimit,
  type Slo,
  type SloTerm,
} from "../domain/slo.js";
import { meanOf, type ProductionTraffic, type Served } from "../domain/traffic.js";
import { type Bin, type Bounds, quantileBounds, shareAbove, totalOf } from "../math/histogram.js";
import type { Account } from "./accounting.js";
import { requestsNeeded } from "./confidence.js";

export type Outcome = "met" | "not-met" | "unproven";

export interface TermCheck extends Bounds {
  readonly term: SloTerm;
  readonly status: Outcome;
  /** Why it is not met. */
  readonly reason?: string;
}

/** What the engines counted, and the requests that are in none of their counts. */
type Arrived = Served & Partial<Pick<Account, "unaccounted" | "stillWaiting">>;

const UNBOUNDED = Number.POSITIVE_INFINITY;
/** A few slow requests in a quiet window show no more than a few fast ones would. */
const FEWEST_TO_MISS = 20;
/** A histogram still gives a mean when it lacks this share of the requests, as at the edges of a window. */
const NEGLIGIBLE_SHARE = 0.01;

export function judgeProduction(
  { served, queryWarnings }: Pick<ProductionTraffic, "served" | "queryWarnings">,
  slo: Slo,
  account?: Account,
): { status: Outcome; checks: TermCheck[]; reasons: string[]; warnings: string[] } {
  const { unaccounted = [], stillWaiting, outages = [] } = account ?? {};
  const counts = account?.served ?? served;
  const checks = checkTerms({ ...counts, unaccounted, stillWaiting }, slo);
  const withoutThem = checkTerms(counts, slo);
  const reasonsFor = (status: Outcome, among: TermCheck[]) =>
    among.flatMap((check) => (check.status === status && check.reason) || []);
  const causes = unaccounted.map(({ cause }) => cause);
  const sent = Math.round(counts.requests + counts.failures);
  const misses = reasonsFor("not-met", checks);
  if (misses.length > 0 && sent >= FEWEST_TO_MISS)
    return { status: "not-met", checks, reasons: [...misses, ...outages, ...causes], warnings: [] };

  const needed = Math.max(FEWEST_TO_MISS, requestsNeeded(slo));
  const isAffected = checks.some(({ status }, i) => status !== withoutThem[i]?.status);
  const reasons = [
    ...outages,
    ...(isAffected ? causes : []),
    sent < needed &&
      `the window holds ${counted(sent, "request")}, and the SLO takes ${formatNumber(needed)} to show; give a longer --window`,
    ...misses,
    ...reasonsFor("unproven", withoutThem),
    ...queryWarnings.map((warning) => `Prometheus's answer may be partial (${warning})`),
  ].filter((reason) => reason !== false);
  const status = isAffected || reasons.length > 0 ? "unproven" : "met";
  return {
    status,
    checks,
    reasons,
    warnings: isAffected ? [] : causes.map((cause) => `Counted as misses: ${cause}.`),
  };
}

export function checkTerms(served: Arrived, slo: Slo): TermCheck[] {
  return slo.terms.map((term) => {
    const bounds = boundsOf(term, served, slo);
    const status = statusOf(term, bounds);
    if (status === "met") return { term, ...bounds, status };
    const figure = `${term.name} is ${formatBounds(term, bounds)}`;
    const reason =
      status === "not-met"
        ? `${figure}, against a limit of ${formatMetric(term, term.limit)}`
        : whyUnproven(term, figure, bounds, served, slo);
    return { term, ...bounds, status, reason };
  });
}

function statusOf(term: SloTerm, { low, high }: Bounds): Outcome {
  if (term.kind === "latency" && term.statistic !== "mean") {
    // No time equals an edge exactly, so a limit on an edge has the whole bucket on one side.
    return high <= term.limit ? "met" : low >= term.limit ? "not-met" : "unproven";
  }
  if (holds(term, low) !== holds(term, high)) return "unproven";
  if (!holds(term, low)) return "not-met";
  // As with imported results, the server's silence does for the usual error budget, but proves no stricter one.
  return term.kind === "error_rate" && term.limit < DEFAULT_ERROR_SHARE ? "unproven" : "met";
}

/** An engine may or may not count a failed request among those that finished, so each bound assumes the worse. */
function lostShare({ requests, failures, aborts, unaccounted = [] }: Arrived): Bounds {
  const lost = failures + aborts;
  const absent = sum(unaccounted, (each) => each.requests);
  return {
    low: failures / (requests + lost || 1),
    high: (lost + absent) / (Math.max(requests, lost) + absent || 1),
  };
}

function boundsOf(term: SloTerm, served: Arrived, slo: Slo): Bounds {
  const lost = lostShare(served);
  const exactly = (value = Number.NaN) =>
    Number.isFinite(value) ? { low: value, high: value } : { low: 0, high: UNBOUNDED };
  switch (term.kind) {
    case "error_rate":
      return lost;
    case "tok_s_per_user": {
      const { outputLengths, e2e } = served;
      return exactly(isWhole(served, "outputLengths") ? (1000 * outputLengths.sum) / e2e.sum : undefined);
    }
    case "pass_rate": {
      // Whether the same requests missed each limit is unknown: the misses may all coincide, or none.
      const misses = [lost, ...slo.requestLimits.map((limit) => missShare(limit, served))];
      return {
        low: Math.max(0, 1 - sum(misses, ({ high }) => high)),
        high: 1 - (max(misses, ({ low }) => low) ?? 0),
      };
    }
    case "latency": {
      const { latency, statistic } = term;
      if (statistic === "mean") {
        const bins = binsOf(served, latency).filter(({ low, high }) => low > 0 || high < UNBOUNDED);
        return exactly(isWhole(served, latency) ? meanOf({ ...served[latency], bins }) : undefined);
      }
      // A request that was lost has missed every limit, whatever time the engine recorded for it.
      const share = statistic / 100;
      const worst = latency === "itl" ? share : share + lost.high;
      const bins = binsOf(served, latency);
      const waiting = latency === "ttft" || latency === "e2e" ? (served.stillWaiting ?? []) : [];
      return {
        low: quantileBounds([...bins, ...waiting], share).low,
        high: quantileBounds(bins, worst).high,
      };
    }
  }
}

function isWhole(served: Served, figure: Latency | "outputLengths"): boolean {
  return unseenOf(served, figure) <= NEGLIGIBLE_SHARE * served.requests && served[figure].bins.length > 0;
}

function singleTokens({ outputLengths }: Served): number {
  return totalOf(outputLengths.bins.filter(({ high }) => high <= 1));
}

function unseenOf(served: Served, figure: Latency | "outputLengths"): number {
  // An output of one token has no gap between tokens.
  return Math.max(0, served[figure].unseen - (figure === "itl" ? singleTokens(served) : 0));
}

function binsOf(served: Served, latency: Latency): Bin[] {
  const [{ bins }, unseen] = [served[latency], unseenOf(served, latency)];
  // vLLM records a TPOT of 0 for an output of one token, which has none.
  let undefinedOnes = latency === "tpot" ? singleTokens(served) : 0;
  const seen = bins.map((bin) => {
    const taken = bin.low === 0 ? Math.min(bin.count, undefinedOnes) : 0;
    undefinedOnes -= taken;
    return { ...bin, count: bin.count - taken };
  });
  const count = latency === "itl" ? unseen * (meanOf(served.outputLengths) ?? 1) : unseen;
  return [...seen, { low: 0, high: UNBOUNDED, count }].filter((bin) => bin.count > 0);
}

/**
 * For a limit that grows, split the prompts at any length. A miss either has a shorter prompt, or is slower than
 * the limit at that length; and a request that is slower than that has missed, unless its prompt is longer.
 */
function missShare(limit: RequestLimit, served: Served): Bounds {
  const times = binsOf(served, limit.latency);
  const strictest = shareAbove(times, limit.limit);
  if (!limit.perTokenMs) return strictest;
  const { bins, unseen } = served.promptLengths;
  const prompts = [...bins, { low: 0, high: UNBOUNDED, count: unseen }];
  const lengths = bins.flatMap(({ low, high }) => [low, high]).filter(Number.isFinite);
  const splits = lengths.map((length) => {
    const [slower, longer] = [shareAbove(times, limitAt(limit, length)), shareAbove(prompts, length)];
    return { low: slower.low - longer.high, high: slower.high + 1 - longer.low };
  });
  return {
    low: Math.max(0, ...splits.map(({ low }) => low)),
    high: Math.min(strictest.high, ...splits.map(({ high }) => high)),
  };
}

function whyUnproven(term: SloTerm, figure: string, { low, high }: Bounds, served: Served, slo: Slo): string {
  const latencies = term.kind === "pass_rate" ? slo.requestLimits : term.kind === "latency" ? [term] : [];
  const needs =
    term.kind === "tok_s_per_user" ? ["outputLengths" as const] : latencies.map(({ latency }) => latency);
  const lacking = needs.find((needed) => !isWhole(served, needed));
  if (lacking) {
    const what = lacking === "outputLengths" ? "output lengths" : lacking;
    const { bins, unseen } = served[lacking];
    if (bins.length > 0)
      return `some replicas did not report ${what}, which ${term.name} needs, for ${formatPercent(unseen / served.requests)} of the requests; keep it in the scrape of all of them, for the whole window`;
    const remedy =
      lacking === "tpot" ? "check a limit on itl with --slo, or upgrade it" : "keep it in the scrape";
    return `the engine does not report ${what}, which ${term.name} needs; ${remedy}`;
  }
  const withoutLosses = { ...served, failures: 0, aborts: 0 };
  if (statusOf(term, boundsOf(term, withoutLosses, slo)) === "met") {
    const remedy =
      term.kind === "error_rate"
        ? "if users cancel that many, allow for them with --slo"
        : "each counts as a miss";
    return `${figure}: ${formatPercent(lostShare(served).high)} of requests failed, or were given up by clients for an unknown reason; ${remedy}`;
  }
  if (term.kind === "error_rate")
    return `the engine does not count the requests that never reach it, so it cannot prove ${formatBound(term)}; check that at the gateway, and leave it out of --slo`;
  if (term.kind === "pass_rate")
    return `${figure}: histograms tell neither where in a bucket a request lies, nor which requests were slow; check percentiles with --slo`;
  const edges = [low, high].filter((edge) => edge > 0 && Number.isFinite(edge));
  return `${figure}, and the limit of ${formatMetric(term, term.limit)} is inside that bucket; give --slo a limit on its edge (${edges.join(" or ")})`;
}

/** "at most 250 ms", "250 to 500 ms". */
export function formatBounds(term: SloTerm, { low, high }: Bounds): string {
  const [from, to] = [formatMetric(term, low), formatMetric(term, high)];
  if (from === to) return from;
  if (high === UNBOUNDED) return low === 0 ? "unknown" : `above ${from}`;
  return low === 0 ? `at most ${to}` : `${from.replace(/ .*/, "")} to ${to}`;
}
