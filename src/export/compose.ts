import { InputError } from "../domain/errors.js";
import { gpusOf } from "../domain/point.js";
import { apiKeyOf } from "../engines/command.js";
import { variablesIn } from "../engines/placeholders.js";
import { VENDORS } from "../engines/vendors.js";
import type { Deployment } from "../report/analysis/deployment.js";
import {
  basisOf,
  type ContainerOptions,
  HUB_TOKEN,
  inOneContainer,
  PORT,
  PROBE_PERIOD_S,
  PROBE_TIMEOUT_S,
  STARTUP_S,
} from "./container.js";
import { type ExportedFile, yamlOf } from "./exported-file.js";

const HUB_CACHE = "/root/.cache/huggingface";

/** A pair's router serves clients that have no key, whatever its workers ask. */
function keysOf({ processes, launch }: Deployment): string[] {
  const key = processes.length === 1 ? apiKeyOf(launch) : undefined;
  return key ? [key] : [];
}

export function composeFile(deployment: Deployment, options: ContainerOptions): ExportedFile {
  const basis = basisOf(deployment, options);
  const { name, image, vendor, gpusPerNode, variables, notes } = basis;
  const count = gpusOf(deployment.setup);
  if (count > gpusPerNode) {
    throw new InputError(
      `this configuration takes ${count} GPUs, and Compose runs on one host, which has up to ${gpusPerNode}; use --format kubernetes`,
    );
  }
  const reference = (variable: string) => `\${${variable}}`;
  const { program, args, env } = inOneContainer(basis, deployment, reference);
  const { devices, groups } = VENDORS[vendor];
  const reservations = { devices: [{ driver: vendor, count, capabilities: ["gpu"] }] };
  const passedOn =
    deployment.processes.length > 1 ? variables.map((variable) => [variable, reference(variable)]) : [];
  const probe = `import urllib.request; urllib.request.urlopen("http://127.0.0.1:${PORT}/health")`;
  const keyVariables = variablesIn(keysOf(deployment));
  const isGuarded = keysOf(deployment).length > 0;
  // Compose would turn an unset variable into an empty key, with which the server asks for none.
  const required = keyVariables.map((variable) => [variable, `\${${variable}:?set it to the API key}`]);
  const service = {
    image,
    entrypoint: program,
    command: args,
    ports: [`${isGuarded ? "" : "127.0.0.1:"}${PORT}:${PORT}`],
    // Workers exchange tensors through shared memory, of which a container gets only 64 MB.
    ipc: "host",
    environment: Object.fromEntries([[HUB_TOKEN, `\${${HUB_TOKEN}:-}`], ...passedOn, ...required, ...env]),
    volumes: [`huggingface:${HUB_CACHE}`],
    ...(devices.length > 0 ? { devices, group_add: groups } : { deploy: { resources: { reservations } } }),
    healthcheck: {
      test: ["CMD", "python3", "-c", probe],
      interval: `${PROBE_PERIOD_S}s`,
      timeout: `${PROBE_TIMEOUT_S}s`,
      start_period: `${STARTUP_S}s`,
    },
    restart: "unless-stopped",
  };
  const access = isGuarded
    ? []
    : [
        "The server has no API key, so only this host can reach it. To serve others, give it --api-key, and remove 127.0.0.1 under ports.",
      ];
  return {
    notes: [...notes, ...access],
    body: yamlOf({ services: { [name]: service }, volumes: { huggingface: {} } }),
  };
}
