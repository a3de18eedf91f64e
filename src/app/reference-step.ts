/** Launches the reference before any other cell, so that every other cell has replies to be compared with. */
import { cellKey } from "../domain/cell.js";
import { isLossier } from "../domain/lossy.js";
import type { Point } from "../domain/point.js";
import { checksAnswers } from "../domain/slo.js";
import { propose } from "../search/propose.js";
import type { History, Problem, Proposal } from "../search/types.js";
import { namedPrecisionOf, referenceOf, referenceScoreOf } from "../store/answers.js";
import type { Asked, State } from "../store/state.js";

/** The reference is tried once more where its load may be to blame, before another cell stands in for it. */
const MOST_TRIES = 2;

export type ReferenceStep =
  Exclude<Proposal, { kind: "trial" }> | (Extract<Proposal, { kind: "trial" }> & Pick<Asked, "reference">);

/** `search` gives what the run would do next if it needed no reference. */
export function withReferenceFirst(
  state: State,
  problem: Problem,
  history: History,
  search: () => Proposal,
): ReferenceStep {
  const { candidates } = problem;
  if (candidates.kind !== "space" || !lacksReference(state, problem)) return search();
  if (state.pending.some(({ reference }) => reference)) return { kind: "wait" };

  const { reference: cell, cells, load } = candidates;
  // The first trials were asked for before the server had told its version.
  const keyOf = (setup: Point) => cellKey({ engine_version: state.engineVersion, ...setup });
  const tried = state.trials.filter(({ id, reference }) => reference && id > state.forgivenThrough);
  const own = tried.filter(({ setup }) => cell && keyOf(setup) === keyOf(cell));
  const failures = own.flatMap(({ setup, outcome }) =>
    outcome.kind === "failed" ? { setup, cause: outcome.cause } : [],
  );
  const wasUnlucky = own.every(({ outcome }) => outcome.kind === "failed" && outcome.cause === "invalid");
  if (cell && own.length < MOST_TRIES && wasUnlucky) {
    const isInside = cells.some((other) => cellKey(other) === cellKey(cell));
    const alone = { ...problem, candidates: { kind: "space", cells: [cell], load } as const };
    const measurements = history.measurements.filter(({ launch }) => launch === undefined);
    const first = propose(alone, { ...history, measurements, failures, pending: [], asked: 0 });
    if (first.kind === "trial") {
      const reason = isInside
        ? "it is the reference, whose answers the other cells must give"
        : "it is the reference, launched only for the answers that the other cells must give";
      return {
        kind: "trial",
        setup: first.setup,
        requests: first.requests,
        reason,
        reference: isInside ? "inside" : "outside",
      };
    }
  }

  // The reference gave no replies, so the next cell that is no lossier stands in for it.
  const next = search();
  if (next.kind !== "trial" || isLossier(next.setup, cell ?? namedPrecisionOf(state.study))) return next;
  const hadItsTurn = tried.some(
    ({ setup, outcome }) =>
      outcome.kind === "measured" && outcome.answers?.fault && keyOf(setup) === keyOf(next.setup),
  );
  return hadItsTurn ? next : { ...next, reference: "inside" };
}

function lacksReference({ study, trials }: State, { slo }: Problem): boolean {
  return (
    (checksAnswers(slo) && referenceOf(trials) === undefined) ||
    (study.accuracy !== undefined && referenceScoreOf(trials) === undefined)
  );
}
