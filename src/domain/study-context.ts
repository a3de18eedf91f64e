import type { InterferenceRow } from "./analysis-rows.js";
import type { Cell, Point } from "./point.js";
import { offloads } from "./serving.js";
import type { CustomGpu, LauncherConfig } from "./study-schema.js";
import type { Workload } from "./workload.js";

/** What a study knows beyond its points, for the catalog and the simulator. */
export interface Context {
  /** The model's parsed config.json. It takes precedence over the catalog. */
  readonly modelConfig?: Readonly<Record<string, unknown>>;
  /** Figures for a GPU that the catalog lacks; points name it by `name`. */
  readonly gpu?: CustomGpu;
  /** As the study states it. Otherwise it is the usual number for the GPU. */
  readonly gpusPerNode?: number;
  /** What starts the study's servers, where slotune does: the kinds of launcher and of engine. */
  readonly launch?: { readonly launcher: LauncherConfig["kind"]; readonly engine: string };
  /** A trace or a spread of lengths. Without it, each point's own lengths are used. */
  readonly workload?: Workload;
  /** What `engine.args` and the like set for every cell. A cell's own knobs win. */
  readonly fixedKnobs?: Cell;
  /** The size of a host tier that a cell does not state, where that is not the launcher's default. */
  readonly offloadGib?: number;
  readonly interference?: readonly InterferenceRow[];
}

/** The setup as the server runs it. */
export function withFixedKnobs<Stated extends Point>(
  setup: Stated,
  { fixedKnobs, offloadGib }: Context,
): Stated {
  const whole = fixedKnobs ? { ...fixedKnobs, ...setup } : setup;
  return offloadGib && offloads(whole) ? { kv_offloading_size: offloadGib, ...whole } : whole;
}
