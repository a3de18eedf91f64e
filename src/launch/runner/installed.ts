/** What is installed where an engine runs, asked of the engine's own Python. */
import { realpathSync } from "node:fs";
import { basename, delimiter, dirname, resolve } from "node:path";
import { execa } from "execa";
import which from "which";
import type { EngineConfig } from "../../domain/study-schema.js";
import { engineEnv } from "../../engines/command.js";
import { engineFor, isTemplate } from "../../engines/registry.js";

const TIMEOUT_MS = 30_000;
const LIST_MODULES = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))";
const PRINT_VERSION = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))";
/** As in `vllm/vllm-openai:v0.10.2`. */
const IMAGE_RELEASE = /^[^-]\S*\/\S+:v(\d+\.\d+\.\d+)/;

/** Undefined where it fails, or where the command is a wrapper such as docker, behind which the Python is out of reach. */
async function askPython(engine: EngineConfig, cwd: string, args: readonly string[]) {
  const [usual = ""] = engineFor(engine.kind).program;
  const [first = usual] = engine.command ?? [];
  const isPython = /^python[\d.]*$/.test(basename(first));
  if (!isPython && basename(first) !== usual) return undefined;
  const env = { ...process.env, ...engineEnv(engine, process.env) };
  const program = which.sync(first.includes("/") ? resolve(cwd, first) : first, {
    path: env.PATH,
    nothrow: true,
  });
  if (!program) return undefined;
  const PATH = [dirname(realpathSync(program)), dirname(program), env.PATH].join(delimiter);
  const options = { cwd, env: { ...env, PATH }, reject: false, timeout: TIMEOUT_MS };
  const { failed, stdout } = await execa(isPython ? program : "python3", ["-c", ...args], options);
  return failed ? undefined : stdout.split("\n").at(-1);
}

/** Those of `modules` that the engine can import. */
export async function installedModules(engine: EngineConfig, modules: readonly string[]): Promise<string[]> {
  return (await askPython(engine, ".", [LIST_MODULES, ...modules]))?.match(/\S+/g) ?? [];
}

/** The release that a launch will run: its package's version, or the tag of the image that its command names. */
export async function installedRelease(engine: EngineConfig, cwd: string): Promise<string | undefined> {
  const { pythonPackage } = engineFor(engine.kind);
  if (!pythonPackage || isTemplate(engine.kind)) return undefined;
  const tagged = engine.command?.map((word) => IMAGE_RELEASE.exec(word)?.[1]).find(Boolean);
  return tagged ?? askPython(engine, cwd, [PRINT_VERSION, pythonPackage]);
}
