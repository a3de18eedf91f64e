import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ScaledObject } from "@kubernetes-models/keda/keda.sh/v1alpha1/ScaledObject";
import { range } from "d3-array";
import { execa } from "execa";
import { beforeAll, describe, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { findingsIn, reportOn } from "../../src/app/conclusion.js";
import { exportRun } from "../../src/export/export.js";
import { replayDemand } from "../../src/export/scaling-replay.js";
import { tune as runStudy } from "../../src/index.js";
import { scalingOf } from "../../src/report/analysis/scaling.js";
import { renderMarkdown } from "../../src/report/render/markdown.js";
import { scratch, tune, tuneJson } from "../support/cli.js";
import { PROMTOOL, startPrometheus } from "../support/prometheus.js";

const MODEL = 'chat"} {{ .x }}\\';
const UNTIL = "2025-03-10T12:00:00Z";

/** A run that proved 10 requests/s on two GPUs, with 7 requests in flight. */
async function provenRun() {
  const cell = `"${MODEL.replaceAll('"', '""')}",150,30,2`;
  const header = "model,input_len,output_len,tp,request_rate,ttft_p95_ms,e2e_mean_ms";
  const cwd = scratch({ "results.csv": `${header}\n${cell},10,200,700\n${cell},20,9000,9900\n` });
  const run = join(cwd, "run");
  await runStudy({ slo: "ttft_p95<500", measurements: [join(cwd, "results.csv")] }, { out: run });
  return { cwd, run };
}

/** 20% headroom, and 2% growth a minute over 5 minutes of start-up, 2 of averaging and 15 s of deciding. */
const SHARE = 0.8 / 1.02 ** 7.25;

/** Every key of `value`, as the path to it and the key itself. */
const pathsIn = (value, path = []) =>
  typeof value === "object"
    ? Object.keys(value).flatMap((key) => [[path, key], ...pathsIn(value[key], [...path, key])])
    : [];

/** The package holds the schema of KEDA's release 2.10.1. */
function expectValid(object) {
  new ScaledObject(object).validate();
  // The schema passes over keys that it does not know, but refuses a wrong type under each one that it does.
  const isUnknown = ([path, key]) => {
    const broken = structuredClone(object);
    const parent = path.reduce((value, step) => value[step], broken.spec);
    parent[key] = true;
    try {
      new ScaledObject(broken).validate();
      return true;
    } catch {
      return false;
    }
  };
  expect(pathsIn(object.spec).filter(isUnknown)).toEqual([]);
}

test("the report states both thresholds, with or without a demand", async () => {
  const { run } = await provenRun();
  const thresholds = `${(10 * SHARE).toPrecision(3)} requests/s or ${(7 * SHARE).toPrecision(3)} requests in flight`;
  for (const changes of [{}, { demand: 40 }])
    expect(renderMarkdown((await reportOn(run, changes)).report)).toContain(thresholds);
  const { report } = await reportOn(run, { slo: ["ttft_p95<10"] });
  expect(renderMarkdown(report)).not.toContain("Add a replica");
});

test("the thresholds allow for the winner's slowest measured start-up", async () => {
  const findings = await findingsIn((await provenRun()).run);
  const { point } = findings.answer.best;
  const launch = (startupSeconds, knobs) => ({
    restarted: true,
    outcome: { kind: "measured", point: { ...point, ...knobs }, startupSeconds },
  });
  const trials = [launch(60), launch(1200), launch(3000, { tp: 4 })];
  const nameOf = ({ tp }) => (tp === 2 ? findings.answer.best.cell : "another");
  const scaling = scalingOf({ ...findings, trials, nameOf });
  expect(scaling).toMatchObject({ startupSeconds: 1200, isStartupMeasured: true });
  expect(scaling.targetRate).toBeCloseTo(8 / 1.02 ** 22.25, 2);
});

describe("the replay", () => {
  const policy = {
    provenRate: 10,
    targetRate: 7,
    startupSeconds: 600,
    maxReplicas: 5,
    scaleDownSeconds: 1200,
  };
  const replay = (rateAt, more = {}) =>
    replayDemand(
      range(240).map((minute) => [60 * minute, rateAt(minute)]),
      60,
      { ...policy, ...more },
    );

  test("a sudden peak is over capacity until its replicas have started, and keeps them for the wait", () => {
    const { replicaHours, minutesOverCapacity } = replay((minute) => (minute >= 60 && minute < 120 ? 27 : 5));
    // The average shows the rise a minute late. The three new replicas stay for 20 minutes after they were last wanted.
    expect(minutesOverCapacity).toBe(1 + 10);
    expect(replicaHours).toBeCloseTo(4 + (3 * (59 + 20)) / 60);
  });

  test("demand that rises by 2% a minute is never over capacity at the stated threshold", () => {
    const targetRate = 8 / 1.02 ** 12.25;
    const rateAt = (minute) => Math.min(400, 5 * 1.02 ** minute);
    expect(replay(rateAt, { targetRate, maxReplicas: 50 }).minutesOverCapacity).toBe(0);
    expect(replay(rateAt, { targetRate: 10, maxReplicas: 50 }).minutesOverCapacity).toBeGreaterThan(60);
  });

  test("demand beyond the most replicas is over capacity throughout", () => {
    expect(replay(() => 51)).toEqual({ hours: 4, replicaHours: 20, minutesOverCapacity: 240 });
  });
});

describe.skipIf(!PROMTOOL)("against a real Prometheus", () => {
  let prometheus;
  beforeAll(async () => {
    // Two replicas finish 4 requests/s together, and 32 during the second of four hours.
    const replica = (instance) => ({
      labels: { namespace: "prod", instance, model_name: MODEL },
      until: UNTIL,
      minutes: 250,
      minute: (i) => ({ requests: [[{}, i >= 70 && i < 130 ? 960 : 120]], held: 3, waiting: 1 }),
    });
    prometheus = await startPrometheus({ replicas: [replica("a"), replica("b")] });
    return prometheus.stop;
  });
  const flags = () => ["--format", "autoscaler", "--prometheus", prometheus.url];
  const exported = async (run, options, study = {}) => {
    const findings = await findingsIn(run, { prometheus: { url: prometheus.url }, ...study });
    return exportRun(findings, { format: "autoscaler", ...options });
  };

  test("the ScaledObject agrees with KEDA's schema, its queries read the fleet, and the day is replayed", async () => {
    const { cwd } = await provenRun();
    const day = ["--window", "4h", "--until", UNTIL, "--name", "chat", "--namespace", "ml"];
    const { text, replay, stderr } = await tuneJson(cwd, "export", "run", ...flags(), ...day);
    const object = parse(text);
    expectValid(object);
    expect(object.metadata).toEqual({ name: "chat", namespace: "ml" });
    // The peak of 32 requests/s, with 20% headroom, at 10 each.
    expect(object.spec).toMatchObject({ scaleTargetRef: { name: "chat" }, maxReplicaCount: 4 });

    const triggers = object.spec.triggers.map(({ metadata }) => metadata);
    expect(triggers.map(({ threshold }) => threshold)).toEqual(
      [10, 7].map((at) => (at * SHARE).toPrecision(3)),
    );
    const rules = triggers.map(({ query }, i) => ({ record: `trigger_${i}`, expr: query }));
    writeFileSync(join(cwd, "rules.yaml"), JSON.stringify({ groups: [{ name: "keda", rules }] }));
    await execa(PROMTOOL, ["check", "rules", "rules.yaml"], { cwd });
    const [rate, inFlight] = await Promise.all(triggers.map(({ query }) => prometheus.ask(query, UNTIL)));
    expect(rate).toBeCloseTo(4);
    expect(inFlight).toBe(8);

    // Three more replicas of two GPUs are held for the hour and the 10 minutes' wait, and arrive 5 minutes late.
    expect(replay.fixed_gpu_hours).toBeCloseTo(4 * 2 * 4, 1);
    expect(Math.abs(replay.gpu_hours_saved - 3 * 2 * (4 - 70 / 60))).toBeLessThan(0.3);
    expect(Math.abs(replay.minutes_over_capacity - 6)).toBeLessThanOrEqual(1);
    for (const output of [text, stderr])
      expect(output).toMatch(/saves .* GPU-hours, and is over capacity for \d/);
  });

  test("with no traffic to replay, it needs a demand, and says what it did not check", async () => {
    const { run } = await provenRun();
    await expect(exported(run, {})).rejects.toThrow(/--demand/);
    const { text, replay, notes } = await exported(run, {}, { demand: 80 });
    expectValid(parse(text));
    expect(parse(text).spec.maxReplicaCount).toBe(10);
    expect(replay).toBeUndefined();
    expect(notes.join()).toContain("not replayed");
  });

  test("a mistyped time is an error, also where the demand is known", async () => {
    const { run } = await provenRun();
    await expect(exported(run, { until: "noon" }, { demand: 80 })).rejects.toThrow(/not a time/);
  });

  test("it scales the Deployment that the trials copied", async () => {
    const launcher = { kind: "kubernetes", deployment: "assistant", namespace: "ml" };
    const { text } = await exported((await provenRun()).run, {}, { demand: 80, launcher });
    expect(parse(text)).toMatchObject({
      metadata: { namespace: "ml" },
      spec: { scaleTargetRef: { kind: "Deployment", name: "assistant" } },
    });
  });

  test("it scales the LeaderWorkerSet that a cell over several nodes is exported as", async () => {
    const study = { demand: 80, gpus_per_node: 1 };
    const { run } = await provenRun();
    const { text } = await exportRun(await findingsIn(run, study), { format: "kubernetes" });
    const servers = parseAllDocuments(text).map((document) => document.toJS());
    const { apiVersion, kind, metadata } = servers.find((object) => object.kind === "LeaderWorkerSet");
    const { spec } = parse((await exported(run, {}, study)).text);
    expect(spec.scaleTargetRef).toEqual({ apiVersion, kind, name: metadata.name });
  });

  test("it does not replace the Deployment's own manifest", async () => {
    const { cwd } = await provenRun();
    const manifest = "apiVersion: apps/v1\nkind: Deployment\n";
    writeFileSync(join(cwd, "chat.yaml"), manifest);
    const { exitCode } = await tune(cwd, "export", "run", ...flags(), "--demand", 80, "--out", "chat.yaml");
    expect([exitCode, readFileSync(join(cwd, "chat.yaml"), "utf8")]).toEqual([2, manifest]);
  });
});

test("a run that proved no rate has no autoscaler", async () => {
  const findings = await findingsIn((await provenRun()).run, { slo: ["ttft_p95<10"] });
  await expect(exportRun(findings, { format: "autoscaler" })).rejects.toThrow(/proved no request rate/);
});
