/** The second half of the build: bundles two programs from what `tsc` has written to dist. */
import { readFileSync } from "node:fs";
import { build } from "esbuild";

const forNode = {
  bundle: true,
  platform: "node",
  format: "esm",
  // Packages in CommonJS need `require` for Node's own modules.
  banner: { js: 'const require = (await import("node:module")).createRequire(import.meta.url);' },
};

// The runner as one file with its packages, for Kubernetes pods, where slotune is not installed.
await build({
  ...forNode,
  entryPoints: ["dist/launch/runner/main.js"],
  outfile: "dist/launch/kubernetes/runner.mjs",
});

// A worker thread loads all its code anew, which takes several times as long from hundreds of files. The bundle
// replaces the entry in place, so that paths relative to it still hold. It takes in only the packages that are slow to
// load, as others may look for files beside their own.
const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
await build({
  ...forNode,
  entryPoints: ["dist/app/fit-worker.js"],
  outdir: "dist/app",
  external: Object.keys(dependencies).filter((name) => !/^(?:es-toolkit|zod|yaml|ml-.*|d3-.*)$/.test(name)),
  allowOverwrite: true,
  splitting: true,
  chunkNames: "fit-worker-[hash]",
});
