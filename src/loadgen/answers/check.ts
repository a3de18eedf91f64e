/** Checks a server's answers after a trial: as the reference, against the reference, or by themselves. */
import { maxBy, zip } from "es-toolkit";
import type { AnswersReport, AnswersRequest, ReferenceAnswers } from "../../domain/answers.js";
import { durationMs } from "../../domain/duration.js";
import type { Measured } from "../../domain/measurer.js";
import { counted } from "../../domain/phrases.js";
import type { TrialConfig } from "../../domain/study-schema.js";
import { compare, divergenceOf, faultIn, LEAST_REPLIES, repeatsItself } from "../../judge/answers.js";
import type { Client } from "../client.js";
import { askAll, type Pace } from "./ask-all.js";
import type { GreedyReply } from "./greedy.js";
import { promptsFor, shortPrompts } from "./prompts.js";

/** All the checking that one launch gets, unless `trial.check_timeout` says otherwise. */
const DEFAULT_CHECK_TIMEOUT = "55s";
/**
 * The shares of the check's time after which each round stops sending, and gives up on its replies.
 * The second round is quicker, as its prompts are cached.
 */
const ROUNDS = {
  first: { sendsUntil: 0.4, endsAt: 0.6 },
  second: { sendsUntil: 0.8, endsAt: 1 },
  only: { sendsUntil: 0.8, endsAt: 1 },
};
/** A check that left a doubt is made again only while this share of the launch's time for checking is left. */
const LEAST_SHARE_FOR_RETRY = 0.5;

const checkTimeoutMs = (trial?: TrialConfig) => durationMs(trial?.check_timeout ?? DEFAULT_CHECK_TIMEOUT);

export interface CheckOptions {
  readonly client: Client;
  readonly model: string;
  readonly trial?: TrialConfig;
  readonly contextTokens?: number;
  /** The prompts of the user's data set. */
  readonly texts?: readonly string[];
  readonly pace: Pace;
  /** A server whose first answers are past this divergence has lost, and is not asked again. */
  readonly limit?: number;
  /** The time that earlier checks of this launch have taken. */
  readonly spentMs?: number;
  readonly onStart?: () => void;
  /** Runs before the prompts are asked again. */
  readonly betweenRounds?: () => Promise<unknown>;
}

export interface Checked {
  readonly report: AnswersReport;
  readonly divergence?: number;
  /** Why the server's points can prove nothing. */
  readonly doubt?: string;
}

type Ask = (
  prompts: readonly string[],
  round: keyof typeof ROUNDS,
  wantsLogprobs?: boolean,
) => Promise<(GreedyReply | undefined)[]>;

export async function checkAnswers(
  check: NonNullable<AnswersRequest["check"]>,
  options: CheckOptions,
  signal: AbortSignal,
): Promise<Checked> {
  const { client, model, trial, contextTokens, pace } = options;
  const allowedMs = checkTimeoutMs(trial) - (options.spentMs ?? 0);
  const timeoutMs = trial?.request_timeout ? durationMs(trial.request_timeout) : allowedMs;
  const server = { client, model, contextTokens, timeoutMs, isChat: trial?.endpoint === "chat" };
  const startMs = performance.now();
  const ask: Ask = async (prompts, round, wantsLogprobs = false) => {
    if (round === "second") await options.betweenRounds?.();
    const msUntil = (share: number) => startMs + share * allowedMs - performance.now();
    const times = { sendingMs: msUntil(ROUNDS[round].sendsUntil), timeoutMs: msUntil(ROUNDS[round].endsAt) };
    return askAll(server, { prompts, pace, wantsLogprobs, ...times }, signal);
  };
  if (check === "record") return record(ask, promptsFor(options.texts, contextTokens));
  if (check !== "alone") return compareWith(ask, check, options.limit);
  const replies = await ask(shortPrompts(LEAST_REPLIES), "only");
  const fault = faultIn(replies);
  return { report: { fault }, doubt: fault ?? (replies.some(Boolean) ? undefined : tooFew(0)) };
}

