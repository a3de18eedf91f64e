/** Which of an engine's connectors a study with no `space` should try. */
import { range } from "es-toolkit";
import { NO_CONNECTOR } from "../domain/knobs.js";
import type { Space } from "../domain/space.js";
import type { Study } from "../domain/study-schema.js";
import { meanPromptLen, reusableShare, type Workload } from "../domain/workload.js";
import { fixedKnobsOf } from "../engines/read-flags.js";
import { engineFor, engineNameOf } from "../engines/registry.js";
import { installedModules } from "./runner/installed.js";

/** A host tier saves at most this share of prefill, so below it no trial could show a gain. */
const LEAST_REUSE = 0.1;
/** Prompts that fit in the smallest default token budget stall decoding for one step only, which leaves a pair little to win. */
const LONG_PROMPT = 2048;

/** Host tiers where prompts are reused and need not all fit on the GPU, and pairs where prompts are long. */
export async function connectorSpace(study: Study, workload: Workload): Promise<Space> {
  const { engine, launcher, gpus = 1, set = {} } = study;
  if (!engine || !engineNameOf(engine.kind)) return {};
  const { hostTiers = {}, pairs } = engineFor(engine.kind);
  const fixed = { ...fixedKnobsOf(engine), ...set };
  if (["kv_connector", "kv_offloading_size", "prefill_workers"].some((knob) => knob in fixed)) return {};
  // One shared prefix never leaves the GPU.
  const hasManyPrefixes =
    workload.trace !== undefined || (workload.prefixes ?? 1) > 1 || (workload.turns ?? 1) > 1;
  const tiers = hasManyPrefixes && reusableShare(workload) >= LEAST_REUSE ? Object.entries(hostTiers) : [];
  const forPairs = gpus > 1 && meanPromptLen(workload) > LONG_PROMPT ? (pairs?.modules ?? []) : [];
  const wanted = [...tiers.flatMap(([, modules]) => modules), ...forPairs];
  // What a cluster's nodes have installed is not known here.
  const canAsk = wanted.length > 0 && (launcher?.kind ?? "local") === "local";
  const found = canAsk ? await installedModules(engine, wanted) : [];
  const has = (modules: readonly string[]) => modules.every((name) => found.includes(name));
  const connectors = tiers.filter(([, modules]) => has(modules)).map(([name]) => name);
  return {
    ...(connectors.length > 0 && { kv_connector: [NO_CONNECTOR, ...connectors] }),
    ...(forPairs.length > 0 &&
      has(forPairs) && { prefill_workers: range(gpus), decode_workers: range(1, gpus) }),
  };
}
