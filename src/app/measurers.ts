/** The measurer that a study asks for. */
import { InputError } from "../domain/errors.js";
import type { Measurer } from "../domain/measurer.js";
import { isSimulated } from "../engines/registry.js";
import type { RunData } from "../store/directory.js";
import { stateOf } from "../store/state.js";
import { problemOf } from "../study/problem.js";
import type { ResolvedStudy } from "../study/trial-source.js";
import type { Control } from "./trial-loop.js";

/** Undefined when the source runs no trials. A resumed run or a verification may change the study, or the source. */
export async function measurerFor(
  run: RunData,
  changes: Partial<Pick<ResolvedStudy, "study" | "source">>,
  directory: string,
  { onProgress }: Control,
): Promise<Measurer | undefined> {
  const { study, source } = { ...run, ...changes };
  const kind = study.launcher?.kind ?? "local";
  if (kind !== "local" && (!study.engine || isSimulated(study.engine.kind)))
    throw new InputError(
      `the ${kind} launcher needs an engine to start; add --engine, or remove the launcher`,
    );
  return source.measurer?.(
    { ...run, study },
    {
      problem: problemOf(run, stateOf(run)),
      directory,
      notify: (text) => onProgress?.({ kind: "notice", text }),
    },
  );
}
