/** One Job, as the tuner sees it: a mailbox, a link to each of its pods, and what the cluster says under the mailbox's name. */
import { clamp, partition, upperFirst } from "es-toolkit";
import { durationMs } from "../../domain/duration.js";
import { InputError } from "../../domain/errors.js";
import type { Failure, OnPhase, Outcome } from "../../domain/measurer.js";
import { shellLine } from "../../domain/phrases.js";
import type { LauncherConfig } from "../../domain/study-schema.js";
import { redact } from "../../io/secrets.js";
import { sizeOf } from "../launcher.js";
import type { QueuedJob } from "../queued.js";
import { failure } from "../runner/diagnose.js";
import type { Mailbox } from "../runner/mailbox.js";
import { waitFor } from "../runner/wait.js";
import { INDEX_ANNOTATION, SERVER_LABEL } from "./job-spec.js";
import { isPassing, type Kubectl, ROLE_REMEDY } from "./kubectl.js";
import { Link } from "./link.js";
import { delayOf, endingOf, type Resource, type Trouble, type Warning } from "./troubles.js";

const FILE_POLL_MS = 100;
/** The API server, which a whole cluster shares, is asked ever more rarely during a wait. */
const [EAGER_POLL_MS, CALM_POLL_MS] = [500, 15_000];
/** A pod often waits this long for the GPUs of the one before it, which is not worth a word. */
const QUIET_MS = 5000;
/** An autoscaler brings up a GPU node within this time. */
const DEFAULT_PENDING_TIMEOUT = "20m";
const SILENCE_LIMIT_MS = 15 * 60_000;
const SUBMIT_PATIENCE_MS = 5 * 60_000;
/** Short, because someone who pressed Ctrl-C is waiting. */
const CANCEL_PATIENCE_MS = 20_000;
const EXIT_PATIENCE_MS = 60_000;
const RETRY_MS = 2000;
/** The head may miss a pod before the cluster says what became of it. */
const ACCOUNT_LAG_MS = 10_000;

export interface Cluster {
  readonly kubectl: Kubectl;
  readonly launcher: LauncherConfig;
  readonly secrets: readonly string[];
  readonly notify?: (text: string) => void;
  /** This run's Jobs that have all their nodes. */
  readonly placed: Set<KubernetesJob>;
  /** The most GPUs that any of them has been given. */
  mostGpus: number;
  /** The Job of several pods that is getting its nodes. Two at once could each hold a node that the other needs. */
  gathering?: KubernetesJob;
}

type Sighting = { readonly job?: Resource; readonly pods: Resource[] } | { readonly silence: string };

export class KubernetesJob implements QueuedJob {
  /** By the index of the pod. */
  private readonly links = new Map<number, Link>();
  private readonly size;
  /** Whether the tuner has been given the answer to the latest request. */
  private delivered = false;
  private cancelled: Promise<boolean> | undefined;
  private readonly told = new Set<string>();
  /** Since when it has been held up, and since when out of touch. */
  private stuckAt: number | undefined;
  private silentAt: number | undefined;

  constructor(
    readonly mailbox: Mailbox,
    private readonly cluster: Cluster,
  ) {
    this.size = sizeOf(mailbox.job() ?? { cell: {} });
  }

  async submit(spec: object, signal: AbortSignal): Promise<Failure | undefined> {
    const takeTurn = () => {
      this.cluster.gathering ??= this;
      return this.cluster.gathering === this;
    };
    if (this.size.nodes > 1) await waitFor(takeTurn, { everyMs: FILE_POLL_MS, signal });
    let message = "";
    const attempt = async () => {
      // Not cut short by the signal: a Job that arrived after its deletion would be left behind.
      const reply = await this.cluster.kubectl.run(["create", "--filename=-"], {
        input: JSON.stringify(spec),
      });
      signal.throwIfAborted();
      message = redact(reply.message, this.cluster.secrets);
      // The last attempt may have arrived even though its answer did not.
      if (!reply.failed || /AlreadyExists/.test(message)) return true;
      if (isPassing(reply) || /exceeded quota/.test(message))
        return this.tell(`The cluster does not take Jobs now (${message}); trying again.`);
      throw new InputError(
        `the cluster refused the Job (${message}); correct the pod template, or the settings under launcher`,
      );
    };
    const isTaken = await waitFor(attempt, { everyMs: RETRY_MS, timeoutMs: SUBMIT_PATIENCE_MS, signal });
    return isTaken ? undefined : failure("infrastructure", `The cluster did not take the Job: ${message}.`);
  }

  /** While the cluster is silent, it is given the benefit of the doubt. */
  async isUsable(signal: AbortSignal): Promise<boolean> {
    if (this.cancelled || this.mailbox.progress()?.stage === "stopped") return false;
    if (this.isLinked()) return true;
    const sighting = await this.sight(signal);
    return "silence" in sighting || !endingOf(sighting.job, sighting.pods, this.hasRun());
  }

