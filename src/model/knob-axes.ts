/** Cells as coordinates: one axis to a numeric knob, and one to each value of any other. */
import { sumBy, union, uniq } from "es-toolkit";
import { knobOf, NEUTRAL_KNOBS } from "../domain/knobs.js";
import { type Cell, cellOf, type Setup, setupOf, type Value } from "../domain/point.js";
import { sameLength } from "../domain/scenario.js";
import { EARLIER_RUN } from "./observations.js";
import type { KnobKind, Priors } from "./priors.js";

export interface KnobAxis {
  readonly knob: string;
  readonly kind: KnobKind;
  /** One unit is one change of value, or one doubling. */
  coordinateOf(cell: Setup): number;
}

/** A knob whose values lie within two doublings, such as a share, is stretched over this many units. */
const LEAST_SPAN = 2;
/** Points of other lengths inform a cell as those of another layout do. */
const LENGTHS = ["input_len", "output_len"];

export function kindOf(name: string): KnobKind {
  const knob = knobOf(name);
  if (name === "model") return "feature";
  if (name === EARLIER_RUN || knob?.gpus || name === "gpus" || LENGTHS.includes(name)) return "layout";
  if (!knob?.simulated && !knob?.descriptive) return "unknown";
  return knob.off || knob.type === "text" || knob.type === "flag" ? "feature" : "limit";
}

/** Such a knob changes the cost of every step, and the simulator claims to know how. */
export function isStructural(kind: KnobKind): boolean {
  return kind === "layout" || kind === "feature";
}

/** The variance of the change in slowdown along one unit of an axis, before any trial. */
export function priorVariance(kind: KnobKind, { effects, slowdown }: Priors): number {
  return effects[kind].chance * effects[kind].size ** 2 * Math.exp(2 * slowdown.spread ** 2);
}

/** The prior variance of the difference between two cells' slowdowns, from the knobs of the given kinds. */
export function priorDistance(a: Setup, b: Setup, priors: Priors, counts = (_: KnobKind) => true): number {
  return sumBy(union(Object.keys(cellOf(a)), Object.keys(cellOf(b))), (knob) => {
    const [here, there] = [a, b].map((cell) => cell[knob] ?? NEUTRAL_KNOBS[knob] ?? knobOf(knob)?.off?.value);
    if (here === there || knob === "gpus" || knob === EARLIER_RUN || !counts(kindOf(knob))) return 0;
    const doublings = typeof here === "number" ? Math.abs(Math.log2(here / Number(there))) : Number.NaN;
    return priorVariance(kindOf(knob), priors) * (Number.isFinite(doublings) ? doublings : 1);
  });
}

/** For the knobs that vary among `cells` or in `values`. A value in `defaults` is where its knob's axes start. */
export function axesOf(
  cells: readonly Setup[],
  values: Readonly<Record<string, readonly Value[]>> = {},
  defaults: Cell = {},
): KnobAxis[] {
  const lengths = LENGTHS.filter((key) =>
    cells.some(
      (cell) => cell[key] && cells[0]?.[key] && !sameLength(Number(cell[key]), Number(cells[0][key])),
    ),
  );
  const knobs = uniq([
    ...Object.keys(values),
    ...cells.flatMap((cell) => Object.keys(cellOf(cell))),
    ...lengths,
    "model",
  ]);
  const axes = knobs.flatMap((knob): KnobAxis[] => {
    const kind = kindOf(knob);
    const read = (cell: Setup) => cell[knob] ?? NEUTRAL_KNOBS[knob] ?? defaults[knob];
    const seen = uniq([...(values[knob] ?? []), ...cells.map(read)]);
    if (seen.length < 2) return [];
    const amounts = seen.filter((value) => typeof value === "number");
    if (amounts.length > 1 && seen.every((value) => value === undefined || typeof value === "number")) {
      const least = Math.min(...amounts);
      const offset = least > 0 ? 0 : Math.min(...amounts.filter((amount) => amount > least)) - 2 * least;
      const doublings = (amount: number) => Math.log2(Math.max(amount + offset, Number.EPSILON));
      const stretch = Math.max(1, LEAST_SPAN / (doublings(Math.max(...amounts)) - doublings(least)));
      const unit = kind === "layout" ? 1 : stretch;
      return [{ knob, kind, coordinateOf: (cell) => unit * doublings(Number(read(cell) ?? least)) }];
    }
    // With no value to start from, any two are one unit apart.
    const origin = seen.length === 2 ? seen[0] : (defaults[knob] ?? knobOf(knob)?.off?.value);
    const others = seen.filter((value) => value !== origin);
    const unit = others.length < seen.length ? 1 : 0.5;
    return others.map((value) => ({ knob, kind, coordinateOf: (cell) => (read(cell) === value ? unit : 0) }));
  });
  // The count of GPUs follows from the other layout knobs, where there are any.
  const layouts = axes.filter(({ kind }) => kind === "layout");
  const distinct = axes.filter(({ knob }) => knob !== "gpus" || layouts.length === 1);
  if (!cells.some((cell) => cell[EARLIER_RUN])) return distinct;
  // What a flag did in an earlier run may have changed, so each gets a second axis on which only this run's cells move.
  const changes = distinct
    .filter(({ knob, kind }) => knob in values && (kind === "unknown" || kind === "feature"))
    .map(
      ({ knob, coordinateOf }): KnobAxis => ({
        knob,
        kind: "changed",
        coordinateOf: (cell) =>
          cell[EARLIER_RUN] ? 0 : Math.abs(coordinateOf(cell) - coordinateOf(setupOf(defaults))),
      }),
    );
  return [...distinct, ...changes];
}
