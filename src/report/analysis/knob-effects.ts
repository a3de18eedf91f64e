/** The effect of changing one knob of the recommendation: measured where that cell was run, else predicted. */

import { group } from "d3-array";
import { difference, isNotNil, maxBy, minBy, union, uniqBy } from "es-toolkit";
import { setupKey, varyingKnobs } from "../../domain/cell.js";
import { knobsWhere } from "../../domain/knobs.js";
import { objectiveOf } from "../../domain/objective.js";
import { gpusOf, loadOf, type Point, type Value } from "../../domain/point.js";
import { valuesOf } from "../../domain/space.js";
import { engineFor } from "../../engines/registry.js";
import type { Prediction, Ranked } from "../../search/types.js";
import { isOff } from "../cell-words.js";
import { byValue } from "../words.js";
import { engineOf } from "./deployment.js";
import { type Findings, loneAblationOf } from "./findings.js";
import {
  atLoad,
  championOf,
  crashesOf,
  differOnlyIn,
  isPlanned,
  isWithinSlo,
  withoutKnob,
} from "./points.js";

/** Each knob and value costs a bisection of predictions, so these keep a report to a few hundred. */
const MOST_KNOBS = 8;
const MOST_VALUES = 3;
/** A cell's capacity is bisected to within 2%, up to this factor either side of the recommended load per GPU. */
const LOAD_RANGE = 8;
const BISECTIONS = 8;

export type Alternative = { readonly value: Value } & (
  | {
      readonly kind: "tried";
      /** The cell's best point within the SLO, or its nearest miss. */
      readonly champion: Ranked;
      /** The cell at the recommended load, if it was tried there. */
      readonly sameLoad?: Ranked;
    }
  | { readonly kind: "failed"; readonly cause: string }
  | {
      readonly kind: "predicted";
      readonly capacity: Capacity;
      /** Against the predicted capacity of the recommended cell, so that the model's bias cancels. */
      readonly change?: number;
      /** The cell was tried, at loads that all failed. */
      readonly miss?: Ranked;
    }
);

interface Capacity {
  /** The best load that is more likely than not to pass, or else the lowest one asked about. */
  readonly prediction: Prediction;
  /** Absent when no load is likely to pass. */
  readonly objective?: number;
}

interface KnobEffect {
  readonly knob: string;
  readonly chosen: Value;
  readonly alternatives: readonly Alternative[];
}

export function knobEffectsOf(best: Ranked, findings: Findings): KnobEffect[] {
  const { answer, trials } = findings;
  const setups = [...answer.ranking.map(({ point }) => point), ...trials.map(({ setup }) => setup)];
  const varying = varyingKnobs(setups);
  // `gpus` gets a row only where no other varying knob, such as TP, decides it.
  const follows = varying.some((knob) => withoutKnob(best.point, knob).gpus === undefined && knob !== "gpus");
  const switchedOn = varying.filter((knob) => !isOff(best.point[knob]));
  const knobs = union([...knobsWhere((knob) => knob.main), ...switchedOn, ...varying], offeredKnobs(findings))
    .filter((knob) => best.point[knob] !== undefined && !(knob === "gpus" && follows))
    .slice(0, MOST_KNOBS);
  let own: Capacity | undefined;
  const ownCapacity = () => {
    own ??= capacityOf(best.point, best, findings);
    return own?.objective ?? best.objective;
  };
  return knobs.map((knob) => {
    const chosen = best.point[knob] ?? "";
    const values = uniqBy(
      [...setups.map((setup) => setup[knob]), ...offeredValues(knob, chosen, findings)],
      String,
    )
      .filter(isNotNil)
      .filter((value) => String(value) !== String(chosen));
    const neighbours = group(
      answer.ranking.filter(({ point }) => differOnlyIn(knob, point, best.point)),
      ({ point }) => String(point[knob]),
    );
    const distance = (value: Value) => Math.abs(Math.log(Number(value) / Number(chosen))) || 0;
    const alternatives = values
      .sort(
        (a, b) =>
          Number(neighbours.has(String(b))) - Number(neighbours.has(String(a))) || distance(a) - distance(b),
      )
      .slice(0, MOST_VALUES)
      .sort(byValue)
      .map((value) =>
        alternativeOf([knob, value], neighbours.get(String(value)) ?? [], { best, ownCapacity }, findings),
      );
    return { knob, chosen, alternatives: alternatives.filter(isNotNil) };
  });
}

