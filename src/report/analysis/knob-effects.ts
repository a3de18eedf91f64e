/** The effect of changing one knob of the recommendation: measured where that cell was run, else predicted. */

import { group } from "d3-array";
import { difference, isNotNil, minBy, union, uniqBy } from "es-toolkit";
import { setupKey, varyingKnobs } from "../../domain/cell.js";
import { knobsWhere } from "../../domain/knobs.js";
import { gpusOf, loadOf, type Point, setupOf, type Value } from "../../domain/point.js";
import { valuesOf } from "../../domain/space.js";
import { engineFor } from "../../engines/registry.js";
import type { Ranked } from "../../judge/answer.js";
import type { Capacity } from "../../model/types.js";
import { isOff } from "../cell-words.js";
import { byValue } from "../words.js";
import { engineOf } from "./deployment.js";
import { type Findings, loneAblationOf } from "./findings.js";
import { championOf, crashesOf, differOnlyIn, isPlanned, isWithinSlo, withoutKnob } from "./points.js";

/** Each knob and value costs the simulations of one more cell. */
const MOST_KNOBS = 8;
const MOST_VALUES = 3;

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
      /** The cell's best trial within the SLO, or its nearest miss. */
      readonly tried?: Ranked;
    }
);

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
      .map((value) => alternativeOf([knob, value], neighbours.get(String(value)) ?? [], best, findings));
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
  best: Ranked,
  findings: Findings,
): Alternative | undefined {
  const champion = championOf(tried);
  const placeOf = (point: Point) => setupKey(withoutKnob(point, knob));
  const sameLoad = tried.find(({ point }) => placeOf(point) === placeOf(best.point));
  const measured = champion && ({ kind: "tried", value, champion, sameLoad } as const);
  // A short open loop may have passed far below its cell's capacity, and a proof keeps a margin. Only the model compares like with like.
  const isSearched =
    loadOf(best.point)?.kind === "rate" && findings.trials.length > 0 && best.repeats[0]?.basis !== undefined;
  if (champion && !isSearched && (isWithinSlo(champion) || isPlanned(champion, findings))) return measured;
  const crash = crashesOf(findings).find(
    ({ setup }) => setup[knob] === value && differOnlyIn(knob, setup, best.point),
  );
  if (crash && !champion) return { kind: "failed", value, cause: crash.cause };
  const capacity = capacityOf({ ...withoutKnob(best.point, knob), [knob]: value }, best, findings);
  // Where every load tried failed, a prediction is shown only if it expects a lower load to pass.
  const isBelowMiss = !champion || (capacity?.objective ?? Infinity) < (champion.objective ?? 0);
  if (capacity === undefined || !(isSearched || isBelowMiss)) return measured;
  return { kind: "predicted", value, capacity, tried: champion };
}

function capacityOf(changed: Point, best: Ranked, findings: Findings): Capacity | undefined {
  if (loneAblationOf(findings)) return undefined;
  const size = gpusOf(changed) / gpusOf(best.point);
  const price = changed.price_per_hour === undefined ? {} : { price_per_hour: changed.price_per_hour * size };
  return findings.models.capacity(setupOf({ ...changed, ...price }), setupOf(best.point));
}
