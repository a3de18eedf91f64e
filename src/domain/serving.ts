/** The features of serving that several knobs describe together: whether each is on, and what follows from it. */

type Knobs = Readonly<Record<string, string | number | boolean | undefined>>;

export const SIDES = ["prefill", "decode"] as const;
export type Side = (typeof SIDES)[number];

/** A pair has workers that only prefill, and others that only decode. */
export function isPair(cell: Knobs): boolean {
  return Number(cell.prefill_workers) > 0;
}

/** One worker of a pair, as an ordinary cell. What its side leaves unstated is as in the cell. */
export function workerOf<Cell extends Knobs>(cell: Cell, side: Side): Cell {
  const shared = Object.entries(cell).filter(([knob]) => !PAIR_KNOBS.test(knob) && knob !== "gpus");
  const own = Object.entries({
    tp: cell[`${side}_tp`],
    enable_dp_attention: cell[`${side}_dp_attention`],
    enable_expert_parallel: cell[`${side}_expert_parallel`],
  }).filter(([, value]) => value !== undefined);
  return Object.fromEntries([...shared, ...own]) as Cell;
}

const PAIR_KNOBS = /^(prefill|decode)_(workers|tp|dp_attention|expert_parallel)$/;

/** A side of a pair has at least one. */
export function workersOn(cell: Knobs, side: Side): number {
  return Math.max(1, Number(cell[`${side}_workers`]) || 1);
}

/**
 * The groups that attend apart within one worker's `tp` GPUs. With DP attention each GPU is a group of its own,
 * unless a `dp` that divides `tp` says how many there are, as SGLang's does.
 */
export function attentionRanks({ enable_dp_attention: isOn, tp = 1, dp = 1 }: Knobs): number {
  if (isOn !== true) return 1;
  return Number(dp) > 1 && Number(tp) % Number(dp) === 0 ? Number(dp) : Number(tp);
}

/** The copies of a worker's `tp` × `pp` GPUs. A `dp` that counts attention ranks adds none. */
export function copiesOf(cell: Knobs): number {
  const dp = Number(cell.dp ?? 1);
  return dp === attentionRanks(cell) ? 1 : dp;
}

/** The GPUs that the knobs call for, whatever `gpus` says. */
export function gpusNeeded(cell: Knobs): number {
  const perWorker = (worker: Knobs) => Number(worker.tp ?? 1) * Number(worker.pp ?? 1) * copiesOf(worker);
  const onSide = (side: Side) => workersOn(cell, side) * perWorker(workerOf(cell, side));
  if (isPair(cell)) return onSide("prefill") + onSide("decode");
  return perWorker(cell) * (cell.prefill_workers === undefined ? workersOn(cell, "decode") : 1);
}

/** Either knob alone turns speculation on, and either turns it off. */
export function speculates({ speculative_method: method, num_speculative_tokens: tokens }: Knobs): boolean {
  return (method ?? tokens) !== undefined && method !== "none" && tokens !== 0;
}

/** Whether KV is kept in host memory too. A size with no connector stated turns it on, as in vLLM. */
export function offloads({ kv_connector: connector, kv_offloading_size: size }: Knobs): boolean {
  if (connector === undefined) return Number(size) > 0;
  return /offload|lmcache|hicache|mooncake.?store/i.test(String(connector));
}

/** The size of a host tier where the cell states none. vLLM's connector needs one, and this fits most GPU hosts. */
export const DEFAULT_OFFLOAD_GIB = 32;
/** A host tier that holds any working set. */
export const AMPLE_OFFLOAD_GIB = 1e6;

/** The schedulers of a cell, each a process with a KV cache of its own: one to each attention rank of each worker. */
export function schedulersOf(cell: Knobs): number {
  if (!isPair(cell)) return attentionRanks(cell) * copiesOf(cell);
  const onSide = (side: Side) => workersOn(cell, side) * schedulersOf(workerOf(cell, side));
  return onSide("prefill") + onSide("decode");
}
