/** A stand-in for a language model: each next token follows from the text so far, and has a runner-up at a known margin. */

const WORDS =
  `amber bridge candle desert engine forest garden harbour island jacket kettle ladder meadow needle orchard
pebble quarry river saddle timber umbrella valley window yarrow zephyr`
    .split(/\s+/)
    .map((word) => ` ${word}`);
/** About as often as in a small real model, the two likeliest tokens are within 0.1 of each other. */
const TIE_SHARE = 0.08;

/** FNV-1a, carried on from the hash of the text before. */
function hashOf(text, before = 0x811c9dc5) {
  let hash = before;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash;
}

/** The `index`th number from 0 to 1 that a hash stands for. */
function draw(hash, index) {
  let bits = hash + Math.imul(index, 0x9e3779b9);
  for (const factor of [0x85ebca6b, 0xc2b2ae35]) bits = Math.imul(bits ^ (bits >>> 15), factor);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
}

/**
 * Gives `count` tokens as `{ token, top }`, where `top` lists the five likeliest with their log-probabilities.
 * `answers` is how the server errs: `ties` breaks half of the near-ties the other way, `worse` takes a clearly worse
 * token with chance `worseShare`, and `bang` and `empty` give only "!" or nothing. `seed` decides where it errs.
 */
export function greedyTokens(prompt, count, { answers = "", worseShare = 1 / 8, seed = 0 } = {}) {
  let hash = hashOf(prompt);
  return Array.from({ length: count }, () => {
    const [word, closeness, size] = [0, 1, 2].map((index) => draw(hash, index));
    const [tieLuck, worseLuck] = [3, 4].map((index) => draw(hashOf(String(seed), hash), index));
    const isTie = closeness < TIE_SHARE;
    const margins = [0, isTie ? 0.1 * size : 0.5 + 2 * size, 3, 4, 5];
    const top = margins.map((margin, rank) => ({
      token: WORDS[(Math.floor(word * WORDS.length) + rank) % WORDS.length],
      logprob: -0.7 - margin,
    }));
    const isWorse = answers === "worse" && worseLuck < worseShare;
    const rank = isWorse ? 2 : answers !== "" && isTie && tieLuck < 0.5 ? 1 : 0;
    const token = { bang: "!", empty: "" }[answers] ?? top[rank].token;
    hash = hashOf(token, hash);
    return { token, top };
  });
}

/** In the shape that vLLM gives for chat, or for completions. */
export function logprobsOf(steps, isChat) {
  if (isChat) return { content: steps.map(({ token, top }) => ({ token, top_logprobs: top })) };
  return {
    tokens: steps.map(({ token }) => token),
    top_logprobs: steps.map(({ top }) =>
      Object.fromEntries(top.map(({ token, logprob }) => [token, logprob])),
    ),
  };
}
