/** The values of the kv_connector knob, and the JSON that each stands for in `--kv-transfer-config`. */

import { toMerged } from "es-toolkit";
import { InputError, messageOf, remedyForWord } from "../../domain/errors.js";
import { NO_CONNECTOR } from "../../domain/knobs.js";
import type { Point } from "../../domain/point.js";
import { DEFAULT_OFFLOAD_GIB } from "../../domain/serving.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import { objectIn } from "./json-flags.js";

const GIB = 2 ** 30;

/** The variables that move each transport's own listener, and the one that gives peers its host. */
export const SIDE_PORTS = {
  nixl: {
    usedBy: /Nixl\w*Connector/,
    variable: "VLLM_NIXL_SIDE_CHANNEL_PORT",
    usual: 5600,
    host: "VLLM_NIXL_SIDE_CHANNEL_HOST",
  },
  mooncake: {
    usedBy: /MooncakeConnector/,
    variable: "VLLM_MOONCAKE_BOOTSTRAP_PORT",
    usual: 8998,
    host: "VLLM_HOST_IP",
  },
};

const withRoles = (preset: string, connector: string) =>
  ["both", "producer", "consumer"].map(
    (role) => [`${preset}_${role}`, { kv_connector: connector, kv_role: `kv_${role}` }] as const,
  );

const PRESETS: Readonly<Record<string, object>> = {
  ...Object.fromEntries([
    ...withRoles("mooncake", "MooncakeConnector"),
    ...withRoles("nixl", "NixlConnector"),
  ]),
  nixl: { kv_connector: "NixlConnector", kv_role: "kv_both" },
  mooncake: { kv_connector: "MooncakeConnector", kv_role: "kv_both" },
  mooncake_store: { kv_connector: "MooncakeStoreConnector", kv_role: "kv_both" },
  lmcache: { kv_connector: "LMCacheConnectorV1", kv_role: "kv_both" },
  offloading: {
    kv_connector: "OffloadingConnector",
    kv_role: "kv_both",
    kv_connector_extra_config: { cpu_bytes_to_use: DEFAULT_OFFLOAD_GIB * GIB },
  },
};

export const CONNECTOR_NAMES = Object.keys(PRESETS);

/** `choice` is one of the study's own connectors, a preset, or JSON. The cell may size its host tier. */
export function transferConfigOf(choice: string, own: EngineConfig["connectors"], cell: Point = {}): string {
  const named = { ...PRESETS, ...own };
  const config = Object.hasOwn(named, choice) ? named[choice] : parseChoice(choice, Object.keys(named));
  if (!(config instanceof Object && "kv_connector" in config && "kv_role" in config)) {
    throw new InputError(
      `kv_connector ${choice} lacks kv_connector or kv_role, and vLLM needs both; ` +
        'write it like {"kv_connector":"NixlConnector","kv_role":"kv_producer"}',
    );
  }
  const extra = sizeOf(String(config.kv_connector), cell);
  return JSON.stringify(extra ? toMerged(config, { kv_connector_extra_config: extra }) : config);
}

/** vLLM's own tier is sized for all ranks together, and LMCache's for each. */
function sizeOf(connector: string, { kv_offloading_size: gib, tp = 1, pp = 1 }: Point): object | undefined {
  if (gib === undefined) return undefined;
  if (connector.includes("Offload")) return { cpu_bytes_to_use: Math.round(gib * GIB) };
  return connector === "LMCacheConnectorV1" ? { "lmcache.max_local_cpu_size": gib / (tp * pp) } : undefined;
}

/** The size that a connector's JSON states. */
export function offloadGibIn({ kv_connector: choice, tp = 1, pp = 1 }: Point): number | undefined {
  const extra = Object(objectIn(choice)?.kv_connector_extra_config);
  return extra.cpu_bytes_to_use / GIB || extra["lmcache.max_local_cpu_size"] * tp * pp || undefined;
}

function parseChoice(choice: string, names: readonly string[]): unknown {
  if (!choice.trimStart().startsWith("{")) {
    throw new InputError(
      `kv_connector "${choice}" is not a known connector; give its JSON under engine.connectors, ` +
        `or ${remedyForWord(choice, [NO_CONNECTOR, ...names])}`,
    );
  }
  try {
    return JSON.parse(choice);
  } catch (error) {
    throw new InputError(
      `kv_connector ${choice} is not valid JSON (${messageOf(error)}); correct it, or write it as YAML under engine.connectors`,
    );
  }
}
