/** Runs real engines and routers in a network namespace that has only loopback. */
import { delimiter, join } from "node:path";
import { attempt } from "es-toolkit";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { ROOT, scratch } from "./cli.js";
import { built, until } from "./live.js";
import { processesBeside } from "./namespace.js";
import { findTool } from "./tools.js";

export const ENGINES = join(ROOT, ".tools/engines");
export const STANDIN = join(ROOT, "test/support/vllm");
export const MODEL = join(ENGINES, "model");
export const hasEngines = ["../engines/bin/vllm", "unshare", "nsenter", "ip"].every(findTool);

/** Whatever still runs in it when the test ends is killed. */
export async function isolated(env = {}) {
  const holder = execa(
    "unshare",
    ["--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"],
    {
      env: { PATH: `${process.env.PATH}${delimiter}/usr/sbin` },
      reject: false,
    },
  );
  let isUp = false;
  holder.stdout.once("data", () => {
    isUp = true;
  });
  await until(() => isUp);
  const inside = () => processesBeside(holder.pid);
  onTestFinished(async () => {
    for (const pid of inside()) attempt(() => process.kill(pid, "SIGKILL"));
    holder.stdin.end();
    await holder;
  });

  const cwd = scratch();
  const run = (argv, options = {}) =>
    execa("nsenter", [`--target=${holder.pid}`, "--user", "--net", "--preserve-credentials", ...argv], {
      cwd,
      env: { PATH: `${join(STANDIN, "bin")}${delimiter}${process.env.PATH}`, ...env },
      reject: false,
      ...options,
    });
  const tune = (...args) => run([process.execPath, built("cli/main.js"), ...args]);
  return { cwd, run, tune, inside };
}
