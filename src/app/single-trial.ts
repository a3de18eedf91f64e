/** One setup, simulated or measured, with no search and no run directory. */

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sharedExpertsInWords } from "../catalog/layout.js";
import { modelOf } from "../catalog/models.js";
import { InputError } from "../domain/errors.js";
import type { Measurement } from "../domain/measurement.js";
import type { Measured, OnPhase, Outcome } from "../domain/measurer.js";
import { loadOf, type Point, partOf, type Setup, setupOf } from "../domain/point.js";
import { parseSlo, passLimits } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { traceRate } from "../domain/workload.js";
import { engineNameOf, isSimulated } from "../engines/registry.js";
import type { Bottleneck, Limit } from "../judge/bottleneck.js";
import { passRateKeys } from "../judge/metric-reading.js";
import { bottleneckAsRun } from "../report/analysis/bottleneck.js";
import { profileSimulator, whyNotSimulated } from "../sim/profile.js";
import { simulatorWarnings } from "../sim/warnings.js";
import { readConfigOf } from "../study/model-config.js";
import { withProduction } from "../study/production.js";
import { DEFAULT_SEED } from "../study/resolve.js";
import { completed, contextOf, requireWorkload, type Subject } from "../study/subject.js";

/** The load, and how many requests to send. A trace with no load is sent as recorded. */
export interface Traffic {
  readonly request_rate?: number | "inf";
  readonly concurrency?: number;
  readonly requests?: number;
}

export interface Simulated {
  readonly point: Point;
  /** What held requests back the most. */
  readonly bottleneck: Limit;
  /** The model's parameters as the simulator counts them: in all, and those that one token uses. */
  readonly model?: { readonly parameters: number; readonly active_parameters: number };
  readonly warnings: readonly string[];
}

const DEFAULT_SIMULATED_REQUESTS = 1000;
const DEFAULT_MEASURED_REQUESTS = 200;
const REQUESTS_PER_CLIENT = 5;

async function describe(
  study: Study,
  { requests, ...load }: Traffic,
  usual: number,
): Promise<{ subject: Subject; setup: Setup; requests: number }> {
  const { subject } = await withProduction(study);
  const { scenario, trace } = subject;
  if (load.request_rate !== undefined && load.concurrency !== undefined) {
    throw new InputError("both --rate and --concurrency are given; keep one");
  }
  const recorded = trace && traceRate(trace);
  const stated = partOf({ ...study.set, ...partOf(load, "load") }, "knob", "price", "load");
  const asRecorded: Setup =
    recorded && !loadOf(stated) ? { request_rate: Number.isFinite(recorded) ? recorded : "inf" } : {};
  const setup = completed({ ...stated, ...asRecorded }, study, scenario);
  requireWorkload(study, scenario, trace);
  if (!loadOf(setup)) throw new InputError("no load is given; add --rate R (requests/s) or --concurrency C");
  const count =
    requests ??
    (trace?.untimed ? undefined : trace?.requests.length) ??
    Math.max(usual, REQUESTS_PER_CLIENT * (setup.concurrency ?? 0));
  return { subject, setup, requests: count };
}

export async function simulateOnce(study: Study, traffic: Traffic): Promise<Simulated> {
  const { subject, setup, requests } = await describe(study, traffic, DEFAULT_SIMULATED_REQUESTS);
  const { modelConfig, warnings } = await readConfigOf(study, subject.scenario);
  const context = contextOf(study, subject, modelConfig);
  const simulation = profileSimulator(context, { seed: study.seed ?? DEFAULT_SEED, requests })(setup);
  if (!simulation)
    throw new InputError([`cannot simulate: ${whyNotSimulated(setup, context)}`, ...warnings].join("\n"));
  const point = { ...withPassRate(simulation, study), evidence: "simulated" };
  const spec = modelOf(setup, context);
  const layout = sharedExpertsInWords(setup, spec);
  return {
    point,
    bottleneck: simulation.bottleneck,
    model: spec && { parameters: spec.parameters, active_parameters: spec.activeParameters },
    warnings: [
      ...subject.warnings,
      ...warnings,
      ...simulatorWarnings([setup], context),
      ...(layout ? [`${layout}.`] : []),
    ],
  };
}

/** Loads the server at the study's `url`, or one that it launches with the study's engine and then stops. */
export async function measureOnce(
  study: Study,
  traffic: Traffic,
  signal: AbortSignal,
  { cwd = process.cwd(), onPhase }: { cwd?: string; onPhase?: OnPhase } = {},
): Promise<Measured & { readonly bottleneck?: Bottleneck }> {
  const { subject, setup, requests } = await describe(study, traffic, DEFAULT_MEASURED_REQUESTS);
  const workload = requireWorkload(study, subject.scenario, subject.trace);
  const { url, engine, trial, gpus } = study;
  const seed = study.seed ?? DEFAULT_SEED;
  let outcome: Outcome;
  if (url !== undefined) {
    const model = await servedModel(study, url, signal);
    const { runLoad } = await import("../loadgen/run-load.js");
    outcome = await runLoad(
      { url, model, setup: { ...setup, model }, workload, trial, requests, seed, onPhase },
      signal,
    );
  } else if (engine && !isSimulated(engine.kind)) {
    if (setup.model === undefined) throw new InputError("no model is given to launch; add --model");
    (await import("../launch/preflight.js")).checkEngine(engine, [setup], { cwd });
    const { localMeasurer } = await import("../launch/local/measurer.js");
    const directory = mkdtempSync(join(tmpdir(), "slotune-bench-"));
    const exactly = { ...trial, min_requests: requests, max_requests: requests };
    const context = contextOf(study, subject, (await readConfigOf(study, subject.scenario)).modelConfig);
    const measurer = localMeasurer({ engine, workload, context, trial: exactly, directory, cwd, gpus });
    const launched = setupOf({ engine: engineNameOf(engine.kind), ...setup });
    try {
      const server = await measurer.open(launched, signal, onPhase);
      outcome = await server.measure(
        { id: 1, setup: launched, slo: parseSlo(study.slo ?? "error_rate<=100%"), seed },
        signal,
        onPhase,
      );
      await server.close();
    } finally {
      await measurer.close?.();
      rmSync(directory, { recursive: true, force: true });
    }
  } else throw new InputError("there is no server to load; give --url, or --engine to launch one");

  if (outcome.kind === "failed")
    throw new Error([outcome.message, outcome.logTail].filter(Boolean).join("\n"));
  return {
    ...outcome,
    point: withPassRate(outcome, study),
    bottleneck: bottleneckAsRun(
      outcome.point,
      url === undefined ? engine?.kind : undefined,
      contextOf(study, subject, undefined),
    ),
    warnings: [...subject.warnings, ...(outcome.warnings ?? [])],
  };
}

export async function servedModel(study: Study, url: string, signal: AbortSignal): Promise<string> {
  return (await import("../loadgen/probe.js")).modelToLoad({ ...study, url }, signal);
}

function withPassRate(measurement: Measurement, { slo }: Study): Point {
  const { pass_rate: _rate, pass_rate_limits: _limits, ...point } = measurement.point;
  return { ...point, ...passRateKeys(measurement, slo ? passLimits(parseSlo(slo)) : []) };
}
