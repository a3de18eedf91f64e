/** The study that a command line describes: its study file, if any, with the flags laid over it. */
import { existsSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { attempt } from "es-toolkit";
import { split } from "shlex";
import { InputError, messageOf } from "../domain/errors.js";
import { parseSlo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { parseAssignment } from "../import/settings.js";
import { bundled } from "../io/package-files.js";
import { overrideStudy, parseStudy, readStudy } from "../study/study-file.js";
import type { Flags } from "./options.js";

const LOCAL_STUDY = "tune.yaml";
const EXAMPLE_STUDY = "configs/concurrency-sweep.yaml";

export function studyFromFlags(flags: Flags, paths: readonly string[] = []): Study {
  if (flags.slo) parseSlo(flags.slo);
  if (flags.maxRate && flags.maxConcurrency)
    throw new InputError("both --max-rate and --max-concurrency are given; keep one");
  const { maxRate, maxConcurrency } = flags;
  const study: Study = {
    model: flags.model,
    model_config: flags.modelConfig,
    precision: flags.precision,
    gpu: flags.gpu,
    gpus: flags.gpus,
    gpus_per_node: flags.gpusPerNode,
    slo: flags.slo,
    objective: flags.objective,
    seed: flags.seed,
    workload: {
      input_len: flags.inputLen,
      output_len: flags.outputLen,
      prefix_len: flags.prefixLen,
      length_spread: flags.lengthSpread,
      burstiness: flags.burstiness,
      prefixes: flags.prefixes,
      turns: flags.turns,
      think_time: flags.thinkTime,
      dataset: flags.dataset,
      trace: flags.trace,
      trace_load: flags.traceLoad,
    },
    load: maxRate
      ? { request_rate: { max: maxRate } }
      : maxConcurrency
        ? { concurrency: { max: maxConcurrency } }
        : undefined,
    measurements: paths.length > 0 ? paths.map((path) => ({ path })) : undefined,
    where: flags.where && Object.fromEntries(flags.where.map(parseAssignment)),
    set: flags.set && Object.fromEntries(flags.set.map(parseAssignment)),
    replay: flags.replay,
    engine: engineOf(flags),
    url: flags.url,
    trial: { endpoint: flags.endpoint, request_timeout: flags.timeout, soak: flags.soak },
    parallel: flags.parallel,
    launcher: launcherOf(flags),
    prometheus: {
      url: flags.prometheus,
      tenant: flags.tenant,
      window: flags.window,
      until: flags.until,
      labels: flags.label,
    },
    columns: flags.column,
    budget: flags.budget,
    trust: {
      mode: flags.trust,
      pass_rate_tolerance: flags.tolerance,
      metric_tolerance: flags.metricTolerance,
    },
    baseline: flags.baseline,
    from: flags.from,
    demand: flags.demand,
    routing: flags.routing,
    gpu_price: flags.gpuPrice,
  };
  for (const [key, value] of Object.entries(flags)) {
    if (value === "")
      throw new InputError(`--${key.replace(/[A-Z]/g, "-$&").toLowerCase()} is empty; give it a value`);
  }
  return overrideStudy({}, study);
}

function engineOf({ engine: kind, engineArgs, engineConfig }: Flags): Study["engine"] {
  const given = engineArgs === undefined ? engineConfig && "--engine-config" : "--engine-args";
  if (!given) return kind && { kind };
  if (!kind)
    throw new InputError(`${given} needs to know the engine; add --engine vllm, or the one that you use`);
  const read = <Read>(flag: string, parse: (text: string) => Read, text?: string) => {
    const [error, value] = attempt(() => (text === undefined ? undefined : parse(text)));
    if (error) throw new InputError(`${flag}: ${messageOf(error)}; check its quotes`);
    return value ?? undefined;
  };
  const [config, args] = [
    read("--engine-config", JSON.parse, engineConfig),
    read("--engine-args", split, engineArgs),
  ];
  return parseStudy({ engine: { ...config, kind, ...(args && { args }) } }, () => "--engine-config").engine;
}

/** A flag that only Kubernetes has a use for chooses that launcher. */
function launcherOf({
  launcher,
  deployment,
  podTemplate,
  container,
  context,
  namespace,
  image,
}: Flags): Study["launcher"] {
  const cluster = {
    deployment,
    pod_template: podTemplate && resolve(podTemplate),
    container,
    context,
    namespace,
    image,
  };
  const kind = launcher ?? (Object.values(cluster).some(Boolean) ? "kubernetes" : undefined);
  return kind && { kind, ...cluster };
}

export async function studyOf(
  flags: Flags,
  paths: readonly string[] = [],
  config = flags.config,
): Promise<Study> {
  const overrides = studyFromFlags(flags, paths);
  if (config === undefined) return overrides;
  const {
    replay,
    engine,
    url,
    workload: { trace, input_len, output_len, ...shape } = {},
    ...rest
  } = await readStudy(config);
  // A flag replaces what it contradicts: another source of trials, or another kind of workload.
  const choosesTrials = flags.replay ?? flags.engine ?? flags.url;
  const trials = choosesTrials ? { engine: flags.engine && engine } : { replay, engine, url };
  const lengths =
    flags.trace || flags.prometheus
      ? {}
      : flags.inputLen || flags.outputLen
        ? { input_len, output_len }
        : { input_len, output_len, trace };
  return overrideStudy(
    overrideStudy({}, { ...rest, ...trials, workload: { ...shape, ...lengths } }),
    overrides,
  );
}

/** With no input named, `tune` takes ./tune.yaml, and failing that the bundled example, unless it is asked to plan. */
export function studyFileFor(flags: Flags, paths: readonly string[]): string | undefined {
  if (flags.config !== undefined || paths.length > 0 || flags.replay || flags.url) return flags.config;
  if (existsSync(LOCAL_STUDY)) return LOCAL_STUDY;
  const describesOwn =
    flags.engine ??
    flags.gpu ??
    flags.gpus ??
    flags.inputLen ??
    flags.outputLen ??
    flags.trace ??
    flags.dataset ??
    flags.prometheus ??
    flags.deployment ??
    flags.podTemplate;
  if (describesOwn !== undefined) return undefined;
  if (!flags.slo) throw new InputError("no SLO is given; try tune --slo 'ttft_p95<500', or see tune --help");
  return relative(".", bundled(EXAMPLE_STUDY));
}

export function folderOf(config: string | undefined): string {
  return config === undefined ? "." : dirname(config);
}
