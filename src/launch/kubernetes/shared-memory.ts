/** The /dev/shm of a trial's pod. A container's own 64 MiB is too little for several GPUs, and vLLM keeps its host cache there. */
import { fieldAt, listAt, mapAt } from "../../deployment/yaml-field.js";

const OWN_VOLUME = "slotune-shm";

/** The template's mounts and volumes, with a memory-backed /dev/shm that has room for a host cache of `cacheGib`. */
export function withSharedMemory(pod: unknown, container: unknown, cacheGib: number) {
  const [mounts, volumes] = [listAt(container, ["volumeMounts"]), listAt(pod, ["volumes"])];
  const mount = mounts.find((one) => /^\/dev\/shm\/?$/.test(`${fieldAt(one, ["mountPath"])}`));
  if (!mount && fieldAt(pod, ["hostIPC"]) !== true) {
    return {
      mounts: [...mounts, { name: OWN_VOLUME, mountPath: "/dev/shm" }],
      volumes: [...volumes, { name: OWN_VOLUME, emptyDir: { medium: "Memory" } }],
    };
  }
  // With no sizeLimit, the volume may grow to the pod's limit on memory, which still binds it.
  const isLifted = (volume: unknown) =>
    cacheGib > 0 && fieldAt(volume, ["name"]) === fieldAt(mount, ["name"]) && fieldAt(volume, ["emptyDir"]);
  return {
    mounts,
    volumes: volumes.map((volume) =>
      isLifted(volume) ? { ...mapAt(volume, []), emptyDir: { medium: "Memory" } } : volume,
    ),
  };
}
