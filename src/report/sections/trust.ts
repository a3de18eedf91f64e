/** Where the simulator can be believed: each mode's record, the verdict on each cell, and simulated against real. */

import { group } from "d3-array";
import { maxBy } from "es-toolkit";
import { counted, formatNumber, formatPercent } from "../../domain/phrases.js";
import { MEASURE } from "../../model/simulators.js";
import type { CellVerdict, ModeSummary, TrendScore, Trust } from "../../model/trust/types.js";
import { type Findings, loneAblationOf, trustOf } from "../analysis/findings.js";
import { type Block, charts, note, type Section, table, text } from "../blocks.js";
import { retold } from "../cell-words.js";
import type { Dot, XyChart } from "../chart.js";
import { fewOf, optional } from "../words.js";
import { trustMapOf } from "./trust-map.js";

const MOST_CELLS = 100;
const MOST_NAMED = 8;
/** Assumed: a chart with more dots than this shows nothing more. */
const MOST_DOTS = 400;
const LOAD_UNITS = { rate: "requests/s", concurrency: "concurrent", rate_per_gpu: "requests/s per GPU" };

export function trustSection(findings: Findings): Section | undefined {
  if (findings.measurements.length === 0 && findings.ablation === undefined) return undefined;
  const trust = trustOf(findings);
  if (trust.modes.every(({ points }) => points === 0)) return undefined;
  const own = trust.cells.filter(({ inherited }) => !inherited);
  const trusted = own.filter(({ verdict }) => verdict !== MEASURE);
  const truth = findings.source.words.truth.sentence;
  const best = trust.cells.find(({ cell }) => cell === findings.answer.best?.cell);
  const tally =
    `Against ${truth}, the simulator earned trust in ${trusted.length} of ${counted(own.length, "cell")}.` +
    (trusted.length < own.length ? " Without it, only a trial will do." : "");
  const modes = table<ModeSummary>(
    trust.modes.filter(({ points }) => points > 0),
    [
      ["Mode", ({ mode }) => mode],
      ["Agrees", ({ agreement, points }) => `${agreement} of ${points}`],
      ["False feasible", (mode) => String(mode.false_feasible)],
      ["False infeasible", (mode) => String(mode.false_infeasible)],
      ["Mean pass-rate error", (mode) => mode.mean_error?.toFixed(4)],
    ],
  );
  const map = trustMapOf(trust, findings);
  return {
    title: "Where the simulator can be believed",
    blocks: [
      ...text(tally),
      ...text(passedOver(findings)),
      ...modes,
      ...note(["False feasible: the simulator passes a point that fails.", ...trust.notes].join(" ")),
      ...trendBlocks(trust),
      ...text(map.note),
      ...charts(map.charts),
      ...charts(comparisonCharts(trust, findings)),
      ...table<CellVerdict>(
        best ? [best, ...trust.cells.filter((cell) => cell !== best)] : trust.cells,
        [
          ["Cell", ({ cell }) => retold(`${cell}:`, findings).slice(0, -1)],
          ["Verdict", ({ verdict }) => verdict],
          [
            "Loads checked",
            ({ loads }) =>
              loads &&
              `${[...new Set([loads.low, loads.high])].map(formatNumber).join(" to ")}  ${LOAD_UNITS[loads.kind]}`,
          ],
          ["Reason", ({ reason }) => reason],
        ],
        { limit: MOST_CELLS, rest: "artifacts/trust.csv", folded: "The verdict on each cell" },
      ),
    ],
    brief: loneAblationOf(findings) ? [...modes, ...text(tally)] : undefined,
  };
}

function passedOver({ skipped }: Findings): string | undefined {
  const names = skipped.filter(({ trusted }) => trusted).map(({ cell }) => cell);
  if (names.length === 0) return undefined;
  return (
    `The search passed over ${counted(names.length, "cell")} on trust, where the simulator had earned it ` +
    `and expected too little gain to pay for a trial: ${fewOf(names, MOST_NAMED)}.`
  );
}

/** The held-out errors that set the model's prior. */
function trendBlocks({ prior }: Trust): Block[] {
  const trends = prior?.trends.filter(({ held_out_figures }) => held_out_figures > 0) ?? [];
  if (!prior || trends.length === 0) return [];
  const share = (value: number) => formatPercent(Number(value.toFixed(3)));
  return [
    ...table<TrendScore>(
      trends,
      [
        ["Trend", ({ trend }) => trend],
        ["Metrics", ({ metrics }) => (metrics === "ttft" ? "first token" : "decoding")],
        ["Held-out figures", ({ held_out_figures }) => String(held_out_figures)],
        ["Error in speed", ({ held_out_error = 0 }) => share(Math.expm1(held_out_error))],
        ["Weight", ({ weight }) => share(weight)],
      ],
      { folded: "The trends that the model averages, weighted by their errors on held-out points" },
    ),
    ...note(
      `Where the simulator is not trusted, the speed of an unmeasured layout is uncertain by a further ${share(Math.expm1(prior.uncheckedError))}.`,
    ),
  ];
}

/** One chart for each mode: of the SLO's first metric where that was compared, else of the pass rate. */
function comparisonCharts({ rows, metricErrors }: Trust, { slo, source }: Findings): XyChart[] {
  const byMetric = group(metricErrors, ({ metric }) => metric);
  const isLimited = (name: string) => slo.terms.some((term) => name === term.key || name === term.name);
  const [metric, errors = []] = maxBy([...byMetric], ([name]) => Number(isLimited(name))) ?? [];
  const placeOf = (row: { mode: string; cell: string; role: string }) =>
    JSON.stringify([row.mode, row.cell, row.role]);
  const compared = new Map(errors.map((error) => [placeOf(error), error]));
  const percent = (share: number | undefined) => (share === undefined ? undefined : share * 100);
  const dots = rows.flatMap((row): (Dot & { mode: string })[] => {
    const error = compared.get(placeOf(row));
    const [x, y] = metric
      ? [error?.real, error?.simulated]
      : [percent(row.real_pass_rate), percent(row.sim_pass_rate)];
    if (x === undefined || y === undefined || !Number.isFinite(x + y) || (metric && x * y <= 0)) return [];
    const marker = row.real_feasible === row.sim_feasible ? "pass" : row.sim_feasible ? "fail" : "likely";
    const title = `${row.cell}, ${row.role}: ${optional(x)} real, ${optional(y)} simulated`;
    return [{ mode: row.mode, x, y, marker, title }];
  });
  const values = dots.flatMap(({ x, y }) => [x, y]);
  const domain: [number, number] = metric ? [Math.min(...values), Math.max(...values)] : [0, 100];
  const quantity = metric ? metric.replace(/_ms$/, " (ms)") : "pass rate (%)";
  return [...group(dots, ({ mode }) => mode)].map(([mode, members]) => ({
    kind: "xy",
    title: `${mode}: simulated against ${source.words.truth.title}`,
    x: {
      label: `${source.words.truth.axis} ${quantity}`,
      log: Boolean(metric),
      domain,
    },
    y: { label: `Simulated ${quantity}`, log: Boolean(metric), domain },
    // Disagreements sort first, so that the limit on dots drops only agreements.
    dots: members
      .sort((a, b) => Number(a.marker === "pass") - Number(b.marker === "pass"))
      .slice(0, MOST_DOTS),
    lines: [{ style: "model", points: domain.map((value) => ({ x: value, y: value })) }],
    legend: { pass: "agrees", fail: "false feasible", likely: "false infeasible", model: "no error" },
  }));
}
