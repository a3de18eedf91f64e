/**
 * The variables that Kubernetes, Compose and systemd fill in before a program starts. One whose value is unknown or
 * secret is spelt `${NAME}`, as a study's engine would write it.
 */
import { secretsIn } from "../io/secrets.js";
import { fixed, isKnown, type Located, quoted, rewritten, unknown } from "./located.js";

export interface Scope {
  readonly variables: ReadonlyMap<string, Located>;
  /** More variables come from something that the file only names, so no fallback can be trusted. */
  readonly isOpen?: boolean;
  /** The program inherits the environment of whoever starts it. */
  readonly isInherited?: boolean;
  /** The text of a file that the program can read, where the manifest holds it. */
  fileAt?(path: string): Located | undefined;
}

/** What a shell would replace with a command's output. */
export const RUNS_A_COMMAND = /\$\(|`/;
/** The names under which people pass more flags: `EXTRA_ARGS`, `VLLM_OPTS`. */
export const NAMES_FLAGS = /(?:^|[\W_])(?:extra|args|arguments|flags|opts|options|params)(?![a-z])/i;

export const referenceTo = (name: string, holds?: string): Located => unknown(`\${${name}}`, holds);

/** All three read `$$` as a dollar. */
export const escapeDollars = (text: string): string => text.split("$").join("$$");

export function withoutSecretValue(name: string, value: Located): Located {
  return isKnown(value) && secretsIn({ [name]: value.text }).length > 0 ? referenceTo(name) : value;
}

export function variableOf(name: string, { variables }: Scope): Located {
  return withoutSecretValue(name, variables.get(name) ?? referenceTo(name));
}

/**
 * `${NAME:-operand}` and its kin. An unset variable takes its fallback, unless it may be set elsewhere, or is an
 * empty hook for more flags, which exists only to be set.
 */
export function withOperator(
  name: string,
  value: Located | undefined,
  operator: string,
  operand: Located,
  { isOpen, isInherited }: Omit<Scope, "variables">,
): Located {
  const isAlternative = operator.endsWith("+");
  const isHook = isInherited && NAMES_FLAGS.test(name) && operand.text === "";
  if (value ? value.origins[0]?.isUnknown : isOpen || isHook)
    return isAlternative ? referenceTo(name, operand.text) : (value ?? referenceTo(name));
  const isSet = value !== undefined && (value.text !== "" || !operator.startsWith(":"));
  if (isAlternative) return isSet ? operand : fixed("");
  if (isSet) return value;
  return operator.endsWith("?") ? referenceTo(name) : operand;
}

const COMPOSE_VARIABLE =
  /\$\$|\$(?<plain>[A-Za-z_]\w*)|\$\{(?<braced>\w+)(?:(?<operator>:?[-+?])(?<operand>(?:[^{}]|\{[^{}]*\})*))?\}/g;

export function filledByCompose(text: Located, scope: Scope): Located {
  const filled = rewritten(text, COMPOSE_VARIABLE, ({ groups }) => {
    const { plain, braced: name = plain, operator, operand = "" } = groups ?? {};
    if (name === undefined) return "$";
    if (operator === undefined) return variableOf(name, scope);
    const value = scope.variables.has(name) ? variableOf(name, scope) : undefined;
    return withOperator(name, value, operator, filledByCompose(fixed(operand), scope), scope);
  });
  return quoted(filled, escapeDollars);
}

/** Kubernetes leaves a name that it does not know to the shell, for which `$(hostname)` is a command. */
export function filledByKubernetes(text: Located, scope: Scope): Located {
  const filled = rewritten(text, /\$\$|\$\(([A-Za-z_]\w*)\)/g, ([written, name]) => {
    if (name === undefined) return "$";
    return scope.variables.has(name) || name === name.toUpperCase()
      ? variableOf(name, scope)
      : unknown(written);
  });
  return quoted(filled, escapeDollars);
}

/** Lines of `NAME=value`, as in the `.env` beside a Compose file. */
export function dotEnvScope(text: string): Scope {
  const variables = new Map<string, Located>();
  const scope = { variables, isInherited: true };
  const lines = text.matchAll(/^(?:export +)?(\w+) *= *(?:"(.*)"|'(.*)'|(.*?))(?: +#.*)? *$/gm);
  for (const [, name = "", double, single, plain] of lines) {
    const value = fixed(double ?? single ?? plain ?? "");
    variables.set(name, single === undefined ? filledByCompose(value, scope) : value);
  }
  return scope;
}
