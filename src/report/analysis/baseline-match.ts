/** Finds the points that ran the user's configuration. A flag that it leaves out means the engine's default. */

import { isDeepStrictEqual } from "node:util";
import { attempt, omit, pick, uniq } from "es-toolkit";
import { findGpu } from "../../catalog/gpus.js";
import { lossierThanBaseline, withImpliedCache } from "../../catalog/named-precision.js";
import { cellKey, varyingKnobs } from "../../domain/cell.js";
import { canonical, DESCRIPTIVE_KNOBS, knobOf, NEUTRAL_KNOBS } from "../../domain/knobs.js";
import { columnsOf, type Point, partOf, roleOf, type Value } from "../../domain/point.js";
import { offloads, speculates } from "../../domain/serving.js";
import { flagsOf } from "../../engines/command.js";
import { DRAFT_KNOBS } from "../../engines/flags.js";
import { fixedKnobsOf } from "../../engines/read-flags.js";
import { defaultKnobs, isTemplate, namedAs } from "../../engines/registry.js";
import { transferConfigOf } from "../../engines/vllm/connectors.js";
import type { Ranked } from "../../judge/answer.js";
import { engineOf } from "./deployment.js";
import { choseCells, type Findings } from "./findings.js";

/** Whether the point ran `cell`. A server's version and the like are known only once it has run. */
export function isCell(point: Point, cell: Point): boolean {
  return cellKey({ ...pick(point, DESCRIPTIVE_KNOBS), ...partOf(cell, "knob") }) === cellKey(point);
}

/** The points of the user's configuration, or else of the run's own reference, or else of the engine's defaults. */
export function matchReference(best: Ranked, findings: Findings): ReturnType<typeof matchBaseline> {
  const { baseline, reference, answer } = findings;
  const stated = matchBaseline(best, findings);
  const own = answer.ranking.filter(({ point }) => reference && isCell(point, reference));
  if (baseline) return stated;
  const hasDefaults = own.length === 0 && stated.matches.length > 0 && stated.uncompared.length === 0;
  return reference
    ? { matches: hasDefaults ? stated.matches : own, uncompared: [], tellsApart: true }
    : stated;
}

/** `tellsApart`: some setting of the baseline varies among the points. */
function matchBaseline(best: Ranked, findings: Findings) {
  const { ranking } = findings.answer;
  const { baseline, context } = findings;
  // Someone else's results in FP8 say nothing of their cache, and a template's command is the user's own.
  const impliesCache = baseline && choseCells(findings) && !isTemplate(findings.study.engine?.kind);
  const asRun = (point: Point) => (impliesCache ? withImpliedCache(point, context) : point);
  const cells = new Map(ranking.map((ranked) => [ranked, canonical(asRun(ranked.point))]));
  const stated = columnsOf([...cells.values()]).filter((key) => roleOf(key) === "knob");
  const varying = varyingKnobs([...cells.values()]);
  const engine = engineOf(best.point, findings);
  const fixed = engine ? fixedKnobsOf(engine) : {};
  const given = namedAs(
    engine?.kind,
    partOf(asRun({ ...baseline, model: best.point.model }), "knob"),
    stated,
  );
  const lossierIn = (cell: Point) => (baseline ? lossierThanBaseline(cell, given, context) : []);
  const gpu = best.point.gpu === undefined ? undefined : findGpu(best.point.gpu, findings.context);
  const defaults: Point = { ...NEUTRAL_KNOBS, ...(engine && defaultKnobs(engine.kind, gpu)), ...fixed };
  const wanted: Point = {
    ...(speculates(given) ? omit(defaults, DRAFT_KNOBS) : defaults),
    ...(offloads(given) && { kv_connector: "offloading" }),
    ...given,
  };
  // What a launch left out had its default, while imported data may only have left it unsaid.
  const unstated: Point = choseCells(findings) ? defaults : NEUTRAL_KNOBS;
  const compared = stated.filter((knob) => wanted[knob] !== undefined);
  // Which GPU is the user's cannot be guessed either.
  const isOpen = (knob: string) =>
    knob === "gpu" ? varying.includes(knob) : knob !== "gpus" && !DESCRIPTIVE_KNOBS.includes(knob);
  const open = stated.filter((knob) => wanted[knob] === undefined && isOpen(knob));
  const isLeftOut = (cell: Point, knob: string) =>
    cell[knob] === undefined ||
    (engine !== undefined &&
      !knobOf(knob) &&
      attempt(() => flagsOf(engine, { [knob]: cell[knob] }))[1]?.length === 0);

  const matching = [...cells].filter(
    ([, cell]) =>
      compared.length > 0 &&
      lossierIn(cell).length === 0 &&
      compared.every((knob) => isSame(knob, cell[knob] ?? unstated[knob], wanted[knob], findings)) &&
      // Among several values of a flag whose default is unknown, any pick would be a guess.
      open.every((knob) => isLeftOut(cell, knob) || !varying.includes(knob)),
  );
  const matches = matching.map(([ranked]) => ranked);
  // A baseline that names no build is taken to share it with the recommendation.
  const alongside = matches.filter(({ point }) =>
    DESCRIPTIVE_KNOBS.every((knob) => point[knob] === best.point[knob]),
  );
  return {
    matches: alongside.length > 0 ? alongside : matches,
    uncompared: uniq([
      ...(matches.length === 0 ? lossierIn(asRun(best.point)) : []),
      ...Object.keys(given).filter(
        (knob) => !stated.includes(knob) && !isSame(knob, given[knob], fixed[knob], findings),
      ),
      ...open.filter((knob) => matches.length === 0 || matching.some(([, cell]) => !isLeftOut(cell, knob))),
    ]),
    tellsApart: compared.some((knob) => varying.includes(knob)),
  };
}

/** A connector may be given by its name on one side, and by its JSON on the other. */
function isSame(knob: string, a: Value | undefined, b: Value | undefined, { study }: Findings): boolean {
  if (String(a).toLowerCase() === String(b).toLowerCase()) return true;
  const configOf = (choice: unknown) =>
    JSON.parse(transferConfigOf(String(choice), study.engine?.connectors));
  return knob === "kv_connector" && attempt(() => isDeepStrictEqual(configOf(a), configOf(b)))[1] === true;
}
