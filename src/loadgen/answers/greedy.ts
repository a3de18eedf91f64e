/** One greedy completion, with its text and, if asked, the tokens that were nearly chosen. */
import { z } from "zod";
import type { ReferenceReply } from "../../domain/answers.js";
import { type Reply, TIE_MARGIN } from "../../judge/answers.js";
import type { Client } from "../client.js";
import { openStream } from "../completion-stream.js";
import { isTooLong } from "../target.js";
import { REPLY_TOKENS } from "./prompts.js";

const TOP_LOGPROBS = 5;
/** A token that is part of a character has no text of its own to compare. */
const PART_OF_A_CHARACTER = /\ufffd|^bytes:|^<0x\w\w>$/;
/** A model's own generation config may set a penalty, which would make it choose a token other than the likeliest. */
const NO_PENALTY = { repetition_penalty: 1 };

const candidateSchema = z.object({ token: z.string(), logprob: z.number() });
type Candidate = z.output<typeof candidateSchema>;

/** Chat's shape, which llama.cpp also gives for completions, and then that of completions. */
const logprobsSchema = z
  .union([
    z
      .object({ content: z.array(z.object({ token: z.string(), top_logprobs: z.array(candidateSchema) })) })
      .transform(({ content }) => content.map(({ token, top_logprobs: top }) => ({ token, top }))),
    z
      .object({ tokens: z.array(z.string()), top_logprobs: z.array(z.record(z.string(), z.number())) })
      .transform(({ tokens, top_logprobs: tops }) =>
        tokens.map((token, index) => ({
          token,
          top: Object.entries(tops[index] ?? {}).map(([token, logprob]) => ({ token, logprob })),
        })),
      ),
  ])
  .catch([]);

const words = z.string().catch("");
const choiceSchema = z.object({
  text: words,
  delta: z
    .object({ content: words, reasoning: words, reasoning_content: words })
    .transform(({ content, reasoning, reasoning_content }) => (reasoning || reasoning_content) + content)
    .catch(""),
  logprobs: logprobsSchema,
  finish_reason: words,
});
type Choice = z.output<typeof choiceSchema>;

export interface GreedyReply extends Reply, Omit<ReferenceReply, "prompt"> {
  readonly hasLogprobs: boolean;
}

export interface GreedyOptions {
  readonly client: Client;
  readonly model: string;
  readonly isChat: boolean;
  readonly timeoutMs: number;
  readonly contextTokens?: number;
}

/** Gives undefined where the server gave no whole reply. Fields that a server refuses are left out of the next try. */
export async function askGreedily(
  { client, model, isChat, timeoutMs, contextTokens = Number.POSITIVE_INFINITY }: GreedyOptions,
  prompt: string,
  { wantsLogprobs, signal }: { wantsLogprobs: boolean; signal: AbortSignal },
): Promise<GreedyReply | undefined> {
  const input = isChat ? { messages: [{ role: "user", content: prompt }] } : { prompt };
  const logprobs = isChat ? { logprobs: true, top_logprobs: TOP_LOGPROBS } : { logprobs: TOP_LOGPROBS };
  const usual = { ...NO_PENALTY, stream_options: { include_usage: true } };
  const path = isChat ? "v1/chat/completions" : "v1/completions";
  for (const extras of [...(wantsLogprobs ? [{ ...usual, ...logprobs }, logprobs] : []), usual, {}]) {
    const body = JSON.stringify({
      model,
      ...input,
      max_tokens: REPLY_TOKENS,
      temperature: 0,
      stream: true,
      ...extras,
    });
    const choices: Choice[] = [];
    const onChoice = (choice: object) => choices.push(choiceSchema.parse(choice));
    const call = { path, body, outputLen: REPLY_TOKENS, timeoutMs, signal, onChoice };
    const { error, promptTokens = 0 } = await openStream(client, call).reply;
    // llama.cpp cuts a reply short at the end of its context, without an error.
    if (!error) return promptTokens + REPLY_TOKENS < contextTokens ? replyOf(choices) : undefined;
    // A server that cannot give log-probabilities, as with some speculative methods, may fail only in mid-stream.
    const mayBeExtras =
      error.status === 400 || error.status === 422 || ("logprobs" in extras && error.code === undefined);
    if (signal.aborted || isTooLong(error) || !mayBeExtras) return undefined;
  }
  return undefined;
}

function replyOf(choices: readonly Choice[]): GreedyReply {
  const stopped = choices.at(-1)?.finish_reason === "stop";
  const steps = choices.flatMap(stepsIn);
  if (stopped && steps.at(-1)?.token !== "") steps.push({ token: "", ties: null });
  const tokens = steps.map(({ token }) => token);
  return {
    text: tokens.join(""),
    stopped,
    tokens,
    ties: steps.map(({ ties }) => ties),
    hasLogprobs: choices.some(({ logprobs }) => logprobs.some(({ top }) => top.length > 1)),
  };
}

/** A chunk's text is what a client sees, so the tokens of its log-probabilities are used only where they spell it. */
function stepsIn({ text, delta, logprobs }: Choice): { token: string; ties: string[] | null }[] {
  const shown = text || delta;
  const [only] = logprobs;
  if (only && logprobs.length === 1) return [{ token: shown, ties: tiesOf(only) }];
  const spelt = logprobs.map(({ token }) => token).join("");
  if (spelt === shown) return logprobs.map((entry) => ({ token: entry.token, ties: tiesOf(entry) }));
  // Words stand in for the tokens of a chunk that holds several.
  return (shown.match(/\s*\S+|\s+/g) ?? []).map((token) => ({ token, ties: null }));
}

function tiesOf({ token, top }: { token: string; top: readonly Candidate[] }): string[] | null {
  const best = Math.max(...top.map(({ logprob }) => logprob));
  const chosen = top.find((candidate) => candidate.token === token)?.logprob ?? best;
  const near = top
    .filter(({ logprob }) => chosen - logprob <= TIE_MARGIN)
    .map((candidate) => candidate.token);
  // Where all that are shown are near, so may others be.
  const mayHideTies = top.length < 2 || near.length >= TOP_LOGPROBS;
  return mayHideTies || near.some((tie) => PART_OF_A_CHARACTER.test(tie))
    ? null
    : near.filter((tie) => tie !== token);
}
