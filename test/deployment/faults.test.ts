import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { baselineCommand, readBaseline } from "../../src/deployment/baseline.js";
import { scratch, tune } from "../support/cli.js";
import { fileOf, fixture, fixtureText, patchFile, replaced, WINNER } from "../support/patching.js";

const LLAMA = "meta-llama/Llama-3.3-70B-Instruct";
const patchedBytes = async (name, cell) =>
  Buffer.from((await patchFile(fixture(name), cell)).bytes).toString("latin1");

describe("a patch changes only the bytes of the flags and the GPU count", () => {
  const gpus = ["gpu: 1 #", "gpu: 2 #"];
  const inList = [
    ["- --enforce-eager # needed", "# needed"],
    ['"32"', '"128"'],
    ["--port=8000", '--port=8000\n            - --tensor-parallel-size\n            - "2"'],
    gpus,
  ];
  test.each([
    ["windows-1252", inList],
    ["mixed-line-ends", inList],
    ["backticks", [["`nvidia-smi -L | wc -l`", "2"], ["seqs 32", "seqs 128"], gpus]],
    [
      "shared-anchor",
      [
        ["'32']", `'128', --tensor-parallel-size, "2"]`],
        ["gpu: *n", "gpu: 2"],
      ],
    ],
    ["array", [["32 --enforce-eager)", "128)"], ['[@]}"', '[@]}" --tensor-parallel-size 2'], gpus]],
    ["here-document", [["seqs 32", "seqs 128"], ["'chat' &", "'chat' --tensor-parallel-size 2 &"], gpus]],
  ])("%s", async (name, changes) => {
    const path = `patches/${name}.yaml`;
    expect(await patchedBytes(path)).toBe(replaced(fixtureText(path), ...changes));
  });

  test.each([
    ["UTF-8 with a byte-order mark", (text) => Buffer.from(`\ufeff${text}`)],
    ["UTF-16", (text) => Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le")],
    ["big-endian UTF-16", (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
  ])("in %s", async (_, save) => {
    const text = `# Größe 🙂\n${fixtureText("patches/array.yaml")}`;
    const { bytes } = await patchFile(fileOf(save(text)));
    expect(Buffer.from(bytes)).toEqual(save((await patchFile(fileOf(text))).text));
  });
});

describe("a patch that would do harm is refused", () => {
  test.each([
    ["list-flag-before-model", /the model would become the value of the flag before it/],
    ["overridden-later", /--enforce-eager comes from a variable/],
  ])("even with --force: %s", (name, message) =>
    expect(patchFile(fixture(`patches/${name}.yaml`), WINNER, { force: true })).rejects.toThrow(message),
  );

  test.each([
    ["inline-devices", WINNER, /CUDA_VISIBLE_DEVICES names 1 GPU, and the recommendation takes 2/],
    ["other-model-by-path", WINNER, /for Qwen\/Qwen3-8B, and .* serves \/models\/Llama-3.3-70B-Instruct/],
    ["long-context", { model: "Qwen/Qwen3-32B", tp: 1, max_model_len: 1024 }, /context from 32,768 to 1,024/],
  ])("without --force: %s", async (name, cell, message) => {
    const path = fixture(`patches/${name}.yaml`);
    await expect(patchFile(path, cell)).rejects.toThrow(message);
    expect((await patchFile(path, cell, { force: true })).notes[0]).toMatch(message);
  });
});

describe("each way to deploy", () => {
  const cell = { model: LLAMA, tp: 4, max_num_seqs: 128, max_num_batched_tokens: 8192 };
  const tokens = "--max-num-batched-tokens";
  const gpus = ['gpu: "8"', 'gpu: "4"'];
  test.each([
    ["dynamo.yaml", [['size, "8"', 'size, "4"'], ['"64"]', `"128", ${tokens}, "8192"]`], gpus]],
    ["kserve-isvc.yaml", [["size=8", "size=4"], ["seqs=64", `seqs=128\n        - ${tokens}=8192`], gpus]],
    [
      "kserve-llmisvc.yaml",
      [
        ["tensor: 8", "tensor: 4"],
        ["seqs 64", "seqs 128"],
        ["32768", `32768 --tensor-parallel-size 4 ${tokens} 8192`],
        gpus,
      ],
    ],
    [
      "llmd-values.yaml",
      [
        ["tensor: 8", "tensor: 4"],
        ['"64"', '"128"'],
        ['"32768"', `"32768"\n      - "${tokens}"\n      - "8192"`],
        gpus,
      ],
    ],
    [
      "lws.yaml",
      [
        ["size: 2", "size: 1"],
        ["size 8 --pipeline_parallel_size 2 --max-num-seqs 64", `size 4 --max-num-seqs 128 ${tokens} 8192`],
        gpus,
      ],
    ],
    [
      "prodstack-values.yaml",
      [
        ["GPU: 8", "GPU: 4"],
        ["Size: 8", "Size: 4"],
        ["Seqs: 64", "Seqs: 128"],
        ["4096", "8192"],
      ],
    ],
    [
      "rayserve.yaml",
      [
        ["size: 8", "size: 4"],
        ["seqs: 64", "seqs: 128"],
        ["32768", "32768\n          max_num_batched_tokens: 8192"],
      ],
    ],
    [
      "script-variables.sh",
      [
        ["SHARDS=8", "SHARDS=4"],
        ['"$SEQUENCES"', `128 ${tokens} 8192`],
      ],
    ],
    [
      "vllm.service",
      [
        ["size 8", "size 4"],
        ["seqs 64", "seqs 128"],
        ["llama3_json", `llama3_json ${tokens} 8192`],
      ],
    ],
  ])("is a baseline, and can be patched: %s", async (name, changes) => {
    const path = `baselines/${name}`;
    const { model, ...knobs } = cell;
    const today = await readBaseline(fixture(path));
    expect(today).toMatchObject({ tp: 8, max_num_seqs: 64 });
    expect(today.pp).toBe(name === "lws.yaml" ? 2 : undefined);
    expect(
      Object.keys(today).filter((key) => !/^(?:tp|pp|max_.*|enable_prefix_caching|gpu_memory.*)$/.test(key)),
    ).toEqual([]);
    expect((await baselineCommand(fixture(path))).model).toBe(model);

    const text = await patchedBytes(path, cell);
    expect(text).toBe(replaced(fixtureText(path), ...changes));
    expect(await readBaseline(fileOf(text, name))).toMatchObject(knobs);
  });

  test("a script with two branches is a baseline, and is not patched", async () => {
    const path = fixture("baselines/entrypoint-branches.yaml");
    expect(await readBaseline(path)).toEqual({ tp: 8, max_num_seqs: 64 });
    await expect(patchFile(path, cell)).rejects.toThrow(/2 commands that start a server/);
  });
});

test("the command writes a patch in place, and leaves alone what --out may not replace", async () => {
  const folder = scratch();
  const read = (name) => readFileSync(join(folder, name), "latin1");
  for (const name of ["windows-1252.yaml", "overridden-later.yaml"])
    copyFileSync(fixture(`patches/${name}`), join(folder, name));
  await tune(folder, fixture("patches/results.csv"), "--slo", "ttft_p95<500", "--out", "run");

  const inPlace = (name) => tune(folder, "export", "run", "--patch", name, "--out", name);
  expect((await inPlace("windows-1252.yaml")).exitCode).toBe(0);
  expect(read("windows-1252.yaml")).toBe(await patchedBytes("patches/windows-1252.yaml"));
  expect((await inPlace("overridden-later.yaml")).exitCode).toBe(2);
  expect(read("overridden-later.yaml")).toBe(fixtureText("patches/overridden-later.yaml"));

  const before = read("run/run.json");
  expect(await tune(folder, "export", "run", "--out", "run/run.json")).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("belongs to the run"),
  });
  expect(read("run/run.json")).toBe(before);
}, 120_000);
