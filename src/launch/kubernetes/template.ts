/** The pod that trials copy, and the cluster that they run in. */
import { attempt, isNotNil } from "es-toolkit";
import type { Container } from "../../deployment/containers.js";
import { gpuResourceOf } from "../../deployment/devices.js";
import { type Manifest, manifestOf, readManifest } from "../../deployment/manifest.js";
import { containersNamed, type DeployedServer, findServer } from "../../deployment/server.js";
import { fieldAt } from "../../deployment/yaml-field.js";
import { InputError } from "../../domain/errors.js";
import type { LauncherConfig } from "../../domain/study-schema.js";
import { Kubectl } from "./kubectl.js";

export interface Template {
  /** With the context, the namespace and the image stated, so that a resumed run keeps to them. */
  readonly launcher: LauncherConfig;
  readonly container?: Container;
  /** Absent where the template has no command. */
  readonly server?: DeployedServer;
}

export async function settle(given: LauncherConfig): Promise<Template> {
  const { deployment, pod_template: path } = given;
  if (deployment !== undefined && path !== undefined)
    throw new InputError("both launcher.deployment and launcher.pod_template are given; keep one");
  const file = path === undefined ? undefined : templateIn(await readManifest(path), given.container);
  const stated = given.namespace ?? fieldAt(file?.container.owner, ["metadata", "namespace"]);
  const current = given.context && stated ? {} : await currentContext(given);
  const place = { context: given.context ?? current.context, namespace: stated ?? current.namespace };
  const launcher = { ...given, ...defined(place) };
  const copied =
    deployment === undefined ? file : templateIn(await fetched(deployment, launcher), given.container);
  return { ...copied, launcher: { ...defined({ image: copied?.container.fields.image }), ...launcher } };
}

const defined = (record: object) =>
  Object.fromEntries(
    Object.entries(record).flatMap(([key, value]) => (isNotNil(value) ? [[key, String(value)]] : [])),
  );

/** Empty with no kubeconfig, as in a pod, where kubectl takes the pod's own account and namespace. */
async function currentContext({
  context,
}: LauncherConfig): Promise<{ context?: string; namespace?: string }> {
  const { stdout } = await new Kubectl({ context }).run(["config", "view", "--minify", "--output=json"]);
  const current = attempt(() => JSON.parse(stdout).contexts[0])[1];
  return current ? { context: current.name, namespace: current.context.namespace ?? "default" } : {};
}

async function fetched(name: string, launcher: LauncherConfig): Promise<Manifest> {
  const resource = `deployment/${name.replace(/^deploy(?:ments?)?(?:\.apps)?\//, "")}`;
  const { failed, stdout, message } = await new Kubectl(launcher).run(["get", resource, "--output=yaml"]);
  if (!failed) return manifestOf(stdout, resource);
  throw new InputError(
    `kubectl cannot read ${resource} (${message}); check its name and --namespace, or give its file as --pod-template`,
  );
}

/** A template with no server's command has one container, or one with GPUs, or none at all. */
function templateIn(manifest: Manifest, name?: string): { container: Container; server?: DeployedServer } {
  const server = findServer(manifest, name);
  const all = containersNamed(manifest, name);
  const [container, other] = server ? [server.container] : all.length > 1 ? all.filter(gpuResourceOf) : all;
  if (!container || other) {
    const names = all.map((one) => one.name).join(", ");
    throw new InputError(
      `${manifest.path} has several containers (${names}); name the server's with --container`,
    );
  }
  if (container.format !== "kubernetes")
    throw new InputError(
      `${manifest.path} holds no plain pod, and a pod template is a Deployment or a pod; give it as --baseline`,
    );
  return { container, server };
}
