/** The points other than the recommendation: runners-up, a plan's ranking, failures and the full table. */

import { group, sum } from "d3-array";
import { isNotNil, sortBy, uniqBy } from "es-toolkit";
import { counted, formatLoad } from "../../domain/phrases.js";
import { loadValueOf } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import { type Alike, mergeAlike } from "../analysis/alike.js";
import type { Findings } from "../analysis/findings.js";
import { championsOf, isOverloaded, isPlanned, isWithinSlo, servedBy } from "../analysis/points.js";
import { type Block, type Column, firstOf, list, note, type Section, table } from "../blocks.js";
import { tell, variantsInWords } from "../cell-words.js";
import { describe, fewOf, formatShare, pointColumns, RESULT_WORDS, SHARE_COLUMNS } from "../words.js";

const ALL_POINTS = "artifacts/points.csv";
const MOST_ROWS = { terminal: 5, runnersUp: 10, plan: 15, failures: 25, points: 300 };
/** Logs of one cause are much alike, so a few are enough. */
const MOST_LOGS = 3;
const MOST_FAILED_CELLS = 3;
const LOG_LINES = 12;

const EVIDENCE: Column<Ranked> = ["Evidence", ({ evidence }) => evidence];

export function runnersUpSection(findings: Findings): Section {
  const champions = championsOf(findings);
  if (findings.source.planIn?.(findings.answer)) return planSection(champions, findings);
  const { best, nearestMiss } = findings.answer;
  const why: Column<Ranked> = [best ? "Why it lost" : "Why not", (ranked) => whyItLost(ranked, findings)];
  const rows = mergeAlike(best || nearestMiss ? champions.slice(1) : champions);
  return {
    title: best ? "Runners-up" : "Other cells",
    blocks: table(rows, mergedColumns([...SHARE_COLUMNS, EVIDENCE, why], findings), {
      limit: MOST_ROWS.runnersUp,
      rest: ALL_POINTS,
    }),
  };
}

/** A point's columns and `more`, for a row that stands for several cells. */
function mergedColumns(more: readonly Column<Ranked>[], findings: Findings): Column<Alike>[] {
  const cells = ({ leader, others }: Alike) => {
    const points = others.map(({ point }) => point);
    return (
      tell(leader.point, findings) +
      (others.length > 0 ? `; alike ${variantsInWords(points, leader.point)}` : "")
    );
  };
  const figures = [...pointColumns(findings).slice(1), ...more];
  return [
    ["Cell", cells],
    ...figures.map(([title, of]): Column<Alike> => [title, ({ leader }) => of(leader)]),
  ];
}

function whyItLost(ranked: Ranked, { answer: { best, ties }, objective, densest }: Findings): string {
  if (best === undefined || !isWithinSlo(ranked)) return ranked.reasons.join("; ");
  const doubt = ranked.result !== "pass" && best.result === "pass" ? ranked.reasons[0] : undefined;
  if (ties.includes(ranked))
    return doubt ? `a tie, but ${doubt}` : `a tie, with ${headroomAgainst(ranked, best)}`;
  if (ranked.objective === undefined || !best.objective) return doubt ?? "its throughput is not known";
  const shortfall = 1 - ranked.objective / best.objective;
  if (shortfall < 0) return doubt ?? (densest ? "its fleet costs no less" : "a tie");
  return `serves ${formatShare(shortfall)} less per ${objective === "cost" ? "dollar" : "GPU"}`;
}

function headroomAgainst(tie: Ranked, best: Ranked): string {
  const [own, winner] = [tie.binding?.headroom ?? 0, best.binding?.headroom ?? 0];
  return own < winner
    ? `only ${formatShare(own)} headroom`
    : own > winner
      ? "more changes from the reference"
      : "no more headroom";
}

