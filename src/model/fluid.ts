/**
 * The fluid model: a batching server in closed form, which works even where the model, GPU and lengths are unknown.
 *
 *   a step takes serial time, plus the time to read the weights
 *   TPOT(b) = step + perSequence · b, with b sequences running, up to the slots or the KV cache
 *   closed loop:  TTFT = prefill · (1 + crowding · log₂ b), plus the wait for a slot by Little's law
 *   open loop:    b = rate · time in the batch; the wait for a slot is Sakasegawa's
 *
 * Levenberg-Marquardt fits its parameters to the logarithms of the measurements, each pulled toward a typical value.
 */
import { isNotNil, mapValues, minBy, once } from "es-toolkit";
import { hasConnector } from "../domain/cell.js";
import type { Load, Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import { engineTraitsOf } from "../engines/registry.js";
import { cached } from "../math/cached.js";
import { fitLeastSquares, sumOfSquares } from "../math/least-squares.js";
import { clamp } from "../math/stats.js";
import { deploymentOf } from "../sim/cost/deployment.js";
import { hardwareOf } from "../sim/cost/fallback-hardware.js";
import type { Trend } from "./curve.js";
import { groupOf, type Metric, nearestStated, PEAK, percentOf, signed } from "./metrics.js";
import type { Observation } from "./observations.js";
import type { Priors } from "./priors.js";

/** The tokens and the clients of a workload that states none. The fitted parameters make up for the guess. */
const UNSTATED = { inputLen: 1024, outputLen: 256, clients: 16, allAtOnce: 1000, runSeconds: 60 };

type Server = ReturnType<typeof serverOf>;
type Parameters = ReturnType<typeof typicalOf>;

function serverOf(cell: Setup, context: Context) {
  const { model, gpu, modelIs, gpuIsKnown } = hardwareOf(cell, context);
  const { input_len: inputLen = UNSTATED.inputLen, output_len: outputLen = UNSTATED.outputLen } = cell;
  const length = inputLen + outputLen / 2;
  const worker = deploymentOf(cell, model, gpu, length);
  const gpus = worker.tp * worker.ranks;
  const isKnown = modelIs === "known" && gpuIsKnown;
  const bytesPerMs = 1e6 * gpu.bandwidthGbS;
  const fitting = (worker.kvTokens * worker.ranks) / length;
  return {
    inputLen,
    outputLen,
    isKnown,
    gpus,
    replicas: worker.replicas,
    readMs: (2 * model.activeParameters) / gpus / bytesPerMs,
    tokenMs: (2 * model.activeParameters) / gpus / (1e9 * worker.denseTflops),
    cacheMs: (worker.readBytesPerToken * length) / worker.ranks / bytesPerMs,
    /** What the engine spends on each sequence of a step beyond the default one. */
    engineMs: engineTraitsOf(cell).timings?.sequence_ms ?? 0,
    overheads: Number(worker.eager) + Number(hasConnector(cell)),
    slots: cell.max_num_seqs ?? Infinity,
    /** The simulator always leaves room for one request, even where the catalog's estimate leaves none. */
    kvSlots: isKnown && cell.input_len && fitting > 1 ? fitting : undefined,
  };
}

function typicalOf({ fluid: { spread: _, efficiency, ...typical } }: Priors) {
  const cost = 1 / efficiency;
  return {
    ...typical,
    read: cost,
    compute: cost,
    cache: cost,
    prefill: 1,
    engine: 1,
    kvEstimate: 1,
    guessed: 1,
  };
}

/** The 8-norm, which rounds the corner enough for the fit to have a gradient. */
function softMin(a: number, b: number): number {
  const [low, high] = a < b ? [a, b] : [b, a];
  const fourth = (low / high) ** 2 * (low / high) ** 2;
  return low / Math.sqrt(Math.sqrt(Math.sqrt(1 + fourth * fourth)));
}

function stateAt(p: Parameters, server: Server, load: Load | undefined) {
  const { inputLen, outputLen, gpus, replicas } = server;
  const pace = server.isKnown ? 1 : p.guessed;
  const serialMs = pace * p.serialMs * (1 + p.allReduce * Math.log2(gpus));
  const stepMs = pace * p.read * server.readMs + serialMs * (1 + p.overhead * server.overheads);
  const promptMs = pace * p.compute * server.tokenMs * inputLen;
  const hostMs = serialMs * p.perSequence + p.engine * server.engineMs;
  const perSequenceMs = promptMs / outputLen + pace * p.cache * server.cacheMs + hostMs;
  const kvSlots = p.kvEstimate * (server.kvSlots ?? (p.kvTokens * gpus) / (inputLen + outputLen));
  const slots = Math.max(1, Math.min(kvSlots, server.slots));
  const peakPerMs = slots / (outputLen * (stepMs + perSequenceMs * slots));

  let [batch, waitMs] = [0, 0];
  if (load?.kind === "rate") {
    const busy = Math.min(
      load.value / replicas / 1000 / peakPerMs,
      1 - 1 / (1 + Math.sqrt(UNSTATED.allAtOnce)),
    );
    const tokensPerMs = busy * peakPerMs * outputLen;
    batch = (tokensPerMs * stepMs) / (1 - tokensPerMs * perSequenceMs);
    waitMs = busy ** (Math.sqrt(2 * (slots + 1)) - 1) / (1 - busy) / peakPerMs / 2;
    waitMs += (p.promptQueue * promptMs * busy) / (1 - busy) / 2;
  }
  const clients =
    (load?.kind === "concurrency" ? load.value : load ? UNSTATED.allAtOnce : UNSTATED.clients) / replicas;
  if (load?.kind !== "rate") batch = softMin(Math.min(clients, server.slots), kvSlots);
  const tpotMs = stepMs + perSequenceMs * batch;
  const prefillMs = p.prefill * (promptMs + stepMs) * (1 + p.crowding * Math.log2(1 + batch));
  if (load?.kind !== "rate") waitMs = (prefillMs + tpotMs * outputLen) * (clients / batch - 1);
  const e2eMs = prefillMs + waitMs + tpotMs * outputLen;
  return { prefillMs, waitMs, tpotMs, e2eMs, clients, peakRate: 1000 * replicas * peakPerMs };
}

function valueAt(
  p: Parameters,
  priors: Priors,
  server: Server,
  metric: Metric,
  load: Load | undefined,
): number {
  const { prefillMs, waitMs, tpotMs, e2eMs, clients, peakRate } = stateAt(p, server, load);
  // The normal quantile of the statistic, by the logistic approximation.
  const percent = clamp(percentOf(metric), 0.1, 99.9);
  const tail = (percent / (100 - percent)) ** (priors.fluid.spread[groupOf(metric)] / 1.7);
  const speed = (1000 * server.outputLen) / e2eMs;
  const values = {
    peak: peakRate,
    speed,
    throughput: speed * clients * server.replicas,
    ttft: prefillMs * tail + waitMs * (load?.kind === "rate" ? tail ** 2 : 1),
    e2e: e2eMs * tail,
    tpot: tpotMs * tail,
    itl: tpotMs * tail,
    misses: 1,
  };
  return signed(metric, Math.log(values[metric.family]));
}

/** Gives each cell's trend, fitted to what the observations say of `metrics`. */
export function fluidTrends(
  observations: readonly Observation[],
  metrics: readonly Metric[],
  { context, priors }: { readonly context: Context; readonly priors: Priors },
): (cell: Setup) => Trend {
  const typical = typicalOf(priors);
  const names = Object.keys(typical) as (keyof Parameters)[];
  const { spread, unfamiliar } = priors.slowdown;
  const spreads = names.map(
    (name) => spread * (name === "guessed" || name === "kvTokens" ? 2 * unfamiliar : 1),
  );
  const parametersOf = (scores: readonly number[]) =>
    mapValues(typical, (value, name) => {
      const k = names.indexOf(name);
      return value * Math.exp((spreads[k] as number) * (scores[k] as number));
    });

  const servers = new Map<string, Server>();
  const targets = observations.flatMap(({ cell, key, load, point, peakRate }) => {
    const server = cached(servers, key + cell.input_len, () => serverOf(cell, context));
    if (peakRate) return { server, load, metric: PEAK, value: Math.log(peakRate) };
    const telling = metrics.filter(
      ({ family }) => family !== "misses" && (family !== "throughput" || load?.kind !== "rate"),
    );
    return telling
      .map((metric) => nearestStated(point, metric))
      .filter(isNotNil)
      .map((stated) => ({ server, load, ...stated }));
  });
  const residuals = (scores: readonly number[]) => {
    const p = parametersOf(scores);
    const misfits = targets.map(({ server, load, metric, value }) => {
      const scatter = priors.errors[groupOf(metric)].level / 2;
      const z = (valueAt(p, priors, server, metric, load) - value) / scatter;
      // The square of this is the pseudo-Huber loss, so that a large residual counts only linearly.
      return z * Math.sqrt(2 / (1 + Math.sqrt(1 + z * z)));
    });
    return [...scores, ...misfits];
  };
  const fitted = once(() => {
    const fitFrom = (start: readonly number[]) =>
      fitLeastSquares(residuals, start, { maxIterations: 10, maxStep: 2 });
    const ample = fitFrom(names.map(() => 0));
    // A cache that never fills gives no gradient, so a second fit starts with one that is full at the highest load.
    const p = parametersOf(ample);
    const fills = targets.map(({ server, load }) => {
      const { e2eMs, clients } = stateAt(p, server, load);
      const held = load?.kind === "rate" ? (load.value * e2eMs) / 1000 : clients;
      return server.kvSlots
        ? 0
        : (held * (server.inputLen + server.outputLen)) / server.gpus / typical.kvTokens;
    });
    const k = names.indexOf("kvTokens");
    const full = Math.log(Math.max(0, ...fills) / 2) / (spreads[k] as number);
    const fits = Number.isFinite(full) && full < 0 ? [ample, fitFrom(ample.with(k, full))] : [ample];
    return parametersOf(minBy(fits, (scores) => sumOfSquares(residuals(scores))) ?? ample);
  });

  return (cell) => {
    const server = serverOf(cell, context);
    return {
      valueAt: (metric, load) => valueAt(fitted(), priors, server, metric, load),
      peak: once(() => valueAt(fitted(), priors, server, PEAK, undefined)),
      runSeconds: () => UNSTATED.runSeconds,
    };
  };
}
