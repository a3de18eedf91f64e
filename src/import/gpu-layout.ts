/** The GPUs of a run, where no `tp` or `gpus` states them: a count in the GPU's name, or the columns of a pair's sides. */
import { omit } from "es-toolkit";
import { statesGpus } from "../domain/point.js";
import { SIDES, workerOf } from "../domain/serving.js";
import { parseFlag, setupKeyOf } from "./settings.js";
import { type Values, withDoubt, withoutAbsent } from "./stated-run.js";

/** `4xL40S`, `8 × H100 80GB`, `H100x8`, `A100 (x2)`. The X of `MI300X` is no sign. */
const COUNT_FIRST = /^(?<count>\d{1,3})[ _-]*[xX×*][ _-]*(?<name>\p{L}.*)$/u;
const COUNT_LAST = /^(?<name>.*\d.*?)(?:[ _(-]+[xX×*][ _-]*|[x×*])(?<count>\d{1,3})\)?$/;
const SIDE_COLUMN = /^(?:num_|n_)?(prefill|decode)_(?:num_)?(\w+?)s?$/;
const PAIR_SWITCH = /^(?:is_|enable_|use_)?(?:pd|disagg[a-z]*)(?:_enabled|_disagg[a-z]*)?$/;

/** Beside a TP size, the count describes the node, of which the cell may use a part. */
export function withGpuCount(values: Values): Values {
  const gpu = String(values.gpu ?? "").slice(0, 100);
  const { count, name } = (COUNT_FIRST.exec(gpu) ?? COUNT_LAST.exec(gpu))?.groups ?? {};
  if (!Number(count) || !name) return values;
  const gpus = statesGpus(values) ? values.gpus : Number(count);
  const plain = name.replaceAll("_", " ").replace(/^(?:nvidia|amd)[ -]/i, "");
  return withoutAbsent({ ...values, gpu: plain, gpus });
}

/** A side's data-parallel copies are its workers. Gives the columns that were read too, as they are no knobs. */
export function withPair(values: Values, extras: Values = {}): [Values, read: string[]] {
  const all = { ...extras, ...values };
  const sizes = new Map<string, number>();
  const read = Object.keys(all).filter((key) => {
    const [, side, word = ""] = SIDE_COLUMN.exec(key) ?? [];
    const part = setupKeyOf(word) ?? word.replace(/^(?:instance|replica)$/, "worker");
    const isSize = /^(?:tp|dp|gpu|worker|node)$/.test(part) && typeof all[key] === "number";
    return isSize && sizes.set(`${side} ${part}`, Number(all[key]));
  });
  const switchKey = Object.keys(all).find((key) => PAIR_SWITCH.test(key)) ?? "";
  const isOn = parseFlag(String(all[switchKey]));
  if (!read.some((key) => key.includes("prefill"))) return [values, []];
  const used = [...read, switchKey];
  // Beside a total, InferenceX's output per GPU counts only the decode GPUs.
  const rest = omit(values, values.total_tok_s_per_gpu ? [...used, "output_tok_s_per_gpu"] : used);
  if (!(isOn ?? sizes.get("prefill worker") ?? values.tp === undefined)) {
    const tp = values.tp ?? (sizes.get("decode tp") || sizes.get("prefill tp"));
    const plain = withoutAbsent({ ...workerOf(omit(values, used), "decode"), tp, gpus: values.gpus });
    return isOn === false || tp !== values.tp ? [plain, used] : [values, []];
  }
  const sides = SIDES.flatMap((side) => {
    const [tp, dp, gpus, workers] = ["tp", "dp", "gpu", "worker"].map(
      (part) => sizes.get(`${side} ${part}`) || undefined,
    );
    const copies = (workers ?? 1) * (values[`${side}_dp_attention`] === true ? 1 : (dp ?? 1));
    const count = workers === undefined && gpus && tp ? Math.ceil(gpus / tp) : copies;
    return Object.entries({ [`${side}_tp`]: tp, [`${side}_workers`]: count });
  });
  const gpus =
    values.gpus ?? (Number(sizes.get("prefill gpu")) + Number(sizes.get("decode gpu")) || undefined);
  const spansNodes = gpus === undefined && SIDES.some((side) => Number(sizes.get(`${side} node`)) > 1);
  const doubt = spansNodes ? "its sizes may be those of each node or of all (add a gpus column)" : undefined;
  return [withDoubt(withoutAbsent({ ...rest, ...Object.fromEntries(sides), gpus }), doubt), used];
}
