/** Expands a shell's words as far as the file decides them. Nothing is run: a command's output is unknown. */
import type { ParameterExpansionPart, ParsedScript, Word as SyntaxWord, WordPart } from "unbash";
import { concat, fixed, inPlaceOf, isKnown, type Located, type Span, slice, unknown } from "../located.js";
import { RUNS_A_COMMAND, referenceTo, withOperator, withoutSecretValue } from "../variables.js";
import { bare, editsAt, inDoubleQuotes, inSingleQuotes, outsideQuotes, type Word } from "../words.js";
import { isArray, type State, wordsOf } from "./state.js";

export interface Expansion {
  readonly source: Located;
  readonly state: State;
  /** Told of each script in `$(…)`, which may start a server too. */
  substitute(script: ParsedScript): void;
}

interface Piece extends Located {
  /** It comes from an unquoted expansion, so white space in it ends a word. */
  readonly splits?: boolean;
}

type Reference = Pick<ParameterExpansionPart, "parameter"> & Partial<ParameterExpansionPart>;

function referenceIn(part: WordPart | undefined): Reference | undefined {
  if (part?.type === "SimpleExpansion") return { parameter: part.text.slice(1) };
  return part?.type === "ParameterExpansion" ? part : undefined;
}

/** The words of `$@` or `${NAME[@]}`. `${NAME[@]+"${NAME[@]}"}` is the idiom for an array that may be empty. */
function arrayOf({ parameter, index, prefix, operation }: Reference, { variables }: State) {
  const isWhole = /^[@*]$/.test(index?.text ?? parameter) && !prefix;
  const isIdiom = operation?.type === "Default" && operation.operand.text.includes(`{${parameter}[@]}`);
  if (!isWhole || (operation && !isIdiom)) return undefined;
  return wordsOf(variables.get(parameter === "*" ? "@" : parameter) ?? referenceTo(parameter));
}

