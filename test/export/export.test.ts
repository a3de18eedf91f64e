import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { InputError } from "../../src/domain/errors.js";
import { EXPORT_FORMATS, exportDeployment, exportRun } from "../../src/export/export.js";
import { closed, findingsOf, SWEEP } from "../report/findings.js";

const CELL = {
  tp: 2,
  max_num_seqs: 64,
  enforce_eager: true,
  enable_prefix_caching: false,
  kv_connector: "lmcache",
};
const TRANSFER = '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}';
const FLAGS = [
  "--tensor-parallel-size",
  "2",
  "--max-num-seqs",
  "64",
  "--enforce-eager",
  "--no-enable-prefix-caching",
  "--kv-transfer-config",
  TRANSFER,
];
const LISTEN = ["--host", "0.0.0.0", "--port", "8000"];
const reference = (name) => `\${${name}}`;

const exported = (format, knobs = CELL, options = {}) =>
  exportDeployment(findingsOf([closed(knobs, 8, 100, 500)], options), format, { force: false });
/** The deployment tools read YAML 1.1. */
const read = (text) => parse(text, { version: "1.1" });
const manifests = (text) => parseAllDocuments(text, { version: "1.1" }).map((document) => document.toJS());
const containerIn = (text) => manifests(text)[0].spec.template.spec.containers[0];

/** What a real shell hands to a program named vllm. */
function argumentsFrom(line, env = {}) {
  const script = `vllm() { printf '%s\\0' "$@"; }\n${line}`;
  return execFileSync("/bin/sh", ["-c", script], { encoding: "utf8", env }).split("\0").slice(0, -1);
}

describe("each format holds exactly the measured flags", () => {
  test("command", () => {
    expect(argumentsFrom(exported("command"))).toEqual(["serve", "acme/chat-8b", ...FLAGS]);
  });

  test("vllm-config writes no false, and JSON as a string", () => {
    expect(read(exported("vllm-config"))).toEqual({
      model: "acme/chat-8b",
      "tensor-parallel-size": 2,
      "max-num-seqs": 64,
      "enforce-eager": true,
      "no-enable-prefix-caching": true,
      "kv-transfer-config": TRANSFER,
    });
    expect(read(exported("vllm-config", { enforce_eager: false }))).toEqual({ model: "acme/chat-8b" });
  });

  test("vllm-config takes in the flags that every cell had", () => {
    const args = [
      "--max-model-len=8192",
      "--seed",
      "-1",
      "--served-model-name",
      "on",
      "007",
      "--trust-remote-code",
    ];
    expect(read(exported("vllm-config", {}, { study: { engine: { kind: "vllm", args } } }))).toEqual({
      model: "acme/chat-8b",
      "max-model-len": 8192,
      seed: -1,
      "served-model-name": ["on", "007"],
      "trust-remote-code": true,
    });
  });

  test("compose names the program, shares memory and reserves the cell's GPUs", () => {
    const [service] = Object.values(
      read(exported("compose", { ...CELL, engine_version: "0.20.1" })).services,
    );
    expect([...service.entrypoint, ...service.command]).toEqual([
      "vllm",
      "serve",
      "acme/chat-8b",
      ...FLAGS,
      ...LISTEN,
    ]);
    expect(service).toMatchObject({ image: "vllm/vllm-openai:v0.20.1", ipc: "host" });
    expect(service.deploy.resources.reservations.devices[0].count).toBe(2);
  });

  test("kubernetes avoids the traps of shared memory, probes and the Service's name", () => {
    const text = exported("kubernetes", CELL, { study: { demand: 40 } });
    const [deployment, service] = manifests(text);
    const container = containerIn(text);
    expect([...container.command, ...container.args]).toEqual([
      "vllm",
      "serve",
      "acme/chat-8b",
      ...FLAGS,
      ...LISTEN,
    ]);
    expect(container.resources.limits["nvidia.com/gpu"]).toBe(2);
    expect(container.volumeMounts[0].mountPath).toBe("/dev/shm");
    expect(deployment.spec.template.spec.volumes[0].emptyDir.medium).toBe("Memory");
    expect(
      container.startupProbe.periodSeconds * container.startupProbe.failureThreshold,
    ).toBeGreaterThanOrEqual(900);
    expect(service.metadata.name).not.toMatch(/^vllm/);
    expect(service.spec.selector).toEqual(deployment.spec.template.metadata.labels);
    expect(deployment.spec.replicas).toBe(10);
  });

  test("a release that the data does not state is flagged, not guessed", () => {
    expect(exported("compose", { ...CELL, engine_version: "ngc020" })).toMatch(
      /# The engine's release is unknown.*ngc020/,
    );
  });
});

