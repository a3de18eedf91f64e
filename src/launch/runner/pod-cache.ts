/**
 * Keeps an engine's compile cache from one pod to the next. On a host or a Slurm node it stays in the user's home
 * unaided, but a pod's home ends with the pod. So it goes to the volume where the server already keeps its downloads.
 * Only the user can give a pod such a volume.
 */
import { accessSync, constants, mkdirSync, readdirSync, readFileSync, statfsSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { attempt, maxBy } from "es-toolkit";
import type { Trial } from "../../domain/measurer.js";
import type { Environment } from "../../engines/placeholders.js";
import { engineFor, isTemplate } from "../../engines/registry.js";
import { cachedFile } from "../../io/hub.js";
import type { Job } from "./mailbox.js";

/** Production may share the volume, so the cache is used only while this much is free. */
const LEAST_FREE_BYTES = 20 * 2 ** 30;
const WEIGHTS = /\.(?:safetensors|bin|pt)$/;

const readMountInfo = () => readFileSync("/proc/self/mountinfo", "utf8");

/**
 * `first` is the trial that the pod is launched for. A proof starts as production's pod will, because a launch that
 * compiles can have less KV cache than one that does not.
 */
export function withPodCache(job: Job, first: Trial | undefined): Job {
  if (job.launcher !== "kubernetes" || first?.proof) return job;
  // A volume that cannot be written costs only a compilation.
  const [, env] = attempt(() => {
    const cache = podCacheFor(job, process.env, readMountInfo());
    if (!cache) return undefined;
    const { bavail, bsize } = statfsSync(join(cache.path, ".."));
    if (bavail * bsize < LEAST_FREE_BYTES) return undefined;
    // The engine runs the code in it, so no other user may write there.
    mkdirSync(cache.path, { recursive: true, mode: 0o700 });
    accessSync(cache.path, constants.W_OK);
    return { ...job.engine.env, [cache.variable]: cache.path };
  });
  return env ? { ...job, engine: { ...job.engine, env } } : job;
}

/** Undefined where the user has placed the cache, or no volume suits it. */
export function podCacheFor({ engine }: Pick<Job, "engine">, inherited: Environment, mountInfo: string) {
  const cache = isTemplate(engine.kind) ? undefined : engineFor(engine.kind).traits.compileCache;
  const env = { ...inherited, ...engine.env };
  if (!cache || env[cache.variable] !== undefined) return undefined;
  const caches = env.XDG_CACHE_HOME ?? join(env.HOME ?? homedir(), ".cache");
  const downloads = env.HF_HOME ?? join(caches, "huggingface");
  if (isLasting(join(caches, cache.folder), mountInfo) || !isLasting(downloads, mountInfo)) return undefined;
  return {
    variable: cache.variable,
    path: join(downloads, `slotune-${cache.folder}-cache-${process.getuid?.()}`),
  };
}

/** A warning, if the server has downloaded its weights since `launchedAt` to a place that ends with its pod. */
export async function lostDownload(
  { launcher, cell }: Pick<Job, "launcher" | "cell">,
  launchedAt: Date,
): Promise<string[]> {
  const config = launcher === "kubernetes" && (await cachedFile(cell.model ?? "", "config.json"));
  if (!config) return [];
  const folder = dirname(config);
  const isNew = (name: string) => WEIGHTS.test(name) && statSync(join(folder, name)).mtime >= launchedAt;
  const [, isLost] = attempt(() => readdirSync(folder).some(isNew) && !isLasting(folder, readMountInfo()));
  if (!isLost) return [];
  return [
    `Each pod downloads ${cell.model} again while its GPUs wait. ` +
      "To keep the weights and the compile cache, mount a volume at HF_HOME in the pod template.",
  ];
}

/** Whether a path lies on a writable volume that outlives its pod. A mounted bucket does not count, as it may not rename files. */
function isLasting(path: string, mountInfo: string): boolean {
  const mounts = mountInfo.split("\n").flatMap((line) => {
    // The fields are those of proc_pid_mountinfo(5).
    const [, source = "", point = "", type = ""] = /^(?:\S+ ){3}(\S+) (\S+) .* - (\S+)/.exec(line) ?? [];
    const isReadOnly = /^(?:\S+ ){5}ro\b/.test(line);
    const lasts = !isReadOnly && !source.includes("kubernetes.io~empty-dir") && !/^(?:tmpfs|fuse)/.test(type);
    return point && `${path}/`.startsWith(`${point}/`) ? { point, lasts } : [];
  });
  return maxBy(mounts, ({ point }) => point.length)?.lasts ?? false;
}
