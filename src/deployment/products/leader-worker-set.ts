/** A LeaderWorkerSet runs a server on a group of `size` pods. Without a leader's template, the workers' serves for all. */
import { podContainers } from "../containers.js";
import { isKind, type Product } from "./product.js";

export const leaderWorkerSet: Product = (root, { documents }) => {
  if (!isKind(root, /^LeaderWorkerSet$/)) return undefined;
  const group = root.at("spec", "leaderWorkerTemplate");
  const leaders = podContainers(group.at("leaderTemplate"), documents);
  const workers = podContainers(group.at("workerTemplate"), documents);
  const size = group.at("size");
  const count = Number(size.text ?? 1);
  // The commands follow a new size only if they take it from the controller.
  const follows =
    JSON.stringify(group.value).includes("LWS_GROUP_SIZE") && !group.at("subGroupPolicy").exists;
  const nodes = { count, field: follows ? size : undefined };
  if (leaders.length === 0) return workers.map((worker) => ({ ...worker, nodes }));
  return leaders.map((leader) => ({ ...leader, nodes, workers }));
};
