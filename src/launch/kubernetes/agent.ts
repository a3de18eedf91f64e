/**
 * The one program that a trial's pod starts with. Its text travels in the Job, so it imports nothing of slotune.
 *
 *   agent.mjs start NAME   the container's command: waits for slotune's code, and becomes the runner
 *   agent.mjs link NAME    run by `kubectl exec`: carries the mailbox's files, as lines of JSON in both directions
 */
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";

/** Paths are relative to the run directory, and contents in base64. */
export type ToPod =
  | { readonly received: Readonly<Record<string, number>> }
  | { readonly path: string; readonly data: string }
  | { readonly code: string };
/** `end` is set for the next part of a log. */
export type FromPod =
  | { readonly holds: readonly string[]; readonly hasCode: boolean }
  | { readonly path: string; readonly data: string; readonly end?: number };

/** A pod that waits this long for its code, with no word from its tuner, gives its GPUs back. */
const PATIENCE_MS = 15 * 60_000;
const POLL_MS = 250;
const BEAT_MS = 10_000;
const SILENCE_MS = 120_000;
const LOG_PART_BYTES = 2 ** 20;

const [mode, name = ""] = process.argv.slice(2);
const home = dirname(fileURLToPath(import.meta.url));
const [run, code, visit] = [join(home, "run"), join(home, "runner.mjs"), join(home, "visit")];

function put(path: string, data: Buffer | string): void {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, data);
}

/** Whole or not at all, as the link may break at any moment. */
function whole(path: string, make: (draft: string) => void): void {
  const draft = join(home, `draft-${process.pid}`);
  make(draft);
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.renameSync(draft, path);
}

function filesIn(folder: string): string[] {
  if (!fs.existsSync(join(run, folder))) return [];
  return fs
    .readdirSync(join(run, folder), { withFileTypes: true })
    .flatMap((entry) =>
      entry.isDirectory() ? filesIn(`${folder}/${entry.name}`) : `${folder}/${entry.name}`,
    );
}

const say = (message: FromPod) => process.stdout.write(`${JSON.stringify(message)}\n`);

/** A result is read before the logs and sent after them, so it never arrives ahead of them. */
function sendNews(received: Record<string, number>, versions: Map<string, string>): void {
  const paths = [...filesIn("servers"), ...filesIn("trials")];
  const replaced = paths.flatMap((path) => {
    if (!path.endsWith(".json") || /\/(?:job|request-\d+)\.json$/.test(path)) return [];
    const { ino, mtimeMs } = fs.statSync(join(run, path));
    if (versions.get(path) === `${ino} ${mtimeMs}`) return [];
    versions.set(path, `${ino} ${mtimeMs}`);
    return { path, data: fs.readFileSync(join(run, path), "base64") };
  });
  for (const path of paths.filter((other) => /\.(?:log|txt)$/.test(other))) {
    const file = fs.openSync(join(run, path), "r");
    const { size } = fs.fstatSync(file);
    for (let start = received[path] ?? 0; start < size; start = received[path]) {
      const part = Buffer.alloc(Math.min(size - start, LOG_PART_BYTES));
      received[path] = start + fs.readSync(file, part, 0, part.length, start);
      say({ path, data: part.toString("base64"), end: received[path] });
    }
    fs.closeSync(file);
  }
  replaced.forEach(say);
}

async function link(): Promise<void> {
  const watchdog = setTimeout(() => process.exit(1), SILENCE_MS);
  process.stdin.on("data", () => watchdog.refresh());
  setInterval(() => process.stdout.write("\n"), BEAT_MS);
  setInterval(() => fs.existsSync(code) || put(visit, ""), BEAT_MS);
  say({ holds: filesIn("servers"), hasCode: fs.existsSync(code) });
  for await (const line of createInterface({ input: process.stdin })) {
    const message: ToPod | undefined = line ? JSON.parse(line) : undefined;
    if (!message) continue;
    if ("code" in message)
      whole(code, (draft) => put(draft, gunzipSync(Buffer.from(message.code, "base64"))));
    else if ("path" in message)
      whole(join(run, message.path), (draft) => put(draft, Buffer.from(message.data, "base64")));
    else setInterval(sendNews, POLL_MS, { ...message.received }, new Map());
  }
  process.exit();
}

async function start(): Promise<void> {
  // A container's first process ignores a signal for which it has no handler. The runner adds one that stops the server.
  process.on("SIGTERM", () => process.listenerCount("SIGTERM") === 1 && process.exit(1));
  put(visit, "");
  while (!fs.existsSync(code)) {
    if (Date.now() - fs.statSync(visit).mtimeMs > PATIENCE_MS)
      throw new Error("no tuner has come to this pod");
    await sleep(POLL_MS);
  }
  process.argv.splice(1, 3, code, run, name);
  await import(pathToFileURL(code).href);
}

await (mode === "link" ? link() : start());
