/** The trials that are still open: rows of a table, or stretches of load in the cells of a space. */
import { setupKey } from "../core/cell.js";
import { groupBy, maxBy, uniqueBy } from "../core/collections.js";
import { gpusOf, type Setup } from "../core/point.js";
import { seededRandom } from "../core/random.js";
import type { LoadRange } from "../core/space.js";
import { distanceBetween, type Place, pressureOf, type Site, setupAt } from "../surface/sites.js";
import type { Observed } from "../trust/held-out.js";
import type { Knowledge } from "./knowledge.js";
import { ladderOf } from "./ladder.js";
import type { Obstacles } from "./obstacles.js";
import { type Appraiser, MARGIN, stands } from "./prospects.js";
import type { History } from "./types.js";

export interface Option {
  readonly place: Place;
  /** Ascending, and never empty. */
  readonly loads: readonly number[];
  /** A first guess at the best of them. */
  readonly guess: number;
  siteAt(load: number): Site;
  setupAt(site: Site): Setup;
}

export interface Situation {
  readonly knowledge: Knowledge;
  readonly history: History;
  /** The points that need no trial again. */
  readonly counted: readonly Observed[];
  readonly obstacles: Obstacles;
  readonly appraiser: Appraiser;
}

/** In a larger space, each proposal looks at the cells nearest to the best one and at a fresh sample of the rest. */
const POOL = { near: 200, sampled: 200 };
/** With nothing but measurements to go on, a trial raises the load by at most this factor. */
const RAMP = 4;
/** The first load for a server of which nothing is known: one client, or one request a second. */
const CAUTIOUS_LOAD = 1;
/** A load this little above a failed one could pass only by luck, and one this near a pending one tells the same. */
const SAME_STORY = 1.25;

export function optionsIn(situation: Situation): Option[] {
  const { candidates } = situation.knowledge.problem;
  return candidates.kind === "table"
    ? rowsLeft(situation, candidates.setups)
    : stretchesLeft(situation, candidates.load);
}

function rowsLeft({ knowledge, history, counted }: Situation, setups: readonly Setup[]): Option[] {
  const spent = history.failures.filter(({ cause }) => cause !== "infrastructure").map(({ setup }) => setup);
  const taken = new Set([...counted.map(({ point }) => point), ...spent, ...history.pending].map(setupKey));
  const rows = setups.map((setup, i) => ({
    setup,
    key: setupKey(setup),
    site: knowledge.candidates[i] as Site,
  }));
  return uniqueBy(
    rows.filter(({ key }) => !taken.has(key)),
    ({ key }) => key,
  ).map(({ setup, site }) => ({
    place: site.place,
    loads: [pressureOf(site)],
    guess: pressureOf(site),
    siteAt: () => site,
    setupAt: () => setup,
  }));
}

function poolOf({ knowledge, history, appraiser, obstacles }: Situation): Place[] {
  const { problem, observed, candidates, siteOf } = knowledge;
  const measured = new Set(observed.map(({ site }) => site.place.cell));
  const open = uniqueBy(candidates, ({ place }) => place.cell)
    .map(({ place }) => place)
    .filter((place) => measured.has(place.cell) || !knowledge.ruledOut(place));
  let pool = open;
  if (open.length > POOL.near + POOL.sampled) {
    const random = seededRandom(problem.seed, "pool", history.asked);
    const centre = (appraiser.incumbent?.observed ?? observed.at(-1))?.site.place;
    const running = new Set(history.running.map((cell) => siteOf(cell).place.cell));
    const ranked = open
      .map((place) => ({ place, draw: random(), apart: centre ? distanceBetween(centre, place) : 0 }))
      .sort((a, b) => a.apart - b.apart || a.draw - b.draw);
    const share = POOL.sampled / (open.length - POOL.near);
    pool = ranked
      .filter(({ place }, i) => i < POOL.near || random() < share || running.has(place.cell))
      .map(({ place }) => place);
  }
  return pool.filter((place) => obstacles.start(place).chance > 0);
}

function stretchesLeft(situation: Situation, range: LoadRange): Option[] {
  const { knowledge, history, counted, obstacles, appraiser } = situation;
  const { kind } = range;
  const ladder = ladderOf(range);
  const ofKind = ({ site }: { site: Site }) => site.load?.kind === kind;
  const tried = groupBy(counted.filter(ofKind), ({ site }) => site.place.cell);
  const pending = groupBy(history.pending.map(knowledge.siteOf), ({ place }) => place.cell);
  const known = knowledge.observed.filter(ofKind);
  const perGpu = ({ site }: Observed) => pressureOf(site) / gpusOf(site.place.setup);
  const highest =
    maxBy(
      known.filter(({ judgement }) => judgement.result !== "fail"),
      perGpu,
    ) ?? maxBy(known, perGpu);
  const anchor = appraiser.incumbent?.observed ?? highest;
  const lowestTried = known.reduce(
    (least, { site }) => Math.min(least, pressureOf(site)),
    Number.POSITIVE_INFINITY,
  );
  const bar = appraiser.incumbent ? appraiser.incumbent.log + Math.log1p(MARGIN) : Number.NEGATIVE_INFINITY;

  const pool = poolOf(situation);
  const [first] = pool;
  const isSimulated =
    knowledge.problem.trust.mode !== "never" &&
    first !== undefined &&
    knowledge.modes.profile(setupAt({ place: first, load: { kind, value: CAUTIOUS_LOAD } })) !== undefined;

  return pool.flatMap((place) => {
    const siteAt = (value: number): Site => ({ place, load: { kind, value } });
    const scaled = (one: Observed) => perGpu(one) * gpusOf(place.setup);
    const ramp = isSimulated
      ? Number.POSITIVE_INFINITY
      : highest
        ? RAMP * Math.max(scaled(highest), pressureOf(highest.site))
        : CAUTIOUS_LOAD;
    // A listed load is the user's own choice, so the ramp never rules out the next one up.
    const next = ladder.find((load) => load > (highest ? pressureOf(highest.site) : 0)) ?? 0;
    const top = Math.min(obstacles.ceiling(place), Math.max(ramp, next));
    const worthOfOne = appraiser.knownWorth(siteAt(1));
    const useful = worthOfOne === undefined ? 0 : Math.exp(bar - worthOfOne);
    const gentlest = isSimulated || range.values || known.length === 0 ? 0 : lowestTried / RAMP;
    const bottom = Math.max(useful, Math.min(gentlest, top / RAMP));

    const gaps = [
      ...(tried.get(place.cell) ?? []).map((one) => {
        const load = pressureOf(one.site);
        // A load that could not be proven needs real margin below it, not the next rung.
        const isUnproven = !stands(one) && one.judgement.result === "likely";
        return { from: load / (isUnproven ? 1.05 : 1.01), to: load * (stands(one) ? 1.01 : SAME_STORY) };
      }),
      ...(pending.get(place.cell) ?? []).map((site) => ({
        from: pressureOf(site) / SAME_STORY ** 0.5,
        to: pressureOf(site) * SAME_STORY ** 0.5,
      })),
    ];
    const open = ladder.filter(
      (load) => load >= bottom && load <= top && !gaps.some(({ from, to }) => load > from && load < to),
    );
    const stretches = groupBy(open, (load) => gaps.filter(({ to }) => to <= load).length);
    const guess = anchor ? scaled(anchor) : CAUTIOUS_LOAD * gpusOf(place.setup);
    return [...stretches.values()].map((loads) => ({ place, loads, guess, siteAt, setupAt }));
  });
}
