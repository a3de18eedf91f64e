/**
 * One process at a time in a run directory. proper-lockfile holds the lock, keeps its heartbeat, and frees it when the
 * heartbeat stops. A note beside it names the owner, so that on the owner's host a dead one need not be waited for.
 */
import { existsSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { attempt } from "es-toolkit";
import { z } from "zod";
import { codeOf, InputError } from "../domain/errors.js";
import { writeError } from "../io/write-files.js";
import { identify, isAlive } from "../launch/runner/processes.js";

const HEARTBEAT_MS = 15_000;
const STALE_MS = 120_000;
/** An owner writes its note straight after it takes the lock, and is taken to have died if it has not by then. */
const NOTE_DELAY_MS = 1000;

const ownerSchema = z.object({
  host: z.string(),
  pid: z.int().positive(),
  born: z.string(),
  directory: z.string(),
});

export interface Lock {
  /** Said when the lock was taken from a process that had died. */
  readonly notice?: string;
  /** Throws if another process has taken the lock over, as one on another host may while this one is suspended. */
  check(): void;
  release(): void;
}

export async function lockDirectory(directory: string): Promise<Lock> {
  // Loading the library adds signal listeners, which would make a command that only reads slow to answer Ctrl-C.
  const { lockSync } = (await import("proper-lockfile")).default;
  const [notePath, lockfilePath] = [join(directory, "lock"), join(directory, "lock.held")];
  const readOwner = () =>
    attempt(() => ownerSchema.parse(JSON.parse(readFileSync(notePath, "utf8"))))[1] ?? undefined;
  const me = {
    host: hostname(),
    pid: process.pid,
    born: identify(process.pid)?.born ?? "",
    directory: realpathSync(directory),
  };
  const inUse = () => {
    const owner = readOwner();
    const who = owner ? `process ${owner.pid} on ${owner.host}` : "another process";
    const remedy = owner?.host === me.host ? "stop it" : `if it has died, wait ${STALE_MS / 60_000} minutes`;
    return new InputError(`${directory} is in use by ${who}; let it end, or ${remedy}`);
  };

  if (existsSync(lockfilePath) && !readOwner()) await sleep(NOTE_DELAY_MS);
  const last = readOwner();
  // A note that came along with a copy of the directory is about the original.
  if (last?.host === me.host && last.directory === me.directory && isAlive(last)) throw inUse();
  let isLost = false;
  let unlock: (() => void) | undefined;
  try {
    if (!last || last.host === me.host) rmSync(lockfilePath, { recursive: true, force: true });
    const onCompromised = () => {
      isLost = true;
    };
    unlock = lockSync(directory, { lockfilePath, stale: STALE_MS, update: HEARTBEAT_MS, onCompromised });
    writeFileSync(notePath, JSON.stringify(me));
  } catch (error) {
    unlock?.();
    throw codeOf(error) === "ELOCKED" ? inUse() : writeError(notePath, error);
  }
  return {
    notice:
      last && `Took over a stale lock from process ${last.pid} on ${last.host}, which no longer holds it.`,
    check() {
      if (isLost)
        throw new Error(`the lock on ${directory} was removed or taken over, so this process stops`);
    },
    release() {
      if (isLost) return;
      rmSync(notePath, { force: true });
      unlock();
    },
  };
}
