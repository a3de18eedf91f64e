/** Cells that are larger than a node: when they are ruled out, their commands, and their LeaderWorkerSet. */
import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { z } from "zod";
import { dryRun } from "../../src/app/dry-run.js";
import { nodesFor, spreadOf } from "../../src/catalog/nodes.js";
import { gpusTakenBy } from "../../src/deployment/change.js";
import { manifestOf } from "../../src/deployment/manifest.js";
import { commandOf, serverIn } from "../../src/deployment/server.js";
import { wordsIn } from "../../src/deployment/server-command.js";
import { studySchema } from "../../src/domain/study-schema.js";
import { exportDeployment } from "../../src/export/export.js";
import { closed, findingsOf } from "../report/findings.js";

const exported = (format, cell) => exportDeployment(findingsOf([closed(cell, 8, 100, 500)]), format, {});

/** The lines that a real shell starts on one node. */
function startedOn(rank, line) {
  const programs = ["vllm", "python3", "vllm-router"].map(
    (name) => `${name}() { echo "$CUDA_VISIBLE_DEVICES|$*"; }`,
  );
  const env = { NODE_RANK: `${rank}`, NODE_0: "10.0.0.1", NODE_1: "10.0.0.2", NODE_2: "10.0.0.3" };
  const script = [...programs, line].join("\n");
  return execFileSync("/bin/bash", ["--norc", "-c", script], { encoding: "utf8", env })
    .trim()
    .split("\n")
    .sort();
}

test.each([
  [{ tp: 8 }, 8, 1],
  [{ tp: 16 }, 8, 2],
  [{ tp: 8, pp: 3 }, 8, 3],
  [{ tp: 8 }, 4, 2],
  // Two nodes of six would cut a group of four in two.
  [{ tp: 4, dp: 3 }, 8, 3],
  [{ tp: 32, enable_dp_attention: true }, 8, 4],
])("%j on nodes of %i GPUs takes %i", (cell, gpusPerNode, nodes) => {
  expect(nodesFor(cell, gpusPerNode)).toBe(nodes);
});

test.each([
  [{ tp: 1, prefill_workers: 4, decode_workers: 6 }, 2, 5],
  [{ tp: 4, prefill_workers: 1, decode_workers: 2 }, 2, 8],
  [{ prefill_tp: 4, decode_tp: 16, prefill_workers: 2, decode_workers: 1 }, 3, 8],
  [{ tp: 4, dp: 3 }, 3, 4],
])("%j asks for %i nodes of %i GPUs", (cell, nodes, gpusEach) => {
  expect(spreadOf({ kind: "vllm" }, cell, 8)).toMatchObject({ nodes, gpusEach });
});

describe("a dry run", () => {
  async function planned(space, rest = {}) {
    const study = studySchema.parse({
      ...{ model: "meta-llama/Llama-3.3-70B-Instruct", gpu: "h100", gpus: 16, slo: "ttft_p95<500" },
      ...{ workload: { input_len: 100, output_len: 10 }, engine: { kind: "vllm" }, space, ...rest },
    });
    return (await dryRun(study, {})).result.launches[0];
  }
  const launcher = { kind: "slurm" };

  test.each([
    [{ tp: 16 }, {}, /16 GPUs, a node has 8 .*only the launchers slurm and kubernetes span nodes/],
    [{ tp: 8 }, { gpus_per_node: 4 }, /8 GPUs, a node has 4/],
    [{ tp: 8, dp: 2 }, { launcher, engine: { kind: "sglang" } }, /only with enable_dp_attention/],
  ])("rules out %j with %j", async (space, rest, reason) => {
    expect((await planned(space, rest)).ruled_out).toMatch(reason);
  });

  test.each([{ tp: 16 }, { tp: 8, prefill_workers: 1, decode_workers: 1 }])(
    "keeps %j where the launcher spans nodes",
    async (space) => {
      const { ruled_out, command } = await planned(space, { launcher });
      expect([ruled_out, command]).toEqual([undefined, expect.stringContaining("NODE_RANK")]);
    },
  );

  test("keeps a cell that a large host holds", async () => {
    const whole = await planned({ tp: 16 }, { gpus_per_node: 16 });
    expect(whole.ruled_out).toBeUndefined();
    expect(whole.command).not.toContain("--nnodes");
  });
});

