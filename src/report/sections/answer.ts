/** The three lines that a report opens with: what to deploy, what it serves, and the gain over today's settings. */
import { ownKnobsOf } from "../../domain/cell.js";
import { counted, formatLoad, formatNumber } from "../../domain/phrases.js";
import { gpusOf, loadOf, statesGpus } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import type { Comparison } from "../analysis/baseline.js";
import { type Findings, loneAblationOf } from "../analysis/findings.js";
import { mayHoldMore, originOf, requestRateOf, subjectOf, tokSOf } from "../analysis/points.js";
import type { Fact } from "../blocks.js";
import { cellInWords, DEFAULTS, tell, UNSTATED } from "../cell-words.js";
import { describe, describeWithObjective, fewOf, formatChange, perWhat } from "../words.js";

export function answerFacts(findings: Findings, comparison?: Comparison): Fact[] {
  const { best, status } = findings.answer;
  const subject = subjectOf(findings);
  if (subject === undefined) return [];
  const evidence = originOf(subject);
  if (best === undefined)
    return [{ label: "Nearest miss", text: describeWithObjective(subject, findings), evidence }];
  // The flags of a running server are not known, so nothing can be changed or gained.
  if (findings.source.words.whyNoCommand) return [servesFact(best, findings)];
  return [
    { label: status === "met" ? "Deploy" : "Candidate", text: deployed(best, findings) },
    servesFact(best, findings),
    comparison
      ? gainFact(comparison, best, findings)
      : { label: "Gain", text: "not known: no --baseline gave today's settings" },
  ];
}

/** Where a GPU or a version is all that sets the cell apart, it says what is known of the settings too. */
function deployed({ point }: Ranked, findings: Findings): string {
  const words = tell(point, findings);
  const settings = cellInWords(point, {
    varying: ownKnobsOf(point),
    engine: findings.study.engine?.kind,
    context: findings.context,
  });
  if (loneAblationOf(findings) || words.startsWith(DEFAULTS)) return words;
  if (settings === UNSTATED) return `${words} as it was measured: the data states none of its settings`;
  return settings === DEFAULTS ? `${words}, ${DEFAULTS}` : words;
}

function servesFact(best: Ranked, findings: Findings): Fact {
  const { point } = best;
  const [tokS, rate, gpus] = [tokSOf(point, findings), requestRateOf(point), gpusOf(point)];
  const amounts = [
    rate !== undefined && loadOf(point)?.kind !== "rate" && `${formatNumber(rate)} requests/s`,
    tokS !== undefined && `${formatNumber(tokS)} output tok/s`,
    tokS !== undefined && gpus > 1 && `${formatNumber(tokS / gpus)} per GPU`,
  ].filter(Boolean);
  const size = statesGpus(point) ? ` on ${counted(gpus, "GPU")}` : "";
  const text = `${formatLoad(point)}${size}${amounts.length > 0 ? `: ${amounts.join(", ")}` : ""}`;
  return { label: "Serves", text, evidence: originOf(best) };
}

function gainFact(comparison: Comparison, best: Ranked, findings: Findings): Fact {
  const { source, uncompared } = comparison;
  const label = "Gain";
  const whose = source === "given" ? "your configuration" : "the engine's defaults";
  const caveat = uncompared.length > 0 ? `; ${fewOf(uncompared, 4)} could not be compared` : "";
  if (comparison.outcome === "not-measured")
    return { label, text: `not known: ${whose} has no result to compare${caveat}` };
  const { ranked } = comparison;
  const keep = [
    source === "defaults" && "if you run them, ",
    "keep your configuration",
    findings.answer.status !== "met" && ", though it is unproven",
  ]
    .filter(Boolean)
    .join("");
  const fact = (sentence: string): Fact => ({ label, text: sentence + caveat, evidence: originOf(ranked) });
  if (!("gain" in comparison)) {
    if (comparison.outcome === "misses")
      return fact(
        `no load tried is within the limits with ${whose}; at ${formatLoad(ranked.point)}, ${ranked.reasons[0]}`,
      );
    return fact(source === "given" ? `none: the best cell tried is yours, so ${keep}` : `none over ${whose}`);
  }
  const { value, low, high } = comparison.gain;
  const theirs = source === "given" ? describe(ranked, findings) : `at ${formatLoad(ranked.point)}`;
  // The interval describes the noise of real runs, which says nothing of a simulator's error.
  const interval =
    originOf(best) === "simulated" ? "" : `; 90% interval ${formatChange(low)} to ${formatChange(high)}`;
  const against = `${formatChange(value)} ${perWhat(findings)} over ${whose} (${theirs})${interval}`;
  if (comparison.outcome === "within-noise") {
    const isWeaker = best.result === "pass" && ranked.result !== "pass";
    return fact(
      `${against}; that is within noise, ${isWeaker ? "but only the recommendation is proven" : `so ${keep}`}`,
    );
  }
  const unbounded = mayHoldMore(ranked, findings);
  return fact(
    unbounded ? `${against}; no higher load of it is known to fail, so the gain may be less` : against,
  );
}
