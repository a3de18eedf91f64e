/** What the journal's events add up to. */

import { cellKey } from "../domain/cell.js";
import { type Measurement, summarise } from "../domain/measurement.js";
import type { Outcome } from "../domain/measurer.js";
import type { Setup } from "../domain/point.js";
import type { Slo } from "../domain/slo.js";
import { judge } from "../judge/judge.js";
import type { Recorded } from "../model/types.js";
import { overrideStudy } from "../study/study-file.js";
import type { Known } from "../study/trial-source.js";
import type { RunData } from "./directory.js";
import type { Event, EventOf } from "./format.js";

export type Asked = EventOf<"asked">;
export type Told = Asked & {
  readonly outcome: Outcome;
  /** The id of the trial that started its server. */
  readonly launch: number;
  /** The time from the trial's `asked` event to its `told` event. */
  readonly clockSeconds: number;
};

export interface State extends Known {
  readonly imports: readonly EventOf<"imported">[];
  /** The finished trials, in the order in which they ended, without the verifications. */
  readonly trials: readonly Told[];
  readonly verifications: readonly Told[];
  readonly pending: readonly Asked[];
  /** Trials up to this id ended in a run where everything failed, and count against no cell. */
  readonly forgivenThrough: number;
  readonly nextId: number;
  readonly clockMs: number;
  /** Present when nothing has happened since the search stopped. */
  readonly stopped?: EventOf<"stopped">;
}

export function stateOf({ study: first, events }: RunData): State {
  const of = <Kind extends (typeof events)[number]["event"]>(kind: Kind) =>
    events.filter((event): event is EventOf<Kind> => event.event === kind);
  const asked = new Map(of("asked").map((event) => [event.id, event]));
  const outcomes = new Map(of("told").map(({ id, outcome }) => [id, outcome]));
  const told = toldIn(events);
  const isVerification = (id: number) => asked.get(id)?.purpose === "verify";
  const latest = events.findLast(
    (event) => event.event === "imported" || !("id" in event && isVerification(event.id)),
  );
  const lastFailedStop = events.findLastIndex((event) => event.event === "stopped" && event.all_failed);
  const lastId = (list: typeof events) =>
    Math.max(0, ...list.map((e) => (e.event === "asked" || e.event === "told" ? e.id : 0)));
  const imports = of("imported");
  const trials = told.filter(({ id }) => !isVerification(id));
  return {
    study: of("changed").reduce((study, change) => overrideStudy(study, change.study), first),
    imports,
    imported: imports.flatMap(({ measurements }) => measurements),
    interference: imports.flatMap((event) => event.interference),
    ablation: imports.flatMap((event) => event.ablation),
    earlier: imports[0]?.earlier,
    engineVersion: liveVersion(trials),
    trials,
    verifications: told.filter(({ id }) => isVerification(id)),
    pending: [...asked.values()].filter(({ id }) => !outcomes.has(id) && !isVerification(id)),
    forgivenThrough: lastId(events.slice(0, lastFailedStop + 1)),
    nextId: lastId(events) + 1,
    clockMs: Math.max(0, ...of("told").map((event) => event.clock_ms)),
    stopped: latest?.event === "stopped" ? latest : undefined,
  };
}

function toldIn(events: readonly Event[]): Told[] {
  const [asked, told] = [new Map<number, Asked & { clockMs: number }>(), new Map<number, Told>()];
  const launches = new Map<string, number>();
  let nowMs = 0;
  for (const event of events) {
    if (event.event === "asked") asked.set(event.id, { ...event, clockMs: nowMs });
    if (event.event !== "told") continue;
    const { id, outcome, clock_ms } = event;
    nowMs = Math.max(nowMs, clock_ms);
    const question = asked.get(id);
    if (!question) continue;
    const { clockMs, ...trial } = question;
    // The first trials were asked for before their server had told its version.
    const version = outcome.kind === "measured" ? outcome.point.engine_version : undefined;
    const setup = version === undefined ? trial.setup : { ...trial.setup, engine_version: version };
    const launch = trial.restarted ? id : (launches.get(cellKey(setup)) ?? id);
    launches.set(cellKey(setup), launch);
    told.set(id, { ...trial, setup, outcome, launch, clockSeconds: Math.max(0, clock_ms - clockMs) / 1000 });
  }
  const version = liveVersion([...told.values()]);
  const dated = (trial: Told) => ({ ...trial, setup: { ...trial.setup, engine_version: version } });
  return [...told.values()].map((trial) =>
    version !== undefined && trial.outcome.kind === "failed" && !trial.setup.engine_version
      ? dated(trial)
      : trial,
  );
}

export function measurementsOf(trials: readonly Told[]): Recorded[] {
  const compiling = new Set(trials.filter(({ outcome }) => outcome.compiled).map(({ launch }) => launch));
  return trials.flatMap(({ outcome, purpose, launch, requests, reference }) => {
    // A reference from outside the space must never be recommended.
    if (outcome.kind !== "measured" || reference === "outside") return [];
    const { point, timings, seconds } = outcome;
    // A trial of just the size that the search asked for is a sample, and needs a confidence bound whatever its `basis`.
    const basis = outcome.basis ?? (requests && timings?.ttftMs.length === requests ? "live" : undefined);
    return [
      {
        point,
        timings,
        seconds,
        basis,
        confirms: purpose !== "search",
        launch,
        compiled: compiling.has(launch),
      },
    ];
  });
}

/** The results of trials on the engine version that ran last. Those of other versions only inform the models. */
export function currentMeasurements(trials: readonly Told[]): Measurement[] {
  const measurements = measurementsOf(trials);
  const version = liveVersion(trials);
  return version === undefined
    ? measurements
    : measurements.filter(({ point }) => point.engine_version === version);
}

function liveVersion(trials: readonly Told[]): string | undefined {
  return measurementsOf(trials).findLast(({ basis }) => basis === "live")?.point.engine_version;
}

/** Whether a trial met the SLO by its own figures, leaving aside how much evidence it is. */
export function passed(outcome: Outcome, slo: Slo): boolean {
  if (outcome.kind !== "measured") return false;
  const { result } = judge([{ point: outcome.point, timings: outcome.timings }], slo);
  return result === "pass" || result === "likely";
}

/** A measurer need only give the results; the trial's setup supplies the rest of the point. */
export function withSetup(outcome: Outcome, setup: Setup): Outcome {
  if (outcome.kind !== "measured") return outcome;
  const stated = Object.entries({
    ...(outcome.timings && summarise(outcome.timings)),
    ...setup,
    ...outcome.point,
  });
  const isKnown = (value: unknown) =>
    value !== undefined && (typeof value !== "number" || Number.isFinite(value));
  return { ...outcome, point: Object.fromEntries(stated.filter(([, value]) => isKnown(value))) };
}
