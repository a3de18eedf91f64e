/** The words of a command as its program receives them, each with the edits that change it in the file. */
import { shellLine } from "../domain/phrases.js";
import {
  concat,
  type Edit,
  fixed,
  isBoundary,
  type Located,
  quoted,
  rewritten,
  type Span,
  slice,
} from "./located.js";

/** An edit is absent, or gives undefined, where it cannot be made with certainty. */
export interface Word extends Located {
  replace?(text: string): Edit | undefined;
  remove?(): Edit | undefined;
  /** Adds words behind it. A script breaks its line before them if it does so before the word `like`. */
  append?(texts: readonly string[], like?: Word): Edit | undefined;
  /** The white space and line continuations between it and the word before, as the file has them. */
  readonly gap?: string;
}

/** How words are written in some text. It gives undefined for those that the text cannot hold. */
type Spelling = (texts: readonly string[]) => string | undefined;

/** White space and continuations, also as a quoted YAML string spells them. */
const ONLY_SPACE = /^(?:\s|\\n?)+$/;

export const fixedWords = (...texts: readonly string[]): Word[] => texts.map(fixed);
export const textsOf = (words: readonly Located[]): string[] => words.map(({ text }) => text);

/** For text that is split at white space and not unquoted, as the value of a shell's variable is. */
export const bare: Spelling = (texts) =>
  texts.every((text) => /^[\w@%+=:,./-]+$/.test(text)) ? texts.join(" ") : undefined;

/** The edits of the words that stand at `ranges` of `source`. */
export function editsAt(source: Located, ranges: readonly Span[], spell: Spelling = shellLine) {
  const spans = ranges.map(({ start, end }) => ({
    start: source.origins[start]?.start ?? 0,
    end: source.origins[end - 1]?.end ?? 0,
  }));
  const file = source.origins.find(({ writer }) => writer)?.writer?.file ?? "";
  const gaps = spans.map(({ start }, i) => {
    const text = file.slice(spans[i - 1]?.end ?? start, start);
    return ONLY_SPACE.test(text) ? text : undefined;
  });
  return ranges.map((range, i): Omit<Word, keyof Located> => {
    const [{ start, end }, gap] = [spans[i] as Span, gaps[i]];
    const [first, last] = [source.origins[range.start]?.writer, source.origins[range.end - 1]?.writer];
    if (!last || !isBoundary(source, range.end)) return {};

    const append = (texts: readonly string[], like?: Word) => {
      // A line break that parts the words of an array would end a command.
      const [line, before] = [spell(texts), gaps.find((one) => one === like?.gap) ?? " "];
      return line === undefined ? undefined : { start: end, end, text: before + last.encode(line) };
    };
    if (!first || !isBoundary(source, range.start)) return { append };

    return {
      append,

      gap,
      replace(text) {
        const line = spell([text]);
        return line === undefined ? undefined : { start, end, text: first.encode(line) };
      },
      remove() {
        if (gap !== undefined) return { start: start - gap.length, end, text: "" };
        return { start, end: end + (gaps[i + 1]?.length ?? 0), text: "" };
      },
    };
  });
}

export const inSingleQuotes = (text: Located): Located =>
  quoted(text, (more) => more.replaceAll("'", `'"'"'`));

export function inDoubleQuotes(text: Located): Located {
  const unescaped = rewritten(text, /\\([$`"\\\n])/g, ([, character]) =>
    character === "\n" ? "" : `${character}`,
  );
  return quoted(unescaped, (more) => more.replaceAll(/[$`"\\]/g, "\\$&"));
}

export function outsideQuotes(text: Located): Located {
  const unescaped = rewritten(text, /\\(.)/gs, ([, character]) => (character === "\n" ? "" : `${character}`));
  return quoted(unescaped, (more) => more.replaceAll(/[^\w@%+=:,./-]/g, "\\$&"));
}

const WORD_PART = /'[^']*'|"(?:\\.|[^"\\])*"|(?:\\[^\n]|\$\{[^{}\n]*\}|[^\s\\'"])+/gs;
const WORD = new RegExp(`(?:${WORD_PART.source.replace(/\+$/, "")})+`, "gs");

/** Splits a string that has quotes and no operators, as Compose and systemd do. */
export function splitWords(source: Located, spell?: Spelling): Word[] {
  const rangesOf = (text: string, pattern: RegExp) =>
    [...text.matchAll(pattern)].map(({ index, 0: match }) => ({ start: index, end: index + match.length }));
  const ranges = rangesOf(source.text, WORD);
  return editsAt(source, ranges, spell).map((edits, i) => {
    const word = slice(source, ranges[i]?.start ?? 0, ranges[i]?.end);
    const parts = rangesOf(word.text, WORD_PART).map(({ start, end }) => {
      const inner = slice(word, start + 1, end - 1);
      if (word.text[start] === "'") return inSingleQuotes(inner);
      return word.text[start] === '"' ? inDoubleQuotes(inner) : outsideQuotes(slice(word, start, end));
    });
    return { ...concat(parts), ...edits };
  });
}
