import picocolors from "picocolors";
import wrapAnsi from "wrap-ansi";
import type { Status } from "../../judge/answer.js";
import { type Block, facts, firstOf, type Screen } from "../blocks.js";
import { harmless, textTable } from "./text-table.js";

const DEFAULT_WIDTH = 100;
/** Text is wrapped within these widths: narrower lines break too often, and wider ones are hard to follow. */
const WIDTHS = { least: 40, most: 120 };
const MOST_CAVEATS = 4;
const INDENT = "  ";
const STATUS_COLORS = { met: "green", unproven: "yellow", "not-met": "red" } as const satisfies Record<
  Status,
  string
>;

type Colors = ReturnType<typeof picocolors.createColors>;

/** Commands are never wrapped, so they can be copied. There is no final newline. */
export function renderTerminal(report: Screen, options: { color?: boolean; width?: number } = {}): string {
  const width = Math.min(WIDTHS.most, Math.max(WIDTHS.least, options.width || DEFAULT_WIDTH));
  const paint = picocolors.createColors(options.color ?? false);
  const headline = paint.bold(paint[STATUS_COLORS[report.status]](`${report.headline}:`));
  const verdict = wrapped(`${report.headline}: ${report.verdict}`, width)
    .join("\n")
    .replace(`${report.headline}:`, headline);
  const caveats = firstOf([report.notice ?? [], report.caveats].flat(), MOST_CAVEATS, "the report")
    .flatMap((caveat) => hanging("! ", caveat, width))
    .map(paint.yellow);
  const scope = wrapped(report.scope ?? "", width).map(paint.dim);
  const answer = facts(report.answer ?? []).flatMap((block) => linesOf(block, width, paint, paint.bold));
  const sections = report.sections.flatMap(({ title, brief = [] }) => {
    const lines = brief.flatMap((block) => linesOf(block, width - INDENT.length, paint));
    return lines.length > 0 ? [[paint.bold(harmless(title)), ...lines.map((line) => INDENT + line)]] : [];
  });
  const opening = report.opening.map((block) => linesOf(block, width, paint));
  const files = report.directory ? [`Reports and artifacts: ${harmless(report.directory)}`] : [];
  return [[verdict, ...caveats], [...answer, ...scope], ...opening, ...sections, files]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n");
}

function linesOf(block: Block, width: number, paint: Colors, labelStyle = paint.dim): string[] {
  switch (block.kind) {
    case "text":
      return wrapped(block.text, width);
    case "note":
      return wrapped(block.text, width).map(paint.dim);
    case "list":
      return block.items.flatMap((item) => hanging("- ", item, width));
    case "facts": {
      const labelWidth = Math.max(...block.facts.map(({ label }) => label.length)) + 2;
      return block.facts.flatMap(({ label, text, evidence = "measured" }) => {
        const sentence = evidence === "measured" ? text : `${text} (${evidence})`;
        const [first = "", ...rest] = hanging(" ".repeat(labelWidth), sentence, width);
        return [labelStyle(label) + first.slice(label.length), ...rest];
      });
    }
    case "command":
    case "log": {
      const style = block.kind === "command" ? "cyan" : "dim";
      const lines = block.text.split("\n").map((line) => INDENT + paint[style](harmless(line)));
      const after = wrapped(block.note ?? "", width - INDENT.length).map((line) => INDENT + paint.dim(line));
      return [...wrapped(`${block.label}:`, width), ...lines, ...after];
    }
    case "table":
      return textTable(block.header, block.rows, width).split("\n");
    case "charts":
      return [];
  }
}

function hanging(lead: string, text: string, width: number): string[] {
  return wrapped(text, width - lead.length).map(
    (line, i) => (i === 0 ? lead : " ".repeat(lead.length)) + line,
  );
}

function wrapped(text: string, width: number): string[] {
  return text.trim() ? wrapAnsi(harmless(text), width).split("\n") : [];
}
