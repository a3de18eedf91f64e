/** The GPUs that a launch gets: idle, of the study's kind, and with cores enough. */
import { availableParallelism } from "node:os";
import { afterEach, describe, expect, it, vi } from "vitest";
import { matchCard } from "../../src/catalog/gpus.js";
import { chooseDevices } from "../../src/launch/local/devices.js";
import { listCards } from "../../src/launch/runner/cards.js";
import { coreShortage, coresFor } from "../../src/launch/runner/hardware-check.js";
import { resolveStudy } from "../../src/study/resolve.js";
import { built, closedAfterTest, fakeSite, measureOnce, trialOf } from "../support/live.js";
import { fakeCards } from "../support/nvidia-smi.js";

const { localMeasurer } = await import(built("launch/local/measurer.js"));
const BUSY = { program: "python3", usedMib: 520 };
const L4 = { name: "NVIDIA L4", mig: "[N/A]" };

afterEach(() => vi.unstubAllEnvs());

it.each([
  ["h100", "NVIDIA H100 80GB HBM3", "same"],
  ["h200", "NVIDIA H200", "same"],
  ["h100", "NVIDIA H100 PCIe", "edition"],
  ["a100", "NVIDIA A100-SXM4-40GB", "edition"],
  ["A100 80GB", "NVIDIA A100 80GB PCIe", "edition"],
  ["A100 80GB", "NVIDIA A100-SXM4-40GB", "other"],
  ["H100 SXM", "NVIDIA H100 NVL", "other"],
  ["h100", "NVIDIA H200", "other"],
  ["h100", "NVIDIA GeForce RTX 3060", "other"],
  ["h100", "NVIDIA H100 80GB HBM3 MIG", "other"],
  ["our-own-card", "NVIDIA L4", "same"],
])("the name %s and the card %s match as: %s", (named, card, match) => {
  expect(matchCard(named, card)).toBe(match);
});

it("a card is in use by its processes, or by its memory or time where those are hidden, but not by a desktop", async () => {
  const [desktop, withheld] = [
    { usedMib: 900, percent: 12 },
    { usedMib: "[N/A]", percent: "[N/A]" },
  ];
  fakeCards([
    BUSY,
    { usedMib: 30_000 },
    { percent: 100 },
    desktop,
    withheld,
    { program: "nvidia-cuda-mps-server" },
  ]);
  expect((await listCards()).map(({ use }) => use)).toEqual([
    "runs process 4242 (python3)",
    "has 30,000 MiB in use",
    "is 100% busy",
    ...Array(3).fill(undefined),
  ]);
});

it("a cell needs a core for each of its processes and one for the load", () => {
  // vLLM runs an API server, an engine core and a worker to each GPU.
  expect(
    [{ tp: 1 }, { tp: 8 }, { tp: 2, dp: 4 }, { prefill_workers: 1, tp: 1 }].map((cell) => coresFor(cell)),
  ).toEqual([4, 11, 17, 8]);
  expect([coreShortage(4, 4), coreShortage(11, 4)]).toEqual([
    undefined,
    expect.stringMatching(/need 11 cores and have 4/),
  ]);
});

describe("a study", () => {
  const hardwareOf = async (more) => {
    const asked = {
      slo: ["ttft_p95<500"],
      model: "Qwen/Qwen3-8B",
      workload: { input_len: 99, output_len: 9 },
    };
    const { gpu, gpus } = (await resolveStudy({ ...asked, ...more })).resolved.study;
    return [gpu, gpus];
  };
  const engine = { kind: "vllm" };

  it("takes the kind and the number of the idle GPUs, where it leaves them out", async () => {
    fakeCards([L4, BUSY, {}, {}]);
    expect(await hardwareOf({})).toEqual(["NVIDIA H100 80GB HBM3", 2]);
    expect(await hardwareOf({ engine })).toEqual(["NVIDIA H100 80GB HBM3", 2]);
    expect(await hardwareOf({ engine, gpu: "l4" })).toEqual(["l4", 1]);
    expect(await hardwareOf({ engine: { ...engine, env: { CUDA_VISIBLE_DEVICES: "0" } } })).toEqual([
      "NVIDIA L4",
      1,
    ]);
  });

  it("takes nothing from a login node, nor for a plan of a named GPU", async () => {
    fakeCards([{}, {}]);
    expect(await hardwareOf({ engine, launcher: { kind: "slurm" } })).toEqual([undefined, undefined]);
    expect(await hardwareOf({ gpu: "h100" })).toEqual(["h100", undefined]);
  });
});

describe("a local run", () => {
  const choose = (options, environment = {}) =>
    chooseDevices(environment, { engine: { kind: "vllm" }, ...options });

  it("passes over GPUs that are busy or of another kind, and says so", async () => {
    fakeCards([BUSY, L4, {}, {}, {}]);
    const notify = vi.fn();
    expect((await choose({ gpu: "h100", gpus: 2, notify })).ids).toEqual(["2", "3"]);
    expect(notify).toHaveBeenCalledWith("GPU 0 runs process 4242 (python3), so the run uses others.");
    expect((await choose({ gpu: "h100" }, { CUDA_VISIBLE_DEVICES: "GPU-4f,0,3" })).ids).toEqual([
      "GPU-4f",
      "3",
    ]);
  });

  it("is refused on a host of another kind, or with too few idle GPUs", async () => {
    fakeCards([BUSY, {}]);
    await expect(choose({ gpu: "h200" })).rejects.toThrow(
      /names the GPU h200.*--gpu 'NVIDIA H100 80GB HBM3'/,
    );
    await expect(choose({ gpus: 2 })).rejects.toThrow(/GPU 0 runs process 4242.*--gpus 1.*allow_busy_gpus/);
    expect((await choose({ gpu: "h200" }, { CUDA_VISIBLE_DEVICES: "" })).ids).toEqual([]);
  });

  it("starts no server on a GPU that was taken after the run began, nor for a cell that needs more than there are", async () => {
    const [site, show] = [fakeSite(), fakeCards([{}, {}])];
    const measurer = closedAfterTest(localMeasurer({ ...site.options, gpus: 8 }));
    expect(await measureOnce(measurer, trialOf(1, { tp: 4 }))).toMatchObject({
      cause: "bad-flags",
      message: expect.stringContaining("needs 4 GPUs, and this run has 2"),
    });
    show([BUSY, {}]);
    expect(await measureOnce(measurer)).toMatchObject({
      cause: "infrastructure",
      message: expect.stringContaining("GPU 0 runs process 4242"),
    });
    expect(site.launches()).toEqual([]);
  });

  it("says of its points that the GPU was shared, was another edition, or lacked cores", async () => {
    const site = fakeSite();
    fakeCards([{ ...BUSY, name: "NVIDIA H100 PCIe" }]);
    const trial = { ...site.options.trial, allow_busy_gpus: true };
    const { warnings } = await measureOnce(
      closedAfterTest(localMeasurer({ ...site.options, trial })),
      trialOf(1, { gpu: "h100" }),
    );
    expect(warnings.join(" ")).toMatch(/those of a shared GPU.*h100 is an NVIDIA H100 PCIe/);
    expect(warnings.some((warning) => warning.includes("need 4 cores"))).toBe(availableParallelism() < 4);
  });
});
