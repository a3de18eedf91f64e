/**
 * Understands a header by its words, in any order, case and punctuation. A latency is a name, a statistic
 * and a unit; a throughput is a subject and a rate; a count is a subject and an outcome.
 */
import { LRUCache } from "lru-cache";
import { roleOf } from "../../domain/point.js";
import { isSecretName } from "../../io/secrets.js";
import { setupKeyOf } from "../settings.js";
import { holdsResult } from "../stated-run.js";
import { MS_PER_UNIT } from "./numbers.js";

export interface Meaning {
  /**
   * `either` is one of two keys, which only the other headers can tell apart. `failures` and `successes` may count
   * requests in a way that is not understood. A `doubtful` name suits a setting and a measurement alike: `gpu_mem_gb`.
   */
  readonly kind: "key" | "either" | "failures" | "successes" | "label" | "status" | Unmapped;
  /** A point key or a tally, for the kind `key`. */
  readonly key?: string;
  readonly of?: "requests/s" | "batch" | "backend";
  /** Converts to the key's unit. Absent where the header has none. */
  readonly factor?: number;
  readonly lacksStatistic?: boolean;
  /** A word beside a latency's name, such as `silicon`, that may make it another quantity. */
  readonly qualifier?: string;
  /** What else the header may mean. Physics decides. */
  readonly or?: readonly string[];
  /** The study's `columns` gave the key. */
  readonly isMapped?: boolean;
}
type Unmapped = "setting" | "measured" | "per-run" | "unknown" | "doubtful";

const MEASURED: Meaning = { kind: "measured" };

/** Phrases that count as one word. Earlier ones win. */
const PHRASES: readonly (readonly [RegExp, string])[] = [
  [/\b(?:time to (?:first|1 ?st) (?:output )?token|first token(?: latency| time)?)\b/g, "ttft"],
  [/\b(?:time per (?:output )?token|(?:per token|per output token) latency|latency per token)\b/g, "tpot"],
  [/\b(?:inter ?(?:token|chunk)(?: latency)?|time between tokens|tbt)\b/g, "itl"],
  [/\b(?:end (?:to|2) end|e2 ?el?|(?:request|query|total) (?:latency|time)|response time)\b/g, "e2e"],
  [/\b(?:ms per tok(?:en)?)\b/g, "ms"],
  [/\b(?:tokens?|toks|tkn)\b|\bt(?= per s)/g, "tok"],
  [/\b(?:requests?|reqs|query|queries|prompts|turns|calls|responses)\b/g, "req"],
  [/\b(?:generated|generation|gen|completion|decode|out)\b/g, "output"],
  [/\bper (?:s|secs?|second)\b/g, "persec"],
  [/\b(tok|req) (?:s|sec|ps)\b/g, "$1 persec"],
  [/\b(?:tps|tokps)\b/g, "tok persec"],
  [/\botps\b/g, "output tok persec"],
  [/\b(?:rps|qps)\b/g, "req persec"],
  [/\b(?:tput|thrpt|thpt|thr|thruput)\b/g, "throughput"],
  [/\b(?:per )?(gpu|user|stream)$|\bper (gpu|user|stream)\b/g, "per$1$2"],
  [/\bper (?:chip|accelerator|device)\b/g, "pergpu"],
  [/\b(?:interactivity|intvty)\b/g, "throughput peruser"],
  [/\b(throughput|persec) (?:tok persec )?per req\b|\bper req (?=.*(?:throughput|persec))/g, "$1 peruser "],
  [/\b(?:avg|average)\b/g, "mean"],
  [/\b(?:median|med|mdn)\b/g, "p50"],
  [/\bminimum\b/g, "min"],
  [/\bmaximum\b/g, "max"],
  [/\b(?:std ?dev|stdev|sd|standard deviation)\b/g, "std"],
  [
    /\b(\d+(?:\.\d+)?) ?(?:(?:th|st)(?: percentile| pct(?: ile)?| pctl)?|percentile|pctl|pct(?: ile)?)\b/g,
    "p$1",
  ],
  [/\b(?:p|percentile|pctl|pct) (\d+(?:\.\d+)?)\b|\bq(\d\d)\b/g, "p$1$2"],
  [/\bp99 ?(9+|5)\b/g, "p99.$1"],
];

