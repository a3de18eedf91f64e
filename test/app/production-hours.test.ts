import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { beforeAll, describe, expect, test } from "vitest";
import { checkRun } from "../../src/app/check.js";
import { findingsIn } from "../../src/app/conclusion.js";
import { alertsFile } from "../../src/export/alerts.js";
import { BAD_HOURS, GOOD_HOURS, replicasOf } from "../support/hours.js";
import { scrapesOf } from "../support/meter.js";
import { PROMTOOL, provenRun, startPrometheus } from "../support/prometheus.js";

const UNTIL = "2025-03-10T12:00:00Z";
const HOURS = Object.entries({ ...BAD_HOURS, ...GOOD_HOURS });
const { steady } = GOOD_HOURS;
const withAGap = { replicas: [(i) => ({ ...steady.replicas[0](i), down: i >= 20 && i < 30 })] };

describe.skipIf(!PROMTOOL)("an hour of production on a real Prometheus", () => {
  let prometheus;
  let cwd;
  beforeAll(async () => {
    const replicas = [
      ...HOURS.flatMap(([name, hour]) => replicasOf(hour, { namespace: name })),
      ...replicasOf(withAGap, { namespace: "pair", prometheus_replica: "prometheus-0" }),
      ...replicasOf(steady, { namespace: "pair", prometheus_replica: "prometheus-1" }),
    ];
    [prometheus, cwd] = await Promise.all([
      startPrometheus({ replicas: replicas.map((replica) => ({ ...replica, until: UNTIL })) }),
      provenRun("chat", "ttft_p95<500", mkdtempSync(join(tmpdir(), "slotune-test-"))),
    ]);
    return () => {
      rmSync(cwd, { recursive: true });
      return prometheus.stop();
    };
  }, 120_000);
  const check = (namespace, slo = undefined) =>
    checkRun(join(cwd, "run"), {
      prometheus: { url: prometheus.url, until: UNTIL, labels: { namespace } },
      slo: slo && [slo],
    });

  test.each(HOURS)("%s", async (name, { said, slo }) => {
    const { status, reasons, warnings } = await check(name, slo);
    expect([status, ...reasons, ...warnings].join(" | ")).toMatch(said);
  });

  test("the JSON counts the requests that no histogram holds, and names the lost replicas", async () => {
    const { traffic } = await check("one of two replicas hangs for 20 minutes");
    // 20 minutes at 2 requests/s, and the 40 that it held.
    expect(traffic).toMatchObject({ unaccounted_requests: 2440, lost_replicas: ["r1"] });
  });

  test("a pair of Prometheus servers counts the traffic once, and one fills the other's gap", async () => {
    expect(await check("pair")).toMatchObject({
      status: "met",
      warnings: [],
      traffic: { requests: 7200, peak_rate: expect.closeTo(2), peak_replicas: 1 },
    });
  });

  test("the alerts fire in the same hours", { timeout: 200_000 }, async () => {
    writeFileSync(join(cwd, "alerts.yaml"), alertsFile(await findingsIn(join(cwd, "run"))).body);
    const watched = HOURS.filter(
      ([name, hour]) => (hour.alerts || name in GOOD_HOURS) && !hour.scrapesPerMinute,
    );
    const tests = watched.map(([name, hour]) => ({
      name,
      interval: "1m",
      input_series: replicasOf(hour).flatMap((replica) => {
        const scrapes = scrapesOf(replica).map((scrape) => new Map(scrape));
        return [...new Set(scrapes.flatMap((scrape) => [...scrape.keys()]))].map((series) => ({
          series,
          values: scrapes.map((scrape) => scrape.get(series) ?? "_").join(" "),
        }));
      }),
      promql_expr_test: [
        {
          expr: 'group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))',
          eval_time: "60m",
          exp_samples: (hour.alerts ?? []).map((alert) => ({
            labels: `{alertname="Slotune${alert}"}`,
            value: 1,
          })),
        },
      ],
    }));
    writeFileSync(join(cwd, "cases.yaml"), JSON.stringify({ rule_files: ["alerts.yaml"], tests }));
    const { all } = await execa(PROMTOOL, ["test", "rules", "cases.yaml"], { cwd, all: true, reject: false });
    expect(all).toContain("SUCCESS");
  });
});
