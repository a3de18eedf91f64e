// Scores the built command line on real expert-parallel, disaggregated and speculative servers, with the arena's
// own script. With AIConfigurator in .tools/aiconfigurator, it also sets that tool's errors beside slotune's.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { built, MAIN, report } from "./harness.mjs";

const ARENA = "../shared/arena";
const [SCORE, RIVAL] = [join(ARENA, "layouts.py"), ".tools/aiconfigurator/bin/python"];
if (!existsSync(SCORE)) {
  console.log("Skipped: ../shared/arena is not here.");
  process.exit(0);
}

const { shellLine } = await built("domain/phrases");
const tune = shellLine([process.execPath, MAIN]);
const score = (check, folder) =>
  JSON.parse(
    execFileSync("python3", ["-B", SCORE, check, "--tune", tune, "--folder", join(ARENA, folder)], {
      stdio: "pipe",
    }),
  );
const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** Each folder's targets. Constants were chosen on `layouts` alone, so the other two give the honest figures. */
const FOLDERS = {
  layouts: { profile_only: "at most 35% / 14%", every_third: "at most 8% / 5%", search: "at most 3.3" },
  "layouts-more": { search: "at most 3.5" },
  field: { every_third: "at most 20% for TTFT", search: "at most 4.0" },
};

for (const [folder, targets] of Object.entries(FOLDERS)) {
  for (const check of ["profile_only", "every_third"]) {
    const { answered, ttft, tpot, in_interval } = score(check, folder);
    const name = `${folder}, ${check}`;
    report(`${name}, answered`, percent(answered), "100%");
    report(`${name}, median error of TTFT / TPOT`, `${percent(ttft)} / ${percent(tpot)}`, targets[check]);
    report(`${name}, inside the 90% interval`, percent(in_interval), "80% to 97%");
  }
  const { trials, random } = score("search", folder);
  report(
    `${folder}, trials to within 2% of the best`,
    `${trials}, against ${random} at random`,
    targets.search,
  );
}

const scratch = mkdtempSync(join(tmpdir(), "slotune-bench-"));
try {
  const study = { replay: join(ARENA, "mostly-noise.csv"), slo: "e2e_mean<1000" };
  const { trials } = await (await built("index")).tune(study, { out: join(scratch, "run") });
  report("mostly-noise.csv, trials at its own stop", trials.length, "at most 15");
} finally {
  rmSync(scratch, { recursive: true });
}

if (existsSync(RIVAL))
  execFileSync(RIVAL, ["-B", "test/bench/aiconfigurator_errors.py", tune], {
    stdio: ["ignore", "inherit", "ignore"],
  });
else console.log("AIConfigurator is skipped: it is not installed (see docs/benchmarks.md).");
