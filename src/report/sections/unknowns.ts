/** What the run leaves open, each with the command that would settle it. */
import { cellKey } from "../../domain/cell.js";
import { formatLoad, formatPercent, shellLine } from "../../domain/phrases.js";
import { loadOf, loadValueOf, type Point, partOf, setupOf, statesGpus } from "../../domain/point.js";
import { DEFAULT_ENGINE, engineNameOf } from "../../engines/registry.js";
import type { Ranked } from "../../judge/answer.js";
import { divergenceFault } from "../../judge/divergence.js";
import { rejectionsOf } from "../../store/answers.js";
import type { Comparison } from "../analysis/baseline.js";
import { deploymentOf } from "../analysis/deployment.js";
import type { Findings } from "../analysis/findings.js";
import type { Sizing } from "../analysis/fleet.js";
import { atLoad, curveOf, failuresAround } from "../analysis/points.js";
import { type Block, command, list, type Section, text } from "../blocks.js";
import { tell } from "../cell-words.js";
import { describe, joined, repeatArgv, tuneArgv } from "../words.js";

/** A gap to the first failing load that is narrower than this is not worth a trial. */
const WIDE_GAP = 1.25;

interface Unknown {
  /** A sentence without its full stop. */
  readonly what: string;
  readonly remedy?: string;
  /** The command that settles it, or else the setup to measure. */
  readonly line?: string;
  readonly setup?: Point;
}

export function unknownsSection(findings: Findings, comparison?: Comparison, sizing?: Sizing): Section {
  const { best, nearestMiss } = findings.answer;
  const unknowns = [
    best && doubt(best, findings),
    best && findings.baseline && comparison?.outcome === "not-measured" && unmeasuredBaseline(best, findings),
    best && sizing?.recommended?.isEstimate && openLoop(best, sizing.recommended.replicaRate),
    best && gap(best, findings),
    nearestMiss && lowerLoad(nearestMiss, findings),
    unstated(findings),
  ]
    .filter((unknown) => typeof unknown === "object")
    .map(({ setup, ...rest }) => ({ line: setup && findings.commandFor?.(setupOf(setup)), ...rest }));
  const inFull = ({ what, remedy = "To measure it", line }: Unknown): Block[] =>
    line === undefined ? text(`${what}.`) : command(`${what}. ${remedy}`, line);
  const [first, ...others] = unknowns;
  // The terminal has room for one command: the first, unless the next trials already print theirs.
  const showsFirst =
    first?.line !== undefined && findings.answer.status !== "met" && findings.next.length === 0;
  const brief = [
    ...(showsFirst ? inFull(first) : []),
    ...list((showsFirst ? others : unknowns).map(({ what }) => `${what}.`)),
  ];
  return { title: "Not known", blocks: unknowns.flatMap(inFull), brief };
}

function doubt(best: Ranked, findings: Findings): Unknown | undefined {
  if (findings.answer.status === "met") return undefined;
  const deployment = deploymentOf(best.point, findings);
  const isLaunchable = "engine" in deployment && deployment.setup.model !== undefined;
  const kind = (isLaunchable && engineNameOf(deployment.engine.kind)) || DEFAULT_ENGINE;
  const target = findings.source.verifyFlags(isLaunchable ? ["--engine", kind] : ["--url", "URL"]);
  const what = `Whether this candidate holds the SLO${best.evidence === "simulated" ? " on a real server" : ""}`;
  const canSend = findings.scenario.input_len !== undefined && findings.scenario.output_len !== undefined;
  return canSend
    ? { what, line: shellLine(tuneArgv("verify", findings, ...target)) }
    : { what, setup: best.point };
}

function unmeasuredBaseline({ point }: Ranked, findings: Findings): Unknown {
  const setup = {
    ...partOf(point, "scenario", "load"),
    gpu: point.gpu,
    engine: point.engine,
    ...findings.baseline,
  };
  return { what: "How your configuration performs", setup };
}

function openLoop(best: Ranked, rate: number): Unknown {
  const setup = atLoad(best.point, "rate", rate);
  const what = `Whether one replica holds ${formatLoad(setup)} of independent arrivals, as the fleet's size assumes`;
  return { what, setup };
}

