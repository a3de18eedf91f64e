/** With a demand, the recommendation is the cell whose whole fleet costs least, as replicas come only in whole numbers. */
import { minBy } from "es-toolkit";
import type { Ranked } from "../../judge/answer.js";
import { isProven } from "../../judge/judge.js";
import type { Findings } from "./findings.js";
import { type Fleet, sizingOf } from "./fleet.js";

type Question = Pick<Findings, "study" | "answer" | "slo">;

/** Among GPUs of several prices, fewer need not be cheaper. */
export function cheaperThan(own: Fleet, fleets: readonly Fleet[]): Fleet | undefined {
  const costOf = (fleet: Fleet) =>
    own.pricePerHour === undefined ? fleet.gpus : (fleet.pricePerHour ?? Number.POSITIVE_INFINITY);
  const cheapest = minBy(fleets, costOf);
  return cheapest && costOf(cheapest) < costOf(own) ? cheapest : undefined;
}

/** Only a cell with evidence as good as the winner's replaces it, so the status stays as it is. */
export function withCheapestFleet(question: Question): Pick<Findings, "answer" | "densest"> {
  const { answer, slo } = question;
  const sizing = sizingOf(question as Findings);
  const own = sizing?.recommended;
  if (!own || own.ranked.result === "unknown") return { answer };
  const hadProof = ({ repeats }: Ranked) =>
    repeats.some(({ confirms }) => confirms) && isProven(repeats, slo);
  const rivals = sizing.byCell.filter(
    ({ ranked, isEstimate }) =>
      ranked.result === own.ranked.result &&
      (!isEstimate || own.isEstimate) &&
      (hadProof(ranked) || !hadProof(own.ranked)),
  );
  const best = cheaperThan(own, rivals)?.ranked;
  return best ? { answer: { ...answer, best, ties: [] }, densest: own.ranked } : { answer };
}
