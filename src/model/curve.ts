/**
 * A curve says how one cell's metrics change with its load, by the simulator or by the fluid model.
 *
 * A server whose every step takes e^k times as long is the curve's server in slow motion: at rate r it behaves as
 * that one does at rate r · e^k, with latencies e^k times as long. So any latency that a trial shows implies one
 * slowdown k, however near saturation it was, and each limit of the SLO holds up to some slowdown.
 *
 * Past the peak rate p, the request at percentile q of a run of T seconds also waits (r / p − 1) · q · T.
 */
import { bisectRight } from "d3-array";
import { range, uniq } from "es-toolkit";
import type { Load, Setup } from "../domain/point.js";
import { cached } from "../math/cached.js";
import { clamp } from "../math/stats.js";
import { lastWhere } from "./load-ladder.js";
import { type Metric, percentOf, TTFT } from "./metrics.js";

/** What a simulator or the fluid model says of a cell. All values are signed logarithms. */
export interface Trend {
  valueAt(metric: Metric, load?: Load): number;
  /** The highest rate that the cell keeps up with. */
  peak(): number;
  /** The length of the runs that its open loops stand for. */
  runSeconds(): number;
}

export interface Implied {
  readonly slowdown: number;
  /** The part of the metric's response to a slowdown that is not through the queue: 1 in closed loop, 0 at saturation. */
  readonly directness: number;
}

export type Curve = ReturnType<typeof curveOf>;

/** Rates lie on one grid for all cells, so that cells which differ in nothing that binds tie exactly. */
export const RATE_STEP = Math.LN2 / 8;
/** In steps below the peak: the curve is flat beyond the first, and uses only every fourth node beyond the second. */
const NODES = { idle: 40, sparse: 16, stride: 4 };
const CLIENT_NODES = range(0, 33).map((i) => Math.round(Math.SQRT2 ** i));

/** The concurrencies at which a closed loop is evaluated, ascending. Latencies have a corner where the slots run out. */
export function clientNodesOf({ max_num_seqs: slots = 1 }: Setup, stated: readonly number[]): number[] {
  return uniq([...CLIENT_NODES, slots, ...stated]).sort((a, b) => a - b);
}

/** Linear in the logarithm of `x` between the two nodes around it. */
export function interpolate(nodes: readonly number[], x: number, at: (index: number) => number): number {
  const index = clamp(bisectRight(nodes, x) - 1, 0, nodes.length - 2);
  const [low, high] = [nodes[index] as number, nodes[index + 1] as number];
  const along = Math.max(0, Math.log(x / low) / Math.log(high / low));
  return along === 0 ? at(index) : (1 - along) * at(index) + along * at(index + 1);
}

/** `runSeconds` is the length of the benchmarks that are imitated, where their points state it. */
export function curveOf(trend: Trend, clientNodes: readonly number[], runSeconds?: number) {
  const peakNode = () => Math.floor(trend.peak() / RATE_STEP);
  const evaluated = (metric: Metric, node: number) =>
    trend.valueAt(metric, { kind: "rate", value: Math.exp(node * RATE_STEP) });

  const valueOfNode = (metric: Metric, node: number): number => {
    const top = peakNode();
    if (metric.family === "throughput") return -Math.min(node * RATE_STEP, trend.peak());
    if (node > top) {
      const isQueued = metric.family === "ttft" || metric.family === "e2e";
      const excess = isQueued ? Math.expm1(node * RATE_STEP - trend.peak()) : 0;
      const waitMs = excess * (percentOf(metric) / 100) * 1000 * (runSeconds ?? trend.runSeconds());
      return Math.log(Math.exp(atNode(metric, top)) + waitMs);
    }
    if (node > top - NODES.sparse) return evaluated(metric, node);
    const place = Math.max(node, top - NODES.idle) / NODES.stride;
    const [below, along] = [Math.floor(place), place - Math.floor(place)];
    const low = evaluated(metric, below * NODES.stride);
    return along === 0 ? low : (1 - along) * low + along * evaluated(metric, (below + 1) * NODES.stride);
  };
  const nodes = new Map<string, Map<number, number>>();
  const atNode = (metric: Metric, node: number): number =>
    cached(
      cached(nodes, metric.key, () => new Map<number, number>()),
      node,
      () => valueOfNode(metric, node),
    );

  /** In open loop, throughput is in requests. */
  const valueAt = (metric: Metric, load: Load | undefined, slowdown: number): number => {
    // The SLO does not say which limits its misses are of, so they are taken to follow the time to the first token.
    if (metric.family === "misses") return valueAt(TTFT, load, slowdown) - Math.log(MISSES_PER_MS);
    if (load?.kind === "concurrency") {
      const at = (i: number) =>
        trend.valueAt(metric, { kind: "concurrency", value: clientNodes[i] as number });
      return interpolate(clientNodes, load.value, at) + slowdown;
    }
    if (load?.kind !== "rate") return trend.valueAt(metric, load) + slowdown;
    const place = (Math.log(load.value) + slowdown) / RATE_STEP;
    const [node, along] = [Math.floor(place), place - Math.floor(place)];
    return (1 - along) * atNode(metric, node) + along * atNode(metric, node + 1) + slowdown;
  };

  /** The slowdown at which the metric has this value. */
  const implied = (metric: Metric, load: Load | undefined, value: number): Implied => {
    if (metric.family === "misses") return implied(TTFT, load, value + Math.log(MISSES_PER_MS));
    if (load?.kind !== "rate") return { slowdown: value - valueAt(metric, load, 0), directness: 1 };
    // With z = log rate + slowdown, this rises with z, at a slope of at least 1.
    const excess = (node: number) => atNode(metric, node) + node * RATE_STEP - Math.log(load.value) - value;
    const low = lastWhere((node) => excess(node) <= 0, peakNode() - 2);
    const rise = excess(low + 1) - excess(low);
    const along = -excess(low) / rise;
    // The slope passes smoothly from one stretch of the grid to the next.
    const beside = along < 0.5 ? excess(low) - excess(low - 1) : excess(low + 2) - excess(low + 1);
    const directnessOf = (climb: number) => RATE_STEP / Math.max(RATE_STEP, climb);
    const share = Math.min(0.5, Math.abs(along - 0.5));
    return {
      slowdown: (low + along) * RATE_STEP - Math.log(load.value),
      directness: (1 - share) * directnessOf(rise) + share * directnessOf(beside),
    };
  };

  /** The loads between which it is interpolated, from an idle server to well past `load`. */
  const nodesUpTo = ({ kind, value }: Load & { value: number }): readonly number[] => {
    if (kind === "concurrency") return clientNodes;
    const first = peakNode() - 2 * NODES.idle;
    const last = Math.max(first, Math.ceil(Math.log(value) / RATE_STEP)) + 2;
    return range(first, last).map((node) => Math.exp(node * RATE_STEP));
  };
  return { valueAt, implied, nodesUpTo, peak: trend.peak };
}

/** A unit only: the level of the misses is learnt from the points. */
const MISSES_PER_MS = 1e4;
