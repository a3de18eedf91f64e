/** Launches servers on this host, each under a runner that lives and dies with the tuner. */

import { spawn } from "node:child_process";
import { once, sum } from "es-toolkit";
import { InputError, messageOf } from "../../domain/errors.js";
import type { Measurer, Server } from "../../domain/measurer.js";
import { gpusOf, type Setup } from "../../domain/point.js";
import { engineEnv } from "../../engines/command.js";
import { checkCell, failedServer, jobOf, type LiveOptions, RUNNER_SCRIPT } from "../launcher.js";
import { listCards } from "../runner/cards.js";
import { failure } from "../runner/diagnose.js";
import { type Devices, GpuPool, type Lease } from "../runner/gpus.js";
import { coreShortage, coresFor } from "../runner/hardware-check.js";
import { Mailbox } from "../runner/mailbox.js";
import { identify } from "../runner/processes.js";
import { waitFor } from "../runner/wait.js";
import { chooseDevices } from "./devices.js";
import { clearAway, clearLeftovers } from "./leftovers.js";

interface LocalServer extends Server {
  /** Resolves when the server is ready, or has failed to start. */
  started(signal: AbortSignal): Promise<unknown>;
}

/** Refuses at once a host whose GPUs are busy or of another kind, before a run directory is written. */
export async function checkedLocalMeasurer(options: LiveOptions): Promise<Measurer> {
  const measurer = localMeasurer(options);
  await measurer.prepare();
  return measurer;
}

export function localMeasurer(options: LiveOptions): Measurer & { prepare(): Promise<unknown> } {
  const { engine, trial, directory } = options;
  const environment = { ...process.env, ...engineEnv(engine, process.env) };
  if (trial?.api_key_env && !environment[trial.api_key_env]) {
    // The name is not repeated, in case it is the key itself.
    throw new InputError(
      "trial.api_key_env does not name a variable that is set; export the key under that name",
    );
  }
  /** With the cores that each needs. */
  const servers = new Map<Server, number>();
  let hasToldOfCores = false;

  const prepare = once(async () => {
    // An interrupted run's server may still hold the GPUs.
    await clearLeftovers(options);
    const devices = await chooseDevices(environment, options);
    return { devices, pool: new GpuPool(devices.ids), hasCards: (await listCards(devices.ids)).length > 0 };
  });

  /** Each runner counts only its own server, while all that run side by side share this host's cores. */
  function tellOfCores(cell: Setup): void {
    const shortage = coreShortage(coresFor(cell) + sum([...servers.values()]));
    if (shortage && !hasToldOfCores) options.notify?.(shortage);
    hasToldOfCores ||= shortage !== undefined;
  }

  function launch(cell: Setup, devices: Devices, lease: Lease): LocalServer {
    const mailbox = Mailbox.create(directory, {
      ...jobOf("local", options, cell),
      devices: lease.ids.length > 0 ? { ...devices, ids: lease.ids } : undefined,
      tuner: identify(process.pid),
    });
    const server = serverOn(mailbox, options, () => {
      lease.release();
      servers.delete(server);
    });
    servers.set(server, coresFor(cell));
    return server;
  }

  return {
    prepare,
    async open(cell, signal, onPhase) {
      signal.throwIfAborted();
      checkCell(engine, cell);
      const { devices, pool, hasCards } = await prepare();
      const lease = await pool.lend(gpusOf(cell), signal, () => onPhase?.({ name: "queued" }));
      if ("cause" in lease) return failedServer(lease);
      if (hasCards) tellOfCores(cell);
      let server: LocalServer | undefined;
      try {
        onPhase?.({ name: "starting" });
        server = launch(cell, devices, lease);
        await server.started(signal);
        return server;
      } catch (error) {
        await server?.close();
        lease.release();
        signal.throwIfAborted();
        return failedServer(
          failure("infrastructure", `Cannot launch from ${directory}: ${messageOf(error)}.`),
        );
      }
    },
    async close() {
      await Promise.all([...servers.keys()].map((server) => server.close()));
      await clearLeftovers(options);
    },
  };
}

function serverOn(mailbox: Mailbox, options: LiveOptions, onClosed: () => void): LocalServer {
  // In a session of its own, the runner is spared by whatever kills the tuner's group, and can then clean up.
  const runner = spawn(process.execPath, [RUNNER_SCRIPT, mailbox.directory, mailbox.name], {
    detached: true,
    stdio: ["pipe", "ignore", "pipe"],
  });
  const id = runner.pid === undefined ? undefined : identify(runner.pid);
  let complaints = "";
  let ending: string | undefined;
  runner.stderr.setEncoding("utf8").on("data", (text) => {
    complaints += text;
  });
  runner.once("error", (error) => {
    ending = error.message;
  });
  runner.once("close", (code, signal) => {
    ending ??= signal ?? `exit code ${code}`;
  });

  async function close() {
    complaints = "";
    runner.stdin.destroy();
    await clearAway(mailbox, options, id);
    if (complaints) options.notify?.(complaints.trim());
    onClosed();
  }

  return {
    started: (signal) => waitFor(() => ending ?? mailbox.progress()?.stage === "started", { signal }),
    async measure(trial, signal, onPhase) {
      signal.throwIfAborted();
      try {
        if (ending === undefined) mailbox.ask(trial);
      } catch (error) {
        return failure("infrastructure", `Cannot write to ${mailbox.path}: ${messageOf(error)}.`);
      }
      const isOver = () => ending !== undefined;
      const look = () => {
        mailbox.tellPhase(onPhase);
        return mailbox.result() ?? isOver();
      };
      const outcome = isOver() ? undefined : await waitFor(look, { signal });
      if (typeof outcome === "object") return outcome;
      const why = complaints.trim() || ending;
      return failure("infrastructure", `The process that runs the server and its load ended early: ${why}.`);
    },
    close: once(close),
  };
}