export function wordsOf(header: string): string[] {
  const spaced = header
    .normalize("NFKC")
    .replaceAll(/([a-z]|(?<=[Pp]\d+))([A-Z])|([A-Z]{3})([A-Z][a-z]{2}|Ms\b)/g, "$1$3 $2$4")
    .toLowerCase()
    .replaceAll(/(ttft|tpot|\bitl)/g, " $1 ")
    .replaceAll("/", " per ")
    .replaceAll("%", " pct ")
    .replaceAll("#", " num ")
    // What is left of "µs" when its first byte could not be decoded must not read as seconds.
    .replaceAll(/\ufffds\b/g, " unreadable ")
    .replaceAll(/[^\p{L}\d.]+|(?<!\d)\.|\.(?!\d)/gu, " ")
    .trim();
  const joined = PHRASES.reduce((text, [phrase, word]) => text.replaceAll(phrase, word), spaced);
  return joined.split(" ").filter(Boolean);
}

function among(list: string): (word: string) => boolean {
  const set = new Set(list.split(" "));
  return (word) => set.has(word);
}

const isLatency = among("ttft tpot itl e2e");
/** Words that add nothing to what a column measures. */
const isFiller = among(
  "of the in result results metrics metric stats summary value values client measured quantiles percentiles",
);
const isSuccess = among("successful success successes succeed succeeded completed complete ok done");
const isFailure = among("failed fail fails failure failures error errors errored err");
const isCount = among("n num number count req total");
const isOffered = among("target offered requested arrival load configured rate input");
const isAchieved = among("achieved actual effective observed completed throughput");
const isPerRun = among(
  "run rep repeat repetition trial iteration iter attempt round replicate id uuid uid index idx no row line " +
    "unnamed seed pid job hash commit sha url uri link note notes comment comments remark remarks host hostname " +
    "day week weekday",
);
const isMeasuredWord = among(
  "util utilization utilisation usage used peak watts energy temp vram inflight goodput throughput persec latency " +
    "score accuracy cost efficiency speedup duration elapsed ttft tpot itl e2e slo sla pass passed meets feasible " +
    "warmup rtfx acceptance accepted hit hits preempted retries",
);
const isDoubtfulWord = among(
  "min max ratio rate pct percent queue power temperature mem memory mb gb mib gib bytes count total n time tok",
);

export function isStatistic(word: string): boolean {
  return /^(?:mean|min|max|std|q[13]|p\d+(?:\.\d+)?)$/.test(word);
}

const MAX_HEADER_CHARS = 120;
/** A folder of results repeats the same few dozen keys thousands of times. */
const remembered = new LRUCache<string, Meaning>({ max: 10_000, memoMethod: understand });

export function meaningOf(header: string): Meaning {
  if (header.length > MAX_HEADER_CHARS) return MEASURED;
  return /\p{L}/u.test(header) ? remembered.memo(header) : { kind: "per-run" };
}

export const isResult = ({ key = "", of }: Meaning) => of === "requests/s" || holdsResult(key);
/** A latency or a throughput: what makes a row a benchmark result. */
export const isSpeed = (meaning: Meaning) =>
  isResult(meaning) && /^$|_ms$|tok_s|throughput$/.test(keyOf(meaning));
export const isKnown = ({ kind }: Meaning) => kind === "key" || kind === "either" || kind === "label";
/** Empty where the header settles no key. */
export const keyOf = ({ key = "" }: Meaning) => key;
const keyed = (key: string, factor?: number): Meaning => ({ kind: "key", key, factor });

