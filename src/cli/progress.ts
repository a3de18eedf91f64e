/** One line for each finished trial. A terminal also gets live lines: each trial's phase, the best so far, and the cost. */

import { sumBy } from "es-toolkit";
import { createLogUpdate } from "log-update";
import type { Activity, Progress } from "../app/trial-loop.js";
import { ownKnobsOf, varyingKnobs } from "../domain/cell.js";
import type { OnPhase, Phase } from "../domain/measurer.js";
import { outputTokSOf } from "../domain/objective.js";
import { formatNumber } from "../domain/phrases.js";
import { gpusOf, type Point } from "../domain/point.js";
import { formatMetric } from "../domain/slo.js";
import { judge } from "../judge/judge.js";
import { cellInWords } from "../report/cell-words.js";
import { formatGpuTime, withLoad } from "../report/words.js";
import { harmlessLines, printAside } from "./output.js";

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MS = 120;
/** In a log, a phase that has lasted this long gets a line. */
const LONG_PHASE_MS = 2000;
const PURPOSES = { search: "", confirm: ", as proof", verify: ", to verify" };

type Watched = Progress | Activity;
type Event<Kind> = Extract<Watched, { kind: Kind }>;

interface Flight {
  readonly title: string;
  phase?: Phase;
  /** When the phase began. */
  since: number;
  readonly gpus: number;
  /** When it got its GPUs. */
  heldSince: number;
  isLogged?: boolean;
}

interface ProgressView {
  show(progress: Watched): void;
  /** Follows one measurement that belongs to no search. */
  watch(title: string): OnPhase;
  end(): void;
}

export function progressView(): ProgressView {
  const isTerminal = process.stderr.isTTY && process.env.TERM !== "dumb";
  const live = createLogUpdate(process.stderr, { showCursor: true });
  const flights = new Map<number, Flight>();
  let varying: string[] = [];
  let standing: (Event<"standing"> & { isLogged?: boolean }) | undefined;

  const clear = () => isTerminal && live.clear();
  const say = (line: string) => {
    clear();
    printAside(line);
  };
  const describe = (point: Point) =>
    withLoad(cellInWords(point, { varying: [...varying, ...ownKnobsOf(point)] }), point);
  const standingLines = (now: number) => {
    const holding = [...flights.values()].filter(({ phase }) => phase?.name !== "queued");
    const inFlight = sumBy(holding, ({ gpus, heldSince }) => (gpus * (now - heldSince)) / 60_000);
    return standing ? [standingText(standing, inFlight, describe)] : [];
  };
  const draw = () => {
    const now = Date.now();
    const spinner = SPINNER[Math.floor(now / FRAME_MS) % SPINNER.length];
    const lines = [...flights.values()].map(
      ({ title, phase, since }) => `${spinner} ${title}: ${phaseText(phase)} (${clockText(now - since)})`,
    );
    if (lines.length > 0 || standing) live(harmlessLines([...lines, ...standingLines(now)].join("\n")));
  };
  const log = () => {
    for (const flight of flights.values()) {
      if (flight.isLogged || Date.now() - flight.since < LONG_PHASE_MS) continue;
      if (standing?.gpuMinutes && !standing.isLogged) say(standingLines(Date.now()).join(""));
      if (standing) standing.isLogged = true;
      flight.isLogged = true;
      say(`${flight.title}: ${phaseText(flight.phase)}`);
    }
  };
  const timer = setInterval(isTerminal ? draw : log, FRAME_MS).unref();

  const enter = (flight: Flight, phase: Phase) => {
    if (flight.phase?.name === "queued") flight.heldSince = Date.now();
    if (flight.phase?.name !== phase.name) [flight.since, flight.isLogged] = [Date.now(), false];
    flight.phase = phase;
  };

  return {
    watch(title) {
      const flight = { title, since: Date.now(), gpus: 0, heldSince: Date.now() };
      flights.set(0, flight);
      return (phase) => enter(flight, phase);
    },
    show(progress) {
      if (progress.kind === "notice") say(progress.text);
      else if (progress.kind === "standing") standing = { ...progress };
      else if (progress.kind === "asked") {
        const { id, setup, purpose } = progress.trial;
        varying = varyingKnobs(progress.setups);
        const title = `trial ${id}  ${describe(setup)}${PURPOSES[purpose]}`;
        flights.set(id, { title, since: Date.now(), gpus: gpusOf(setup), heldSince: Date.now() });
      } else if (progress.kind === "phase") {
        const flight = flights.get(progress.id);
        if (flight) enter(flight, progress.phase);
      } else {
        const { id } = progress.trial;
        say(`${flights.get(id)?.title ?? `trial ${id}`}: ${outcomeText(progress)}`);
        flights.delete(id);
      }
    },
    end() {
      clearInterval(timer);
      clear();
    },
  };
}

function phaseText(phase: Phase | undefined): string {
  if (phase?.name === "stressing") return `sending ${phase.what}`;
  if (phase?.name !== "measuring") return phase?.name ?? "running";
  return `measuring ${formatNumber(phase.done)}${phase.total ? ` of ${formatNumber(phase.total)}` : " requests"}`;
}

/** `0:07`, `12:40`. */
function clockText(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** `inFlight` is the GPU-minutes that unfinished trials have used. */
function standingText(
  { best, gpuMinutes, gpuMinutesLeft }: Event<"standing">,
  inFlight: number,
  describe: (point: Point) => string,
): string {
  const leader = best ? `${describe(best.point)} (${best.proven ? "proven" : "not yet proven"})` : "none yet";
  const left = (gpuMinutesLeft ?? 0) - inFlight;
  const toGo = left > 0 ? `, about ${formatGpuTime(left)} to go` : "";
  return `  best so far  ${leader}\n  spent        ${formatGpuTime(gpuMinutes + inFlight)}${toGo}`;
}

/** A single trial is only called "within limits". The word "met" is kept for the run's verdict. */
function outcomeText({ trial: { outcome }, slo, pass }: Event<"told">): string {
  if (outcome.kind === "failed") {
    const tail = outcome.logTail.split("\n").filter(Boolean);
    return [`failed (${outcome.cause}). ${outcome.message}`, ...tail.map((line) => `    | ${line}`)].join(
      "\n",
    );
  }
  const origin = outcome.basis === "simulated" ? " (simulated)" : "";
  const { checks, reasons, result } = judge([{ point: outcome.point, timings: outcome.timings }], slo);
  if (!pass) return `${result === "fail" ? "over a limit" : "unknown"}${origin}: ${reasons[0]}`;
  const figures = checks.flatMap(({ term, value, evidence }) =>
    value === undefined || term.kind === "error_rate"
      ? []
      : [`${term.name} ${evidence === "measured" ? "" : "about "}${formatMetric(term, value)}`],
  );
  const tokS = outputTokSOf(outcome.point);
  if (tokS !== undefined) figures.push(`${formatNumber(tokS)} tok/s`);
  return `within limits${origin}: ${figures.join(", ")}`;
}
