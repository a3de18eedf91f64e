/** Before and after, side by side: the screens of `tune compare` and `tune verify`. */
import { group } from "d3-array";
import { sortBy } from "es-toolkit";
import { knobOf } from "../../domain/knobs.js";
import type { Measurement } from "../../domain/measurement.js";
import { outputTokSOf } from "../../domain/objective.js";
import { counted, formatLoad, formatNumber, formatPercent } from "../../domain/phrases.js";
import { loadValueOf, type Point, partOf, type Value } from "../../domain/point.js";
import { formatMetric, type Slo } from "../../domain/slo.js";
import { judge } from "../../judge/judge.js";
import type { Interval } from "../../model/types.js";
import { asShares, type BeforeAfter, type MatchedCell } from "../analysis/before-after.js";
import type { Screen } from "../blocks.js";
import { type Block, type Column, facts, firstOf, list, note, table } from "../blocks.js";
import { tellerOf } from "../cell-words.js";
import { formatChange, formatWithInterval, optional } from "../words.js";

const MOST = { cells: 12, loads: 10, warnings: 4 };
const HEADLINES = {
  same: ["Same", "met"],
  better: ["Better", "met"],
  worse: ["Worse", "not-met"],
  unproven: ["Unproven", "unproven"],
} as const;

/** A load that both sides ran. `metrics` go by point key: each of the SLO's terms, and the throughput. */
export type LoadChange = Pick<Point, "request_rate" | "concurrency"> & {
  readonly metrics: Readonly<Record<string, { readonly before: number; readonly after: number }>>;
};

export function loadChangesOf(
  { before, after }: Pick<MatchedCell, "before" | "after">,
  slo: Slo,
): LoadChange[] {
  const byLoad = (side: readonly Measurement[]) => group(side, ({ point }) => formatLoad(point));
  const figuresOf = (repeats: readonly Measurement[]) => {
    const { checks, point } = judge(repeats, slo);
    const terms = checks.map(({ term, value, isBound }) => [term.key, isBound ? undefined : value] as const);
    return new Map([...terms, ["output_tok_s", outputTokSOf(point)]]);
  };
  const later = byLoad(after);
  const loads = [...byLoad(before)].flatMap(([load, repeats]) => {
    const twins = later.get(load);
    if (twins === undefined) return [];
    const now = figuresOf(twins);
    const metrics = [...figuresOf(repeats)].flatMap(([key, was = Number.NaN]) => {
      const pair = { before: was, after: now.get(key) ?? Number.NaN };
      return Number.isFinite(pair.before + pair.after) && pair.before + pair.after > 0
        ? [[key, pair] as const]
        : [];
    });
    const { request_rate, concurrency } = partOf(repeats[0]?.point ?? {}, "load");
    return [{ request_rate, concurrency, metrics: Object.fromEntries(metrics) }];
  });
  return sortBy(loads, [({ metrics: _, ...load }) => loadValueOf(load)]);
}

const formatLogChange = (change: Interval) => formatWithInterval(asShares(change));

/** A row for each of the SLO's terms and for the throughput. */
export function beforeAfterTable({ metrics }: LoadChange, slo: Slo): Block[] {
  const termOf = (key: string) => slo.terms.find((term) => term.key === key);
  return table(Object.entries(metrics), [
    ["", ([key]) => termOf(key)?.name ?? "output tok/s"],
    ["Before", ([key, { before }]) => figure(key, before, slo)],
    ["After", ([key, { after }]) => figure(key, after, slo)],
    ["Change", ([, { before, after }]) => (before > 0 ? formatChange(after / before - 1) : undefined)],
    ["Limit", ([key]) => optional(termOf(key)?.limit, (limit) => figure(key, limit, slo))],
  ]);
}

function figure(key: string, value: number, { terms }: Slo): string {
  const term = terms.find((candidate) => candidate.key === key);
  return term ? formatMetric(term, value) : formatNumber(value);
}

interface Circumstances {
  readonly slo: Slo;
  readonly margin: number;
  readonly before: { readonly path: string; readonly points: number; readonly date?: string };
  readonly after: Circumstances["before"];
  readonly changed: Readonly<Record<string, { readonly before?: Value; readonly after?: Value }>>;
  readonly caveats: readonly string[];
  readonly warnings: readonly string[];
}

