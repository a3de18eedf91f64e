/** The GPUs that a run may use, and who has them. */
import { chunk } from "es-toolkit";
import type { Failure } from "../../domain/measurer.js";
import { counted } from "../../domain/phrases.js";
import type { Environment } from "../../engines/placeholders.js";
import { failure } from "./diagnose.js";
import { waitFor } from "./wait.js";

/** AMD's runtime reads all three, NVIDIA's the first. */
const DEVICE_VARIABLES = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] as const;

export interface Devices {
  /** The variable that narrows a process to some of `ids`. */
  readonly variable: string;
  readonly ids: readonly string[];
}

/** What the environment makes visible, if it says. As in CUDA, the list ends at a negative index. */
export function statedDevices(environment: Environment): Devices | undefined {
  const variable = DEVICE_VARIABLES.find((name) => environment[name] !== undefined);
  if (variable === undefined) return undefined;
  const listed = environment[variable]?.match(/[^,\s]+/g) ?? [];
  const end = listed.findIndex((id) => id.startsWith("-"));
  return { variable, ids: [...new Set(end < 0 ? listed : listed.slice(0, end))] };
}

export interface Lease {
  readonly ids: readonly string[];
  /** Safe to call twice. */
  release(): void;
}

/** Lends GPUs in order of asking, so that a large cell is not starved. With no ids, as on a CPU, nobody waits. */
export class GpuPool {
  private readonly taken = new Set<string>();
  private readonly queue: object[] = [];

  constructor(private readonly ids: readonly string[]) {}

  async lend(count: number, signal: AbortSignal, onWait?: () => void): Promise<Lease | Failure> {
    signal.throwIfAborted();
    if (this.ids.length === 0) return { ids: [], release() {} };
    if (count > this.ids.length) {
      return failure(
        "bad-flags",
        `The cell needs ${counted(count, "GPU")}, and this run has ${this.ids.length}. ` +
          "Lower tp, pp or dp, or allow more with gpus and CUDA_VISIBLE_DEVICES.",
      );
    }
    if (this.queue.length > 0 || this.taken.size + count > this.ids.length) onWait?.();
    const ticket = {};
    this.queue.push(ticket);
    try {
      return (await waitFor(() => this.queue[0] === ticket && this.take(count), { signal })) as Lease;
    } finally {
      this.queue.splice(this.queue.indexOf(ticket), 1);
    }
  }

  /** Neighbours where they are free (0 and 1, or 2 and 3), as those have the fastest links. */
  private take(count: number): Lease | undefined {
    const isFree = (id: string) => !this.taken.has(id);
    const ids = [...chunk(this.ids, count), this.ids.filter(isFree).slice(0, count)].find(
      (block) => block.length === count && block.every(isFree),
    );
    if (!ids) return undefined;
    for (const id of ids) this.taken.add(id);
    const held = [...ids];
    return {
      ids,
      release: () => {
        for (const id of held.splice(0)) this.taken.delete(id);
      },
    };
  }
}
