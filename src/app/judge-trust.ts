/** Verdicts for a run directory, for measurements with an SLO, or for a ready ablation table. */

import { InputError } from "../domain/errors.js";
import type { Study } from "../domain/study-schema.js";
import { readInputs } from "../import/read.js";
import { fitModels } from "../model/predictions.js";
import type { CellVerdict, ModeSummary, Trust } from "../model/trust/types.js";
import { trustFromTable } from "../model/trust/verdicts.js";
import { isRunDirectory, newRun, type RunData, readRun } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import { resolveStudy } from "../study/resolve.js";
import { overrideStudy } from "../study/study-file.js";
import { historyOf } from "./next-step.js";

export interface TrustResult {
  readonly modes: readonly ModeSummary[];
  readonly cells: readonly CellVerdict[];
  readonly warnings: readonly string[];
}

export async function judgeTrust(study: Study): Promise<TrustResult> {
  const sources = [
    ...(study.measurements ?? []),
    ...(study.replay === undefined ? [] : [{ path: study.replay }]),
  ];
  const [first] = sources;
  if (!first)
    throw new InputError(
      "there is nothing to judge; name result files, an ablation table or a run directory",
    );
  if (sources.length === 1 && isRunDirectory(first.path)) {
    return trustOfRun(readRun(first.path), { slo: study.slo, trust: study.trust });
  }
  const inputs = await readInputs(sources, study);
  if (inputs.measurements.length === 0 && inputs.ablation.length > 0) {
    return resultOf(trustFromTable(inputs.ablation, study.trust ?? {}), inputs.warnings);
  }
  const offline = { ...study, measurements: sources, replay: undefined, engine: undefined, url: undefined };
  return trustOfRun(newRun(await resolveStudy(offline, {}, inputs)), {});
}

function trustOfRun(run: RunData, changes: Study): TrustResult {
  const recorded = stateOf(run);
  const state = { ...recorded, study: overrideStudy(recorded.study, changes) };
  const { measurements } = historyOf(state);
  const { ablation } = state;
  const warnings = state.imports.flatMap((event) => event.warnings);
  if (measurements.length > 0)
    return resultOf(fitModels(problemOf(run, state), measurements).trust(), warnings);
  if (ablation.length > 0) return resultOf(trustFromTable(ablation, state.study.trust ?? {}), warnings);
  throw new InputError(
    "there are no measured points to check the simulator against; add some with tune resume --add",
  );
}

function resultOf({ modes, cells, notes }: Trust, warnings: readonly string[]): TrustResult {
  return { modes, cells, warnings: [...notes, ...warnings] };
}
