/** Where the simulator can be believed: verdicts for measured cells, and what the cells near them inherit. */
import { group } from "d3-array";
import { isNotNil, once, uniqBy } from "es-toolkit";
import { findGpu } from "../../catalog/gpus.js";
import { cellKey } from "../../domain/cell.js";
import { objectiveOf } from "../../domain/objective.js";
import { formatNumber } from "../../domain/phrases.js";
import { gpusOf, type Load, loadOf, type Point, type Setup, setupOf } from "../../domain/point.js";
import { cached } from "../../math/cached.js";
import type { Fold } from "../held-out.js";
import { priorDistance } from "../knob-axes.js";
import { type Observation, passes, withoutLoad } from "../observations.js";
import { CALIBRATED, HISTORICAL, MEASURE, type Mode, PROFILE_ONLY } from "../simulators.js";
import type { Subject } from "../types.js";
import { type Compared, compare, probesOf } from "./ablation.js";
import type { CellVerdict, Trust } from "./types.js";
import { type Standing, standingOf, summariseModes } from "./verdicts.js";

interface TrustInputs {
  readonly subject: Subject;
  /** The points of one scenario. */
  readonly observations: readonly Observation[];
  readonly folds: readonly Fold[];
  readonly profile: Mode;
  calibratedOn(points: readonly Observation[]): Mode | undefined;
  /** Calibrated on other scenarios alone. */
  historical(): Mode | undefined;
  speedErrorOf(
    real: Observation,
    mode: typeof PROFILE_ONLY | typeof CALIBRATED,
  ): Parameters<typeof compare>[3];
  /** Cells to list beside the measured ones, where they inherit a verdict. */
  unmeasured(): readonly Setup[];
  prior(): Trust["prior"];
  nameOf(point: Point): string;
}

const MOST_NEIGHBOURS = 3;
/** With more cells than this, each is probed at one load on each side of the boundary, not two. */
const MANY_CELLS = 30;
/** Bounds the work on very large inputs. Only so many leading cells are checked; the others are `measure`. */
const MOST_CHECKED_CELLS = 120;

type Loads = NonNullable<CellVerdict["loads"]>;
type MeasuredCell = ReturnType<typeof measuredCells>[number];

interface Checked extends Standing {
  readonly comparisons: readonly Compared[];
  readonly loads?: Loads;
}

/** The GPU, engine and engine version. Cells inherit trust only from neighbours that share all three. */
function lineageOf({ gpu, engine, engine_version }: Setup): string {
  return JSON.stringify([gpu && (findGpu(gpu)?.name ?? gpu), engine, engine_version]);
}

function loadsOf(all: readonly Observation[]): Loads | undefined {
  const loads = all.flatMap(({ load }) => (load && load.kind !== "all-at-once" ? [load] : []));
  const kind = loads[0]?.kind;
  const values = loads.filter((load) => load.kind === kind).map(({ value }) => value);
  return kind && { kind, low: Math.min(...values), high: Math.max(...values) };
}

function covers(loads: Loads | undefined, load: Load | undefined): boolean {
  if (!loads || !load || load.kind === "all-at-once") return !loads && load?.kind === "all-at-once";
  return load.kind === loads.kind && load.value >= loads.low && load.value <= loads.high;
}

