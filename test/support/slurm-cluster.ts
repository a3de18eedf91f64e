/**
 * A real Slurm, private to a test, in a network namespace that has only loopback. Slurm's commands on PATH then run in
 * that namespace, so they can reach no other cluster.
 */
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { delimiter, join } from "node:path";
import { attempt } from "es-toolkit";
import { execa } from "execa";
import { vi } from "vitest";
import { shellLine } from "../../src/domain/phrases.js";
import { until } from "./live.js";
import { killSecondNode, processesBeside } from "./namespace.js";
import { findTool } from "./tools.js";

const COMMANDS = ["sbatch", "squeue", "scancel", "scontrol", "sinfo"];
const [munged, slurmctld, slurmd, ip] = ["munged", "slurmctld", "slurmd", "ip"].map(findTool);
export const hasSlurm = [
  munged,
  slurmctld,
  slurmd,
  ip,
  ...["srun", "unshare", "nsenter"].map(findTool),
].every(Boolean);

/**
 * A node has two pretend GPUs, and only the partition `wide` has a second node. `brief` allows jobs of one minute, and
 * `generous` gives six CPUs with each GPU.
 */
export async function startSlurm() {
  const folder = mkdtempSync(join(tmpdir(), "slurm-"));
  chmodSync(folder, 0o755);
  const path = (name: string) => join(folder, name);
  const env = { SLURM_CONF: path("slurm.conf"), PATH: [path("bin"), process.env.PATH].join(delimiter) };
  const { username: user, uid } = userInfo();
  for (const name of ["state", "bin", "spool-node", "spool-second"]) mkdirSync(path(name));

  // Slurm looks names up only on a host that has an address besides 127.0.0.1.
  const setUp = `${ip} link set lo up && ${ip} address add 127.0.0.2/8 dev lo && hostname localhost && echo && exec cat`;
  const rights = uid === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const holder = spawn("unshare", [...rights, "--net", "--uts", "sh", "-c", setUp]);
  await once(holder.stdout, "data");
  const enter = [
    "nsenter",
    `--target=${holder.pid}`,
    "--net",
    "--uts",
    ...(uid === 0 ? [] : ["--user", "--preserve-credentials"]),
  ];
  for (const name of COMMANDS) {
    // A job is in the namespace already.
    const script = `#!/bin/sh\n[ -z "$SLURM_JOB_ID" ] || exec ${findTool(name)} "$@"\nexec ${shellLine(enter)} ${findTool(name)} "$@"\n`;
    writeFileSync(path(`bin/${name}`), script, { mode: 0o755 });
  }
  symlinkSync("/dev/null", path("gpu0"));
  symlinkSync("/dev/zero", path("gpu1"));
  writeFileSync(path("munge.key"), randomBytes(128), { mode: 0o600 });
  writeFileSync(path("gres.conf"), `Name=gpu File=${path("gpu[0-1]")} Flags=nvidia_gpu_env\n`);
  writeFileSync(
    env.SLURM_CONF,
    `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=${user}
SlurmdUser=${user}
AuthInfo=socket=${path("munge.socket")}
StateSaveLocation=${path("state")}
SlurmdSpoolDir=${path("spool-%n")}
SlurmctldPidFile=${path("slurmctld.pid")}
SlurmdPidFile=${path("slurmd-%n.pid")}
SlurmctldLogFile=${path("daemons.log")}
SlurmdLogFile=${path("daemons.log")}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
MessageTimeout=10
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.3 Port=6818 CPUs=16 Gres=gpu:2
NodeName=second NodeHostname=localhost NodeAddr=127.0.0.4 Port=6819 CPUs=16 Gres=gpu:2
PartitionName=wide Nodes=node,second PriorityTier=1
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=brief Nodes=node MaxTime=1 PriorityTier=1
PartitionName=generous Nodes=node DefCpuPerGPU=6 PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
`,
  );

  const run = (program: string, ...args: string[]) => execa(program, args, { env, cwd: folder });
  const daemon = (...argv: string[]) => {
    const [program, ...args] = [...enter, ...argv];
    return spawn(program, args, { env: { ...process.env, ...env }, cwd: folder, stdio: "ignore" });
  };
  const end = async (child?: ChildProcess) => {
    if (!child || child.exitCode !== null || child.signalCode !== null) return;
    child.kill("SIGCONT");
    child.kill();
    await once(child, "exit");
  };
  const isUp = async () =>
    (await run("sinfo", "-h", "-p", "wide", "-o", "%D %t").catch((e) => e)).stdout === "2 idle";

  /** The jobs that are still in the queue. */
  const jobs = async () => {
    const { stdout } = await run("squeue", "--noheader", "--format=%i %j %T");
    return stdout
      .split("\n")
      .filter(Boolean)
      .map((line) => line.split(" "))
      .map(([id, name, state]) => ({ id, name, state }));
  };
  const clear = async () => {
    for (const { id } of await jobs()) await run("scancel", id);
    await until(async () => (await jobs()).length === 0);
  };

  const mungeFiles = { socket: "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed" };
  const munge = daemon(
    ...[munged as string, "--foreground", "--force"],
    ...Object.entries(mungeFiles).map(([flag, ending]) => `--${flag}=${path(`munge.${ending}`)}`),
  );
  let controller: ChildProcess | undefined;
  let nodes: ChildProcess[] = [];
  const stopDaemons = async () => {
    for (const child of [...nodes, controller, munge]) await end(child);
    for (const pid of processesBeside(holder.pid)) attempt(() => process.kill(pid, "SIGKILL"));
    await end(holder);
    rmSync(folder, { recursive: true, force: true });
  };
  const startController = () => {
    controller = daemon(slurmctld as string, "-D");
  };
  try {
    await until(() => existsSync(path("munge.socket")));
    startController();
    nodes = ["node", "second"].map((name) => daemon(slurmd as string, "-D", "-N", name));
    await until(isUp);
  } catch (cause) {
    const log = existsSync(path("daemons.log")) ? readFileSync(path("daemons.log"), "utf8") : "";
    await stopDaemons();
    throw new Error(`Slurm did not start:\n${log}`, { cause });
  }
  const stop = () => clear().finally(stopDaemons);
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const isDaemon = (pid: number) => [munge, controller, ...nodes].some((child) => child?.pid === pid);
  return {
    ...{ env, run, jobs, clear, stop, startController },
    stopController: () => end(controller),
    /** For the tests of cells that span nodes. */
    nodes: {
      leftovers: async () => [
        ...(await jobs()),
        ...processesBeside(holder.pid).filter((pid) => !isDaemon(pid) && !isSlurmsOwn(pid)),
      ],
      killNode: () => killSecondNode(holder.pid),
      lost: /Node 1 \(second\) of the cell was lost|second: task 1: Killed/,
    },
  };
}

const isSlurmsOwn = (pid: number) =>
  attempt(() => readFileSync(`/proc/${pid}/comm`, "utf8"))[1] === "slurmscriptd\n";