export function comparisonScreen(comparison: BeforeAfter, about: Circumstances): Screen {
  const { status, cells, unmatched } = comparison;
  const { slo, changed, caveats, warnings } = about;
  const tell = tellerOf([...cells.map(({ cell }) => cell), ...unmatched.before, ...unmatched.after]);
  const sideOf = ({ path, points, date }: Circumstances["before"]) =>
    [path, counted(points, "point"), date && `measured ${date}`].filter(Boolean).join(", ");
  const changes = Object.entries(changed).map(
    ([knob, { before = "unstated", after = "unstated" }]) =>
      `${knobOf(knob)?.words ?? knob} ${before} → ${after}`,
  );
  const alone = (["before", "after"] as const)
    .filter((side) => unmatched[side].length > 0)
    .map((side) => `${counted(unmatched[side].length, "cell")} only ${side}`);
  const rows = cells.flatMap((matched) =>
    loadChangesOf(matched, slo).map((load) => ({ cell: matched.cell, ...load })),
  );
  const keys = [...new Set(rows.flatMap(({ metrics }) => Object.keys(metrics)))];
  const loadColumns: Column<(typeof rows)[number]>[] = [
    ["Cell", ({ cell }) => (cells.length > 1 ? tell(cell) : undefined)],
    ["Load", ({ request_rate, concurrency }) => formatLoad({ request_rate, concurrency })],
    ...keys.map(
      (key): Column<LoadChange> => [
        slo.terms.find((term) => term.key === key)?.name ?? "output tok/s",
        ({ metrics: { [key]: pair } }) =>
          pair && `${figure(key, pair.before, slo).replace(/ \D+$/, "")} → ${figure(key, pair.after, slo)}`,
      ],
    ),
  ];
  const [headline, tone] = HEADLINES[status];
  const sections = [
    { title: "Capacity per GPU", brief: capacityTable(cells, tell) },
    { title: "At equal load", brief: table(rows, loadColumns, { limit: MOST.loads, rest: "--json" }) },
    { title: "Warnings", brief: list(firstOf(warnings, MOST.warnings, "--json")) },
  ];
  return {
    status: tone,
    headline,
    verdict: verdictOf(comparison, about, tell),
    caveats,
    opening: facts([
      { label: "Before", text: sideOf(about.before) },
      { label: "After", text: sideOf(about.after) },
      changes.length > 0 ? { label: "Changed", text: changes.join("; ") } : undefined,
      alone.length > 0 ? { label: "Unmatched", text: alone.join(", ") } : undefined,
    ]),
    sections,
  };
}

export function capacityTable(cells: readonly MatchedCell[], tell: (cell: Point) => string): Block[] {
  const estimated =
    (of: (change: Extract<MatchedCell["change"], { kind: "estimated" }>) => string | undefined) =>
    ({ change }: MatchedCell) =>
      change.kind === "estimated" ? of(change) : undefined;
  const units = new Set(cells.map(estimated(({ unit }) => unit)).filter(Boolean));
  const amount = (value: number | undefined, unit: string) =>
    optional(value, (known) => formatNumber(known) + (units.size > 1 ? ` ${unit}` : ""));
  const columns: Column<MatchedCell>[] = [
    ["Cell", ({ cell }) => tell(cell)],
    ["Before", estimated(({ before, unit }) => amount(before, unit))],
    [
      "After",
      estimated(({ before, capacity, unit }) => amount(before && before * Math.exp(capacity.value), unit)),
    ],
    ["Change", estimated(({ capacity }) => formatChange(Math.expm1(capacity.value)))],
    [
      "90% interval",
      estimated(({ capacity: { low, high } }) => [low, high].map(Math.expm1).map(formatChange).join(" to ")),
    ],
    ["Verdict", ({ status, change }) => status + ("reason" in change ? `: ${change.reason}` : "")],
  ];
  return [
    ...table(cells, columns, { limit: MOST.cells, rest: "--json" }),
    ...note(
      units.size > 0 &&
        `In ${[...units].join(" or ")}. A capacity is estimated from the loads tried; it is not a proven rate.`,
    ),
  ];
}

function verdictOf(
  { status, change, cells, missingBest }: BeforeAfter,
  { slo, margin }: Circumstances,
  tell: (cell: Point) => string,
): string {
  const [worst] = cells;
  if (worst === undefined)
    return "no cell was measured on both sides. To measure a run's recommendation again, use tune verify.";
  if (missingBest && status === "unproven")
    return `the best cell before, ${tell(missingBest)}, was not measured afterwards. Measure it again.`;
  const capacity = `capacity within ${slo.text.replaceAll(",", ", ")}`;
  const decisive = cells.find((cell) => cell.status === status) ?? worst;
  if (decisive.change.kind !== "estimated" && (status === "worse" || !change))
    return `${tell(decisive.cell)}: ${decisive.change.reason}.`;
  if (!change) return `nothing shows ${capacity}.`;
  if (
    status === "worse" &&
    change.high >= 0 &&
    decisive.status === "worse" &&
    cells.length > 1 &&
    decisive.change.kind === "estimated"
  )
    return `with ${tell(decisive.cell)}, ${capacity} changed by ${formatLogChange(decisive.change.capacity)}.`;
  const changed = `${capacity} changed by ${formatLogChange(change)}${cells.length > 1 ? ` over ${counted(cells.length, "cell")}` : ""}`;
  if (status === "same") return `${changed}; a loss of ${formatPercent(margin)} is ruled out.`;
  if (status === "unproven")
    return `${changed}; a loss of ${formatPercent(margin)} is not ruled out. More requests at loads near the limit would settle it.`;
  return `${changed}.`;
}
