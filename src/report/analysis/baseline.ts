/**
 * The gain of the recommendation over today's configuration. Each objective has a relative standard
 * error; the log of their ratio has the root of both squared, which gives the 90% interval.
 */

import { isNotNil } from "es-toolkit";
import { outputTokSOf, TIE_SHARE } from "../../domain/objective.js";
import { loadOf, numberAt } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import { mean, sum } from "../../math/stats.js";
import type { Interval } from "../../model/types.js";
import { matchBaseline } from "./baseline-match.js";
import type { Findings } from "./findings.js";
import { championOf, isWithinSlo } from "./points.js";

export const Z_90 = 1.645;
/** Assumed: the relative spread of throughput between runs. It is pooled with the repeats' own, as one more of them. */
export const RUN_NOISE = 0.02;
/** The interquartile range of a normal distribution, in standard deviations. */
const IQR_SIGMAS = 1.349;

export type Comparison = {
  readonly source: "given" | "defaults";
  /** Settings that only one side states, and whose default is not known. */
  readonly uncompared: readonly string[];
} & (
  | { readonly outcome: "not-measured" }
  /** `same`: the recommendation is the baseline's cell. `misses`: no load of it is within the SLO. */
  | { readonly outcome: "same" | "misses"; readonly ranked: Ranked }
  | { readonly outcome: "gain" | "within-noise"; readonly ranked: Ranked; readonly gain: Interval }
);

/** Without a baseline, the engine's defaults stand in for it, if they were measured beside something else. */
export function compareWithBaseline(findings: Findings): Comparison | undefined {
  const { baseline, answer } = findings;
  const { best } = answer;
  if (best === undefined) return undefined;
  const { matches, uncompared, tellsApart } = matchBaseline(best, findings);
  if (!baseline && (!tellsApart || uncompared.length > 0)) return undefined;
  const about = { source: baseline ? "given" : "defaults", uncompared } as const;
  const ranked = matches.includes(best) ? best : championOf(matches);
  if (ranked === best) return { ...about, outcome: "same", ranked };
  if (ranked?.result === "fail") return { ...about, outcome: "misses", ranked };
  if (!ranked?.objective || !isWithinSlo(ranked) || !best.objective)
    return baseline && { ...about, outcome: "not-measured" };

  const ratio = best.objective / ranked.objective;
  const spread = Math.exp(Z_90 * Math.hypot(relativeError(best), relativeError(ranked)));
  const gain = { value: ratio - 1, low: ratio / spread - 1, high: ratio * spread - 1 };
  const isReal = gain.low > 0 && gain.value > TIE_SHARE;
  return { ...about, outcome: isReal ? "gain" : "within-noise", ranked, gain };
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
