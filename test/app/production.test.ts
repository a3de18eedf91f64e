import { readFileSync } from "node:fs";
import { join } from "node:path";
import { mean } from "d3-array";
import { LRUCache } from "lru-cache";
import { beforeAll, describe, expect, test } from "vitest";
import { checkRun } from "../../src/app/check.js";
import { hitRateOf, meanOf } from "../../src/domain/traffic.js";
import { buildSchedule, reusableShare } from "../../src/domain/workload.js";
import { readTraffic } from "../../src/import/prometheus/read-traffic.js";
import { quantileBounds, totalOf } from "../../src/math/histogram.js";
import { productionFlags, withProduction } from "../../src/study/production.js";
import { workloadFor } from "../../src/study/subject.js";
import { scratch, tune } from "../support/cli.js";
import { PROMTOOL, provenRun, startPrometheus } from "../support/prometheus.js";

const UNTIL = "2025-03-10T12:00:00Z";
const ODD_NAME = 'a"} or up{b="\\ {{ x }} é';

/** Each case is a namespace. By default a replica finishes 2 ordinary requests a second for 20 minutes. */
function replica(namespace, minute = () => ({}), { labels = {}, ...rest } = {}) {
  return {
    labels: { namespace, job: "serving", instance: "a", model_name: "chat", ...labels },
    until: UNTIL,
    minutes: 20,
    minute: (i) => ({ requests: [[{}, 120]], ...minute(i) }),
    ...rest,
  };
}
const all =
  (request, times = 120) =>
  () => ({ requests: [[request, times]] });
const some = (request, times) => () => ({
  requests: [
    [{}, 120 - times],
    [request, times],
  ],
});

const REPLICAS = [
  replica("steady"),
  replica("fleet", (i) => all({}, i >= 8 && i < 13 ? 720 : 120)()),
  replica("fleet", undefined, { labels: { instance: "b", engine: "0" } }),
  replica("fleet", undefined, { labels: { instance: "b", engine: "1" } }),
  replica("models"),
  replica("models", all({ prompt: 900 }, 60), { labels: { model_name: ODD_NAME } }),
  replica("restart", (i) => ({ restarts: i === 12 && "vllm" })),
  replica("names", all({ cached: 75 }), { release: "vllm 0.10" }),
  replica("names", all({ cached: 0 }), { release: "vllm 0.9", labels: { instance: "b" } }),
  replica("upgrade", (i) => ({ restarts: i === 60 && "vllm" }), { release: "vllm 0.9", minutes: 120 }),
  replica("engines", all({ prompt: 150, cached: 60 })),
  replica("engines", all({ prompt: 650, cached: 260 }), { release: "sglang", labels: { instance: "b" } }),
  replica("week", all({}, 600), { until: "2025-03-02T13:00:00Z" }),
  replica("week", undefined, { labels: { instance: "b" } }),
  replica("idle", all({}, 0)),
  replica("slow", some({ ttftMs: 900 }, 12)),
  replica("inside", all({ ttftMs: 280 })),
  replica(
    "rush",
    (i) =>
      i >= 50 && i < 55
        ? {
            requests: [
              [{}, 150],
              [{ ttftMs: 900 }, 30],
            ],
          }
        : {},
    { minutes: 60 },
  ),
  replica("agents", () => ({
    requests: [
      [{ prompt: 90, cached: 64 }, 90],
      [{ prompt: 4000, cached: 3600 }, 30],
    ],
  })),
  replica("cached", all({ prompt: 800, cached: 400 }), { cacheBlocks: 10_000 }),
  replica("cached", undefined, { labels: { instance: "other", model_name: "other" }, cacheBlocks: 90_000 }),
  replica("heavier", all({ prompt: 1500 })),
  replica("dead", (i) => ({ down: i >= 12 })),
  replica("outage", (i) => ({ down: i >= 5 && i < 14 })),
  replica("hung", (i) => (i >= 12 ? { requests: [], held: 40 } : {})),
  replica("errors", some({ end: "error" }, 3)),
];

