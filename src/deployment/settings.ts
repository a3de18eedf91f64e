/**
 * A server's settings, wherever they stand: among the words of a command, or as the entries of a mapping. Both are
 * read as the engine's flags, and each flag knows the edits that change it.
 */
import { attempt, findKey } from "es-toolkit";
import type { WrittenFlag } from "../engines/engine.js";
import { splitFlags } from "../engines/flags.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { canonicalKey, kindOf, parseSetting } from "../import/settings.js";
import { isObject } from "../io/json.js";
import type { Edit, Located } from "./located.js";
import { familyOf, groupFlags, isModelFlag } from "./server-command.js";
import { NAMES_FLAGS } from "./variables.js";
import { textsOf, type Word } from "./words.js";
import type { Field } from "./yaml-field.js";

/** An edit is one step, after which the file is read again. It is undefined where it cannot be made with certainty. */
export interface Setting extends WrittenFlag {
  readonly place?: string;
  /** To another value, or from a switch to its off form. */
  change(flag: WrittenFlag): Edit | undefined;
  remove(): Edit | undefined;
}

export interface Settings {
  readonly flags: readonly Setting[];
  readonly model?: string;
  /** Words that the file does not state, where flags may stand. */
  readonly unseen?: readonly Located[];
  /** Words beside the model that belong to no flag, which the engine would refuse. A template's syntax reads as these. */
  readonly stray?: readonly string[];
  /** For a product's keys that not every release hands to the engine, or that only size its pods. */
  readonly reachesEngine?: "perhaps" | "never";
  add(flag: WrittenFlag): Edit | undefined;
}

