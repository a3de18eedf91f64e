/** The list of engines, and what follows from a study's `engine.kind`. */
import { findKey } from "es-toolkit";
import { type Cell, cellOf, type Point } from "../domain/point.js";
import type { EngineConfig } from "../domain/study-schema.js";
import type { Engine } from "./engine.js";
import { flagNameOf } from "./flags.js";
import { IMPORTED_ENGINES } from "./imported.js";
import { llamacpp } from "./llamacpp/index.js";
import { space as llamacppSpace } from "./llamacpp/space.js";
import { sglang } from "./sglang/index.js";
import { space as sglangSpace } from "./sglang/space.js";
import { type GpuSize, type Traits, USUAL_TRAITS } from "./traits.js";
import { vllm } from "./vllm/index.js";
import { space as vllmSpace } from "./vllm/space.js";

export const ENGINES = { vllm, sglang, llamacpp } satisfies Record<string, Engine>;
export const ENGINE_SPACES = { vllm: vllmSpace, sglang: sglangSpace, llamacpp: llamacppSpace };

type Kind = EngineConfig["kind"];
export type EngineName = keyof typeof ENGINES;

/** Knobs are named after its flags. It is assumed where data names no engine, and the simulator imitates it. */
export const DEFAULT_ENGINE = "vllm" satisfies EngineName;

/** The choices of `engine.kind`: an engine, the study's own command template, or the simulator. */
export const ENGINE_KINDS = [...(Object.keys(ENGINES) as EngineName[]), "command", "simulated"] as const;

export const ALL_ENGINES: readonly Engine[] = Object.values(ENGINES);

export const isTemplate = (kind: Kind | undefined): boolean => kind === "command";
export const isSimulated = (kind: Kind | undefined): boolean => kind === "simulated";

/** What a point's `engine` says for a kind. A template and the simulator name none. */
export function engineNameOf(kind: Kind | undefined): EngineName | undefined {
  return kind !== undefined && Object.hasOwn(ENGINES, kind) ? (kind as EngineName) : undefined;
}

/** A template's `{flags}` and the simulator's are spelt as the default engine's. */
export function engineFor(kind: Kind | undefined): Engine {
  return ENGINES[engineNameOf(kind) ?? DEFAULT_ENGINE];
}

export function engineKindOf({ engine = "" }: Point): EngineName | undefined {
  return findKey(ENGINES, ({ named }) => named.test(engine));
}

const DESCRIBED = [...ALL_ENGINES, ...IMPORTED_ENGINES];

/** The traits of the engine that a point names. The simulator imitates the default one. */
export function engineTraitsOf({ engine = DEFAULT_ENGINE }: Point): Traits {
  const name = engine === "simulated" ? DEFAULT_ENGINE : engine;
  return DESCRIBED.find(({ named }) => named.test(name))?.traits ?? USUAL_TRAITS;
}

/** The values that an engine uses for knobs that are left out, as far as they are known. */
export function defaultKnobs(kind: Kind, gpu?: GpuSize): Cell {
  return isTemplate(kind) ? {} : engineFor(kind).defaults(gpu);
}

/** `values` under the names in `knobs`, where both name one flag: llama.cpp's `parallel` is `max_num_seqs`. */
export function namedAs(kind: Kind | undefined, values: Point, knobs: readonly string[]): Point {
  const flagOf = (knob: string) => flagNameOf(engineFor(kind).flags, knob);
  const nameOf = (knob: string) =>
    knobs.includes(knob) ? knob : (knobs.find((other) => flagOf(other) === flagOf(knob)) ?? knob);
  const restated = engineFor(kind).flags.restate?.(cellOf(values), knobs) ?? values;
  return Object.fromEntries(Object.entries(restated).map(([knob, value]) => [nameOf(knob), value]));
}
