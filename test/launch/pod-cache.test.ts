import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { podCacheFor } from "../../src/launch/runner/pod-cache.js";
import { scratch } from "../support/cli.js";
import { built } from "../support/live.js";
import { findTool } from "../support/tools.js";

const HUB = "/root/.cache/huggingface";
const mount = (point, { source = "/", options = "rw,relatime", type = "ext4" } = {}) =>
  `812 790 8:16 ${source} ${point} ${options} master:1 - ${type} /dev/sdb rw`;
const cacheOf = (mounts, env = {}, kind = "vllm") =>
  podCacheFor(
    { engine: { kind } },
    { HOME: "/root", ...env },
    [mount("/", { type: "overlay" }), ...mounts].join("\n"),
  );

test("a pod's compile cache goes to the volume of its downloads", () => {
  expect(cacheOf([mount(HUB)])).toEqual({
    variable: "VLLM_CACHE_ROOT",
    path: `${HUB}/slotune-vllm-cache-${process.getuid()}`,
  });
  expect(cacheOf([mount("/data", { type: "nfs4" })], { HF_HOME: "/data/hub" }, "sglang")).toMatchObject({
    variable: "SGLANG_CACHE_DIR",
    path: expect.stringMatching(/^\/data\/hub\/slotune-/),
  });
});

test.each([
  ["there is no volume", [mount("/root/.cache/hug")]],
  ["the volume is read-only", [mount(HUB, { options: "ro,relatime" })]],
  ["the volume is a bucket", [mount(HUB, { type: "fuse.gcsfuse" })]],
  ["the volume ends with the pod", [mount(HUB, { source: "/pods/1/volumes/kubernetes.io~empty-dir/hub" })]],
  ["the template keeps it already", [mount("/root/.cache")]],
  ["the template has placed it", [mount(HUB)], { VLLM_CACHE_ROOT: "/tmp/mine" }],
])("it is left alone where %s", (_, mounts, env = {}) => {
  expect(cacheOf(mounts, env)).toBeUndefined();
});

test.skipIf(!findTool("unshare"))(
  "on a real mount, a trial gets the cache, and a proof starts without it",
  async () => {
    const volume = scratch();
    const script = `
    import fs from "node:fs";
    import { syncBuiltinESMExports } from "node:module";
    fs.statfsSync = () => ({ bavail: 2 ** 30, bsize: 4096 });
    syncBuiltinESMExports();
    const { withPodCache } = await import(${JSON.stringify(built("launch/runner/pod-cache.js"))});
    const job = { launcher: "kubernetes", engine: { kind: "vllm" } };
    console.log(JSON.stringify([{}, { proof: true }].map((trial) => withPodCache(job, trial).engine.env)));`;
    const inMount = ["--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" "$0" && exec "$@"', volume];
    const { stdout } = await execa(
      "unshare",
      [...inMount, process.execPath, "--input-type=module", "-e", script],
      {
        env: { HF_HOME: volume, XDG_CACHE_HOME: "/nowhere" },
      },
    );
    expect(JSON.parse(stdout)).toEqual([{ VLLM_CACHE_ROOT: join(volume, "slotune-vllm-cache-0") }, null]);
  },
);

test.skipIf(!findTool("unshare")).each([
  ["to memory", 1, "mount -t tmpfs none", "model.safetensors", 0],
  ["to a volume", 0, 'mount --bind "$0"', "model.safetensors", 0],
  ["before the launch, as in an image", 0, "mount -t tmpfs none", "model.safetensors", 4e12],
  ["without weights, as with --download-dir", 0, "mount -t tmpfs none", "tokenizer.json", 0],
])("a model that was downloaded %s gives %i warnings", async (_, warnings, mount, file, launchedMs) => {
  const home = scratch();
  const snapshot = join(home, "hub/models--org--small/snapshots/9c92");
  const script = `
    import fs from "node:fs";
    const { lostDownload } = await import(${JSON.stringify(built("launch/runner/pod-cache.js"))});
    fs.mkdirSync("${snapshot}", { recursive: true });
    for (const name of ["config.json", "${file}"]) fs.writeFileSync("${snapshot}/" + name, "");
    const job = { launcher: "kubernetes", cell: { model: "org/small" } };
    console.log(JSON.stringify(await lostDownload(job, new Date(${launchedMs}))));`;
  const inMount = ["--map-root-user", "--mount", "sh", "-c", `${mount} "$0" && exec "$@"`, home];
  const node = [process.execPath, "--input-type=module", "-e", script];
  const { stdout } = await execa("unshare", [...inMount, ...node], { env: { HF_HOME: home } });
  expect(JSON.parse(stdout)).toEqual(
    Array(warnings).fill(expect.stringMatching(/org\/small again.*HF_HOME/)),
  );
});
