/** A real Slurm of one node, private to a test: its own configuration, munge socket and ports, on loopback. */
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { lookup } from "node:dns/promises";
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
import { hostname, tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { freePort, until } from "./live.js";
import { findTool } from "./tools.js";

const [munged, slurmctld, slurmd, sbatch] = ["munged", "slurmctld", "slurmd", "sbatch"].map(findTool);
export const hasSlurm = Boolean(munged && slurmctld && slurmd && sbatch);

/** Slurm hands out two pretend GPUs, and the partition `brief` allows jobs of one minute, and `generous` gives six CPUs with each GPU. */
export async function startSlurm() {
  const folder = mkdtempSync(join(tmpdir(), "slurm-"));
  chmodSync(folder, 0o755);
  const path = (name: string) => join(folder, name);
  const env = { SLURM_CONF: path("slurm.conf") };
  const { host, address, prefix } = await loopbackHost();
  const user = userInfo().username;
  for (const name of ["state", "spool"]) mkdirSync(path(name));
  symlinkSync("/dev/null", path("gpu0"));
  symlinkSync("/dev/zero", path("gpu1"));
  writeFileSync(path("munge.key"), randomBytes(128), { mode: 0o600 });
  writeFileSync(path("gres.conf"), `Name=gpu File=${path("gpu[0-1]")} Flags=nvidia_gpu_env\n`);
  writeFileSync(
    env.SLURM_CONF,
    `ClusterName=test
SlurmctldHost=${host}(${address})
SlurmctldPort=${await freePort()}
SlurmdPort=${await freePort()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=${user}
SlurmdUser=${user}
AuthInfo=socket=${path("munge.socket")}
StateSaveLocation=${path("state")}
SlurmdSpoolDir=${path("spool")}
SlurmctldPidFile=${path("slurmctld.pid")}
SlurmdPidFile=${path("slurmd.pid")}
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
MessageTimeout=4
GresTypes=gpu
NodeName=node NodeHostname=${host} NodeAddr=${address} CPUs=16 Gres=gpu:2
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=brief Nodes=node MaxTime=1 PriorityTier=1
PartitionName=generous Nodes=node DefCpuPerGPU=6 PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
`,
  );

  const run = (program: string, ...args: string[]) => execa(program, args, { env, cwd: folder });
  const daemon = (...argv: string[]) => {
    const [program, ...args] = [...prefix, ...argv];
    return spawn(program, args, { env: { ...process.env, ...env }, cwd: folder, stdio: "ignore" });
  };
  const end = async (child?: ChildProcess) => {
    if (!child || child.exitCode !== null || child.signalCode !== null) return;
    child.kill("SIGCONT");
    child.kill();
    await once(child, "exit");
  };
  const isUp = async () =>
    /idle|mix|alloc/.test((await run("sinfo", "-h", "-o", "%t").catch((e) => e)).stdout);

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
  let node: ChildProcess | undefined;
  const stopDaemons = async () => {
    for (const child of [node, controller, munge]) await end(child);
    rmSync(folder, { recursive: true, force: true });
  };
  const startController = () => {
    controller = daemon(slurmctld as string, "-D");
  };
  try {
    await until(() => existsSync(path("munge.socket")));
    startController();
    node = daemon(slurmd as string, "-D", "-N", "node");
    await until(isUp);
  } catch (cause) {
    const log = existsSync(path("daemons.log")) ? readFileSync(path("daemons.log"), "utf8") : "";
    await stopDaemons();
    throw new Error(`Slurm did not start:\n${log}`, { cause });
  }
  const stop = () => clear().finally(stopDaemons);
  return { env, run, jobs, clear, stop, startController, stopController: () => end(controller) };
}

/** Slurm listens on the address of the host's name. Where that is not loopback, the daemons get a name of their own. */
async function loopbackHost() {
  const { address } = await lookup(hostname(), 4).catch(() => ({ address: "" }));
  if (address.startsWith("127.")) return { host: hostname().split(".")[0], address, prefix: [] };
  const prefix = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"];
  return { host: "localhost", address: "127.0.0.1", prefix };
}
