/** Reads everything that a study names, and settles where its trials come from. Nothing is written yet. */
import { readBaseline } from "../deployment/baseline.js";
import { InputError } from "../domain/errors.js";
import type { Measurement } from "../domain/measurement.js";
import { numberAt, type Point } from "../domain/point.js";
import { replicasFor, withRouting } from "../domain/routing.js";
import { parseSlo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { type Inputs, readInputs } from "../import/read.js";
import { setupsOf } from "../model/types.js";
import { withDeployedServer } from "./deployed-server.js";
import { readConfigOf, withConfigWarnings } from "./model-config.js";
import { problemOf } from "./problem.js";
import { withProduction } from "./production.js";
import { filterPoints, pickScenario } from "./select-points.js";
import { sourceOf } from "./sources/choose-source.js";
import { completed } from "./subject.js";
import type { ResolvedStudy } from "./trial-source.js";

export const DEFAULT_SEED = 1;

export interface Origin {
  /** The study file's folder, where an engine is started. */
  readonly folder?: string;
  /** The caller brings a measurer of its own. */
  readonly ownMeasurer?: boolean;
  readonly signal?: AbortSignal;
}

/** What the study's files gave, but for its replay table. */
export interface Imported extends Pick<Inputs, "measurements" | "ablation" | "interference" | "warnings"> {
  readonly files: { path: string; sha256: string }[];
}

/** `alreadyRead` saves reading the study's measurements again. */
export async function resolveStudy(
  asked: Study,
  { folder = ".", ownMeasurer, signal }: Origin = {},
  alreadyRead?: Inputs,
): Promise<{ resolved: ResolvedStudy; imported: Imported }> {
  if (asked.slo) parseSlo(asked.slo);
  const {
    study: given,
    subject,
    traffic,
  } = await withProduction(await withDeployedServer(asked, folder), signal);
  const inputs = alreadyRead ?? (given.measurements && (await readInputs(given.measurements, given)));
  const table = given.replay === undefined ? undefined : await readInputs([{ path: given.replay }], given);
  const source = sourceOf(given, inputs, ownMeasurer);
  if (table?.measurements.length === 0) throw new InputError(`${given.replay} holds no points to replay`);
  const slo = given.slo ?? (source.impliedSlo && [source.impliedSlo(inputs?.ablation ?? [])]);
  if (!slo)
    throw new InputError("no SLO is given; add one such as --slo 'ttft_p95<500', or put slo in the study");
  const study: Study = { ...((await source.settle?.(given, subject)) ?? given), slo };

  const rows = new Set(table?.measurements);
  const matching = filterPoints([...rows, ...(inputs?.measurements ?? [])], study);
  const picked = pickScenario(matching, subject.scenario);
  const noneLeft = (warnings: readonly string[]) => {
    const remedy = traffic
      ? "To take only the demand from Prometheus, give the results' --input-len and --output-len"
      : "Check them with tune import";
    return new InputError(
      `no point is left to judge. ${[...picked.warnings, ...warnings].join(" ")} ${remedy}`,
    );
  };
  const taken = source.take({
    ...picked,
    study,
    stated: subject.scenario,
    table: rows,
    noneLeft: matching.length > 0 ? noneLeft : undefined,
  });
  const usable = taken.kept;
  // The sessions may be known only from the imported points.
  const scenario = withRouting(taken.scenario, study, subject.trace);
  const complete = (list: Measurement[]) => completeAll(list, study, scenario);

  const files = [...(table?.files ?? []), ...(inputs?.files ?? [])].map(({ path, sha256 }) => ({
    path,
    sha256,
  }));
  const config = await readConfigOf(study, scenario);
  const resolved: ResolvedStudy = {
    study,
    source,
    seed: study.seed ?? DEFAULT_SEED,
    scenario,
    baseline: await baselineOf(study),
    modelConfig: config.modelConfig,
    trace: subject.trace,
    traffic,
    replay: complete(usable.filter((row) => rows.has(row))),
    folder: source.engineFolder?.(folder),
    ownMeasurer,
    example: source.isExample(files.map(({ path }) => path)),
  };
  const imported: Imported = {
    files,
    measurements: complete(usable.filter((row) => !rows.has(row))),
    ablation: inputs?.ablation ?? [],
    interference: inputs?.interference ?? [],
    warnings: [subject, config, picked, taken, table, inputs].flatMap((step) => step?.warnings ?? []),
  };
  const problem = withConfigWarnings(config, () => {
    const posed = problemOf(resolved, { ...imported, study, imported: imported.measurements });
    source.check?.(resolved, posed);
    return posed;
  });
  const isUnpriced = setupsOf(problem.candidates).some((setup) => setup.price_per_hour === undefined);
  if (problem.objective === "cost" && isUnpriced) {
    throw new InputError(
      "the cost objective needs a price for every cell; give --gpu-price, or a price_per_hour column",
    );
  }
  return { resolved, imported };
}

export async function baselineOf({ baseline }: Study): Promise<Point | undefined> {
  return typeof baseline === "string" ? readBaseline(baseline) : baseline;
}

export function completeAll(
  measurements: readonly Measurement[],
  study: Study,
  scenario: Point,
): Measurement[] {
  return measurements.map((measurement) => {
    const point = completed(
      { ...doubtOf(measurement.point, study, scenario), ...measurement.point },
      study,
      scenario,
    );
    return {
      ...measurement,
      point: scenario.model === undefined ? point : { ...point, model: scenario.model },
    };
  });
}

/** Bursts, long prompts, real text and routing decide tail latency, so a point that does not state them gets a doubt. */
function doubtOf(point: Point, study: Study, scenario: Point): Point {
  const { workload } = scenario;
  const { trace, dataset, burstiness = 1 } = study.workload ?? {};
  const traffic = trace
    ? "the trace"
    : dataset
      ? "the data set"
      : study.prometheus?.url && "production's spread of lengths";
  if (traffic && workload !== undefined && point.workload === undefined)
    return { doubt: `it does not state that it ran ${traffic} (if it did, add --set workload=${workload})` };
  if (burstiness < 1 && point.burstiness === undefined && typeof point.request_rate === "number") {
    return {
      doubt: `it does not state that its arrivals were bursty (if they were, add --set burstiness=${burstiness})`,
    };
  }
  const fleetRate = point.round_robin_rate === undefined && numberAt(scenario, "round_robin_rate");
  const rate = numberAt(point, "request_rate") ?? point.request_throughput ?? 0;
  if (fleetRate && replicasFor(fleetRate, rate) > 1) {
    return {
      round_robin_rate: 0,
      doubt:
        "it kept each session on one server, which a round-robin fleet does not (if your router does, add --routing session)",
    };
  }
  return {};
}
