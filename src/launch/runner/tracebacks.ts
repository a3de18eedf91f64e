/**
 * Finds where a Python server's failure began. Its log holds errors that it got over, then the root cause in
 * whichever process met it, then the tracebacks of the processes that noticed.
 */
import { ALL_ENGINES } from "../../engines/registry.js";

/** `(EngineCore pid=7) ERROR 12-26 09:14:02 [core.py:1808] `, or SGLang's `[2026-12-26 09:14:02 TP0] `. */
const PREFIX =
  /^(?:\([\w -]+ pid=\d+\) )?(?:[A-Z]+ \d\d-\d\d [\d:]+ \[[^\]]*\] |\[(?:\d{4}-|rank)[^\]]*\]:? )?/;
const EXCEPTION = /^[\w.]*(?:Error|Exception|Interrupt)(?::|$)/;
const CHAINED = /^(?:During handling of the above exception|The above exception was the direct cause)/;
const IMPORT_FAILURE = /(?:ModuleNotFound|Import)Error/;

export const withoutPrefix = (line: string): string => line.replace(PREFIX, "");

export const isFatal = (line: string): boolean => ALL_ENGINES.some(({ log }) => log.fatal?.test(line));

export interface Trouble {
  /** The lines that may name the cause. */
  readonly evidence: readonly string[];
  /** The first error that the server did not get over, and the index of its line. */
  readonly root?: { readonly text: string; readonly at: number };
}

export function troubleIn(lines: readonly string[]): Trouble {
  const fatalAt = lines.findIndex(isFatal);
  // With no report of a fatal fault, whatever came before the last ordinary message was got over.
  const from = fatalAt >= 0 ? fatalAt : lines.findLastIndex((line) => /\bINFO\b/.test(line)) + 1;
  const texts = lines.map(withoutPrefix);
  const isSource = (i: number) => /^\s+File "/.test(texts[i - 1] ?? "") && /^\s/.test(texts[i] ?? "");
  const isHarmless = (line: string, i: number) =>
    /\bWARNING\b/.test(line) || (i < from && IMPORT_FAILURE.test(line));
  const evidence = lines.filter((line, i) => !isHarmless(line, i) && !isSource(i));

  // Of a chain of exceptions, the last says most about what was being done.
  const isChained = (i: number) =>
    texts
      .slice(i + 1)
      .filter((text) => text.trim())
      .slice(0, 1)
      .some((text) => CHAINED.test(text));
  const isWrapper = (text: string) =>
    ALL_ENGINES.some(({ log }) => log.wrappers?.some(([pattern]) => pattern.test(text)));
  const at = texts.findIndex((text, i) => i >= from && EXCEPTION.test(text) && !isChained(i));
  const text = texts[at];
  if (text === undefined || isWrapper(text)) return { evidence };
  // Pydantic gives its reason on the lines that follow.
  const reason = /validation errors? for/.test(text)
    ? texts.slice(at + 1, at + 3).filter((next) => !next.includes("For further"))
    : [];
  return { evidence, root: { text: [text, ...reason.map((next) => next.trim())].join(" "), at } };
}
