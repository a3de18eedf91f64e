/** Files in the shapes that each product's users write. What a key means is taken from the product's chart or controller. */
import { describe, expect, test } from "vitest";
import { baselineCommand, readBaseline } from "../../src/deployment/baseline.js";
import { fileOf, fixtureText, patchFile, replaced, sides, WINNER } from "../support/patching.js";

const MODEL = WINNER.model;
const pod = (container, spec = "") => `kind: Pod\nspec:\n  ${spec}\n  containers:\n  - {${container}}\n`;
const served = (model, spec) => pod(`image: vllm/vllm-openai, args: [${model}, -tp, "2"]`, spec);

describe("a patch gives the winner's cell, and is the last that the file needs", () => {
  test.each([
    [
      "a vLLM config file",
      "vllm.yaml",
      `# Ours.\nmodel: ${MODEL}\n«enforce-eager: true\n|»max-num-seqs: «32|128» # tuned\n«|no-»enable-prefix-caching: true«|\ntensor-parallel-size: 2»\n`,
      { enable_prefix_caching: false },
    ],
    [
      "a RayService",
      "llm.yaml",
      `apiVersion: ray.io/v1
kind: RayService
spec:
  serveConfigV2: |
    applications:
    - import_path: ray.serve.llm:build_openai_app
      args:
        llm_configs:
        - model_loading_config: {model_id: chat, model_source: ${MODEL}}
          engine_kwargs:
            enforce_eager: «true|false»«|
            tensor_parallel_size: 2
            max_num_seqs: 128»
          # How it scales.
          deployment_config: {autoscaling_config: {min_replicas: 1}}
  rayClusterConfig:
    headGroupSpec: {template: {spec: {containers: [{name: head, image: rayproject/ray-llm}]}}}
`,
    ],
    [
      "a Ray LLM config with no engine_kwargs",
      "llm.yaml",
      `model_loading_config:\n  model_id: ${MODEL}\naccelerator_type: H100«|\nengine_kwargs:\n  tensor_parallel_size: 2\n  max_num_seqs: 128»\n`,
    ],
    [
      "production-stack, whose chart turns prefix caching off unless told",
      "values.yaml",
      `servingEngineSpec:
  modelSpec:
  - name: chat
    modelURL: "${MODEL}"
    requestGPU: «1|2»
    vllmConfig:
      dtype: "bfloat16"«|
      tensorParallelSize: 2
      maxNumSeqs: 128
      extraArgs:
        - --max-num-batched-tokens
        - "4096"
      enablePrefixCaching: true»
routerSpec: {enableRouter: true}
`,
      { enable_prefix_caching: true, max_num_batched_tokens: 4096 },
    ],
    [
      "production-stack with no vllmConfig",
      "values.yaml",
      `servingEngineSpec:\n  modelSpec:\n  - modelURL: ${MODEL}\n    requestGPU: «1|2\n    vllmConfig:\n      enablePrefixCaching: true\n      tensorParallelSize: 2\n      maxNumSeqs: 128»\n`,
      {},
      { enable_prefix_caching: true },
    ],
    [
      "llm-d under another chart, with a command of its own",
      "values.yaml",
      `modelservice:
  modelArtifacts: {uri: "hf://${MODEL}"}
  decode:
    parallelism: {tensor: «4|2»}
    containers:
    - name: vllm
      modelCommand: custom
      command: [/bin/sh, -c]
      args:
      - |
        vllm serve ${MODEL} --tensor-parallel-size $TP_SIZE \\
          --kv-events-config "{\\"topic\\":\\"kv@\${POD_IP}\\"}"«| \\
          --max-num-seqs 128»
`,
    ],
    [
      "an LLMInferenceService with no template",
      "llm.yaml",
      `kind: LLMInferenceService
spec:
  model: {uri: "hf://${MODEL}"}«|
  template:
    containers:
      - name: main
        env:
          - name: VLLM_ADDITIONAL_ARGS
            value: --tensor-parallel-size 2 --max-num-seqs 128»
`,
    ],
    [
      "an InferenceService with its runtime",
      "llm.yaml",
      `kind: ServingRuntime
metadata: {name: ours}
spec:
  containers:
  - command: [python, -m, vllm.entrypoints.openai.api_server]
    args: [--port=8080, --model=/mnt/models, --max-num-seqs=8]
---
kind: InferenceService
spec:
  predictor:
    model:
      runtime: ours
      storageUri: oci://registry.example/modelcar:qwen3-8b«|
      args:
        - --tensor-parallel-size
        - "2"
        - --max-num-seqs
        - "128"»
`,
    ],
    [
      "a Dynamo worker in a script",
      "llm.yaml",
      `kind: DynamoGraphDeployment
spec:
  envs: [{name: MODEL, value: ${MODEL}}]
  services:
    Frontend: {extraPodSpec: {mainContainer: {image: ai-dynamo/vllm-runtime, args: [python3 -m dynamo.frontend --http-port 8000]}}}
    Worker:
      envFromSecret: hub
      resources: {limits: {gpu: "«1|2»"}}
      extraPodSpec:
        mainContainer:
          args:
          - python3 -m dynamo.vllm --model $MODEL --dyn-tool-call-parser hermes«| --tensor-parallel-size 2 --max-num-seqs 128» 2>&1
`,
    ],
    [
      "a script and a config file that a ConfigMap holds",
      "llm.yaml",
      `kind: ConfigMap
metadata: {name: files}
data:
  start.sh: |
    #!/bin/sh
    exec vllm serve --config /etc/llm/vllm.yaml "$@"« --enforce-eager|»
  vllm.yaml: |
    model: ${MODEL}
    max-num-seqs: «8|128»«|
    tensor-parallel-size: 2»
---
kind: Pod
spec:
  volumes: [{name: v, configMap: {name: files}}]
  containers:
  - {command: [sh, /etc/llm/start.sh, --port, "80"], volumeMounts: [{name: v, mountPath: /etc/llm}]}
`,
    ],
    [
      "a script with its model last, and a comment in backticks",
      "a.sh",
      `vllm serve -tp 2 \`# two cards\` --max-num-seqs 128« -pp 2|» ${MODEL}\n`,
    ],
    [
      "a unit that runs docker",
      "llm.service",
      `[Service]
ExecStartPre=-/usr/bin/docker pull vllm/vllm-openai
ExecStart=/usr/bin/docker run --name %n --gpus «1|2» \\
# The image.
  vllm/vllm-openai:v0.11.0 --model ${MODEL}« \\
  --enforce-eager|» \\
  --max-num-seqs «32|128»«| \\
  --tensor-parallel-size 2»
`,
    ],
    [
      "a unit with variables",
      "llm.service",
      `[Service]\nEnvironment=SEQS=8 "MORE=--port 80 --seed 1"\nExecStart=/bin/bash -lc 'source /venv/bin/activate && exec vllm serve ${MODEL} --max-num-seqs «\${SEQS}|128» $MORE«| --tensor-parallel-size 2»'\n`,
    ],
    [
      "a Slurm script with options and an abbreviated flag",
      "serve.sbatch",
      `#!/bin/bash
#SBATCH --gres=gpu:h100:«8|2»
log() { echo "$*"; }
while [[ $# -gt 0 ]]; do case $1 in --port) PORT=$2; shift 2;; esac; done
ARGS=(
  --tensor-parallel «8|2»«
  --enforce-eager|»
  --port "\${PORT:-8000}"
)
if [ -n "$KEY" ]; then ARGS+=(--api-key "$KEY"); fi
pkill -f "vllm serve"
log vllm serve "\${ARGS[@]}"
nohup vllm serve ${MODEL} "\${ARGS[@]}"«| --max-num-seqs 128» > log 2>&1 &
`,
    ],
  ])("in %s", async (_, name, marked, more = {}, implied = {}) => {
    const [before, after] = sides(marked);
    const { model, enforce_eager, ...knobs } = { ...WINNER, ...more };
    expect((await patchFile(fileOf(before, name), { ...WINNER, ...more })).text).toBe(after);
    expect((await patchFile(fileOf(after, name), { ...WINNER, ...more })).text).toBe(after);
    const {
      enforce_eager: isEager = false,
      dtype,
      kv_events_config,
      ...read
    } = await readBaseline(fileOf(after, name));
    expect({ isEager, ...read }).toEqual({ isEager: false, ...knobs, ...implied });
  });
});

