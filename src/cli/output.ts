/** Answers go to standard output; progress, warnings and errors to standard error. */

import { existsSync, statSync } from "node:fs";
import { InputError } from "../domain/errors.js";
import type { Screen } from "../report/blocks.js";
import { renderTerminal } from "../report/render/terminal.js";
import { harmless } from "../report/render/text-table.js";

/** Users' text must not be able to drive the terminal. */
export function harmlessLines(text: string): string {
  return text
    .replaceAll(/[\t\r]/g, " ")
    .split("\n")
    .map(harmless)
    .join("\n");
}

export function print(text: string): void {
  process.stdout.write(text.endsWith("\n") ? text : `${text}\n`);
}

/** Uses colour and the terminal's width when the output is a terminal. */
export function printScreen(screen: Screen): void {
  const { stdout, env } = process;
  const color = stdout.isTTY && !env.NO_COLOR && env.TERM !== "dumb";
  print(renderTerminal(screen, { color, width: stdout.columns || undefined }));
}

export function printJson(value: object): void {
  print(JSON.stringify(value, null, 2));
}

export function printAside(text: string): void {
  process.stderr.write(`${harmlessLines(text)}\n`);
}

export function printWarnings(warnings: readonly string[]): void {
  for (const warning of warnings) printAside(`warning: ${warning}`);
}

export function printError(message: string): void {
  printAside(`tune: ${message}`);
}

/** Keeps `--out` from replacing one of the files that the command reads. */
export function refuseOverwritingInput(out: string, inputs: readonly string[]): void {
  if (!existsSync(out)) return;
  const { dev, ino } = statSync(out);
  const isOut = (path: string) =>
    existsSync(path) && statSync(path).dev === dev && statSync(path).ino === ino;
  if (inputs.some(isOut)) throw new InputError(`--out ${out} is one of the inputs; write to another file`);
}
