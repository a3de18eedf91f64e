/** A launched cell through its life: start-up, trials, and a clean end. The death of any of its processes ends all. */
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { attempt } from "es-toolkit";
import { impliedKnobs } from "../../catalog/implied-knobs.js";
import type { Durations, Failure, Outcome, Phase, Trial } from "../../domain/measurer.js";
import { setupOf } from "../../domain/point.js";
import { wordsOf } from "../../engines/command.js";
import { placeholdersIn } from "../../engines/placeholders.js";
import { ALL_ENGINES } from "../../engines/registry.js";
import { underStress } from "../../loadgen/stress.js";
import { failure } from "./diagnose.js";
import { checkHardware } from "./hardware-check.js";
import { installedRelease } from "./installed.js";
import type { Job, Mailbox, Progress } from "./mailbox.js";
import { Member } from "./member.js";
import { identify } from "./processes.js";
import { type Placed, placeCell } from "./sites.js";
import { measureOn } from "./trial.js";

const secondsSince = (start: number) => Math.round(performance.now() - start) / 1000;

/** The job with all that its command sets, spelt for the release that is installed here, or else for the one that the cell states. */
async function withImpliedKnobs(job: Job): Promise<Job> {
  const { engine, context, workload, cwd } = job;
  // Where the version picks the image, it is a knob, and keeps the study's spelling.
  const isChosen = placeholdersIn(wordsOf(engine)).includes("engine_version");
  const release = isChosen ? undefined : await installedRelease(engine, cwd);
  const cell = release ? { ...job.cell, engine_version: release } : job.cell;
  return { ...job, cell: { ...cell, ...setupOf(impliedKnobs(engine, cell, { ...context, workload })) } };
}

export class LiveServer {
  private members: Member[] = [];
  private startFailure: Failure | undefined;
  /** What the check of the hardware found, for every point measured on it. */
  private warnings: readonly string[] = [];
  /** Goes with the first outcome. */
  private launch: Durations | undefined;
  private progress: Progress = { stage: "starting" };
  private stopping: Promise<unknown> | undefined;

  constructor(
    private readonly mailbox: Mailbox,
    private job: Job,
    private readonly secrets: readonly string[],
  ) {}

  /** A failure to start is kept as the outcome of every trial. */
  async start(signal: AbortSignal): Promise<void> {
    const startedAt = performance.now();
    const hardware = await checkHardware(this.job, signal);
    this.warnings = hardware.warnings;
    this.job = await withImpliedKnobs(this.job);
    this.startFailure = hardware.failure ?? (await this.startMembers(signal));
    if (this.startFailure) await this.stopMembers();
    for (const member of this.members) member.startupLines = [...member.log.recent()];
    const said = this.members.flatMap(({ startupLines }) => startupLines).join("\n");
    const compiled = ALL_ENGINES.some(({ log }) => log.compiled?.test(said));
    this.launch = { startupSeconds: secondsSince(startedAt), ...(compiled && { compiled }) };
    this.report("started");
    // The others would hold their GPUs until the next trial found the death.
    if (this.members.length > 1) this.anyDied().addEventListener("abort", () => void this.stopMembers());
  }

  async measure(trial: Trial, signal: AbortSignal): Promise<Outcome> {
    const [startedAt, launch, members] = [performance.now(), this.launch, this.members];
    this.launch = undefined;
    const folder = this.mailbox.trialFolder(trial);
    mkdirSync(folder, { recursive: true });
    // Appending keeps an attempt that was interrupted or retried.
    appendFileSync(join(folder, "command.txt"), members.map((member) => `${member.command()}\n`).join(""));
    const lost = launch ? undefined : await this.firstDead()?.lostWhileIdle();
    for (const member of members) member.logTo(folder);
    const outcome = this.startFailure ?? lost ?? (await this.measureWhileAlive(trial, signal));
    await Promise.all(members.map(({ log }) => log.flush()));
    return { ...outcome, ...launch, seconds: secondsSince(startedAt) };
  }

  async stop(): Promise<void> {
    await this.stopMembers();
    if (this.mailbox.exists()) this.report("stopped");
  }

  private stopMembers(): Promise<unknown> {
    this.stopping ??= Promise.all(this.members.map((member) => member.stop()));
    return this.stopping;
  }

  /** A pair's workers start side by side, and its router once they are ready. */
  private async startMembers(signal: AbortSignal): Promise<Failure | undefined> {
    const placed = await placeCell(this.job, this.mailbox.name);
    const wave = async (some: Placed[]) => {
      this.members.push(...some.map((one) => new Member(one, this.job, this.secrets, this.mailbox.path)));
      const failed = new AbortController();
      let first: Failure | undefined;
      const waits = this.members.map(async (member) => {
        const outcome = await member.awaitReady(AbortSignal.any([signal, failed.signal]), () =>
          this.report("starting"),
        );
        first ??= outcome;
        if (outcome) failed.abort();
      });
      await Promise.all(waits).catch((error) => {
        if (!first) throw error;
      });
      return first;
    };
    const routers = placed.filter(({ role }) => role === "router");
    const failed = await wave(placed.filter(({ role }) => role !== "router"));
    return failed ?? (routers.length > 0 ? wave(routers) : undefined);
  }

  /** Keeps the cell's processes on record, for whoever must stop them if this runner is killed. */
  private report(stage: Progress["stage"]): void {
    const members = this.members.map(({ placed, process }) => ({
      site: placed.site,
      processes: process.processes(),
    }));
    this.publish({ stage, runner: identify(process.pid), members });
  }

  private publish(progress: Progress): void {
    if (!isDeepStrictEqual(progress, this.progress)) this.mailbox.report(progress);
    this.progress = progress;
  }

  private anyDied(): AbortSignal {
    return AbortSignal.any(this.members.map(({ process }) => process.died));
  }

  /** Later deaths follow from the first. */
  private firstDead(): Member | undefined {
    const dead = this.members.filter(({ process }) => process.died.aborted);
    return dead.sort((a, b) => a.process.died.reason - b.process.died.reason)[0];
  }

  /** Requests that a dying server dropped would pass for a measured point with many errors. */
  private async measureWhileAlive(trial: Trial, signal: AbortSignal): Promise<Outcome> {
    const { members, job, secrets } = this;
    const alive = AbortSignal.any([signal, ...members.map(({ process }) => process.died)]);
    let stress: string | undefined;
    const onPhase = (phase: Phase) => {
      stress = phase.name === "stressing" ? phase.what : undefined;
      // A phase that cannot be written costs only the progress line.
      attempt(() => this.publish({ ...this.progress, phase }));
    };
    try {
      const outcome = await measureOn(
        { members, job, secrets, folder: this.mailbox.trialFolder(trial) },
        trial,
        alive,
        onPhase,
      );
      for (const member of members) {
        const unwell = await member.checkHealth(alive);
        if (unwell) return underStress(unwell, stress);
      }
      this.report("started");
      return outcome.kind === "measured"
        ? { ...outcome, warnings: [...(outcome.warnings ?? []), ...this.warnings] }
        : { ...outcome, ...failure(outcome.cause, outcome.message, members.at(-1)?.log.recent()) };
    } catch (error) {
      const dead = this.firstDead();
      if (signal.aborted || !dead) throw error;
      return underStress(await dead.diagnoseExit("under load"), stress);
    }
  }
}
