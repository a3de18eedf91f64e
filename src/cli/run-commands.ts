/** The commands that work on a run directory. */

import type { Conclusion } from "../app/conclusion.js";
import { type RunOptions, resumeRun, startRun } from "../app/tune.js";
import { shellLine } from "../domain/phrases.js";
import { replaceFile } from "../io/write-files.js";
import { renderMarkdown } from "../report/render/markdown.js";
import { renderTerminal } from "../report/render/terminal.js";
import { verificationScreen } from "../report/sections/verification.js";
import type { Run } from "../store/directory.js";
import { dryRunText } from "./dry-run-text.js";
import { EXIT, interruptible } from "./exit.js";
import type { Flags } from "./options.js";
import { print, printAside, printError, printJson, printScreen, printWarnings } from "./output.js";
import { progressView } from "./progress.js";
import { folderOf, studyFileFor, studyFromFlags, studyOf } from "./study-flags.js";

export async function tuneCommand(paths: readonly string[], flags: Flags): Promise<void> {
  const config = studyFileFor(flags, paths);
  const study = await studyOf(flags, paths, config);
  const origin = { argv: ["tune", ...process.argv.slice(2)], folder: folderOf(config) };
  if (!flags.dryRun)
    return conclude(
      await watched((options) => startRun(study, { ...options, ...origin, out: flags.out })),
      flags,
    );

  const planned = await (await import("../app/dry-run.js")).dryRun(study, origin);
  if (flags.json) printJson(planned.result);
  else print(dryRunText(planned));
}

export async function resumeCommand(directory: string, flags: Flags): Promise<void> {
  const changes = await studyOf(flags);
  const measurements = flags.add?.map((path) => ({ path }));
  conclude(await watched((options) => resumeRun(directory, { ...changes, measurements }, options)), flags);
}

export async function reportCommand(directory: string, flags: Flags): Promise<void> {
  const { reportOn } = await import("../app/conclusion.js");
  const conclusion = await reportOn(directory, studyFromFlags(flags));
  const { report, result } = conclusion;
  const { out } = flags;
  const format =
    flags.format ?? (out === undefined ? "terminal" : /\.html?$/i.test(out) ? "html" : "markdown");
  if (out === undefined && (flags.json || format === "terminal")) return conclude(conclusion, flags);
  const text =
    format === "html"
      ? (await import("../report/render/html.js")).renderHtml(report)
      : (format === "markdown" ? renderMarkdown : renderTerminal)(report);
  await deliver(text, flags, result);
  process.exitCode = EXIT[result.status];
}

export async function exportCommand(directory: string, flags: Flags): Promise<void> {
  const { exportRun } = await import("../export/export.js");
  const { launcher: _forTheFile, ...changes } = studyFromFlags(flags);
  const { findingsIn } = await import("../app/conclusion.js");
  const findings = await findingsIn(directory, changes);
  const { bytes, ...exported } = await exportRun(findings, flags);
  const { text, notes } = exported;
  await deliver(text, flags, { status: findings.answer.status, ...exported }, { bytes, notes });
}

export async function verifyCommand(directory: string, flags: Flags): Promise<void> {
  const { verifyRun } = await import("../app/verify.js");
  const verification = await watched((options) => verifyRun(directory, studyFromFlags(flags), options));
  process.exitCode = EXIT[verification.status];
  if (flags.json) printJson(verification);
  else printScreen(verificationScreen(verification));
}

/** Shows progress, and says how to carry on if the work does not finish. */
async function watched<Result>(work: (options: RunOptions) => Promise<Result>): Promise<Result> {
  const view = progressView();
  let opened: string | undefined;
  const onOpen = ({ directory, example, source, notices }: Run) => {
    opened = directory;
    const opening = source.words.opening?.({ directory, example });
    if (opening) printAside(opening);
    printWarnings(notices);
  };
  const advice = () =>
    opened === undefined
      ? ""
      : `. Finished trials are kept; carry on with ${shellLine(["tune", "resume", opened])}`;
  try {
    return await interruptible(
      (signal) => work({ signal, onOpen, onProgress: view.show, onActivity: view.show }),
      advice,
    );
  } finally {
    view.end();
  }
}

function conclude({ report, result }: Conclusion, flags: Flags): void {
  if (flags.json) printJson(result);
  else printScreen(report);
  const { trials } = result;
  const allFailed = trials.length > 0 && trials.every(({ failure }) => failure);
  if (allFailed)
    printError(
      `every trial failed; mend the cause, then ${shellLine(["tune", "resume", result.run_dir])} tries again`,
    );
  process.exitCode = allFailed ? EXIT.failure : EXIT[result.status];
}

/** `bytes` are the text in the encoding of a user's own file. */
async function deliver(
  text: string,
  { out, json }: Flags,
  asJson: object,
  { bytes, notes = [] }: { readonly bytes?: Uint8Array; readonly notes?: readonly string[] } = {},
): Promise<void> {
  if (out !== undefined) (await import("./out-file.js")).refuseReplacing(out, bytes ?? text);
  for (const note of notes) printAside(note);
  if (out !== undefined) {
    replaceFile(out, bytes ?? text);
    printAside(`Wrote ${out}.`);
  }
  if (json) printJson(asJson);
  else if (out === undefined && bytes) process.stdout.write(bytes);
  else if (out === undefined) print(text);
}
