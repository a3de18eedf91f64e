/** The space that a study searches: its own, or else the default one, with `extra_space` added. */
import { mapValues, pickBy, uniqBy } from "es-toolkit";
import { knobOf } from "../domain/knobs.js";
import { type Cell, cellOf, type Point, setupOf, type Value } from "../domain/point.js";
import { checksAnswers, parseSlo } from "../domain/slo.js";
import { ALWAYS_TUNED, ENGINE_DEFAULT, listsOf, type Space } from "../domain/space.js";
import type { Study } from "../domain/study-schema.js";
import { wordsOf } from "../engines/command.js";
import { flagNameOf, splitFlags } from "../engines/flags.js";
import { placeholdersIn } from "../engines/placeholders.js";
import { fixedKnobsOf } from "../engines/read-flags.js";
import {
  DEFAULT_ENGINE,
  ENGINE_SPACES,
  engineFor,
  engineKindOf,
  engineNameOf,
  isSimulated,
  isTemplate,
} from "../engines/registry.js";
import { type DefaultSpace, defaultSpace, joined } from "../search/default-space/default-space.js";
import type { Offer } from "../search/default-space/rules.js";
import { gpuNamesOf } from "./hardware.js";
import { completed, contextOf, workloadFor } from "./subject.js";
import type { Known, ResolvedStudy } from "./trial-source.js";

export interface StudySpace {
  readonly space: Space;
  /** Why each feature of the default space is in it. */
  readonly reasons: readonly Offer[];
  /** What could matter and is left out, with what would allow it. */
  readonly leftOut: readonly (Offer & { readonly needs: string })[];
  /** The values that stand for leaving a flag out, of the knobs whose default the engine's table does not hold. */
  readonly unset: Cell;
  settled(cell: Cell): Cell;
}

/** In the list of a knob that is not a known number, this value leaves its flag out. */
const NO_FLAG = "none";

export function spaceOf(run: ResolvedStudy, known: Pick<Known, "study" | "engineVersion">): StudySpace {
  const { study } = known;
  const usual = defaultSpaceOf(run, known);
  const gpu = gpuNamesOf(study);
  const stated = study.space ?? usual.values;
  // A filter on a knob of the default space asks for that value.
  const filtered = Object.entries(study.space ? {} : (study.where ?? {})).filter(([knob]) => knob in stated);
  const extra = mapValues(listsOf(study.extra_space ?? {}), (values, knob) =>
    knob in stated ? values : joined(withoutKnob(knob, usual.offers), values),
  );
  const added = { ...Object.fromEntries(filtered.map(([knob, value]) => [knob, [value]])), ...extra };
  const space: Space = {
    ...(gpu.length > 1 && { gpu }),
    ...stated,
    ...mapValues(added, (values, knob) => joined(listsOf(stated)[knob], values)),
  };
  const offers = uniqBy(usual.offers, ({ values }) => Object.keys(values)[0]);
  // A user who lists a space has thought of the layout and the limits, but may not know of a feature.
  const isMissing = ({ values }: Offer) =>
    Object.keys(values).every((knob) => !(knob in space) && !ALWAYS_TUNED.includes(knob));
  const remedyFor = ({ values, needs }: Offer) =>
    study.space ? `add ${Object.keys(values)[0]} to space` : (needs ?? "");
  const unknownDefaults = pickBy(
    study.space ? {} : space,
    (_, knob) => knobOf(`${knob}`)?.lossy ?? !knobOf(`${knob}`),
  );
  return {
    space,
    reasons: study.space ? [] : offers.filter(({ needs }) => !needs),
    leftOut: offers.filter(isMissing).map((offer) => ({ ...offer, needs: remedyFor(offer) })),
    unset: mapValues(unknownDefaults, (_, knob) => withoutKnob(String(knob), usual.offers)[0]),
    settled: study.space ? (cell) => cell : usual.settled,
  };
}

/** The value that does without an added knob, so that its values are tried against the engine's default. */
function withoutKnob(knob: string, offers: readonly Offer[]): Value[] {
  const row = knobOf(knob);
  const offered = offers.find((offer) => Object.keys(offer.values)[0] === knob)?.values[knob];
  if (offered) return offered.slice(0, 1);
  if (row?.type === "flag") return [false, true];
  // A feature's other knobs are idle while its first is off.
  if (row?.onlyIf && knob !== "num_speculative_tokens") return [];
  if (!row) return [NO_FLAG];
  return [row.off?.value ?? row.neutral ?? (row.type === "text" ? NO_FLAG : ENGINE_DEFAULT)];
}

function defaultSpaceOf(
  run: ResolvedStudy,
  { study, engineVersion }: Pick<Known, "study" | "engineVersion">,
): DefaultSpace {
  const { engine, set = {} } = study;
  // Nothing is known of the flags of a command template, and those of a running server cannot be changed.
  if (isTemplate(engine?.kind) || study.url !== undefined) return defaultSpace([], () => true);
  const slo = parseSlo(study.slo ?? []);
  const kind = engineNameOf(engine?.kind) ?? engineKindOf(set);
  const names = gpuNamesOf(study);
  const givens = (names.length > 0 ? names : [undefined]).map((gpu) => {
    const shared: Point = { gpu, engine: kind, engine_version: engineVersion, ...cellOf(set) };
    return {
      base: setupOf({ ...completed(shared, study, run.scenario), ...run.scenario }),
      context: contextOf(study, run, run.modelConfig),
      engine: engineFor(kind),
      engineSpace: ENGINE_SPACES[kind ?? DEFAULT_ENGINE],
      workload: workloadFor(study, run.scenario, run.trace),
      slo,
      gpus: study.gpus ?? 1,
      baseline: run.baseline,
      allowsLoss: study.accuracy !== undefined || (slo.divergence !== undefined && checksAnswers(slo)),
      isSimulated: !run.source.measurer || isSimulated(engine?.kind),
      packages: study.host?.packages ?? [],
      hostMemoryGib: study.host?.memory_gb,
    };
  });
  return defaultSpace(givens, fixedIn(study));
}

/** Whether `set` or `engine.args` decide a knob for every cell. One that a placeholder stands for needs its values. */
function fixedIn({ engine, set }: Study): (knob: string) => boolean {
  const { flags } = engineFor(engine?.kind);
  const stated = Object.keys({ ...(engine && fixedKnobsOf(engine)), ...set });
  const written = splitFlags(flags, engine?.args ?? []).map(({ name }) => name);
  const placed = engine ? placeholdersIn(wordsOf(engine)) : [];
  // Some flags hold several knobs, such as a connector and its size. The layout's flags are always the cell's.
  const partnersOf = (knob: string) =>
    flags.groups?.find(([knobs]) => knobs.length > 1 && knobs.includes(knob)) ?? [[], []];
  return (knob) => {
    const [knobs, names] = partnersOf(knob);
    const isStated = [knob, ...knobs].some((name) => stated.includes(name));
    const isWritten = [flagNameOf(flags, knob), ...names].some((name) => written.includes(name));
    return !placed.includes(knob) && (isStated || isWritten);
  };
}
