/** Fits the simulator's coefficients to measurements. A function of its arguments alone. */

import { median } from "d3-array";
import { isNotNil, minBy, pick, pickBy, uniqBy } from "es-toolkit";
import { ruleOut } from "../../catalog/rule-out.js";
import { cellKey } from "../../domain/cell.js";
import type { Measurement } from "../../domain/measurement.js";
import { loadOf, loadValueOf, numberAt, type Point, type Setup, setupOf } from "../../domain/point.js";
import type { Context } from "../../domain/study-context.js";
import { COEFFICIENT_NAMES, COEFFICIENTS, type CoefficientName } from "../cost/coefficients.js";
import type { Deployment, Worker } from "../cost/deployment.js";
import { type Architecture, type Hardware, hardwareOf } from "../cost/fallback-hardware.js";
import { profileOf } from "../cost/profile-coefficients.js";
import { measuredAcceptance } from "../cost/speculation.js";
import { type Job, jobOf } from "../job.js";
import { assumesSpread, startsCold } from "../run-job.js";
import { simulate } from "../simulate.js";
import type { Calibration, Coefficient, Simulator } from "../simulator.js";
import { coefficientsAt, type Factor, factorsFor, labelsOf } from "./factors.js";
import { distinctPoints, type FitPoint, prefillPoints, targetsOf } from "./fit-points.js";
import { Fitter } from "./fitting.js";

/** A mixture of experts has more free parameters than a dense model, so it must fit clearly better to be chosen. */
const HANDICAP = { dense: 1, experts: 1.25 };
/** A setup that leaves one of these unstated is taken to share it with the points, if they all agree on it. */
const INHERITED_KEYS = ["model", "gpu", "engine", "engine_version", "precision", "input_len", "output_len"];

/** Undefined when no measurement that ran states its lengths, its load and a result. */
export function calibrate(measurements: readonly Measurement[], context: Context): Calibration | undefined {
  const points = distinctPoints(measurements, context);
  if (points.length === 0) return undefined;
  const warmedUp = measurements.filter(({ basis }) => basis !== undefined).length * 2 > measurements.length;
  // The two architectures differ in how they slow with load, which one point cannot show.
  const mayBeEither =
    points.length > 1 && points.some((point) => hardwareOf(setupOf(point), context).modelIs === "unknown");
  const architectures: Architecture[] = mayBeEither ? ["dense", "experts"] : ["dense"];
  const fits = architectures.map((architecture) => ({
    ...fitWith(points, context, architecture, warmedUp),
    architecture,
  }));
  const { factors, logs, fitPoints, subjectOf } = minBy(
    fits,
    ({ loss, architecture }) => loss * HANDICAP[architecture],
  ) as (typeof fits)[number];

  const inherited = pickBy(pick(points[0] as Point, INHERITED_KEYS), (value, key) =>
    points.every((point) => point[key] === value),
  );
  const cellsThatRan = new Set(points.map(cellKey));
  const simulator: Simulator = (asked) => {
    const setup: Setup = { ...setupOf(inherited), ...asked };
    const subject = subjectOf(setup);
    if (!subject || !carriesOver(fitPoints, subject)) return undefined;
    if (ruleOut(setup, context) && !cellsThatRan.has(cellKey(setup))) return undefined;
    const requests = subject.job.requests ?? requestsLike(setup, points);
    return simulate(setup, { ...subject.job, requests }, coefficientsAt(factors, logs, subject));
  };
  return { simulator, coefficients: describe(factors, logs, fitPoints), points: points.length };
}

type Subject = Pick<FitPoint, "job" | "hardware" | "profile" | "labels">;

function fitWith(points: readonly Point[], context: Context, architecture: Architecture, warmedUp: boolean) {
  const plainSubjectOf = (point: Point): Subject | undefined => {
    const setup = setupOf(point);
    const hardware = hardwareOf(setup, context, architecture);
    const job = jobOf(point, context, hardware.model, hardware.gpu);
    return (
      job && {
        job: { ...job, warmedUp },
        hardware,
        profile: profileOf(setup, hardware.gpu),
        labels: labelsOf(setup),
      }
    );
  };
  const reporting = points
    .filter((point) => numberAt(point, "kv_capacity_tokens"))
    .map(plainSubjectOf)
    .filter(isNotNil);
  const subjectOf = (point: Point): Subject | undefined => {
    const subject = plainSubjectOf(point);
    if (!subject) return undefined;
    const reportedKvTokens = subject.job.reportedKvTokens ?? kvTokensLike(subject, reporting);
    const reportedAcceptance = subject.job.reportedAcceptance ?? acceptanceLike(point, points);
    return { ...subject, job: { ...subject.job, reportedKvTokens, reportedAcceptance } };
  };
  const fitPoints = [...points, ...prefillPoints(context.interference ?? [], points)].flatMap((point) => {
    const subject = subjectOf(point);
    if (!subject) return [];
    const targets = targetsOf(point);
    const job = { ...subject.job, keepGaps: targets.some(({ metric }) => metric === "itl") };
    return { ...subject, point, job, targets, uses: coefficientsUsedBy(job) };
  });
  const factors = factorsFor(fitPoints);
  return { ...new Fitter(fitPoints, factors).fit(), factors, fitPoints, subjectOf };
}

/** Factors on catalog figures carry over to other catalog figures; those fitted on fallback hardware only to the same names. */
function carriesOver(fitted: readonly Subject[], { labels: [model, gpu], hardware }: Subject): boolean {
  const isKnown = ({ modelIs }: Hardware) => modelIs === "known";
  return (
    fitted.some((other) => other.labels[0] === model || (isKnown(other.hardware) && isKnown(hardware))) &&
    fitted.some((other) => other.labels[1] === gpu || other.hardware.gpuIsKnown === hardware.gpuIsKnown)
  );
}

