/**
 * sbatch, squeue and scancel. Many clusters have no accounting, so sacct is never used. Jobs are known by their
 * unique names rather than by ids, which can be lost with the answer to a submission, and are reused in time.
 */
import { omitBy } from "es-toolkit";
import { execa } from "execa";
import { InputError } from "../../domain/errors.js";
import { waitFor } from "../runner/wait.js";

export interface QueuedJob {
  readonly id: string;
  readonly name: string;
  /** PENDING, RUNNING, PREEMPTED, … */
  readonly state: string;
  readonly reason: string;
}

/** `gone`: the controller does not know the job. `silent`: it did not answer, which says nothing about the job. */
export type Sighting = QueuedJob | "gone" | "silent";

type Submission =
  { readonly kind: "accepted" } | { readonly kind: "too-large" | "unreachable"; readonly message: string };

const ENDED =
  /^(?:BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|REVOKED|TIMEOUT)$/;
const PASSING_TROUBLE =
  /unable to contact|timed out|temporarily|try again|standby mode|zero bytes|connection (?:refused|reset|failure)|communication|authentication error|MaxSubmit/i;
const TOO_LARGE = /Requested node configuration is not available|MaxGRESPer(?:Job|Node)/;

const COMMAND_TIMEOUT_MS = 60_000;
const RETRY_MS = 2000;
/** A controller that restarts or fails over is back within a few minutes. */
const SUBMIT_PATIENCE_MS = 5 * 60_000;
/** Short, because someone who pressed Ctrl-C is waiting. */
const CANCEL_PATIENCE_MS = 20_000;

export function hasEnded(job: QueuedJob): boolean {
  return ENDED.test(job.state);
}

async function run(program: string, args: readonly string[], input = "", signal?: AbortSignal) {
  // A user's defaults for these two commands would filter out our jobs, or make scancel ask questions.
  const env = omitBy(process.env, (_, name) => /^(?:SQUEUE|SCANCEL)_/.test(String(name)));
  const options = { input, env, extendEnv: false, reject: false, timeout: COMMAND_TIMEOUT_MS };
  const result = await execa(program, args, { ...options, cancelSignal: signal });
  signal?.throwIfAborted();
  return result;
}

/** Whether DefCpuPerGPU is set for the cluster, or for the partition (the default one, if none is named). False where scontrol does not say. */
export async function givesCpusWithGpus(partition: string | undefined): Promise<boolean> {
  const { stdout = "" } = await run("scontrol", ["--all", "--oneliner", "show", "partition"]);
  const marks = partition?.split(",").map((name) => `PartitionName=${name} `) ?? [" Default=YES "];
  const own = stdout.split("\n").filter((line) => marks.some((mark) => line.includes(mark)));
  const { stdout: config = "" } = await run("scontrol", ["show", "config"]);
  return /DefCpuPerGPU\s*=\s*[1-9]/i.test([...own, config].join("\n"));
}

const mine = () => `--user=${process.getuid?.()}`;

/** Asks the controller about all of a run's jobs at once, and no more often than its callers need. */
export class Scheduler {
  private readonly names = new Set<string>();
  private latest: { readonly askedAt: number; readonly jobs: Promise<QueuedJob[] | undefined> } | undefined;

  async find(name: string, maxAgeMs: number, signal?: AbortSignal): Promise<Sighting> {
    if (!this.names.has(name)) this.latest = undefined;
    this.names.add(name);
    if (!this.latest || performance.now() - this.latest.askedAt >= maxAgeMs) {
      this.latest = { askedAt: performance.now(), jobs: this.list() };
    }
    const jobs = await unlessAborted(this.latest.jobs, signal);
    if (jobs === undefined) return "silent";
    const named = jobs.filter((job) => job.name === name);
    return named.find((job) => !hasEnded(job)) ?? named[0] ?? "gone";
  }

  private async list(): Promise<QueuedJob[] | undefined> {
    const filters = ["--all", "--states=all", mine(), `--name=${[...this.names].join(",")}`];
    const { failed, stdout } = await run("squeue", ["--noheader", "--format=%i|%j|%T|%r", ...filters]);
    if (failed) return undefined;
    return stdout.split("\n").map((line) => {
      const [id = "", name = "", state = "", reason = ""] = line.trim().split("|");
      return { id, name, state, reason };
    });
  }

  /** A refusal that no cell would escape, such as an unknown partition, is an InputError. */
  async submit(
    name: string,
    args: readonly string[],
    script: string,
    signal: AbortSignal,
  ): Promise<Submission> {
    let message: string | undefined;
    const attempt = async (): Promise<Submission | undefined> => {
      if (message !== undefined) {
        // The last attempt may have arrived even though its answer did not.
        const sighting = await this.find(name, 0, signal);
        if (sighting !== "gone") return sighting === "silent" ? undefined : { kind: "accepted" };
      }
      const result = await run("sbatch", [...args, `--job-name=${name}`], script, signal);
      this.latest = undefined;
      if (!result.failed) return { kind: "accepted" };
      message =
        result.stderr.replaceAll("sbatch: error: ", "").replaceAll(/\s*\n/g, "; ") ||
        result.originalMessage ||
        "it timed out";
      if (result.isTerminated || PASSING_TROUBLE.test(message)) return undefined;
      if (TOO_LARGE.test(message)) return { kind: "too-large", message };
      throw new InputError(
        `sbatch refused the job (${message}); correct partition, account, gpu_request, time or sbatch_args under launcher`,
      );
    };
    const submission = await waitFor(attempt, { everyMs: RETRY_MS, timeoutMs: SUBMIT_PATIENCE_MS, signal });
    return submission ?? { kind: "unreachable", message: `${message}` };
  }

  /** False when the controller could not be told. */
  async cancel(name: string): Promise<boolean> {
    const attempt = async () => {
      if (!(await run("scancel", [mine(), `--name=${name}`])).failed) return true;
      // scancel may also fail because the job has just ended.
      const sighting = await this.find(name, 0);
      return sighting === "gone" || (sighting !== "silent" && hasEnded(sighting));
    };
    return (await waitFor(attempt, { everyMs: RETRY_MS, timeoutMs: CANCEL_PATIENCE_MS })) ?? false;
  }
}

/** The work goes on for the others who share it. */
function unlessAborted<Result>(work: Promise<Result>, signal?: AbortSignal): Promise<Result> {
  signal?.throwIfAborted();
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
