/** The Helm values of llm-d's modelservice chart, which may stand under another chart's key. */
import { type Container, podContainer } from "../containers.js";
import { fixed } from "../located.js";
import { fixedSettings, mappingSettings } from "../settings.js";
import { modelAt, type Product } from "./product.js";

const PARALLELISM_KEYS = { tensor: "--tensor-parallel-size", data: "--data-parallel-size" };
/** The chart gives every container these variables. */
const VARIABLES = { TP_SIZE: "tensor", DP_SIZE: "data" };

export const llmd: Product = (root, { documents }) => {
  const sides = root.tree.filter(
    (field) => /^(?:decode|prefill)$/.test(`${field.key}`) && field.at("containers").exists,
  );
  if (sides.length === 0 || root.at("kind").exists) return undefined;
  return sides
    .filter((side) => side.at("create").value !== false && side.at("replicas").value !== 0)
    .flatMap((side) => {
      const [values, parallelism] = [side.parent ?? root, side.at("parallelism")];
      const [uri, name] = ["uri", "name"].map((key) => values.at("modelArtifacts", key).text);
      const keys = mappingSettings("vllm", parallelism, PARALLELISM_KEYS);
      const sizes = Object.entries(VARIABLES).map(
        ([variable, key]) => [variable, fixed(parallelism.at(key).text ?? "1")] as const,
      );
      const isDivided = parallelism.at("dataLocal").exists || Number(parallelism.at("workers").text) > 1;
      return side.at("containers").children.map((field): Container => {
        const own = podContainer(field, documents);
        const container = {
          ...own,
          format: "other" as const,
          name: `${side.key}`,
          model: uri?.includes("{{") ? name : modelAt(uri),
          scope: {
            ...own.scope,
            variables: new Map([...own.scope.variables, ...(isDivided ? sizes.slice(0, 1) : sizes)]),
          },
          nodes: isDivided ? {} : undefined,
          owned: [...own.owned, parallelism],
        };
        // With a command of the user's own, `parallelism` only decides the variables and the default count of GPUs.
        if (!/^(?:vllmServe|imageDefault)$/.test(field.at("modelCommand").text ?? ""))
          return { ...container, before: [{ ...keys, reachesEngine: "never" }] };
        return {
          ...container,
          engine: "vllm",
          before: [keys, fixedSettings("vllm", name ? ["--served-model-name", name] : [])],
        };
      });
    });
};
