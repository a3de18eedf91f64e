/** What a run does next: its reference, then what the search proposes, within the budget. */
import { minBy, partition, sumBy, uniqBy } from "es-toolkit";
import { cellKey } from "../domain/cell.js";
import { durationMs } from "../domain/duration.js";
import { counted } from "../domain/phrases.js";
import { gpusOf, type Setup, setupOf } from "../domain/point.js";
import { parseSlo } from "../domain/slo.js";
import { answerOf } from "../judge/answer.js";
import { median } from "../math/stats.js";
import { propose } from "../search/propose.js";
import type { History, Problem } from "../search/types.js";
import { rejectionsOf } from "../store/answers.js";
import type { RunData } from "../store/directory.js";
import { type Asked, currentMeasurements, measurementsOf, type State } from "../store/state.js";
import { stressFailuresOf } from "../store/stress-failures.js";
import { hasUnreadRepeats } from "./evidence.js";
import { type ReferenceStep, withReferenceFirst } from "./reference-step.js";
import { secondsIn, startupsOf } from "./spending.js";

/** Without a budget of GPU time. */
const DEFAULT_TRIALS = 40;
/** Cells that may fail in the same way, with no trial succeeding, before the fault is taken to be common to all. */
const SAME_FAILURES = 3;
/** Running out of memory does depend on the cell, so the search gets longer to steer away. */
const SAME_MEMORY_FAILURES = 6;

export type Step =
  | Exclude<ReferenceStep, { kind: "stop" }>
  | {
      readonly kind: "stop";
      readonly reason: string;
      readonly allFailed?: boolean;
      readonly outOfBudget?: boolean;
    };

export function historyOf(state: State, running: readonly Setup[] = []): History {
  const version = state.engineVersion;
  // The first trials were asked for before the server had told its version.
  const dated = (setup: Setup) => (version === undefined ? setup : { engine_version: version, ...setup });
  const started = state.trials.filter(({ outcome }) => outcome.kind === "measured");
  const startups = startupsOf(started);
  const [compiled, cached] = partition(started, ({ outcome }) => outcome.compiled === true);
  const usualStartup = (trials: State["trials"]) => median(startupsOf(trials)) || undefined;
  const searched = state.trials.filter(({ reference }) => reference !== "outside");
  const rejections = rejectionsOf(state.trials, parseSlo(state.study.slo ?? []), state.study);
  const [rejected, sound] = partition(
    [...state.imported, ...measurementsOf(searched)],
    ({ point }) => rejections.size > 0 && rejections.has(cellKey(point)),
  );
  const broken = stressFailuresOf(state);
  return {
    // To the search, a cell that did not survive its proof is one that does not start, whether or not it compiled.
    measurements: sound.filter(({ point }) => broken.size === 0 || !broken.has(cellKey(point))),
    failures: [
      ...searched.flatMap(({ id, setup, outcome }) =>
        outcome.kind === "failed" && id > state.forgivenThrough
          ? [{ setup, cause: outcome.cause, compiled: outcome.compiled && !outcome.underStress }]
          : [],
      ),
      ...uniqBy(rejected, ({ point }) => cellKey(point)).map(({ point }) => ({
        setup: setupOf(point),
        cause: "wrong-answers" as const,
      })),
    ],
    pending: state.pending.map(({ setup }) => dated(setup)),
    running: running.map(dated),
    asked: searched.length + state.pending.length,
    startupSeconds: startups.length > 0 ? median(startups) : undefined,
    compiledSeconds: usualStartup(compiled),
    cachedSeconds: usualStartup(cached),
  };
}