  async outcome(signal: AbortSignal, onPhase?: OnPhase): Promise<Outcome> {
    this.delivered = false;
    let [calmSince, lookedAt] = [performance.now(), Number.NEGATIVE_INFINITY];
    let wasLinked = false;
    let failedAt: number | undefined;
    const look = async (): Promise<Outcome | undefined> => {
      for (const link of this.links.values()) {
        if (link.fault) throw link.fault;
        link.push(this.isLinked());
      }
      const result = this.mailbox.result();
      if (result?.kind === "measured") return result;
      const [now, isLinked] = [performance.now(), this.isLinked()];
      this.mailbox.tellPhase(onPhase);
      if (isLinked !== wasLinked) calmSince = now;
      wasLinked = isLinked;
      const everyMs = isLinked ? CALM_POLL_MS : clamp((now - calmSince) / 4, EAGER_POLL_MS, CALM_POLL_MS);
      if (now - lookedAt < (result ? EAGER_POLL_MS : everyMs)) return undefined;
      const sighting = await this.sight(signal);
      lookedAt = performance.now();
      // A failure may be the cluster's doing, so it is believed only if the pod is still there afterwards.
      const ending = "silence" in sighting ? undefined : endingOf(sighting.job, sighting.pods, this.hasRun());
      const latest = this.mailbox.result();
      if (latest?.kind === "measured") return latest;
      if (ending) return this.conclude(ending);
      if (!result) return this.whileWaiting(sighting, signal);
      failedAt ??= now;
      const mayBeLostPod = this.size.nodes > 1 && result.cause === "infrastructure";
      return mayBeLostPod && now - failedAt < ACCOUNT_LAG_MS ? undefined : withPodRemedy(result);
    };
    const outcome = (await waitFor(look, { everyMs: FILE_POLL_MS, signal })) as Outcome;
    this.delivered = true;
    return outcome;
  }

  /** Only a Job of this very run directory is ever deleted. False when the cluster could not be told. */
  cancel(): Promise<boolean> {
    for (const link of this.links.values()) link.close();
    this.endGathering();
    const attempt = async () => {
      const args = ["delete", "job.batch", this.mailbox.name, "--ignore-not-found", "--wait=false"];
      return !this.mailbox.isAtHome() || !(await this.cluster.kubectl.run(args)).failed;
    };
    this.cancelled ??= waitFor(attempt, { everyMs: RETRY_MS, timeoutMs: CANCEL_PATIENCE_MS }).then(Boolean);
    return this.cancelled;
  }

  async retire(): Promise<void> {
    const isDeleted = await this.cancel();
    if (isDeleted) {
      const hasLeft = async () => {
        const sighting = await this.sight();
        return "silence" in sighting || !(sighting.job ?? sighting.pods[0]);
      };
      await waitFor(hasLeft, { everyMs: 2 * EAGER_POLL_MS, timeoutMs: EXIT_PATIENCE_MS });
    } else {
      const command = shellLine([
        "kubectl",
        ...this.cluster.kubectl.target,
        "delete",
        "job",
        this.mailbox.name,
      ]);
      this.cluster.notify?.(`The cluster did not answer. If the Job is still there later, run ${command}`);
    }
    this.cluster.placed.delete(this);
    // A mailbox that stays is how a resumed run finds a result, or a Job to delete.
    if (isDeleted && (this.delivered || this.mailbox.result()?.kind !== "measured")) this.mailbox.remove();
  }

  private isLinked(): boolean {
    const open = [...this.links.values()].filter(
      ({ hasAnswered, ending }) => hasAnswered && ending === undefined,
    );
    return open.length === this.size.nodes;
  }

  private hasRun(): boolean {
    return this.links.size > 0 || this.mailbox.progress() !== undefined;
  }

  private endGathering(): void {
    if (this.cluster.gathering === this) this.cluster.gathering = undefined;
  }

  /** The Job of a moved or copied run directory is the original's, so for this one it does not exist. */
  private async sight(signal?: AbortSignal): Promise<Sighting> {
    if (!this.mailbox.isAtHome()) return { pods: [] };
    const selector = `--selector=${SERVER_LABEL}=${this.mailbox.name}`;
    const found = await this.cluster.kubectl.list<Resource>(["jobs.batch,pods", selector], signal);
    if (!Array.isArray(found)) return { silence: found.message };
    return {
      job: found.find(({ kind }) => kind === "Job"),
      pods: found.filter(({ kind }) => kind === "Pod"),
    };
  }

