/** One cell, before and after: whether it broke, and else the model's estimate of the change in what it can serve. */
import { max, min } from "d3-array";
import { isEqual, mapValues } from "es-toolkit";
import type { Measurement } from "../../domain/measurement.js";
import { outputTokSOf } from "../../domain/objective.js";
import { formatLoad } from "../../domain/phrases.js";
import { gpusOf, loadOf, loadValueOf, partOf } from "../../domain/point.js";
import type { Slo } from "../../domain/slo.js";
import { type Judgement, judge } from "../../judge/judge.js";
import { changeOf } from "../../model/change.js";
import { PRIORS } from "../../model/priors.js";
import type { Interval } from "../../model/types.js";

/** Changes are logarithms of after / before, per GPU. */
export type CellChange =
  | {
      readonly kind: "estimated";
      readonly unit: "requests/s" | "output tok/s";
      /** Per GPU. Absent where every load tried was far within the SLO, or far past it. */
      readonly before?: number;
      readonly capacity: Interval;
    }
  /** One side served within the SLO, and the other lost its requests at the same load or less, or holds at none. */
  | { readonly kind: "broke" | "mended" | "unknown"; readonly reason: string };

type Judged = Judgement & { readonly measurement: Measurement };

const LOAD_KINDS = ["rate", "concurrency", "all-at-once", undefined] as const;
/** An open loop's capacity is stated only within this factor of a rate that was measured. */
const NEAR = 2;

export function cellChange(
  before: readonly Measurement[],
  after: readonly Measurement[],
  slo: Slo,
): CellChange {
  const sides = [before, after].map((side) =>
    side.map((measurement): Judged => ({ ...judge([measurement], slo), measurement })),
  );
  const [was, now] =
    LOAD_KINDS.map((kind) =>
      sides.map((side) => side.filter(({ point }) => loadOf(point)?.kind === kind)),
    ).find((pair) => pair.every((side) => side.length > 0)) ?? [];
  if (!was || !now) return { kind: "unknown", reason: "the two sides ran different kinds of load" };
  const [broke, mended] = [breakage(was, now), breakage(now, was)];
  if (broke) return { kind: "broke", reason: `now ${broke}` };
  if (mended) return { kind: "mended", reason: `before, ${mended}` };

  const isOpen = was.every(({ point }) => loadOf(point)?.kind === "rate");
  const tells = ({ result, point }: Judged) =>
    result !== "unknown" &&
    point.output_tok_s !== 0 &&
    (isOpen || outputTokSOf(point) || point.request_throughput);
  const mute = [was, now].find((side) => !side.some(tells));
  if (mute) return { kind: "unknown", reason: mute[0]?.reasons[0] ?? "one side states no throughput" };

  const [earlier, later] = [was, now].map((side) =>
    side.filter(tells).map(({ measurement }) => measurement),
  ) as [Measurement[], Measurement[]];
  const change = changeOf(earlier, later, slo, PRIORS);
  // A copy of a measurement is no second sample, and differs by nothing.
  const figuresOf = (side: Measurement[]) => side.map(({ point }) => partOf(point, "load", "result"));
  const ratio = isEqual(figuresOf(earlier), figuresOf(later)) ? { value: 0, low: 0, high: 0 } : change.ratio;
  if (!ratio) {
    if (change.after === undefined && missesWhereHeld(was, now))
      return { kind: "broke", reason: "now no load holds the SLO" };
    if (change.before === undefined && missesWhereHeld(now, was))
      return { kind: "mended", reason: "before, no load held the SLO" };
    return { kind: "unknown", reason: "on at least one side, no load is expected to hold the SLO" };
  }

  const [gpus = 1, gpusAfter = 1] = [was, now].map((side) => gpusOf(side[0]?.point ?? {}));
  const served = Math.exp(change.before ?? Number.NaN);
  const isNear = isOpen
    ? served * gpus > (min(was, loadIn) ?? 0) / NEAR && served * gpus < (max(was, loadIn) ?? 0) * NEAR
    : served > 0;
  return {
    kind: "estimated",
    unit: isOpen || earlier.some(({ point }) => !outputTokSOf(point)) ? "requests/s" : "output tok/s",
    before: isNear ? served : undefined,
    capacity: mapValues(ratio, (log) => log + Math.log(gpus / gpusAfter)),
  };
}

const loadIn = ({ point }: Judged) => loadValueOf(point) ?? 0;
const losesRequests = ({ checks, point }: Judged) =>
  point.output_tok_s === 0 ||
  checks.some(({ term, result }) => term.kind === "error_rate" && result === "fail");
const holds = ({ result }: Judged) => result === "pass" || result === "likely";

/** `other` holds nowhere, and was tried at a load that `sound` holds, or at less. */
function missesWhereHeld(sound: readonly Judged[], other: readonly Judged[]): boolean {
  return !other.some(holds) && (min(other, loadIn) ?? 0) <= (max(sound.filter(holds), loadIn) ?? -1);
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
