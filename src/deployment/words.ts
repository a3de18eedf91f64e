/**
 * The words of a container's command, each of which knows its place in the YAML file. A word may be an item of a
 * list, or stand in a script, which may itself be quoted in another. Edits are splices, so all else stays as it is.
 */
import { isScalar, type Node, type Scalar, stringify, type YAMLSeq } from "yaml";
import { shellLine } from "../domain/phrases.js";

export interface Span {
  readonly start: number;
  readonly end: number;
}

export interface Edit extends Span {
  readonly text: string;
}

/** Text without its quotes and escapes. */
export interface Located {
  readonly text: string;
  /** Where each character stands in the file. */
  readonly spans: readonly Span[];
  /** How more text is written in its midst. */
  encode(text: string): string;
}

export interface Word extends Located {
  /** For a word of a script: where it begins in it, and the quotes around its first `$`. */
  readonly inScript?: { readonly index: number; readonly quote: string };
  replace(text: string): Edit;
  remove(): Edit;
  /** Adds words behind it. A script breaks its line before them if it does so before the word `like`. */
  append(texts: readonly string[], like?: Word): Edit;
  /** What stands in the file between it and the word before, in a script. */
  readonly gap?: string;
}

/** What stands in the file for one character that is not white space. */
const VISIBLE: Partial<Record<Scalar.Type, RegExp>> = {
  QUOTE_DOUBLE: /\\(?:x..|u....|[\s\S])|\S/g,
  QUOTE_SINGLE: /''|\S/g,
};

export function spanOf(node: Node, file: string): Span {
  const [start = 0, end = 0] = node.range ?? [];
  return { start, end: start + file.slice(start, end).trimEnd().length };
}

/** YAML folds and indents only white space, so the other characters of a value and of its source pair off. */
export function located(node: Scalar, file: string): Located {
  const { type = "PLAIN" } = node;
  const text = node.source ?? String(node.value);
  const { start, end } = spanOf(node, file);
  let at = type.startsWith("BLOCK") ? file.indexOf("\n", start) : start + (type === "PLAIN" ? 0 : 1);
  const visible = [...file.slice(at, end).matchAll(VISIBLE[type] ?? /\S/g)]
    .filter(([source]) => !/^\\[\snrt]$/.test(source))
    .map((match) => ({ start: at + match.index, end: at + match.index + match[0].length }))
    .reverse();
  const spans = text.split("").map((character) => {
    const span = (/\S/.test(character) && visible.pop()) || { start: at, end: at };
    at = span.end;
    return span;
  });
  const encode = (more: string) => {
    if (type === "QUOTE_DOUBLE") return JSON.stringify(more).slice(1, -1);
    return type === "QUOTE_SINGLE" ? more.replaceAll("'", "''") : more;
  };
  return { text, spans, encode };
}

/** One line, in the quotes of `like`. Compose and Kubernetes read YAML 1.1, and want numbers quoted too. */
function scalarLike(text: string, like: Scalar, isInFlow: boolean): string {
  const needsQuotes = isInFlow && /[,[\]{}]/.test(text);
  const plain = needsQuotes ? "QUOTE_SINGLE" : "PLAIN";
  const defaultStringType = like.type?.startsWith("QUOTE") ? like.type : plain;
  if (text.includes("\n")) return JSON.stringify(text);
  return stringify(text, {
    compat: "yaml-1.1",
    lineWidth: 0,
    blockQuote: false,
    defaultStringType,
  }).trimEnd();
}

