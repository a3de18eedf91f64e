/** What nvidia-smi says of this host's GPUs. */
import { execa } from "execa";
import { formatNumber } from "../../domain/phrases.js";
import type { ProcessId } from "./processes.js";
import { waitFor } from "./wait.js";

const QUERY_TIMEOUT_MS = 30_000;
/** A desktop takes less memory and time than this. A container is not shown others' processes, so these tell of them. */
const IDLE = { usedMib: 2048, percent: 50 };
/** NVIDIA's own multi-process service stays on a GPU that has no clients. */
const IDLE_SERVICE = /nvidia-cuda-mps/;

export interface Card {
  readonly index: string;
  readonly uuid: string;
  /** A card that is divided into slices has MIG after its name. */
  readonly name: string;
  /** What shows that another program is on it, as a clause. Undefined for an idle card. */
  readonly use?: string;
}

/** Rows of fields. Empty where nvidia-smi is missing or fails. */
async function query(what: string): Promise<string[][]> {
  const options = { reject: false, timeout: QUERY_TIMEOUT_MS };
  const { failed, stdout } = await execa("nvidia-smi", [what, "--format=csv,noheader,nounits"], options);
  const lines = failed ? [] : (stdout.match(/.+/g) ?? []);
  return lines.map((line) => line.split(",").map((field) => field.trim()));
}

/** The cards that `ids` name by index or by the start of a UUID, as CUDA reads them; without `ids`, all. */
export async function listCards(ids?: readonly string[]): Promise<Card[]> {
  const [rows, processes] = await Promise.all([
    query("--query-gpu=index,uuid,name,memory.used,utilization.gpu,mig.mode.current"),
    query("--query-compute-apps=gpu_uuid,pid,process_name"),
  ]);
  // A figure that the driver withholds reads [N/A], which is no number, and so never counts as use.
  const cards = rows.map(([index = "", uuid = "", name = "", usedMib, percent, mig]): Card => {
    const [, pid, program] =
      processes.find(([gpu, , path]) => gpu === uuid && !IDLE_SERVICE.test(`${path}`)) ?? [];
    const signs = [
      pid !== undefined && `runs process ${pid} (${program})`,
      Number(usedMib) > IDLE.usedMib && `has ${formatNumber(Number(usedMib))} MiB in use`,
      Number(percent) > IDLE.percent && `is ${percent}% busy`,
    ];
    const use = signs.filter(Boolean).join(" and ") || undefined;
    return { index, uuid, name: mig === "Enabled" ? `${name} MIG` : name, use };
  });
  return ids?.flatMap((id) => cards.find((card) => isNamedBy(card, id)) ?? []) ?? cards;
}

export function isNamedBy({ index, uuid }: Card, id: string): boolean {
  return id === index || (id.startsWith("GPU-") && uuid.startsWith(id));
}

/** The driver can go on listing a process, and holding its memory, for some seconds after it has exited. */
export async function waitForRelease(processes: readonly ProcessId[]): Promise<void> {
  const isReleased = async () => {
    const users = (await query("--query-compute-apps=pid")).flat();
    return !processes.some(({ pid }) => users.includes(String(pid)));
  };
  await waitFor(isReleased, { everyMs: 500, timeoutMs: QUERY_TIMEOUT_MS });
}
