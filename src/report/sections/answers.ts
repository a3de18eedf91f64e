/** Whether the winner's answers were checked, and the cells that lost on theirs. */
import { uniqBy } from "es-toolkit";
import type { Comparison } from "../../domain/answers.js";
import { cellKey } from "../../domain/cell.js";
import { lossierKnobs } from "../../domain/lossy.js";
import { formatPercent } from "../../domain/phrases.js";
import { numberAt, type Point, type Setup } from "../../domain/point.js";
import { divergenceLimitOf, formatBound } from "../../domain/slo.js";
import { withFixedKnobs } from "../../domain/study-context.js";
import { referenceOf, referenceScoreOf, rejectionsOf, reportOf, scoreOf } from "../../store/answers.js";
import type { Findings } from "../analysis/findings.js";
import { type Block, type Fact, facts, firstOf, list, type Section, text } from "../blocks.js";
import { tell } from "../cell-words.js";

const MOST_IN_BRIEF = 3;

/** For the first screen. */
export function answersFacts(point: Point, findings: Findings): (Fact | undefined)[] {
  const [score, expected] = [scoreOf(point, findings.trials), referenceScoreOf(findings.trials)];
  const scored = score !== undefined && expected !== undefined;
  return [
    divergenceFact(point, findings),
    scored
      ? { label: "Accuracy", text: `${score}, against the reference's ${expected}`, evidence: "measured" }
      : undefined,
  ];
}

function divergenceFact(point: Point, findings: Findings): Fact | undefined {
  const { slo, trials, context } = findings;
  const label = "Answers";
  const divergence = numberAt(point, "divergence");
  if (divergence === undefined) {
    const served = withFixedKnobs(point as Setup, context);
    const lossy = lossierKnobs(served).map((knob) => `${knob} ${served[knob]}`);
    if (lossy.length > 0) return { label, text: `not checked, and ${lossy.join(" and ")} can change them` };
    return slo.divergence && { label, text: "not checked" };
  }
  const reference = referenceOf(trials);
  if (reference && isSameCell(reference.setup, point))
    return { label, text: "it is the reference, which the other cells were checked against" };
  const byText =
    reference?.answers.hasLogprobs === false
      ? " (by text alone, as the reference gave no log-probabilities)"
      : "";
  const share = `${formatPercent(divergence)} of tokens differ clearly from the reference's`;
  return { label, text: `${formatBound(divergenceLimitOf(slo))}: ${share}${byText}`, evidence: "measured" };
}

function isSameCell(a: Point, b: Point): boolean {
  return cellKey(a) === cellKey(b);
}

export function answersSection(findings: Findings): Section | undefined {
  const { trials, slo, study } = findings;
  const rejections = rejectionsOf(trials, slo, study);
  const ofRejected = trials.filter(({ setup }) => rejections.has(cellKey(setup)));
  if (ofRejected.length === 0) return undefined;
  const losses = uniqBy(ofRejected, ({ setup }) => cellKey(setup)).map(({ setup }) => ({
    line: `${tell(setup, findings)}: ${rejections.get(cellKey(setup))}.`,
    example: ofRejected
      .filter((trial) => isSameCell(trial.setup, setup))
      .map((trial) => reportOf(trial).comparison?.example)
      .findLast(Boolean),
  }));
  const reference = referenceOf(trials);
  const intro = text(reference && `The reference is ${tell(reference.setup, findings)}.`);
  const lines = losses.map(({ line }) => line);
  return {
    title: "Wrong answers",
    blocks: [...intro, ...losses.flatMap(({ line, example }) => [...text(line), ...exampleBlocks(example)])],
    brief: [
      ...list(firstOf(lines, MOST_IN_BRIEF, "the report")),
      ...(losses.length === 1 ? exampleBlocks(losses[0]?.example) : []),
    ],
  };
}

/** Quoted as JSON, so that white space, an empty reply and control characters all show. */
export function exampleBlocks(example: Comparison["example"]): Block[] {
  if (!example) return [];
  const quoted = (words: string) =>
    JSON.stringify(words).replaceAll(
      /[\p{Cc}\p{Cf}]/gu,
      (char) => `\\u{${char.codePointAt(0)?.toString(16)}}`,
    );
  return facts([
    { label: "Prompt", text: quoted(example.prompt) },
    { label: "Reference", text: quoted(example.expected) },
    { label: "This cell", text: quoted(example.got) },
  ]);
}
