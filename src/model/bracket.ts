/** What a cell's own trials say of its capacity, whatever the surfaces expect. */
import { errorRateOf, type Load, loadOf, type Point } from "../domain/point.js";
import { LAUNCH_SD } from "../judge/bound.js";
import { losesRequests, type Observation, passes } from "./observations.js";
import type { Priors } from "./priors.js";

export interface Bracket {
  /** A load that it surely holds, or 0. */
  readonly floor: number;
  /** A load that it surely fails, or infinity. */
  readonly ceiling: number;
  /** The lowest load above the floor at which it lost requests or broke down, which no latency foretells. */
  readonly breaksAt: number;
}

/** `broken` are the setups whose trials could not be completed. A short open loop may be off by its sampling noise. */
export function bracketOf(
  observations: readonly Observation[],
  broken: readonly Point[],
  kind: Load["kind"] | undefined,
  priors: Priors,
): Bracket {
  const amountOf = (point: Point) => {
    const load = loadOf(point);
    return load?.kind === kind && load && "value" in load ? load.value : Number.NaN;
  };
  const own = observations.filter(({ point }) => amountOf(point) > 0);
  const slack = ({ requests, measurement }: Observation) =>
    kind === "rate" && measurement.basis
      ? Math.exp(2 * Math.hypot(priors.tailNoise / Math.sqrt(requests), 2 * LAUNCH_SD))
      : 1;
  const floor = Math.max(0, ...own.filter(passes).map((one) => amountOf(one.point) / slack(one)));
  const misses = own.filter(({ judgement }) => judgement.result === "fail");
  const tops = misses.map((one) =>
    one.peakRate
      ? Math.min(amountOf(one.point), Math.max(floor, one.peakRate) * slack(one))
      : // No luck explains twice the limit.
        amountOf(one.point) * ((one.judgement.binding?.headroom ?? 0) < -1 ? 1 : slack(one)),
  );
  // With no pass to go by, a load that broke the server says little of how far below it is safe.
  const share = floor > 0 ? 1 : 1 / 2;
  const breaks = [
    ...broken.map((setup) => share * amountOf(setup)),
    ...misses
      .filter(losesRequests)
      .map(({ point }) => (errorRateOf(point) === 1 ? share : 1) * amountOf(point)),
  ];
  // A failure below a pass was an accident.
  const lowest = (loads: readonly number[]) => Math.min(...loads.filter((load) => load > floor));
  return { floor, ceiling: lowest([...tops, ...breaks]), breaksAt: lowest(breaks) };
}
