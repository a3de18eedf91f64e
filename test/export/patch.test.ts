import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readBaseline } from "../../src/deployment/baseline.js";
import { exportRun } from "../../src/export/export.js";
import { closed, findingsOf } from "../report/findings.js";
import { scratch } from "../support/cli.js";

const CELL = { tp: 2, max_num_seqs: 64, enforce_eager: false, enable_prefix_caching: false };
const TRANSFER = '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}';
const fileOf = (text, beside = {}) => join(scratch({ "llm.yaml": text, ...beside }), "llm.yaml");
const patch = (text, cell = CELL, { study = {}, ...options } = {}) =>
  exportRun(findingsOf([closed(cell, 8, 100, 500)], { study }), { patch: fileOf(text), ...options });

const indented = (lines, spaces) => lines.trim().replaceAll("\n", `\n${" ".repeat(spaces)}`);
const deployment = (container) => `# Ours.
apiVersion: apps/v1
kind: Deployment
metadata:   {name: chat}
spec:
  replicas: 3   # by hand
  template:
    spec:
      containers:
      - name: exporter
        image: acme/vllm-exporter
        args: [--max-num-seqs, "1"]
      - name: server
        image: "vllm/vllm-openai:v0.11.0"
        ${indented(container, 8)}
---
kind: Service
`;
const compose = (service) =>
  `services:\n  ui: {image: acme/ui}\n  llm:\n    image: vllm/vllm-openai\n    ${indented(service, 4)}\n`;

/** `«old|new»` marks all that may change. */
const sides = (text) => ["$1", "$2"].map((side) => text.replaceAll(/«([^|»]*)\|([^»]*)»/g, side));

