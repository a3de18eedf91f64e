/** Sets the flags that a run judged against those of the user's own command. */

import { differenceWith } from "es-toolkit";
import { gpusPerNodeOf } from "../catalog/nodes.js";
import {
  familyOf,
  isSameFlag,
  type ServerCommand,
  serverCommand,
  untunedFlags,
  withoutSecret,
  wordsIn,
} from "../deployment/server-command.js";
import { DESCRIPTIVE_KNOBS, PARALLEL_KNOBS } from "../domain/knobs.js";
import { shellLine } from "../domain/phrases.js";
import { type Cell, cellOf, columnsOf, roleOf, statesGpus } from "../domain/point.js";
import { launchOf } from "../engines/command.js";
import type { WrittenFlag } from "../engines/engine.js";
import { knobOfFlag, splitFlags } from "../engines/flags.js";
import { NO_KNOBS } from "../engines/read-flags.js";
import { DEFAULT_ENGINE, engineFor, engineNameOf } from "../engines/registry.js";
import { setupKeyOf } from "../import/settings.js";
import { commandOf, type Deployment } from "../report/analysis/deployment.js";
import { choseCells, type Findings } from "../report/analysis/findings.js";

/** Imported results may not say; a cell that slotune chose has one GPU unless it says otherwise. */
export function knowsGpus({ setup }: Deployment, findings: Findings): boolean {
  return statesGpus(setup) || choseCells(findings);
}

/** Every knob that the run had a say in. One that the winner leaves out is there too, with no value. */
export function tunedKnobs(deployment: Deployment, findings: Findings): Cell {
  const tried = columnsOf(findings.measurements.map(({ point }) => point)).filter(
    (key) => roleOf(key) === "knob",
  );
  const knobs = [...tried, ...(knowsGpus(deployment, findings) ? PARALLEL_KNOBS : [])];
  return { ...Object.fromEntries(knobs.map((knob) => [knob, undefined])), ...cellOf(deployment.setup) };
}

/**
 * Those that every cell had, and those of the winner's knobs. A knob that is one key of a JSON flag is merged into
 * the user's `own`, which it would otherwise replace.
 */
export function judgedFlags({ engine, setup }: Deployment, own: readonly WrittenFlag[]) {
  const { program, flags: spelling } = engineFor(engine.kind);
  const fixed = splitFlags(spelling, engine.args ?? []);
  const json = own.filter(
    ({ name }) => name.endsWith("-config") && fixed.every((flag) => familyOf(flag) !== name),
  );
  const args = wordsIn([...json, ...fixed]);
  const words = launchOf({ ...engine, command: undefined, args }, setup).argv.slice(program.length);
  const { flags } = serverCommand(engineNameOf(engine.kind) ?? DEFAULT_ENGINE, words);
  return { fixed, tuned: differenceWith(flags, [...json, ...fixed], isSameFlag) };
}

/** The flags that can change a server's speed, as a line; empty for none. */
export function lineOfSpeed({ kind }: ServerCommand, flags: readonly WrittenFlag[]): string {
  const bears = (flag: WrittenFlag) => !NO_KNOBS.test(knobOfFlag(engineFor(kind).flags, familyOf(flag)));
  return shellLine(wordsIn(flags.filter(bears).map(withoutSecret)));
}

/** The deployment with the baseline's flags that the run did not tune, such as its served name or its tool parser. */
export function withBaseline(
  deployment: Deployment,
  findings: Findings,
  baseline: ServerCommand,
): Deployment {
  const { engine, setup, caveats } = deployment;
  if (baseline.kind !== engineNameOf(engine.kind)) return deployment;
  const { flags: spelling } = engineFor(engine.kind);
  const own = deployment.processes.flatMap(({ argv }) => splitFlags(spelling, argv).map(familyOf));
  // A baseline may also describe itself, with `--gpu h100` or `--mns 64`.
  const isFlag = ({ name }: WrittenFlag) => {
    const knob = knobOfFlag(spelling, name);
    return (
      (setupKeyOf(knob) ?? knob) === knob &&
      roleOf(knob) === "knob" &&
      ![...DESCRIPTIVE_KNOBS, "gpus"].includes(knob)
    );
  };
  const kept = untunedFlags(baseline, tunedKnobs(deployment, findings))
    .filter((flag) => isFlag(flag) && !own.includes(familyOf(flag)))
    .map(withoutSecret);
  if (kept.length === 0) return deployment;
  const unjudged = lineOfSpeed(baseline, kept);
  const args = [...wordsIn(kept), ...(engine.args ?? [])];
  return {
    ...commandOf({ ...engine, args }, setup, { gpusPerNode: gpusPerNodeOf(setup, findings.context) }),
    caveats: [
      ...caveats,
      ...(unjudged ? [`It keeps the baseline's ${unjudged}, which the result does not cover.`] : []),
    ],
  };
}
