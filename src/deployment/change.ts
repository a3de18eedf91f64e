/**
 * Changes a server's flags and GPUs in its own file, or refuses. Each edit is made on the file as read anew, so no two
 * can collide. The result is then read back from its bytes: the server must get the wanted flags, and all else that
 * the file means must be as it was.
 */
import { isDeepStrictEqual } from "node:util";
import { attempt, differenceWith } from "es-toolkit";
import { InputError } from "../domain/errors.js";
import { type Cell, gpusOf } from "../domain/point.js";
import type { WrittenFlag } from "../engines/engine.js";
import { flagNameOf } from "../engines/flags.js";
import { readFlags } from "../engines/read-flags.js";
import { ENGINES } from "../engines/registry.js";
import type { Devices } from "./devices.js";
import { type Edit, fixed } from "./located.js";
import { bytesOf, decodeManifest, edited, type Manifest } from "./manifest.js";
import { commandOf, contentsOf, type DeployedServer, flagsOf, serverIn, serverOf } from "./server.js";
import { familyOf, groupFlags, isSameFlag, tunedFlags, wordsIn } from "./server-command.js";
import { unseenIn } from "./settings.js";
import { splitWords, textsOf } from "./words.js";
import type { Field } from "./yaml-field.js";

export interface Change {
  readonly flags: readonly WrittenFlag[];
  /** Every knob that is decided. One with no value is left to the engine's default, so its flag goes. */
  readonly knobs: Cell;
  /** Of one replica, and the most that one node has. Undefined leaves the layout alone. */
  readonly gpus?: { readonly total: number; readonly perNode: number };
}

/** Why the change cannot be made with certainty, and what would allow it. Both are clauses. */
export class Uncertain extends Error {
  constructor(
    cause: string,
    readonly remedy?: string,
  ) {
    super(cause);
  }
}

/** Far more than any command needs. */
const MOST_EDITS = 200;
const LAYOUT = ["tp", "pp", "dp"];
/** Flags that divide a server among nodes or devices by numbers of their own. */
const PLACING_FLAG = /^--(?:nnodes|data-parallel-(?:size-local|start-rank|rank)|device-ids)$/;

export const knobsIn = (server: DeployedServer): Cell =>
  readFlags(ENGINES[server.kind].flags, wordsIn(commandOf(server).flags));

/** False where a variable or a command that the file does not decide gives a part of the layout. */
function statesLayout(server: DeployedServer): boolean {
  const names = LAYOUT.map((knob) => flagNameOf(ENGINES[server.kind].flags, knob));
  return flagsOf(server).every(({ name, values }) => !names.includes(name) || /^\d+$/.test(`${values}`));
}

/** By its flags, or where they do not say, by the count that it asks for. */
export function gpusTakenBy(server: DeployedServer): number {
  const granted = statesLayout(server) ? undefined : server.devices[0]?.count;
  return granted ? granted * (server.container.nodes?.count ?? 1) : gpusOf(knobsIn(server));
}

export function changed(original: Manifest, name: string | undefined, change: Change): Manifest {
  const before = ranksIn(original, name);
  for (const server of before) refuseUnseen(server, change);
  const layout = layoutOf(before[0] as DeployedServer, change);
  const readBack = (manifest: Manifest) => {
    const [error, ranks] = attempt(() =>
      ranksIn(decodeManifest(bytesOf(manifest), manifest.path, manifest.dotEnv), name),
    );
    if (ranks) return ranks;
    throw error instanceof InputError
      ? new Uncertain("the command cannot be changed as it is written")
      : error;
  };

  let [manifest, ranks] = [original, before];
  for (const seen = new Set<string>(); ; seen.add(manifest.text)) {
    const edit = nextEdit(ranks, manifest, change, layout);
    if (!edit) break;
    manifest = edited(manifest, edit);
    if (seen.has(manifest.text) || seen.size > MOST_EDITS)
      throw new Uncertain("the command cannot be changed as it is written");
    ranks = readBack(manifest);
  }
  for (const [i, server] of ranks.entries()) {
    refuseUnseen(server, change);
    refuseWrongFlags(server, change);
    refuseSideEffects(before[i] as DeployedServer, server, change);
  }
  const owned = [...before, ...ranks].flatMap(ownedBy);
  if (!isDeepStrictEqual(restOf(original, owned), restOf(manifest, owned)))
    throw new Uncertain(
      "another part of the file shares this server's command or GPUs through an anchor or a ConfigMap",
    );
  return manifest;
}

/** The server, and then its commands on other nodes. */
function ranksIn(manifest: Manifest, name?: string): DeployedServer[] {
  const server = serverIn(manifest, name);
  const workers = (server.container.workers ?? []).flatMap((worker) => serverOf(worker, manifest) ?? []);
  return [server, ...workers.filter(({ program, container }) => program ?? container.engine)];
}

