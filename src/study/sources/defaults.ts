/** What a source does unless it says otherwise, and the parts that several sources share. */
import { isAbsolute, relative } from "node:path";
import { counted, formatNumber } from "../../domain/phrases.js";
import { bundled } from "../../io/package-files.js";
import { rankJudgements } from "../../judge/answer.js";
import { dataWarnings } from "../../judge/data-warnings.js";
import { thinned } from "../../math/thinning.js";
import { setupsOf } from "../../model/types.js";
import type { Problem } from "../../search/types.js";
import { simulatorWarnings } from "../../sim/warnings.js";
import { describeHardware } from "../hardware.js";
import { withinLimits } from "../select-points.js";
import type { SourceWords, TrialSource } from "../trial-source.js";

/** The simulator's warnings are gathered from at most this many cells. */
const SAMPLED_CELLS = 200;

export const MEASURED_WORDS: SourceWords = {
  qualifier: "",
  trial: "trial",
  outcome: "Outcome",
  truth: { sentence: "real runs", title: "real", axis: "Real" },
  results: { pass: "holds (measured)", likely: "not proven", fail: "fails (measured)" },
  curve: "fitted",
  undated: "undated results, read",
  coverage: (tried, cells) => `; it tried ${formatNumber(tried)} of ${counted(cells, "cell")}`,
};

export const SIMULATED_WORDS: SourceWords = {
  ...MEASURED_WORDS,
  qualifier: " (simulated)",
  trial: "simulated trial",
  outcome: "Simulated outcome",
  truth: { sentence: "the simulated engine", title: "the engine", axis: "Simulated engine's" },
  results: { likely: "within limits (simulated)", fail: "fails (simulated)" },
  curve: "simulated",
  undated: "simulated",
};

export const DEFAULT_SOURCE: Omit<TrialSource, "name" | "candidates"> = {
  words: MEASURED_WORDS,
  // An engine is started with the model as the user wrote it, so the study's scenario comes last.
  take: ({ kept, scenario, stated }) => ({ kept, scenario: { ...scenario, ...stated }, warnings: [] }),
  accepts: withinLimits,
  isExample: (paths) => paths.length > 0 && paths.every(isBundled),
  launchesFor: () => 0,
  leastSecondsFor: () => 0,
  countTried: (cells) => new Set(cells).size,
  // Once slotune has run a server itself, only its own trials can win.
  weigh({ imported, trials, current }) {
    const known = [...imported, ...trials];
    return { known, contenders: current ?? known };
  },
  rank: (judgements, { slo, objective }, nameOf) => rankJudgements(judgements, slo, objective, nameOf),
  warnings: (answer, { slo }) => dataWarnings(answer, slo),
  toAskFor: () => [],
  verifyFlags: (target) => target,
};

/** For points that someone else measured. They decide the scenario, and must be on the study's hardware. */
export const RECORDED_POINTS = {
  take({ study, kept: offered, scenario, table, noneLeft }) {
    const kept = offered.filter(({ point }) => withinLimits(point, study));
    const others = offered.length - kept.length;
    const warnings =
      others > 0 ? [`Left out ${counted(others, "point")} not on ${describeHardware(study)}.`] : [];
    if (noneLeft && !kept.some((row) => table.size === 0 || table.has(row))) throw noneLeft(warnings);
    return { kept, scenario, warnings };
  },
  toAskFor: (missing) => missing,
} satisfies Partial<TrialSource>;

/** For trials that load real servers. They take real time, and `tune verify` can reach the same servers again. */
export const REAL_SERVERS = {
  words: {
    ...MEASURED_WORDS,
    opening: ({ directory }) => `Writing to ${directory}. Ctrl-C leaves a run that can be resumed.`,
  },
  isExample: () => false,
  leastSecondsFor: ({ clockSeconds }) => clockSeconds,
  dateOf: (recordedAt) => recordedAt,
  verifyFlags: () => [],
} satisfies Partial<TrialSource>;

export const launchOnRestart: TrialSource["launchesFor"] = ({ restarted }) => Number(restarted);

/** Where no trial is run, a verification is the best evidence that the run has. */
export const weighVerifications: TrialSource["weigh"] = (evidence) => {
  const { known, contenders } = DEFAULT_SOURCE.weigh(evidence);
  return { known: [...known, ...evidence.verified], contenders: [...contenders, ...evidence.verified] };
};

/** What the simulator does not model in the problem's cells. */
export function simulationWarnings({ candidates, context }: Problem): string[] {
  return simulatorWarnings(thinned(setupsOf(candidates), SAMPLED_CELLS), context);
}

function isBundled(path: string): boolean {
  const inside = relative(bundled("configs"), path);
  return !inside.startsWith("..") && !isAbsolute(inside);
}
