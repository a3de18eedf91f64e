/** How a point's server is started, as far as the data says. Nothing that it leaves unstated is invented. */

import { omit } from "es-toolkit";
import { contextFitOf } from "../../catalog/context-length.js";
import { impliedKnobs } from "../../catalog/implied-knobs.js";
import { modelOf } from "../../catalog/models.js";
import { gpusPerNodeOf, spreadOf } from "../../catalog/nodes.js";
import { InputError } from "../../domain/errors.js";
import { knobsWhere } from "../../domain/knobs.js";
import { counted, formatNumber, shellLine } from "../../domain/phrases.js";
import { gpusOf, numberAt, type Point, type Setup, setupOf } from "../../domain/point.js";
import { isPair } from "../../domain/serving.js";
import type { Context } from "../../domain/study-context.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import { apiKeyOf, flagsOf, type Launch, launchOf, UNKNOWN_MODEL, wordsOf } from "../../engines/command.js";
import { AUTO_CONTEXT } from "../../engines/engine.js";
import { UNKNOWN_DRAFT } from "../../engines/flags.js";
import { variablesIn } from "../../engines/placeholders.js";
import { type Process, processesOf, sharedMemoryGibOf } from "../../engines/processes.js";
import { fixedKnobsOf, unknownColumns } from "../../engines/read-flags.js";
import { DEFAULT_ENGINE, engineFor, engineKindOf } from "../../engines/registry.js";
import { joined } from "../words.js";
import { choseCells, type Findings } from "./findings.js";
import { addressVariableOf, launchesByNode } from "./node-commands.js";

export const MAIN_KNOBS = knobsWhere((knob) => knob.main);

export interface Deployment {
  readonly engine: EngineConfig;
  /** With what the command must set beyond the point's own knobs. */
  readonly setup: Setup;
  /** One server, or a pair's workers and then its router. */
  readonly processes: readonly Process[];
  /** The process that clients reach. */
  readonly launch: Launch;
  /** All the processes, as one line for a POSIX shell. */
  readonly line: string;
  /** The same over several lines, for reading. */
  readonly script: string;
  readonly nodes: number;
  /** Sentences on what the command cannot say. */
  readonly caveats: readonly string[];
}

/** Why there is no command, as a clause. */
interface NoDeployment {
  readonly unknown: string;
}

/** The study's engine, else the one that the point names, else the default one. */
export function engineOf(point: Point, { study }: Findings): EngineConfig | undefined {
  const kind = point.engine === undefined ? DEFAULT_ENGINE : engineKindOf(point);
  return study.engine ?? (kind && { kind });
}

/** How a cell is started. A lone server names its address only if it `listens`. */
export function commandOf(engine: EngineConfig, cell: Setup, context: Context, listens = false) {
  return spelledOut(engine, { ...cell, ...setupOf(impliedKnobs(engine, cell, context)) }, context, listens);
}

function spelledOut(
  engine: EngineConfig,
  setup: Setup,
  context: Context,
  listens = false,
): Omit<Deployment, "caveats"> {
  const placed = processesOf(engine, setup);
  const isAlone = placed.length === 1;
  const processes =
    isAlone && !listens ? placed.map((one) => ({ ...one, ...launchOf(engine, setup) })) : placed;
  const spread = spreadOf(engine, setup, gpusPerNodeOf(setup, context));
  const byNode = spread ? launchesByNode(engine, setup, spread) : [processes];
  const addresses = byNode.map((_, node) => [addressVariableOf(node), `\${${addressVariableOf(node)}}`]);
  const referring = spread ? { ...engine, env: { ...engine.env, ...Object.fromEntries(addresses) } } : engine;
  const joinedBy = (gap: string) => {
    const scripts = byNode.map((launches) => {
      const lines = launches.map((launch) => launchLine(launch, referring));
      return [...lines, ...(lines.length > 1 ? ["wait"] : [])].join(` &${gap}`);
    });
    if (!spread) return scripts.join();
    const branches = scripts.map((script, node) => `${node}) ${script} ;;`);
    return [`case "\${NODE_RANK:?}" in`, ...branches, "esac"].join(gap);
  };
  const launch = (spread ? byNode[0]?.at(-1) : processes.at(-1)) as Launch;
  return {
    engine,
    setup,
    processes,
    launch,
    line: joinedBy(" "),
    script: joinedBy("\n"),
    nodes: byNode.length,
  };
}

