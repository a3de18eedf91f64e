import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { globSync } from "tinyglobby";
import { expect, test } from "vitest";
import { ROOT } from "../support/cli.js";

const PURE = ["math", "domain", "judge", "engines", "catalog", "sim", "model", "search"];
const IMPURE = [
  "io",
  "import",
  "deployment",
  "loadgen",
  "launch",
  "study",
  "store",
  "report",
  "export",
  "app",
  "cli",
];
const LAYERS = [...PURE, ...IMPURE, "index.ts"];
const SRC = join(ROOT, "src");
const rankOf = (path) => LAYERS.indexOf(path.split("/")[0]);

const files = globSync("**/*.ts", { cwd: SRC }).map((path) => {
  const text = readFileSync(join(SRC, path), "utf8");
  const imports = [...text.matchAll(/(?:\bfrom|\bimport)\s*\(?\s*"(\.[^"]+)\.js"/g)];
  return { path, text, imports: imports.map(([, name]) => `${join(dirname(path), name)}.ts`) };
});

test("every source file lies in a layer", () => {
  expect(files.length).toBeGreaterThan(LAYERS.length);
  expect(files.map(({ path }) => path).filter((path) => rankOf(path) < 0)).toEqual([]);
});

test("a layer imports only from those before it", () => {
  const upward = files.flatMap(({ path, imports }) =>
    imports.filter((other) => rankOf(other) > rankOf(path)).map((other) => `${path} imports ${other}`),
  );
  expect(upward).toEqual([]);
});

test("no file imports itself by way of others, not even for a type", () => {
  const importsOf = new Map(files.map(({ path, imports }) => [path, imports]));
  const finished = new Set();
  const circles = [];
  const visit = (path, trail) => {
    if (trail.includes(path)) circles.push([...trail.slice(trail.indexOf(path)), path].join(" → "));
    else if (!finished.has(path)) {
      for (const other of importsOf.get(path)) visit(other, [...trail, path]);
      finished.add(path);
    }
  };
  for (const { path } of files) visit(path, []);
  expect(circles).toEqual([]);
});

test("the layers down to search use no files, clock or global randomness", () => {
  const impure =
    /"node:|\bMath\.random\b|\bDate\.now\b|\bnew Date\b(?!\(\w)|\bperformance\.now\b|(?<![\w-])process\.\w/;
  const pure = files.filter(({ path }) => rankOf(path) < PURE.length);
  expect(pure.filter(({ text }) => impure.test(text)).map(({ path }) => path)).toEqual([]);
});

test("the tests' folders mirror the layers", () => {
  const folders = globSync("*", { cwd: join(ROOT, "test"), onlyDirectories: true, expandDirectories: false });
  const others = folders.map((name) => name.replace("/", "")).filter((name) => !LAYERS.includes(name));
  expect(others.sort()).toEqual(["bench", "fixtures", "project", "support"]);
});
