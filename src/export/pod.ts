/** The pod and the Service that Kubernetes exports are made of. */
import { uniq } from "es-toolkit";
import { VENDORS } from "../engines/vendors.js";
import {
  type Basis,
  type commandFor,
  HUB_TOKEN,
  PORT,
  PROBE_PERIOD_S,
  PROBE_TIMEOUT_S,
  STARTUP_S,
} from "./container.js";

export interface Workload extends ReturnType<typeof commandFor> {
  readonly name: string;
  readonly gpus: number;
  /** It answers HTTP, which the other nodes of a server do not. */
  readonly serves: boolean;
}

export const POD_IP = "POD_IP";
export const reference = (name: string) => `$(${name})`;

export const metadataOf = (name: string, namespace?: string) => ({ name, namespace, labels: { app: name } });

export function serviceOf(name: string, namespace: string | undefined, spec: object) {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: metadataOf(name, namespace),
    spec: { ...spec, ports: [{ name: "http", port: PORT, targetPort: PORT }] },
  };
}

export function podOf(
  { name: secret, image, vendor, variables }: Basis,
  workload: Workload,
  hasPeers: boolean,
) {
  const { name, program, args, env, gpus, serves } = workload;
  const probe = (failureThreshold: number) => ({
    httpGet: { path: "/health", port: PORT },
    periodSeconds: PROBE_PERIOD_S,
    timeoutSeconds: PROBE_TIMEOUT_S,
    failureThreshold,
  });
  const fromSecret = uniq([HUB_TOKEN, ...variables]).map((key) => ({
    name: key,
    valueFrom: { secretKeyRef: { name: secret, key, optional: !variables.includes(key) } },
  }));
  const ownAddress = hasPeers
    ? [{ name: POD_IP, valueFrom: { fieldRef: { fieldPath: "status.podIP" } } }]
    : [];
  // `NAME: ${NAME}` only passes a variable on, which the secret already does.
  const stated = env
    .filter(([key, value]) => value !== reference(key))
    .map(([key, value]) => ({ name: key, value }));
  const container = {
    name,
    image,
    command: program,
    args,
    env: [...fromSecret, ...ownAddress, ...stated],
    ...(serves && { ports: [{ containerPort: PORT }] }),
    ...(gpus > 0 && { resources: { limits: { [VENDORS[vendor].resource]: gpus } } }),
    volumeMounts: [{ name: "shm", mountPath: "/dev/shm" }],
    ...(serves && {
      startupProbe: probe(STARTUP_S / PROBE_PERIOD_S),
      readinessProbe: probe(3),
      livenessProbe: probe(6),
    }),
  };
  return {
    enableServiceLinks: false,
    containers: [container],
    volumes: [{ name: "shm", emptyDir: { medium: "Memory" } }],
  };
}
