/** The other nodes of a cell, as the head's runner sees them. It starts nothing until all of them have joined it. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { PassThrough } from "node:stream";
import { memoize, range, sortBy } from "es-toolkit";
import type { Failure } from "../../domain/measurer.js";
import type { Setup } from "../../domain/point.js";
import { type Exit, failure } from "./diagnose.js";
import type { EngineProcess } from "./engine-process.js";
import type { Mailbox } from "./mailbox.js";
import { type Greeting, NODE_VARIABLES, type Order, Peer, type Report } from "./peer.js";
import type { ServerLog } from "./server-log.js";
import type { Placed, Sites } from "./sites.js";
import { waitFor } from "./wait.js";

/** The nodes are handed over together, so they differ only by their set-up. */
export const JOIN_MINUTES = 15;

type Done = Extract<Report, { done: unknown }>["done"];

export class Follower {
  readonly greeting: Promise<Greeting>;
  private readonly peer: Peer<Report, Order>;
  private readonly waiting: ((done: Done) => void)[] = [];
  /** Until then it may be a stranger, and only its greeting is heard. */
  private hasOrders = false;
  /** By the name of a site. What a process says is kept until its log follows it. */
  private readonly remote = memoize((_name: string) => ({
    output: new PassThrough(),
    death: new AbortController(),
    exit: deferred<Exit>(),
  }));

  constructor(socket: Socket) {
    const greeting = deferred<Greeting>();
    this.greeting = greeting.promise;
    this.peer = new Peer(socket, (report) => {
      if ("greeting" in report) greeting.resolve(report.greeting);
      else if (!this.hasOrders) return;
      else if ("done" in report) this.waiting.shift()?.(report.done);
      else if ("said" in report) this.remote(report.of).output.write(report.said);
      else if ("exit" in report) this.remote(report.of).exit.resolve(report.exit);
      else this.remote(report.of).death.abort(performance.now());
    });
    this.lost.addEventListener("abort", () => {
      for (const resolve of this.waiting.splice(0)) resolve([]);
    });
  }

  get lost(): AbortSignal {
    return this.peer.closed;
  }

  /** Gives the processes that the node has spawned, with their secrets by reference. */
  async start(cell: Setup, leads: Sites): Promise<Placed[]> {
    return (await this.order({ to: "start", cell, leads })).map((placed) => ({ ...placed, ...placed.shown }));
  }

  /** Resolves once the node has carried it out, or is lost. */
  order(order: Order): Promise<Done> {
    if (this.lost.aborted) return Promise.resolve([]);
    this.hasOrders = true;
    this.peer.say(order);
    return new Promise((resolve) => this.waiting.push(resolve));
  }

  attach({ site }: Placed, log: ServerLog): EngineProcess {
    const { output, death, exit } = this.remote(site.name);
    log.follow(output);
    const lose = () => {
      death.abort(performance.now());
      exit.resolve({ how: "lost its node" });
    };
    if (this.lost.aborted) lose();
    this.lost.addEventListener("abort", lose);
    return { died: death.signal, exit: exit.promise, processes: () => [] };
  }

  close(): void {
    this.peer.close();
  }
}

export interface Joined extends Greeting {
  readonly follower: Follower;
}

/** The port is open only until they have all joined, and only those who can read the mailbox may join. */
export async function gather(
  mailbox: Mailbox,
  nodes: number,
  signal: AbortSignal,
): Promise<Joined[] | Failure> {
  const token = randomUUID();
  const callers = new Set<Follower>();
  const joined = new Map<number, Joined>();
  const server = createServer(async (socket) => {
    const follower = new Follower(socket);
    callers.add(follower);
    const greeting = await follower.greeting;
    if (greeting?.token !== token) return;
    callers.delete(follower);
    joined.set(greeting.index, { ...greeting, follower });
  });
  await once(server.listen(0), "listening");
  const missing = () => range(1, nodes).filter((index) => !joined.has(index));
  try {
    const { port } = server.address() as AddressInfo;
    mailbox.invite({ host: `${process.env[NODE_VARIABLES.address]}`, port, token });
    await waitFor(() => missing().length === 0, { timeoutMs: JOIN_MINUTES * 60_000, signal });
  } finally {
    server.close();
    for (const stranger of callers) stranger.close();
  }
  if (missing().length === 0) return sortBy([...joined.values()], ["index"]);
  return failure(
    "infrastructure",
    `Node ${missing()[0]} did not join the head within ${JOIN_MINUTES} minutes, so nothing was started. Check that the nodes may connect to each other on any port.`,
  );
}

export function lostNode({ index, name }: Joined): Failure {
  return failure("infrastructure", `Node ${index} (${name}) of the cell was lost.`);
}

/** `Promise.withResolvers` needs Node 22. */
function deferred<Value>() {
  let resolve = (_value: Value) => {};
  const promise = new Promise<Value>((given) => (resolve = given));
  return { promise, resolve };
}
