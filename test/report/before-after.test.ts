import { countBy, range } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { compareResults } from "../../src/app/compare.js";
import { parseSlo } from "../../src/domain/slo.js";
import { formatPointsCsv } from "../../src/import/tables/write-csv.js";
import { asShares, compareSides } from "../../src/report/analysis/before-after.js";
import { byVersion } from "../../src/report/analysis/versions.js";
import { buildReport } from "../../src/report/build-report.js";
import { renderTerminal } from "../../src/report/render/terminal.js";
import { sinceTuning, verificationScreen } from "../../src/report/sections/verification.js";
import { scratch } from "../support/cli.js";
import { closed, findingsOf, open } from "./findings.js";
import { CAPACITY, runOf, SLO, TENTH_LESS } from "./noisy-server.js";

const slo = parseSlo("ttft_p95<500");
const sideOf = (points) => ({ measurements: points.map((point) => ({ point })) });
const compare = (before, after) => compareSides(sideOf(before), sideOf(after), slo);

/** A queue that serves μ requests/s has a wait of 1,000 / (μ − rate) ms, so it holds 500 ms up to μ − 2. */
const queue = (mu, rates, knobs = {}) =>
  rates.map((rate) => open(knobs, rate, 1000 / (mu - rate), { e2e_mean_ms: undefined }));

test("of 200 seeded pairs of runs, at most 5% of one server are worse, and a 10% loss is found in 90%", () => {
  const statuses = (pace, capacity) =>
    countBy(
      range(200),
      (seed) =>
        compareSides(runOf(seed, 1, CAPACITY), runOf(1000 + seed, pace, capacity), parseSlo(SLO)).status,
    );
  const [same, slower] = [statuses(1, CAPACITY), statuses(TENTH_LESS, 0.9 * CAPACITY)];
  expect(same.worse ?? 0).toBeLessThanOrEqual(10);
  expect(same.same).toBeGreaterThanOrEqual(160);
  expect(slower.worse).toBeGreaterThanOrEqual(180);
}, 600_000);

describe("the change in capacity", () => {
  test("is found from loads that the two sides do not share", () => {
    const { status, change, cells } = compare(queue(12, [8, 9.5, 10.5]), queue(10, [6.5, 7.7, 8.4]));
    expect(status).toBe("worse");
    expect(asShares(change).value).toBeCloseTo(-0.2, 1);
    expect(asShares(change).low).toBeLessThan(-0.2);
    expect(asShares(change).high).toBeGreaterThan(-0.2);
    expect(cells[0].change.before).toBeCloseTo(10, 0);
  });

  test("is none where one run merely ended at a lower rate", () => {
    expect(compare(queue(12, [8, 9.5, 9.9]), queue(12, [7.5, 8.2, 8.7])).status).toBe("same");
  });

  test("is a gain when the sides are swapped", () => {
    expect(compare(queue(10, [6.5, 7.7, 8.4]), queue(12, [8, 9.5, 10.5])).status).toBe("better");
  });

  test("is unproven from one load far below the limit", () => {
    expect(compare(queue(12, [1]), queue(12.1, [1])).status).toBe("unproven");
  });

  test("is none between results and their copy, which does not dilute another cell's loss", () => {
    const copy = queue(12, [1], { tp: 2 });
    expect(compare(copy, copy).status).toBe("same");
    const [before, after] = [12, 10].map((mu) => [...copy, ...queue(mu, [mu - 3, mu - 2], { tp: 1 })]);
    expect(asShares(compare(before, after).change).value).toBeLessThan(-0.15);
  });

  test("is never a gain when no request succeeded", () => {
    const dead = open({}, 16, undefined, { request_throughput: 0, output_tok_s: 0, failed_requests: 2500 });
    expect(compare([open({}, 8, 9000)], [dead]).status).toBe("unproven");
    expect(compare([open({}, 16, 9000)], [dead]).status).toBe("worse");
  });

  test("is a loss when only the tail moved", () => {
    const typical = (points) => points.map((point) => ({ ...point, e2e_mean_ms: 200 * point.request_rate }));
    expect(compare(typical(queue(12, [6, 7, 7.9])), typical(queue(9, [5, 6, 6.9, 7.9]))).status).toBe(
      "worse",
    );
  });

  test("is a loss when the server now misses at every load", () => {
    const slow = [2, 4, 8].map((rate) => open({}, rate, 600 + 20 * rate, { e2e_mean_ms: undefined }));
    expect(compare(queue(12, [2, 4, 8]), slow).status).toBe("worse");
  });

  test("is that of throughput in a closed loop, per GPU", () => {
    const sweep = (tp, factor) =>
      [4, 8, 16].map((clients) => closed({ tp }, clients, 200, factor * 40 * clients));
    const { value, low, high } = asShares(compare(sweep(1, 1), sweep(1, 0.9)).change);
    expect(Math.abs(value + 0.1)).toBeLessThan(0.01);
    expect([low < -0.1, high > -0.1]).toEqual([true, true]);
    expect(compare(sweep(1, 1), sweep(1, 0.9)).status).toBe("worse");
    expect(compare(sweep(1, 1), sweep(2, 2))).toMatchObject({ status: "same", changed: ["tp"] });
  });

  test("is a loss in a closed loop when a load that held no longer does", () => {
    const sweep = (ttfts) => ttfts.map((ms, i) => closed({}, 4 * 2 ** i, ms, 160 * 1.7 ** i));
    expect(compare(sweep([100, 200, 400]), sweep([300, 700, 1500])).status).toBe("worse");
  });
});

