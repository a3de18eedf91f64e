/** A place in a YAML file: its value, and the splices that change it while every other byte stays. */
import { attempt } from "es-toolkit";
import {
  type Document,
  isAlias,
  isCollection,
  isMap,
  isNode,
  isScalar,
  isSeq,
  type Node,
  type Pair,
  parseAllDocuments,
  type Scalar,
  stringify,
  type YAMLMap,
} from "yaml";
import { InputError, messageOf } from "../domain/errors.js";
import { isObject } from "../io/json.js";
import { refuseHugeYaml } from "../io/yaml.js";
import { type Edit, fixed, type Located, type Span } from "./located.js";
import { type Manifest, manifestOf, placeIn } from "./manifest.js";

export type Path = readonly (string | number)[];
export type Fields = Readonly<Record<string, unknown>>;

export const FOR_A_CHART =
  "if it is a chart's template, give the chart's values, or what helm template prints";
const MAX_ALIASES = 1000;
/** Kubernetes, Compose, Helm and Python read YAML 1.1, in which `on` and `no` are not text unless quoted. */
const STYLE = { compat: "yaml-1.1", lineWidth: 0, blockQuote: false } as const;
/** What stands in the file for one character that is not white space. */
const VISIBLE: Partial<Record<Scalar.Type, RegExp>> = {
  QUOTE_DOUBLE: /\\(?:x..|u....|U.{8}|[\s\S])|\S/g,
  QUOTE_SINGLE: /''|\S/g,
};

export const fieldAt = (value: unknown, path: Path): unknown =>
  path.reduce((inner, key) => (inner instanceof Object ? (inner as Fields)[key] : undefined), value);
export const listAt = (value: unknown, path: Path): unknown[] =>
  [fieldAt(value, path)].filter(Array.isArray).flat();
export const mapAt = (value: unknown, path: Path): Fields =>
  [fieldAt(value, path)].find((field) => isObject(field)) ?? {};

interface Source {
  readonly manifest: Manifest;
  readonly document: Document;
  /** False for YAML inside a quoted string, whose offsets are not the file's. */
  readonly isEditable: boolean;
  readonly id: string;
}