function refuseUnseen(server: DeployedServer, change: Change): void {
  const { kind, alternatives, settings } = server;
  if (alternatives.length > 0)
    throw new Uncertain(`the script has ${alternatives.length + 1} commands that start a server`);
  const [stray] = settings.flatMap((section) => section.stray ?? []);
  if (stray !== undefined)
    throw new Uncertain(`the word "${stray}" is neither a flag, a flag's value nor the model`);
  const config = flagsOf(server).find(({ name }) => name === "--config");
  if (config)
    throw new Uncertain(`more of the server's settings are in ${config.values[0]}`, "patch that file");
  for (const { text, origins } of settings.flatMap(({ unseen }) => unseen ?? [])) {
    const holds = origins[0]?.holds;
    const possible = splitWords(fixed(holds ?? ""));
    const decided = decidedAmong(server, groupFlags(kind, textsOf(possible)).flags, change)[0];
    if (decided)
      throw new Uncertain(`${text} may hold ${decided.name}, on a condition that the file does not decide`);
    if (holds === undefined || unseenIn(kind, possible, true).length > 0)
      throw new Uncertain(
        `${text} may hold flags, and the file does not state its value`,
        "write its flags out",
      );
  }
}

/** Those of `flags` on which the change has a say. */
function decidedAmong<Flag extends WrittenFlag>(
  { kind }: DeployedServer,
  flags: readonly Flag[],
  change: Change,
): Flag[] {
  const tuned: readonly WrittenFlag[] = tunedFlags({ kind, flags }, change.knobs);
  const isWanted = (flag: Flag) =>
    change.flags.some(
      ({ name }) => name === flag.name || (!name.includes(".") && familyOf({ name }) === familyOf(flag)),
    );
  return flags.filter((flag) => tuned.includes(flag) || isWanted(flag));
}

/** The same flag, or a switch's other form. */
const isRival = (a: WrittenFlag, b: WrittenFlag) =>
  a.name === b.name || (a.values.length === 0 && !b.name.includes(".") && familyOf(a) === familyOf(b));

/** It says only what the engine does anyway. */
function isDefault({ kind }: DeployedServer, flag: WrittenFlag): boolean {
  const [stated, defaults] = [
    Object.entries(readFlags(ENGINES[kind].flags, flag.words)),
    ENGINES[kind].defaults(),
  ];
  return stated.length > 0 && stated.every(([knob, value]) => defaults[knob] === value);
}

function staleAmong<Flag extends WrittenFlag>(
  server: DeployedServer,
  flags: readonly Flag[],
  change: Change,
): Flag[] {
  const isReplaced = (flag: Flag) => change.flags.some((wanted) => isRival(wanted, flag));
  return decidedAmong(server, flags, change).filter((flag) => !isReplaced(flag) && !isDefault(server, flag));
}

/** Of two flags with one name, the last counts. A layout of 1 need not be written. */
function receives(server: DeployedServer, wanted: WrittenFlag): boolean {
  const certain = server.settings.flatMap(({ flags, reachesEngine }) => (reachesEngine ? [] : flags));
  const last = certain.findLast((flag) => isRival(wanted, flag));
  if (last) return isSameFlag(last, wanted);
  const knobs = readFlags(ENGINES[server.kind].flags, wanted.words);
  return (
    LAYOUT.some((knob) => knobs[knob] === 1) &&
    flagsOf(server).every((flag) => flag.name !== wanted.name || isSameFlag(flag, wanted))
  );
}

function firstEdit<Item>(items: readonly Item[], editOf: (item: Item) => Edit | undefined): Edit | undefined {
  return items.reduce<Edit | undefined>((edit, item) => edit ?? editOf(item), undefined);
}

function flagEdit(server: DeployedServer, change: Change): Edit | undefined {
  const { settings } = server;
  const all = settings.flatMap(({ flags }) => flags);
  const setting = firstEdit(change.flags, (wanted) => {
    const differing = all.filter((flag) => isRival(wanted, flag) && !isSameFlag(flag, wanted));
    const inPlace = firstEdit(differing, (flag) => flag.change(wanted));
    if (inPlace || receives(server, wanted)) return inPlace;
    // A flag that cannot be changed is overridden by a later one, once.
    const lastAt = settings.findLastIndex(({ flags }) => flags.some((flag) => differing.includes(flag)));
    const open = settings.slice(Math.max(0, lastAt)).filter(({ flags }) => {
      const last = flags.findLast((flag) => isRival(wanted, flag));
      return !last || !isSameFlag(last, wanted);
    });
    return firstEdit(open, (section) => section.add(wanted));
  });
  return setting ?? firstEdit(staleAmong(server, all, change), (flag) => flag.remove());
}

interface Layout {
  readonly nodes: number;
  readonly gpusPerNode: number;
}