describe("the verdict", () => {
  const cells = (mus) =>
    mus.flatMap((mu, i) =>
      queue(
        mu,
        [0.6, 0.7, 0.8, 0.86].map((share) => share * mu),
        { max_num_seqs: 8 << i },
      ),
    );

  test("is worse when one cell of many has halved", () => {
    const { status, cells: changes } = compare(
      cells([12, 12, 12, 12, 12, 12]),
      cells([13, 13, 13, 6, 13, 13]),
    );
    expect([status, changes[0].cell.max_num_seqs]).toEqual(["worse", 64]);
  });

  test("is worse when a cell now crashes, or loses its requests", () => {
    const before = sideOf(queue(12, [8, 9], { tp: 2 }));
    const crashes = [{ setup: before.measurements[0].point, cause: "crash" }];
    expect(compareSides(before, { measurements: [], crashes }, slo).status).toBe("worse");
    const erring = queue(12, [8, 9], { tp: 2 }).map((point) => ({ ...point, failed_requests: 250 }));
    expect(compareSides(before, sideOf(erring), slo).cells[0].change.reason).toMatch(/error_rate is 10%/);
  });

  test("is unproven when no cell is on both sides", () => {
    const sweep = (sizes) => sizes.flatMap((tp) => queue(12, [9], { tp }));
    const { status, unmatched } = compare(sweep([1, 2]), sweep([4, 8]));
    expect([status, unmatched.before.length, unmatched.after.length]).toEqual(["unproven", 2, 2]);
  });
});

describe("two result files", () => {
  const filesOf = (before, after) => {
    const folder = scratch({ "a.csv": formatPointsCsv(before), "b.csv": formatPointsCsv(after) });
    return [`${folder}/a.csv`, `${folder}/b.csv`];
  };
  const old = queue(12, [6, 8, 9.5], { engine_version: "0.9.2", date: "2026-01-05" });
  const upgraded = queue(7, [3, 4.5, 6], { engine_version: "0.10.0", date: "2026-03-01" });

  test("show what changed, when, and each shared load side by side", async () => {
    const { result, screen } = await compareResults(filesOf(old, upgraded), { slo: ["ttft_p95<500"] });
    expect(result).toMatchObject({
      status: "worse",
      before: { date: "2026-01-05" },
      changed: { engine_version: { before: "0.9.2", after: "0.10.0" } },
      changes: [{ status: "worse", loads: [{ request_rate: 6, metrics: { ttft_p95_ms: { after: 1000 } } }] }],
    });
    expect(result.change.value).toBeCloseTo(-0.5, 1);
    expect(renderTerminal(screen)).toMatch(
      /^Worse: capacity within ttft_p95<500 changed by −[45]\d.*167 → 1,000 ms/s,
    );
  });

  test("need an SLO, and one workload", async () => {
    await expect(compareResults(filesOf(old, upgraded), {})).rejects.toThrow(/--slo/);
    const longer = upgraded.map((point) => ({ ...point, input_len: 4096 }));
    await expect(compareResults(filesOf(old, longer), { slo: ["ttft_p95<500"] })).rejects.toThrow(
      /input_len is 512, then 4096/,
    );
  });
});

