/** Draws charts as SVG with Observable Plot. Colours are CSS variables, so one drawing serves every theme. */
import * as Plot from "@observablehq/plot";
import { minBy } from "es-toolkit";
// The worker build is linkedom in one file, which loads five times as fast.
import { parseHTML } from "linkedom/worker";
import { formatPercent } from "../../domain/phrases.js";
import { clamp } from "../../math/stats.js";
import type { Chart, Dot, Line, Marker, TileChart, XyChart } from "../chart.js";
import { type Scale, scaleOf, shareAlong, tickText } from "./axis-scale.js";

/** A chart's size in CSS pixels, by its share of a wide page's row. A third also fits a phone without shrinking text. */
const SIZES = {
  third: { width: 340, height: 240 },
  half: { width: 520, height: 270 },
  whole: { width: 1060, height: 330 },
};
export type Size = keyof typeof SIZES;
const TILE = { width: 30, height: 26 };
const CHARACTER_WIDTH = 6.4;
const BOLD = 1.15;
const LONGEST_LABEL = 20;
/** How much of a chart's width the limit's label covers. */
const LABEL_SHARE = 0.35;
/** With more dots than this, they are drawn smaller, and only those within the SLO keep their hover text. */
const CROWD = 150;

const MARKERS: Readonly<Record<Marker, Plot.DotOptions>> = {
  fail: { symbol: "times", stroke: "var(--fail)", strokeWidth: 1.8 },
  likely: { symbol: "diamond", stroke: "var(--likely)", fill: "var(--paper)", strokeWidth: 1.6 },
  pass: { symbol: "circle", fill: "var(--pass)" },
};
const RING: Plot.DotOptions = { r: 9, stroke: "var(--ink)", strokeWidth: 1.5 };
const BAND = { fill: "var(--model)", fillOpacity: 0.18 };
const LINES: Readonly<Record<Line["style"], Plot.LineOptions>> = {
  data: { stroke: "var(--line)", strokeWidth: 1.4 },
  model: { stroke: "var(--model)", strokeWidth: 1.4, strokeDasharray: "4 3" },
  steps: { stroke: "var(--line)", strokeWidth: 1.8, curve: "step-after" },
};
const DASHES = ["none", "7 3", "1.5 3", "9 3 1.5 3", "4 4", "12 5"];

const { document } = parseHTML("<!doctype html><html></html>");

export function drawChart(chart: Chart, size: Size): string {
  return svgOf(chart.kind === "xy" ? xyPlot(chart, SIZES[size]) : tilePlot(chart));
}

/** A small drawing and a meaning for each kind of mark that these charts use. */
export function legendOf(charts: readonly Chart[]): { swatch: string; meaning: string }[] {
  const entries = new Map<string, Plot.Markish>();
  const add = (meaning: string | undefined, mark: Plot.Markish) => meaning && entries.set(meaning, mark);
  const centre = [[0.5, 0.5]];
  const across = [0, 1].map((x) => [x, 0.5]);
  const xyCharts = charts.filter((chart) => chart.kind === "xy");
  for (const marker of ["pass", "likely", "fail"] as const) {
    const user = xyCharts.find(({ dots }) => dots.some((dot) => dot.marker === marker));
    add(user?.legend[marker], Plot.dot(centre, { r: 4, ...MARKERS[marker] }));
  }
  for (const { dots, lines = [], band = [], legend } of xyCharts) {
    if (dots.some(({ ringed }) => ringed)) add(legend.ring, Plot.dot(centre, { ...RING, r: 6 }));
    for (const [index, line] of lines.entries())
      add(line.label ?? legend[line.style], Plot.line(across, strokeOf(line, index)));
    if (band.length > 0) add(legend.band, Plot.frame({ ...BAND, insetTop: 2, insetBottom: 2 }));
  }
  const unit = { domain: [0, 1], axis: null };
  return [...entries].map(([meaning, mark]) => ({
    meaning,
    swatch: svgOf({ width: 24, height: 16, margin: 0, x: unit, y: unit, marks: [mark] }),
  }));
}

function svgOf(options: Plot.PlotOptions): string {
  const svg = Plot.plot({ ...options, document, className: "plot" });
  // The page styles all charts at once.
  svg.querySelector("style")?.remove();
  // Hundredths of a pixel are enough, and long coordinates would double the page's size.
  return svg.outerHTML.replace(/ (?:d|transform|c?[xy][12]?)="[^"<>]*"(?=[^<>]*>)/g, (attribute) =>
    attribute.replace(/(\.\d\d)\d+(?!\d|e)/g, "$1"),
  );
}

function strokeOf({ style, label }: Line, index: number): Plot.LineOptions {
  if (label === undefined) return LINES[style];
  return {
    stroke: `var(--series-${index % DASHES.length})`,
    strokeWidth: 1.8,
    strokeDasharray: DASHES[index % DASHES.length],
  };
}

