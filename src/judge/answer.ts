/** Ranks judged measurements, and says what they allow us to claim. */

import { maxBy } from "es-toolkit";
import type { Measurement } from "../domain/measurement.js";
import { type Objective, objectiveOf, resourceOf, TIE_SHARE } from "../domain/objective.js";
import { errorRateOf, gpusOf, loadOf, loadValueOf, numberAt, type Point } from "../domain/point.js";
import { scenarioOf } from "../domain/scenario.js";
import { holds, type RequestLimit, type Slo, type SloTerm } from "../domain/slo.js";
import { isProven, type Judgement, judgeAll } from "./judge.js";
import { statedPercentiles } from "./metric-reading.js";

export type Status = "met" | "not-met" | "unproven";

export interface Recommendation {
  readonly cell: string;
  readonly evidence: Judgement["evidence"];
  readonly point: Point;
}

/** A judged cell and load, with its place in the ranking. */
export interface Ranked extends Judgement {
  readonly cell: string;
  /** Output tokens/s per GPU or per dollar an hour; requests/s in their place when no length is known. */
  readonly objective?: number;
}

export interface Answer {
  readonly status: Status;
  /** Absent for `not-met`, and when nothing can be said. */
  readonly best?: Ranked;
  /** Within 1% of the best. */
  readonly ties: readonly Ranked[];
  /** For `unproven`: the best point that is proven. */
  readonly bestProven?: Ranked;
  /** For `not-met`. */
  readonly nearestMiss?: Ranked;
  /** Every judged point, by falling objective. */
  readonly ranking: readonly Ranked[];
}

/** The measurements must be of one scenario. */
export function answerOf(
  measurements: readonly Measurement[],
  slo: Slo,
  objective: Objective,
  nameOf: (point: Point) => string,
): Answer {
  return rankJudgements(judgeAll(measurements, slo), slo, objective, nameOf);
}

export function rankJudgements(
  judgements: readonly Judgement[],
  slo: Slo,
  objective: Objective,
  nameOf: (point: Point) => string,
): Answer {
  const worth = worthOf(
    judgements.map(({ point }) => point),
    objective,
  );
  const ranking: Ranked[] = judgements
    .map((judgement) => ({ ...judgement, cell: nameOf(judgement.point), objective: worth(judgement.point) }))
    .sort((a, b) => (b.objective ?? -1) - (a.objective ?? -1) || loadPerGpu(b) - loadPerGpu(a));

  const proven = leaders(ranking.filter(({ result }) => result === "pass"));
  const passing = leaders(ranking.filter(({ result }) => result === "pass" || result === "likely"));
  // A live run proves its winner. A higher load that it could not prove is no reason to withhold that.
  const provenLive = proven[0]?.repeats[0]?.basis === "live";
  // On simulated servers nothing is proven, but a short trial's luck must not win there either.
  const rehearsed = ranking.filter(
    ({ repeats }) =>
      repeats.some(({ basis, confirms }) => basis === "simulated" && confirms) && isProven(repeats, slo),
  );
  const [best, ...ties] = provenLive ? proven : rehearsed.length > 0 ? leaders(rehearsed) : passing;
  if (best?.result === "pass") return { status: "met", best, ties, ranking };
  if (best) return { status: "unproven", best, ties, bestProven: proven[0], ranking };

  const unknown = ranking.filter(({ result }) => result === "unknown");
  if (unknown.length > 0 || ranking.length === 0) {
    return { status: "unproven", best: unknown.find((entry) => looksWithin(entry, slo)), ties: [], ranking };
  }
  return { status: "not-met", ties: [], nearestMiss: maxBy(ranking, nearness), ranking };
}

/** Tokens where the points allow it; else requests, which rank one scenario's points in the same order. */
function worthOf(points: readonly Point[], objective: Objective): (point: Point) => number | undefined {
  const outputLen = scenarioOf(points).output_len;
  const inTokens = (point: Point) => objectiveOf({ ...point, output_len: outputLen }, objective);
  if (points.some((point) => inTokens(point) !== undefined)) return inTokens;
  return (point) => {
    const load = loadOf(point);
    const requestsS = load?.kind === "rate" ? load.value : point.request_throughput;
    const resource = resourceOf(point, objective);
    return requestsS !== undefined && resource ? requestsS / resource : undefined;
  };
}

function loadPerGpu({ point }: Ranked): number {
  return (loadValueOf(point) ?? 0) / gpusOf(point);
}

/** The first of a ranking and all that tie with it: proven ones first, then by headroom. */
function leaders(ranking: readonly Ranked[]): Ranked[] {
  const [first] = ranking;
  if (first?.objective === undefined) return first ? [first] : [];
  const floor = first.objective * (1 - TIE_SHARE);
  const headroom = ({ binding }: Ranked) => binding?.headroom ?? 0;
  return ranking
    .filter(({ objective = -1 }) => objective >= floor)
    .sort((a, b) => Number(b.result === "pass") - Number(a.result === "pass") || headroom(b) - headroom(a));
}

/** Where the SLO's own metric is missing: the point states some figure of that latency, and none is past the limit. */
function looksWithin({ point, checks }: Ranked, slo: Slo): boolean {
  const limits = checks.flatMap(({ term, result }): readonly (SloTerm | RequestLimit)[] => {
    if (result !== "unknown") return [];
    return term.kind === "pass_rate" ? slo.requestLimits : [term];
  });
  return limits.every((limit) => {
    if (!("latency" in limit)) return false;
    const central = statedPercentiles(point, limit.latency).filter(
      ({ percent }) => percent > 0 && percent <= 95,
    );
    const figures = [
      ...central.map(({ ms }) => ms),
      numberAt(point, `${limit.latency}_mean_ms`) ?? [],
    ].flat();
    return figures.length > 0 && figures.every((ms) => holds(limit, ms));
  });
}

function nearness({ point, binding, saturated }: Ranked): number {
  if (errorRateOf(point) === 1) return Number.NEGATIVE_INFINITY;
  const headroom = Math.max(binding?.headroom ?? 0, -Number.MAX_VALUE);
  return saturated ? Math.min(headroom, -1) : headroom;
}