function gap(best: Ranked, findings: Findings): Unknown | undefined {
  const load = loadOf(best.point);
  if (load === undefined || load.kind === "all-at-once" || best.evidence === "simulated") return undefined;
  const { above } = failuresAround(best, findings);
  const failing = above && loadValueOf(above.point);
  const between = failing === undefined ? load.value * 2 : Math.sqrt(load.value * failing);
  const isTight =
    failing !== undefined &&
    (failing < load.value * WIDE_GAP || (load.kind === "concurrency" && failing - load.value < 2));
  if (isTight) return undefined;
  const unproven = curveOf(best, findings).find(
    (other) => other.load > load.value && other.ranked.result !== "fail",
  );
  // A live search proves a load a little below those that it saw hold, on purpose.
  if (unproven && findings.run.measuredAt && unproven.load < load.value * WIDE_GAP) return undefined;
  if (unproven) {
    const { point } = unproven.ranked;
    const what = `Whether this cell also holds ${formatLoad(point)}, which was measured but not proven`;
    return { what, remedy: "To measure it again", setup: point };
  }
  const setup = atLoad(best.point, load.kind, between);
  const range = above
    ? `between ${formatLoad(best.point)} and ${formatLoad(above.point)}`
    : `above ${formatLoad(best.point)}`;
  return { what: `How this cell does ${range}`, remedy: `To try ${formatLoad(setup)}`, setup };
}

function lowerLoad(miss: Ranked, findings: Findings): Unknown | undefined {
  const [load, lowest] = [loadOf(miss.point), curveOf(miss, findings)[0]?.load];
  if (!load || load.kind === "all-at-once" || !lowest || miss.evidence === "simulated") return undefined;
  if (load.kind === "concurrency" && lowest <= 1) return undefined;
  // No lower load would mend a cell's answers.
  const { trials, slo, study } = findings;
  if (divergenceFault(miss.repeats, slo) || rejectionsOf(trials, slo, study).has(cellKey(miss.point)))
    return undefined;
  const setup = atLoad(miss.point, load.kind, lowest / 2);
  const what = `Whether ${tell(miss.point, findings)} holds below ${formatLoad(atLoad(miss.point, load.kind, lowest))}, the lowest load tried`;
  return { what, remedy: `To try ${formatLoad(setup)}`, setup };
}

/** Each key, what it is called, and a stand-in for its value. */
const EXPECTED = [
  ["model", "the model", "MODEL"],
  ["gpu", "the GPU", "GPU"],
  ["input_len", "the input length", "N"],
  ["output_len", "the output length", "N"],
] as const;

function unstated({ answer, scenario, run, source }: Findings): Unknown | undefined {
  const point = (answer.best ?? answer.ranking[0])?.point;
  if (point === undefined) return undefined;
  const missing: (readonly [string, string, string])[] = EXPECTED.filter(
    ([key]) => (point[key] ?? scenario[key]) === undefined,
  );
  if (!statesGpus(point)) {
    missing.push(["gpus", "the GPU count (1 is assumed)", "N"]);
  }
  const wanted = source.toAskFor(missing);
  if (wanted.length === 0) return undefined;
  const flags = wanted.flatMap(([key, , blank]) => ["--set", `${key}=${blank}`]);
  const names = wanted.map(([, name]) => name);
  const line = shellLine([...repeatArgv(run.argv), ...flags]);
  return { what: `The data does not state ${joined(names, "or")}`, remedy: "If you know, say so", line };
}

export function nextSection(findings: Findings): Section | undefined {
  if (findings.next.length === 0) return undefined;
  const trials = findings.next.map(
    ({ prediction: { setup, passProbability, evidence, metrics }, command: line }) => {
      const chance = formatPercent(Math.min(0.99, Math.max(0.01, Number(passProbability.toFixed(2)))));
      const odds =
        Object.keys(metrics).length > 0 ? `, ${chance} likely to be within the limits (${evidence})` : "";
      const blanks =
        (setup.input_len ?? 0) * (setup.output_len ?? 0) > 0 ? "" : "; put your lengths in place of N";
      return command(describe({ point: setup }, findings) + odds + blanks, line);
    },
  );
  const add = command("Then add the results", shellLine(tuneArgv("resume", findings, "--add", "FILE")));
  // Other loads of a cell that is already listed can wait for its result.
  const cells = findings.next.map(({ prediction }) => findings.nameOf(prediction.setup));
  const distinct = trials.filter((_, i) => cells.indexOf(cells[i] ?? "") === i);
  return { title: "Next trials", blocks: [...trials.flat(), ...add], brief: [...distinct.flat(), ...add] };
}
