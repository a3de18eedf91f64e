/** Today's configuration, from a command line, a deployment file or a cell's name. */

import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { attempt, intersectionWith, xorWith } from "es-toolkit";
import { split } from "shlex";
import { InputError } from "../domain/errors.js";
import { knobOf } from "../domain/knobs.js";
import type { Point } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { flagNameOf, knobOfFlag } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { connectorOf, namesConnectors, parseLabel } from "../import/labels.js";
import { canonicalKey, kindOf, parseSetting } from "../import/settings.js";
import { readManifest } from "./manifest.js";
import { commandOf, type DeployedServer, flagsOf, serverIn } from "./server.js";
import {
  engineSpelling,
  isSameFlag,
  programIn,
  type ServerCommand,
  serverCommand,
} from "./server-command.js";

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
      "or the file that deploys your server",
  );
}

/** Undefined for a cell's name. `FILE#NAME`, or `container`, chooses among a manifest's servers. */
export async function baselineCommand(given: string, container?: string): Promise<ServerCommand | undefined> {
  if (existsSync(given)) return fromFile(given, container);
  const [, path = "", name] = /^(.*)#(\S+)$/.exec(given) ?? [];
  if (existsSync(path)) return fromFile(path, name);
  if (/(?:^|\s)--?[a-z]|^vllm\s+serve\b/i.test(given)) return fromLine(given, "baseline");
  return /\.(?:ya?ml|sh|service)$/i.test(given) ? fromFile(given) : undefined;
}

/** Refuses a command whose settings the file does not show. */
export function statedCommand(server: DeployedServer): ServerCommand {
  const command = commandOf(server);
  const { place, kind, settings, alternatives } = server;
  const refuse = (problem: string) =>
    new InputError(`${place}: ${problem}; write the value there, or give the flags as --baseline`);
  const file = configOf(command);
  if (file !== undefined) {
    throw new InputError(
      `${place}: the server's settings are in ${file}, inside its container; give a copy of that file as --baseline`,
    );
  }
  const hidden = command.flags.find(
    (flag) => isNumeric(keyOf(kind, flag)) && /[$`]/.test(flag.values[0] ?? ""),
  );
  if (hidden) throw refuse(`${hidden.name} is ${hidden.values[0]}, whose value the file does not state`);
  for (const { text, origins } of settings.flatMap(({ unseen }) => unseen ?? [])) {
    const [knob] = knobFlagsOf(serverCommand(kind, origins[0]?.holds?.split(/\s+/) ?? []));
    if (knob) throw refuse(`${text} may hold ${knob.name}, on a condition that the file does not decide`);
    if (command.flags.length === 0)
      throw refuse(`the server's flags are in ${text}, whose value the file does not state`);
  }
  for (const flag of flagsOf(server)) if (flag.place) knobsOf({ kind, flags: [flag] }, flag.place);
  knobsOf(command, place);
  return alternatives.map(statedCommand).reduce((shared, other) => sharedBy(shared, other, place), command);
}

const knobFlagsOf = ({ kind, flags }: ServerCommand) =>
  flags.filter((flag) => knobOf(keyOf(kind, flag)) !== undefined);

/** A script's branches give one baseline if they agree on the model and on every knob that slotune knows. */
function sharedBy(a: ServerCommand, b: ServerCommand, place: string): ServerCommand {
  const [differing] = xorWith(knobFlagsOf(a), knobFlagsOf(b), isSameFlag);
  if (a.kind === b.kind && a.model === b.model && !differing)
    return { ...a, flags: intersectionWith(a.flags, b.flags, isSameFlag) };
  throw new InputError(
    `${place}: the script has several commands that start a server, and they differ in ${differing?.name ?? "their model"}; ` +
      "give the flags of the one that runs as --baseline",
  );
}

const configOf = ({ flags }: ServerCommand) => flags.find(({ name }) => name === "--config")?.values[0];
const keyOf = (kind: EngineName, { name }: WrittenFlag) =>
  canonicalKey(knobOfFlag(ENGINES[kind].flags, name));
const isNumeric = (key: string) => ["count", "amount", "share"].includes(kindOf(key));

async function fromFile(path: string, container?: string): Promise<ServerCommand> {
  const server = serverIn(await readManifest(path), container, `give it as ${path}#NAME`);
  const command = commandOf(server);
  const file = configOf(command);
  // A script or a unit runs on this machine, where its config file can be read too.
  const isOnHost = file !== undefined && server.container.owned.length === 0;
  const found = isOnHost ? [file, join(dirname(path), file)].find((one) => existsSync(one)) : undefined;
  return found ? withConfig(command, found) : statedCommand(server);
}

/** The command's own flags win over those of its config file. */
async function withConfig(command: ServerCommand, path: string): Promise<ServerCommand> {
  const base = statedCommand(serverIn(await readManifest(path)));
  const own = command.flags.filter(({ name }) => name !== "--config");
  const kept = base.flags.filter(({ name }) => own.every((flag) => flag.name !== name));
  return { ...command, model: command.model ?? base.model, flags: [...kept, ...own] };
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
  return file === undefined ? command : withConfig(command, file);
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
