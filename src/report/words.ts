/** The phrases and columns that every part of the report words alike. */
import { upperFirst } from "es-toolkit";
import { counted, formatLoad, formatNumber, formatPercent } from "../domain/phrases.js";
import { loadOf, numberAt, type Point, type Value } from "../domain/point.js";
import { formatMetric, type SloTerm } from "../domain/slo.js";
import type { Ranked } from "../judge/answer.js";
import type { Check, Result } from "../judge/judge.js";
import type { Interval } from "../model/types.js";
import type { Findings } from "./analysis/findings.js";
import { servedBy, tokSOf } from "./analysis/points.js";
import type { Column } from "./blocks.js";
import { tell } from "./cell-words.js";

/** Of a judged point. One trial alone is only ever "within limits". */
export const RESULT_WORDS: Readonly<Record<Result, string>> = {
  pass: "holds",
  likely: "not proven",
  unknown: "unknown",
  fail: "fails",
};

/** `TP 2, 64 sequences at 4 requests/s`. */
export function describe({ point }: { readonly point: Point }, findings: Findings): string {
  return withLoad(tell(point, findings), point);
}

export function withLoad(cell: string, point: Point): string {
  const load = loadOf(point);
  if (load === undefined) return cell;
  return `${cell} ${load.kind === "all-at-once" ? "with" : "at"} ${formatLoad(point)}`;
}

export function perWhat({ objective }: Findings): string {
  return objective === "cost" ? "per dollar" : "per GPU";
}

export function objectiveUnit(findings: Findings): string {
  const inTokens = findings.answer.ranking.some(({ point }) => tokSOf(point, findings) !== undefined);
  const amount = findings.source.words.amount ?? (inTokens ? "output tok/s" : "requests/s");
  return `${amount} per ${findings.objective === "cost" ? "dollar an hour" : "GPU"}`;
}

/** `+12.5%`, `−3.1%`, `110×`. */
export function formatChange(share: number): string {
  if (share >= 9) return `${formatNumber(share + 1)}×`;
  const size = formatShare(share);
  return size === "0%" ? size : `${share > 0 ? "+" : "−"}${size}`;
}

/** `−12% (90% interval −16% to −8%)`. */
export function formatWithInterval({ value, low, high }: Interval): string {
  return `${formatChange(value)} (90% interval ${formatChange(low)} to ${formatChange(high)})`;
}

/** `35 GPU-minutes`, `4.2 GPU-hours`. */
export function formatGpuTime(gpuMinutes: number): string {
  const tenths = (amount: number) => Math.round(amount * 10) / 10;
  if (gpuMinutes >= 120) return counted(tenths(gpuMinutes / 60), "GPU-hour");
  return counted(gpuMinutes >= 10 ? Math.round(gpuMinutes) : tenths(gpuMinutes), "GPU-minute");
}

export function formatDollars(amount: number): string {
  return `$${amount >= 0.1 && amount < 100 ? amount.toFixed(2) : formatNumber(amount)}`;
}

/** A check's value: `~` before an interpolated one, and `≥` or `≤` before a mere bound. */
export function formatCheck({ term, result, value, isBound, evidence }: Check): string | undefined {
  if (value === undefined) return undefined;
  if (!Number.isFinite(value)) return "inf";
  const isAbove = term.operator.startsWith("<") === (result === "fail");
  const sign = isBound ? (isAbove ? "≥" : "≤") : evidence === "interpolated" ? "~" : "";
  return sign + formatMetric(term, value);
}

/** `25.5% headroom`, `102% over`, `40 times the limit`. */
export function formatMargin({ operator }: SloTerm, headroom: number): string {
  if (headroom >= 0) return `${formatShare(headroom)} headroom`;
  if (operator.startsWith(">")) return "below the limit";
  if (headroom > -9) return `${formatShare(headroom)} over`;
  return headroom > -1e6 ? `${formatNumber(1 - headroom)} times the limit` : "over the limit";
}

