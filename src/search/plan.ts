/**
 * A plan from the model with no measurements, which is the profile-only simulator.
 *
 * The model gives each cell's capacity. Its simulations are too short to see a queue that builds slowly, and the best of
 * many is partly lucky, so whatever could win is then checked in a long one. Both assume a server that is slower than
 * the profile's, which leaves the plan a margin for the simulator's own error.
 */
import type { Measurement } from "../domain/measurement.js";
import { objectiveOf, TIE_SHARE } from "../domain/objective.js";
import { loadKeys, loadOf, type Setup } from "../domain/point.js";
import { judge } from "../judge/judge.js";
import { lastWhere } from "../model/load-ladder.js";
import { withoutLoad } from "../model/observations.js";
import { modeOf } from "../model/simulators.js";
import { profileSimulator } from "../sim/profile.js";
import { cellsToPlan, simulatedWorth } from "./plan-cells.js";
import type { Problem } from "./types.js";

const LONG = { requests: 10_000, perClient: 5 };
/** Long checks that a plan may spend once it has a winner. Further rivals are planned below that winner. */
const MOST_CHECKS = 40;

/** A cell's setups by rising load, and the highest that is planned: −1 for none. */
interface Ladder {
  at(rung: number): Setup;
  readonly top: number;
}

/** Each startable cell at its highest load that meets the SLO with a margin. One that has none shows its miss at its lowest. */
export function plan(problem: Problem): Measurement[] {
  const { slo, context, objective, priors } = problem;
  const simulator = (slowdown: number, isLong: boolean) => {
    const run = (setup: Setup) => {
      const requests = isLong
        ? Math.max(LONG.requests, LONG.perClient * (setup.concurrency ?? 0))
        : undefined;
      return profileSimulator(context, { slowdown, requests, warmedUp: !isLong })(setup);
    };
    const { estimate } = modeOf(problem.simulators?.profile ?? run, problem);
    return (setup: Setup): Measurement | undefined => {
      const point = estimate(setup)?.point;
      return point && { point: { ...setup, ...point }, basis: "simulated" };
    };
  };
  const [short, shortAndSlow] = [simulator(1, false), simulator(priors.planMargin, false)];
  const [long, longAndSlow] = [simulator(1, true), simulator(priors.planMargin, true)];
  const passes = (simulated: Measurement | undefined) =>
    simulated !== undefined && judge([simulated], slo).result !== "fail";
  const worthOf = (simulated: Measurement | undefined) =>
    (simulated && objectiveOf(simulated.point, objective)) ?? 0;

  const ladders = laddersOf(problem);
  const worthAtTop = ({ at, top }: Ladder) => (top < 0 ? -1 : worthOf(short(at(top))));
  const planned = new Map<Ladder, Measurement | undefined>();
  let [floor, checks] = [0, 0];
  for (const ladder of ladders.toSorted((a, b) => worthAtTop(b) - worthAtTop(a))) {
    const { at, top } = ladder;
    const cannotWin = (rung: number) => worthOf(short(at(rung))) < floor;
    const holds = (rung: number) =>
      (floor === 0 || checks++ < MOST_CHECKS) && passes(longAndSlow(at(rung))) && passes(long(at(rung)));
    const rung = lastWhere((tried) => cannotWin(tried) || holds(tried), top, 0, top);
    if (rung < 0) planned.set(ladder, (top < 0 ? shortAndSlow : longAndSlow)(at(0)));
    else if (cannotWin(rung)) planned.set(ladder, short(at(rung)));
    else {
      planned.set(ladder, long(at(rung)));
      floor = Math.max(floor, worthOf(long(at(rung))) * (1 - TIE_SHARE));
    }
  }
  return ladders.flatMap((ladder) => planned.get(ladder) ?? []);
}

function laddersOf(problem: Problem): Ladder[] {
  const { candidates, priors } = problem;
  const simulated = simulatedWorth(problem);
  const { model, loads } = simulated;
  const margin = Math.log(priors.planMargin);
  const isSimulated = (setup: Setup) => model.of(withoutLoad(setup)).isSimulated;
  if (candidates.kind === "table") {
    const holds = (setup: Setup) => model.of(withoutLoad(setup)).holds(loadOf(setup), margin);
    return candidates.setups
      .filter(isSimulated)
      .map((setup) => ({ at: () => setup, top: holds(setup) ? 0 : -1 }));
  }
  return cellsToPlan(candidates, simulated)
    .filter(isSimulated)
    .map((cell) => ({
      at: (rung: number) => ({
        ...cell,
        ...loadKeys({ kind: loads.kind, value: loads.ladder[rung] as number }),
      }),
      top: loads.ladder.indexOf(simulated.loadOf(cell) ?? 0),
    }));
}
