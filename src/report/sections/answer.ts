/** The lines that a report opens with: what to deploy, what it serves, and the gain over the reference. */
import { omitBy } from "es-toolkit";
import { ownKnobsOf } from "../../domain/cell.js";
import { knobOf } from "../../domain/knobs.js";
import { counted, formatLoad, formatNumber } from "../../domain/phrases.js";
import { gpusOf, loadOf, type Point, statesGpus } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import { type Comparison, isSearched, shouldKeep } from "../analysis/baseline.js";
import { type Findings, loneAblationOf } from "../analysis/findings.js";
import { mayHoldMore, originOf, requestRateOf, subjectOf, tokSOf } from "../analysis/points.js";
import type { Fact } from "../blocks.js";
import { cellInWords, DEFAULTS, tell, UNSTATED } from "../cell-words.js";
import { describeWithObjective, fewOf, formatChange, perWhat } from "../words.js";

export function answerFacts(findings: Findings, comparison?: Comparison): Fact[] {
  const { best, status } = findings.answer;
  const subject = subjectOf(findings);
  if (subject === undefined) return [];
  const evidence = originOf(subject);
  if (best === undefined)
    return [{ label: "Nearest miss", text: describeWithObjective(subject, findings), evidence }];
  // The flags of a running server are not known, so nothing can be changed or gained.
  if (findings.source.words.whyNoCommand) return [servesFact(best, findings)];
  const cell = { label: status === "met" ? "Deploy" : "Candidate", text: deployed(best, findings) };
  const keeps = comparison?.source === "given" && shouldKeep(comparison, findings);
  return [
    ...(keeps ? keepFacts(comparison, cell, findings) : [cell]),
    servesFact(best, findings),
    comparison
      ? gainFact(comparison, best, findings)
      : { label: "Gain", text: "not known: no --baseline gave today's settings" },
  ];
}

/** The verdict is still about the best cell tried, so that cell is named too where it is not the user's. */
function keepFacts(comparison: Comparison, cell: Fact, { answer }: Findings): Fact[] {
  if (comparison.outcome === "same") return [{ label: "Keep", text: `what you have: ${cell.text}` }];
  const isWeaker = answer.status === "met" && "ranked" in comparison && comparison.ranked?.result !== "pass";
  const doubt = isWeaker ? ", though only the cell below is proven to meet the SLO" : "";
  return [
    { label: "Keep", text: `what you have: no cell tried is clearly better${doubt}` },
    { label: "Best", text: cell.text },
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
  const caveat = uncompared.length > 0 ? `; ${fewOf(uncompared, 4)} could not be compared` : "";
  const theirs =
    "against" in comparison ? comparison.against : "ranked" in comparison && comparison.ranked.point;
  const whose =
    source === "given" ? "your configuration" : defaultsInWords(theirs || findings.reference, findings);
  if (comparison.outcome === "not-measured") {
    const { failure } = comparison;
    const why = failure ? `the trial of ${whose} failed (${failure})` : `there is no result for ${whose}`;
    return { label, text: `not known: ${why}${caveat}` };
  }
  if (!("gain" in comparison)) {
    const { ranked, outcome } = comparison;
    const none =
      source === "given"
        ? `none: the best cell tried is yours${findings.answer.status === "met" ? "" : ", though it is unproven"}`
        : `none over ${whose}`;
    const misses = `no load tried is within the limits with ${whose}; at ${formatLoad(ranked.point)}, ${ranked.reasons[0]}`;
    const advice = source === "defaults" && findings.reference ? "; if that is what you run, keep it" : "";
    return {
      label,
      text: (outcome === "same" ? none + advice : misses) + caveat,
      evidence: originOf(ranked),
    };
  }
  const { gain, against, edge, evidence, outcome, ranked } = comparison;
  const isModelled = against !== ranked?.point;
  const cell = tell(against, findings);
  const size = gpusOf(against) === gpusOf(best.point) ? "" : ` on ${counted(gpusOf(against), "GPU")}`;
  // The proven load may be below the reference's edge, so the figure that was compared with it is given too.
  const mine = edge ? `, against ${formatLoad(edge)} for the recommended cell` : "";
  const load = isModelled ? `up to about ${formatLoad(against)}${size}${mine}` : `at ${formatLoad(against)}`;
  // An interval describes the noise of trials, which says nothing of a simulator's error.
  const interval =
    evidence === "simulated" && !isSearched(best, findings)
      ? ""
      : `; 90% interval ${formatChange(gain.low)} to ${formatChange(gain.high)}`;
  const keep = source === "given" ? "keep what you have" : "if that is what you run, keep it";
  const remarks = [
    outcome === "within-noise" && "that is within noise",
    shouldKeep(comparison, findings) && `so ${keep}`,
    outcome === "gain" &&
      !isModelled &&
      !isSearched(best, findings) &&
      mayHoldMore(ranked, findings) &&
      "no higher load of it is known to fail, so the gain may be less",
  ].filter(Boolean);
  const where = cell === DEFAULTS && source === "defaults" ? load : `${cell}${isModelled ? "," : ""} ${load}`;
  const text = `${formatChange(gain.value)} ${perWhat(findings)} over ${whose} (${where})${interval}`;
  return { label, text: text + (remarks.length > 0 ? `; ${remarks.join(", ")}` : "") + caveat, evidence };
}

/** A user's own space may not hold the defaults themselves. */
function defaultsInWords(point: Point | undefined, { study, context, reference }: Findings): string {
  const settings = omitBy(
    point ?? {},
    (_, knob) => knob === "gpus" || knobOf(String(knob))?.gpus !== undefined,
  );
  const words = cellInWords(settings, { varying: [], engine: study.engine?.kind, context });
  const isExact = !reference || words === DEFAULTS || words === UNSTATED;
  return isExact ? "the engine's defaults" : "the cell nearest to the engine's defaults";
}
