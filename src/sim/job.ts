/** A setup with everything looked up that a simulation of it needs. */
import type { GpuSpec } from "../catalog/gpus.js";
import type { ModelSpec } from "../catalog/models.js";
import { type Load, loadOf, numberAt, type Point, setupOf } from "../domain/point.js";
import { sameLength } from "../domain/scenario.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import { meanPromptLen, traceRate, type Workload, workloadOf } from "../domain/workload.js";
import { type Deployment, deploymentOf, type Worker } from "./cost/deployment.js";
import { measuredAcceptance } from "./cost/speculation.js";
import type { StepCost } from "./cost/step-cost.js";

export interface Job {
  readonly deployment: Deployment;
  readonly workload: Workload;
  readonly load: Load;
  readonly seed: number;
  /** The length of the benchmark being imitated, where known. */
  readonly requests?: number;
  /** How much of it to simulate: all of it once, or enough for figures within about 1%, within 3%, or to tell a slope. */
  readonly sample: "exact" | "fine" | "steady" | "rough";
  /** As the trials of this tool do, fill the caches from a trace, and leave out a closed loop's opening burst and drain. */
  readonly warmedUp?: boolean;
  /** Whether to sample the gaps between tokens. */
  readonly keepGaps: boolean;
  /** The size of one rank's KV cache as the server reported it. */
  readonly reportedKvTokens?: number;
  /** The chance that a draft token is kept, as the server reported it. */
  readonly reportedAcceptance?: number;
  /** Every step takes this many times as long. */
  readonly slowdown?: number;
  /** Stands in for each pool's step cost, to watch it or change it. */
  readonly through?: (cost: StepCost, worker: Worker) => StepCost;
}

/** The study's workload, unless the setup states lengths of its own. */
export function workloadFor(setup: Point, { workload: studied }: Context): Workload | undefined {
  const own = workloadOf({
    ...setup,
    input_len: setup.input_len ?? studied?.inputLen,
    output_len: setup.output_len ?? studied?.outputLen,
  });
  if (!own || !(own.inputLen > 0 && own.outputLen > 0)) return undefined;
  const isTraced = studied?.trace && sameLength(own.inputLen, studied.inputLen);
  const roundRobinRate = own.roundRobinRate ?? studied?.roundRobinRate;
  if (isTraced && sameLength(own.outputLen, studied.outputLen)) return { ...studied, roundRobinRate };
  return {
    ...own,
    roundRobinRate,
    lengthSpread: studied?.lengthSpread,
    prefixLen: own.prefixLen ?? studied?.prefixLen,
    prefixes: own.prefixes ?? studied?.prefixes,
    turns: own.turns ?? studied?.turns,
    thinkTimeMs: own.thinkTimeMs ?? studied?.thinkTimeMs,
    burstiness: own.burstiness || studied?.burstiness,
  };
}

/** Requests/s above which arrivals are as good as simultaneous. */
const FASTEST_RATE = 1e6;

/** The setup's load, or else the pace at which the trace was recorded. */
export function loadFor(setup: Point, workload: Workload): Load | undefined {
  const recorded = workload.trace && traceRate(workload.trace);
  const load = loadOf(setup) ?? (recorded ? { kind: "rate", value: recorded } : undefined);
  if (load === undefined || load.kind === "all-at-once") return load;
  if (load.kind === "rate" ? load.value > FASTEST_RATE : load.value === Number.POSITIVE_INFINITY)
    return { kind: "all-at-once" };
  return load.value > 0 ? load : undefined;
}

/** A measured point also lends its count of requests, the size of its KV cache and its draft acceptance. */
export function jobOf(setup: Point, context: Context, model: ModelSpec, gpu: GpuSpec): Job | undefined {
  const workload = workloadFor(setup, context);
  const load = workload && loadFor(setup, workload);
  if (!workload || !load) return undefined;
  return {
    deployment: deploymentOf(
      withFixedKnobs(setupOf(setup), context),
      model,
      gpu,
      meanPromptLen(workload) + workload.outputLen,
    ),
    workload,
    load,
    seed: 0,
    sample: "steady",
    keepGaps: true,
    requests: setup.num_requests || undefined,
    reportedKvTokens: numberAt(setup, "kv_capacity_tokens") || undefined,
    reportedAcceptance: measuredAcceptance(setup),
  };
}
