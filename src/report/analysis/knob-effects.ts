/** The effect of changing one knob of the recommendation: measured where that cell was run, else predicted. */

import { group } from "d3-array";
import {
  difference,
  differenceBy,
  isNotNil,
  mapValues,
  minBy,
  pick,
  sortBy,
  union,
  unionBy,
  uniqBy,
} from "es-toolkit";
import { setupKey, varyingKnobs } from "../../domain/cell.js";
import { canonical, knobOf, knobsWhere, NEUTRAL_KNOBS } from "../../domain/knobs.js";
import { gpusOf, loadOf, type Point, setupOf, type Value } from "../../domain/point.js";
import { isEngineDefault, valuesOf } from "../../domain/space.js";
import { flagNameOf } from "../../engines/flags.js";
import { engineFor } from "../../engines/registry.js";
import type { Ranked } from "../../judge/answer.js";
import type { Evidence } from "../../judge/judge.js";
import type { Capacity } from "../../model/types.js";
import { isOff } from "../cell-words.js";
import { byValue } from "../words.js";
import { type Comparison, isSearched, needsModel, reversed, shouldKeep } from "./baseline.js";
import { isCell } from "./baseline-match.js";
import { engineOf } from "./deployment.js";
import { type Findings, loneAblationOf } from "./findings.js";
import {
  championOf,
  crashesOf,
  differOnlyIn,
  isPlanned,
  isWithinSlo,
  originOf,
  withoutKnob,
} from "./points.js";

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

/** What one setting of the recommendation gains over the reference's value, with all its other settings kept. */
export interface KnobGain {
  readonly knob: string;
  /** Absent where the recommendation leaves the knob to the engine. */
  readonly value?: Value;
  /** The reference's value, absent in the same way. */
  readonly from?: Value;
  /** Where no cell that ran tells this knob from others: all of them, which share one gain. */
  readonly together?: readonly string[];
  readonly gain?: number;
  /** The 90% interval of a fitted gain. */
  readonly low?: number;
  readonly high?: number;
  /** With the reference's value, the cell cannot start or holds no load. */
  readonly isNeeded?: true;
  readonly evidence?: Evidence;
}

/** The largest gain comes first. A knob that only applies under another, such as a draft's length, is counted with that one. */
export function knobGainsOver(comparison: Comparison | undefined, findings: Findings): KnobGain[] {
  const { best } = findings.answer;
  if (!best || !comparison || shouldKeep(comparison, findings)) return [];
  const ranked = "ranked" in comparison ? comparison.ranked : undefined;
  const reference = ranked?.point ?? findings.reference;
  if (!reference) return [];
  // A feature that one side leaves out is stated as off there, so that the knobs under it fall away.
  const off = pick(NEUTRAL_KNOBS, varyingKnobs([best.point, reference]));
  const [own, theirs] = [canonical({ ...off, ...best.point }), canonical({ ...off, ...reference })];
  const changed = varyingKnobs([own, theirs]).filter(
    (knob) =>
      knob !== "gpus" &&
      (knobOf(knob) || [own[knob], theirs[knob]].some((value) => value !== undefined && !isOff(value))) &&
      (!knobOf(knob)?.descriptive || (own[knob] !== undefined && theirs[knob] !== undefined)) &&
      [own, theirs].every((cell) => knobOf(knob)?.onlyIf?.(cell) ?? true),
  );
  // The model would split a gain among knobs that only ever changed together by its priors alone.
  const cells = findings.answer.ranking.map(({ point }) => canonical({ ...off, ...point }));
  const whereSet = (knob: string) => cells.map((cell) => Number(cell[knob] === own[knob])).join("");
  const groups = [...group(changed, isPlanned(best, findings) ? String : whereSet).values()];
  const gains = groups.flatMap((knobs) => {
    const undo = (cell: Point, knob: string): Point => ({ ...withoutKnob(cell, knob), [knob]: theirs[knob] });
    const worth = gainOver(
      groups.length === 1 ? reference : canonical(knobs.reduce(undo, own)),
      best,
      findings,
    );
    const together = knobs.length > 1 ? knobs : undefined;
    return knobs.map(
      (knob): KnobGain => ({ knob, value: own[knob], from: theirs[knob], together, ...worth }),
    );
  });
  return sortBy(gains, [({ gain = -1, isNeeded }) => (isNeeded ? -Infinity : -gain)]);
}

