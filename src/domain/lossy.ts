/** Which cells give up precision. The knob table marks the knobs that can. */
import { knobOf, type Value } from "./knobs.js";
import { cellOf, type Point } from "./point.js";

/** Engines' own flags that set a precision and have no row in the knob table. */
const OWN_LOSSY_KNOBS = ["cache_type_k", "cache_type_v", "torchao_config"];
/** The values of a lossy knob that leave the checkpoint as it is. */
const FULL_PRECISION = /^(?:auto|none|default|false|off|(?:b?f|fp|b?float)(?:16|32)|half|)$/i;
const FULL_BITS = 16;
/** AWQ, GPTQ and bitsandbytes do not state their width in their names, and are mostly used at this one. */
const UNSTATED_BITS = 4;

export function isLossyKnob(knob: string): boolean {
  return knobOf(knob)?.lossy ?? OWN_LOSSY_KNOBS.includes(knob);
}

/** The first number in a format's name is its width: `fp8_e4m3`, `q4_0`, `w8a8`. */
function bitsOf(knob: string, value: Value | undefined): number {
  if (value === undefined || !isLossyKnob(knob) || FULL_PRECISION.test(String(value))) return FULL_BITS;
  return Number(/\d+/.exec(String(value))?.[0] ?? UNSTATED_BITS);
}

export function isLossy(knob: string, value: Value | undefined): boolean {
  return bitsOf(knob, value) < FULL_BITS;
}

/** The knobs on which `cell` keeps fewer bits than `other` does, or than the checkpoint has. */
export function lossierKnobs(cell: Point, other: Point = {}): string[] {
  return Object.keys(cellOf(cell)).filter((knob) => bitsOf(knob, cell[knob]) < bitsOf(knob, other[knob]));
}

export function isLossier(cell: Point, other: Point = {}): boolean {
  return lossierKnobs(cell, other).length > 0;
}
