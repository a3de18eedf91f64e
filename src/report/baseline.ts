/**
 * The gain of the recommendation over today's configuration. Each objective has a relative standard
 * error; the log of their ratio has the root of both squared, which gives the 90% interval.
 */
import { findGpu } from "../catalog/gpus.js";
import { varyingKnobs } from "../core/cell.js";
import { isDefined } from "../core/collections.js";
import { outputTokSOf, TIE_SHARE } from "../core/objective.js";
import { columnsOf, loadOf, numberAt, type Point, partOf, type Value } from "../core/point.js";
import { mean, sum } from "../core/stats.js";
import { defaultKnobs } from "../measure/engines/launch.js";
import type { Interval, Ranked } from "../search/types.js";
import { engineOf } from "./deployment.js";
import type { Findings } from "./findings.js";
import { championOf, isWithinSlo } from "./points.js";

const Z_90 = 1.645;
/** Assumed: how much throughput differs between two sound runs. It counts as one repeat beside the real ones. */
const RUN_NOISE = 0.02;
/** The interquartile range of a normal distribution, in standard deviations. */
const IQR_SIGMAS = 1.349;

export type Comparison = {
  readonly source: "given" | "defaults";
  /** Settings of the baseline that no point states, so that nothing could be matched on them. */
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
  const { best, ranking } = answer;
  if (best === undefined) return undefined;
  const points = ranking.map(({ point }) => point);
  const stated = columnsOf(points);
  const varying = new Set(varyingKnobs(points));
  const given = partOf(baseline ?? {}, "knob");
  const source = baseline ? "given" : "defaults";
  const uncompared = Object.keys(given).filter((knob) => !stated.includes(knob));

  const matches = ranking.filter(({ point }) => {
    const wanted = { ...defaultsFor(point, findings), ...given };
    return stated.every((knob) => agrees(knob, point, wanted, varying.has(knob)));
  });
  const defaults = defaultsFor(best.point, findings);
  if (!baseline && ![...varying].some((knob) => defaults[knob] !== undefined)) return undefined;
  const nothingToMatch = uncompared.length > 0 && uncompared.length === Object.keys(given).length;
  const ranked = matches.includes(best) ? best : championOf(matches);
  if (ranked === undefined || nothingToMatch)
    return baseline && { source, uncompared, outcome: "not-measured" };
  if (ranked === best) return { source, uncompared, outcome: "same", ranked };
  if (ranked.result === "fail") return { source, uncompared, outcome: "misses", ranked };
  if (!isWithinSlo(ranked) || !ranked.objective || !best.objective) {
    return baseline && { source, uncompared, outcome: "not-measured" };
  }

  const ratio = best.objective / ranked.objective;
  const spread = Math.exp(Z_90 * Math.hypot(relativeError(best), relativeError(ranked)));
  const gain = { value: ratio - 1, low: ratio / spread - 1, high: ratio * spread - 1 };
  const isReal = gain.low > 0 && gain.value > TIE_SHARE;
  return { source, uncompared, outcome: isReal ? "gain" : "within-noise", ranked, gain };
}

function defaultsFor(point: Point, findings: Findings): Point {
  const engine = engineOf(point, findings);
  const gpu = point.gpu === undefined ? undefined : findGpu(point.gpu, findings.context);
  return engine ? defaultKnobs(engine.kind, gpu) : {};
}

/** Batch limits have a default that depends on the GPU; where that is unknown, a stated one is not the default. */
const HAS_A_DEFAULT = ["max_num_seqs", "max_num_batched_tokens"];
const ONE_IF_UNSTATED = ["tp", "pp", "dp"];

function agrees(knob: string, point: Point, wanted: Point, varies: boolean): boolean {
  const [value, target] = [point[knob] ?? (ONE_IF_UNSTATED.includes(knob) ? 1 : undefined), wanted[knob]];
  if (target === undefined) return value === undefined || !(varies && HAS_A_DEFAULT.includes(knob));
  const plain = (setting: Value | undefined) => String(setting).toLowerCase();
  return plain(value) === plain(target);
}

/** In open loop the objective is the offered rate, and n arrivals test a rate only to within 1 / √n. */
function relativeError({ point, repeats }: Ranked): number {
  if (loadOf(point)?.kind === "rate")
    return Math.max(RUN_NOISE, 1 / Math.sqrt(point.num_requests || Infinity));
  const values = repeats.map((repeat) => outputTokSOf(repeat.point)).filter(isDefined);
  const centre = mean(values);
  const [q1, q3] = [numberAt(point, "output_tok_s_q1"), numberAt(point, "output_tok_s_q3")];
  const quartileNoise =
    q1 !== undefined && q3 !== undefined && centre > 0 ? (q3 - q1) / IQR_SIGMAS / centre : 0;
  const squares = sum(values.map((value) => (value / centre - 1) ** 2));
  const count = Math.max(1, values.length);
  return Math.sqrt((Math.max(RUN_NOISE, quartileNoise) ** 2 + squares) / count / count);
}