/** Without its sign, and to a tenth of a percent, as no benchmark is more exact. */
export function formatShare(share: number): string {
  return formatPercent(Math.round(Math.abs(share) * 1000) / 1000);
}

export function optional(value: number | undefined, format = formatNumber): string | undefined {
  return value === undefined ? undefined : format(value);
}

/** `a`, `a and b`, `a, b and c`. */
export function joined(items: readonly string[], word: "and" | "or" = "and"): string {
  return new Intl.ListFormat("en-GB", { type: word === "or" ? "disjunction" : "conjunction" }).format(items);
}

/** `a, b and 12 more`. */
export function fewOf(names: readonly string[], shown: number): string {
  const more = names.length - shown;
  return joined(more > 0 ? [...names.slice(0, shown), `${formatNumber(more)} more`] : names);
}

/** Numbers by size, and other values as text. */
export function byValue(a: Value, b: Value): number {
  return Number(a) - Number(b) || String(a).localeCompare(String(b), "en", { numeric: true });
}

/** A `tune` command on this run, as an argument list. */
export function tuneArgv(verb: string, { run }: Findings, ...flags: string[]): string[] {
  return ["tune", verb, run.directory.startsWith("-") ? `./${run.directory}` : run.directory, ...flags];
}

/** The command that started a run, without its `--out`: a run directory is never overwritten. */
export function repeatArgv(argv: readonly string[]): string[] {
  const kept = argv.filter(
    (word, i) => word !== "--out" && argv[i - 1] !== "--out" && !word.startsWith("--out="),
  );
  return kept[0] === "tune" ? kept : ["tune", ...kept];
}

/** What the loads of these points are, as the title of a column or an axis. */
export function loadTitle(point: Point): string {
  return loadOf(point)?.kind === "rate" ? "Requests/s" : "Concurrency";
}

/** One column for open-loop rates and one for concurrencies; a table drops the empty one. */
export function loadColumns<Item>(pointOf: (item: Item) => Point): Column<Item>[] {
  const rate = ({ request_rate: stated, concurrency }: Point) =>
    stated === "inf" ? (concurrency === undefined ? stated : undefined) : optional(stated);
  return [
    ["Requests/s", (item) => rate(pointOf(item))],
    ["Concurrency", (item) => optional(pointOf(item).concurrency)],
  ];
}

/** Hit rates by tier, and the acceptance of drafts. A table drops those that no row has. */
export const SHARE_COLUMNS = Object.entries({
  prefix_cache_hit_rate: "GPU hits",
  offload_hit_rate: "Host hits",
  draft_acceptance: "Acceptance",
}).map(
  ([key, title]): Column<Ranked> => [
    title,
    ({ point }) => optional(numberAt(point, key) || undefined, formatShare),
  ],
);

/** Cell, load, objective and each term of the SLO. The error rate appears only where some request failed. */
export function pointColumns(findings: Findings): Column<Ranked>[] {
  const terms = findings.slo.terms.map(
    (term, i): Column<Ranked> => [
      term.name,
      ({ checks }) => {
        const check = checks[i];
        return check && (term.kind !== "error_rate" || check.value) ? formatCheck(check) : undefined;
      },
    ],
  );
  return [
    ["Cell", ({ point }) => tell(point, findings)],
    ...loadColumns<Ranked>(({ point }) => point),
    [objectiveTitle(findings), (ranked) => optional(servedBy(ranked))],
    ...terms,
  ];
}

/** The objective's unit, short enough for a column or an axis. */
export function objectiveTitle(findings: Findings): string {
  return upperFirst(objectiveUnit(findings).replace("output ", "").replace("dollar an hour", "$/h"));
}

/** `TP 2 at 4 requests/s: 512 output tok/s per GPU`. */
export function describeWithObjective(ranked: Ranked, findings: Findings): string {
  const objective = servedBy(ranked);
  const served = objective === undefined ? "" : `: ${formatNumber(objective)} ${objectiveUnit(findings)}`;
  return describe(ranked, findings) + served;
}
