/** The space of a study that states none: the rules' offers, less what the study fixes, with today's values added. */
import { mergeWith, omitBy, pickBy, union } from "es-toolkit";
import { knobOf } from "../../domain/knobs.js";
import { isLossy } from "../../domain/lossy.js";
import { type Cell, cellOf, type Value } from "../../domain/point.js";
import { copiesOf, isPair, offloads } from "../../domain/serving.js";
import { ALWAYS_TUNED, ENGINE_DEFAULT } from "../../domain/space.js";
import { namedAs } from "../../engines/registry.js";
import { hostTierGib } from "./host-tier.js";
import { type Offer, offersIn } from "./rules.js";
import { type Given, type Situation, situationOf } from "./situation.js";

export interface DefaultSpace {
  readonly values: Readonly<Record<string, readonly Value[]>>;
  /** All that could matter, with the offers that wait for something of the user's. */
  readonly offers: readonly Offer[];
  /** The cell as it is run: with no switch that its layout leaves idle, and with a host tier of its own size. */
  settled(cell: Cell): Cell;
}

/** `givens` has one entry for each kind of GPU. `isFixed` tells the knobs that the study sets for every cell. */
export function defaultSpace(givens: readonly Given[], isFixed: (knob: string) => boolean): DefaultSpace {
  const situations = givens.map(situationOf);
  const offers = situations
    .flatMap((situation) => [...offersIn(situation), ...todaysOffers(situation)])
    .filter(({ values }) => !isFixed(Object.keys(values)[0] ?? ""))
    .map((offer) => ({
      ...offer,
      values: omitBy(offer.values, (_, knob) => isFixed(knob)) as Offer["values"],
    }));
  const values: Record<string, Value[]> = {};
  for (const offer of offers.filter(({ needs }) => !needs)) mergeWith(values, offer.values, joined);
  // Today's values join each knob that is searched, so that keeping them is one of the answers.
  const today = cellOf(namedAs(givens[0]?.base.engine, givens[0]?.baseline ?? {}, Object.keys(values)));
  for (const [knob, value] of Object.entries(today)) {
    const isOwnChoice = knob === "kv_connector" || knob === "kv_offloading_size" || isLossy(knob, value);
    if (knob in values && value !== undefined && !isOwnChoice) values[knob] = joined(values[knob], [value]);
  }

  const settled = (cell: Cell): Cell => {
    const situation = situations.find(({ base }) => base.gpu === cell.gpu) ?? situations[0];
    if (!situation) return cell;
    const whole = situation.setupOf(cell);
    const isOneGpu = !isPair(whole) && (whole.tp ?? 1) * copiesOf(whole) === 1;
    const isSized = offloads(cell) && values.kv_offloading_size?.includes(cell.kv_offloading_size as number);
    return {
      ...cell,
      ...(isOneGpu && pickBy(UNSPREAD, (_, knob) => knob in cell)),
      ...(isSized && { kv_offloading_size: hostTierGib(cellOf(whole), situation) }),
    };
  };
  return { values, offers, settled };
}

const UNSPREAD = { enable_expert_parallel: false, enable_dp_attention: false };

/** Numbers in ascending order, after any other values in the order in which they came. */
export function joined(a: readonly Value[] = [], b: readonly Value[] = []): Value[] {
  const all = union(a, b);
  const numbers = all.filter((value) => typeof value === "number").sort((x, y) => x - y);
  return [...all.filter((value) => typeof value !== "number"), ...numbers];
}

/** A limit that today's server sets may be what holds it back, so the engine's default is tried against it. */
function todaysOffers({ baseline = {}, defaults, engineSpace }: Situation): Offer[] {
  if (!engineSpace.takesCommonKnobs) return [];
  return ALWAYS_TUNED.filter((knob) => knob !== "tp" && baseline[knob] !== undefined).map((knob) => ({
    values: { [knob]: [defaults[knob] ?? knobOf(knob)?.off?.value ?? ENGINE_DEFAULT] },
    why: "today's server sets it",
  }));
}
