/** What a connector, speculation or a prefill/decode pair is worth: the best cell with it against the best without. */
import { hasConnector } from "../../domain/cell.js";
import type { Point } from "../../domain/point.js";
import { isPair, offloads, speculates } from "../../domain/serving.js";
import type { Ranked } from "../../judge/answer.js";
import { offloadBreakEven } from "../../sim/offload.js";
import { settingInWords } from "../cell-words.js";
import { type Findings, loneAblationOf } from "./findings.js";
import { championsOf, isWithinSlo } from "./points.js";

export interface FeatureWorth {
  readonly feature: string;
  readonly on: Ranked;
  readonly off: Ranked;
  /** In the objective. Absent where one side has no load within the SLO. */
  readonly change?: number;
}

/** Each gives the name of the feature that a cell has on. A pair's connector is part of the pair, unless it offloads. */
const FEATURES: readonly ((cell: Point) => string | false)[] = [
  (cell) =>
    hasConnector(cell) &&
    (!isPair(cell) || offloads(cell)) &&
    settingInWords("kv_connector", cell.kv_connector ?? ""),
  (cell) => speculates(cell) && "speculation",
  (cell) => isPair(cell) && "prefill/decode pair",
];

/** The break-even is worked out for a host tier that is large enough, so that the size that is needed can be told. */
const AMPLE_GIB = 1e6;

/** Where a host tier was tried, or where the workload is such that one would pay. */
export function breakEvenOf(findings: Findings) {
  const { answer, context, scenario } = findings;
  if (!answer.best || loneAblationOf(findings)) return undefined;
  const wasTried = answer.ranking.some(({ point }) => offloads(point));
  const { point } = answer.best;
  const tier = { ...(!offloads(point) && { kv_connector: "offloading" }), kv_offloading_size: AMPLE_GIB };
  const breakEven = offloadBreakEven({ ...scenario, ...point, ...tier }, context);
  if (breakEven === undefined) return undefined;
  const { paysFromTokens, workingSetTokens, hostTokens } = breakEven;
  const pays = paysFromTokens !== undefined && workingSetTokens >= paysFromTokens;
  const neededGib = pays ? (workingSetTokens / hostTokens) * AMPLE_GIB : undefined;
  return wasTried || pays ? { paysFromTokens, workingSetTokens, neededGib, wasTried } : undefined;
}

/** Those of the best cells come first. */
export function featuresOf(findings: Findings): FeatureWorth[] {
  const champions = championsOf(findings);
  return FEATURES.flatMap((featureOf) => {
    const without = champions.filter(({ point }) => !featureOf(point));
    const restOf = ({ point }: Ranked) => FEATURES.map((other) => other !== featureOf && other(point)).join();
    const features = new Set(champions.flatMap(({ point }) => featureOf(point) || []));
    return [...features].flatMap((feature) => {
      const on = champions.find(({ point }) => featureOf(point) === feature);
      // Where it can, it leaves the other features as they are.
      const off =
        without.find((other) => on && isWithinSlo(other) && restOf(other) === restOf(on)) ?? without[0];
      if (!on || !off || ![on, off].some(isWithinSlo)) return [];
      const change =
        [on, off].every(isWithinSlo) && on.objective && off.objective
          ? on.objective / off.objective - 1
          : undefined;
      return [{ feature, on, off, change }];
    });
  });
}
