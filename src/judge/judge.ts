/** Decides whether the repeats of one cell and load meet an SLO. */

import { group } from "d3-array";
import { isNotNil, minBy } from "es-toolkit";
import { setupKey } from "../domain/cell.js";
import {
  type Measurement,
  poolTimings,
  summarise,
  type Timings,
  withPromptLengths,
} from "../domain/measurement.js";
import { counted, formatNumber } from "../domain/phrases.js";
import { errorRateOf, loadOf, numberAt, type Point, partOf } from "../domain/point.js";
import {
  DEFAULT_ERROR_SHARE,
  formatBound,
  formatMetric,
  headroomOf,
  holds,
  type Slo,
  type SloTerm,
} from "../domain/slo.js";
import { mean, median } from "../math/stats.js";
import { proves } from "./bound.js";
import { decide } from "./confidence.js";
import { divergenceFault, divergenceFaults, worstDivergence } from "./divergence.js";
import { type MetricReading, readTerm, tooFewRequests } from "./metric-reading.js";
import { lacksTokens, peakRateOf } from "./saturation.js";
import { unsteadiness } from "./stability.js";

/** `likely`: passes on an estimate, or on too little evidence. `unknown`: the data lacks the metric. */
export type Result = "pass" | "likely" | "unknown" | "fail";
export type Evidence = "measured" | "interpolated" | "simulated" | "fitted";

export interface Check {
  readonly term: SloTerm;
  readonly result: Result;
  /** Absent where the data lacks the metric. With `isBound`, only a neighbouring percentile. */
  readonly value?: number;
  readonly isBound?: boolean;
  readonly evidence: Evidence;
  /** The share of the limit left unused; negative past it. */
  readonly headroom?: number;
}

export interface Judgement {
  /** Stands for all the repeats: their pooled requests, or the median of each result. */
  readonly point: Point;
  readonly repeats: readonly Measurement[];
  readonly result: Result;
  readonly evidence: Evidence;
  readonly checks: readonly Check[];
  /** The check with the least headroom. */
  readonly binding?: Check;
  readonly saturated: boolean;
  /** Why the result is not `pass`, in plain words. */
  readonly reasons: readonly string[];
}

const BEST_TO_WORST: readonly Result[] = ["pass", "likely", "unknown", "fail"];

/** One judgement for each cell and load, in order of first appearance. All must be of one scenario. */
export function judgeAll(measurements: readonly Measurement[], slo: Slo): Judgement[] {
  const groups = group(measurements, ({ point, basis }) => `${basis} ${setupKey(point)}`);
  const faultOf = divergenceFaults(measurements, slo);
  return [...groups.values()].map((repeats) => {
    const judgement = judge(repeats, slo);
    const fault = faultOf(judgement.point);
    return fault === undefined ? judgement : failed(judgement, fault);
  });
}

/** The judgement of a point whose cell fails at any load, for this reason. */
export function failed(judgement: Judgement, reason: string): Judgement {
  return { ...judgement, result: "fail", reasons: [reason] };
}

export function judge(measurements: readonly Measurement[], slo: Slo): Judgement {
  const judgement = judgeFigures(measurements, slo);
  const { result, repeats, reasons } = judgement;
  const basis = repeats[0]?.basis;
  const tooFew = basis === undefined && tooFewRequests(repeats, slo);
  const doubts: [Result, string][] = [];
  if (result === "fail") return judgement;
  if (tooFew) doubts.push(["likely", tooFew]);
  if (basis === "simulated") doubts.push(["likely", "it is simulated, not measured"]);
  if (basis === "live") doubts.push(...liveDoubts(combineRepeats(repeats), repeats, slo));
  return {
    ...judgement,
    ...verdictOf([...reasons.map((reason): [Result, string] => [result, reason]), ...doubts]),
  };
}

/** The worst of the findings, with its reasons first. */
function verdictOf(findings: readonly [Result, string][]): Pick<Judgement, "result" | "reasons"> {
  const worstFirst = findings.toSorted(([a], [b]) => BEST_TO_WORST.indexOf(b) - BEST_TO_WORST.indexOf(a));
  const result = worstFirst[0]?.[0] ?? "pass";
  const reasons = worstFirst
    .filter(([kind]) => result !== "fail" || kind === "fail")
    .map(([, reason]) => reason);
  return { result, reasons };
}

