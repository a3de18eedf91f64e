/** The first screen, below the answer: the command, why the winner wins, the margins, what was not tried, and the price. */
import { group } from "d3-array";
import { partition, uniqBy } from "es-toolkit";
import { knobOf } from "../../domain/knobs.js";
import { counted, formatLoad, formatNumber, formatPercent } from "../../domain/phrases.js";
import { loadOf } from "../../domain/point.js";
import { DEFAULT_ERROR_SHARE, formatBound } from "../../domain/slo.js";
import type { Ranked } from "../../judge/answer.js";
import type { Limited } from "../analysis/bottleneck.js";
import { deploymentOf, launchLine } from "../analysis/deployment.js";
import type { Findings } from "../analysis/findings.js";
import { costPerMillionTokens, type Fleet, fleetOf, priceOf, type Sizing } from "../analysis/fleet.js";
import type { GpuOffer } from "../analysis/gpu-offers.js";
import { type KnobGain, untestedKnobsOf } from "../analysis/knob-effects.js";
import { failuresAround, isPlanned, originOf, subjectOf } from "../analysis/points.js";
import { cheaperThan } from "../analysis/recommendation.js";
import { type Block, type Fact, facts, text } from "../blocks.js";
import { settingInWords, tell, variantsInWords } from "../cell-words.js";
import {
  describeWithObjective,
  fewOf,
  formatChange,
  formatCheck,
  formatDollars,
  formatMargin,
  joined,
  optional,
  perWhat,
} from "../words.js";
import { answersFacts } from "./answers.js";
import { dataParallelFact, featureFacts, offloadFact } from "./features.js";
import { cheapestFact } from "./gpus.js";

const MOST_UNTESTED = 8;
const MOST_KNOB_GAINS = 5;
const MOST_NOT_TRIED = 3;

interface Analyses {
  readonly offers: readonly GpuOffer[];
  readonly sizing?: Sizing;
  readonly limited?: Limited;
  readonly referenceLimited?: Limited;
  readonly knobGains: readonly KnobGain[];
}

export function openingOf(findings: Findings, analyses: Analyses): Block[] {
  const { offers, sizing, limited, referenceLimited, knobGains } = analyses;
  const { best, bestProven, status } = findings.answer;
  const subject = subjectOf(findings);
  if (subject === undefined) return [];
  return [
    ...(best ? launchBlocks(best, findings) : []),
    ...facts([
      limited && bottleneckFact(limited, subject),
      referenceLimited && heldBackFact(referenceLimited, findings),
      knobGainsFact(knobGains),
      notTriedFact(findings),
      ...limitFacts(subject),
      ...(best ? answersFacts(best.point, findings) : []),
      best && failureFact(best, findings),
      status === "unproven" && subject.evidence !== "simulated"
        ? provenFact(bestProven, findings)
        : undefined,
      ...(best ? featureFacts(best) : []),
      best && dataParallelFact(best, findings),
      offloadFact(findings),
      tiesFact(findings),
      untestedFact(findings),
      sizing && fleetFact(sizing, findings),
      best && costFact(best, findings),
      cheapestFact(offers, findings),
    ]),
  ];
}

function launchBlocks(best: Ranked, findings: Findings): Block[] {
  const deployment = deploymentOf(best.point, findings);
  if ("unknown" in deployment) return text(`The launch command is unknown: ${deployment.unknown}.`);
  const lines = deployment.processes.map((process) => launchLine(process, deployment.engine));
  const label =
    findings.answer.status === "met" ? "Launch command" : "Launch command, to test before you deploy";
  return [
    {
      kind: "command",
      label,
      text: lines.length > 1 ? [...lines, "wait"].join(" &\n") : deployment.line,
      note: deployment.caveats.join(" ") || undefined,
    },
  ];
}