function xyPlot(chart: XyChart, size: { width: number; height: number }): Plot.PlotOptions {
  const { lines = [], band = [], rule, fullUse } = chart;
  const fits = ({ x, y }: { x: number; y: number }) => (!chart.x.log || x > 0) && (!chart.y.log || y > 0);
  const dots = chart.dots.filter(fits);
  const marks = [...dots, ...lines.flatMap(({ points }) => points).filter(fits)];
  const [xs, ys] = [marks.map((mark) => mark.x), [...marks, ...(rule ? [rule] : [])].map((mark) => mark.y)];
  const x = scaleOf(chart.x, xs, Math.min(10, Math.floor(size.width / 55)));
  const y = scaleOf(chart.y, ys, 6);
  const inView = (value: number) => clamp(value, ...y.domain);
  const isCrowded = dots.length > CROWD;
  const title = (dot: Dot) => (isCrowded && dot.marker === "fail" ? undefined : dot.title);
  const tickWidth = Math.max(...y.ticks.map((tick) => tickText(y, tick).length)) * CHARACTER_WIDTH;
  // The labels are given as text: from a tickFormat, a log scale would drop some.
  const axis = (scale: Scale) =>
    ({
      labelArrow: "none",
      tickSize: 0,
      ticks: scale.ticks,
      text: (tick: number) => tickText(scale, tick),
    }) as const;
  const shares = [0, 0.25, 0.5, 0.75, 1];
  return {
    ...size,
    marginTop: 26,
    marginBottom: 38,
    marginLeft: Math.max(34, tickWidth + 10),
    marginRight: fullUse ? 42 : 14,
    x: { type: x.type, domain: x.domain, inset: 12 },
    y: { type: y.type, domain: y.domain, insetTop: 10, insetBottom: 8 },
    marks: [
      Plot.gridY({ ticks: y.ticks, stroke: "var(--rule)", strokeOpacity: 1 }),
      Plot.gridX({ ticks: x.ticks, stroke: "var(--rule)", strokeOpacity: 0.5 }),
      Plot.axisX({
        ...axis(x),
        label: chart.x.label,
        labelAnchor: "center",
        tickPadding: 6,
        labelOffset: 35,
      }),
      Plot.axisY({ ...axis(y), label: chart.y.label, tickPadding: 5 }),
      fullUse
        ? Plot.axisY({
            ...axis(y),
            anchor: "right",
            label: "Utilisation",
            ticks: shares.map((share) => share * fullUse),
            text: (value: number) => formatPercent(value / fullUse),
          })
        : null,
      Plot.areaY(band, { x: "x", y1: ({ low }) => inView(low), y2: ({ high }) => inView(high), ...BAND }),
      ...lines.map((line, index) =>
        Plot.line(line.points.filter(fits), { x: "x", y: "y", ...strokeOf(line, index) }),
      ),
      rule ? Plot.ruleY([rule.y], { stroke: "var(--ink)", strokeWidth: 1.2 }) : null,
      rule
        ? Plot.text([rule], {
            y: "y",
            text: "label",
            ...clearPlace(rule.y, marks, x, y),
            fill: "var(--ink)",
            stroke: "var(--paper)",
            fontWeight: 600,
          })
        : null,
      ...Object.entries(MARKERS).map(([marker, look]) =>
        Plot.dot(
          dots.filter((dot) => dot.marker === marker),
          { x: "x", y: "y", title, r: isCrowded ? 2.4 : 4, opacity: isCrowded ? 0.7 : 1, ...look },
        ),
      ),
      Plot.dot(
        dots.filter(({ ringed }) => ringed),
        { x: "x", y: "y", ...RING },
      ),
    ],
  };
}

/** Places the limit's label at the end of the line with the most free space, on the side away from the nearest mark. */
function clearPlace(limit: number, marks: Line["points"], x: Scale, y: Scale): Plot.TextOptions {
  const gapAt = (end: number) => {
    const near = marks.filter((mark) => Math.abs(shareAlong(x, mark.x) - end) < LABEL_SHARE);
    const gaps = near.map((mark) => shareAlong(y, mark.y) - shareAlong(y, limit));
    return minBy(gaps, Math.abs) ?? -1;
  };
  const [left, right] = [gapAt(0), gapAt(1)];
  const isLeft = Math.abs(left) >= Math.min(Math.abs(right), LABEL_SHARE / 2);
  const isBelow = (isLeft ? left : right) > 0 && shareAlong(y, limit) > 0.05;
  return { frameAnchor: isLeft ? "left" : "right", dx: isLeft ? 4 : -4, dy: isBelow ? 9 : -8 };
}

function tilePlot({ x, y, tiles }: TileChart): Plot.PlotOptions {
  const shortened = (label: string) =>
    label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label;
  const longest = (labels: readonly string[]) =>
    Math.max(...labels.map((label) => shortened(label).length)) * CHARACTER_WIDTH;
  const margins = {
    marginTop: y.label ? 20 : 4,
    marginBottom: x.label ? 36 : 4,
    marginLeft: longest(y.values) + 10,
    marginRight: 4,
  };
  const tileWidth = Math.max(
    TILE.width,
    longest(x.values) + 10,
    longest(tiles.map(({ label }) => label)) * BOLD + 14,
    (x.label.length * CHARACTER_WIDTH) / x.values.length,
  );
  const axis = ({ label, values }: TileChart["x"]) =>
    ({
      type: "band",
      domain: values,
      label,
      tickSize: 0,
      tickFormat: shortened,
      paddingInner: 0.08,
      paddingOuter: 0,
    }) as const;
  const place = { x: "x", y: "y" };
  return {
    ...margins,
    width: margins.marginLeft + x.values.length * tileWidth + margins.marginRight,
    height: margins.marginTop + y.values.length * TILE.height + margins.marginBottom,
    x: { ...axis(x), labelOffset: 32 },
    y: { ...axis(y), labelAnchor: "top" },
    color: { type: "identity" },
    opacity: { type: "identity" },
    marks: [
      Plot.cell(tiles, {
        ...place,
        rx: 3,
        title: "title",
        fill: ({ trusted }) => (trusted ? "var(--pass)" : "var(--likely)"),
        fillOpacity: ({ wasRun }) => (wasRun ? 1 : 0.2),
      }),
      Plot.text(tiles, {
        ...place,
        text: "label",
        fontWeight: 600,
        pointerEvents: "none",
        fill: ({ wasRun }) => (wasRun ? "var(--paper)" : "var(--ink)"),
      }),
    ],
  };
}