/** Undefined where the server's GPUs stay as they are. */
function layoutOf(server: DeployedServer, { gpus, flags }: Change): Layout | undefined {
  if (!gpus) return undefined;
  const { nodes = { count: 1 } } = server.container;
  const [was, is] = [knobsIn(server), readFlags(ENGINES[server.kind].flags, wordsIn(flags))];
  const placing = flagsOf(server).find(
    ({ name, values }) =>
      PLACING_FLAG.test(name) && !(name === "--nnodes" && /^(?:1|\$\{LWS_GROUP_SIZE\})$/.test(`${values}`)),
  );
  const size = server.devices.find(({ ids }) => !ids)?.count ?? gpus.perNode;
  // With Ray, a server takes GPUs from pods that its own file need not show.
  const isOnRay = flagsOf(server).some(
    ({ name, values }) => name.endsWith("-backend") && values[0] === "ray",
  );
  const isSpread = nodes.count !== 1 || placing !== undefined || (isOnRay && size < gpusOf(was));
  if (!isSpread && gpus.total <= gpus.perNode) return { nodes: 1, gpusPerNode: gpus.total };
  if (statesLayout(server) && LAYOUT.every((knob) => (was[knob] ?? 1) === (is[knob] ?? 1))) return undefined;
  // Pods keep their size while the server needs several.
  const count = Math.ceil(gpus.total / (isSpread ? size : gpus.perNode));
  if (!placing && gpus.total % count === 0 && (count === nodes.count || nodes.field))
    return { nodes: count, gpusPerNode: gpus.total / count };
  const remedy = "export a new file with --format kubernetes";
  if (!isSpread) throw new Uncertain(`${gpus.total} GPUs take several nodes, and the file has one`, remedy);
  const how = placing
    ? `places the server by ${placing.name}`
    : "divides the server among several nodes or bundles";
  throw new Uncertain(`the file ${how}, and the recommendation has another layout`, remedy);
}

function nextEdit(
  ranks: readonly DeployedServer[],
  manifest: Manifest,
  change: Change,
  layout?: Layout,
): Edit | undefined {
  const [{ container }] = ranks as [DeployedServer];
  if (layout && container.nodes?.field && container.nodes.count !== layout.nodes)
    return container.nodes.field.set(layout.nodes);
  const workers = (container.workers ?? []).flatMap(({ devices }) => devices);
  const resize = (devices: Devices) => {
    if (!layout || devices.count === layout.gpusPerNode) return undefined;
    const edit = devices.resize?.(layout.gpusPerNode);
    if (edit || devices.ids) return edit;
    throw new Uncertain(`${devices.name} cannot be changed as ${manifest.path} writes it`);
  };
  return (
    firstEdit(ranks, (server) => flagEdit(server, change)) ??
    firstEdit([...ranks.flatMap(({ devices }) => devices), ...workers], resize)
  );
}

function refuseWrongFlags(server: DeployedServer, change: Change): void {
  const wrong =
    staleAmong(server, flagsOf(server), change)[0] ??
    change.flags.find((wanted) => !receives(server, wanted));
  if (!wrong) return;
  const isWritten = flagsOf(server).some((flag) => isRival(wrong, flag));
  throw new Uncertain(
    isWritten
      ? `${wrong.name} comes from a variable that holds several flags, or from another place that a patch may not change`
      : `the file has no place for ${wrong.name} that is certain to reach the server`,
  );
}

function refuseSideEffects(before: DeployedServer, after: DeployedServer, change: Change): void {
  const others = (server: DeployedServer) => {
    const [flags, decided] = [flagsOf(server), decidedAmong(server, flagsOf(server), change)];
    return flags
      .filter((flag) => !decided.includes(flag) && !isDefault(server, flag))
      .map(({ words }) => words.join(" "));
  };
  const [was, is] = [others(before), others(after)];
  if (commandOf(before).model !== commandOf(after).model)
    throw new Uncertain("the model would become the value of the flag before it", "put the model first");
  const moved = [...was, ...is].find((flag) => was.includes(flag) !== is.includes(flag));
  if (moved) throw new Uncertain(`the edit would also change ${moved.replace(/[= ].*/s, "")}`);
  // A command may go, with the `$(…)` whose output a flag took.
  if (differenceWith(after.neighbours, before.neighbours, isDeepStrictEqual).length > 0)
    throw new Uncertain("another command of the script uses the same words or variables");
}

function ownedBy({ container }: DeployedServer): Field[] {
  return [container, ...(container.workers ?? [])].flatMap(({ owned, devices, nodes }) =>
    [...owned, ...devices.map(({ field }) => field), nodes?.field].filter((field) => field !== undefined),
  );
}

/** Every value of the file's YAML, by its place, but for those in the `owned` fields. */
function restOf(manifest: Manifest, owned: readonly Field[]): Map<string, unknown> {
  const ids = new Set(owned.map(({ id }) => id));
  const valuesIn = (field: Field): [string, unknown][] => {
    if (ids.has(field.id) || !field.exists) return [];
    if (field.text === undefined) return field.children.flatMap(valuesIn);
    const holdsOwned = owned.some(({ id }) => id.startsWith(`${field.id}/`));
    return holdsOwned ? field.documents().flatMap(valuesIn) : [[field.id, field.value]];
  };
  return new Map(contentsOf(manifest).documents.flatMap(valuesIn));
}