/** Of a range, the values nearest to half and twice the chosen one: closer ones would all show no effect. */
function offeredValues(knob: string, chosen: Value, { study }: Findings): Value[] {
  const axis = study.space?.[knob];
  const values = valuesOf(axis, knob);
  if (!axis || !("min" in axis)) return values;
  return [0.5, 2].flatMap(
    (factor) => minBy(values, (value) => Math.abs(Number(value) - factor * Number(chosen))) ?? [],
  );
}

function offeredKnobs({ study }: Findings): string[] {
  return Object.keys(study.space ?? {}).filter((knob) => valuesOf(study.space?.[knob]).length > 1);
}

/** The knobs that the study offered, or that operators of its engine expect to be tuned, and that had one value throughout. */
export function untestedKnobsOf(findings: Findings): string[] {
  const { answer, trials, source } = findings;
  const points = [...answer.ranking.map(({ point }) => point), ...trials.map(({ setup }) => setup)];
  const [first] = points;
  if (first === undefined || source.words.whyNoCommand || loneAblationOf(findings)) return [];
  const { space } = engineFor(engineOf(first, findings)?.kind);
  const usual = Array.isArray(space) ? knobsWhere((knob) => knob.main) : Object.keys(space);
  return difference(union(offeredKnobs(findings), usual), varyingKnobs(points));
}

function alternativeOf(
  [knob, value]: readonly [string, Value],
  tried: readonly Ranked[],
  { best, ownCapacity }: { best: Ranked; ownCapacity(): number | undefined },
  findings: Findings,
): Alternative | undefined {
  const champion = championOf(tried);
  const placeOf = (point: Point) => setupKey(withoutKnob(point, knob));
  const sameLoad = tried.find(({ point }) => placeOf(point) === placeOf(best.point));
  const measured = champion && ({ kind: "tried", value, champion, sameLoad } as const);
  if (champion && (isWithinSlo(champion) || isPlanned(champion, findings))) return measured;
  const crash = crashesOf(findings).find(
    ({ setup }) => setup[knob] === value && differOnlyIn(knob, setup, best.point),
  );
  if (crash && !champion) return { kind: "failed", value, cause: crash.cause };
  const capacity = capacityOf({ ...withoutKnob(best.point, knob), [knob]: value }, best, findings);
  // Where every load tried failed, a prediction is shown only if it expects a lower load to pass.
  const isBelowMiss = !champion || (capacity?.objective ?? Infinity) < (champion.objective ?? 0);
  if (capacity === undefined || !isBelowMiss) return measured;
  const own = capacity.objective === undefined ? undefined : ownCapacity();
  return {
    kind: "predicted",
    value,
    capacity,
    change: own && (capacity.objective ?? 0) / own - 1,
    miss: champion,
  };
}

function capacityOf(changed: Point, best: Ranked, findings: Findings): Capacity | undefined {
  const load = loadOf(best.point);
  if (loneAblationOf(findings) || load === undefined || load.kind === "all-at-once") return undefined;
  const size = gpusOf(changed) / gpusOf(best.point);
  const price = changed.price_per_hour === undefined ? {} : { price_per_hour: changed.price_per_hour * size };
  const cell = { ...changed, ...price };
  const asked: Capacity[] = [];
  let [low, high] = [(load.value * size) / LOAD_RANGE, load.value * size * LOAD_RANGE];
  for (let step = 0; step < BISECTIONS; step++) {
    const middle = Math.sqrt(low * high);
    const [prediction] = findings.models.predict([atLoad(cell, load.kind, middle)], { brief: true });
    if (prediction?.ruledOut) return { prediction };
    if (prediction === undefined || Object.keys(prediction.metrics).length === 0) return undefined;
    const served = { ...prediction.setup, output_tok_s: prediction.metrics.output_tok_s?.value };
    const objective = objectiveOf(served, findings.objective, findings.scenario.output_len);
    if (objective === undefined) return undefined;
    const passes = prediction.passProbability >= 0.5;
    asked.unshift({ prediction, objective: passes ? objective : undefined });
    [low, high] = passes ? [middle, high] : [low, middle];
  }
  return maxBy(asked, ({ objective }) => objective ?? 0);
}
