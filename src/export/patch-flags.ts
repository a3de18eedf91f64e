/** The edits that give a user's own command the `wanted` flags, and rid it of those whose names are `stale`. */

import { commandOf, type DeployedServer } from "../deployment/server.js";
import { familyOf, ownLength, wordsIn } from "../deployment/server-command.js";
import type { Edit, Word } from "../deployment/words.js";
import type { Cell } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { splitFlags } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES } from "../engines/registry.js";
import { isSameFlag } from "./judged-flags.js";

/** A flag as the server receives it, and the file's words for it. */
interface Placed extends WrittenFlag {
  readonly source: readonly Word[];
}

function placedFlags({ kind, args, expand }: DeployedServer): Placed[] {
  const texts = args.map((word) => {
    const [only, ...more] = expand(word);
    // A variable that holds several flags ends the one before it, and is never edited.
    return only === undefined || more.length > 0 ? "--several" : only;
  });
  const words = [...args];
  return splitFlags(ENGINES[kind].flags, texts).flatMap((group) => {
    const source = words.splice(0, group.words.length).slice(0, ownLength(kind, group));
    return splitFlags(ENGINES[kind].flags, group.words.slice(0, source.length)).map((flag) => ({
      ...flag,
      source,
    }));
  });
}

function isStale(flag: WrittenFlag, wanted: readonly WrittenFlag[], stale: readonly string[]): boolean {
  if (wanted.some(({ name }) => name === flag.name)) return false;
  const isOtherForm = ({ name }: WrittenFlag) => familyOf({ name }) === familyOf(flag) && !name.includes(".");
  return stale.includes(flag.name) || wanted.some(isOtherForm);
}

/** The next change, or undefined when the command is right. */
export function flagEdit(
  server: DeployedServer,
  wanted: readonly WrittenFlag[],
  stale: readonly string[],
): Edit | undefined {
  const { kind, args, program = [] } = server;
  const placed = placedFlags(server).filter(({ name }) => name !== "");
  // Both formats read $$ as a dollar.
  const literal = (text: string) => text.split("$").join("$$");
  for (const flag of wanted) {
    const [value] = flag.values;
    const differing = placed.find((other) => other.name === flag.name && !isSameFlag(other, flag));
    if (differing) {
      const [name, old] = differing.source as [Word, Word?];
      if (value === undefined) return old?.remove() ?? name.replace(flag.name);
      return (
        old?.replace(literal(value)) ?? name.replace(`${name.text.replace(/=.*/s, "")}=${literal(value)}`)
      );
    }
    const opposite = placed.find(
      (other) => value === undefined && other.name !== flag.name && familyOf(other) === familyOf(flag),
    );
    if (opposite) return opposite.source[0]?.replace(flag.name);
    if (placed.some(({ name }) => name === flag.name) || isIdle(kind, flag, server)) continue;
    const inline = placed.filter(({ words }) => words[0]?.includes("="));
    const isInline =
      value !== undefined && inline.length * 2 > placed.filter(({ values }) => values.length > 0).length;
    const words = (isInline ? [`${flag.name}=${value}`] : flag.words).map(literal);
    return (args.at(-1) ?? program.at(-1))?.append(words, placed.at(-1)?.source[0]);
  }
  // The value goes first, so that it is never left to another flag.
  return placed
    .find((flag) => isStale(flag, wanted, stale))
    ?.source.at(-1)
    ?.remove();
}

/** A layout of 1 that the command leaves out need not be written, unless words that cannot be seen might set it. */
function isIdle(kind: DeployedServer["kind"], flag: WrittenFlag, server: DeployedServer): boolean {
  const knobs: Cell = readFlags(ENGINES[kind].flags, flag.words);
  const { flags } = commandOf(server);
  const isOpen =
    flags.some(({ name }) => name === "--config" || name === flag.name) ||
    wordsIn(flags).some((word) => /^\$\{\w+\}$/.test(word));
  return !isOpen && ["tp", "pp", "dp"].some((knob) => knobs[knob] === 1);
}

/** A flag that the server would still get wrong. Of two with one name, the last counts. */
export function wrongFlag(
  server: DeployedServer,
  wanted: readonly WrittenFlag[],
  stale: readonly string[],
): WrittenFlag | undefined {
  const { flags } = commandOf(server);
  const isOverridden = (flag: WrittenFlag) =>
    !isSameFlag(flag, flags.findLast(({ name }) => name === flag.name) ?? flag);
  return flags.find((flag) => isStale(flag, wanted, stale)) ?? wanted.find(isOverridden);
}
