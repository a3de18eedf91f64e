/** Applies the SLO's limit on `divergence`. It belongs to a cell, so the worst figure of a cell holds at all its loads. */
import { max, rollup } from "d3-array";
import { cellKey } from "../domain/cell.js";
import type { Measurement } from "../domain/measurement.js";
import { formatPercent } from "../domain/phrases.js";
import { numberAt, type Point } from "../domain/point.js";
import { divergenceLimitOf, holds, type Slo } from "../domain/slo.js";

export function worstDivergence(measurements: readonly Measurement[]): number | undefined {
  return max(measurements, ({ point }) => numberAt(point, "divergence"));
}

/** Why these measurements of one cell fail on their answers. Undefined where they pass, or were not checked. */
export function divergenceFault(measurements: readonly Measurement[], slo: Slo): string | undefined {
  const [divergence, bound] = [worstDivergence(measurements), divergenceLimitOf(slo)];
  if (divergence === undefined || holds(bound, divergence)) return undefined;
  return (
    `its answers part from the reference's at ${formatPercent(divergence)} of tokens, ` +
    `against a limit of ${formatPercent(bound.limit)}`
  );
}

/** Gives the fault of any point's cell, from all the measurements of that cell. */
export function divergenceFaults(
  measurements: readonly Measurement[],
  slo: Slo,
): (point: Point) => string | undefined {
  const faults = rollup(
    measurements.filter(({ point }) => point.divergence !== undefined),
    (own) => divergenceFault(own, slo),
    ({ point }) => cellKey(point),
  );
  return (point) => (faults.size > 0 ? faults.get(cellKey(point)) : undefined);
}
