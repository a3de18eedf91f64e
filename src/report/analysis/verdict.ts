/** The answer in one sentence. Only the status `met` may say that the SLO holds. */
import { counted, formatNumber } from "../../domain/phrases.js";
import { gpusOf } from "../../domain/point.js";
import { formatDuration, heldSeconds } from "../../domain/proof-length.js";
import type { Ranked } from "../../judge/answer.js";
import { tell } from "../cell-words.js";
import { joined, objectiveUnit, withLoad } from "../words.js";
import type { Findings } from "./findings.js";
import { originOf } from "./points.js";

export interface Verdict {
  /** Two or three words. */
  readonly headline: string;
  /** The rest of the sentence. */
  readonly verdict: string;
}

/** For a screen, where the lines below it give the cell, its load and what it serves. */
export function shortVerdictOf(findings: Findings): Verdict {
  const { status, best } = findings.answer;
  const whole = verdictOf(findings, (ranked) => tell(ranked.point, findings));
  if (best === undefined) return whole;
  const terms = findings.slo.text.split(",");
  const slo = joined(terms);
  if (status === "met")
    return {
      ...whole,
      verdict: `measurements show that ${slo} ${terms.length > 1 ? "hold" : "holds"}${held(best)}.`,
    };
  const doubt = best.evidence === "simulated" ? "nothing was measured" : doubtOf(best);
  return { ...whole, verdict: `${slo} may hold, but ${doubt}.` };
}

const sloOf = ({ slo }: Findings) => slo.text.replaceAll(",", ", ");
const doubtOf = ({ reasons }: Ranked) => reasons[0] ?? "the evidence falls short";

/** It stands alone, as in JSON and in an exported file's comment. */
export function verdictOf(findings: Findings, nameOf = ({ cell }: Ranked) => cell): Verdict {
  const describe = (ranked: Ranked) => withLoad(nameOf(ranked), ranked.point);
  const { status, best, nearestMiss, ranking } = findings.answer;
  const slo = sloOf(findings);
  if (status === "met" && best) {
    return {
      headline: "SLO met",
      verdict: `${describe(best)} meets ${slo}${serving(best, findings)}${held(best)}.`,
    };
  }
  if (status === "not-met" && nearestMiss) {
    const origin = originOf(nearestMiss);
    const why = `(${nearestMiss.reasons.join("; ")})`;
    return {
      headline: origin === "simulated" ? "SLO not met in simulation" : "SLO not met",
      verdict:
        ranking.length === 1
          ? `the only ${origin} point, ${describe(nearestMiss)}, misses ${slo} ${why}.`
          : `all ${counted(ranking.length, `${origin} point`)} miss ${slo}; the nearest miss is ${describe(nearestMiss)} ${why}.`,
    };
  }
  if (best === undefined) {
    return {
      headline: status === "not-met" ? "SLO not met" : "No answer",
      verdict: `${whyNoAnswer(slo, findings, describe)}.`,
    };
  }
  const candidate = `the best candidate for ${slo} is ${describe(best)}${serving(best, findings)}`;
  if (best.evidence === "simulated")
    return { headline: "Unproven", verdict: `nothing was measured; ${candidate}.` };
  return {
    headline: "Unproven",
    verdict: `${candidate}, but ${doubtOf(best)}.`,
  };
}

/** A stall that is rarer than the proof was long may have been missed, so the verdict gives that length. */
function held({ repeats }: Ranked): string {
  const proof = repeats.findLast(({ confirms, basis }) => confirms && basis === "live");
  const seconds = proof && heldSeconds(proof);
  return seconds ? `; the proof held it for ${formatDuration(seconds)}` : "";
}

function serving(best: Ranked, findings: Findings): string {
  if (best.objective === undefined) return "";
  const gpus = gpusOf(best.point);
  const size = gpus > 1 ? ` on ${counted(gpus, "GPU")}` : "";
  return `, with ${formatNumber(best.objective)} ${objectiveUnit(findings)}${size} (${originOf(best)})`;
}

function whyNoAnswer(
  slo: string,
  { answer, trials, context, source, skipped, largerBudget, stopReason }: Findings,
  describe: (ranked: Ranked) => string,
): string {
  const unknown = answer.ranking.find(({ result }) => result === "unknown");
  if (unknown) return `${unknown.reasons[0]}, so nothing shows whether ${slo} holds`;
  const causes = trials.flatMap(({ outcome }) => (outcome.kind === "failed" ? [outcome.cause] : []));
  if (causes.length > 0) {
    const failed = causes.length === 1 ? "the only trial" : `all ${counted(causes.length, "trial")}`;
    return `${failed} failed (${joined([...new Set(causes)])}), so nothing was measured against ${slo}`;
  }
  if (context.interference && !source.planIn?.(answer)) {
    return `the input holds only prefill interference, which cannot show whether a server holds ${slo}`;
  }
  const { nearestMiss } = answer;
  if (nearestMiss)
    return `no cell meets ${slo} in simulation; the nearest is ${describe(nearestMiss)} (${nearestMiss.reasons.join("; ")})`;
  if (largerBudget) return `${stopReason} before anything was measured against ${slo}`;
  const [first] = skipped;
  if (first)
    return `no cell could be tried against ${slo}; ${first.cell} was ruled out: ${first.reason.replace(/\.$/, "")}`;
  return `nothing was measured against ${slo}`;
}