/** An item that is an alias has its anchor's text, and is edited where the alias stands. */
export function listWords(list: YAMLSeq, file: string, resolved: (item: unknown) => unknown): Word[] {
  const spans = list.items.map((item) => spanOf(item as Node, file));
  const firstFlag = list.items.filter((item) => isScalar(item)).find(({ source }) => source?.startsWith("-"));
  return list.items.map(resolved).flatMap((item, i): Word | [] => {
    if (!isScalar(item)) return [];
    const [before, { start, end }, next] = [spans[i - 1], spans[i] as Span, spans[i + 1]];
    const lineStart = file.lastIndexOf("\n", start) + 1;
    const lineEnd = `${file}\n`.indexOf("\n", end);
    const [lead, rest] = [file.slice(lineStart, start), file.slice(end, lineEnd)];
    const indent = /^\s*/.exec(lead)?.[0] ?? "";
    const hasOwnLine = /^\s*(?:-\s+)?$/.test(lead) && /^\s*,?\s*(?:#.*)?$/.test(rest);
    return {
      ...located(item, file),
      replace: (text) => ({ start, end, text: scalarLike(text, item, list.flow === true) }),
      remove() {
        const comment = /#.*/.exec(rest)?.[0];
        if (hasOwnLine && comment) return { start: lineStart, end: lineEnd, text: indent + comment };
        // JSON has no comma after a list's last item.
        const endsList = list.flow && before && !next && !rest.includes(",");
        if (endsList && !file.slice(before.end, start).includes("#"))
          return { start: before.end, end, text: "" };
        if (hasOwnLine) return { start: lineStart - 1, end: lineEnd, text: "" };
        const hasComma = /^\s*,[ \t]*/.exec(file.slice(end, next?.start ?? lineEnd));
        if (hasComma) return { start, end: end + hasComma[0].length, text: "" };
        return { start: before?.end ?? start, end, text: "" };
      },
      append(texts) {
        const added = texts.map((text) => scalarLike(text, firstFlag ?? item, list.flow === true));
        if (!list.flow)
          return { start: lineEnd, end: lineEnd, text: added.map((text) => `\n${indent}- ${text}`).join("") };
        return {
          start: end,
          end,
          text: added.map((text) => `,${hasOwnLine ? `\n${indent}` : " "}${text}`).join(""),
        };
      },
    };
  });
}

const QUOTED = String.raw`'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\[^\n]`;
const SUBSTITUTED = String.raw`\$\((?:[^()]|\([^()]*\))*\)|\$\{[^{}\n]*\}`;
const SHELL_WORD = String.raw`(?:${QUOTED}|${SUBSTITUTED}|[^\s\\;&|<>()])+`;
/** A comment or a redirection, which is passed over; the end of a command; or a word. */
const SHELL_TOKEN = new RegExp(
  String.raw`\\\n|#.*|[\d&]?[<>]+&?[ \t]*${SHELL_WORD}|(?<end>[;&|()\n])|(?<word>${SHELL_WORD})`,
  "g",
);
/** Compose splits a string into words as a shell would, and knows no operators. */
const PLAIN_TOKEN = new RegExp(String.raw`(?<word>(?:${QUOTED}|${SUBSTITUTED}|[^\s\\])+)`, "g");

/** The simple commands of a script, or with `isShell` false the one command of a string. */
export function scriptWords(script: Located, file: string, isShell: boolean): Word[][] {
  const commands: RegExpExecArray[][] = [[]];
  for (const token of script.text.matchAll(isShell ? SHELL_TOKEN : PLAIN_TOKEN)) {
    if (token.groups?.end) commands.push([]);
    else if (token.groups?.word) commands.at(-1)?.push(token);
  }
  return commands.map((tokens) => {
    const spans = tokens.map(({ index, 0: source }) => ({
      start: script.spans[index]?.start ?? 0,
      end: script.spans[index + source.length - 1]?.end ?? 0,
    }));
    return tokens.map((token, i): Word => {
      const [before, { start, end }, next] = [spans[i - 1], spans[i] as Span, spans[i + 1]];
      const spelt = (texts: readonly string[]) => script.encode(shellLine(texts));
      return {
        ...unquoted(token, script),
        gap: before && file.slice(before.end, start),
        replace: (text) => ({ start, end, text: spelt([text]) }),
        remove: () => ({ start: before?.end ?? start, end: before ? end : (next?.start ?? end), text: "" }),
        append(texts, like) {
          const gap = /^(?:\s|\\n?)+$/.test(like?.gap ?? "") ? like?.gap : " ";
          return { start: end, end, text: `${gap}${spelt(texts)}` };
        },
      };
    });
  });
}

function unquoted({ 0: source, index }: RegExpExecArray, script: Located): Located & Pick<Word, "inScript"> {
  const kept: number[] = [];
  let quote = "";
  let aroundDollar: string | undefined;
  for (let i = 0; i < source.length; i++) {
    const character = source.charAt(i);
    const escapes =
      character === "\\" && (quote === "" || (quote === '"' && /[$`"\\\n]/.test(source.charAt(i + 1))));
    if (escapes) i++;
    if (source[i] === "$") aroundDollar ??= escapes ? "'" : quote;
    if (character === quote) quote = "";
    else if (quote === "" && /['"]/.test(character)) quote = character;
    else if (!(escapes && source[i] === "\n")) kept.push(i);
  }
  const inner = (text: string) =>
    source.startsWith("'") ? text.replaceAll("'", `'"'"'`) : text.replaceAll(/[$`"\\]/g, "\\$&");
  return {
    text: kept.map((i) => source[i]).join(""),
    spans: kept.map((i) => script.spans[index + i] as Span),
    encode: (text) => script.encode(inner(text)),
    inScript: { index, quote: aroundDollar ?? "" },
  };
}

export function applied(file: string, { start, end, text }: Edit): string {
  return file.slice(0, start) + text + file.slice(end);
}
