/** Gives a trial caches that hold nothing of earlier trials, and all that a long-running server would hold. */
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "d3-array";
import { counted, formatNumber } from "../domain/phrases.js";
import { at, jsonOf } from "../io/json.js";
import { type Client, refusesKey } from "./client.js";
import type { RequestSpec, Target } from "./target.js";

/** A server refuses a reset while it holds requests, as it may for a moment after the last trial's were cancelled. */
const RESET = { attempts: 20, pauseMs: 250 };
/** Enough to keep a server prefilling, and few enough to arrive nearly in order. */
const PRIMING_CLIENTS = 4;

/** Empties every tier. Only for a server that nobody else uses. Returns a warning if that failed. */
export async function resetCaches(
  client: Client,
  paths: readonly string[],
  signal: AbortSignal,
): Promise<string[]> {
  for (const path of paths) {
    for (let attempt = 1; ; attempt++) {
      const reply = await client.fetch(path, signal, "").catch(() => undefined);
      signal.throwIfAborted();
      const isBusy = reply?.status === 400 || at(jsonOf(reply?.text), "success") === false;
      // A launch opens vLLM's route only where one trial could warm the next, so a missing route is no fault.
      if (!isBusy && reply && (reply.status < 300 || reply.status === 404)) break;
      if (!isBusy || attempt === RESET.attempts) {
        const remedy = refusesKey(reply?.status)
          ? " To allow resets, launch trials without an admin key."
          : "";
        return [
          `The server refused to reset its caches (POST /${path}: ${reply ? `HTTP ${reply.status}` : "no reply"}). ` +
            `This trial's prompts were new, but earlier ones may have taken up room.${remedy}`,
        ];
      }
      await sleep(RESET.pauseMs, undefined, { signal });
    }
  }
  return [];
}

/** Sends the primers, for at most `timeMs`. Returns a warning if some were left. */
export async function primeCaches(
  target: Target,
  primers: readonly RequestSpec[],
  { clients = PRIMING_CLIENTS, timeMs, silenceMs }: { clients?: number; timeMs: number; silenceMs?: number },
  signal: AbortSignal,
): Promise<string[]> {
  let endMs = performance.now() + timeMs;
  let sent = 0;
  const sendInTurn = async () => {
    while (sent < primers.length && performance.now() < endMs) {
      const { error } = await target.ask(primers[sent++] as RequestSpec, signal, silenceMs);
      // A primer that fails only leaves the cache colder. A server that hangs is left for the trial to report.
      if (error?.code === "TIMEOUT") endMs = 0;
    }
  };
  await Promise.all(range(Math.min(clients, PRIMING_CLIENTS)).map(sendInTurn));
  if (sent === primers.length) return [];
  return [
    `The caches were not yet warm: ${formatNumber(sent)} of the ${counted(primers.length, "prompt")} that fill them ` +
      "were sent in the time allowed, so hit rates may be too low. Raise trial.time.",
  ];
}
