/**
 * The chance that a cell starts. Each setting may, by itself, keep every cell that has it from starting (a noisy OR).
 * A server that starts clears all of its settings; one that fails makes suspects of those not yet cleared. Every
 * set of suspects that explains all the failures is weighed, so launches that split the suspects isolate the culprit.
 */
import { sumBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { knobOf } from "../domain/knobs.js";
import type { FailureCause } from "../domain/measurement.js";
import { type Cell, cellOf, type Setup } from "../domain/point.js";
import { kindOf } from "./knob-axes.js";
import type { Priors } from "./priors.js";

export interface FailedLaunch {
  readonly cell: Setup;
  readonly cause: FailureCause;
}

interface Settings {
  readonly defaults: Cell;
  readonly risks: Priors["launchRisk"];
  isVaried(knob: string): boolean;
}

interface Suspect {
  readonly chance: number;
  /** It makes a cell need more memory. */
  readonly takesMemory?: boolean;
  isIn(cell: Setup): boolean;
}

const MOST_EXPLANATIONS = 200;

/** A number is suspected with all those beyond it. */
function suspectsIn(cell: Setup, { defaults, isVaried, risks }: Settings): Suspect[] {
  return Object.entries(cellOf(cell)).flatMap(([knob, value]): Suspect[] => {
    if (!isVaried(knob)) return [];
    const kind = kindOf(knob);
    const isUnusual = value !== defaults[knob] && (kind === "unknown" || kind === "feature");
    const chance = isUnusual ? risks.unusual : risks.usual;
    if (typeof value !== "number") return [{ chance, isIn: (other) => other[knob] === value }];
    return (["grows", "shrinks"] as const).map((way) => {
      const takesMemory = knobOf(knob)?.memory === way;
      return {
        chance: takesMemory ? risks.unusual : chance / 2,
        takesMemory,
        isIn: (other) => (way === "grows" ? Number(other[knob]) >= value : Number(other[knob]) <= value),
      };
    });
  });
}

/** Gives a cell's chance to start, and the failure that it most resembles. */
export function launchRiskOf(
  started: readonly Setup[],
  failures: readonly FailedLaunch[],
  settings: Settings,
): (cell: Setup) => { chance: number; like?: FailedLaunch } {
  const { risks } = settings;
  const uncleared = (cell: Setup) => suspectsIn(cell, settings).filter(({ isIn }) => !started.some(isIn));

  let explanations = [{ weight: 1, culprits: [] as (Suspect & { failure: FailedLaunch })[] }];
  for (const failure of failures) {
    const isMemory = failure.cause === "out-of-memory";
    const key = cellKey(failure.cell);
    const demands = suspectsIn(failure.cell, settings).filter(({ takesMemory }) => takesMemory);
    const combination: Suspect = {
      chance: risks.combination,
      takesMemory: true,
      isIn: (cell) =>
        isMemory && demands.length > 1 ? demands.every(({ isIn }) => isIn(cell)) : cellKey(cell) === key,
    };
    const load: Suspect = { chance: risks.usual / 2, isIn: () => false };
    const mayBeLoad = failure.cause === "crash" || failure.cause === "timeout";
    const suspects = [...uncleared(failure.cell), combination, ...(mayBeLoad ? [load] : [])];
    explanations = explanations
      .flatMap(({ weight, culprits }) =>
        culprits.some(({ isIn }) => isIn(failure.cell))
          ? { weight, culprits }
          : suspects.map((suspect) => ({
              weight:
                weight * suspect.chance * (isMemory === (suspect.takesMemory ?? false) ? 1 : risks.wrongKind),
              culprits: [...culprits, { ...suspect, failure }],
            })),
      )
      .sort((a, b) => b.weight - a.weight)
      .slice(0, MOST_EXPLANATIONS);
  }
  const total = sumBy(explanations, ({ weight }) => weight);

  return (cell) => {
    const against = explanations.filter(({ culprits }) => culprits.some(({ isIn }) => isIn(cell)));
    const unsuspected = uncleared(cell).reduce((all, { chance }) => all * (1 - chance), 1);
    return {
      chance: unsuspected * Math.max(0, 1 - sumBy(against, ({ weight }) => weight) / total),
      like: against[0]?.culprits.find(({ isIn }) => isIn(cell))?.failure,
    };
  };
}
