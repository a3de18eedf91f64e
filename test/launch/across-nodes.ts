/** What every launcher that spans nodes must do, with a fake engine, on two nodes of two GPUs. */
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { ROOT } from "../support/cli.js";
import {
  built,
  CELL,
  closedAfterTest,
  doomedTuner,
  fakeSite,
  measureOnce,
  never,
  trialOf,
  until,
} from "../support/live.js";

const WIDE = { tp: 4 };
const flagOf = ({ argv }, flag) => argv[argv.indexOf(flag) + 1];

/** The rig's `leftovers` gives the jobs and processes that are left, and its `killNode` ends all that runs on the second node. */
export function testAcrossNodes(launcher, rig) {
  function siteOf(args = [], engine = {}) {
    const site = fakeSite([], engine);
    const hold = join(site.cwd, "hold");
    const options = {
      ...site.options,
      engine: { ...site.options.engine, args: [...args, "--hold-while", hold] },
      context: { gpusPerNode: 2 },
      launcher,
    };
    const open = async () => {
      const module = await import(built(`launch/${launcher.kind}/measurer.js`));
      return closedAfterTest(await module[`${launcher.kind}Measurer`](options));
    };
    const finish = async (measurer) => {
      await measurer.close();
      await until(async () => (await rig().leftovers()).length === 0);
      expect(readdirSync(site.directory)).not.toContain("servers");
    };
    const once = async (cell = WIDE) => {
      const measurer = await open();
      return measureOnce(measurer, trialOf(1, cell)).finally(() => finish(measurer));
    };
    const fileOf = (name) => readFileSync(join(site.directory, "trials/1", name), "utf8");
    const holding = { hold: () => writeFileSync(hold, ""), release: () => rmSync(hold) };
    return { ...site, ...holding, options, open, finish, once, fileOf };
  }

  it("runs a server as one rank to each node, and after a killed tuner adopts them all", async () => {
    const site = siteOf();
    site.hold();
    const tuner = doomedTuner(launcher.kind, site.options, [trialOf(1, WIDE)]);
    await until(() => site.launches().length === 2);
    await tuner.kill();
    const measurer = await site.open();
    const server = await measurer.open({ ...CELL, ...WIDE }, never);
    site.release();
    for (const id of [1, 2])
      expect(await server.measure(trialOf(id, WIDE), never)).toMatchObject({ kind: "measured", point: WIDE });

    const launches = site.launches().sort((a, b) => flagOf(a, "--node-rank") - flagOf(b, "--node-rank"));
    expect(launches.map(({ argv }) => argv.join(" "))).toEqual([
      expect.stringMatching(/--tensor-parallel-size 4 .*--host 127.0.0.1 .*--nnodes 2 --node-rank 0 .*\d$/),
      expect.stringMatching(/--tensor-parallel-size 4 .*--nnodes 2 --node-rank 1 .*--headless$/),
    ]);
    const [head, other] = launches;
    expect(launches.map((launch) => flagOf(launch, "--master-addr"))).toEqual([head.address, head.address]);
    expect(other.address).not.toBe(head.address);
    expect(site.fileOf("command.txt").match(/--node-rank \d/g)).toEqual(["--node-rank 0", "--node-rank 1"]);
    expect(site.fileOf("server.node-1.log")).toContain("rank 1 has joined");
    await site.finish(measurer);
  });

  it("removes all the nodes of a job that a resumed run has no use for", async () => {
    const site = siteOf();
    site.hold();
    const tuner = doomedTuner(launcher.kind, site.options, [trialOf(1, WIDE)]);
    await until(() => site.launches().length === 2);
    await tuner.kill();
    await site.finish(await site.open());
  });

  it.each([
    ["start", "exited with code 1 before it was ready|failed before it was ready"],
    ["load", "failed under load"],
  ])(
    "gives the cause in the log of the node that failed, not its echo on the head: %s",
    async (when, how) => {
      expect(await siteOf(["--rank-fails", when]).once()).toMatchObject({
        cause: "out-of-memory",
        message: expect.stringMatching(`^The server on node 1 \\(\\S+\\) (?:${how}): ".*CUDA out of memory`),
      });
    },
  );

  it("does not blame the cell for a node that is lost under load", async () => {
    const site = siteOf(["--tpot-ms", "60000"]);
    const outcome = site.once();
    await until(() => existsSync(join(site.directory, "trials/1")));
    await rig().killNode();
    expect(await outcome).toMatchObject({
      cause: "infrastructure",
      message: expect.stringMatching(rig().lost),
    });
  });

  it("puts a pair's workers on several nodes, and KV moves between them", async () => {
    const command = [process.execPath, join(ROOT, "test/support/fake-pair.mjs")];
    const site = siteOf([], { command, router: command });
    const outcome = await site.once({ tp: 1, prefill_workers: 2, decode_workers: 2 });
    expect(outcome).toMatchObject({ point: { failed_requests: 0, kv_transferred_share: 1 } });
    const [prefill, decode] = ["prefill", "decode"].map((side) =>
      site.launches().filter(({ role }) => role === side),
    );
    for (const side of [prefill, decode]) {
      expect(side.map(({ devices }) => devices).sort()).toEqual(["0", "1"]);
      expect(side[0].host).toBe(side[1].host);
    }
    expect(prefill[0].host).not.toBe(decode[0].host);
  });

  return siteOf;
}
