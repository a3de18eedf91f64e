/** What has changed since the runs that this one started from. */
import { union } from "es-toolkit";
import { cellKey } from "../../domain/cell.js";
import { knobOf } from "../../domain/knobs.js";
import { formatLoad } from "../../domain/phrases.js";
import { cellOf, gpusOf, loadOf, loadValueOf, type Point, partOf } from "../../domain/point.js";
import type { Lessons } from "../../model/types.js";
import type { Findings } from "../analysis/findings.js";
import { type Section, text } from "../blocks.js";
import { formatChange, joined } from "../words.js";

export function sinceSection(findings: Findings): Section | undefined {
  const { earlier = [] } = findings;
  if (earlier.length === 0) return undefined;
  const blocks = earlier.flatMap((lessons) => text(sentencesOn(lessons, findings).join(" ")));
  return { title: "Since the earlier run", blocks, brief: blocks };
}

function sentencesOn(
  { run, winner, wasProven, failures }: Lessons,
  { answer, trials, nameOf }: Findings,
): string[] {
  const now = answer.best?.point;
  const opening = `The search started from what ${run} learned. None of that run's points counts toward this verdict.`;
  if (!winner || !now) return [opening];
  const differences = (part: (point: Point) => Point) =>
    union(Object.keys(part(winner)), Object.keys(part(now)))
      .filter((key) => key !== "gpus" && winner[key] !== now[key])
      .map((key) => ({
        key,
        words: `${key} from ${winner[key] ?? "unstated"} to ${now[key] ?? "unstated"}`,
      }));
  const knobs = differences(cellOf);
  const around = [
    ...differences((point) => partOf(point, "scenario")),
    ...knobs.filter(({ key }) => knobOf(key)?.descriptive),
  ];
  const settings = knobs.filter(({ key }) => !knobOf(key)?.descriptive);
  const perGpu = (point: Point) => (loadValueOf(point) ?? Number.NaN) / gpusOf(point);
  const change = perGpu(now) / perGpu(winner) - 1;
  const isComparable =
    wasProven &&
    answer.status === "met" &&
    loadOf(now)?.kind === loadOf(winner)?.kind &&
    Number.isFinite(change);
  const undated = (point: Point) => cellKey({ ...point, engine_version: undefined });
  const mended = trials.find(
    ({ setup, outcome }) =>
      outcome.kind === "measured" && failures.some((old) => undated(old.setup) === undated(setup)),
  );
  const list = (changes: typeof knobs) => joined(changes.map(({ words }) => words));
  return [
    opening,
    around.length > 0 && `Since then, these changed: ${list(around)}.`,
    settings.length > 0 ? `The winner is another cell now: ${list(settings)}.` : "Its winner still wins.",
    isComparable &&
      `The proven load went from ${formatLoad(winner)} to ${formatLoad(now)}, which is ${formatChange(change)} for each GPU.`,
    mended && `${nameOf(mended.setup)} failed then, and runs now.`,
  ].filter((sentence) => typeof sentence === "string");
}
