/** Runs the user's `accuracy.command` beside the server, and reads the score that it prints last. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { stripVTControlCharacters } from "node:util";
import { attempt } from "es-toolkit";
import type { AnswersReport, AnswersRequest } from "../../domain/answers.js";
import { durationMs } from "../../domain/duration.js";
import { codeOf, messageOf } from "../../domain/errors.js";
import { redact } from "../../io/secrets.js";

const DEFAULT_TIMEOUT = "2h";
/** A number that stands by itself, so not the 8 of `gsm8k`. */
const NUMBER = /(?<![\w.])-?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?(?!\w|\.\d)/gi;
const MOST_QUOTED_CHARS = 200;

export interface EvaluationOptions {
  readonly url: string;
  readonly model: string;
  readonly apiKey?: string;
  readonly cwd: string;
  readonly logPath: string;
  readonly secrets: readonly string[];
}

export async function evaluate(
  { command, timeout = DEFAULT_TIMEOUT }: NonNullable<AnswersRequest["evaluation"]>,
  { url, model, apiKey, cwd, logPath, secrets }: EvaluationOptions,
  signal: AbortSignal,
): Promise<Pick<AnswersReport, "score" | "scoreError">> {
  const [program = "", ...args] = command.map((word) =>
    word.replaceAll(/(?<!\$)\{(url|model)\}/g, (_, name) => (name === "url" ? url : model)),
  );
  signal.throwIfAborted();
  const env = { ...process.env, ...(apiKey && { OPENAI_API_KEY: apiKey }) };
  // In a process group of its own, so that a shell's children are stopped with it.
  const child = spawn(program, args, { cwd, env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const stop = () => void attempt(() => child.pid && process.kill(-child.pid, "SIGKILL"));
  const late = AbortSignal.timeout(Math.min(durationMs(timeout), 2 ** 31 - 1));
  for (const ending of [signal, late]) ending.addEventListener("abort", stop);
  try {
    const [stdout, stderr, [code]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "exit").finally(stop),
    ]);
    signal.throwIfAborted();
    const [printed = "", complaints = ""] = [stdout, stderr].map((output) =>
      redact(stripVTControlCharacters(output), secrets),
    );
    appendFileSync(logPath, complaints + printed);
    if (code === 0) return scoreIn(lastLineOf(printed));
    if (late.aborted) return { scoreError: `it was stopped after ${timeout} (accuracy.timeout)` };
    const said = lastLineOf(complaints) || lastLineOf(printed);
    return {
      scoreError: `it ended with ${code === null ? "a signal" : `exit code ${code}`}${said && `, saying ${quoted(said)}`}`,
    };
  } catch (error) {
    if (signal.aborted || child.pid !== undefined) throw error;
    return { scoreError: `${program} could not be started (${codeOf(error) ?? messageOf(error)})` };
  } finally {
    for (const ending of [signal, late]) ending.removeEventListener("abort", stop);
  }
}

function lastLineOf(output: string): string {
  return (
    output
      .trim()
      .split(/[\r\n]/)
      .at(-1) ?? ""
  );
}

function quoted(line: string): string {
  return JSON.stringify(line.slice(-MOST_QUOTED_CHARS));
}

/** A line with several numbers is refused, because its last may be the score's standard error or a count. */
export function scoreIn(line: string): Pick<AnswersReport, "score" | "scoreError"> {
  const numbers = [...line.matchAll(NUMBER)];
  const [only] = numbers;
  if (!only || numbers.length > 1) {
    return {
      scoreError: `its last line, ${quoted(line)}, holds ${only ? "more than one number" : "no number"}`,
    };
  }
  const isPercent = /^\s*%/.test(line.slice(only.index + only[0].length));
  return { score: Number((Number(only[0]) / (isPercent ? 100 : 1)).toPrecision(12)) };
}
