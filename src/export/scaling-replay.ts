/** Recorded demand, replayed against the rules of Kubernetes' horizontal autoscaler. */
import { max } from "d3-array";
import { replicasFor } from "../domain/routing.js";
import { clamp } from "../math/stats.js";
import { HPA, RATE_SECONDS, type Scaling } from "../report/analysis/scaling.js";

export interface Policy extends Pick<Scaling, "provenRate" | "targetRate" | "startupSeconds"> {
  readonly maxReplicas: number;
  /** A replica is removed only when it was not wanted for this long. */
  readonly scaleDownSeconds: number;
}

/** Each point is the fleet's requests/s, averaged over the `RATE_SECONDS` up to its time. Points are `stepSeconds` apart. */
export function replayDemand(
  points: readonly (readonly [time: number, rate: number])[],
  stepSeconds: number,
  { provenRate, targetRate, startupSeconds, maxReplicas, scaleDownSeconds }: Policy,
) {
  const wantedFor = (rate: number) => clamp(replicasFor(rate, targetRate), 1, maxReplicas);
  // An average trails the demand by half its span.
  const lagSteps = Math.round(RATE_SECONDS / 2 / stepSeconds);
  /** When each replica is ready, oldest first. It holds its GPUs from the moment that it is asked for. */
  let readyAt: number[] = Array(wantedFor(points[0]?.[1] ?? 0)).fill(Number.NEGATIVE_INFINITY);
  let wishes: { time: number; replicas: number }[] = [];
  let [replicaSteps, stepsOver] = [0, 0];
  for (const [i, [time, rate]] of points.entries()) {
    const isNearTarget = Math.abs(rate / (targetRate * readyAt.length) - 1) <= HPA.tolerance;
    const replicas = isNearTarget ? readyAt.length : wantedFor(rate);
    wishes = [...wishes.filter((wish) => wish.time > time - scaleDownSeconds), { time, replicas }];
    const length = max(wishes, (wish) => wish.replicas) ?? replicas;
    readyAt = Array.from({ length }, (_, replica) => readyAt[replica] ?? time + startupSeconds);
    replicaSteps += length;
    const demand = points[i + lagSteps]?.[1] ?? rate;
    if (demand > provenRate * readyAt.filter((ready) => ready <= time).length) stepsOver++;
  }
  return {
    hours: (points.length * stepSeconds) / 3600,
    replicaHours: (replicaSteps * stepSeconds) / 3600,
    minutesOverCapacity: (stepsOver * stepSeconds) / 60,
  };
}