/** What is left of each budget, and its name. A trial in flight is charged as much as a usual one. */
function budgetOf(run: RunData, state: State, { priors }: Problem, clockMs: number) {
  const {
    gpu_hours: hours,
    time,
    trials: most = hours ? Infinity : DEFAULT_TRIALS,
  } = state.study.budget ?? {};
  const secondsOf = secondsIn(run, state.trials);
  const spent = sumBy(state.trials, (trial) => secondsOf(trial) * gpusOf(trial.setup));
  const usual =
    median(state.trials.map(secondsOf)) ||
    run.source.launchesFor({ restarted: true }) * priors.economy.startupSeconds;
  const elapsed = Math.max(clockMs / 1000, sumBy(state.trials, secondsOf) / (state.study.parallel ?? 1));
  const left = {
    trials: most - state.trials.filter(({ id }) => id > state.forgivenThrough).length - state.pending.length,
    seconds: time === undefined ? Infinity : durationMs(time) / 1000 - elapsed,
    gpuSeconds:
      3600 * (hours ?? Infinity) - spent - usual * sumBy(state.pending, ({ setup }) => gpusOf(setup)),
  };
  const [, name] =
    minBy(
      [
        [left.trials / most, `the budget of ${counted(most, "trial")}`],
        [left.seconds / (left.seconds + elapsed), `the time budget of ${time}`],
        [left.gpuSeconds / (3600 * (hours ?? Infinity)), `the budget of ${counted(hours ?? 0, "GPU-hour")}`],
      ] as const,
      ([share]) => (Number.isNaN(share) ? (most === 0 ? 1 : 2) : share),
    ) ?? [];
  return { left, reason: `${name} ended the search` };
}

export function nextStep(
  run: RunData,
  state: State,
  problem: Problem,
  running: readonly Setup[],
  clockMs: number,
  comparesAnswers = false,
): Step {
  const settled = state.pending.length === 0;
  const trials = state.trials.filter(({ id }) => id > state.forgivenThrough);
  const allFailed = trials.length > 0 && trials.every(({ outcome }) => outcome.kind === "failed");
  const stop = (reason: string, outOfBudget?: boolean): Step =>
    settled ? { kind: "stop", reason, allFailed: allFailed || undefined, outOfBudget } : { kind: "wait" };
  if (allFailed && failuresAreAlike(trials))
    return stop(`${counted(trials.length, "trial")} in a row failed in the same way`);

  const { left, reason } = budgetOf(run, state, problem, clockMs);
  if (Object.values(left).some((amount) => amount <= 0)) return stop(reason, true);
  const history = { ...historyOf(state, running), left };
  const search = () => propose(problem, history);
  const proposal = comparesAnswers ? withReferenceFirst(state, problem, history, search) : search();
  if (proposal.kind !== "stop") return proposal;
  return (
    unreadRepeat(run, state, problem) ??
    stop(proposal.outOfBudget ? reason : proposal.reason, proposal.outOfBudget)
  );
}

function failuresAreAlike(trials: State["trials"]): boolean {
  const causes = new Set(
    trials.map(({ outcome }) => (outcome.kind === "failed" ? outcome.cause : undefined)),
  );
  const cells = new Set(trials.map(({ setup }) => cellKey(setup))).size;
  return causes.size === 1 && cells >= (causes.has("out-of-memory") ? SAME_MEMORY_FAILURES : SAME_FAILURES);
}

function unreadRepeat(run: RunData, state: State, { slo, objective }: Problem): Step | undefined {
  const { best } = answerOf(currentMeasurements(state.trials), slo, objective, cellKey);
  if (!best || !hasUnreadRepeats(run, best)) return undefined;
  const reason = "the table repeats the best point, and repeats are judged together";
  return { kind: "trial", confirms: true, setup: setupOf(best.point), reason };
}

/** The journal's record of a step. `running` is the cell whose server is up and idle. */
export function askedFor(step: Extract<Step, { kind: "trial" }>, state: State, running?: Setup): Asked {
  const { setup, reason, requests, confirms, fresh, reference } = step;
  // A server learns its version only once it has started.
  const isUp =
    running !== undefined && cellKey({ engine_version: setup.engine_version, ...running }) === cellKey(setup);
  const purpose = confirms ? "confirm" : "search";
  return {
    event: "asked",
    id: state.nextId,
    purpose,
    setup,
    reason,
    restarted: fresh === true || !isUp,
    requests,
    reference,
  };
}
