/** What the user is told about single replicas: those that hang, were lost, or do not show enough. */
import { sum } from "d3-array";
import { counted, formatPercent } from "../domain/phrases.js";
import { DEFAULT_ERROR_SHARE } from "../domain/slo.js";
import type { Served } from "../domain/traffic.js";
import { type Fleet, gapsOf, isCurrent, meanRate, wasDownAtFirst } from "./fleet-timeline.js";
import { LONGEST_INTERVAL_SECONDS, type Replica, total } from "./replica-spans.js";

const LASTING_STALL_SECONDS = 300;
/** Prometheus finds a new replica within this time. */
const DISCOVERY_SECONDS = 300;
const MOST_NAMED = 5;

export function outagesOf({ replicas, end }: Fleet): string[] {
  const current = replicas.filter((replica) => isCurrent(replica, end));
  if (current.length === 0)
    return ["no replica was reporting at the end of the window; the servers or their scrape are down"];
  const hung = current.filter(({ slowdowns, last }) =>
    slowdowns.some(
      ({ kind, from, until }) =>
        kind === "stall" && until === last.time && until - from >= LASTING_STALL_SECONDS,
    ),
  );
  return hung.length === 0
    ? []
    : [
        `${counted(hung.length, "replica")} held requests to the end of the window without serving them (${namesOf(hung)}); look for a hung server`,
      ];
}

export function lossesOf({ replicas, start, end, stepSeconds }: Fleet) {
  const left = replicas.filter((replica) => !isCurrent(replica, end) && replica.last.time > start);
  const joined = replicas.filter(({ first, interval }) => first.time > start + interval);
  // In a rollout, and after a burst that was scaled for, as many replicas join as leave. The last to leave have no successor.
  const unreplaced = left.toSorted((a, b) => a.last.time - b.last.time).slice(joined.length);
  const failing = left.filter(({ downAt }) => downAt.has(end));
  const restarted = replicas.filter(({ spans }) => spans.some(({ isRestart }) => isRestart));
  // At long steps, the scrapes that were read lie further apart than those that were made.
  const interrupted = replicas.filter(
    (replica) => wasDownAtFirst(replica) || gapsOf(replica).some(({ seconds }) => seconds > 2 * stepSeconds),
  );
  return [
    { lost: failing, what: "went down and did not come back" },
    {
      lost: unreplaced.filter((replica) => !failing.includes(replica)),
      what: "left without a successor, by a failure or by scaling down",
    },
    { lost: restarted, what: "restarted" },
    {
      lost: interrupted.filter((replica) => !restarted.includes(replica)),
      what: "stopped reporting for a while",
    },
  ].filter(({ lost }) => lost.length > 0);
}

export function blindSpots({ replicas, start }: Fleet, { requests }: Served): string[] {
  const foundLate = replicas.filter(
    (replica) =>
      replica.first.time > start + LONGEST_INTERVAL_SECONDS &&
      (replica.first.finished ?? 0) > 1 + meanRate(replica) * DISCOVERY_SECONDS,
  );
  const ungauged = replicas.filter(({ last }) => (last.running ?? last.waiting) === undefined);
  const refused = sum(replicas, (replica) => total(replica, "httpRefusals"));
  return [
    ungauged.length > 0 &&
      `The gauges of running and waiting requests are missing (${namesOf(ungauged)}), so a hang or a backlog would not show; keep them in the scrape.`,
    foundLate.length > 0 &&
      `${counted(foundLate.length, "replica")} had served long before the first scrape in the window (${namesOf(foundLate)}), and those requests are not judged.`,
    refused > DEFAULT_ERROR_SHARE * requests &&
      `${formatPercent(refused / (refused + requests))} of calls got a 4xx. These count as the clients' faults; look for a changed key, model name or context length.`,
  ].filter((warning) => warning !== false);
}

export function namesOf(replicas: readonly Replica[]): string {
  const names = replicas.slice(0, MOST_NAMED).map(({ name }) => name);
  return names.join(", ") + (replicas.length > MOST_NAMED ? " and others" : "");
}
