/** What the servers themselves say binds them, and which knobs answer to that. */
import { knobOf } from "../domain/knobs.js";
import type { Cell } from "../domain/point.js";
import { ENGINE_SPACES, engineTraitsOf } from "../engines/registry.js";
import { bottleneckOf, type Limit } from "../judge/bottleneck.js";
import type { Observation } from "./observations.js";

const HOST_KNOBS = Object.values(ENGINE_SPACES).flatMap(({ own }) =>
  own.flatMap(({ values, when }) => (when === "hostBinds" ? Object.keys(values) : [])),
);

/** The limit of the server whose size a knob sets. */
export function limitOf(knob: string): Limit | undefined {
  return HOST_KNOBS.includes(knob) ? "host CPU" : knobOf(knob)?.sizes;
}

/** Gives whether a knob can relieve a limit that some server has reached. A full cache answers to all that takes memory. */
export function relieversOf(observations: readonly Observation[], defaults: Cell = {}) {
  const reached = new Set(
    observations.flatMap(({ point }) => {
      const bottleneck = bottleneckOf({ ...defaults, ...point }, engineTraitsOf(point));
      return bottleneck?.basis === "server" ? bottleneck.limit : [];
    }),
  );
  return (knob: string): boolean =>
    reached.has(limitOf(knob) as Limit) || (knobOf(knob)?.memory !== undefined && reached.has("KV memory"));
}
