/** The processes in a test's own network namespace, which can only be ones that the test started. */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { attempt } from "es-toolkit";

const namespaceOf = (pid) => attempt(() => readlinkSync(`/proc/${pid}/ns/net`))[1];
const read = (pid, file) => attempt(() => readFileSync(`/proc/${pid}/${file}`, "latin1"))[1] ?? "";

/** All but the `holder` of the namespace. */
export function processesBeside(holder) {
  const namespace = namespaceOf(holder);
  return readdirSync("/proc")
    .map(Number)
    .filter((pid) => namespace && pid > 0 && pid !== holder && namespaceOf(pid) === namespace);
}

/** Ends the runner on a cell's second node and all below it, with no chance of a last word. */
export function killSecondNode(holder) {
  const all = processesBeside(holder);
  const doomed = new Set(
    all.filter((pid) => read(pid, "environ").split("\0").includes("SLOTUNE_NODE_INDEX=1")),
  );
  for (const parent of doomed)
    for (const pid of all) if (read(pid, "status").includes(`\nPPid:\t${parent}\n`)) doomed.add(pid);
  if (doomed.size === 0) throw new Error("nothing runs on a second node");
  for (const signal of ["SIGSTOP", "SIGKILL"])
    for (const pid of doomed) attempt(() => process.kill(pid, signal));
}