  private async whileWaiting(sighting: Sighting, signal: AbortSignal): Promise<Failure | undefined> {
    if (this.isLinked()) {
      this.silentAt = undefined;
      return undefined;
    }
    if ("silence" in sighting) return this.outOfTouch(sighting.silence);
    const { job, pods } = sighting as { job: Resource; pods: Resource[] };
    const { nodes, gpus } = this.size;
    if (pods.filter(({ spec }) => spec.nodeName).length === nodes) {
      this.cluster.placed.add(this);
      this.cluster.mostGpus = Math.max(this.cluster.mostGpus, gpus);
      this.endGathering();
    }
    const [running, waiting] = partition(pods, isRunning);
    const lost = running.map((pod) => this.connect(pod)).find(Boolean);
    if (lost || running.length === nodes) return lost;

    this.silentAt = undefined;
    // The Job's own events tell why a pod is missing.
    const pod = pods.length < nodes ? undefined : (waiting.find(({ spec }) => !spec.nodeName) ?? waiting[0]);
    const about = `--field-selector=type=Warning,involvedObject.name=${(pod ?? job).metadata.name}`;
    const warnings = await this.cluster.kubectl.list<Warning>(["events", about], signal);
    const delay = delayOf(job, pod, Array.isArray(warnings) ? warnings : []);
    if (delay && ["refused", "too-large"].includes(delay.kind)) return this.conclude(delay);
    this.stuckAt = delay && (this.stuckAt ?? performance.now());
    return delay && this.whileHeldUp(delay);
  }

  private whileHeldUp(delay: Trouble): Failure | undefined {
    const { launcher, placed, mostGpus } = this.cluster;
    const waitedMs = performance.now() - (this.stuckAt ?? 0);
    const limit = launcher.pending_timeout ?? DEFAULT_PENDING_TIMEOUT;
    // Counts and times in the cluster's message change, and are no news.
    if (waitedMs > QUIET_MS) this.tell(`${this.sentence(delay)} Waiting.`, delay.remedy);
    // What this run's other Jobs hold will come free.
    const waitsForOurs = !placed.has(this) && placed.size > 0;
    if (waitsForOurs && waitedMs > QUIET_MS) this.stuckAt = performance.now() - QUIET_MS;
    if (delay.kind === "queued" || waitsForOurs || waitedMs < durationMs(limit)) return undefined;
    // Once a Job of this run has had a node, the template is known to reach the GPUs.
    const isTemplateSound = mostGpus > 0 || !delay.mayBeTemplatesFault;
    const isCellsFault =
      delay.kind === "no-room" && isTemplateSound && this.size.gpus > Math.max(1, mostGpus);
    return this.conclude({
      kind: isCellsFault ? "too-large" : "refused",
      what: `has waited for ${limit}, and ${delay.what}`,
      remedy: `${delay.remedy}; to wait longer, raise launcher.pending_timeout`,
    });
  }

  private connect({ metadata: { name: pod, annotations }, spec }: Resource): Failure | undefined {
    const index = Number(annotations?.[INDEX_ANNOTATION] ?? 0);
    const { ending, hasAnswered } = this.links.get(index) ?? {};
    if (this.links.has(index) && ending === undefined) return undefined;
    if (/forbidden|denied the request/i.test(`${ending}`))
      throw new InputError(
        `kubectl exec may not reach the pod ${pod} (${ending}); ${ROLE_REMEDY}, and allow exec there`,
      );
    if (hasAnswered) this.silentAt = undefined;
    const lost = ending === undefined || hasAnswered ? undefined : this.outOfTouch(ending);
    if (!lost && !this.cancelled)
      this.links.set(
        index,
        new Link(this.mailbox, this.cluster.kubectl, pod, `${spec.containers?.[0]?.name}`),
      );
    return lost;
  }

  private outOfTouch(why: string): Failure | undefined {
    this.silentAt ??= performance.now();
    const lapse = {
      kind: "lost",
      what: `cannot be reached (${why})`,
      remedy: "check the connection, or log in again",
    } as const;
    const silentMs = performance.now() - this.silentAt;
    if (silentMs > QUIET_MS)
      this.tell(`${this.sentence(lapse)} A trial that has begun goes on.`, lapse.remedy);
    return silentMs > SILENCE_LIMIT_MS ? this.conclude(lapse) : undefined;
  }

  private sentence({ what, remedy }: Trouble): string {
    return redact(`The Job ${this.mailbox.name} ${what}. ${upperFirst(remedy)}.`, this.cluster.secrets);
  }

  private conclude(trouble: Trouble): Failure {
    const { kind, what, remedy } = trouble;
    if (kind === "refused")
      throw new InputError(redact(`the Job ${this.mailbox.name} ${what}; ${remedy}`, this.cluster.secrets));
    const cause = kind === "memory" ? "out-of-memory" : kind === "too-large" ? "bad-flags" : "infrastructure";
    return failure(cause, this.sentence(trouble));
  }

  private tell(text: string, about = text): undefined {
    if (!this.told.has(about)) this.cluster.notify?.(text);
    this.told.add(about);
  }
}

function isRunning({ spec, status }: Resource): boolean {
  const container = spec.containers?.[0]?.name;
  return status?.containerStatuses?.some(({ name, state }) => name === container && state?.running) ?? false;
}

/** Where the kernel kills only the largest process, the container lives on and the cluster reports nothing. */
function withPodRemedy(result: Failure): Failure {
  const remedy = " In a pod, that is usually its limit: raise resources.limits.memory in the pod template.";
  return /SIGKILL|code 137/.test(result.message) ? { ...result, message: result.message + remedy } : result;
}
