/** Against a real API server, scheduler and controllers. The tuner has only the shipped Role. */
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { afterEach, describe, expect, it, onTestFinished } from "vitest";
import { parseAllDocuments, stringify } from "yaml";
import { exportDeployment } from "../../../src/export/export.js";
import { closed, findingsOf } from "../../report/findings.js";
import { MAIN, scratch, tune, tuneJson } from "../../support/cli.js";
import { hasKubernetes, useCluster } from "../../support/kubernetes/cluster.js";
import {
  built,
  CELL,
  closedAfterTest,
  everythingIn,
  jsonLines,
  measureOnce,
  never,
  trialOf,
  until,
  WORKLOAD,
} from "../../support/live.js";
import { testAcrossNodes } from "../across-nodes.js";

const { kubernetesMeasurer } = await import(built("launch/kubernetes/measurer.js"));

const SECRET = "0nly-in-the-cluster";

/** Its servers do not get ready while the file `hold` exists. */
const production = (hold) => `# Owned by the chat team.
apiVersion: apps/v1
kind: Deployment
metadata: { name: chat }
spec:
  selector: { matchLabels: { app: chat } }
  template:
    metadata: { labels: { app: chat } }
    spec:
      nodeSelector: { pool: gpu }
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.25.0
          command: [sh, -c]
          args:
            - |
              export NOTE=from-the-script
              exec vllm serve acme/chat \\
                --served-model-name chat \\
                --tpot-ms 100 \\
                --hold-while ${hold} --port 8000  # the Service's port
          env:
            - { name: VLLM_API_KEY, valueFrom: { secretKeyRef: { name: chat, key: key } } }
          ports: [{ containerPort: 8000 }]
          resources: { limits: { nvidia.com/gpu: 1 } }
---
apiVersion: v1
kind: Service
metadata: { name: chat }
spec: { selector: { app: chat }, ports: [{ port: 8000 }] }
`;