/** Each cell is checked when first asked about, because checking takes simulations. */
function measuredCells({ subject, observations, folds, nameOf, ...inputs }: TrustInputs) {
  const cells = [...group(observations, ({ key }) => key).values()];
  const served = (points: readonly Observation[]) =>
    Math.max(...points.map((one) => (passes(one) ? (objectiveOf(one.point, "throughput") ?? 0) : 0)));
  const leading = new Set(cells.toSorted((a, b) => served(b) - served(a)).slice(0, MOST_CHECKED_CELLS));
  const restOf = (real: Observation) => folds.find(({ held }) => held.includes(real))?.rest ?? [];
  const fits = new Map<readonly Observation[], Mode | undefined>();
  const heldOutFit = (real: Observation) =>
    cached(fits, restOf(real), () => inputs.calibratedOn(restOf(real)));

  return cells.map((points) => {
    const { cell, key } = points[0] as Observation;
    const lineage = lineageOf(cell);
    const check = (): Checked => {
      if (!leading.has(points)) {
        const reason = `only the ${MOST_CHECKED_CELLS} cells that serve the most were checked`;
        return { reason, usedTolerance: Number.POSITIVE_INFINITY, comparisons: [] };
      }
      const probes = probesOf(points, cells.length > MANY_CELLS ? 1 : 2);
      const comparedWith = (
        mode: string,
        modeFor: (real: Observation) => Mode | undefined,
        trend?: typeof PROFILE_ONLY | typeof CALIBRATED,
      ) => {
        const compared = probes.map((probe) => {
          const { real } = probe;
          const estimate = modeFor(real)?.estimate(setupOf(real.point));
          const speed =
            trend && real.measurement.basis && real.load?.kind === "rate"
              ? inputs.speedErrorOf(real, trend)
              : undefined;
          return (
            estimate && compare({ ...probe, mode, cell: nameOf(cell) }, estimate.point, subject.slo, speed)
          );
        });
        // A mode must answer at every probed load, or it could be trusted for the whole range on the easy ones.
        return compared.every(isNotNil) ? compared : [];
      };
      const isOwnLineage = restOf(points[0] as Observation).some(
        (other) => observations.includes(other) && lineageOf(other.cell) === lineage,
      );
      const heldOut = comparedWith(isOwnLineage ? CALIBRATED : HISTORICAL, heldOutFit, CALIBRATED);
      const comparisons = [
        ...comparedWith(PROFILE_ONLY, () => inputs.profile, PROFILE_ONLY),
        ...heldOut,
        ...(isOwnLineage || heldOut.length === 0 ? comparedWith(HISTORICAL, inputs.historical) : []),
      ];
      return {
        ...standingOf(comparisons, subject.trust),
        comparisons,
        loads: loadsOf(probes.map(({ real }) => real)),
      };
    };
    return { cell, key, lineage, check: once(check) };
  });
}

/**
 * A neighbour that earned the same mode vouches for the loads checked there, within limits: a cell with fewer
 * GPUs runs out of room first, so the loads of a larger neighbour count only in proportion.
 */
function widened(own: Loads | undefined, cell: Setup, vouching: readonly MeasuredCell[]): Loads | undefined {
  return vouching.reduce((loads, neighbour) => {
    const theirs = neighbour.check().loads;
    if (!theirs || (loads && loads.kind !== theirs.kind)) return loads;
    const high = theirs.high * Math.min(1, gpusOf(cell) / gpusOf(neighbour.cell));
    const [low, top] = [Math.min(theirs.low, loads?.low ?? high), Math.max(high, loads?.high ?? high)];
    return { kind: theirs.kind, low, high: top };
  }, own);
}

