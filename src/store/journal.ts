/** The journal's file: one JSON event a line, each ending in a checksum, appended and flushed one at a time. */
import { createHash } from "node:crypto";
import {
  closeSync,
  fstatSync,
  fsyncSync,
  ftruncateSync,
  openSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { writeError } from "../io/write-files.js";
import { type Event, eventSchema, toJson } from "./format.js";

const NEWLINE = 0x0a;
const CHECKSUM = /,"sum":"([0-9a-f]{8})"\}$/;

export interface JournalContents {
  readonly events: Event[];
  /** Lines that cannot be trusted, counted from 1. A torn last line is not among them. */
  readonly damagedLines: number[];
  /** Where a torn last line starts; else the length of the file. */
  readonly soundBytes: number;
}

function checksum(body: string): string {
  return createHash("sha256").update(body).digest("hex").slice(0, 8);
}

export function journalLine(event: Event): string {
  const body = toJson(event).slice(0, -1);
  return `${body},"sum":"${checksum(body)}"}\n`;
}

function parseLine(line: string): Event | undefined {
  const found = CHECKSUM.exec(line.slice(-20));
  if (!found || checksum(line.slice(0, -found[0].length)) !== found[1]) return undefined;
  return eventSchema.safeParse(JSON.parse(line)).data;
}

export function parseJournal(bytes: Buffer): JournalContents {
  const events: Event[] = [];
  const damagedLines: number[] = [];
  for (let start = 0, number = 1; start < bytes.length; number++) {
    const end = bytes.indexOf(NEWLINE, start);
    const line = bytes.toString("utf8", start, end < 0 ? bytes.length : end).trim();
    const event = parseLine(line);
    if (event) events.push(event);
    else if (end < 0) return { events, damagedLines, soundBytes: start };
    else if (line !== "") damagedLines.push(number);
    start = end < 0 ? bytes.length : end + 1;
  }
  return { events, damagedLines, soundBytes: bytes.length };
}

/** Drops a torn last line, and ends a whole one that lacks only its newline. The caller holds the lock. */
export function repairTail(path: string, soundBytes: number): void {
  const ended = soundBytes === 0 || readFileSync(path)[soundBytes - 1] === NEWLINE;
  withJournal(path, (file) => {
    if (fstatSync(file).size > soundBytes) ftruncateSync(file, soundBytes);
    if (!ended) writeFileSync(file, "\n");
  });
}

/** The event is on the disk when this returns. A write that fails leaves the journal as it was. */
export function appendEvent(path: string, event: Event): void {
  withJournal(path, (file) => {
    const { size } = fstatSync(file);
    try {
      writeFileSync(file, journalLine(event));
      fsyncSync(file);
    } catch (error) {
      if (fstatSync(file).size > size) ftruncateSync(file, size);
      throw error;
    }
  });
}

function withJournal(path: string, use: (file: number) => void): void {
  let file: number | undefined;
  try {
    file = openSync(path, "a");
    use(file);
  } catch (error) {
    throw writeError(path, error);
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