async function record(ask: Ask, prompts: readonly string[]): Promise<Checked> {
  const first = await ask(prompts, "first", true);
  const fault = faultIn(first);
  if (fault) return { report: { fault }, doubt: fault };
  const answered = zip(prompts, first).flatMap(([prompt, reply]) => (reply ? { prompt, ...reply } : []));
  if (answered.length < LEAST_REPLIES) return { report: {}, doubt: tooFew(answered.length) };
  const recorded = {
    replies: answered.map(({ prompt, tokens, ties }) => ({ prompt, tokens, ties })),
    hasLogprobs: answered.some(({ hasLogprobs }) => hasLogprobs),
  };
  const { prompts: repeated, tokens, partings } = compare(recorded, await ask(promptsOf(recorded), "second"));
  if (repeated < LEAST_REPLIES) return { report: {}, doubt: tooFew(repeated) };
  const reference = { ...recorded, repeat: { tokens, partings } };
  if (repeatsItself(reference)) return { report: { reference }, divergence: 0 };
  const unsteady = "it answers a prompt differently when asked again at temperature 0";
  return { report: { fault: unsteady }, doubt: `${unsteady} (${SKIP})` };
}

/** Only the reference is asked for log-probabilities, since asking for them can turn speculation off. */
async function compareWith(ask: Ask, reference: ReferenceAnswers, limit = 1): Promise<Checked> {
  const first = await ask(promptsOf(reference), "first");
  const opening = compare(reference, first);
  const isSettled = opening.prompts < LEAST_REPLIES || divergenceOf(opening, reference) > limit;
  const rounds = isSettled ? [first] : [first, await ask(promptsOf(reference), "second")];
  const comparisons = rounds.map((replies) => compare(reference, replies));
  const fault = rounds.map(faultIn).find(Boolean);
  const fewest = Math.min(...comparisons.map(({ prompts }) => prompts));
  // The worse round counts, or a fault in the cache would be halved by the round that does not use it.
  const comparison = maxBy(comparisons, (tally) => divergenceOf(tally, reference));
  if (!comparison || fewest < LEAST_REPLIES) return { report: { fault }, doubt: fault ?? tooFew(fewest) };
  return { report: { comparison, fault }, divergence: divergenceOf(comparison, reference), doubt: fault };
}

const SKIP = "add divergence<=100% to the SLO to leave answers unchecked";

function tooFew(replies: number): string {
  return `it replied to only ${counted(replies, "prompt")} at temperature 0, too few to check its answers (raise trial.check_timeout if it is slow, or ${SKIP})`;
}

function promptsOf({ replies }: Pick<ReferenceAnswers, "replies">): string[] {
  return replies.map(({ prompt }) => prompt);
}

/** One check serves all the trials of a launch. Each of their points states its result, and the first its details. */
export class LaunchCheck {
  private last: (Checked & { readonly wasAlone: boolean }) | undefined;
  private spentMs = 0;

  async applyTo(
    outcome: Measured,
    check: AnswersRequest["check"],
    options: CheckOptions,
    signal: AbortSignal,
  ): Promise<Measured> {
    const { point } = outcome;
    // A trial in which nothing succeeded cannot win, and its server may not answer at all.
    if (check === undefined || (check !== "record" && point.failed_requests === point.num_requests))
      return outcome;
    let answers: AnswersReport = {};
    // A check that gave only a doubt may have met a server that was still working off an overload.
    const isOpen = this.last?.doubt !== undefined && this.last.report.fault === undefined;
    const hasTime = this.spentMs <= (1 - LEAST_SHARE_FOR_RETRY) * checkTimeoutMs(options.trial);
    const isFirstComparison = this.last?.wasAlone && check !== "alone";
    if (!this.last || isFirstComparison || (isOpen && hasTime)) {
      options.onStart?.();
      const [startMs, spentMs] = [performance.now(), isFirstComparison ? 0 : this.spentMs];
      this.last = {
        ...(await checkAnswers(check, { ...options, spentMs }, signal)),
        wasAlone: check === "alone",
      };
      this.spentMs = spentMs + performance.now() - startMs;
      answers = this.last.report;
    }
    const { divergence } = this.last;
    const doubt = [point.doubt, this.last.doubt].filter(Boolean).join("; and ");
    return {
      ...outcome,
      point: { ...point, ...(divergence !== undefined && { divergence }), ...(doubt && { doubt }) },
      answers,
    };
  }
}
