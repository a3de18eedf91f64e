/**
 * A real Kubernetes control plane, private to a test file, in a network namespace that has only loopback.
 * `kubectl` on PATH then runs in that namespace with the cluster's own kubeconfig, so it can reach no other.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, vi } from "vitest";
import { shellLine } from "../../../src/domain/phrases.js";
import { ROOT } from "../cli.js";
import { jsonLines } from "../live.js";
import { killSecondNode, processesBeside } from "../namespace.js";
import { findTool } from "../tools.js";

const PROGRAMS = join(ROOT, ".tools/kubernetes/bin");
const STARTUP_MS = 300_000;
const ip = findTool("ip");
export const hasKubernetes = [
  ip,
  findTool("kube-apiserver"),
  ...["unshare", "nsenter", "openssl"].map((name) => findTool(name)),
].every(Boolean);

/** For the tests of one `describe`. The tuner has just the shipped Role, in the namespace `serving`. */
export function useCluster() {
  let folder = "";
  let plane: ReturnType<typeof spawn> | undefined;
  let daemons: number[] = [];
  const admin = async (args: string | string[], input = "") => {
    const words = typeof args === "string" ? args.split(" ") : args;
    const kubeconfig = `--kubeconfig=${join(folder, "admin.json")}`;
    return (await execa(join(folder, "bin/kubectl"), [kubeconfig, ...words], { input })).stdout;
  };
  const list = async (what: string) => JSON.parse(await admin(`get ${what} --output=json`)).items;
  const leftovers = () => list("jobs,pods --all-namespaces --selector=slotune/server");
  const addNamespace = async (name: string) => {
    await admin(`create namespace ${name}`);
    await admin(["apply", `--namespace=${name}`, `--filename=${join(ROOT, "configs/kubernetes-role.yaml")}`]);
    await admin(`create rolebinding slotune --namespace=${name} --role=slotune --user=tuner`);
    await vi.waitUntil(async () => (await list(`serviceaccounts --namespace=${name}`)).length, {
      timeout: STARTUP_MS,
      interval: 500,
    });
  };

  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "kubernetes-"));
    const script = join(ROOT, "test/support/kubernetes/control-plane.mjs");
    const isolation = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"];
    plane = spawn("unshare", [...isolation, process.execPath, script, folder, PROGRAMS], {
      env: { PATH: [process.env.PATH, dirname(`${ip}`)].join(delimiter) },
      stdio: ["pipe", "pipe", "inherit"],
    });
    const [said] = await Promise.race([once(plane.stdout, "data"), once(plane, "exit")]);
    if (!`${said}`.startsWith("ready")) throw new Error("the control plane did not start");
    daemons = processesBeside(plane.pid);

    const kubectl = [
      ...["nsenter", `--target=${plane.pid}`, "--user", "--net", "--preserve-credentials"],
      ...[
        "env",
        "-i",
        `HOME=${folder}`,
        `KUBECONFIG=${join(folder, "tuner.json")}`,
        join(PROGRAMS, "kubectl"),
      ],
    ];
    mkdirSync(join(folder, "bin"));
    writeFileSync(join(folder, "bin/kubectl"), `#!/bin/sh\nexec ${shellLine(kubectl)} "$@"\n`, {
      mode: 0o755,
    });
    vi.stubEnv("PATH", [join(folder, "bin"), process.env.PATH].join(delimiter));
    await addNamespace("serving");
  }, STARTUP_MS);

  afterAll(async () => {
    vi.unstubAllEnvs();
    if (plane?.exitCode === null) {
      plane.stdin.end();
      await once(plane, "exit");
    }
    rmSync(folder, { recursive: true, force: true });
  });

  return {
    /** kubectl with every right. */
    admin,
    list,
    addNamespace,
    /** The Jobs and pods of trials, in every namespace. */
    leftovers,
    /** For the tests of cells that span nodes. */
    nodes: {
      leftovers: async () => [
        ...(await leftovers()),
        ...processesBeside(plane.pid).filter((pid) => !daemons.includes(pid)),
      ],
      killNode: () => killSecondNode(plane.pid),
      lost: /Job \S+ (?:had its container \S+ exit with code|had its pod deleted)|Node 1 \S+ of the cell was lost/,
    },
    /** What the fake engine noted of each launch. */
    launches: () => jsonLines(join(folder, "launches.jsonl")),
    /** The first truthy answer, asking no faster than kubectl can be run. */
    until: <Answer>(ask: () => Promise<Answer>) => vi.waitUntil(ask, { timeout: 100_000, interval: 400 }),
  };
}
