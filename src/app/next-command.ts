/** The command that runs a suggested trial, and saves its result for `tune resume --add`. */

import { createHash } from "node:crypto";
import { join } from "node:path";
import { attempt } from "es-toolkit";
import { setupKey } from "../domain/cell.js";
import { shellLine } from "../domain/phrases.js";
import { gpusOf, loadOf, partOf, type Setup } from "../domain/point.js";
import { PRODUCTION_WORKLOAD } from "../domain/prometheus-schema.js";
import { gpusNeeded } from "../domain/serving.js";
import type { Slo } from "../domain/slo.js";
import type { Study } from "../domain/study-schema.js";
import { processesOf } from "../engines/processes.js";
import { unknownColumns } from "../engines/read-flags.js";
import { DEFAULT_ENGINE, engineKindOf, isSimulated } from "../engines/registry.js";
import { requestsNeeded } from "../judge/confidence.js";
import { PRIORS } from "../model/priors.js";
import type { Models } from "../model/types.js";
import { productionFlags } from "../study/production.js";

/** Enough for several requests past the SLO's percentile, and for each client to send several. */
const REQUESTS_PER_NEEDED = 5;
const REQUESTS_PER_CLIENT = 5;

/** With `models`, an open loop is made long enough to reach a steady state. */
export function nextCommand(
  setup: Setup,
  study: Study,
  slo: Slo,
  directory: string,
  models?: Models,
): string {
  const load = loadOf(setup);
  const flag = (name: string, value: unknown) => (value === undefined ? [] : [name, String(value)]);
  const { trace, dataset, length_spread, think_time, trace_load } = study.workload ?? {};
  const isProduction = setup.workload === PRODUCTION_WORKLOAD;
  const hasOwnLengths = trace || dataset || isProduction;
  const clients = load?.kind === "concurrency" ? load.value : 0;
  const labels = {
    ...partOf(setup, "knob", "price"),
    scenario: setup.scenario,
    round_robin_rate: setup.round_robin_rate,
  };
  return shellLine([
    "tune",
    "bench",
    ...target(setup, study),
    ...flag("--model", setup.model),
    ...Object.entries(labels).flatMap(([key, value]) =>
      value === undefined ? [] : ["--set", `${key}=${value}`],
    ),
    ...(isProduction ? productionFlags(study) : []),
    ...flag("--trace", trace),
    ...flag("--dataset", dataset),
    ...flag("--input-len", hasOwnLengths ? study.workload?.input_len : (setup.input_len ?? "N")),
    ...flag("--output-len", hasOwnLengths ? study.workload?.output_len : (setup.output_len ?? "N")),
    ...flag("--length-spread", length_spread),
    ...flag("--trace-load", trace_load),
    ...flag("--prefix-len", setup.prefix_len),
    ...flag("--prefixes", setup.prefixes),
    ...flag("--turns", setup.turns),
    ...flag(
      "--think-time",
      think_time ?? (setup.think_time_s === undefined ? undefined : `${setup.think_time_s}s`),
    ),
    ...flag("--endpoint", study.trial?.endpoint),
    ...flag("--burstiness", setup.burstiness),
    ...(load?.kind === "rate"
      ? flag("--rate", load.value)
      : clients
        ? flag("--concurrency", clients)
        : ["--rate", "inf"]),
    ...flag(
      "--requests",
      Math.max(
        100,
        REQUESTS_PER_NEEDED * requestsNeeded(slo),
        REQUESTS_PER_CLIENT * clients,
        steadyRequests(setup, models),
      ),
    ),
    "--out",
    join(directory, `result-${createHash("sha256").update(setupKey(setup)).digest("hex").slice(0, 6)}.csv`),
  ]);
}

/**
 * The requests that arrive while the batch fills, which takes one lifetime of a request, and then in as many lifetimes as
 * a trial of the search lasts. Time in the queue is left out, since an overloaded server has no steady state to wait for.
 */
function steadyRequests(setup: Setup, models?: Models): number {
  const load = loadOf(setup);
  if (load?.kind !== "rate" || !setup.output_len) return 0;
  const tpotMs = models?.predict([setup])[0]?.metrics.tpot_mean_ms?.value ?? 0;
  const inFlight = (load.value * tpotMs * setup.output_len) / 1000;
  return Math.ceil(Number(((1 + PRIORS.trial.lifetimes) * inFlight).toPrecision(2)));
}

/** A cell that slotune can launch is launched. For any other, the user starts the server. */
function target(setup: Setup, study: Study): string[] {
  const kind = study.engine?.kind ?? (setup.engine === undefined ? DEFAULT_ENGINE : engineKindOf(setup));
  const byUrl = ["--url", "http://127.0.0.1:8000"];
  if (kind === undefined || setup.model === undefined) return byUrl;
  // No flag selects a variant, or a number of GPUs that does not follow from the layout.
  if (setup.variant !== undefined || gpusOf(setup) !== gpusNeeded(setup)) return byUrl;
  // A column that names no flag is only a label.
  if (unknownColumns(setup, kind, study).length > 0) return byUrl;
  const { kind: _, args, ...rest } = study.engine ?? { kind };
  const config = { ...rest, args, kind: isSimulated(kind) ? DEFAULT_ENGINE : kind };
  if (attempt(() => processesOf(config, setup))[0]) return byUrl;
  return [
    ...["--engine", config.kind],
    ...(args?.length ? [`--engine-args=${shellLine(args)}`] : []),
    ...(Object.keys(rest).length > 0 ? ["--engine-config", JSON.stringify(rest)] : []),
  ];
}
