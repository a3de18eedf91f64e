/** A recommendation measured again, beside what it did when it was tuned. */
import type { Comparison } from "../../domain/answers.js";
import { cellKey, ownKnobsOf } from "../../domain/cell.js";
import type { Measurement } from "../../domain/measurement.js";
import type { Point } from "../../domain/point.js";
import { formatDuration, heldSeconds } from "../../domain/proof-length.js";
import { parseSlo } from "../../domain/slo.js";
import type { Ranked, Status } from "../../judge/answer.js";
import type { Interval } from "../../model/types.js";
import { asShares } from "../analysis/before-after.js";
import { cellChange } from "../analysis/cell-change.js";
import type { Findings } from "../analysis/findings.js";
import { lastDateOf } from "../analysis/versions.js";
import type { Screen } from "../blocks.js";
import { facts, firstOf, list } from "../blocks.js";
import { cellInWords } from "../cell-words.js";
import { formatChange, formatWithInterval, withLoad } from "../words.js";
import { exampleBlocks } from "./answers.js";
import { beforeAfterTable, type LoadChange, loadChangesOf } from "./comparison.js";

const HEADLINES = { met: "SLO met", "not-met": "SLO not met", unproven: "Unproven" };
const VERBS = { met: "meets", "not-met": "does not meet", unproven: "is not proven to meet" };
const MOST_WARNINGS = 6;

/** Keys of a verification's JSON, and so a promise. */
export interface SinceTuning {
  /** The same setup as the run had it. */
  readonly before: { readonly point: Point; readonly evidence: Ranked["evidence"]; readonly date?: string };
  readonly metrics?: LoadChange["metrics"];
  /** In the cell's capacity, as a share with its 90% interval. Absent where the run only simulated it. */
  readonly change?: Interval;
}

/** `findings` are those from before the verification. */
export function sinceTuning(best: Ranked, now: Measurement | undefined, findings: Findings): SinceTuning {
  const { slo, run } = findings;
  const date = (run.measuredAt ?? lastDateOf(best.repeats))?.slice(0, 10);
  const before = { point: best.point, evidence: best.evidence, date };
  if (now === undefined) return { before };
  const ofItsCell = findings.measurements.filter(({ point }) => cellKey(point) === cellKey(best.point));
  const change = best.evidence === "simulated" ? undefined : cellChange(ofItsCell, [now], slo);
  return {
    before,
    metrics: loadChangesOf({ before: best.repeats, after: [now] }, slo)[0]?.metrics,
    change: change?.kind === "estimated" ? asShares(change.capacity) : undefined,
  };
}

export function verificationScreen(
  verification: SinceTuning & {
    readonly status: Status;
    readonly slo: string;
    readonly point: Point;
    readonly reasons: readonly string[];
    readonly warnings: readonly string[];
    readonly changed_reply?: Comparison["example"];
  },
): Screen {
  const { status, slo, point, reasons, warnings, before, metrics = {}, change } = verification;
  const cell = withLoad(cellInWords(point, { varying: ownKnobsOf(point) }), point);
  const versionOf = ({ engine_version: version }: Point) => version && `version ${version}`;
  const was = [
    before.evidence === "simulated" ? "simulated" : "measured",
    before.date,
    versionOf(before.point),
  ];
  const seconds = status === "met" && heldSeconds({ point });
  const held = seconds ? `, and held it for ${formatDuration(seconds)}` : "";
  const isSlower = change !== undefined && change.high < 0;
  return {
    status,
    headline: HEADLINES[status],
    verdict: `${cell} ${VERBS[status]} ${slo.replaceAll(",", ", ")}${held}${reasons.length > 0 ? `: ${reasons.join("; ").replace(/\.$/, "")}` : ""}.`,
    caveats:
      status === "met" && isSlower
        ? [`It has less room than it had: capacity is ${formatChange(change.value)}.`]
        : [],
    opening: [
      ...facts([
        { label: "Before", text: was.filter(Boolean).join(", ") },
        { label: "After", text: ["measured now", versionOf(point)].filter(Boolean).join(", ") },
        change && { label: "Capacity", text: `${formatWithInterval(change)}, estimated from the latencies` },
      ]),
      ...exampleBlocks(verification.changed_reply),
      ...beforeAfterTable({ metrics }, parseSlo(slo)),
    ],
    sections: [{ title: "Warnings", brief: list(firstOf(warnings, MOST_WARNINGS, "--json")) }],
  };
}
