import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { globSync } from "tinyglobby";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { buildProgram } from "../../src/cli/program.js";
import { studySchema } from "../../src/domain/study-schema.js";
import { parseStudy } from "../../src/study/study-file.js";
import { MAIN, ROOT, scratch } from "../support/cli.js";

const pages = globSync(["*.md", "docs/*.md"], { cwd: ROOT }).map((path) => ({
  path,
  text: readFileSync(join(ROOT, path), "utf8"),
}));
const blocks = (text, language) =>
  [...text.matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms"))].map(([, body]) => body);
const linesOf = (text, language) =>
  blocks(text, language)
    .flatMap((body) => body.replaceAll("\\\n", " ").split("\n"))
    .filter(Boolean);
const anchorsOf = (text) =>
  [...text.matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replaceAll(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
const page = (path) => pages.find((candidate) => candidate.path === path).text;

/** A folder that looks like the checkout, with `tune` installed. */
function checkout() {
  const folder = scratch();
  for (const name of ["configs", "examples", "runs/example"])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  mkdirSync(join(folder, "node_modules/.bin"), { recursive: true });
  symlinkSync(ROOT, join(folder, "node_modules/slotune"));
  writeFileSync(
    join(folder, "node_modules/.bin/tune"),
    `#!/bin/sh\nexec "${process.execPath}" "${MAIN}" "$@"\n`,
    { mode: 0o755 },
  );
  return folder;
}

describe.each(pages)("$path", ({ path, text }) => {
  // Lines that install or test the project are run by .ci/run and by the installation tests.
  const commands = linesOf(text, "sh").filter((line) => !/^(npm|npx|\.ci\/run|#)/.test(line));

  if (commands.length > 0)
    test("its commands run", { timeout: 600_000 }, async () => {
      const cwd = checkout();
      for (const line of commands) {
        const { exitCode, stderr } = await execa("sh", ["-c", line], {
          cwd,
          preferLocal: true,
          reject: false,
        });
        expect([0, 3, 4], `${line}\n${stderr}`).toContain(exitCode);
      }
    });

  test("its commands that need a GPU use flags that exist", () => {
    const program = buildProgram();
    const unknown = linesOf(text, "console").flatMap((line) => {
      const [name, ...words] = line
        .replace(/^\$ /, "")
        .replaceAll(/'[^']*'|"[^"]*"|\s[#|].*/g, "")
        .split(/\s+/);
      const command = program.commands.find((candidate) => candidate.name() === words[0]) ?? program;
      const known = ["--help", ...command.options.map(({ long }) => long)];
      return name === "tune" ? words.filter((word) => word.startsWith("--") && !known.includes(word)) : [];
    });
    expect(unknown).toEqual([]);
  });

  test("its links lead somewhere", () => {
    const broken = [...text.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)].filter(
      ([, file, anchor]) => {
        const target = file ? join(ROOT, dirname(path), file) : join(ROOT, path);
        return !existsSync(target) || (anchor && !anchorsOf(readFileSync(target, "utf8")).includes(anchor));
      },
    );
    expect(broken.map(([link]) => link)).toEqual([]);
  });
});

test("the manual's studies are valid", () => {
  const studies = pages
    .flatMap(({ text }) => blocks(text, "yaml"))
    .map((body) => parse(body))
    .filter((value) => Object.keys(value).some((key) => key in studySchema.shape));
  expect(studies.length).toBeGreaterThan(3);
  for (const study of studies) expect(() => parseStudy(study)).not.toThrow();
});

test("the manual names every flag and every key of a study", () => {
  const program = buildProgram();
  const flags = [program, ...program.commands].flatMap(({ options }) => options.map(({ long }) => long));
  expect(flags.filter((flag) => !page("docs/commands.md").includes(flag))).toEqual([]);
  expect(
    Object.keys(studySchema.shape).filter((key) => !page("docs/study-file.md").includes(`\`${key}`)),
  ).toEqual([]);
});

test("the library example finds the best of its formula", async () => {
  const { stdout } = await execa(process.execPath, ["examples/own-measurer.mjs"], { cwd: checkout() });
  expect(stdout).toMatch(/^unproven: tp\d at concurrency \d+/);
  const [, tp, concurrency] = stdout.match(/tp(\d) at concurrency (\d+)/).map(Number);
  // By the formula, TP 1 serves 1,670 tok/s per GPU at concurrency 32; TP 2 serves 1,996 at 64; TP 4 misses the SLO at 128.
  expect([tp, concurrency]).toEqual([2, 64]);
});
