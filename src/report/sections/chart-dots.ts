import type { Ranked } from "../../judge/answer.js";
import type { Findings } from "../analysis/findings.js";
import type { Dot, XyChart } from "../chart.js";
import { describeWithObjective, RESULT_WORDS } from "../words.js";

/** A judged point as a dot; none where a coordinate is unknown. */
export function dotOf(
  ranked: Ranked,
  x: number | undefined,
  y: number | undefined,
  findings: Findings,
): Dot | undefined {
  if (x === undefined || y === undefined || !Number.isFinite(x + y)) return undefined;
  return {
    x,
    y,
    marker: ranked.result === "unknown" ? "likely" : ranked.result,
    title: `${describeWithObjective(ranked, findings)}; ${RESULT_WORDS[ranked.result]} (${ranked.evidence})`,
    ringed: ranked === findings.answer.best,
  };
}

export function resultLegend({ source, answer }: Findings): XyChart["legend"] {
  const ring = answer.status === "met" ? "recommended" : "best candidate";
  return { ...source.words.results, ring };
}
