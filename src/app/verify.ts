/** Measures a run's recommendation once more, say after an upgrade. */
import type { Comparison } from "../domain/answers.js";
import { setupKey } from "../domain/cell.js";
import { InputError } from "../domain/errors.js";
import type { Outcome } from "../domain/measurer.js";
import { counted } from "../domain/phrases.js";
import { loadOf, type Point, setupOf } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { isSimulated } from "../engines/registry.js";
import type { Status } from "../judge/answer.js";
import { proves } from "../judge/bound.js";
import { divergenceFault } from "../judge/divergence.js";
import { judge } from "../judge/judge.js";
import { unsteadiness } from "../judge/stability.js";
import { type SinceTuning, sinceTuning } from "../report/sections/verification.js";
import { type Asked, stateOf } from "../store/state.js";
import { sourceOf } from "../study/sources/choose-source.js";
import { overrideStudy } from "../study/study-file.js";
import { findingsOf } from "./findings.js";
import { measurerFor } from "./measurers.js";
import { runTrial } from "./trial-loop.js";
import { type RunOptions, reopenRun } from "./tune.js";

export interface Verification extends SinceTuning {
  readonly status: Status;
  readonly run_dir: string;
  readonly slo: string;
  readonly cell: string;
  /** The new measurement; only its setup when the trial failed. */
  readonly point: Point;
  /** Why the status is not `met`. */
  readonly reasons: readonly string[];
  readonly warnings: readonly string[];
  /** Where its answers no longer match the run's reference: one prompt, with both replies. */
  readonly changed_reply?: Comparison["example"];
}

/** `target` names an engine or a URL to measure with, in place of the run's own, and may change `trial`. */
export function verifyRun(
  directory: string,
  target: Pick<Study, "engine" | "url" | "trial">,
  options: RunOptions,
): Promise<Verification> {
  return reopenRun(directory, async (run, thread) => {
    const findings = await findingsOf(run);
    const { answer, slo, study } = findings;
    const state = stateOf(run);
    // A winner that has failed a verification is still the one that was deployed.
    const earlier = state.stopped
      ? state.verifications.findLast(({ id }) => state.trials.every((t) => t.id < id))
      : undefined;
    const best =
      answer.ranking.find(({ point }) => earlier && setupKey(point) === setupKey(earlier.setup)) ??
      answer.best;
    if (!best) throw new InputError(`${directory} has no recommendation to verify; tune report shows why`);

    const own = isSimulated(study.engine?.kind) && !target.engine ? undefined : study.engine;
    const engine = target.engine ? { ...own, ...target.engine } : target.url ? undefined : own;
    const url = target.engine ? undefined : (target.url ?? study.url);
    const launcher = engine ? study.launcher : undefined;
    const trialConfig = overrideStudy(study, { trial: target.trial }).trial;
    const live = { ...study, trial: trialConfig, engine, url, launcher, replay: undefined, parallel: 1 };
    const measurer =
      options.measurer ??
      (await measurerFor(run, { study: live, source: sourceOf(live) }, directory, options));
    if (!measurer)
      throw new InputError(`${directory} has no server to measure; give --engine to launch one, or --url`);

    const setup = setupOf(best.point);
    const trial: Asked = {
      event: "asked",
      id: state.nextId,
      purpose: "verify",
      setup,
      reason: "tune verify",
      restarted: true,
    };
    run.record(trial);
    try {
      const signal = options.signal ?? new AbortController().signal;
      const launched = await runTrial(run, measurer, trial, {
        ...options,
        signal,
        clock: () => state.clockMs,
      });
      await launched?.server.close();
    } finally {
      await measurer.close?.();
    }
    await thread.do("publish", run, [], options.signal);
    const outcome = stateOf(run).verifications.at(-1)?.outcome as Outcome;
    const measured = outcome.kind === "measured" ? outcome : undefined;
    return {
      ...verdictOf(outcome, slo),
      ...sinceTuning(best, measured, findings),
      run_dir: directory,
      slo: slo.text,
      cell: best.cell,
      point: measured?.point ?? setup,
      warnings: measured?.warnings ?? [],
      changed_reply:
        measured && divergenceFault([measured], slo) ? measured.answers?.comparison?.example : undefined,
    };
  });
}

function verdictOf(outcome: Outcome, slo: Slo): Pick<Verification, "status" | "reasons"> {
  if (outcome.kind === "failed") {
    return { status: outcome.cause === "invalid" ? "unproven" : "not-met", reasons: [outcome.message] };
  }
  const { point, timings, basis } = outcome;
  const { result, reasons } = judge(
    [{ point, timings, basis: basis === "simulated" ? basis : undefined }],
    slo,
  );
  if (result !== "pass") return { status: result === "fail" ? "not-met" : "unproven", reasons };
  if (basis !== "live") return { status: "met", reasons: [] };
  const unsteady = timings && unsteadiness(point, timings, slo);
  if (unsteady) return { status: "unproven", reasons: [unsteady] };
  if (timings && proves(timings, slo, loadOf(point))) return { status: "met", reasons: [] };
  const requests = counted(point.num_requests ?? 0, "request");
  return { status: "unproven", reasons: [`${requests} are too few to prove the SLO at this margin`] };
}
