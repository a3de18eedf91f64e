import { describe, expect, test } from "vitest";
import { cellKey } from "../../src/domain/cell.js";
import { parseSlo } from "../../src/domain/slo.js";
import { answerOf } from "../../src/judge/answer.js";
import { varianceOf } from "../../src/math/student-mixture.js";
import { skippedCells } from "../../src/search/advice.js";
import { searchStateOf } from "../../src/search/search-state.js";
import { distorted, NO_HISTORY, problemOf, QWEN, recorded, replay, tableOf } from "./harness.js";

const rows = recorded({ tp: [2, 4, 8], concurrency: [2, 4, 8, 16, 32, 64] });
const SLO = "ttft_mean<450,tpot_mean<40";
const isFeasible = (row) => row.ttft_mean_ms < 450 && row.tpot_mean_ms < 40;
const worth = (row) => row.output_tok_s / row.tp;
const [best] = rows.filter(isFeasible).sort((a, b) => worth(b) - worth(a));

const WRONG = {
  "3 times too fast": () => 1 / 3,
  "3 times too slow": () => 3,
  "wrong for the best TP size only": ({ tp }) => (tp === best.tp ? 3 : 1),
};

function outcome(factorOf, mode) {
  const { history } = replay(SLO, rows, { trust: { mode }, simulators: distorted(factorOf) });
  const { status, best: chosen } = answerOf(history.measurements, parseSlo(SLO), "throughput", cellKey);
  return { status, chosen: chosen?.point, share: chosen ? worth(chosen.point) / worth(best) : 0 };
}

describe("the gate", () => {
  /** What the model believes of a cell of TP 4 that was not measured. */
  const spreadOf = (measured, mode) => {
    const problem = problemOf(SLO, tableOf(rows), { trust: { mode } });
    const measurements = measured.map((point) => ({ point }));
    const { model } = searchStateOf(problem, { ...NO_HISTORY, measurements }, "trial");
    const cell = { ...QWEN, tp: 4, max_num_seqs: 512 };
    const [margin] = model.of(cell).marginsAt({ kind: "concurrency", value: 16 });
    return { verdict: model.verdictOf(cell), variance: varianceOf(margin.posterior) };
  };
  const simulated = (tps, factorOf) =>
    tps.flatMap((tp) =>
      [4, 8, 16, 32, 64].map(
        (concurrency) => distorted(factorOf).profile({ ...QWEN, tp, concurrency }).point,
      ),
    );

  test("is not held open: where the simulator fails its check, other layouts stay in doubt", () => {
    const measured = simulated([2, 8], ({ tp }) => (tp === 2 ? 2 : 1 / 2));
    const [gated, open] = ["auto", "always"].map((mode) => spreadOf(measured, mode));
    expect(gated.verdict).toBe("measure");
    expect(gated.variance).toBeGreaterThan(open.variance);
  });

  test("is not held shut: where the simulator is right, cells are passed over on trust", () => {
    const measured = simulated([2, 4], () => 1);
    const [gated, open] = ["auto", "always"].map((mode) => spreadOf(measured, mode));
    expect(gated.verdict).toBe("profile-only");
    expect(gated.variance).toBeLessThan(1.1 * open.variance);

    const twins = measured
      .filter(({ concurrency }) => concurrency === 4)
      .map((row) => ({ ...row, max_num_seqs: 512 }));
    const measurements = measured.map((point) => ({ point }));
    const skipped = skippedCells(problemOf(SLO, tableOf([...measured, ...twins])), {
      ...NO_HISTORY,
      measurements,
    });
    expect(skipped.map(({ trusted }) => trusted)).toEqual([true, true]);
  });
});

describe("with a deliberately wrong simulator", () => {
  test.each(Object.entries(WRONG))("auto ends near the best when it is %s", (_, factorOf) => {
    const { status, chosen, share } = outcome(factorOf, "auto");
    expect(status).toBe("met");
    expect(isFeasible(chosen)).toBe(true);
    expect(share).toBeGreaterThanOrEqual(0.98);
  });

  test("always believes it, and misses the best", () => {
    expect(outcome(WRONG["wrong for the best TP size only"], "always").share).toBeLessThan(0.98);
  });

  test("never does not consult it", () => {
    const refuse = () => {
      throw new Error("consulted");
    };
    const { points } = replay(SLO, rows, {
      trust: { mode: "never" },
      simulators: { profile: refuse, calibrate: refuse },
    });
    expect(points).toContain(best);
  });
});
