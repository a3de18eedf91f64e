/** The study: everything that a run is asked to do. Keys are spelt as in the YAML file. */

import { mapValues } from "es-toolkit";
import { z } from "zod";
import { DURATION } from "./duration.js";
import { KNOBS } from "./knobs.js";
import { kubernetesKeys } from "./kubernetes-schema.js";
import { OBJECTIVES } from "./objective.js";
import { prometheusSchema } from "./prometheus-schema.js";

export const valueSchema = z.union([z.string(), z.number(), z.boolean()]);
const positive = z.number().positive();
const count = z.int().positive();
const text = z.string().min(1);
const word = z.union([z.string(), z.number()]).transform(String);
const words = z.array(word);
const duration = z.string().regex(DURATION, "give a time with its unit, such as 90s, 20m or 3h");
const values = z.record(z.string(), valueSchema);

function oneOrMany<Item extends z.ZodType>(item: Item) {
  return z.union([z.array(item).min(1), item.transform((one): z.output<Item>[] => [one])]);
}

const gpuSchema = z.strictObject({
  name: text,
  memory_gb: positive,
  bandwidth_gb_s: positive,
  tflops: positive.describe("Dense BF16 peak."),
  fp8_tflops: positive.optional(),
  interconnect_gb_s: positive.optional().describe("Per GPU, in one direction."),
});

/** The load generator sets these itself, and its figures rely on them. */
const OWN_FIELDS = [
  "model",
  "prompt",
  "messages",
  "max_tokens",
  "max_completion_tokens",
  "stream",
  "stream_options",
  "n",
  "echo",
];

const requestSchema = z.record(z.string(), z.unknown()).superRefine((fields, context) => {
  for (const field of OWN_FIELDS.filter((name) => name in fields)) {
    const message =
      "slotune sets this field itself; remove it, and give any lengths as input_len and output_len";
    context.addIssue({ code: "custom", path: [field], input: fields[field], message });
  }
});

const workloadSchema = z.strictObject({
  input_len: count.optional(),
  output_len: count.optional(),
  length_spread: z.number().min(0).lt(1).optional().describe("Lengths vary by this share around their mean."),
  prefix_len: z.int().min(0).optional().describe("Leading prompt tokens that all requests share."),
  burstiness: positive.optional().describe("1 is Poisson; lower is burstier."),
  prefixes: count.optional().describe("How many different prefixes of prefix_len the requests draw from."),
  turns: count.optional().describe("Requests in a session. Each turn sends the history so far."),
  think_time: z
    .union([duration, z.number().min(0)])
    .optional()
    .describe("Between a reply and its session's next turn. A number is in seconds."),
  dataset: text.optional().describe("Real prompts: a ShareGPT file, or JSON lines."),
  trace: text.optional().describe("A file of timed requests, in place of the lengths."),
  trace_load: z
    .enum(["stretch", "thin"])
    .optional()
    .describe("How a trace's load is varied: by stretching time, or by thinning whole sessions."),
  request: requestSchema
    .optional()
    .describe("Fields for every request, such as temperature, tools or response_format."),
});

function rangeOf(number: z.ZodNumber | z.ZodInt) {
  return z.union([
    z.array(number).min(1),
    z.strictObject({ min: number.optional(), max: number.optional() }),
  ]);
}

const axisSchema = z.union([
  z.array(valueSchema).min(1),
  z.strictObject({ min: z.number(), max: z.number() }),
  valueSchema.transform((one) => [one]),
]);

function spaceSchema(description: string) {
  const properties = mapValues(KNOBS, ({ words }) => ({ description: words }));
  return z.record(z.string(), axisSchema).optional().meta({ description, properties });
}

const hostSchema = z.strictObject({
  memory_gb: positive.optional().describe("Of one node, in GiB. Host tiers take up to half of it."),
  packages: z.array(text).optional().describe("The Python packages beside the engine, such as lmcache."),
});

const budgetSchema = z.strictObject({
  trials: z.int().min(0).optional(),
  time: duration.optional(),
  gpu_hours: positive.optional().describe("Launches and trials, times their GPUs."),
});

const sourceSchema = z.union([
  text.transform((path): { path: string; set?: z.output<typeof values> } => ({ path })),
  z.strictObject({
    path: text.describe("A file, a folder or a glob."),
    set: values.optional().describe("What these files do not state."),
  }),
]);

/** The engines' registry lies in a later layer, so study-file.ts narrows `kind` to its entries. */
export const engineSchema = z.strictObject({
  kind: text,
  command: words.min(1).optional().describe("The program to start; for kind command, the whole template."),
  router: words.min(1).optional().describe("The program that starts a prefill/decode pair's router."),
  stop: words.min(1).optional().describe("Stops what a signal cannot reach, such as a container."),
  args: words.optional().describe("Flags for every cell."),
  env: z.record(z.string(), word).optional(),
  connectors: z
    .record(z.string(), z.record(z.string(), z.unknown()))
    .optional()
    .describe("Your own kv_connector choices: a name, and its JSON for --kv-transfer-config."),
  startup_timeout: duration.optional(),
  stop_timeout: duration.optional().describe("How long a server may take to exit before it is killed."),
});

