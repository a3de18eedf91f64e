/** Questions about the ranked points that several parts of the report ask. */

import { group } from "d3-array";
import { maxBy, minBy } from "es-toolkit";
import { cellKey } from "../../domain/cell.js";
import { GPU_COUNT_KNOBS } from "../../domain/knobs.js";
import type { FailureCause } from "../../domain/measurement.js";
import { objectiveOf } from "../../domain/objective.js";
import {
  errorRateOf,
  gpusOf,
  loadKeys,
  loadOf,
  loadValueOf,
  type Point,
  partOf,
  type Setup,
} from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import type { Evidence } from "../../judge/judge.js";
import { achievedRateOf } from "../../judge/saturation.js";
import type { Findings, TrialRecord } from "./findings.js";

/** The point that the report is about: the recommendation, or else the nearest miss. */
export function subjectOf({ answer }: Findings): Ranked | undefined {
  return answer.best ?? answer.nearestMiss;
}

export function isWithinSlo({ result }: Ranked): boolean {
  return result === "pass" || result === "likely";
}

/** The server fell behind or dropped requests, so the point's latencies and throughput describe no steady state. */
export function isOverloaded({ saturated, checks, point }: Ranked): boolean {
  const erred = checks.some(({ term, result }) => term.kind === "error_rate" && result === "fail");
  return saturated || erred || errorRateOf(point) === 1 || point.output_tok_s === 0;
}

/** The evidence for a point's load and throughput, which are measured even where its percentiles are interpolated. */
export function originOf({ evidence }: Ranked): Evidence {
  return evidence === "interpolated" ? "measured" : evidence;
}

/** The point's cell at another load, rounded to one that could be asked for. */
export function atLoad(point: Point, kind: "rate" | "concurrency", value: number): Setup {
  const rounded = kind === "rate" ? Number(value.toPrecision(3)) : Math.max(1, Math.round(value));
  return { ...partOf(point, "scenario", "knob", "price"), ...loadKeys({ kind, value: rounded }) };
}

/** Output tokens/s of the whole cell, counted as the objective counts them. */
export function tokSOf(point: Point, { scenario }: Findings): number | undefined {
  const perGpu = objectiveOf(point, "throughput", scenario.output_len ?? point.output_len);
  return perGpu === undefined ? undefined : perGpu * gpusOf(point);
}

/** Whether the point is a plan's prediction of its cell's capacity, rather than one load among several. */
export function isPlanned(ranked: Ranked, { source, answer }: Findings): boolean {
  return source.planIn?.(answer).includes(ranked) ?? false;
}

/** Whether the cell may hold more than this point, as no higher load of it is known to fail. */
export function mayHoldMore(ranked: Ranked, findings: Findings): boolean {
  return !isPlanned(ranked, findings) && failuresAround(ranked, findings).above === undefined;
}

/** The offered rate in open loop; otherwise the rate at which requests finished. */
export function requestRateOf(point: Point): number | undefined {
  const load = loadOf(point);
  return load?.kind === "rate" ? load.value : achievedRateOf(point);
}

/** The objective counts the offered rate; for an overloaded point, this scales it down to the rate achieved. */
export function servedBy(ranked: Ranked): number | undefined {
  const { objective, point } = ranked;
  const load = loadOf(point);
  if (!objective || load?.kind !== "rate" || !isOverloaded(ranked)) return objective;
  const achieved = achievedRateOf(point);
  return achieved === undefined ? undefined : objective * Math.min(1, achieved / load.value);
}

function bestWithinSlo(points: readonly Ranked[]): Ranked | undefined {
  return maxBy(points.filter(isWithinSlo), ({ objective }) => objective ?? 0);
}

/** The point that represents a cell: its best within the SLO, or else its nearest miss. */
export function championOf(points: readonly Ranked[]): Ranked | undefined {
  const nearness = (miss: Ranked) =>
    isOverloaded(miss) ? -Number.MAX_VALUE : (miss.binding?.headroom ?? -Number.MAX_SAFE_INTEGER);
  return bestWithinSlo(points) ?? maxBy(points, nearness);
}

/** Each cell's champion: the subject, then those within the SLO by falling objective, then the rest. */
export function championsOf(findings: Findings): Ranked[] {
  const subject = subjectOf(findings);
  const others = [...group(findings.answer.ranking, ({ cell }) => cell)]
    .flatMap(([cell, points]) => (cell === subject?.cell ? [] : (championOf(points) ?? [])))
    .sort(
      (a, b) => Number(isWithinSlo(b)) - Number(isWithinSlo(a)) || (b.objective ?? 0) - (a.objective ?? 0),
    );
  return subject ? [subject, ...others] : others;
}

/** The points of the same cell and kind of load, by rising load. */
export function curveOf({ cell, point }: Ranked, { answer }: Findings): { load: number; ranked: Ranked }[] {
  const kind = loadOf(point)?.kind;
  return answer.ranking
    .flatMap((ranked) => {
      const load = ranked.cell === cell && loadOf(ranked.point)?.kind === kind && loadValueOf(ranked.point);
      return load ? [{ load, ranked }] : [];
    })
    .sort((a, b) => a.load - b.load);
}

/** Trials that gave no point through a fault of the server's own, not of the host or the load generator. */
export function crashesOf({
  trials,
}: {
  readonly trials: readonly Pick<TrialRecord, "setup" | "outcome">[];
}): { setup: Setup; cause: FailureCause }[] {
  return trials.flatMap(({ setup, outcome }) =>
    outcome.kind === "failed" && outcome.cause !== "invalid" && outcome.cause !== "infrastructure"
      ? [{ setup, cause: outcome.cause }]
      : [],
  );
}

type Failure = Pick<Ranked, "point" | "reasons" | "evidence">;

/** The cell's failures on either side of a point. Latency need not rise with load, so both can exist. */
export function failuresAround(ranked: Ranked, findings: Findings): { above?: Failure; below: Failure[] } {
  const own = loadValueOf(ranked.point) ?? Number.NaN;
  const loadIn = ({ point }: Failure) => loadValueOf(point) ?? Number.NaN;
  const misses = curveOf(ranked, findings).flatMap((other) =>
    other.ranked.result === "fail" ? [other.ranked] : [],
  );
  const crashes = crashesOf(findings)
    .filter(
      ({ setup }) =>
        findings.nameOf(setup) === ranked.cell && loadOf(setup)?.kind === loadOf(ranked.point)?.kind,
    )
    .map(({ setup, cause }) => ({
      point: setup,
      reasons: [`its trial failed (${cause})`],
      evidence: originOf(ranked),
    }));
  const higher: Failure[] = [...misses, ...crashes].filter((failure) => loadIn(failure) > own);
  return { above: minBy(higher, loadIn), below: misses.filter((failure) => loadIn(failure) < own) };
}

/** The point without a knob, and without the GPU count if that follows from the knob. */
export function withoutKnob(point: Point, knob: string): Point {
  return { ...point, [knob]: undefined, ...(GPU_COUNT_KNOBS.includes(knob) && { gpus: undefined }) };
}

export function differOnlyIn(knob: string, a: Point, b: Point): boolean {
  return cellKey(withoutKnob(a, knob)) === cellKey(withoutKnob(b, knob));
}
