/** The runner, packed for a pod. The build bundles it with its packages into one file: see bundle.mjs. */
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { once } from "es-toolkit";

export const archivedRunner = once((): string =>
  gzipSync(readFileSync(new URL("./runner.mjs", import.meta.url))).toString("base64"),
);
