import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { withDeployedServer } from "../../src/study/deployed-server.js";
import { scratch } from "../support/cli.js";

/** With its context and namespace stated, kubectl is not run. */
const launcher = { kind: "kubernetes", context: "none", namespace: "none", pod_template: "pod.yaml" };

function completed(container, study = {}) {
  const pod = { spec: { containers: [{ name: "server", image: "vllm/vllm-openai:v0.11.0", ...container }] } };
  return withDeployedServer({ launcher, ...study }, scratch({ "pod.yaml": stringify(pod) }));
}

test("trials get the Deployment's model and untuned flags, and its layout stays in the cell", async () => {
  const line =
    "--model acme/chat -tp 2 --max-num-seqs 8 --max-model-len $(LENGTH) --port 80 --api-key hush --hf-token $(HF_TOKEN)";
  const env = [
    { name: "LENGTH", value: "4096" },
    { name: "HF_TOKEN", value: "never-stored" },
  ];
  const study = await completed({ args: line.split(" "), env }, { space: { max_num_seqs: [8, 64] } });
  expect(study).toMatchObject({
    model: "acme/chat",
    engine: { kind: "vllm", args: ["--max-model-len", "4096", "--hf-token", `\${HF_TOKEN}`] },
    set: { tp: 2 },
    baseline: expect.stringContaining("-tp 2 --max-num-seqs 8"),
    launcher: { image: "vllm/vllm-openai:v0.11.0" },
  });
  expect(JSON.stringify(study)).not.toMatch(/hush|never-stored/);
});

test("a flag that holds a searched knob does not take its other knobs with it", async () => {
  const args = ["m", "--speculative-config", '{"method":"eagle3","model":"head","num_speculative_tokens":3}'];
  const { engine, set } = await completed({ args }, { space: { num_speculative_tokens: [2, 3] } });
  expect(engine.args).toEqual([]);
  expect(set).toEqual({ speculative_method: "eagle3", speculative_model: "head" });
});

test("the study's own settings win, and the default space reaches today's GPUs", async () => {
  const container = {
    command: ["/venv/bin/vllm", "serve", "m", "-tp", "4", "--seed", "1", "--enforce-eager"],
  };
  const study = await completed(container, {
    engine: { kind: "vllm", args: ["--seed", "2"] },
    set: { enforce_eager: false },
  });
  expect(study).toMatchObject({
    gpus: 4,
    engine: { command: ["/venv/bin/vllm", "serve"], args: ["--seed", "2"] },
  });
  expect(study.set).toEqual({ enforce_eager: false });
});

test("what only the pod's shell can work out is left to it, or refused", async () => {
  const script = (line) => completed({ command: ["sh", "-c", `NAME=$(hostname); vllm serve m ${line}`] });
  expect((await script("--served-model-name $NAME")).engine.args).toEqual([
    "--served-model-name",
    `\${NAME}`,
  ]);
  await expect(script('--chat-template "$(cat a)"')).rejects.toThrow(
    /--chat-template takes a command's output/,
  );
  await expect(script("--nnodes 2")).rejects.toThrow(/names its own nodes/);
});

test("a template with no command leaves the engine to the study", async () => {
  expect(await completed({})).not.toHaveProperty("engine");
});

test("a baseline's flags are kept in the study, as its file may be patched or moved", async () => {
  const folder = scratch({
    "vllm.yaml": "model: m\nmax-num-seqs: 8\nenable-prefix-caching: false\napi-key: hush\n",
  });
  expect(await withDeployedServer({ baseline: join(folder, "vllm.yaml") }, ".")).toEqual({
    baseline: `vllm serve m --max-num-seqs 8 --no-enable-prefix-caching --api-key '\${API_KEY}'`,
  });
});

test("no value of --api-key is kept", async () => {
  const folder = scratch({ "serve.sh": "vllm serve m --api-key first second --seed 1\n" });
  expect(await withDeployedServer({ baseline: join(folder, "serve.sh") }, ".")).toEqual({
    baseline: `vllm serve m --api-key '\${API_KEY}' '\${API_KEY_2}' --seed 1`,
  });
});