/** By the figures alone, leaving aside how much evidence they are. This never makes an answer `met`. */
export function judgeFigures(measurements: readonly Measurement[], slo: Slo): Judgement {
  const repeats = measurements.map(withPromptLengths);
  const together = combineRepeats(repeats);
  const { point, timings, basis } = together;
  const terms = slo.terms.map((term) => {
    const whole = readTerm(together, term, slo);
    const isPooled = timings || (term.kind === "error_rate" && resultOf(term, whole) === "fail");
    // Repeats may state different percentiles, so each is read by itself before the median is taken.
    const readings = isPooled ? [whole] : repeats.map((repeat) => readTerm(repeat, term, slo));
    return { check: check(term, readings, basis === "simulated"), readings };
  });
  const checks = terms.map((entry) => entry.check);
  const findings = terms
    .filter((entry) => entry.check.result !== "pass")
    .map((entry): [Result, string] => [entry.check.result, explain(entry.check, entry.readings)]);

  const wrongAnswers = divergenceFault(repeats, slo);
  if (wrongAnswers) findings.push(["fail", wrongAnswers]);

  const peakRates = repeats.map(peakRateOf).filter(isNotNil);
  const behind = peakRates.length;
  const saturated = behind * 2 >= repeats.length;
  if (errorRateOf(point) === 1 || point.output_tok_s === 0)
    findings.unshift(["fail", "no request succeeded"]);
  else if (saturated) {
    const rate = formatNumber(median(peakRates));
    findings.push(["fail", `saturated: it finished ${rate} of ${point.request_rate} requests/s`]);
  } else if (behind > 0) findings.push(["likely", `${behind} of ${repeats.length} repeats were saturated`]);

  if (!findings.some(([result]) => result === "fail")) {
    const short = repeats.find((repeat) => lacksTokens(repeat.point))?.point.output_tok_s;
    if (short !== undefined) {
      const causes = "it was saturated, or its outputs were shorter than output_len";
      findings.push([
        "unknown",
        `its ${formatNumber(short)} tok/s fall short of the offered load: ${causes}`,
      ]);
    }
    const doubt = repeats.find((repeat) => repeat.point.doubt !== undefined)?.point.doubt;
    if (doubt !== undefined) findings.push(["likely", String(doubt)]);
  }
  const estimated = checks.some(({ evidence }) => evidence === "interpolated");
  return {
    point,
    repeats,
    ...verdictOf(findings),
    evidence: basis === "simulated" ? "simulated" : estimated ? "interpolated" : "measured",
    checks,
    binding: minBy(
      checks.filter(
        ({ term, headroom }) => headroom !== undefined && (term.kind !== "error_rate" || headroom < 1),
      ),
      ({ headroom }) => headroom ?? 1,
    ),
    saturated,
  };
}

/** Whether these trials would be a proof on a real server. A search on simulated servers ends with one too. */
export function isProven(repeats: readonly Measurement[], slo: Slo): boolean {
  return (
    judge(
      repeats.map((repeat) => ({ ...repeat, basis: "live" })),
      slo,
    ).result === "pass"
  );
}

/** The median of each result, with counts added up, and latencies from the pooled requests where all are known. */
export function combineRepeats(repeats: readonly Measurement[]): Measurement {
  const [first] = repeats;
  if (first === undefined) throw new RangeError("nothing to judge");
  if (repeats.length === 1) return first;
  const results: Record<string, number> = {};
  for (const key of new Set(repeats.flatMap(({ point }) => Object.keys(partOf(point, "result"))))) {
    const values = repeats.map(({ point }) => numberAt(point, key)).filter(isNotNil);
    const isTotal = ["num_requests", "failed_requests", "duration_s"].includes(key);
    if (values.length > 0) results[key] = isTotal ? values.reduce((a, b) => a + b) : median(values);
  }
  const divergence = worstDivergence(repeats);
  if (divergence !== undefined) results.divergence = divergence;
  const errorRates = repeats.map(({ point }) => errorRateOf(point));
  const isCounted = repeats.every(
    ({ point }) => point.num_requests !== undefined && point.error_rate === undefined,
  );
  // Without counts to add up, each repeat weighs the same, and one that states no failures had none.
  const errors = !isCounted &&
    errorRates.some(isNotNil) && {
      failed_requests: undefined,
      error_rate: mean(errorRates.map((rate) => rate ?? 0)),
    };
  const known = repeats.map(({ timings }) => timings).filter(isNotNil);
  const timings = known.length === repeats.length ? poolTimings(known) : undefined;
  const point = {
    ...first.point,
    ...results,
    ...errors,
    ...(timings && summarise(timings)),
    repeats: repeats.length,
  };
  return { point, timings, basis: first.basis };
}

