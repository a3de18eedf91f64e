/**
 * The load at which an autoscaler should add a replica. Demand keeps rising while the autoscaler notices it and
 * while the new replica starts, so the target lies below the proven rate by that rise and by the fleet's headroom:
 *
 *   target = proven rate × (1 − headroom) / (1 + growth) ^ (minutes to notice + minutes to start)
 */
import { max } from "d3-array";
import { loadOf, numberAt } from "../../domain/point.js";
import { formatDuration } from "../../domain/proof-length.js";
import { DEFAULT_HEADROOM } from "../../domain/routing.js";
import type { Findings } from "./findings.js";
import { requestRateOf } from "./points.js";

/** Rates are averaged over this time, which holds two scrapes at Prometheus's default interval. */
export const RATE_SECONDS = 120;
/** Kubernetes' defaults: its autoscaler decides every 15 s, and ignores a deviation of up to 10% from the target. */
export const HPA = { periodSeconds: 15, tolerance: 0.1 };
/** Assumed: demand at most doubles in 35 minutes. */
const GROWTH_PER_MINUTE = 0.02;
/** Assumed, where no trial started a server. */
const USUAL_STARTUP_SECONDS = 300;

export interface Scaling {
  /** Requests/s of one replica. */
  readonly provenRate: number;
  readonly targetRate: number;
  /** Running and waiting requests of one replica. Absent where the run knows no mean latency. */
  readonly targetInFlight?: number;
  readonly startupSeconds: number;
  readonly isStartupMeasured: boolean;
}

/** Undefined unless the recommendation is proven at a known rate. */
export function scalingOf({ answer: { best }, trials, study, nameOf }: Findings): Scaling | undefined {
  const provenRate = best?.result === "pass" && requestRateOf(best.point);
  if (!best || !provenRate) return undefined;
  // A new pod has no compile cache, so the slowest launch counts.
  const startups = trials.flatMap(({ restarted, outcome }) =>
    restarted && outcome.kind === "measured" && nameOf(outcome.point) === best.cell
      ? (outcome.startupSeconds ?? [])
      : [],
  );
  const measured = max(startups) || undefined;
  const startupSeconds = Math.ceil(measured ?? USUAL_STARTUP_SECONDS);
  const leadMinutes = (startupSeconds + RATE_SECONDS + HPA.periodSeconds) / 60;
  const usable = Math.min(1 - (study.demand_headroom ?? DEFAULT_HEADROOM), 1 / (1 + HPA.tolerance));
  const share = usable / (1 + GROWTH_PER_MINUTE) ** leadMinutes;

  const [load, e2eMs] = [loadOf(best.point), numberAt(best.point, "e2e_mean_ms")];
  // Little's law.
  const inFlight = load?.kind === "concurrency" ? load.value : e2eMs && (provenRate * e2eMs) / 1000;
  const target = (proven: number) => Number((share * proven).toPrecision(3));
  return {
    provenRate,
    targetRate: target(provenRate),
    targetInFlight: inFlight ? target(inFlight) : undefined,
    startupSeconds,
    isStartupMeasured: measured !== undefined,
  };
}

export function scalingInWords(scaling: Scaling): string {
  const { targetRate, targetInFlight, startupSeconds, isStartupMeasured } = scaling;
  const inFlight = targetInFlight === undefined ? "" : ` or ${targetInFlight} requests in flight`;
  return (
    `Add a replica when the average one passes ${targetRate} requests/s${inFlight}. That allows for demand rising by ` +
    `${100 * GROWTH_PER_MINUTE}% a minute during ${isStartupMeasured ? "the measured" : "an assumed"} start-up of ${formatDuration(startupSeconds)}, ` +
    "but not for waiting for a node or an image."
  );
}
