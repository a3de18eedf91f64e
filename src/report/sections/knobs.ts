import { group } from "d3-array";
import { TIE_SHARE } from "../../domain/objective.js";
import { formatLoad } from "../../domain/phrases.js";
import type { Ranked } from "../../judge/answer.js";
import type { Findings } from "../analysis/findings.js";
import { type Alternative, knobEffectsOf } from "../analysis/knob-effects.js";
import { failuresAround, isWithinSlo, mayHoldMore, originOf } from "../analysis/points.js";
import { note, type Section, table, text } from "../blocks.js";
import { formatChange, formatCheck, joined, objectiveUnit, optional } from "../words.js";

interface Effect {
  /** Of the objective, against the recommendation. */
  readonly change?: number;
  readonly detail: string;
  readonly evidence: string;
}

export function knobsSection(findings: Findings): Section | undefined {
  const { best } = findings.answer;
  if (best === undefined || best.result === "unknown") return undefined;
  const effects = knobEffectsOf(best, findings);
  const rows = effects.flatMap(({ knob, chosen, alternatives }) => {
    const own = alternatives.map((alternative) => ({
      value: alternative.value,
      ...effectOf(alternative, best, findings),
    }));
    const alike = group(
      own,
      ({ change, detail, evidence }) => `${optional(change, formatChange)} ${detail} ${evidence}`,
    );
    return [...alike.values()].map((same) => {
      const values = same.map(({ value }) => String(value));
      return { ...(same[0] as Effect), knob, move: `${chosen} → ${joined(values, "or")}` };
    });
  });
  const untested = effects.flatMap(({ knob, alternatives }) => (alternatives.length === 0 ? knob : []));
  return {
    title: "Why these settings",
    blocks: [
      ...table(rows, [
        ["Knob", ({ knob }) => knob],
        ["If changed", ({ move }) => move],
        ["Effect", ({ change }) => optional(change, formatChange)],
        ["What happens", ({ detail }) => detail],
        ["Evidence", ({ evidence }) => evidence],
      ]),
      ...note(
        rows.length > 0 &&
          `Each row changes one knob and nothing else. ` +
            `The effect is on ${objectiveUnit(findings)}, at the best load within the SLO.`,
      ),
      ...text(
        untested.length > 0 &&
          `Not known: the effect of ${joined(untested, "or")} alone, as no other value was run or could be predicted.`,
      ),
    ],
  };
}

function effectOf(alternative: Alternative, best: Ranked, findings: Findings): Effect {
  if (alternative.kind === "failed") {
    return { detail: `its trial failed (${alternative.cause})`, evidence: originOf(best) };
  }
  if (alternative.kind === "predicted") {
    const { capacity, tried } = alternative;
    const { ruledOut, setup, evidence, change } = capacity;
    if (ruledOut) return { detail: `cannot start: ${ruledOut}`, evidence: "simulated" };
    const known = tried
      ? `${isWithinSlo(tried) ? "passed" : "failed"} at ${formatLoad(tried.point)}`
      : "not run";
    const expected = capacity.objective === undefined ? "fail even at" : "hold up to";
    const isTie = tried && change && change.low < 0 && change.high > 0;
    const detail = `${known}; expected to ${expected} ${formatLoad(setup)}${isTie ? ", a tie within the noise" : ""}`;
    return { change: change?.value, detail, evidence };
  }
  const { champion, sameLoad } = alternative;
  const load = formatLoad(champion.point);
  if (!isWithinSlo(champion)) {
    return {
      detail: `no load tried is within the limits; at ${load}, ${champion.reasons[0]}`,
      evidence: champion.evidence,
    };
  }
  const change =
    champion.objective !== undefined && best.objective ? champion.objective / best.objective - 1 : undefined;
  const { above } = failuresAround(champion, findings);
  const latency = sameLoad === champion ? bindingChange(best, champion) : undefined;
  const isTie = change !== undefined && Math.abs(change) <= TIE_SHARE;
  const parts = [
    `${isTie ? "a tie" : "best"} at ${load}`,
    latency ?? (above && `at ${formatLoad(above.point)}, ${above.reasons[0]}`),
    !latency && mayHoldMore(champion, findings) && "no higher load is known to fail, so it may do better",
  ];
  const evidence =
    latency || !above || above.evidence !== "interpolated" ? champion.evidence : above.evidence;
  return { change, detail: parts.filter(Boolean).join("; "), evidence };
}

/** The binding metric of the recommendation, before and after, at one load. */
function bindingChange({ binding, checks }: Ranked, other: Ranked): string | undefined {
  const after = binding && other.checks[checks.indexOf(binding)];
  if (!binding || after?.value === undefined) return undefined;
  const [from, to] = [formatCheck(binding), formatCheck(after)];
  return `${binding.term.name} ${from === to ? "stays at" : `goes from ${from} to`} ${to}`;
}
