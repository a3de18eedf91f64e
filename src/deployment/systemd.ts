/** The command and the variables of a systemd service. */
import { InputError } from "../domain/errors.js";
import { bareContainer, type Container } from "./containers.js";
import { fixed, inPlaceOf, type Located, quoted, rewritten, slice, unknown, wholeFile } from "./located.js";
import { type Manifest, placeIn } from "./manifest.js";
import { escapeDollars, variableOf } from "./variables.js";
import { splitWords, type Word } from "./words.js";

/** A comment may stand between the lines of one setting. */
const CONTINUATION = /\\\n(?:[ \t]*[#;].*\n)*/g;
const SETTING = /^[ \t]*(?:\[(?<section>.*)\]|(?<key>\w+)[ \t]*=[ \t]*(?<value>.*))/dgm;

/** systemd reads a backslash as an escape even in single quotes. */
function spell(texts: readonly string[]): string {
  const word = (text: string) =>
    /^[\w@%+=:,./-]+$/.test(text) ? text : /['\\]/.test(text) ? JSON.stringify(text) : `'${text}'`;
  return texts.map(word).join(" ");
}

function wordsIn(value: Located): Word[] {
  const specified = rewritten(value, /%[%a-zA-Z]/g, ([written]) =>
    written === "%%" ? "%" : unknown(`\${${written[1]}}`),
  );
  return splitWords(
    quoted(specified, (text) => escapeDollars(text).replaceAll("%", "%%")),
    spell,
  );
}

export function serviceIn(manifest: Manifest): Container {
  const joined = {
    ...wholeFile(manifest.text),
    text: manifest.text.replaceAll(CONTINUATION, ({ length }) => " ".repeat(length)),
  };
  const settings = new Map<string, Located[]>();
  let section = "";
  for (const { groups = {}, indices } of joined.text.matchAll(SETTING)) {
    section = groups.section ?? section;
    const [start = 0, end] = indices?.groups?.value ?? [];
    // An empty value clears the list, as a drop-in file does before its own command.
    if (section === "Service" && groups.key)
      settings.set(
        groups.key,
        groups.value?.trim() ? [...(settings.get(groups.key) ?? []), slice(joined, start, end)] : [],
      );
  }
  const [command, other] = settings.get("ExecStart") ?? [];
  if (!command || other)
    throw new InputError(
      `${manifest.path} has ${other ? "several" : "no"} ExecStart; give a unit whose one command starts the server`,
    );

  // An EnvironmentFile overrides Environment, so beside one no value is certain.
  const isOpen = Boolean(settings.get("EnvironmentFile")?.length);
  const assignments = (settings.get("Environment") ?? []).flatMap(wordsIn);
  const variables = new Map(
    assignments.map((word) => {
      const name = word.text.replace(/=.*/s, "");
      return [name, isOpen ? unknown(`\${${name}}`) : slice(word, name.length + 1)];
    }),
  );
  const scope = { variables, isOpen };
  const words = wordsIn(slice(command, /^[-@:+!]*/.exec(command.text)?.[0].length ?? 0)).flatMap(
    (word): Word[] => {
      // Only `$NAME` as a word of its own is split.
      const alone = /^\$(\w+)$/.exec(word.text)?.[1];
      const parts = alone ? splitWords(variableOf(alone, scope)) : [];
      if (alone && parts.length !== 1)
        return parts.map((part) => ({ ...inPlaceOf(fixed(""), part), append: word.append }));
      const filled = rewritten(word, /\$\$|\$\{(\w+)\}/g, ([, name]) =>
        name ? variableOf(name, scope) : "$",
      );
      return [{ ...word, ...(parts[0] ? inPlaceOf(word, parts[0]) : filled) }];
    },
  );
  return { ...bareContainer("server", placeIn(manifest, command.origins[0]?.start)), scope, words };
}
