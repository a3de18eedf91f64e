/** Writing into a run directory, with errors that say what to do. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { codeOf, messageOf } from "../domain/errors.js";

const NO_ROOM = "the disk is full; free some space";
const NO_WRITING = "the folder is read-only; make it writable or use a copy of it";
const REMEDIES: Readonly<Record<string, string>> = {
  ENOSPC: NO_ROOM,
  EDQUOT: "the disk quota is used up; free some space",
  EFBIG: "the limit on file size was reached; raise it",
  EROFS: NO_WRITING,
  EACCES: NO_WRITING,
  EPERM: NO_WRITING,
  ENOTDIR: "a part of that path is a file; choose another path",
  EEXIST: "a part of that path is a file; choose another path",
  EISDIR: "it is a folder; name a file",
};

export function writeError(path: string, error: unknown): Error {
  return new Error(`cannot write ${path}: ${REMEDIES[codeOf(error) ?? ""] ?? messageOf(error)}`, {
    cause: error,
  });
}

/** Readers see the old contents or the new, never a part. Files that can be rebuilt need not be `durable`. */
export function replaceFile(path: string, text: string | Uint8Array, { durable = true } = {}): void {
  try {
    mkdirSync(dirname(path), { recursive: true });
    // The library takes a short write for a whole one, so on a full disk it would put a cut file in place.
    writeFileAtomic.sync(path, "", { fsync: durable, tmpfileCreated: (aside) => writeFileSync(aside, text) });
  } catch (error) {
    throw writeError(path, error);
  }
}
