/** Oddities in the data that a careful reader would want pointed out. No point is dropped for them. */

import { group } from "d3-array";
import { isNotNil, minBy } from "es-toolkit";
import { ownKnobsOf, setupKey } from "../domain/cell.js";
import { outputTokSOf, TIE_SHARE } from "../domain/objective.js";
import { counted, formatLoad, formatNumber, formatPercent } from "../domain/phrases.js";
import { errorRateOf, loadOf, loadValueOf, numberAt, type Point } from "../domain/point.js";
import { formatMetric, type Slo } from "../domain/slo.js";
import type { Answer, Ranked } from "./answer.js";
import { requestsNeeded } from "./confidence.js";
import { readTerm } from "./metric-reading.js";

/** Latency differs by this factor between sound runs of one setup; throughput is steadier. */
const LATENCY_NOISE = 1.25;
const THROUGHPUT_NOISE = 1.1;
/** Loads closer than this factor differ by less than their arrivals do. */
const LOAD_NOISE = 1.1;
/** Of each kind. The rest are counted. */
const MOST_SHOWN = 8;

export const UNFINISHED =
  "The search has not finished, so a better point may be untried; tune resume continues it.";

export function dataWarnings(answer: Answer, slo: Slo): string[] {
  const cells = [...group(answer.ranking, (entry) => `${loadOf(entry.point)?.kind} ${entry.cell}`).values()]
    .map((entries) => entries.toSorted((a, b) => (loadValueOf(a.point) ?? 0) - (loadValueOf(b.point) ?? 0)))
    .sort((a, b) => Number(b[0]?.cell === answer.best?.cell) - Number(a[0]?.cell === answer.best?.cell));
  return [
    ...doubtsAboutBest(answer, slo),
    ...unsettledAbove(answer),
    ...capped(cells.flatMap(failedRequests), "cell", "with failed requests"),
    ...capped(cells.flatMap(nonMonotone), "point", "where latency falls as load rises"),
    ...capped(
      cells.flat().flatMap((entry) => disagreement(entry, slo)),
      "point",
      "whose repeats disagree",
    ),
  ];
}

function capped(warnings: readonly string[], noun: string, kind: string): string[] {
  const hidden = warnings.length - MOST_SHOWN;
  if (hidden <= 1) return [...warnings];
  return [...warnings.slice(0, MOST_SHOWN), `There are ${counted(hidden, `more ${noun}`)} ${kind}.`];
}

export const placeOf = ({ cell, point }: Ranked) => `${cell} at ${formatLoad(point)}`;

/** Those that weaken the verdict. */
export function doubtsAboutBest({ best, ranking }: Answer, slo: Slo): string[] {
  if (!best) return [];
  const warnings: string[] = [];
  const { point, repeats } = best;
  // The judge refuses too small a sample for a percentile. For a mean there is no such bound, so it is only pointed out.
  if (
    best.result === "pass" &&
    repeats[0]?.basis === undefined &&
    (point.num_requests ?? Number.POSITIVE_INFINITY) < requestsNeeded(slo)
  ) {
    warnings.push(
      `${placeOf(best)} rests on ${counted(point.num_requests ?? 0, "request")}; ` +
        `a mean of fewer than ${requestsNeeded(slo)} may be far off.`,
    );
  }
  if (best.objective === undefined)
    warnings.push("The points state no throughput, so they are ranked by load.");
  if (
    slo.requestLimits.length > 0 &&
    point.pass_rate !== undefined &&
    !point.pass_rate_limits &&
    !repeats[0]?.timings
  ) {
    warnings.push(
      "The stated pass_rate is taken to be for this SLO's limits; the data does not say which it used.",
    );
  }
  const guessed = repeats[0]?.basis === undefined ? [...ownKnobsOf(point), "variant"] : [];
  const unguessed = (other: Point) =>
    setupKey({ ...other, ...Object.fromEntries(guessed.map((knob) => [knob, undefined])) });
  const own = unguessed(point);
  const twin = ranking.find((other) => other.result === "fail" && unguessed(other.point) === own);
  if (twin) {
    const knobs = guessed.filter((knob) => twin.point[knob] !== point[knob]).join(" and ");
    warnings.push(
      `${placeOf(twin)} misses the SLO, and differs from the best only in ${knobs}. ` +
        "If that is no server setting, the two are repeats, and the best was lucky.",
    );
  }
  return warnings;
}

