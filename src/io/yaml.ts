import { difference, uniqBy } from "es-toolkit";
import {
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  parseDocument,
  visit,
} from "yaml";
import { InputError, messageOf } from "../domain/errors.js";

const MAX_CHARS = 2 ** 20;
const MAX_DEPTH = 64;
/** Counted as expanded, so aliases of aliases reach it at once. */
const MAX_ALIASES = 1000;
const TOO_MANY_ALIASES = `aliases expand past the limit of ${MAX_ALIASES}; write the values out`;
const MAX_KEYS = 20_000;

interface Yaml {
  readonly value: unknown;
  /** The line of the key or item at `path`, or else of its nearest parent that exists. */
  lineOf(path: readonly PropertyKey[]): number | undefined;
}

const REMEDIES: Readonly<Record<string, string>> = {
  TAB_AS_INDENT: "indent with spaces",
  MULTIPLE_DOCS: "remove the second ---",
  BLOCK_AS_IMPLICIT_KEY: "check the indentation, and quote a value that holds a colon",
};

/** Refuses, without building anything, what would exhaust the parser's stack or take it many seconds. */
export function refuseHugeYaml(text: string, path: string): void {
  const refuse = (problem: string) => new InputError(`${path}: ${problem}`);
  if (text.length > MAX_CHARS) throw refuse("it is above the limit of 1 MiB for YAML; shorten it");
  const parser = new Parser();
  let [aliases, keys] = [0, 0];
  for (const token of new Lexer().lex(text)) {
    Array.from(parser.next(token));
    // The document and the value at hand are on the stack too.
    if (parser.stack.length > MAX_DEPTH + 2)
      throw refuse(`nesting is above the limit of ${MAX_DEPTH} levels; flatten it`);
    if (token.startsWith("*") && ++aliases > MAX_ALIASES) throw refuse(TOO_MANY_ALIASES);
    if (token === ":" && ++keys > MAX_KEYS)
      throw refuse(`it is above the limit of ${MAX_KEYS} keys; shorten it`);
  }
}

export function parseYaml(text: string, path: string): Yaml {
  // Text pasted from a web page has no-break spaces, and YAML takes neither them nor a lone CR as white space.
  const plain = text.replaceAll(/\r\n?/g, "\n").replaceAll("\u00a0", " ");
  refuseHugeYaml(plain, path);
  const lineCounter = new LineCounter();
  const lineAt = (offset: number) => lineCounter.linePos(offset).line;
  const refuse = (offset: number, problem: string) => new InputError(`${path}:${lineAt(offset)}: ${problem}`);
  try {
    const document = parseDocument(plain, {
      lineCounter,
      merge: true,
      uniqueKeys: false,
      prettyErrors: false,
      logLevel: "error",
    });
    const [error] = document.errors;
    const fence = error && /^```/m.exec(plain);
    if (fence)
      throw refuse(fence.index, "this is a Markdown fence, not YAML; remove the lines that start with ```");
    if (error) {
      const cause = error.code === "MULTIPLE_DOCS" ? "The file holds several documents" : error.message;
      throw refuse(error.pos[0], `${cause}; ${REMEDIES[error.code] ?? "check the YAML there"}`);
    }
    visit(document, {
      Node(_key, node, parents) {
        const offset = node.range?.[0] ?? 0;
        if (isMap(node)) {
          // The parser's own check takes quadratic time.
          const keys = node.items.map(({ key }) => key).filter(isScalar);
          const [repeated] = difference(
            keys,
            uniqBy(keys, ({ value }) => value),
          );
          if (repeated)
            throw refuse(repeated.range?.[0] ?? 0, "Map keys must be unique; keep one of the two");
        }
        if (!isAlias(node)) return;
        const target = node.resolve(document);
        if (target === undefined)
          throw refuse(offset, `*${node.source} names no anchor; quote it if it is text`);
        if (parents.includes(target)) throw refuse(offset, `*${node.source} holds itself; remove the alias`);
      },
    });
    return {
      value: document.toJS({ maxAliasCount: MAX_ALIASES }),
      lineOf(keys) {
        const offset = offsetOf(document.contents, keys);
        return offset === undefined ? undefined : lineAt(offset);
      },
    };
  } catch (error) {
    if (error instanceof InputError) throw error;
    if (error instanceof ReferenceError) throw new InputError(`${path}: ${TOO_MANY_ALIASES}`);
    throw new InputError(`${path}: ${messageOf(error)}; check the YAML`);
  }
}

function offsetOf(node: unknown, [key, ...rest]: readonly PropertyKey[]): number | undefined {
  if (key === undefined) return undefined;
  const startOf = (part: unknown) => (isNode(part) ? part.range?.[0] : undefined);
  if (isMap(node)) {
    const pair = node.items.find((item) => isScalar(item.key) && String(item.key.value) === String(key));
    return pair && (offsetOf(pair.value, rest) ?? startOf(pair.key));
  }
  const item = isSeq(node) && typeof key === "number" ? node.items[key] : undefined;
  return item === undefined ? undefined : (offsetOf(item, rest) ?? startOf(item));
}
