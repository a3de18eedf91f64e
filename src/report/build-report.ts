/** The one report model. The terminal, Markdown and HTML only lay it out, so they tell the same story. */

import { isNotNil } from "es-toolkit";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import { NEUTRAL_SCENARIO, numberAt, type Point } from "../domain/point.js";
import { compareWithBaseline } from "./analysis/baseline.js";
import { limitedBy, referenceLimitedBy } from "./analysis/bottleneck.js";
import { warningsOf } from "./analysis/caveats.js";
import { connectorCostsOf } from "./analysis/connectors.js";
import { featuresOf } from "./analysis/features.js";
import type { Findings } from "./analysis/findings.js";
import { sizingOf } from "./analysis/fleet.js";
import { gpuOffersOf } from "./analysis/gpu-offers.js";
import { knobGainsOver } from "./analysis/knob-effects.js";
import { paretoRow, tradeoffsOf } from "./analysis/pareto.js";
import { subjectOf } from "./analysis/points.js";
import { shortVerdictOf } from "./analysis/verdict.js";
import { measuredDaysOf, versionsOf } from "./analysis/versions.js";
import type { Fact, Screen, Section } from "./blocks.js";
import type { Chart } from "./chart.js";
import { type Summary, summaryOf } from "./json-summary.js";
import { answerFacts } from "./sections/answer.js";
import { answersSection } from "./sections/answers.js";
import { connectorsSection } from "./sections/connectors.js";
import { featuresSection } from "./sections/features.js";
import { openingOf } from "./sections/first-screen.js";
import { fleetSection } from "./sections/fleet.js";
import { gpusSection } from "./sections/gpus.js";
import { disaggregationOf, interferenceSection } from "./sections/interference.js";
import { knobsSection } from "./sections/knobs.js";
import { latencySection } from "./sections/latency.js";
import { failuresSection, pointsSection, runnersUpSection } from "./sections/ranking.js";
import { sinceSection } from "./sections/since.js";
import { curvesSection, paretoSection } from "./sections/throughput.js";
import { budgetBlocks, reproductionSection, trialsSection, warningsSection } from "./sections/trials.js";
import { trustSection } from "./sections/trust.js";
import { nextSection, unknownsSection } from "./sections/unknowns.js";
import { versionCaveat, versionsSection } from "./sections/versions.js";

export interface Report extends Screen {
  readonly title: string;
  readonly answer: readonly Fact[];
  /** The chart to show beside the opening, where there is room. */
  readonly keyChart?: Chart;
  /** None is empty. */
  readonly sections: readonly Section[];
  readonly footer: string;
  readonly summary: Summary;
  /** The rows of pareto.csv. */
  readonly pareto: readonly Point[];
}

const EXAMPLE_NOTICE = "This is a bundled example on recorded data. It says nothing about your server.";
const FOOTER =
  "Measured: stated by a real run. Interpolated (~): estimated from a real run's other percentiles. " +
  "Fitted: predicted by a model of other runs. Simulated: from the simulator.";

export function buildReport(findings: Findings): Report {
  const comparison = compareWithBaseline(findings);
  const sizing = sizingOf(findings);
  const limited = limitedBy(findings);
  const referenceLimited = referenceLimitedBy(comparison, findings);
  const knobGains = knobGainsOver(comparison, findings);
  const connectorCosts = connectorCostsOf(findings);
  const disaggregation = disaggregationOf(connectorCosts, findings);
  const tradeoffs = tradeoffsOf(findings);
  const runnersUp = runnersUpSection(findings);
  const latency = latencySection(findings);
  const warnings = warningsOf(findings);
  const [versions, offers, features] = [versionsOf(findings), gpuOffersOf(findings), featuresOf(findings)];
  const caveats = [...warnings.caveats, ...versionCaveat(versions, findings)];
  const plan = findings.source.planIn?.(findings.answer);
  const sections = [
    gpusSection(offers, findings),
    answersSection(findings),
    unknownsSection(findings, comparison, sizing),
    warningsSection(warnings.others),
    plan ? runnersUp : undefined,
    nextSection(findings),
    sinceSection(findings),
    knobsSection(findings),
    plan ? undefined : runnersUp,
    fleetSection(sizing, findings),
    versionsSection(versions),
    featuresSection(features, findings),
    connectorsSection(connectorCosts, findings),
    interferenceSection(disaggregation, findings),
    failuresSection(findings),
    latency,
    paretoSection(tradeoffs, findings),
    curvesSection(findings),
    trustSection(findings),
    trialsSection(findings),
    pointsSection(findings),
    reproductionSection(findings),
  ];
  return {
    ...shortVerdictOf(findings),
    title: `slotune report: ${findings.study.name ?? findings.scenario.model ?? findings.slo.text}`,
    status: findings.answer.status,
    scope: scopeOf(findings),
    notice: findings.source.words.notice ?? (findings.example ? EXAMPLE_NOTICE : undefined),
    caveats,
    answer: answerFacts(findings, comparison),
    opening: [
      ...budgetBlocks(findings),
      ...openingOf(findings, { offers, sizing, limited, referenceLimited, knobGains }),
    ],
    keyChart: latency?.keyChart,
    sections: sections.filter(isNotNil).filter(({ blocks }) => blocks.length > 0),
    footer: FOOTER,
    directory: findings.run.directory,
    summary: summaryOf(findings, {
      comparison,
      sizing,
      limited,
      referenceLimited,
      knobGains,
      connectorCosts,
      disaggregation,
      versions,
      offers,
      features,
      caveats,
    }),
    pareto: tradeoffs.map(paretoRow),
  };
}

/** When the figures were measured, as far as the trials or the files say. Else, when the run read or simulated them. */
function dateOf(findings: Findings): string | undefined {
  const days = measuredDaysOf(findings);
  if (days) return `measured ${days.first}${days.last === days.first ? "" : ` to ${days.last}`}`;
  const day = findings.run.startedAt?.slice(0, 10);
  return day && `${findings.source.words.undated} ${day}`;
}

function scopeOf(findings: Findings): string | undefined {
  const point: Point = { ...subjectOf(findings)?.point, ...findings.scenario };
  const at = (key: string) => numberAt(point, key) ?? numberAt(NEUTRAL_SCENARIO, key) ?? 0;
  const spread = findings.context.workload?.trace ? 0 : findings.context.workload?.lengthSpread;
  const prefixes = at("prefixes") > 1 ? `${formatNumber(at("prefixes"))} shared prefixes` : "a shared prefix";
  const traffic = [
    point.input_len !== undefined && `${formatNumber(point.input_len)} tokens in`,
    point.output_len !== undefined && `${formatNumber(point.output_len)} tokens out`,
    spread && `each ±${formatPercent(spread)}`,
    at("prefix_len") > 0 && `${prefixes} of ${counted(at("prefix_len"), "token")}`,
    at("turns") > 1 && `sessions of ${counted(at("turns"), "turn")}`,
    at("think_time_s") > 0 && `${formatNumber(at("think_time_s"))} s between turns`,
    at("burstiness") !== 1 && `burstiness ${formatNumber(at("burstiness"))}`,
  ];
  const parts = [
    [point.model, point.precision].filter(Boolean).join(", "),
    point.gpu,
    point.engine_version === undefined ? point.engine : `${point.engine ?? "build"} ${point.engine_version}`,
    point.workload === "prometheus" ? "production's lengths" : point.workload,
    point.scenario,
    traffic.filter(Boolean).join(", "),
    dateOf(findings),
  ];
  return parts.filter(Boolean).join(" · ") || undefined;
}
