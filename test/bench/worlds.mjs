// Tunes one simulated world through the library, as a live server would be tuned, and scores the answer.
// worlds/README.md explains the families and the scores.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { mean } from "es-toolkit";
import { built } from "./harness.mjs";
import { randomFrom } from "./worlds/server.mjs";
import { MOST_DIVERGENCE, UNGUIDED, unguidedWorldOf } from "./worlds/unguided.mjs";
import { bestOf, capacity, isOverclaimed, launch, upgraded, worldOf } from "./worlds/worlds.mjs";

const { tune } = await built("index");

/** The world's traffic as a Mooncake trace, whose block ids show which requests share a document. */
function traceOf(world, folder) {
  const random = randomFrom(world.name, "trace");
  const blocks = world.documents.tokens / 512;
  let timestamp = 0;
  const lines = Array.from({ length: 3000 }, (_, i) => {
    const { input, output, document } = world.request(random);
    timestamp -= Math.round(1000 * Math.log(random.uniform()));
    const hash_ids = [...Array.from({ length: blocks }, (_, block) => document * blocks + block), 1e6 + i];
    return JSON.stringify({ timestamp, input_length: input, output_length: output, hash_ids });
  });
  writeFileSync(join(folder, "trace.jsonl"), lines.join("\n"));
  return { trace: join(folder, "trace.jsonl") };
}

/** Prompts and replies of the world's lengths, at four bytes to a token. In `editing`, a reply mostly copies its prompt. */
function datasetOf(world, folder) {
  const random = randomFrom(world.name, "dataset");
  const words = (count) =>
    Array.from({ length: count }, () => (1296 + Math.floor(40_000 * random.uniform())).toString(36));
  const lines = Array.from({ length: 200 }, () => {
    const { input, output } = world.request(random);
    const prompt = words(input);
    const copied = (word, i) =>
      world.family === "editing" && random.uniform() < 0.9 ? (prompt[i] ?? word) : word;
    return JSON.stringify({ prompt: prompt.join(" "), response: words(output).map(copied).join(" ") });
  });
  writeFileSync(join(folder, "prompts.jsonl"), lines.join("\n"));
  return { dataset: join(folder, "prompts.jsonl") };
}

/** What an unguided world's server reports beside its timings. */
function readingsOf(world, cell) {
  const { drafts, acceptance } = world.engineOf?.(world, cell) ?? {};
  const kept = (acceptance - acceptance ** (drafts + 1)) / (1 - acceptance);
  return {
    ...(drafts > 0 && { draft_acceptance: kept / drafts, draft_acceptance_length: 1 + kept }),
    ...(world.family === "lossy" && { divergence: world.divergenceOf(cell) }),
  };
}

/**
 * Whatever CPU time the process uses between the end of one trial and the next request to the measurer counts as a
 * proposal's. That includes the journal and the judge, so it is an upper bound.
 */
function measurerOf(world, bill) {
  let lastTrialEnd;
  const proposed = () => {
    const { user, system } = lastTrialEnd ? process.cpuUsage(lastTrialEnd) : { user: 0, system: 0 };
    bill.slowestProposalS = Math.max(bill.slowestProposalS, (user + system) / 1e6);
    lastTrialEnd = undefined;
  };
  const ended = (outcome) => {
    lastTrialEnd = process.cpuUsage();
    return outcome;
  };
  return {
    async open(given) {
      proposed();
      const cell = { tp: 1, ...given };
      const server = launch(world, cell, bill);
      return {
        async measure({ setup, repeat, requests }) {
          proposed();
          if (server.failure)
            return ended({
              kind: "failed",
              cause: server.failure,
              message: "It did not start.",
              logTail: "",
            });
          const { timings, seconds } = server.trial(setup.request_rate, { requests, isRepeat: repeat > 0 });
          const growthMs = mean(timings.e2eMs.slice(-20)) - mean(timings.e2eMs.slice(0, 20));
          const perSecond =
            1 / (1 / setup.request_rate + Math.max(0, growthMs) / 1000 / timings.e2eMs.length);
          const point = {
            request_throughput: perSecond,
            output_tok_s: perSecond * world.workload.output_len,
            ...readingsOf(world, cell),
          };
          return ended({
            kind: "measured",
            basis: "live",
            timings,
            point,
            startupSeconds: world.startupSeconds,
            seconds,
          });
        },
        async close() {},
      };
    },
  };
}

async function tuned(world, folder, more) {
  const bill = { gpuMinutes: 0, launches: 0, trials: 0, slowestProposalS: 0 };
  const study = {
    model: world.model.name,
    gpu: world.gpu.name,
    gpus: 8,
    slo: [
      `ttft_p95<${world.limits.ttftMs}`,
      `tpot_p95<${world.limits.tpotMs}`,
      ...(world.family === "lossy" ? [`divergence<${100 * MOST_DIVERGENCE}%`] : []),
    ],
    workload: world.documents
      ? traceOf(world, folder)
      : world.space
        ? world.workload
        : datasetOf(world, folder),
    ...(world.space && { space: world.space }),
    budget: { trials: 200 },
    ...more,
  };
  const out = join(mkdtempSync(join(folder, "run-")), "run");
  const result = await tune(study, { out, measurer: measurerOf(world, bill) });
  return { result, bill, out };
}

/** `changes` are added to the study. */
export async function score(family, seed, changes = {}) {
  const folder = mkdtempSync(join(tmpdir(), "world-"));
  const first = (UNGUIDED.includes(family) ? unguidedWorldOf : worldOf)(family, seed);
  const world = family === "retune" ? upgraded(first, seed) : first;
  const earlier = world === first ? {} : { from: (await tuned(first, folder, changes)).out };
  const { result, bill } = await tuned(world, folder, { ...changes, ...earlier });
  rmSync(folder, { recursive: true });
  const point = result.recommendation?.point && { tp: 1, ...result.recommendation.point };
  const [best, own] = [bestOf(world).perGpu, point ? capacity(world, point, world.leastPerGpu ?? 0.1) : 0];
  const claimed = point ? point.request_rate / point.tp : 0;
  const isMet = result.status === "met";
  const isTooLossy = isMet && world.divergenceOf?.(point) > (family === "lossy" ? MOST_DIVERGENCE : 0);
  const isFalse = isMet && (isTooLossy || isOverclaimed(world, point, point.request_rate));
  return {
    status: result.status,
    met: isMet,
    false_met: isFalse,
    share: isMet && !isFalse ? claimed / best : 0,
    cell_share: own / best,
    ...bill,
  };
}
