/** One trial on a cell that the runner has launched. */
import { min } from "d3-array";
import { InputError } from "../../domain/errors.js";
import type { OnPhase, Outcome, Trial } from "../../domain/measurer.js";
import { formatNumber } from "../../domain/phrases.js";
import { numberAt } from "../../domain/point.js";
import type { Side } from "../../domain/serving.js";
import type { TrialConfig } from "../../domain/study-schema.js";
import { longestRequest } from "../../domain/workload.js";
import { apiKeyOf, wordsOf } from "../../engines/command.js";
import { placeholdersIn } from "../../engines/placeholders.js";
import { fixedKnobsOf } from "../../engines/read-flags.js";
import { ALL_ENGINES, engineFor } from "../../engines/registry.js";
import { Client } from "../../loadgen/client.js";
import { probeServer } from "../../loadgen/probe.js";
import { runLoad } from "../../loadgen/run-load.js";
import { stressAfter } from "../../loadgen/stress.js";
import { withAnswers } from "./answers.js";
import { failure, overridesIn } from "./diagnose.js";
import type { Job } from "./mailbox.js";
import type { Member } from "./member.js";
import { watchTransfers } from "./transfer-check.js";

const KEY_VARIABLE = "SLOTUNE_API_KEY";

export interface Launched {
  /** Clients reach the last. */
  readonly members: readonly Member[];
  readonly job: Job;
  readonly secrets: readonly string[];
  /** Where the trial's logs go. */
  readonly folder: string;
}

export async function measureOn(
  launched: Launched,
  trial: Trial,
  signal: AbortSignal,
  onPhase: OnPhase,
): Promise<Outcome> {
  try {
    return await measure(launched, trial, signal, onPhase);
  } catch (error) {
    if (error instanceof InputError) return failure("bad-flags", error.message);
    throw error;
  }
}

async function measure(
  launched: Launched,
  trial: Trial,
  signal: AbortSignal,
  onPhase: OnPhase,
): Promise<Outcome> {
  const { members, job, secrets } = launched;
  const { engine, workload, cell } = job;
  const { requests: wanted, ...asked } = trial;
  const workers = members.filter(({ placed }) => placed.role !== "router");
  const [front, server] = [members.at(-1), workers.at(-1)] as [Member, Member];
  const config = withServersKey(job, workers[0] as Member);
  const { models, version, kvCapacityTokens, maxModelLen, maxBatch } = await probeServer(
    server.url,
    config,
    signal,
  );

  // The log has precedence, because blocks × block size misstates the capacity of hybrid models.
  const logged = workers.map(loggedCapacity);
  const longest = Math.min(longestRequest(workload), maxModelLen ?? Number.POSITIVE_INFINITY);
  const least = min(logged, (tokens) => tokens);
  // Such a request is accepted, and then waits for ever.
  if (least !== undefined && least < longest) {
    return failure(
      "out-of-memory",
      `The KV cache holds ${formatNumber(least)} tokens, and one request needs ${formatNumber(longest)}. ` +
        "Raise tp, gpu_memory_utilization or num_gpu_blocks_override.",
    );
  }

  const pairs = front === server ? undefined : engineFor(engine.kind).pairs;
  const clientsOn = (side: Side) =>
    workers.filter(({ placed }) => placed.role === side).map(({ url }) => new Client(url, config, secrets));
  const checkTransfers = pairs && (await watchTransfers(pairs, clientsOn, signal));
  // The server may go by another name: a file's, or one from --served-model-name.
  const model = models.find((name) => name === trial.setup.model) ?? models[0] ?? trial.setup.model ?? "";
  const target = {
    url: front.url,
    workerUrls: pairs && workers.map(({ url }) => url),
    ownsServer: true,
    model,
  };
  const outcome = await runLoad(
    { ...asked, ...target, wanted, workload, trial: config, secrets, onPhase },
    signal,
  );
  if (outcome.kind === "failed") return outcome;

  const capacity = logged.at(-1) ?? kvCapacityTokens;
  // Where the version picks the image, it is a knob, and keeps the study's spelling.
  const isChosen = placeholdersIn(wordsOf(engine)).includes("engine_version");
  const point = {
    ...outcome.point,
    ...(version !== undefined && !isChosen && { engine_version: version }),
    ...(capacity !== undefined && { kv_capacity_tokens: capacity }),
  };
  const knobs = { ...fixedKnobsOf(engine), ...cell };
  const overrides = overridesIn(
    workers.flatMap(({ startupLines }) => startupLines),
    knobs,
  );
  const measured = { ...outcome, point, warnings: [...(outcome.warnings ?? []), ...overrides] };
  const verified = checkTransfers ? await checkTransfers(measured) : measured;
  if (verified.kind === "failed") return verified;
  const checked = await withAnswers(
    verified,
    { ...launched, model, config, contextTokens: maxModelLen },
    trial,
    signal,
    onPhase,
  );
  if (!trial.proof || config.stress === false) return checked;

  // The engine states its cache, and takes its limit on sequences, for one rank of one worker.
  const copies = (numberAt(knobs, "dp") ?? 1) * (numberAt(knobs, "decode_workers") ?? 1);
  const batch = maxBatch ?? numberAt(knobs, "max_num_seqs");
  const advertised = {
    contextTokens: maxModelLen,
    batch: batch && copies * batch,
    cacheTokens: capacity && copies * capacity,
  };
  const options = { ...target, slo: trial.slo, workload, trial: config, secrets, advertised, onPhase };
  return stressAfter(checked, options, signal);
}

function loggedCapacity({ startupLines }: Member): number | undefined {
  return ALL_ENGINES.map(({ log }) => log.kvTokens?.(startupLines.join("\n"))).find(Boolean);
}

/** The load generator reads its key from this process's environment. Unless told otherwise, it gets the server's own. */
function withServersKey({ trial = {} }: Job, { placed }: Member): TrialConfig {
  const name = trial.api_key_env;
  const key = name ? (placed.env[name] ?? process.env[name]) : apiKeyOf(placed, process.env);
  if (!key) return trial;
  process.env[KEY_VARIABLE] = key;
  return { ...trial, api_key_env: KEY_VARIABLE };
}
