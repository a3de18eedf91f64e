/** A tile for each cell, by two of its knobs. Further knobs give further panels. */

import { group } from "d3-array";
import { uniqBy } from "es-toolkit";
import { cellNamer, varyingKnobs } from "../../domain/cell.js";
import { PARALLEL_KNOBS } from "../../domain/knobs.js";
import { gpusOf, type Point } from "../../domain/point.js";
import { cellsOf } from "../../domain/space.js";
import { MEASURE } from "../../model/simulators.js";
import type { Trust, Verdict } from "../../model/trust/types.js";
import type { Findings } from "../analysis/findings.js";
import { subjectOf } from "../analysis/points.js";
import type { TileChart } from "../chart.js";
import { byValue } from "../words.js";

/** Past these, tiles or panels get too small or too many to read. */
const MOST = { columns: 10, spelt: 4, rows: 25, panels: 24, cells: 1000 };

interface Placed {
  readonly cell: string;
  readonly point: Point;
  readonly verdict: Verdict;
  readonly wasRun: boolean;
}

export function trustMapOf(trust: Trust, findings: Findings): { charts: TileChart[]; note?: string } {
  const cells = placedCells(trust, findings);
  if (cells.length < 2) return { charts: [] };
  const labelOf = ({ point }: Placed, knob: string | undefined) =>
    knob === undefined ? "" : String(point[knob] ?? "unstated");
  const labelsOf = (knob: string | undefined) =>
    [...new Set(cells.map((cell) => labelOf(cell, knob)))].sort(byValue);
  const varying = varyingKnobs(cells.map(({ point }) => point));
  const knobs = varying
    .filter((knob) => knob !== "gpus" || !varying.some((other) => PARALLEL_KNOBS.includes(other)))
    .sort((a, b) => labelsOf(b).length - labelsOf(a).length);
  // Columns have room only for short labels.
  const across = knobs.find(
    (knob) => labelsOf(knob).length <= MOST.columns && labelsOf(knob).join("").length <= 36,
  );
  const [down, ...rest] = knobs.filter((knob) => knob !== across);
  const letters = lettersOf(cells.map(({ verdict }) => verdict));

  const sliceOf = ({ point }: Placed): Point => Object.fromEntries(rest.map((knob) => [knob, point[knob]]));
  const nameOf = cellNamer(cells.map(sliceOf));
  const panels = [...group(cells, (cell) => (rest.length > 0 ? nameOf(sliceOf(cell)) : "Trust map"))];
  const fitsWords = panels.length === 1 && labelsOf(across).length <= MOST.spelt;
  const charts = panels.slice(0, MOST.panels).map(([title, members]): TileChart => {
    const used = new Set(members.map((cell) => labelOf(cell, down)));
    const all = labelsOf(down);
    const rows =
      all.length <= MOST.columns ? all : all.filter((value) => used.has(value)).slice(0, MOST.rows);
    return {
      kind: "tiles",
      title,
      x: { label: across ?? "", values: labelsOf(across) },
      y: { label: down ?? "", values: rows },
      tiles: members
        .filter((cell) => rows.includes(labelOf(cell, down)))
        .map((cell) => ({
          x: labelOf(cell, across),
          y: labelOf(cell, down),
          trusted: cell.verdict !== MEASURE,
          wasRun: cell.wasRun,
          label: (fitsWords ? undefined : letters.get(cell.verdict)) ?? cell.verdict,
          title: `${cell.cell}: ${cell.verdict}`,
        })),
    };
  });
  const hidden = cells.length - charts.reduce((count, { tiles }) => count + tiles.length, 0);
  const note = [
    !fitsWords &&
      `The trust map has a tile for each cell: ${[...letters].map(([verdict, letter]) => `${letter} for ${verdict}`).join(", ")}.`,
    cells.some(({ wasRun }) => !wasRun) &&
      "A pale tile was never run: it can earn trust only through its neighbours.",
    hidden > 0 && `${hidden} more cells do not fit.`,
  ];
  return { charts, note: note.filter(Boolean).join(" ") };
}

/** The cells that were run, the subject's first; then the rest of the study's space. */
function placedCells(trust: Trust, findings: Findings): Placed[] {
  const { answer, measurements, study, nameOf } = findings;
  const subject = subjectOf(findings);
  const run = [...(subject ? [subject] : []), ...answer.ranking, ...measurements].map(({ point }) => point);
  const space = subject && study.space && findings.candidates <= MOST.cells ? cellsOf(study.space) : [];
  const unrun = space
    .map((knobs) => ({ ...subject?.point, gpus: undefined, ...knobs }))
    .filter((point) => gpusOf(point) <= (study.gpus ?? Number.POSITIVE_INFINITY));
  const verdicts = new Map(trust.cells.map(({ cell, verdict }) => [cell, verdict]));
  const cells = [...run, ...unrun].map((point, index) => {
    const cell = nameOf(point);
    return { cell, point, verdict: verdicts.get(cell) ?? MEASURE, wasRun: index < run.length };
  });
  return uniqBy(cells, ({ cell }) => cell);
}

/** `C` for calibrated, `HC` for historical-calibrated, `M` for measure. */
function lettersOf(verdicts: readonly string[]): Map<string, string> {
  const letters = new Map<string, string>();
  for (const verdict of [...new Set(verdicts)].sort()) {
    const words = verdict.replace(/-only$/, "").split(/[^\p{L}\p{N}]+/u);
    const initials = words
      .map((word) => word.charAt(0).toUpperCase())
      .join("")
      .slice(0, 2);
    letters.set(verdict, [...letters.values()].includes(initials) ? `${initials}${letters.size}` : initials);
  }
  return letters;
}
