/** What a demand needs in replicas and GPUs, and what tokens cost. */

import { group } from "d3-array";
import { isNotNil, maxBy } from "es-toolkit";
import { gpusOf, loadOf, type Point } from "../../domain/point.js";
import { DEFAULT_HEADROOM, fleetRateOf, replicasFor } from "../../domain/routing.js";
import type { Ranked } from "../../judge/answer.js";
import { cellPriceOf } from "../../study/hardware.js";
import type { Findings } from "./findings.js";
import { isWithinSlo, requestRateOf, tokSOf } from "./points.js";

export interface Fleet {
  readonly ranked: Ranked;
  /** Requests/s that one replica served. */
  readonly replicaRate: number;
  readonly replicas: number;
  readonly gpus: number;
  /** From a closed-loop point, whose clients wait their turn: real arrivals queue sooner. */
  readonly isEstimate: boolean;
  readonly pricePerHour?: number;
}

export interface Sizing {
  readonly demand: number;
  /** The share of each replica left unused. */
  readonly headroom: number;
  /** Of the recommendation. Absent when its request rate is not known. */
  readonly recommended?: Fleet;
  /** Each cell's smallest fleet, by rising GPUs. Beside a proven recommendation, only proven points count. */
  readonly byCell: readonly Fleet[];
}

export function sizingOf(findings: Findings): Sizing | undefined {
  const { demand, demand_headroom: headroom = DEFAULT_HEADROOM } = findings.study;
  const { best, ranking } = findings.answer;
  if (demand === undefined || best === undefined) return undefined;
  const sized = (ranked: Ranked) => fleetOf(ranked, findings);
  const capacity = ({ replicas, replicaRate }: Fleet) => replicas * replicaRate;
  const isRecommended = ({ ranked }: Fleet) => Number(ranked.cell === best.cell);
  const usable = ranking.filter(
    (ranked) => ranked.result === "pass" || (best.result !== "pass" && isWithinSlo(ranked)),
  );
  const byCell = [...group(usable.map(sized).filter(isNotNil), ({ ranked }) => ranked.cell).values()]
    .flatMap((fleets) => maxBy(fleets, ({ replicaRate }) => replicaRate) ?? [])
    .sort((a, b) => a.gpus - b.gpus || isRecommended(b) - isRecommended(a) || capacity(b) - capacity(a));
  return { demand, headroom, recommended: sized(best), byCell };
}

/** The replicas of one point that the study's demand needs. */
export function fleetOf(ranked: Ranked, findings: Findings): Fleet | undefined {
  const fleetRate = fleetRateOf(findings.study);
  const replicaRate = requestRateOf(ranked.point);
  if (!replicaRate || fleetRate === undefined) return undefined;
  const replicas = replicasFor(fleetRate, replicaRate);
  const price = priceOf(ranked.point, findings);
  return {
    ranked,
    replicaRate,
    replicas,
    gpus: replicas * gpusOf(ranked.point),
    isEstimate: loadOf(ranked.point)?.kind !== "rate",
    pricePerHour: price === undefined ? undefined : replicas * price,
  };
}

/** Dollars an hour for one replica. */
export function priceOf(point: Point, { study }: Findings): number | undefined {
  return cellPriceOf(point, study);
}

/** Dollars for a million output tokens, from a replica that always runs at this point's load. */
export function costPerMillionTokens(point: Point, findings: Findings): number | undefined {
  const [price, tokS] = [priceOf(point, findings), tokSOf(point, findings)];
  return price === undefined || !tokS ? undefined : (price * 1e6) / (tokS * 3600);
}