const isUnstated = ({ text, origins }: Located) =>
  origins[0]?.isUnknown === true || /^(?:\$[\w{(]|\{[{%])/.test(text);

/** A word that is not stated passes for a flag's value or the model, unless its place or its name says otherwise. */
export function unseenIn(kind: EngineName, words: readonly Located[], hasModel: boolean): Located[] {
  const { flags, stray } = groupFlags(kind, textsOf(words));
  const modelAt =
    hasModel || flags.some(isModelFlag) || stray.some((i) => !isUnstated(words[i] as Located))
      ? -1
      : stray[0];
  return words.filter((word, i) => {
    if (/^--?[\w.-]*[$`]/.test(word.text)) return true;
    const isValue = flags.some(({ at, words: own }) => own.length > 1 && i === at + 1);
    const soundsLikeFlags =
      NAMES_FLAGS.test(word.text) || /(?:^|\s)--[a-z]/.test(word.origins[0]?.holds ?? "");
    return isUnstated(word) && (soundsLikeFlags || !(isValue || i === modelAt));
  });
}

export interface Arguments {
  readonly words: readonly Word[];
  /** Adds words where there are none yet. */
  addFirst?(texts: readonly string[]): Edit | undefined;
  /** The product names the model by a key of its own. */
  readonly hasModel?: boolean;
}

export function argumentSettings(
  kind: EngineName,
  { words: all, addFirst, hasModel = false }: Arguments,
): Settings {
  const unseen = unseenIn(kind, all, hasModel);
  const words = all.filter((word) => !unseen.includes(word));
  const { flags, stray } = groupFlags(kind, textsOf(words));
  const settings = flags
    .filter((flag) => !isModelFlag(flag))
    .map(({ at, ...flag }): Setting => {
      const [name, ...values] = words.slice(at, at + flag.words.length) as [Word, ...Word[]];
      return {
        ...flag,
        change({ name: wanted, values: [value] }) {
          if (values.length > (value === undefined ? 0 : 1)) return values.at(-1)?.remove?.();
          if (value === undefined) return name.replace?.(wanted);
          return values[0]
            ? values[0].replace?.(value)
            : name.replace?.(`${name.text.replace(/=.*/s, "")}=${value}`);
        },
        remove() {
          // The value goes first, so that it is never left to another flag; before the model, both go at once.
          const [first, last] = [name.remove?.(), (values.at(-1) ?? name).remove?.()];
          const isBeforeModel = values.length === 1 && stray.includes(at + 2);
          return isBeforeModel && first && last && first.end === last.start
            ? { ...first, end: last.end, text: first.text + last.text }
            : last;
        },
      };
    });
  return {
    flags: settings,
    model: flags.findLast(isModelFlag)?.values[0] ?? words[stray[0] ?? -1]?.text,
    unseen,
    stray: textsOf(words)
      .filter((_, i) => stray.includes(i))
      .slice(flags.some(isModelFlag) ? 0 : 1),
    add({ name, values: [value], words: written }) {
      const valued = flags.filter(({ values }) => values.length > 0);
      const inline = valued.filter((flag) => flag.words.length === 1);
      const texts = value !== undefined && inline.length * 2 > valued.length ? [`${name}=${value}`] : written;
      return all.length > 0 ? all.at(-1)?.append?.(texts, words[flags.at(-1)?.at ?? -1]) : addFirst?.(texts);
    },
  };
}

/** Flags that a product adds, and that its file cannot change. */
export function fixedSettings(kind: EngineName, words: readonly string[]): Settings {
  const none = () => undefined;
  return {
    flags: splitFlags(ENGINES[kind].flags, words).map((flag) => ({ ...flag, change: none, remove: none })),
    add: none,
  };
}

/**
 * How a mapping's keys are spelt: a product's own keys with the flag of each, the engine's flags as in its config
 * file, or its Python arguments.
 */
export type Keys = Readonly<Record<string, string>> | "flags" | "arguments";

export function mappingSettings(kind: EngineName, mapping: Field, keys: Keys): Settings {
  const entries = mapping.children.filter(
    ({ key, exists }) => exists && (!isObject(keys) || Object.hasOwn(keys, key)),
  );
  const hasUnderscores = keys === "arguments" || entries.some(({ key }) => /_/.test(`${key}`));
  /** The key and the value that give a flag. Older releases of vLLM drop a `false` from a config file, and mangle a mapping. */
  const entryOf = ({ name, values: [text] }: WrittenFlag, old?: Field): [string | undefined, unknown] => {
    const own = keys === "flags" ? name : name.replace(/^--no-/, "--");
    const spelt = hasUnderscores
      ? own.slice(2).replace(/^[^.]*/, (head) => head.replaceAll("-", "_"))
      : own.slice(2);
    const key = isObject(keys)
      ? findKey(keys, (flag) => flag === own)
      : /^--[^.]*$/.test(own) || keys === "flags"
        ? spelt
        : undefined;
    if (text === undefined) return [key, own === name];
    const json = attempt(() => JSON.parse(text))[1];
    const isNative =
      typeof json === "number" || (isObject(json) && (keys === "arguments" || isObject(old?.value)));
    return [key, isNative ? json : text];
  };
  const flags = entries.flatMap((entry) => {
    const name = isObject(keys) ? `${keys[entry.key]}` : `--${entry.key}`;
    return splitFlags(ENGINES[kind].flags, wordsOfEntry(name, entry)).map(
      (flag): Setting => ({
        ...flag,
        place: entry.place,
        change(wanted) {
          const [key, value] = entryOf(wanted, entry);
          const isOtherForm =
            keys === "flags" && wanted.name.startsWith("--no-") !== /^no[-_]/.test(`${entry.key}`);
          return isOtherForm && key && familyOf(wanted) === familyOf(flag)
            ? entry.rename(key)
            : entry.set(value);
        },
        remove: () => (entry.value === true && keys !== "flags" ? entry.set(false) : entry.remove()),
      }),
    );
  });
  return {
    flags: flags.filter((flag) => !isModelFlag(flag)),
    model: flags.findLast(isModelFlag)?.values[0],
    add(flag) {
      const [key, value] = entryOf(flag);
      return key === undefined ? undefined : mapping.at(key).set(value);
    },
  };
}

function wordsOfEntry(name: string, { value, place }: Field): string[] {
  const isSwitch = kindOf(canonicalKey(name)) === "flag";
  const setting = isSwitch ? parseSetting(name, `${value}`, place)[1] : value;
  if (typeof setting === "boolean")
    return setting ? [name] : /^--no[-_]/.test(name) ? [] : [`--no-${name.slice(2)}`];
  const texts = [setting].flat().map((item) => (isObject(item) ? JSON.stringify(item) : String(item)));
  return texts.length > 0 ? [name, ...texts] : [];
}
