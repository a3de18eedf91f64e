/** Whatever runs one program in a user's file: a container, a Compose service, a product's entry for a model, or a script. */

import { posix } from "node:path";
import { InputError } from "../domain/errors.js";
import type { EngineName } from "../engines/registry.js";
import { composeDevices, type Devices, gpuKindsIn, type Nodes, resourceCounts } from "./devices.js";
import { fixed, type Located } from "./located.js";
import type { Arguments, Settings } from "./settings.js";
import {
  dotEnvScope,
  escapeDollars,
  filledByCompose,
  filledByKubernetes,
  referenceTo,
  type Scope,
} from "./variables.js";
import { splitWords, type Word } from "./words.js";
import { type Field, type Fields, FOR_A_CHART, mapAt } from "./yaml-field.js";

/** Its `words` are its command and its arguments. The image's own entry point is not known. */
export interface Container extends Arguments {
  /** "kubernetes" only for a container of a plain pod, which trials can copy. */
  readonly format: "kubernetes" | "other";
  readonly name: string;
  /** `file:line` */
  readonly place: string;
  readonly fields: Fields;
  /** In Kubernetes: the object that holds it, such as a Deployment, and its pod with metadata and spec. */
  readonly owner?: Fields;
  readonly pod?: Fields;
  readonly scope: Scope;
  /** What it mounts from ConfigMaps of the same file, by path. */
  readonly files?: ReadonlyMap<string, Field>;
  /** A whole script, in place of `words`. */
  readonly script?: Located;
  /** Where a product starts the engine itself, `words` are only its arguments. */
  readonly engine?: EngineName;
  readonly model?: string;
  /** The product's own keys, which come before the arguments and after them. */
  readonly before?: readonly Settings[];
  readonly after?: readonly Settings[];
  /** The product's program takes flags of its own beside the engine's. */
  readonly isHost?: boolean;
  readonly devices: readonly Devices[];
  readonly gpuKinds?: readonly (readonly string[])[];
  readonly nodes?: Nodes;
  /** The containers of the same server on its other nodes. */
  readonly workers?: readonly Container[];
  /** The fields that a patch may change, besides its counts of GPUs and nodes. */
  readonly owned: readonly Field[];
}

/** Fills in a format's variables. */
type Filling = (text: Located) => Located;

/** The words of a list, or of a string as Compose splits it. An item that is an alias is edited where the alias stands. */
export function wordsAt(field: Field, fill: Filling): Word[] {
  if (field.text !== undefined) return splitWords(fill(field.located()));
  const items = field.children;
  if (items.some(({ value }) => value instanceof Object))
    throw new InputError(`${field.place}: an item of ${field.key} is not text; quote it, or ${FOR_A_CHART}`);
  const like = items.find(({ text }) => text?.startsWith("-")) ?? items.at(-1);
  return items.map((item) => ({
    ...fill(item.located()),
    replace: (text) => item.set(escapeDollars(text)),
    remove: () => item.remove(),
    append: (texts) => field.add(texts.map(escapeDollars), like),
  }));
}

function configMapData(documents: readonly Field[], reference: Field): Field | undefined {
  const isNamed = (one: Field) => one.at("metadata", "name").text === reference.at("name").text;
  return documents.findLast((one) => one.at("kind").text === "ConfigMap" && isNamed(one))?.at("data");
}

/** The files that a container mounts from the ConfigMaps among `documents`, by their paths. */
function mountedFiles(
  container: Field,
  spec: Field | undefined,
  documents: readonly Field[],
): Map<string, Field> {
  const files = container.at("volumeMounts").children.flatMap((mount) => {
    const [name, folder = "", subPath] = ["name", "mountPath", "subPath"].map((key) => mount.at(key).text);
    const source = spec
      ?.at("volumes")
      .children.find((volume) => volume.at("name").text === name)
      ?.at("configMap");
    const items = source?.at("items").children ?? [];
    return ((source && configMapData(documents, source))?.children ?? []).flatMap(
      (entry): [string, Field][] => {
        const path =
          items.length > 0
            ? items.find((item) => item.at("key").text === entry.key)?.at("path").text
            : `${entry.key}`;
        if (path === undefined || (subPath !== undefined && subPath !== path)) return [];
        return [[subPath === undefined ? posix.join(folder, path) : folder, entry]];
      },
    );
  });
  return new Map(files);
}

/** Whether only one volume of the file holds this entry of a ConfigMap, so that a change reaches no other pod. */
function isPrivate(entry: Field, documents: readonly Field[]): boolean {
  const name = entry.parent?.parent?.at("metadata", "name").text;
  return (
    documents
      .flatMap(({ tree }) => tree)
      .filter((one) => one.key === "configMap" && one.at("name").text === name).length === 1
  );
}

