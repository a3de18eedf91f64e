/** NVIDIA Dynamo's graphs. A service states its GPUs and variables beside its container; a component has a whole pod. */
import { type Container, podContainer, podContainers } from "../containers.js";
import { resourceCounts } from "../devices.js";
import { fixedWords } from "../words.js";
import { isKind, type Product } from "./product.js";

export const dynamo: Product = (root, { documents }) => {
  if (!isKind(root, /^Dynamo(?:Graph|Component)Deployment$/)) return undefined;
  const spec = root.at("spec");
  const parts = isKind(root, /Graph/)
    ? [...spec.at("services").children, ...spec.at("components").children]
    : [spec];
  return parts.flatMap((part) => {
    const main = part.at("extraPodSpec", "mainContainer");
    const env = [...spec.at("envs").children, ...part.at("envs").children];
    const count = Number(part.at("multinode", "nodeCount").text ?? (part.at("multinode").exists ? 2 : 1));
    const containers = main.exists ? [podContainer(main, documents, env)] : podContainers(part, documents);
    return containers.map((container): Container => {
      // The operator's own command is a shell, which takes the first argument as its script.
      const isScript = container.fields.command === undefined && /\s/.test(container.words[0]?.text ?? "");
      return {
        ...container,
        name: part.at("name").text ?? `${part.key}`,
        words: [...(isScript ? fixedWords("/bin/sh", "-c") : []), ...container.words],
        scope: { ...container.scope, isOpen: container.scope.isOpen || part.at("envFromSecret").exists },
        devices: [...container.devices, ...resourceCounts(part.at("resources"), /^gpu$/)],
        nodes: { count },
      };
    });
  });
};
