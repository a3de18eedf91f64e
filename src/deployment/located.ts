/**
 * Text whose every character knows where it stands in the file. A server's argument may pass through YAML's quoting,
 * Kubernetes' variables and two shells; each step keeps the origins, so that an edit of the argument is one splice of
 * the file, written in all the quoting that surrounds it.
 */
export interface Span {
  readonly start: number;
  readonly end: number;
}

export interface Edit extends Span {
  readonly text: string;
}

/** How more text is written at some place of the file. */
export interface Writer {
  readonly file: string;
  encode(text: string): string;
}

/** The characters that replace a variable or an escape all have its span. */
export interface Origin extends Span {
  /** Absent where a patch may not write, as in another object's data. */
  readonly writer?: Writer;
  /** The character spells a value that the file does not state, such as `${PORT}`. */
  readonly isUnknown?: boolean;
  /** For an unknown value that is one of a few: all of them, apart by spaces. */
  readonly holds?: string;
}

export interface Located {
  readonly text: string;
  readonly origins: readonly Origin[];
}

const everywhere = (text: string, origin: Origin): Located => ({
  text,
  origins: Array<Origin>(text.length).fill(origin),
});

/** Text that cannot be edited. */
export const fixed = (text: string): Located => everywhere(text, { start: 0, end: 0 });

export const unknown = (spelling: string, holds?: string): Located =>
  everywhere(spelling, { start: 0, end: 0, isUnknown: true, holds });

export const isKnown = ({ origins }: Located): boolean => origins.every(({ isUnknown }) => !isUnknown);

export function wholeFile(file: string): Located {
  const writer = { file, encode: (text: string) => text };
  return { text: file, origins: file.split("").map((_, start) => ({ start, end: start + 1, writer })) };
}

export function slice({ text, origins }: Located, start: number, end?: number): Located {
  return { text: text.slice(start, end), origins: origins.slice(start, end) };
}

export function concat(parts: readonly Located[], separator = ""): Located {
  const all = parts.flatMap((part, i) => (i > 0 ? [fixed(separator), part] : part));
  return { text: all.map(({ text }) => text).join(""), origins: all.flatMap(({ origins }) => origins) };
}

/** The same text inside one more layer of quoting. */
export function quoted({ text, origins }: Located, quote: (text: string) => string): Located {
  const within = ({ file, encode }: Writer): Writer => ({ file, encode: (more) => encode(quote(more)) });
  return { text, origins: origins.map((one) => (one.writer ? { ...one, writer: within(one.writer) } : one)) };
}

/** `value`, standing where `reference` is written. */
export function inPlaceOf(reference: Located, value: Located): Located {
  const { start = 0, writer } = reference.origins[0] ?? {};
  const end = reference.origins.at(-1)?.end ?? 0;
  return { text: value.text, origins: value.origins.map((origin) => ({ ...origin, start, end, writer })) };
}

/** Replaces each match of a global pattern. */
export function rewritten(
  source: Located,
  pattern: RegExp,
  replace: (match: RegExpExecArray) => Located | string,
): Located {
  const parts: Located[] = [];
  let at = 0;
  for (const match of source.text.matchAll(pattern)) {
    const [value, end] = [replace(match), match.index + match[0].length];
    const reference = slice(source, match.index, end);
    const replacement = typeof value === "string" ? fixed(value) : value;
    parts.push(
      slice(source, at, match.index),
      isKnown(reference) ? inPlaceOf(reference, replacement) : reference,
    );
    at = end;
  }
  return concat([...parts, slice(source, at)]);
}

/** Whether the file can be cut before character `i`. It cannot in the midst of a variable's value. */
export function isBoundary({ origins }: Located, i: number): boolean {
  const [before, after] = [origins[i - 1], origins[i]];
  return (
    !before || !after || before.start !== after.start || before.end !== after.end || after.start === after.end
  );
}
