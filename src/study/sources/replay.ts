/** Trials that reveal the rows of a recorded table. */
import { uniqBy } from "es-toolkit";
import { setupKey } from "../../domain/cell.js";
import { counted } from "../../domain/phrases.js";
import { setupOf } from "../../domain/point.js";
import type { TrialSource } from "../trial-source.js";
import { DEFAULT_SOURCE, MEASURED_WORDS, RECORDED_POINTS } from "./defaults.js";
import { replayMeasurer } from "./replay-measurer.js";

export const replay: TrialSource = {
  ...DEFAULT_SOURCE,
  ...RECORDED_POINTS,
  name: "replay",
  words: {
    ...MEASURED_WORDS,
    coverage: (_tried, rows) => `, of ${counted(rows, "recorded point")}`,
    opening: ({ example }) =>
      example
        ? "Example: this replays recorded data. To tune your own server, run tune init, or give tune your result files."
        : undefined,
  },
  candidates: (run) => ({
    kind: "table",
    setups: uniqBy(
      run.replay.map(({ point }) => setupOf(point)),
      setupKey,
    ),
  }),
  measurer: async (run) => replayMeasurer(run.replay),
  // Each trial uses up a row.
  countTried: (cells) => cells.length,
  // Revealed rows and imported points are both someone else's, so either may win.
  weigh: (evidence) => DEFAULT_SOURCE.weigh({ ...evidence, current: undefined }),
};
