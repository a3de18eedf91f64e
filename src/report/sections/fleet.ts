import { sortBy } from "es-toolkit";
import { formatNumber, formatPercent } from "../../domain/phrases.js";
import { hasSessions } from "../../domain/routing.js";
import type { Findings } from "../analysis/findings.js";
import { costPerMillionTokens, type Fleet, type Sizing } from "../analysis/fleet.js";
import { originOf } from "../analysis/points.js";
import { affinitySavingOf, replicasSharing, spreadsSessions } from "../analysis/routing.js";
import { scalingInWords, scalingOf } from "../analysis/scaling.js";
import { type Block, type Fact, facts, note, type Section, table, text } from "../blocks.js";
import { tell } from "../cell-words.js";
import { formatDollars, optional, RESULT_WORDS } from "../words.js";

const MOST_ROWS = 10;

export function fleetSection(sizing: Sizing | undefined, findings: Findings): Section | undefined {
  const scaling = scalingOf(findings);
  if (sizing === undefined) return scaling && { title: "Autoscaling", blocks: text(scalingInWords(scaling)) };
  const routing = routingFact(sizing, findings);
  return {
    title: `Fleet for ${formatNumber(sizing.demand)} requests/s`,
    blocks: [
      ...facts([routing, scaling && { label: "Autoscaling", text: scalingInWords(scaling) }]),
      ...cellsTable(sizing, findings),
    ],
    brief: routing?.evidence && facts([routing]),
  };
}

function routingFact({ recommended: fleet }: Sizing, findings: Findings): Fact | undefined {
  if (!fleet || !hasSessions(findings.scenario, findings.context.workload?.trace)) return undefined;
  const label = "Routing";
  if (!spreadsSessions(findings))
    return { label, text: "The router must send every turn of a session to the same replica." };
  const { point } = fleet.ranked;
  const shared = replicasSharing(point, findings);
  if (shared === 1) return undefined;
  const hits = (rate: unknown) =>
    typeof rate === "number" ? `, with ${formatPercent(rate)} cache hits` : "";
  const sent = `Round-robin: the replica was sent its share of the traffic of ${shared} replicas${hits(point.prefix_cache_hit_rate)}.`;
  const saving = affinitySavingOf(fleet, findings);
  if (!saving) return { label, text: `${sent} Tune with --routing session to see what affinity would save.` };
  const saved = fleet.replicas - saving.replicas;
  const outcome = saved > 0 ? `about ${saved} of the ${fleet.replicas} replicas` : "no replica";
  return {
    label,
    text: `${sent} Session affinity (--routing session) would save ${outcome}${hits(saving.hitRate)}.`,
    evidence: "simulated",
  };
}

function cellsTable(sizing: Sizing, findings: Findings): Block[] {
  if (sizing.byCell.length < 2) return [];
  const { headroom } = sizing;
  const isPriced = sizing.byCell.every(({ pricePerHour }) => pricePerHour !== undefined);
  const byCell = isPriced ? sortBy(sizing.byCell, ["pricePerHour"]) : sizing.byCell;
  const estimates = byCell.slice(0, MOST_ROWS).some(({ isEstimate }) => isEstimate);
  return [
    ...table<Fleet>(
      byCell,
      [
        ["Cell", ({ ranked }) => tell(ranked.point, findings)],
        ["Requests/s each", ({ replicaRate }) => optional(replicaRate)],
        ["Replicas", ({ replicas }) => optional(replicas)],
        ["GPUs", ({ gpus }) => optional(gpus)],
        ["Per hour", ({ pricePerHour }) => optional(pricePerHour, formatDollars)],
        [
          "Per million tokens",
          ({ ranked }) => optional(costPerMillionTokens(ranked.point, findings), formatDollars),
        ],
        ["SLO", ({ ranked }) => RESULT_WORDS[ranked.result]],
        ["Evidence", ({ ranked, isEstimate }) => originOf(ranked) + (isEstimate ? ", an estimate" : "")],
      ],
      { limit: MOST_ROWS },
    ),
    ...note(
      `The ${isPriced ? "cheapest cells" : "cells that need the fewest GPUs"}, with ${formatPercent(headroom)} of each replica left unused.` +
        (estimates
          ? " An estimate comes from a closed loop, which overstates what independent arrivals allow."
          : ""),
    ),
  ];
}
