/**
 * Each finished trial and each import keeps a spare copy of its journal lines. Spares are read only to
 * replace lines that were damaged in the journal.
 */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { globSync } from "tinyglobby";
import { replaceFile } from "../io/write-files.js";
import type { Event } from "./format.js";
import { type JournalContents, journalLine, parseJournal } from "./journal.js";

export function saveSpare(directory: string, event: Event, events: readonly Event[]): void {
  const save = (path: string, lines: readonly Event[]) =>
    replaceFile(join(directory, path), lines.map(journalLine).join(""), { durable: false });
  if (event.event === "imported") save(`inputs/import-${event.id}.jsonl`, [event]);
  if (event.event === "told") {
    const asked = events.filter((other) => other.event === "asked" && other.id === event.id);
    save(`trials/${event.id}/trial.jsonl`, [...asked, event]);
  }
}

export function restoreLost(
  directory: string,
  journalPath: string,
  { events, damagedLines }: JournalContents,
): { events: Event[]; notices: string[] } {
  if (damagedLines.length === 0) return { events, notices: [] };
  const nameOf = (event: Event) => `${event.event} ${"id" in event ? event.id : ""}`;
  const present = new Set(events.map(nameOf));
  const restored = globSync(["inputs/import-*.jsonl", "trials/*/trial.jsonl"], { cwd: directory })
    .flatMap((path) => parseJournal(readFileSync(join(directory, path))).events)
    .filter((event) => !present.has(nameOf(event)));

  // Each restored event goes before its own result or the first later event of its kind, or else before the final stop.
  const merged = [...events];
  for (const event of restored) {
    const later = merged.findIndex(
      (other) =>
        "id" in other &&
        "id" in event &&
        (other.event === event.event
          ? other.id > event.id
          : event.event === "asked" && other.event === "told" && other.id === event.id),
    );
    const place = later >= 0 ? later : merged.findLastIndex((other) => other.event !== "stopped") + 1;
    merged.splice(place, 0, event);
  }
  const outcome =
    restored.length > 0
      ? "what it held was restored from the spare copies in trials/ and inputs/"
      : "it was skipped, and any trial that it leaves unfinished is run again on resume";
  return { events: merged, notices: [`${journalPath}:${damagedLines.join(",")}: damaged line; ${outcome}.`] };
}