function describe({ kind, low, high }: Loads): string {
  const span = low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`;
  return kind === "concurrency" ? `concurrency ${span}` : `${span} requests/s`;
}

export function assessTrust(inputs: TrustInputs) {
  const { nameOf, subject } = inputs;
  const { priors } = subject;
  const measured = measuredCells(inputs);
  const byKey = new Map(measured.map((cell) => [cell.key, cell]));

  const hasEarned = ({ check }: MeasuredCell, mode: string) => {
    const own = check().comparisons.filter(({ row }) => row.mode === mode);
    return standingOf(own, subject.trust).mode !== undefined;
  };

  const neighboursOf = (cell: Setup) => {
    const [lineage, key] = [lineageOf(cell), cellKey(cell)];
    const strengthOf = (other: Setup) =>
      1 - priorDistance({ ...cell, gpu: other.gpu }, other, priors) / priors.trust.reach ** 2;
    return measured
      .filter((other) => other.lineage === lineage && other.key !== key)
      .map((other) => ({ ...other, strength: strengthOf(other.cell) }))
      .filter(({ strength }) => strength > 0)
      .sort((a, b) => b.strength - a.strength)
      .slice(0, MOST_NEIGHBOURS);
  };

  const ownVerdict = ({ cell: setup, check }: MeasuredCell): CellVerdict => {
    const { mode, reason, loads: own } = check();
    const cell = nameOf(setup);
    if (mode === undefined) return { cell, verdict: MEASURE, reason, loads: own };
    const loads =
      own &&
      widened(
        own,
        setup,
        neighboursOf(setup).filter((other) => hasEarned(other, mode)),
      );
    const isWider = own && loads && (loads.low < own.low || loads.high > own.high);
    const extent = isWider
      ? `; checked here at ${describe(own)}, and beyond that in its trusted neighbours`
      : "";
    return { cell, verdict: mode, reason: reason + extent, loads };
  };

  const inheritedVerdict = (setup: Setup): CellVerdict => {
    const cell = nameOf(setup);
    const refused = (reason: string) => ({ cell, verdict: MEASURE, reason });
    const neighbours = neighboursOf(setup);
    const [nearest] = neighbours;
    if (!nearest) return refused("no cell near it has been measured on this GPU and engine version");
    const untrusted = neighbours.find((other) => other.check().mode === undefined);
    if (untrusted) return refused(`the simulator is not trusted in its neighbour ${nameOf(untrusted.cell)}`);
    const { mode = MEASURE, usedTolerance } = nearest.check();
    const from = nameOf(nearest.cell);
    if (usedTolerance > nearest.strength)
      return refused(`it is too far from ${from} for the error seen there`);
    const used = `${Math.round(100 * usedTolerance)}% of the tolerance`;
    const reason = `it has no points, and inherits from ${from}, where the worst error of ${mode} is ${used}`;
    const loads = widened(
      undefined,
      setup,
      neighbours.filter((other) => hasEarned(other, mode)),
    );
    return { cell, verdict: mode, reason, loads, inherited: true, strength: nearest.strength };
  };

  const verdicts = new Map<string, CellVerdict>();
  /** For the cell at the loads that were checked. */
  const verdictOf = (cell: Setup): CellVerdict =>
    cached(verdicts, cellKey(cell), () => {
      const own = byKey.get(cellKey(cell));
      return own ? ownVerdict(own) : inheritedVerdict(cell);
    });

  const comparisons = once(() => {
    const all = measured.flatMap(({ check }) => check().comparisons);
    return [...group(all, ({ row }) => row.mode).values()].flat();
  });
  const cells = once(() => {
    const others = uniqBy(inputs.unmeasured(), cellKey).filter((cell) => !byKey.has(cellKey(cell)));
    return [
      ...measured.map(({ cell }) => verdictOf(cell)),
      ...others.map(verdictOf).filter(({ inherited }) => inherited),
    ];
  });

  return {
    get rows() {
      return comparisons().map(({ row }) => row);
    },
    get metricErrors() {
      return comparisons().flatMap(({ errors }) => errors);
    },
    get modes() {
      return summariseModes(comparisons().map(({ row }) => row));
    },
    get cells() {
      return cells();
    },
    get notes() {
      return notesOn(comparisons());
    },
    get prior() {
      return inputs.prior();
    },
    verdictOf,
    verdictAt(setup: Point): CellVerdict {
      const verdict = verdictOf(withoutLoad(setup));
      if (verdict.verdict === MEASURE || covers(verdict.loads, loadOf(setup))) return verdict;
      const checked = verdict.loads ? ` (${describe(verdict.loads)})` : "";
      return {
        ...verdict,
        verdict: MEASURE,
        reason: `the load is outside the range that was checked${checked}`,
      };
    },
  };
}

function notesOn(comparisons: readonly Compared[]): string[] {
  return [
    comparisons.some(({ isEstimated }) => isEstimated) &&
      "Real pass rates are estimated from the stated percentiles where the single requests are not known.",
    comparisons.some(({ row }) => row.real_pass_rate === undefined) &&
      "Where there is no pass rate, as with means, the simulator is judged by its error in the metrics (metric-errors.csv).",
  ].filter((note) => note !== false);
}
