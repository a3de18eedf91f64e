/** Names the cause of a server's failure, and its remedy, from the server's log. */

import type { FailureCause } from "../../domain/measurement.js";
import type { Failure } from "../../domain/measurer.js";
import type { Point } from "../../domain/point.js";
import { ALL_ENGINES } from "../../engines/registry.js";
import {
  badFlags,
  COMMON_SYMPTOMS,
  crash,
  FIRST_SYMPTOMS,
  type Finding,
  type Symptom,
} from "../../engines/symptoms.js";
import { troubleIn, withoutPrefix } from "./tracebacks.js";

export interface Exit {
  /** Completes "The server …". */
  readonly how: string;
  readonly code?: number | null;
  readonly signal?: NodeJS.Signals | null;
}

/** Every engine's, since a command template may start any of them. */
const SYMPTOMS = [...FIRST_SYMPTOMS, ...ALL_ENGINES.flatMap(({ log }) => log.symptoms), ...COMMON_SYMPTOMS];
const WRAPPERS = ALL_ENGINES.flatMap(({ log }) => log.wrappers ?? []);

/** The exit code by which a shell or a container passes on a SIGKILL. */
const KILLED_IN_A_SHELL = 137;
const TAIL_LINES = 20;
/** The log that a failure shows ends this soon after its cause, since later lines only follow from it. */
const LINES_AFTER_CAUSE = 2;
const LONGEST_QUOTE = 500;

export function failure(cause: FailureCause, message: string, lines: readonly string[] = []): Failure {
  const tail = lines.slice(-TAIL_LINES).map((line) => line.slice(0, LONGEST_QUOTE));
  return { kind: "failed", cause, message, logTail: tail.join("\n") };
}

/** `what` happened, as a sentence without its full stop. `otherwise` holds when the log names no known cause. */
export function diagnose(what: string, lines: readonly string[], otherwise: Finding): Failure {
  const { evidence, root } = troubleIn(lines);
  const told = (text: string, at: number, { cause, remedy }: Finding) => {
    const message = `${what}: "${text.trim().slice(0, LONGEST_QUOTE)}". ${remedy}`;
    return failure(cause, message, lines.slice(0, at + 1 + LINES_AFTER_CAUSE));
  };
  const first = (symptoms: readonly Symptom[]) => {
    for (const [pattern, finding] of symptoms) {
      const line = evidence.find((candidate) => pattern.test(candidate));
      if (line) return told(withoutPrefix(line), lines.indexOf(line), finding);
    }
    return undefined;
  };
  return (
    first(SYMPTOMS) ??
    (root && told(root.text, root.at, otherwise)) ??
    first(WRAPPERS) ??
    failure(otherwise.cause, `${what}. ${otherwise.remedy}`, lines)
  );
}

/** Whether a log says why its process failed, and not just that it did. */
export function namesCause(lines: readonly string[]): boolean {
  return troubleIn(lines).evidence.some((line) => SYMPTOMS.some(([pattern]) => pattern.test(line)));
}

export function diagnoseExit(
  exit: Exit,
  when: "before it was ready" | "under load",
  lines: readonly string[],
  subject = "The server",
): Failure {
  const what = `${subject} ${exit.how}${exit.code === undefined ? "" : ` ${when}`}`;
  return diagnose(what, lines, meaningOf(exit, when === "under load"));
}

/** A sentence for each knob of the cell that the engine, by its start-up log, did not obey. */
export function overridesIn(lines: readonly string[], cell: Point): string[] {
  return ALL_ENGINES.flatMap(({ log }) => log.overrides ?? []).flatMap(([knob, pattern]) => {
    const asked = cell[knob];
    const line = lines.find((candidate) => pattern.test(candidate));
    const used = pattern.exec(line ?? "")?.[1] ?? "false";
    if (asked === undefined || line === undefined || used.toLowerCase() === String(asked).toLowerCase())
      return [];
    return `The engine did not run with ${knob} ${asked}: "${withoutPrefix(line).trim().slice(0, LONGEST_QUOTE)}"`;
  });
}

function meaningOf({ code, signal }: Exit, wasReady: boolean): Finding {
  if (signal === "SIGKILL" || code === KILLED_IN_A_SHELL)
    return crash("That is how Linux ends a process when the host runs out of memory; see dmesg.");
  if (code === 0 && !wasReady)
    return badFlags("The command must stay in the foreground; remove --detach or the like.");
  if (code === undefined)
    return badFlags("Install the engine where the server runs, or correct engine.command.");
  return crash("See its log in the trial's folder.");
}
