// Tunes with a measurer of your own. A formula stands in for the benchmark here, so the points are
// marked as simulated and the run ends unproven. Leave `basis` out when yours are real.
import { tune } from "slotune";

function benchmark({ tp, concurrency, output_len }) {
  const ttftMs = (40 + 12 * concurrency) / tp ** 0.7;
  const tpotMs = (12 + 0.1 * concurrency) / tp ** 0.6;
  return {
    ttft_p95_ms: ttftMs,
    output_tok_s: (1000 * concurrency * output_len) / (ttftMs + tpotMs * output_len),
  };
}

const measurer = {
  // Start your server for the cell here, and stop it in close().
  async open(_cell) {
    return {
      measure: async ({ setup }) => ({ kind: "measured", basis: "simulated", point: benchmark(setup) }),
      close: async () => {},
    };
  },
};

const { status, recommendation, trials } = await tune(
  {
    slo: "ttft_p95<500",
    workload: { input_len: 512, output_len: 128 },
    space: { tp: [1, 2, 4] },
    load: { concurrency: [1, 2, 4, 8, 16, 32, 64, 128] },
  },
  { measurer },
);
console.log(
  `${status}: ${recommendation.cell} at concurrency ${recommendation.point.concurrency}, after ${trials.length} trials`,
);
