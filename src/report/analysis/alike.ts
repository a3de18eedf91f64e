/** Merges the cells that differ in nothing that matters to the answer. */
import { varyingKnobs } from "../../domain/cell.js";
import { TIE_SHARE } from "../../domain/objective.js";
import { formatLoad } from "../../domain/phrases.js";
import { gpusOf } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";

export interface Alike {
  /** The first of them, whose figures stand for all. */
  readonly leader: Ranked;
  readonly others: Ranked[];
}

/** No table shows more rows than this, and it bounds the work among thousands of cells that tie. */
const MOST_COMPARED = 40;

/**
 * Alike cells serve within 1% of each other, at one load on as many GPUs, and fare the same against each limit. Each
 * is one knob away from another, so two changes that happen to cancel are not merged.
 */
export function mergeAlike(rows: readonly Ranked[]): Alike[] {
  const merged: Alike[] = [];
  const byOutcome = new Map<string, Alike[]>();
  for (const row of rows) {
    const results = row.checks.map(({ result }) => result);
    const key = JSON.stringify([formatLoad(row.point), gpusOf(row.point), row.result, row.evidence, results]);
    const rivals = byOutcome.get(key) ?? [];
    const isNeighbour = ({ point }: Ranked) => varyingKnobs([point, row.point]).length === 1;
    const home = rivals.find(
      ({ leader, others }) =>
        Math.abs(1 - (row.objective ?? Number.NaN) / (leader.objective ?? Number.NaN)) <= TIE_SHARE &&
        [leader, ...others.slice(-MOST_COMPARED)].some(isNeighbour),
    );
    const own = { leader: row, others: [] };
    if (home) home.others.push(row);
    else merged.push(own);
    if (!home && merged.length <= MOST_COMPARED) byOutcome.set(key, [...rivals, own]);
  }
  return merged;
}