export function deploymentOf(point: Point, findings: Findings): Deployment | NoDeployment {
  const { source, study, context, run } = findings;
  if (source.words.whyNoCommand) return { unknown: source.words.whyNoCommand };
  const engine = engineOf(point, findings);
  if (engine === undefined)
    return { unknown: `slotune does not know the flags of the engine ${point.engine}` };
  const stated = setupOf({ ...findings.scenario, ...point });
  const isChosenByUs = choseCells(findings);
  if (!isChosenByUs && gpusOf(stated) !== engineFor(engine.kind).gpusOf(stated)) {
    return {
      unknown: `the data does not say how the model was divided among ${counted(gpusOf(stated), "GPU")}`,
    };
  }
  const leftOut = unknownColumns(stated, engine.kind, study);
  const cell: Setup = omit(stated, leftOut);
  // Release 0.1.0, which dated no run, launched its trials with nothing implied.
  const all = source.dateOf && run.startedAt === undefined ? {} : impliedKnobs(engine, cell, context);
  // Someone else's results in FP8 say nothing of their cache.
  const implied = setupOf(isChosenByUs ? all : omit(all, ["kv_cache_dtype"]));
  try {
    const command = spelledOut(engine, { ...cell, ...implied }, context);
    const statesNothing =
      !isPair(cell) &&
      flagsOf(engine, cell).length === 0 &&
      MAIN_KNOBS.every((knob) => cell[knob] === undefined);
    if (!isChosenByUs && statesNothing && cell.engine === undefined) {
      return { unknown: "the data states neither the engine nor any of its settings" };
    }
    const caveats = [
      ...(isChosenByUs ? [] : gapsOf(cell, engine)),
      leftOut.length > 0 &&
        `The data's ${joined(
          leftOut.map((knob) => `${knob} (${stated[knob]})`),
          "and",
        )} names no flag of ${engineFor(engine.kind).title}, ` +
          "and is left out; to pass it on, name it under space.",
      implied.max_model_len !== undefined && contextGap(command.setup, point, context),
      sharedMemoryGap(command),
      !isChosenByUs &&
        "kv_cache_dtype" in all &&
        "The data does not say whether its KV cache was in FP8 too.",
      command.line.includes(UNKNOWN_DRAFT) && `Put a draft model in place of ${UNKNOWN_DRAFT}.`,
      command.nodes > 1 &&
        `Run it on each of ${command.nodes} nodes, with NODE_RANK set to that node's number from 0, and NODE_0` +
          `${command.processes.length > 1 ? ", NODE_1 and so on to the nodes' IP addresses" : " to the IP address of node 0"}. Clients reach node 0.`,
      command.processes.length > 1 &&
        "It starts the workers, and their router on port 8000; if one fails, stop them all.",
      routerKeyGap(command),
      precisionGap({ ...setupOf(fixedKnobsOf(engine)), ...command.setup }, context),
    ];
    return { ...command, caveats: caveats.filter((caveat) => caveat !== false) };
  } catch (error) {
    if (error instanceof InputError) return { unknown: error.message };
    throw error;
  }
}

function gapsOf(setup: Setup, { kind }: EngineConfig): string[] {
  const expected = kind === DEFAULT_ENGINE ? MAIN_KNOBS : ["max_num_seqs"];
  const unstated = expected.filter((knob) => setup[knob] === undefined);
  return [
    setup.model === undefined && `The model is unknown: put it in place of ${UNKNOWN_MODEL}.`,
    setup.engine === undefined && "The engine is unknown; these are vLLM's flags.",
    unstated.length > 0 &&
      `The data does not state ${joined(unstated, "or")}, so the engine's defaults may differ from what was run.`,
  ].filter((gap) => gap !== false);
}

/** The longest request that a command's server takes: as it states, or else as its cache was measured or is estimated. */
export function servedContextOf(setup: Setup, point: Point, context: Context): number | undefined {
  const { max_model_len: stated } = setup;
  if (stated !== undefined && stated !== AUTO_CONTEXT) return stated;
  const fit = contextFitOf(setup, context);
  if (!fit || stated === undefined) return fit?.full;
  return Math.min(fit.full, numberAt(point, "kv_capacity_tokens") ?? fit.likely);
}

function contextGap(setup: Setup, point: Point, context: Context): string | false {
  const served = servedContextOf(setup, point, context) ?? 0;
  const full = contextFitOf(setup, context)?.full ?? 0;
  const limit = `${setup.max_model_len === AUTO_CONTEXT ? "about " : ""}${formatNumber(served)}`;
  return (
    served < full &&
    `The model's full context of ${formatNumber(full)} tokens would not fit, so requests are limited to ${limit}.`
  );
}

function sharedMemoryGap({ engine, setup }: Omit<Deployment, "caveats">): string | false {
  const gib = sharedMemoryGibOf(engine, setup);
  return (
    gib > 0 &&
    `Its host cache needs ${formatNumber(gib)} GiB in /dev/shm, which counts toward a container's memory.`
  );
}

function routerKeyGap({ engine, processes }: Omit<Deployment, "caveats">): string | false {
  const variable = engineFor(engine.kind).pairs?.keyVariable;
  const isGuarded = processes.length > 1 && apiKeyOf(processes[0] as Launch) !== undefined;
  return (
    isGuarded &&
    variable !== undefined &&
    `The router needs the workers' key in ${variable}, and then serves clients that have none.`
  );
}

function precisionGap(setup: Setup, context: Context): string | false {
  const { precision, model = "", quantization = "" } = setup;
  if (precision === undefined || /^(bf|b?float|fp)16$/i.test(precision)) return false;
  const selected = `${model} ${quantization} ${modelOf(setup, context)?.precision}`.toLowerCase();
  return (
    !selected.includes(precision.toLowerCase()) &&
    `It needs weights in ${precision}, which no flag here selects.`
  );
}

/**
 * Spells a word for a shell or a manifest. Only a `${NAME}` that the study's engine itself wrote is a
 * reference to the environment; the rest of the word stays text.
 */
export function spelt(
  word: string,
  engine: EngineConfig,
  as: { text(literal: string): string; reference(name: string): string },
): string {
  const names = variablesIn(wordsOf(engine));
  const pieces = names.length > 0 ? word.split(new RegExp(`\\$\\{(${names.join("|")})\\}`)) : [word];
  if (pieces.length === 1) return as.text(word);
  return pieces.map((piece, i) => (i % 2 === 1 ? as.reference(piece) : piece && as.text(piece))).join("");
}

export function launchLine({ argv, env }: Launch, engine: EngineConfig): string {
  const word = (text: string) =>
    spelt(text, engine, { text: (literal) => shellLine([literal]), reference: (name) => `"\${${name}}"` });
  const variables = Object.entries(env);
  // A shell assigns only plain names; env takes any.
  const settings = variables.every(([name]) => /^[A-Za-z_]\w*$/.test(name))
    ? variables.map(([name, value]) => `${name}=${word(value)}`)
    : ["env", ...variables.map(([name, value]) => word(`${name}=${value}`))];
  return [...settings, ...argv.map(word)].join(" ");
}
