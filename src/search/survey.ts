/** Ranks the open trials by expected gain for their cost. The parametric surface screens; the simulator runs a shortlist. */
import { varyingKnobs } from "../core/cell.js";
import { groupBy, isDefined } from "../core/collections.js";
import type { Setup } from "../core/point.js";
import { distanceBetween, type Place, pressureOf } from "../surface/sites.js";
import { thinned } from "../trust/modes.js";
import { constraintsOf } from "./constraints.js";
import { candidateSetups, groundOf, type Knowledge, learn, namerOf, observeAll } from "./knowledge.js";
import { climb } from "./ladder.js";
import { obstaclesOf } from "./obstacles.js";
import { type Option, optionsIn, type Situation } from "./options.js";
import { appraiserFor, type Depth, type Prospect } from "./prospects.js";
import type { History, Problem } from "./types.js";

export interface Lead extends Prospect {
  readonly option: Option;
  readonly setup: Setup;
  /** Its chance is high enough for its cost. */
  readonly isWorthwhile: boolean;
  /** Orders the leads: every worthwhile one comes before the others. */
  readonly merit: number;
}

export const TUNE = {
  stop: 0.01,
  hopeless: 0.002,
  restart: 3,
  spaceStop: 0.03,
  bigGain: 0.15,
  overlap: 0.9,
  growth: 2,
  least: 0.0003,
};
/** How many options the simulator looks at in one go, and in all. A row takes one load, and a cell several. */
const SHORTLIST = { table: { batch: 32, most: 256 }, space: { batch: 16, most: 96 } };

/** Calibrating is the dearest step, so a search repeats it only when its points have grown by a set factor. */
function calibratedAfter(points: number): number {
  let settled = 1;
  while (Math.ceil(settled * TUNE.growth) <= points) settled = Math.ceil(settled * TUNE.growth);
  return settled;
}

/** `trial`: a measurer will run the result and must prove it. `advice`: the user will, with a tool of their own. */
export function situationOf(problem: Problem, history: History, purpose: "trial" | "advice"): Situation {
  const ground = groundOf(problem);
  const { measurements } = history;
  const all = observeAll(ground, measurements);
  const settled = purpose === "trial" ? calibratedAfter(all.length) : all.length;
  const observed = all.map((one, i) => ({ ...one, isRecent: i >= settled }));
  const knowledge = learn(ground, observed, namerOf(problem, measurements));
  const isLive = purpose === "trial" && problem.candidates.kind === "space";
  const fromTrials = knowledge.observed.filter(({ measurement }) => measurement.basis !== undefined);
  const hasResults = history.asked > history.failures.length + history.pending.length;
  // The winner of a live search must come from a trial. A measurer of the user's own may leave its results unmarked.
  const counted = isLive && (fromTrials.length > 0 || !hasResults) ? fromTrials : knowledge.observed;
  const mustProve = isLive && !measurements.some(({ basis }) => basis === "simulated");
  const obstacles = obstaclesOf(knowledge, history.failures, () => varyingKnobs(candidateSetups(problem)));
  const appraiser = appraiserFor(knowledge, counted, constraintsOf(problem.slo, mustProve), obstacles);
  return { knowledge, history, counted, obstacles, appraiser };
}

/** The best options, and the best for each value of each knob: the screen knows too little to drop a whole kind. */
function inShortlistOrder(options: readonly Option[], { problem }: Knowledge): Option[] {
  if (problem.candidates.kind === "table") return [...options];
  const seen = new Set<string>();
  const groups = groupBy(options, ({ place }) => {
    const before = seen.size;
    for (const [knob, value] of place.coordinates) seen.add(`${knob}=${value}`);
    return seen.size > before;
  });
  const [novel = [], others = []] = [groups.get(true), groups.get(false)];
  const alternating = Array.from({ length: Math.max(novel.length, others.length) }, (_, i) => [
    novel[i],
    others[i],
  ]);
  return alternating.flat().filter(isDefined);
}

