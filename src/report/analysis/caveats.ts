/** Parts the warnings that weaken the verdict, which stand beside it, from the rest. */
import { partition } from "es-toolkit";
import { setupKey } from "../../domain/cell.js";
import { formatLoad } from "../../domain/phrases.js";
import { doubtsAboutBest, placeOf, UNFINISHED } from "../../judge/data-warnings.js";
import { retold } from "../cell-words.js";
import { fewOf } from "../words.js";
import type { Findings } from "./findings.js";
import { failuresAround } from "./points.js";
import { routingCaveats } from "./routing.js";

/** Both are in words. Of the others, those about cells that lost come last. */
export function warningsOf(findings: Findings): { caveats: string[]; others: string[] } {
  const { answer, slo, trials, warnings } = findings;
  const { best } = answer;
  const fromItsTrials = trials.flatMap(({ outcome }) =>
    best && outcome.kind === "measured" && setupKey(outcome.point) === setupKey(best.point)
      ? (outcome.warnings ?? [])
      : [],
  );
  const doubts = new Set([UNFINISHED, ...doubtsAboutBest(answer, slo), ...fromItsTrials]);
  const namesIt = (warning: string) =>
    best !== undefined &&
    ` ${warning}`.replace(/[:,]|\.(?!\d)/g, " ").includes(` ${placeOf(best).replaceAll(/[:,]/g, " ")} `);
  const [caveats, others] = partition(warnings, (warning) => doubts.has(warning) || namesIt(warning));

  const losers = new Set(answer.ranking.map(({ cell }) => cell));
  const isOfALoser = (warning: string) => {
    const words = warning.split(/[\s:,]+/);
    return Number(words.some((word) => losers.has(word)) && !words.includes(best?.cell ?? ""));
  };
  others.sort((a, b) => isOfALoser(a) - isOfALoser(b));
  const inWords = (warning: string) => retold(warning, findings);
  return {
    caveats: [...lowerFailure(findings), ...routingCaveats(findings), ...caveats.map(inWords)],
    others: others.map(inWords),
  };
}

/** Latency need not rise with load, so the recommendation may not hold when traffic is light. */
function lowerFailure(findings: Findings): string[] {
  const { best } = findings.answer;
  const loads = best ? failuresAround(best, findings).below.map(({ point }) => formatLoad(point)) : [];
  return loads.length > 0 ? [`It also fails at a lower load, ${fewOf(loads, 3)}.`] : [];
}
