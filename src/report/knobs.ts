/** The effect of changing one knob of the recommendation: measured where that cell was run, else predicted. */
import { setupKey, varyingKnobs } from "../core/cell.js";
import { groupBy, isDefined, maxBy, uniqueBy } from "../core/collections.js";
import { objectiveOf } from "../core/objective.js";
import { gpusOf, loadKeys, loadOf, type Point, partOf, setupOf, type Value } from "../core/point.js";
import type { Prediction, Ranked } from "../search/types.js";
import { MAIN_KNOBS } from "./deployment.js";
import type { Findings } from "./findings.js";
import { championOf, differOnlyIn, withoutKnob } from "./points.js";
import { byValue } from "./words.js";

/** These bound the predictions: a few hundred at most. */
const MOST_KNOBS = 8;
const MOST_VALUES = 3;
/** Multiples of the recommended load per GPU at which an unmeasured cell is predicted. */
const LOAD_LADDER = [0.125, 0.25, 0.5, 0.7, 0.85, 1, 1.2, 1.5];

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
      /** The highest load that is more likely than not to pass, or else the lowest one asked about. */
      readonly prediction: Prediction;
      /** Absent when no load is likely to pass. */
      readonly objective?: number;
    }
);

export interface KnobEffect {
  readonly knob: string;
  readonly chosen: Value;
  readonly alternatives: readonly Alternative[];
}

export function knobEffectsOf(best: Ranked, findings: Findings): KnobEffect[] {
  const { answer, study, trials } = findings;
  const setups = [...answer.ranking.map(({ point }) => point), ...trials.map(({ setup }) => setup)];
  const varying = varyingKnobs(setups);
  // The GPU count is a knob of its own only when nothing else explains it.
  const follows = varying.some((knob) => withoutKnob(best.point, knob).gpus === undefined && knob !== "gpus");
  const offered = Object.keys(study.space ?? {}).filter((knob) => (study.space?.[knob]?.length ?? 0) > 1);
  const knobs = [...new Set([...MAIN_KNOBS, ...varying, ...offered])]
    .filter((knob) => best.point[knob] !== undefined && !(knob === "gpus" && follows))
    .slice(0, MOST_KNOBS);
  return knobs.map((knob) => {
    const chosen = best.point[knob] ?? "";
    const values = uniqueBy([...setups.map((setup) => setup[knob]), ...(study.space?.[knob] ?? [])], String)
      .filter(isDefined)
      .filter((value) => String(value) !== String(chosen));
    const neighbours = groupBy(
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
      .map((value) => alternativeOf(knob, value, neighbours.get(String(value)) ?? [], best, findings));
    return { knob, chosen, alternatives: alternatives.filter(isDefined) };
  });
}

function alternativeOf(
  knob: string,
  value: Value,
  tried: readonly Ranked[],
  best: Ranked,
  findings: Findings,
): Alternative | undefined {
  const champion = championOf(tried);
  if (champion) {
    const atLoad = (point: Point) => setupKey(withoutKnob(point, knob));
    const sameLoad = tried.find(({ point }) => atLoad(point) === atLoad(best.point));
    return { kind: "tried", value, champion, sameLoad };
  }
  for (const { setup, outcome } of findings.trials) {
    const saysNothing = outcome.kind !== "failed" || ["invalid", "infrastructure"].includes(outcome.cause);
    if (!saysNothing && setup[knob] === value && differOnlyIn(knob, setup, best.point)) {
      return { kind: "failed", value, cause: outcome.cause };
    }
  }
  if (findings.mode === "ablation") return undefined;
  return predicted(value, { ...withoutKnob(setupOf(best.point), knob), [knob]: value }, best, findings);
}

function predicted(value: Value, changed: Point, best: Ranked, findings: Findings): Alternative | undefined {
  const load = loadOf(best.point);
  if (load === undefined || load.kind === "all-at-once") return undefined;
  const size = gpusOf(changed) / gpusOf(best.point);
  const price = changed.price_per_hour === undefined ? {} : { price_per_hour: changed.price_per_hour * size };
  const cell = { ...partOf(changed, "scenario", "knob"), ...price };
  const loads = LOAD_LADDER.map((factor) => load.value * size * factor).map((amount) =>
    load.kind === "rate" ? Number(amount.toPrecision(3)) : Math.max(1, Math.round(amount)),
  );
  const predictions = findings.models
    .predict(
      [...new Set(loads)].map((amount) => ({ ...cell, ...loadKeys({ kind: load.kind, value: amount }) })),
    )
    .filter(({ metrics, ruledOut }) => ruledOut !== undefined || Object.keys(metrics).length > 0);
  const worth = ({ setup, metrics }: Prediction) =>
    objectiveOf(
      { ...setup, output_tok_s: metrics.output_tok_s?.value },
      findings.objective,
      findings.scenario.output_len,
    );
  const passing = predictions.filter(({ passProbability }) => passProbability >= 0.5);
  const top = maxBy(passing, (prediction) => worth(prediction) ?? 0);
  const objective = top && worth(top);
  const prediction = top ?? predictions[0];
  if (prediction === undefined || (top && objective === undefined)) return undefined;
  return { kind: "predicted", value, prediction, objective };
}
