import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { ROOT, scratch } from "../support/cli.js";

const required = process.env.SLOTUNE_REQUIRE_TOOLS === "1";
if (!required)
  process.stderr.write(
    "Skipping the installation tests, which need the network; SLOTUNE_REQUIRE_TOOLS=1 runs them.\n",
  );

/** A repository of the files that git tracks here, with nothing built or installed. */
async function freshClone() {
  const folder = scratch();
  const { stdout } = await execa("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
    cwd: ROOT,
  });
  for (const path of stdout.split("\0").filter((name) => name && existsSync(join(ROOT, name)))) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    cpSync(join(ROOT, path), join(folder, path));
  }
  const git = (...args) =>
    execa("git", ["-c", "user.name=test", "-c", "user.email=test@example.invalid", ...args], { cwd: folder });
  await git("init", "--quiet");
  await git("add", ".");
  await git("commit", "--quiet", "--message", "Snapshot");
  return folder;
}

async function expectWorkingInstall(source) {
  const project = scratch({ "package.json": '{"type": "module"}' });
  await execa("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", source], { cwd: project });
  const run = (name, ...args) => execa(join(project, "node_modules/.bin", name), args, { cwd: scratch() });
  expect(JSON.parse((await run("tune", "--slo", "ttft_p95<500", "--json")).stdout)).toMatchObject({
    status: "met",
    example: true,
  });
  expect((await run("slotune", "--help")).stdout).toContain("Examples:");
  return project;
}

describe.runIf(required)("outside the checkout", { timeout: 900_000 }, () => {
  test("the README's first command runs in a fresh clone, whose packed tarball installs with its types", async () => {
    const cwd = await freshClone();
    const [, command] = readFileSync(join(ROOT, "README.md"), "utf8").match(/```sh\n(.*)/);
    expect((await execa("sh", ["-c", command], { cwd })).stdout).toContain("concurrency 8");
    const { stdout } = await execa("npm", ["pack", "--silent"], { cwd });
    const project = await expectWorkingInstall(join(cwd, stdout.trim().split("\n").at(-1)));

    writeFileSync(
      join(project, "use.ts"),
      'import { tune } from "slotune";\nexport const status: number = (await tune({ slo: "x" })).status;\n',
    );
    const flags = [
      "--noEmit",
      "--strict",
      "--skipLibCheck",
      "--module",
      "nodenext",
      "--target",
      "es2023",
      "use.ts",
    ];
    const checked = await execa(join(ROOT, "node_modules/.bin/tsc"), flags, { cwd: project, reject: false });
    expect(checked.stdout).toMatch(/^use.ts\(2,\d+\): error TS2322/);
  });

  test("it installs from a git URL", async () => {
    await expectWorkingInstall(`git+file://${await freshClone()}`);
  });
});
