/** The end of a proof. Nothing here depends on how fast the host is. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { parseSlo } from "../../src/domain/slo.js";
import { warningsOf } from "../../src/loadgen/caveats.js";
import { stressAfter } from "../../src/loadgen/stress.js";
import { Target } from "../../src/loadgen/target.js";
import { timingsOf } from "../../src/loadgen/timings.js";
import { urlMeasurer } from "../../src/loadgen/url-measurer.js";
import { tuneJson } from "../support/cli.js";
import { built, closedAfterTest, fakeSite, measureOnce, trialOf } from "../support/live.js";
import { never, serve } from "./helpers.js";

const { localMeasurer } = await import(built("launch/local/measurer.js"));

const SLO = parseSlo("ttft_p50<30s");
const WORKLOAD = { inputLen: 8, outputLen: 2 };
const PROOF = { kind: "measured", point: { ttft_p50_ms: 10 } };
const SMALL = { maxModelLen: 2000, kvCapacityTokens: 1600, ttftMs: 1, tpotMs: 1 };

function stress({ url }, { proof = PROOF, ...options } = {}) {
  const asked = { url, model: "test-model", workload: WORKLOAD, slo: SLO, advertised: { batch: 8 } };
  return stressAfter(proof, { ...asked, ...options }, never);
}

const tokensOf = ({ promptTokens, maxTokens }) => promptTokens + maxTokens;

test("a sound server is sent its whole context, then its whole batch with more tokens than its cache holds", async () => {
  const server = await serve(SMALL);
  expect(await stress(server)).toMatchObject({ ...PROOF, warnings: [] });
  const sizes = server.requests.filter(({ maxTokens }) => maxTokens > 1).map(tokensOf);
  expect(sizes).toHaveLength(1 + 8);
  expect(sizes[0]).toBe(2000);
  expect(sizes.slice(1).reduce((a, b) => a + b)).toBeGreaterThan(1600);
});

test("a proof that has failed is not stressed", async () => {
  const server = await serve(SMALL);
  await stress(server, { proof: { kind: "measured", point: { ttft_p50_ms: 60_000 } } });
  expect(server.requests).toEqual([]);
});

test("a server that keeps a few tokens of its context back is sent what it takes", async () => {
  const server = await serve(SMALL);
  const { warnings } = await stress(server, { advertised: { batch: 8, contextTokens: 2006 } });
  expect(warnings).toEqual([]);
});

test("a server that refuses its context and lives keeps its proof, with a warning", async () => {
  const { kind, warnings } = await stress(await serve(SMALL), {
    advertised: { batch: 8, contextTokens: 4000 },
  });
  expect([kind, warnings]).toEqual(["measured", [expect.stringContaining("4,000 tokens got no reply")]]);
});

test("a server that breaks on a long prompt fails, even if it comes back each time", async () => {
  const onRequest = ({ promptTokens }) =>
    Object.assign(server.options, { fault: promptTokens > 1000 ? "reset" : "" });
  const server = await serve({ ...SMALL, onRequest });
  expect(await stress(server)).toMatchObject({ kind: "failed", cause: "crash", underStress: true });
});

test.each([
  [undefined, false],
  [true, true],
])("with trial.stress %s, a server given by its URL is stressed: %s", async (asked, isStressed) => {
  const server = await serve({ ...SMALL, maxNumSeqs: 64 });
  const trial = { stress: asked, soak: "1ms", max_requests: 8 };
  const measurer = urlMeasurer({ url: server.url, workload: WORKLOAD, trial });
  expect((await measureOnce(measurer, { ...trialOf(1), proof: true })).kind).toBe("measured");
  expect(server.requests.some((request) => tokensOf(request) === 2000)).toBe(isStressed);
});

test("a launched server that dies of a full batch fails its proof, and no shorter trial", async () => {
  // Its replies take over a second, so the whole burst arrives before the first of them ends.
  const { options } = fakeSite(["--crash-in-batch", "15", "--tpot-ms", "19"]);
  const measurer = closedAfterTest(localMeasurer({ ...options, trial: { soak: "1ms", max_requests: 8 } }));
  expect((await measureOnce(measurer, trialOf(1, { max_num_seqs: 16 }))).kind).toBe("measured");
  expect(await measureOnce(measurer, { ...trialOf(2, { max_num_seqs: 16 }), proof: true })).toMatchObject({
    cause: "out-of-memory",
    underStress: true,
    message: expect.stringContaining("It did not survive a burst of 16 requests of 4,096 tokens"),
  });
});

test("a faster cell that dies on 6,000 of its 16,384 tokens loses, and the next best is proven", async () => {
  const site = fakeSite(["--max-model-len", "16384", "--crash-over", "6000", "--kv-tokens", "20,000"]);
  const study = {
    model: "test-model",
    slo: "ttft_p50<30s,error_rate<20%",
    workload: { input_len: 24, output_len: 4 },
    load: { concurrency: [8] },
    space: { tpot_ms: [1, 20], max_num_seqs: [256] },
    trial: { soak: "200ms", max_requests: 40 },
    budget: { trials: 10 },
    engine: site.options.engine,
  };
  writeFileSync(join(site.cwd, "study.yaml"), stringify(study));
  const result = await tuneJson(site.cwd, "--config", "study.yaml", "--out", "run");
  expect(result, result.stderr).toMatchObject({ status: "met", recommendation: { point: { tpot_ms: 20 } } });
  expect(result.stderr).toContain("did not survive a prompt that fills its context of 16,384 tokens");
  expect(JSON.stringify(result)).toMatch(/the proof held it for [\d.]+ s/);
});

test.each([
  ["SGLang", 0.95, {}, true],
  ["SGLang", 0.4, {}, false],
  ["SGLang", 0.95, { ignore_eos: false }, false],
  ["vLLM", 0.95, {}, false],
])(
  "on %s with %d of its cache used and the fields %j, a proof warns of ignore_eos: %s",
  async (engine, kvUsage, request, warns) => {
    const { url } = await serve({ bare: true });
    const workload = { ...WORKLOAD, request };
    const target = await Target.reach({ url, model: "test-model", workload }, never);
    const run = {
      isProof: true,
      setup: { engine },
      workload,
      server: { kvUsage },
      measured: [],
      timings: timingsOf([]),
    };
    expect(warningsOf(run, target).join().includes("bound by the KV cache")).toBe(warns);
  },
);
