/**
 * Whether a server has got worse, from the cells that were measured both before and after.
 *
 * A change is a loss if its 90% interval lies below zero and it is at least half of the margin. Sides are the same if
 * the interval rules out a loss of the whole margin. The cells' changes are averaged by their precision, and one cell
 * decides alone only on evidence that allows for their number.
 */
import { group, sum } from "d3-array";
import { omit } from "es-toolkit";
import { cellKey, varyingKnobs } from "../../domain/cell.js";
import type { Measurement } from "../../domain/measurement.js";
import { cellOf, type Point, type Setup } from "../../domain/point.js";
import type { Slo } from "../../domain/slo.js";
import { answerOf } from "../../judge/answer.js";
import type { Interval } from "../../model/types.js";
import { Z_90 } from "./baseline.js";
import { type CellChange, cellChange } from "./cell-change.js";

export type ChangeStatus = "same" | "better" | "worse" | "unproven";

/** A loss of this share must be ruled out before two sides are called the same. */
export const DEFAULT_MARGIN = 0.1;

/** The number of running sequences varies about as a Poisson count, and hardly ever exceeds its mean by so many deviations. */
const BATCH_SIGMAS = 4;

export interface Side {
  readonly measurements: readonly Measurement[];
  /** Trials whose server failed through a fault of its own. */
  readonly crashes?: readonly { readonly setup: Setup; readonly cause: string }[];
}

export interface MatchedCell {
  /** The knobs that both sides share. */
  readonly cell: Point;
  readonly before: readonly Measurement[];
  readonly after: readonly Measurement[];
  readonly change: CellChange;
  readonly status: ChangeStatus;
}

export interface BeforeAfter {
  readonly status: ChangeStatus;
  /** Over all matched cells, as the logarithm of after / before. */
  readonly change?: Interval;
  /** The worst come first. */
  readonly cells: readonly MatchedCell[];
  /** Knobs with one value on each side, but not the same one: what was changed. */
  readonly changed: readonly string[];
  /** The best cell before, if it was not measured afterwards. The other cells cannot stand in for it. */
  readonly missingBest?: Point;
  readonly unmatched: { readonly before: readonly Point[]; readonly after: readonly Point[] };
}

export function compareSides(before: Side, after: Side, slo: Slo, margin = DEFAULT_MARGIN): BeforeAfter {
  const [earlier, later] = [before, after].map(({ measurements, crashes = [] }) => [
    ...measurements.map(({ point }) => point),
    ...(measurements.length > 0 ? [] : crashes.map(({ setup }) => setup)),
  ]) as [Point[], Point[]];
  const swept = [...varyingKnobs(earlier), ...varyingKnobs(later)];
  const changed = varyingKnobs([...earlier, ...later]).filter((knob) => !swept.includes(knob));
  // A trial that failed to start never learnt its version.
  const exactKey = (point: Point) => cellKey(omit(cellOf(point), [...changed, "engine_version"]));
  const underLimit = cellsUnderTheirLimit([before, after], exactKey);
  const sharedOf = (point: Point): Point =>
    omit(cellOf(point), [...changed, ...(underLimit.has(exactKey(point)) ? ["max_num_seqs"] : [])]);
  const keyOf = (point: Point) => exactKey(sharedOf(point));
  const [was, now] = [before, after].map(({ measurements }) =>
    group(measurements, ({ point }) => keyOf(point)),
  );
  const crashIn = ({ crashes = [] }: Side, key: string) => crashes.find(({ setup }) => keyOf(setup) === key);

  const unmatched = { before: [] as Point[], after: [] as Point[] };
  const changes = [...new Set([...(was?.keys() ?? []), ...(now?.keys() ?? [])])].flatMap((key) => {
    const sides = { before: was?.get(key) ?? [], after: now?.get(key) ?? [] };
    const cell = sharedOf((sides.before[0] ?? sides.after[0])?.point ?? {});
    const missing = sides.before.length === 0 ? "before" : sides.after.length === 0 ? "after" : undefined;
    if (!missing) return [{ cell, ...sides, change: cellChange(sides.before, sides.after, slo) }];
    const crash = crashIn({ before, after }[missing], key);
    if (crash) {
      const change: CellChange =
        missing === "after"
          ? { kind: "broke", reason: `now its server fails (${crash.cause})` }
          : { kind: "mended", reason: `before, its server failed (${crash.cause})` };
      return [{ cell, ...sides, change }];
    }
    unmatched[missing === "after" ? "before" : "after"].push(cell);
    return [];
  });

  const estimates = changes.flatMap(({ change }) => (change.kind === "estimated" ? [change] : []));
  // The largest of k normal errors is about √(2 ln k) of one.
  const strictness = estimates.length > 1 ? 1 + Math.sqrt(2 * Math.log(estimates.length)) / Z_90 : 1;
  const cells = changes.map((matched): MatchedCell => {
    const { change } = matched;
    if (change.kind === "estimated")
      return { ...matched, status: statusOf(change.capacity, margin, strictness) };
    return {
      ...matched,
      status: ({ broke: "worse", mended: "better", unknown: "unproven" } as const)[change.kind],
    };
  });
  const capacity = pooled(estimates.map((estimate) => estimate.capacity));
  const overall = capacity ? statusOf(capacity, margin, 1) : "unproven";
  const has = (status: ChangeStatus) => cells.some((cell) => cell.status === status);
  // An average must not hide a cell that looks to have lost the whole margin.
  const mayHideLoss = estimates.some(({ capacity: own }) => own.high < 0 && own.value < Math.log1p(-margin));
  const { best, ties } = answerOf(before.measurements, slo, "throughput", keyOf);
  const missingBest =
    best && ![best, ...ties].some(({ cell }) => now?.has(cell)) ? sharedOf(best.point) : undefined;
  const order = ({ change }: MatchedCell) =>
    change.kind === "estimated" ? change.capacity.value : change.kind === "broke" ? -1e9 : 1e9;
  return {
    status:
      has("worse") || overall === "worse"
        ? "worse"
        : mayHideLoss || missingBest
          ? "unproven"
          : !capacity && has("better")
            ? "better"
            : overall,
    change: capacity,
    cells: cells.sort((a, b) => order(a) - order(b)),
    changed,
    missingBest,
    unmatched,
  };
}

