/** The SLO grammar: terms such as `ttft_p95<500`, joined by commas. */
import { minBy } from "es-toolkit";
import { InputError, nearestWord } from "./errors.js";
import { formatNumber, formatPercent } from "./phrases.js";
import { LATENCIES, type Latency, latencyKey } from "./point.js";

interface Bound {
  /** The metric as written in an SLO: `ttft_p95`, `error_rate`. */
  readonly name: string;
  /** The key that holds it in a point: `ttft_p95_ms`. */
  readonly key: string;
  readonly operator: "<" | "<=" | ">" | ">=";
  /** Milliseconds for latencies; 0 to 1 for shares. */
  readonly limit: number;
}

export type SloTerm =
  | (Bound & { readonly kind: "latency"; readonly latency: Latency; readonly statistic: number | "mean" })
  | (Bound & { readonly kind: "tok_s_per_user" | "error_rate" | "pass_rate" });

/** A limit on each single request, as in `ttft<500`. */
export interface RequestLimit extends Bound {
  readonly latency: Exclude<Latency, "itl">;
  /** What each prompt token adds to `limit`, as in `ttft<300+0.1/token`. */
  readonly perTokenMs?: number;
}

/** The limit on the share of greedy tokens at which a cell clearly parts from the reference. */
export interface DivergenceLimit extends Bound {
  readonly kind: "divergence";
}

export interface Slo {
  /** Parses back to this SLO. The default error budget is left out. */
  readonly text: string;
  /** Always holds an `error_rate` term. */
  readonly terms: readonly SloTerm[];
  /** What a request must meet to count toward the `pass_rate` term. */
  readonly requestLimits: readonly RequestLimit[];
  /** Only where it is stated; `divergenceLimitOf` supplies the default. No load bears on it, so it is not among `terms`. */
  readonly divergence?: DivergenceLimit;
}

type AnyBound = SloTerm | RequestLimit | DivergenceLimit;
type Parsed = AnyBound & Pick<RequestLimit, "perTokenMs">;

