/** What is handed to sbatch for one cell. */

import { join } from "node:path";
import { durationMs } from "../../domain/duration.js";
import { InputError } from "../../domain/errors.js";
import { shellLine } from "../../domain/phrases.js";
import type { EngineConfig, LauncherConfig } from "../../domain/study-schema.js";
import { RUNNER_SCRIPT, sizeOf } from "../launcher.js";
import { statedDevices } from "../runner/gpus.js";
import { coresFor } from "../runner/hardware-check.js";
import type { Job, Mailbox } from "../runner/mailbox.js";
import { NODE_VARIABLES } from "../runner/peer.js";
import { givesCpusWithGpus } from "./slurm-commands.js";

const DEFAULT_GPU_REQUEST = "--gres=gpu:{gpus}";

/** With any of these, slotune could not find, read or cancel its job. */
const RESERVED_FLAG =
  /^(?:--(?:job-name|output|error|array|wait|wrap|requeue|clusters?|test-only)(?:=|$)|-[JoeaWM])/;

/** With any of these, the user has said how many CPUs a job gets. */
const CPU_FLAG = /^(?:--(?:cpus-per-(?:task|gpu)|exclusive)(?:=|$)|-c)/;

/** It counts the GPUs of the whole job, which Slurm may then divide unevenly. */
const JOB_GPUS_FLAG = /^(?:--gpus(?:=|$)|-G)/;

/**
 * One runner to each node, with all the job's CPUs and GPUs there. When one ends, the others have time to stop their
 * servers before srun kills them.
 */
const SRUN = [
  ...["srun", "--ntasks-per-node=1", "--cpu-bind=none", "--mpi=none", "--export=ALL"],
  ...["--kill-on-bad-exit=0", "--wait=20"],
];

/** NodeAddr is the address by which Slurm's own daemons reach a node. */
const NODE_LINES = [
  `export ${NODE_VARIABLES.index}=$SLURM_NODEID ${NODE_VARIABLES.name}=$SLURMD_NODENAME`,
  `if [ "$SLURM_NODEID" = 0 ] && [ -z "\${${NODE_VARIABLES.address}:-}" ]; then`,
  `  slotune_head=$(scontrol --all --oneliner show node "$SLURMD_NODENAME")`,
  `  slotune_head=\${slotune_head#* NodeAddr=}`,
  `  export ${NODE_VARIABLES.address}=\${slotune_head%% *}`,
  "fi",
];

export function checkLauncher(launcher: LauncherConfig, engine: EngineConfig): void {
  const reserved = launcher.sbatch_args?.find((arg) => RESERVED_FLAG.test(arg));
  if (reserved !== undefined) {
    throw new InputError(
      `launcher.sbatch_args has ${reserved}, which would hide the job from slotune; remove it`,
    );
  }
  if (
    launcher.gpu_request &&
    !/^\s*-[^{}]*(?:\{gpus\}[^{}]*)+$/.test(launcher.gpu_request.replaceAll("{gpu}", ""))
  ) {
    throw new InputError(
      `launcher.gpu_request is "${launcher.gpu_request}"; give an sbatch flag with {gpus} for the cell's count, ` +
        'like "--gres=gpu:h100:{gpus}", or "" for no GPU',
    );
  }
  const devices = statedDevices(engine.env ?? {});
  if (devices) {
    throw new InputError(`engine.env sets ${devices.variable}, but Slurm chooses each job's GPUs; remove it`);
  }
}

/** What the set-up lines, Slurm and the runner print. The server's own output goes to the trial's folder. */
export function outputPathOf(mailbox: Mailbox): string {
  return join(mailbox.path, "job.out");
}

export function sbatchArgs(launcher: LauncherConfig, job: Job, mailbox: Mailbox): string[] {
  const { partition, account, time, gpu_request = DEFAULT_GPU_REQUEST, sbatch_args = [] } = launcher;
  const { nodes, gpusEach } = sizeOf(job);
  const filled = (word: string) =>
    word.replaceAll("{gpus}", String(gpusEach)).replaceAll("{gpu}", () => job.cell.gpu ?? "");
  const perNode = (word: string) =>
    nodes > 1 ? word.replace(JOB_GPUS_FLAG, (flag) => `--gpus-per-node${flag === word ? "" : "="}`) : word;
  const output = outputPathOf(mailbox).replaceAll("%", "%%");
  return [
    ...["--nodes=1", "--ntasks=1"],
    ...(partition === undefined ? [] : [`--partition=${filled(partition)}`]),
    ...(account === undefined ? [] : [`--account=${account}`]),
    ...(time === undefined ? [] : [`--time=${Math.max(1, Math.ceil(durationMs(time) / 60_000))}`]),
    ...(gpu_request.match(/\S+/g) ?? []).map(filled).map(perNode),
    ...sbatch_args.map(filled),
    ...(nodes > 1 ? [`--nodes=${nodes}`, `--ntasks=${nodes}`, "--ntasks-per-node=1"] : []),
    // slotune submits a lost job again itself, and a requeued twin would measure the trial twice.
    ...["--no-requeue", `--output=${output}`, `--error=${output}`],
  ];
}

/**
 * A job gets one CPU unless it asks. One with GPUs asks for the cores that it needs, unless the user has given a number or the
 * site has a default for each GPU, which this flag would replace.
 */
export async function cpuArgs(
  args: readonly string[],
  { gpu_request }: LauncherConfig,
  { cell, spread }: Job,
): Promise<string[]> {
  if (gpu_request === "" || args.some((arg) => CPU_FLAG.test(arg))) return [];
  const partition = [...` ${args.join(" ")}`.matchAll(/ (?:--partition[= ]|-p ?)(\S+)/g)].at(-1)?.[1];
  const hasDefault = await givesCpusWithGpus(partition ?? process.env.SBATCH_PARTITION);
  return hasDefault ? [] : [`--cpus-per-task=${coresFor(cell, spread)}`];
}

/** The set-up lines are shell by design. The engine's words are not in here: the runner reads them from its mailbox. */
export function jobScript({ setup = [] }: LauncherConfig, { cwd, spread }: Job, mailbox: Mailbox): string {
  const onEachNode = [
    "set -e",
    shellLine(["cd", "--", cwd]),
    ...setup,
    ...(spread ? NODE_LINES : []),
    `slotune_node=${shellLine([process.execPath])}`,
    '[ -x "$slotune_node" ] || slotune_node=node',
    `exec "$slotune_node" ${shellLine([RUNNER_SCRIPT, mailbox.directory, mailbox.name])}`,
  ].join("\n");
  return `#!/usr/bin/env bash\n${spread ? `exec ${shellLine([...SRUN, "bash", "--norc", "-c", onEachNode])}` : onEachNode}\n`;
}