function understand(header: string): Meaning {
  const all = wordsOf(header);
  const percent = all.includes("pct") || all.includes("percent") ? 0.01 : undefined;
  const plain = header
    .trim()
    .toLowerCase()
    .replaceAll(/[\s-]+/g, "_");
  if (plain === "label") return { kind: "label" };
  if (isSecretName(header)) return { kind: "per-run" };
  if (roleOf(plain) !== "knob" && !/_p99[59]+_/.test(plain))
    return keyed(plain, /_(?:ms|s)$/.test(plain) ? 1 : undefined);
  if (/^(?:\$|usd) ?\/ ?h(?:ou)?r?$/i.test(header)) return keyed("price_per_hour");
  if (plain === "in") return keyed("input_len");
  if (plain === "ramp_up_end_rps") return keyed("ramp_end_rate");
  const setup = setupKeyOf(header) ?? setupKeyOf(header.replace(/\s*[([][^([]*[)\]]\s*$/, ""));
  // "GPU memory util (%)" is a reading from nvidia-smi, not the flag.
  if (setup !== undefined) return percent ? MEASURED : keyed(setup);
  const words = all.filter((word) => !isFiller(word));
  const meaning =
    latencyIn(all) ??
    throughputIn(words) ??
    lengthIn(words) ??
    countIn(words, percent) ??
    otherIn(words, percent);
  if (isKnown(meaning) || meaning.kind === "status" || meaning.kind === "setting") return meaning;
  if (words.some((word) => MS_PER_UNIT.has(word) || isLatency(word) || isAboutSpread(word))) return meaning;
  const spelt = `${words.join(" ")} ${plain}`;
  if (FAILURES.test(spelt)) return { kind: "failures" };
  return SUCCESSES.test(spelt) ? { kind: "successes" } : meaning;
}

const isAboutSpread = among("std stderr standard abs absolute relative margin tok");
const FAILURES =
  /fail|\berr(?:or|s?\b)|drop(?:s|ped)?\b|reject|time ?d? ?out|abort|cancel|\blost|refus|except|incomplete|unfinished|unsuccess|crash|\booms?\b|\b(?:[45]xx|429|50[0-4]|non 2\w\w)\b|invalid|\bbad\b|fehl|erreur|失败|错误/;
const SUCCESSES =
  /succe|\bcomplete|completion.r|finished|\bok\b|\bserved req|availability|\bvalid\b|\b2xx|成功/;

function latencyIn(all: readonly string[]): Meaning | undefined {
  const named = all.includes("ttft") ? "ttft" : all.find(isLatency);
  const name = named ?? (all.includes("latency") || all.includes("lat") ? "e2e" : undefined);
  if (name === undefined) return undefined;
  const isNoise = among(`${name} e2e latency lat time req tok successful`);
  const words = all
    .filter((word) => !isNoise(word) && !isFiller(word))
    .map((word) => (/^\d\d(?:\.\d+)?$/.test(word) ? `p${word}` : word));
  const statistics = words.filter(isStatistic);
  const unit = words.find((word) => !isStatistic(word) && MS_PER_UNIT.has(word));
  const factor = MS_PER_UNIT.get(unit ?? "");
  const [qualifier, ...others] = words.filter((word) => !isStatistic(word) && word !== unit);
  if (/^(?:ttft|e2e) (?:n|count)$/.test([name, qualifier, ...others, ...statistics].join(" ")))
    return keyed("timed_requests");
  if (others.length > 0 || (qualifier && (!named || OTHER_QUANTITY.test(qualifier)))) return MEASURED;
  // Of two statistics, one is over requests and the other over repeats: `ttft_p95_ms_median`.
  const [overRequests = "mean", overRepeats] = statistics.toSorted(
    (a, b) => Number(isCentral(a)) - Number(isCentral(b)),
  );
  const isSpread = overRepeats !== undefined && !(isCentral(overRepeats) && /^p|mean/.test(overRequests));
  const percent = Number(overRequests.slice(1));
  if (isSpread || overRequests.startsWith("q") || percent > 100) return MEASURED;
  const statistic = Number.isNaN(percent) ? overRequests : `p${percent}`;
  return { ...keyed(`${name}_${statistic}_ms`, factor), qualifier, lacksStatistic: statistics.length === 0 };
}

/** A limit, an estimate, a comparison or a part: not what this run measured. */
const OTHER_QUANTITY =
  /^(?:ttft|tpot|itl|e2e|sl[oa]|target|limit|thresh|budget|goal|base|pred|sim|est|expect|model|warm|delta|diff|change|ratio|pct|speedup|improv|reduc|gain|spread|iqr|ci|cv|var|err|sum|total|count|num|n$|ok|pass|met|meets|viol|during|norm|per|unit|unreadable|\d)/;
const isCentral = among("mean p50");

function throughputIn(words: readonly string[]): Meaning | undefined {
  const has = (word: string) => words.includes(word);
  const only = (list: string) => words.every((word) => isCentral(word) || among(list)(word));
  const isRate =
    has("rate") && words.every((word) => isOffered(word) || isAchieved(word) || among("req persec")(word));
  if (!has("persec") && !has("throughput") && !isRate) return undefined;
  const common = "throughput persec system overall aggregate achieved actual effective observed";
  if (has("peruser") || has("perstream")) {
    return only(`${common} output tok peruser perstream`) ? keyed("tok_s_per_user") : MEASURED;
  }
  if (has("req") || isRate) {
    if (!only(`${common} req completed target offered requested arrival load configured rate input`))
      return MEASURED;
    if (words.some(isAchieved)) return keyed("request_throughput");
    return words.some(isOffered) ? keyed("request_rate") : { kind: "either", of: "requests/s" };
  }
  if (!only(`${common} tok output total input prompt prefill pergpu q1 q3`)) return MEASURED;
  const quartile = words.find(among("q1 q3"));
  const perGpu = has("pergpu") ? "_per_gpu" : "";
  if (words.some(among("input prompt prefill"))) {
    return has("output") || quartile || perGpu ? MEASURED : keyed("input_tok_s");
  }
  if (has("output")) return keyed(quartile ? `output_tok_s_${quartile}` : `output_tok_s${perGpu}`);
  if (quartile) return MEASURED;
  if (has("total")) return keyed(`total_tok_s${perGpu}`);
  // InferenceMAX and others count prompt tokens in a bare "throughput per GPU".
  if (perGpu) return { kind: "key", key: "total_tok_s_per_gpu", or: ["output_tok_s_per_gpu"] };
  const or = ["total_tok_s", "tok_s_per_user", ...(has("tok") ? [] : ["request_throughput"])];
  return { kind: "key", key: "output_tok_s", or };
}

function lengthIn(words: readonly string[]): Meaning | undefined {
  const side = words.some(among("output osl")) ? "output" : words.some(among("input prompt isl")) && "input";
  const isLengthWord = among(
    "input prompt isl output osl tok len length size sequence seq text mean p50 num n total random max per req",
  );
  if (words.join(" ") === "total tok") return keyed("total_tokens");
  if (!side || !words.every(isLengthWord) || words.join() === "prompt") return undefined;
  if (words.includes("total")) return keyed(`total_${side}_tokens`);
  return keyed(words.some(among("random max p50")) ? `nominal_${side}_len` : `${side}_len`);
}

function countIn(words: readonly string[], percent: number | undefined): Meaning | undefined {
  const isShare = words.some(among("rate ratio pct percent share"));
  // A statistic beside a count is over repeats.
  const isNoise = among("rate ratio pct percent share mean p50");
  const rest = words.filter((word) => !isCount(word) && !isNoise(word));
  const [outcome] = rest;
  if (rest.length > 1) return undefined;
  if (isShare) {
    if (outcome !== undefined && isFailure(outcome)) return keyed("error_rate", percent);
    if (outcome !== undefined && isSuccess(outcome)) return keyed("success_rate", percent);
    return outcome === "pass" ? keyed("pass_rate", percent) : undefined;
  }
  const ofRequests = words.includes("req");
  if (outcome === undefined || among("sent issued started")(outcome)) {
    return ofRequests && !words.some(isCentral) ? keyed("num_requests") : undefined;
  }
  if (among("repeats runs reps trials")(outcome)) return keyed("repeats");
  // Runs that went well, in a table of medians over repeats.
  if (outcome === "ok" && words.length > 1 && !ofRequests) return keyed("repeats");
  // A bare "error" holds a message, and a bare "success" a flag.
  if (words.length === 1 && among("error success ok")(outcome)) return { kind: "status" };
  if (isFailure(outcome)) return keyed("failed_requests");
  if (among("dropped rejected")(outcome)) return keyed("dropped_requests");
  if (outcome === "timeouts") return keyed("timed_out_requests");
  if (outcome === "completed" && words.includes("total")) return keyed("finished_requests");
  return isSuccess(outcome) ? keyed("succeeded_requests") : undefined;
}

function otherIn(words: readonly string[], percent: number | undefined): Meaning {
  const name = words.join(" ");
  const unit = MS_PER_UNIT.get(words.at(-1) ?? "");
  if (DURATION.test(name) && (unit !== undefined || /(?:duration|elapsed|time|actual)$/.test(name)))
    return keyed("duration_s", (unit ?? 1000) / 1000);
  const key = Object.keys(OTHER_KEYS).find((one) => OTHER_KEYS[one]?.test(name));
  if (key !== undefined) return keyed(key, percent);
  if (/^(?:batch(?: size)?|bs|threads|parallel|parallelism|workers)$/.test(name))
    return { kind: "either", of: "batch" };
  if (name === "backend") return { kind: "either", of: "backend" };
  if (/^(?:run )?(?:status|state|outcome)$|^error (?:msg|message|type|code|reason)$/.test(name))
    return { kind: "status" };
  if (LABEL.test(name)) return { kind: "label" };
  if (unit !== undefined && words.length > 1) return MEASURED;
  if (SETTING.test(name) && !words.some(among("persec throughput peak used concurrent")))
    return { kind: "setting" };
  const isMeasured = (word: string) => isMeasuredWord(word) || (isStatistic(word) && !isDoubtfulWord(word));
  if (words.length === 0 || words.some(isMeasured) || /^n\b|^total .*tok|^max concurrent/.test(name))
    return MEASURED;
  if (isPerRun(words.at(-1) ?? "") || /^(?:run|rep|repeat|trial|job|unnamed)\b/.test(name))
    return { kind: "per-run" };
  return { kind: words.some(isDoubtfulWord) ? "doubtful" : "unknown" };
}

const DURATION =
  /^(?:(?:benchmark|run|test|total|actual) )?(?:duration|elapsed(?: time)?|wall time)(?: actual)?(?: \w+)?$/;
const OTHER_KEYS: Readonly<Record<string, RegExp>> = {
  kv_usage: /^kv (?:cache )?usage(?: pct)?$/,
  prefix_cache_hit_rate: /^(?:prefix )?cache hit rate(?: pct)?$/,
  draft_acceptance_length: /^(?:mean |spec output )?accept(?:ance)? len(?:gth)?$/,
  date: /^(?:run |start )?(?:date|time|timestamp|datetime)$/,
  scenario: /^(?:profile|task|traffic|prompt (?:type|set))$/,
  nominal_output_len: /^max (?:new )?tok$/,
  // vLLM's "max concurrent requests" is a measured peak.
  concurrency:
    /^(?:n |num |number |target )?(?:concurren(?:t|cy|cies)|conc|simultaneous|parallel(?= )|virtual(?= ))(?: (?:req|users?|clients|streams|sessions|connections|workers|level|num|count))?$|^并发数?$/,
};
const LABEL =
  /^(?:(?:run|config|configuration|experiment|test|file|cell) )?(?:name|label|tag)$|^(?:config|configuration|cell|shard|experiment|setup|settings|file|filename|path|case)$/;
/** How engines name their flags. */
const SETTING =
  /^(?:enable|disable|use|max (?:num|seq|lora|loras|cpu|prefill|total|batch)|num (?:speculative|scheduler|lookahead)|speculative)\b|\b(?:dtype|backend|policy|quantization|quant|scheduling|parallel size|swap space|offload gb)$/;
