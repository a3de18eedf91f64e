/** Ray Serve's LLM configs: in a Serve config, in a RayService's `serveConfigV2`, or in a file of their own. */
import { InputError } from "../../domain/errors.js";
import { bareContainer, type Container } from "../containers.js";
import { mappingSettings } from "../settings.js";
import { mapAt } from "../yaml-field.js";
import type { Product } from "./product.js";

/** With one of these, the file and not the engine's layout says how many GPUs Ray reserves. */
const PLACEMENT_KEYS = ["placement_group_config", "resources_per_bundle"];

export const rayServe: Product = (root) => {
  const embedded = root.at("spec", "serveConfigV2");
  const fields = (embedded.text === undefined ? [root] : embedded.documents()).flatMap(({ tree }) => tree);
  const configs = fields
    .filter(({ key }) => key === "model_loading_config")
    .flatMap(({ parent }) => parent ?? []);
  const named = fields.find(({ parent, text }) => parent?.key === "llm_configs" && text !== undefined);
  if (configs.length === 0 && named)
    throw new InputError(`${named.place}: the model's settings are in ${named.text}; give that file`);
  if (configs.length === 0) return undefined;
  return configs.map((config): Container => {
    const [loading, kwargs] = [config.at("model_loading_config"), config.at("engine_kwargs")];
    const [id, source] = [loading.at("model_id").text, loading.at("model_source")];
    const accelerator = config.at("accelerator_type").text;
    const placement = PLACEMENT_KEYS.find((key) => config.at(key).exists);
    return {
      ...bareContainer(id ?? "server", config.place),
      owner: mapAt(root.value, []),
      engine: "vllm",
      model: source.text ?? source.at("bucket_uri").text ?? id,
      before: [mappingSettings("vllm", kwargs, "arguments")],
      gpuKinds: accelerator === undefined ? [] : [[accelerator]],
      nodes: placement ? {} : undefined,
      owned: [kwargs],
    };
  });
};