describe.skipIf(!hasKubernetes)("a Kubernetes cluster", { timeout: 300_000 }, () => {
  const cluster = useCluster();
  const { admin, list, leftovers, launches } = cluster;
  const runningPods = () => list("pods --selector=slotune/server --field-selector=status.phase=Running");
  afterEach(async () => expect(await leftovers()).toEqual([]));

  it("takes a running Deployment to a patched one, two cells at once, through a deleted pod and a killed tuner", async () => {
    const study = {
      // With answers unchecked, no cell waits for the reference, so two start at once.
      slo: "ttft_p50<30000,error_rate<20%,divergence<=100%",
      workload: { input_len: 24, output_len: 4 },
      load: { concurrency: [4] },
      space: { tpot_ms: [100, 1] },
      trial: { time: "60s", soak: "200ms", max_requests: 40 },
      budget: { trials: 5 },
    };
    const cwd = scratch({ "study.yaml": stringify(study), hold: "" });
    const manifest = production(join(cwd, "hold"));
    writeFileSync(join(cwd, "chat.yaml"), manifest);
    await admin(`create secret generic chat --from-literal=key=${SECRET}`);
    await admin("apply --filename=-", manifest);
    await admin("create job theirs --image=node:22 -- sleep 600");
    await until(() => launches().length === 1);
    const theirs = async () =>
      (await list("deployments,jobs,pods --selector=!slotune/server")).map(
        ({ metadata: { uid, generation } }) => [uid, generation],
      );
    const before = await theirs();

    const args = ["--config", "study.yaml", "--deployment", "chat", "--parallel", "2", "--out", "run"];
    const tuner = execa(process.execPath, [MAIN, ...args], { cwd, reject: false });
    onTestFinished(() => void tuner.kill("SIGKILL"));
    const ended = tuner.then(({ stderr }) => stderr);
    await Promise.race([until(() => launches().length === 3), ended.then(expect.fail)]);
    const pods = await runningPods();
    expect(pods).toHaveLength(2);
    expect(await list("pods --selector=app=chat")).toHaveLength(1);
    for (const job of await list("jobs --selector=slotune/owner,slotune/run"))
      expect(job.spec).toMatchObject({ activeDeadlineSeconds: 6 * 3600, backoffLimit: 0 });

    await admin(`delete pod ${pods[0].metadata.name} --wait=false`);
    await until(() => launches().length === 4);
    tuner.kill("SIGKILL");
    expect(await ended).toMatch(/Trying trial \d again\. The Job slotune-\w+ had its pod deleted/);
    const earlier = launches().map(({ port }) => `--port ${port}`);
    rmSync(join(cwd, "hold"));

    const result = await tuneJson(cwd, "resume", "run");
    expect(result, result.stderr).toMatchObject({ status: "met", recommendation: { evidence: "measured" } });
    expect(await leftovers()).toEqual([]);
    expect(await theirs()).toEqual(before);
    const ids = (kind) =>
      jsonLines(join(cwd, "run/journal.jsonl")).flatMap(({ event, id }) => (event === kind ? [id] : []));
    expect(ids("told").sort()).toEqual(ids("asked"));
    // The trials that were in flight ran on the servers that the killed tuner had started.
    for (const id of [1, 2]) {
      const command = readFileSync(join(cwd, `run/trials/${id}/command.txt`), "utf8");
      expect(earlier).toContain(/--port \d+/.exec(command.trim().split("\n").at(-1))[0]);
      expect(command).toContain("vllm serve acme/chat --served-model-name chat --hold-while");
    }
    expect(launches().at(-1)).toMatchObject({ host: "127.0.0.1", note: "from-the-script" });
    expect(everythingIn(join(cwd, "run"))).not.toContain(SECRET);

    const patch = await tune(cwd, "export", "run", "--patch", "chat.yaml", "--out", "chat.yaml");
    const patched = readFileSync(join(cwd, "chat.yaml"), "utf8");
    expect(patched, patch.stderr).toBe(manifest.replace("--tpot-ms 100", "--tpot-ms 1"));
    const count = launches().length;
    await admin("apply --filename=-", patched);
    expect((await until(() => launches()[count])).argv.join(" ")).toContain("--tpot-ms 1 ");
    await admin("delete deployment/chat job/theirs");
  });

  /** A measurer whose pods copy `container` and `pod`. */
  async function site({ container = {}, pod = {}, launcher = {}, args = [] } = {}) {
    const directory = scratch({
      "pod.yaml": stringify({ spec: { ...pod, containers: [{ name: "server", ...container }] } }),
    });
    const notices = [];
    const options = {
      engine: { kind: "vllm", args },
      workload: WORKLOAD,
      trial: { max_requests: 20 },
      directory,
      cwd: directory,
      launcher: { kind: "kubernetes", pod_template: join(directory, "pod.yaml"), ...launcher },
      notify: (text) => notices.push(text),
    };
    const measurer = closedAfterTest(await kubernetesMeasurer(options));
    const once = (setup = {}) => measureOnce(measurer, trialOf(1, setup)).finally(() => measurer.close());
    return { measurer, options, directory, notices, once };
  }

  it("refuses at once a namespace in which the user lacks the Role", async () => {
    await expect(site({ launcher: { namespace: "default" } })).rejects.toThrow(
      /you may not create jobs.batch, .*pods\/exec.*--namespace=default; have the Role in .*kubernetes-role.yaml/,
    );
  });

  it.each([
    [
      "an image that does not exist",
      { container: { image: "vllm/vllm-openai:missing" } },
      /cannot pull the image vllm\/vllm-openai:missing .*not found.*correct --image/,
    ],
    ["Node's image", { launcher: { node_image: "node:missing" } }, /cannot pull .*launcher.node_image/],
    [
      "a missing secret",
      { container: { env: [{ name: "A", valueFrom: { secretKeyRef: { name: "absent", key: "a" } } }] } },
      /secret "absent" not found.*create what it names/,
    ],
    [
      "a template that is not valid",
      { container: { volumeMounts: [{ name: "absent", mountPath: "/a" }] } },
      /refused the Job .*Not found: "absent".*correct the pod template/,
    ],
    [
      "a selector that no node has",
      { pod: { nodeSelector: { pool: "absent" } }, launcher: { pending_timeout: "1s" } },
      /has waited for 1s, and cannot be scheduled .*nodeSelector.*pending_timeout/,
    ],
  ])("stops the run for %s, with the remedy", async (_, given, message) => {
    await expect((await site(given)).once()).rejects.toMatchObject({
      name: "InputError",
      message: expect.stringMatching(message),
    });
  });

  it("fails only the cell that no node has the GPUs for", async () => {
    const { once } = await site({ launcher: { pending_timeout: "1s" } });
    expect(await once({ tp: 8 })).toMatchObject({
      cause: "bad-flags",
      message: expect.stringMatching(/Insufficient nvidia.com\/gpu\)\. Free or add a node/),
    });
  });

  it("does not blame the cell for GPUs that a taint hides, though other nodes lack them", async () => {
    const room = { cpu: "8", memory: "32Gi", pods: "9" };
    const status = { capacity: room, allocatable: room, conditions: [{ type: "Ready", status: "True" }] };
    await admin(
      "create --filename=-",
      JSON.stringify({ apiVersion: "v1", kind: "Node", metadata: { name: "no-gpus" }, status }),
    );
    onTestFinished(() => admin("delete node no-gpus"));
    await admin('patch node no-gpus --type=merge --patch={"spec":{"taints":null}}');
    await admin("taint node test-node nvidia.com/gpu=present:NoSchedule");
    onTestFinished(() => admin("taint node test-node nvidia.com/gpu-"));
    await expect((await site({ launcher: { pending_timeout: "1s" } })).once({ tp: 2 })).rejects.toThrow(
      /1 Insufficient nvidia.com\/gpu, 1 node\(s\) had untolerated taint.*add tolerations/,
    );
  });

  it("works in a restricted namespace, where it fails a cell over the quota, and waits for one within it", async () => {
    await cluster.addNamespace("tight");
    await admin("label namespace tight pod-security.kubernetes.io/enforce=restricted");
    await admin("create quota gpus --namespace=tight --hard=requests.nvidia.com/gpu=1,limits.memory=64Gi");
    await cluster.until(async () => (await list("quota --namespace=tight"))[0].status.used);
    const launcher = { namespace: "tight" };
    await expect((await site({ launcher })).once()).rejects.toThrow(
      /violates PodSecurity.*change the pod template/,
    );

    const securityContext = {
      runAsNonRoot: true,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ["ALL"] },
      seccompProfile: { type: "RuntimeDefault" },
    };
    const { measurer, notices, once } = await site({
      launcher,
      container: { securityContext, resources: { limits: { memory: "8Gi" } } },
    });
    expect(await once({ tp: 2 })).toMatchObject({
      cause: "bad-flags",
      message: expect.stringMatching(/exceeded quota: gpus.*Raise the quota/),
    });

    const first = await measurer.open(CELL, never);
    expect(await first.measure(trialOf(1), never)).toMatchObject({ kind: "measured" });
    const second = measureOnce(measurer, trialOf(2));
    await until(() => notices.some((text) => /over the namespace's quota.*Waiting/.test(text)));
    await first.close();
    expect(await second).toMatchObject({ kind: "measured" });
    await measurer.close();
  });

  /** A trial whose server has begun to start, and gets ready on `release`. */
  async function held(launcher = {}) {
    const hold = join(scratch({ hold: "" }), "hold");
    const count = launches().length;
    const made = await site({ launcher, args: ["--hold-while", hold] });
    const outcome = made.once();
    await until(() => launches().length > count);
    const [{ metadata }] = await runningPods();
    return { ...made, outcome, pod: metadata.name, release: () => rmSync(hold) };
  }

  it("has a ready pod for Kueue to count, and repeats a trial that its queue evicts", async () => {
    const { outcome } = await held({ labels: { "kueue.x-k8s.io/queue-name": "tuning", network: "open" } });
    // Kueue reads this count, and evicts a Job by suspending it.
    const isReady = ({ status }) => status.ready === 1;
    const job = await cluster.until(async () => (await list("jobs --selector=slotune/server")).find(isReady));
    await admin(`patch job ${job.metadata.name} --type=merge --patch={"spec":{"suspend":true}}`);
    expect(await outcome).toMatchObject({
      cause: "infrastructure",
      message: expect.stringContaining("evicted by its queue"),
    });
  });

  it("keeps a pod unready if a Service selects its labels", async () => {
    await admin("create service clusterip shop --tcp=8000");
    const { outcome, notices, release } = await held({ labels: { app: "shop" } });
    expect((await runningPods())[0].spec.readinessGates).toEqual([{ conditionType: "slotune/never-ready" }]);
    expect(notices.join(" ")).toContain("never become ready, because the Service shop selects");
    release();
    expect(await outcome).toMatchObject({ kind: "measured" });
  });

  it("tells a kill for memory as the cell's failure", async () => {
    const { outcome, pod } = await held();
    await admin(`annotate pod ${pod} test/out-of-memory=true`);
    expect(await outcome).toMatchObject({
      cause: "out-of-memory",
      message: expect.stringContaining("resources.limits.memory"),
    });
  });

  it("tells an eviction as no fault of the cell's", async () => {
    const { outcome, pod } = await held();
    const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name: pod } };
    await admin(
      `create --raw=/api/v1/namespaces/serving/pods/${pod}/eviction --filename=-`,
      JSON.stringify(eviction),
    );
    expect(await outcome).toMatchObject({
      cause: "infrastructure",
      message: expect.stringMatching(/evicted \(Eviction API.*priority_class/),
    });
  });

  it("tells a Job's deadline", async () => {
    const { once } = await site({ launcher: { time: "2s" }, args: ["--startup-ms", "600000"] });
    expect(await once()).toMatchObject({
      cause: "infrastructure",
      message: expect.stringMatching(/deadline.*launcher.time/),
    });
  });

  it("loses nothing with a broken connection, and a copy of the run leaves the original's Job alone", async () => {
    const { outcome, pod, release, options, directory } = await held();
    const copy = scratch();
    cpSync(directory, copy, { recursive: true });
    await (await kubernetesMeasurer({ ...options, directory: copy })).close();
    await admin(`annotate pod ${pod} test/exec=cut`);
    release();
    expect(await outcome).toMatchObject({ kind: "measured" });
    expect(
      readFileSync(join(directory, "trials/1/server.log"), "utf8").match(/GPU KV cache size/g),
    ).toHaveLength(1);
    expect(readdirSync(directory)).not.toContain("servers");
  });

  describe("a cell that spans nodes", () => {
    const wideSiteOf = testAcrossNodes({ kind: "kubernetes" }, () => cluster.nodes);

    it("starts in no pod while another has no node, and then fails alone", async () => {
      const site = wideSiteOf();
      site.options.launcher = { kind: "kubernetes", pending_timeout: "8s" };
      site.options.context = { gpusPerNode: 4 };
      expect(await site.once({ tp: 8 })).toMatchObject({
        cause: "bad-flags",
        message: expect.stringContaining("Insufficient nvidia.com/gpu"),
      });
      expect(site.launches()).toEqual([]);
    });

    it("takes turns with another, where there is room for only one", async () => {
      const site = wideSiteOf();
      const measurer = await site.open();
      const outcomes = await Promise.all([1, 2].map((id) => measureOnce(measurer, trialOf(id, { tp: 4 }))));
      expect(outcomes).toMatchObject([{ kind: "measured" }, { kind: "measured" }]);
      await site.finish(measurer);
    });

    it("fails as out of memory when that is why its second pod was killed", async () => {
      const site = wideSiteOf();
      site.hold();
      const outcome = site.once();
      await until(() => site.launches().length === 2);
      await admin(
        "annotate pods --selector=batch.kubernetes.io/job-completion-index=1 test/out-of-memory=true",
      );
      expect(await outcome).toMatchObject({ cause: "out-of-memory" });
    });
  });

  it("accepts every shape of exported manifest", async () => {
    const pair = { prefill_workers: 1, decode_workers: 2 };
    const cells = [
      { tp: 2, kv_connector: "lmcache" },
      { tp: 8, gpu: "MI300X" },
      { tp: 16 },
      { tp: 16, engine: "sglang" },
      { tp: 1, ...pair },
      { prefill_tp: 4, decode_tp: 16, ...pair },
    ];
    const files = cells.map((cell, i) =>
      exportDeployment(findingsOf([closed(cell, 8, 100, 500)]), "kubernetes", {
        name: `llm-${i}`,
        namespace: "serving",
      }),
    );
    // A LeaderWorkerSet's two templates are of the type that a PodTemplate holds.
    const builtIn = (document) =>
      document.kind !== "LeaderWorkerSet"
        ? document
        : ["leader", "worker"].map((role) => ({
            apiVersion: "v1",
            kind: "PodTemplate",
            metadata: { ...document.metadata, name: `${document.metadata.name}-${role}` },
            template: document.spec.leaderWorkerTemplate[`${role}Template`],
          }));
    const documents = parseAllDocuments(files.join("---\n")).flatMap((document) => builtIn(document.toJS()));
    const created = await admin(
      "create --dry-run=server --validate=strict --warnings-as-errors --filename=-",
      documents.map((document) => JSON.stringify(document)).join("\n"),
    );
    expect(created.match(/^deployment/gm)).toHaveLength(1 + 1 + 1 + 6);
    expect(created.match(/^podtemplate/gm)).toHaveLength(2 + 2);
  });
});
