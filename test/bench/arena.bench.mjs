// Scores the built command line on tables of real measurements, with the arena's own script.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { built, MAIN, report } from "./harness.mjs";

const SCORE = fileURLToPath(new URL("../../../shared/arena/score.py", import.meta.url));
if (!existsSync(SCORE)) {
  console.log("arena: skipped, because ../shared/arena is not beside this repository");
  process.exit(0);
}

const { shellLine } = await built("domain/phrases");

function score(check, ...flags) {
  const tune = shellLine([process.execPath, MAIN, ...flags]);
  const options = { encoding: "utf8", stdio: "pipe" };
  return JSON.parse(execFileSync("python3", ["-B", SCORE, check, "--tune", tune], options));
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;

for (const mode of ["auto", "always", "never"]) {
  const result = score("search", "--trust", mode);
  const target = (text) => mode === "auto" && text;
  report(`trust ${mode}, trials to within 2% of the best`, result.trials.toFixed(2), target("at most 3.0"));
  report(`trust ${mode}, trials at its own stop`, result.trials_at_stop.toFixed(2), target("at most 6.5"));
  report(`trust ${mode}, answers within 2%`, percent(result.share_near_best), target("at least 92%"));
  report(`trust ${mode}, false met`, result.false_met, "0");
  if (mode === "never") {
    for (const [rival, trials] of Object.entries(result.rivals))
      report(`rival ${rival}, trials to within 2%`, trials);
  }
}

report("tasks in which it peeks", score("blind").peeking.length, "0");

const TARGETS = {
  every_third: { errors: "at most 12% / 5%", trusted: "at least 50%" },
  unseen_tp: { errors: "at most 13% / 5%" },
  profile_only: { errors: "at most 35% / 15%", trusted: "0%", answered: "100%" },
};
for (const [split, result] of Object.entries(score("accuracy"))) {
  const [name, targets] = [split.replace("_", " "), TARGETS[split]];
  report(`${name}, answered`, percent(result.answered), targets.answered);
  report(
    `${name}, error of TTFT / TPOT`,
    `${percent(result.ttft_mean_ms)} / ${percent(result.tpot_mean_ms)}`,
    targets.errors,
  );
  report(`${name}, inside the 90% interval`, percent(result.in_interval), "85% to 96%");
  report(`${name}, trusted`, percent(result.trusted), targets.trusted);
}

const trust = score("trust");
report("predictions that are trusted, from each third of the rows", percent(trust.trusted));
report(
  `trusted, confident passes that fail, of ${trust.confident_passes}`,
  percent(trust.false_pass),
  "at most 2%",
);
