/** Runs each cell as a job in a cluster's queue. In the job, a runner starts the server and sends it load. */
import { isDeepStrictEqual } from "node:util";
import { range } from "es-toolkit";
import { setupKey } from "../domain/cell.js";
import { codeOf, messageOf } from "../domain/errors.js";
import type { Failure, Measurer, OnPhase, Outcome, Server, Trial } from "../domain/measurer.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { processesOf } from "../engines/processes.js";
import { checkCell, failedServer, jobOf, type LiveOptions, sizeOf } from "./launcher.js";
import { failure } from "./runner/diagnose.js";
import { GpuPool, type Lease } from "./runner/gpus.js";
import { type Job, Mailbox } from "./runner/mailbox.js";

/** A resumed run asks first for the trials that were in flight, so by then it has adopted the jobs it wants. */
const SWEEP_MS = 5000;

export interface QueuedJob {
  readonly mailbox: Mailbox;
  /** Whether it can take another trial. */
  isUsable(signal: AbortSignal): Promise<boolean>;
  /** Waits for the answer to the latest request, through the queue if need be. */
  outcome(signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome>;
  /** Resolves once the cluster has been told. */
  cancel(): Promise<unknown>;
  /** Cancels it, sees it leave, and clears its mailbox unless that holds a result for a resumed run. */
  retire(): Promise<void>;
}

export interface Queue<Queued extends QueuedJob> {
  readonly kind: Job["launcher"];
  attach(mailbox: Mailbox): Queued;
  /** Gives a failure where the cluster did not take the job. */
  submit(job: Queued, wanted: Job, signal: AbortSignal): Promise<Failure | undefined>;
}

export function queuedMeasurer<Queued extends QueuedJob>(
  options: LiveOptions,
  queue: Queue<Queued>,
): Measurer {
  const { engine, directory } = options;
  // The cluster hands out the GPUs. The pool only keeps the run within the number that the study allows.
  const pool = new GpuPool(range(options.gpus ?? 0).map(String));
  const servers = new Set<Server>();
  const retiring = new Set<Promise<void>>();
  let leftovers: Set<Queued> | undefined;
  let sweeper: NodeJS.Timeout | undefined;

  /** The jobs of an interrupted run that no trial has adopted. */
  function unadopted(): Set<Queued> {
    leftovers ??= new Set(
      Mailbox.allIn(directory)
        .filter((mailbox) => mailbox.job()?.launcher === queue.kind)
        .map((mailbox) => queue.attach(mailbox)),
    );
    return leftovers;
  }

  /** An idle leftover holds GPUs that our own jobs may be pending for. Its result stays to be picked up. */
  function sweep(): void {
    for (const job of unadopted()) if (!job.mailbox.request() || job.mailbox.result()) void job.cancel();
  }

  function adopt(trial: Trial): Queued | undefined {
    const holders = [...unadopted()].filter(({ mailbox }) => isAskedFor(mailbox, trial, engine));
    const job = holders.find(({ mailbox }) => mailbox.result()?.kind === "measured") ?? holders[0];
    if (job) unadopted().delete(job);
    return job;
  }

  /** Resolves once the cluster has been told. Nothing but the end of the run needs to wait for the job to leave. */
  async function retire(job: Queued | undefined): Promise<void> {
    if (!job) return;
    retiring.add(job.retire());
    await job.cancel();
  }

  function serverFor(wanted: Job, lease: Lease): Server {
    let job: Queued | undefined;

    async function submitFor(trial: Trial, signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome> {
      const mailbox = Mailbox.create(directory, wanted);
      job = queue.attach(mailbox);
      mailbox.ask(trial);
      return (await queue.submit(job, wanted, signal)) ?? job.outcome(signal, onPhase);
    }

    async function measure(trial: Trial, signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome> {
      if (job && (await job.isUsable(signal))) {
        job.mailbox.ask(trial);
        return job.outcome(signal, onPhase);
      }
      if (!job) {
        job = adopt(trial);
        const outcome = await job?.outcome(signal, onPhase);
        if (outcome && (outcome.kind === "measured" || outcome.cause !== "infrastructure")) return outcome;
      }
      await retire(job);
      signal.throwIfAborted();
      return submitFor(trial, signal, onPhase);
    }

    const server: Server = {
      async measure(trial, signal, onPhase) {
        signal.throwIfAborted();
        return measure(trial, signal, onPhase).catch((error) => {
          if (signal.aborted || codeOf(error) === undefined) throw error;
          return failure("infrastructure", `Cannot write to ${directory}: ${messageOf(error)}.`);
        });
      },
      async close() {
        if (servers.delete(server)) await retire(job).finally(lease.release);
      },
    };
    servers.add(server);
    return server;
  }

  return {
    async open(cell, signal, onPhase) {
      signal.throwIfAborted();
      checkCell(engine, cell);
      if (unadopted().size > 0) sweeper ??= setInterval(sweep, SWEEP_MS).unref();
      onPhase?.({ name: "queued" });
      const wanted = jobOf(queue.kind, options, cell);
      const lease = await pool.lend(sizeOf(wanted).gpus, signal);
      return "cause" in lease ? failedServer(lease) : serverFor(wanted, lease);
    },
    async close() {
      clearInterval(sweeper);
      const closing = [...[...unadopted()].map(retire), ...[...servers].map((server) => server.close())];
      await Promise.all(closing);
      await Promise.all(retiring);
      sweeper = leftovers = undefined;
    },
  };
}

/** The engine's flags count too, as they may have been mended since the job was submitted. */
function isAskedFor(mailbox: Mailbox, trial: Trial, engine: EngineConfig): boolean {
  const [asked, job] = [mailbox.request(), mailbox.job()];
  const essence = ({ id, seed, slo, setup }: Trial) => [id, seed, slo.text, setupKey(setup)];
  if (!asked || !job || !isDeepStrictEqual(essence(asked), essence(trial))) return false;
  const commands = (config: EngineConfig) =>
    processesOf(config, trial.setup).map(({ argv, env }) => [argv, env]);
  return isDeepStrictEqual(commands(job.engine), commands(engine));
}