test("vllm-config leaves a repeated flag on the command line, where each value counts", () => {
  const args = ["--middleware", "a.A", "--middleware=b.B"];
  const text = exported("vllm-config", {}, { study: { engine: { kind: "vllm", args } } });
  expect(read(text)).toEqual({ model: "acme/chat-8b" });
  expect(argumentsFrom(/start it with: (.*)/.exec(text)[1])).toEqual([
    "serve",
    "--config",
    "vllm.yaml",
    ...args,
  ]);
});

describe("hardware", () => {
  const workloads = (text) => manifests(text).filter(({ kind }) => kind === "Deployment");
  const containersIn = (text) => workloads(text).map(({ spec }) => spec.template.spec.containers[0]);
  const lineOf = ({ command, args }) => [...command, ...args].join(" ");
  const PAIR = { prefill_workers: 1, decode_workers: 2, prefill_tp: 2, decode_tp: 1 };

  test("an MI300X gets AMD's image, resource and devices", () => {
    const cell = { tp: 2, gpu: "MI300X", engine_version: "0.20.1" };
    const [kubernetes, compose] = [exported("kubernetes", cell), exported("compose", cell)];
    expect(containerIn(kubernetes)).toMatchObject({
      image: "vllm/vllm-openai-rocm:v0.20.1",
      resources: { limits: { "amd.com/gpu": 2 } },
    });
    expect(read(compose).services["llm-server"]).toMatchObject({
      devices: ["/dev/kfd", "/dev/dri"],
      group_add: ["video"],
    });
    expect(kubernetes + compose).not.toContain("nvidia");
  });

  test("a pair that fits a node starts whole in one container, each worker on its own GPUs", () => {
    const container = containerIn(exported("kubernetes", PAIR));
    expect(container.resources.limits["nvidia.com/gpu"]).toBe(4);
    expect(read(exported("compose", PAIR)).services["llm-server"].command).toEqual(container.args);
    const programs = 'vllm() { echo "$CUDA_VISIBLE_DEVICES $*"; }; vllm-router() { echo "router $*"; }';
    const script = `${programs}\n${container.args[0].replaceAll("$$", "$")}wait`;
    expect(execFileSync("bash", ["-c", script], { encoding: "utf8" }).trim().split("\n").sort()).toEqual([
      expect.stringMatching(/^0,1 serve .*kv_producer.*--port 8100/),
      expect.stringMatching(/^2 serve .*kv_consumer.*--port 8101/),
      expect.stringMatching(/^3 serve .*kv_consumer.*--port 8102/),
      expect.stringMatching(
        /^router .*--prefill \S+:8100 --decode \S+:8101 --decode \S+:8102 .*--host 0.0.0.0 --port 8000$/,
      ),
    ]);
    expect(exported("command", PAIR).match(/vllm serve|vllm-router/g)).toHaveLength(4);
  });

  test("a larger pair is a pod to a worker, behind a router that names their Services", () => {
    const text = exported("kubernetes", { ...PAIR, decode_tp: 4 });
    const [prefill, , , router] = containersIn(text);
    const services = manifests(text).flatMap(({ kind, metadata }) =>
      kind === "Service" ? metadata.name : [],
    );
    expect(services).toEqual([...lineOf(router).match(/(?<=http:\/\/)[\w-]+/g), "llm-server"]);
    expect(services).toHaveLength(4);
    expect(prefill.env).toContainEqual({ name: "VLLM_NIXL_SIDE_CHANNEL_HOST", value: "$(POD_IP)" });
    expect(router).toMatchObject({ command: ["vllm-router"] });
    expect(router).not.toHaveProperty("resources");
  });
});

describe("the user's own", () => {
  const run = (options, study = {}) =>
    exportRun(findingsOf([closed({ tp: 1, max_num_seqs: 64 }, 8, 100, 500)], { study }), options);

  test("name, namespace and image", async () => {
    const { text } = await run({ format: "kubernetes", name: "chat", namespace: "ml", image: "acme/vllm:7" });
    expect(manifests(text).map(({ metadata }) => metadata)).toMatchObject(
      Array(2).fill({ name: "chat", namespace: "ml" }),
    );
    expect(containerIn(text).image).toBe("acme/vllm:7");
    expect(text).not.toMatch(/llm-server|latest/);
    await expect(run({ format: "kubernetes", name: "Chat_1" })).rejects.toThrow(/--name/);
    await expect(run({ format: "compose", namespace: "ml" })).rejects.toThrow(
      /only with --format kubernetes/,
    );
  });

  test("untuned flags are kept from the baseline, without its address, its layout or its key", async () => {
    const baseline =
      "vllm serve old -pp 2 --max-num-seqs 8 --port 80 --served-model-name a b --api-key hush --swap-space 4";
    const { text, notes } = await run({}, { baseline });
    expect(argumentsFrom(text, { API_KEY: "new" }).join(" ")).toBe(
      "serve acme/chat-8b --served-model-name a b --api-key new --swap-space 4 --tensor-parallel-size 1 --max-num-seqs 64",
    );
    expect(notes).toContain("It keeps the baseline's --swap-space 4, which the result does not cover.");
    expect(read((await run({ format: "vllm-config" }, { baseline })).text)).toMatchObject({
      "swap-space": 4,
    });
  });
});

