import { describe, expect, test } from "vitest";
import { cellKey } from "../../src/domain/cell.js";
import { parseSlo } from "../../src/domain/slo.js";
import { answerOf } from "../../src/judge/answer.js";
import { distorted, recorded, replay } from "./harness.js";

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