describe("a server on several nodes", () => {
  const cell = { model: "meta-llama/Llama-3.3-70B-Instruct", max_num_seqs: 128 };
  const rank = (flags) =>
    `{spec: {containers: [{command: [vllm, serve, ${MODEL}, -tp, "16", --nnodes, "2", ${flags}], resources: {limits: {nvidia.com/gpu: 8}}}]}}`;
  const group = (sequences) => `kind: LeaderWorkerSet
spec:
  leaderWorkerTemplate:
    size: 2
    leaderTemplate: ${rank(`--max-num-seqs, "${sequences}"`)}
    workerTemplate: ${rank(`--headless, --max-num-seqs, "${sequences}"`)}
`;

  test("gets the flags on every node", async () => {
    expect((await patchFile(fileOf(group(8)), { ...WINNER, tp: 16 })).text).toBe(group(128));
  });

  test("keeps its layout where its commands count the nodes themselves", () =>
    expect(patchFile(fileOf(group(8)))).rejects.toThrow(/places the server by --nnodes/));

  test("keeps its pod's GPUs where Ray finds the others", async () => {
    const text = (sequences) =>
      pod(
        `command: [vllm, serve, ${MODEL}, -tp, "4", --distributed-executor-backend, ray, --max-num-seqs, "${sequences}"], resources: {limits: {nvidia.com/gpu: 2}}`,
      );
    expect((await patchFile(fileOf(text(8)), { ...WINNER, tp: 4 })).text).toBe(text(128));
  });

  test("grows by whole pods where the controller counts them", async () => {
    const text = fixtureText("baselines/lws.yaml");
    expect((await patchFile(fileOf(text), { ...cell, tp: 8, pp: 4 })).text).toBe(
      replaced(text, ["size: 2", "size: 4"], ["size 2 --max-num-seqs 64", "size 4 --max-num-seqs 128"]),
    );
  });
});

