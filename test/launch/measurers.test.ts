/** What the loop relies on, whichever measurer it has. */
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import type { Measurer, Trial } from "../../src/domain/measurer.js";
import { parseSlo } from "../../src/domain/slo.js";
import { urlMeasurer } from "../../src/loadgen/url-measurer.js";
import { replayMeasurer } from "../../src/study/sources/replay-measurer.js";
import { simulatedMeasurer } from "../../src/study/sources/simulated-measurer.js";
import { hasKubernetes, useCluster } from "../support/kubernetes/cluster.js";
import { built, closedAfterTest, fakeSite, never, WORKLOAD } from "../support/live.js";
import { hasSlurm, startSlurm } from "../support/slurm-cluster.js";
import { startTestServer } from "../support/test-server.mjs";

const { localMeasurer } = await import(built("launch/local/measurer.js"));
const { slurmMeasurer } = await import(built("launch/slurm/measurer.js"));
const { kubernetesMeasurer } = await import(built("launch/kubernetes/measurer.js"));

const MODEL = "meta-llama/Llama-3.1-8B-Instruct";
const CELL = { model: MODEL, gpu: "H100 SXM", input_len: 16, output_len: 4, tp: 1, max_num_seqs: 8 };
const OTHER_CELL = { ...CELL, max_num_seqs: 4 };
/** No measurer can run this one. */
const BROKEN_CELL = { ...CELL, tp: 3 };

function trial(id: number, cell = CELL, concurrency = 2): Trial {
  return { id, setup: { ...cell, concurrency }, slo: parseSlo("ttft_p50<20000"), seed: 1 };
}

interface Subject {
  measurer: Measurer;
  /** Whatever it has started and not stopped. */
  leftovers?(): Promise<unknown[]>;
  /** For a measurer whose server does not depend on the cell. */
  breakServer?(): void;
}

function suite(create: () => Subject | Promise<Subject>) {
  const subject = async () => {
    const made = await create();
    closedAfterTest(made.measurer);
    return made;
  };

  it("measures one load after another on a server, and each point states its setup", async () => {
    const server = await (await subject()).measurer.open(CELL, never);
    for (const asked of [trial(1), trial(2, CELL, 3)]) {
      const outcome = await server.measure(asked, never);
      if (outcome.kind === "failed") expect.fail(outcome.message);
      expect(outcome.point).toMatchObject(asked.setup);
      expect(outcome.point.ttft_p50_ms).toBeGreaterThan(0);
      expect(outcome.point.output_tok_s).toBeGreaterThan(0);
      expect(outcome.timings?.ttftMs.length).toBe(outcome.basis && outcome.point.num_requests);
    }
  });

  it("that checks answers records a reference's, compares another cell's, and evaluates it", async ({
    skip,
  }) => {
    const { measurer, leftovers } = await subject();
    skip(!leftovers, "it launches no servers");
    const measured = async (asked, answers) => {
      const server = await measurer.open(asked.setup, never);
      return server.measure({ ...asked, answers }, never).finally(() => server.close());
    };
    const { answers } = await measured(trial(1), { check: "record" });
    const evaluation = { command: ["sh", "-c", "echo 0.5"] };
    expect(await measured(trial(2, OTHER_CELL), { check: answers.reference, evaluation })).toMatchObject({
      point: { divergence: 0 },
      answers: { comparison: { partings: 0 }, score: 0.5 },
    });
  });

  it("has two servers open at once without mixing up their trials, and leaves nothing of either", async () => {
    const { measurer, leftovers } = await subject();
    const outcomes = [CELL, OTHER_CELL].map(async (cell, i) =>
      (await measurer.open(cell, never)).measure(trial(i + 1, cell), never),
    );
    expect(await Promise.all(outcomes)).toMatchObject([{ point: CELL }, { point: OTHER_CELL }]);
    await measurer.close?.();
    expect((await leftovers?.()) ?? []).toEqual([]);
  });

  it("repeats a trial under its id on a new server, after closing the old one twice", async () => {
    const { measurer } = await subject();
    for (const _ of [1, 2]) {
      const server = await measurer.open(CELL, never);
      expect(await server.measure(trial(1), never)).toMatchObject({ kind: "measured" });
      await Promise.all([server.close(), server.close()]);
    }
  });

  it("gives a failure with a cause, and no rejection, for a server that does not work", async () => {
    const { measurer, breakServer } = await subject();
    const server = await measurer.open(BROKEN_CELL, never);
    breakServer?.();
    expect(await server.measure(trial(1, BROKEN_CELL), never)).toMatchObject({
      kind: "failed",
      cause: expect.stringMatching(/^(?:bad-flags|crash)$/),
      message: expect.stringMatching(/\w+ \w+/),
      logTail: expect.any(String),
    });
  });

  it("rejects with the signal's reason once it has aborted, and can still be closed", async () => {
    const { measurer, leftovers } = await subject();
    const reason = new Error("Ctrl-C");
    await expect(measurer.open(CELL, AbortSignal.abort(reason))).rejects.toBe(reason);
    const server = await measurer.open(CELL, never);
    await expect(server.measure(trial(1), AbortSignal.abort(reason))).rejects.toBe(reason);

    // A measurer that answers at once may finish first, but none may pass an abort off as a failure.
    const abort = new AbortController();
    const measuring = server.measure(trial(1), abort.signal).catch((error) => error);
    abort.abort(reason);
    expect([reason, expect.objectContaining({ kind: "measured" })]).toContainEqual(await measuring);
    await server.close();
    await measurer.close?.();
    expect((await leftovers?.()) ?? []).toEqual([]);
  });
}

describe("replay", () => {
  const setups = [trial(1), trial(1, CELL, 3), trial(1, OTHER_CELL)].map(({ setup }) => setup);
  const rows = setups.map((setup) => ({ point: { ...setup, ttft_p50_ms: 20, output_tok_s: 100 } }));
  suite(() => ({ measurer: replayMeasurer(rows) }));
});

describe("simulated", () => suite(() => ({ measurer: simulatedMeasurer({}, 1) })));

describe("url", () =>
  suite(async () => {
    const { url, options, close } = await startTestServer({ model: MODEL, ttftMs: 5 });
    onTestFinished(close);
    const measurer = urlMeasurer({ url, workload: WORKLOAD, trial: { max_requests: 20 } });
    return { measurer, breakServer: () => Object.assign(options, { fault: "500" }) };
  }));

describe("local", () =>
  suite(() => {
    const { options, survivors } = fakeSite();
    return { measurer: localMeasurer(options), leftovers: survivors };
  }));

describe.skipIf(!hasSlurm)("slurm", () => {
  let slurm: Awaited<ReturnType<typeof startSlurm>>;
  beforeAll(async () => {
    slurm = await startSlurm();
    vi.stubEnv("SLURM_CONF", slurm.env.SLURM_CONF);
  });
  afterAll(() => slurm?.stop());
  suite(() => {
    const { options, survivors } = fakeSite();
    const measurer = slurmMeasurer({ ...options, launcher: { kind: "slurm" } });
    return { measurer, leftovers: async () => [...(await slurm.jobs()), ...(await survivors())] };
  });
});

describe.skipIf(!hasKubernetes)("kubernetes", () => {
  const { leftovers } = useCluster();
  suite(async () => {
    const { options } = fakeSite();
    return {
      measurer: await kubernetesMeasurer({ ...options, launcher: { kind: "kubernetes" } }),
      leftovers,
    };
  });
});
