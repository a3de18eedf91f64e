/** The products whose YAML files are read. To add one, write a `Product` and list it here. */
import { type Container, composeService, podContainers } from "../containers.js";
import type { Manifest } from "../manifest.js";
import type { Field } from "../yaml-field.js";
import { dynamo } from "./dynamo.js";
import { engineConfig } from "./engine-config.js";
import { inferenceService, llmInferenceService, usedRuntime } from "./kserve.js";
import { leaderWorkerSet } from "./leader-worker-set.js";
import { llmd } from "./llm-d.js";
import type { Product } from "./product.js";
import { productionStack } from "./production-stack.js";
import { rayServe } from "./ray-serve.js";

const compose: Product = (root, { dotEnv }) => {
  const services = root.at("services").children.filter(({ key }) => typeof key === "string");
  return services.length > 0 ? services.map((service) => composeService(service, dotEnv)) : undefined;
};

const PRODUCTS: readonly Product[] = [
  leaderWorkerSet,
  inferenceService,
  llmInferenceService,
  usedRuntime,
  dynamo,
  rayServe,
  productionStack,
  llmd,
  compose,
  engineConfig,
];

/** An object that is no product's is searched for pods. */
export function containersIn(documents: readonly Field[], { dotEnv }: Manifest): Container[] {
  // `kubectl get` prints several objects as one List.
  const objects = documents.flatMap((root) =>
    Array.isArray(root.at("items").value) ? root.at("items").children : root,
  );
  return objects.flatMap((object) => {
    for (const product of PRODUCTS) {
      const containers = product(object, { documents: objects, dotEnv });
      if (containers) return containers;
    }
    return podContainers(object, objects);
  });
}