function limitedFact(label: string, where: string, { evidence, basis }: Limited): Fact {
  const text = where + evidence + (basis === "inferred" ? " (by Little's law)" : "");
  return { label, text, evidence: basis === "simulated" ? basis : undefined };
}

function bottleneckFact(limited: Limited, subject: Ranked): Fact {
  const where = limited.point === subject.point ? "" : `at ${formatLoad(limited.point)}, `;
  return limitedFact("Bottleneck", where, limited);
}

/** Every server is bound by its GPU's speed in the end, so only another limit tells why the reference lost. */
function heldBackFact(limited: Limited, findings: Findings): Fact | undefined {
  if (limited.limit === "compute") return undefined;
  const whose = findings.baseline ? "your configuration" : tell(limited.point, findings);
  return limitedFact("Before", `with ${whose} at ${formatLoad(limited.point)}, `, limited);
}

/** The line is marked with the weakest evidence among its figures. */
function knobGainsFact(gains: readonly KnobGain[]): Fact | undefined {
  if (gains.every(({ evidence }) => evidence === undefined)) return undefined;
  const settingOf = ({ knob, value, from = "" }: KnobGain) =>
    value === undefined
      ? `the default in place of ${settingInWords(knob, from)}`
      : settingInWords(knob, value);
  const changes = uniqBy(gains, ({ knob, together }) => together?.[0] ?? knob);
  const parts = changes.slice(0, MOST_KNOB_GAINS).map((change) => {
    const { together, gain, low, high, isNeeded } = change;
    const settings = together
      ? `${joined(gains.filter(({ knob }) => together.includes(knob)).map(settingOf))}, tried only together`
      : settingOf(change);
    const interval =
      low === undefined || high === undefined ? "" : ` (${formatChange(low)} to ${formatChange(high)})`;
    return `${settings}: ${isNeeded ? "needed" : (optional(gain, formatChange) ?? "not known")}${interval}`;
  });
  const more = changes.length > parts.length ? [`${changes.length - parts.length} more`] : [];
  const evidence = (["simulated", "fitted", "measured"] as const).find((weakest) =>
    gains.some((gain) => gain.evidence === weakest),
  );
  return { label: "Each change", text: [...parts, ...more].join("; "), evidence };
}

/** Knobs that the same flag would allow share its mention. */
function notTriedFact({ notTried = [] }: Findings): Fact | undefined {
  const byRemedy = group(notTried.slice(0, MOST_NOT_TRIED), ({ reason }) => reason);
  const parts = [...byRemedy].map(([remedy, knobs]) => {
    const gains = knobs.map(
      ({ knob, value, gain }) =>
        `${value === undefined ? wordsFor(knob) : settingInWords(knob, value)}, about ${formatChange(gain)}`,
    );
    return `${gains.join(", and ")}: ${remedy}`;
  });
  return parts.length > 0 ? { label: "Not tried", text: parts.join("; "), evidence: "simulated" } : undefined;
}

const wordsFor = (knob: string) => knobOf(knob)?.words ?? knob;

/** The binding term first, then the others. */
function limitFacts({ checks, binding }: Ranked): Fact[] {
  const ordered = checks.toSorted((a, b) => Number(b === binding) - Number(a === binding));
  return ordered.flatMap((check): Fact[] => {
    const { term, headroom, evidence, result, isBound } = check;
    const label = check === binding ? "Binding limit" : "Limit";
    if (term.kind === "error_rate" && term.limit === DEFAULT_ERROR_SHARE && check.value === 0) return [];
    if (headroom === undefined) {
      return term.kind === "error_rate"
        ? []
        : [{ label, text: `${formatBound(term)}: not stated in the data` }];
    }
    const floor = isBound && (headroom >= 0 || term.kind === "latency") ? "at least " : "";
    const margin = floor + formatMargin(term, headroom) + (result === "likely" ? ", not proven" : "");
    return [{ label, text: `${formatBound(term)}: ${formatCheck(check)}, ${margin}`, evidence }];
  });
}

