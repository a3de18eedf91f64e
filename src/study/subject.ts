/** What a study says about the model, the hardware and the workload, with the files that it names read in. */
import { basename } from "node:path";
import type { InterferenceRow } from "../domain/analysis-rows.js";
import { durationMs } from "../domain/duration.js";
import { InputError } from "../domain/errors.js";
import { numberAt, type Point, partOf } from "../domain/point.js";
import { withRouting } from "../domain/routing.js";
import type { Context } from "../domain/study-context.js";
import type { Study } from "../domain/study-schema.js";
import { type Trace, type Workload, workloadOf, workloadOfTrace } from "../domain/workload.js";
import { fixedKnobsOf } from "../engines/read-flags.js";
import { isSimulated } from "../engines/registry.js";
import { readDataset } from "../import/dataset.js";
import { readTrace } from "../import/traces/read-trace.js";
import { cellPriceOf, customGpuOf, gpuNameOf } from "./hardware.js";

export interface Subject {
  /** The scenario keys that the study states. */
  readonly scenario: Point;
  readonly trace?: Trace;
  readonly warnings: readonly string[];
}

export async function readSubject(study: Study): Promise<Subject> {
  const { workload = {} } = study;
  const { think_time: pause, trace: tracePath, dataset: datasetPath } = workload;
  const think_time_s = typeof pause === "string" ? durationMs(pause) / 1000 : pause;
  const model = study.model ?? study.set?.model?.toString();
  const stated = partOf(
    { ...study.set, ...workload, request: undefined, ...(pause !== undefined && { think_time_s }), model },
    "scenario",
  );
  checkWorkload(workload, stated);

  const recorded = tracePath === undefined ? undefined : await readTrace(tracePath);
  // A trace has lengths of its own, so it needs only the data set's words.
  const lengths = recorded ? { output_len: 1 } : stated;
  const dataset = datasetPath === undefined ? undefined : await readDataset(datasetPath, lengths);
  const warnings = [...(recorded?.warnings ?? []), ...(dataset?.warnings ?? [])];
  const trace = recorded ? { ...recorded.trace, texts: dataset?.trace.texts } : dataset?.trace;
  if (!trace) return { scenario: withRouting(stated, study, trace), warnings };

  const { inputLen, outputLen } = workloadOfTrace(trace);
  const name = basename(tracePath ?? datasetPath ?? "");
  return {
    scenario: withRouting(
      { ...stated, workload: name, input_len: inputLen, output_len: outputLen },
      study,
      trace,
    ),
    trace,
    warnings,
  };
}

/** Refuses keys that contradict each other, or that would have no effect. */
function checkWorkload(workload: NonNullable<Study["workload"]>, stated: Point): void {
  const { trace, input_len, output_len, prefixes = 1, turns = 1, think_time, trace_load } = workload;
  const prefixLen = Number(stated.prefix_len ?? 0);
  const faults = [
    trace === undefined
      ? [
          prefixLen > (stated.input_len ?? prefixLen) &&
            "prefix_len is longer than input_len, of which it is a part; shorten it",
          prefixes > 1 &&
            stated.prefix_len === undefined &&
            `the workload has ${prefixes} prefixes of no length; add --prefix-len`,
          trace_load && "trace_load is set, but the workload has no trace; add --trace FILE, or remove it",
        ]
      : [
          (input_len ?? output_len) &&
            "the workload has both a trace and lengths; a trace brings its own, so keep one or the other",
          (prefixes > 1 || turns > 1) &&
            "a trace brings its own prefixes and sessions; remove prefixes and turns, or the trace",
        ],
    think_time &&
      turns === 1 &&
      "think_time is the pause between the turns of a session; add --turns, or remove it",
  ];
  const fault = faults.flat().find(Boolean);
  if (fault) throw new InputError(fault);
}

/** The workload to send or simulate, if its lengths are known. */
export function workloadFor(study: Study, scenario: Point, trace: Trace | undefined): Workload | undefined {
  const { trace_load: traceLoad, length_spread: lengthSpread, request } = study.workload ?? {};
  const roundRobinRate = numberAt(scenario, "round_robin_rate");
  if (trace && !trace.untimed) return { ...workloadOfTrace(trace), traceLoad, request, roundRobinRate };
  const workload = workloadOf(scenario);
  return workload && { ...workload, lengthSpread, trace, request };
}

export function requireWorkload(study: Study, scenario: Point, trace: Trace | undefined): Workload {
  const workload = workloadFor(study, scenario, trace);
  if (workload) return workload;
  throw new InputError("the workload is not stated; give --input-len and --output-len, or --trace FILE");
}

export function contextOf(
  study: Study,
  { scenario, trace }: Pick<Subject, "scenario" | "trace">,
  modelConfig: Context["modelConfig"],
  interference: readonly InterferenceRow[] = [],
): Context {
  return {
    modelConfig,
    gpu: customGpuOf(study),
    gpusPerNode: study.gpus_per_node,
    launch: launchIn(study),
    workload: trace || study.workload?.length_spread ? workloadFor(study, scenario, trace) : undefined,
    fixedKnobs: study.engine && fixedKnobsOf(study.engine),
    interference: interference.length > 0 ? interference : undefined,
  };
}

function launchIn({ engine, launcher, url }: Study): Context["launch"] {
  if (!engine || isSimulated(engine.kind) || url !== undefined) return undefined;
  return { launcher: launcher?.kind ?? "local", engine: engine.kind };
}

/** Fills in what a point leaves unstated from the study and the scenario. */
export function completed<Known extends Point>(point: Known, study: Study, scenario: Point): Known {
  const defaults = partOf(
    { ...scenario, gpu: gpuNameOf(study), precision: study.precision },
    "scenario",
    "knob",
  );
  const whole = { ...defaults, ...point };
  const price = cellPriceOf(whole, study);
  return price === undefined ? whole : { ...whole, price_per_hour: price };
}
