/** Runs the built command line as a user would. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { onTestFinished } from "vitest";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const MAIN = resolve(ROOT, process.env.SLOTUNE_DIST ?? "dist", "cli/main.js");

export const bundledData = (name) => join(ROOT, "configs/data", name);

/** A folder that holds `files`, and is removed when the test ends. */
export function scratch(files = {}) {
  const folder = mkdtempSync(join(tmpdir(), "slotune-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

export function tune(cwd, ...args) {
  return execa(process.execPath, [MAIN, ...args.map(String)], { cwd, reject: false });
}

/** The object that `--json` prints, with the exit code and standard error beside its keys. */
export async function tuneJson(cwd, ...args) {
  const { stdout, stderr, exitCode } = await tune(cwd, ...args, "--json");
  return { ...JSON.parse(stdout), exitCode, stderr };
}
