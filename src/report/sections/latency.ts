/** Each limited metric against load, for the leading cells, on shared axes. */

import { extent } from "d3-array";
import { isNotNil, uniqBy } from "es-toolkit";
import { counted } from "../../domain/phrases.js";
import { errorRateOf, loadOf, loadValueOf } from "../../domain/point.js";
import { formatMetric, type SloTerm } from "../../domain/slo.js";
import type { Ranked } from "../../judge/answer.js";
import type { Prediction } from "../../model/types.js";
import { type Findings, loneAblationOf } from "../analysis/findings.js";
import { atLoad, championsOf, curveOf } from "../analysis/points.js";
import { charts, type Section } from "../blocks.js";
import { tell } from "../cell-words.js";
import type { XyChart } from "../chart.js";
import { loadTitle } from "../words.js";
import { dotOf, resultLegend } from "./chart-dots.js";

const MOST_CELLS = 6;
const MOST_TERMS = 2;
/** Predictions for each cell's band. */
const BAND_STEPS = 16;
/** The axis makes room for the band up to this factor either side of its line. */
const BAND_ROOM = 2;

/** `keyChart` is the first chart again, on axes of its own. */
export function latencySection(findings: Findings): (Section & { keyChart?: XyChart }) | undefined {
  const champions = championsOf(findings).filter(({ point }) => loadValueOf(point) !== undefined);
  const [subject] = champions;
  if (subject === undefined) return undefined;
  const kind = loadOf(subject.point)?.kind;
  const cells = champions
    .filter(({ point }) => loadOf(point)?.kind === kind)
    .slice(0, MOST_CELLS)
    .map((champion) => {
      const curve = curveOf(champion, findings);
      return { champion, curve, predictions: predictionsAlong(champion, curve, findings) };
    });
  const terms = subject.checks
    .filter(({ term }) => term.kind !== "error_rate")
    .sort((a, b) => (a.headroom ?? 1) - (b.headroom ?? 1))
    .slice(0, MOST_TERMS)
    .map(({ term }) => term);
  const more =
    champions.length > cells.length && `The leading ${cells.length} of ${counted(champions.length, "cell")}.`;
  const rows = terms.map((term) =>
    cells
      .map(({ champion, curve, predictions }) => chartOf(term, champion, curve, predictions, findings))
      .filter(({ dots }) => dots.length > 0),
  );
  const isLatency = terms.every((term) => term.kind === "latency");
  return {
    title: `${isLatency ? "Latency" : "The SLO"} against load`,
    blocks: rows.flatMap((drawn, row) => charts(onSharedAxes(drawn), (row === 0 && more) || undefined)),
    keyChart: onSharedAxes(rows[0]?.slice(0, 1) ?? [])[0],
  };
}

type Curve = ReturnType<typeof curveOf>;

/** Spans the measured loads, from half the lowest if there are few, and to twice the highest if that one passed. */
function predictionsAlong({ point }: Ranked, curve: Curve, findings: Findings): Prediction[] {
  const kind = loadOf(point)?.kind;
  const top = curve.findLast(({ ranked }) => errorRateOf(ranked.point) !== 1);
  const [first, last] = [curve[0]?.load, top?.load];
  if (loneAblationOf(findings) || !first || !last || !kind || kind === "all-at-once") return [];
  const [low, high] = [curve.length < 3 ? first / 2 : first, top?.ranked.result === "fail" ? last : last * 2];
  const loads = Array.from({ length: BAND_STEPS }, (_, i) => low * (high / low) ** (i / (BAND_STEPS - 1)))
    .concat(curve.length <= BAND_STEPS ? curve.map(({ load }) => Math.min(load, high)) : [])
    .sort((a, b) => a - b);
  const setups = loads.map((load) => atLoad(point, kind, load));
  return findings.models.predict(uniqBy(setups, loadValueOf), { brief: true });
}

function chartOf(
  term: SloTerm,
  champion: Ranked,
  curve: Curve,
  predictions: readonly Prediction[],
  findings: Findings,
): XyChart {
  const scale = term.kind === "pass_rate" ? 100 : 1;
  const dots = curve.map(({ load, ranked }) => {
    const check = ranked.checks.find((candidate) => candidate.term === term);
    return check?.value === undefined || check.isBound
      ? undefined
      : dotOf(ranked, load, check.value * scale, findings);
  });
  const band = predictions.flatMap(({ setup, metrics }) => {
    const [x, interval] = [loadValueOf(setup), metrics[term.key]];
    if (x === undefined || interval === undefined || !Number.isFinite(interval.high)) return [];
    return [{ x, y: interval.value * scale, low: interval.low * scale, high: interval.high * scale }];
  });
  const model = predictions[0]?.evidence === "simulated" ? "simulated" : findings.source.words.curve;
  const unit = { latency: " (ms)", pass_rate: " (%)", error_rate: "", tok_s_per_user: "" }[term.kind];
  return {
    kind: "xy",
    title: tell(champion.point, findings),
    x: { label: loadTitle(champion.point), log: true },
    y: { label: term.name + unit, log: term.kind === "latency" },
    dots: dots.filter(isNotNil),
    lines: [
      band.length > 0 ? { style: "model", points: band } : { style: "data", points: dots.filter(isNotNil) },
    ],
    band,
    rule: { y: term.limit * scale, label: `SLO ${formatMetric(term, term.limit)}` },
    legend: { ...resultLegend(findings), model, band: "90% interval" },
  };
}

/** A very wide band is clipped, so that it cannot flatten the dots and the fitted line. */
function onSharedAxes(drawn: readonly XyChart[]): XyChart[] {
  const marks = drawn.flatMap(({ dots, lines = [] }) => [...dots, ...lines.flatMap(({ points }) => points)]);
  const edges = drawn.flatMap(({ band = [] }) =>
    band.flatMap(({ y, low, high }) => [Math.max(low, y / BAND_ROOM), Math.min(high, y * BAND_ROOM)]),
  );
  const domainOf = (values: readonly number[], log?: boolean) =>
    extent(values.filter((value) => !log || value > 0)) as [number, number];
  const [xs, ys] = [marks.map(({ x }) => x), [...marks.map(({ y }) => y), ...edges]];
  return drawn.map((chart) => ({
    ...chart,
    x: { ...chart.x, domain: domainOf(xs, true) },
    y: { ...chart.y, domain: domainOf([...ys, chart.rule?.y ?? 0], chart.y.log) },
  }));
}