/**
 * Two searches pick by chance among limits on sequences that their loads never reach. These are the cells whose trials
 * all stayed clear of theirs: by Little's law, rate × time in the batch is the number of sequences.
 */
function cellsUnderTheirLimit(sides: readonly Side[], keyOf: (point: Point) => string): Set<string> {
  const isClear = ({ point, launch }: Measurement) => {
    const seconds = (Number(point.e2e_mean_ms) - Number(point.ttft_mean_ms)) / 1000;
    const running = Number(point.request_rate) * seconds;
    return launch !== undefined && running + BATCH_SIGMAS * Math.sqrt(running) < Number(point.max_num_seqs);
  };
  const crashed = sides.flatMap(({ crashes = [] }) => crashes.map(({ setup }) => keyOf(setup)));
  const cells = group(
    sides.flatMap(({ measurements }) => measurements),
    ({ point }) => keyOf(point),
  );
  return new Set(
    [...cells].flatMap(([key, trials]) => (trials.every(isClear) && !crashed.includes(key) ? key : [])),
  );
}

/** `strictness` widens the interval that a change must clear. */
function statusOf({ value, low, high }: Interval, margin: number, strictness: number): ChangeStatus {
  const loss = Math.log1p(-margin);
  if (value <= loss / 2 && value + strictness * (high - value) < 0) return "worse";
  if (value >= -loss / 2 && value - strictness * (value - low) > 0) return "better";
  return low > loss ? "same" : "unproven";
}

/** A cell that both sides hold as a copy says nothing of the others. */
function pooled(all: readonly Interval[]): Interval | undefined {
  const intervals = all.filter(({ low, high }) => high > low);
  if (intervals.length < 2) return intervals[0] ?? all[0];
  const precisionOf = ({ low, high }: Interval) => (2 / (high - low)) ** 2;
  const precision = sum(intervals, precisionOf);
  const value = sum(intervals, (interval) => interval.value * precisionOf(interval)) / precision;
  return { value, low: value - precision ** -0.5, high: value + precision ** -0.5 };
}

/** From logarithms to shares: −0.1 is a loss of 10%. */
export function asShares({ value, low, high }: Interval): Interval {
  const shareOf = (log: number) => Math.round(Math.expm1(log) * 1e4) / 1e4 + 0;
  return { value: shareOf(value), low: shareOf(low), high: shareOf(high) };
}
