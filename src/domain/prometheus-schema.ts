/** The study's `prometheus` section: where production's metrics are, and which of them to read. */
import { z } from "zod";
import { DURATION } from "./duration.js";

export const prometheusSchema = z.strictObject({
  url: z.string().min(1).optional().describe("The address of its HTTP API, without /api/v1."),
  tenant: z
    .union([z.string(), z.number()])
    .transform(String)
    .pipe(z.string().regex(/^[!-~]+$/, "give the tenant's ID, which has no spaces"))
    .optional()
    .describe("The tenant of Mimir or Cortex, sent as X-Scope-OrgID."),
  window: z
    .string()
    .regex(DURATION, "give a time with its unit, such as 24h or 7d")
    .optional()
    .describe("How much history to read."),
  until: z.string().optional().describe("The end of the window, such as 2026-03-02T18:00Z; by default, now."),
  model: z.string().min(1).optional().describe("The name that the model is served under, if that differs."),
  labels: z
    .record(z.string(), z.union([z.string(), z.number()]).transform(String))
    .optional()
    .describe("Reads only the series that have these labels."),
});

export type PrometheusConfig = z.output<typeof prometheusSchema>;

/** A scenario's `workload` when its lengths were drawn from production's histograms. */
export const PRODUCTION_WORKLOAD = "prometheus";
