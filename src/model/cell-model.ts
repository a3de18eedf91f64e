/** All that the model believes of one cell: each metric at any load, the chance that a load passes, and its capacity. */
import { extent } from "d3-array";
import { minBy } from "es-toolkit";
import { resourceOf } from "../domain/objective.js";
import { gpusOf, type Load, type Setup } from "../domain/point.js";
import { cached } from "../math/cached.js";
import { isotonic } from "../math/isotonic.js";
import {
  centreOf,
  chanceAbove,
  chanceOfAll,
  type Posterior,
  quantileOf,
  transformed,
} from "../math/student-mixture.js";
import type { Bracket } from "./bracket.js";
import { type Curve, interpolate } from "./curve.js";
import { limitsOf } from "./limits.js";
import { type Loads, lastWhere, rungAt } from "./load-ladder.js";
import { E2E, type Metric, nearestStated, PEAK, signed, THROUGHPUT, TPOT, TTFT } from "./metrics.js";
import type { Observation } from "./observations.js";
import type { Interval, Subject } from "./types.js";

/** One metric at one load. */
export interface Query {
  readonly metric: Metric;
  readonly load: Load | undefined;
  readonly directness: number;
}

/** The posterior of one cell's slowdown against its base curve. */
export interface Slowdown {
  meanAt(query: Query): number;
  /** With `given`, another cell's slowdown is taken as known, so that only what sets the two apart is uncertain. */
  posteriorAt(query: Query, given?: Given): Posterior;
  /** The variance that one trial of this length adds. */
  noiseAt(query: Query, requests: number): number;
  launchVariance(): number;
}

export interface Given {
  readonly cell: Setup;
  readonly query: Query;
}

/** How much slower the server could be and still keep one limit, as a logarithm. The limit holds where this is above 0. */
export interface Margin {
  readonly posterior: Posterior;
  /** In open loop, the change in the logarithm of the capacity for each unit of margin. */
  readonly elasticity: number;
  noiseAt(requests: number): number;
  /** The margin that one measurement of this cell implies by itself, at this margin's load. */
  shownBy(observation: Observation): number | undefined;
}

export type CellModel = ReturnType<typeof cellModelOf>;

/** A latency that hardly answers to the load would put no bound on the capacity. */
const MOST_ELASTICITY = 4;
/** The requests of a benchmark whose figures are predicted. */
const USUAL_REQUESTS = 1000;

