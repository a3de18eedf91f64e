/** Finds the LLM server among a manifest's containers, and its flags among the words of its command. */
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { findKey } from "es-toolkit";
import { InputError, remedyForWord } from "../domain/errors.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { readText } from "../io/read-text.js";
import { type Container, containersIn, listAt, mapAt } from "./containers.js";
import { engineSpelling, programIn, type ServerCommand, serverCommand } from "./server-command.js";
import { dotEnv, expanderOf, type Variables } from "./variables.js";
import { scriptWords, type Word } from "./words.js";

export interface Manifest {
  readonly path: string;
  /** With LF for line ends. */
  readonly text: string;
  readonly lineEnd: string;
  readonly besideFile: Variables;
}

export interface DeployedServer {
  readonly container: Container;
  readonly kind: EngineName;
  /** Absent where the image's entry point starts it, or a program that is not an engine's own. */
  readonly program?: readonly Word[];
  /** The model and the flags. */
  readonly args: readonly Word[];
  /** Where a shell starts it: the words up to the script, and the script up to the program. */
  readonly shell?: { readonly argv: readonly string[]; readonly prelude: string };
  /** What the server receives for a word. */
  expand(word: Word): string[];
}

/** A whole GPU or a slice of one, from any vendor's device plugin. */
export const GPU_RESOURCE = /\/(?:gpu(?:\.shared)?|mig-.+|gaudi|i915|xe)$/;

export function manifestOf(text: string, path: string, besideFile: Variables = {}): Manifest {
  return {
    path,
    text: text.replaceAll(/\r\n?/g, "\n"),
    lineEnd: /\r\n?|\n/.exec(text)?.[0] ?? "\n",
    besideFile,
  };
}

export async function readManifest(path: string): Promise<Manifest> {
  const beside = join(dirname(path), ".env");
  const text = await readText(path);
  const isCompose = /^["']?services["']?:/m.test(text) && existsSync(beside);
  return manifestOf(text, path, isCompose ? dotEnv((await readText(beside)).replaceAll("\r", "")) : {});
}

export function commandOf({ kind, args, expand }: DeployedServer): ServerCommand {
  return serverCommand(kind, args.flatMap(expand));
}

export function gpuResourceOf({ fields }: Pick<Container, "fields">): string | undefined {
  const names = ["limits", "requests"].flatMap((key) => Object.keys(mapAt(fields, ["resources", key])));
  return names.find((name) => GPU_RESOURCE.test(name));
}

/** `name` is a container's, a service's or its Deployment's, or `deployment/container`. */
export function containersNamed({ text, path }: Manifest, name?: string): Container[] {
  const all = containersIn(text, path);
  if (all.length === 0)
    throw new InputError(`${path} holds no container; give a Deployment or a Compose file`);
  const named = all.filter((container) => name === undefined || namesOf(container).includes(name));
  if (named.length > 0) return named;
  const remedy = remedyForWord(`${name}`, [...new Set(all.map((container) => container.name))]);
  throw new InputError(`${path} has no container or service named ${name}; ${remedy}`);
}

function namesOf({ name, owner }: Container): string[] {
  const ownerName = mapAt(owner, ["metadata"]).name;
  return ownerName === undefined ? [name] : [`${ownerName}/${name}`, `${ownerName}`, name];
}

/** Undefined when no container starts a server that is known. */
export function findServer(
  manifest: Manifest,
  name?: string,
  naming = "name one with --container",
): DeployedServer | undefined {
  const servers = containersNamed(manifest, name).flatMap((container) => serversOf(container, manifest));
  // A router or an exporter may have an engine's name in its image, but no model.
  const sure = servers.filter(
    (server) => server.program || commandOf(server).model || hasGpus(server.container),
  );
  const [server, other] = sure.length > 0 || name === undefined ? sure : servers;
  if (!other) return server;
  if (other.container === server?.container)
    throw new InputError(
      `${other.container.place}: this script starts several servers; give a file with one`,
    );
  const names = sure.map(({ container }) => namesOf(container)[0]).join(", ");
  throw new InputError(`${manifest.path} has several servers (${names}); ${naming}`);
}

export function serverIn(manifest: Manifest, name?: string, naming?: string): DeployedServer {
  const server = findServer(manifest, name, naming);
  if (server) return server;
  throw new InputError(
    `${manifest.path}: no container's command starts vLLM, SGLang or llama.cpp with flags; ` +
      "write the server's flags under its command or args",
  );
}

function hasGpus({ fields }: Container): boolean {
  const devices = listAt(fields, ["deploy", "resources", "reservations", "devices"]);
  return Boolean(gpuResourceOf({ fields }) ?? fields.gpus) || devices.length > 0;
}

function serversOf(container: Container, { text: file, besideFile }: Manifest): DeployedServer[] {
  const { words, fields } = container;
  const scriptAt = scriptIndex(words.map(({ text }) => text));
  const script = words[scriptAt];
  if (!script) {
    const expand = expanderOf(container, besideFile, undefined);
    const started = startedBy(words);
    if (started) return [{ container, expand, ...started }];
    const hasEntryPoint = fields[container.format === "compose" ? "entrypoint" : "command"] !== undefined;
    const args = words.slice(hasEntryPoint ? words.findIndex(({ text }) => text.startsWith("--")) : 0);
    const flags = args.flatMap(expand);
    const kind = findKey(ENGINES, ({ named }) => named.test(`${fields.image}`)) ?? engineSpelling(flags);
    const isServer = hasEntryPoint ? flags[0]?.startsWith("--") : flags.length > 0;
    const isEngine = ENGINES[kind].named.test(`${fields.image}`) || hasGpus(container);
    return isServer && isEngine ? [{ container, expand, kind, args }] : [];
  }
  const commands = scriptWords(script, file, true).map((command) =>
    // The word after the script is its $0.
    command.flatMap((word) => (/^\$+\{?@\}?$/.test(word.text) ? words.slice(scriptAt + 2) : [word])),
  );
  return commands.flatMap((command, i) => {
    const first = command.findIndex(({ text }) => !/^(?:\w+=|(?:exec|env)$)/.test(text));
    const started = /^(?:echo|printf)$/.test(command[first]?.text ?? "")
      ? undefined
      : startedBy(command.slice(first));
    if (!started) return [];
    const expand = expanderOf(container, besideFile, commands.slice(0, i).flat());
    const argv = words.slice(0, scriptAt).map(({ text }) => text);
    const shell = { argv, prelude: script.text.slice(0, command[first]?.inScript?.index ?? 0) };
    return { container, expand, shell, ...started };
  });
}

function startedBy(words: readonly Word[]) {
  const found = programIn(words.map(({ text }) => text));
  return (
    found && { kind: found.kind, program: words.slice(0, found.length), args: words.slice(found.length) }
  );
}

/** The place of the script in `sh -c SCRIPT`, or -1. */
function scriptIndex(words: readonly string[]): number {
  const shell = words.findIndex((word) => /(?:^|\/)(?:ba|da|a|z)?sh$/.test(word));
  const option = words.findIndex((word, i) => i > shell && /^-[a-z]*c[a-z]*$/.test(word));
  return shell < 0 || option < 0 ? -1 : words.findIndex((word, i) => i > option && !word.startsWith("-"));
}
