/** What a file says of a server's GPUs: how many, which ones, of what kind, and on how many nodes. */
import { type Edit, isKnown, type Located, slice } from "./located.js";
import type { Call } from "./shell/calls.js";
import { isArray } from "./shell/state.js";
import { bare, editsAt, type Word } from "./words.js";
import { type Field, type Fields, mapAt } from "./yaml-field.js";

/** One statement of the GPUs of a node. */
export interface Devices {
  /** As the file spells it. */
  readonly name: string;
  /** Undefined where the file does not state the value. */
  readonly count?: number;
  /** Where it lists GPUs by their numbers, which a patch never makes up. */
  readonly ids?: readonly string[];
  readonly field?: Field;
  resize?(count: number): Edit | undefined;
}

/** Stated where a server may span several nodes. */
export interface Nodes {
  readonly count?: number;
  /** The field that alone decides their number, where there is one. */
  readonly field?: Field;
}

/** A whole GPU or a slice of one, from any vendor's device plugin. */
export const GPU_RESOURCE = /\/(?:gpu(?:\.shared)?|mig-.+|gaudi|i915|xe)$/;
const VISIBLE_DEVICES = /^(?:CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES$/;
/** A count among the options of docker or Slurm. */
const COUNT_OPTION =
  /(?:--gpus(?:-per-node|-per-task)?|--gres|-G)[= ]+["']?(?:gpu:|count=)?(?:[A-Za-z][\w-]*:)?(\d+)(?![\w:,])/dg;

export function gpuResourceOf({ fields }: { readonly fields: Fields }): string | undefined {
  const names = ["limits", "requests"].flatMap((key) => Object.keys(mapAt(fields, ["resources", key])));
  return names.find((name) => GPU_RESOURCE.test(name));
}

/** `all` and -1 leave the number to the flags. */
export function countAt(field: Field): Devices[] {
  if (field.text === undefined || /^(?:all|-1)$/.test(field.text)) return [];
  return [{ name: `${field.key}`, count: Number(field.text), field, resize: (count) => field.set(count) }];
}

export function resourceCounts(resources: Field, name = GPU_RESOURCE): Devices[] {
  const amounts = ["limits", "requests"].flatMap((key) => resources.at(key).children);
  return amounts.filter(({ key }) => name.test(`${key}`)).flatMap(countAt);
}

export function composeDevices(service: Field): Devices[] {
  const reserved = service.at("deploy", "resources", "reservations", "devices").children;
  const requests = [
    ...service.at("gpus").children,
    ...reserved.filter(({ value }) => /gpu|nvidia/.test(JSON.stringify(value))),
  ];
  return requests.flatMap((request) => {
    const field = request.at("device_ids");
    const { children } = field;
    const ids = children.flatMap(({ text }) => text?.split(",") ?? []);
    if (ids.length === 0) return countAt(request.at("count"));
    const isPlain = ids.length === children.length && !ids.join().includes("$");
    const resize = (count: number) => (count < ids.length && isPlain ? children.at(-1)?.remove() : undefined);
    return {
      name: "device_ids",
      ids,
      count: ids.join().includes("$") ? undefined : ids.length,
      field,
      resize,
    };
  });
}

function listed(name: string, value: Located): Devices[] {
  const ids = value.text.split(",").filter((id) => id.trim() !== "");
  return value.text === "all" ? [] : [{ name, ids, count: isKnown(value) ? ids.length : undefined }];
}

/** Counts in text such as `--gpus 2` or `#SBATCH --gres=gpu:h100:4`. */
export function countOptions(text: Located): Devices[] {
  return [...text.text.matchAll(COUNT_OPTION)].map((match) => {
    const [start = 0, end = 0] = match.indices?.[1] ?? [];
    const [edits] = editsAt(text, [{ start, end }], bare);
    return {
      name: match[0].replace(/[= ].*/, ""),
      count: Number(match[1]),
      resize: (count) => edits?.replace?.(`${count}`),
    };
  });
}

/** From a command's environment, and from the options of `env`, docker or srun among the words before its program. */
export function commandDevices({ variables }: Pick<Call, "variables">, before: readonly Word[]): Devices[] {
  const lists = new Map<string, Located>();
  for (const [name, value] of variables)
    if (VISIBLE_DEVICES.test(name) && !isArray(value)) lists.set(name, value);
  const counts = before.flatMap((word, i): Devices[] => {
    const option = before[i - 1]?.text ?? "";
    const [lead, name = ""] = /^(?:--env=|-e)?(\w+)=/.exec(word.text) ?? [];
    if (lead && VISIBLE_DEVICES.test(name)) lists.set(name, slice(word, lead.length));
    const device = /^(?:--gpus=)?"?device=([^"]*)/d.exec(word.text)?.indices?.[1];
    if (device) lists.set("--gpus", slice(word, ...device));
    const isCount = /^--gpus(?:-per-node|-per-task)?$/.test(option) && !device && word.text !== "all";
    if (!isCount) return countOptions(word);
    if (!/^\d+$/.test(word.text)) return [{ name: option, ids: [word.text] }];
    return [{ name: option, count: Number(word.text), resize: (count) => word.replace?.(`${count}`) }];
  });
  return [...counts, ...[...lists].flatMap(([name, value]) => listed(name, value))];
}

const GPU_LABEL = /gpu|accelerator/i;

/** For each rule on where a pod may run, the GPUs that it allows. Preferences are no rules. */
export function gpuKindsIn(holder: Field): string[][] {
  return holder.tree.flatMap((field) => {
    const texts = (list: Field) => [list.children.flatMap(({ text }) => text ?? [])];
    if (field.path.some((key) => /^(?:preferred|tolerations)/.test(`${key}`))) return [];
    if (field.parent?.key === "nodeSelector")
      return GPU_LABEL.test(`${field.key}`) ? [[field.text ?? ""]] : [];
    if (field.key === "labelValues") return texts(field);
    const isRule = field.key === "values" && field.parent?.at("operator").text === "In";
    return isRule && GPU_LABEL.test(field.parent?.at("key").text ?? "") ? texts(field) : [];
  });
}
