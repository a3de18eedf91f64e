/**
 * The gain of the recommendation over the reference: today's configuration, or else the engine's defaults.
 *
 * After a search, the model compares the two cells at the edge of the SLO, because the winner's proof keeps a margin
 * and the reference's short trials may have run anywhere near its capacity. Otherwise their best points are compared.
 * Each objective then has a relative standard error; the log of their ratio has the root of both squared.
 */

import { isNotNil } from "es-toolkit";
import type { FailureCause } from "../../domain/measurement.js";
import { outputTokSOf, TIE_SHARE } from "../../domain/objective.js";
import { loadOf, numberAt, type Point, setupOf } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import type { Evidence } from "../../judge/judge.js";
import { mean, sum } from "../../math/stats.js";
import type { Interval } from "../../model/types.js";
import { isCell, matchReference } from "./baseline-match.js";
import type { Findings } from "./findings.js";
import { championOf, crashesOf, isPlanned, isWithinSlo, originOf } from "./points.js";

export const Z_90 = 1.645;
/** Assumed: the relative spread of throughput between runs. It is pooled with the repeats' own, as one more of them. */
export const RUN_NOISE = 0.02;
/** The interquartile range of a normal distribution, in standard deviations. */
const IQR_SIGMAS = 1.349;
/** Assumed: a likely gain of this size is worth more trials, so it is no reason to stay as one is, even if unsettled. */
const WORTH_SETTLING = 0.1;

export type Comparison = {
  readonly source: "given" | "defaults";
  /** Settings that only one side states, and whose default is not known. */
  readonly uncompared: readonly string[];
} & (
  | { readonly outcome: "not-measured"; readonly failure?: FailureCause }
  /** `same`: the recommendation is the reference's cell. `misses`: no load of it is within the SLO. */
  | { readonly outcome: "same" | "misses"; readonly ranked: Ranked }
  | Gain
);

export interface Gain {
  readonly outcome: "gain" | "within-noise" | "loss";
  readonly gain: Interval;
  /** The reference at the load that was compared. */
  readonly against: Point;
  /** Where the model made the comparison: the recommended cell at the edge of the SLO, which is above its proof. */
  readonly edge?: Point;
  readonly evidence: Evidence;
  /** The reference's best point within the SLO, or its nearest miss. A plan may have neither. */
  readonly ranked?: Ranked;
}

/** With no reference, the engine's defaults stand in for one if they were measured beside something else. */
export function compareWithBaseline(findings: Findings): Comparison | undefined {
  const { baseline, answer, reference } = findings;
  const { best } = answer;
  if (best === undefined) return undefined;
  const { matches, uncompared, tellsApart } = matchReference(best, findings);
  if (!baseline && (!tellsApart || uncompared.length > 0)) return undefined;
  const about = { source: baseline ? "given" : "defaults", uncompared } as const;
  const ranked = matches.includes(best) ? best : championOf(matches);
  if (ranked === best) return { ...about, outcome: "same", ranked };

  // A reference that was launched only for its answers is in no ranking.
  const trials = findings.trials.filter(({ setup }) => reference && isCell(setup, reference));
  const isKnown = isPlanned(best, findings) || trials.some(({ outcome }) => outcome.kind === "measured");
  const cell = ranked ? needsModel(ranked, best, findings) && ranked.point : isKnown && reference;
  const modelled = cell && modelledGain(cell, best, findings);
  if (modelled) return { ...about, ...modelled, ranked };
  if (ranked?.result === "fail") return { ...about, outcome: "misses", ranked };
  if (!ranked?.objective || !isWithinSlo(ranked) || !best.objective) {
    const failure = crashesOf({ trials }).at(-1)?.cause;
    return baseline || reference ? { ...about, outcome: "not-measured", failure } : undefined;
  }

  const ratio = best.objective / ranked.objective;
  // A plan's figures have no noise, only the simulator's own error.
  const error = isPlanned(best, findings) ? 0 : Math.hypot(relativeError(best), relativeError(ranked));
  const spread = Math.exp(Z_90 * error);
  const gain = { value: ratio - 1, low: ratio / spread - 1, high: ratio * spread - 1 };
  const evidence = originOf(ranked);
  return { ...about, outcome: outcomeOf(gain), gain, against: ranked.point, evidence, ranked };
}

/** Whether slotune's own trials found the point, at loads of its choosing. A replay's rows state no basis. */
export function isSearched(best: Ranked, { trials }: Findings): boolean {
  return trials.length > 0 && best.repeats[0]?.basis !== undefined;
}

/** A closed loop measures its throughput, so a cell that passed at the most clients that it can hold needs no model. */
export function needsModel(other: Ranked, best: Ranked, findings: Findings): boolean {
  if (!isSearched(best, findings)) return false;
  const load = loadOf(other.point);
  if (load?.kind !== "concurrency" || !isWithinSlo(other)) return true;
  const edge = findings.models.capacity(setupOf(other.point), setupOf(best.point))?.setup.concurrency;
  return edge !== undefined && edge > load.value;
}

function modelledGain(cell: Point, best: Ranked, findings: Findings): Gain | undefined {
  const capacity = findings.models.capacity(setupOf(cell), setupOf(best.point));
  if (!capacity?.change) return undefined;
  const gain = reversed(capacity.change);
  const evidence = best.evidence === "simulated" ? best.evidence : capacity.evidence;
  const edge = findings.models.capacity(setupOf(best.point), setupOf(best.point))?.setup;
  return { outcome: outcomeOf(gain), gain, against: capacity.setup, edge, evidence };
}

/** From the change on going from one cell to another, that on going back. */
export function reversed({ value, low, high }: Interval): Interval {
  const back = (change: number) => 1 / (1 + change) - 1;
  return { value: back(value), low: back(high), high: back(low) };
}

function outcomeOf({ value, low, high }: Interval): Gain["outcome"] {
  if (Math.abs(value) <= TIE_SHARE) return "within-noise";
  return low > 0 ? "gain" : high < 0 ? "loss" : "within-noise";
}

/** Whether a user who runs the reference today has nothing to gain from a change. */
export function shouldKeep(comparison: Comparison, { densest }: Findings): boolean {
  if (comparison.outcome === "same") return true;
  // A cell that was chosen for its cheaper fleet is worth having at any gain per GPU.
  if (!("gain" in comparison) || comparison.outcome === "gain" || densest) return false;
  const { gain, ranked } = comparison;
  return gain.value < WORTH_SETTLING && ranked !== undefined && isWithinSlo(ranked);
}

/** In open loop the objective is the offered rate, and n arrivals test a rate only to within 1 / √n. */
function relativeError({ point, repeats }: Ranked): number {
  if (loadOf(point)?.kind === "rate")
    return Math.max(RUN_NOISE, 1 / Math.sqrt(point.num_requests || Infinity));
  const values = repeats.map((repeat) => outputTokSOf(repeat.point)).filter(isNotNil);
  const centre = mean(values);
  const [q1, q3] = [numberAt(point, "output_tok_s_q1"), numberAt(point, "output_tok_s_q3")];
  const quartileNoise =
    q1 !== undefined && q3 !== undefined && centre > 0 ? (q3 - q1) / IQR_SIGMAS / centre : 0;
  const squares = sum(values.map((value) => (value / centre - 1) ** 2));
  const count = Math.max(1, values.length);
  return Math.sqrt((Math.max(RUN_NOISE, quartileNoise) ** 2 + squares) / count / count);
}
