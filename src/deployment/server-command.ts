/** A user's own command for a server, taken apart: its model, the flags that a study tunes, and the others. */
import { isDeepStrictEqual } from "node:util";
import { attempt, difference, findKey, maxBy, memoize, range } from "es-toolkit";
import { canonical, knobOf } from "../domain/knobs.js";
import type { Cell } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { flagNamesOf, knobOfFlag, longName, splitFlags } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { setupKeyOf } from "../import/settings.js";
import { HIDDEN, redact } from "../io/secrets.js";

export interface ServerCommand {
  readonly kind: EngineName;
  readonly model?: string;
  /** Without the model. */
  readonly flags: readonly WrittenFlag[];
}

const KINDS = Object.keys(ENGINES) as EngineName[];
const MODEL_FLAG = /^(?:--model(?:-path|-id)?|--hf-repo|-m|-hf)$/;
const ADDRESS_FLAG = /^--(?:host|port|uds)$/;
/** Flags that are no knobs and take no value, by the conventions of the engines' names. */
const SWITCH =
  /^--(?:(?:no|enable|disable|enforce|trust|use|skip)-(?!.*-for-endpoints$).*|.*-(?:only|metrics|lb)|headless|async-scheduling|allow-credentials)$/;
/** Programs of other products that run an engine and take its flags, beside some of their own. */
const HOSTS: readonly (readonly [RegExp, EngineName])[] = [
  [/^(?:dynamo\.vllm|huggingfaceserver)$/, "vllm"],
  [/^dynamo\.sglang$/, "sglang"],
];

export interface Program {
  readonly kind: EngineName;
  /** How many words it takes, wrappers included. */
  readonly length: number;
  /** It is not the engine's own. */
  readonly isHost: boolean;
}

/** The engine whose program `words` start with. */
export function programIn(words: readonly string[]): Program | undefined {
  const at = (word: string, i: number): Program | undefined => {
    const hosted = HOSTS.find(([name]) => name.test(word))?.[1];
    const kind = hosted ?? findKey(ENGINES, ({ starts }) => starts.test(`${words[i - 1] ?? ""} ${word}`));
    return kind && !/\s/.test(word) ? { kind, length: i + 1, isHost: hosted !== undefined } : undefined;
  };
  return words.map(at).findLast(Boolean);
}

export const mentionsProgram = (text: string): boolean => programIn(text.split(/[\s"',[\]]+/)) !== undefined;

export const isModelFlag = ({ name }: WrittenFlag): boolean => MODEL_FLAG.test(name);

export const knownFlagsOf = memoize(
  (kind: EngineName) =>
    new Set(
      ENGINES[kind].flags.known
        .trim()
        .split(/\s+/)
        .map((name) => `--${name}`),
    ),
);

/** The engine that knows most of the words by a name of its own. Of equals, the first. */
export function engineSpelling(words: readonly string[]): EngineName {
  const known = (kind: EngineName) => {
    const { flags } = ENGINES[kind];
    const own = Object.values(flags.names);
    return splitFlags(flags, words).filter(({ name }) => own.includes(name.replace("--no-", "--"))).length;
  };
  return maxBy(KINDS, known) as EngineName;
}

/** Python's argparse takes any unambiguous beginning of a flag, such as `--tensor-parallel`. */
function unabbreviated(kind: EngineName, word: string): string {
  const [, written = "", rest = ""] = /^(--[a-z][\w-]*)(=.*)?$/s.exec(word) ?? [];
  const [name, known] = [longName(ENGINES[kind].flags, written), knownFlagsOf(kind)];
  if (written === "" || known.has(name)) return word;
  const [only, other] = [...known].filter((flag) => flag.startsWith(name));
  const knob = only && !other ? knobOfFlag(ENGINES[kind].flags, only) : "";
  // A baseline may also describe itself, with `--gpu h100`.
  return knobOf(knob) && (setupKeyOf(written) ?? knob) === knob ? only + rest : word;
}

/** How many of a group's words are the flag's own. A word after a switch, or after a number, is the model's name. */
function ownLength(kind: EngineName, { name, words, values }: WrittenFlag): number {
  const type = knobOf(knobOfFlag(ENGINES[kind].flags, name.replace(/^--no-/, "--")))?.type;
  const isSwitch = (type ? type === "flag" : SWITCH.test(name)) && !/^(?:true|false)$/i.test(values[0] ?? "");
  if (name === "" || isSwitch || words[0]?.includes("=")) return name === "" ? 0 : 1;
  const takesOne = type !== undefined || MODEL_FLAG.test(name) || ADDRESS_FLAG.test(name);
  return takesOne ? Math.min(2, words.length) : words.length;
}

/** Each flag with the index of its first word, and the indices of the words that belong to no flag. */
export function groupFlags(kind: EngineName, args: readonly string[]) {
  const spelling = ENGINES[kind].flags;
  const flags: (WrittenFlag & { at: number })[] = [];
  const stray: number[] = [];
  let at = 0;
  for (const group of splitFlags(
    spelling,
    args.map((word) => unabbreviated(kind, word)),
  )) {
    const own = ownLength(kind, group);
    flags.push(...splitFlags(spelling, group.words.slice(0, own)).map((flag) => ({ ...flag, at })));
    stray.push(...range(at + own, at + group.words.length));
    at += group.words.length;
  }
  return { flags, stray };
}

export function serverCommand(kind: EngineName, args: readonly string[]): ServerCommand {
  const { flags, stray } = groupFlags(kind, args);
  return {
    kind,
    model: flags.findLast(isModelFlag)?.values[0] ?? args[stray[0] ?? -1],
    flags: flags.filter((flag) => !isModelFlag(flag)).map(({ at: _, ...flag }) => flag),
  };
}

export function isSameFlag(a: WrittenFlag, b: WrittenFlag): boolean {
  const meaning = ({ values }: WrittenFlag) =>
    values.map((text) => attempt(() => JSON.parse(text))[1] ?? text);
  return a.name === b.name && isDeepStrictEqual(meaning(a), meaning(b));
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

/** Each key or token is replaced by a reference to a variable of the flag's name: `${API_KEY}`, `${API_KEY_2}`. */
export function withoutSecret(flag: WrittenFlag): WrittenFlag {
  const variable = flag.name.replace(/^-+/, "").replaceAll(/\W/g, "_").toUpperCase();
  const isSecret = (value: string, line = `${flag.name} ${value}`) =>
    !/^\$\{\w+\}$/.test(value) && (redact(line, []) !== line || value.includes(HIDDEN));
  if (!flag.values.some((value) => isSecret(value))) return flag;
  const values = flag.values.map((value, i) =>
    isSecret(value) ? `\${${variable}${i > 0 ? `_${i + 1}` : ""}}` : value,
  );
  return { name: flag.name, values, words: [flag.name, ...values] };
}
