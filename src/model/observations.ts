/** Measurements as the model reads them: each trial by itself, and each imported or replayed point with its repeats. */
import { group } from "d3-array";
import { cellKey, setupKey } from "../domain/cell.js";
import { type Load, loadOf, type Point, partOf, type Setup } from "../domain/point.js";
import { combineRepeats, type Judgement, judgeFigures } from "../judge/judge.js";
import { peakRateOf } from "../judge/saturation.js";
import { cached } from "../math/cached.js";
import { limitsOf } from "./limits.js";
import { withPercentiles } from "./metrics.js";
import type { Lessons, Recorded, Subject } from "./types.js";

export interface Observation {
  /** Its repeats, taken together. */
  readonly measurement: Recorded;
  readonly cell: Setup;
  /** Its `cellKey`. */
  readonly key: string;
  readonly load?: Load;
  /** The measurement's point, with the percentiles that the SLO limits. */
  readonly point: Point;
  /** By its own figures, leaving aside how much evidence they are. */
  readonly judgement: Judgement;
  readonly requests: number;
  /** This run asked for it. */
  readonly isTrial: boolean;
  /** The requests/s that the server finished, if it was overloaded. */
  readonly peakRate?: number;
}

/** The usual length of a benchmark, for a point that does not count its requests. */
const USUAL_REQUESTS = 400;

export function withoutLoad(point: Point): Setup {
  return partOf(point, "scenario", "knob", "price");
}

export function passes({ judgement: { result } }: Observation): boolean {
  return result === "pass" || result === "likely";
}

/** Too many of its requests failed, whatever their latencies. */
export function losesRequests({ judgement, point }: Observation): boolean {
  return (
    point.output_tok_s === 0 ||
    judgement.checks.some(({ term, result }) => term.kind === "error_rate" && result === "fail")
  );
}

const isTrial = ({ basis, launch }: Recorded) => basis !== undefined || launch !== undefined;

/** Judging thousands of requests takes time, and a search reads the same trials at every step. */
const known = new WeakMap<Point, Map<string, Observation>>();

/** A knob that sets the points of each earlier run apart. No simulator knows it, so the surface learns what it changes. */
export const EARLIER_RUN = "earlier_run";

const marked = new WeakMap<Lessons, Recorded[]>();

export function earlierObservationsOf(subject: Subject): Observation[] {
  return (subject.earlier ?? []).flatMap((lessons, i) => {
    const mark = ({ point, launch, basis }: Recorded) => ({
      basis,
      point: { ...point, [EARLIER_RUN]: `run ${i + 1}` },
      launch: launch && -(launch + i / 100),
    });
    return observationsOf(
      cached(marked, lessons, () => lessons.measurements.map(mark)),
      subject,
    );
  });
}

export function observationsOf(
  measurements: readonly Recorded[],
  { slo, candidates }: Subject,
): Observation[] {
  const metrics = limitsOf(slo).map(({ metric }) => metric);
  const observe = (repeats: readonly Recorded[]): Observation => {
    const measurement = { ...(repeats[0] as Recorded), ...combineRepeats(repeats) };
    const { point, timings } = measurement;
    const cell = withoutLoad(point);
    return {
      measurement,
      cell,
      key: cellKey(cell),
      load: loadOf(point),
      point: withPercentiles(measurement, metrics),
      judgement: judgeFigures(repeats, slo),
      requests: timings?.ttftMs.length || point.num_requests || USUAL_REQUESTS,
      isTrial: isTrial(measurement),
      peakRate: peakRateOf(measurement),
    };
  };
  const groups = group(measurements, (one) =>
    candidates.kind === "space" && isTrial(one) ? one : setupKey(one.point),
  );
  return [...groups.values()].map((repeats) => {
    const byQuestion = cached(known, (repeats.at(-1) as Recorded).point, () => new Map());
    return cached<string, Observation>(byQuestion, `${slo.text} ${repeats.length}`, () => observe(repeats));
  });
}
