/** What a fleet's size assumes of its router, and what keeping each session on one replica would save. */
import { counted } from "../../domain/phrases.js";
import { loadOf, numberAt, type Point, setupOf } from "../../domain/point.js";
import { fleetRateOf, hasSessions, replicasFor } from "../../domain/routing.js";
import { replicasAt } from "../../domain/workload.js";
import { judgeFigures } from "../../judge/judge.js";
import { lastWhere } from "../../model/load-ladder.js";
import { workloadFor } from "../../sim/job.js";
import { profileSimulator } from "../../sim/profile.js";
import type { Findings } from "./findings.js";
import { type Fleet, sizingOf } from "./fleet.js";

/** Simulated rates are 4% apart, from about a tenth of the proven rate to ten times it. */
const RATES = { step: 1.04, steps: 60 };

export interface AffinitySaving {
  /** The fleet under session affinity. Both figures are simulated. */
  readonly replicas: number;
  readonly hitRate?: number;
}

/** The replicas over which the point's sessions were spread. */
export function replicasSharing(point: Point, { context }: Findings): number {
  const [workload, load] = [workloadFor(point, context), loadOf(point)];
  return workload && load ? replicasAt(workload, load) : 1;
}

/** Whether the fleet's router would part the turns of a session. */
export function spreadsSessions({ scenario, context, study }: Findings): boolean {
  return study.routing !== "session" && hasSessions(scenario, context.workload?.trace);
}

/** A demand that is given after the trials can need a larger fleet than the one whose share they were sent. */
export function routingCaveats(findings: Findings): string[] {
  const fleet = spreadsSessions(findings) ? sizingOf(findings)?.recommended : undefined;
  if (!fleet) return [];
  const shared = replicasSharing(fleet.ranked.point, findings);
  if (fleet.replicas <= shared) return [];
  const assumption =
    shared === 1
      ? "that every turn of a session returns to its replica"
      : `the cache hits of ${counted(shared, "replica")}, whose share of the sessions was sent`;
  return [
    `The fleet of ${fleet.replicas} replicas assumes ${assumption}. A round-robin router gives fewer hits: ` +
      `tune again with --demand ${findings.study.demand}, or add --routing session if yours keeps sessions together.`,
  ];
}

/** The simulator gives the ratio of the highest rates with and without affinity, and the fleet's own rate is scaled by it. */
export function affinitySavingOf(fleet: Fleet, findings: Findings): AffinitySaving | undefined {
  const { point } = fleet.ranked;
  const fleetRate = fleetRateOf(findings.study);
  if (!fleetRate || !spreadsSessions(findings) || replicasSharing(point, findings) === 1) return undefined;
  const simulator = findings.models.calibration()?.simulator ?? profileSimulator(findings.context);
  const { concurrency: _closedLoop, ...setup } = setupOf(point);
  const simulate = (step: number, round_robin_rate: number) =>
    simulator({ ...setup, request_rate: fleet.replicaRate * RATES.step ** step, round_robin_rate });
  const highestStep = (roundRobinRate: number) => {
    const holds = (step: number) => {
      const simulation = simulate(step, roundRobinRate);
      return simulation !== undefined && judgeFigures([simulation], findings.slo).result !== "fail";
    };
    return lastWhere(holds, 0, -RATES.steps, RATES.steps);
  };
  const spread = highestStep(numberAt(point, "round_robin_rate") ?? 0);
  if (spread < -RATES.steps) return undefined;
  const gain = RATES.step ** Math.max(0, highestStep(0) - spread);
  return {
    replicas: replicasFor(fleetRate, fleet.replicaRate * gain),
    hitRate: numberAt(simulate(0, 0)?.point ?? {}, "prefix_cache_hit_rate"),
  };
}