describe("only the tuned flags and the GPU counts change", () => {
  test.each([
    [
      "a list",
      deployment,
      `
args:
  - --model
  - acme/chat-8b
  - -tp   # one node
  - '«4|2»'
  «- --enforce-eager  |»# since the crash
  - --«|no-»enable-prefix-caching
  - --trust-remote-code«|
  - --max-num-seqs
  - "64"»
resources:
  limits: {nvidia.com/gpu: «4|2», memory: 4Gi}
  requests:
    nvidia.com/gpu: "«4|2»"`,
    ],
    [
      "a flow list of flags with =",
      deployment,
      `
command: ["vllm", "serve", "acme/chat-8b", «"--enforce-eager", |»"--max_num_seqs=«256|64»", "--port=80"«|, "--tensor-parallel-size=2", "--no-enable-prefix-caching"»]`,
    ],
    [
      "a flow list with a line to an item",
      deployment,
      `
args: [
  acme/chat-8b,
  --tensor-parallel-size, "2",«
  --enforce-eager,|»
  --trust-remote-code,«|
  --max-num-seqs,
  "64",
  --no-enable-prefix-caching,»
]`,
    ],
    [
      "a script",
      deployment,
      `
command: [/bin/bash, -ec]
args:
- |
  # vllm serve used to have --max-num-seqs 8, and that's gone
  echo "starting vllm serve"
  exec vllm serve $(MODEL) \\«
    --enforce-eager \\|»
    --max-num-seqs «"$SEQS"|64» --tensor-parallel-size 2 \\
    --port 8000«| \\
    --no-enable-prefix-caching» 2>&1 | tee -a log
env: [{name: SEQS, value: "8"}, {name: MODEL, value: acme/chat-8b}]`,
    ],
    [
      "a folded script",
      deployment,
      `
command:
- sh
- -c
- >-
  python3 -m vllm.entrypoints.openai.api_server«
  --enforce-eager|»
  --model acme/chat-8b
  --tensor-parallel-size «1|2»«|
  --max-num-seqs 64
  --no-enable-prefix-caching»`,
    ],
    [
      "a script that passes its arguments on",
      deployment,
      `
command: [sh, -c, 'exec vllm serve "$@"', --]
args: [acme/chat-8b, -tp, "2", --max-num-seqs, "«8|64»", --no-enable-prefix-caching]`,
    ],
    [
      "a Compose string",
      compose,
      `
command: --model acme/chat-8b --max-num-seqs «\${SEQS:-8}|64» -tp «4|2»« --enforce-eager|»«| --no-enable-prefix-caching» # tuned
deploy:
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: «4|2», capabilities: [gpu]}`,
    ],
    [
      "a script within a Compose string",
      compose,
      `
entrypoint: bash
command: >
  -c "pip install x && vllm serve acme/chat-8b
  --max-num-seqs «8|64» --no-enable-prefix-caching
  --tensor-parallel-size «4|2»"
gpus:
  - device_ids: ["4", "5"«, "6", "7"|»]`,
    ],
  ])("in %s", async (_, wrap, marked) => {
    const [before, after] = sides(marked).map(wrap);
    expect((await patch(before)).text).toBe(after);
    expect(await patch(after)).toMatchObject({
      text: after,
      notes: expect.arrayContaining([expect.stringContaining("already has")]),
    });
    expect(await readBaseline(fileOf(after))).toMatchObject({
      tp: 2,
      max_num_seqs: 64,
      enable_prefix_caching: false,
    });
  });

  test("and so do Windows line ends stay", async () => {
    const [before, after] = sides('args:\n- acme/chat-8b«|\n- --max-num-seqs\n- "64"»').map((text) =>
      deployment(text).replaceAll("\n", "\r\n"),
    );
    expect((await patch(before, { max_num_seqs: 64 })).text).toBe(after);
  });

  test("and JSON stays JSON", async () => {
    const file = (...args) =>
      JSON.stringify({ apiVersion: "v1", spec: { containers: [{ image: "vllm", args }] } }, null, 4);
    const cell = { enforce_eager: false, kv_connector: "lmcache" };
    expect((await patch(file("acme/chat-8b", "--enforce-eager"), cell)).text).toBe(
      file("acme/chat-8b", "--kv-transfer-config", TRANSFER),
    );
    expect((await patch(file("acme/chat-8b", "--enforce-eager"), { enforce_eager: false })).text).toBe(
      file("acme/chat-8b"),
    );
  });

  test("through the engine's own mapping", async () => {
    const [before, after] = sides(
      "command: python3 -m sglang.launch_server --model-path acme/chat-8b --tp «8|2» --max-running-requests=«8|64»" +
        "« --speculative-algorithm EAGLE --speculative-num-steps 3 --speculative-eagle-topk 1|» --log-level info«| --disable-radix-cache»",
    ).map(compose);
    expect((await patch(before, { ...CELL, engine: "sglang", speculative_method: "none" })).text).toBe(after);
  });

  test("a key of a JSON flag joins the file's other keys", async () => {
    const [before, after] = sides(
      `args: [acme/chat-8b, --compilation-config, '{"mode":3«|,"cudagraph_mode":"FULL"»}']`,
    ).map(deployment);
    expect((await patch(before, { "compilation_config.cudagraph_mode": "FULL" })).text).toBe(after);
  });

  test("a layout that the results do not state stays, and one that a launched cell lacks goes", async () => {
    const [before, after] = sides(
      `args: [acme/chat-8b, «-tp, "4", |»--max-num-seqs, "64"]\nresources: {limits: {nvidia.com/gpu: «4|1»}}`,
    ).map(deployment);
    expect((await patch(before, { max_num_seqs: 64 })).text).toBe(before);
    const { text, notes } = await patch(
      before,
      { max_num_seqs: 64 },
      { study: { engine: { kind: "vllm" } } },
    );
    expect(text).toBe(after);
    expect(notes.join(" ")).toMatch(/takes 1 GPU, where it took 4.*replicas is still 3/);
  });
});

