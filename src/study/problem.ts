/** Turns a resolved study into the problem that the search solves. */
import { parseSlo } from "../domain/slo.js";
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
    context: contextOf(study, run, run.modelConfig, known.interference),
    trust: study.trust ?? {},
    trial: study.trial,
    startsServers: run.source.launchesFor({ restarted: true }) > 0,
  };
}
