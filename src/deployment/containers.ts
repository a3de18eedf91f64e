/** The containers of a Kubernetes manifest or a Compose file, with their commands as words. */
import { isAlias, isMap, isScalar, isSeq, LineCounter, type Node, parseAllDocuments } from "yaml";
import { InputError, messageOf } from "../domain/errors.js";
import { isObject } from "../io/json.js";
import { refuseHugeYaml } from "../io/yaml.js";
import { listWords, located, scriptWords, type Word } from "./words.js";

type Path = readonly (string | number)[];
type Fields = Readonly<Record<string, unknown>>;

export interface Container {
  readonly format: "kubernetes" | "compose";
  /** A container's name, or a service's. */
  readonly name: string;
  /** `file:line` */
  readonly place: string;
  readonly fields: Fields;
  /** In Kubernetes: the object that holds it, such as a Deployment, and its pod with metadata and spec. */
  readonly owner?: Fields;
  readonly pod?: Fields;
  /** Its command and its arguments. The image's own entry point is not known. */
  readonly words: readonly Word[];
  /** The variables whose values the file states. */
  readonly env: Readonly<Record<string, string>>;
  /** The node beneath it, through aliases and merges. */
  nodeAt(path: Path): Node | undefined;
}

const FOR_A_CHART = "if it is a chart's template, give what helm template prints";
const MAX_ALIASES = 1000;
/** A bare spec; a pod or a bare template; a PodTemplate; a Deployment, StatefulSet or Job. */
const POD_SPECS = [[], ["spec"], ["template", "spec"], ["spec", "template", "spec"]];

export const fieldAt = (value: unknown, path: Path): unknown =>
  path.reduce((inner, key) => (inner instanceof Object ? (inner as Fields)[key] : undefined), value);
export const listAt = (value: unknown, path: Path): unknown[] =>
  [fieldAt(value, path)].filter(Array.isArray).flat();
export const mapAt = (value: unknown, path: Path): Fields =>
  [fieldAt(value, path)].find((field) => isObject(field)) ?? {};

/** Tells these files from a vLLM config file, without parsing either. */
export function isManifest(text: string): boolean {
  return /(?:^|[{,])\s*["']?(?:apiVersion|services|containers)["']?\s*:/m.test(text);
}

/** `file` has only LF for line ends. */
export function containersIn(file: string, path: string): Container[] {
  refuseHugeYaml(file, path);
  const lineCounter = new LineCounter();
  const placeOf = (offset = 0) => `${path}:${lineCounter.linePos(offset).line}`;
  const documents = parseAllDocuments(file, {
    lineCounter,
    merge: true,
    prettyErrors: false,
    logLevel: "silent",
  });
  return documents.flatMap((document) => {
    const [error] = document.errors;
    if (error) {
      const remedy = /\{\{-? *(?:\.|if|include|range|with|toYaml)/.test(file)
        ? FOR_A_CHART
        : "check the YAML there";
      throw new InputError(`${placeOf(error.pos[0])}: ${error.message}; ${remedy}`);
    }
    let root: unknown;
    try {
      root = document.toJS({ maxAliasCount: MAX_ALIASES });
    } catch (cause) {
      throw new InputError(`${path}: ${messageOf(cause)}; check the YAML`);
    }

    const nodeIn = (given: unknown, keys: Path): Node | undefined => {
      const node = isAlias(given) ? given.resolve(document) : (given as Node | undefined);
      const [key, ...rest] = keys;
      if (key === undefined) return node;
      if (isSeq(node)) return nodeIn(node.items[Number(key)], rest);
      if (!isMap(node)) return undefined;
      const own = (name: string | number) =>
        node.items.find((pair) => isScalar(pair.key) && pair.key.source === String(name))?.value;
      if (own(key)) return nodeIn(own(key), rest);
      const merged = own("<<");
      return (isSeq(merged) ? merged.items : [merged]).map((base) => nodeIn(base, keys)).find(Boolean);
    };
    const containerAt = (at: Path, commandKeys: readonly string[]) => {
      const nodeAt = (keys: Path) => nodeIn(document.contents, [...at, ...keys]);
      const words = commandKeys.flatMap((key) => {
        const node = nodeAt([key]);
        if (isScalar(node) && node.value !== null)
          return scriptWords(located(node, file), file, false).flat();
        if (listAt(root, [...at, key]).some((item) => item instanceof Object))
          throw new InputError(
            `${placeOf(node?.range?.[0])}: an item of ${key} is not text; quote it, or ${FOR_A_CHART}`,
          );
        return isSeq(node) ? listWords(node, file, (item) => nodeIn(item, [])) : [];
      });
      return { place: placeOf(nodeAt([])?.range?.[0]), fields: mapAt(root, at), words, nodeAt };
    };

    const services = Object.keys(mapAt(root, ["services"])).map((name): Container => {
      const container = containerAt(["services", name], ["entrypoint", "command"]);
      return { ...container, format: "compose", name, env: composeEnv(container.fields) };
    });
    // `kubectl get` prints several objects as one List.
    const owners: Path[] = [[], ...listAt(root, ["items"]).map((_, i) => ["items", i])];
    const inPods = owners.flatMap((ownerAt) =>
      POD_SPECS.flatMap((specAt) => {
        const [owner, at] = [mapAt(root, ownerAt), [...ownerAt, ...specAt, "containers"]];
        const pod = specAt.length > 0 ? mapAt(owner, specAt.slice(0, -1)) : { spec: owner };
        return listAt(root, at).map((_, i): Container => {
          const container = containerAt([...at, i], ["command", "args"]);
          const { name = "server" } = container.fields;
          return {
            ...container,
            format: "kubernetes",
            name: String(name),
            owner,
            pod,
            env: podEnv(container.fields),
          };
        });
      }),
    );
    return [...services, ...inPods];
  });
}

const stated = (entries: readonly unknown[][]) =>
  Object.fromEntries(
    entries.flatMap(([name, value]) => (value == null ? [] : [[String(name), String(value)]])),
  );

function podEnv(fields: Fields): Record<string, string> {
  return stated(
    listAt(fields, ["env"]).map((entry) => [fieldAt(entry, ["name"]), fieldAt(entry, ["value"])]),
  );
}

function composeEnv(fields: Fields): Record<string, string> {
  const listed = listAt(fields, ["environment"]).map((entry) => String(entry).split(/=(.*)/s));
  return stated([...listed, ...Object.entries(mapAt(fields, ["environment"]))]);
}
