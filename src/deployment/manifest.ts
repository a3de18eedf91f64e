/** A user's deployment file, read so that it can be written back with only the edited bytes changed. */
import { isUtf8 } from "node:buffer";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { InputError } from "../domain/errors.js";
import { readBytes, readText } from "../io/read-text.js";
import type { Edit } from "./located.js";

type Encoding = "utf8" | "latin1" | "utf16le" | "utf16be";

export interface Manifest {
  readonly path: string;
  /** What the parsers read and edits refer to: LF for line ends, no byte-order mark, and no no-break spaces. */
  readonly text: string;
  /** The characters as they are stored, which `encoding` turns back into the same bytes. */
  readonly stored: string;
  readonly encoding: Encoding;
  /** The text of the `.env` beside a Compose file. */
  readonly dotEnv: string;
}

const MAX_BYTES = 2 ** 21;
const BYTE_ORDER_MARKS: Readonly<Record<string, Encoding>> = { fffe: "utf16le", feff: "utf16be" };

export function manifestOf(stored: string, path: string, dotEnv = "", encoding: Encoding = "utf8"): Manifest {
  const text = stored
    .replace(/^\ufeff/, "")
    .replaceAll(/\r\n?/g, "\n")
    .replaceAll("\u00a0", " ");
  return { path, text, stored, encoding, dotEnv };
}

/** Latin-1 gives every byte a character of its own, so text in any legacy encoding survives a round trip. */
export function decodeManifest(bytes: Buffer, path: string, dotEnv = ""): Manifest {
  const marked = bytes.length % 2 === 0 ? BYTE_ORDER_MARKS[bytes.toString("hex", 0, 2)] : undefined;
  const encoding = marked ?? (isUtf8(bytes) ? "utf8" : "latin1");
  const stored =
    encoding === "utf16be" ? Buffer.from(bytes).swap16().toString("utf16le") : bytes.toString(encoding);
  return manifestOf(stored, path, dotEnv, encoding);
}

export function bytesOf({ stored, encoding }: Manifest): Buffer {
  return encoding === "utf16be" ? Buffer.from(stored, "utf16le").swap16() : Buffer.from(stored, encoding);
}

export async function readManifest(path: string): Promise<Manifest> {
  const bytes = await readBytes(path);
  if (bytes.length > MAX_BYTES)
    throw new InputError(`${path} is above the limit of 2 MiB for a deployment file; give a part of it`);
  const manifest = decodeManifest(bytes, path);
  const beside = join(dirname(path), ".env");
  const isCompose = /(?:^|\{\s*)["']?services["']?:/m.test(manifest.text) && existsSync(beside);
  return isCompose ? { ...manifest, dotEnv: (await readText(beside)).replaceAll("\r", "") } : manifest;
}

/** New lines end as the edited line does. */
export function edited({ stored, path, dotEnv, encoding }: Manifest, { start, end, text }: Edit): Manifest {
  const inStored = (offset: number) => {
    let at = stored.startsWith("\ufeff") ? 1 : 0;
    for (let i = 0; i < offset; i++) at += stored.startsWith("\r\n", at) ? 2 : 1;
    return at;
  };
  const [head, tail] = [stored.slice(0, inStored(start)), stored.slice(inStored(end))];
  const lineEnd = /\r\n?|\n/.exec(tail + head)?.[0] ?? "\n";
  return manifestOf(head + text.replaceAll("\n", lineEnd) + tail, path, dotEnv, encoding);
}

/** `file:line` */
export function placeIn({ path, text }: Manifest, offset = 0): string {
  return `${path}:${text.slice(0, offset).split("\n").length}`;
}
