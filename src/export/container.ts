/** What Compose and Kubernetes files share. Both name the program themselves, as the images' entry points have changed. */
import { gpusPerNodeOf } from "../catalog/nodes.js";
import { InputError } from "../domain/errors.js";
import { shellLine } from "../domain/phrases.js";
import type { Context } from "../domain/study-context.js";
import type { Launch } from "../engines/command.js";
import { variablesIn } from "../engines/placeholders.js";
import { onOneHost, processesOf } from "../engines/processes.js";
import { engineFor, isTemplate } from "../engines/registry.js";
import { vendorOf } from "../engines/vendors.js";
import { type Deployment, launchLine, spelt } from "../report/analysis/deployment.js";

export interface ContainerOptions {
  readonly name?: string;
  readonly namespace?: string;
  readonly image?: string;
  readonly context: Context;
}

/** Not `vllm`: Kubernetes would set VLLM_PORT in the namespace's pods, and vLLM would not start there. */
const USUAL_NAME = "llm-server";
/** Leaves room for an ending such as `-prefill-10-node-1` within the 63 letters of a DNS label. */
const NAME = /^[a-z](?:[a-z\d-]{0,38}[a-z\d])?$/;
export const ANY_HOST = "0.0.0.0";
export const PORT = 8000;
/** Downloading weights and capturing CUDA graphs can take this long. */
export const STARTUP_S = 1800;
export const PROBE_PERIOD_S = 10;
/** SGLang's health check generates a token, so the default of 1 s is too short. */
export const PROBE_TIMEOUT_S = 10;
export const HUB_TOKEN = "HF_TOKEN";

/** The name and the namespace, if Kubernetes would accept them. */
export function namesOf({ name = USUAL_NAME, namespace }: Pick<ContainerOptions, "name" | "namespace">) {
  if (namespace !== undefined && !/^[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?$/.test(namespace))
    throw new InputError(`--namespace is "${namespace}"; give up to 63 small letters, digits and dashes`);
  if (!NAME.test(name))
    throw new InputError(
      `--name is "${name}"; give up to 40 small letters, digits and dashes, starting with a letter`,
    );
  return { name, namespace };
}

export function basisOf({ engine, setup, processes }: Deployment, options: ContainerOptions) {
  const { imageFor, pairs } = engineFor(engine.kind);
  const { context } = options;
  const { name } = namesOf(options);
  const vendor = vendorOf(setup.gpu);
  const image =
    options.image === undefined ? imageFor?.(vendor, setup.engine_version) : { name: options.image };
  if (image === undefined || isTemplate(engine.kind)) {
    const remedy = isTemplate(engine.kind) ? "use" : "give --image, or use";
    throw new InputError(
      `slotune knows no container image for the engine ${engine.kind}; ${remedy} --format command`,
    );
  }
  if (/\s/.test(image.name)) throw new InputError(`--image is "${image.name}"; give it without spaces`);
  const localModel = setup.model !== undefined && /^[./~]/.test(setup.model);
  return {
    name,
    vendor,
    image: image.name,
    engine: { ...engine, command: undefined, router: undefined },
    gpusPerNode: gpusPerNodeOf(setup, context),
    variables: variablesIn([...(engine.args ?? []), ...Object.values(engine.env ?? {})]),
    notes: [
      "note" in image && image.note,
      engine.command &&
        `The trials ran ${shellLine(engine.command)}: check that this image is the same build.`,
      processes.length > 1 && `The image must hold the router too: ${pairs?.install}.`,
      localModel && `Mount the model at ${setup.model} in the container.`,
      setup.gpu && `The result is for this GPU: ${setup.gpu}.`,
    ].filter((sentence) => typeof sentence === "string"),
  };
}

export type Basis = ReturnType<typeof basisOf>;

/** A basis in whose commands these variables of the container are references too. */
export function withVariables(basis: Basis, names: readonly string[]): Basis {
  const env = { ...basis.engine.env, ...Object.fromEntries(names.map((name) => [name, `\${${name}}`])) };
  return { ...basis, engine: { ...basis.engine, env } };
}

/** Both formats read `$$` as a literal dollar. */
const escaped = (text: string) => text.split("$").join("$$");

/** A process in a manifest's words. `reference` spells one to a variable. */
export function commandFor({ engine }: Basis, { argv, env }: Launch, reference: (name: string) => string) {
  const word = (text: string) => spelt(text, engine, { text: escaped, reference });
  const flagsAt = Math.min(
    engineFor(engine.kind).program.length,
    argv.findIndex((one) => one.startsWith("--")),
  );
  return {
    program: argv.slice(0, flagsAt),
    args: argv.slice(flagsAt).map(word),
    env: Object.entries(env).map(([name, value]) => [name, word(value)] as const),
  };
}

/** A pair shares one container, as it shared one host in its trials: GPUs in two containers cannot copy directly. */
export function inOneContainer(basis: Basis, { setup }: Deployment, reference: (name: string) => string) {
  const processes = processesOf(basis.engine, setup, onOneHost(ANY_HOST));
  if (processes.length === 1) return commandFor(basis, processes[0] as Launch, reference);
  const script = [
    "trap 'kill $(jobs -p); wait' TERM",
    ...processes.map((process) => `${launchLine(process, basis.engine)} &`),
    "# The container ends with the first of them, and is restarted whole.",
    "wait -n",
    "",
  ];
  return { program: ["bash", "-c"], args: [escaped(script.join("\n"))], env: [] };
}
