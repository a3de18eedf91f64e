import { afterEach, describe, expect, test, vi } from "vitest";
import { readBaseline } from "../../src/deployment/baseline.js";
import { readModelConfig } from "../../src/import/model-config.js";
import { parseAssignment } from "../../src/import/settings.js";
import { readText } from "../../src/io/read-text.js";
import { parseYaml } from "../../src/io/yaml.js";
import { fileOf, folderOf } from "./support.js";

describe("key=value", () => {
  test.each([
    ["max-num-seqs=64", "max_num_seqs", 64],
    ["mns = 64", "max_num_seqs", 64],
    ["tensor_parallel_size=2", "tp", 2],
    ["enforce_eager=yes", "enforce_eager", true],
    ["engine_version=0.10", "engine_version", "0.10"],
    ["request_rate=inf", "request_rate", "inf"],
    ["gpu-memory-utilization=90%", "gpu_memory_utilization", 0.9],
    ["swap-space=4", "swap_space", 4],
    ["ep=2", "ep", 2],
    ['kv_connector={"a":"b=c"}', "kv_connector", '{"a":"b=c"}'],
  ])("%s", (text, key, value) => expect(parseAssignment(text)).toEqual([key, value]));

  test.each([
    ["tp", /not key=value/],
    ["tp=two", /give a whole number above 0/],
    ["gpu=", /give a name/],
    ["max_num_sqes=4", /did you mean max_num_seqs/],
  ])("%s is refused", (text, message) => expect(() => parseAssignment(text)).toThrow(message));
});

describe("a baseline", () => {
  test("from a command line keeps the knobs, and no address or secret", async () => {
    const command = `docker run --gpus all vllm/vllm-openai --model a/b -tp 2 --port 80 --api-key hush \\
      --max-num-seqs=64 --enforce-eager --no-enable-prefix-caching --max-model-len 8k --swap-space 4 \\
      --kv-transfer-config '{"kv_connector": "X"}' | tee -a log`;
    expect(await readBaseline(command)).toEqual({
      tp: 2,
      max_num_seqs: 64,
      enforce_eager: true,
      enable_prefix_caching: false,
      max_model_len: 8000,
      swap_space: 4,
      kv_connector: '{"kv_connector": "X"}',
    });
  });

  test("from a cell's name", async () => {
    expect(await readBaseline("tp2_mns64_noeager_none")).toEqual({
      tp: 2,
      max_num_seqs: 64,
      enforce_eager: false,
      kv_connector: "none",
    });
  });

  test("from a config file, under the flags that name it", async () => {
    const path = fileOf("model: a/b\ntensor-parallel-size: 4\nmax_num_seqs: 32\n", "vllm.yaml");
    expect(await readBaseline(path)).toEqual({ tp: 4, max_num_seqs: 32 });
    expect(await readBaseline(`vllm serve --config '${path}' --max-num-seqs 8`)).toEqual({
      tp: 4,
      max_num_seqs: 8,
    });
  });

  test("that is wrong says where", async () => {
    await expect(readBaseline(fileOf("port: 1\nmax-num-seqs: many\n", "vllm.yaml"))).rejects.toThrow(
      /vllm.yaml:2: max_num_seqs is "many"/,
    );
    await expect(readBaseline("absent.yaml")).rejects.toThrow(/does not exist/);
    await expect(readBaseline("--max-num-seqs")).rejects.toThrow(/give a whole number/);
  });
});

describe("a model's config", () => {
  afterEach(() => vi.unstubAllEnvs());

  test("comes from the cached revision that main points to", async () => {
    const repository = "hub/models--acme--tiny";
    vi.stubEnv("HF_HUB_CACHE", "");
    vi.stubEnv("HUGGINGFACE_HUB_CACHE", "");
    vi.stubEnv(
      "HF_HOME",
      folderOf({
        [`${repository}/refs/main`]: "bbb\n",
        [`${repository}/snapshots/aaa/config.json`]: { hidden_size: 1 },
        [`${repository}/snapshots/bbb/config.json`]: { hidden_size: 2 },
      }),
    );
    expect(await readModelConfig("acme/tiny")).toEqual({ hidden_size: 2 });
    expect(await readModelConfig("acme/other")).toBeUndefined();
  });

  test("or from a folder, which must have one if it was asked for", async () => {
    const folder = folderOf({ "config.json": '{"hidden_size": 3, "limit": Infinity}' });
    expect(await readModelConfig(folder)).toMatchObject({ hidden_size: 3 });
    expect(await readModelConfig("acme/tiny", folder)).toMatchObject({ hidden_size: 3 });
    await expect(readModelConfig("acme/tiny", folderOf({}))).rejects.toThrow(/config.json does not exist/);
  });
});

describe("YAML and text", () => {
  test("a key's line is known, or else its parent's", () => {
    const { value, lineOf } = parseYaml("a: 1\r\nspace:\r\n  tp:\r\n    - 1\r\n    - 2\r\n", "s.yaml");
    expect(value).toEqual({ a: 1, space: { tp: [1, 2] } });
    expect([["space", "tp", 1], ["space", "pp"], ["b"]].map(lineOf)).toEqual([5, 2, undefined]);
  });

  const laughs = Array.from({ length: 12 }, (_, i) => `a${i + 1}: &a${i + 1} [${Array(9).fill(`*a${i}`)}]`);
  test.each([
    ["a: 1\na: 2\n", /s.yaml:2: .*keep one/],
    ["a:\n\tb: 1\n", /s.yaml:2: .*indent with spaces/],
    ["a: 1\nb: *.json\n", /s.yaml:2: .*quote it/],
    ["a: &x [*x]\n", /holds itself/],
    [`a0: &a0 x\n${laughs.join("\n")}`, /aliases expand past the limit/],
    [`a: &a 1\nb: [${"*a, ".repeat(20_000)}]`, /aliases expand past the limit/],
    [Array.from({ length: 20_001 }, (_, i) => `k${i}: 1`).join("\n"), /limit of 20000 keys/],
    [`${"- ".repeat(20_000)}1`, /64 levels/],
    [`a: ${"[".repeat(70)}${"]".repeat(70)}`, /limit of 64 levels/],
    [`a: ${"[".repeat(20_000)}${"]".repeat(20_000)}`, /64 levels/],
  ])("bad YAML is refused (%#)", (text, message) => expect(() => parseYaml(text, "s.yaml")).toThrow(message));

  test("a stray byte spoils nothing around it", async () => {
    expect(await readText(fileOf(Buffer.from([...Buffer.from("€5"), 0x96, ...Buffer.from("é")])))).toBe(
      "€5\ufffdé",
    );
  });
});
