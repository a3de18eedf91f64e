/** The two guards that keep a launch from a change that cannot pay. Each gives its reason, or nothing. */
import { intersection, maxBy } from "es-toolkit";
import { knobOf, type Value } from "../domain/knobs.js";
import { loadValueOf, type Setup } from "../domain/point.js";
import { offloads } from "../domain/serving.js";
import { workingSetTokens } from "../domain/workload.js";
import { engineTraitsOf } from "../engines/registry.js";
import { FULL, fillOf } from "../judge/bottleneck.js";
import { cached } from "../math/cached.js";
import { limitOf } from "../model/binding.js";
import { cellIn, changedKnobsOf } from "./candidates.js";
import { contendersIn } from "./contenders.js";
import type { SearchState } from "./search-state.js";

/** The cell with one knob at another value, where the space allows that and it is likely to start. */
function withValue(state: SearchState, cell: Setup, knob: string, value?: Value): Setup | undefined {
  const grid = state.space?.grid;
  const other = grid?.setupOf({ ...cellIn(grid, cell), [knob]: value });
  return other && !state.isSame(other, cell) && state.launchOf(other).chance >= 1 / 2 ? other : undefined;
}

function gainsNothingOver(state: SearchState, cell: Setup, other: Setup): boolean {
  if (!state.model.of(cell).isSimulated) return false;
  const [own = 0, theirs = 0] = [cell, other].map(state.simulatedCapacity);
  return own <= theirs * Math.exp(state.priors.economy.unprovable);
}

/** Running requests take their part of a cache, so prompts that are reused surely fit only in half of it. */
function mayUseHostTier(state: SearchState, cell: Setup): boolean {
  const { workload } = state.problem.context;
  if (!workload || !offloads(cell)) return false;
  const idle = state.model.modes.profile.estimate({ ...cell, concurrency: 1, num_requests: 1 })?.point;
  const load = state.loadAt(state.simulatedCapacity(cell) ?? 1);
  return workingSetTokens(workload, load) > Number(idle?.kv_capacity_tokens) / 2;
}

/**
 * Eager mode and a connector add work to every step. They can pay only through memory or reuse, which the simulator
 * follows, while the surface takes any setting to be as likely to help as to hurt.
 */
export function onlyCosts(state: SearchState, cell: Setup): string | undefined {
  const overheads = [
    ...(state.model.relieves("gpu_memory_utilization") ? [] : ["enforce_eager"]),
    ...(mayUseHostTier(state, cell) ? [] : ["kv_connector"]),
  ];
  const costly = intersection(changedKnobsOf(state, cell), overheads).find((knob) => {
    const plain = withValue(state, cell, knob, state.space?.grid?.defaults[knob]);
    return plain && plain[knob] === knobOf(knob)?.off?.value && gainsNothingOver(state, cell, plain);
  });
  return costly && `the simulator finds nothing that its ${knobOf(costly)?.words} would pay for`;
}

/** Whether a measured cell stays under both its own size of this limit and `size`, all the way to its capacity. */
function leavesRoom(state: SearchState, cell: Setup, knob: string, size: number): boolean {
  const limit = limitOf(knob);
  const { point } = maxBy(state.trialsOf(cell), (one) => loadValueOf(one.point) ?? 0) ?? {};
  // The fill of the token budget is a mean over steps, which says nothing of the fullest.
  if (!point || !limit || limit === "token budget") return false;
  // More clients than slots may reach them, whatever a gauge caught or the throughput suggests.
  if (limit === "sequence slots" && Number(point.concurrency) > Number(cell[knob])) return false;
  const fill = fillOf({ ...state.space?.grid?.defaults, ...point }, engineTraitsOf(point))[limit] ?? 1;
  const ahead = Math.max(1, (state.model.of(cell).capacity(state.loads) ?? 0) / (loadValueOf(point) ?? 1));
  // Requests in flight grow with the load, and again as each one takes longer.
  return fill * ahead ** (limit === "host CPU" ? 1 : 2) * Math.max(1, Number(cell[knob]) / size || 1) < FULL;
}

const leaders = new WeakMap<SearchState, Setup>();

/**
 * A limit that is never reached is never varied. Nor does a limit change along with other knobs, which would leave an
 * idle flag in the winner, unless the simulator or a server gives a reason.
 */
export function idleLimit(state: SearchState, cell: Setup): string | undefined {
  const grid = state.space?.grid;
  if (!grid) return undefined;
  const leader = cached(
    leaders,
    state,
    () => contendersIn(state)[0]?.cell ?? state.counted.at(-1)?.cell ?? {},
  );
  const idle = Object.entries(cellIn(grid, leader)).find(([knob, held]) => {
    const plain = limitOf(knob) && withValue(state, cell, knob, held);
    if (!plain) return false;
    if (state.trialsOf(plain).length > 0) return leavesRoom(state, plain, knob, Number(cell[knob]));
    if (state.model.relieves(knob)) return false;
    return limitOf(knob) === "host CPU" || gainsNothingOver(state, cell, plain);
  });
  return idle && `nothing suggests that the limit on ${limitOf(idle[0])} matters there`;
}
