/** Holds a run's verdict against production's metrics. Nothing is written. */
import { sum } from "d3-array";
import { InputError } from "../domain/errors.js";
import { counted, formatNumber } from "../domain/phrases.js";
import { formatBound, parseSlo, type Slo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { otherName, type ProductionTraffic } from "../domain/traffic.js";
import { readHistory } from "../import/prometheus/read-history.js";
import { connect, NoTraffic, readTraffic } from "../import/prometheus/read-traffic.js";
import { accountFor } from "../judge/accounting.js";
import { checkTerms, formatBounds, judgeProduction, type Outcome } from "../judge/production.js";
import { type Drift, driftOf } from "../report/analysis/drift.js";
import type { Findings } from "../report/analysis/findings.js";
import { provenRateOf, servedNameOf } from "../report/analysis/in-production.js";
import { findingsIn } from "./conclusion.js";

const DEFAULT_WINDOW = "1h";

/** As `--json` prints it. These keys are a promise. Rates are requests/s, and a bound that is null is open. */
export interface CheckResult {
  /** Whether the SLO holds in production. Drift and a lack of room only give warnings. */
  readonly status: Outcome;
  readonly run_dir: string;
  readonly slo: string;
  /** Why the status is not `met`. */
  readonly reasons: readonly string[];
  /** Null when the window holds no request. */
  readonly traffic: {
    readonly model: string;
    readonly from: string;
    readonly until: string;
    readonly requests: number;
    /** An estimate of the requests that are in no histogram: delayed, lost, or sent during an outage. */
    readonly unaccounted_requests: number;
    /** The replicas that restarted, went down, or left without a successor. */
    readonly lost_replicas: readonly string[];
    readonly peak_rate: number;
    readonly peak_until: string;
    readonly peak_replicas: number;
  } | null;
  readonly terms: readonly {
    readonly term: string;
    readonly status: Outcome;
    readonly low: number;
    readonly high: number | null;
    /** The bounds in words. */
    readonly text: string;
  }[];
  readonly drifted: boolean;
  readonly drift: readonly (Omit<Drift, "high"> & { readonly high: number | null })[];
  /** Null when the run proved no rate. Shares are of the proven rate, and negative past it. */
  readonly room: {
    readonly cell: string;
    readonly proven_rate: number;
    readonly busiest_replica_rate: number;
    readonly busiest_replica_share: number;
    /** The room left at the peak, if the load were spread evenly over the replicas. */
    readonly fleet_share: number;
    /** The rate was proven in closed loop, or for lighter requests, so the true room may be less. */
    readonly is_estimate: boolean;
  } | null;
  readonly warnings: readonly string[];
}

/** Of `changes`, `prometheus` and `slo` are taken. The run's own address and labels are the defaults, but not its window. */
export async function checkRun(
  directory: string,
  changes: Study,
  signal?: AbortSignal,
): Promise<CheckResult> {
  const findings = await findingsIn(directory);
  const { study, example } = findings;
  // Another SLO would recommend another cell than the one that was deployed, so room stays that of the run's own.
  const slo = changes.slo ? parseSlo(changes.slo) : findings.slo;
  if (example) {
    throw new InputError(
      `${directory} is the bundled example, which says nothing about your server; check a run of your own`,
    );
  }
  const { url, tenant, labels, model, window, until } = changes.prometheus ?? {};
  const reading = {
    url: url ?? study.prometheus?.url,
    tenant: tenant ?? study.prometheus?.tenant,
    labels: { ...study.prometheus?.labels, ...labels },
    model: model ?? servedNameOf(findings),
    window: window ?? DEFAULT_WINDOW,
    until,
  };
  const heading = { run_dir: directory, slo: slo.text };
  let traffic: ProductionTraffic;
  try {
    traffic = await readTraffic(reading, signal);
  } catch (error) {
    if (!(error instanceof NoTraffic)) throw error;
    const nothing = { traffic: null, terms: [], drifted: false, drift: [], room: null, warnings: [] };
    return { status: "unproven", ...heading, reasons: [error.message], ...nothing };
  }

  const { served, peak } = traffic;
  const prometheus = connect(reading, signal);
  const account = accountFor(await readHistory(prometheus, traffic), served, slo);
  const queryWarnings = [...new Set([...traffic.queryWarnings, ...prometheus.warnings])];
  const { status, checks, reasons, warnings } = judgeProduction({ served, queryWarnings }, slo, account);
  const drift = driftOf(findings, served);
  const room = roomOf(findings, traffic, drift);
  const closed = (high: number) => (Number.isFinite(high) ? high : null);
  return {
    status,
    ...heading,
    reasons,
    traffic: {
      model: traffic.model,
      from: traffic.from,
      until: traffic.until,
      requests: Math.round(served.requests),
      unaccounted_requests: Math.round(sum(account.unaccounted, ({ requests }) => requests)),
      lost_replicas: account.lostReplicas,
      peak_rate: peak.rate,
      peak_until: peak.until,
      peak_replicas: peak.replicas,
    },
    terms: checks.map((check) => ({
      term: formatBound(check.term),
      status: check.status,
      low: check.low,
      high: closed(check.high),
      text: formatBounds(check.term, check),
    })),
    drifted: drift.some(({ change }) => change !== "same"),
    drift: drift.map((row) => ({ ...row, high: closed(row.high) })),
    room,
    warnings: [
      ...otherName(traffic, findings.scenario.model),
      ...traffic.warnings,
      ...warnings,
      ...account.warnings,
      ...(status === "not-met" ? [] : missesAtPeak(traffic, slo)),
      ...advice(drift, room, traffic),
    ],
  };
}

function roomOf(
  findings: Findings,
  traffic: ProductionTraffic,
  drift: readonly Drift[],
): CheckResult["room"] {
  const proven = provenRateOf(findings);
  if (!proven) return null;
  const { busiestReplicaRate, peak } = traffic;
  return {
    cell: proven.cell,
    proven_rate: proven.rate,
    busiest_replica_rate: busiestReplicaRate,
    busiest_replica_share: 1 - busiestReplicaRate / proven.rate,
    fleet_share: 1 - peak.rate / (peak.replicas * proven.rate),
    is_estimate: proven.isEstimate || drift.some(({ change }) => change === "heavier"),
  };
}

/** A percentile of a long window can hide its worst minutes. */
function missesAtPeak({ peak }: ProductionTraffic, slo: Slo): string[] {
  return checkTerms(peak.served, slo)
    .filter(({ status }) => status === "not-met")
    .map(
      ({ reason }) =>
        `At the peak, in the ${peak.seconds} s up to ${peak.until}, the SLO was missed: ${reason}.`,
    );
}

function advice(drift: readonly Drift[], room: CheckResult["room"], { peak }: ProductionTraffic): string[] {
  const changed = (change: Drift["change"]) =>
    drift.flatMap((row) => (row.change === change ? [row.metric] : [])).join(", ");
  const [heavier, lighter] = [changed("heavier"), changed("lighter")];
  return [
    drift.length === 0 && "Drift is unknown: the run or the metrics do not state lengths.",
    heavier &&
      `Requests are heavier than those tuned for (${heavier}), so the proven rate may not hold; tune again with --prometheus.`,
    !heavier &&
      lighter &&
      `Requests are lighter than those tuned for (${lighter}); tuning again with --prometheus may save GPUs.`,
    !room && "Room is unknown: the run proved no request rate.",
    room &&
      room.busiest_replica_share < 0 &&
      (room.fleet_share < 0
        ? `The peak of ${formatNumber(peak.rate)} requests/s is past the proven rate, and takes at least ${counted(Math.ceil(peak.rate / room.proven_rate), "replica")}.`
        : "A replica went past the proven rate, though the fleet had room at its peak; look at the balancer or the autoscaler."),
  ].filter((warning) => typeof warning === "string" && warning !== "") as string[];
}
