/**
 * How one cell's capacity differs between two sets of measurements, at whatever loads each holds.
 *
 * The model takes the sides for two cells that differ in one knob. So the errors of their trend cancel, and every latency
 * tells of the change in speed. That trend is the fluid model, so no simulator bears on the answer.
 */
import { extent } from "d3-array";
import { type Load, loadOf, loadValueOf, partOf, type Setup } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import { peakRateOf } from "../judge/saturation.js";
import { clamp } from "../math/stats.js";
import { centreOf, type Posterior, quantileOf, transformed } from "../math/student-mixture.js";
import type { CellModel } from "./cell-model.js";
import { lastWhere } from "./load-ladder.js";
import { fitModel } from "./model.js";
import { EARLIER_RUN, observationsOf, withoutLoad } from "./observations.js";
import type { Priors } from "./priors.js";
import type { Interval, Recorded, Subject } from "./types.js";

/** Logarithms of what one GPU serves within the SLO: requests/s in an open loop, and else tokens/s. */
export interface Change {
  /** Undefined where no load is expected to hold. */
  readonly before?: number;
  readonly after?: number;
  /** Of after / before, where both are known. */
  readonly ratio?: Interval;
}

/** The logarithms of neighbouring loads differ by this. */
const STEP = 0.001;
/** An open loop's capacity is looked for within this factor of the measured rates. */
const REACH = 16;

/** Each side needs a measurement, and all must be under one kind of load. Both are taken to have the first one's GPUs. */
export function changeOf(
  before: readonly Recorded[],
  after: readonly Recorded[],
  slo: Slo,
  priors: Priors,
): Change {
  const now = withoutLoad(before[0]?.point ?? {});
  const was: Setup = { ...now, [EARLIER_RUN]: "before" };
  const { size, promptQueue, byLoad } = priors.comparison;
  const subject: Subject = {
    slo,
    objective: "throughput",
    seed: 1,
    candidates: { kind: "space", cells: [was, now], load: { kind: "rate" } },
    context: {},
    trust: { mode: "never" },
    priors: {
      ...priors,
      effects: { ...priors.effects, layout: { chance: 1, size } },
      fluid: { ...priors.fluid, promptQueue },
      slowdown: { ...priors.slowdown, unfamiliar: 1, byLoad },
    },
  };
  const inCell = (cell: Setup, sign: number) => (one: Recorded) => ({
    ...one,
    point: { ...partOf(one.point, "load", "result"), ...cell, ...arrivalsOf(one) },
    launch: one.launch === undefined ? undefined : sign * (one.launch + 1),
  });
  const measurements = [...before.map(inCell(was, -1)), ...after.map(inCell(now, 1))];
  const observations = observationsOf(measurements, subject);
  // A trend cannot see the change, and would bend to explain it.
  const model = fitModel(subject, {
    observations,
    shaping: observations.filter(({ cell }) => cell[EARLIER_RUN]),
  });
  const [earlier, later] = [model.of(was), model.of(now)];

  const { lowest, loadAt, rungAt } = rungsOver(measurements.map(({ point }) => loadOf(point)));
  const rungOf = (own: CellModel, slower = 0) =>
    lastWhere((rung) => own.holds(loadAt(rung), slower), Math.ceil(lowest / 2), lowest, 0);
  const valueAt = (own: CellModel, rung: number) => own.valueAt(loadAt(Math.max(lowest, rung)));
  /** A capacity lies between the loads that surely passed and surely failed, whatever the surface expects. */
  const capacityOf = (own: CellModel) => {
    const { floor, ceiling } = own.bracketOf(loadAt(0)?.kind);
    return clamp(rungOf(own), rungAt(floor), rungAt(ceiling));
  };
  const [from, to] = [capacityOf(earlier), capacityOf(later)];
  const sides = {
    before: from < lowest ? undefined : valueAt(earlier, from),
    after: to < lowest ? undefined : valueAt(later, to),
  };
  if (sides.before === undefined || sides.after === undefined) return sides;

  // Two things are uncertain: the load that holds, and in a closed loop the throughput at a given load.
  const load = loadAt(from);
  const margin = later.bindingAt(loadAt(to), earlier.asRival(load))?.posterior;
  const throughput = later.valuePosteriorAt(load, { cell: was, load });
  // Beyond the loads that they ran, the sides may differ in ways that nothing showed.
  const unseen = priors.slowdown.byLoad * Math.max(beyond(before, load), beyond(after, loadAt(to)));
  const reachAt = (chance: number) => {
    const offset = (posterior: Posterior) => quantileOf(posterior, chance) - centreOf(posterior);
    const moved = margin ? valueAt(later, rungOf(later, -offset(margin))) - valueAt(later, rungOf(later)) : 0;
    return Math.hypot(moved, offset(throughput), offset([{ mean: 0, variance: unseen ** 2 }]));
  };
  const value = sides.after - sides.before;
  const [low, high] = [value - reachAt(0.05), value + reachAt(0.95)];
  // Where latency hardly answers to the load, the size of a change is far less sure than its sign.
  const sure = value * sureShare(earlier, later, loadAt(Math.round((from + to) / 2)), value < 0);
  const ends = sure < 0 ? { high: Math.min(high, sure) } : sure > 0 ? { low: Math.max(low, sure) } : {};
  return { ...sides, ratio: { value, low, high, ...ends } };
}

/** The share of the change in speed at one load that is 95% sure, by the limit that shows it best. It is 0 if none is. */
function sureShare(earlier: CellModel, later: CellModel, load: Load | undefined, isLoss: boolean): number {
  const theirs = earlier.marginsAt(load);
  const shares = later.marginsAt(load, earlier.asRival(load)).map(({ posterior }, i) => {
    const sign = isLoss ? -1 : 1;
    const change = transformed(posterior, sign, -sign * centreOf(theirs[i]?.posterior ?? posterior));
    return centreOf(change) > 0 ? quantileOf(change, 0.05) / centreOf(change) : 0;
  });
  return Math.max(0, ...shares);
}

/** How far a load lies outside those that were measured, as a logarithm. */
function beyond(side: readonly Recorded[], load: Load | undefined): number {
  if (!load || !("value" in load)) return 0;
  const [low = 1, high = 1] = extent(side, ({ point }) => loadValueOf(point));
  return Math.max(0, Math.log(low / load.value), Math.log(load.value / high));
}

/** The load generator states the rate that really arrived. Another tool's throughput is lowered by its last replies. */
function arrivalsOf(one: Recorded) {
  const { request_rate: offered, request_throughput: arrived, failed_requests: failed } = one.point;
  return (
    offered && arrived && !failed && one.basis === "live" && !peakRateOf(one) && { request_rate: arrived }
  );
}

/** Rung 0 is the highest load. A closed loop's throughput is not taken beyond the most clients that were measured. */
function rungsOver(loads: readonly (Load | undefined)[]) {
  const [first] = loads;
  if (!first || first.kind === "all-at-once")
    return { lowest: 0, loadAt: () => first, rungAt: (load: number) => Math.log(load) };
  const [low = 1, high = 1] = extent(loads, (load) => (load && "value" in load ? load.value : undefined));
  const [least, most] = first.kind === "rate" ? [low / REACH, high * REACH] : [1, high];
  return {
    lowest: Math.ceil(Math.log(least / most) / STEP),
    rungAt: (load: number) => Math.ceil(Math.log(load / most) / STEP),
    loadAt: (rung: number): Load => ({ kind: first.kind, value: most * Math.exp(rung * STEP) }),
  };
}
