/** How the answer was reached, and how to reach it again. */

import { group, rollup } from "d3-array";
import { upperFirst } from "es-toolkit";
import { setupKey } from "../../domain/cell.js";
import { counted, formatNumber, shellLine } from "../../domain/phrases.js";
import type { Findings, TrialRecord } from "../analysis/findings.js";
import { servedBy } from "../analysis/points.js";
import {
  type Block,
  type Column,
  charts,
  command,
  type Fact,
  facts,
  firstOf,
  list,
  type Section,
  table,
  text,
} from "../blocks.js";
import { tell } from "../cell-words.js";
import type { Dot, XyChart } from "../chart.js";
import {
  describe,
  fewOf,
  formatGpuTime,
  loadColumns,
  objectiveTitle,
  repeatArgv,
  tuneArgv,
} from "../words.js";
import { resultLegend } from "./chart-dots.js";

const MOST = { terminalWarnings: 4, warnings: 60, trials: 200, skipped: 40, inputs: 20 };

/** The terminal shows one of the warnings that differ only in their figures. */
export function warningsSection(warnings: readonly string[]): Section {
  const kinds = [...group(warnings, (warning) => warning.replace(/\d[\d,.]*/g, "")).values()].map(
    ([first, ...alike]) =>
      `${first}${alike.length > 0 ? ` The report has ${alike.length} more like it.` : ""}`,
  );
  return {
    title: "Warnings",
    blocks: list(firstOf(warnings, MOST.warnings, "recommendation.json")),
    brief: list(firstOf(kinds, MOST.terminalWarnings, "the report")),
  };
}

/** For the first screen: that the budget ended the search, and how to go on. */
export function budgetBlocks(findings: Findings): Block[] {
  const { largerBudget, stopReason } = findings;
  if (!largerBudget || !stopReason) return [];
  const flags = largerBudget.flatMap((limit) => ["--budget", limit]);
  return command(`${upperFirst(stopReason)}. To go on`, shellLine(tuneArgv("resume", findings, ...flags)));
}

/** `saved` counts the rows of a replay table, or the cells of a space, on which no trial was spent. */
export function spendingOf({ trials, candidates, source, nameOf }: Findings) {
  if (trials.length === 0) return undefined;
  const tried = source.countTried(trials.map(({ setup }) => nameOf(setup)));
  return {
    spent: trials.length,
    restarts: trials.filter(({ restarted }) => restarted).length,
    saved: Math.max(0, candidates - tried),
  };
}

export function trialsSection(findings: Findings): Section {
  const { trials, skipped, source, candidates, stopReason, cost } = findings;
  const spending = spendingOf(findings);
  const spent =
    spending &&
    [
      counted(spending.spent, source.words.trial),
      trials.some(source.launchesFor) && ` and ${counted(spending.restarts, "server start")}`,
      cost?.gpu_minutes && `, for ${formatGpuTime(cost.gpu_minutes)}${source.words.qualifier}`,
      spending.saved > 0 && source.words.coverage(candidates - spending.saved, candidates),
      ".",
      stopReason && !findings.largerBudget && ` Why it stopped: ${stopReason.replace(/\.$/, "")}.`,
    ]
      .filter(Boolean)
      .join("");
  const outcomeOf = ({ outcome, pass }: TrialRecord) =>
    outcome.kind === "failed" ? outcome.cause : pass ? "within limits" : "over a limit";
  const namesOf = (alike: typeof skipped) => alike.map(({ cell }) => cell);
  const byReason = [...rollup(skipped, namesOf, ({ reason }) => reason)];
  const skippedColumns: Column<(typeof byReason)[number]>[] = [
    ["Cells", ([, cells]) => fewOf(cells, 3)],
    ["Why", ([reason]) => upperFirst(reason)],
  ];
  return {
    title: trials.length > 0 ? "Trials" : "Cells ruled out",
    blocks: [
      ...text(spent),
      ...charts([progressChart(findings)]),
      ...table<TrialRecord>(
        trials,
        [
          ["Trial", ({ id }) => String(id)],
          ["Cell", ({ setup }) => tell(setup, findings)],
          ...loadColumns<TrialRecord>(({ setup }) => setup),
          [source.words.outcome, outcomeOf],
          ["Why it was chosen", ({ reason }) => reason],
        ],
        { limit: MOST.trials, rest: "journal.jsonl", folded: "Each trial, and why it was chosen" },
      ),
      ...table(byReason, skippedColumns, {
        limit: MOST.skipped,
        folded: `${counted(skipped.length, "cell")} skipped`,
      }),
    ],
    brief: text(spent),
  };
}

function progressChart(findings: Findings): XyChart | undefined {
  const { trials, answer, source } = findings;
  const judged = new Map(answer.ranking.map((ranked) => [setupKey(ranked.point), ranked]));
  const dots = trials.map(({ id, setup, outcome, pass }): Dot => {
    const ranked =
      outcome.kind === "measured"
        ? (judged.get(setupKey(outcome.point)) ?? judged.get(setupKey(setup)))
        : undefined;
    const marker =
      !pass || ranked?.result === "fail" ? "fail" : ranked?.result === "pass" ? "pass" : "likely";
    const title = `Trial ${id}: ${describe({ point: setup }, findings)}`;
    return { x: id, y: (ranked && servedBy(ranked)) ?? 0, marker, title };
  });
  if (dots.length < 2 || dots.every(({ y }) => y === 0)) return undefined;
  let best = 0;
  const steps = dots.flatMap(({ x, y, marker }) => {
    if (marker !== "fail") best = Math.max(best, y);
    return best > 0 ? [{ x, y: best }] : [];
  });
  const every = Math.ceil(dots.length / 10);
  return {
    kind: "xy",
    title: "Best so far, by trial",
    x: { label: "Trial", tight: true, ticks: dots.map(({ x }) => x).filter((_, i) => i % every === 0) },
    y: { label: objectiveTitle(findings) + source.words.qualifier },
    dots,
    lines: [{ style: "steps", points: steps }],
    legend: { ...resultLegend(findings), steps: "best so far" },
  };
}

export function reproductionSection({ run, study, slo }: Findings): Section {
  const inputs = run.inputs
    .slice(0, MOST.inputs)
    .map(({ path, sha256 }): Fact => ({ label: "Input", text: `${path}, SHA-256 ${sha256}` }));
  const hidden = run.inputs.length - inputs.length;
  return {
    title: "Reproducing this run",
    blocks: [
      ...(run.argv.length > 0 ? command("It was started with", shellLine(repeatArgv(run.argv))) : []),
      ...facts([
        { label: "Run directory", text: `${run.directory}; its run.json holds the whole study` },
        { label: "SLO", text: slo.text },
        run.startedAt
          ? { label: "Started", text: `${run.startedAt.slice(0, 16).replace("T", " ")} UTC` }
          : undefined,
        { label: "Version", text: `slotune ${run.toolVersion}` },
        { label: "Seed", text: String(run.seed) },
        study.trust?.mode && { label: "Trust", text: study.trust.mode },
        ...inputs,
        hidden > 0
          ? { label: "Input", text: `${formatNumber(hidden)} more, listed in journal.jsonl` }
          : undefined,
      ]),
    ],
  };
}
