/** One Slurm job, as the tuner sees it: a mailbox, and what the controller says under the mailbox's name. */

import { appendFileSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { attempt, clamp } from "es-toolkit";
import { InputError } from "../../domain/errors.js";
import type { Failure, OnPhase, Outcome } from "../../domain/measurer.js";
import { redact } from "../../io/secrets.js";
import { failure } from "../runner/diagnose.js";
import type { Mailbox } from "../runner/mailbox.js";
import { waitFor } from "../runner/wait.js";
import { outputPathOf } from "./job-script.js";
import { hasEnded, type QueuedJob, type Scheduler, type Sighting } from "./slurm-commands.js";

/** Results come by file, so the controller, which a whole cluster shares, is asked ever more rarely during a wait. */
const EAGER_POLL_MS = 500;
const QUEUE_POLL_MS = 15_000;
const FILE_POLL_MS = 100;
/** For a result that was written just before its job ended to show on this host. */
const FILE_LAG_MS = 2000;
const SILENCE_LIMIT_MS = 30 * 60_000;
/** Slurm kills a cancelled job after 30 s by default. */
const EXIT_PATIENCE_MS = 60_000;

/** A new job has a vague reason until Slurm's scheduler has looked at it, which by default is within 3 s. */
const REASON_LAG_MS = 5000;
/** Reasons for which a job would be pending for ever. */
const TIME_OVER_LIMIT = /PartitionTimeLimit|MaxWallDurationPerJob/;
const NEVER_ALLOWED = /InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed|DependencyNeverSatisfied/;
const NEVER_FITS =
  /PartitionConfig|PartitionNodeLimit|BadConstraints|Max(?:GRES|Cpu|Memory|Mem)Per(?:Job|Node)/;
const HELD_AFTER_FAILURE = /launch.failed/;

/** In a job of several nodes, these lines follow the one that tells the cause. */
const SRUN_LINE = /^(?:srun: |slurmstepd\S*: error: \*\*\* STEP)/;

const ENDINGS: Readonly<Record<string, string>> = {
  CANCELLED: "was cancelled from outside",
  PREEMPTED: "was preempted",
  NODE_FAIL: "lost its node",
  TIMEOUT: "reached its time limit; if that keeps happening, raise launcher.time",
  FAILED: "failed; check launcher.setup, and that its node sees the run directory, slotune and Node",
};

export interface Cluster {
  readonly scheduler: Scheduler;
  readonly secrets: readonly string[];
  readonly notify?: (text: string) => void;
}

export class SlurmJob {
  /** Whether the tuner has been given the answer to the latest request. */
  private delivered = false;
  private toldReason = "";
  private cancelled: Promise<boolean> | undefined;

  constructor(
    readonly mailbox: Mailbox,
    private readonly cluster: Cluster,
  ) {}

  /** Whether it can take another trial. While the controller is silent, it is given the benefit of the doubt. */
  async isUsable(signal: AbortSignal): Promise<boolean> {
    return !this.cancelled && !this.hasStopped() && isGoing(await this.sight(QUEUE_POLL_MS, signal));
  }

  /** Waits for the answer to the latest request, through the queue if need be. */
  async outcome(signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome> {
    this.delivered = false;
    const startedAt = performance.now();
    let heardAt = startedAt;
    const look = async (): Promise<Outcome | undefined> => {
      this.mailbox.tellPhase(onPhase);
      const result = this.mailbox.result();
      if (result?.kind === "measured") return result;
      // A failure may be Slurm's doing, so it is believed only if the job is still running afterwards.
      const calmMs = clamp((performance.now() - startedAt) / 2, EAGER_POLL_MS, QUEUE_POLL_MS);
      const maxAgeMs = result ? 0 : this.hasStopped() ? EAGER_POLL_MS : calmMs;
      const sighting = await this.sight(maxAgeMs, signal);
      if (sighting === "silent") {
        if (performance.now() - heardAt > SILENCE_LIMIT_MS)
          return this.lost("Slurm's controller does not answer");
        this.tell("silent", "Slurm's controller does not answer; waiting for it.");
        return undefined;
      }
      heardAt = performance.now();
      if (sighting !== "gone" && isGoing(sighting))
        return result ?? this.whilePending(sighting, heardAt - startedAt);
      return this.afterEnd(sighting, signal);
    };
    const outcome = (await waitFor(look, { everyMs: FILE_POLL_MS, signal })) as Outcome;
    this.delivered = true;
    return outcome;
  }

  /** Only a job of this very run directory is ever cancelled. False when the controller could not be told. */
  cancel(): Promise<boolean> {
    this.cancelled ??= this.mailbox.isAtHome()
      ? this.cluster.scheduler.cancel(this.mailbox.name)
      : Promise.resolve(true);
    return this.cancelled;
  }

  /** Cancels it, sees it leave the queue, and clears its mailbox unless that holds a result for a resumed run. */
  async retire(): Promise<void> {
    const isOver = (sighting: Sighting) => typeof sighting === "string" || hasEnded(sighting);
    if (await this.cancel()) {
      const hasLeft = async () => isOver(await this.sight(EAGER_POLL_MS));
      await waitFor(hasLeft, { everyMs: EAGER_POLL_MS, timeoutMs: EXIT_PATIENCE_MS });
    } else {
      this.cluster.notify?.(
        `Slurm did not answer. If the job is still there later, run scancel --name=${this.mailbox.name}`,
      );
    }
    this.fileOutput();
    // A runner that loses its mailbox exits, which ends the job even when scancel could not.
    if (this.delivered || this.mailbox.result()?.kind !== "measured") this.mailbox.remove();
  }

  /** The job of a moved or copied run directory is the original's, so for this one it does not exist. */
  private async sight(maxAgeMs: number, signal?: AbortSignal): Promise<Sighting> {
    return this.mailbox.isAtHome()
      ? this.cluster.scheduler.find(this.mailbox.name, maxAgeMs, signal)
      : "gone";
  }

  private hasStopped(): boolean {
    return this.mailbox.progress()?.stage === "stopped";
  }

  private whilePending({ id, state, reason }: QueuedJob, waitedMs: number): Failure | undefined {
    if (state !== "PENDING" || reason === "None" || waitedMs < REASON_LAG_MS) return undefined;
    const never = `Slurm job ${id} can never start (${reason})`;
    if (TIME_OVER_LIMIT.test(reason)) throw new InputError(`${never}; lower launcher.time`);
    if (NEVER_ALLOWED.test(reason))
      throw new InputError(`${never}; correct account or sbatch_args under launcher`);
    if (NEVER_FITS.test(reason)) return tooLarge(reason);
    if (HELD_AFTER_FAILURE.test(reason))
      return this.lost(`Slurm job ${id} could not be launched on its node`);
    this.tell(reason, `Slurm job ${id} is pending (${reason}).`);
    return undefined;
  }

  private async afterEnd(sighting: QueuedJob | "gone", signal: AbortSignal): Promise<Outcome> {
    const measured = () => {
      const result = this.mailbox.result();
      return result?.kind === "measured" && result;
    };
    const late = await waitFor(measured, { everyMs: FILE_POLL_MS, timeoutMs: FILE_LAG_MS, signal });
    if (late) return late;
    // By now, a job that was still completing says how it ended.
    const later = await this.sight(0, signal);
    const job = typeof later === "string" ? sighting : later;
    if (job === "gone") return this.lost("The Slurm job vanished from the queue");
    if (job.state === "OUT_OF_MEMORY") {
      const message = `Slurm job ${job.id} ran out of host memory. Ask for more with --mem in launcher.sbatch_args.`;
      return failure("out-of-memory", message, this.output());
    }
    return this.lost(`Slurm job ${job.id} ${ENDINGS[job.state] ?? `ended early (${job.state})`}`);
  }

  private lost(what: string): Failure {
    const output = this.output();
    const last =
      output.findLast((line) => !SRUN_LINE.test(line)) ?? output.find((line) => line.includes("error"));
    return failure("infrastructure", last ? `${what}. It last said: ${last}` : `${what}.`, output);
  }

  private tell(reason: string, text: string): void {
    if (reason !== this.toldReason) this.cluster.notify?.(text);
    this.toldReason = reason;
  }

  private output(): string[] {
    const text = attempt(() => readFileSync(outputPathOf(this.mailbox), "utf8"))[1] ?? "";
    return redact(text, this.cluster.secrets).match(/[^\r\n]+/g) ?? [];
  }

  /** Set-up lines print what they like, so only a redacted copy of the job's output is kept. */
  private fileOutput(): void {
    const [lines, trial] = [this.output(), this.mailbox.request()];
    if (lines.length === 0 || !trial) return;
    try {
      rmSync(outputPathOf(this.mailbox));
      mkdirSync(this.mailbox.trialFolder(trial), { recursive: true });
      appendFileSync(join(this.mailbox.trialFolder(trial), "job.log"), `${lines.join("\n")}\n`);
    } catch {
      // A full disk costs the log, and nothing else.
    }
  }
}

function isGoing(sighting: Sighting): boolean {
  if (typeof sighting === "string") return sighting === "silent";
  return !hasEnded(sighting) && sighting.state !== "COMPLETING";
}

export function tooLarge(reason: string): Failure {
  return failure(
    "bad-flags",
    `No node can give this cell what it asks for (${reason}). Lower tp, pp or dp, state --gpus-per-node, or change partition, time or sbatch_args (such as --cpus-per-task) under launcher.`,
  );
}
