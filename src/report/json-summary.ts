/** The first screen's figures for programs. These keys are a promise; one whose value is unknown is absent. */

import { gpusOf, type Point, partOf } from "../domain/point.js";
import { formatBound } from "../domain/slo.js";
import type { Ranked } from "../judge/answer.js";
import type { DisaggregationAdvice } from "../sim/interference.js";
import { type Comparison, isSearched, shouldKeep } from "./analysis/baseline.js";
import { asShares } from "./analysis/before-after.js";
import type { Limited } from "./analysis/bottleneck.js";
import type { ConnectorCost } from "./analysis/connectors.js";
import { deploymentOf } from "./analysis/deployment.js";
import { breakEvenOf, type FeatureWorth } from "./analysis/features.js";
import type { Findings } from "./analysis/findings.js";
import { costPerMillionTokens, type Sizing } from "./analysis/fleet.js";
import type { GpuOffer } from "./analysis/gpu-offers.js";
import { type KnobGain, untestedKnobsOf } from "./analysis/knob-effects.js";
import { failuresAround, originOf, requestRateOf, subjectOf, tokSOf } from "./analysis/points.js";
import { verdictOf } from "./analysis/verdict.js";
import { measuredDaysOf, type Versions } from "./analysis/versions.js";
import { spendingOf } from "./sections/trials.js";
import { objectiveUnit } from "./words.js";

/** Shares run from 0 to 1, latencies are in ms, and money is in dollars. docs/reports.md explains each key. */
export type Summary = ReturnType<typeof summaryOf>;

const MOST_CONNECTOR_COSTS = 60;

export function summaryOf(
  findings: Findings,
  parts: {
    comparison?: Comparison;
    sizing?: Sizing;
    limited?: Limited;
    referenceLimited?: Limited;
    knobGains: readonly KnobGain[];
    connectorCosts: readonly ConnectorCost[];
    disaggregation?: DisaggregationAdvice;
    versions?: Versions;
    caveats: readonly string[];
    offers: readonly GpuOffer[];
    features: readonly FeatureWorth[];
  },
) {
  const { headline, verdict } = verdictOf(findings);
  const { best } = findings.answer;
  const subject = subjectOf(findings);
  const breakEven = breakEvenOf(findings);
  const advice = parts.disaggregation;
  const costs = parts.connectorCosts
    .slice(0, MOST_CONNECTOR_COSTS)
    .map(({ connector, ranked, plain, changes }) => ({
      connector,
      cell: ranked.cell,
      against: plain.cell,
      ...loadPart(ranked),
      changes,
      evidence: originOf(ranked),
    }));
  const summary = {
    verdict: `${headline}: ${verdict}`,
    ...(best && aboutTheBest(best, findings)),
    binding_limit: subject?.binding && formatBound(subject.binding.term),
    limits: subject?.checks
      .filter(({ term, value }) => term.kind !== "error_rate" || value !== undefined)
      .map(({ term, result, value, isBound, headroom, evidence }) => ({
        term: formatBound(term),
        result,
        value,
        is_bound: isBound || undefined,
        headroom,
        evidence: value === undefined ? undefined : evidence,
      })),
    bottleneck: bottleneckIn(parts.limited),
    baseline: best &&
      parts.comparison && {
        ...baselineOf(parts.comparison, best, findings),
        bottleneck: bottleneckIn(parts.referenceLimited),
      },
    knob_gains: orAbsent(parts.knobGains.map(({ isNeeded, ...gain }) => ({ ...gain, is_needed: isNeeded }))),
    fleet: parts.sizing && fleetOf(parts.sizing),
    connector_costs: orAbsent(costs),
    disaggregation: advice && {
      benefit_ms: advice.benefitMs,
      cost_ms: advice.costMs,
      worthwhile: advice.worthwhile,
    },
    trials: spendingOf(findings),
    measured: measuredDaysOf(findings),
    untested_knobs: orAbsent(untestedKnobsOf(findings)),
    caveats: orAbsent(parts.caveats),
    versions: parts.versions && versionSummaryOf(parts.versions),
    offload: breakEven && {
      pays_from_tokens: breakEven.paysFromTokens && Math.round(breakEven.paysFromTokens),
      working_set_tokens: Math.round(breakEven.workingSetTokens),
      host_gib: breakEven.neededGib && Math.ceil(breakEven.neededGib),
      evidence: "simulated" as const,
    },
    gpus: orAbsent(parts.offers.map(offerOf)),
    features: orAbsent(
      parts.features.map(({ feature, on, off, change }) => ({
        feature,
        cell: on.cell,
        against: off.cell,
        change,
        evidence: originOf(on),
      })),
    ),
  };
  // JSON has neither undefined nor infinity, so the round trip leaves only what is known.
  const finite = (_key: string, value: unknown) =>
    typeof value === "number" && !Number.isFinite(value) ? undefined : value;
  return JSON.parse(JSON.stringify(summary, finite)) as typeof summary;
}

