/**
 * The folder `servers/<name>` of a run directory, through which the tuner and one server's runner talk.
 * Files appear whole or not at all, so either side may die at any moment, and they need share only a file system.
 *
 *   job.json                          the tuner: what to launch
 *   request-N.json, result-N.json     the Nth trial on this server, and the runner's answer
 *   claimed/                          the runner: no other may serve this mailbox
 *   invitation.json                   the head's runner, in a cell that spans nodes: where the other runners find it
 *   progress.json                     the runner: how far it is, and which processes are the server's
 */

import { randomBytes } from "node:crypto";
import {
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { attempt } from "es-toolkit";
import type { Spread } from "../../catalog/nodes.js";
import type { OnPhase, Outcome, Phase, Trial } from "../../domain/measurer.js";
import type { Setup } from "../../domain/point.js";
import type { Context } from "../../domain/study-context.js";
import type { EngineConfig, TrialConfig } from "../../domain/study-schema.js";
import type { Workload } from "../../domain/workload.js";
import type { Placement } from "../../engines/command.js";
import { failure } from "./diagnose.js";
import type { Devices } from "./gpus.js";
import type { ProcessId } from "./processes.js";

export interface Job {
  readonly launcher: "local" | "slurm" | "kubernetes";
  readonly engine: EngineConfig;
  readonly cell: Setup;
  /** Where the cell spans nodes. Each of them has a runner. */
  readonly spread?: Spread;
  /** For sizing what the cell leaves to its command. */
  readonly context?: Context;
  readonly workload: Workload;
  readonly trial?: TrialConfig;
  /** The study's folder, where servers start and relative paths begin. */
  readonly cwd: string;
  /** Narrows the server to its own GPUs. Slurm does that itself. */
  readonly devices?: Devices;
  /** The tuner that a local server lives and dies with. */
  readonly tuner?: ProcessId;
}

/** Where one process runs, under a name that begins with its mailbox's. */
export interface Site extends Placement {
  readonly name: string;
  /** Which member of a pair it is. */
  readonly part?: string;
  /** In a cell that spans nodes. */
  readonly node?: SiteNode;
}

export interface ClusterNode {
  /** The head is 0. */
  readonly index: number;
  /** As the scheduler knows it. */
  readonly name: string;
  /** By which the other nodes reach it. */
  readonly address: string;
}

export interface SiteNode extends ClusterNode {
  /** Among the nodes of its part. Only rank 0 serves HTTP. */
  readonly rank: number;
  /** Where the other ranks meet rank 0. */
  readonly port?: number;
}

export interface Invitation {
  readonly host: string;
  readonly port: number;
  readonly token: string;
}

export interface Progress {
  /** `started`: the server is ready, or has failed to start. `stopped`: nothing of it is left. */
  readonly stage: "starting" | "started" | "stopped";
  readonly runner?: ProcessId;
  readonly members?: readonly { readonly site: Site; readonly processes?: readonly ProcessId[] }[];
  /** Of the trial that is running. */
  readonly phase?: Phase;
}

const SERVERS = "servers";
const NAME = /^slotune-[0-9a-f]{16}$/;

export class Mailbox {
  readonly path: string;
  private atHome: boolean | undefined;
  private toldPhase: Phase | undefined;

  /** `name` is unique to one launch, and also names its Slurm job and its container. */
  constructor(
    readonly directory: string,
    readonly name: string,
  ) {
    this.path = join(directory, SERVERS, name);
  }

  static create(directory: string, job: Job): Mailbox {
    const mailbox = new Mailbox(resolve(directory), `slotune-${randomBytes(8).toString("hex")}`);
    mkdirSync(mailbox.path, { recursive: true });
    mailbox.write("job", { ...job, home: mailbox.home() });
    mailbox.atHome = true;
    return mailbox;
  }

  static allIn(directory: string): Mailbox[] {
    const names = attempt(() => readdirSync(join(directory, SERVERS)))[1] ?? [];
    return names.filter((name) => NAME.test(name)).map((name) => new Mailbox(resolve(directory), name));
  }

  /** Absent once the folder is removed or moved. */
  job(): Job | undefined {
    return this.read("job");
  }

  /** False in a moved or copied run directory: whatever runs under this name belongs to the original. */
  isAtHome(): boolean {
    this.atHome ??= this.exists() && this.read<{ home: string }>("job")?.home === this.home();
    return this.atHome;
  }

  /** The inode tells a copy from the original even when the copy has taken its path. */
  private home(): string {
    return `${realpathSync(this.path)}#${statSync(this.path, { bigint: true }).ino}`;
  }

  exists(): boolean {
    return this.files().includes("job.json");
  }

  /** True for the first runner to ask, and for no other. */
  claim(): boolean {
    return mkdirSync(join(this.path, "claimed"), { recursive: true }) !== undefined;
  }

  invitation(): Invitation | undefined {
    return this.read("invitation");
  }

  invite(invitation: Invitation): void {
    this.write("invitation", invitation);
  }

  progress(): Progress | undefined {
    return this.read("progress");
  }

  report(progress: Progress): void {
    this.write("progress", progress);
  }

  /** The number of the latest request; 0 before the first. */
  asked(): number {
    return this.files().filter((file) => /^request-\d+\.json$/.test(file)).length;
  }

  ask(trial: Trial): void {
    this.write(`request-${this.asked() + 1}`, trial);
  }

  request(number = this.asked()): Trial | undefined {
    return this.read(`request-${number}`);
  }

  answer(number: number, outcome: Outcome): void {
    this.write(`result-${number}`, outcome);
  }

  /** The answer to the latest request. */
  result(): Outcome | undefined {
    const stem = `result-${this.asked()}`;
    if (!this.files().includes(`${stem}.json`)) return undefined;
    const path = join(this.path, `${stem}.json`);
    return (
      this.read(stem) ??
      failure("infrastructure", `${path} is cut short or unreadable, as on a full disk; free some space.`)
    );
  }

  /** Tells `onPhase` what the runner is doing, if that has changed. */
  tellPhase(onPhase: OnPhase | undefined): void {
    const progress = onPhase && this.progress();
    const phase = progress?.stage === "starting" ? { name: "starting" as const } : progress?.phase;
    if (phase && !isDeepStrictEqual(phase, this.toldPhase)) onPhase?.(phase);
    this.toldPhase = phase;
  }

  /** Where the lasting record of a trial goes. */
  trialFolder({ id }: Trial): string {
    return join(this.directory, "trials", String(id));
  }

  remove(): void {
    try {
      rmSync(this.path, { recursive: true, force: true, maxRetries: 2 });
      rmdirSync(dirname(this.path));
    } catch {
      // Other servers remain, the folder is read-only, or NFS holds a file open. A later removal clears it.
    }
  }

  private files(): string[] {
    return attempt(() => readdirSync(this.path))[1] ?? [];
  }

  private write(stem: string, value: unknown): void {
    const path = join(this.path, `${stem}.json`);
    // Progress is rewritten under load, where waiting for the disk would delay requests.
    writeFileSync(`${path}.${process.pid}`, JSON.stringify(value, flattenTimings), {
      flush: stem !== "progress",
    });
    renameSync(`${path}.${process.pid}`, path);
  }

  /** A damaged file counts as missing. */
  private read<Content>(stem: string): Content | undefined {
    // Listing first, because NFS remembers for up to a minute that a file it was asked for did not exist.
    if (!this.files().includes(`${stem}.json`)) return undefined;
    const path = join(this.path, `${stem}.json`);
    return attempt(() => JSON.parse(readFileSync(path, "utf8"), restoreTimings))[1] ?? undefined;
  }
}

/** JSON would write a typed array as an object. */
function flattenTimings(key: string, value: unknown): unknown {
  return key.endsWith("Ms") && ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
}

/** JSON writes the NaN of a failed request as null. */
function restoreTimings(key: string, value: unknown): unknown {
  return key.endsWith("Ms") && Array.isArray(value)
    ? Float64Array.from(value, (ms) => ms ?? Number.NaN)
    : value;
}
