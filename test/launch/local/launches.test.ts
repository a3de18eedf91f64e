/** What the runner tells of a launch, and what it adds to one. */
import { describe, expect, it } from "vitest";
import { installedRelease } from "../../../src/launch/runner/installed.js";
import { scratch } from "../../support/cli.js";
import { built, closedAfterTest, fakeSite, measureOnce, never, trialOf } from "../../support/live.js";

const { localMeasurer } = await import(built("launch/local/measurer.js"));
const measurerOf = (options) => closedAfterTest(localMeasurer(options));

describe("an outcome", () => {
  it("states the launch's time and its compiling once, and each trial's phases and time", async () => {
    const { options } = fakeSite([
      "--startup-ms",
      "300",
      "--tpot-ms",
      "60",
      "--say",
      "Compiling a graph for compile range (1, 8192) takes 9 s",
    ]);
    const phases = [];
    const onPhase = ({ name }) => phases.push(name);
    const server = await measurerOf(options).open(trialOf(1).setup, never, onPhase);
    const [first, second] = [
      await server.measure(trialOf(1), never, onPhase),
      await server.measure(trialOf(2), never),
    ];
    expect(first.startupSeconds).toBeGreaterThan(0.3);
    expect([first.compiled, second.compiled, second.startupSeconds]).toEqual([true, undefined, undefined]);
    expect(second.seconds).toBeGreaterThan(3 * 0.06);
    expect([phases[0], phases.at(-1)]).toEqual(["starting", "measuring"]);
  });

  it("names a knob that the engine overrode, but none that was left to it", async () => {
    const said =
      "Setting attention block size to 528 tokens\nRaising max_num_batched_tokens from 2048 to 4096";
    const { warnings } = await measureOnce(
      measurerOf(fakeSite(["--say", said]).options),
      trialOf(1, { block_size: 16 }),
    );
    expect(warnings.filter((warning) => warning.includes("did not run with"))).toEqual([
      'The engine did not run with block_size 16: "Setting attention block size to 528 tokens"',
    ]);
  });

  it("is a failure, and no long wait, when the cache cannot hold one request", async () => {
    expect(await measureOnce(measurerOf(fakeSite(["--kv-tokens", "16"]).options))).toMatchObject({
      cause: "out-of-memory",
      message: expect.stringContaining("holds 16 tokens, and one request needs 20"),
    });
  });
});

describe("a launch", () => {
  it("selects the precision and the context that the figures assume", async () => {
    const { options, launches } = fakeSite();
    await measureOnce(
      measurerOf(options),
      trialOf(1, { model: "Qwen/Qwen3-14B", gpu: "A100 40GB", precision: "fp8" }),
    );
    await measureOnce(
      measurerOf(options),
      trialOf(2, { model: "meta-llama/Llama-3.1-8B-Instruct", gpu: "L4" }),
    );
    const [quantised, limited] = launches().map(({ argv }) => argv.join(" "));
    expect(quantised).toMatch(/--tensor-parallel-size 1 --quantization fp8 --kv-cache-dtype fp8 --host/);
    expect(limited).toContain("--max-model-len auto ");
  });

  it("gets the first free side channel from the usual port, so that vLLM's compile cache stays valid", async () => {
    const { options, launches } = fakeSite();
    for (const id of [1, 2]) await measureOnce(measurerOf(options), trialOf(id, { kv_connector: "nixl" }));
    // Other tests may hold the first few blocks.
    expect(launches().map(({ sidePort }) => sidePort)).toEqual(
      Array(2).fill(expect.stringMatching(/^5[6-8][02468]0$/)),
    );
  });

  it.each([
    ["0.5.9", "--disable-cuda-graph"],
    ["1.0.1", "--disable-decode-cuda-graph"],
  ])("is spelt at its first attempt for the installed SGLang %s", async (release, flag) => {
    // Python finds a package's version in the metadata beside it.
    const folder = scratch({
      "sglang.egg-info": `Name: sglang\nVersion: ${release}\n`,
      "start.py": `import os, sys\nos.execv(sys.argv[1], sys.argv[1:])\n`,
    });
    const command = ["python3", "-m", "start", ...fakeSite().options.engine.command];
    const { options, launches } = fakeSite([], { kind: "sglang", command, env: { PYTHONPATH: folder } });
    // The release that an earlier trial told gives way to the one that is there now.
    const trial = trialOf(1, { enforce_eager: true, engine_version: "0.9.0" });
    expect((await measureOnce(measurerOf(options), trial)).kind).toBe("measured");
    expect(launches().map(({ argv }) => argv)).toEqual([expect.arrayContaining([flag])]);
  });

  it("takes a container's release from its image", async () => {
    const command = ["docker", "run", "--volume=/a/b:v1.2.3", "lmsysorg/sglang:v0.5.9-cu129", "python3"];
    expect(await installedRelease({ kind: "sglang", command }, ".")).toBe("0.5.9");
  });
});