/** The KV capacity that a server would report, judged by the nearest cell of the same model that did. */
function kvTokensLike(subject: Subject, reporting: readonly Subject[]): number | undefined {
  const here = subject.job.deployment;
  const nearest = minBy(
    reporting.filter(({ labels }) => labels[0] === subject.labels[0]),
    ({ job }) => Math.abs(Math.log(job.deployment.kvTokens / here.kvTokens)),
  )?.job;
  if (!nearest?.reportedKvTokens) return undefined;
  const there = nearest.deployment;
  const { modelIs, gpuIsKnown } = subject.hardware;
  if (modelIs !== "known" || !gpuIsKnown) return (here.kvTokens * nearest.reportedKvTokens) / there.kvTokens;
  // The estimate is off by some bytes on each GPU, not by a share of what is left.
  const bytesOnOneGpu = ({ kvBytesPerToken }: Deployment) => kvBytesPerToken;
  return (
    here.kvTokens + ((nearest.reportedKvTokens - there.kvTokens) * bytesOnOneGpu(there)) / bytesOnOneGpu(here)
  );
}

/** Acceptance belongs to the drafter and the prompts, so it carries over to any cell with the same drafter. */
function acceptanceLike(setup: Point, points: readonly Point[]): number | undefined {
  const drafterOf = (point: Point) => `${point.model} ${point.speculative_method} ${point.speculative_model}`;
  const alike = points.filter((point) => drafterOf(point) === drafterOf(setup));
  return median(alike.map(measuredAcceptance).filter(isNotNil));
}

/** How many requests the benchmark behind the points would send: always as many, or in step with the load. */
function requestsLike(setup: Setup, points: readonly Point[]): number | undefined {
  const sizeOf = (point: Point) => loadValueOf(point) ?? 1;
  const counted = points.filter((point) => point.num_requests && loadOf(point)?.kind === loadOf(setup)?.kind);
  const nearest = minBy(counted, (point) => Math.abs(Math.log(sizeOf(point) / sizeOf(setup))));
  if (!nearest?.num_requests) return undefined;
  const isFixed =
    uniqBy(counted, sizeOf).length > 1 &&
    counted.every((point) => point.num_requests === nearest.num_requests);
  const requests = nearest.num_requests * (isFixed ? 1 : sizeOf(setup) / sizeOf(nearest));
  return Math.max(requests, setup.concurrency ?? 1);
}

function coefficientsUsedBy(job: Job): CoefficientName[] {
  const { deployment } = job;
  const { model, eager, prefill, draftTokens } = deployment;
  const anyWorker = (test: (worker: Worker) => unknown) =>
    Boolean(test(deployment) || (prefill && test(prefill)));
  const isSplit = anyWorker(({ tp, pp, ranks }) => tp * pp * ranks > 1);
  const connector = anyWorker((worker) => worker.connector);
  const hasExperts = model.experts !== undefined;
  const conditions: Partial<Record<CoefficientName, boolean>> = {
    link_bandwidth: isSplit || prefill !== undefined,
    all_reduce_ms: isSplit,
    expert_bandwidth: hasExperts,
    expert_spread: hasExperts,
    expert_rate: hasExperts,
    expert_imbalance: isSplit && anyWorker(({ expertParallel }) => expertParallel),
    thin_width: hasExperts && isSplit,
    eager_slowdown: eager,
    connector_step_ms: connector || prefill !== undefined,
    connector_token_ms: connector,
    host_bandwidth: anyWorker(({ hostTokens }) => hostTokens > 0),
    handoff_ms: prefill !== undefined,
    draft_ms: draftTokens > 0,
    acceptance_odds: draftTokens > 0 && job.reportedAcceptance === undefined,
    cold_start_ms: startsCold(job),
    rank_lag: deployment.ranks > 1 && !prefill,
    kv_capacity: job.reportedKvTokens === undefined,
    sequence_slots: job.deployment.setup.max_num_seqs === undefined,
    requests_per_client: job.load.kind === "concurrency" && job.requests === undefined,
    length_spread: assumesSpread(job),
  };
  return COEFFICIENT_NAMES.filter((name) => COEFFICIENTS[name].priorSd > 0 && (conditions[name] ?? true));
}

/** Each coefficient as all points share it, then as it is for each label that sets some of them apart. */
function describe(
  factors: readonly Factor[],
  logs: readonly number[],
  fitted: readonly Subject[],
): Coefficient[] {
  const profile = fitted[0]?.profile ?? profileOf({});
  const labels = [...new Set(factors.map(({ label }) => label).filter(isNotNil))];
  const common = labels.filter((label) => fitted.every((subject) => subject.labels.includes(label)));
  const shared = coefficientsAt(factors, logs, { profile, labels: common });
  const row = (name: CoefficientName, value: number, suffix = ""): Coefficient => {
    const { meaning, unit } = COEFFICIENTS[name];
    return { name: name + suffix, meaning, unit, profile: profile[name], fitted: value };
  };
  const apart = labels
    .filter((label) => !label.startsWith("cell "))
    .flatMap((label) => {
      const own = coefficientsAt(factors, logs, { profile, labels: [...common, label] });
      return COEFFICIENT_NAMES.filter((name) => own[name] !== shared[name]).map((name) =>
        row(name, own[name], ` (${label})`),
      );
    });
  return [...COEFFICIENT_NAMES.map((name) => row(name, shared[name])), ...apart];
}
