/** Every flag, defined once. Kept free of heavy imports, so that `--help` starts fast. */
import { InvalidArgumentError, Option } from "commander";
import { durationMs } from "../domain/duration.js";
import { OBJECTIVES } from "../domain/objective.js";
import type { Study } from "../domain/study-schema.js";
import { ENGINE_KINDS } from "../engines/registry.js";

function numberIn(wanted: string, accepts: (value: number) => boolean): (text: string) => number {
  return (text) => {
    const value = text.trim() === "" ? Number.NaN : Number(text);
    if (!Number.isFinite(value) || !accepts(value)) throw new InvalidArgumentError(`Give ${wanted}.`);
    return value;
  };
}

const whole = numberIn("a whole number from 0", (value) => Number.isSafeInteger(value) && value >= 0);
const count = numberIn("a whole number above 0", (value) => Number.isSafeInteger(value) && value > 0);
const positive = numberIn("a number above 0", (value) => value > 0);
const share = numberIn("a share from 0 to under 1, such as 0.1", (value) => value >= 0 && value < 1);
const rate = (text: string) => (text === "inf" ? text : positive(text));
const counts = (text: string) => text.split(",").map(count);
const repeated = (text: string, earlier: string[] = []) => [...earlier, text];

/** For a flag that is repeated with a name and a value, which `pattern` captures. */
function pairs(pattern: RegExp, example: string) {
  return (text: string, earlier: Record<string, string> = {}): Record<string, string> => {
    const [, name, value = ""] = pattern.exec(text) ?? [];
    if (name === undefined) throw new InvalidArgumentError(`Give a name and its value, such as ${example}.`);
    return { ...earlier, [name]: value };
  };
}

function time(text: string): string {
  const withUnit = /^[\d.]+$/.test(text) ? `${text}s` : text;
  if (!(durationMs(withUnit) > 0)) throw new InvalidArgumentError("Give a time such as 90s or 5m.");
  return withUnit;
}

function budget(text: string, earlier: Study["budget"]): Study["budget"] {
  if (/^\d{1,9}$/.test(text)) return { ...earlier, trials: Number(text) };
  const gpuHours = Number(/^([\d.]+)\s*gpu-?h(?:ours?)?$/i.exec(text)?.[1]);
  if (gpuHours > 0) return { ...earlier, gpu_hours: gpuHours };
  if (durationMs(text) > 0) return { ...earlier, time: text };
  throw new InvalidArgumentError(
    "Give a number of trials, such as 20, a time, such as 3h, or GPU-hours, such as 8gpuh.",
  );
}

function prices(text: string): NonNullable<Study["gpu_price"]> {
  if (!text.includes("=")) return positive(text);
  const each = text.split(",").map((pair) => pair.split("=").map((side) => side.trim()));
  if (each.some((pair) => pair.length !== 2 || pair[0] === ""))
    throw new InvalidArgumentError("Give one price, or one for each GPU, such as h100=2.5,h200=3.2.");
  return Object.fromEntries(each.map(([gpu, price = ""]) => [gpu, positive(price)]));
}

type Definition = readonly [
  flags: string,
  help: string,
  parse?: readonly string[] | ((text: string, earlier: never) => unknown),
];

