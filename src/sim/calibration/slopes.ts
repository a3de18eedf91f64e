/**
 * How a point's errors change with the logarithm of each coefficient.
 *
 * Most coefficients act only through the time of a step. So steps are sorted into a few kinds, one simulation finds
 * what slowing each kind does, and the cost model says how much each coefficient slows a typical step of that kind.
 * Only the other coefficients need a simulation of their own.
 */
import { sum } from "d3-array";
import type { CoefficientName, Coefficients } from "../cost/coefficients.js";
import type { Worker } from "../cost/deployment.js";
import { rooflineCost, type StepCost } from "../cost/step-cost.js";
import type { Job } from "../job.js";
import { run } from "../run-job.js";
import { type FitPoint, logErrors } from "./fit-points.js";

/** The finite difference must be wide, because a simulation is not smooth: requests move by whole steps. */
const PROBE = 0.2;
/** The coefficients that act outside a step. Those that change which requests meet are rougher still. */
const OWN_PROBES: Partial<Record<CoefficientName, number>> = {
  admission_lag: 1,
  rank_lag: 0.7,
  length_spread: -1,
  kv_capacity: -0.1,
  sequence_slots: PROBE,
  requests_per_client: PROBE,
  acceptance_odds: PROBE,
  host_bandwidth: PROBE,
  handoff_ms: PROBE,
  front_end_ms: PROBE,
  request_ms: PROBE,
  delay_steps: PROBE,
  cold_start_ms: PROBE,
};
/** Slopes are reused until a coefficient has moved this far, in its logarithm, from where they were taken. */
const SLOPES_HOLD_FOR = 0.5;
/** The share of its time that the API server must be busy to delay anything. */
const NOTICEABLE_USE = 0.05;

type Step = Parameters<StepCost["stepMs"]>;

/** The kinds of step: kind 0 only decodes, kind 1 has one prompt, and kind 2 has several, as in a burst. */
const kindOf = (sequences: number, decoders: number) => Math.min(2, sequences - decoders);

export class Slopes {
  private readonly known = new Map<FitPoint, { at: Coefficients; slopes: Map<string, number[]> }>();

  /** A point's slopes: for each coefficient, one for each target. */
  of(fitPoint: FitPoint): ReadonlyMap<string, readonly number[]> | undefined {
    return this.known.get(fitPoint)?.slopes;
  }

  refresh(fitPoint: FitPoint, at: Coefficients): void {
    const before = this.known.get(fitPoint)?.at;
    const holds = (name: CoefficientName) =>
      before && Math.abs(Math.log(at[name] / before[name])) < SLOPES_HOLD_FOR;
    if (!fitPoint.uses.every(holds)) this.known.set(fitPoint, { at, slopes: slopesAt(fitPoint, at) });
  }
}

function slopesAt({ job: whole, targets, uses }: FitPoint, at: Coefficients): Map<string, number[]> {
  const job: Job = { ...whole, sample: "rough" };
  const { base, kinds } = watchedRun(job, at);
  const errors = logErrors(targets, base);
  const slopeOf = (moved: Job, c: Coefficients, probe: number) =>
    logErrors(targets, run(moved, c)).map((error, t) => (error - (errors[t] as number)) / probe);
  const scaled = (name: CoefficientName, probe: number) => ({ ...at, [name]: at[name] * Math.exp(probe) });

  const effects = kinds.map(({ kind, worker, step }) => {
    const through: Job["through"] = (cost, other) => (other === worker ? slowedAt(kind, cost) : cost);
    const scale = worker === job.deployment ? base.cluster.lengthScale : 1;
    const logMs = (c: Coefficients) => Math.log(rooflineCost(worker, c, scale).stepMs(...step));
    return { logMs, baseMs: logMs(at), slope: slopeOf({ ...job, through }, at, PROBE) };
  });
  const throughSteps = (name: CoefficientName) => {
    const shares = effects.map(
      ({ logMs, baseMs }) => (logMs(scaled(name, PROBE / 4)) - baseMs) / (PROBE / 4),
    );
    return targets.map((_, t) =>
      sum(effects, ({ slope }, k) => (shares[k] as number) * (slope[t] as number)),
    );
  };
  // A limit that is far from binding has no slope.
  const slack: Partial<Record<CoefficientName, boolean>> = {
    kv_capacity: base.kvUsage < Math.exp(OWN_PROBES.kv_capacity as number),
    sequence_slots: base.served.ledger.waitedMs["sequence slots"] === 0,
    front_end_ms: (base.requestsPerS * base.cluster.frontEndMs) / 1000 < NOTICEABLE_USE,
  };
  const slopeAlong = (name: CoefficientName) => {
    const probe = OWN_PROBES[name];
    return probe === undefined ? throughSteps(name) : slopeOf(job, scaled(name, probe), probe);
  };
  return new Map(uses.filter((name) => !slack[name]).map((name) => [name, slopeAlong(name)]));
}

/** A run, and the mean step of each kind on each worker. */
function watchedRun(job: Job, c: Coefficients) {
  const seen: { worker: Worker; kind: number; count: number; totals: Float64Array }[] = [];
  const through: Job["through"] = (cost, worker) => {
    const own = [0, 1, 2].map((kind) => ({ worker, kind, count: 0, totals: new Float64Array(6) }));
    seen.push(...own);
    return {
      stepMs(...step) {
        const tally = own[kindOf(step[0], step[4])] as (typeof own)[number];
        tally.count++;
        for (let i = 0; i < step.length; i++) (tally.totals[i] as number) += step[i] as number;
        return cost.stepMs(...step);
      },
    };
  };
  const base = run({ ...job, through }, c);
  const kinds = seen
    .filter(({ count }) => count > 0)
    .map(({ worker, kind, count, totals }) => {
      const [sequences = 0, tokens = 0, cached = 0, pairs = 0, decoders = 0, decoded = 0] = totals.map(
        (total) => total / count,
      );
      // Counts stay whole, so that a step with no prompt has none.
      const [whole, prompts] = [Math.round(decoders), Math.round(sequences - decoders)];
      const width = 1 + worker.draftTokens;
      const step: Step = [
        whole + prompts,
        whole * width + Math.round(tokens - decoders * width),
        cached,
        pairs,
        whole,
        decoded,
      ];
      return { worker, kind, step };
    });
  return { base, kinds };
}

function slowedAt(kind: number, cost: StepCost): StepCost {
  const factor = Math.exp(PROBE);
  return {
    stepMs: (sequences, tokens, cached, pairs, decoders, decoded) =>
      (kindOf(sequences, decoders) === kind ? factor : 1) *
      cost.stepMs(sequences, tokens, cached, pairs, decoders, decoded),
  };
}
