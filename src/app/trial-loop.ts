/** Runs trials until the search stops, up to `parallel` at a time, journalling each as asked and then told. */
import { join } from "node:path";
import { setupKey } from "../domain/cell.js";
import type { Timings } from "../domain/measurement.js";
import type { Measurer, Outcome, Phase, Server } from "../domain/measurer.js";
import { type Point, partOf, type Setup } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import type { Context } from "../domain/study-context.js";
import { formatCsv } from "../import/tables/write-csv.js";
import { replaceFile } from "../io/write-files.js";
import { setupsOf } from "../model/types.js";
import type { OpenRun } from "../store/directory.js";
import { type Asked, passed, stateOf, type Told, withSetup } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { answersRequestFor, requireReferenceScore } from "./answer-check.js";
import type { FitThread } from "./fit-thread.js";
import { askedFor } from "./next-step.js";
import { costOf } from "./spending.js";

/** Tries for one trial when the host or the scheduler keeps failing it. */
const MOST_ATTEMPTS = 5;

export type Progress =
  | { readonly kind: "notice"; readonly text: string }
  | {
      readonly kind: "asked";
      readonly trial: Asked;
      readonly setups: readonly Setup[];
      readonly context: Context;
    }
  | {
      readonly kind: "told";
      readonly trial: Asked & Pick<Told, "outcome">;
      readonly slo: Slo;
      readonly pass: boolean;
    };

/** Where a run stands now. Each replaces the last of its kind, or of its trial. */
export type Activity =
  | { readonly kind: "phase"; readonly id: number; readonly phase: Phase }
  /** Before each trial. `gpuMinutesLeft` is an estimate, with the proof. */
  | {
      readonly kind: "standing";
      readonly best?: { readonly point: Point; readonly proven: boolean };
      readonly gpuMinutes: number;
      readonly gpuMinutesLeft?: number;
    };