export const DEFAULT_ERROR_SHARE = 0.01;
const DEFAULT_DIVERGENCE: DivergenceLimit = {
  kind: "divergence",
  name: "divergence",
  key: "divergence",
  operator: "<",
  limit: 0.01,
};
const SHARES = ["error_rate", "pass_rate", "divergence"];
const TERM = /^([^<>=]*?)\s*(<=|>=|<|>|=)\s*(.*)$/;
const QUANTITY = /^(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*(ms|s|%|)$/;
const GROWTH = /^(.*?)(?<!\de)\+\s*(.*?)\s*\/\s*(?:tok|token|tokens)$/;
const LATENCY_NAME = /^(ttft|tpot|itl|e2e)l?(?:_(mean|avg|median|max|p\d+(?:\.\d+)?))?(?:_ms)?$/;
const COMMON_NAMES = [
  ...LATENCIES.flatMap((latency) => ["mean", "p50", "p90", "p95", "p99"].map((part) => `${latency}_${part}`)),
  "tok_s_per_user",
  ...SHARES,
];

export function parseSlo(source: string | readonly string[]): Slo {
  const parts = [source]
    .flat()
    .flatMap((text) => text.split(","))
    .map((text) => text.trim())
    .filter(Boolean);
  if (parts.length === 0) throw new InputError("the SLO is empty; give one such as 'ttft_p95<500'");
  const parsed = withPassRateForGrowth(parts.map(parseTerm));
  const isDivergence = (bound: AnyBound): bound is DivergenceLimit => bound.name === "divergence";
  const divergence = minBy(parsed.filter(isDivergence), ({ limit }) => limit);
  const terms = parsed.filter((bound): bound is SloTerm => "kind" in bound && !isDivergence(bound));
  const requestLimits = parsed.filter((bound): bound is RequestLimit => !("kind" in bound));
  const [first] = requestLimits;
  if (first && !terms.some((term) => term.kind === "pass_rate")) {
    const bound = formatBound(first).slice(first.name.length);
    throw new InputError(
      `SLO term "${first.name}${bound}" does not say for how many requests it must hold; ` +
        `write ${first.name}_p95${bound}, or add pass_rate>=95%`,
    );
  }
  if (!terms.some((term) => term.kind === "error_rate"))
    terms.push(parseTerm(`error_rate<${DEFAULT_ERROR_SHARE}`) as SloTerm);
  return { text: parsed.map(formatBound).join(","), terms, requestLimits, ...(divergence && { divergence }) };
}

export function divergenceLimitOf(slo: Slo): DivergenceLimit {
  return slo.divergence ?? DEFAULT_DIVERGENCE;
}

/** `divergence<=100%` accepts any answers, so they need not be asked for. */
export function checksAnswers(slo: Slo): boolean {
  return divergenceLimitOf(slo).limit < 1;
}

/** A percentile of a limit that grows is a share of requests: `ttft_p95<300+0.1/token` needs `pass_rate>=95%`. */
function withPassRateForGrowth(parsed: readonly Parsed[]): readonly AnyBound[] {
  const growing = parsed.find((bound) => "kind" in bound && bound.perTokenMs !== undefined);
  if (!(growing && "statistic" in growing)) return parsed;
  const { latency, statistic, operator, limit, perTokenMs } = growing;
  const each = parseTerm(`${latency}${operator}${limit}+${perTokenMs}/token`);
  const share = `pass_rate>=${statistic}%`;
  const isCounted = (bound: Parsed) =>
    !("kind" in bound) || bound.kind === "pass_rate" || bound.perTokenMs !== undefined;
  if (parsed.filter(isCounted).length > 1) {
    throw new InputError(
      `SLO term "${formatBound(growing)}" is a pass rate, and an SLO has only one; ` +
        `write ${formatBound(each)} beside the other per-request limits, with one ${share} for them all`,
    );
  }
  return parsed.flatMap((bound) => (bound === growing ? [each, parseTerm(share)] : [bound]));
}

function parseTerm(text: string): Parsed {
  const [, fixed, slope = ""] = GROWTH.exec(text.toLowerCase()) ?? [];
  const bound = parseFixedTerm(fixed?.trim() ?? text, text);
  if (fixed === undefined) return bound;
  const [, digits, unit] = QUANTITY.exec(slope) ?? [];
  const perTokenMs = Number((Number(digits) * (unit === "s" ? 1000 : 1)).toPrecision(12));
  if (unit === "%" || !Number.isFinite(perTokenMs))
    throw new InputError(`SLO term "${text}" needs a time for each prompt token, such as +0.1/token`);
  if (
    !("latency" in bound) ||
    bound.latency === "itl" ||
    ("statistic" in bound && bound.statistic === "mean")
  ) {
    throw new InputError(
      `SLO term "${text}" cannot grow with the prompt; only a limit on each request can, ` +
        "as in ttft_p95<300+0.1/token",
    );
  }
  return perTokenMs > 0 ? { ...bound, perTokenMs } : bound;
}

/** `whole` is the term as it was written, for messages. */
function parseFixedTerm(text: string, whole: string): AnyBound {
  const refuse = (cause: string) => new InputError(`SLO term "${whole}" ${cause}`);
  const plain = text.toLowerCase().replace("≤", "<=").replace("≥", ">=");
  const [, name = "", written, quantity = ""] = TERM.exec(plain) ?? [];
  if (written === undefined) {
    if (/^\d/.test(text)) throw refuse("is only a number; commas separate terms, so write 1,000 as 1000");
    const metric = /^\w+$/.test(text) ? text : "ttft_p95";
    throw refuse(
      `has no limit. If you typed ${metric}<500 without quotes, the shell took the "<". ` +
        `Write --slo '${metric}<500' or --slo ${metric}=500`,
    );
  }
  const [, latency, part] = LATENCY_NAME.exec(name) ?? [];
  if (latency === undefined && !COMMON_NAMES.includes(name)) {
    const nearest = nearestWord(name.replace(/^(p[\d.]+|mean)_(\w+)$/, "$2_$1"), COMMON_NAMES);
    const choices =
      "use ttft, tpot, itl or e2e with _mean or _pNN, tok_s_per_user, error_rate, pass_rate or divergence";
    throw refuse(`names an unknown metric; ${nearest ? `did you mean ${nearest}?` : choices}`);
  }

  const isFloor = name === "tok_s_per_user" || name === "pass_rate";
  const operator = (written === "=" ? (isFloor ? ">=" : "<=") : written) as Bound["operator"];
  if (operator.startsWith(">") !== isFloor) throw refuse(`points the wrong way; use ${isFloor ? ">" : "<"}`);

  const [, digits, unit] = QUANTITY.exec(quantity) ?? [];
  const isShare = SHARES.includes(name);
  const units = latency ? ["", "ms", "s"] : isShare ? ["", "%"] : [""];
  if (unit === undefined || !units.includes(unit) || !Number.isFinite(Number(digits))) {
    const times = quantity.includes("+") ? "300+0.1/token" : "500, 500ms or 2s";
    throw refuse(`needs a limit such as ${latency ? times : isShare ? "1% or 0.01" : "30"}`);
  }
  const limit = Number((Number(digits) * (unit === "s" ? 1000 : unit === "%" ? 0.01 : 1)).toPrecision(12));
  if (isShare && limit > 1) throw refuse("is above 100%; write a share as 95% or 0.95");
  const isFaultShare = isShare && !isFloor;
  if (isFaultShare && unit === "" && limit >= 0.5) {
    const harm = name === "error_rate" ? "most requests fail" : "most tokens differ";
    throw refuse(`would let ${harm}; write ${digits}% if that is meant, or else ${limit * 100}%`);
  }
  if (limit === 0 && !isFaultShare) throw refuse("needs a limit above 0");
  if (operator === "<" && limit === 0) throw refuse(`can never hold; write ${name}<=0`);
  if (name === "pass_rate" && operator === ">" && limit === 1) throw refuse("can never hold; use >=");

  if (latency === undefined) return { kind: name as "error_rate", name, key: name, operator, limit };
  if (part === undefined) {
    if (latency === "itl")
      throw refuse("has no value per request; use tpot, or a percentile such as itl_p99");
    return { name: latency, key: `${latency}Ms`, latency: latency as "ttft", operator, limit };
  }
  const statistic = statisticOf(part);
  if (statistic !== "mean" && !(statistic > 0 && statistic <= 100)) {
    throw refuse("needs a percentile above 0 and up to 100");
  }
  const key = latencyKey(latency as Latency, statistic === 100 ? "max" : statistic);
  return {
    kind: "latency",
    name: key.slice(0, -3),
    key,
    latency: latency as Latency,
    statistic,
    operator,
    limit,
  };
}

function statisticOf(part: string): number | "mean" {
  if (part === "mean" || part === "avg") return "mean";
  if (part === "median") return 50;
  // p999 is the usual spelling of the 99.9th percentile.
  return part === "max" ? 100 : Number(part.slice(1).replace(/^99(\d+)$/, "99.$1"));
}

/** As written in an SLO: `ttft_p95<500`, `error_rate<1%`. */
export function formatBound({ name, operator, limit, perTokenMs }: Parsed): string {
  if (SHARES.includes(name)) return `${name}${operator}${Number((limit * 100).toPrecision(12))}%`;
  return `${name}${operator}${limit}${perTokenMs ? `+${perTokenMs}/token` : ""}`;
}

/** The limit for a prompt of so many tokens. Where they are unknown, it is the strictest that it can be. */
export function limitAt({ limit, perTokenMs = 0 }: Parsed, promptTokens = 0): number {
  return limit + perTokenMs * promptTokens;
}

/** A value of the term's metric, with its unit. */
export function formatMetric(term: SloTerm, value: number): string {
  if (term.kind === "latency") return `${formatNumber(value)} ms`;
  return term.kind === "tok_s_per_user" ? `${formatNumber(value)} tok/s` : formatPercent(value);
}

export function holds({ operator, limit }: AnyBound, value: number): boolean {
  if (value === limit) return operator.endsWith("=");
  return operator.startsWith("<") ? value < limit : value > limit;
}

/** The share of the allowance left unused: 0 at the limit, negative past it. A pass rate's allowance is its misses. */
export function headroomOf(term: SloTerm, value: number): number {
  const unused = (used: number, allowed: number) => (used === 0 ? 1 : 1 - used / Math.max(allowed, 1e-9));
  if (term.kind === "pass_rate") return unused(1 - value, 1 - term.limit);
  return term.kind === "tok_s_per_user" ? unused(term.limit, value) : unused(value, term.limit);
}

/**
 * The limits that define a request's pass: the SLO's own, or else those of its percentile terms
 * (`ttft_p95<500` gives `ttft<500`). Empty for an SLO of means.
 */
export function passLimits(slo: Slo): readonly RequestLimit[] {
  if (slo.requestLimits.length > 0) return slo.requestLimits;
  return slo.terms.flatMap((term) => {
    if (term.kind !== "latency" || term.statistic === "mean" || term.latency === "itl") return [];
    const { latency, operator, limit } = term;
    return [{ name: latency, key: `${latency}Ms`, latency, operator, limit }];
  });
}