const loadPart = ({ point }: { point: Point }): Pick<Point, "request_rate" | "concurrency"> =>
  partOf(point, "load");

const orAbsent = <Item>(items: readonly Item[]) => (items.length > 0 ? items : undefined);

function versionSummaryOf({ all, recommended, newest }: Versions) {
  const { status, change } = newest?.comparison ?? {};
  return {
    all,
    recommended,
    newest: newest?.version,
    against: newest?.against,
    status,
    change: change && asShares(change),
  };
}

function offerOf({ gpu, ranked, whyNot, price, tokenPrice, fleet }: GpuOffer) {
  return {
    gpu,
    ...(ranked && {
      cell: ranked.cell,
      ...loadPart(ranked),
      result: ranked.result,
      evidence: originOf(ranked),
    }),
    reason: whyNot,
    price_per_hour: price,
    cost_per_million_tokens: tokenPrice,
    fleet: fleet && {
      replicas: fleet.replicas,
      gpus: fleet.gpus,
      price_per_hour: fleet.pricePerHour,
      is_estimate: fleet.isEstimate,
    },
  };
}

function aboutTheBest(best: Ranked, findings: Findings) {
  const { point, objective } = best;
  const deployment = deploymentOf(point, findings);
  const { above } = failuresAround(best, findings);
  return {
    launch_command: "line" in deployment ? deployment.line : undefined,
    objective: objective === undefined ? undefined : { value: objective, unit: objectiveUnit(findings) },
    replica: {
      ...loadPart(best),
      gpus: gpusOf(point),
      output_tok_s: tokSOf(point, findings),
      requests_per_s: requestRateOf(point),
      evidence: originOf(best),
    },
    first_failing_load: above && { ...loadPart(above), reasons: above.reasons },
    cost_per_million_tokens: costPerMillionTokens(point, findings),
  };
}

function bottleneckIn(limited: Limited | undefined) {
  return (
    limited && {
      limit: limited.limit,
      evidence: limited.evidence,
      basis: limited.basis,
      ...loadPart(limited),
    }
  );
}

function baselineOf(comparison: Comparison, best: Ranked, findings: Findings) {
  const { source, outcome, uncompared } = comparison;
  const ranked = "ranked" in comparison ? comparison.ranked : undefined;
  const compared = "gain" in comparison ? comparison : undefined;
  const hasInterval = compared?.evidence !== "simulated" || isSearched(best, findings);
  return {
    source,
    outcome,
    keep: shouldKeep(comparison, findings) || undefined,
    cell: ranked?.cell ?? (compared && findings.nameOf(compared.against)),
    gain: compared && (hasInterval ? compared.gain : { value: compared.gain.value }),
    evidence: compared?.evidence ?? (ranked && originOf(ranked)),
    uncompared_knobs: orAbsent(uncompared),
  };
}

function fleetOf({ demand, headroom, recommended, byCell: [smallest] }: Sizing) {
  if (recommended === undefined) return undefined;
  const { replicas, gpus, isEstimate, pricePerHour } = recommended;
  return {
    demand_requests_per_s: demand,
    headroom,
    replicas,
    gpus,
    is_estimate: isEstimate,
    price_per_hour: pricePerHour,
    fewest_gpus:
      smallest && smallest.gpus < gpus
        ? { cell: smallest.ranked.cell, replicas: smallest.replicas, gpus: smallest.gpus }
        : undefined,
  };
}
