/**
 * The one model that the search, plans, predictions and reports all ask.
 *
 *   trends ─► held-out errors ─► weights (blend.ts) and verdicts (trust/) ─► a cell's prior (slowdown.ts) ─► cell-model.ts
 */
import { group } from "d3-array";
import { memoize, once } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { gpusOf, type Load, type Point, type Setup } from "../domain/point.js";
import { cached } from "../math/cached.js";
import { relieversOf } from "./binding.js";
import { blendOf } from "./blend.js";
import { bracketOf } from "./bracket.js";
import { type CellModel, cellModelOf } from "./cell-model.js";
import { toFit } from "./held-out.js";
import { axesOf } from "./knob-axes.js";
import { type Observation, withoutLoad } from "./observations.js";
import { fewOf } from "./samples.js";
import { curveKey } from "./simulated-trend.js";
import { CALIBRATED, MEASURE, modesOf, PROFILE_ONLY } from "./simulators.js";
import { fitSlowdowns } from "./slowdown.js";
import { assessTrust } from "./trust/trust.js";
import type { Verdict } from "./trust/types.js";
import { type FailedTrial, type Subject, setupsOf } from "./types.js";

export type Model = ReturnType<typeof fitModel>;

export interface Evidence {
  /** The points of one scenario. */
  readonly observations: readonly Observation[];
  /** Points of earlier runs, and those that differ only in their lengths, which the surface can bridge. */
  readonly related?: readonly Observation[];
  /** Points of any other scenario. They only calibrate the historical mode. */
  readonly foreign?: readonly Observation[];
  /** The points that the trends are fitted to, if not all. */
  readonly shaping?: readonly Observation[];
  readonly failures?: readonly FailedTrial[];
  nameOf?(point: Point): string;
}

export function fitModel(
  subject: Subject,
  { observations, related = [], foreign = [], shaping, failures = [], nameOf = cellKey }: Evidence,
) {
  const { candidates, priors } = subject;
  const { mode = "auto" } = subject.trust;
  const all = [...related, ...observations];
  const fitted = fewOf(all, subject);
  const modes = modesOf(subject, candidates.kind === "space" && all.every(({ isTrial }) => isTrial));
  const grid = candidates.kind === "space" ? candidates.grid : undefined;
  const relieves = relieversOf(observations, grid?.defaults);
  const cellsSeen = [...fitted.map(({ cell }) => cell), ...(grid ? [] : setupsOf(candidates))];
  // A limit that a server says it has reached may matter as much as any flag, whatever the trend expects of it.
  const axes = axesOf(cellsSeen, grid?.values, grid?.defaults).map((axis) =>
    axis.kind === "limit" && relieves(axis.knob) ? { ...axis, kind: "unknown" as const } : axis,
  );
  const blend = blendOf(subject, shaping ?? all, { fitted, axes, modes });
  const slowdowns = fitSlowdowns(subject, blend, fitted, axes);

  const calibratedOn = (points: readonly Observation[]) =>
    modes.calibrated(toFit(points).map(({ measurement }) => measurement));
  const trust = assessTrust({
    subject,
    observations,
    nameOf,
    folds: blend.folds,
    speedErrorOf: blend.speedErrorOf,
    profile: modes.profile,
    calibratedOn,
    historical: once(() => calibratedOn(foreign)),
    unmeasured: () =>
      setupsOf(candidates)
        .map(withoutLoad)
        .filter((cell) => !modes.ruledOut(cell)),
    prior: () => ({ trends: blend.scores(), uncheckedError: blend.uncheckedError() }),
  });
  /** The gate. `always` holds it open, and `never` shut. */
  const verdictOf = (cell: Setup): Verdict => {
    if (mode === "auto") return trust.verdictOf(cell).verdict;
    return mode === "always" && blend.baseOf(cell).isSimulated
      ? fitted.length > 0
        ? CALIBRATED
        : PROFILE_ONLY
      : MEASURE;
  };

  const byCell = group(observations, ({ key }) => key);
  const newCell = (cell: Setup) => {
    const key = cellKey(cell);
    const own = byCell.get(key) ?? [];
    // A load that the client could not offer is as much out of reach in any other cell.
    const broken = failures
      .filter(({ setup, cause }) => cause === "invalid" || cellKey(setup) === key)
      .map(({ setup }) => setup);
    // Where a cell has trials, points from elsewhere may be of a server that differs in ways that they do not state.
    const witnesses = own.some(({ isTrial }) => isTrial) ? own.filter(({ isTrial }) => isTrial) : own;
    const measuredLoads = (kind: Load["kind"]) =>
      fitted.flatMap(({ load, cell: other }) =>
        load?.kind === kind && "value" in load
          ? load.value * (kind === "rate" ? gpusOf(cell) / gpusOf(other) : 1)
          : [],
      );
    const parts = {
      ...blend.baseOf(cell),
      slowdown: slowdowns.of(
        cell,
        once(() => (mode === "auto" ? trust.verdictOf(cell) : { verdict: verdictOf(cell) })),
      ),
      bracketOf: memoize((kind?: Load["kind"]) => bracketOf(witnesses, broken, kind, priors)),
      measuredLoads,
    };
    return cellModelOf(cell, parts, subject);
  };
  const cells = new Map<string, CellModel>();

  return {
    axes,
    trust,
    modes,
    verdictOf,
    relieves,
    distance: slowdowns.distance,
    hasData: fitted.length > 0,
    of: memoize((cell: Setup) => cached(cells, curveKey(cell), () => newCell(cell))),
    calibrated: once(() => (mode === "never" ? undefined : calibratedOn(all))),
  };
}
