/** What each KV connector costs: its points against those without a connector, in the same cell at the same load. */
import { min, rollup } from "d3-array";
import { sortBy } from "es-toolkit";
import { hasConnector, setupKey } from "../../domain/cell.js";
import { NO_CONNECTOR } from "../../domain/knobs.js";
import { LATENCIES, latencyKey, loadValueOf, numberAt, type Point } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import type { Findings } from "./findings.js";
import { championsOf, isPlanned, withoutKnob } from "./points.js";

export interface ConnectorCost {
  readonly connector: string;
  readonly ranked: Ranked;
  /** The same cell and load with no connector. */
  readonly plain: Ranked;
  /** By point key, the relative change of each latency that both state. */
  readonly changes: Readonly<Record<string, number>>;
}

/** The cells that rank best come first; within one, they go by connector and rising load. */
export function connectorCostsOf(findings: Findings): ConnectorCost[] {
  // A plan has each cell at its own best load, so two would share a load only by chance.
  const ranking = findings.answer.ranking.filter((ranked) => !isPlanned(ranked, findings));
  if (!ranking.some(({ point }) => hasConnector(point))) return [];
  const twinKey = ({ point, evidence }: Ranked) =>
    `${evidence === "simulated"} ${setupKey(withoutKnob(point, "kv_connector"))}`;
  const plains = new Map(
    ranking
      .filter(({ point }) => point.kv_connector === NO_CONNECTOR)
      .map((plain) => [twinKey(plain), plain]),
  );
  const costs = ranking.flatMap((ranked) => {
    const connector = ranked.point.kv_connector ?? NO_CONNECTOR;
    const plain = connector === NO_CONNECTOR ? undefined : plains.get(twinKey(ranked));
    const changes = plain ? changesOf(plain.point, ranked.point, findings) : {};
    return plain && Object.keys(changes).length > 0 ? [{ connector, ranked, plain, changes }] : [];
  });
  const places = new Map(championsOf(findings).map(({ cell }, place) => [cell, place]));
  const placeOf = ({ cell }: Ranked) => places.get(cell) ?? 0;
  const placesOf = ({ plain, ranked }: ConnectorCost) => Math.min(placeOf(plain), placeOf(ranked));
  const bestPlace = rollup(
    costs,
    (rivals) => min(rivals, placesOf),
    ({ plain }) => plain.cell,
  );
  return sortBy(costs, [
    ({ plain }) => bestPlace.get(plain.cell),
    "connector",
    (cost) => loadValueOf(cost.ranked.point),
  ]);
}

/** A connector that does nothing, run to show the cost of the interface alone. */
export function isControl({ connector }: ConnectorCost): boolean {
  return /(?:^|[^a-z])no[_-]?op/i.test(connector);
}

/** Of each latency: the typical request, then the SLO's own statistics where they are stated. */
function changesOf(plain: Point, connected: Point, { slo }: Findings): Record<string, number> {
  const changeOf = (key: string): [string, number][] => {
    const [before, after] = [numberAt(plain, key), numberAt(connected, key)];
    return before && after ? [[key, after / before - 1]] : [];
  };
  return Object.fromEntries(
    LATENCIES.flatMap((latency) => {
      const typical = [latencyKey(latency, 50), latencyKey(latency, "mean")].flatMap(changeOf).slice(0, 1);
      const limited = slo.terms.filter((term) => term.kind === "latency" && term.latency === latency);
      return [...(latency === "itl" ? [] : typical), ...limited.flatMap(({ key }) => changeOf(key))];
    }),
  );
}
