// The search on the simulated servers in worlds/. PARTS=default,retune, FAMILIES=flat and SEEDS=1,2 pick a subset.
import { meanBy, range } from "es-toolkit";
import { report } from "./harness.mjs";
import { UNGUIDED } from "./worlds/unguided.mjs";
import { FAMILIES } from "./worlds/worlds.mjs";
import { score } from "./worlds.mjs";

const under = (mode) => ({ trust: { mode } });

/** Each part tunes its families with the seeds from 1 to `seeds`. */
const PARTS = {
  default: { families: FAMILIES, seeds: 6, target: "share 0.87 in at most 165 GPU-minutes, never wrongly" },
  "default-never": { families: FAMILIES, seeds: 6, study: under("never"), target: "costs more than default" },
  misled: { families: ["misled"], seeds: 9, target: "share 0.87, cell 0.97, in at most 200 GPU-minutes" },
  "misled-always": {
    families: ["misled"],
    seeds: 9,
    study: under("always"),
    target: "a lower share than misled",
  },
  "misled-never": { families: ["misled"], seeds: 9, study: under("never") },
  unguided: { families: UNGUIDED, seeds: 3, target: "share 0.82 in at most 250 GPU-minutes" },
  retune: { families: ["retune"], seeds: 6, target: "share 0.86 in at most 100 GPU-minutes" },
};

const listed = (variable) => process.env[variable]?.split(",");

function describe(scores) {
  const average = (key, digits) => meanBy(scores, (one) => one[key]).toFixed(digits);
  const count = (key) => scores.filter((one) => one[key]).length;
  return (
    `share ${average("share", 3)}, cell ${average("cell_share", 3)}, ${average("gpuMinutes", 0)} GPU-minutes, ` +
    `${average("launches", 1)} launches, ${average("trials", 1)} trials, ` +
    `met in ${count("met")} of ${scores.length}, wrongly in ${count("false_met")}`
  );
}

const names = listed("PARTS") ?? Object.keys(PARTS);
const unknown = names.find((name) => !(name in PARTS));
if (unknown !== undefined) {
  console.error(`There is no part named ${unknown}; use ${Object.keys(PARTS).join(", ")}.`);
  process.exit(2);
}

let slowestS = 0;
for (const name of names) {
  const { families, seeds, study, target } = PARTS[name];
  const all = [];
  for (const family of families.filter((one) => listed("FAMILIES")?.includes(one) ?? true)) {
    const scores = [];
    for (const seed of listed("SEEDS")?.map(Number) ?? range(1, seeds + 1))
      scores.push(await score(family, seed, study));
    if (families.length > 1) report(`simulated, ${name}, ${family}`, describe(scores));
    all.push(...scores);
  }
  if (all.length > 0) report(`simulated, ${name}`, describe(all), target);
  slowestS = Math.max(slowestS, ...all.map((one) => one.slowestProposalS));
}
report("slowest proposal after a trial", `${slowestS.toFixed(2)} s of CPU`, "under 2 s");
