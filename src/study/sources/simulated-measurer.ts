/**
 * The `simulated` engine, to try the search without a GPU. It shares the tuner's scheduler, and differs from
 * the tuner's model in ways that no coefficient can express: each cell runs slower by a factor that depends on
 * its knobs together, on its load and on chance; the server stalls now and then; and every trial is short and noisy.
 */

import { randomExponential, randomNormal } from "d3-random";
import { pick } from "es-toolkit";
import { ruleOut } from "../../catalog/rule-out.js";
import { cellKey, hasConnector } from "../../domain/cell.js";
import { InputError } from "../../domain/errors.js";
import { type Measurement, summarise, type Timings } from "../../domain/measurement.js";
import type { Measurer, Server } from "../../domain/measurer.js";
import { loadValueOf, type Setup, setupOf } from "../../domain/point.js";
import type { Context } from "../../domain/study-context.js";
import { type Random, seededRandom } from "../../math/random.js";
import { profileSimulator, whyNotSimulated } from "../../sim/profile.js";

/** Slowdowns, as shares of the step time. They are invented, at sizes like the errors of real simulators. */
const SLOWER = {
  always: 0.12,
  /** Workers wait for each other's Python, so eager mode and connectors cost more the higher the TP. */
  eagerPerRank: 0.04,
  connectorPerRank: 0.02,
  /** Buffers are sized for the limit on sequences, used or not. */
  perDoublingOfSlots: 0.015,
  /** The clock drops as the load rises. */
  perDoublingOfLoad: 0.02,
};
/** Standard deviations of log slowdowns. Those of a TP size and a cell are fixed; a trial and a request draw anew. */
const CHANCE = { tp: 0.08, cell: 0.02, trial: 0.01, request: 0.08 };
const STALL = { share: 0.01, meanMs: 150 };
const STARTUP_SECONDS = 180;
const TRIAL = { requests: 400, perClient: 5 };

function slowdownOf(setup: Setup, seed: number): number {
  const { tp = 1, max_num_seqs: slots = 256, enforce_eager: eager } = setup;
  const pressure = loadValueOf(setup) ?? slots;
  const share =
    SLOWER.always +
    tp * ((eager ? SLOWER.eagerPerRank : 0) + (hasConnector(setup) ? SLOWER.connectorPerRank : 0)) +
    SLOWER.perDoublingOfSlots * Math.log2(slots) +
    SLOWER.perDoublingOfLoad * Math.log2(1 + pressure / tp);
  const quirk = (sd: number, label: string | number) =>
    randomNormal.source(seededRandom(seed, "quirk", label))(0, sd)();
  return (1 + share) * Math.exp(quirk(CHANCE.tp, tp) + quirk(CHANCE.cell, cellKey(setup)));
}

function disturbed({ ttftMs, tpotMs, e2eMs, inputLen }: Timings, slowdown: number, random: Random): Timings {
  const [stall, jitter] = [
    randomExponential.source(random)(1 / STALL.meanMs),
    randomNormal.source(random)(0, CHANCE.request),
  ];
  const firstMs = Float64Array.from(ttftMs, (ms) => {
    const stallMs = random() < STALL.share ? stall() : 0;
    return ms * slowdown * Math.exp(jitter()) + stallMs;
  });
  return {
    inputLen,
    ttftMs: firstMs,
    tpotMs: Float64Array.from(tpotMs, (ms) => ms * slowdown),
    e2eMs: firstMs.map((ms, i) => ms + slowdown * ((e2eMs[i] as number) - (ttftMs[i] as number))),
  };
}

/**
 * One run in the world that `seed` fixes; `run` fixes its own noise. Undefined where the tuner's simulator has
 * no answer either. A server that is k times slower behaves as the plain one does at k times the rate, in slow motion.
 */
export function simulatedTruth(
  setup: Setup,
  context: Context,
  { seed, run, requests }: { seed: number; run: number; requests: number },
): Measurement | undefined {
  const random = seededRandom(seed, "run", run);
  const slowdown = slowdownOf(setup, seed) * Math.exp(randomNormal.source(random)(0, CHANCE.trial)());
  const { request_rate: rate } = setup;
  const quickened = typeof rate === "number" ? { ...setup, request_rate: rate * slowdown } : setup;
  const plain = profileSimulator(context, { seed: Math.floor(random() * 2 ** 31), requests, warmedUp: true })(
    quickened,
  );
  if (!plain) return undefined;
  const timings = disturbed(plain.timings, slowdown, random);
  const itlMs = plain.timings.itlMs && Float64Array.from(plain.timings.itlMs, (ms) => ms * slowdown);
  const { output_tok_s: tokS = 0, request_throughput: requestsS = 0 } = plain.point;
  const rates = { output_tok_s: tokS / slowdown, request_throughput: requestsS / slowdown };
  const reuse = pick(plain.point, [
    "prefix_cache_hit_rate",
    "offload_hit_rate",
    "draft_acceptance",
    "draft_acceptance_length",
  ]);
  const all = { ...timings, ...(itlMs && { itlMs }) };
  return {
    point: { ...setupOf(setup), ...summarise(all), ...rates, ...reuse },
    timings: all,
    basis: "simulated",
  };
}

export function simulatedMeasurer(context: Context, seed: number): Measurer {
  const serverOf = (isUp = false): Server => ({
    async measure({ id, setup, requests: asked = TRIAL.requests }, signal) {
      signal.throwIfAborted();
      const reason = ruleOut(setup, context);
      if (reason)
        return {
          kind: "failed",
          cause: "bad-flags",
          message: `This cell cannot start: ${reason}.`,
          logTail: "",
        };
      const requests = Math.max(asked, TRIAL.perClient * (setup.concurrency ?? 0));
      const measurement = simulatedTruth(setup, context, { seed, run: id, requests });
      if (!measurement)
        throw new InputError(`the simulated engine cannot run: ${whyNotSimulated(setup, context)}`);
      const { num_requests: sent = 0, request_throughput: requestsS } = measurement.point;
      const startupSeconds = isUp ? undefined : STARTUP_SECONDS;
      isUp = true;
      return { kind: "measured", ...measurement, seconds: requestsS ? sent / requestsS : 0, startupSeconds };
    },
    async close() {},
  });
  return {
    async open(_cell, signal) {
      signal.throwIfAborted();
      return serverOf();
    },
  };
}
