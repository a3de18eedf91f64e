/** Today's configuration, from a command line, a script, a manifest, a vLLM config file or a cell's name. */

import { existsSync } from "node:fs";
import { attempt } from "es-toolkit";
import { split } from "shlex";
import { InputError } from "../domain/errors.js";
import type { Point } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { flagNameOf, knobOfFlag } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { DEFAULT_ENGINE, ENGINES, type EngineName } from "../engines/registry.js";
import { connectorOf, namesConnectors, parseLabel } from "../import/labels.js";
import { canonicalKey, kindOf, parseSetting } from "../import/settings.js";
import { isObject } from "../io/json.js";
import { readText } from "../io/read-text.js";
import { parseYaml } from "../io/yaml.js";
import { isManifest } from "./containers.js";
import { commandOf, type DeployedServer, readManifest, serverIn } from "./server.js";
import { engineSpelling, programIn, type ServerCommand, serverCommand } from "./server-command.js";

export async function readBaseline(text: string): Promise<Point> {
  const given = text.trim();
  const command = await baselineCommand(given);
  if (command) return knobsOf(command, "baseline");
  const { values, rest } = parseLabel(given);
  const name = rest.join("_");
  const connector = name === "none" || namesConnectors([name]) ? connectorOf(name) : undefined;
  if (connector !== undefined) values.kv_connector = connector;
  else if (name !== "") values.variant = name;
  if (given === "default" || Object.keys(values).some((key) => key !== "variant")) return values;
  if (/^[\w.-]+$/.test(given)) return { variant: given };
  throw new InputError(
    `baseline: "${given}" names no settings; give flags such as "--max-num-seqs 64", a cell such as tp2_mns64, ` +
      "or a Deployment, Compose or vLLM config file",
  );
}

/** Undefined for a cell's name. `FILE#NAME`, or `container`, chooses among a manifest's servers. */
export async function baselineCommand(given: string, container?: string): Promise<ServerCommand | undefined> {
  if (existsSync(given)) return fromFile(given, container);
  const [, path = "", name] = /^(.*)#(\S+)$/.exec(given) ?? [];
  if (existsSync(path)) return fromFile(path, name);
  if (/(?:^|\s)--?[a-z]|^vllm\s+serve\b/i.test(given)) return fromLine(given, "baseline");
  return /\.(?:ya?ml|sh)$/i.test(given) ? fromFile(given) : undefined;
}

/** Refuses a command whose settings the manifest does not show. */
export function statedCommand(server: DeployedServer): ServerCommand {
  const command = commandOf(server);
  const { place } = server.container;
  const file = configOf(command);
  if (file !== undefined) {
    throw new InputError(
      `${place}: the server's settings are in ${file}, inside its container; give a copy of that file as --baseline`,
    );
  }
  const hidden = command.flags.find(
    (flag) => isNumeric(keyOf(command.kind, flag)) && flag.values[0]?.includes("$"),
  );
  if (hidden) {
    throw new InputError(
      `${place}: ${hidden.name} is ${hidden.values[0]}, whose value the file does not state; ` +
        "write the value there, or give the flags as --baseline",
    );
  }
  knobsOf(command, place);
  return command;
}

const configOf = ({ flags }: ServerCommand) => flags.find(({ name }) => name === "--config")?.values[0];
const keyOf = (kind: EngineName, { name }: WrittenFlag) =>
  canonicalKey(knobOfFlag(ENGINES[kind].flags, name));
const isNumeric = (key: string) => ["count", "amount", "share"].includes(kindOf(key));

async function fromFile(path: string, container?: string): Promise<ServerCommand> {
  const text = await readText(path);
  if (/\.sh$/i.test(path)) {
    const lines = text.replaceAll(/\\\r?\n/g, " ").match(/^[^#\r\n].*/gm) ?? [];
    const line = lines.find((one) => !/^\s*(?:#|echo\b)/.test(one) && programIn(one.split(/\s+/)));
    if (line !== undefined) return fromLine(line, path);
    throw new InputError(`${path} starts no server; give the flags themselves`);
  }
  if (isManifest(text))
    return statedCommand(serverIn(await readManifest(path), container, `give it as ${path}#NAME`));

  const { value, lineOf } = parseYaml(text, path);
  if (!isObject(value))
    throw new InputError(`${path} is no vLLM config file; give lines such as "max-num-seqs: 64"`);
  const words = Object.entries(value).flatMap(([name, given]) => {
    if (given === null) return [];
    const place = `${path}:${lineOf([name])}`;
    const setting = kindOf(canonicalKey(name)) === "flag" ? parseSetting(name, `${given}`, place)[1] : given;
    if (typeof setting === "boolean") return `--${setting ? "" : "no-"}${name}`;
    const texts = [setting].flat().map((item) => (isObject(item) ? JSON.stringify(item) : String(item)));
    knobsOf(serverCommand(DEFAULT_ENGINE, [`--${name}`, ...texts]), place);
    return [`--${name}`, ...texts];
  });
  return serverCommand(DEFAULT_ENGINE, words);
}

/** Words before the server's own belong to docker or srun, and those after a pipe to another program. */
async function fromLine(line: string, place: string): Promise<ServerCommand> {
  const [, words] = attempt(() => split(line.replaceAll(/\\(?:\r?\n|$)/g, " ")));
  if (!words) throw new InputError(`${place}: a quote is never closed; close it`);
  const program = programIn(words);
  const rest = words.slice(program?.length);
  const end = rest.findIndex((word) => /^(?:\d?[|&;>]|#)\S*$/.test(word));
  const args = rest
    .slice(0, end < 0 ? undefined : end)
    .map((word) => word.replaceAll(/\$([A-Z_]\w*)/g, (_, name) => `\${${name}}`));
  const command = serverCommand(program?.kind ?? engineSpelling(args), args);
  knobsOf(command, place);
  const file = configOf(command);
  if (file === undefined) return command;
  const base = await fromFile(file);
  const own = command.flags.filter(({ name }) => name !== "--config");
  const kept = base.flags.filter(({ name }) => own.every((flag) => flag.name !== name));
  return { ...command, model: command.model ?? base.model, flags: [...kept, ...own] };
}

/** The engine's own reading, with a knob's other names allowed and a number that is none refused. */
export function knobsOf({ kind, flags }: ServerCommand, place: string): Point {
  const spelling = ENGINES[kind].flags;
  const words = flags.flatMap((flag) => {
    const key = keyOf(kind, flag);
    if (kindOf(key) === "any") return flag.words;
    const [text = ""] = flag.values;
    const isChecked = isNumeric(key) && !/^(?:auto|-1|[\d.]+[kmg])$/i.test(text);
    return [
      flagNameOf(spelling, key),
      ...(isChecked ? [`${parseSetting(key, text, place)[1]}`] : flag.values),
    ];
  });
  return readFlags(spelling, words);
}