function planSection(champions: readonly Ranked[], findings: Findings): Section {
  const verdict: Column<Ranked> = [
    "Simulated",
    (ranked) => (isWithinSlo(ranked) ? undefined : ranked.result === "fail" ? "misses the SLO" : "unknown"),
  ];
  const rows = mergeAlike(champions);
  const ranking = (limit: number, more: Column<Ranked>[] = []) =>
    table(rows, mergedColumns([...more, verdict], findings), { limit });
  const about = (limit: number) =>
    note(
      champions.length > 0 &&
        `The best ${sum(rows.slice(0, limit), ({ others }) => others.length + 1)} of ${counted(champions.length, "cell")}, ` +
          "each at its best load. Every figure is simulated.",
    );
  return {
    title: "Ranked plan",
    blocks: [...ranking(MOST_ROWS.plan, SHARE_COLUMNS), ...about(MOST_ROWS.plan)],
    brief: [...ranking(MOST_ROWS.terminal), ...about(MOST_ROWS.terminal)],
  };
}

/** Trials that gave no point, and points at which the server fell behind or dropped requests. */
export function failuresSection(findings: Findings): Section {
  const failed = findings.trials.flatMap(({ setup, outcome }) =>
    outcome.kind === "failed" ? [{ cell: tell(setup, findings), setup, ...outcome }] : [],
  );
  const trials = [...group(failed, ({ cause, message }) => `${cause}: ${message}`)].map(([why, alike]) => {
    const cells = [...new Set(alike.map(({ cell }) => cell))];
    return `${firstOf(cells, MOST_FAILED_CELLS, "the journal").join("; ").replace(/\.$/, "")}: ${why}`;
  });
  const overloaded = findings.answer.ranking
    .filter(isOverloaded)
    .filter(({ evidence }) => evidence !== "simulated" || findings.trials.some(findings.source.launchesFor));
  const overloads = [...group(overloaded, ({ cell }) => cell).values()].flatMap((points) => {
    const byLoad = sortBy(points, [({ point }) => loadValueOf(point)]);
    return [...group(byLoad, overloadOf)].map(([why, [first, ...higher]]) => {
      const places = [first && describe(first, findings), ...higher.map(({ point }) => formatLoad(point))];
      return `${fewOf(places.filter(isNotNil), 3)}: ${why}${first?.evidence === "simulated" ? " (simulated)" : ""}`;
    });
  });
  const logged = failed.filter(({ logTail }) => logTail.trim());
  const logs = uniqBy(logged, ({ cause }) => cause)
    .slice(0, MOST_LOGS)
    .map(({ cell, setup, logTail }): Block => {
      const text = logTail.trimEnd().split(/\r?\n/).slice(-LOG_LINES).join("\n");
      return { kind: "log", label: `The end of the log of ${cell}, tried at ${formatLoad(setup)}`, text };
    });
  const all = [...trials, ...overloads];
  return {
    title: "Failures",
    blocks: [...list(firstOf(all, MOST_ROWS.failures, "the run directory")), ...logs],
    // A search overloads servers on purpose, to find their limits.
    brief: list(firstOf(findings.source.measurer ? trials : all, MOST_ROWS.terminal, "the report")),
  };
}

/** An overloaded server misses its latency limits as a matter of course; the cause is what matters. */
function overloadOf({ reasons }: Ranked): string {
  const causes = reasons.filter((reason) => /^(saturated|error_rate|no request)/.test(reason));
  return causes[0]?.startsWith("no request") ? causes[0] : causes.join("; ");
}

export function pointsSection(findings: Findings): Section | undefined {
  const { ranking } = findings.answer;
  if (ranking.length < 2 || ranking.every((ranked) => isPlanned(ranked, findings))) return undefined;
  return {
    title: "Every point",
    blocks: table(
      ranking.toSorted((a, b) => (servedBy(b) ?? -1) - (servedBy(a) ?? -1)),
      [
        ...pointColumns(findings),
        ...SHARE_COLUMNS,
        ["SLO", ({ result }) => RESULT_WORDS[result]],
        EVIDENCE,
        ["Name in files", ({ cell }) => cell],
      ],
      {
        limit: MOST_ROWS.points,
        rest: ALL_POINTS,
        folded: `${counted(ranking.length, "point")}, by falling throughput`,
      },
    ),
  };
}
