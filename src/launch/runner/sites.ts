/** Gives each process of a cell its ports and its GPUs on this host. */
import { isIPv6 } from "node:net";
import { range } from "es-toolkit";
import { nodeFlags } from "../../catalog/nodes.js";
import { gpusOf } from "../../domain/point.js";
import { offloads } from "../../domain/serving.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import { apiKeyOf, type Launch } from "../../engines/command.js";
import type { Environment } from "../../engines/placeholders.js";
import { type Process, partsOf, processesOf } from "../../engines/processes.js";
import { engineFor, isTemplate } from "../../engines/registry.js";
import { statedDevices } from "./gpus.js";
import type { ClusterNode, Job, Site } from "./mailbox.js";
import { LOOPBACK, reservePort } from "./port.js";

/** One process, ready to be spawned. */
export interface Placed extends Pick<Process, "role" | "argv" | "env"> {
  readonly site: Site;
  /** The same launch with its secrets by reference. */
  readonly shown: Launch;
}

/** One entry to each part of a cell, which is null where the part has no process on the node. */
export type Sites = readonly (Site | null)[];

/** `environment` fills the variables that the study refers to. */
function launchesAt(
  { engine, cell, spread }: Job,
  own: Sites,
  leads: Sites,
  environment?: Environment,
): Process[] {
  const siteAt = (index: number) => {
    const lead = leads[index] as Site;
    // All the ranks of a worker name the side port of its first.
    return { ...(own[index] ?? lead), sidePort: lead.sidePort, environment };
  };
  return processesOf(withTrialArgs(engine), cell, (_, index) => siteAt(index)).map((launch, index) => {
    const [node, lead, slot] = [own[index]?.node, leads[index]?.node, spread?.slots[index]];
    if (!node || !lead || !slot) return launch;
    const rank = { count: slot.count, rank: node.rank, head: lead.address, port: lead.port };
    return { ...launch, argv: [...launch.argv, ...nodeFlags(engine, launch.setup, rank)] };
  });
}

function withTrialArgs(engine: EngineConfig): EngineConfig {
  const { args = [] } = engine;
  const wanted = isTemplate(engine.kind) ? [] : (engineFor(engine.kind).forTrials?.args ?? []);
  return { ...engine, args: [...args, ...wanted.filter((word) => !args.includes(word))] };
}

/** The launch that was made at a site, for stopping it. */
export function launchAt({ engine, cell }: Job, site: Site): Launch | undefined {
  const launches = processesOf(engine, cell, () => ({ ...site, environment: process.env }));
  return launches.find(({ name }) => name === (site.part ?? "server"));
}

/** `here` is this host's place in a cell that spans nodes. */
export async function reserveSites(job: Job, name: string, here?: ClusterNode): Promise<Sites> {
  const { engine, cell, spread } = job;
  const devices = job.devices ?? statedDevices(process.env);
  const sites: (Site | null)[] = [];
  for (const [index, part] of partsOf(engine, cell).entries()) {
    const { first, count, firstGpu, gpus } = spread?.slots[index] ?? { ...part, first: 0, count: 1 };
    const rank = (here?.index ?? 0) - first;
    if (rank < 0 || rank >= count) {
      sites.push(null);
      continue;
    }
    const node = here && { ...here, rank, port: count > 1 && rank === 0 ? await reservePort() : undefined };
    const site = { host: LOOPBACK, port: await reservePort(), node };
    // Where nodes share a host, each still stops only its own processes.
    const suffix = rank > 0 ? `-${rank}` : "";
    if (part.role === "server") {
      sites.push({ ...site, name: name + suffix, devices: devices?.ids.join(",") });
      continue;
    }
    sites.push({
      ...site,
      ...(here && part.role !== "router" && reachableAt(here.address)),
      name: `${name}-${part.name}${suffix}`,
      part: part.name,
      sidePort: await reservePort(part.sidePort),
      devices: (devices?.ids ?? range(gpusOf(cell)).map(String)).slice(firstGpu, firstGpu + gpus).join(","),
      deviceVariable: devices?.variable,
    });
  }
  return sites;
}

/** A pair's workers and its router call each other from node to node. */
function reachableAt(address: string) {
  return { host: address, advertises: address, reachedAt: isIPv6(address) ? `[${address}]` : address };
}

/** The processes at this host's `own` sites. `leads` has the site of each part's first rank, on whichever node. */
export async function placeCell(job: Job, own: Sites, leads: Sites): Promise<Placed[]> {
  const { engine } = job;
  const [launches, shown] = [launchesAt(job, own, leads, process.env), launchesAt(job, own, leads)];
  const [keyVariable, key] = [
    engineFor(engine.kind).pairs?.keyVariable,
    apiKeyOf(launches[0] as Process, process.env),
  ];
  const routerKey = keyVariable && key ? { [keyVariable]: key } : {};
  const placed: Placed[] = [];
  for (const [index, launch] of launches.entries()) {
    const site = own[index];
    if (!site) continue;
    const added = await addedEnv(job, launch, site);
    const { argv, env } = shown[index] as Process;
    placed.push({
      ...launch,
      site,
      env: { ...launch.env, ...added, ...(launch.role === "router" && routerKey) },
      shown: { argv, env: { ...env, ...added } },
    });
  }
  return placed;
}

/** What a trial's launch adds to the cell's own. */
async function addedEnv(
  { engine, cell, workload, devices }: Job,
  { role, argv, env }: Process,
  { node }: Site,
) {
  const { sidePorts, forTrials, nodes } = engineFor(engine.kind);
  const added: Record<string, string> = {};
  if (role === "router") return added;
  if (role === "server" && devices) added[devices.variable] = devices.ids.join(",");
  const isUnset = (variable: string) => !(variable in env || variable in process.env);
  if (node && nodes && isUnset(nodes.addressVariable)) added[nodes.addressVariable] = node.address;
  for (const { variable, usual } of sidePorts?.(argv) ?? []) {
    if (isUnset(variable)) added[variable] = `${await reservePort(usual)}`;
  }
  // Resets open further routes on the server, so they are enabled only where one trial could warm the next.
  const carriesOver = offloads(cell) || workload.trace?.texts !== undefined;
  return carriesOver ? { ...forTrials?.resetEnv, ...added } : added;
}