function failureFact(best: Ranked, findings: Findings): Fact | undefined {
  const kind = loadOf(best.point)?.kind;
  if (isPlanned(best, findings) || kind === undefined || kind === "all-at-once") return undefined;
  const { above } = failuresAround(best, findings);
  const label = "First failure";
  if (above === undefined) return { label, text: "not known: no higher load has failed in this cell" };
  return { label, text: `${formatLoad(above.point)}: ${above.reasons.join("; ")}`, evidence: above.evidence };
}

function provenFact(proven: Ranked | undefined, findings: Findings): Fact {
  const label = "Best proven";
  if (proven === undefined) return { label, text: "none: no point is proven to meet the SLO" };
  return { label, text: describeWithObjective(proven, findings), evidence: originOf(proven) };
}

function tiesFact({ answer: { ties, best } }: Findings): Fact | undefined {
  if (ties.length === 0 || best === undefined) return undefined;
  const [sameCell, otherCells] = partition(ties, ({ cell }) => cell === best.cell);
  const points = uniqBy(otherCells, ({ cell }) => cell).map(({ point }) => point);
  const ways = [
    ...(points.length > 0 ? [variantsInWords(points, best.point)] : []),
    ...sameCell.slice(0, 1).map(({ point }) => `at ${formatLoad(point)}`),
  ];
  const headroom = ({ binding }: Ranked) => binding?.headroom ?? 0;
  const ground = ties.every((tie) => headroom(tie) < headroom(best))
    ? "; the first choice has more headroom"
    : "";
  return {
    label: "Ties",
    text: `as good ${ways.join(", or ")} (within 1%)${ground}`,
    evidence: originOf(best),
  };
}

function untestedFact(findings: Findings): Fact | undefined {
  const untested = untestedKnobsOf(findings);
  if (untested.length === 0) return undefined;
  return { label: "Untested", text: `${fewOf(untested, MOST_UNTESTED)}: never varied` };
}

const hourly = ({ pricePerHour }: Fleet) =>
  pricePerHour === undefined ? "" : `, at ${formatDollars(pricePerHour)} an hour`;

function fleetFact({ demand, headroom, recommended, byCell }: Sizing, findings: Findings): Fact {
  const label = "Fleet";
  const wanted = `${formatNumber(demand)} requests/s`;
  if (recommended === undefined) {
    return {
      label,
      text: `unknown for ${wanted}: the data states neither a request rate nor the output length`,
    };
  }
  const { replicas, gpus, isEstimate, ranked } = recommended;
  const cheaper = cheaperThan(recommended, byCell);
  const densest = findings.densest && fleetOf(findings.densest, findings);
  const needs = (fleet: Fleet) => `would need ${counted(fleet.gpus, "GPU")}${hourly(fleet)}`;
  const parts = [
    `${counted(replicas, "replica")} on ${counted(gpus, "GPU")} for ${wanted}, with ${formatPercent(headroom)} headroom${hourly(recommended)}`,
    isEstimate && "an estimate, as a closed loop overstates capacity",
    findings.answer.status !== "met" && "only if the candidate holds",
    densest &&
      `${tell(densest.ranked.point, findings)} serves more ${perWhat(findings)}, but ${needs(densest)}`,
    cheaper && `${tell(cheaper.ranked.point, findings)} ${needs(cheaper)}, on weaker evidence`,
  ];
  return { label, text: parts.filter(Boolean).join("; "), evidence: originOf(ranked) };
}

function costFact(best: Ranked, findings: Findings): Fact | undefined {
  const [cost, price] = [costPerMillionTokens(best.point, findings), priceOf(best.point, findings)];
  if (cost === undefined || price === undefined) return undefined;
  const text = `${formatDollars(cost)} per million output tokens at this load, from ${formatDollars(price)} an hour`;
  return { label: "Cost", text, evidence: originOf(best) };
}
