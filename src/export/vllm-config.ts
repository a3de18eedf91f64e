/** A file for `vllm serve --config`. vLLM drops a `false` and mangles nested maps, so neither is written. */

import { countBy } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { launchOf, UNKNOWN_MODEL } from "../engines/command.js";
import { splitFlags } from "../engines/flags.js";
import { variablesIn } from "../engines/placeholders.js";
import { ENGINES, engineFor, isTemplate } from "../engines/registry.js";
import { type Deployment, launchLine } from "../report/analysis/deployment.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";

export function vllmConfigFile({ engine, setup, launch, processes, nodes }: Deployment): ExportedFile {
  const { program, flags } = ENGINES.vllm;
  if (engineFor(engine.kind) !== ENGINES.vllm || isTemplate(engine.kind)) {
    throw new InputError(
      `a vllm-config is for vLLM, and this run's engine is ${engine.kind}; use --format command`,
    );
  }
  if (processes.length > 1) {
    throw new InputError(
      "a vllm-config holds one server, and this is a prefill/decode pair with its router; use --format command, compose or kubernetes",
    );
  }
  if (nodes > 1) {
    throw new InputError(
      `a vllm-config is for one node, and this server spans ${nodes}; use --format command or kubernetes`,
    );
  }
  const words = launchOf({ ...engine, command: undefined }, setup).argv.slice(program.length + 1);
  const referred = variablesIn(engine.args ?? []).map((name) => `\${${name}}`);
  const config = new Map<string, unknown>([["model", setup.model ?? UNKNOWN_MODEL]]);
  const onCommandLine: string[] = [];
  const written = splitFlags(flags, words);
  const counts = countBy(written, ({ name }) => name);
  for (const { name, words: group, values: texts } of written) {
    const values = texts.map(typed);
    // vLLM reads a list as one flag with several values, which --middleware refuses. A later JSON holds the earlier.
    const isRepeated = Number(counts[name]) > 1 && !name.endsWith("-config");
    // The file has no short flags and no references to the environment.
    if (
      isRepeated ||
      !name.startsWith("--") ||
      group.some((word) => referred.some((reference) => word.includes(reference)))
    ) {
      onCommandLine.push(...group);
    } else config.set(name.slice(2), values.length > 1 ? values : (values[0] ?? true));
  }
  const start = launchLine(
    { argv: [...program, "--config", "vllm.yaml", ...onCommandLine], env: launch.env },
    engine,
  );
  return { notes: [`Save this as vllm.yaml, and start it with: ${start}`], body: yamlOf(config) };
}

function typed(word: string): string | number {
  return /^-?\d+(\.\d+)?$/.test(word) && String(Number(word)) === word ? Number(word) : word;
}
