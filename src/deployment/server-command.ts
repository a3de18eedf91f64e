/** A user's own command for a server, taken apart: its model, the flags that a study tunes, and the others. */
import { difference, findKey, maxBy } from "es-toolkit";
import { canonical, knobOf } from "../domain/knobs.js";
import type { Cell } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { flagNamesOf, knobOfFlag, splitFlags } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { redact } from "../io/secrets.js";

export interface ServerCommand {
  readonly kind: EngineName;
  readonly model?: string;
  /** Without the model. */
  readonly flags: readonly WrittenFlag[];
}

const KINDS = Object.keys(ENGINES) as EngineName[];
const MODEL_FLAG = /^(?:--model(?:-path)?|--hf-repo|-m|-hf)$/;
const ADDRESS_FLAG = /^--(?:host|port|uds)$/;

/** The engine whose program `words` start with, and how many words that takes, wrappers included. */
export function programIn(words: readonly string[]): { kind: EngineName; length: number } | undefined {
  const kindAt = (i: number) =>
    findKey(ENGINES, ({ starts }) => starts.test(`${words[i - 1] ?? ""} ${words[i]}`));
  const last = words.findLastIndex((_, i) => kindAt(i));
  return last < 0 ? undefined : { kind: kindAt(last) as EngineName, length: last + 1 };
}

/** The engine that knows most of the words by a name of its own. Of equals, the first. */
export function engineSpelling(words: readonly string[]): EngineName {
  const known = (kind: EngineName) => {
    const { flags } = ENGINES[kind];
    const own = Object.values(flags.names);
    return splitFlags(flags, words).filter(({ name }) => own.includes(name.replace("--no-", "--"))).length;
  };
  return maxBy(KINDS, known) as EngineName;
}

/** How many of a group's words are the flag's own. A word after a switch, or after a number, is the model's name. */
export function ownLength(kind: EngineName, { name, words, values }: WrittenFlag): number {
  const type = knobOf(knobOfFlag(ENGINES[kind].flags, name.replace(/^--no-/, "--")))?.type;
  if (type === undefined && name !== "--trust-remote-code") return words.length;
  const isSwitch = (type ?? "flag") === "flag" && !/^(?:true|false)$/i.test(values[0] ?? "");
  return isSwitch || words[0]?.includes("=") ? 1 : Math.min(2, words.length);
}

export function serverCommand(kind: EngineName, args: readonly string[]): ServerCommand {
  const spelling = ENGINES[kind].flags;
  const groups = splitFlags(spelling, args);
  const stray = groups.flatMap((group) => group.words.slice(group.name ? ownLength(kind, group) : 0));
  const flags = groups
    .filter(({ name }) => name !== "" && !MODEL_FLAG.test(name))
    .flatMap((group) => splitFlags(spelling, group.words.slice(0, ownLength(kind, group))));
  return { kind, model: groups.findLast(({ name }) => MODEL_FLAG.test(name))?.values[0] ?? stray[0], flags };
}

export const wordsIn = (flags: readonly WrittenFlag[]): string[] => flags.flatMap(({ words }) => words);

export const spansNodes = ({ flags }: ServerCommand): boolean =>
  flags.some(({ name, values }) => name === "--nnodes" && values[0] !== "1");

/** One name for a switch and its off form, and for a JSON flag and its keys. */
export const familyOf = ({ name }: { name: string }): string =>
  name.replace(/^--no-/, "--").replace(/\..*/s, "");

/** The flags of the knobs that `cell` names, and of those that it turns off with their feature. */
export function tunedFlags({ kind, flags }: ServerCommand, cell: Cell): WrittenFlag[] {
  const spelling = ENGINES[kind].flags;
  const read = (groups: readonly WrittenFlag[]) => readFlags(spelling, wordsIn(groups));
  const stated = read(flags);
  const idle = difference(Object.keys(canonical(stated)), Object.keys(canonical({ ...stated, ...cell })));
  const knobs = [...Object.keys(cell), ...idle];
  const names = knobs.flatMap((knob) => flagNamesOf(spelling, knob));
  // One key of a JSON flag may be a knob, as the method is in --speculative-config.method.
  const bears = (flag: WrittenFlag) => knobs.some((knob) => knob in read([flag]));
  return flags.filter(
    (flag) => [flag.name, familyOf(flag)].some((name) => names.includes(name)) || bears(flag),
  );
}

/** The rest, but for where the server listens. */
export function untunedFlags(command: ServerCommand, cell: Cell): WrittenFlag[] {
  return difference(command.flags, tunedFlags(command, cell)).filter(({ name }) => !ADDRESS_FLAG.test(name));
}

/** A key or a token is replaced by a reference to the variable of the flag's name: `${API_KEY}`. */
export function withoutSecret(flag: WrittenFlag): WrittenFlag {
  const line = [flag.name, ...flag.values.filter((value) => !/^\$\{\w+\}$/.test(value))].join(" ");
  if (redact(line, []) === line && !line.includes(redact("hidden", ["hidden"]))) return flag;
  const value = `\${${flag.name.replace(/^-+/, "").replaceAll(/\W/g, "_").toUpperCase()}}`;
  return { name: flag.name, values: [value], words: [flag.name, value] };
}
