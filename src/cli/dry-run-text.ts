/** `--dry-run` for a person. All but the commands are shell comments. */
import type { DryRun, PlannedLaunch } from "../app/dry-run.js";
import { counted, formatPercent } from "../domain/phrases.js";
import { harmlessLines } from "./output.js";

/** The commands of a larger space are left to `--json`. */
const MOST_COMMANDS = 4;

const comment = (text: string) => `# ${harmlessLines(text).replaceAll("\n", " ")}`;

export function dryRunText({ result, cells, reasons }: DryRun): string {
  const { space, not_tried: notTried, reference, launches, cost } = result;
  const knobLine = ([knob, values]: [string, readonly unknown[]]) => {
    const why = reasons.find((offer) => Object.keys(offer.values)[0] === knob)?.why;
    return comment(`  ${knob}: ${values.join(", ")}${why && values.length > 1 ? ` (${why})` : ""}`);
  };
  const launchLines = ({ cell, command, ruled_out: reason }: PlannedLaunch, title = cell) =>
    reason ? [comment(`${title} is ruled out: ${reason}`)] : [comment(title), command];
  const others = launches.filter(({ cell }) => cell !== reference?.cell);
  return [
    comment(`The space has ${counted(cells, "cell")}. The search launches only those that could win.`),
    ...Object.entries(space).map(knobLine),
    ...notTried.map(({ knob, gain, reason }) =>
      comment(`Not tried: ${knob}, about +${formatPercent(gain)} (simulated): ${reason}`),
    ),
    ...(reference ? launchLines(reference, "The reference, which is measured first") : []),
    ...(others.length <= MOST_COMMANDS
      ? others.flatMap((launch) => launchLines(launch))
      : [comment("Add --json for the command of each cell.")]),
    ...(cost
      ? [comment(`The search with its proof should take roughly ${counted(cost.gpu_minutes, "GPU-minute")}.`)]
      : []),
  ].join("\n");
}
