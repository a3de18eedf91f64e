/**
 * A node with no container runtime. A container is a local process with its own process and network namespaces,
 * an emptyDir is a folder, and an image is a few programs on PATH. It reports as a kubelet does, and serves `exec`.
 * The pods of an Indexed Job must reach each other, so they share the cluster's loopback, and each has an address on it.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { WebSocketServer } from "ws";

const NAME = "test-node";
const INDEX = "batch.kubernetes.io/job-completion-index";
const PORT = 10_250;
const CAPACITY = { cpu: "64", memory: "256Gi", pods: "50", "nvidia.com/gpu": "4" };
const FAKE_ENGINE = fileURLToPath(new URL("../fake-engine.mjs", import.meta.url));
const [STDIN, STDOUT, STDERR, STATUS, CLOSE] = [0, 1, 2, 3, 255];

export async function startNode(api, tls, folder) {
  const pods = new Map();
  const call = async (...args) => json(await api(...args));
  const images = { node: join(folder, "node-image"), vllm: join(folder, "vllm-image") };
  for (const path of Object.values(images)) mkdirSync(path);
  symlinkSync(process.execPath, join(images.node, "node"));
  writeFileSync(
    join(images.vllm, "vllm"),
    `#!/bin/sh\nshift\nexec '${process.execPath}' '${FAKE_ENGINE}' "$@"\n`,
    { mode: 0o755 },
  );
  const imageOf = ({ image }) => images[/(node|vllm)[^/]*:(?!missing)/.exec(image)?.[1]];

  async function runPod({ metadata: { name, namespace, uid, annotations = {} }, spec }, pod) {
    const index = annotations[INDEX];
    const podIP = index && `127.0.1.${(pods.size % 250) + 1}`;
    const fields = {
      [`metadata.annotations['${INDEX}']`]: index,
      "spec.nodeName": NAME,
      "status.podIP": podIP,
    };
    const path = `/api/v1/namespaces/${namespace}/pods/${name}`;
    const all = [...(spec.initContainers ?? []), ...spec.containers];
    const states = new Map(all.map((container) => [container, { waiting: { reason: "PodInitializing" } }]));
    const statusesOf = (containers = []) =>
      containers.map((one) => ({
        name: one.name,
        image: one.image,
        imageID: "",
        restartCount: 0,
        ready: false,
        state: { waiting: null, running: null, ...states.get(one) },
      }));
    const report = (phase) => {
      const statuses = {
        initContainerStatuses: statusesOf(spec.initContainers),
        containerStatuses: statusesOf(spec.containers),
      };
      // With no probes, a pod is ready once it runs, unless it has a gate. No test opens one.
      const isReady = phase === "Running" && !spec.readinessGates?.length;
      const conditions = [{ type: "Ready", status: isReady ? "True" : "False" }];
      return call("PATCH", `${path}/status`, { status: { phase, conditions, ...statuses } });
    };

    let phase = "Succeeded";
    for (const container of all) {
      const env = {
        PATH: `${imageOf(container)}:/usr/bin:/bin`,
        FAKE_ENGINE_RECORD: join(folder, "launches.jsonl"),
      };
      const missing = await readEnv(container, namespace, env, fields);
      const unpulled = {
        reason: "ErrImagePull",
        message: `failed to resolve reference "${container.image}": not found`,
      };
      const waiting = imageOf(container) ? missing : unpulled;
      if (waiting) {
        states.set(container, { waiting });
        await report("Pending");
        await pod.deleted;
      }
      if (pod.isDeleted) {
        phase = "Failed";
        break;
      }
      // Paths under a mount are rewritten, where a runtime would mount the volume.
      const mounted = (word) =>
        (container.volumeMounts ?? []).reduce((text, { name: volume, mountPath }) => {
          mkdirSync(join(folder, uid, volume), { recursive: true });
          return text.replaceAll(new RegExp(`(?<=^| )${mountPath}(?=/|$)`, "g"), join(folder, uid, volume));
        }, word);
      const expanded = (word) =>
        word.replaceAll(/\$\$|\$\((\w+)\)/g, (written, key) => (key ? (env[key] ?? written) : "$"));
      const argv = [...container.command, ...(container.args ?? [])].map(expanded).map(mounted);
      const isolated = [
        "--pid",
        ...(index ? [] : ["--net"]),
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        'PATH=/usr/sbin:/sbin:$PATH ip link set lo up && mount -t tmpfs shm /dev/shm && exec "$@"',
        "sh",
      ];
      const child = spawn("unshare", [...isolated, ...argv], {
        env,
        cwd: folder,
        stdio: ["ignore", "pipe", "pipe"],
      });
      let log = "";
      for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (log += text));
      const closed = once(child, "close");
      const inside = `--pid=/proc/${child.pid}/ns/pid_for_children`;
      pod.exec = (words) => spawn("nsenter", [inside, ...words.map(mounted)], { env });
      pod.stop = () => pod.exec(["sh", "-c", "kill -TERM 1"]);
      pod.kill = () => child.kill("SIGKILL");
      states.set(container, { running: {} });
      if (spec.containers.includes(container)) await report("Running");
      const [code] = await closed;
      pod.exec = pod.stop = undefined;
      const exitCode = code ?? 137;
      // There are no cgroups here, so a test has the node end a container as the kernel would.
      const reason = pod.isOutOfMemory ? "OOMKilled" : exitCode ? "Error" : "Completed";
      states.set(container, { terminated: { exitCode, reason, message: exitCode ? log.slice(-2048) : "" } });
      if (exitCode !== 0) {
        phase = "Failed";
        break;
      }
    }
    await report(phase);
    await pod.deleted;
    rmSync(join(folder, uid), { recursive: true, force: true });
    await call("DELETE", path, { gracePeriodSeconds: 0 });
  }

  /** Gives the reason to wait, if a secret is missing. */
  async function readEnv(container, namespace, env, fields) {
    for (const { name, value, valueFrom: { secretKeyRef: ref, fieldRef } = {} } of container.env ?? []) {
      const { data } = ref ? await call("GET", `/api/v1/namespaces/${namespace}/secrets/${ref.name}`) : {};
      if (ref && !data && !ref.optional)
        return { reason: "CreateContainerConfigError", message: `secret "${ref.name}" not found` };
      env[name] = value ?? fields[fieldRef?.fieldPath] ?? (data && atob(data[ref.key]));
    }
  }

  function onPod({ type, object }) {
    const { name, deletionTimestamp, annotations = {} } = object.metadata;
    if (!pods.has(name)) {
      const pod = {};
      pod.deleted = new Promise((resolve) => (pod.delete = resolve));
      pods.set(name, pod);
      runPod(object, pod);
    }
    const pod = pods.get(name);
    if (annotations["test/out-of-memory"]) pod.isOutOfMemory = true;
    if (annotations["test/exec"] === "cut")
      for (const socket of pod.sockets?.splice(0) ?? []) socket.terminate();
    if (pod.isOutOfMemory || type === "DELETED") pod.kill?.();
    if ((deletionTimestamp || type === "DELETED") && !pod.isDeleted) {
      pod.isDeleted = true;
      pod.delete();
      pod.stop?.();
      setTimeout(() => pod.kill?.(), object.spec.terminationGracePeriodSeconds * 1000);
    }
  }

  const server = createServer(tls).listen(PORT, "127.0.0.1");
  new WebSocketServer({ server }).on("connection", (socket, { url }) => {
    const { pathname, searchParams } = new URL(url, "https://node");
    const pod = pods.get(pathname.split("/")[3]);
    const child = pod?.exec?.(searchParams.getAll("command"));
    if (!child) return socket.terminate();
    pod.sockets = [...(pod.sockets ?? []), socket];
    const send = (channel) => (data) => socket.send(Buffer.concat([Buffer.of(channel), Buffer.from(data)]));
    child.stdin.on("error", () => {});
    child.stdout.on("data", send(STDOUT));
    child.stderr.on("data", send(STDERR));
    socket.on("message", (data) =>
      data[0] === STDIN ? child.stdin.write(data.subarray(1)) : data[0] === CLOSE && child.stdin.end(),
    );
    socket.on("close", () => child.stdin.end());
    child.on("close", (code) => {
      const details = { causes: [{ reason: "ExitCode", message: `${code ?? 137}` }] };
      send(STATUS)(
        JSON.stringify(
          code === 0 ? { status: "Success" } : { status: "Failure", reason: "NonZeroExitCode", details },
        ),
      );
      socket.close(1000);
    });
  });

  const status = {
    capacity: CAPACITY,
    allocatable: CAPACITY,
    conditions: [{ type: "Ready", status: "True" }],
    addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
    daemonEndpoints: { kubeletEndpoint: { Port: PORT } },
  };
  await call("POST", "/api/v1/nodes", { metadata: { name: NAME, labels: { pool: "gpu" } }, status });
  // A new node is tainted as not ready.
  await call("PATCH", `/api/v1/nodes/${NAME}`, { spec: { taints: null } });
  const changes = await api(
    "GET",
    `/api/v1/pods?watch=true&resourceVersion=0&fieldSelector=spec.nodeName=${NAME}`,
  );
  createInterface({ input: changes }).on("line", (line) => onPod(JSON.parse(line)));
}