/** The root of each document. `text` has the offsets of the manifest's own, and `within` is the id of the field that holds it. */
export function documentsIn(
  manifest: Manifest,
  { text = manifest.text, isEditable = true, within = "" } = {},
): Field[] {
  refuseHugeYaml(manifest.text, manifest.path);
  const options = { merge: true, prettyErrors: false, logLevel: "silent" } as const;
  return [...parseAllDocuments(text, options)].map((document, i) => {
    const [error] = document.errors;
    if (error) {
      const isTemplate = /\{\{-? *(?:\.|if|include|range|with|toYaml)/.test(text);
      const remedy = isTemplate ? FOR_A_CHART : "check the YAML there";
      throw new InputError(`${placeIn(manifest, error.pos[0])}: ${error.message}; ${remedy}`);
    }
    // The round trip gives each alias a copy of its own, and fails on one that holds itself.
    const [cause, value] = attempt(() =>
      JSON.parse(JSON.stringify(document.toJS({ maxAliasCount: MAX_ALIASES }))),
    );
    if (cause)
      throw new InputError(`${manifest.path}: ${messageOf(cause).split("\n")[0]}; check its aliases`);
    return new Field({ manifest, document, isEditable, id: `${within}/${i}` }, value, document.contents);
  });
}

const PAIRS = new WeakMap<YAMLMap, Map<string | undefined, Pair>>();

/** Indexed once, since a search for each key would take quadratic time. */
function pairsByKey(map: YAMLMap): ReadonlyMap<string | undefined, Pair> {
  const pairs =
    PAIRS.get(map) ??
    new Map(map.items.map((pair) => [isScalar(pair.key) ? pair.key.source : undefined, pair]));
  PAIRS.set(map, pairs);
  return pairs;
}

/** A field need not exist: setting it then adds it, with any parents that it lacks. */
export class Field {
  private knownChildren?: Field[];

  constructor(
    private readonly source: Source,
    readonly value: unknown,
    /** The node as it is written here, which may be an alias. */
    private readonly written?: unknown,
    readonly parent?: Field,
    readonly key: string | number = "",
  ) {}

  get root(): Field {
    return this.parent?.root ?? this;
  }

  get path(): Path {
    return this.parent ? [...this.parent.path, this.key] : [];
  }

  /** The same for the same place in an edited copy of the file. */
  get id(): string {
    return this.parent ? `${this.parent.id}/${JSON.stringify(this.key)}` : this.source.id;
  }

  get exists(): boolean {
    return this.value !== undefined && this.value !== null;
  }

  /** A scalar's value as text. */
  get text(): string | undefined {
    return this.exists && !(this.value instanceof Object) ? String(this.value) : undefined;
  }

  get file(): string {
    return this.source.manifest.text;
  }

  get node(): Node | undefined {
    return this.resolved(this.written);
  }

  get place(): string {
    const offset = isNode(this.written) ? this.written.range?.[0] : undefined;
    return offset === undefined && this.parent ? this.parent.place : placeIn(this.source.manifest, offset);
  }

  /** The items of a list, or the values of a mapping. */
  get children(): Field[] {
    const { value } = this;
    this.knownChildren ??= (Array.isArray(value) ? [...value.keys()] : Object.keys(mapAt(value, []))).map(
      (key) => this.at(key),
    );
    return this.knownChildren;
  }

  /** It and all beneath it. */
  get tree(): Field[] {
    return [this, ...this.children.flatMap((child) => child.tree)];
  }

  /** Where it is written, without the white space behind it. */
  get span(): Span {
    return this.spanOf(this.written);
  }

  at(...[key, ...rest]: Path): Field {
    if (key === undefined) return this;
    const { node } = this;
    const written = isSeq(node) ? node.items[Number(key)] : this.pairIn(node, key)?.value;
    return new Field(this.source, fieldAt(this.value, [key]), written, this, key).at(...rest);
  }

  /** The YAML documents that this text holds, as a RayService holds its Serve config. */
  documents(): Field[] {
    const { node, file, span, source } = this;
    if (!isScalar(node) || node.type !== "BLOCK_LITERAL")
      return documentsIn(manifestOf(this.text ?? "", this.place), { isEditable: false, within: this.id });
    // A block is indented YAML as it stands, so blanking all that precedes it keeps the file's offsets.
    const start = file.indexOf("\n", span.start);
    const text = file.slice(0, start).replaceAll(/./g, " ") + file.slice(start, span.end);
    return documentsIn(source.manifest, { text, within: this.id });
  }

  /** YAML folds and indents only white space, so the other characters of a scalar and of its source pair off. */
  located(): Located {
    const { node, file } = this;
    if (!isScalar(node) || !this.exists) return fixed("");
    const { type = "PLAIN", source: text = String(node.value) } = node;
    const { start, end } = this.spanOf(node);
    let at = type.startsWith("BLOCK") ? file.indexOf("\n", start) : start + (type === "PLAIN" ? 0 : 1);
    const visible = [...file.slice(at, end).matchAll(VISIBLE[type] ?? /\S/g)]
      .filter(([source]) => !/^\\[\snrt]$/.test(source))
      .map((match) => ({ start: at + match.index, end: at + match.index + match[0].length }))
      .reverse();
    const encode = (more: string) => {
      if (type === "QUOTE_DOUBLE") return JSON.stringify(more).slice(1, -1);
      return type === "QUOTE_SINGLE" ? more.replaceAll("'", "''") : more;
    };
    const writer = { file, encode };
    const origins = text.split("").map((character) => {
      const span = (/\S/.test(character) && visible.pop()) || { start: at, end: at };
      at = span.end;
      return { ...span, writer };
    });
    return { text, origins };
  }

  /** An alias is replaced where it stands, so its anchor keeps its value. A quoted number stays quoted. */
  set(value: unknown): Edit | undefined {
    const { parent, key, written, file, span } = this;
    if (!this.source.isEditable) return undefined;
    if (!isNode(written)) {
      const entry = typeof key === "number" ? [value] : { [key]: value };
      return isCollection(parent?.node) ? parent.add(entry) : parent?.set(entry);
    }
    const isNumberAsText =
      typeof value === "number" && isScalar(this.node) && this.node.type?.startsWith("QUOTE");
    const text = this.spelt(isNumberAsText ? String(value) : value);
    return { ...span, text: file[span.start - 1] === ":" && span.start === span.end ? ` ${text}` : text };
  }

  /** Gives a mapping's entry another key. */
  rename(key: string): Edit | undefined {
    const pair = this.pairIn(this.parent?.node, this.key);
    const span = this.spanOf(pair?.key);
    return pair && { ...span, text: this.file.slice(span.start, span.end).replace(`${this.key}`, key) };
  }

  /** Adds items to a list, or entries to a mapping, after its last. Text is quoted as `like` is. */
  add(entries: readonly unknown[] | Fields, like?: Field): Edit | undefined {
    const { node, file } = this;
    if (!isCollection(node)) return this.set(entries);
    if (!this.source.isEditable) return undefined;
    const last = node.items.length > 0 ? this.entrySpan(node.items.at(-1)) : undefined;
    const model = like ?? this.at(node.items.length);
    if (!node.flow) {
      const { start } = this.spanOf(node);
      const indent = " ".repeat(start - file.lastIndexOf("\n", start) - 1);
      const lines =
        Array.isArray(entries) && entries.every((entry) => typeof entry === "string")
          ? entries.map((entry) => `- ${model.spelt(entry)}`)
          : stringify(entries, STYLE).trimEnd().split("\n");
      const end = this.lineAround(last ?? this.span).end;
      return { start: end, end, text: lines.map((line) => `\n${indent}${line}`).join("") };
    }
    const isJson = !last || file[last.start] === '"';
    const added = Array.isArray(entries)
      ? entries.map((entry) => model.spelt(entry))
      : Object.entries(entries).map(
          ([key, value]) => `${isJson ? `"${key}"` : key}: ${JSON.stringify(value)}`,
        );
    const end = last?.end ?? this.spanOf(node).start + 1;
    const line = last && this.lineAround(last);
    const gap = line?.isOwn ? `\n${line.indent}` : " ";
    return { start: end, end, text: (last ? `,${gap}` : "") + added.join(`,${gap}`) };
  }

  /** A comment on its line stays. */
  remove(): Edit | undefined {
    const { file, key } = this;
    const holder = this.parent?.node;
    if (!isCollection(holder) || !this.source.isEditable) return undefined;
    const items: unknown[] = holder.items;
    const i = isSeq(holder) ? Number(key) : items.indexOf(this.pairIn(holder, key));
    if (i < 0) return undefined;
    // A block with nothing left in it would be null.
    if (items.length === 1 && !holder.flow && this.parent?.parent) return this.parent.remove();
    const [before, next] = [items[i - 1], items[i + 1]].map((item) =>
      item ? this.entrySpan(item) : undefined,
    );
    const { start, end } = this.entrySpan(items[i]);
    const line = this.lineAround({ start, end });
    const comment = /#.*/.exec(line.rest)?.[0];
    if (line.isOwn && comment) return { start: line.start, end: line.end, text: line.indent + comment };
    // JSON has no comma after a list's last item.
    const endsFlow = holder.flow && before && !next && !line.rest.startsWith(",");
    if (endsFlow && !file.slice(before.end, start).includes("#")) return { start: before.end, end, text: "" };
    if (line.isOwn) return { start: line.start, end: Math.min(line.end + 1, file.length), text: "" };
    const comma = /^\s*,[ \t]*/.exec(file.slice(end, next?.start ?? line.end));
    return { start, end: end + (comma?.[0].length ?? 0), text: "" };
  }

  /** A value on one line, in the quotes that this field has. */
  private spelt(value: unknown): string {
    if (typeof value !== "string" || value.includes("\n")) return JSON.stringify(value);
    const holder = this.parent?.node;
    const isInFlow = isCollection(holder) && holder.flow;
    const own = isScalar(this.node) ? this.node.type : undefined;
    if (own === undefined && isInFlow) return JSON.stringify(value);
    const plain = isInFlow && /[,[\]{}]/.test(value) ? "QUOTE_SINGLE" : "PLAIN";
    return stringify(value, {
      ...STYLE,
      defaultStringType: own?.startsWith("QUOTE") ? own : plain,
    }).trimEnd();
  }

  private resolved(node: unknown): Node | undefined {
    if (isAlias(node)) return node.resolve(this.source.document);
    return isNode(node) ? node : undefined;
  }

  /** A mapping's own entry, or else one that it merges in. */
  private pairIn(node: Node | undefined, key: string | number): Pair | undefined {
    if (!isMap(node)) return undefined;
    const own = (name: string) => pairsByKey(node).get(name);
    const pair = own(String(key));
    if (pair) return pair;
    const merged = this.resolved(own("<<")?.value);
    const bases = isSeq(merged) ? merged.items : [merged];
    return bases.map((base) => this.pairIn(this.resolved(base), key)).find(Boolean);
  }

  private spanOf(node: unknown): Span {
    const [start = 0, end = 0] = (isNode(node) && node.range) || [];
    // The range of a block may take in the comments that follow it.
    if (isCollection(node) && !node.flow) return { start, end: this.entrySpan(node.items.at(-1)).end };
    return { start, end: start + this.file.slice(start, end).trimEnd().length };
  }

  private entrySpan(entry: unknown): Span {
    if (isNode(entry)) return this.spanOf(entry);
    const { key, value } = entry as Pair;
    return { start: this.spanOf(key).start, end: this.spanOf(value ?? key).end };
  }

  /** The lines that hold a span. They are its own if only a dash, a comma or a comment shares them. */
  private lineAround(span: Span) {
    const { file } = this;
    const [start, end] = [file.lastIndexOf("\n", span.start - 1) + 1, `${file}\n`.indexOf("\n", span.end)];
    const [lead, rest] = [file.slice(start, span.start), file.slice(span.end, end).trimStart()];
    const isOwn = /^\s*(?:-\s+)?$/.test(lead) && /^,?\s*(?:#.*)?$/.test(rest);
    return { start, end, rest, isOwn, indent: /^\s*/.exec(lead)?.[0] ?? "" };
  }
}
