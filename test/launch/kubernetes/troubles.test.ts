import { expect, it } from "vitest";
import { sharedMemoryGibOf } from "../../../src/engines/processes.js";
import { withSharedMemory } from "../../../src/launch/kubernetes/shared-memory.js";
import { delayOf, endingOf } from "../../../src/launch/kubernetes/troubles.js";

function unscheduled(reasons) {
  const message = `0/5 nodes are available: ${reasons}. preemption: 0/5 nodes are available: 5 No preemption victims found for incoming pod.`;
  const status = {
    conditions: [{ type: "PodScheduled", status: "False", reason: "Unschedulable", message }],
  };
  return delayOf({ spec: {} }, { spec: {}, status }, []);
}

it.each([
  ["3 Insufficient nvidia.com/gpu, 2 Insufficient memory", /^lower the pod template's requests$/],
  ["3 Insufficient nvidia.com/gpu, 2 node(s) had volume node affinity conflict", /^create or bind .* zone$/],
])("does not blame GPUs where some node has them free: %s", (reasons, remedy) => {
  expect(unscheduled(reasons)).toMatchObject({ kind: "stuck", remedy: expect.stringMatching(remedy) });
});

it.each([
  ["5 Insufficient nvidia.com/gpu, 3 Insufficient memory", false],
  [
    "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }, 4 Insufficient nvidia.com/gpu",
    false,
  ],
  ["3 Insufficient nvidia.com/gpu, 2 node(s) had untolerated taint {nvidia.com/gpu: present}", true],
  ["3 Insufficient nvidia.com/gpu, 2 node(s) had untolerated taint(s)", true],
])("suspects the template only where a taint may hide the GPUs: %s", (reasons, mayBeTemplatesFault) => {
  const { remedy, ...delay } = unscheduled(reasons);
  expect(delay).toMatchObject({ kind: "no-room", mayBeTemplatesFault });
  expect(remedy.includes("add tolerations")).toBe(mayBeTemplatesFault);
});

it("lifts a template's limit on /dev/shm only for a cell whose host cache lives there", () => {
  const pod = { volumes: [{ name: "shm", emptyDir: { medium: "Memory", sizeLimit: "2Gi" } }] };
  const container = { volumeMounts: [{ name: "shm", mountPath: "/dev/shm" }] };
  const cells = [
    {},
    { kv_connector: "lmcache" },
    { kv_connector: "offloading" },
    { kv_offloading_size: 8, dp: 2 },
  ];
  const sizes = cells.map((cell) => sharedMemoryGibOf({ kind: "vllm" }, cell));
  expect(sizes).toEqual([0, 0, 32, 16]);
  const limits = sizes.map((gib) => withSharedMemory(pod, container, gib).volumes[0].emptyDir.sizeLimit);
  expect(limits).toEqual(["2Gi", "2Gi", undefined, undefined]);
});

it.each([
  [1, "stuck"],
  [2, "too-large"],
])("counts all %i pods of a Job against the quota", (completions, kind) => {
  const gpus = (count) => `requests.nvidia.com/gpu=${count}`;
  const message = `exceeded quota: gpus, requested: ${gpus(8)}, used: ${gpus(8)}, limited: ${gpus(12)}`;
  expect(delayOf({ spec: { completions } }, undefined, [{ reason: "FailedCreate", message }]).kind).toBe(
    kind,
  );
});

it("takes a suspended Job for evicted if it has run, though its pod is already gone", () => {
  const job = { metadata: {}, spec: { suspend: true } };
  expect(endingOf(job, [], false)).toBeUndefined();
  expect(endingOf(job, [], true)).toMatchObject({ kind: "lost", what: "was evicted by its queue" });
});
