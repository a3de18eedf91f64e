/** The runner on a node other than the head. It runs its share of the cell for the head, and ends when the head does. */
import { once } from "node:events";
import { connect } from "node:net";
import { codeOf } from "../../domain/errors.js";
import { redact } from "../../io/secrets.js";
import { type EngineProcess, spawnEngine, stopEngine } from "./engine-process.js";
import { JOIN_MINUTES } from "./followers.js";
import { checkHardware } from "./hardware-check.js";
import type { Job, Mailbox, Site } from "./mailbox.js";
import { type Order, ownNode, Peer, type Report } from "./peer.js";
import { ServerLog } from "./server-log.js";
import { placeCell, reserveSites } from "./sites.js";
import { waitFor } from "./wait.js";

const POLL_MS = 200;

export async function follow(
  mailbox: Mailbox,
  given: Job,
  secrets: readonly string[],
  signal: AbortSignal,
): Promise<void> {
  const hardware = await checkHardware(given, signal);
  const timeoutMs = JOIN_MINUTES * 60_000;
  const invitation = await waitFor(() => mailbox.invitation(), { everyMs: POLL_MS, timeoutMs, signal });
  if (!invitation) throw new Error(`the head did not start within ${JOIN_MINUTES} minutes`);
  const { host, port, token } = invitation;
  // A node that is told to end hangs up first, so that the head does not blame the cell for what follows.
  const socket = connect({ host, port, signal });
  await once(socket, "connect").catch((error) => {
    throw new Error(
      `cannot reach the head at ${host}, port ${port} (${codeOf(error)}); let the cell's nodes connect to each other on any port`,
    );
  });
  const [node, headAddress] = [ownNode(), `${socket.remoteAddress}`];
  const sites = await reserveSites(given, mailbox.name, { ...node, address: `${socket.localAddress}` });

  let job = given;
  const running: { site: Site; process: EngineProcess }[] = [];
  const stop = () =>
    Promise.all(
      running.splice(0).map(async ({ site, process }) => {
        const problem = await stopEngine(job, site, process.processes());
        if (problem)
          console.error(redact(`The server may still be running on ${node.name}: ${problem}.`, secrets));
        else await process.exit;
      }),
    );

  async function carryOut(order: Order): Promise<void> {
    if (order.to === "stop") await stop();
    if (order.to !== "start") return peer.say({ done: [] });
    job = { ...given, cell: order.cell };
    const placed = await placeCell(job, sites, order.leads);
    for (const one of placed) {
      const of = one.site.name;
      const log = new ServerLog(secrets, (lines) => peer.say({ of, said: `${lines.join("\n")}\n` }));
      const process = spawnEngine(one, job.cwd, log);
      process.died.addEventListener("abort", () => peer.say({ of, died: true }));
      void process.exit.then((exit) => peer.say({ of, exit }));
      running.push({ site: one.site, process });
    }
    peer.say({ done: placed.map(({ role, site, shown }) => ({ role, site, shown })) });
  }

  let orders = Promise.resolve();
  const peer = new Peer<Order, Report>(socket, (order) => {
    orders = orders.then(() => carryOut(order));
    orders.catch(() => peer.close());
  });
  peer.say({ greeting: { token, ...node, headAddress, hardware, sites } });
  // Workers that leave their parent are found only if they were seen before it died.
  const isOver = () => {
    for (const { process } of running) process.processes();
    return socket.destroyed;
  };
  await waitFor(isOver, { everyMs: 10 * POLL_MS });
  await orders.finally(stop);
}
