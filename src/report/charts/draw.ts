/** Draws charts as SVG with Observable Plot. Colours are CSS variables, so one drawing serves every theme. */
import * as Plot from "@observablehq/plot";
// The worker build is linkedom in one file, which loads five times as fast.
import { parseHTML } from "linkedom/worker";
import { formatNumber, formatPercent } from "../../core/format.js";
import { clamp } from "../../core/stats.js";
import type { Axis, Chart, Dot, Line, Marker, TileChart, XyChart } from "./chart.js";

/** In CSS pixels, by the share of a wide page's row. A third fits a phone, so text is never scaled down far. */
const SIZES = {
  third: { width: 340, height: 240 },
  half: { width: 520, height: 270 },
  whole: { width: 1060, height: 330 },
};
export type Size = keyof typeof SIZES;
const TILE = { width: 34, height: 26 };
const CHARACTER_WIDTH = 6.4;
const LONGEST_LABEL = 20;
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
  const [centre, across] = [
    [[0.5, 0.5]],
    [
      [0, 0.5],
      [1, 0.5],
    ],
  ];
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
  const x = scaleOf(
    chart.x,
    marks.map((mark) => mark.x),
    Math.min(10, Math.floor(size.width / 55)),
  );
  const y = scaleOf(
    chart.y,
    [...marks, ...(rule ? [rule] : [])].map((mark) => mark.y),
    6,
  );
  const inView = (value: number) => clamp(value, ...y.domain);
  const isCrowded = dots.length > CROWD;
  const title = (dot: Dot) => (isCrowded && dot.marker === "fail" ? undefined : dot.title);
  const tickWidth = Math.max(...y.ticks.map((tick) => formatTick(tick).length)) * CHARACTER_WIDTH;
  const axis = { labelArrow: "none", tickSize: 0, tickFormat: formatTick } as const;
  const shares = [0, 0.25, 0.5, 0.75, 1];
  return {
    ...size,
    marginTop: 26,
    marginBottom: 38,
    marginLeft: Math.max(34, tickWidth + 10),
    marginRight: fullUse ? 42 : 14,
    x: { type: x.type, domain: x.domain, inset: 12 },
    y: { type: y.type, domain: y.domain, insetTop: 10, insetBottom: chart.y.log ? 10 : 0 },
    marks: [
      Plot.gridY({ ticks: y.ticks, stroke: "var(--rule)", strokeOpacity: 1 }),
      Plot.gridX({ ticks: x.ticks, stroke: "var(--rule)", strokeOpacity: 0.5 }),
      Plot.axisX({
        ...axis,
        ticks: x.ticks,
        label: chart.x.label,
        labelAnchor: "center",
        tickPadding: 6,
        labelOffset: 35,
      }),
      Plot.axisY({ ...axis, ticks: y.ticks, label: chart.y.label, tickPadding: 5 }),
      fullUse
        ? Plot.axisY({
            ...axis,
            anchor: "right",
            label: "Utilisation",
            ticks: shares.map((share) => share * fullUse),
            tickFormat: (value: number) => formatPercent(value / fullUse),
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
            ...ruleLabelPlace(rule.y, dots, y.domain),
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

/** The label goes on the side of the limit where the first dot is not. */
function ruleLabelPlace(
  limit: number,
  dots: readonly Dot[],
  [low]: readonly [number, number],
): Plot.TextOptions {
  const startsAbove = (dots[0]?.y ?? 0) > limit && limit > low;
  return { frameAnchor: "left", dx: 4, dy: startsAbove ? 9 : -8 };
}

function scaleOf({ log, domain, ticks }: Axis, values: readonly number[], mostTicks: number) {
  const [least, most] = domain ?? [log ? Math.min(...values) : 0, Math.max(...values)];
  if (!log || !(least > 0 && Number.isFinite(most))) {
    const [low, high] = ticks ? [Math.min(...values), most] : [0, most > 0 ? most : 1];
    return {
      type: "linear" as const,
      domain: [low, high] as [number, number],
      ticks: ticks ?? linearTicks(0, high, mostTicks),
    };
  }
  // A domain of one value has no scale, and a very narrow one makes noise look like a trend.
  const widen = Math.sqrt(Math.max(1, 2 / (most / least)));
  const [low, high] = [least / widen, most * widen];
  return {
    type: "log" as const,
    domain: [low, high] as [number, number],
    ticks: logTicks(low, high, mostTicks, values),
  };
}

function linearTicks(low: number, high: number, most: number): number[] {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = ([1, 2, 2.5, 5].find((digit) => (high - low) / (digit * magnitude) < most) ?? 10) * magnitude;
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** Powers of two where the data lies on them; else the densest of 1-2-5, 1-3 and whole decades that fits. */
function logTicks(low: number, high: number, most: number, values: readonly number[]): number[] {
  const series = (base: number, digits: readonly number[]) => {
    const [first, last] = [
      Math.floor(Math.log(low) / Math.log(base)),
      Math.ceil(Math.log(high) / Math.log(base)),
    ];
    const powers = Array.from({ length: last - first + 1 }, (_, i) => base ** (first + i));
    return powers
      .flatMap((power) => digits.map((digit) => digit * power))
      .filter((tick) => tick >= low * 0.999 && tick <= high * 1.001);
  };
  const isBinary = [Math.min(...values), Math.max(...values)].every((value) =>
    Number.isInteger(Math.log2(value)),
  );
  const choices = isBinary ? [series(2, [1])] : [series(10, [1, 2, 5]), series(10, [1, 3]), series(10, [1])];
  const ticks = choices.find(({ length }) => length <= most) ?? choices.at(-1) ?? [];
  if (ticks.length < 3 && high / low < 10) return linearTicks(low, high, Math.min(most, 4));
  return ticks.filter((_, i) => i % Math.ceil(ticks.length / most) === 0);
}

function formatTick(value: number): string {
  if (value >= 1e6 && value % 1e4 === 0) return `${formatNumber(value / 1e6)}M`;
  return value >= 1e4 && value % 100 === 0 ? `${formatNumber(value / 1e3)}k` : formatNumber(value);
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
    longest(x.values) + 8,
    (x.label.length * CHARACTER_WIDTH) / x.values.length,
  );
  const axis = ({ label, values }: TileChart["x"]) =>
    ({
      type: "band",
      domain: values,
      label: shortened(label),
      tickSize: 0,
      tickFormat: shortened,
      padding: 0.08,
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
        text: "letter",
        fontWeight: 600,
        pointerEvents: "none",
        fill: ({ wasRun }) => (wasRun ? "var(--paper)" : "var(--ink)"),
      }),
    ],
  };
}
