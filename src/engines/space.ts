/** An engine's part in the default space. */
import type { Value } from "../domain/point.js";

/** A bottleneck that can be foreseen from the model, the workload and the SLO. */
export type Sign = "always" | "hostBinds" | "prefillStallsDecoding" | "prefixesCompete";

export interface EngineSpace {
  /** It takes the knobs that search/default-space/rules.ts offers. */
  readonly takesCommonKnobs: boolean;
  /** Flags of its own, each with its default first, the bottleneck that it relieves, and how. */
  readonly own: readonly {
    readonly values: Readonly<Record<string, readonly Value[]>>;
    readonly when: Sign;
    readonly why: string;
  }[];
}
