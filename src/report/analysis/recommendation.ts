/**
 * When another cell than the best per GPU is the one to deploy. Only a cell with evidence as good as the winner's
 * replaces it, so the status stays as it is.
 */
import { minBy, without } from "es-toolkit";
import { varyingKnobs } from "../../domain/cell.js";
import { canonical } from "../../domain/knobs.js";
import type { Slo } from "../../domain/slo.js";
import type { Answer, Ranked } from "../../judge/answer.js";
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

function isAsWellProven(rival: Ranked, own: Ranked, slo: Slo): boolean {
  const hadProof = ({ repeats }: Ranked) =>
    repeats.some(({ confirms }) => confirms) && isProven(repeats, slo);
  return rival.result === own.result && (hadProof(rival) || !hadProof(own));
}

/** Of the cells that tie, the one with the fewest changes from the reference, so that it carries no idle flag. */
export function withFewestChanges({
  answer,
  slo,
  reference,
}: Pick<Findings, "answer" | "slo" | "reference">): Answer {
  const { best, ties } = answer;
  if (!best || !reference) return answer;
  const changesIn = ({ point }: Ranked) =>
    varyingKnobs([point, reference].map(canonical)).filter((knob) => knob !== "gpus").length;
  const plainest = minBy([best, ...ties.filter((tie) => isAsWellProven(tie, best, slo))], changesIn) ?? best;
  return { ...answer, best: plainest, ties: without([best, ...ties], plainest) };
}

/** With a demand, the cell whose whole fleet costs least, as replicas come only in whole numbers. */
export function withCheapestFleet(question: Question): Pick<Findings, "answer" | "densest"> {
  const { answer, slo } = question;
  const sizing = sizingOf(question as Findings);
  const own = sizing?.recommended;
  if (!own || own.ranked.result === "unknown") return { answer };
  const rivals = sizing.byCell.filter(
    ({ ranked, isEstimate }) => isAsWellProven(ranked, own.ranked, slo) && (!isEstimate || own.isEstimate),
  );
  const best = cheaperThan(own, rivals)?.ranked;
  return best ? { answer: { ...answer, best, ties: [] }, densest: own.ranked } : { answer };
}
