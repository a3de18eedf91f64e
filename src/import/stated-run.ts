/** What every reader gives: runs as the file states them, before anything is derived, supplied or compared. */
import { compact, isUndefined, omitBy } from "es-toolkit";
import type { AblationRow, InterferenceRow } from "../domain/analysis-rows.js";
import type { Timings } from "../domain/measurement.js";
import { shellLine } from "../domain/phrases.js";
import { numberAt, roleOf, type Value } from "../domain/point.js";

export type Values = Record<string, Value>;

/** Figures that files state and points do not keep, such as token totals. Point keys are derived from them. */
const TALLIES = new Set([
  "succeeded_requests",
  // Requests that ended, well or badly.
  "finished_requests",
  // Failures that `failed_requests` and `finished_requests` leave out.
  "dropped_requests",
  "timed_out_requests",
  // Requests that were still running when time was up. No other count includes them.
  "unfinished_requests",
  // The size of a latency's sample.
  "timed_requests",
  "success_rate",
  "total_input_tokens",
  "total_output_tokens",
  "total_tokens",
  // Requests/s that an open-loop client got out.
  "sent_rate",
  // A load may rise for some of the measured time, or all the way to a final rate.
  "ramp_s",
  "ramp_end_rate",
  "input_tok_s",
  "output_tok_s_per_gpu",
  "total_tok_s_per_gpu",
  // Lengths that were asked for, which count only where none were measured.
  "nominal_input_len",
  "nominal_output_len",
]);

export const isTally = (key: string) => TALLIES.has(key);

export function holdsResult(key: string): boolean {
  return isTally(key) || roleOf(key) === "result";
}

/** Columns that can be read in several ways. Their values stand as the first option has them. */
export interface Choice {
  readonly columns: readonly { readonly header: string; readonly key: string }[];
  /** Units of time, or keys. */
  readonly options: readonly string[];
  /** Their headers do not say. Otherwise they say the first option, and may still be wrong. */
  readonly isOpen: boolean;
}

export interface StatedRun {
  /** Point keys and tallies. */
  readonly values: Values;
  /** Columns of unknown meaning. Each becomes a knob only if it sets points apart. */
  readonly extras?: Values;
  /** Free text that may name settings, such as `tp2_mns64`. */
  readonly label?: string;
  readonly timings?: Timings;
  /** Files of one folder with the same name here hold parts of one run. */
  readonly sharedName?: string;
  /** One list for all the rows of a table. Absent where the tool is known, and so the meaning of each field. */
  readonly choices?: readonly Choice[];
  /** `results.csv:14`, or `results.json entry 3`. */
  readonly place: string;
}

export interface Parsed {
  readonly format: string;
  readonly runs: readonly StatedRun[];
  /** Written by slotune: nothing is derived or inferred. */
  readonly isExact?: boolean;
  readonly ablation?: readonly AblationRow[];
  readonly interference?: readonly InterferenceRow[];
}

/** The file being read, and where its reader reports. */
export interface Reading {
  readonly path: string;
  /** A header, and its point key or `ignore`. */
  readonly columns: Readonly<Record<string, string>>;
  /** Refuses, if so many more runs are too many. */
  expect(runs: number): void;
  /** The text opens with the place. */
  warn(text: string): void;
  /** The text must not name the file: equal notes of many files are printed once, followed by their items. */
  note(text: string, ...items: string[]): void;
}

export function withoutAbsent(values: Readonly<Record<string, Value | undefined>>): Values {
  return omitBy(values, isUndefined) as Values;
}

/** With a `doubt`, a point can miss an SLO but never meet one. */
export function withDoubt(values: Values, ...doubts: (string | undefined)[]): Values {
  const added = compact(doubts).filter((doubt) => !String(values.doubt).includes(doubt));
  return added.length > 0 ? { ...values, doubt: compact([values.doubt, ...added]).join("; ") } : values;
}

/** For arithmetic on figures that may be unknown: those are NaN, and so fail every comparison. */
export function figuresOf(values: Values): (key: string) => number {
  return (key) => numberAt(values, key) ?? Number.NaN;
}

/** The flag that says what a column holds. */
export function columnFlag(header: string, key: string): string {
  return shellLine(["--column", `${header}=${key}`]);
}
