/** Results that span versions of an engine: which is the newest, and whether it is worse than an older one. */
import { extent, group, max } from "d3-array";
import { uniq } from "es-toolkit";
import { cellKey } from "../../domain/cell.js";
import type { Measurement } from "../../domain/measurement.js";
import type { Point } from "../../domain/point.js";
import type { Ranked } from "../../judge/answer.js";
import { type BeforeAfter, compareSides } from "./before-after.js";
import type { Findings } from "./findings.js";
import { championOf, championsOf, isWithinSlo, subjectOf } from "./points.js";

/** Versions are compared in the best cells only, as each costs a fit. */
const MOST_CELLS = 24;

export interface Versions {
  /** Oldest first, where their order is known. */
  readonly all: readonly string[];
  /** That of the recommendation, or of the nearest miss. */
  readonly recommended?: string;
  /** The newest against the recommended version, or against the one before it where those are the same. */
  readonly newest?: {
    readonly version: string;
    readonly against: string;
    readonly comparison: BeforeAfter;
    readonly best?: Ranked;
  };
}

/**
 * The measurements by version, oldest first: by the numbers in their names where each reads as a release, and else by
 * date. Undefined where neither can order them, as for commit hashes with no dates.
 */
export function byVersion(measurements: readonly Measurement[]): [string, Measurement[]][] | undefined {
  const stated = measurements.filter(({ point }) => point.engine_version !== undefined);
  const versions = [...group(stated, ({ point }) => String(point.engine_version))];
  const ranksOf = (rank: (entry: (typeof versions)[number]) => string | undefined) => {
    const ranks = versions.map(rank);
    const isUsable = !ranks.includes(undefined) && new Set(ranks).size === ranks.length;
    return isUsable ? new Map(versions.map(([version], i) => [version, ranks[i] ?? ""])) : undefined;
  };
  const ranks = ranksOf(([version]) => releaseRank(version)) ?? ranksOf(([, members]) => lastDateOf(members));
  // A live run holds its trials in the order in which they ran.
  if (!ranks)
    return versions.length < 2 || stated.every(({ basis }) => basis === "live") ? versions : undefined;
  return versions.sort(([a], [b]) => ((ranks.get(a) ?? "") < (ranks.get(b) ?? "") ? -1 : 1));
}

/** Text that sorts as releases do: 0.9.2, 0.10.0rc1, 0.10.0, 0.10.0.post1. */
function releaseRank(version: string): string | undefined {
  if (/^[0-9a-f]{7,40}$/i.test(version) && /[a-f]/i.test(version)) return undefined;
  const [, numbers, rest = ""] = /^[a-z\s_-]*(\d+(?:\.\d+)*)(.*)$/i.exec(version) ?? [];
  if (numbers === undefined) return undefined;
  const padded = (text: string) => text.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
  const parts = [...numbers.split("."), "0", "0", "0"].slice(0, 4).join(".");
  return padded(`${parts} ${/^[.-]?(a|b|rc|dev|alpha|beta|pre)/i.test(rest) ? 0 : 1}${rest}`);
}

/** ISO, of the latest point that states a date. */
export function lastDateOf(measurements: readonly Measurement[]): string | undefined {
  return max(datesOf(measurements));
}

/** Tools write `2025-11-03T10:15:00` or `20251103-101500`. */
function datesOf(measurements: readonly Measurement[]): string[] {
  return measurements.flatMap(({ point }) => {
    const [, year, month, day, time = ""] =
      /^(\d{4})[-/]?([01]\d)[-/]?([0-3]\d)(.*)/.exec(String(point.date)) ?? [];
    return year === undefined ? [] : [`${year}-${month}-${day}${time}`];
  });
}

/** The days on which the run's figures were measured: by its own trials if it ran any, and else as its files state. */
export function measuredDaysOf({ run, measurements }: Findings): { first: string; last: string } | undefined {
  const times = run.measuredAt ? [run.startedAt ?? run.measuredAt, run.measuredAt] : datesOf(measurements);
  const [first, last] = extent(times, (time) => time.slice(0, 10));
  return first && last ? { first, last } : undefined;
}

/** Among the versions of the recommended engine. Undefined where there is only one. */
export function versionsOf(findings: Findings): Versions | undefined {
  const subject = subjectOf(findings)?.point;
  const own = findings.measurements.filter(({ point }) => point.engine === subject?.engine);
  const all = [...new Set(own.flatMap(({ point }) => point.engine_version ?? []))].map(String);
  if (all.length < 2) return undefined;
  const recommended = subject?.engine_version === undefined ? undefined : String(subject.engine_version);
  const ordered = byVersion(own);
  const last = ordered?.at(-1);
  const older = ordered?.slice(0, -1).findLast(([version]) => version === recommended) ?? ordered?.at(-2);
  if (!ordered || !last || !older) return { all, recommended };
  const [[version, after], [against, before]] = [last, older];
  const unversioned = (point: Point) => cellKey({ ...point, engine_version: undefined });
  const leading = new Set(
    uniq(championsOf(findings).map(({ point }) => unversioned(point))).slice(0, MOST_CELLS),
  );
  const sideOf = (all: Measurement[]) => ({
    measurements: all.filter(({ point }) => leading.has(unversioned(point))),
  });
  const best = championOf(
    findings.answer.ranking.filter(
      ({ point }) => point.engine === subject?.engine && String(point.engine_version) === version,
    ),
  );
  return {
    all: ordered.map(([name]) => name),
    recommended,
    newest: {
      version,
      against,
      comparison: compareSides(sideOf(before), sideOf(after), findings.slo),
      best: best && isWithinSlo(best) ? best : undefined,
    },
  };
}