export interface Control {
  /** Aborting stops the servers and leaves a run that can be resumed. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
  readonly onActivity?: (activity: Activity) => void;
}

interface Launched {
  readonly cell: Setup;
  readonly server: Server;
}

export async function runLoop(
  run: OpenRun,
  measurer: Measurer,
  thread: FitThread,
  control: Control,
): Promise<void> {
  const abandon = new AbortController();
  const signal = control.signal ? AbortSignal.any([control.signal, abandon.signal]) : abandon.signal;
  const first = stateOf(run);
  const { comparesAnswers = false } = measurer;
  const startedAt = performance.now() - first.clockMs;
  const clock = () => performance.now() - startedAt;
  const flights = new Map<number, Promise<{ id: number; kept?: Launched }>>();
  let idle: Launched | undefined;
  // The search is told of the last cell even when an interruption took its server, so it resumes to the same trials.
  const last = first.trials.at(-1);
  let warm = last?.outcome.kind === "measured" ? last.setup : undefined;

  const start = async (trial: Asked) => {
    const reused = trial.restarted ? undefined : idle;
    if (!reused) await idle?.server.close();
    idle = warm = undefined;
    const flight = runTrial(run, measurer, trial, { ...control, signal, clock, reused });
    const landed = flight.then((kept) => ({ id: trial.id, kept }));
    // Its failure is thrown where the loop next waits.
    landed.catch(() => {});
    flights.set(trial.id, landed);
  };

  try {
    for (;;) {
      signal.throwIfAborted();
      const { study, pending } = stateOf(run);
      if (flights.size < (study.parallel ?? 1)) {
        const interrupted = pending.find(({ id }) => !flights.has(id));
        if (interrupted) {
          await start({ ...interrupted, restarted: true });
          continue;
        }
        // A trial that ends while the thread decides is taken into account at the next step.
        const state = stateOf(run);
        const step = await thread.do("nextStep", run, [warm ? [warm] : [], clock(), comparesAnswers], signal);
        if (step.kind === "trial") {
          const trial = askedFor(step, state, idle?.cell);
          const { best, gpuMinutesLeft } = step;
          const gpuMinutes = costOf(run, state).gpu_minutes;
          control.onActivity?.({ kind: "standing", best, gpuMinutes, gpuMinutesLeft });
          run.record(trial);
          await start(trial);
          continue;
        }
        if (flights.size === 0) {
          if (step.kind === "wait") throw new Error("the search is waiting, but no trial is running");
          const skipped = await thread.do("skippedCells", run, [], signal);
          run.record({
            event: "stopped",
            reason: step.reason,
            skipped,
            all_failed: step.allFailed,
            out_of_budget: step.outOfBudget,
          });
          return;
        }
      }
      // An idle server holds GPUs that a waiting trial may need.
      await idle?.server.close();
      const { id, kept } = await Promise.race(flights.values());
      flights.delete(id);
      idle = kept;
      warm = kept?.cell;
    }
  } finally {
    abandon.abort();
    const landed = await Promise.allSettled(flights.values());
    const open = [
      idle,
      ...landed.map((flight) => (flight.status === "fulfilled" ? flight.value.kept : undefined)),
    ];
    await Promise.allSettled(open.map((launched) => launched?.server.close()));
  }
}

/** Measures one asked trial and journals its outcome. Gives back its server if that is still good. */
export async function runTrial(
  run: OpenRun,
  measurer: Measurer,
  trial: Asked,
  options: Control & { signal: AbortSignal; clock(): number; reused?: Launched },
): Promise<Launched | undefined> {
  const { signal, onProgress } = options;
  const { id, setup } = trial;
  const state = stateOf(run);
  const { slo, seed, candidates, context } = problemOf(run, state);
  const earlier = state.trials.filter((other) => setupKey(other.setup) === setupKey(setup)).length;
  // A proof repeats a point even when `earlier` is 0: that point may have been imported, or asked for before the
  // engine's version was known. In a replay, `repeat` is the index of a row of the table, and must be exact.
  const isLiveRepeat = trial.purpose === "verify" || (trial.purpose === "confirm" && run.replay.length === 0);
  const repeat = Math.max(earlier, isLiveRepeat ? 1 : 0);
  const answers = answersRequestFor(trial, state, slo);
  onProgress?.({
    kind: "asked",
    trial,
    setups: setupsOf(candidates),
    context,
  });
  const onPhase = (phase: Phase) => options.onActivity?.({ kind: "phase", id, phase });

  let server = options.reused?.server;
  try {
    for (let attempt = 1; ; attempt++) {
      if (!server) onPhase({ name: "starting" });
      server ??= await measurer.open(partOf(setup, "scenario", "knob", "price"), signal, onPhase);
      const request = {
        id,
        setup,
        slo,
        seed,
        repeat,
        requests: trial.requests,
        proof: isLiveRepeat,
        answers,
      };
      const outcome = withSetup(await server.measure(request, signal, onPhase), setup);
      requireReferenceScore(trial, outcome);
      if (outcome.kind === "failed") {
        // A failure that the interruption itself caused is not the cell's.
        signal.throwIfAborted();
        await server.close();
        server = undefined;
      }
      if (outcome.kind === "measured" || outcome.cause !== "infrastructure") {
        tell(run, id, outcome, options.clock());
        onProgress?.({ kind: "told", trial: { ...trial, outcome }, slo, pass: passed(outcome, slo) });
        return server && { cell: setup, server };
      }
      if (attempt === MOST_ATTEMPTS)
        throw new Error(`trial ${id} could not be run in ${attempt} attempts: ${outcome.message}`);
      run.record({ event: "retried", id, reason: outcome.message });
      onProgress?.({ kind: "notice", text: `Trying trial ${id} again. ${outcome.message}` });
    }
  } catch (error) {
    await server?.close();
    throw error;
  }
}

function tell(run: OpenRun, id: number, outcome: Outcome, clockMs: number): void {
  run.record({ event: "told", id, clock_ms: Math.round(clockMs), at: new Date().toISOString(), outcome });
  if (outcome.kind === "measured" && outcome.timings) {
    replaceFile(join(run.directory, "trials", String(id), "requests.csv"), timingsCsv(outcome.timings), {
      durable: false,
    });
  }
}

function timingsCsv({ ttftMs, tpotMs, e2eMs }: Timings): string {
  const known = (ms: number | undefined) =>
    ms === undefined || Number.isNaN(ms) ? undefined : Number(ms.toFixed(3));
  const rows = Array.from(ttftMs, (ttft, i) => ({
    request: i + 1,
    failed: Number.isNaN(ttft),
    ttft_ms: known(ttft),
    tpot_ms: known(tpotMs[i]),
    e2e_ms: known(e2eMs[i]),
  }));
  return formatCsv(rows, ["request", "failed", "ttft_ms", "tpot_ms", "e2e_ms"]);
}
