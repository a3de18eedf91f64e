/** The processes that serve a cell: one server, or the workers of a prefill/decode pair and their router. */
import { range } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { canonical } from "../domain/knobs.js";
import { gpusOf, type Setup, setupOf } from "../domain/point.js";
import { isPair, SIDES, type Side, workerOf, workersOn } from "../domain/serving.js";
import type { EngineConfig } from "../domain/study-schema.js";
import { type Launch, launchOf, type Placement, wordsOf } from "./command.js";
import type { Pairs } from "./engine.js";
import { fill, placeholdersIn } from "./placeholders.js";
import { fixedKnobsOf } from "./read-flags.js";
import { engineFor, isTemplate } from "./registry.js";
import { VENDORS, vendorOf } from "./vendors.js";

export type Role = "server" | Side | "router";

export interface Part {
  readonly role: Role;
  /** Unique within the cell: `server`, `prefill-1`, `decode-2`, `router`. */
  readonly name: string;
  readonly gpus: number;
  /** Its GPUs follow this many others of the cell's. */
  readonly firstGpu: number;
  /** As an ordinary cell. */
  readonly setup: Setup;
  /** The second port of a pair's member, where it has the host to itself. A worker takes one more for each rank. */
  readonly sidePort?: number;
}

export interface Process extends Part, Launch {
  readonly placement: Placement;
}

/** A connector adds its rank to the port that it is given, and a host has at most 16 GPUs. */
export const SIDE_PORT_STEP = 20;
/** Where both engines' routers serve their own metrics. */
const ROUTER_SIDE_PORT = 29_000;
const [USUAL_PORT, FIRST_WORKER_PORT] = [8000, 8100];

/** A template that takes `{prefill_workers}` starts the whole pair itself. */
function pairsOf(config: EngineConfig, setup: Setup): Pairs | undefined {
  if (!isPair(setup) || placeholdersIn(wordsOf(config)).includes("prefill_workers")) return undefined;
  const { pairs, title } = engineFor(config.kind);
  if (pairs && !isTemplate(config.kind)) return pairs;
  throw new InputError(
    `slotune cannot start a prefill/decode pair of ${pairs ? "a command template" : title}; ` +
      "start it from an engine.command that takes {prefill_workers}, or yourself, and measure it with --url",
  );
}

/** Workers first, then the router. */
export function partsOf(config: EngineConfig, setup: Setup): Part[] {
  const pairs = pairsOf(config, setup);
  if (!pairs) return [{ role: "server", name: "server", gpus: gpusOf(setup), firstGpu: 0, setup }];
  const sidePort = pairs.sidePort({ kv_connector: fixedKnobsOf(config).kv_connector, ...setup }, config);
  const parts: Part[] = [];
  let firstGpu = 0;
  for (const role of SIDES) {
    const worker = workerOf(canonical(setup), role);
    for (const number of range(1, workersOn(setup, role) + 1)) {
      parts.push({
        role,
        name: `${role}-${number}`,
        gpus: gpusOf(worker),
        firstGpu,
        setup: worker,
        sidePort,
      });
      firstGpu += gpusOf(worker);
    }
  }
  return [...parts, { role: "router", name: "router", gpus: 0, firstGpu, setup, sidePort: ROUTER_SIDE_PORT }];
}

/** All on one host, with clients reaching the cell at port 8000 of `host`. */
export function onOneHost(host = "127.0.0.1") {
  return ({ role, name, gpus, firstGpu, sidePort = 0 }: Part, index: number): Placement => {
    if (role === "server") return { host, port: USUAL_PORT };
    if (role === "router") return { host, port: USUAL_PORT, sidePort };
    return {
      host: "127.0.0.1",
      port: FIRST_WORKER_PORT + index,
      sidePort: sidePort + SIDE_PORT_STEP * index,
      name: `llm-${name}`,
      devices: range(firstGpu, firstGpu + gpus).join(","),
    };
  };
}

/** A worker with `devices` is narrowed to them through its environment. */
export function processesOf(config: EngineConfig, setup: Setup, place = onOneHost()): Process[] {
  const pairs = pairsOf(config, setup);
  const placed = partsOf(config, setup).map((part, index) => ({ ...part, placement: place(part, index) }));
  const on = (side: Side) =>
    placed
      .filter(({ role }) => role === side)
      .map(({ placement: { host, reachedAt = host, port, sidePort } }) => ({
        url: `http://${reachedAt}:${port}`,
        sidePort,
      }));

  return placed.map((part) => {
    const { role, placement } = part;
    if (!pairs || role === "server") return { ...part, ...launchOf(config, setup, placement) };
    const stated = { ...part.setup, kv_connector: setup.kv_connector ?? fixedKnobsOf(config).kv_connector };
    if (role === "router") {
      const argv = [
        ...routerProgram(config, pairs, placement),
        ...routerArgs(pairs, stated, config, placement, on),
      ];
      // The router runs in the workers' environment, less what differs between them.
      const shared = Object.entries(config.env ?? {}).filter(
        ([, word]) => placeholdersIn([word]).length === 0,
      );
      const env = Object.fromEntries(
        shared.map(([name, word]) => [name, fill(word, String, placement.environment)]),
      );
      return { ...part, argv, env };
    }
    const worker = pairs.worker(role, stated, config, placement);
    const launch = launchOf(config, worker.setup, placement);
    const narrowed = placement.devices && {
      [placement.deviceVariable ?? VENDORS[vendorOf(setup.gpu)].variable]: placement.devices,
    };
    return { ...part, ...launch, env: { ...launch.env, ...narrowed, ...worker.env } };
  });
}

function routerProgram({ router }: EngineConfig, pairs: Pairs, { environment }: Placement): string[] {
  return (router ?? pairs.router).map((word) => fill(word, (name) => `{${name}}`, environment));
}

/** The two engines' routers share these flags. Retries are off, so that a failed request counts as one. */
function routerArgs(
  pairs: Pairs,
  setup: Setup,
  config: EngineConfig,
  { host, port, sidePort = ROUTER_SIDE_PORT }: Placement,
  on: (side: Side) => { url: string; sidePort?: number }[],
): string[] {
  const { args, takesSidePort } = pairs.routing(setup, config);
  return [
    ...args,
    ...on("prefill").flatMap((worker) => [
      "--prefill",
      worker.url,
      ...(takesSidePort ? [worker.sidePort ?? "none"] : []),
    ]),
    ...on("decode").flatMap(({ url }) => ["--decode", url]),
    ...["--policy", "round_robin", "--disable-retries"],
    ...["--worker-startup-timeout-secs", 1800, "--worker-startup-check-interval", 1],
    ...["--prometheus-host", host, "--prometheus-port", sidePort, "--host", host, "--port", port],
  ].map(String);
}

/** The space in /dev/shm that the host tiers of a cell take. In a pair, only the prefill workers have one. */
export function sharedMemoryGibOf(config: EngineConfig, setup: Setup): number {
  const cell: Setup = { ...setupOf(fixedKnobsOf(config)), ...setup };
  const [worker, count] = isPair(cell) ? [workerOf(cell, "prefill"), workersOn(cell, "prefill")] : [cell, 1];
  return count * (engineFor(config.kind).sharedMemoryGib?.(worker) ?? 0);
}
