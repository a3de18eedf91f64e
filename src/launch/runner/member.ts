/** One process of a launched cell, from its start to its end: the server, or a pair's worker or router. */
import { join } from "node:path";
import { durationMs } from "../../domain/duration.js";
import type { Failure } from "../../domain/measurer.js";
import { shellLine } from "../../domain/phrases.js";
import { crash, type Finding, PORT_TAKEN } from "../../engines/symptoms.js";
import { redact } from "../../io/secrets.js";
import { diagnose, diagnoseExit, failure } from "./diagnose.js";
import { type EngineProcess, spawnEngine, stopEngine } from "./engine-process.js";
import type { Follower } from "./followers.js";
import type { Job } from "./mailbox.js";
import { holdsPort, isHealthy } from "./port.js";
import { ServerLog } from "./server-log.js";
import type { Placed } from "./sites.js";
import { isFatal } from "./tracebacks.js";
import { waitFor } from "./wait.js";

/** A cold start downloads the weights and compiles kernels. Waiting costs nothing when the server dies instead. */
const DEFAULT_STARTUP_TIMEOUT = "30m";
const POLL_MS = 250;
const HEALTH_TIMEOUT_MS = 30_000;
/** How long a server that has stopped answering gets to exit, or to recover from a backlog. */
const SETTLE_MS = 5000;

export class Member {
  readonly url: string;
  readonly log: ServerLog;
  readonly process: EngineProcess;
  /** What it said until it was ready, or failed. */
  startupLines: readonly string[] = [];
  /** Aborts when it has failed, with that moment as its reason. */
  readonly failed: AbortSignal;
  /** It answers HTTP, which the other ranks of a server that spans nodes do not. */
  readonly serves: boolean;
  private readonly subject: string;
  private readonly logName: string;

  /** Spawns it, unless the `follower` on another node has. Its log goes in `folder`. */
  constructor(
    readonly placed: Placed,
    private readonly job: Job,
    private readonly secrets: readonly string[],
    folder: string,
    private readonly follower?: Follower,
  ) {
    const { host, reachedAt = host, port, part, node } = placed.site;
    this.url = `http://${reachedAt}:${port}`;
    this.serves = !node?.rank;
    const who =
      part === undefined ? "The server" : placed.role === "router" ? "The router" : `The worker ${part}`;
    this.subject = node ? `${who} on node ${node.index} (${node.name})` : who;
    this.logName = `${part ?? "server"}${node?.rank ? `.node-${node.index}` : ""}`;
    // A rank whose worker has failed may live on, while the other nodes wait for it.
    const fatal = new AbortController();
    this.log = new ServerLog(
      secrets,
      (lines) => node && lines.some(isFatal) && fatal.abort(performance.now()),
    );
    this.log.turnTo(join(folder, this.logName === "server" ? "startup.log" : `${this.logName}.startup.log`));
    this.process = follower?.attach(placed, this.log) ?? spawnEngine(placed, job.cwd, this.log);
    this.failed = AbortSignal.any([this.process.died, fatal.signal]);
  }

  /** For a shell, with secrets by reference. */
  command(): string {
    const { argv, env } = this.placed.shown;
    const settings = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    return redact(shellLine(settings.length > 0 ? ["env", ...settings, ...argv] : argv), this.secrets);
  }

  logTo(folder: string): void {
    this.log.turnTo(join(folder, `${this.logName}.log`), this.startupLines);
  }

  /** Undefined once it is ready. `onPoll` is called all through the wait. */
  async awaitReady(signal: AbortSignal, onPoll: () => void): Promise<Failure | undefined> {
    const { engine } = this.job;
    const { port } = this.placed.site;
    const { died } = this.process;
    const limit = engine.startup_timeout ?? DEFAULT_STARTUP_TIMEOUT;
    const timeoutMs = durationMs(limit);
    const look = async () => {
      if (died.aborted) return "dead";
      onPoll();
      if (
        !(await isHealthy(this.url, Math.min(timeoutMs, HEALTH_TIMEOUT_MS), AbortSignal.any([signal, died])))
      )
        return undefined;
      // With a stop command the listener may be in a container, where it cannot be recognised.
      return engine.stop || this.follower || holdsPort(this.process.processes(), port) ? "ready" : "stranger";
    };
    const state = await waitFor(look, { everyMs: POLL_MS, timeoutMs, signal });
    if (died.aborted) return this.diagnoseExit("before it was ready");
    if (state === "ready") return undefined;
    if (state === "stranger") {
      const message = `Address already in use: another program answers on port ${port}. ${PORT_TAKEN.remedy} If it is the server after all, give engine.stop a command that stops it.`;
      return failure("infrastructure", message, this.log.recent());
    }
    return this.diagnose(`was not ready after ${limit}`, {
      cause: "timeout",
      remedy: "If it was still downloading or compiling, raise engine.startup_timeout.",
    });
  }

  /** Undefined if it still passes its health check after a load. */
  async checkHealth(signal: AbortSignal): Promise<Failure | undefined> {
    const isUp = () => isHealthy(this.url, HEALTH_TIMEOUT_MS, signal);
    if (await waitFor(isUp, { everyMs: POLL_MS, timeoutMs: SETTLE_MS, signal })) return undefined;
    return this.diagnose("stopped passing its health check under load", {
      cause: "crash",
      remedy: "See its log in the trial's folder, and try smaller batches or a lower load.",
    });
  }

  async diagnoseExit(when: "before it was ready" | "under load"): Promise<Failure> {
    // It was still running when its log told of the fault, so its exit may be the runner's doing.
    if (this.failed.reason !== this.process.died.reason)
      return this.diagnose(`failed ${when}`, crash("See its log in the trial's folder."));
    return diagnoseExit(await this.process.exit, when, this.log.recent(), this.subject);
  }

  /** A death between trials says nothing of the next trial's load, so that is tried again on a new server. */
  async lostWhileIdle(): Promise<Failure> {
    const { how } = await this.process.exit;
    return failure("infrastructure", `${this.subject} ${how} between two trials.`, this.log.recent());
  }

  async stop(): Promise<void> {
    await this.follower?.order({ to: "stop" });
    const problem =
      !this.follower && (await stopEngine(this.job, this.placed.site, this.process.processes()));
    if (problem) console.error(redact(`${this.subject} may still be running: ${problem}.`, this.secrets));
    await this.log.flush();
  }

  private diagnose(what: string, otherwise: Finding): Failure {
    return diagnose(`${this.subject} ${what}`, this.log.recent(), otherwise);
  }
}
