/**
 * Prompts of a given length in tokens. They are text, not token ids, so that the server tokenizes them as it does
 * real ones. Their words follow Zipf's law, as those of real text do, because a mixture of experts routes by token.
 * Each word is one token in a real model's vocabulary. A tiny one spells words out, so it gets words of one length.
 */
import { seededRandom } from "../math/random.js";
import { WORDS } from "./words.js";

/** The word of rank r, counted from 0, has a chance proportional to 1 / (r + this): Mandelbrot's form of the law. */
const RANK_OFFSET = 2.7;
/** The first word has no leading space, and may cost more tokens. It is fixed, so that cost is part of the overhead. */
const FIRST_WORD = "Read";
/** A vocabulary counts by the word if at most this share of a sample's words cost it a second token. */
const SPLIT_WORDS = 0.04;

const ALL_WORDS = WORDS.map((word) => Buffer.from(` ${word}`, "latin1"));
const EVEN_WORDS = ALL_WORDS.filter(({ length }) => length === 1 + FIRST_WORD.length);
const LONGEST_WORD = Math.max(...ALL_WORDS.map(({ length }) => length));

/** A server counts `overhead` + `perWord` × words, where the overhead is its chat template or start token. */
export interface TokenCost {
  readonly overhead: number;
  readonly perWord: number;
  /** Any word is one token, so prompts need not keep to words of one length. */
  readonly knowsWords?: boolean;
}

/** What is assumed until a server has counted a prompt. */
export const UNCOUNTED: TokenCost = { overhead: 0, perWord: 1 };

/** From a server's counts for prompts of one word and of `words`. One that counts nothing is taken for a real model. */
export function tokenCostOf(short: number | undefined, long: number | undefined, words: number): TokenCost {
  if (short === undefined || long === undefined || long <= short) return { ...UNCOUNTED, knowsWords: true };
  const counted = (long - short) / (words - 1);
  const knowsWords = Math.abs(counted - 1) <= SPLIT_WORDS;
  const perWord = knowsWords ? 1 : counted;
  return { overhead: short - perWord, perWord, knowsWords };
}

/** A stretch of a prompt, from where the one before ends. Equal keys give equal text. */
export interface Part {
  /** In tokens from the start of the prompt. */
  readonly upTo: number;
  readonly key: string;
  /** With a data set, the prompt that it starts with. */
  readonly sample?: number;
}

/** A prompt of `tokens` tokens. The last part must reach its end. */
export function promptText(tokens: number, cost: TokenCost, parts: readonly Part[]): string {
  const vocabulary = cost.knowsWords ? ALL_WORDS : EVEN_WORDS;
  const logSpan = Math.log1p(vocabulary.length / RANK_OFFSET);
  const wordsIn = (count: number) => Math.max(0, Math.floor((count - cost.overhead) / cost.perWord));
  const words = Math.max(1, wordsIn(tokens));
  const text = Buffer.allocUnsafe(words * LONGEST_WORD);
  let [written, end] = [1, text.write(FIRST_WORD, "latin1")];
  for (const { upTo, key } of parts) {
    const [random, partEnd] = [seededRandom(key), Math.min(wordsIn(upTo), words)];
    for (; written < partEnd; written++) {
      const word = vocabulary[Math.floor(RANK_OFFSET * Math.expm1(random() * logSpan))] as Buffer;
      for (let i = 0; i < word.length; i++) text[end++] = word[i] as number;
    }
  }
  // Where a word is several tokens, single letters make up the rest.
  const rest = Math.max(0, Math.round(tokens - cost.overhead - words * cost.perWord));
  return text.toString("latin1", 0, end) + "q".repeat(rest);
}
