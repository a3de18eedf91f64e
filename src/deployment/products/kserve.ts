/** KServe's InferenceService and LLMInferenceService. */
import { shellLine } from "../../domain/phrases.js";
import type { EngineName } from "../../engines/registry.js";
import { type Container, podContainer, podContainers } from "../containers.js";
import { gpuKindsIn } from "../devices.js";
import { isKnown } from "../located.js";
import { fixedSettings, mappingSettings, type Settings } from "../settings.js";
import { escapeDollars, filledByKubernetes } from "../variables.js";
import { fixedWords, splitWords, textsOf } from "../words.js";
import type { Field } from "../yaml-field.js";
import { isKind, modelAt, type Product } from "./product.js";

const WORKER_KEYS = {
  tensorParallelSize: "--tensor-parallel-size",
  pipelineParallelSize: "--pipeline-parallel-size",
};
const PARALLELISM_KEYS = {
  tensor: "--tensor-parallel-size",
  pipeline: "--pipeline-parallel-size",
  data: "--data-parallel-size",
  expert: "--enable-expert-parallel",
};
/** The preset's script passes this variable to `vllm serve` through `eval`, and then the container's `args`. */
const MORE_ARGS = "VLLM_ADDITIONAL_ARGS";

const isRuntime = (root: Field) => isKind(root, /^(?:Cluster)?ServingRuntime$/);
const runtimeOf = (service: Field) => service.at("spec", "predictor", "model", "runtime").text;

/** A runtime that a service of the same file uses is a part of that service. */
export const usedRuntime: Product = (root, { documents }) =>
  isRuntime(root) && documents.some((one) => runtimeOf(one) === root.at("metadata", "name").text)
    ? []
    : undefined;

/** The `args` of the predictor's model follow those of its runtime. */
export const inferenceService: Product = (root, { documents }) => {
  if (!isKind(root, /^InferenceService$/)) return undefined;
  const predictor = root.at("spec", "predictor");
  const model = predictor.at(predictor.at("huggingface").exists ? "huggingface" : "model");
  if (!model.exists) return podContainers(predictor, documents);
  const runtime = documents.find(
    (one) => isRuntime(one) && one.at("metadata", "name").text === runtimeOf(root),
  );
  const [base] = runtime ? podContainers(runtime, documents) : [];
  const container = {
    ...podContainer(model, documents),
    name: "predictor",
    model: modelAt(model.at("storageUri").text),
  };
  const [own, inherited] = [textsOf(container.words), textsOf(base?.words ?? [])];
  const names = `${model.key} ${model.at("modelFormat", "name").text} ${runtimeOf(root)} ${inherited.join(" ")}`;
  const engine: EngineName = /sglang/i.test(names) ? "sglang" : "vllm";
  const runsEngine =
    /sglang|vllm|huggingface/i.test(names) && !/--backend[= ]huggingface/.test(own.join(" "));
  if (!runsEngine || model.at("command").exists) return [container];
  const workers = predictor.at("workerSpec");
  const runtimeFlags = inherited.slice(
    Math.max(
      0,
      inherited.findIndex((text) => text.startsWith("--")),
    ),
  );
  return [
    {
      ...container,
      engine,
      isHost: true,
      before: [
        fixedSettings(engine, runtimeFlags),
        ...(workers.exists ? [mappingSettings(engine, workers, WORKER_KEYS)] : []),
      ],
      nodes: workers.exists ? {} : undefined,
    },
  ];
};

export const llmInferenceService: Product = (root, { documents }) => {
  if (!isKind(root, /^LLMInferenceService$/)) return undefined;
  const spec = root.at("spec");
  const [uri, name] = [spec.at("model", "uri").text, spec.at("model", "name").text];

  const mainOf = (pod: Field, parallelism: Field): Container => {
    const listed = pod.at("containers").children;
    const main = listed.find((one) => one.at("name").text === "main") ?? pod.at("containers", listed.length);
    const container = { ...podContainer(main, documents), model: modelAt(uri), gpuKinds: gpuKindsIn(pod) };
    // Only some of KServe's presets turn these keys into flags, so a patch writes the flags as well.
    const keys: Settings = {
      ...mappingSettings("vllm", parallelism, PARALLELISM_KEYS),
      add: () => undefined,
    };
    const owned = [...container.owned, parallelism];
    const hasOwnCommand = main.at("command").exists || /\bvllm serve\b/.test(container.words[0]?.text ?? "");
    if (hasOwnCommand) {
      const shell = main.at("command").exists ? [] : fixedWords("bash", "-c");
      return {
        ...container,
        words: [...shell, ...container.words],
        before: [{ ...keys, reachesEngine: "never" }],
        owned,
      };
    }
    const env = main.at("env");
    const entry = env.children.findLast((one) => one.at("name").text === MORE_ARGS);
    const stated = entry?.at("value").exists
      ? filledByKubernetes(entry.at("value").located(), container.scope)
      : undefined;
    const more = stated ?? container.scope.variables.get(MORE_ARGS);
    return {
      ...container,
      engine: "vllm",
      before: [
        { ...keys, reachesEngine: "perhaps" },
        fixedSettings("vllm", name ? ["--served-model-name", name] : []),
      ],
      words: [...(more ? splitWords(more) : []), ...container.words],
      addFirst(texts) {
        const value = escapeDollars(shellLine(texts));
        if (entry)
          return more && isKnown(more) && !entry.at("valueFrom").exists
            ? entry.at("value").set(value)
            : undefined;
        // The new variable would replace any that a base configuration sets.
        if (spec.at("baseRefs").exists) return undefined;
        const added = [{ name: MORE_ARGS, value }];
        return main.exists ? env.add(added) : main.set({ name: "main", env: added });
      },
      owned: [...owned, main.exists ? (entry ?? env.at(env.children.length)) : main],
    };
  };

  return [spec, spec.at("prefill")]
    .filter((side) => side.exists)
    .map((side) => {
      const [parallelism, worker] = [side.at("parallelism"), side.at("worker")];
      const container = {
        ...mainOf(side.at("template"), parallelism),
        name: side === spec ? "main" : "prefill",
      };
      return worker.exists ? { ...container, nodes: {}, workers: [mainOf(worker, parallelism)] } : container;
    });
};
