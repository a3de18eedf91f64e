/** What follows a trial's load on a launched cell: the check of its answers, and the user's evaluation. */
import { join } from "node:path";
import type { Measured, OnPhase, Trial } from "../../domain/measurer.js";
import { offloads } from "../../domain/serving.js";
import { divergenceLimitOf } from "../../domain/slo.js";
import type { TrialConfig } from "../../domain/study-schema.js";
import { engineFor } from "../../engines/registry.js";
import { judge } from "../../judge/judge.js";
import { paceAfter } from "../../loadgen/answers/ask-all.js";
import { LaunchCheck } from "../../loadgen/answers/check.js";
import { resetCaches } from "../../loadgen/caches.js";
import { Client } from "../../loadgen/client.js";
import { evaluate } from "./evaluation.js";
import type { Job } from "./mailbox.js";
import type { Member } from "./member.js";

/** By the process that clients reach, which lives as long as its launch. */
const checks = new WeakMap<Member, LaunchCheck>();

export interface Served {
  /** Clients reach the last. */
  readonly members: readonly Member[];
  readonly job: Job;
  readonly secrets: readonly string[];
  /** Where the trial's logs go. */
  readonly folder: string;
  /** The name that the server answers to. */
  readonly model: string;
  readonly config: TrialConfig;
  readonly contextTokens?: number;
}

export async function withAnswers(
  measured: Measured,
  { members, job, secrets, folder, model, config, contextTokens }: Served,
  { answers = {}, slo }: Trial,
  signal: AbortSignal,
  onPhase: OnPhase,
): Promise<Measured> {
  const front = members.at(-1) as Member;
  const clientOf = ({ url }: Member) => new Client(url, config, secrets);
  const workers = members.filter(({ placed }) => placed.role !== "router").map(clientOf);
  // With the GPU's cache emptied, a prompt that is asked again must come from the tier that it was offloaded to.
  const resetPaths = offloads(job.cell) ? (engineFor(job.engine.kind).server.gpuResetPaths ?? []) : [];
  const check = checks.get(front) ?? new LaunchCheck();
  checks.set(front, check);
  const checked = await check.applyTo(
    measured,
    answers.check,
    {
      client: clientOf(front),
      model,
      trial: config,
      contextTokens,
      texts: job.workload.trace?.texts,
      pace: paceAfter(measured.point, true),
      limit: divergenceLimitOf(slo).limit,
      onStart: () => onPhase({ name: "checking" }),
      betweenRounds: () => Promise.all(workers.map((worker) => resetCaches(worker, resetPaths, signal))),
    },
    signal,
  );

  const { point, timings } = checked;
  const isWorthScoring = answers.isReference
    ? answers.check === undefined || point.divergence !== undefined
    : judge([{ point, timings }], slo).result !== "fail";
  if (!answers.evaluation || !isWorthScoring) return checked;
  onPhase({ name: "evaluating" });
  const apiKey = config.api_key_env && process.env[config.api_key_env];
  const options = {
    url: front.url,
    model,
    apiKey,
    cwd: job.cwd,
    logPath: join(folder, "accuracy.log"),
    secrets,
  };
  return {
    ...checked,
    answers: { ...checked.answers, ...(await evaluate(answers.evaluation, options, signal)) },
  };
}
