/** Finds the LLM server in a user's file, and its settings among the words and keys that start it. */
import { findKey } from "es-toolkit";
import { InputError, remedyForWord } from "../domain/errors.js";
import { knobOf } from "../domain/knobs.js";
import { knobOfFlag, splitFlags } from "../engines/flags.js";
import { ENGINES, type EngineName } from "../engines/registry.js";
import { bareContainer, type Container } from "./containers.js";
import { commandDevices, countOptions, type Devices } from "./devices.js";
import { concat, slice, wholeFile } from "./located.js";
import { type Manifest, placeIn } from "./manifest.js";
import { containersIn } from "./products/index.js";
import {
  engineSpelling,
  familyOf,
  knownFlagsOf,
  mentionsProgram,
  programIn,
  type ServerCommand,
} from "./server-command.js";
import { argumentSettings, mappingSettings, type Setting, type Settings } from "./settings.js";
import { type Call, callsOfCommand, callsOfScript, scriptIndex } from "./shell/calls.js";
import { serviceIn } from "./systemd.js";
import { textsOf, type Word } from "./words.js";
import { documentsIn, type Field, mapAt } from "./yaml-field.js";

export interface DeployedServer {
  readonly container: Container;
  readonly place: string;
  readonly kind: EngineName;
  /** Absent where the image's entry point starts it, or a program that is not an engine's own. */
  readonly program?: readonly string[];
  /** Another product's program runs the engine, and takes flags of its own beside the engine's. */
  readonly isHost?: boolean;
  /** In the order in which the engine receives them. */
  readonly settings: readonly Settings[];
  readonly devices: readonly Devices[];
  /** Where a shell starts it: the words up to the script, and the script up to the program. */
  readonly shell?: { readonly argv: readonly string[]; readonly prelude: string };
  /** The container's other commands. */
  readonly neighbours: readonly (readonly string[])[];
  /** The other commands by which the same script may start a server. */
  readonly alternatives: readonly DeployedServer[];
}

const KINDS_OF_FILE =
  "a manifest, Helm values, a Compose file, a vLLM config file, a systemd unit or a shell script";
/** Flags of KServe's Hugging Face server that stand for one of vLLM's. */
const HOST_FLAGS: Readonly<Record<string, string>> = { "--model-name": "--served-model-name" };
/** Where KServe puts the model that it has downloaded. */
const MOUNTED_MODEL = /^\/mnt\/models\/?$/;

const isMarkedScript = ({ path, text }: Manifest) =>
  /\.(?:(?:ba|z)?sh|sbatch|slurm)$/i.test(path) || text.startsWith("#!");
const hasYamlName = ({ path }: Manifest) => /\.(?:ya?ml|json)$/i.test(path);

export const isUnit = (file: Manifest): boolean =>
  /^\[(?:Service|Unit)\]/m.test(file.text) && !isMarkedScript(file) && !hasYamlName(file);

