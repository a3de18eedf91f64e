/** The Helm values of vLLM's production-stack. Its chart writes a model's keys as flags, and then its `extraArgs`. */
import { bareContainer, type Container, podScope, wordsAt } from "../containers.js";
import { countAt, gpuKindsIn, resourceCounts } from "../devices.js";
import { fixedSettings, mappingSettings, type Settings } from "../settings.js";
import { escapeDollars, filledByKubernetes } from "../variables.js";
import type { Field } from "../yaml-field.js";
import type { Product } from "./product.js";

const MODEL_KEYS = {
  enableLoRA: "--enable-lora",
  enableTool: "--enable-auto-tool-choice",
  toolCallParser: "--tool-call-parser",
};
const CONFIG_KEYS = {
  enableChunkedPrefill: "--enable-chunked-prefill",
  enablePrefixCaching: "--enable-prefix-caching",
  maxModelLen: "--max-model-len",
  dtype: "--dtype",
  tensorParallelSize: "--tensor-parallel-size",
  maxNumSeqs: "--max-num-seqs",
  gpuMemoryUtilization: "--gpu-memory-utilization",
  maxLoras: "--max-loras",
};
const RAY_KEYS = { ...CONFIG_KEYS, pipelineParallelSize: "--pipeline-parallel-size" };

/** The chart turns prefix caching off where a `vllmConfig` does not turn it on. */
function impliedBy(config: Field): Settings {
  const key = config.at("enablePrefixCaching");
  const implied = fixedSettings(
    "vllm",
    config.children.length > 0 && !key.exists ? ["--no-enable-prefix-caching"] : [],
  );
  return {
    ...implied,
    flags: implied.flags.map((flag) => ({
      ...flag,
      change: () => key.set(true),
      remove: () => key.set(true),
    })),
  };
}

function connectorOf(lmcache: Field): Settings {
  const config = { kv_connector: "LMCacheConnectorV1", kv_role: lmcache.at("kvRole").text ?? "kv_both" };
  return fixedSettings(
    "vllm",
    lmcache.at("enabled").value === true ? ["--kv-transfer-config", JSON.stringify(config)] : [],
  );
}

export const productionStack: Product = (root) =>
  root.tree
    .find(({ key }) => key === "servingEngineSpec")
    ?.at("modelSpec")
    .children.filter((model) => model.at("enabled").value !== false)
    .map((model): Container => {
      const config = model.at("vllmConfig");
      const extra = config.at("extraArgs");
      const scope = podScope(model.at("env").children, [], []);
      const isOnRay = model.at("raySpec").exists && model.at("raySpec", "enabled").value !== false;
      const keys = mappingSettings("vllm", config, isOnRay ? RAY_KEYS : CONFIG_KEYS);
      // The first key of a `vllmConfig` would turn prefix caching off, so the one that keeps it on comes first.
      const start =
        config.children.length === 0 ? () => config.at("enablePrefixCaching").set(true) : undefined;
      return {
        ...bareContainer(model.at("name").text ?? "server", model.place),
        fields: { image: `${model.at("repository").text}:${model.at("tag").text}` },
        engine: "vllm",
        model: model.at("modelURL").text,
        scope,
        before: [
          mappingSettings("vllm", model, MODEL_KEYS),
          impliedBy(config),
          { ...keys, add: start ?? keys.add },
        ],
        words: wordsAt(extra, (text) => filledByKubernetes(text, scope)),
        addFirst: (texts) => extra.add(texts.map(escapeDollars)),
        after: [connectorOf(model.at("lmcacheConfig"))],
        devices: [...countAt(model.at("requestGPU")), ...resourceCounts(model.at("resources"))],
        gpuKinds: gpuKindsIn(model),
        nodes: isOnRay ? {} : undefined,
        owned: [config],
      };
    });
