/**
 * What a server receives for a word of its manifest. Kubernetes or Compose fills in its variables first, and then a
 * shell may. A variable whose value is unknown or secret is left as `${NAME}`, as a study's engine would write it.
 */
import { attempt, escapeRegExp, mapValues, omitBy } from "es-toolkit";
import { split } from "shlex";
import { secretsIn } from "../io/secrets.js";
import { type Container, fieldAt, listAt } from "./containers.js";
import type { Word } from "./words.js";

export type Variables = Readonly<Record<string, string>>;

/** What a shell would replace with a command's output. */
export const RUNS_A_COMMAND = /\$\(|`/;
const SHELL_FORMS = String.raw`\$(?<name>[A-Za-z_]\w*)|\$\{(?<braced>[A-Za-z_]\w*)(?::?-(?<fallback>[^{}]*)|:?\?[^{}]*)?\}`;
const COMPOSE_VARIABLE = new RegExp(String.raw`\$\$|${SHELL_FORMS}`, "g");
const SHELL_VARIABLE = new RegExp(SHELL_FORMS, "g");

/** `isSet` tells of a variable whose value is hidden, so that its fallback does not apply. */
function filled(text: string, pattern: RegExp, known: Variables, isSet = (_name: string) => false): string {
  const open = omitBy(known, (value, name) => secretsIn({ [name]: value }).length > 0);
  return text.replaceAll(pattern, (written, ...rest) => {
    if (written === "$$") return "$";
    const { braced, name = braced, fallback } = rest.at(-1);
    if (Object.hasOwn(open, name)) return open[name];
    return fallback === undefined || Object.hasOwn(known, name) || isSet(name) ? `\${${name}}` : fallback;
  });
}

/** Lines of `NAME=value`, as in the `.env` beside a Compose file. */
export function dotEnv(text: string): Variables {
  const lines = [...text.matchAll(/^(?:export +)?(\w+) *= *(?:"(.*)"|'(.*)'|(.*?))(?: +#.*)? *$/gm)];
  return Object.fromEntries(lines.map(([, name, ...values]) => [name, values.find(Boolean) ?? ""]));
}

/** `before` holds the words of a script that precede the server's, among which are its assignments. */
export function expanderOf(
  { format, env, fields }: Container,
  besideFile: Variables,
  before: readonly Word[] | undefined,
): (word: Word) => string[] {
  // Kubernetes leaves what it does not know to the shell, for which $(hostname) is a command.
  const declared = listAt(fields, ["env"]).map((entry) => escapeRegExp(`${fieldAt(entry, ["name"])}`));
  const names = before ? [String.raw`[A-Z_][A-Z\d_]*`, ...declared].join("|") : String.raw`[A-Za-z_]\w*`;
  const podVariable = new RegExp(String.raw`\$\$|\$\((?<name>${names})\)`, "g");
  const byFormat = (text: string) =>
    format === "compose" ? filled(text, COMPOSE_VARIABLE, besideFile) : filled(text, podVariable, env);
  const inShell = mapValues(env, byFormat);
  const mayComeFromElsewhere = (name: string) =>
    Boolean(fields.envFrom ?? fields.env_file) || declared.includes(name);
  const byShell = (text: string) => filled(text, SHELL_VARIABLE, inShell, mayComeFromElsewhere);
  for (const { text } of before ?? []) {
    const [, name, value = ""] = /^(\w+)=(.*)$/s.exec(text) ?? [];
    if (!name) continue;
    const assigned = byShell(byFormat(value));
    inShell[name] = RUNS_A_COMMAND.test(assigned) ? `\${${name}}` : assigned;
  }
  return ({ text, inScript }) => {
    const once = byFormat(text);
    const value = before && inScript && inScript.quote !== "'" ? byShell(once) : once;
    const isSplit = inScript?.quote === "" && /^\$+[\w({]/.test(text) && !value.startsWith("$");
    return isSplit ? (attempt(() => split(value))[1] ?? [value]) : [value];
  };
}
