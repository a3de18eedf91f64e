/**
 * Completes a study from the server that the user runs today. Trials on a copy of its pod run its model and its
 * untuned flags, so that a patched manifest holds just what was judged.
 */
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { omit, omitBy, pick } from "es-toolkit";
import { baselineCommand, readBaseline, statedCommand } from "../deployment/baseline.js";
import { commandOf, type DeployedServer } from "../deployment/server.js";
import {
  familyOf,
  type ServerCommand,
  spansNodes,
  untunedFlags,
  withoutSecret,
  wordsIn,
} from "../deployment/server-command.js";
import { RUNS_A_COMMAND } from "../deployment/variables.js";
import { InputError } from "../domain/errors.js";
import { PARALLEL_KNOBS } from "../domain/knobs.js";
import { shellLine } from "../domain/phrases.js";
import { type Cell, cellOf, gpusOf, type Point, type Value } from "../domain/point.js";
import { ALWAYS_TUNED } from "../domain/space.js";
import type { LauncherConfig, Study } from "../domain/study-schema.js";
import { splitFlags } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES, isSimulated, namedAs } from "../engines/registry.js";

/** They decide a cell's GPUs, or are spelt from its `tp`, so they belong to the cell even when they are not searched. */
const LAYOUT_KNOBS = [...PARALLEL_KNOBS, "enable_dp_attention", "enable_expert_parallel"];
/** A trial is one pod that listens on loopback, in plain HTTP and with no key. */
const NOT_IN_TRIALS = /^--(?:api-key|ssl-.*|root-path|otlp-traces-endpoint|kv-events-config)$/;

export async function withDeployedServer(study: Study, folder: string): Promise<Study> {
  const copied =
    study.launcher?.kind === "kubernetes" ? await withTemplate(study, study.launcher, folder) : study;
  // The run keeps the flags themselves, since the file is the one that gets patched.
  const { baseline } = copied;
  if (typeof baseline !== "string" || !existsSync(baseline.replace(/#\S+$/, ""))) return copied;
  const command = await baselineCommand(baseline, study.launcher?.container);
  return command ? { ...copied, baseline: lineOf(command) } : copied;
}

function lineOf({ kind, model, flags }: ServerCommand): string {
  const { program, flags: spelling } = ENGINES[kind];
  const named = model === undefined ? [] : spelling.model(model, { kind });
  return shellLine([...program, ...named, ...wordsIn(flags.map(withoutSecret))]);
}

async function withTemplate(study: Study, given: LauncherConfig, folder: string): Promise<Study> {
  const { settle } = await import("../launch/kubernetes/template.js");
  const path = given.pod_template && resolve(folder, given.pod_template);
  const { launcher, server } = await settle({ ...given, ...(path && { pod_template: path }) });
  const { kind = server?.kind } = study.engine ?? {};
  if (!server || isSimulated(kind) || kind === "command") return { ...study, launcher };
  if (kind !== server.kind) {
    throw new InputError(
      `${server.container.place} runs ${server.kind}, and the study's engine is ${kind}; give a template with no command`,
    );
  }
  if (spansNodes(commandOf(server)))
    throw new InputError(
      `${server.container.place}: the server names its own nodes, and slotune chooses those of a trial; give a template without --nnodes and the flags that go with it, or measure it with --url`,
    );
  const baseline = study.baseline ?? lineOf(statedCommand(server));
  const today = typeof baseline === "string" ? await readBaseline(baseline) : baseline;
  return { ...inheriting(study, server, today), launcher, baseline };
}

function inheriting(study: Study, server: DeployedServer, today: Point): Study {
  const command = commandOf(server);
  const { kind, model } = command;
  const { flags: spelling, program: usual } = ENGINES[kind];
  const gpus = study.gpus ?? (study.space ? undefined : gpusOf(today) * (study.parallel ?? 1));
  const searched = study.space
    ? Object.keys(study.space)
    : [...ALWAYS_TUNED, ...Object.keys(study.extra_space ?? {})];
  const stated = namedAs(
    kind,
    { ...readFlags(spelling, wordsIn(command.flags)), ...pick(today, LAYOUT_KNOBS) },
    searched,
  );
  const tuned: Cell = {
    ...pick(cellOf(stated), LAYOUT_KNOBS),
    ...Object.fromEntries(searched.map((knob) => [knob, stated[knob]])),
    ...cellOf(study.set ?? {}),
  };

  const own = study.engine?.args ?? [];
  const overridden = splitFlags(spelling, own).map(familyOf);
  const isOwn = (flag: { name: string }) => overridden.includes(familyOf(flag));
  const untuned = untunedFlags(command, tuned).filter((flag) => !NOT_IN_TRIALS.test(flag.name));
  const computed =
    server.shell && untuned.find((flag) => !isOwn(flag) && RUNS_A_COMMAND.test(flag.words.join(" ")));
  if (computed) {
    throw new InputError(
      `${server.container.place}: ${computed.name} takes a command's output; set a variable to it in the script, or give the flag in engine.args`,
    );
  }
  // One flag may hold a searched knob beside others, which must not go with it.
  const inArgs = readFlags(spelling, [...wordsIn(untuned), ...own]);
  const set = omitBy(
    omit(cellOf(stated), searched),
    (_, knob) => knob in inArgs || /kv_events/.test(`${knob}`),
  );

  const program = server.program && [...server.program];
  // vLLM's module takes its model otherwise than its command does.
  const isOwnProgram =
    program && !isDeepStrictEqual(program, usual) && !program.at(-1)?.endsWith("api_server");
  if (study.model === undefined && model?.includes("$"))
    throw new InputError(
      `${server.container.place}: the model is ${model}, whose value the file does not state; give --model`,
    );
  return {
    ...study,
    ...(gpus && { gpus }),
    ...(model && { model: study.model ?? model }),
    set: { ...(set as Record<string, Value>), ...study.set },
    engine: {
      ...(isOwnProgram && { command: program }),
      ...study.engine,
      kind,
      args: [...wordsIn(untuned.filter((flag) => !isOwn(flag)).map(withoutSecret)), ...own],
    },
  };
}
