/** Caches, speculation and prefill/decode pairs: what they did in the recommendation, and what each is worth. */
import { sharedExpertsInWords } from "../../catalog/layout.js";
import { modelOf } from "../../catalog/models.js";
import { TIE_SHARE } from "../../domain/objective.js";
import { formatNumber, formatPercent } from "../../domain/phrases.js";
import { numberAt, setupOf } from "../../domain/point.js";
import { isPair, offloads, speculates } from "../../domain/serving.js";
import type { Ranked } from "../../judge/answer.js";
import { breakEvenOf, type FeatureWorth } from "../analysis/features.js";
import type { Findings } from "../analysis/findings.js";
import { isWithinSlo, mayHoldMore, originOf } from "../analysis/points.js";
import { type Column, type Fact, note, type Section, table } from "../blocks.js";
import { describe, formatChange, formatShare, optional, perWhat } from "../words.js";

const MOST_ROWS = { terminal: 5, page: 20 };

/** What the server said of its caches, its drafts and its transfers, at the recommended load. */
export function featureFacts(best: Ranked): (Fact | undefined)[] {
  const { point } = best;
  const [onGpu, inHost, kept, perStep, moved] = [
    "prefix_cache_hit_rate",
    "offload_hit_rate",
    "draft_acceptance",
    "draft_acceptance_length",
    "kv_transferred_share",
  ].map((key) => numberAt(point, key));
  const fact = (label: string, parts: readonly (string | false | undefined)[]): Fact | undefined => {
    const text = parts.filter(Boolean).join(", ");
    return text ? { label, text, evidence: originOf(best) } : undefined;
  };
  const isReused = Boolean(onGpu) || offloads(point);
  const assumed = optional(
    point.speculative_acceptance,
    (share) => `${formatPercent(share)} acceptance is assumed`,
  );
  return [
    fact("Cache hits", [
      isReused && optional(onGpu, (share) => `${formatShare(share)} of prompt tokens on the GPU`),
      offloads(point) &&
        (optional(inHost, (share) => `${formatShare(share)} in host memory`) ?? "host hits not stated"),
    ]),
    fact("Speculation", [
      speculates(point) &&
        (optional(kept, (share) => `${formatShare(share)} of draft tokens kept`) ??
          assumed ??
          "acceptance not stated"),
      speculates(point) && optional(perStep, (tokens) => `${formatNumber(tokens)} tokens a step`),
    ]),
    fact("KV transfer", [
      isPair(point) &&
        optional(moved, (share) => `${formatShare(share)} of prompt tokens reached the decoders as KV`),
    ]),
  ];
}

export function dataParallelFact({ point }: Ranked, { scenario, context }: Findings): Fact | undefined {
  const setup = setupOf({ ...scenario, ...point });
  const text = sharedExpertsInWords(setup, modelOf(setup, context));
  return text === undefined ? undefined : { label: "Data parallel", text };
}

export function offloadFact(findings: Findings): Fact | undefined {
  const breakEven = breakEvenOf(findings);
  if (breakEven === undefined) return undefined;
  const { paysFromTokens, workingSetTokens, neededGib, wasTried } = breakEven;
  const rounded = (amount: number) => formatNumber(Number(amount.toPrecision(2)));
  const parts = [
    paysFromTokens === undefined
      ? "pays at no working set, as requests reuse too little"
      : `starts to pay at a working set of ${rounded(paysFromTokens)} tokens a replica; yours is ${rounded(workingSetTokens)}`,
    neededGib && `, which takes ${rounded(neededGib)} GiB of host memory`,
    !wasTried && "; no cell tried has it",
  ];
  return { label: "KV offload", text: parts.filter(Boolean).join(""), evidence: "simulated" };
}

/** Two standard errors of the rate that a search's trial in open loop shows a cell to hold. */
function noiseOf({ point, repeats }: Ranked): number {
  const isTrial = typeof point.request_rate === "number" && repeats.some(({ basis }) => basis);
  return isTrial ? 2 / Math.sqrt(point.num_requests ?? Number.POSITIVE_INFINITY) : 0;
}

export function featuresSection(worths: readonly FeatureWorth[], findings: Findings): Section | undefined {
  if (worths.length === 0) return undefined;
  const isOpen = (ranked: Ranked) => isWithinSlo(ranked) && mayHoldMore(ranked, findings);
  const verdictOf = ({ on, off, change }: FeatureWorth) => {
    if (change === undefined)
      return isWithinSlo(on) ? "wins: only it is within the limits" : "never within the limits";
    if (Math.abs(change) <= Math.hypot(noiseOf(on), noiseOf(off)) && Math.abs(change) > TIE_SHARE)
      return "too close to tell";
    const word = Math.abs(change) <= TIE_SHARE ? "ties" : change > 0 ? "wins" : "costs";
    return (change > TIE_SHARE ? [off] : change < -TIE_SHARE ? [on] : [on, off]).some(isOpen)
      ? `${word}, so far`
      : word;
  };
  const columns: Column<FeatureWorth>[] = [
    ["Feature", (worth) => worth.feature],
    [`Effect ${perWhat(findings)}`, ({ change }) => optional(change, formatChange)],
    ["Verdict", verdictOf],
    ["Evidence", ({ on }) => originOf(on)],
  ];
  const cells: Column<FeatureWorth>[] = [
    ["Best with it", ({ on }) => describe(on, findings)],
    ["Best without", ({ off }) => describe(off, findings)],
  ];
  const about = note(
    "The best cell with each, against the best that is like it without." +
      (worths.some((worth) => verdictOf(worth).endsWith("so far"))
        ? ' "So far": the one behind may hold a higher load.'
        : ""),
  );
  return {
    title: "What each feature is worth",
    blocks: [...table(worths, [...columns, ...cells], { limit: MOST_ROWS.page }), ...about],
    brief: [...table(worths, columns, { limit: MOST_ROWS.terminal, rest: "the report" }), ...about],
  };
}