describe("refusals", () => {
  const unfit = {
    "not proven": findingsOf(SWEEP, { mode: "plan", basis: "simulated" }),
    "only the nearest miss": findingsOf(SWEEP, { slo: "ttft_p95<50" }),
    "bundled example": findingsOf(SWEEP, { example: true }),
    "does not name the model": findingsOf([closed({ tp: 2, model: undefined }, 8, 100, 500)]),
  };
  test.each(Object.entries(unfit))("%s: needs --force, and the file then says so", (why, findings) => {
    for (const format of EXPORT_FORMATS) {
      expect(() => exportDeployment(findings, format, { force: false })).toThrow(
        new RegExp(`${why}.*--force`),
      );
      expect(exportDeployment(findings, format, { force: true })).toMatch(
        new RegExp(`^# Exported with --force: .*${why}`, "m"),
      );
    }
  });

  test("what is unknown cannot be forced", () => {
    for (const findings of [findingsOf([]), findingsOf(SWEEP, { mode: "url" })]) {
      expect(() => exportDeployment(findings, "command", { force: true })).toThrow(InputError);
    }
  });

  test("llama.cpp has a command, and is pointed to it from the other formats", () => {
    const cell = { engine: "llama.cpp", model: "tiny.gguf", max_num_seqs: 4 };
    expect(exported("command", cell)).toBe("llama-server --model tiny.gguf --parallel 4\n");
    for (const format of EXPORT_FORMATS.slice(1))
      expect(() => exported(format, cell)).toThrow("--format command");
  });
});

describe("users' text", () => {
  const pieces = [
    "<script>",
    "|",
    "'",
    '"',
    "$(echo no)",
    "`echo no`",
    reference("HOME"),
    "$$",
    "=",
    "\n",
    "#",
    ": ",
    " ",
    "\\",
    "no",
    "é",
  ];
  const names = fc
    .array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 6 })
    .map((parts) => parts.join(""));

  test("stays text in every format", () => {
    const property = fc.property(names, (model) => {
      const cell = { model, tp: 1, gpu: model };
      const unescaped = (word) => {
        expect(word.replaceAll("$$", "")).not.toContain("$");
        return word.replaceAll("$$", () => "$");
      };
      expect(argumentsFrom(exported("command", cell))[1]).toBe(model);
      expect(read(exported("vllm-config", cell))).toEqual({ model, "tensor-parallel-size": 1 });
      expect(unescaped(Object.values(read(exported("compose", cell)).services)[0].command[0])).toBe(model);
      expect(unescaped(containerIn(exported("kubernetes", cell)).args[0])).toBe(model);
    });
    fc.assert(property, { seed: 7, numRuns: 60 });
  });

  test("a variable that the study refers to stays a reference, and its value is never written", () => {
    const engine = {
      kind: "vllm",
      args: ["--api-key", reference("KEY")],
      env: { CACHE: `${reference("KEY")}/a b` },
    };
    const as = (format) => exported(format, { tp: 1 }, { study: { engine } });
    expect(as("command")).toMatch(/^CACHE="\$\{KEY\}"'\/a b' vllm /);
    expect(argumentsFrom(as("command"), { KEY: "two words" }).slice(2, 4)).toEqual([
      "--api-key",
      "two words",
    ]);
    expect(read(as("vllm-config"))).not.toHaveProperty("api-key");
    expect(as("vllm-config")).toContain(`--config vllm.yaml --api-key "${reference("KEY")}"`);
    expect(Object.values(read(as("compose")).services)[0].command).toContain(reference("KEY"));
    const { args, env } = containerIn(as("kubernetes"));
    expect(args).toContain("$(KEY)");
    expect(env.slice(1)).toEqual([
      { name: "KEY", valueFrom: { secretKeyRef: { name: "llm-server", key: "KEY", optional: false } } },
      { name: "CACHE", value: "$(KEY)/a b" },
    ]);
  });
});

test("compose publishes a server beyond its host only if it has a key", () => {
  const serviceWith = (args) =>
    read(exported("compose", CELL, { study: { engine: { kind: "vllm", args } } })).services["llm-server"];
  expect(serviceWith([]).ports).toEqual(["127.0.0.1:8000:8000"]);
  expect(serviceWith(["--api-key", `\${KEY}`])).toMatchObject({
    ports: ["8000:8000"],
    environment: { KEY: expect.stringMatching(/^\$\{KEY:\?/) },
  });
});
