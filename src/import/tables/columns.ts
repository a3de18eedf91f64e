/** Settles what each column of a table holds: from its header, the study's `columns`, and the other columns. */

import { groups } from "d3-array";
import { InputError, remedyForWord } from "../../domain/errors.js";
import { LATENCIES, RESULT_KEYS, roleOf } from "../../domain/point.js";
import { canonicalKey } from "../settings.js";
import { type Choice, columnFlag, type Reading } from "../stated-run.js";
import { isResult, keyOf, type Meaning, meaningOf } from "./headers.js";
import { looksChosen, MS_PER_UNIT } from "./numbers.js";
import type { Table, Understand } from "./table.js";

export interface Column {
  readonly header: string;
  readonly position: number;
  readonly kind: "key" | "extra" | "label" | "status" | "failures" | "successes";
  readonly key: string;
  /** Converts a bare number to the key's unit. */
  readonly factor?: number;
  /** Why no row can prove anything while it is read so. */
  readonly doubt?: string;
  readonly meaning?: Meaning;
}

/** The numbers in a column that carry no unit of their own. */
type BareNumbers = (position: number) => number[];

const IGNORED: Meaning = { kind: "per-run" };

/** Understands headers, with the study's `columns` first. Its keys may name a unit, as in `ttft_p95_s`. */
export function understanding(columns: Reading["columns"]): Understand {
  const plain = (header: string) => header.trim().toLowerCase();
  const mapped = new Map(
    Object.entries(columns).map(([header, key]) => [plain(header), mappedMeaning(header, key)]),
  );
  return mapped.size === 0 ? meaningOf : (header) => mapped.get(plain(header)) ?? meaningOf(header);
}

export const ignoring = (headers: readonly string[]) =>
  Object.fromEntries(headers.map((one) => [one, "ignore"]));

function mappedMeaning(header: string, key: string): Meaning {
  if (key === "ignore") return IGNORED;
  const meaning = meaningOf(key);
  if (meaning.kind === "key" && !meaning.qualifier) return { ...meaning, isMapped: true };
  if (meaning.kind === "label" || meaning.kind === "status") return meaning;
  if (/^(?:measured|failures|successes)$/.test(meaning.kind) || isResult(meaning) || /_ms$|tok_s/.test(key)) {
    const known = [...RESULT_KEYS, ...LATENCIES.flatMap((name) => [`${name}_mean_ms`, `${name}_p95_ms`])];
    throw new InputError(
      `columns: "${header}" maps to ${key}, which is no result key; ${remedyForWord(key, known)}`,
    );
  }
  return { kind: "key", key: canonicalKey(key) };
}