/** By its name or its first line; a file with neither is a script if it names a server and has no YAML key. */
function isScript(file: Manifest): boolean {
  const hasKey = /^(?:\s*[{[]|["']?[\w-]+["']?:(?:\s|$))/m.test(file.text);
  return !hasYamlName(file) && (isMarkedScript(file) || (mentionsProgram(file.text) && !hasKey));
}

/** The YAML documents of a file, and all its containers. */
export function contentsOf(manifest: Manifest): { documents: Field[]; containers: Container[] } {
  const { path, text } = manifest;
  if (/^#!.*\b(?:python|node|perl|fish|pwsh)/.test(text) || /\.(?:py|ps1|bat)$|Dockerfile/i.test(path))
    throw new InputError(`${path} is not ${KINDS_OF_FILE}; give one of those`);
  if (isUnit(manifest)) return { documents: [], containers: [serviceIn(manifest)] };
  if (isScript(manifest)) {
    const script = wholeFile(text);
    const directives = [...text.matchAll(/^#SBATCH .*/gm)].map(({ index, 0: line }) =>
      slice(script, index, index + line.length),
    );
    const nodes = Number(/ (?:--nodes[= ]|-N ?)(\d+)/.exec(textsOf(directives).join(" "))?.[1] ?? 1);
    const container = {
      ...bareContainer("server", path),
      script,
      scope: { variables: new Map(), isInherited: true },
    };
    return {
      documents: [],
      containers: [
        { ...container, devices: countOptions(concat(directives, "\n")), nodes: { count: nodes } },
      ],
    };
  }
  const documents = documentsIn(manifest);
  return { documents, containers: containersIn(documents, manifest) };
}

/** The settings that the engine receives, or in some releases of a product may receive. */
export const flagsOf = ({ settings }: DeployedServer): Setting[] =>
  settings.flatMap(({ flags, reachesEngine }) => (reachesEngine === "never" ? [] : flags));

export function commandOf(server: DeployedServer): ServerCommand {
  const { kind, isHost, container, settings } = server;
  const spelling = ENGINES[kind].flags;
  const flags = flagsOf(server).flatMap(({ name, values, words }) => {
    const renamed = isHost && HOST_FLAGS[name];
    if (renamed) return splitFlags(spelling, [renamed, ...values]);
    const family = familyOf({ name });
    const isEngines = knownFlagsOf(kind).has(family) || knobOf(knobOfFlag(spelling, family)) !== undefined;
    return !isHost || isEngines ? { name, values, words } : [];
  });
  const own = settings.findLast(({ model }) => model !== undefined)?.model;
  return {
    kind,
    model: own === undefined || MOUNTED_MODEL.test(own) ? (container.model ?? own) : own,
    flags,
  };
}

/** `name` is a container's, a service's or its Deployment's, or `deployment/container`. */
export function containersNamed(manifest: Manifest, name?: string): Container[] {
  const { documents, containers } = contentsOf(manifest);
  if (containers.length === 0 && /vllm|sglang/i.test(manifest.text.replaceAll(/#.*/g, "")))
    throw new InputError(
      `${manifest.path} names an engine, but has no container, and is no product's file that slotune knows; if it holds a chart's values, give what helm template prints`,
    );
  if (containers.length === 0)
    throw new InputError(
      `${manifest.path} holds no server: ${whatItHolds(documents)}; give ${KINDS_OF_FILE}`,
    );
  const named = containers.filter((container) => name === undefined || namesOf(container).includes(name));
  if (named.length > 0) return named;
  const remedy = remedyForWord(`${name}`, [...new Set(containers.map((container) => container.name))]);
  throw new InputError(`${manifest.path} has no container or service named ${name}; ${remedy}`);
}

function whatItHolds(documents: readonly Field[]): string {
  const kinds = new Set(documents.flatMap((root) => root.at("kind").text ?? []));
  const keys = documents.flatMap(({ value }) => Object.keys(mapAt(value, [])));
  if (kinds.size > 0) return `its ${[...kinds].join(", ")} has no container`;
  if (keys.length > 0)
    return `it has no container, and its keys (${keys.slice(0, 4).join(", ")}) are not a server's settings`;
  return documents.some(({ exists }) => exists)
    ? "it is no YAML mapping, and no command starts one"
    : "it is empty";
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
  const servers = containersNamed(manifest, name).flatMap((container) => serverOf(container, manifest) ?? []);
  // A router or an exporter may have an engine's name in its image, but no model.
  const sure = servers.filter(
    (server) =>
      server.program || server.container.engine || commandOf(server).model || hasGpus(server.container),
  );
  const [server, other] = sure.length > 0 || name === undefined ? sure : servers;
  if (!other) return server;
  const names = sure.map(({ container }) => namesOf(container)[0]).join(", ");
  throw new InputError(`${manifest.path} has several servers (${names}); ${naming}`);
}

export function serverIn(manifest: Manifest, name?: string, naming?: string): DeployedServer {
  const server = findServer(manifest, name, naming);
  if (server) return server;
  const containers = containersNamed(manifest, name);
  const script = containers
    .flatMap(({ words }) => textsOf(words))
    .find((text) => /^\S+\.(?:sh|py)$/.test(text));
  const code = manifest.text.replaceAll(/^\s*#.*/gm, "");
  const reason = script
    ? `it runs ${script}, which it does not hold; if that starts the server, give that file`
    : /vllm serve|api_server|launch_server|llama-server/.test(code)
      ? "a server's command is there only as text, such as for tmux or a here-document, or in code that does not run; give a file that runs it itself"
      : "write the server's command, or its flags, there";
  throw new InputError(`${manifest.path}: no command starts vLLM, SGLang or llama.cpp with flags: ${reason}`);
}

const hasGpus = ({ devices, fields }: Container) =>
  devices.length > 0 || Boolean(fields.gpus) || JSON.stringify(fields.deploy ?? "").includes('"devices"');

export function serverOf(container: Container, manifest: Manifest): DeployedServer | undefined {
  const { engine, words, script, scope, place, before = [], after = [] } = container;
  const serverWith = (
    kind: EngineName,
    args: readonly Word[],
    program: readonly Word[],
    call?: Call,
  ): DeployedServer => {
    const addFirst = program.at(-1)?.append ?? container.addFirst;
    const own = argumentSettings(kind, {
      words: args,
      addFirst,
      hasModel: engine && container.model !== undefined,
    });
    const devices = [
      ...container.devices,
      ...commandDevices(call ?? scope, [...(call?.wrappers ?? []), ...program]),
    ];
    const { isHost } = container;
    return {
      container,
      place,
      kind,
      isHost,
      settings: [...before, ...withMountedConfig(kind, own, container), ...after],
      devices,
      neighbours: [],
      alternatives: [],
    };
  };
  if (engine) return serverWith(engine, words, []);

  const calls = script ? callsOfScript(script, scope, place) : callsOfCommand(words, scope, place);
  const starts = calls.flatMap((call) => {
    const program = startedBy(textsOf(call.words));
    return program ? [{ call, ...program }] : [];
  });
  const neighbours = calls
    .filter((call) => starts.every((start) => start.call !== call))
    .map((call) => textsOf(call.words));
  const [server, ...alternatives] = starts.map(({ call, kind, length, isHost }) => ({
    ...serverWith(kind, call.words.slice(length), call.words.slice(0, length), call),
    place: script ? placeIn(manifest, call.offset) : place,
    program: isHost
      ? undefined
      : textsOf(call.words.slice(0, length)).filter((_, i, all) => !isPrefix(i, all, call)),
    isHost,
    shell: shellOf(container, call),
    neighbours,
  }));
  if (server) return { ...server, alternatives };
  if (script || scriptIndex(textsOf(words)) >= 0) return undefined;

  // The image's entry point, or a program of the user's own, takes the flags.
  const { image, entrypoint, command } = container.fields;
  const hasProgram = (container.owner ? command : entrypoint) !== undefined || container.owned.length === 0;
  const first = hasProgram ? words.findIndex(({ text }) => text.startsWith("--")) : 0;
  const args = first < 0 ? [] : words.slice(first);
  const named = findKey(ENGINES, (one) => one.named.test(JSON.stringify(image ?? "")));
  const kind = named ?? engineSpelling(textsOf(args));
  const takesItsFlags = textsOf(args).some((text) =>
    knownFlagsOf(kind).has(text.replace(/=.*/s, "").replaceAll("_", "-")),
  );
  const isOtherProgram = textsOf(words).some((text) =>
    /^dynamo\.|trtllm|text-generation-launcher|tritonserver/.test(text),
  );
  const isEngine =
    named !== undefined || (hasGpus(container) && takesItsFlags && !OTHER_IMAGES.test(`${image}`));
  return args.length > 0 && isEngine && !isOtherProgram ? serverWith(kind, args, []) : undefined;
}

/** The engine reads its `--config` file first, so the command's own flags win. */
function withMountedConfig(kind: EngineName, own: Settings, { files }: Container): Settings[] {
  const flag = own.flags.find(({ name }) => name === "--config");
  const [config] = files?.get(flag?.values[0] ?? "")?.documents() ?? [];
  if (!config) return [own];
  return [
    mappingSettings(kind, config, "flags"),
    { ...own, flags: own.flags.filter((other) => other !== flag) },
  ];
}

/** Servers whose flags look like an engine's, and mean something else. */
const OTHER_IMAGES = /text-generation-inference|text-embeddings|tritonserver|tensorrt|ollama|lmdeploy/;

/** An image's name starts a server only where it is run, and asking for help starts none. */
function startedBy(texts: readonly string[]) {
  const program = programIn(texts);
  if (!program || texts.slice(program.length).some((text) => /^(?:--help|--version)/.test(text)))
    return undefined;
  const isImage = /vllm-openai/.test(texts[program.length - 1] ?? "");
  return !isImage || texts.slice(0, program.length).some((text) => /^(?:run|create)$/.test(text))
    ? program
    : undefined;
}

/** In a script, `exec`, `env` and its assignments belong to what precedes the program. */
const isPrefix = (i: number, all: readonly string[], { offset }: Call) =>
  offset !== undefined && all.slice(0, i + 1).every((text) => /^(?:\w+=|(?:exec|env)$)/.test(text));

/** As the file writes them, since Kubernetes fills in their variables for a trial too. */
function shellOf({ owned }: Container, { offset }: Call): DeployedServer["shell"] {
  const written = owned.slice(0, 2).flatMap(({ children }) => children.map((item) => item.located()));
  const scriptAt = scriptIndex(textsOf(written));
  const script = written[scriptAt];
  if (!script || offset === undefined) return undefined;
  const length = script.origins.findIndex(({ start, end }) => start >= offset && end > start);
  return { argv: textsOf(written.slice(0, scriptAt)), prelude: script.text.slice(0, Math.max(0, length)) };
}
