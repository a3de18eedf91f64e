/** Works out everything that a run's journal supports. Nothing is written. */
import { cellNamer } from "../domain/cell.js";
import type { Measurement } from "../domain/measurement.js";
import { formatLoad } from "../domain/phrases.js";
import { type Point, type Setup, setupOf } from "../domain/point.js";
import { isListed, sizeOf } from "../domain/space.js";
import type { Study } from "../domain/study-schema.js";
import { UNFINISHED } from "../judge/data-warnings.js";
import { fitModels } from "../model/predictions.js";
import { setupsOf } from "../model/types.js";
import type { Findings } from "../report/analysis/findings.js";
import { withCheapestFleet, withFewestChanges } from "../report/analysis/recommendation.js";
import { suggest } from "../search/advice.js";
import { notTried } from "../search/default-space/not-tried.js";
import type { Problem } from "../search/types.js";
import type { Run } from "../store/directory.js";
import { passed, type State, stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { spaceOf } from "../study/space.js";
import { overrideStudy } from "../study/study-file.js";
import { completed } from "../study/subject.js";
import { allMeasurements, judgeEvidence } from "./evidence.js";
import { largerBudget } from "./larger-budget.js";
import { type ModelNotes, modelNotesOf, recalling } from "./model-cache.js";
import { nextCommand } from "./next-command.js";
import { historyOf } from "./next-step.js";
import { costOf } from "./spending.js";

const NEXT_TRIALS = 3;

/** Another question to put to the same points. */
export interface Question {
  readonly study?: Study;
  readonly baseline?: Point;
  readonly notes?: ModelNotes;
}

export async function findingsOf(run: Run, question: Question = {}): Promise<Findings> {
  const { directory } = run;
  const recorded = stateOf(run);
  const study = overrideStudy(recorded.study, question.study ?? {});
  const state = repriced({ ...recorded, study });
  const baseline = question.baseline ?? run.baseline;
  // A plan simulates a baseline that is given afterwards. A run of trials keeps the cells that it had.
  const problem = problemOf(run.source.measurer ? run : { ...run, baseline }, state);
  const { slo, objective, context } = problem;
  const measurements = allMeasurements(run, state, slo);
  const history = { ...historyOf(state), measurements };
  const source = run.source.supersededBy?.(measurements) ?? run.source;
  const setups = setupsOf(problem.candidates);
  const { grid, reference } = problem.candidates.kind === "space" ? problem.candidates : {};
  const { ablation } = state;

  const byKnobs = cellNamer([...measurements.map(({ point }) => point), ...setups]);
  const nameOf = (point: Point) => source.labelOf?.(point) ?? byKnobs(point);
  const judgements = (await source.judgements?.(problem, state)) ?? judgeEvidence(run, state, slo);
  const ranked = withFewestChanges({ answer: source.rank(judgements, problem, nameOf), slo, reference });
  const { answer, densest } = withCheapestFleet({ study, slo, answer: ranked });

  const suggests = !source.measurer && setups.length > 0;
  const notes = question.notes ?? modelNotesOf(run, study, { fresh: true });
  const models = fitModels(problem, measurements, history.failures);
  const recalled = recalling(models, notes);
  const commandFor = (setup: Setup) => nextCommand(setup, study, slo, directory, recalled);
  const stopped = question.study?.slo || question.study?.objective ? undefined : state.stopped;
  const spending = { cost: costOf(run, state) };
  const dates = run.events.flatMap((event) => ("at" in event ? (event.at ?? []) : []));
  const measuredAt = source.dateOf?.(run.events.findLast((event) => event.event === "told")?.at);
  return {
    ...spending,
    source,
    example: run.example && state.imports.length <= 1,
    study,
    slo,
    objective,
    scenario: run.scenario,
    context,
    measurements,
    trials: state.trials.map(({ id, setup, reason, purpose, restarted, outcome }) => {
      return {
        id,
        setup,
        reason,
        confirms: purpose === "confirm",
        restarted,
        outcome,
        pass: passed(outcome, slo),
      };
    }),
    answer,
    densest,
    models: recalled,
    // Suggesting fits the models, which an export or a verification has no use for.
    get next() {
      // A plan's candidate is the first thing to measure.
      const planned = measurements.length === 0 && answer.best ? [setupOf(answer.best.point)] : [];
      const trials = notes.recall("next", () =>
        suggests ? models.predict(suggest(problem, history, NEXT_TRIALS, planned), { brief: true }) : [],
      );
      return trials.map((prediction) => ({ prediction, command: commandFor(prediction.setup) }));
    },
    commandFor,
    skipped: stopped?.skipped ?? source.skipped?.(problem, history) ?? [],
    candidates: grid && !isListed(grid.values) ? sizeOf(grid.values) : setups.length,
    space: grid?.values,
    get notTried() {
      const best = answer.best?.point;
      return notes.recall("notTried", () =>
        grid && best ? notTried(problem, grid, spaceOf(run, state).leftOut, setupOf(best)) : [],
      );
    },
    stopReason: stopped?.reason,
    largerBudget: stopped?.out_of_budget ? largerBudget(state, spending.cost) : undefined,
    earlier: state.earlier,
    baseline,
    reference,
    ablation: ablation.length > 0 ? ablation : undefined,
    warnings: [
      ...new Set([...runWarnings(run, state, problem, nameOf), ...source.warnings(answer, problem)]),
    ],
    nameOf,
    run: {
      ...{ startedAt: dates[0], measuredAt },
      directory,
      toolVersion: run.toolVersion,
      seed: run.seed,
      argv: run.argv,
      inputs: state.imports.flatMap(({ files }) => files),
    },
  };
}

/** A price given after the run applies to the points that had none. */
function repriced(state: State): State {
  const { gpu_price } = state.study;
  if (gpu_price === undefined) return state;
  const price = <Item extends Measurement>(item: Item) => ({
    ...item,
    point: completed(item.point, { gpu_price }, {}),
  });
  const trials = state.trials.map((trial) =>
    trial.outcome.kind === "measured" ? { ...trial, outcome: price(trial.outcome) } : trial,
  );
  return { ...state, trials, imported: state.imported.map(price) };
}

function runWarnings(run: Run, state: State, { slo }: Problem, nameOf: (point: Point) => string): string[] {
  const warnings = [...run.notices];
  if (!state.stopped && run.source.measurer) {
    warnings.push(UNFINISHED);
  }
  const verification = state.verifications.at(-1);
  if (verification && !passed(verification.outcome, slo)) {
    const { setup, outcome } = verification;
    const how = outcome.kind === "failed" ? `could not be measured: ${outcome.message}` : "missed the SLO.";
    warnings.push(`When last verified, ${nameOf(setup)} at ${formatLoad(setup)} ${how}`);
  }
  return [
    ...warnings,
    ...state.imports.flatMap((event) => event.warnings),
    ...state.trials.flatMap(({ outcome }) => (outcome.kind === "measured" ? (outcome.warnings ?? []) : [])),
  ];
}