const trialSchema = z.strictObject({
  time: duration.optional().describe("The longest that one trial sends requests."),
  min_requests: count.optional(),
  max_requests: count.optional(),
  warmup_requests: z.int().min(0).optional(),
  request_timeout: duration.optional(),
  check_timeout: duration
    .optional()
    .describe("The longest that the check of answers takes. The default is 55s."),
  soak: duration
    .optional()
    .describe("How long the proof holds its load, at least. The default is 5m, or time if that is less."),
  stress: z
    .boolean()
    .optional()
    .describe(
      "Whether a proof ends with a full context, batch and cache. By default, only on servers that slotune launches.",
    ),
  endpoint: z.enum(["completions", "chat"]).optional(),
  allow_busy_gpus: z.boolean().optional().describe("Launch on GPUs that another program is using."),
  api_key_env: text.optional().describe("The environment variable that holds the API key."),
});

const launcherSchema = z.strictObject({
  kind: z.enum(["local", "slurm", "kubernetes"]),
  partition: text.optional(),
  account: text.optional(),
  gpu_request: z
    .string()
    .optional()
    .describe("An sbatch flag in which {gpus} is the cell's count on one node; empty for none."),
  time: duration.optional().describe("The time limit of one job."),
  setup: z.array(z.string()).optional().describe("Shell lines that run first in each job."),
  sbatch_args: words.optional(),
  ...kubernetesKeys,
});

const accuracySchema = z.strictObject({
  command: words.min(1).describe("Your evaluation. It gets {url} and {model}, and prints a score last."),
  max_loss: z.number().min(0).optional().describe("How far below the reference's score the winner's may be."),
  timeout: duration.optional().describe("The longest that one evaluation may take."),
});

const trustSchema = z.strictObject({
  mode: z.enum(["auto", "always", "never"]).optional(),
  pass_rate_tolerance: z.number().min(0).max(1).optional(),
  metric_tolerance: z.number().min(0).optional(),
});

export const studySchema = z.strictObject({
  name: text.optional().describe("Names the run directory."),
  model: text.optional(),
  model_config: text
    .optional()
    .describe("The model's Hugging Face config.json, when it is not in the catalog."),
  precision: text.optional(),
  gpu: z
    .union([text, z.array(text).min(1), gpuSchema])
    .optional()
    .describe("One kind of GPU, or several to choose among."),
  gpus: count.optional().describe("The most GPUs that may be used."),
  gpus_per_node: count.optional().describe("A larger cell spans nodes."),
  slo: oneOrMany(text).optional(),
  accuracy: accuracySchema.optional(),
  objective: z.enum(OBJECTIVES).optional(),
  seed: z.int().optional(),
  workload: workloadSchema.optional(),
  prometheus: prometheusSchema
    .optional()
    .describe("Takes the workload and the demand from production's metrics."),
  load: z
    .strictObject({ request_rate: rangeOf(positive).optional(), concurrency: rangeOf(count).optional() })
    .optional()
    .describe("The loads that may be tried: a list, or min and max."),
  space: spaceSchema(
    "The values to try for each knob, in place of the default space: a list, or min and max.",
  ),
  extra_space: spaceSchema("Values to try beside those of the default space."),
  host: hostSchema
    .optional()
    .describe("What the default space may count on where servers run. A local launch finds it out."),
  measurements: oneOrMany(sourceSchema).optional(),
  columns: z.record(z.string(), text).optional().describe("A table's header, and its point key or `ignore`."),
  where: values.optional().describe("Keeps only the points with these values."),
  set: values.optional().describe("Supplies what the files do not state."),
  replay: text.optional().describe("A table whose rows are revealed one trial at a time."),
  engine: engineSchema.optional(),
  url: text.optional().describe("A server that is already running."),
  trial: trialSchema.optional(),
  parallel: count.optional(),
  launcher: launcherSchema.optional(),
  budget: budgetSchema.optional(),
  trust: trustSchema.optional(),
  from: z
    .union([text, z.array(text)])
    .optional()
    .describe("Earlier runs whose lessons start the search."),
  baseline: z.union([text, values]).optional().describe("Today's flags, a vLLM config file, or knob values."),
  demand: positive.optional().describe("Requests/s to size a fleet for."),
  demand_headroom: z.number().min(0).lt(1).optional().describe("The share of each replica left unused."),
  routing: z
    .enum(["round-robin", "session"])
    .optional()
    .describe("How requests reach a fleet's replicas: in turn (the default), or each session to its own."),
  gpu_price: z
    .union([positive, z.record(z.string(), positive)])
    .optional()
    .describe("Dollars per GPU-hour, for all GPUs or for each kind."),
});

export type Study = z.output<typeof studySchema>;
export type StudyInput = z.input<typeof studySchema>;
export type EngineConfig = z.output<typeof engineSchema>;
export type TrialConfig = z.output<typeof trialSchema>;
export type LauncherConfig = z.output<typeof launcherSchema>;
export type TrustConfig = z.output<typeof trustSchema>;
export type CustomGpu = z.output<typeof gpuSchema>;
export type Source = z.output<typeof sourceSchema>;