describe.skipIf(!PROMTOOL)("against a real Prometheus", () => {
  let prometheus;
  beforeAll(async () => {
    prometheus = await startPrometheus({ replicas: REPLICAS });
    return prometheus.stop;
  });
  const source = (namespace, more = {}) => ({
    url: prometheus.url,
    window: "20m",
    until: UNTIL,
    labels: { namespace },
    ...more,
  });
  const flags = (namespace) => [
    "--prometheus",
    prometheus.url,
    "--window",
    "20m",
    "--until",
    UNTIL,
    "--label",
    `namespace=${namespace}`,
  ];

  describe("the reader", () => {
    test("finds the fleet's peak, and counts a server's ranks as one replica", async () => {
      const { peak, busiestReplicaRate, served } = await readTraffic(source("fleet"));
      expect(peak).toMatchObject({ until: "2025-03-10T11:53:00Z", replicas: 2 });
      expect(peak.rate).toBeCloseTo(12 + 2 + 2);
      expect(busiestReplicaRate).toBeCloseTo(12);
      expect(served.requests / (3 * 2400 + 5 * 600)).toBeCloseTo(1, 1);
    });

    test("counts through a restart", async () => {
      const { served, peak } = await readTraffic(source("restart"));
      expect(served.requests).toBeCloseTo(2400);
      expect(meanOf(served.promptLengths)).toBeCloseTo(150);
      expect(peak.rate).toBeCloseTo(2);
    });

    test("reads old names, and counts once what a release exports under two", async () => {
      const { served } = await readTraffic(source("names"));
      expect(hitRateOf(served)).toBeCloseTo(0.25);
      expect(totalOf(served.itl.bins)).toBeCloseTo(2 * 2400 * 29);
    });

    test("follows a metric that an upgrade renames within the window", async () => {
      const { served } = await readTraffic(source("upgrade", { window: "2h" }));
      expect(totalOf(served.itl.bins) / (14_400 * 29)).toBeCloseTo(1, 1);
      expect(served.tpot.unseen).toBeCloseTo(7200);
    });

    test("pools replicas whose buckets have different edges", async () => {
      const { served } = await readTraffic(source("engines"));
      expect(served.promptLengths.bins.map(({ low, high }) => [low, high])).toEqual([
        [100, 200],
        [500, 700],
      ]);
      expect(quantileBounds(served.promptLengths.bins, 0.95)).toEqual({ low: 500, high: 700 });
      expect(hitRateOf(served)).toBeCloseTo(0.4);
    });

    test("finds a peak that lies more than 11,000 steps back", async () => {
      const { peak, silentShare } = await readTraffic(source("week", { window: "8d" }));
      expect(peak.rate).toBeCloseTo(10);
      expect(peak.until).toMatch(/^2025-03-02T12:/);
      expect(silentShare).toBeGreaterThan(0.99);
    });

    test("never pools models, and takes any name as text", async () => {
      await expect(readTraffic(source("models"))).rejects.toThrow(
        /2 models.*\n {2}--label model_name=chat +\(2,400 requests\)/,
      );
      const { served } = await readTraffic(source("models", { model: ODD_NAME }));
      expect(meanOf(served.promptLengths)).toBeCloseTo(900);
      expect((await readTraffic(source("models", { likelyModel: "Org/Chat" }))).model).toBe("chat");
    });

    test.each([
      ["idle", {}, /no finished request with namespace=idle in the 20m.*longer --window/],
      ["absent", {}, /no metrics of vLLM or SGLang with namespace=absent.*scrapes/],
      ["steady", { model: "other" }, /other served no requests.*\n.*model_name=chat/],
      ["steady", { labels: { "a=~'.*',b": "c" } }, /is not the name of a label/],
      ["steady", { until: "2025-03-10 12:00" }, /not a time with its zone/],
      ["steady", { until: "2999-01-01" }, /ahead of Prometheus's clock/],
      ["steady", { window: "400d" }, /from 1s to 90d/],
    ])("says what is wrong with %s %j", async (namespace, more, message) => {
      await expect(readTraffic(source(namespace, more))).rejects.toThrow(message);
    });

    test("warns when it adds up several namespaces", async () => {
      const { warnings } = await readTraffic(source("", { labels: { instance: "b" } }));
      expect(warnings.join()).toMatch(/several namespaces.*--label namespace=NAME/);
    });
  });

  describe("a study", () => {
    test("gets production's model, lengths, prefix and demand", async () => {
      const { study, subject } = await withProduction({ prometheus: source("engines") });
      expect(study).toMatchObject({ model: "chat", demand: 4 });
      expect(productionFlags(study).join(" ")).toBe(
        `--prometheus ${prometheus.url} --window 20m --until ${UNTIL} --label model_name=chat --label namespace=engines`,
      );
      expect(subject.scenario).toMatchObject({ workload: "prometheus", input_len: 400, output_len: 30 });
      const prompts = subject.trace.requests.map(({ inputLen }) => inputLen);
      expect(mean(prompts, (length) => Math.min(length, subject.scenario.prefix_len)) / 400).toBeCloseTo(
        0.4,
        1,
      );
    });

    test("has production's hit rate where a few long prompts make most of the hits", async () => {
      const { study, subject } = await withProduction({ prometheus: source("agents") });
      const workload = workloadFor(study, subject.scenario, subject.trace);
      expect(reusableShare(workload)).toBeCloseTo((3 * 64 + 3600) / (3 * 90 + 4000));
    });

    test("has as many prefixes as today's cache keeps, so that a smaller one loses hits", async () => {
      const { study, subject } = await withProduction({ prometheus: source("cached", { model: "chat" }) });
      const workload = workloadFor(study, subject.scenario, subject.trace);
      const { prompts, inputLen, outputLen } = buildSchedule(workload, { kind: "rate", value: 2 }, 6000, 1);
      const hitsIn = (maxSize) => {
        const cache = new LRUCache({ maxSize });
        const found = prompts.map(({ prefix }, i) => {
          const isCached = cache.has(prefix);
          cache.set(prefix, true, { size: workload.prefixLen });
          cache.set(`rest ${i}`, true, { size: inputLen[i] + outputLen[i] - workload.prefixLen });
          return Number(isCached);
        });
        return mean(found.slice(1000));
      };
      expect(Math.abs(hitsIn(160_000) - 0.95)).toBeLessThan(0.02);
      expect(hitsIn(40_000)).toBeLessThan(0.6);
    });

    test("keeps what it states itself, and says so", async () => {
      const workload = { input_len: 64, output_len: 8 };
      const { study, subject } = await withProduction({ prometheus: source("fleet"), workload, demand: 99 });
      expect([study.demand, subject.scenario.input_len, subject.trace]).toEqual([99, 64, undefined]);
      expect(subject.warnings.join()).toMatch(/stated demand is used.*states its own workload/);
    });

    test("keeps its requests within the context", async () => {
      const { subject } = await withProduction({
        prometheus: source("heavier"),
        set: { max_model_len: 1600 },
      });
      expect(Math.max(...subject.trace.requests.map(({ inputLen, outputLen }) => inputLen + outputLen))).toBe(
        1600,
      );
    });

    test("stores what it read, and check then needs no flag but the window", async () => {
      const cwd = scratch();
      const study = [
        "--slo",
        "ttft_p95<500",
        "--model",
        "Qwen/Qwen3-8B",
        "--gpu",
        "h100",
        "--engine",
        "simulated",
      ];
      await tune(cwd, ...study, "--budget", 1, ...flags("engines"), "--out", "run");
      expect(JSON.parse(readFileSync(join(cwd, "run/inputs/prometheus.json"), "utf8")).peak.rate).toBeCloseTo(
        4,
      );
      const result = await checkRun(join(cwd, "run"), { prometheus: { until: UNTIL, window: "20m" } });
      expect(result).toMatchObject({ status: "met", drifted: false, room: null });
      expect(result.drift).toHaveLength(5);
    });
  });

  describe("check", () => {
    test("gives each case its verdict, drift and room", async () => {
      const cwd = await provenRun("chat");
      const check = (namespace, more = {}, slo = undefined) =>
        checkRun(join(cwd, "run"), { prometheus: source(namespace, more), slo });
      const said = async (...args) => {
        const { status, reasons, warnings } = await check(...args);
        return [status, ...reasons, ...warnings].join(" | ");
      };
      expect(await said("steady")).toBe("met");
      expect(await said("slow")).toMatch(/^not-met \| ttft_p95 is 750 to 1,000 ms/);
      expect(await said("inside")).toBe("met");
      expect(await said("inside", {}, ["ttft_p95<300"])).toMatch(
        /^unproven \| ttft_p95 is 250 to 500 ms.*\(250 or 500\)/,
      );
      expect(await said("errors")).toMatch(/^not-met \| error_rate is 2\.\d+%/);
      expect(await said("rush", { window: "1h" })).toMatch(/^met \| At the peak.*the SLO was missed/);
      expect(await said("idle")).toMatch(/^unproven.*no finished request/);
      expect(await said("dead")).toMatch(/^unproven \| no replica was reporting at the end/);
      expect(await said("outage")).toMatch(/^unproven \| no replica reported for \d+% of the window/);
      expect(await said("hung")).toMatch(/^unproven \| 1 replica held requests/);
      expect(await said("names", {}, ["tpot_p90<50"])).toMatch(
        /^unproven \| the engine does not report tpot/,
      );
      expect(await said("heavier")).toMatch(/^met \| Requests are heavier.*\(input_len, input_len_p95\)/);

      const { room, warnings } = await check("fleet");
      expect(room.proven_rate).toBe(10);
      expect(room.busiest_replica_share).toBeCloseTo(1 - 12 / 10);
      expect(room.fleet_share).toBeCloseTo(1 - 16 / 20);
      expect(warnings.join()).toMatch(/look at the balancer/);

      const { exitCode, stdout } = await tune(
        cwd,
        "check",
        "run",
        ...flags("inside"),
        "--slo",
        "ttft_p95<300",
      );
      expect(exitCode).toBe(4);
      expect(stdout).toMatch(
        /^Unproven in production.*ttft_p95<300 +250 to 500 ms +unproven.*busiest replica +80% left/s,
      );
    });
  });
});