export function cellModelOf(
  cell: Setup,
  parts: {
    curve: Curve;
    slowdown: Slowdown;
    isSimulated: boolean;
    bracketOf(kind?: Load["kind"]): Bracket;
    /** Those of all cells, as they would be for this one. */
    measuredLoads(kind: Load["kind"]): number[];
  },
  { slo, objective, priors }: Subject,
) {
  const { curve, slowdown, isSimulated, bracketOf, measuredLoads } = parts;
  const limits = limitsOf(slo);
  const resource = Math.log(resourceOf(cell, objective) ?? gpusOf(cell));

  /** The slowdown up to which each limit holds at this load. An open loop must also keep up. */
  const tolerancesAt = (load: Load | undefined) => {
    const tolerances = limits.map(({ metric, most }) => {
      const { slowdown: tolerated, directness } = curve.implied(metric, load, most);
      return { tolerated, query: { metric, load, directness } };
    });
    if (load?.kind !== "rate") return tolerances;
    return [
      ...tolerances,
      { tolerated: curve.peak() - Math.log(load.value), query: { metric: PEAK, load, directness: 0 } },
    ];
  };

  /** A rival's uncertainty that this cell shares cannot change which of them wins, so with `rival` it is left out. */
  const marginsAt = (load: Load | undefined, rival?: { cell: Setup; queries: readonly Query[] }): Margin[] =>
    tolerancesAt(load).map(({ tolerated, query }, i) => {
      const theirs = rival?.queries[i];
      return {
        posterior: transformed(
          slowdown.posteriorAt(query, rival && theirs && { cell: rival.cell, query: theirs }),
          -1,
          tolerated,
        ),
        elasticity: 1 / Math.max(1 / MOST_ELASTICITY, 1 - query.directness),
        noiseAt: (requests) => slowdown.noiseAt(query, requests),
        shownBy({ point, load: own, peakRate }) {
          if (query.metric === PEAK) return peakRate && tolerated - curve.peak() + Math.log(peakRate);
          const stated = peakRate ? undefined : nearestStated(point, query.metric);
          return stated && tolerated - curve.implied(stated.metric, own, stated.value).slowdown;
        },
      };
    });

  const holds = (load: Load | undefined, slower = 0) =>
    tolerancesAt(load).every(({ tolerated, query }) => slowdown.meanAt(query) + slower < tolerated);

  /** The highest of the loads that is expected to pass, were every step `slower` by this logarithm. */
  const highestLoad = ({ kind, ladder }: Loads, slower: number): number | undefined => {
    const { floor, ceiling } = bracketOf(kind);
    const guess = floor || (kind === "rate" ? Math.exp(curve.peak()) / 1.5 : (cell.max_num_seqs ?? 64) / 2);
    const passes = (rung: number) => holds({ kind, value: ladder[rung] as number }, slower);
    const modelled = ladder[lastWhere(passes, rungAt(ladder, guess), 0, ladder.length - 1)] ?? 0;
    // Where a trial contradicts the surfaces, the estimate lies as far below that trial as they are above it.
    const reflected = Math.max(
      ceiling ** 2 / modelled,
      Math.sqrt((floor || ceiling / priors.rampFactor) * ceiling),
    );
    const within = modelled < ceiling ? Math.max(modelled, floor) : reflected;
    return ladder.findLast((load) => load <= within && load < ceiling) ?? (floor > 0 ? ladder[0] : undefined);
  };
  const capacities = new Map<Loads, number | undefined>();

  /** How directly a metric answers to a slowdown depends on where the cell is expected to be on its curve. */
  const queryAt = (metric: Metric, load: Load | undefined): Query => {
    if (load?.kind !== "rate") return { metric, load, directness: 1 };
    if (metric === THROUGHPUT) return { metric: PEAK, load, directness: 0 };
    const expected = curve.valueAt(metric, load, slowdown.meanAt({ metric, load, directness: 0 }));
    return { metric, load, directness: curve.implied(metric, load, expected).directness };
  };
  const centreAt = (metric: Metric, load: Load | undefined) =>
    curve.valueAt(metric, load, slowdown.meanAt(queryAt(metric, load)));

  /**
   * Latency never falls with load. Up to the highest load that was measured, the nodes are fitted by isotonic regression,
   * in which those below the lowest hardly count. Beyond it, each is raised to the value before it.
   */
  const envelopes = new Map<string, number[]>();
  const risingCentreAt = (metric: Metric, load: Load | undefined) => {
    if (!load || load.kind === "all-at-once" || metric === THROUGHPUT) return centreAt(metric, load);
    const { kind } = load;
    const [lowest = 0, top = 0] = extent(measuredLoads(kind));
    const nodes = curve.nodesUpTo({ kind, value: Math.max(top, load.value) });
    const highest = cached(envelopes, kind + metric.key, () => {
      const within = nodes.filter((value) => value <= top);
      const values = within.map((value) => centreAt(metric, { kind, value }));
      return isotonic(
        values,
        within.map((value) => Math.min(1, value / lowest) ** 8),
      );
    });
    return interpolate(nodes, load.value, (index) => {
      while (highest.length <= index) {
        const value = centreAt(metric, { kind: load.kind, value: nodes[highest.length] as number });
        highest.push(Math.max(value, highest.at(-1) ?? value));
      }
      return highest[index] as number;
    });
  };

  /** The logarithm of the objective at a slowdown of 0. An open loop counts at its offered rate. */
  const baseValueAt = (load: Load | undefined) =>
    (load?.kind === "rate" ? Math.log(load.value) : -curve.valueAt(THROUGHPUT, load, 0)) - resource;

  return {
    cell,
    /** The simulator knows it, so even its first trial can aim at its capacity. */
    isSimulated,
    bracketOf,
    marginsAt,
    holds,
    highestLoad,
    launchVariance: slowdown.launchVariance,
    capacity: (loads: Loads) => cached(capacities, loads, () => highestLoad(loads, 0)),
    asRival: (load: Load | undefined) => ({ cell, queries: tolerancesAt(load).map(({ query }) => query) }),

    /** The margin that is expected to be least. */
    bindingAt: (load: Load | undefined, rival?: Parameters<typeof marginsAt>[1]) =>
      minBy(marginsAt(load, rival), ({ posterior, elasticity }) => elasticity * centreOf(posterior)),

    /** That the load holds in the long run; or, given its `requests`, that one benchmark of it passes. */
    chanceAt(load: Load | undefined, requests?: number): number {
      const chances = marginsAt(load).map(({ posterior, noiseAt }) =>
        chanceAbove(
          requests ? transformed(posterior, 1, 0, noiseAt(requests) + slowdown.launchVariance()) : posterior,
          0,
        ),
      );
      const breaks = load && "value" in load && load.value >= bracketOf(load.kind).breaksAt;
      return chanceOfAll(chances) * (breaks ? priors.badRun : 1);
    },

    /** Where no load is expected to pass, this one shows how near it comes. */
    lightLoad({ kind, ladder }: Loads): number {
      const idle = kind === "rate" ? Math.exp(curve.peak()) / priors.rampFactor ** 2 : 0;
      return ladder[rungAt(ladder, Math.min(idle, bracketOf(kind).ceiling / priors.rampFactor))] as number;
    },

    /** The logarithm of the objective: in requests/s for an open loop, and else in tokens/s. */
    valueAt: (load: Load | undefined) =>
      baseValueAt(load) - (load?.kind === "rate" ? 0 : slowdown.meanAt(queryAt(THROUGHPUT, load))),

    valuePosteriorAt(load: Load | undefined, given?: { cell: Setup; load: Load | undefined }): Posterior {
      if (load?.kind === "rate") return [{ mean: baseValueAt(load), variance: 0 }];
      const theirs = given && { cell: given.cell, query: queryAt(THROUGHPUT, given.load) };
      return transformed(slowdown.posteriorAt(queryAt(THROUGHPUT, load), theirs), -1, baseValueAt(load));
    },

    /** What one benchmark at this load would show. */
    intervalAt(metric: Metric, load: Load | undefined): Interval {
      const query = queryAt(metric, load);
      const noise = slowdown.noiseAt(query, USUAL_REQUESTS) + slowdown.launchVariance();
      const posterior = transformed(slowdown.posteriorAt(query), 1, 0, noise);
      const unit = metric === THROUGHPUT && load?.kind === "rate" ? (cell.output_len ?? 1) : 1;
      const figureOf = (value: number) => unit * Math.exp(signed(metric, value));
      const value = figureOf(risingCentreAt(metric, load));
      const ends = [0.05, 0.95].map((chance) =>
        figureOf(curve.valueAt(metric, load, quantileOf(posterior, chance))),
      );
      return { value, low: Math.min(value, ...ends), high: Math.max(value, ...ends) };
    },

    /** The seconds that a request takes at this load, with no long queue. */
    lifetimeAt(load: Load): number {
      const slower = slowdown.meanAt({ metric: TPOT, load, directness: 1 });
      const secondsOf = (metric: Metric, at: Load) => Math.exp(curve.valueAt(metric, at, slower)) / 1000;
      if (load.kind !== "rate") return secondsOf(E2E, load);
      const peak = Math.exp(curve.peak() - slower);
      const served = { ...load, value: Math.min(load.value, peak * Math.exp(-priors.trial.belowCapacity)) };
      const light = { ...load, value: Math.min(load.value, peak / priors.rampFactor) };
      return Math.max(secondsOf(E2E, light), secondsOf(E2E, served) - secondsOf(TTFT, served));
    },
  };
}
