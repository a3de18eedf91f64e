import { readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { globSync } from "tinyglobby";
import { expect, test } from "vitest";
import { ROOT } from "../support/cli.js";

const LAYERS = [
  "core",
  "catalog",
  "sim",
  "surface",
  "trust",
  "search",
  "import",
  "measure",
  "report",
  "run",
  "cli",
  "index.ts",
];
const SRC = join(ROOT, "src");
const rankOf = (path) => LAYERS.indexOf(path.split("/")[0]);

const files = globSync("**/*.ts", { cwd: SRC }).map((path) => {
  const text = readFileSync(join(SRC, path), "utf8");
  const imports = [...text.matchAll(/(?:\bfrom|\bimport)\s*\(?\s*"([^"]+)"/g)].map(([, name]) => name);
  return { path, text, imports };
});

test("every source file lies in a layer", () => {
  expect(files.length).toBeGreaterThan(LAYERS.length);
  expect(files.map(({ path }) => path).filter((path) => rankOf(path) < 0)).toEqual([]);
});

test("a layer imports only from those before it", () => {
  const upward = files.flatMap(({ path, imports }) =>
    imports
      .filter(
        (name) =>
          name.startsWith(".") &&
          rankOf(relative(SRC, join(SRC, dirname(path), name)).replace(/\.js$/, ".ts")) > rankOf(path),
      )
      .map((name) => `${path} imports ${name}`),
  );
  expect(upward).toEqual([]);
});

test("the layers down to search use no files, clock or global randomness", () => {
  const impure = /"node:|\bMath\.random\b|\bDate\.now\b|\bnew Date\b|\bperformance\.now\b|\bprocess\.\w/;
  const pure = files.filter(({ path }) => rankOf(path) <= LAYERS.indexOf("search"));
  expect(pure.filter(({ text }) => impure.test(text)).map(({ path }) => path)).toEqual([]);
});
