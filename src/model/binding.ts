/** What the servers themselves say binds them, and which knobs answer to that. */
import { knobOf } from "../domain/knobs.js";
import type { Cell } from "../domain/point.js";
import { engineTraitsOf } from "../engines/registry.js";
import { bottleneckOf } from "../judge/bottleneck.js";
import type { Observation } from "./observations.js";

/** Gives whether a knob can relieve a limit that some server has reached. A full cache answers to all that takes memory. */
export function relieversOf(observations: readonly Observation[], defaults: Cell = {}) {
  const reached = new Set(
    observations.flatMap(({ point }) => {
      const bottleneck = bottleneckOf({ ...defaults, ...point }, engineTraitsOf(point));
      return bottleneck?.basis === "server" ? bottleneck.limit : [];
    }),
  );
  return (name: string): boolean => {
    const { sizes, memory } = knobOf(name) ?? {};
    return (sizes !== undefined && reached.has(sizes)) || (memory !== undefined && reached.has("KV memory"));
  };
}