describe("--force is needed for", () => {
  test.each([
    [
      "another GPU by label",
      served(MODEL, "nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}"),
      /GPU H100, and .* asks for NVIDIA-A100/,
    ],
    [
      "another maker's GPUs",
      pod(`args: [${MODEL}], image: vllm, resources: {limits: {amd.com/gpu: 2}}`),
      /asks for amd.com\/gpu/,
    ],
    [
      "another accelerator in Ray",
      `model_loading_config: {model_id: ${MODEL}}\naccelerator_type: L4\n`,
      /asks for L4/,
    ],
    ["a quantised copy", served("/models/Qwen3-8B-AWQ"), /serves \/models\/Qwen3-8B-AWQ/],
    [
      "another model under the judged one's name",
      served(`/m/Llama-3.3-70B-Instruct, --served-model-name, ${MODEL}`),
      /serves \/m\/Llama/,
    ],
    [
      "fewer GPUs for a model with no name",
      pod('command: [vllm, serve, /data/prod, -tp, "8"]'),
      /takes GPUs from \/data\/prod/,
    ],
    [
      "one listed device in docker",
      `docker run --gpus '"device=3"' vllm/vllm-openai --model ${MODEL}`,
      /--gpus names 1 GPU/,
      "a.sh",
    ],
    [
      "one exported device",
      `export HIP_VISIBLE_DEVICES=1\nvllm serve ${MODEL}`,
      /HIP_VISIBLE_DEVICES names 1 GPU/,
      "a.sh",
    ],
    [
      "devices that the new count leaves out",
      pod(
        `command: [vllm, serve, ${MODEL}], env: [{name: CUDA_VISIBLE_DEVICES, value: "4,5"}], resources: {limits: {nvidia.com/gpu: 8}}`,
      ),
      /granted only 2 GPUs/,
    ],
  ])("%s", async (_, text, message, name = undefined) => {
    await expect(patchFile(fileOf(text, name))).rejects.toThrow(message);
    expect((await patchFile(fileOf(text, name), WINNER, { force: true })).notes[0]).toMatch(message);
  });

  test("a limit on a context that had none", () =>
    expect(patchFile(fileOf(served(MODEL)), { ...WINNER, max_model_len: 4096 })).rejects.toThrow(
      /shortens the context/,
    ));

  test.each([
    served("/hub/models--Qwen--Qwen3-8B/snapshots/0a1b"),
    served("/models/qwen3_8b/"),
    served("/data/prod"),
    served(MODEL, "nodeSelector: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}"),
  ])("nothing that agrees with the result (%#)", async (text) =>
    expect((await patchFile(fileOf(text))).notes[0]).toBe("Now: --max-num-seqs 128"),
  );
});

