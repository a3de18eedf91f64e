/** A launched cell through its life: start-up, trials, and a clean end. The death of any of its processes ends all. */
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { attempt, sortBy, uniq } from "es-toolkit";
import { impliedKnobs } from "../../catalog/implied-knobs.js";
import type { Durations, Failure, Outcome, Phase, Trial } from "../../domain/measurer.js";
import { setupOf } from "../../domain/point.js";
import { wordsOf } from "../../engines/command.js";
import { placeholdersIn } from "../../engines/placeholders.js";
import { ALL_ENGINES } from "../../engines/registry.js";
import { underStress } from "../../loadgen/stress.js";
import { failure, namesCause } from "./diagnose.js";
import { type Follower, gather, type Joined, lostNode } from "./followers.js";
import { checkHardware } from "./hardware-check.js";
import { installedRelease } from "./installed.js";
import type { Job, Mailbox, Progress } from "./mailbox.js";
import { Member } from "./member.js";
import { ownNode } from "./peer.js";
import { lostDownload } from "./pod-cache.js";
import { identify } from "./processes.js";
import { type Placed, placeCell, reserveSites } from "./sites.js";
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
  /** The cell's other nodes. */
  private others: readonly Joined[] = [];
  private startFailure: Failure | undefined;
  /** What the launch found, for every point measured on it. */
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
    const [startedAt, date] = [performance.now(), new Date()];
    const hardware = await checkHardware(this.job, signal);
    this.job = await withImpliedKnobs(this.job);
    const unfit = await this.gatherNodes(signal);
    this.startFailure = hardware.failure ?? unfit ?? (await this.startMembers(signal));
    if (this.startFailure) await this.stopMembers();
    this.warnings = [...hardware.warnings, ...(await lostDownload(this.job, date))];
    for (const member of this.members) member.startupLines = [...member.log.recent()];
    const said = this.members.flatMap(({ startupLines }) => startupLines).join("\n");
    const compiled = ALL_ENGINES.some(({ log }) => log.compiled?.test(said));
    this.launch = { startupSeconds: secondsSince(startedAt), ...(compiled && { compiled }) };
    this.report("started");
    // The others would hold their GPUs until the next trial found the death.
    if (this.members.length > 1)
      for (const { failed } of this.members) failed.addEventListener("abort", () => void this.stopMembers());
  }

  async measure(trial: Trial, signal: AbortSignal): Promise<Outcome> {
    const [startedAt, launch, members] = [performance.now(), this.launch, this.members];
    this.launch = undefined;
    const folder = this.mailbox.trialFolder(trial);
    mkdirSync(folder, { recursive: true });
    // Appending keeps an attempt that was interrupted or retried.
    appendFileSync(join(folder, "command.txt"), members.map((member) => `${member.command()}\n`).join(""));
    const lost = launch ? undefined : await this.lostWhileIdle();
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

  /** Waits for the cell's other nodes, if it has any. Gives why the cell cannot start on them. */
  private async gatherNodes(signal: AbortSignal): Promise<Failure | undefined> {
    const joined = this.job.spread ? await gather(this.mailbox, this.job.spread.nodes, signal) : [];
    if (!Array.isArray(joined)) return joined;
    this.others = joined;
    this.warnings = uniq([...this.warnings, ...joined.flatMap(({ hardware }) => hardware.warnings)]);
    for (const { index, name, hardware } of joined) {
      if (hardware.failure)
        return { ...hardware.failure, message: `On node ${index} (${name}): ${hardware.failure.message}` };
    }
    return this.lostNode();
  }

  /** All nodes and all of a pair's workers start side by side, and its router once they are ready. */
  private async startMembers(signal: AbortSignal): Promise<Failure | undefined> {
    const { job, mailbox, others, members } = this;
    const own = await reserveSites(
      job,
      mailbox.name,
      others[0] && { ...ownNode(), address: others[0].headAddress },
    );
    const all = [own, ...others.map(({ sites }) => sites)];
    const leads = own.map((_, part) => all.map((sites) => sites[part]).find(Boolean) ?? null);
    const placed = await placeCell(job, own, leads);
    const add = (some: readonly Placed[], follower?: Follower) =>
      members.push(...some.map((one) => new Member(one, job, this.secrets, mailbox.path, follower)));

    add(placed.filter(({ role }) => role !== "router"));
    for (const { follower } of others) add(await follower.start(job.cell, leads), follower);
    const routers = placed.filter(({ role }) => role === "router");
    const failed = this.lostNode() ?? (await this.awaitReady(signal));
    if (failed || routers.length === 0) return failed;
    add(routers);
    return this.awaitReady(signal);
  }

  private async awaitReady(signal: AbortSignal): Promise<Failure | undefined> {
    const givenUp = new AbortController();
    const going = AbortSignal.any([signal, givenUp.signal, ...this.members.map(({ failed }) => failed)]);
    let first: Failure | undefined;
    const waits = this.serving().map(async (member) => {
      const outcome = await member.awaitReady(going, () => this.report("starting"));
      first ??= outcome;
      if (outcome) givenUp.abort();
    });
    await Promise.all(waits).catch((error) => {
      if (signal.aborted || !going.aborted) throw error;
    });
    return this.hasFailed() ? this.explain("before it was ready") : first;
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

  /** Prefill, then decode, then the router, whichever nodes they are on. */
  private serving(): Member[] {
    const stageOf = ({ placed }: Member) => ["prefill", "decode", "router"].indexOf(placed.role);
    return sortBy(
      this.members.filter(({ serves }) => serves),
      [stageOf],
    );
  }

  private hasFailed(): boolean {
    return this.members.some(({ failed }) => failed.aborted);
  }

  private lostNode(): Failure | undefined {
    const lost = this.others.find(({ follower }) => follower.lost.aborted);
    return lost && lostNode(lost);
  }

  /** Later failures follow from the first. But a rank may notice its peer's fault before that peer has ended. */
  private async culprit(): Promise<Member> {
    // Once the other nodes have stopped, their logs are whole, and it is known whether they are still there.
    if (this.others.length > 0) await this.stopMembers();
    const failed = this.members.filter((member) => member.failed.aborted);
    const isVague = ({ log }: Member) => Number(this.others.length > 0 && !namesCause(log.recent()));
    return sortBy(failed, [isVague, (member) => member.failed.reason])[0] as Member;
  }

  private async explain(when: "before it was ready" | "under load"): Promise<Failure> {
    const culprit = await this.culprit();
    return this.lostNode() ?? culprit.diagnoseExit(when);
  }

  private async lostWhileIdle(): Promise<Failure | undefined> {
    return this.hasFailed() ? (await this.culprit()).lostWhileIdle() : undefined;
  }

  /** Requests that a dying server dropped would pass for a measured point with many errors. */
  private async measureWhileAlive(trial: Trial, signal: AbortSignal): Promise<Outcome> {
    const { job, secrets } = this;
    const members = this.serving();
    const alive = AbortSignal.any([signal, ...this.members.map(({ failed }) => failed)]);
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
      await Promise.all(this.others.map(({ follower }) => follower.order({ to: "answer" })));
      for (const member of members) {
        const unwell = await member.checkHealth(alive);
        if (unwell) return underStress(unwell, stress);
      }
      alive.throwIfAborted();
      this.report("started");
      return outcome.kind === "measured"
        ? { ...outcome, warnings: [...(outcome.warnings ?? []), ...this.warnings] }
        : { ...outcome, ...failure(outcome.cause, outcome.message, members.at(-1)?.log.recent()) };
    } catch (error) {
      if (signal.aborted || !this.hasFailed()) throw error;
      return underStress(await this.explain("under load"), stress);
    }
  }
}
