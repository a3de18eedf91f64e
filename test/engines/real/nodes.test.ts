/** vLLM's own multi-node start, rendezvous and executor over the stand-in worker, under real schedulers. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { stringify } from "yaml";
import { MAIN, scratch } from "../../support/cli.js";
import { hasKubernetes, useCluster } from "../../support/kubernetes/cluster.js";
import { jsonLines } from "../../support/live.js";
import { hasEngines, MODEL, STANDIN } from "../../support/real-engines.js";
import { hasSlurm, startSlurm } from "../../support/slurm-cluster.js";

const patiently = (ask) => vi.waitUntil(ask, { timeout: 900_000, interval: 200 });

async function tuneThroughKilledNode(launcher, rig) {
  const study = {
    model: MODEL,
    gpus: 2,
    gpus_per_node: 1,
    // With answers unchecked, no launch is spent on a reference.
    slo: "ttft_p50<30000,error_rate<20%,divergence<=100%",
    workload: { input_len: 64, output_len: 8 },
    engine: { kind: "vllm", command: [join(STANDIN, "bin/vllm"), "serve"], args: ["--max-model-len", "512"] },
    launcher,
    space: { tp: [2] },
    load: { concurrency: [8] },
    trial: { min_requests: 64, max_requests: 64, soak: "1s", stress: false },
  };
  const cwd = scratch({ "tune.yaml": stringify(study) });
  const tuner = execa(process.execPath, [MAIN, "--out", "run", "--json"], { cwd, reject: false });
  onTestFinished(async () => {
    tuner.kill("SIGINT");
    await tuner;
  });
  const hasJoined = () => {
    const servers = join(cwd, "run/servers");
    const logs = existsSync(servers)
      ? readdirSync(servers).map((name) => join(servers, name, "server.node-1.startup.log"))
      : [];
    return logs.some((log) => existsSync(log) && /rank 1 in world size 2/.test(readFileSync(log, "utf8")));
  };
  await patiently(() => tuner.exitCode !== null || hasJoined());
  if (tuner.exitCode === null) await rig.killNode();

  const { stdout, stderr, exitCode } = await tuner;
  expect(exitCode, stderr).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    status: "met",
    recommendation: { evidence: "measured", point: { tp: 2, engine_version: "0.35.0", failed_requests: 0 } },
  });
  expect(jsonLines(join(cwd, "run/journal.jsonl")).filter(({ event }) => event === "retried")).toHaveLength(
    1,
  );
  expect(stderr).toMatch(rig.lost);
  expect(readFileSync(join(cwd, "run/trials/1/server.node-1.log"), "utf8")).toContain(
    "headless multiproc executor",
  );
  await patiently(async () => (await rig.leftovers()).length === 0);
  expect(readdirSync(join(cwd, "run"))).not.toContain("servers");
}

describe.skipIf(!hasEngines)("real vLLM as two nodes", { timeout: 1_200_000 }, () => {
  it.skipIf(!hasSlurm)("is tuned under Slurm, through a killed node", async () => {
    const slurm = await startSlurm();
    onTestFinished(() => slurm.stop().finally(vi.unstubAllEnvs));
    await tuneThroughKilledNode({ kind: "slurm", partition: "wide" }, slurm.nodes);
  });

  describe.skipIf(!hasKubernetes)("on Kubernetes", () => {
    const cluster = useCluster();
    it("is tuned as two pods, through a killed one", () =>
      tuneThroughKilledNode({ kind: "kubernetes" }, cluster.nodes));
  });
});
