import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { findingsIn } from "../../src/app/conclusion.js";
import { parseSlo } from "../../src/domain/slo.js";
import { alertsFile } from "../../src/export/alerts.js";
import { tune } from "../support/cli.js";
import { scrapesOf } from "../support/meter.js";
import { PROMTOOL, provenRun } from "../support/prometheus.js";

const MODEL = 'chat"} {{ .x }}\\';
const MINUTES = 22;

/** The rate is proven at 10 requests/s. Each case: a minute's traffic, what fires, and the replica's labels or release. */
const steady =
  (request, rate = 2) =>
  () => ({ requests: [[request, 60 * rate]] });
const some = (request, share) => () => ({
  requests: [
    [{}, 100 - share],
    [request, share],
  ],
});
const missed = (term) => `SlotuneSloMissed ${term}`;
const CASES = [
  [steady({}, 7.5), []],
  [steady({}, 9), ["SlotuneNearProvenRate"]],
  [steady({}, 11), ["SlotuneNearProvenRate", "SlotuneAboveProvenRate"]],
  [
    steady({}, 11),
    ["SlotuneNearProvenRate", "SlotuneAboveProvenRate", "SlotuneLatencyMissing"],
    { release: "sglang" },
  ],
  [(i) => steady({}, i === 20 ? 30 : 6)(), []],
  [(i) => ({ ...steady({}, 7)(), restarts: i === 15 && "vllm" }), []],
  [some({ ttftMs: 600 }, 4), []],
  [some({ ttftMs: 600 }, 6), [missed("ttft_p95<500")]],
  [steady({ ttftMs: 300 }), [missed("ttft_mean<200")]],
  [some({ tpotMs: 60 }, 12), [missed("tpot_p90<50")]],
  [steady({ tpotMs: 45 }), [missed("tok_s_per_user>25")]],
  [some({ end: "error" }, 2), [missed("error_rate<1%")]],
  [(i) => (i < 8 ? steady({})() : { held: 9 }), ["SlotuneReplicaStalled"]],
  [(i) => (i < 8 ? steady({})() : {}), []],
  [steady({ ttftMs: 900 }, 11), ["SlotuneMetricsMissing"], { labels: { namespace: "staging" } }],
];

test.skipIf(!PROMTOOL)(
  "promtool accepts the rules, and each fires when it should and only then",
  async () => {
    const cwd = await provenRun(MODEL, "ttft_p95<500,ttft_mean<200,tpot_p90<50,tok_s_per_user>25");
    const { stdout: body } = await tune(
      cwd,
      "export",
      "run",
      "--format",
      "alerts",
      "--label",
      "namespace=prod",
    );
    writeFileSync(join(cwd, "alerts.yaml"), body);
    expect(parse(body).groups[0].rules).toHaveLength(14);
    await execa(PROMTOOL, ["check", "rules", "--lint=all", "--lint-fatal", "alerts.yaml"], { cwd });

    const tests = CASES.map(([minute, firing, { release, labels } = {}]) => {
      const all = { model_name: MODEL, namespace: "prod", instance: "a", ...labels };
      const scrapes = scrapesOf({ labels: all, release, minutes: MINUTES, minute });
      const samples = firing.map((alert) => {
        const [name, term] = alert.split(" ");
        return { labels: `{alertname="${name}"${term ? `,term="${term}"` : ""}}`, value: 1 };
      });
      return {
        interval: "1m",
        input_series: scrapes[0].map(([series], i) => ({
          series,
          values: scrapes.map((scrape) => scrape[i][1]).join(" "),
        })),
        promql_expr_test: [
          {
            expr: 'count by (alertname, term) (ALERTS{alertstate="firing"})',
            eval_time: `${MINUTES}m`,
            exp_samples: samples,
          },
        ],
      };
    });
    tests[2].alert_rule_test = [
      {
        eval_time: `${MINUTES}m`,
        alertname: "SlotuneAboveProvenRate",
        exp_alerts: [
          {
            exp_labels: { severity: "critical", namespace: "prod", instance: "a" },
            exp_annotations: { summary: "a serves 11 requests/s, past the 10 at which the SLO was proven." },
          },
        ],
      },
    ];
    writeFileSync(join(cwd, "cases.yaml"), JSON.stringify({ rule_files: ["alerts.yaml"], tests }));
    const { all } = await execa(PROMTOOL, ["test", "rules", "cases.yaml"], { cwd, all: true, reject: false });
    expect(all).toContain("SUCCESS");
  },
);

test("a pass rate gets a rule for each fixed limit, and a note for one that grows", async () => {
  const findings = await findingsIn(join(await provenRun("chat"), "run"));
  const { body, notes } = alertsFile({
    ...findings,
    slo: parseSlo("ttft<300+0.1/token,tpot<50,pass_rate>=97%"),
  });
  const misses = parse(body).groups[0].rules.filter(({ labels }) => labels.term);
  expect(misses.map(({ labels }) => labels.term)).toEqual(["error_rate<1%", "tpot<50"]);
  expect(misses[1].expr).toMatch(/^histogram_quantile\(0\.97, .*\) > 0\.05$/);
  expect(notes.join()).toContain("ttft<300+0.1/token has no rule");
});

test("a run that proved no rate has no alerts", async () => {
  const findings = await findingsIn(join(await provenRun("chat"), "run"), { slo: ["ttft_p95<10"] });
  expect(() => alertsFile(findings)).toThrow(/proved no request rate/);
});