function check(term: SloTerm, readings: readonly MetricReading[], simulated: boolean): Check {
  const results = readings.map((reading) => resultOf(term, reading));
  const count = (...kinds: Result[]) => results.filter((result) => kinds.includes(result)).length;
  const values = readings.map(({ value }) => value).filter(isNotNil);
  // With no value, the neighbouring percentile that settles the term is shown in its place.
  const bounds = readings.flatMap(({ low, high }, i) => {
    if (results[i] === "unknown" || term.kind === "error_rate") return [];
    return [(results[i] === "fail") === term.operator.startsWith("<") ? low : high];
  });
  const shown = values.length > 0 ? values : bounds;
  const value = shown.length > 0 ? median(shown) : undefined;

  let result: Result = "likely";
  if (count("fail") > count("pass", "likely") || (value !== undefined && !holds(term, value)))
    result = "fail";
  else if (count("unknown") === results.length) result = "unknown";
  else if (count("pass") === results.length) result = "pass";

  const exact = readings.every((reading) => reading.value === undefined || reading.low === reading.high);
  const isBound = values.length === 0 && value !== undefined;
  const evidence = simulated ? "simulated" : exact && !isBound ? "measured" : "interpolated";
  return {
    term,
    result,
    value,
    isBound,
    evidence,
    headroom: value === undefined ? value : headroomOf(term, value),
  };
}

function resultOf(term: SloTerm, { value, low, high }: MetricReading): Result {
  if (term.kind === "error_rate" && value === undefined) {
    // Most tools state failures only when there are some. That does for the usual budget, but proves no stricter one.
    return low > 0 ? "unknown" : term.limit >= DEFAULT_ERROR_SHARE ? "pass" : "likely";
  }
  if (holds(term, low) === holds(term, high)) return holds(term, low) ? "pass" : "fail";
  if (value === undefined) return "unknown";
  return holds(term, value) ? "likely" : "fail";
}

function explain(
  { term, result, value, isBound, evidence }: Check,
  readings: readonly MetricReading[],
): string {
  if (value === undefined) return `the data does not state ${term.name}`;
  if (!Number.isFinite(value)) return `too many requests failed for ${formatBound(term)}`;
  const side = term.operator.startsWith("<") === (result === "fail") ? "at least " : "at most ";
  const amount = `${isBound ? side : evidence === "interpolated" ? "about " : ""}${formatMetric(term, value)}`;
  if (result === "fail")
    return `${term.name} is ${amount}, against a limit of ${formatMetric(term, term.limit)}`;
  const silent = readings.filter((reading) => resultOf(term, reading) === "unknown").length;
  if (silent > 0)
    return `${silent} of its ${readings.length} repeats cannot show whether ${formatBound(term)} holds`;
  if (readings.length > 1 && evidence !== "interpolated")
    return `its repeats fall on both sides of ${formatBound(term)}`;
  return `${term.name} is interpolated (${amount}), and the stated percentiles do not prove ${formatBound(term)}`;
}

function liveDoubts(
  { point, timings }: Measurement,
  repeats: readonly Measurement[],
  slo: Slo,
): [Result, string][] {
  if (repeats.some((repeat) => repeat.timings && decide(repeat.timings, slo) === "fail")) {
    return [["fail", "one of its repeats clearly missed the SLO"]];
  }
  const doubts: [Result, string][] = [];
  const confirmation = repeats.findLast(({ confirms }) => confirms);
  const isProof = (requests: Timings | undefined) =>
    requests !== undefined && proves(requests, slo, loadOf(point));
  // Two launches may differ in speed, which in their pooled requests looks like one long swing. The confirmation
  // may then prove it alone, but by the stricter rule, since this is a second chance.
  const isPlainly = (requests: Timings | undefined) =>
    requests && decide(requests, slo) === "pass" && isProof(requests);
  const latest = (confirmation ?? repeats.at(-1))?.timings;
  const unsteady = latest && unsteadiness(point, latest, slo);
  if (unsteady) doubts.push(["likely", unsteady]);
  if (!timings || !(isProof(timings) || isPlainly(confirmation?.timings))) {
    const requests = counted(timings?.ttftMs.length ?? 0, "request");
    doubts.push(["likely", `${requests} are too few to prove the SLO at this margin`]);
  }
  if (!confirmation) doubts.push(["likely", "it has not been confirmed by a repeat"]);
  else if (["fail", "unknown"].includes(judgeFigures([confirmation], slo).result)) {
    doubts.push(["likely", "the repeat meant to confirm it missed the SLO"]);
  }
  return doubts;
}