test("what the result does not cover is named", async () => {
  const study = { engine: { kind: "vllm", args: ["--max-model-len", "4096"], env: { A: "1" } } };
  const { notes } = await patch(
    deployment("args: [acme/chat-8b, --quantization, awq, --api-key, hush-hush-hush]"),
    { max_num_seqs: 64, engine_version: "0.20.1" },
    { study },
  );
  expect(notes.slice(0, 6)).toEqual([
    "Now: --max-num-seqs 64",
    "The file's --quantization awq stays, and the result does not cover it.",
    "The result was measured with --max-model-len 4096, which the file lacks.",
    "The result is for release 0.20.1, and the image's tag says 0.11.0.",
    "The result was measured with A=1, which the file lacks.",
    "The result is for this GPU: H100.",
  ]);
});

describe("refusals", () => {
  const two = `${compose("command: &same [acme/chat-8b, -tp, '1']")}  other:\n    image: vllm/vllm-openai\n    command: *same\n`;
  test.each([
    ["several servers", two, {}, /several servers \(llm, other\); name one with --container/],
    ["a name that is not there", two, { container: "lm" }, /did you mean llm/],
    [
      "a command that two share",
      two,
      { container: "llm" },
      /shares .* anchor.*; set --tensor-parallel-size 2 .* by hand/,
    ],
    [
      "another model",
      deployment("args: [acme/other]"),
      {},
      /for acme\/chat-8b, and .*:13 serves acme\/other. Add --force/,
    ],
    ["another engine", compose("command: sglang serve --model-path a"), {}, /runs sglang/],
    [
      "too few listed devices",
      compose("command: acme/chat-8b\ngpus: [{device_ids: ['0']}]"),
      {},
      /names 1 GPU.* takes 2/,
    ],
    [
      "a variable that overrides",
      deployment(
        "command: [sh, -c, 'vllm serve acme/chat-8b $MORE']\nenv: [{name: MORE, value: --enforce-eager --seed 1}]",
      ),
      {},
      /--enforce-eager comes from a variable/,
    ],
    ["no server", deployment("command: [./start.sh]"), {}, /no command starts vLLM.*runs .\/start.sh/],
    [
      "a chart's template",
      "spec:\n  {{- if .Values.a }}\n  containers: []\n  {{- end }}\n",
      {},
      /llm.yaml:\d.*helm template/,
    ],
    ["a format as well", two, { format: "compose" }, /keep one/],
    ["an image as well", two, { image: "a" }, /--image has an effect only with --format/],
  ])("%s", (_, text, options, message) => expect(patch(text, CELL, options)).rejects.toThrow(message));

  test.each([
    [{ tp: 16 }, /several nodes/],
    [{ tp: 1, prefill_workers: 1, decode_workers: 1 }, /pair/],
  ])("more than one container: %o", (cell, message) =>
    expect(patch(deployment("args: [acme/chat-8b]"), cell)).rejects.toThrow(message),
  );
});

describe("a baseline", () => {
  test("has its variables filled in as Compose would", async () => {
    const file = compose(`command: acme/chat-8b -tp \${TP:-1} --max-num-seqs \${SEQS:-32}`);
    expect(await readBaseline(fileOf(file, { ".env": 'TP="4" # ours\r\n' }))).toEqual({
      tp: 4,
      max_num_seqs: 32,
    });
  });

  test("is not guessed from a fallback that a ConfigMap may override", async () => {
    const file = deployment(
      `command: [sh, -c, 'vllm serve a -tp \${TP:-1}']\nenvFrom: [{configMapRef: {name: a}}]`,
    );
    await expect(readBaseline(fileOf(file))).rejects.toThrow(
      /llm.yaml:13: --tensor-parallel-size is \$\{TP\}/,
    );
  });

  test("is one of several servers by FILE#NAME, and may come through a merge", async () => {
    const path = fileOf(
      "x-base: &base {image: lmsysorg/sglang, command: sglang serve --tp 8}\nservices:\n  a: {<<: *base}\n  b: {command: vllm serve m}\n",
    );
    await expect(readBaseline(path)).rejects.toThrow(/llm.yaml#NAME/);
    expect(await readBaseline(`${path}#a`)).toEqual({ tp: 8 });
  });
});
