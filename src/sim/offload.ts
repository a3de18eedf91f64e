/**
 * The working set at which a host tier starts to pay. Of a working set of W tokens that are reused at random, the
 * GPU finds a share G / W, where G is what running requests leave of its cache. The host tier saves the prefill of
 * the rest, less the time to load it, and costs every request the connector's time. It pays once
 *
 *   (1 − G / W) × reused tokens × (prefill − load) > the connector's time.
 */
import { gpuOf } from "../catalog/gpus.js";
import { modelOf } from "../catalog/models.js";
import { type Point, setupOf } from "../domain/point.js";
import { offloads } from "../domain/serving.js";
import type { Context } from "../domain/study-context.js";
import { meanPromptLen, reusableShare, workingSetTokens } from "../domain/workload.js";
import { profileOf } from "./cost/profile-coefficients.js";
import { decodeMs, loadMsPerToken, promptMs, rooflineCost } from "./cost/step-cost.js";
import { jobOf } from "./job.js";

/** Every figure is simulated, and counts the tokens of one replica. */
export interface OffloadBreakEven {
  /** The part of the GPU's cache that is free to keep prefixes, at this load. */
  readonly gpuTokens: number;
  readonly hostTokens: number;
  /** The tokens that the workload keeps reusing. */
  readonly workingSetTokens: number;
  /** Absent when it never pays: too little is reused, or the host tier is too small. */
  readonly paysFromTokens?: number;
}

/** For the point's own host tier, or for one of the default size. Undefined when it cannot be simulated. */
export function offloadBreakEven(point: Point, context: Context): OffloadBreakEven | undefined {
  const setup = setupOf(point);
  const [model, gpu] = [modelOf(setup, context), gpuOf(setup, context)];
  const withTier = offloads(setup) ? point : { ...point, kv_connector: "offloading" };
  const job = model && gpu && jobOf(withTier, context, model, gpu);
  if (!job) return undefined;
  const { deployment, workload, load } = job;
  const worker = deployment.prefill ?? deployment;
  const c = profileOf(setup, gpu);
  const cost = rooflineCost(worker, c);
  const promptLen = meanPromptLen(workload);

  const tpotMs = Number(
    point.tpot_mean_ms ?? point.tpot_p50_ms ?? decodeMs(cost, 1, worker.length, 1 + worker.draftTokens),
  );
  // By Little's law in open loop. A prefill worker holds no request for long.
  const inFlight =
    load.kind === "all-at-once"
      ? Number.POSITIVE_INFINITY
      : load.value * (load.kind === "rate" ? (workload.outputLen * tpotMs) / 1000 : 1);
  const running = deployment.prefill
    ? 1
    : Math.min(Math.max(1, inFlight / worker.replicas), worker.maxSeqs * worker.ranks);
  const reused = reusableShare(workload) * promptLen;
  const capacity = worker.ranks * ((!deployment.prefill && job.reportedKvTokens) || worker.kvTokens);
  // The reused part of a running request belongs to the working set.
  const gpuTokens = Math.max(0, capacity - running * (worker.length - reused));

  const savedMs = reused * (promptMs(cost, promptLen) / promptLen - loadMsPerToken(worker, c));
  const steps = deployment.prefill ? 1 : workload.outputLen;
  const connectorMs = steps * (c.connector_token_ms + c.connector_step_ms / running);
  const from = gpuTokens / (1 - connectorMs / savedMs);
  const pays = savedMs > connectorMs && from < worker.hostTokens;
  return {
    gpuTokens,
    hostTokens: worker.hostTokens,
    workingSetTokens: workingSetTokens(workload, load),
    paysFromTokens: pays ? from : undefined,
  };
}