describe("what is not literal enough is not patched", () => {
  test.each([
    ["a variable from outside", `vllm serve ${MODEL} --port 80 $EXTRA`, /\$\{EXTRA\} may hold flags/],
    [
      "an empty hook for more flags",
      `EXTRA_ARGS="\${EXTRA_ARGS:-}"\nvllm serve ${MODEL} $EXTRA_ARGS`,
      /may hold flags/,
    ],
    ["a command's output", `vllm serve ${MODEL} --trust-remote-code $(cat flags)`, /may hold flags/],
    [
      "a variable that another file may set",
      `A="--seed 1"\n. ./site.env\nvllm serve ${MODEL} $A`,
      /may hold flags/,
    ],
    [
      "a flag on a condition",
      `A=(--seed 1)\n[ -f slow ] && A+=(--enforce-eager)\nvllm serve ${MODEL} "\${A[@]}"`,
      /may hold --enforce-eager/,
    ],
    [
      "an array that another command uses",
      `A=(--max-num-seqs 8)\nwarm "\${A[@]}"\nvllm serve ${MODEL} "\${A[@]}"`,
      /another command/,
    ],
    ["a template's syntax", `vllm serve ${MODEL} -tp {{ shards }}`, /the word "shards" is neither/],
    ["a config file", `vllm serve ${MODEL} --config site.yaml`, /settings are in site.yaml; patch that file/],
    ["a script that does not parse", `if true; then\nvllm serve ${MODEL}`, /not valid shell/],
    ["a script that never ends", `f() { f; f; }; f\nvllm serve ${MODEL}`, /too long or too deeply nested/],
  ])("%s", (_, text, message) =>
    expect(patchFile(fileOf(text, "a.sh"), WINNER, { force: true })).rejects.toThrow(message),
  );

  test("an anchor whose alias is the number of replicas", () => {
    const text = `kind: Deployment\nspec:\n  template: {spec: {containers: [{image: vllm, args: [${MODEL}], resources: {limits: {nvidia.com/gpu: &n 1}}}]}}\n  replicas: *n\n`;
    return expect(patchFile(fileOf(text))).rejects.toThrow(/through an anchor/);
  });
});

describe("a baseline", () => {
  test.each([
    [
      "any mapping",
      "name: ours\nreplicas: 2\nport: 80\n",
      /holds no server: .*keys \(name, replicas, port\)/,
    ],
    ["another program's settings", "host: 0.0.0.0\nport: 80\n", /holds no server/],
    ["a study file", "model: a/b\ngpu: h100\nslo: ttft_p95<500\n", /holds no server/],
    ["another chart's values", "image: {command: [vllm, serve, m]}\n", /what helm template prints/],
    ["a Service", "apiVersion: v1\nkind: Service\nspec: {}\n", /its Service has no container/],
    ["nothing", "# To do.\n", /it is empty/],
    [
      "a model that no engine serves",
      "kind: InferenceService\nspec: {predictor: {model: {modelFormat: {name: sklearn}}}}\n",
      /no command starts vLLM/,
    ],
    [
      "another server",
      pod("image: text-generation-inference, args: [--port, '80'], resources: {limits: {nvidia.com/gpu: 1}}"),
      /no command starts vLLM/,
    ],
    [
      "a list of Ray's files",
      "applications: [{args: {llm_configs: [models/a.yaml]}}]\n",
      /settings are in models\/a.yaml/,
    ],
    ["a command that is only written out", "cat > b.sh <<EOF\nvllm serve a/b\nEOF\n", /only as text/, "a.sh"],
    [
      "branches that differ",
      "if [ -f big ]; then vllm serve m -tp 8; else vllm serve m -tp 2; fi",
      /differ in --tensor-parallel-size/,
      "a.sh",
    ],
    [
      "a number that a file may replace",
      `[Service]\nEnvironment=TP=2\nEnvironmentFile=/etc/llm\nExecStart=vllm serve m -tp \${TP}\n`,
      /is \$\{TP\}/,
      "a.service",
    ],
  ])("is refused for the true reason in %s", (_, text, message, name = undefined) =>
    expect(readBaseline(fileOf(text, name))).rejects.toThrow(message),
  );

  test("has the variables of a ConfigMap in the same file", async () => {
    expect(await readBaseline(fileOf(fixtureText("patches/overridden-later.yaml")))).toEqual({
      tp: 1,
      max_num_seqs: 8,
      enforce_eager: true,
    });
  });

  test("has the config file that a script names beside it", async () => {
    const path = fileOf("vllm serve --config site.yaml -tp 4", "a.sh", {
      "site.yaml": "model: m\nmax-num-seqs: 8\n",
    });
    expect(await readBaseline(path)).toEqual({ tp: 4, max_num_seqs: 8 });
  });

  test("has KServe's name for the model as its served name", async () => {
    const { flags } = await baselineCommand(fileOf(fixtureText("baselines/kserve-isvc.yaml")));
    expect(flags[0].words).toEqual(["--served-model-name", "llama"]);
  });
});
