/** One cell, before and after: the change in what it can serve within an SLO, from whatever each side measured. */
import { deviation, group, max, mean, min, sum } from "d3-array";
import { clamp, isEqual, isNotNil, minBy } from "es-toolkit";
import type { Measurement } from "../../domain/measurement.js";
import { outputTokSOf } from "../../domain/objective.js";
import { formatLoad } from "../../domain/phrases.js";
import {
  errorRateOf,
  gpusOf,
  loadOf,
  loadValueOf,
  numberAt,
  type Point,
  partOf,
} from "../../domain/point.js";
import type { Slo } from "../../domain/slo.js";
import { type Judgement, judge } from "../../judge/judge.js";
import { achievedRateOf } from "../../judge/saturation.js";
import type { Interval } from "../../model/types.js";
import { RUN_NOISE, Z_90 } from "./baseline.js";
import { type CapacityPoint, capacityChange, LAUNCH_SPREAD } from "./capacity-change.js";

/**
 * Assumed, each over the root of a trial's requests. Arrivals test a rate to within 1 of that, and a tail answers to
 * their bursts too. A latency also has a sampling error of its own.
 */
const NOISE = { typical: { arrivals: 1, jitter: 0.2 }, tail: { arrivals: 1.5, jitter: 0.6 } };
/** Assumed for a point that states neither its request count nor its duration. */
const ASSUMED_DURATION_S = 60;
const LEAST_JITTER = 0.01;
/** The share of a limit is kept within these, since a pass rate of 100% uses none and a lost request all. */
const USED = { least: 0.02, most: 100 };
/** Assumed: capacity changes as the typical request's does to within this share, unless the tail moved by itself. */
const TAIL_DIFFERS = 0.35;
const TAIL_ALONE = { chance: 0.2, size: 0.3 };
/** What a typical request waits for, by preference. */
const TYPICAL_KEYS = ["e2e_mean_ms", "e2e_p50_ms", "tpot_mean_ms", "tpot_p50_ms"];

/** Changes are logarithms of after / before, per GPU. */
export type CellChange =
  | {
      readonly kind: "estimated";
      readonly unit: "requests/s" | "output tok/s";
      /** Per GPU. Absent where every load tried was far within the SLO, or far past it. */
      readonly before?: number;
      readonly capacity: Interval;
    }
  /** One side served within the SLO, and the other lost its requests at the same load or less. */
  | { readonly kind: "broke" | "mended" | "unknown"; readonly reason: string };

type Judged = Judgement & Pick<Measurement, "basis"> & { readonly launch: unknown };

export function cellChange(
  before: readonly Measurement[],
  after: readonly Measurement[],
  slo: Slo,
): CellChange {
  const sides = [judgedOf(before, slo), judgedOf(after, slo)] as const;
  const kinds = ["rate", "concurrency", "all-at-once", undefined] as const;
  const [was, now] =
    kinds
      .map((kind) => sides.map((side) => side.filter(({ point }) => loadOf(point)?.kind === kind)))
      .find((pair) => pair.every((side) => side.length > 0)) ?? [];
  if (!was || !now) return { kind: "unknown", reason: "the two sides ran different kinds of load" };
  const [broke, mended] = [breakage(was, now), breakage(now, was)];
  if (broke) return { kind: "broke", reason: `now ${broke}` };
  if (mended) return { kind: "mended", reason: `before, ${mended}` };

  const all = [...was, ...now];
  const isOpen = all.every(({ point }) => loadOf(point)?.kind === "rate");
  const unit = isOpen || all.some(({ point }) => !outputTokSOf(point)) ? "requests/s" : "output tok/s";
  const servedOf = (judged: Judged) => {
    const { point } = judged;
    const served = isOpen
      ? rateServed(judged)
      : unit === "requests/s"
        ? achievedRateOf(point)
        : outputTokSOf(point);
    return served ? served / gpusOf(point) : undefined;
  };
  const atEqualLoad = isOpen ? undefined : throughputChange(was, now, servedOf);
  if (atEqualLoad) return { kind: "estimated", unit, ...atEqualLoad };

  const read = (side: Judged[], usedOf: (judged: Judged) => number | undefined, noise: typeof NOISE.tail) =>
    withoutCollapse(side).flatMap((judged): CapacityPoint[] => {
      const [served, used, root] = [servedOf(judged), usedOf(judged), Math.sqrt(requestsOf(judged.point))];
      const error = isOpen ? noise.arrivals / root : RUN_NOISE;
      const jitter = Math.max(LEAST_JITTER, noise.jitter / root);
      return served && used ? [{ served, used, error, jitter, launch: judged.launch }] : [];
    });
  const tails = [read(was, limitUsed, NOISE.tail), read(now, limitUsed, NOISE.tail)] as const;
  if (tails.some(({ length }) => length === 0)) {
    const unknown = all.find((judged) => judged.result === "unknown" || !servedOf(judged))?.reasons[0];
    return { kind: "unknown", reason: unknown ?? "one side states no load or throughput" };
  }

  const { logRatio: tail, before: capacityBefore } = capacityChange(...tails);
  const key = TYPICAL_KEYS.find((name) => all.every(({ point }) => numberAt(point, name)));
  const anchor = minBy(was, (judged) => Math.abs(Math.log(limitUsed(judged) ?? USED.most)));
  const limit = key && anchor && Number(anchor.point[key]) / (limitUsed(anchor) ?? 1);
  const typicalOf = (side: Judged[]) =>
    read(side, ({ point }) => Number(point[key ?? ""]) / Number(limit), NOISE.typical);
  // A copy of a measurement is no second sample, and differs by nothing.
  const isCopy = isEqual(
    ...([before, after].map((side) => side.map(({ point }) => partOf(point, "load", "result"))) as [
      Point[],
      Point[],
    ]),
  );
  if (isCopy)
    return {
      kind: "estimated",
      unit,
      before: bracketed(capacityBefore, tails[0]),
      capacity: { value: 0, low: 0, high: 0 },
    };
  const typical = limit ? capacityChange(typicalOf(was), typicalOf(now)).logRatio : undefined;
  const capacity = typical ? steadied(tail, typical) : tail;
  return { kind: "estimated", unit, before: bracketed(capacityBefore, tails[0]), capacity };
}

