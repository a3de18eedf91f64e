/** What limits a cell: what its server reported, else what its figures imply, else the simulator's view. */
import { findGpu } from "../../catalog/gpus.js";
import { loadOf, type Point, setupOf } from "../../domain/point.js";
import { type Context, withFixedKnobs } from "../../domain/study-context.js";
import type { EngineConfig } from "../../domain/study-schema.js";
import { DEFAULT_ENGINE, defaultKnobs, engineTraitsOf } from "../../engines/registry.js";
import type { Ranked } from "../../judge/answer.js";
import { type Bottleneck, bottleneckOf, type Limit } from "../../judge/bottleneck.js";
import type { Comparison } from "./baseline.js";
import { choseCells, type Findings, loneAblationOf } from "./findings.js";
import { curveOf, isOverloaded, subjectOf } from "./points.js";

export interface Limited extends Omit<Bottleneck, "basis"> {
  readonly basis: Bottleneck["basis"] | "simulated";
  /** The point that showed it. */
  readonly point: Point;
}

/** For the simulator's verdict, which comes with no figures. */
const WAITS: Readonly<Record<Limit, string>> = {
  "KV memory": "requests wait for room in the KV cache",
  "sequence slots": "requests wait for the sequence limit",
  "token budget": "prompts wait for the token budget of a step",
  "host CPU": "requests wait for the host's CPU",
  compute: "only the GPU's speed limits it: requests seldom wait for the cache or a batch limit",
};

/** Where slotune launched the server with `engine`, a knob that the point leaves out had that engine's default. */
export function bottleneckAsRun(
  point: Point,
  engine: EngineConfig["kind"] | undefined,
  context: Context,
): Bottleneck | undefined {
  const defaults = engine && defaultKnobs(engine, findGpu(point.gpu ?? "", context));
  return bottleneckOf({ ...defaults, ...withFixedKnobs(point, context) }, engineTraitsOf(point));
}

/** Of the recommendation, or else of the nearest miss. */
export function limitedBy(findings: Findings): Limited | undefined {
  const subject = subjectOf(findings);
  if (subject === undefined || loneAblationOf(findings)) return undefined;
  const shown = shownAt(subject, findings);
  // Imported results may leave out the very limit that binds, so the simulator is asked only of slotune's own cells.
  if (shown || !(choseCells(findings) || (findings.trials.length > 0 && findings.space))) return shown;
  const { point } = subject;
  const limit = findings.models.predict([setupOf(point)])[0]?.bottleneck;
  return limit && { limit, evidence: WAITS[limit], basis: "simulated", point };
}

/** Of the reference, where it is not the recommendation and ran at a load that it could keep up with. */
export function referenceLimitedBy(
  comparison: Comparison | undefined,
  findings: Findings,
): Limited | undefined {
  const ranked = comparison && "ranked" in comparison && comparison.outcome !== "same" && comparison.ranked;
  return ranked && !isOverloaded(ranked) ? shownAt(ranked, findings) : undefined;
}

function shownAt(ranked: Ranked, findings: Findings): Limited | undefined {
  const engine = choseCells(findings) ? (findings.study.engine?.kind ?? DEFAULT_ENGINE) : undefined;
  const shownBy = ({ point, evidence }: Ranked): Limited | undefined => {
    const found = bottleneckAsRun(point, engine, findings.context);
    return found && { ...found, point, basis: evidence === "simulated" ? "simulated" : found.basis };
  };
  // A proof keeps a margin, so a limit may show only at the next load up.
  const next = nextMiss(ranked, findings);
  const [own, above] = [shownBy(ranked), next && shownBy(next)];
  return [own, above].find((found) => found && found.limit !== "compute") ?? own;
}

/**
 * The cell's next miss, if waiting may explain it. Any overloaded server ends up with a full batch or cache, whatever
 * slowed it, and neither of those slows the tokens of a request that runs.
 */
function nextMiss(ranked: Ranked, findings: Findings): Ranked | undefined {
  const load = loadOf(ranked.point);
  if (load === undefined || load.kind === "all-at-once") return undefined;
  const miss = curveOf(ranked, findings).find(
    (other) => other.load > load.value && other.ranked.result === "fail",
  )?.ranked;
  return miss && !isOverloaded(miss) && !/^(tpot|itl|tok_s)/.test(miss.binding?.term.name ?? "")
    ? miss
    : undefined;
}
