/**
 * What a run directory stores. Released versions must open forever: add only optional keys, and for
 * anything else raise FORMAT_VERSION and migrate.
 */
import { isTypedArray } from "es-toolkit";
import { z } from "zod";
import type { AblationRow, InterferenceRow } from "../domain/analysis-rows.js";
import { answersReportSchema } from "../domain/answers.js";
import { FAILURE_CAUSES } from "../domain/measurement.js";
import type { Point, Setup } from "../domain/point.js";
import { studySchema, valueSchema } from "../domain/study-schema.js";
import { SOURCE_NAMES } from "../study/trial-source.js";

export const FORMAT_VERSION = 1;

const pointSchema = z.record(z.string(), valueSchema) as z.ZodType<Point>;

/** JSON writes NaN as null. */
const samples = z
  .array(z.number().nullable())
  .transform((values): ArrayLike<number> => values.map((ms) => ms ?? Number.NaN));

export const measurementSchema = z.object({
  point: pointSchema,
  timings: z
    .object({
      ttftMs: samples,
      tpotMs: samples,
      e2eMs: samples,
      itlMs: samples.optional(),
      inputLen: samples.optional(),
    })
    .optional(),
  basis: z.enum(["live", "simulated"]).optional(),
});

const durations = {
  startupSeconds: z.number().optional(),
  seconds: z.number().optional(),
  compiled: z.boolean().optional(),
};
/** When an event happened, in ISO 8601. */
const at = z.string().optional();

const outcomeSchema = z.discriminatedUnion("kind", [
  measurementSchema.extend({
    kind: z.literal("measured"),
    ...durations,
    warnings: z.array(z.string()).readonly().optional(),
    answers: answersReportSchema.optional(),
  }),
  z.object({
    kind: z.literal("failed"),
    ...durations,
    cause: z.enum(FAILURE_CAUSES),
    message: z.string(),
    logTail: z.string(),
    underStress: z.boolean().optional(),
  }),
]);

const lessonsSchema = z.object({
  run: z.string(),
  measurements: z.array(measurementSchema.extend({ launch: z.int().optional() })).readonly(),
  failures: z
    .array(z.object({ setup: pointSchema as z.ZodType<Setup>, cause: z.enum(FAILURE_CAUSES) }))
    .readonly(),
  startupSeconds: z.number().optional(),
  winner: (pointSchema as z.ZodType<Setup>).optional(),
  wasProven: z.boolean(),
});

const filesSchema = z.array(z.object({ path: z.string(), sha256: z.string() }));
const isRecord = (value: unknown) => typeof value === "object" && value !== null;

export const eventSchema = z.discriminatedUnion("event", [
  /** Ties the journal to the model and workload in run.json. */
  z.object({ event: z.literal("started"), subject: z.string(), at }),
  z.object({
    event: z.literal("imported"),
    id: z.int(),
    files: filesSchema,
    measurements: z.array(measurementSchema),
    ablation: z.array(z.custom<AblationRow>(isRecord)),
    interference: z.array(z.custom<InterferenceRow>(isRecord)),
    warnings: z.array(z.string()),
    earlier: z.array(lessonsSchema).readonly().optional(),
  }),
  z.object({
    event: z.literal("asked"),
    id: z.int(),
    purpose: z.enum(["search", "confirm", "verify"]),
    setup: pointSchema as z.ZodType<Setup>,
    reason: z.string(),
    restarted: z.boolean(),
    requests: z.int().optional(),
    /** Its replies are to be the reference's. A cell `outside` the space is launched only for them. */
    reference: z.enum(["inside", "outside"]).optional(),
  }),
  /** `clock_ms` is the run's working time so far, over all its resumptions. */
  z.object({ event: z.literal("told"), id: z.int(), clock_ms: z.number(), at, outcome: outcomeSchema }),
  z.object({ event: z.literal("retried"), id: z.int(), reason: z.string() }),
  z.object({
    event: z.literal("changed"),
    study: studySchema.pick({ budget: true, parallel: true, engine: true, launcher: true }),
  }),
  z.object({
    event: z.literal("stopped"),
    reason: z.string(),
    skipped: z.array(z.object({ cell: z.string(), reason: z.string(), trusted: z.boolean().optional() })),
    /** Every trial failed, so the fault is likely not the cells'. A resumed run tries them again. */
    all_failed: z.boolean().optional(),
    /** A larger budget would have bought another trial or a better proof. */
    out_of_budget: z.boolean().optional(),
  }),
]);

export type Event = z.output<typeof eventSchema>;
export type EventOf<Kind extends Event["event"]> = Extract<Event, { event: Kind }>;

export const manifestSchema = z.object({
  format: z.int(),
  tool_version: z.string(),
  mode: z.enum(SOURCE_NAMES),
  example: z.boolean(),
  seed: z.int(),
  argv: z.array(z.string()),
  study: studySchema,
  /** Where the engine is started. */
  study_folder: z.string().optional(),
  scenario: pointSchema,
  baseline: pointSchema.optional(),
  model_config: z.record(z.string(), z.unknown()).optional(),
  inputs: filesSchema,
});

/** The contents of run.json. */
export type Manifest = z.output<typeof manifestSchema>;

/** A trace in columns, which is a fraction of the size of one object per request. */
export const traceSchema = z.object({
  block_tokens: z.number().optional(),
  arrival_ms: z.array(z.number()),
  input_len: z.array(z.number()),
  output_len: z.array(z.number()),
  block_ids: z.array(z.array(z.number())).optional(),
  untimed: z.boolean().optional(),
  texts: z.array(z.string()).optional(),
  copied_share: z.number().optional(),
  session: z.array(z.number()).optional(),
});

/** JSON in which typed arrays are plain ones. */
export function toJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, (_key, item) => (isTypedArray(item) ? [...item] : item), indent);
}
