/** Which points a trend is fitted to, and the splits behind every held-out figure. Results play no part in a split. */
import { group } from "d3-array";
import { maxBy, pick } from "es-toolkit";
import { hasConnector, ownKnobsOf } from "../domain/cell.js";
import { thinned } from "../math/thinning.js";
import { losesRequests, type Observation } from "./observations.js";

export interface Fold {
  readonly held: readonly Observation[];
  readonly rest: readonly Observation[];
}

/** A handful of coefficients gain little from more points. Trials get fewer, as a fit is repeated while they arrive. */
const MOST_FITTED = { stated: 16, trials: 6, trialsOfCell: 2 };

/** Each fold costs a calibration. With many points, half of them are plenty to fit on. */
const mostFolds = (points: number) => (points <= 20 ? 5 : points <= 60 ? 3 : 2);

/**
 * Whole cells are held out, or single points where there is one cell. A trial is held out from those that came before
 * its cell was first tried, which is what the search knew of it then, and which no later trial changes.
 */
export function foldsOf(observations: readonly Observation[]): Fold[] {
  const cells = [...group(observations, ({ key }) => key).values()];
  const units = cells.length > 1 ? cells : observations.map((one) => [one]);
  if (units.length < 2) return [];
  const count = mostFolds(observations.length);
  if (observations.some(({ isTrial }) => isTrial) && units.length <= 2 * MOST_FITTED.stated) {
    const before = (unit: Observation[]) =>
      observations.slice(0, observations.indexOf(unit[0] as Observation));
    return units.map((held, i) => ({ held, rest: i > 0 ? before(held) : (units[1] ?? []).slice(0, 1) }));
  }
  return Array.from({ length: Math.min(count, units.length) }, (_, fold) => {
    const held = new Set(units.filter((_, unit) => unit % count === fold).flat());
    return { held: [...held], rest: observations.filter((one) => !held.has(one)) };
  });
}

export function toFit(observations: readonly Observation[]): readonly Observation[] {
  const sound = observations.filter((one) => !losesRequests(one));
  if (sound.some(({ measurement }) => measurement.basis !== undefined)) {
    // A trend cannot see flags of the user's own, and would bend to explain their effects, so one setting of them is used.
    const settings = group(sound, ({ cell }) => JSON.stringify(pick(cell, ownKnobsOf(cell))));
    const cells = [...settings.values()].map((alike) => [...group(alike, ({ key }) => key).values()]);
    return (maxBy(cells, ({ length }) => length) ?? [])
      .flatMap((trials) => trials.slice(0, MOST_FITTED.trialsOfCell))
      .slice(0, MOST_FITTED.trials);
  }
  if (sound.length <= MOST_FITTED.stated) return sound;
  // Eager mode and connectors have costs of their own to fit, so they get equal shares however few their points.
  const kinds = group(
    sound,
    ({ cell }) => `${hasConnector(cell) && cell.kv_connector} ${!cell.enforce_eager}`,
  );
  const chosen: Observation[] = [];
  for (const [i, kind] of [...kinds.values()].sort((a, b) => a.length - b.length).entries())
    chosen.push(...thinned(kind, Math.floor((MOST_FITTED.stated - chosen.length) / (kinds.size - i))));
  return chosen;
}
