/** Turns a resolved study into the problem that the search solves. */
import { AMPLE_OFFLOAD_GIB } from "../domain/serving.js";
import { parseSlo } from "../domain/slo.js";
import { PRIORS } from "../model/priors.js";
import type { Problem } from "../search/types.js";
import { contextOf } from "./subject.js";
import type { Known, ResolvedStudy } from "./trial-source.js";

export const DEFAULT_OBJECTIVE = "throughput";

/** The last problem of each run. Listing a space is slow, and simulations are cached by the identity of its context. */
const latest = new WeakMap<ResolvedStudy["scenario"], { text: string; problem: Problem }>();

export function problemOf(run: ResolvedStudy, known: Known): Problem {
  const { study, imported, engineVersion } = known;
  const text = JSON.stringify([
    run.source.name,
    study,
    imported.length,
    known.interference.length,
    engineVersion,
    known.earlier?.length,
  ]);
  const kept = latest.get(run.scenario);
  const problem = kept?.text === text ? kept.problem : newProblem(run, known);
  latest.set(run.scenario, { text, problem });
  return problem;
}

function newProblem(run: ResolvedStudy, known: Known): Problem {
  const { study } = known;
  return {
    slo: parseSlo(study.slo ?? []),
    // When each kind of GPU has its own price, throughput per dollar is the only fair comparison.
    objective: study.objective ?? (typeof study.gpu_price === "object" ? "cost" : DEFAULT_OBJECTIVE),
    seed: run.seed,
    candidates: run.source.candidates(run, known),
    context: {
      ...contextOf(study, run, run.modelConfig, known.interference),
      // Whoever else starts the servers is taken to have sized their host tier for the workload.
      offloadGib: study.engine || run.source.planIn ? undefined : AMPLE_OFFLOAD_GIB,
    },
    trust: study.trust ?? {},
    priors: PRIORS,
    earlier: known.earlier,
    trial: study.trial,
    startsServers: run.source.launchesFor({ restarted: true }) > 0,
  };
}