/**
 * A tail is noisy, and a typical request is not. The change in the load at which a typical request is as fast stands
 * for the change in capacity as far as the tail agrees: the more they differ beyond the tail's noise, the more the
 * tail counts.
 */
function steadied(tail: Interval, typical: Interval): Interval {
  const varianceOf = ({ low, high }: Interval) => ((high - low) / 2 / Z_90) ** 2;
  const noise = varianceOf(tail) - varianceOf(typical);
  if (noise <= 0) return tail;
  const gap = tail.value - typical.value;
  // The two may differ more where the change is large, so each end of the interval has a weight of its own.
  const blend = (end: keyof Interval) => {
    const cases = [
      { odds: 1 - TAIL_ALONE.chance, spread: (TAIL_DIFFERS * typical[end]) ** 2 },
      { odds: TAIL_ALONE.chance, spread: TAIL_ALONE.size ** 2 },
    ].map(({ odds, spread }) => ({
      weight: (odds * Math.exp(-(gap ** 2) / 2 / (spread + noise))) / Math.sqrt(spread + noise),
      trust: spread / (spread + noise),
    }));
    const trust = sum(cases, (one) => one.weight * one.trust) / sum(cases, ({ weight }) => weight) || 1;
    const [near, far] = [typical[end] - typical.value, tail[end] - tail.value];
    return (
      typical.value + trust * gap + Math.sign(near) * Math.sqrt((1 - trust) * near ** 2 + trust * far ** 2)
    );
  };
  const value = blend("value");
  return { value, low: Math.min(value, blend("low")), high: Math.max(value, blend("high")) };
}

/** Each measurement by itself. Where launches are not known, the nth repeats of all loads are taken to share one. */
function judgedOf(measurements: readonly Measurement[], slo: Slo): Judged[] {
  return [...group(measurements, ({ point }) => formatLoad(point)).values()].flatMap((repeats) =>
    repeats.map((measurement, repeat) => ({
      ...judge([{ point: measurement.point, timings: measurement.timings }], slo),
      basis: measurement.basis,
      launch: measurement.launch ?? `repeat ${repeat}`,
    })),
  );
}

/** The load generator states the rate that really arrived. Another tool's throughput is lowered by its last replies. */
function rateServed({ point, saturated, basis }: Judged): number {
  const stated = saturated || basis === "live" ? achievedRateOf(point) : undefined;
  return stated ?? Number(point.request_rate) * (1 - (errorRateOf(point) ?? 0));
}

function requestsOf(point: Point): number {
  const rate = numberAt(point, "request_rate") ?? achievedRateOf(point) ?? 1;
  return point.num_requests || Math.max(1, rate * (numberAt(point, "duration_s") || ASSUMED_DURATION_S));
}

const loadIn = ({ point }: Judged) => loadValueOf(point) ?? 0;
const losesRequests = ({ checks, point }: Judged) =>
  point.output_tok_s === 0 ||
  checks.some(({ term, result }) => term.kind === "error_rate" && result === "fail");