export interface Survey {
  /** By falling merit. */
  readonly leads: readonly Lead[];
  /** Options that only the screen has seen, by falling merit. */
  readonly screened: readonly Lead[];
  readonly options: readonly Option[];
}

export function survey(situation: Situation): Survey {
  const { knowledge, history, appraiser } = situation;
  const { kind } = knowledge.problem.candidates;
  const running = new Set(history.running.map((cell) => knowledge.siteOf(cell).place.cell));
  const pending = history.pending.map((setup) => knowledge.siteOf(setup).place);
  /** What is left to learn in a cell once the pending trials are in. */
  const novelty = (place: Place) =>
    pending.reduce(
      (left, other) => left * (1 - TUNE.overlap * Math.exp(-2 * distanceBetween(place, other))),
      1,
    );

  const leadOf = (option: Option, depth: Depth, from: number): Lead | undefined => {
    const cost = kind === "space" && !running.has(option.place.cell) ? TUNE.restart : 1;
    const bar = appraiser.incumbent ? (kind === "space" ? TUNE.spaceStop : TUNE.stop) * cost : TUNE.hopeless;
    const value = novelty(option.place) / cost;
    const best = climb(
      option.loads,
      from,
      depth === "screen" || knowledge.observed.length === 0 ? 2 : 1.2,
      (load) => {
        const prospect = appraiser.appraise(option.siteAt(load), depth);
        if (!prospect) return { merit: Number.NEGATIVE_INFINITY, prospect };
        const shortfall =
          (prospect.chance / bar) *
            (appraiser.incumbent ? Math.max(1, prospect.gain / prospect.chance / TUNE.bigGain || 0) : 1) -
          1;
        return { merit: shortfall < 0 ? shortfall : prospect.gain * value, prospect };
      },
    );
    const { prospect, merit } = best;
    return (
      prospect && {
        ...prospect,
        option,
        setup: option.setupAt(prospect.site),
        merit,
        isWorthwhile: merit >= 0,
      }
    );
  };
  const byMerit = (leads: readonly (Lead | undefined)[]) =>
    leads.filter(isDefined).sort((a, b) => b.merit - a.merit);

  const options = optionsIn(situation);
  const screened = byMerit(options.map((option) => leadOf(option, "screen", option.guess)));
  if (knowledge.problem.trust.mode === "never") return { leads: screened, screened: [], options };

  const { batch, most } = SHORTLIST[kind];
  const plausible = screened.filter(({ chance }, i) => i === 0 || chance >= TUNE.least);
  const starts = new Map(plausible.map(({ option, site }) => [option, pressureOf(site)]));
  const queue =
    screened.length > 0 ? inShortlistOrder([...starts.keys()], knowledge) : thinned(options, most / 2);
  // Another load on a running server is cheap, so it is always looked at.
  const isRunning = ({ place }: Option) => kind === "space" && running.has(place.cell);
  queue.sort((a, b) => Number(isRunning(b)) - Number(isRunning(a)));
  let leads: Lead[] = [];
  const judged = new Set<Option>();
  let done = 0;
  while (done < Math.min(most, queue.length) && !leads[0]?.isWorthwhile) {
    const next = queue.slice(done, screened.length > 0 ? done + batch : undefined);
    done += next.length;
    leads = byMerit([
      ...leads,
      ...next.map((option) => leadOf(option, "simulated", starts.get(option) ?? option.guess)),
    ]);
    // Verdicts take calibrations, so they are sought only for a trial that would otherwise be run.
    for (let [top] = leads; top?.isWorthwhile && !judged.has(top.option); [top] = leads) {
      judged.add(top.option);
      leads = byMerit([leadOf(top.option, "trusted", pressureOf(top.site)), ...leads.slice(1)]);
    }
  }
  const refined = new Set(leads.map(({ option }) => option));
  return { leads, screened: screened.filter(({ option }) => !refined.has(option)), options };
}