function variableOf(reference: Reference, expansion: Expansion): Located | undefined {
  const { state } = expansion;
  const { parameter: name, operation, index, prefix } = reference;
  const array = arrayOf(reference, state);
  if (array) return concat(array, " ");
  const positional = wordsOf(state.variables.get("@"));
  const isCounted = positional.every(({ origins }) => !origins[0]?.isUnknown);
  if (index || prefix || (/^(?:#|\d+)$/.test(name) && !isCounted)) return undefined;
  if (name === "#") return fixed(`${positional.length}`);
  const [stated] = /^\d+$/.test(name)
    ? wordsOf(positional[Number(name) - 1])
    : wordsOf(state.variables.get(name));
  // The name of a variable that holds a command's output is shorter, and a trial's shell can fill it in.
  const isOutput =
    stated && !isKnown(stated) && RUNS_A_COMMAND.test(stated.text) && !/(?:^|\s)--/.test(knownIn(stated));
  const value = isOutput ? referenceTo(name) : stated && withoutSecretValue(name, stated);
  if (!operation) return value ?? referenceTo(name);
  if (operation.type !== "Default") return undefined;
  const result = withOperator(
    name,
    value,
    operation.operator,
    expandString(operation.operand, expansion),
    state,
  );
  if (operation.operator.endsWith("=")) state.variables.set(name, result);
  return result;
}

const knownIn = ({ text, origins }: Located) =>
  text.replaceAll(/./gs, (one, at) => (origins[at]?.isUnknown ? "?" : one));

function piecesOf(part: WordPart, expansion: Expansion, isQuoted: boolean): Piece[] {
  const written = slice(expansion.source, part.pos, part.end);
  switch (part.type) {
    case "Literal":
      return [isQuoted ? inDoubleQuotes(written) : outsideQuotes(written)];
    case "SingleQuoted":
      return [inSingleQuotes(slice(written, 1, -1))];
    case "DoubleQuoted":
    case "LocaleString":
      return [fixed(""), ...part.parts.flatMap((inner) => piecesOf(inner, expansion, true))];
    case "AnsiCQuoted":
      return [inPlaceOf(written, fixed(part.value))];
    case "Glob":
      return [written];
  }
  // Backticks around a comment are how people annotate a continued line.
  if (part.type === "CommandExpansion" && part.script?.commands.length === 0)
    return [{ ...fixed(""), splits: !isQuoted }];
  if (part.type === "CommandExpansion" && part.script && !part.script.source)
    expansion.substitute(part.script);
  const reference = referenceIn(part);
  // An outer layer may have left `${NAME}` for a value that it did not know, which is not this shell's to fill in.
  if (reference && written.origins[0]?.isUnknown) return [written];
  const isSplitOtherwise = !isQuoted && expansion.state.variables.has("IFS");
  const value = (reference && !isSplitOtherwise && variableOf(reference, expansion)) || unknown(part.text);
  // Several words are edited where the script assigns them; one word is edited where it is used.
  const here = inPlaceOf(isQuoted ? inDoubleQuotes(written) : written, value);
  const keepsPlace = /\s/.test(knownIn(value)) && value.origins.some(({ writer }) => writer);
  return [{ ...(keepsPlace ? value : here), splits: !isQuoted }];
}

function piecesOfWord({ parts, pos, end }: SyntaxWord, expansion: Expansion): Piece[] {
  const literal = () => [outsideQuotes(slice(expansion.source, pos, end))];
  return parts?.flatMap((part) => piecesOf(part, expansion, false)) ?? literal();
}

/** As in an assignment, where nothing is split. */
export const expandString = (word: SyntaxWord, expansion: Expansion): Located =>
  concat(piecesOfWord(word, expansion));

/** The words that a list of written words becomes. */
export function expandWords(words: readonly SyntaxWord[], expansion: Expansion): Word[] {
  const ranges = words.map(({ pos, end }) => ({ start: pos, end }));
  return editsAt(expansion.source, ranges).flatMap((edits, i) => {
    const word = words[i] as SyntaxWord;
    const [outer, ...others] = word.parts ?? [];
    const inner = outer?.type === "DoubleQuoted" ? outer.parts : [outer];
    const only = others.length === 0 && inner.length === 1 ? referenceIn(inner[0]) : undefined;
    const array = only && arrayOf(only, expansion.state);
    const keepsWords =
      outer?.type === "DoubleQuoted"
        ? word.text.includes("@")
        : array?.every(({ text }) => /^\S+$/.test(text));
    const fields = array && keepsWords ? array : fieldsOf(piecesOfWord(word, expansion));
    const [first] = fields;
    if (first && fields.length === 1 && !array)
      return {
        text: first.text,
        origins: first.origins,
        ...edits,
        ...(only && atAssignment(only, expansion)),
      };
    if (only?.parameter === "@") return fields;
    // New words go into the command itself, since the last assignment may stand in a branch.
    return fields.map((field, k) => (k < fields.length - 1 ? field : { ...field, append: edits.append }));
  });
}

/** A variable that is set to a literal and used once is changed where it is set, so the script keeps its shape. */
function atAssignment({ parameter, operation }: Reference, { source, state }: Expansion) {
  const value = state.variables.get(parameter);
  if (!value || isArray(value) || operation || state.exported.has(parameter) || !/^\w+$/.test(parameter))
    return {};
  const [{ start = 0, writer } = {}, end] = [value.origins[0], value.origins.at(-1)?.end];
  const isUsedOnce = source.text.match(new RegExp(`\\b${parameter}\\b`, "g"))?.length === 2;
  if (!isUsedOnce || !/^[\d.]+$/.test(value.text) || writer?.file.slice(start, end) !== value.text) return {};
  return { replace: editsAt(value, [{ start: 0, end: value.text.length }], bare)[0]?.replace };
}

function fieldsOf(pieces: readonly Piece[]): Word[] {
  const whole = concat(pieces);
  const mask = pieces
    .map((piece) => (piece.splits ? knownIn(piece) : "?".repeat(piece.text.length)))
    .join("");
  const ranges = [...mask.matchAll(/\S+/g)].map(
    ({ index, 0: field }): Span => ({ start: index, end: index + field.length }),
  );
  if (ranges.length === 0) return pieces.every(({ splits }) => splits) ? [] : [fixed("")];
  return editsAt(whole, ranges, bare).map((edits, i) => ({
    ...slice(whole, ranges[i]?.start ?? 0, ranges[i]?.end),
    ...edits,
  }));
}