describe("results that span versions", () => {
  const order = (...points) => byVersion(points.map((point) => ({ point })))?.map(([version]) => version);
  const caveatsOf = (oldMu, newMu) => {
    const sweep = (mu, engine_version) => queue(mu, [mu - 5, mu - 3, mu - 2.1, mu - 1], { engine_version });
    return buildReport(findingsOf([...sweep(oldMu, "0.9.2"), ...sweep(newMu, "0.10.0")])).caveats.join(" ");
  };

  test("are ordered as releases, or else by date", () => {
    const releases = ["0.9.2", "0.10.0rc1", "0.10.0", "0.10.0.post1", "v0.11"];
    expect(order(...releases.toReversed().map((engine_version) => ({ engine_version })))).toEqual(releases);
    const builds = [
      { engine_version: "1abc234", date: "20260301-101500" },
      { engine_version: "9def567", date: "20260105-090000" },
    ];
    expect(order(...builds)).toEqual(["9def567", "1abc234"]);
    expect(order({ engine_version: "1abc234" }, { engine_version: "9def567" })).toBeUndefined();
  });

  test("never recommend an old one quietly", () => {
    expect(caveatsOf(12, 8)).toMatch(
      /for 0\.9\.2, not the newest\. The newest, 0\.10\.0, is worse than 0\.9\.2: capacity is −[34]\d/,
    );
    expect(caveatsOf(12.2, 12)).toMatch(/not the newest\. The newest, 0\.10\.0, is no worse/);
    expect(caveatsOf(8, 12)).toBe("");
  });

  test("carry their dates", () => {
    const points = [
      open({}, 2, 200, { date: "20260105-090000" }),
      open({}, 3, 300, { date: "2026-03-01T10:00:00" }),
    ];
    expect(buildReport(findingsOf(points)).scope).toMatch(/measured 2026-01-05 to 2026-03-01$/);
  });
});

test("a verification shows before and after, and says when room was lost", () => {
  const findings = findingsOf(queue(20, [12, 14, 15], { tp: 2, engine_version: "0.9.2" }));
  const [point] = queue(17.1, [15], { tp: 2, engine_version: "0.10.0" });
  const since = sinceTuning(findings.answer.best, { point }, findings);
  const screen = renderTerminal(
    verificationScreen({ ...since, status: "met", slo: slo.text, point, reasons: [], warnings: [] }),
  );
  expect(screen).toMatch(/^SLO met: TP 2 at 15 requests\/s meets ttft_p95<500\.\n! It has less room/);
  expect(screen).toMatch(/Before +measured, version 0\.9\.2\nAfter +measured now, version 0\.10\.0/);
  expect(screen).toMatch(/ttft_p95 +200 ms +476 ms +\+138% +500 ms/);
});

test("searches that chose different limits on sequences, and never came near them, are matched", () => {
  // About 10 sequences run at once.
  const searched = (mu, limits) => ({
    measurements: limits.flatMap((max_num_seqs, launch) =>
      [0.6, 0.8].map((busy) => ({
        point: open({ max_num_seqs }, busy * mu, 1000 / (mu - busy * mu), { ttft_mean_ms: 100 }),
        launch,
      })),
    ),
  });
  const { status, unmatched } = compareSides(searched(12, [16, 128]), searched(9, [256, 512]), slo);
  expect(status).toBe("worse");
  expect(unmatched.before.map(({ max_num_seqs }) => max_num_seqs)).toEqual([16]);
  expect(unmatched.after).toEqual([]);
});
