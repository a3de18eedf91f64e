/**
 * How a fleet's router deals requests out. Under `session`, every turn returns to its replica, so one replica is like
 * a lone server. Under `round-robin`, a turn finds only the history that an earlier turn left on the same replica.
 *
 * The size of a fleet follows from a replica's rate, and that rate from the size. No iteration is needed to settle
 * them: a trial at a rate is sent its share of the very fleet that this rate would call for.
 */
import type { Point } from "./point.js";
import type { Study } from "./study-schema.js";
import type { Trace } from "./trace.js";

/** Assumed: room for uneven balancing and for bursts, unless the study sets `demand_headroom`. */
export const DEFAULT_HEADROOM = 0.2;

/** The replicas that together can serve `fleetRate` requests/s. */
export function replicasFor(fleetRate: number, replicaRate: number): number {
  // Rounding keeps floating-point error in an exact fit, such as 4.8 / 0.8 / 3, from adding a replica.
  return Math.max(1, Math.ceil(Number((fleetRate / replicaRate).toPrecision(12))));
}

/** The requests/s that a fleet must be able to serve: the demand with its headroom. */
export function fleetRateOf({ demand, demand_headroom: headroom = DEFAULT_HEADROOM }: Study) {
  return demand === undefined ? undefined : Number((demand / (1 - headroom)).toPrecision(14));
}

/** Whether requests build on earlier ones, so that it matters which replica they reach. */
export function hasSessions({ turns = 1 }: Point, trace: Trace | undefined): boolean {
  return trace && !trace.untimed ? trace.blockTokens !== undefined : Number(turns) > 1;
}

/** The scenario, with the round-robin fleet whose share one replica is to be sent, where that changes its traffic. */
export function withRouting(scenario: Point, study: Study, trace: Trace | undefined): Point {
  const rate = study.routing === "session" ? undefined : fleetRateOf(study);
  return rate && hasSessions(scenario, trace) ? { round_robin_rate: rate, ...scenario } : scenario;
}
