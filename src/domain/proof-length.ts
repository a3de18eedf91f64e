import { durationMs } from "./duration.js";
import type { TrialConfig } from "./study-schema.js";

/** Long enough to meet a stall that recurs every few minutes, such as a garbage collection or a scrape. */
const DEFAULT_PROOF_SECONDS = 300;

/** The least time for which a proof holds its load: `soak` if stated, else five minutes or `time`, whichever is less. */
export function proofSeconds({ soak, time }: TrialConfig = {}): number {
  if (soak) return durationMs(soak) / 1000;
  return Math.min(DEFAULT_PROOF_SECONDS, time ? durationMs(time) / 1000 : Number.POSITIVE_INFINITY);
}