describe("the command", () => {
  test("starts the right rank on each node", () => {
    const line = exported("command", { tp: 8, pp: 2 });
    expect([0, 1].flatMap((rank) => startedOn(rank, line))).toEqual([
      expect.stringMatching(/--nnodes 2 --node-rank 0 --master-addr 10.0.0.1$/),
      expect.stringMatching(/--nnodes 2 --node-rank 1 --master-addr 10.0.0.1 --headless$/),
    ]);
    expect(startedOn(1, exported("command", { tp: 16, engine: "sglang" }))).toEqual([
      expect.stringMatching(/--tp-size 16 .*--nnodes 2 --node-rank 1 --dist-init-addr 10.0.0.1:20000$/),
    ]);
  });

  test("packs a pair's workers onto nodes, and gives the router their addresses", () => {
    const line = exported("command", { tp: 4, prefill_workers: 1, decode_workers: 2 });
    expect(startedOn(0, line)).toEqual([
      expect.stringMatching(/^0,1,2,3\|.*kv_producer.*--host 10.0.0.1 --port 8100/),
      expect.stringMatching(/^4,5,6,7\|.*kv_consumer.*--host 10.0.0.1 --port 8101/),
      expect.stringMatching(/--decode http:..10.0.0.1:8101 --decode http:..10.0.0.2:8102/),
    ]);
    expect(startedOn(1, line)).toEqual([expect.stringMatching(/^0,1,2,3\|.*--host 10.0.0.2 --port 8102/)]);
  });

  test("is refused in the formats that are for one host", () => {
    expect(() => exported("compose", { tp: 16 })).toThrow(/one host.*--format kubernetes/);
    expect(() => exported("vllm-config", { tp: 16 })).toThrow(/one node.*spans 2/);
  });
});

describe("the LeaderWorkerSet", () => {
  /**
   * The fields of leaderworkerset.x-k8s.io/v1 that are used here, as the CustomResourceDefinition in
   * kubernetes-sigs/lws (commit 471be46) has them. The tests of the Kubernetes launcher give its pods to an API server.
   */
  const pod = z.strictObject({ metadata: z.object({}).optional(), spec: z.object({}) });
  const specSchema = z.strictObject({
    replicas: z.int().min(0).optional(),
    startupPolicy: z.enum(["LeaderCreated", "LeaderReady"]).optional(),
    leaderWorkerTemplate: z.strictObject({
      leaderTemplate: pod.optional(),
      workerTemplate: pod,
      size: z.int().min(1).optional(),
      restartPolicy: z.enum(["Default", "RecreateGroupOnPodRestart", "None"]).optional(),
    }),
  });

  test("is a group of two pods for TP 16, of which only the leader is served", () => {
    const [set, service] = parseAllDocuments(exported("kubernetes", { tp: 16 })).map((one) => one.toJS());
    expect(set).toMatchObject({ apiVersion: "leaderworkerset.x-k8s.io/v1", kind: "LeaderWorkerSet" });
    expect(specSchema.parse(set.spec).leaderWorkerTemplate.size).toBe(2);
    const { leaderTemplate, workerTemplate } = set.spec.leaderWorkerTemplate;
    const [leader, worker] = [leaderTemplate, workerTemplate].map(({ spec }) => spec.containers[0]);
    expect([leader, worker].map(({ resources }) => resources.limits["nvidia.com/gpu"])).toEqual([8, 8]);
    expect(leader.args.join(" ")).toMatch(/--node-rank 0 --master-addr \$\(LWS_LEADER_ADDRESS\)$/);
    expect(worker.args.join(" ")).toMatch(
      /--nnodes \$\(LWS_GROUP_SIZE\) --node-rank \$\(LWS_WORKER_INDEX\) .*--headless$/,
    );
    expect(worker).not.toHaveProperty("livenessProbe");
    expect(service.metadata.name).not.toBe(set.metadata.name);
    expect(service.spec.selector).toEqual(leaderTemplate.metadata.labels);
    expect(service.spec.selector).not.toEqual(workerTemplate.metadata.labels);
  });

  test.each(["vllm", "sglang"])("of %s reads back as the server that was exported", (engine) => {
    const server = serverIn(manifestOf(exported("kubernetes", { tp: 8, pp: 3, engine }), "set.yaml"));
    expect(gpusTakenBy(server)).toBe(24);
    expect(wordsIn(commandOf(server).flags).join(" ")).toMatch(/-size 8 --p\S+-size 3/);
  });
});
