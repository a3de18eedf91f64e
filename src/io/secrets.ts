/** Keeps keys and tokens out of logs, run directories, reports and errors. */
import { escapeRegExp, uniqBy } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { cellOf, type Setup } from "../domain/point.js";
import type { EngineConfig, LauncherConfig, TrialConfig } from "../domain/study-schema.js";
import { engineEnv, wordsOf } from "../engines/command.js";
import { type Environment, variablesIn } from "../engines/placeholders.js";

export const HIDDEN = "[redacted]";

/** The last word decides, so that HF_TOKEN is a secret and HF_TOKEN_PATH or MAX_NUM_TOKENS is not. */
const SECRET_NAME = /(?:(?:^|_)(?:API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$/i;

/** A shorter value under a name that only looks secret is a setting: hiding every "1" or "true" would wreck a log. */
const SHORTEST_GUESSED_SECRET = 8;

/** Each keeps its first group and hides the rest. Quotes end a match, so JSON stays valid. */
const SECRET_PATTERNS = [
  /(\bBearer\s+)[\w.~+/=-]{8,}/gi,
  /(\bAuthorization["']?:\s*["']?(?:Basic|Bearer)\s+)[\w.~+/=-]+/gi,
  /(--(?:(?:admin|hf|auth|access)[-_])?(?:api[-_]key|token|password)(?:=|\\?["']?,?\s*(?<=[\s,]))\\?["']?)(?!--)[^\s"'\\]+/gi,
  /(\b(?:api_key|hf_token)\\?["']?\s*[:=]\s*\[?\\?["'])[^"'\\]+/gi,
  // `NAME=value`, unless the value is a switch or a small number.
  /(\b(?:(?:[A-Z\d]{1,20}_){0,6}(?:(?:API|_)?KEY|TOKEN|SECRET|PASSW(?:OR)?D|CREDENTIALS?)|\w{0,30}(?:api_?key|(?:hf|auth|access)_token|password))=\\?["']?)(?!(?:\d{1,6}|[Tt]rue|[Ff]alse|None)\b(?![\w-]))[^\s"'\\&]+/g,
  /([?&](?:api[-_]?key|key|token|access_token)=)[^\s&"'\\]+/gi,
  /(:\/\/)[^\s/"'\\]+(?=@)/g,
  /()\bhf_[A-Za-z0-9]{20,}/g,
];

const KEY = String.raw`(?!-)[^\s"'\\,\]|&;<>)]+`;
const QUOTE = String.raw`\\?["']`;
/** vLLM's `--api-key` takes several keys. Each pattern's second group holds those after the first, which is hidden by then. */
const MORE_KEYS = [
  // Apart by spaces, in a command line.
  String.raw`(--api[-_]key[ \t=]+(?:\\\r?\n\s*)?(?:${QUOTE})?\[redacted\])((?:(?:${QUOTE})?[ \t]+(?:\\\r?\n\s*)?(?:${QUOTE})?(?!\d*>|#)(?:\[redacted\]|${KEY}))+)`,
  // In a list of arguments, and in the settings that vLLM prints.
  String.raw`((?:--api[-_]key${QUOTE},\s*|\bapi_key(?:${QUOTE})?\s*[:=]\s*\[)${QUOTE}\[redacted\])((?:${QUOTE},\s*${QUOTE}(?:\[redacted\]|${KEY}))+)`,
].map((source) => new RegExp(source, "gi"));

/** Whether a column or a setting by this name holds a key. `ms_per_token` and `hardware_key` do not. */
export function isSecretName(name: string): boolean {
  return /(?:(?:api|access|auth|secret|private|admin|hf|hub|bearer)[\W_]?(?:keys?|token)|secret|passw(?:or)?d|credentials?|authorization)$/i.test(
    name.trim(),
  );
}

/** The values of the variables whose names mark them as secret, and of those in `extraNames`. */
export function secretsIn(
  env: Readonly<Record<string, string | undefined>>,
  extraNames: readonly string[] = [],
): string[] {
  const secrets = Object.entries(env).flatMap(([name, padded]) => {
    const value = padded?.trim();
    if (!value) return [];
    const looksSecret = SECRET_NAME.test(name) && value.length >= SHORTEST_GUESSED_SECRET;
    return looksSecret || extraNames.includes(name) ? [value] : [];
  });
  return [...new Set(secrets)];
}

/** Hides `secrets`, as they are and as JSON or a URL would spell them, and anything shaped like a credential. */
export function redact(text: string, secrets: readonly string[]): string {
  const spellings = secrets
    .filter(Boolean)
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)])
    .sort((a, b) => b.length - a.length)
    .map((spelling) => {
      const literal = escapeRegExp(spelling);
      // A very short key is hidden only where it stands alone.
      return spelling.length < SHORTEST_GUESSED_SECRET ? `(?<!\\w)${literal}(?!\\w)` : literal;
    });
  const known = spellings.length > 0 ? text.replaceAll(new RegExp(spellings.join("|"), "g"), HIDDEN) : text;
  const shaped = SECRET_PATTERNS.reduce((rest, pattern) => rest.replaceAll(pattern, `$1${HIDDEN}`), known);
  const hideEach = (_: string, first: string, more: string) =>
    first + more.replaceAll(/[^\s"'\\,]+/g, HIDDEN);
  return MORE_KEYS.reduce((rest, pattern) => rest.replaceAll(pattern, hideEach), shaped);
}

const REFERENCE = /\$(?:\{\w+\}|\([^)]*\)|\w+)/g;
/** Values that are settings even under a name like HF_HUB_DISABLE_IMPLICIT_TOKEN. */
const SETTING = /^(?:|0|1|true|false)$/i;

/** A reference to a variable is replaced by the mark of redaction, so only a literal secret changes the text. */
function holdsSecret(text: string): boolean {
  const literal = text.replaceAll(REFERENCE, HIDDEN);
  return redact(literal, []) !== literal;
}

function isSecretValue(name: string, value: string): boolean {
  const literal = value.replaceAll(REFERENCE, "");
  const hasSecretName = SECRET_NAME.test(name.replaceAll("-", "_"));
  return (hasSecretName && literal === value && !SETTING.test(value)) || holdsSecret(value);
}

/** A study is copied into its run directory, so it may refer to a secret and never hold one. */
export function refuseLiteralSecrets(
  engine: EngineConfig,
  cells: readonly Setup[],
  launcher?: LauncherConfig,
): void {
  const refuse = (place: string, remedy = `export it as a variable, and write \${NAME} in its place`) =>
    new InputError(`${place} holds a key or token, which would be saved in the run directory; ${remedy}`);
  for (const key of ["command", "args", "stop", "router"] as const) {
    if (holdsSecret((engine[key] ?? []).join(" "))) throw refuse(`engine.${key}`);
  }
  for (const [name, value] of Object.entries(engine.env ?? {})) {
    if (isSecretValue(name, value)) throw refuse(`engine.env.${name}`);
  }
  if (holdsSecret(JSON.stringify(engine.connectors ?? {}))) {
    throw refuse("engine.connectors", "give it to the connector through engine.env or a file of its own");
  }
  for (const [knob, value] of uniqBy(cells.map(cellOf).flatMap(Object.entries), String)) {
    if (typeof value === "string" && holdsSecret(`--${knob.replaceAll("_", "-")} ${value}`)) {
      throw refuse(`the knob ${knob}`, `move it to engine.args, and write \${NAME} for its value`);
    }
  }
  for (const key of ["setup", "sbatch_args"] as const) {
    if (launcher?.[key]?.some((line) => holdsSecret(line.replaceAll(/["']/g, "")))) {
      throw refuse(`launcher.${key}`, "export it before you start, as jobs inherit your environment");
    }
  }
}

/** What must be hidden in a server's output: values under secret names, and values of the variables that the engine refers to, except paths. */
export function secretsOf(engine: EngineConfig, trial: TrialConfig, environment: Environment): string[] {
  const referred = variablesIn(wordsOf(engine)).filter((name) => {
    const value = environment[name] ?? "";
    return value.length >= SHORTEST_GUESSED_SECRET && !value.startsWith("/");
  });
  const named = trial.api_key_env ? [trial.api_key_env] : [];
  return [
    ...secretsIn(environment, [...referred, ...named]),
    ...secretsIn(engineEnv(engine, environment), named),
  ];
}
