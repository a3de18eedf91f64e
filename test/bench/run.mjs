// Runs each benchmark in a process of its own. `npm run bench -- sim cli` picks some.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";

const wanted = process.argv.slice(2);
const names = readdirSync(new URL(".", import.meta.url)).flatMap(
  (file) => file.match(/^(.+)\.bench\.mjs$/)?.[1] ?? [],
);
const unknown = wanted.filter((name) => !names.includes(name));
if (unknown.length > 0) {
  console.error(`There is no benchmark named ${unknown[0]}; use ${names.join(", ")}.`);
  process.exit(2);
}
for (const name of wanted.length > 0 ? wanted : names) {
  console.log(`\n== ${name}`);
  const script = fileURLToPath(new URL(`${name}.bench.mjs`, import.meta.url));
  if (spawnSync(process.execPath, [script], { stdio: "inherit" }).status !== 0) process.exitCode = 1;
}
