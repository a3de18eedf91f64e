/** A simulator as a trend. Its open loops run until they are steady, and leave out their filling and their drain. */
import { mapValues, omit, once, pick } from "es-toolkit";
import { cellKey, ownKnobsOf } from "../domain/cell.js";
import { type Measurement, summarise } from "../domain/measurement.js";
import { gpusOf, type Load, loadKeys, numberAt, type Point, partOf, type Setup } from "../domain/point.js";
import { cached } from "../math/cached.js";
import { percentiles } from "../math/stats.js";
import type { Simulator } from "../sim/simulator.js";
import type { Trend } from "./curve.js";
import { type Metric, nearestStated, withPercentiles } from "./metrics.js";

/** A run has the fewest requests, or so many times those in flight, up to the most. Its ends are left out. */
const RUN = { fewest: 1600, turnovers: 4, most: 25_600, ends: 0.1 };
/** Requests/s on each GPU that no server keeps up with. */
const FLOOD = 1e4;

/** The setup without the knobs that no simulator knows. A mean length wanders from run to run, so it is rounded. */
export function simulatedPart(setup: Point): Setup {
  const rounded = (length: Point[string]) =>
    typeof length !== "number" || Number.isInteger(length)
      ? length
      : Math.round(Number(length.toPrecision(2)));
  return {
    ...omit(setup, ownKnobsOf(setup)),
    ...mapValues(pick(setup, ["input_len", "output_len"]), rounded),
  } as Setup;
}

/** Equal for two cells exactly when they have the same curves. */
export function curveKey(cell: Setup): string {
  return cellKey(cell) + JSON.stringify(partOf(cell, "scenario"));
}

/** Gives a cell's trend, or undefined where it cannot be simulated. `metrics` are those whose percentiles must be exact. */
export function simulatedTrends(simulate: Simulator, metrics: readonly Metric[]) {
  const trends = new Map<string, Trend | undefined>();
  return (cell: Setup): Trend | undefined => {
    const setup = simulatedPart(cell);
    return cached(trends, curveKey(setup), () => trendOf(simulate, setup, metrics));
  };
}

function trendOf(simulate: Simulator, cell: Setup, metrics: readonly Metric[]): Trend | undefined {
  if (simulate({ ...cell, concurrency: 1, num_requests: 1 })?.point.failed_requests !== 0) return undefined;
  const flooded = once(() => flood(simulate, cell, RUN.fewest));
  const points = new Map<number | string, Point | undefined>();
  const pointAt = (load?: Load) => {
    const key =
      load?.kind === "rate" ? -load.value : load?.kind === "concurrency" ? load.value : `${load?.kind}`;
    return cached(points, key, () => {
      const simulation =
        load?.kind === "rate"
          ? steady(simulate, { ...cell, request_rate: load.value }, RUN.fewest)
          : simulate({ ...cell, ...(load && loadKeys(load)) });
      return simulation && withPercentiles(simulation, metrics);
    });
  };
  return {
    valueAt: (metric, load) => nearestStated(pointAt(load) ?? {}, metric)?.value ?? 0,
    peak: () => Math.log(flooded().rate),
    runSeconds: () => flooded().requests / flooded().rate,
  };
}

function steady(simulate: Simulator, setup: Setup, requests: number): Measurement | undefined {
  const simulation = simulate({ ...setup, num_requests: requests });
  if (!simulation) return undefined;
  const { point, timings: all } = simulation;
  const servingS = ((numberAt(point, "e2e_mean_ms") ?? 0) - (numberAt(point, "ttft_mean_ms") ?? 0)) / 1000;
  const wanted = Math.min(RUN.most, RUN.turnovers * (point.request_throughput ?? 0) * servingS);
  if (wanted > requests)
    return steady(simulate, setup, requests * 2 ** Math.ceil(Math.log2(wanted / requests)));
  const end = Math.round(RUN.ends * all.ttftMs.length);
  const middle = (samples: ArrayLike<number>) =>
    Float64Array.from(samples).subarray(end, samples.length - end);
  const timings = { ttftMs: middle(all.ttftMs), tpotMs: middle(all.tpotMs), e2eMs: middle(all.e2eMs) };
  return { point: { ...point, ...summarise(timings) }, timings: { ...all, ...timings } };
}

/** A flooded server finishes requests at its peak rate from the end of its first batch to the start of its drain. */
function flood(simulate: Simulator, cell: Setup, requests: number): { rate: number; requests: number } {
  const flooded = simulate({ ...cell, request_rate: FLOOD * gpusOf(cell), num_requests: requests });
  const { ttftMs = [], e2eMs = [] } = flooded?.timings ?? {};
  const [firstDoneMs = 0, lastDoneMs = 0] = percentiles(e2eMs, [100 * RUN.ends, 100]);
  const [lastStartMs = 0] = percentiles(ttftMs, [100]);
  const between = Array.from(e2eMs).filter((ms) => ms > firstDoneMs && ms <= lastStartMs).length;
  const isSteady = between > ((1 - RUN.ends) * e2eMs.length) / 2;
  if (!isSteady && e2eMs.length > 0 && requests < RUN.most) return flood(simulate, cell, 4 * requests);
  const perMs = isSteady ? between / (lastStartMs - firstDoneMs) : e2eMs.length / lastDoneMs;
  return { rate: 1000 * perMs || 1, requests };
}