const DEFINITIONS = {
  config: ["--config <file>", "a study file; flags override it"],
  slo: ["--slo <terms>", "such as 'ttft_p95<500,tpot_p90<50'; may be repeated", repeated],
  model: ["--model <name>", "the model; also picks it among the points"],
  modelConfig: ["--model-config <path>", "its config.json, when it is not in the catalog"],
  precision: ["--precision <name>", "of the weights, such as fp8"],
  gpu: ["--gpu <name>", "such as h100, or h100,h200 to choose among"],
  gpus: ["--gpus <n>", "the most GPUs to use", count],
  gpusPerNode: ["--gpus-per-node <n>", "a larger cell spans nodes (default: 8 for most GPUs)", count],
  inputLen: ["--input-len <n>", "prompt tokens per request", count],
  outputLen: ["--output-len <n>", "output tokens per request", count],
  prefixLen: ["--prefix-len <n>", "leading prompt tokens that all requests share", whole],
  lengthSpread: ["--length-spread <share>", "lengths vary by this share around their mean", share],
  burstiness: ["--burstiness <shape>", "of arrivals: 1 is Poisson, lower is burstier", positive],
  prefixes: ["--prefixes <n>", "different prefixes that the requests draw from", count],
  turns: ["--turns <n>", "requests in a session, each with the history so far", count],
  thinkTime: ["--think-time <time>", "between a reply and its session's next turn", time],
  dataset: ["--dataset <file>", "real prompts: ShareGPT or JSON lines"],
  traceLoad: [
    "--trace-load <way>",
    "vary a trace's load by its clock, or by its sessions",
    ["stretch", "thin"],
  ],
  trace: ["--trace <file>", "timed requests, in place of the lengths"],
  where: ["--where <key=value>", "keep only the points with this value", repeated],
  set: ["--set <key=value>", "fix a knob, or supply what a file lacks", repeated],
  column: [
    "--column <header=key>",
    "what a table's column holds, or ignore; may be repeated",
    pairs(/^(.+)=([^=]+)$/s, "'Tok/sec=total_tok_s'"),
  ],
  objective: ["--objective <name>", "output tokens/s per GPU, or per dollar", OBJECTIVES],
  from: ["--from <run>", "start from what an earlier run learned; may be repeated", repeated],
  budget: ["--budget <limit>", "trials, time or GPU-hours: 20, 3h or 8gpuh; may be repeated", budget],
  seed: ["--seed <n>", "fixes all randomness (default: 1)", whole],
  trust: ["--trust <mode>", "when simulation may replace a trial", ["auto", "always", "never"]],
  tolerance: [
    "--tolerance <share>",
    "pass-rate error that a trusted simulator may have (default: 0.1)",
    share,
  ],
  metricTolerance: [
    "--metric-tolerance <share>",
    "the same for metrics, with no pass rate (default: 0.25)",
    positive,
  ],
  replay: ["--replay <table>", "search recorded results; a trial reveals one row"],
  engine: ["--engine <kind>", "launch servers and measure them", ENGINE_KINDS],
  engineArgs: ["--engine-args <words>", "with --engine: its flags for every cell, as one quoted text"],
  engineConfig: ["--engine-config <json>", "with --engine: more keys of the study's engine section"],
  url: ["--url <url>", "measure a server that is already running"],
  endpoint: ["--endpoint <name>", "the API to load", ["completions", "chat"]],
  timeout: ["--timeout <time>", "after which a request counts as failed", time],
  soak: ["--soak <time>", "hold the proof's load for this long", time],
  maxRate: ["--max-rate <r>", "search open loop, up to this many requests/s", positive],
  maxConcurrency: ["--max-concurrency <c>", "search closed loop, up to this many clients", count],
  parallel: ["--parallel <n>", "cells to run side by side", count],
  launcher: ["--launcher <kind>", "where servers run", ["local", "slurm", "kubernetes"]],
  deployment: ["--deployment <name>", "copy this Deployment in the cluster for trials"],
  podTemplate: ["--pod-template <file>", "a Deployment or pod manifest for trials to copy"],
  context: ["--context <name>", "kubectl's context (default: its current one)"],
  namespace: ["--namespace <name>", "in Kubernetes"],
  image: ["--image <name>", "the engine's container image"],
  patch: [
    "--patch <file>",
    "change only the tuned flags and GPU counts in this manifest, values file or script",
  ],
  name: ["--name <name>", "of the Deployment or the service"],
  container: ["--container <name>", "the container or service, where a file has several servers"],
  prometheus: ["--prometheus <url>", "read production's metrics; a token goes in PROMETHEUS_TOKEN"],
  tenant: ["--tenant <id>", "the tenant of Mimir or Cortex"],
  window: ["--window <time>", "how much history to read (default: 24h, and 1h for check)", time],
  until: ["--until <time>", "the end of the window, such as 2026-03-02T18:00Z (default: now)"],
  label: [
    "--label <name=value>",
    "read only the series with this label; may be repeated",
    pairs(/^([^=]+)=(.*)$/s, "namespace=prod"),
  ],
  dryRun: ["--dry-run", "print what would be launched, and stop"],
  baseline: ["--baseline <flags|file>", "your current flags, or the file that deploys your server"],
  margin: ["--margin <share>", "the loss of capacity that must be ruled out (default: 0.1)", share],
  demand: ["--demand <r>", "requests/s to size a fleet for", positive],
  routing: [
    "--routing <way>",
    "how requests reach replicas (default: round-robin)",
    ["round-robin", "session"],
  ],
  gpuPrice: ["--gpu-price <dollars>", "per GPU-hour: 2.5, or h100=2.5,h200=3.2", prices],
  rate: ["--rate <r>", "open loop: requests/s, or inf for all at once", rate],
  concurrency: ["--concurrency <c>", "closed loop: clients", count],
  requests: ["--requests <n>", "how many to send", count],
  add: ["--add <files...>", "results to add to the run", repeated],
  at: ["--at <file>", "a table with one setup in each row"],
  force: ["--force", "export an unproven result, or a patch that may harm your server"],
  json: ["--json", "print one JSON object"],
  interference: ["--interference", "measure how a long prefill stalls decoding streams"],
  batchSizes: ["--batch-sizes <list>", "decoding streams for --interference (default: 1,4,8)", counts],
  prefillLengths: [
    "--prefill-lengths <list>",
    "prompt tokens for --interference (default: 2048,8192)",
    counts,
  ],
} as const satisfies Record<string, Definition>;

export type FlagName = keyof typeof DEFINITIONS;

/** What a flag holds: what its parser gives, one of its choices, its text, or true for a switch. */
type ValueOf<Flag extends Definition> = Flag[2] extends (...args: never) => infer Parsed
  ? Parsed
  : Flag[2] extends readonly (infer Choice)[]
    ? Choice
    : Flag[0] extends `${string}<${string}`
      ? string
      : boolean;

export type Flags = { readonly [Name in FlagName]?: ValueOf<(typeof DEFINITIONS)[Name]> } & {
  /** Each command defines these two flags itself, with its own help text. */
  readonly out?: string;
  readonly format?: string;
};

export function optionFor(name: FlagName): Option {
  const [flags, help, parse]: Definition = DEFINITIONS[name];
  const option = new Option(flags, help);
  if (typeof parse === "function")
    return option.argParser(parse as (text: string, earlier: unknown) => unknown);
  return parse ? option.choices(parse) : option;
}