function gainOver(cell: Point, best: Ranked, findings: Findings): Omit<KnobGain, "knob"> {
  const champion = championOf(findings.answer.ranking.filter(({ point }) => isCell(point, cell)));
  if (champion && !needsModel(champion, best, findings)) {
    const evidence = originOf(champion);
    if (champion.result === "fail") return { isNeeded: true, evidence };
    if (champion.objective && best.objective)
      return { gain: best.objective / champion.objective - 1, evidence };
  }
  const capacity = capacityOf(cell, best, findings);
  if (capacity === undefined) return {};
  const evidence = best.evidence === "simulated" || capacity.ruledOut ? "simulated" : capacity.evidence;
  if (capacity.objective === undefined) return { isNeeded: true, evidence };
  const { value: gain, ...interval } = capacity.change ? reversed(capacity.change) : { value: undefined };
  // As for the whole gain, an interval describes the noise of trials, and a plan has none.
  return { gain, ...(!isPlanned(best, findings) && interval), evidence };
}

/** Of a range, the values nearest to half and twice the chosen one: closer ones would all show no effect. */
function offeredValues(knob: string, chosen: Value, { study, space }: Findings): Value[] {
  const axis = study.space?.[knob];
  const values = [...(space?.[knob] ?? valuesOf(axis, knob))].filter(
    (value) => !isEngineDefault(knob, value),
  );
  if (!axis || !("min" in axis)) return values;
  return [0.5, 2].flatMap(
    (factor) => minBy(values, (value) => Math.abs(Number(value) - factor * Number(chosen))) ?? [],
  );
}

function offeredKnobs({ study, space }: Findings): string[] {
  const offered = space ?? mapValues(study.space ?? {}, (axis) => valuesOf(axis));
  return Object.keys(offered).filter((knob) => (offered[knob]?.length ?? 0) > 1);
}

/** The knobs that the study offered, or that operators of its engine expect to be tuned, and that had one value throughout. */
export function untestedKnobsOf(findings: Findings): string[] {
  const { answer, trials, source } = findings;
  const points = [...answer.ranking.map(({ point }) => point), ...trials.map(({ setup }) => setup)];
  const [first] = points;
  if (first === undefined || source.words.whyNoCommand || loneAblationOf(findings)) return [];
  const { space, flags } = engineFor(engineOf(first, findings)?.kind);
  // A default space already holds every knob that can matter to its study.
  if (findings.space && !findings.study.space)
    return difference(offeredKnobs(findings), varyingKnobs(points));
  const usual = Array.isArray(space) ? knobsWhere((knob) => knob.main) : Object.keys(space);
  // Two knobs may name one flag: llama.cpp's `parallel` is `max_num_seqs`.
  const flagOf = (knob: string) => flagNameOf(flags, knob);
  return differenceBy(unionBy(offeredKnobs(findings), usual, flagOf), varyingKnobs(points), flagOf);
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
  const asksModel = loadOf(best.point)?.kind === "rate" && isSearched(best, findings);
  if (champion && !asksModel && (isWithinSlo(champion) || isPlanned(champion, findings))) return measured;
  const crash = crashesOf(findings).find(
    ({ setup }) => setup[knob] === value && differOnlyIn(knob, setup, best.point),
  );
  if (crash && !champion) return { kind: "failed", value, cause: crash.cause };
  const capacity = capacityOf({ ...withoutKnob(best.point, knob), [knob]: value }, best, findings);
  // Where every load tried failed, a prediction is shown only if it expects a lower load to pass.
  const isBelowMiss = !champion || (capacity?.objective ?? Infinity) < (champion.objective ?? 0);
  if (capacity === undefined || !(asksModel || isBelowMiss)) return measured;
  return { kind: "predicted", value, capacity, tried: champion };
}

function capacityOf(changed: Point, best: Ranked, findings: Findings): Capacity | undefined {
  if (loneAblationOf(findings)) return undefined;
  const size = gpusOf(changed) / gpusOf(best.point);
  const price = changed.price_per_hour === undefined ? {} : { price_per_hour: changed.price_per_hour * size };
  return findings.models.capacity(setupOf({ ...changed, ...price }), setupOf(best.point));
}