/** A container's variables, with those from the ConfigMaps among `documents`. */
export function podScope(
  env: readonly Field[],
  envFrom: readonly Field[],
  documents: readonly Field[],
): Scope {
  const dataOf = (reference: Field) => configMapData(documents, reference);
  const scope = { variables: new Map<string, Located>(), isOpen: false };
  for (const source of envFrom) {
    const data = dataOf(source.at("configMapRef"));
    // A later source wins, so one that is not in the file may replace any value before it.
    if (!data) for (const name of scope.variables.keys()) scope.variables.set(name, referenceTo(name));
    scope.isOpen ||= !data;
    for (const { key, text = "" } of data?.children ?? [])
      scope.variables.set(`${source.at("prefix").text ?? ""}${key}`, fixed(text));
  }
  for (const entry of env) {
    const [name, from] = [entry.at("name").text ?? "", entry.at("valueFrom", "configMapKeyRef")];
    const mapped = from.exists ? dataOf(from)?.at(from.at("key").text ?? "").text : undefined;
    const own = entry.at("valueFrom").exists
      ? referenceTo(name)
      : filledByKubernetes(entry.at("value").located(), scope);
    scope.variables.set(name, mapped === undefined ? own : fixed(mapped));
  }
  return scope;
}

/** The paths from an object to a pod's spec: a bare spec; a pod; a PodTemplate; a Deployment, StatefulSet or Job. */
const PLAIN_POD = /^(?:items\.\d+\.?)?(?:|spec|template\.spec|spec\.template\.spec)$/;

/** A mapping with a Kubernetes container's fields. `inherited` are entries of `env` that come before its own. */
export function podContainer(
  field: Field,
  documents: readonly Field[],
  inherited: readonly Field[] = [],
): Container {
  const scope = podScope(
    [...inherited, ...field.at("env").children],
    field.at("envFrom").children,
    documents,
  );
  const [command, args] = [field.at("command"), field.at("args")];
  const spec = typeof field.key === "number" ? field.parent?.parent : field.parent;
  const owner = field.path[0] === "items" ? field.root.at(...field.path.slice(0, 2)) : field.root;
  const files = mountedFiles(field, spec, documents);
  const isPlain = field.parent?.key === "containers" && PLAIN_POD.test(spec?.path.join(".") ?? "");
  return {
    format: isPlain ? "kubernetes" : "other",
    name: field.at("name").text ?? "server",
    place: field.place,
    fields: mapAt(field.value, []),
    owner: mapAt(owner.value, []),
    pod: spec?.key === "spec" ? mapAt(spec.parent?.value, []) : { spec: spec?.value },
    scope: { ...scope, fileAt: (path) => files.get(path)?.located() },
    files,
    words: [command, args].flatMap((list) => wordsAt(list, (text) => filledByKubernetes(text, scope))),
    addFirst: (texts) => args.add(texts.map(escapeDollars)),
    devices: resourceCounts(field.at("resources")),
    gpuKinds: spec && gpuKindsIn(spec),
    owned: [command, args, ...[...files.values()].filter((entry) => isPrivate(entry, documents))],
  };
}

/** The containers of every pod beneath a field, whatever object holds them. */
export function podContainers(holder: Field, documents: readonly Field[]): Container[] {
  const lists = holder.tree.filter(
    ({ key, value, path }) => key === "containers" && Array.isArray(value) && !path.includes("status"),
  );
  return lists.flatMap(({ children }) => children.map((field) => podContainer(field, documents)));
}

export function composeService(service: Field, dotEnv: string): Container {
  const host = dotEnvScope(dotEnv);
  const fill = (text: Located) => filledByCompose(text, host);
  const entries = service.at("environment").children.map((entry): [string, Located] => {
    const [name = "", value] =
      typeof entry.key === "number" ? `${entry.text}`.split(/=(.*)/s) : [entry.key, entry.text];
    // A name alone passes the host's variable on.
    return [name, fill(fixed(value ?? `\${${name}}`))];
  });
  const owned = [service.at("entrypoint"), service.at("command")];
  return {
    format: "other",
    name: `${service.key}`,
    place: service.place,
    fields: mapAt(service.value, []),
    scope: { variables: new Map(entries), isOpen: service.at("env_file").exists },
    words: owned.flatMap((field) => wordsAt(field, fill)),
    devices: composeDevices(service),
    // An extension field has no effect but through the services that merge it in.
    owned: [...owned, ...service.root.children.filter(({ key }) => `${key}`.startsWith("x-"))],
  };
}

/** A container with no command, no variables and no GPUs. */
export function bareContainer(name: string, place: string): Container {
  return {
    format: "other",
    name,
    place,
    fields: {},
    scope: { variables: new Map() },
    words: [],
    devices: [],
    owned: [],
  };
}
