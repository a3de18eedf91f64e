/**
 * Compares a server's greedy replies with the reference's.
 *
 * Two sound servers round differently, so their replies part wherever two tokens are nearly as likely. A reply is
 * therefore followed only up to its first parting, and the parting counts only where the reference clearly preferred
 * its own token:
 *
 *   divergence = clear partings / tokens followed - the same rate between the reference's own two answers
 *
 * Only the reference needs to give log-probabilities. Where it gives none, every parting counts, and only the part of
 * the excess that is beyond sampling error is kept.
 */
import { minBy, sumBy } from "es-toolkit";
import type { Comparison, ReferenceAnswers, ReferenceReply, Tally } from "../domain/answers.js";

/** In log-probability. On SmolLM2-135M in llama.cpp, other batch sizes and an 8-bit cache part only at smaller margins. */
export const TIE_MARGIN = 0.25;
/** With fewer replies than this, a few hundred tokens, a harmful cell could pass by luck. */
export const LEAST_REPLIES = 8;
/** A reference that parts from its own replies more often than this is broken, or is not decoding greedily. */
const MOST_OWN_PARTINGS = { clear: 0.05, any: 0.2 };
const STANDARD_ERRORS = 2;
/** A reply is endless if it is one short piece at least so many times over, apart from a few opening characters. */
const ENDLESS = /^.{0,16}?(.{1,16}?)\1{11,}.{0,16}$/su;
/** How servers spell the token that ends a reply: as nothing, or as a tag such as `<|im_end|>`. */
const END_TOKEN = /^(?:<.*>)?$/su;
const EXAMPLE_PROMPT_CHARS = 300;

export interface Reply {
  readonly text: string;
  /** The model ended it, before the limit on its length. */
  readonly stopped: boolean;
}

/** One round of asking. A prompt that got no reply has no entry. */
export type Pass = readonly (Reply | undefined)[];

function isSenseless({ text, stopped }: Reply): boolean {
  return !stopped && (text.trim() === "" || ENDLESS.test(text));
}

/** What is wrong with these replies whatever the reference says. Sound models loop too, but on few prompts. */
export function faultIn(pass: Pass): string | undefined {
  const replies = pass.filter((reply) => reply !== undefined);
  // A model may have nothing to add to a prompt, which says nothing about the server unless it never has.
  const spoken = replies.filter(({ text, stopped }) => !stopped || text.trim() !== "");
  const senseless = spoken.filter(isSenseless);
  if (replies.length === 0 || (spoken.length > 0 && senseless.length * 2 <= spoken.length)) return undefined;
  const repeated = senseless.find(({ text }) => text.trim() !== "");
  return repeated
    ? `its replies repeat ${JSON.stringify(ENDLESS.exec(repeated.text)?.[1])} without end`
    : "its replies are empty";
}

/** Whether `rest` opens with `token`. Servers differ in how they spell a token's leading space. */
function opensWith(rest: string, token: string): boolean {
  if (rest === "") return END_TOKEN.test(token);
  const word = token.replace(/^[\s▁Ġ]+/u, "");
  return word === "" ? token !== "" && /^\s/.test(rest) : rest.trimStart().startsWith(word);
}

function follow({ tokens, ties }: ReferenceReply, reply: Reply, hasLogprobs: boolean): Tally {
  const { text } = reply;
  const starts = [0];
  for (const [index, token] of tokens.entries()) {
    const start = starts[index] as number;
    const isEnd = token === "" && index === tokens.length - 1;
    if (isEnd ? start === text.length : text.startsWith(token, start)) {
      starts.push(start + token.length);
      continue;
    }
    const tookTie = (at: number) => ties[at]?.some((tie) => opensWith(text.slice(starts[at]), tie));
    // The text of " there" opens with the token " the", so a tie between them shows only at the next token.
    const mayBeRounding = hasLogprobs && (ties[index] === null || tookTie(index) || tookTie(index - 1));
    return { tokens: index + 1, partings: mayBeRounding && !isSenseless(reply) ? 0 : 1 };
  }
  return { tokens: tokens.length, partings: 0 };
}

/** `pass` holds the replies to the reference's prompts, in their order. */
export function compare(
  { replies, hasLogprobs }: Pick<ReferenceAnswers, "replies" | "hasLogprobs">,
  pass: Pass,
): Comparison {
  const followed = replies.flatMap((expected, index) => {
    const reply = pass[index];
    return reply ? [{ expected, reply, ...follow(expected, reply, hasLogprobs) }] : [];
  });
  const soonest = minBy(
    followed.filter(({ partings }) => partings > 0),
    ({ tokens }) => tokens,
  );
  return {
    prompts: followed.length,
    tokens: sumBy(followed, ({ tokens }) => tokens),
    partings: sumBy(followed, ({ partings }) => partings),
    example: soonest && {
      prompt: endOf(soonest.expected.prompt),
      expected: soonest.expected.tokens.join(""),
      got: soonest.reply.text,
    },
  };
}

function endOf(prompt: string): string {
  const chars = [...prompt];
  return chars.length > EXAMPLE_PROMPT_CHARS ? `…${chars.slice(-EXAMPLE_PROMPT_CHARS).join("")}` : prompt;
}

const rateOf = ({ partings, tokens }: Tally) => (tokens > 0 ? partings / tokens : 0);

export function divergenceOf(tally: Tally, { repeat, hasLogprobs }: ReferenceAnswers): number {
  const pooled = { partings: tally.partings + repeat.partings, tokens: tally.tokens + repeat.tokens };
  const roundingRate = rateOf(hasLogprobs ? repeat : pooled);
  const variance =
    roundingRate * (1 - roundingRate) * (1 / Math.max(1, tally.tokens) + 1 / Math.max(1, repeat.tokens));
  return Math.max(0, rateOf(tally) - rateOf(repeat) - STANDARD_ERRORS * Math.sqrt(variance));
}

export function repeatsItself({ repeat, hasLogprobs }: ReferenceAnswers): boolean {
  return rateOf(repeat) <= MOST_OWN_PARTINGS[hasLogprobs ? "clear" : "any"];
}