const holds = ({ result }: Judged) => result === "pass" || result === "likely";

/** Past the first load that saturates it, a server only collapses, which says nothing more of its capacity. */
function withoutCollapse(side: readonly Judged[]): Judged[] {
  const saturating =
    min(side, (judged) => (judged.saturated ? loadIn(judged) : undefined)) ?? Number.POSITIVE_INFINITY;
  return side.filter((judged) => loadIn(judged) <= saturating || !judged.saturated);
}

/** An estimate is kept between the loads that held and those that did not. Far from any, there is none. */
function bracketed(estimate: number, capacityPoints: readonly CapacityPoint[]): number | undefined {
  const held = max(capacityPoints, ({ served, used }) => (used <= 1 ? served : undefined));
  const missed = min(capacityPoints, ({ served, used }) => (used > 1 ? served : undefined));
  const ends = [held ?? (missed ?? 0) / 2, missed ?? (held ?? 0) * 2].sort((a, b) => a - b) as [
    number,
    number,
  ];
  const kept = clamp(estimate, ...ends);
  return [estimate, held, missed].includes(kept) ? kept : undefined;
}

/** The share of its tightest limit that a measurement used. One that fell behind or lost requests used all of it. */
function limitUsed({ checks, saturated, result }: Judged): number | undefined {
  const headrooms = checks
    .filter(({ term, result: own, isBound }) => own === "fail" || (term.kind !== "error_rate" && !isBound))
    .map(({ headroom }) => headroom)
    .filter(isNotNil);
  if (result === "unknown" || (headrooms.length === 0 && !saturated)) return undefined;
  const used = Math.max(saturated ? 1.01 : USED.least, ...headrooms.map((headroom) => 1 - headroom));
  return Math.min(USED.most, used);
}

/** `other` holds nowhere, and loses requests at a load that `sound` serves without loss. */
function breakage(sound: readonly Judged[], other: readonly Judged[]): string | undefined {
  const highest =
    max(
      sound.filter((judged) => !losesRequests(judged)),
      loadIn,
    ) ?? -1;
  const erred = other.find((judged) => losesRequests(judged) && loadIn(judged) <= highest);
  const isAnyServed = other.some(
    (judged) => holds(judged) || (erred && !losesRequests(judged) && loadIn(judged) >= loadIn(erred)),
  );
  return erred && !isAnyServed ? `at ${formatLoad(erred.point)}, ${erred.reasons[0]}` : undefined;
}

/**
 * In a closed loop, capacity is the throughput at the loads that hold. Undefined where the sides share none, or one
 * holds at a load where the other does not.
 */
function throughputChange(
  was: readonly Judged[],
  now: readonly Judged[],
  servedOf: (judged: Judged) => number | undefined,
) {
  const [earlier, later] = [was, now].map((side) =>
    group(side.filter(servedOf), ({ point }) => formatLoad(point)),
  );
  const levelOf = (repeats: Judged[]) => mean(repeats, (judged) => Math.log(servedOf(judged) ?? 0)) ?? 0;
  const pairs = [...(earlier ?? [])].flatMap(([load, repeats]) => {
    const twins = later?.get(load);
    return twins && [...repeats, ...twins].some(holds)
      ? [{ level: levelOf(repeats), change: levelOf(twins) - levelOf(repeats), repeats, twins }]
      : [];
  });
  const top = minBy(pairs, ({ level }) => -level);
  if (!top || pairs.some(({ repeats, twins }) => repeats.some(holds) !== twins.some(holds))) return undefined;
  // Only the loads near the peak bear on capacity. The assumed noise counts as one repeat beside the real ones.
  const near = pairs.filter(({ level }) => level > top.level - Math.LN2);
  const varianceOf = (repeats: Judged[]) => {
    const seen = deviation(repeats, (judged) => Math.log(servedOf(judged) ?? 0)) ?? 0;
    return (RUN_NOISE ** 2 + (repeats.length - 1) * seen ** 2) / repeats.length ** 2;
  };
  const assumed = mean(near, ({ repeats, twins }) => varianceOf(repeats) + varianceOf(twins)) ?? 0;
  const scatter = deviation(near, ({ change }) => change) ?? 0;
  const margin = Z_90 * Math.sqrt(Math.max(assumed, scatter ** 2) / near.length + 2 * LAUNCH_SPREAD ** 2);
  const value = mean(near, ({ change }) => change) ?? 0;
  return { before: Math.exp(top.level), capacity: { value, low: value - margin, high: value + margin } };
}