/** A live search aims its proof below the loads that it has seen pass, so there this is no news. */
function unsettledAbove({ best, ranking }: Answer): string[] {
  if (best?.result !== "pass") return [];
  const isSearched = (other: Ranked) => other.cell === best.cell && other.repeats[0]?.basis === "live";
  const higher = ranking.filter(({ objective = 0 }) => objective * (1 - TIE_SHARE) > (best.objective ?? 0));
  const unsettled = higher.find(
    (other) => ["unknown", "likely"].includes(other.result) && !isSearched(other),
  );
  return unsettled ? [`${placeOf(unsettled)} would serve more, but ${unsettled.reasons[0]}.`] : [];
}

function failedRequests(byLoad: readonly Ranked[]): string[] {
  const failures = byLoad
    .filter(({ checks }) =>
      checks.some(({ term, result }) => term.kind === "error_rate" && result === "fail"),
    )
    .map(({ point }) => {
      const share = errorRateOf(point) ?? 0;
      return `${share === 1 ? "all" : formatPercent(share)} at ${formatLoad(point)}`;
    });
  return failures.length > 0 ? [`Requests failed in ${byLoad[0]?.cell}: ${failures.join(", ")}.`] : [];
}

function nonMonotone(byLoad: readonly Ranked[]): string[] {
  // Latencies of a run that lost requests describe only the survivors.
  const sound = byLoad.filter(
    ({ checks }) => !checks.some((c) => c.term.kind === "error_rate" && c.result === "fail"),
  );
  return sound.flatMap((entry) => {
    for (const [position, { term, value, isBound }] of entry.checks.entries()) {
      if (term.kind !== "latency" || value === undefined || isBound || !Number.isFinite(value)) continue;
      const valueAt = ({ checks }: Ranked) => checks[position]?.value ?? Number.POSITIVE_INFINITY;
      const higher = sound.filter(
        ({ point }) => (loadValueOf(point) ?? 0) > (loadValueOf(entry.point) ?? 0) * LOAD_NOISE,
      );
      const faster = minBy(higher, valueAt);
      if (!faster || value <= valueAt(faster) * LATENCY_NOISE) continue;
      return [
        `${placeOf(entry)} is not monotone: ${term.name} is ${formatMetric(term, value)} there, but ` +
          `${formatMetric(term, valueAt(faster))} at ${formatLoad(faster.point)}. Repeat it before relying on either.`,
      ];
    }
    return [];
  });
}

function disagreement(entry: Ranked, slo: Slo): string[] {
  const range = (name: string, unit: string, noise: number, values: readonly (number | undefined)[]) => {
    const known = values.filter(isNotNil).filter(Number.isFinite);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    return high > low * noise
      ? [`${name} runs from ${formatNumber(low)} to ${formatNumber(high)} ${unit}`]
      : [];
  };
  const { repeats } = entry;
  const throughputs = repeats.flatMap(({ point }) => [
    loadOf(point)?.kind === "rate" ? undefined : outputTokSOf(point),
    numberAt(point, "output_tok_s_q1"),
    numberAt(point, "output_tok_s_q3"),
  ]);
  const spreads = [
    ...range("throughput", "tok/s", THROUGHPUT_NOISE, throughputs),
    ...slo.terms
      .filter(({ kind }) => kind === "latency" && repeats.length > 1)
      .flatMap((term) =>
        range(
          term.name,
          "ms",
          LATENCY_NOISE,
          repeats.map((repeat) => readTerm(repeat, term, slo).value),
        ),
      ),
  ];
  return spreads.length > 0 ? [`The repeats of ${placeOf(entry)} disagree: ${spreads.join("; ")}.`] : [];
}
