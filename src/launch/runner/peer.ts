/** The connection between the head's runner and the runner on another node of its cell: lines of JSON, over TCP. */
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { attempt, noop } from "es-toolkit";
import type { Setup } from "../../domain/point.js";
import type { Exit } from "./diagnose.js";
import type { Hardware } from "./hardware-check.js";
import type { Placed, Sites } from "./sites.js";

const BEAT_MS = 10_000;
/** A machine that loses power closes no connection. */
const SILENCE_MS = 60_000;

/** What a launcher tells each runner of a cell that spans nodes. Only the head needs an address. */
export const NODE_VARIABLES = {
  index: "SLOTUNE_NODE_INDEX",
  name: "SLOTUNE_NODE_NAME",
  address: "SLOTUNE_NODE_ADDRESS",
} as const;

export const ownNode = () => ({
  index: Number(process.env[NODE_VARIABLES.index]),
  name: `${process.env[NODE_VARIABLES.name]}`,
});

export interface Greeting {
  readonly token: string;
  readonly index: number;
  readonly name: string;
  /** The head's own name may be loopback on the head, so it takes the address by which it was reached. */
  readonly headAddress: string;
  readonly hardware: Hardware;
  readonly sites: Sites;
}

/** Each node writes its own commands from the cell, so no command and no secret is sent. */
export type Order =
  { readonly to: "start"; readonly cell: Setup; readonly leads: Sites } | { readonly to: "stop" | "answer" };

/** Orders are carried out in turn, and each gets one `done`. */
export type Report =
  | { readonly greeting: Greeting }
  | { readonly done: readonly Omit<Placed, "argv" | "env">[] }
  | { readonly of: string; readonly said: string }
  | { readonly of: string; readonly exit: Exit }
  /** Sent at once, while `exit` waits for the last output. */
  | { readonly of: string; readonly died: true };

export class Peer<Heard, Said> {
  /** Aborts when the other side is gone. */
  readonly closed: AbortSignal;

  constructor(
    private readonly socket: Socket,
    hear: (message: Heard) => void,
  ) {
    const closing = new AbortController();
    this.closed = closing.signal;
    const watchdog = setTimeout(() => this.close(), SILENCE_MS);
    const beat = setInterval(() => socket.write("\n"), BEAT_MS);
    socket.setNoDelay().on("data", () => watchdog.refresh());
    socket.on("error", noop).on("close", () => {
      clearTimeout(watchdog);
      clearInterval(beat);
      closing.abort();
    });
    createInterface({ input: socket })
      .on("error", noop)
      .on("line", (line) => {
        const [, message] = attempt(() => JSON.parse(line));
        if (message instanceof Object) hear(message);
      });
  }

  say(message: Said): void {
    this.socket.write(`${JSON.stringify(message)}\n`);
  }

  close(): void {
    this.socket.destroy();
  }
}