/** Whether every header that has a meaning is spelt as its key. */
function hasPointHeaders({ headers }: Table, understand: Understand): boolean {
  return headers.every((header) => {
    const meaning = understand(header);
    return meaning.kind === "key" ? meaning.key === header : !isResult(meaning) && !/[\s(]/.test(header);
  });
}

/** A CSV with the point's own keys. Its other columns are knobs, unless their names say that they are measured. */
export function isPointTable(table: Table, understand: Understand): boolean {
  return table.separator !== undefined && hasPointHeaders(table, understand);
}

/** What slotune wrote: the point's own keys, and in a CSV the notes last, with `source` among them. */
export function isExact(table: Table): boolean {
  const endsWithNotes = table.separator === undefined || roleOf(table.headers.at(-1) ?? "") === "note";
  return table.headers.includes("source") && endsWithNotes && hasPointHeaders(table, meaningOf);
}

export function columnsOfTable(table: Table, numbers: BareNumbers, reading: Reading): Column[] {
  const understand = understanding(reading.columns);
  if (isExact(table)) {
    return table.headers.flatMap((header, position) => {
      const meaning = understand(header);
      const key = meaning.key ?? header.replace(/^'/, "");
      return meaning === IGNORED ? [] : [{ header, position, kind: "key" as const, key, factor: 1 }];
    });
  }
  // "Total time" is one request's, unless the table counts requests or has that latency already.
  const isTotalTime = (header: string) =>
    /^total[\W_]*time/i.test(header) && !Object.hasOwn(reading.columns, header);
  const isOfRun = table.headers.some(
    (header) => !isTotalTime(header) && /^e2e_|^(?:num|succeeded)_requests$/.test(keyOf(understand(header))),
  );
  const meanings = table.headers.map((header) =>
    understand(isOfRun && isTotalTime(header) ? header.replace(/time/i, " duration") : header),
  );
  const taken = new Set(meanings.filter(isSure).map(keyOf));
  const unknownAreKnobs = isPointTable(table, understand);
  const free = (...keys: string[]) => keys.find((one) => !taken.has(one));
  const isRound = ({ of }: Meaning, position: number) =>
    of === "requests/s" && numbers(position).every(looksChosen);
  /** The key for a header that leaves it open: one that no other column has taken. */
  const guess = (meaning: Meaning, { position, key: own }: Pick<Column, "position" | "key">) => {
    const { key, qualifier, of } = meaning;
    // Beside a plain TTFT, or a second qualified one, there is no telling what a qualified one is.
    const isRival = (other: Meaning, i: number) =>
      i !== position &&
      (isSure(other) ? keyOf(other).split("_")[0] === key?.split("_")[0] : other.key === key);
    if (key)
      return qualifier && (meanings.some(isRival) || numbers(position).length === 0) ? undefined : free(key);
    const hasLoad = taken.has("request_rate") || taken.has("concurrency");
    if (of === "batch") return hasLoad || meanings.some(isRound) ? own : "concurrency";
    if (of !== "requests/s") return of && free("engine");
    const isOffered = taken.has("request_throughput") || (!hasLoad && isRound(meaning, position));
    return isOffered ? free("request_rate", "request_throughput") : free("request_throughput");
  };
  const columns = meanings.flatMap((meaning, position): Column[] => {
    const header = table.headers[position] ?? "";
    const own = canonicalKey(header.toLowerCase()).replaceAll(/[^\p{L}\d_]+/gu, "_");
    const column = { header, position, key: own };
    const { kind } = meaning;
    if (kind === "label" || kind === "status" || kind === "failures" || kind === "successes")
      return [{ ...column, kind }];
    if (kind === "setting" || (kind === "unknown" && unknownAreKnobs)) return [{ ...column, kind: "key" }];
    if (kind === "unknown" || kind === "doubtful") return [{ ...column, kind: "extra" }];
    // In a dump of vLLM's results, the backend is the client's protocol, unless it varies.
    if (header === "backend" && table.headers.includes("model_id"))
      return [{ ...column, kind: "extra", key: "engine" }];
    const key = isSure(meaning) ? meaning.key : guess(meaning, column);
    if (key === undefined) {
      if (/\p{L}/u.test(header) && meaning !== IGNORED) reading.note("not used", header);
      return [];
    }
    taken.add(key);
    const { factor, qualifier, lacksStatistic } = meaning;
    if (lacksStatistic) reading.note(`"${header}" names no statistic, and was read as a mean`);
    if (kind === "either" && roleOf(key) === "load")
      reading.note(`"${header}" was read as ${key}; map it under columns if that is wrong`);
    const isShare = /^(?:(?:error|success|pass|prefix_cache_hit)_rate|kv_usage)$/.test(key);
    const percent = isShare && numbers(position).some((value) => value > 1) ? 0.01 : undefined;
    const flag = columnFlag(header, factor === 1000 ? key.replace(/ms$/, "s") : key);
    const doubt = qualifier && `"${header}" may not be this run's measured ${key} (if it is, add ${flag})`;
    return [{ ...column, kind: "key", key, factor: factor ?? percent, doubt, meaning }];
  });
  // Where two columns hold one key, the one that is spelt as the key comes first.
  return columns.sort((a, b) => Number(b.header === b.key) - Number(a.header === a.key));
}

const isSure = ({ key, or, qualifier }: Meaning) => key !== undefined && !or && !qualifier;

/** What a header that names its tokens has been seen to hold instead. */
const MISTAKEN_FOR: Readonly<Record<string, readonly string[] | undefined>> = {
  output_tok_s: ["total_tok_s", "tok_s_per_user"],
  total_tok_s: ["output_tok_s"],
  output_tok_s_per_gpu: ["total_tok_s_per_gpu"],
  total_tokens: ["total_output_tokens"],
};

/** The other ways to read the columns: in another unit of time, or as another throughput. */
export function choicesOf(columns: readonly Column[], numbers: BareNumbers): Choice[] {
  const unsettled = columns.filter(
    ({ meaning, position }) => meaning?.key && !meaning.isMapped && numbers(position).length > 0,
  );
  const times = unsettled.filter(({ key }) => /^(?:ttft|tpot|itl|e2e)_.*_ms$|^duration_s$/.test(key));
  // A latency's columns share a unit, unless their headers differ.
  const units = groups(times, ({ key, factor }) => `${key.split("_")[0]} ${factor}`).flatMap(([, same]) => {
    const { key, factor } = same[0] as Column;
    const msPerUnit = (factor ?? 1) * (key === "duration_s" ? 1000 : 1);
    const options = msPerUnit === 1 ? ["ms", "s"] : ["s", "ms"];
    const isOpen = factor === undefined;
    return msPerUnit === MS_PER_UNIT.get(options[0] ?? "") ? [{ columns: same, options, isOpen }] : [];
  });
  const isGuessed = unsettled.some(({ meaning }) => meaning?.or);
  const throughputs = unsettled.flatMap((column) => {
    const or = column.meaning?.or;
    const others = (or ?? MISTAKEN_FOR[column.key] ?? []).filter((key) =>
      columns.every((one) => one.key !== key),
    );
    const isOpen = or !== undefined || (isGuessed && column.key === "total_tokens");
    return others.length > 0 ? [{ columns: [column], options: [column.key, ...others], isOpen }] : [];
  });
  return [...throughputs, ...units].slice(0, MAX_CHOICES);
}

/** Every combination of their options is tried. */
const MAX_CHOICES = 9;
