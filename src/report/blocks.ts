/** What a report is made of. All text is plain; each renderer escapes it for its own medium. */

import type { Status } from "../judge/answer.js";
import type { Evidence } from "../judge/judge.js";
import type { Chart } from "./chart.js";

export interface Fact {
  readonly label: string;
  readonly text: string;
  readonly evidence?: Evidence;
}

export interface Table {
  readonly kind: "table";
  readonly header: readonly string[];
  readonly rows: readonly (readonly string[])[];
  /** A long table is folded away under this label, where the medium allows. */
  readonly folded?: string;
}

export type Block =
  | { readonly kind: "text"; readonly text: string }
  /** How to read the block before it. */
  | { readonly kind: "note"; readonly text: string }
  | { readonly kind: "list"; readonly items: readonly string[] }
  | { readonly kind: "facts"; readonly facts: readonly Fact[] }
  /** A shell line, or the end of a log. */
  | {
      readonly kind: "command" | "log";
      readonly label: string;
      readonly text: string;
      readonly note?: string;
    }
  | { readonly kind: "charts"; readonly charts: readonly Chart[]; readonly note?: string }
  | Table;

export interface Section {
  readonly title: string;
  readonly blocks: readonly Block[];
  /** What the terminal shows of it, if anything. */
  readonly brief?: readonly Block[];
}

/** A verdict and what stands under it: a report's first screen, a comparison or a verification. */
export interface Screen {
  readonly status: Status;
  /** Two or three words, and the rest of the sentence. */
  readonly headline: string;
  readonly verdict: string;
  /** Says so when the figures are not of the reader's own server. */
  readonly notice?: string;
  /** The warnings that weaken the verdict. They stand beside it. */
  readonly caveats: readonly string[];
  /** What to deploy, what it serves, and the gain. */
  readonly answer?: readonly Fact[];
  /** What the answer is for: the model, the hardware, the workload and the date, as far as they are known. */
  readonly scope?: string;
  /** The rest of the first screen. */
  readonly opening: readonly Block[];
  readonly sections: readonly Pick<Section, "title" | "brief">[];
  /** Of the run, as the user would type it. */
  readonly directory?: string;
}

export function text(content: string | undefined | false): Block[] {
  return content ? [{ kind: "text", text: content }] : [];
}

export function note(content: string | undefined | false): Block[] {
  return content ? [{ kind: "note", text: content }] : [];
}

export function list(items: readonly string[]): Block[] {
  return items.length > 0 ? [{ kind: "list", items }] : [];
}

export function facts(items: readonly (Fact | undefined)[]): Block[] {
  const known = items.filter((fact) => fact !== undefined);
  return known.length > 0 ? [{ kind: "facts", facts: known }] : [];
}

export function command(label: string, line: string | undefined): Block[] {
  return line === undefined ? [] : [{ kind: "command", label, text: line }];
}

export function charts(items: readonly (Chart | undefined)[], about?: string): Block[] {
  const drawn = items.filter((chart) => chart !== undefined);
  return drawn.length > 0 ? [{ kind: "charts", charts: drawn, note: about }] : [];
}

/** A header, and the column's text for one item: undefined where the item has none. */
export type Column<Item> = readonly [string, (item: Item) => string | undefined];

/** A table of the first `limit` items, which says so when there are more. Empty columns are left out. */
export function table<Item>(
  items: readonly Item[],
  columns: readonly Column<Item>[],
  options: { readonly limit?: number; readonly rest?: string; readonly folded?: string } = {},
): Block[] {
  const shown = items.slice(0, options.limit);
  if (shown.length === 0) return [];
  const filled = columns
    .map(([title, cellOf]) => ({ title, cells: shown.map(cellOf) }))
    .filter(({ cells }) => cells.some((cell) => cell !== undefined));
  return [
    {
      kind: "table",
      header: filled.map(({ title }) => title),
      rows: shown.map((_, row) => filled.map(({ cells }) => cells[row] ?? "–")),
      folded: options.folded,
    },
    ...note(options.rest !== undefined && leftOut(items.length - shown.length, options.rest)),
  ];
}

/** The first `limit` items, then how many more there are, and where. */
export function firstOf(items: readonly string[], limit: number, rest: string): string[] {
  // A single extra item is shown: a line that counts it would take the same room.
  const more = items.length > limit + 1 ? leftOut(items.length - limit, rest) : undefined;
  return more === undefined ? [...items] : [...items.slice(0, limit), more];
}

function leftOut(count: number, rest: string): string | undefined {
  return count > 0
    ? `${count.toLocaleString("en-US")} more ${count === 1 ? "is" : "are"} in ${rest}.`
    : undefined;
}
