/** The file of `vllm serve --config`, or of SGLang's `--config`: a mapping from flags to their values. */
import { maxBy } from "es-toolkit";
import { knobOf } from "../../domain/knobs.js";
import { longName } from "../../engines/flags.js";
import { NO_KNOBS } from "../../engines/read-flags.js";
import { ENGINES, type EngineName } from "../../engines/registry.js";
import { canonicalKey } from "../../import/settings.js";
import { isObject } from "../../io/json.js";
import { bareContainer } from "../containers.js";
import { familyOf, knownFlagsOf } from "../server-command.js";
import { mappingSettings } from "../settings.js";
import { type Fields, mapAt } from "../yaml-field.js";
import type { Product } from "./product.js";

const KINDS: readonly EngineName[] = ["vllm", "sglang"];

/**
 * The engine whose config file this is. Most of its keys must be flags, since a release may have some that are not
 * known here, and one of them must be more than the `host` and `port` that any program's file has.
 */
export function engineOfConfig(config: Fields): EngineName | undefined {
  const keys = Object.keys(config);
  const flagsOf = (kind: EngineName) =>
    keys.filter((key) => {
      const name = familyOf({ name: longName(ENGINES[kind].flags, `--${key}`) });
      return knownFlagsOf(kind).has(name) || knobOf(canonicalKey(name)) !== undefined;
    });
  const kind = maxBy(KINDS, (one) => flagsOf(one).length) ?? "vllm";
  const flags = flagsOf(kind);
  const hasSections = keys.some((key) => isObject(config[key]) && (key === "model" || !flags.includes(key)));
  const isTelling = flags.some((key) => !NO_KNOBS.test(key.replaceAll("-", "_")));
  const isMostlyFlags = flags.length * 2 > keys.length && isTelling && !hasSections;
  // A model's name beside one of the engine's own long flags is telling enough, however old the others are.
  const isPlainly =
    typeof config.model === "string" &&
    keys.some((key) => knownFlagsOf(kind).has(`--${key}`) && /-.*-/.test(key));
  return (isMostlyFlags || isPlainly) && !keys.includes("slo") ? kind : undefined;
}

export const engineConfig: Product = (root) => {
  const engine = engineOfConfig(mapAt(root.value, []));
  if (!engine) return undefined;
  return [
    {
      ...bareContainer("server", root.place),
      engine,
      before: [mappingSettings(engine, root, "flags")],
      owned: [root],
    },
  ];
};
